"""The Triton kernels of an unedited program: recording them, tuning them and swapping them in."""

import atexit
import os
import pickle
import runpy
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton_cases
import triton_fixtures
from control_cases import ROWS, matrices, shifted, tiled, tiles
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.runtime import Autotuner, JITFunction
from triton_support import (
    TwinGpu,
    blocks,
    built,
    instructions,
    language_of,
    prepared,
    shipped,
    unscreened,
)

import ciq
from ciq.capture import startup
from ciq.capture import triton as records
from ciq.capture.folder import Capture
from ciq.capture.format import Index, Kernel, Shape, ShapeUse
from ciq.capture.recorder import capture
from ciq.cli.capture import print_kernels
from ciq.core.errors import TrialError
from ciq.core.space import Space
from ciq.kernels.triton import inputs
from ciq.kernels.triton.captured.recording import Recorder
from ciq.kernels.triton.captured.swapping import Swapper
from ciq.measure import hardware
from ciq.programs.launcher import Launcher, Ran
from ciq.programs.shares import Machine, share_out
from ciq.search.variation import Variation
from ciq.shipping.run import environment

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache

HERE = Path(__file__).parent
PATCHED = {
    JITFunction: ["_do_compile"],
    Autotuner: ["run", "_bench", "prune_configs"],
    CachingAutotuner: ["run", "precompile"],
}


@contextmanager
def inside(agent, end):
    """As in a program that ciq has started."""
    atexit.unregister(end)
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((owner, name) for owner, names in PATCHED.items() for name in names):
            patch.setattr(owner, name, getattr(owner, name))
        agent.enter_triton()
        agent.enter_inductor()
        yield
    end()


@contextmanager
def capturing(driver, max_bytes=1 << 30):
    """Leaves the folder `captured`, in which each launch has taken 1 µs."""
    folder = Path("captured").absolute()
    (folder / "raw").mkdir(parents=True)
    recorder = Recorder(Path(records.recording(folder, max_bytes, None)[startup.RECORDING]))
    with inside(recorder, recorder.write):
        yield
    counts = Counter(
        (m.name, (each.grid[0] * m.num_ctas, *each.grid[1:]), 32 * m.num_warps)
        for each in driver.launches
        for m in [each.metadata]
    )
    fields = {"arch": "sm_90", "parameters": [], "code": None, "obstacle": "no PTX", "samples": []}
    kernels = [
        Kernel(name=name, launches=n, seconds=n / 1e6, shapes=[use], **fields)
        for (name, grid, threads), n in counts.items()
        for shape in [Shape(grid=grid, block=(threads, 1, 1), shared_bytes=0)]
        for use in [ShapeUse(shape=shape, launches=n, seconds=n / 1e6)]
    ]
    kernels = records.listed(folder, kernels)
    index = Index(command=["p"], cwd=".", compile_commands=None, exit_status=0, kernels=kernels)
    (folder / "capture.json").write_text(index.model_dump_json())
    driver.launches.clear()


@contextmanager
def swapping(job, controls=(), **parameters):
    """Yields the instructions that were measured."""
    config, build = built(job, controls, **parameters)
    Path("k.swap").write_bytes(job.ship(Space(()), config, build).files[".swap"])
    swapper = Swapper(map(Path, environment([Path("k.swap")])[startup.SWAPS].split(":")))
    with inside(swapper, swapper.report):
        yield instructions(build.artifact.cubin, build.artifact.entry)


def fresh(function=triton_cases.twice):
    """As a new process has it."""
    assert triton_cases.scaled.cache_key  # Triton 3.6 hashes a callee's first caller otherwise.
    return triton.jit(function.fn)


def double(x, y, n, *rest):
    y[:n] = 2 * x[:n]


def measuring(monkeypatch, **settings):
    monkeypatch.setattr(hardware, "find_gpu", TwinGpu)
    job = prepared(ciq.CapturedKernel("captured", **settings), "runtime")
    job.measurer.start()
    return job


def choices(job):
    return {control.key: control.choices for control in unscreened(job).controls}


def codes(driver):
    return [instructions(each.cubin, each.metadata.name) for each in driver.launches]


def test_a_plain_kernel_is_tuned_on_its_own_tensors_and_swapped(driver, monkeypatch, capsys):
    segment, driver.twin = torch.rand(1 << 18), double
    x, y = segment[4:4100], segment[8192:12288]
    with capturing(driver):
        kernel = fresh()
        for n in (4096, 4096, 4096, 2048):
            kernel[blocks](x[:n], y[:n], n, 1, 1, BLOCK=512)
    (listed,) = Capture(Path("captured")).kernels
    assert (listed.tunable_from, listed.launches) == ("triton", 4)
    assert sum(file.stat().st_size for file in Path("captured/triton/memory").iterdir()) < 1 << 17

    assert records.read(Path("captured"), listed.triton).samples[0].size == x.nbytes + y.nbytes
    print_kernels(Capture(Path("captured")), check=False)
    assert capsys.readouterr().err.splitlines()[1].split()[-4:] == ["2", "2", "from", "Triton"]
    assert share_out(Capture(Path("captured")), Machine(2, 3e12), None, None)[0].of_time == 1

    job = measuring(monkeypatch, families=["launch"])
    assert choices(job) == {
        "parameter@num_warps": (4, 2, 8, 1, 16),
        "parameter@num_stages": (3, 2, 4),
        "value@n": ("default", "multiple of 1024"),
    }
    assert [case.share for case in job.measurer.cases] == [0.75, 0.25]
    assert [(b.is_input, b.is_output) for b in job.measurer._rigs[0].memory.buffers] == [
        (True, False),
        (False, True),
    ]
    assert built(job)[1].artifact.cubin == b""  # The baseline is the program's own binary.
    assert job.measurer.measure(built(job, num_warps=8)[1], False)["runtime"] > 0

    with swapping(job, {"value@n": "multiple of 1024"}, num_warps=8) as tuned:
        kernel = fresh()
        for n, block in ((4096, 512), (1024, 512), (1040, 512), (4096, 256), (4095, 512)):
            kernel[blocks](x, y, n, 1, 1, BLOCK=block)
    assert [code == tuned for code in codes(driver)] == [True, True, False, False, False]
    assert [each.metadata.num_warps for each in driver.launches] == [8, 8, 4, 4, 4]
    assert "twice: swapped in 2 launches; 1 did not match its guards\n" in capsys.readouterr().err
    with swapping(job, num_warps=8):
        fresh()[blocks](x, y, 4096, 1, 1, BLOCK=256)
    Path("run.err").write_text(capsys.readouterr().err)
    assert "not launched with the captured" in Ran(1, Path("run.out")).why_not_swapped("twice")


def test_an_autotuner_is_searched_over_its_configs_and_then_takes_the_winner(driver, monkeypatch):
    def autotuned():
        configs = [
            triton.Config({"BLOCK": 512, "SHORT": 0}),
            triton.Config({"BLOCK": 1024, "SHORT": 0}, 8),
            triton.Config({"BLOCK": 4096, "SHORT": 1}),
            triton.Config({"BLOCK": 64, "SHORT": 0}),
        ]
        pruning = {"early_config_prune": lambda configs, *_, **__: configs[:3]}
        return triton.autotune(configs, ["n"], pruning)(fresh())

    x, y, driver.twin = torch.rand(4096), torch.zeros(4100), double
    with capturing(driver):
        autotuned()[blocks](x, y, 4096, 1, 1)
    assert [(k.tunable_from, k.launches) for k in Capture(Path("captured")).kernels] == [
        ("triton", 2),  # Its own timing has the same shape.
        (None, 2),
    ]
    job = measuring(monkeypatch, families=[])
    assert job.measurer._rigs[0].memory.in_place  # It does not fill y.
    space = unscreened(job)
    assert [space.changes(genes) for genes in space.suggested] == [
        {"BLOCK": 1024, "num_warps": 8},
        {"BLOCK": 4096, "SHORT": 1},
    ]
    assert space.allows(space.genes({"BLOCK": 1024, "num_warps": 2}))
    assert not space.allows(space.genes({"BLOCK": 4096}))
    # The saved y holds autotune's own result already, which must not hide a missing value.
    with pytest.raises(TrialError, match="y is wrong in 1 of 4100"):
        job.measurer.measure(built(job, BLOCK=4096, SHORT=1)[1], False)

    with swapping(job, BLOCK=1024, num_warps=2) as tuned:
        kernel = autotuned()
        kernel[blocks](x, y, 4096, 1, 1)
        assert codes(driver) == [tuned] and driver.launches[0].grid == (4, 1, 1)
        assert kernel.best_config.kwargs["BLOCK"] == 1024
        kernel[blocks](x, y, 2048, 1, 1)
        assert len(driver.launches) == 5  # For another key, it times its configs.


PIPELINED = {"num_stages@shifted/loop1": 3}


def capture_rows(driver, x, y):
    driver.twin = lambda x, y, *rest: y.copy_(x + 1)
    with capturing(driver), torch.inference_mode():
        fresh(shifted)[(ROWS,)](x, y, 1000, 1000, 300, BLOCK=128)
    return prepared(ciq.CapturedKernel("captured"))


def test_a_loop_that_writes_is_pipelined_for_the_launches_whose_tensors_lie_apart(driver):
    x, y, both = torch.rand(ROWS, 1000), torch.zeros(ROWS, 1000), torch.rand(2, ROWS, 1000)
    job = capture_rows(driver, x, y)
    assert PIPELINED.keys() <= choices(job).keys()

    def swapped(controls):
        with swapping(job, controls) as tuned:
            kernel = fresh(shifted)
            for pair in ((x, y), (y, x), (x, x), (both[0], both[1])):
                kernel[(ROWS,)](*pair, 1000, 1000, 300, BLOCK=128)
        return [code == tuned for code in codes(driver)[-4:]]

    assert swapped(PIPELINED) == [True, True, False, False]
    assert swapped({"num_stages@summed/loop0": 3}) == [True] * 4  # That loop only reads.
    with pytest.raises(ciq.CiqError, match="is for ciq run, which first tests that no tensors"):
        ciq.load_kernel(shipped(job, PIPELINED)[0], shifted)


def test_it_is_not_where_the_program_passes_parts_of_one_storage(driver):
    job = capture_rows(driver, *torch.rand(2, ROWS, 1000))
    assert PIPELINED.keys().isdisjoint(choices(job))
    with pytest.raises(TrialError, match="may write what a later iteration reads"):
        built(job, PIPELINED)


def test_a_search_begins_with_single_changes_and_mostly_keeps_the_programs_warps(driver):
    space = unscreened(capture_rows(driver, torch.rand(ROWS, 1000), torch.zeros(ROWS, 1000)))
    start = space.changes(space.start).items()
    first = [dict(space.changes(genes).items() - start) for genes in space.suggested]
    assert first[0] == {} and {len(each) for each in first[1:]} == {1}
    assert all(each in first for each in ({"num_warps": 16}, {"reverse@grid": True}))
    vary = Variation(space, np.random.default_rng(0))
    assert np.mean([vary.random()[0] == 0 for _ in range(300)]) > 0.5


def test_descriptors_are_saved_for_each_config_that_shares_their_hook(driver, monkeypatch):
    call = inputs.unmarked(matrices())
    driver.twin = lambda a, b, c, *rest: c.base.copy_(a.base.float() @ b.base.float())
    with capturing(driver):
        triton.autotune(tiled.configs, ["k"])(fresh(tiled.fn))[tiles](*call)
    assert call[0].block_shape == [64, 64]
    monkeypatch.setattr(hardware, "find_gpu", TwinGpu)
    job = prepared(ciq.CapturedKernel("captured"), "runtime")
    (launch,) = built(job, BLOCK=128, num_ctas=2)[1].artifact.launches
    assert (launch.grid, launch.cluster, len(launch.tilings)) == ((4, 1, 1), (2, 1, 1), 3)
    (expected,) = job.measurer.cases[0].arguments(None, 0).values
    assert expected.tolist() == call[2].base.flatten().tolist()


def test_a_kernel_of_inductors_keeps_its_specialisation_and_gets_other_blocks(driver, monkeypatch):
    def load():
        return runpy.run_path(str(HERE / "inductor_case.py"))["twice"]

    def compiled():
        """As it comes from one of Inductor's workers, or from its cache: without its function."""
        kernel = load()
        kernel.precompile(warm_cache_only=True)
        kernel.prepare_for_pickle()
        kernel = pickle.loads(pickle.dumps(kernel))
        kernel.restore_after_unpickle(None)
        kernel.precompile(reload_kernel=load)
        return kernel

    monkeypatch.setattr("torch._inductor.runtime.triton_helpers.set_driver_to_gpu", lambda: None)
    device = "torch._inductor.runtime.triton_heuristics._resolve_load_device"
    monkeypatch.setattr(device, lambda *_: None, raising=False)
    monkeypatch.setattr("torch._inductor.config.use_static_triton_launcher", False)
    x, y, driver.twin = torch.rand(4096), torch.zeros(4096), double
    with capturing(driver):
        compiled().run(x, y, 4096, stream=0)
    job = measuring(monkeypatch, families=["launch"])
    found = choices(job)
    assert job.identity()["arguments"]["xnumel"] == "i32"  # Triton would know it divisible by 16.
    assert max(found["parameter@XBLOCK"]) <= 4096 and {128, 1024} < {*found["parameter@XBLOCK"]}
    assert job.measurer.measure(built(job, XBLOCK=1024)[1], False)["runtime"] > 0

    with swapping(job, {"value@xnumel": 4096}, XBLOCK=1024, num_warps=1) as tuned:
        kernel = compiled()
        for n in (4096, 2048):
            kernel.run(x, y, n, stream=0)
    assert [code == tuned for code in codes(driver)] == [True, False]
    assert [each.grid[0] for each in driver.launches] == [4, 2048 // job.defaults["XBLOCK"]]


def test_what_cannot_be_saved_or_replayed_is_named_and_the_program_runs_on(driver, monkeypatch):
    x, y = torch.rand(4096), torch.zeros(4096)
    driver.twin = lambda x, y, n, *rest: y[:n].copy_(3 * x[:n])
    with capturing(driver, max_bytes=40_000):
        for block in (512, 256):
            fresh()[blocks](x, y.zero_(), 4096, 1, 1, BLOCK=block)
    assert torch.equal(y, 3 * x)
    with pytest.raises(ciq.CiqError, match="no launch of it was saved: the capture had reached"):
        [ciq.CapturedKernel("captured", place) for place in (1, 2)]
    with pytest.raises(ciq.CiqError, match="does not give the program's result: y is wrong"):
        measuring(monkeypatch)
    monkeypatch.setenv("TRITON_F32_DEFAULT", "ieee")
    with pytest.raises(ciq.CiqError, match="TRITON_F32_DEFAULT is unset in the program, and ieee"):
        measuring(monkeypatch)


def test_a_kernel_is_saved_as_json_and_builds_alike_without_its_modules(driver):
    Path("callees.py").write_text("""
import triton, triton.language as tl
LIMIT = tl.constexpr(float("-inf"))

@triton.constexpr_function
def plus(a, b=1):
    return a + b

@triton.constexpr_function
def wider(n):
    return plus(n)

@triton.jit(noinline=False)
def clipped(value, gain: tl.constexpr = 5):
    return tl.maximum(value * gain, LIMIT, tl.PropagateNan.ALL)
""")
    Path("script.py").write_text("""
import collections, callees, torch, types, triton, triton.language as tl
from triton.language import sigmoid
from triton.language.extra import libdevice
INFO, Pair = tl.constexpr(types.SimpleNamespace(max=2.5)), collections.namedtuple("Pair", "x step")

def make(shift):
    @triton.jit
    def k(pair, y, n: tl.int64, F: tl.constexpr, TYPE: tl.constexpr, MODE: tl.constexpr = "a"):
        at = tl.arange(0, callees.wider(63))
        value = F(sigmoid(tl.load(pair.x + at * pair.step, at < n))) + shift
        if MODE == "a":
            tl.store(y + at, libdevice.tanh(value).to(TYPE) + INFO.value.max)
    return k

x, y = torch.ones(256), torch.ones(64)
make(tl.constexpr(3))[(1,)](Pair(x, 2), y, 50, callees.clipped, tl.float16)
""")
    with capturing(driver), pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(".")
        runpy.run_path("script.py")
    del sys.modules["callees"]
    Path("callees.py").unlink()
    job = prepared(workload := ciq.CapturedKernel("captured"))
    own, rebuilt = workload.description.source.cubin, built(job, {"<rebuilt>": 1})[1].artifact.cubin
    assert instructions(own, "k") == instructions(rebuilt, "k")
    assert [each.label for each in language_of(job).outline.accesses] == [
        "script.py:11",
        "script.py:13",
    ]


def test_a_program_starts_with_its_own_sitecustomize_and_loads_ciq_only_for_triton(monkeypatch):
    Path("sitecustomize.py").write_text("print('own')")
    Path("k.swap").write_text("{")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    loaded = "print(sorted({'ciq', 'pydantic', 'torch'} & {*sys.modules}))"
    program = [sys.executable, "-c", f"import sys; {loaded}; import triton; {loaded}"]
    variables = {**os.environ, **environment([Path("k.swap")])}
    done = subprocess.run(program, env=variables, capture_output=True, text=True, check=True)
    assert done.stdout == "own\n[]\n['ciq']\n" and "LD_PRELOAD" not in environment([Path("k.swap")])
    assert "k.swap is not swapped: JSONDecodeError" in done.stderr


@pytest.mark.parametrize(("module", "runs"), [("triton", 2), ("json", 1)])
def test_only_a_program_with_triton_is_first_run_to_fill_its_caches(module, runs):
    code = f"import os, {module}; print(os.environ['TRITON_CACHE_AUTOTUNING'])"
    ran = Launcher([sys.executable, "-c", code], Path()).warmed("first")
    assert (ran.output.name, ran.output.read_text()) == (f"first-{runs}.out", "1\n")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["row_sums", "triton_red", "_helion"])
def test_a_real_program_is_captured_replayed_and_run_with_its_swaps(kind):
    if kind == "_helion" and not find_spec("helion"):
        pytest.skip("no helion")
    program = [sys.executable, str(HERE / "triton_program.py"), kind]
    captured = capture(program, Path("captured"))
    listed = enumerate(captured.kernels, 1)
    found = [place for place, each in listed if each.name.startswith(kind) and each.tunable_from]
    assert len(found) == 1, [(each.name, each.obstacle) for each in captured.kernels]
    workload = ciq.CapturedKernel("captured", found[0], families=["launch"])
    with ciq.TuningProblem(workload, "runtime", workers=1) as problem:
        config = problem.space.config(problem.space.start) | {"parameter@num_warps": 2}
        outcome, job = problem.evaluator.pipeline.evaluate(config).result(), problem.evaluator.job
        assert outcome.status == "ok", outcome.reason
        shipment = job.ship(problem.space, config, job.builder.build(job.pack(config), False))
    Path("k.swap").write_bytes(shipment.files[".swap"])
    variables = {**os.environ, **environment([Path("k.swap")])}
    done = subprocess.run(program, env=variables, capture_output=True, text=True)
    assert done.stdout == "True\n" and ": swapped in " in done.stderr, done.stderr
