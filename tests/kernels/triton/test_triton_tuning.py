"""Measuring and searching a Triton kernel, on the fake GPU and on a real one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton_cases
import triton_fixtures
from fake_gpu import FakeDevice
from hypothesis import given, settings
from hypothesis import strategies as st
from triton_support import (
    TwinGpu,
    blocks,
    built,
    doubling,
    instructions,
    prepared,
    small_attention,
    vectors,
)
from typer.testing import CliRunner

import ciq
from ciq.cli import app
from ciq.core.errors import TrialError
from ciq.measure import hardware
from ciq.measure.arena import Arena
from ciq.measure.launch import Launch
from ciq.measure.tensors import TensorArguments

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache

WORKLOAD = """
import ciq, torch
from cases import twice

workload = ciq.TritonKernel(
    twice,
    grid=lambda meta: (meta["n"] // meta["BLOCK"],),
    args=lambda rng: [torch.rand(4096), ciq.Out(torch.empty(4096)), 4096, 1, 1],
    reference=lambda x, *rest: 2 * x,
    params={"BLOCK": [512, 1024], "num_warps": [4, 2]},
    families=["memory"],
)
"""
# Triton calls this function each time that it compiles the kernel.
COUNTING = """
@triton.constexpr_function
def counted(size):
    with open("compiles.txt", "a") as log:
        print(size, file=log)
    return size
"""


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def measure(request, monkeypatch):
    """Evaluates some parameters of a workload: here on the fake GPU, or in workers on a GPU."""

    def on_the_fake(workload, each, dtype="float32"):
        monkeypatch.setattr(hardware, "find_gpu", lambda: TwinGpu(dtype=dtype))
        job = prepared(workload, "runtime")
        job.measurer.start()
        for parameters in each:
            try:
                yield "ok", job.measurer.measure(built(job, **parameters)[1], False)
            except TrialError as error:
                yield error.status, error.reason

    def on_the_gpu(workload, each, dtype=None):
        with ciq.TuningProblem(workload.changed(families=[]), "runtime", workers=1) as problem:
            base = problem.space.config(problem.space.default)
            for parameters in each:
                own = {f"parameter@{name}": value for name, value in parameters.items()}
                outcome = problem.evaluator.pipeline.evaluate(base | own).result()
                yield outcome.status, outcome.reason or outcome.values

    return lambda *given: list((on_the_fake if request.param == "fake" else on_the_gpu)(*given))


def doubled(x, *rest):
    return 2 * x.float()


@pytest.mark.parametrize(
    ("dtype", "step"), [("float32", 3), ("bfloat16", 1), ("float8_e4m3fn", 1), ("float8_e5m2", 3)]
)
def test_a_right_candidate_is_timed_and_a_short_one_is_caught(measure, dtype, step):
    def inputs(rng):
        x, y = (torch.randn(1024 * step + 1).to(getattr(torch, dtype)) for _ in range(2))
        first = int(step > 1)  # Then they are not aligned either.
        return [x[first::step][:1024], ciq.Out(y[first::step][:1024]), 1024, step, step]

    workload = doubling(triton_cases.twice, args=inputs, reference=doubled)
    right, short = measure(workload, [{"BLOCK": 256}, {"BLOCK": 1024, "SHORT": 1}], dtype)
    assert right[0] == "ok" and 0 < right[1]["runtime"] < 1e-3
    assert short[0] == "wrong_output" and "y is wrong in 1 of" in short[1]


def test_a_call_in_place_is_checked_against_the_reference(measure):
    def inputs(rng):
        x = torch.rand(1024)
        return {"y": ciq.InOut(x), "x": x, "n": 1024, "x_step": 1, "y_step": 1, "num_stages": 1}

    def workload(reference):
        return doubling(triton_cases.twice, args=inputs, reference=reference)

    assert measure(workload(lambda x, y, n, x_step, y_step: y.mul_(2)), [{}])[0][0] == "ok"
    with pytest.raises(ciq.CiqError, match="against the reference, x and y is wrong in"):
        measure(workload(lambda x, **rest: 3 * x), [{}])


@pytest.mark.gpu
@pytest.mark.parametrize("tma", [False, True])
def test_every_control_of_attention_keeps_it_right(tma):
    with ciq.TuningProblem(small_attention(tma)[1], "runtime") as problem:
        base, controls = problem.space.config(problem.space.default), problem.space.controls
        configs = [
            base | {control.key: choice}
            for control in controls
            if control.family in ("scheduling", "memory", "toolchain")
            for choice in control.choices[1:]
        ]
        outcomes = [
            future.result() for future in list(map(problem.evaluator.pipeline.evaluate, configs))
        ]
    assert len({outcome.machine_code for outcome in outcomes}) > 10
    assert [outcome.reason for outcome in outcomes if outcome.status != "ok"] == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reference": lambda x, *rest: x[:5]}, r"for y the reference gives the shape \(5,\)"),
        ({"reference": lambda x, *rest: (x, x)}, "gives 2 tensors for 1 outputs"),
        ({"reference": lambda *given: None}, "returned None"),
        ({"args": [torch.ones(4096), torch.ones(4096), 4096, 1, 1]}, "no output to check"),
        ({"args": [torch.ones(4096, device="meta"), *vectors()[1:]]}, "x must be a torch tensor"),
        ({"args": lambda rng: vectors(n=4096 - (rng.random() < 0.6))}, "specialises otherwise"),
    ],
)
def test_what_cannot_be_measured_is_refused(monkeypatch, changes, message):
    monkeypatch.setattr(hardware, "find_gpu", TwinGpu)
    bench = prepared(doubling(triton_cases.twice, **changes), "runtime").measurer
    with pytest.raises(ciq.CiqError, match=message):
        bench.start()
        bench.renew()


views = st.tuples(
    st.integers(0, 40),
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 9)), max_size=3),
    st.sampled_from([lambda tensor: tensor, ciq.InOut]),
)


@settings(max_examples=60)
@given(st.lists(views, min_size=1, max_size=4), st.sampled_from(["uint8", "int16", "float32"]))
def test_views_of_one_tensor_keep_their_values_strides_and_alignment(layouts, dtype):
    base = torch.arange(1, 200).to(getattr(torch, dtype))
    tensors = [
        base.as_strided([size for size, _ in axes], [stride for _, stride in axes], start)
        for start, axes, _ in layouts
    ]
    marked = [mark(tensor) for tensor, (_, _, mark) in zip(tensors, layouts, strict=True)]
    arguments = TensorArguments([(f"t{n}", "*", value) for n, value in enumerate(marked)], 16)
    device = FakeDevice()
    arena = Arena(device, arguments, 2)
    for tensor, pointer in zip(tensors, arena.bind(Launch((), (), 0), 1).parameters, strict=False):
        address = int.from_bytes(pointer, "little")
        assert address % 16 == tensor.data_ptr() % 16
        for index in np.ndindex(tensor.shape):
            offset = int(np.dot(index, tensor.stride())) * tensor.element_size()
            assert device.view(address + offset, 1, dtype)[0] == tensor[index].item()
    outputs = [value.array for value in marked if isinstance(value, ciq.InOut)]
    held = [buffer.array for buffer in arguments.buffers if buffer.is_output]
    assert all(map(np.array_equal, arguments.laid_out(outputs), held))


def test_a_transposed_output_is_poisoned_and_not_restored():
    arguments = TensorArguments([("y", "*fp32", ciq.Out(torch.empty(2, 3).T))], 16)
    assert not arguments.buffers[0].is_input
    assert arguments.laid_out(torch.arange(6).view(3, 2))[0].tolist() == [0, 2, 4, 1, 3, 5]


@pytest.mark.alone
@pytest.mark.parametrize("gpu", ["fake", pytest.param("real", marks=pytest.mark.gpu)])
def test_a_search_from_the_command_line_to_the_launch(gpu, monkeypatch, request):
    if gpu == "fake":
        monkeypatch.setattr(hardware, "find_gpu", TwinGpu)
    source = Path(triton_cases.__file__).read_text()
    counting = source.replace("tl.arange(0, BLOCK)", "tl.arange(0, counted(BLOCK))") + COUNTING
    tuned = "triton.autotune([triton.Config({'BLOCK': 512}, warps) for warps in (4, 2)], [])(twice)"
    text = WORKLOAD.replace("    twice,", f"    {tuned},").replace("2]}", '2], "num_stages": [3]}')
    Path("w.py").write_text(text.replace("from cases import twice", counting))
    search = "tune", "w.py", "--out", "run", "--objectives", "runtime", "--workers", 2
    assert command(*search, "--budget", 16).exit_code == 0
    run = ciq.load("run")
    assert (run.trials["status"] == "ok").all() and run.trials["machine_code"].nunique() > 6
    # Triton has compiled once for each set of parameters. The rest was assembling.
    assert len(Path("compiles.txt").read_text().split()) == len(
        run.trials.groupby(["BLOCK", "num_warps"])
    )
    assert {"load@kernel", "store@kernel"} < set(run.trials.columns)
    assert "twice" in command("show", "run").output
    if gpu == "real":
        assert command("report", "run").exit_code == 0
        assert "runtime now" in command("verify", "run").output
    else:
        assert run.front["BLOCK"][0] == 1024
        # The twin's time follows its grid, and its code by up to 7%.
        gains = {name: each.value for name, each in run.record.gains.speed_ups.items()}
        assert gains == pytest.approx({"parameters": 2, "controls": 1, "over_best_config": 2}, 0.08)
        whole = run.points[0].measurements["runtime"].ratio.value
        assert gains["parameters"] * gains["controls"] * whole == pytest.approx(1, 0.01)
        assert (
            "over the best of the 2 configs of autotune that ran" in command("show", "run").output
        )


def test_a_search_without_a_gpu_resumes_is_explained_and_is_applied(driver):
    Path("w.py").write_text(
        WORKLOAD.replace("from cases import twice", Path(triton_cases.__file__).read_text())
        .replace("[512, 1024]", "[2048, 128]")
        .replace('["memory"]', "[]")
    )
    search = "tune", "w.py", "--out", "run", "--objectives", "code_bytes", "--workers", 1
    command(*search, "--budget", 2)
    Path("w.py").write_text("# A new line.\n" + Path("w.py").read_text())
    command(*search)
    run = ciq.load("run")
    assert len(run.trials) == 4 and "compiled only" in command("show", "run").output
    assert "BLOCK" in command("explain", "run", "--save", "small.acf.json").output
    assert json.loads(Path("small.acf.json").read_text())["parameters"]["BLOCK"] == 128
    best = Path(run.front["acf"][0])
    x = torch.ones(4096)
    ciq.load_kernel(best, triton_cases.twice)[blocks](x, x, 4096, 1, 1)
    beside = best.with_name(best.name.replace(".acf.json", ".cubin")).read_bytes()
    assert instructions(driver.launches[0].cubin, "twice") == instructions(beside, "twice")

    result = command("verify", "run", "--objective", "runtime")
    assert "the machine code is what was measured" in result.output and result.exit_code == 0
    with pytest.raises(ciq.CiqError, match="name the file that defines"):
        command("verify", shutil.copy(best, "copy.acf.json"))
    text = Path("w.py").read_text()
    for old, new, message in [
        ("value * GAIN", "GAIN * value", "changed: scaled"),
        ("4096, 1, 1", "4096, 1, 2", "y_step was 1, and is i32"),
    ]:
        Path("w.py").write_text(text.replace(old, new))
        with pytest.raises(ciq.CiqError, match=message):
            command("verify", "run")
    with pytest.raises(ciq.CiqError, match=r"arguments y_step \(1, now i32\)"):
        command(*search)
