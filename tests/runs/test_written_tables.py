"""The tables and exports that ciq writes keep every choice, and hold no formula."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ciq
from ciq.core.cells import NUMBER
from ciq.core.space import parameter
from ciq.runs import interchange


def search(workload, **options):
    return ciq.tune(workload, "random", progress=False, **options)


def cells(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def formulas(path):
    risky = (c for row in cells(path) for c in row if c.lstrip().startswith(tuple("=+-@")))
    return [cell for cell in risky if not NUMBER.fullmatch(cell)]


TRICKY = ["1", "1.0", "12.10", "TRUE", "Default", "default", "[1]", "#REF!", "Total", "runtime"]
TEXTS = st.sampled_from(TRICKY) | st.text("'\"=+-@#,;\t\r\n 01.a\uff11\u00a0\u0301é", max_size=5)
CHOICES = st.one_of(
    TEXTS,
    st.sampled_from([None, True, False, 0.5, -1e-7, [1, "=a"], {"a": [2]}]),
    st.integers(-2, 2),
)
NAMES = st.sampled_from(
    ["x", "=x", "power", "Cost", "cost_min", "note", "Status", "# x", " x", "1"]
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(NAMES, st.lists(CHOICES, min_size=1, max_size=6, unique_by=repr))
def test_an_export_replays_as_it_was_written(name, choices):
    record = SimpleNamespace(space=[parameter(name, choices)], objectives=[ciq.Objective("cost")])
    rows = [
        {"controls": {name: choice}, "status": "ok", "values": {"cost": at - 1.5}}
        for at, choice in enumerate(choices)
    ]
    for path, write in (("run.csv", interchange.write_csv), ("run.json", interchange.write_t4)):
        write(Path(path), record, rows)
        landscape = ciq.Replay(path, "cost")._landscape
        assert [control.name for control in landscape.controls] == [name]
        found = landscape.entries.values()
        assert [row.values for row in found] == [row["values"] for row in rows]
        values = [row.settings[0] for row in found]
        assert values == choices
        assert [type(v) in (str, bool) for v in values] == [type(c) in (str, bool) for c in choices]
    assert formulas("run.csv") == []


def test_a_runs_tables_keep_every_column_and_choice():
    def measure(config):
        if config["=mode"] == "-O3":
            raise ValueError("a\r=cmd()")
        return {"cost": config["cost_low"] + 100.0}

    space = {"=mode": [1, "1", 1.0, "=cmd()", "-O3"], "cost_low": [30], "n": [1, 1.0]}
    run = search(ciq.Function(measure, space, "cost"), out="run")
    assert formulas("run/results.csv") == []
    header, *rows = cells("run/results.csv")
    assert {row[header.index("'=mode")] for row in rows} == {"1", "'1", "1.0", "'=cmd()", "'-O3"}
    assert {row[header.index("n")] for row in rows} == {"1", "1.0"}
    assert run.front[["cost_low", "cost_low_"]].iloc[0].tolist() == [30, 130]
    run.to_csv("export.csv")
    for path in ("export.csv", "run/results.csv"):
        landscape = ciq.Replay(path, "cost")._landscape
        assert sorted(map(repr, landscape.controls[0].choices)) == sorted(map(repr, space["=mode"]))
        assert len(landscape.entries) == 10


def test_a_quantity_gives_way_to_a_control_of_its_name():
    search(ciq.Function(lambda config: 1.0, {"registers": [32, 64]}), out="run")
    journal = Path("run/trials.jsonl")
    journal.write_text(journal.read_text().replace('"values":{', '"values":{"registers":30.0,'))
    assert ciq.load("run").trials[["registers", "registers_"]].iloc[0].tolist() == [32, 30]


def test_every_t4_result_has_what_its_readers_look_up():
    Path("table.csv").write_text("x,runtime,status\n1,0.002,ok\n2,,compile_error\n")
    search(ciq.Replay("table.csv")).to_t4("t4.json")
    worked, failed = json.loads(Path("t4.json").read_text())["results"]
    unknown = ("compilation", "compilation_time", "framework", "search_algorithm", "validation")
    assert worked["times"] == dict.fromkeys(unknown, 0) | {"runtimes": [2], "benchmark": 2}
    assert failed["times"] == dict.fromkeys(unknown, 0) | {"runtimes": [], "benchmark": 0}
    assert failed["measurements"][0]["value"] == "CompilationFailedConfig"
    assert ciq.Replay("t4.json")._landscape.quantities == ["runtime"]


def test_an_objective_in_another_unit_is_exported_with_it():
    record = SimpleNamespace(
        space=[parameter("x", [1])], objectives=[ciq.Objective("runtime", unit="us")]
    )
    rows = [{"controls": {}, "status": "ok", "values": {"runtime": 5.0}}]
    for path, write in (("run.csv", interchange.write_csv), ("run.json", interchange.write_t4)):
        write(Path(path), record, rows)
        (row,) = ciq.Replay(path)._landscape.entries.values()
        assert row.values == {"runtime": pytest.approx(5e-6)}


def test_a_studys_tables_hold_no_formula(monkeypatch):
    monkeypatch.setattr("ciq.studies.output.figures", lambda comparison: {})  # They are slow.
    Path("table.csv").write_text("x,runtime\n1,2\n2,1\n")
    workloads = {"=cmd()": ciq.Replay("table.csv")}
    algorithms = {"@SUM(1)": "random", "-b": "random"}
    ciq.compare(workloads, algorithms, seeds=2, budget=2, out="s", workers=1, progress=False)
    assert cells("s/scores.csv")[1][:2] == ["'=cmd()", "'@SUM(1)"]
    assert [formulas(path) for path in Path("s").rglob("*.csv")] == [[]] * 10
