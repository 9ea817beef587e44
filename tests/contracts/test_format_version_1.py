"""Files of format version 1, which every release must open. They are never written again."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console

import ciq
from ciq.acf.model import Acf
from ciq.toolchain.locate import installed
from ciq.views.summary import summary

V1 = Path(__file__).parents[1] / "fixtures" / "v1"


def contains(whole, part):
    """Whether `whole` has all that `part` has. A later release may add fields."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["function", "cuda", "triton"])
def test_a_run_opens_whole(name):
    run = ciq.load(V1 / name)
    record = json.loads((V1 / name / "run.json").read_text())
    assert contains(run.record.model_dump(mode="json"), record)
    table = pd.read_csv(V1 / name / "results.csv", dtype=str)
    run.trials.to_csv("again.csv", index=False)
    assert pd.read_csv("again.csv", dtype=str)[table.columns].equals(table) and len(table) == 12
    assert run.front["confirmed"].all()
    assert sorted(run.front["acf"]) == sorted(map(str, run.path.glob("front/*.acf.json")))
    for path in map(Path, run.front["acf"]):
        assert contains(json.loads(Acf.read(path).dumps()), json.loads(path.read_text()))
    console = Console(record=True, width=160)
    console.print(summary(run))
    assert Path(run.front["acf"][0]).name in console.export_text()


def test_the_functions_run_keeps_its_meaning():
    run = ciq.load(V1 / "function")
    assert run.objectives[1] == ciq.Objective("throughput", maximize=True, unit="GB/s")
    assert run.trials["status"].value_counts().to_dict() == {"ok": 8, "error": 4}
    assert run.front[["cost", "throughput", "level", "tile", "mode"]].values.tolist() == [
        [8, 1, 0, (2, 4), "fast"],
        [9, 3, 1, (2, 4), "fast"],
        [17, 5, 1, (4, 4), "fast"],
    ]


def test_the_kernels_acf_still_fits_its_source():
    acf = Acf.read(V1 / "cuda/front/scale-0001.acf.json")
    assert acf.config == {"unroll@scale/loop0": 2}
    assert (acf.measurements["registers"].value, acf.measurements["registers"].default.value) == (
        22,
        30,
    )
    kernel = ciq.CudaKernel(V1 / "scale.cu", arch="sm_90", block=128, families=["loops"])
    with ciq.TuningProblem(kernel, "registers", workers=1) as problem:
        assert problem.evaluator.job.identity()["tokens"] == acf.target.tokens
        assert [control.key for control in problem.space.controls] == list(acf.config)
        build = problem.evaluator.pipeline.build(acf.config).result()
        if problem.evaluator.job.identity()["toolchain"] == acf.target.toolchain.model_dump():
            assert build.machine_code == acf.machine_code


def test_the_triton_kernels_acf_still_fits_its_source():
    pytest.importorskip("triton")
    pytest.importorskip("torch")
    from ciq.acf.staleness import TunedTriton
    from ciq.shipping.triton_build import rebuild_for

    tuned = TunedTriton.of(Path(ciq.load(V1 / "triton").front["acf"][0]))
    assert tuned.acf.config == {
        "schedule@kernel/loop0": "jitter2",
        "parameter@BLOCK": 1024,
        "parameter@num_warps": 4,
    }
    kernel = runpy.run_path(str(V1 / "row_sums.py"))["workload"].description
    compiled, warnings = rebuild_for(tuned, kernel)  # It raises if tokens or arguments differ.
    assert compiled.machine_code == tuned.acf.machine_code or "was tuned with" in warnings[0]


def test_a_triton_search_resumes_with_or_without_pruning_as_it_began():
    if pytest.importorskip("triton").__version__ != "3.6.0":
        pytest.skip("it was searched with Triton 3.6.0")
    pytest.importorskip("torch")
    kernel = runpy.run_path(str(V1 / "pruned.py"))["workload"]

    def blocks(out, budget):
        settings = {"objectives": ["registers"], "seed": 1, "workers": 1, "progress": False}
        return list(ciq.tune(kernel, "random", budget=budget, out=out, **settings).trials["BLOCK"])

    shutil.copytree(V1 / "pruned", "old")
    assert blocks("old", 3)[:2] == [512, 256]
    assert sorted(blocks("old", 4)) == [64, 128, 256, 512]
    assert blocks("new", 1) == [128]
    assert blocks("new", 2) == [128, 64]


@pytest.mark.parametrize("name", ["cuda", "triton"])
def test_a_kernels_search_goes_on_in_its_own_space(name):
    if name == "triton":
        if pytest.importorskip("triton").__version__ != "3.6.0":
            pytest.skip("it was searched with Triton 3.6.0")
        pytest.importorskip("torch")
        kernel = runpy.run_path(str(V1 / "row_sums.py"))["workload"]
    else:
        nvcc = next((tool.path for tool in installed("nvcc") if tool.version == "13.0.88"), None)
        if nvcc is None:
            pytest.skip("it was searched with nvcc 13.0.88")
        settings = {"arch": "sm_90", "block": 128, "assume": ["no_alias"], "compiler": nvcc}
        kernel = ciq.CudaKernel(V1 / "scale.cu", **settings)
    before = ciq.load(shutil.copytree(V1 / name, "run"))
    old, record = before.trials, before.record
    settings = {"objectives": record.objectives, "seed": record.seed, "out": "run", "workers": 1}
    run = ciq.tune(kernel, record.algorithm["name"], budget=14, progress=False, **settings)
    assert len(run.trials) == 14 and run.record.space == record.space
    assert list(run.trials["machine_code"][:12]) == list(old["machine_code"])


def test_a_search_that_named_its_kernel_by_the_return_type_resumes():
    Path("k.cu").write_text(
        "template <bool> struct when { using type = void; };\n"
        "template <int N> __global__ typename when<(N > 0)>::type fill(int* x) { *x = N; }\n"
        "template __global__ void fill<2>(int*);\n"
    )
    kernel = ciq.CudaKernel("k.cu", arch="sm_90", compiler="nvrtc", families=["registers"])
    settings = {"objectives": ["registers"], "seed": 1, "out": "run", "workers": 1}
    ciq.tune(kernel, "random", budget=1, progress=False, **settings)
    record = Path("run/run.json")
    text = record.read_text()
    assert text.count('"kernel": "fill<2>"') >= 1
    record.write_text(text.replace('"kernel": "fill<2>"', '"kernel": "when<((2)>"', 1))
    assert ciq.load("run").record.workload["kernel"] == "when<((2)>"
    assert ciq.tune(kernel, "random", budget=2, progress=False, **settings).record.budget == 2
