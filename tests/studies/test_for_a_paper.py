"""What a study keeps and exports, and the statistics of reaching targets."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ciq
from ciq.core.objective import as_objectives
from ciq.studies import ioh
from ciq.studies.cells import Cell, Subject
from ciq.studies.comparison import Comparison
from ciq.studies.pens import pens
from ciq.studies.tables import tables


def study_of(costs, **options):
    """From each search's costs, by workload, algorithm and seed. The optimum is 1."""
    cells = {}
    for key, values in costs.items():
        readings = [value and [value] for value in values]
        rest = {"seconds": None, "ended": "", "wall_seconds": 0}
        front = [[min(filter(None, values))]]
        cells[key] = Cell(readings=readings, truths=readings, front=front, **rest)
    goals, best = as_objectives("cost"), np.ones((1, 1))
    subjects = {name: Subject(name, None, goals, True, "", best) for name, _, _ in costs}
    return Comparison(Path(), subjects, cells, 4, **options)


TWO_SEEDS = {("w", "a", 3): [4, None, 1.25, 1], ("w", "a", 5): [2, 2.5, 2]}


def test_the_expected_running_time_counts_the_trials_of_searches_that_miss():
    ert = study_of(TWO_SEEDS).ert.set_index("target")
    assert ert.loc[[0.5, 0.8, 0.9], "successes"].tolist() == [2, 1, 1]
    assert ert.loc[[0.5, 0.8, 0.9], "trials"].tolist() == [(3 + 1) / 2, 3 + 3, 4 + 3]
    assert study_of({("w", "a", 0): [3]}).ert["trials"].tolist() == [math.inf] * 10


def test_the_ecdf_is_the_share_of_seeds_and_targets_reached():
    assert study_of(TWO_SEEDS).ecdf["reached"].tolist() == [1 / 20, 1 / 20, 4 / 20, 11 / 20]


def test_the_export_has_each_runs_first_trial_its_gains_and_its_last():
    files = dict(ioh.files(study_of(TWO_SEEDS)))
    index = json.loads(files["IOHprofiler_f1_a1.json"])
    (scenario,) = index["scenarios"]
    assert (index["function_name"], index["algorithm"]["name"]) == ("w", "a")
    runs = [(r["seed"], r["evals"], r["best"]["evals"], r["best"]["y"]) for r in scenario["runs"]]
    assert runs == [(3, 4, 4, 1), (5, 3, 1, 0.5)] and index["maximization"]
    _, *parts = files[scenario["path"]].split("evaluations raw_y\n")
    numbers = [list(map(float, part.split())) for part in parts]
    assert numbers == [[1, 0.25, 3, 0.8, 4, 1], [1, 0.5, 3, 0.5]]


def test_friedmans_blocks_are_workloads_unless_seeds_are_chosen():
    costs = 1 + np.random.default_rng(0).random((4, 3, 5))
    searches = {(f"w{w}", "abc"[a], s): [cost] for (w, a, s), cost in np.ndenumerate(costs)}
    for options, blocks, words in (
        ({}, np.median(costs, axis=2), "blocks: 4 workloads, each by its median of 5 seeds"),
        ({"blocks": "seeds"}, np.hstack(costs).T, "blocks: 5 seeds of each of 4 workloads"),
    ):
        study = study_of(searches, **options)
        ranks = study.ranks.query("indicator == 'main'")
        assert ranks["rank"].tolist() == pytest.approx(stats.rankdata(blocks, axis=1).mean(axis=0))
        assert ranks["p"][0] == pytest.approx(stats.friedmanchisquare(*blocks.T).pvalue)
        assert words in tables(study)["ranks"].caption
    alone = study_of({key: cost for key, cost in searches.items() if key[0] == "w0"})
    assert "blocks: 5 seeds of the one workload" in tables(alone)["ranks"].caption


def test_with_ten_algorithms_only_the_best_is_bold_and_the_pairs_are_a_matrix():
    names = "abcdefghij"
    searches = {("w", name, s): [2 + n + s / 9] for n, name in enumerate(names) for s in range(8)}
    searches |= {("flat", name, seed): [2] for name in names for seed in range(8)}
    found = tables(study_of(searches))
    assert found["main"].bold == {(0, 1)}
    assert [row[1].startswith("†") for row in found["main"].rows] == [False] + 9 * [True]
    assert found["tests"].rows[2][:4] == ["2 b", ".00", "", "1.00"]
    assert {(2, 1), (2, 3), (13, 3)} & found["tests"].bold == {(2, 3)}


def test_a_pen_goes_by_its_name_and_ten_differ_in_grey():
    names = ["random", "ga", "nsga2", "tpe", "surrogate", "mine", "yours", "v1", "v2", "v3"]
    drawn = pens(names)
    assert pens(reversed(names)) == drawn and pens(["mine", "tpe"]).items() <= drawn.items()
    assert len({(p["marker"], p["markerfacecolor"] == "white") for p in drawn.values()}) == 10
    assert len(set(map(repr, pens(map(str, range(40))).values()))) == 40


def stepping(tuner):
    tuner.evaluate([{"seed": 2, "flag": "-O3"}, {"seed": 3}])


def test_a_study_keeps_each_configuration_and_what_repeats_it(monkeypatch):
    monkeypatch.setattr("ciq.studies.output.figures", lambda comparison: {})
    Path("t.csv").write_text("seed,flag,gain,status\n1,a,5,\n2,-O3,7,\n3,a,,timeout\n")
    workload = ciq.Replay("t.csv", ciq.Objective("gain", maximize=True))
    quick = {"seeds": [4], "budget": 3, "workers": 1, "progress": False, "out": "study"}
    algorithms = [stepping, ciq.PoolCullGA(2, 1, mutate_rate=0.3)]
    study = ciq.compare({"a b": workload, "a/b": workload}, algorithms, **quick)
    assert Path("study/trials/a_b_.csv").read_text().splitlines()[:4] == [
        "algorithm,seed_,trial,status,gain,seed,flag",
        "stepping,4,0,ok,5.0,1,a",
        "stepping,4,1,ok,7.0,2,'-O3",
        "stepping,4,2,timeout,,3,a",
    ]
    manifest = json.loads(Path("study/study.json").read_text())
    digest = hashlib.sha256(Path("t.csv").read_bytes()).hexdigest()
    assert manifest["data"]["a b"]["recording"]["sha256"] == digest
    assert manifest["data"]["a b"]["unlisted"] == "nearest"
    assert manifest["data"]["a b"]["objectives"][0]["maximize"]
    assert manifest["environment"]["pandas"] == pd.__version__
    assert study.cells["a b", "ga", 4].environment == manifest["environment"]
    assert manifest["code"]["ga"]["parts"]["mutate_rate"] == 0.3
    assert "def stepping" in "".join(manifest["code"]["stepping"]["source"].values())
    ciq.compare({"a b": workload}, [stepping], **quick)
    assert len(list(Path("study/ioh").iterdir())) == 2
