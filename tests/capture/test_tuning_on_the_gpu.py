"""Tuning programs that no fake driver can serve."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from capture_support import PROGRAMS

import ciq
from ciq.capture.recorder import capture
from ciq.cli import demo_program
from ciq.core.space import Space
from ciq.shipping.run import environment

pytestmark = pytest.mark.gpu

CIQ = [sys.executable, "-m", "ciq"]


def cli(*words):
    done = subprocess.run([*CIQ, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_every_kind_of_launch_is_replayed_and_searched(built):
    program = str(built["tour-static"])
    words = ["nvcc", "-arch=sm_90", "-std=c++20", "-o", program]
    entry = {"directory": ".", "file": str(PROGRAMS / "tour.cu"), "arguments": words}
    Path("commands.json").write_text(json.dumps([entry]))
    parts = ["structs", "variables", "attributes", "hopper", "graph"]
    captured = capture([program, *parts], Path("captured"), compile_commands=Path("commands.json"))

    def search(place):
        kernel = ciq.CapturedKernel("captured", place, families=["launch", "registers"])
        settings = {"budget": 4, "workers": 1, "progress": False, "out": f"run{place}"}
        return ciq.tune(kernel, "random", objectives="runtime", **settings)

    with ThreadPoolExecutor(len(captured.kernels)) as pool:
        runs = list(pool.map(search, range(1, len(captured.kernels) + 1)))
    assert len(runs) == 7
    for run in runs:
        assert run.confirmed and set(run.trials["status"]) == {"ok"}, run.trials["reason"].tolist()
        assert run.record.workload["toolchain"]["front_end"] == "nvcc", run.record.notes
        unswapped = any("not for ciq run" in note for note in run.record.notes)
        assert unswapped == (run.record.name == "with_variables")


@pytest.mark.alone
def test_a_cupy_kernel_is_searched_from_its_source_for_three_objectives():
    capture([sys.executable, str(PROGRAMS / "with_cupy.py")], Path("captured"))
    run = ciq.tune(ciq.CapturedKernel("captured", "triple"), budget=3, workers=2, progress=False)
    assert run.record.workload["toolchain"]["front_end"] == "nvrtc", run.record.notes
    assert (run.front[["runtime", "compile_time", "energy"]] > 0).all(axis=None)


def test_a_replacement_reads_the_programs_own_const_table(built):
    source = """
        #include <cstdio>
        static __device__ const int table[4] = {1, 2, 3, 4};
        __global__ void look_up(int *x, int at) { *x += table[at]; }
        int main() {
            int *x, sum;
            cudaMalloc(&x, 4), cudaMemset(x, 0, 4);
            for (int at = 0; at < 4; at++) look_up<<<1, 1>>>(x, at);
            cudaMemcpy(&sum, x, 4, cudaMemcpyDeviceToHost), printf("%d", sum);
        }"""
    Path("k.cu").write_text(source)
    words = [str(built.nvcc), "-arch=sm_90", f"-L{built.nvcc.parents[1]}/lib", "k.cu", "-o", "k"]
    subprocess.run(words, check=True)
    Path("db.json").write_text(json.dumps([{"directory": ".", "file": "k.cu", "arguments": words}]))
    capture(["./k"], Path("captured"), compile_commands=Path("db.json"))
    Path("k.cu").write_text(source.replace("3, 4}", "30, 4}"))
    Path("scratch").mkdir()
    job = ciq.CapturedKernel("captured").prepare("registers", Path("scratch").absolute())
    config = {"max_registers": 32}
    shipment = job.ship(Space(()), config, job.builder.build(job.pack(config), False))
    Path("k.swap").write_bytes(shipment.files[".swap"])
    variables = os.environ | environment([Path("k.swap")])
    done = subprocess.run(["./k"], env=variables, capture_output=True, text=True)
    assert done.stdout == "10" and "swapped in 4 launches" in done.stderr


def test_a_numba_kernel_is_searched_from_its_ptx():
    pytest.importorskip("numba_cuda")
    captured = capture([sys.executable, str(PROGRAMS / "with_numba.py")], Path("captured"))
    assert captured.index.exit_status == 0 and captured.kernel(None).tunable_from == "ptx"
    settings = {"objectives": "runtime", "budget": 4, "workers": 2, "progress": False}
    run = ciq.tune(ciq.CapturedKernel("captured"), **settings)
    assert run.confirmed and set(run.trials["status"]) == {"ok"}, run.trials["reason"].tolist()


@pytest.mark.alone
def test_one_command_makes_a_program_faster():
    print(cli("demo", "--program", "--out", ".", "--budget", 24).stdout)
    report = json.loads(Path("runs/program.json").read_text())
    assert "01-blur" in report["swapped"] and not report["changed_lines"]
    assert report["measurements"]["gpu_time"]["verdict"] == "better"
    assert report["measurements"].keys() == {"gpu_time", "wall_time", "energy"}

    ran = cli("run", "--apply-controls=runs", "--", "./program")
    assert ran.stdout.startswith("right") and "swapped in 1000 launches" in ran.stderr
    variables = dict(
        line.split("=", 1) for line in cli("run", "--apply-controls=runs").stdout.split("\n")[:-1]
    )
    plain = subprocess.run(
        ["./program"], env=os.environ | variables, capture_output=True, text=True
    )
    assert "swapped in 1000 launches" in plain.stderr

    (acf,) = Path("runs/01-blur/front").glob("*-build.acf.json")
    assert not cli(
        "nvcc", f"--apply-controls={acf}", *demo_program.compile_command(Path("rebuilt"))
    ).stderr
    assert subprocess.run(["./rebuilt"], capture_output=True, text=True).stdout.startswith("right")
    assert "The ACF holds" in cli("verify", "runs/01-blur").stdout
