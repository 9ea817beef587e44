"""Using an ACF after its search: verifying it, and loading its kernel."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compiling_support import QUICKEST
from measure_support import CASES
from typer.testing import CliRunner

import ciq
from ciq.cli import app
from ciq.measure import hardware

WORKLOAD = """
import numpy as np, ciq
workload = ciq.CudaKernel(
    "cases.cu", "twice", grid=4, block=256, families=(), compiler="QUICKEST",
    args=lambda rng: [rng.random(1024, "f4"), ciq.Out(np.empty(1024, "f4")), 1024],
    params={"WORK": [40000, 20000, 80000], "MODE": ["right", "wrong"]},
    constraints=[lambda p: p["MODE"] == "right" or p["WORK"] == 80000],
)
""".replace("QUICKEST", QUICKEST)


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def tuned_project():
    shutil.copy(CASES, "cases.cu")
    Path("w.py").write_text(WORKLOAD)
    command("tune", "w.py", "--objectives", "runtime", "--out", "run", "--workers", 1)
    return Path(ciq.load("run").front["acf"][0])


@pytest.mark.alone
def test_verify_passes_a_true_acf_and_fails_a_stale_one(gpu, monkeypatch, tmp_path_factory):
    tuned_project()
    old, moved = Path.cwd(), tmp_path_factory.mktemp("moved") / "project"
    shutil.copytree(old, moved)
    (old / "cases.cu").unlink()
    monkeypatch.chdir(moved)
    result = command("verify", "run")
    assert result.exit_code == 0
    assert "the machine code is what was measured" in result.output
    assert "runtime now" in result.output
    Path("cases.cu").write_text(CASES.read_text().replace("value > 3", "value > 4"))
    with pytest.raises(ciq.CiqError, match=r"stale.*changed: toil"):
        command("verify", "run")


def test_verify_fails_an_acf_that_has_lost_its_gain(fake_gpu):
    fake_gpu()
    acf = shutil.copy(tuned_project(), "best.acf.json")
    for first, message in ((20000, "no longer beats"), (10000, "is worse than")):
        Path("w.py").write_text(WORKLOAD.replace("40000, 20000", f"{first}, {30000 - first}"))
        result = command("verify", acf, "--workload", "w.py")
        assert result.exit_code == 1
        assert f"FAILED: it {message} the default in runtime" in result.output


def test_without_a_gpu_verify_only_rebuilds_and_says_so(fake_gpu, monkeypatch, request):
    fake_gpu()
    acf = tuned_project()
    request.getfixturevalue("no_gpu")
    result = command("verify", acf)
    assert result.exit_code == 0
    assert "runtime was not measured: no NVIDIA driver" in result.output
    with pytest.raises(ciq.CiqError, match="cannot be timed"):
        command("verify", acf, "--require-gpu")
    with pytest.raises(ciq.CiqError, match="only be loaded on a GPU"):
        ciq.load_kernel(acf)


def test_a_run_is_verified_exported_and_resumed_after_a_move(no_gpu, monkeypatch, tmp_path):
    """Its kernel is in an anonymous namespace, whose symbol varies with the file's path."""
    files = {
        "include/gain.h": "#define GAIN 3",
        "src/k.cu": """#include <gain.h>
            namespace { __global__ void k(float* x) { x[threadIdx.x] *= GAIN; } }
            void use() { k<<<1, 1>>>(0); }""",
    }
    for name, text in files.items():
        Path("project", name).parent.mkdir(parents=True)
        Path("project", name).write_text(text)
    search = "tune src/k.cu --compile-only --flags -Iinclude --objectives registers --out run"
    monkeypatch.chdir("project")
    command(*search.split(), "--budget", 1)
    monkeypatch.chdir(shutil.move(tmp_path / "project", tmp_path / "moved"))
    assert "after 1 trials" in command(*search.split(), "--budget", 2).output
    monkeypatch.chdir(tmp_path)
    assert "The ACF holds" in command("verify", "moved/run").output
    assert "Wrote export/k-default.cubin" in command("export", "moved/run").output
    monkeypatch.chdir("moved")
    shutil.copy(ciq.load("run").front["acf"][0], "best.acf.json")
    assert "is what was measured" in command("verify", "best.acf.json", "src/k.cu").output


def test_a_resume_under_other_constraints_is_refused(no_gpu):
    def search(most):
        rule = [lambda p: p["WORK"] <= most]
        settings = {"params": {"WORK": [1, 2, 3]}, "constraints": rule, "families": ()}
        kernel = ciq.CudaKernel(CASES, "twice", compiler="nvrtc", **settings)
        return ciq.tune(kernel, objectives="registers", budget=1, out="run", progress=False)

    search(3)
    search(3)
    with pytest.raises(ciq.CiqError, match="differs in: constraints"):
        search(2)


def test_load_kernel_hands_over_the_code_that_was_measured(fake_gpu, monkeypatch):
    fake_gpu()
    acf = tuned_project()
    monkeypatch.setattr(hardware.Gpu, "raw_kernel", lambda self, *given: given)
    cubin, entry = ciq.load_kernel(acf)
    assert (entry, b"<right,20000>" in cubin) == ("twice", True)
    fake_gpu(arch="sm_80")
    with pytest.raises(ciq.CiqError, match="tuned for sm_90, but this is for sm_80"):
        ciq.load_kernel(acf)


@pytest.mark.gpu
@pytest.mark.alone
def test_a_loaded_kernel_runs_from_cupy():
    # In a process of its own: this one must not keep the GPU open during other tests.
    acf = tuned_project()
    assert json.loads(acf.read_text())["parameters"]["WORK"] == 20000
    script = f"""
import ciq, cupy, numpy
x = cupy.asarray(numpy.arange(1024, dtype="f4"))
y = cupy.empty_like(x)
ciq.load_kernel({str(acf)!r})((4,), (256,), (x, y, numpy.int32(1024)))
numpy.save("y", y.get())"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (np.load("y.npy") == 2 * np.arange(1024)).all()
