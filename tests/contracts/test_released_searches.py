"""A seed gives the trials that it gave in release 0.1.0, and what that release saved resumes."""

import json
import platform
import runpy
import shutil
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from search_support import contents, journal, search

import ciq
from ciq.search.algorithms import as_begun

FOLDER = Path(__file__).parents[1] / "fixtures/v1/searches"
RECORDED = json.loads((FOLDER / "trials.json").read_text())
released = SimpleNamespace(**runpy.run_path(str(FOLDER / "record.py")))

# After the first sample, these libraries decide on an algorithm's course. A new one may differ.
LIBRARIES = {
    **{name: ["pymoo", "ties"] for name in ("ga", "nsga2", "nsga3", "smsemoa")},
    "random": [],
    "surrogate": ["numpy", "scipy", "ties"],
    "tpe": ["optuna", "ties"],
}


@pytest.mark.parametrize("algorithm", released.ALGORITHMS)
@pytest.mark.parametrize("name", ["controls", "recording"])
def test_a_seed_gives_the_released_trials(name, algorithm):
    workload = released.Controls() if name == "controls" else released.recording()
    begun = as_begun(algorithm, {"name": algorithm})
    trials = search(workload, begun, released.BUDGET, released.SEED)
    found = [f"{trial.generation}:{''.join(map(str, trial.genes))}" for trial in trials]
    expected = RECORDED[f"{name} {algorithm}"].split()
    if any(released.libraries()[library] != RECORDED[library] for library in LIBRARIES[algorithm]):
        found, expected = found[:10], expected[:10]
    assert found == expected


@pytest.mark.parametrize("state", ["killed", "stopped", "finished"])
def test_a_released_search_resumes_on_its_course(state):
    before = journal(shutil.copytree(FOLDER / state, "run"))
    assert len(ciq.load("run").trials) == len(before) >= 19
    run = released.tune(released.recording(), "random", "run")
    assert journal("run")[: len(before)] == before and run.front["confirmed"].all()
    assert released.course("run") == RECORDED["recording random"]


def test_a_released_search_or_study_of_the_surrogate_goes_on_as_it_began(monkeypatch):
    monkeypatch.setattr("ciq.studies.compare.write_all", lambda comparison: None)
    workload, first = released.recording(), as_begun("surrogate", {"name": "surrogate"})
    former, present = ([t.genes for t in search(workload, a, 30, 7)] for a in (first, "surrogate"))
    assert former != present
    assert released.tune(workload, first, "run", 16).record.algorithm == {"name": "surrogate"}
    released.tune(workload, "surrogate", "run", 30)
    assert [tuple(map(int, word[2:])) for word in released.course("run").split()] == former

    def configs(algorithm, seeds, out):
        settings = {"seeds": seeds, "budget": 30, "workers": 1, "progress": False, "out": out}
        return ciq.compare({"w": workload}, [algorithm], **settings).cells["w", "surrogate", 7]

    began = configs(first, [7], "old")
    assert configs("surrogate", [7], "old") == began  # Even in the time that it took.
    assert configs("surrogate", [7], "new").configs != began.configs


def test_a_released_search_of_a_function_resumes():
    python = json.loads((FOLDER / "function/run.json").read_text())["environment"]["python"]
    if python.split(".")[:2] != list(platform.python_version_tuple()[:2]):
        pytest.skip("a function is known by its bytecode, which is that of another Python")
    before = journal(shutil.copytree(FOLDER / "function", "run"))
    run = released.tune(released.function(), "random", "run", 24)
    assert journal("run")[:20] == before and len(run.trials) == 24 and run.front["confirmed"].all()


def test_a_released_study_is_not_run_again(monkeypatch):
    monkeypatch.setattr("ciq.studies.compare.write_all", lambda comparison: None)
    shutil.copytree(FOLDER / "study", "study")
    before = contents("study/runs")
    scores = released.study("study").scores
    pd.testing.assert_frame_equal(scores, pd.read_csv("study/scores.csv"), check_dtype=False)
    if version("pymoo") == RECORDED["pymoo"]:  # Its version is a part of each search's key.
        assert contents("study/runs") == before and len(before) == 4
