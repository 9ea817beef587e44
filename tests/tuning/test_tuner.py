"""A search loop of one's own, through `ciq.Tuner`."""

from pathlib import Path

import numpy as np
import pytest
from search_support import bowl, children, contents, journal, tune

import ciq

SPACE = {"x": range(6), "y": [0, 3]}


def logged(config):
    with open("calls", "a") as calls:
        calls.write(f"{config['x']}{config['y']} ")
    return bowl(config) / (config["x"] != 5)


def tuner(**settings):
    workload = ciq.Function(logged, SPACE, constraints=[lambda c: (c["x"], c["y"]) != (4, 3)])
    return ciq.Tuner(workload, out="run", **settings)


def test_a_loop_gets_its_rows_and_a_confirmed_front():
    before = children()
    with tuner() as own:
        assert own.space == {"x": [0, 1, 2, 3, 4, 5], "y": [0, 3]}
        first = own.evaluate([{"x": 5}, {"x": np.int64(2)}, {"x": 4, "y": 3}, {"x": 2, "y": 0}])
        second = own.evaluate({"x": x, "y": 3} for x in (3, 2))
        assert own.evaluate([]).empty
        run = own.finish()
    assert first["status"].tolist() == ["error", "ok", "forbidden", "ok"]
    assert first["trial"].tolist() == [1, 2, -1, 2] and first["cost"][1] == 10
    assert second.equals(run.trials[3:].reset_index(drop=True))
    assert run.trials["generation"].tolist() == [1, 1, 1, 2, 2]
    assert run.front[["x", "y", "cost", "confirmed"]].values.tolist() == [[3, 3, 0, True]]
    assert Path(run.front["acf"][0]).is_file() and children() <= before
    with pytest.raises(ciq.CiqError, match="this Tuner is closed"):
        own.evaluate([{"x": 1}])


def test_the_same_folder_resumes_and_evaluates_nothing_twice():
    with pytest.raises(KeyboardInterrupt), tuner() as own:
        rows = own.evaluate([{"x": 1}, {"x": 2}])
        raise KeyboardInterrupt
    assert ciq.load("run").front[["x", "confirmed"]].values.tolist() == [[2, False]]
    with tuner() as own:
        assert own.evaluate([{"x": 1}, {"x": 2}]).equals(rows)
        assert Path("calls").read_text() == "00 10 20 "
        own.finish()

    finished = contents("run")
    assert tuner().finish().front["confirmed"].all() and contents("run") == finished
    with tuner() as own:
        own.evaluate([{"x": 3}])
        assert not ciq.load("run").front["confirmed"].any()  # That front is out of date.
    run = ciq.load("run")
    assert (run.record.state, run.front["x"].tolist()) == ("stopped", [3])
    with pytest.raises(ciq.CiqError, match=r"algorithm \(own loop, now nsga2"):
        tune(ciq.Function(logged, SPACE), out="run")


def test_a_bad_configuration_is_named_and_ends_nothing():
    with tuner() as own:
        for configs, message in [
            ({"x": 1}, "takes a list of dicts"),
            ([3], "a configuration is a dict"),
            ([{"x": 1}, {"xx": 1}], r"unknown control 'xx' \(did you mean 'x'"),
            ([{"y": 1}], "y cannot be 1; choose from: 0, 3"),
            ([{"x": True}], "x cannot be True"),
        ]:
            with pytest.raises(ciq.CiqError, match=message):
                own.evaluate(configs)
        assert not journal("run") and own.evaluate([{"y": 3}])["cost"].tolist() == [9]


def test_a_loop_in_which_nothing_works_says_why_and_leaves_no_folder():
    with ciq.Tuner(ciq.Function(lambda c: 1 / 0, SPACE), out="run") as own:
        own.evaluate([{"x": 1}])
        with pytest.raises(ciq.CiqError, match=r"all 2 trials failed.*ZeroDivisionError"):
            own.finish()
    assert not Path("run").exists()


@pytest.mark.parametrize("heading", ["A loop of your own", "A loop as an algorithm"])
def test_the_manuals_loop_runs(heading):
    manual = (Path(__file__).parents[2] / "docs/searching.md").read_text()
    code = manual.partition(f"## {heading}")[2].split("```python")[1].split("```")[0]
    exec(code, names := {"ciq": ciq, "workload": ciq.Function(bowl, SPACE)})
    assert names["run"].front[["x", "y"]].values.tolist() == [[3, 3]]
