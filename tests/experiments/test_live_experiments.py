"""The scripts that need a GPU, on a small kernel with the real compiler."""

import gzip
import importlib
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ciq
from ciq.core.space import Space, option
from ciq.studies.cells import Subject
from ciq.studies.figures import figures
from ciq.studies.tables import tables

ROOT = Path(__file__).parents[2]
WORK = [20000, 10000, 40000]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    monkeypatch.setattr("ciq.tuning.rounds.BUILD_ROUNDS", 2)
    return importlib.import_module


def twice(**settings):
    def inputs(rng):
        x = rng.random(1024, np.float32)
        return [x, ciq.Out(np.empty_like(x)), np.int32(1024)]

    launch = {"grid": 4, "block": 256, "args": inputs, "families": (), "compiler": "nvrtc"}
    return ciq.CudaKernel(ROOT / "tests/measure/cases.cu", "twice", **launch | settings)


@pytest.mark.alone
def test_a_landscape_in_pieces_replays_with_its_noise_and_its_failures(script, gpu, monkeypatch):
    pieces, path = script("pieces"), Path("twice.jsonl")
    monkeypatch.setattr(pieces, "SAMPLE", 1)
    workload = twice(params={"WORK": WORK, "MODE": ["right", "wrong", "undeclared"]})
    choices = {"WORK": [10000], "MODE": ["wrong", "undeclared"]}
    with ciq.TuningProblem(workload, pieces.SCALED, workers=1) as problem:
        with pytest.raises(ciq.CiqError, match="WORK has no choice 5"):
            pieces.record(problem, pieces.Journal(path), {"WORK": [5]})
        pieces.record(problem, journal := pieces.Journal(path), choices, until=0)
        assert not journal.done
        pieces.record(problem, journal, choices)
        path.write_bytes(path.read_bytes()[:-20])  # As a kill leaves it.
        journal = pieces.Journal(path)
        assert not journal.complete
        pieces.record(problem, journal, {})
        journal.plan["same"]["gpu"] = "another"
        with pytest.raises(ciq.CiqError, match="begun with another gpu"):
            pieces.record(problem, journal, {})
        card = problem.evaluator.job.details()["gpu"]["name"]
    journal = pieces.Journal(path)
    assert journal.complete and len(journal.lines) == 1 + 2 + 9
    Path("twice.csv.gz").write_bytes(data := journal.landscape())
    assert f"# gpu: {card}" in gzip.decompress(data).decode()

    replay = ciq.Replay("twice.csv.gz", noise=True)
    assert [c.name for c in replay._landscape.controls] == ["WORK", "MODE"]
    assert [o.name for o in replay._objectives] == list(pieces.SCALED)
    rows = replay._landscape.entries
    statuses = ["ok", "compile_error", "wrong_output"]
    assert [rows[genes].status for genes in sorted(rows)] == 2 * statuses
    assert rows[1, 0].values["runtime"] == pytest.approx(rows[0, 0].values["runtime"] / 2, rel=0.1)
    assert len(set(rows[0, 0].repeats["compile_time"])) == pieces.READINGS


@pytest.mark.alone
def test_a_landscape_is_read_from_builds_that_were_made_ahead(script, gpu, monkeypatch):
    pieces, builds = script("pieces"), script("ahead").Builds(Path("ahead"))
    monkeypatch.setattr(pieces, "SAMPLE", 1)
    monkeypatch.setattr(script("ahead"), "PER_FILE", 4)
    workload = twice(params={"WORK": WORK, "MODE": ["right", "undeclared"]})
    choices = {"WORK": [10000], "MODE": ["undeclared"]}
    with ciq.TuningProblem(workload, "compile_time", workers=1) as problem:
        builds.make(problem, choices, *pieces.rows_of(problem.space, choices))
        kept = Path("ahead/rows0.xz").read_bytes()
        Path("ahead/rows4.xz").unlink()
        builds.make(problem, choices, *pieces.rows_of(problem.space, choices))
        assert Path("ahead/rows0.xz").read_bytes() == kept
    with ciq.TuningProblem(workload, ["runtime", "compile_time"], workers=1) as problem:
        monkeypatch.setattr(problem.evaluator.pipeline, "build", None)
        with pytest.raises(ciq.CiqError, match="ahead has builds with another space"):
            pieces.record(problem, pieces.Journal(Path("journal")), {"WORK": [40000]}, ahead=builds)
        pieces.record(problem, journal := pieces.Journal(Path("journal")), choices, ahead=builds)
    assert journal.complete and "built ahead" in journal.plan["facts"]
    rows = {tuple(row["config"].values()): row for row in journal.lines if "row" in row}
    assert rows[10000, "undeclared"]["status"] == "compile_error"
    half, whole = (rows[work, "right"]["runtime"] for work in (10000, 20000))
    assert half == pytest.approx(whole / 2, rel=0.1)


def test_rows_of_one_machine_code_share_a_reading_but_repeats_do_not(script, gpu, monkeypatch):
    pieces, read = script("pieces"), []
    monkeypatch.setattr(pieces, "SAMPLE", 1)
    with ciq.TuningProblem(twice(params={"UNUSED": [1, 2, 3]}), "runtime", workers=1) as problem:
        measure = problem.evaluator.pipeline.measure
        problem.evaluator.pipeline.measure = lambda build: read.append(build) or measure(build)
        pieces.record(problem, journal := pieces.Journal(Path("journal")), {"UNUSED": [2, 3]})
    assert len(journal.done) == 2 + pieces.READINGS
    assert len(read) == 1 + pieces.READINGS  # With the anchor.


def test_a_piece_is_brought_to_the_scale_of_the_first(script):
    journal = script("pieces").Journal(Path("journal"))
    journal.append({"choices": {"x": [1]}, "facts": {}, "rows": 2})
    for row, times in enumerate(([1, 2, 3], [2, 4, 60])):
        journal.append({"anchors": [{"status": "ok", "runtime": t} for t in times], "date": ""})
        journal.append({"row": 1 - row, "config": {"x": 1 - row}, "runtime": 10, "status": "ok"})
    text = gzip.decompress(journal.landscape()).decode()
    assert "# scales of runtime: 1.000 0.500\n" in text
    assert [line[:6] for line in text.splitlines()[-2:]] == ["0,5.0,", "1,10.0"]


def test_a_reduced_space_has_launch_facts_the_winners_values_and_the_size_asked_for(script):
    facts = [option(f"value{n}", [n], "launch", 0.9 - n / 10) for n in range(3)]
    loops = [option(f"unroll{n}", [1, 2, 4, 8, 16], "loops", 1 - n / 10) for n in range(9)]
    space = Space((*facts, *loops, option("load", "abcdef", "memory", 0.1)))
    choices = script("reduced_spaces").reduced(space, {"unroll8": 8, "gone": 1}, 3000)
    assert {"value0", "value1", "load"} < set(choices) and 8 in choices["unroll8"]
    assert len(script("reduced_spaces").configurations(space, choices)) == 3072


def test_ruggedness_tells_a_slope_from_a_chessboard(script):
    index = pd.MultiIndex.from_product([range(2)] * 4, names=list("abcd"))
    ones = pd.Series(list(map(sum, index)), index)
    slope, board = map(script("landscape_cards").ruggedness, (1.0 + ones, 1.0 + ones % 2))
    assert slope[0] > 0.4 and slope[1] == 1 and board == (pytest.approx(-1), 8)


def test_an_informed_choice_finds_what_can_be_learned_and_not_what_is_luck(script, monkeypatch):
    monkeypatch.setattr(script("informed"), "TREES", 30)
    x, y = np.indices((30, 30)).reshape(2, -1)
    luck = np.random.default_rng(0).permutation(900) + 1
    pd.DataFrame({"x": x, "y": y, "runtime": 1 + x + y, "energy": luck}).to_csv(
        "r.csv", index=False
    )
    smooth, lucky = (
        script("informed").informed_choice(Subject.of(ciq.Replay("r.csv", name), None), 30)
        for name in ("runtime", "energy")
    )
    assert smooth.min() == 1 and smooth.max() < 12 and np.median(lucky) > 200


def test_a_table_replaces_its_own_block_of_a_page_even_if_that_is_empty(script, monkeypatch):
    documents, page = script("documents"), "<!-- a -->\n{}<!-- end -->\n<!-- b -->\n<!-- end -->\n"
    monkeypatch.setattr(documents, "DOCS", Path())
    Path("page.md").write_text(page.format(""))
    for text in ("first", r"\1"):
        documents.put("a", text)
        assert Path("page.md").read_text() == page.format(f"{text}\n")


def test_independent_searches_share_no_reading(script, gpu):
    contest = script("contest")
    with ciq.TuningProblem(twice(), ["runtime", "compile_time"], workers=1) as problem:
        entries = [contest.Entry("", "random", seed, problem.space) for seed in range(2)]
        (first,), (second,) = contest.search(problem, entries, 1, independent=True)
    assert not first.outcome.reused and not second.outcome.reused
    assert first.outcome.values["compile_time"] != second.outcome.values["compile_time"]


def test_searches_at_once_take_the_course_that_each_takes_alone(script):
    contest, workload = script("contest"), script("synthetic").Synthetic(0)
    with ciq.TuningProblem(workload) as problem:
        entries = [contest.Entry(name, name, 0, problem.space) for name in ("nsga2", "surrogate")]
        together = contest.search(problem, entries, 50)
    for entry, trials in zip(entries, together, strict=True):
        with ciq.TuningProblem(workload) as problem:
            problem.search(entry.name, 0, 50)
            assert [t.genes for t in trials] == [t.genes for t in problem.log.trials()]


@pytest.mark.alone
def test_a_live_comparison_scores_each_search_by_its_own_confirmed_finalists(script, gpu):
    comparison, contest = script("live_comparison"), script("contest")
    settings = {"algorithms": ["nsga2", "surrogate"], "objectives": ["runtime"]}
    settings |= {"budget": 3, "seeds": 1}
    path = Path("twice.json")
    contest.save(path, settings, comparison.measure(twice(params={"WORK": WORK}), settings))
    result = contest.load(path, settings)
    assert result["first_sample"] == 3
    works = [finalist["config"]["parameter@WORK"] for finalist in result["finalists"]]
    assert works == WORK
    result["searches"][0]["finalists"].remove(1)
    study = comparison.study({"twice": result}, Path())
    assert study.scores["optimum"].tolist() == pytest.approx([0.5, 1], rel=0.1)
    assert "The sign test's p" in tables(study)["ranks"].caption
    assert "unconfirmed" in figures(study)["convergence"].legends[0].get_title().get_text()
    with pytest.raises(ciq.CiqError, match="another --out"):
        contest.load(path, settings | {"seeds": 2})


def test_compile_time_is_confirmed_later_and_without_the_controls_that_do_nothing(script, no_gpu):
    comparison, contest = script("live_comparison"), script("contest")
    Path("one.cu").write_text("__global__ void one(float* x) { x[0] = 1; }")
    workload = ciq.CudaKernel("one.cu", compiler="nvrtc", families=(), params={"UNUSED": [1, 2]})
    settings = {"algorithms": ["random"], "objectives": ["code_bytes", "compile_time"]}
    settings |= {"budget": 2, "seeds": 1}
    result = {"settings": settings} | comparison.measure(workload, settings)
    (default,) = result["finalists"]
    assert result["pending"] == ["compile_time"] and len(default["readings"][1]) == 1
    with pytest.raises(ciq.CiqError, match="compile_time is not confirmed yet"):
        comparison.study({"one": result}, Path())
    result["finalists"].append(other := default | {"config": {"parameter@UNUSED": 2}})
    whole = contest.rebuild(workload, result)
    assert whole["pending"] == [] and whole["rebuilt on"]["gpu"] == "none"
    for finalist in whole["finalists"]:
        assert finalist["config"] == default["config"]
        assert finalist["readings"][0] == default["readings"][0]
        assert len(set(finalist["readings"][1])) > 1
    other["machine_code"] = "another"
    with pytest.raises(ciq.CiqError, match="other machine code"):
        contest.rebuild(workload, result)


def test_a_family_is_searched_in_the_space_that_the_kernel_gives_it(script, monkeypatch, no_gpu):
    families = script("control_families")
    monkeypatch.setattr(families, "SEARCHES", {"loops alone": ("loops",), "none": ()})
    Path("sum.cu").write_text(
        "__global__ void sum(float* x, int n) { for (int i = 1; i < n; i++) x[0] += x[i]; }"
    )
    settings = {"algorithm": "nsga2", "objective": "code_bytes", "budget": 7, "seeds": 1}
    result = families.measure(ciq.CudaKernel("sum.cu", compiler="nvrtc", families=()), settings)
    assert [search["controls"] for search in result["searches"]] == [1, 0]
    gains = families.gains(result)
    assert gains["loops alone"] > 1 == gains["none"]


def test_a_familys_compile_time_is_confirmed(script, monkeypatch, no_gpu):
    families = script("control_families")
    monkeypatch.setattr(families, "NAMES", ())
    monkeypatch.setattr(families, "SEARCHES", {"none": ()})
    Path("one.cu").write_text("__global__ void one(float* x) { x[0] = 1; }")
    settings = {"algorithm": "random", "objective": "compile_time", "budget": 1, "seeds": 1}
    result = families.measure(ciq.CudaKernel("one.cu", compiler="nvrtc", families=()), settings)
    assert len(set(result["finalists"][0]["readings"][0])) > 1


def test_a_familys_winner_is_chosen_and_judged_by_different_readings(script):
    families = script("control_families")
    readings = [[2, 2, 2, 2], [1, 1, 4, 4], [3, 3, 1, 1], [1, 1, 0.5, 0.5]]
    finalists = {name: [0] for name in families.SEARCHES} | {"all": [0, 1, 2], "loops alone": [3]}
    result = {
        "settings": {"algorithm": "nsga2", "objective": "runtime", "budget": 9, "seeds": 1},
        "machine": {"gpu": "a card"},
        "finalists": [{"failure": "", "readings": [values]} for values in readings],
        "searches": [{"name": name, "finalists": own} for name, own in finalists.items()],
    }
    table = families.report({"k": result}, Path("worth"))
    assert "| all | 0.50 | 0.50 |" in table and "| loops alone | 4.00 | 4.00 |" in table
    assert "a card" in table and Path("worth/worth.pdf").stat().st_size


@pytest.mark.parametrize(
    ("folder", "heading", "indicators", "columns"),
    [
        ("live_comparison", "live on a GPU", ["hypervolume", "optimum"], (1, 4, 2, 5)),
        ("compiling", "on real kernels, by compiling alone", ["hypervolume"], (0, 1)),
    ],
)
def test_a_documented_table_follows_from_the_recorded_searches(
    script, folder, heading, indicators, columns
):
    files = (ROOT / "experiments/results" / folder).glob("*.json")
    results = {path.stem: json.loads(path.read_text()) for path in files}
    assert len(results) == 3
    scores = script("live_comparison").study(results, Path()).scores
    medians = scores.groupby(["workload", "algorithm"])[indicators].median()
    section = (ROOT / "docs/research.md").read_text().split(f"## Results {heading}")[1]
    for kernel in results:
        cells = re.search(rf"^\| {kernel} \|(.*)\|$", section, re.MULTILINE)[1].split("|")
        documented = [float(cells[at]) for at in columns]
        measured = medians.loc[kernel].loc[["nsga2", "surrogate"]].to_numpy().ravel()
        assert documented == pytest.approx(measured, abs=5e-4)
