"""Describing and compiling a Triton kernel, with the real Triton and ptxas."""

import json
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("triton")
pytest.importorskip("torch")

import torch
import triton
import triton_cases
import triton_fixtures
from compiling_support import offered, survey
from triton.tools.tensor_descriptor import TensorDescriptor
from triton_support import (
    benchmark,
    built,
    doubling,
    instructions,
    language_of,
    prepared,
    small_attention,
    vectors,
)

import ciq
from ciq.core.errors import TrialError
from ciq.kernels.triton import inputs
from ciq.toolchain.ptxas import assemble

driver, own_cache = triton_fixtures.driver, triton_fixtures.own_cache

CONFIGS = [triton.Config({"BLOCK": 256}, num_warps=2), triton.Config({"BLOCK": 512}, maxnreg=64)]


@pytest.mark.parametrize("tma", [False, True])
def test_the_controls_act_on_the_pipelined_loop_of_attention(tma, driver):
    defined, workload = small_attention(tma)
    job = prepared(workload)
    default = built(job)[1]
    ptx = language_of(job).lowered.ptx
    assert "wgmma.mma_async" in ptx and ("mbarrier" if tma else "cp.async.cg") in ptx
    default_log = assemble(language_of(job).ptxas, ptx, ["-arch=sm_90a"], None).log
    assert "Performance Loss" not in default_log  # That would be a weak baseline.
    # Reading the PTX and writing it out again, without its line table, changes nothing.
    assert built(job, {"schedule@nowhere": "jitter1"})[1].machine_code == default.machine_code
    kernel = survey(job.builder.compiler)
    loop = max(offered(kernel, "scheduling"), key=lambda control: control.weight)
    assert "async_first" in loop.choices and len(kernel.sites().loops) == 2
    # With Triton 3.9 the plain order changes nothing here, and nor does a ptxas close to its own.
    order = "async_jitter1" if triton.__version__.startswith("3.9.") else "async_first"
    furthest = max if language_of(job).ptxas.release[0] < 13 else min
    settings = [{loop.key: order}, {"ptxas": furthest(kernel.tools.other_ptxas)}]
    if not tma:
        copy = max(offered(kernel, "memory"), key=lambda each: each.weight)
        settings.append({copy.key: "L2::256B"})
        given = inputs.make(workload.description.shapes[0].args, seed=0)
        plain = [value.array if isinstance(value, ciq.Out) else value for value in given]
        defined["kernel"].fn[defined["grid"]](*plain, **job.defaults)
        ours, own = default.artifact, driver.launches[0]
        assert instructions(ours.cubin, "attention") == instructions(own.cubin, "attention")
        assert ours.launches[0].shared_bytes == own.metadata.shared > 0
    codes = {built(job, each)[1].machine_code for each in settings} - {default.machine_code}
    assert len(codes) == len(settings)


def test_the_matmul_of_the_benchmarks_builds():
    job = prepared(benchmark("matmul")["workload"])
    assert job.identity()["arguments"]["WHOLE"] == "True"
    assert "wgmma" in language_of(job).lowered.ptx
    assert built(job)[1].values["spill_bytes"] == 0


def test_a_worker_gets_the_kernel_without_its_module_or_torch():
    Path("helpers.py").write_text(
        "import triton\n@triton.jit\ndef negated(value):\n    return -value\n"
    )
    Path("script.py").write_text("""
import torch, triton, triton.language as tl
from triton.language import constexpr, sigmoid
from helpers import negated

def make(shift):
    @triton.jit
    def twice(x, y, n, x_step, y_step, BLOCK: constexpr):
        SIZE: constexpr = BLOCK
        at = tl.arange(0, SIZE)
        tl.store(y + at, later(sigmoid(tl.load(x + at))) + shift)
    return twice

kernel = make(constexpr(3))

@triton.jit
def later(value, gain: constexpr = 5):
    return negated(value) * gain
""")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(".")
        job = prepared(doubling(runpy.run_path("script.py")["kernel"]))
    Path("source.pickle").write_bytes(pickle.dumps(job.builder.plan.variant))
    Path("script.py").unlink()
    Path("helpers.py").unlink()
    program = """
import pickle, sys
print(pickle.load(open("source.pickle", "rb")).open().lower().ptx, end="")
assert "torch" not in sys.modules"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], text=True)
        == language_of(job).lowered.ptx
    )


def test_importing_ciq_and_its_help_load_neither_triton_nor_torch():
    program = """
import sys, ciq, ciq.cli
ciq.TritonKernel, ciq.load_kernel
ciq.cli.app(["--help"], standalone_mode=False)
assert not {"triton", "torch"} & sys.modules.keys()"""
    assert b"verify" in subprocess.check_output([sys.executable, "-c", program])


def test_the_configs_of_autotune_are_the_values_to_search():
    kernel = triton.autotune(CONFIGS, ["n"])(triton_cases.twice)
    workload = doubling(kernel, params={"num_warps": np.array([8, 1])})
    job = prepared(workload)
    assert workload.description.params == {
        "BLOCK": [256, 512],
        "num_warps": [8, 1],
        "num_stages": [3],
        "maxnreg": [None, 64],
    }
    assert any("first config's BLOCK, num_stages, maxnreg" in note for note in job.notes)
    launch = built(job, BLOCK=512, num_warps=1, maxnreg=64)[1].artifact.launches[0]
    assert (launch.grid, launch.block) == ((8, 1, 1), (32, 1, 1))


def test_the_configs_of_autotune_are_suggested(monkeypatch):
    configs = [*CONFIGS, triton.Config({"BLOCK": 128}, num_warps=8), triton.Config({"BLOCK": 64})]
    workload = doubling(
        triton.autotune(configs, ["n"])(triton_cases.twice),
        params={"num_warps": [1, 8]},
        constraints=[lambda p: p["BLOCK"] > 64],
        families=(),
    )
    job = prepared(workload)

    def discover():
        return job.discover(lambda configs: [built(job, config)[1] for config in configs])

    space = discover()
    assert list(map(space.changes, space.suggested)) == [
        {"BLOCK": 512, "maxnreg": 64},
        {"BLOCK": 128, "num_warps": 8},
    ]
    monkeypatch.setattr("ciq.kernels.triton.description._MOST_SUGGESTED", 1)
    assert len(discover().suggested) == 1
    assert "the search starts with 1 of autotune's 4 configs" in job.notes


def test_bad_parameters_fail_their_trial_alone():
    steps = triton.heuristics({"y_step": lambda meta: 1 + (meta["BLOCK"] == 128)})
    workload = doubling(
        steps(triton_cases.twice),
        args=lambda rng: vectors()[:4],
        grid=lambda meta: (4096 // meta["BLOCK"],),
    )
    job = prepared(workload)
    for parameters, status, message in [
        ({"BLOCK": 100}, "compile_error", "arange's range must be a power of 2"),
        ({"BLOCK": 0}, "error", "grid raised ZeroDivisionError"),
        ({"BLOCK": 8192}, "error", "each size of grid must be a whole number of at least 1"),
        ({"BLOCK": 128}, "error", "a heuristic makes y_step depend on the params"),
        ({"num_warps": 3}, "error", "num_warps must be a power of 2"),
    ]:
        with pytest.raises(TrialError, match=message) as caught:
            built(job, **parameters)
        assert caught.value.status == status


def test_too_much_shared_memory_is_found_by_compiling():
    tile = torch.ones(256, 64).half()
    settings = {"args": [tile, tile, tile, 256], "params": {"num_stages": [16]}, "arch": "sm_89"}
    with pytest.raises(ciq.CiqError, match="KB of shared memory, and the GPU has 99"):
        prepared(ciq.TritonKernel(triton_cases.product, grid=1, **settings))


def named(**more):
    return dict(zip(triton_cases.twice.arg_names, vectors(), strict=False)) | more


def autotuned(**config):
    return triton.autotune([triton.Config({"BLOCK": 64}, **config)], [])(triton_cases.twice)


DESCRIPTOR = TensorDescriptor.from_tensor(torch.ones(64, 64), [16, 16])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": print}, "a @triton.jit function is needed"),
        ({"kernel": autotuned(pre_hook=abs)}, "pre_hook raised TypeError"),
        ({"neighbours": ["BLOK"]}, "did you mean 'BLOCK'"),
        ({"assume": ["fast_math"]}, "unknown promise 'fast_math'"),
        ({"args": None}, "needs args or shapes"),
        ({"grid": None}, "needs its grid"),
        ({"kernel": triton.heuristics({"BLOCK": len})(triton_cases.twice)}, "set by a heuristic"),
        ({"params": {"BLOK": [1]}}, "did you mean 'BLOCK'"),
        ({"params": {"n": [1]}}, "n is not a tl.constexpr"),
        ({"params": {"BLOCK": [object()]}}, "an ACF cannot hold"),
        ({"params": {"num_warps": [4, 3]}}, "num_warps cannot be 3"),
        ({"params": {}}, "neither args nor params gives BLOCK"),
        ({"args": named(BLOCK=64)}, "BLOCK is in both args and params"),
        ({"args": [*vectors(), 1, 2, 3]}, "has 7 parameters"),
        ({"args": lambda rng: 1 / 0}, "args raised ZeroDivisionError"),
        ({"args": named(x=np.ones(4))}, "give torch tensors"),
        ({"args": named(colour=1)}, "colour was specified but unrecognised"),
        ({"args": named(x=DESCRIPTOR), "arch": "sm_80"}, "x is a tensor descriptor.*from sm_90"),
        ({"args": named(ir_override="k.ptx")}, "does not support overridden stages"),
        ({"args": named(x=None)}, "default build failed"),
        ({"families": ["loops"]}, "unknown family 'loops'"),
        ({"arch": "hopper"}, "arch must be like sm_90"),
    ],
)
def test_bad_input_is_refused_with_its_cause(settings, message):
    with pytest.raises(ciq.CiqError, match=message):
        prepared(doubling(**{"kernel": triton_cases.twice} | settings))


def test_runtime_needs_a_gpu_of_the_architecture(request, fake_gpu):
    fake_gpu(arch="sm_86")
    with pytest.raises(ciq.CiqError, match=r"does not compile for sm_80 on Fake GPU \(sm_86\)"):
        prepared(doubling(triton_cases.twice, arch="sm_80"), "runtime")
    request.getfixturevalue("no_gpu")
    with pytest.raises(ciq.CiqError, match="runtime needs a GPU, and no NVIDIA driver"):
        prepared(doubling(triton_cases.twice), None)


def test_the_bench_launches_as_tritons_own_launcher_does(own_cache):
    here = Path(__file__).parent
    build = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"]
    subprocess.run([*build, here / "recording_driver.c"], check=True)
    environment = os.environ | {"TRITON_LIBCUDA_PATH": os.getcwd()}
    Path("cc").write_text('#!/bin/sh\nexec gcc "$@" -O0')  # Triton's -O3 takes seconds.
    Path("cc").chmod(0o700)
    environment["CC"] = os.path.abspath("cc")
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    output = subprocess.check_output([sys.executable, here / "real_launcher.py"], env=environment)
    triton_s, ours = json.loads(output)
    assert ours == triton_s
    assert len(ours["arguments"]) == 16 and ours["block"] == [64, 1, 1]
