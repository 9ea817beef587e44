"""`ciq.CapturedKernel` and `ciq tune DIR`, on captures of driver_program.c."""

import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from capture_support import PROGRAMS
from compiling_support import compiler
from typer.testing import CliRunner

import ciq
from ciq.acf.model import Acf
from ciq.acf.staleness import Tuned
from ciq.cli import app
from ciq.core.errors import CiqError, TrialError
from ciq.core.space import Space
from ciq.kernels.captured import obstacles
from ciq.shipping.run import swaps_in

SPECIALISED = {"value@factor": 3, "value@n": "multiple of 64", "shape@block": "64x1x1"}


@pytest.fixture
def from_source(fake, built):
    """Captures steps, with a compile database that leads to a copy of the kernels' source."""
    for name in ("kernels.cu", "scale.cuh"):
        shutil.copy(PROGRAMS / name, name)
    command = [str(built.nvcc), "-arch=sm_90", "kernels.cu", "-o", str(built["kernels.fatbin"])]
    entry = {"directory": ".", "file": "kernels.cu", "arguments": command}
    Path("commands.json").write_text(json.dumps([entry]))

    def capture(steps):
        fake.capture(f"start load=kernels.fatbin {steps}", compile_commands=Path("commands.json"))

    return capture


def job_of(kernel, objectives, **settings):
    Path("scratch").mkdir(exist_ok=True)
    workload = ciq.CapturedKernel("captured", kernel, **settings)
    return workload.prepare(objectives, Path("scratch").absolute())


def build(job, config):
    return job.builder.build(job.pack(config), False)


def test_a_swap_runs_only_the_launches_that_its_kernel_assumes(fake, from_source, monkeypatch):
    from_source("launch=3 grid=2 launch=3")
    job = job_of("scale", "registers")
    offered = {each.path: each.values for each in job._passed()}
    assert offered == {"x": (0,), "factor": (3,), "n": (64,)}
    shipment = job.ship(Space(()), SPECIALISED, build(job, SPECIALISED))
    Path("k.swap").write_bytes(shipment.files[".swap"])
    monkeypatch.setenv("CIQ_PLAN", "k.swap")
    steps = "start load=kernels.fatbin launch=3 print fill=0 launch=4 print fill=0 grid=7 launch=3"
    printed, report = fake.swap(f"{steps} print", None)
    assert printed == [2, 1, 2] and "1 did not match its guards" in report
    acf = Acf.model_validate(shipment.fields)
    with pytest.raises(CiqError, match="is for ciq run"):
        Tuned.of(acf)

    form = job.for_a_build(SPECIALISED | {"exact_block": True}, build(job, SPECIALISED))
    shipped = Acf.model_validate(job.ship(Space(()), form, build(job, form)).fields)
    assert (shipped.swap, shipped.promises.assume, shipped.promises.block) == (None, [], None)
    Path("k.acf.json").write_text(shipped.dumps())
    nvcc = ["nvcc", "--apply-controls=k.acf.json", "-arch=sm_90", "-cubin", "kernels.cu"]
    done = subprocess.run([sys.executable, "-m", "ciq", *nvcc], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_swap_is_verified_and_explained(fake):
    fake.capture("start load=kernels.ptx rows=1")
    kernel = ciq.CapturedKernel("captured", families=["flags"]).changed(screening=0.0)
    start = [{"opt_level": 1}]
    ciq.tune(kernel, objectives="code_bytes", start_from=start, budget=2, workers=1, out="run")
    assert "The ACF holds" in CliRunner().invoke(app, ["verify", "run"]).output
    done = CliRunner().invoke(app, ["explain", "run", "--save", "less.acf.json"])
    assert swaps_in([Path("less.acf.json")], print) == [Path("less.swap")], done.output


def test_a_kernel_without_source_is_specialised_in_its_ptx(fake, monkeypatch):
    fake.capture("start load=kernels.ptx launch=3 launch=259")
    job = job_of("scale", "code_bytes", families=["launch"])
    space = job.discover(lambda configs: [build(job, config) for config in configs])
    start = space.config(space.start)
    assert start == {"bytes@2": "40000000", "extent@block": "64x1x1"}
    config = start | {"bytes@1": "03..0000", "extent@grid": "1x1x1"}
    Path("k.swap").write_bytes(job.ship(space, config, build(job, config)).files[".swap"])
    monkeypatch.setenv("CIQ_PLAN", "k.swap")
    steps = "launch=515 print fill=0 launch=4 print fill=0 grid=2 launch=3 print"
    assert fake.swap(f"start load=kernels.ptx {steps}", None)[0] == [2, 1, 1]


def test_a_source_that_has_changed_gives_way_to_the_ptx(from_source):
    from_source("launch=3 launch=5")
    Path("scale.cuh").write_text(Path("scale.cuh").read_text().replace("i < n", "i < n && i != 99"))
    job = job_of("scale", "registers")
    assert job.identity()["toolchain"]["front_end"] == "ptx"
    assert "kernels.cu does not give the program's code" in job.notes[0]


@pytest.mark.parametrize(
    ("declared", "is_swapped"),
    [
        ("__device__ const View<int> v[2] = {{1}, {2}};", True),
        ("__device__ View<const int> v[2];", False),
        ("__device__ struct { const int other; int n; } v[2] = {{1, 2}, {3, 4}};", False),
        ("struct M { mutable int n; }; __device__ const M v[2] = {{1}, {2}};", False),
    ],
)
def test_a_replacement_gets_the_programs_own_variable_or_is_not_made(declared, is_swapped):
    kernel = "__global__ void k(int *x) { *x = v[*x].n; }"
    Path("k.cu").write_text(f"template <class T> struct View {{ int n; }}; {declared} {kernel}")
    code = compiler("k.cu").language.untouched()
    assert [item.name for item in obstacles.variables(code)] == ["v"]
    assert (obstacles.to_swapping(code) is None) == is_swapped


def test_a_replay_has_tables_and_constants_and_fails_what_is_wrong(fake, fake_gpu):
    fake.capture("start load=kernels.ptx rows=5 rows=6 rows=7 rows=8")
    fake_gpu()
    job = job_of("add_rows", ["runtime", "energy"])
    bench, candidate = job.measurer, build(job, {"max_registers": 24})
    facts = bench.start()
    assert len(facts["inputs"]) == 2 and build(job, {}).artifact.cubin == b""
    values = bench.measure(candidate, True)
    assert values["runtime"] == pytest.approx(2e-4) and values["energy"] == pytest.approx(
        0.06, 0.02
    )
    device = type(bench.gpu).device
    for fault, said in [
        ("wrong", "is wrong in 1 of 128 values"),
        ("scribbles", "which the program's own launch left alone"),
        ("outside", "wrote outside its allocations"),
    ]:
        device.mode = fault
        with pytest.raises(TrialError, match=said):
            bench.measure(candidate, False)
    device.mode = "right"
    assert bench.measure(candidate, False)["runtime"] == pytest.approx(2e-4)


def test_a_launch_that_only_repeats_another_gives_it_its_weight(fake):
    fake.capture("start load=kernels.ptx launch=0 launch=0 launch=0 launch=0")
    kernel = ciq.CapturedKernel("captured").description
    ((sample, launch),) = kernel.saved
    assert len(kernel.kernel.samples) == 2 and (launch.number, sample.weight) == (1, 1)


def test_a_short_search_skips_screening_and_quick_compiles(from_source):
    from_source("launch=3")
    workload = ciq.CapturedKernel("captured", families=["flags"]).changed(screening=0.0)
    Path("scratch").mkdir()
    job = workload.prepare("registers", Path("scratch").absolute())
    kinds = {control.key for control in job.discover(None).controls}
    assert "opt_level" in kinds and "fast_compile" not in kinds and "no time" in job.notes[-1]


def test_a_replay_must_give_the_programs_result(fake, fake_gpu):
    fake.capture("start load=kernels.ptx launch=3")
    launch = Path("captured/launches/1.json")
    saved = json.loads(launch.read_text())
    packed = bytes.fromhex(saved["parameters"])[:12] + struct.pack("i", 63)
    launch.write_text(json.dumps(saved | {"parameters": packed.hex()}))
    fake_gpu()
    with pytest.raises(CiqError, match=r"does not give the program's result: .* 1 of 128 values"):
        job_of("scale", "runtime").measurer.start()


def test_what_cannot_be_tuned_is_named(fake):
    fake.capture("start load=kernels.ptx spin=100 pinned launch=3")
    for kernel, said in [
        ("spin", "no saved launch of it changes any memory"),
        ("scale", "pinned host memory"),
        (3, "has kernels 1 to 2, not 3"),
        ("scales", "scale"),
    ]:
        with pytest.raises(CiqError, match=said):
            ciq.CapturedKernel("captured", kernel)
    with pytest.raises(CiqError, match="is not a capture"):
        ciq.CapturedKernel(".")


def test_a_capture_is_tuned_kernel_by_kernel_and_run(fake, monkeypatch):
    steps = "start load=kernels.ptx launch=3 rows=5 print"
    _, original = fake.capture(steps)
    ciq_ = [sys.executable, "-m", "ciq"]
    settings = ["--compile-only", "--budget", "1", "--algorithm", "random", "--top", "2"]
    command = [*ciq_, "tune", "captured", "--out", "runs", "--objectives", "registers", *settings]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(run.name[3:] for run in Path("runs").iterdir()) == ["add_rows", "scale"]
    said = []
    assert swaps_in([Path("runs")], said.append) == [] and len(said) == 2
    assert all("nothing beat the program's own kernel" in each for each in said)
    fake.sanitizer = None
    applied = [*ciq_, "run", "--apply-controls=runs", "--", *fake.command(steps)]
    assert [int(subprocess.run(applied, capture_output=True, check=True).stdout)] == original
