"""Descriptors, clusters, autotune's hooks, several shapes, and tuned kernels in torch.compile."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton_cases
import triton_fixtures
from control_cases import matrices, shifting, tallying, tiled, tiles, tiling
from triton.backends.nvidia import driver as nvidia
from triton_support import (
    TwinGpu,
    blocks,
    built,
    doubling,
    instructions,
    prepared,
    shipped,
    unscreened,
    vectors,
)

import ciq
from ciq.kernels.triton import inputs
from ciq.measure import hardware
from ciq.measure.arena import Arena

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache


def arguments_of(workload, monkeypatch):
    """A job, and its first shape's arguments as the measuring worker makes them."""
    monkeypatch.setattr(hardware, "find_gpu", TwinGpu)
    job = prepared(workload, "runtime")
    return job, job.measurer.cases[0].arguments(None, 0)


def test_descriptors_and_clusters_are_launched_as_triton_would(driver, monkeypatch):
    job, arguments = arguments_of(tiling(arch=None), monkeypatch)
    path, cubin = shipped(job, BLOCK=128, num_ctas=2)
    launch = built(job, BLOCK=128, num_ctas=2)[1].artifact.launches[0]
    assert (launch.grid, launch.cluster) == ((4, 1, 1), (2, 1, 1))

    call = inputs.unmarked(matrices())
    ciq.load_kernel(path, tiled)[tiles](*call)
    own = driver.launches[0]
    assert instructions(own.cubin, "tiled") == instructions(cubin, "tiled")
    assert call[0].block_shape == [128, 64] and own.grid == (2, 1, 1)

    def record(address, swizzle, size, element, box, shape, strides, padding):
        return swizzle, element, tuple(box), tuple(shape), tuple(size * s for s in strides), padding

    driver.utils.fill_tma_descriptor = driver.utils.fill_tma_descriptor_tiled = record
    more = [None] * (nvidia.make_tensordesc_arg.__code__.co_argcount - 2)
    passed = [
        value
        for descriptor, layout in zip(call, own.metadata.tensordesc_meta, strict=False)
        for value in nvidia.make_tensordesc_arg(descriptor, layout, *more)
    ]
    device = TwinGpu().open()
    ours = Arena(device, arguments, 1).bind(launch, 0).with_maps(device.tensor_map).parameters
    for at, (theirs, packed) in enumerate(zip(passed, ours, strict=False)):
        if t := dict(launch.tilings).get(at):
            assert (t.swizzle, t.element, t.box, t.shape, t.strides, t.nan_fill) == theirs
        else:
            assert int.from_bytes(packed, "little") == theirs
    assert abs(device.mapped(ours[0], "float16")[0]).max() == 2 and len(launch.tilings) == 3


def zero(given):
    given["total"].zero_()


@pytest.mark.parametrize(
    ("tuner", "mark", "start"),
    [
        ({"reset_to_zero": ["total"]}, ciq.Out, 0),
        ({"pre_hook": zero}, ciq.Out, 0),
        ({"restore_value": ["total"]}, lambda tensor: tensor, 7),
    ],
)
def test_what_autotune_resets_is_restored_before_each_launch(tuner, mark, start, monkeypatch):
    total = arguments_of(tallying(dict(tuner), mark)[1], monkeypatch)[1].buffers[1]
    assert (total.is_input, total.is_output, total.array.tolist()) == (True, True, [start])


def test_a_loaded_kernel_runs_its_configs_hook_and_other_constants_are_not_tried(driver):
    calls = []
    configs = [
        triton.Config({"BLOCK": 64, "SHORT": 0}, pre_hook=lambda given: calls.append(64)),
        triton.Config({"BLOCK": 128, "SHORT": 1}, pre_hook=lambda given: calls.append(128)),
    ]
    kernel = triton.autotune(configs, [])(triton_cases.twice)
    job = prepared(doubling(kernel, params={}, families=[], arch="sm_90"))
    space = unscreened(job)
    assert space.allows(space.genes({"BLOCK": 128, "SHORT": 1, "num_warps": 8}))
    assert not space.allows(space.genes({"BLOCK": 128}))
    tuned = ciq.load_kernel(shipped(job, BLOCK=128, SHORT=1, num_warps=8)[0], kernel)
    calls.clear()
    for _ in range(2):
        tuned[blocks](*inputs.unmarked(vectors()))
    assert calls == [128, 128]


def test_warps_and_stages_get_neighbours_and_constants_only_by_name():
    def choices(configs, **settings):
        kernel = triton.autotune(configs, [])(triton_cases.twice)
        job = prepared(doubling(kernel, params={}, families=[], **settings))
        return job, {control.name: control.choices for control in unscreened(job).controls}

    job, found = choices([triton.Config({"BLOCK": 256}), triton.Config({"BLOCK": 512}, 8)])
    assert found == {"BLOCK": (256, 512), "num_warps": (4, 8, 2, 16), "num_stages": (3, 2, 4)}
    job.resume([], {"autotune_pruning": True})  # A search that began without them.
    assert [len(control.choices) for control in unscreened(job).controls] == [2, 2, 1]
    found = choices([triton.Config({"BLOCK": 256}, 1, 1)], neighbours=["BLOCK"])[1]
    assert found == {"BLOCK": (256, 128, 512), "num_warps": (1,), "num_stages": (1,)}


def test_shapes_share_one_build_and_keep_only_the_facts_that_hold_in_all(monkeypatch):
    def shapes(*sizes):
        return [ciq.Shape(str(n), args=vectors(n=n), weight=n) for n in sizes]

    job, _ = arguments_of(
        doubling(triton_cases.twice, args=None, shapes=shapes(1024, 3072)), monkeypatch
    )
    assert {c.key: c.choices[1:] for c in unscreened(job).controls}["value@n"] == (
        "multiple of 1024",
    )
    job.measurer.start()
    times = job.measurer.measure(built(job)[1], False)
    assert times["runtime"] == pytest.approx(
        (times["runtime[1024]"] + 3 * times["runtime[3072]"]) / 4
    )
    assert times["runtime[3072]"] > 2 * times["runtime[1024]"]
    with pytest.raises(ciq.CiqError, match="'1024' and '1000' apart, since n is i32 divisible"):
        prepared(doubling(triton_cases.twice, args=None, shapes=shapes(1024, 1000)))


def test_fixed_arguments_reach_a_worker_with_their_overlaps():
    x = torch.arange(8.0)
    saved = pickle.loads(pickle.dumps(inputs.Saved([x[1:], ciq.InOut(x[:4]), triton_cases.scaled])))
    first, second, function = saved(None)
    assert first.data_ptr() - second.array.data_ptr() == 4 and first.tolist() == x[1:].tolist()
    assert function.src == triton_cases.scaled.src


def test_overlapping_tensors_break_the_promise_of_no_alias(monkeypatch):
    x = torch.ones(4096)
    workload = doubling(triton_cases.twice, args=[x, ciq.InOut(x), 4096, 1, 1], assume=["no_alias"])
    with pytest.raises(ciq.CiqError, match="x and y overlap, though no_alias is assumed"):
        arguments_of(workload, monkeypatch)


def test_torch_compile_launches_the_tuned_code_in_one_graph(driver, monkeypatch):
    job = prepared(doubling(triton_cases.twice, arch="sm_90"))
    path, cubin = shipped(job, {"value@n": "multiple of 1024", "opt_level": 1}, BLOCK=1024)
    kernel, graphs = ciq.load_kernel(path, triton_cases.twice), []
    driver.twin = lambda x, y, n, *rest: y.copy_(2 * x)

    def backend(graph, example):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, example)  # noqa: SLF001

    @torch.compile(backend=backend, fullgraph=True, dynamic=True)
    def program(x):
        y = torch.empty_like(x)
        kernel[blocks](x + 1, y, x.numel(), x_step=1, y_step=1, num_stages=3)
        return y + 1

    with pytest.warns(UserWarning, match="n is a multiple of 1024"):
        for n in (4096, 8192, 1000):
            assert program(torch.ones(n)).tolist() == [5] * n
    codes = [
        instructions(each.cubin, "twice") == instructions(cubin, "twice")
        for each in driver.launches
    ]
    assert codes == [True, True, False] and [each.grid[0] for each in driver.launches] == [4, 8, 1]
    (call,) = (n for n in graphs[0].graph.nodes if "ciq.launch" in str(n.target))
    assert len(graphs) == 1 and [len(tensors) for tensors in call.args[1:3]] == [1, 1]


def test_arguments_may_come_from_inference_mode(monkeypatch):
    monkeypatch.setattr(hardware, "find_gpu", TwinGpu)
    job = prepared(doubling(triton_cases.twice, args=torch.inference_mode()(vectors)), "runtime")
    job.measurer.start()
    assert job.measurer.measure(built(job)[1], False)["runtime"] > 0


def statuses(workload, *changes):
    with ciq.TuningProblem(workload, "runtime", workers=2) as problem:
        configs = [problem.space.config(problem.space.genes(each)) for each in ({}, *changes)]
        outcomes = [problem.evaluator.pipeline.evaluate(config).result() for config in configs]
    return [outcome.reason or outcome.status for outcome in outcomes]


def in_a_program(script):
    """In a process of its own: this one must not keep the GPU open during other tests."""
    Path("program.py").write_text(
        f"import sys; sys.path[:] = {sys.path!r}\n"
        "import ciq, torch, control_cases as cases\n"
        "from ciq.kernels.triton.inputs import unmarked\n" + script
    )
    result = subprocess.run([sys.executable, "program.py"], text=True, capture_output=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


@pytest.mark.gpu
def test_descriptors_and_clusters_are_right_on_the_gpu():
    changes = {"BLOCK": 128}, {"BLOCK": 128, "num_ctas": 2}, {"value@k": 192}
    assert statuses(tiling(families=["launch"], rtol=0, atol=0), *changes) == ["ok"] * 4
    shipped(prepared(tiling()), {"value@k": 192}, BLOCK=128, num_ctas=2)
    printed = in_a_program("""
a, b, c, k = unmarked(cases.matrices(device="cuda"))
ciq.load_kernel("best.acf.json", cases.tiled)[cases.tiles](a, b, c, k)
print(torch.equal(c.base, a.base.float() @ b.base.float()))""")
    assert printed == "True\n"


@pytest.mark.gpu
@pytest.mark.parametrize("tuner", [{"reset_to_zero": ["total"]}, {"pre_hook": zero}])
def test_a_sum_by_atomics_starts_from_zero_on_the_gpu(tuner):
    settings = {"reference": lambda x, total: total + x.sum(), "families": []}
    assert statuses(tallying(dict(tuner), **settings)[1], {"BLOCK": 256}) == ["ok"] * 2


@pytest.mark.gpu
def test_shapes_whose_tensors_are_on_the_gpu_are_tuned_and_applied_in_torch_compile():
    shipped(prepared(shifting()), {"value@n": 1000, "num_stages@summed/loop0": 3})
    printed = in_a_program("""
if __name__ == "__main__":
    shapes = [ciq.Shape(str(n), args=cases.rows(n=n, device="cuda")) for n in (1000, 3000)]
    workload = cases.shifting(args=None, shapes=shapes, families=["launch"])
    run = ciq.tune(workload, objectives="runtime", budget=3, workers=2, progress=False)
    print({*run.trials["status"]}, "runtime[3000]" in run.trials)
    kernel = ciq.load_kernel("best.acf.json", cases.shifted)

    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def program(x):
        y = torch.empty_like(x)
        kernel[(cases.ROWS,)](x * 2, y, 1000, 1000, 300)
        return y + 1

    for _ in range(4):
        x = cases.rows(device="cuda")[0]
        assert torch.equal(program(x), cases.shifted_rows(x * 2, None, 1000, 1000, 300) + 1)
    print(dict(kernel.untuned))""")
    assert printed == "{'ok'} True\n{}\n"
