"""The main job from the command line, with the real compiler and no GPU."""

import json
import shutil
from pathlib import Path

import pytest
from compiling_support import QUICKEST
from measure_support import tune, twice
from typer.testing import CliRunner

import ciq
from ciq.acf.model import Acf
from ciq.cli import app
from ciq.tuning.explain import explain
from ciq.tuning.fitting import fit

RMSNORM = Path(ciq.__file__).parent / "cli" / "demo_files" / "rmsnorm.cu"


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_without_a_gpu_the_demo_says_so_and_tunes_by_compiling(no_gpu, monkeypatch):
    monkeypatch.setattr("ciq.tuning.rounds.BUILD_ROUNDS", 3)
    output = run("demo", "--budget", 3, "--out", "run")
    assert "No GPU (no NVIDIA driver is installed)" in output
    assert "Confirmed front" in output
    result = ciq.load("run")
    names = [objective.name for objective in result.objectives]
    assert names == ["compile_time", "spill_bytes", "registers", "code_bytes"]
    assert {"unroll@rmsnorm.cu:8", "load@rmsnorm.cu:15[g]", "min_blocks"} <= set(result.trials)
    assert "runtime" not in result.trials
    assert Path("run/front.png").stat().st_size > 10_000


def test_doctor_compiles_a_kernel(no_gpu):
    output = run("doctor")
    assert "ok  compile" in output
    assert "no  GPU" in output


@pytest.mark.gpu
@pytest.mark.alone
def test_the_demo_and_explain_on_the_real_gpu():
    assert "speed-up" in run("demo", "--budget", 32, "--objectives", "runtime", "--out", "run")
    assert "all together" in run("explain", "run")


@pytest.mark.slow
def test_explain_shows_each_control_by_its_line_and_saves_a_shrunk_acf(no_gpu):
    shutil.copy(RMSNORM, "k.cu")
    workload = ciq.CudaKernel("k.cu", arch="sm_90", families=["loops"], compiler=QUICKEST)
    best = tune(workload, "code_bytes", budget=12, out="run").front.iloc[0]
    assert best["code_bytes_ratio"] < 1
    output = run("explain", "run", "--save", "small.acf.json")
    assert "unroll@k.cu:" in output
    assert "registers" in output and "spill_bytes" in output
    small = Acf.read(Path("small.acf.json"))
    assert small.measurements["code_bytes"].value <= best["code_bytes"]
    assert 0 < len(small.controls) <= len(Acf.read(Path(best["acf"])).controls)

    Path("k.cu").write_text("// A comment moves each line.\n" + RMSNORM.read_text())
    assert "all together" in run("explain", "run")
    Path("k.cu").write_text(RMSNORM.read_text().replace("1e-6f", "1e-5f"))
    with pytest.raises(ciq.CiqError, match=r"stale.*changed: rmsnorm"):
        run("explain", "run")


def test_explain_drops_a_control_that_changes_the_code_but_not_the_runtime(fake_gpu):
    fake_gpu()
    workload = twice(params={"WORK": [40000, 20000]})
    fields = json.loads(Path(tune(workload).front["acf"][0]).read_text())
    fields["controls"] = [{"control": "unroll", "site": "toil/loop0", "value": 2}]
    acf = Acf.model_validate(fields)
    with fit(workload, [acf], "runtime") as fitting:
        explanation = explain(fitting, acf)
    assert explanation.dropped == ["unroll@toil/loop0"]
    (worth,) = explanation.worths
    assert (worth.control.name, worth.cost.value) == ("WORK", pytest.approx(2))
    assert explanation.acf.controls == []


def test_an_acf_is_not_shrunk_on_another_objective_than_its_own(no_gpu):
    front = Path(__file__).parents[2] / "benchmarks/results/fronts/rmsnorm"
    with pytest.raises(ciq.CiqError, match=r"shrunk by measuring runtime.*no NVIDIA driver"):
        run("explain", front, "--save", "small.acf.json")
    assert not Path("small.acf.json").exists()


def test_figures_are_shown_to_the_place_of_their_intervals():
    shown = run("show", Path(__file__).parents[2] / "benchmarks/results/fronts/rmsnorm")
    assert "134.03 ±0.18" in shown and "424 ±13" in shown and "±0.000" not in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["tune", RMSNORM, "--compile-only", "--flags", "'-O3"], "flags cannot be read"),
        (["tune", "."], "is not a capture"),
        (["show", RMSNORM], "it is a file"),
        (["nvcc", "--apply-controls=.", "-c", RMSNORM], "is a folder"),
        (["explain", "run", "--save", "absent/k.json"], "there is no folder absent"),
    ],
)
def test_a_slip_on_the_command_line_is_named(words, message):
    with pytest.raises(ciq.CiqError, match=message):
        run(*words)


def test_the_version_is_shown():
    assert run("--version") == f"ciq {ciq.__version__}\n"
