"""`start_from`, `patience` and `limits`."""

import itertools
from pathlib import Path

import pytest
from optuna.samplers import TPESampler
from search_support import Here, tune
from typer.testing import CliRunner

import ciq
from ciq.cli import app
from ciq.search.log import TrialLog
from ciq.search.problem import SearchProblem


@pytest.fixture(autouse=True)
def no_plot(monkeypatch, request):
    if "empty_front" in request.node.name:
        return
    monkeypatch.setattr("ciq.views.static.png", lambda figure: b"")
    monkeypatch.setattr("ciq.Run.plot", lambda run: None)


def trade(size=12, name="trade.csv"):
    """x buys runtime with energy, and y is best at 5."""
    rows = [
        f"{x},{y},{20 - x + abs(y - 5)},{1 + x + abs(y - 5)}"
        for x, y in itertools.product(range(size), range(12))
    ]
    Path(name).write_text("\n".join(["x,y,runtime,energy", *rows]))
    return ciq.Replay(name)


def points(table):
    return table[["x", "y"]].to_numpy().tolist()


def test_runs_acfs_and_dicts_are_tried_right_after_the_default():
    old = tune(trade(), "random", budget=144, objectives="runtime", out="old")
    other = tune(trade(8), "random", budget=96, objectives="runtime", out="other")
    starts = ["old", other.front["acf"][0], {"x": 3}]
    run = tune(trade(10), budget=6, start_from=starts, out="run")
    assert points(old.front) == [[11, 5]]
    assert points(run.trials)[:4] == [[0, 0], [0, 5], [7, 5], [3, 0]]
    assert "from old, carried over: y; not offered here: x=11" in run.record.notes
    assert len(tune(trade(10), budget=8, start_from=starts, out="run").trials) == 8
    with pytest.raises(ciq.CiqError, match="differs in: start_from"):
        tune(trade(10), budget=9, start_from=old, out="run")


def test_the_surrogate_begins_partly_near_a_start_unless_that_is_the_default():
    names = [f"x{n}" for n in range(20)]
    workload = ciq.Function(lambda x: sum(x.values()), dict.fromkeys(names, range(5)))
    near, default, cold = (
        tune(workload, "surrogate", budget=32, start_from=start, out=f"run{at}").trials
        for at, start in enumerate((dict.fromkeys(names, 3), {}, ()))
    )
    changes = (near.loc[near["generation"] == 1, names] != 3).sum(axis=1)
    assert (changes <= 5).tolist() == [False] + [True] * 7 + [False] * 7
    assert default[names].equals(cold[names]) and (cold["generation"][1:] == 1).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start_from": {"z": 1}}, "unknown control 'z'"),
        ({"start_from": [{"x": 99}]}, "x cannot be 99"),
        ({"start_from": "absent"}, "absent"),
        ({"start_from": [3]}, "runs, ACFs and dicts"),
        ({"patience": 0}, "patience must be"),
        ({"limits": {"power": 1}}, "unknown objective 'power'"),
        ({"limits": {"energy": float("nan")}}, "finite number"),
        ({"limits": [1]}, "must be a dict"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(settings, message):
    with pytest.raises(ciq.CiqError, match=message):
        tune(trade(), out="run", **settings)
    assert not Path("run").exists()


@pytest.mark.parametrize("algorithm", ["random", "nsga2"])
def test_patience_counts_from_the_last_better_front_and_more_extends(algorithm):
    settings = {"algorithm": algorithm, "objectives": "runtime", "budget": 140}
    whole = tune(trade(), out="whole", **settings).trials
    better = whole.index[whole["runtime"] < whole["runtime"].cummin().shift(fill_value=99)]
    for patience in (3, 3, 40):
        run = tune(trade(), patience=patience, out="run", **settings)
        last = next(a for a, b in itertools.pairwise([*better, 999]) if b - a > patience)
        assert points(run.trials) == points(whole)[: last + 1 + patience]
        assert run.record.ended == "its patience ran out"


@pytest.mark.parametrize("algorithm", ["surrogate", "ga", TPESampler()], ids=["own", "ga", "tpe"])
def test_the_front_keeps_to_the_limits(algorithm):
    run = tune(trade(), algorithm, budget=40, limits={"runtime": 16, "energy": 9})
    assert len(run.front) and run.front["confirmed"].all()
    assert run.front["runtime"].max() <= 16 and run.front["energy"].max() <= 9
    run.record.finalists = []
    unconfirmed = type(run)(run.path, run.record).front
    assert not unconfirmed["confirmed"].any() and points(unconfirmed) == points(run.front)


def test_a_limit_that_nothing_meets_leaves_an_empty_front():
    run = tune(trade(), budget=5, limits={"energy": 0.5})
    assert run.front.empty and run.record.state == "finished"


def test_algorithms_see_by_how_much_a_limit_is_missed():
    gain = ciq.Objective("gain", maximize=True)
    with ciq.TuningProblem(
        Here(lambda c: 12 / c["x"] if c["x"] else None, {"x": range(5)}, gain)
    ) as whole:
        log = TrialLog(whole.space, whole.evaluator.pipeline.evaluate)
        _, missed = SearchProblem(log, (gain,), {"gain": 6}).evaluate([[x] for x in range(5)])
    assert missed.ravel().tolist() == pytest.approx([1, 0, 0, 1 / 4, 1 / 3])


def test_the_command_line_takes_all_three():
    trade()
    Path("w.py").write_text("import ciq\nworkload = ciq.Replay('trade.csv')\n")
    options = ["--start-from", '{"x": 4, "y": 5}', "--patience", "2", "--limits", "energy=5"]
    done = CliRunner().invoke(app, ["tune", "w.py", "--out", "run", *options])
    assert done.exit_code == 0, done.output
    run = ciq.load("run")
    assert points(run.trials)[1] == points(run.front)[0] == [4, 5]
    assert (run.record.patience, run.record.limits) == (2, {"energy": 5})
