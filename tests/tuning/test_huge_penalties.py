"""A function may mark a bad configuration with any finite value, up to the largest float."""

import math
import random
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import ciq
from ciq.analysis.intervals import clearly_less, estimate, median, ratio
from ciq.cli import app

LARGEST = sys.float_info.max
FLOATS = st.floats(allow_nan=False, allow_infinity=False)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def penalised(config):
    x = config["x"]
    return (LARGEST, 0.5) if x > 8 else (2 + x + random.random() / 100, 20 - x)


def workload(fn, objectives):
    return ciq.Function(fn, space={"x": range(12)}, objectives=objectives)


def tune(fn, objectives):
    return ciq.tune(workload(fn, objectives), workers=1, progress=False, out="run")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_noisy_result_beats_a_penalised_default(sign):
    def fn(config):
        return sign * (LARGEST if config["x"] < 2 else config["x"] + random.random() / 100)

    run = tune(fn, [ciq.Objective("a", maximize=sign < 0)])
    assert run.front["x"].tolist() == [2]
    assert run.front["a"].tolist() == pytest.approx([2 * sign], abs=0.01)


def test_a_penalised_point_displaces_no_other_and_is_shown():
    front = tune(penalised, ["a", "b"]).front
    assert front["b"].tolist() == [*range(20, 11, -1), 0.5]
    assert front["a"].iloc[-1] == LARGEST
    assert "e+307x" in CliRunner().invoke(app, ["show", "run"]).output
    assert CliRunner().invoke(app, ["report", "run"], catch_exceptions=False).exit_code == 0


@pytest.mark.slow
def test_a_study_draws_a_front_with_a_penalised_point(monkeypatch):
    monkeypatch.setattr("ciq.studies.output._DOTS_AN_INCH", 30)
    workloads = {"w": workload(penalised, ["a", "b"])}
    ciq.compare(workloads, ["random"], seeds=1, budget=12, workers=1, out="study")
    assert Path("study/figures/attainment.png").stat().st_size


@given(st.lists(st.tuples(FLOATS, FLOATS), min_size=2, max_size=12))
def test_the_statistics_of_finite_readings_are_finite(pairs):
    first, second = zip(*pairs, strict=True)
    for found in filter(None, [estimate(first), ratio(first, second)]):
        assert -LARGEST <= found.low <= found.value <= found.high <= LARGEST
    assert math.isfinite(median(first))
    assert not (clearly_less(first, second, 0.05, 0) and clearly_less(second, first, 0.05, 0))


def test_an_estimate_scales_with_its_readings():
    readings = [1.0, 1.1, 1.2, 1.3, 1.4, 1.9]
    small, huge = estimate(readings), estimate([r * 2.0**1023 for r in readings])
    assert (huge.low, huge.high) == (small.low * 2.0**1023, small.high * 2.0**1023)
    assert ratio([LARGEST] * 2, [0.5] * 2) is None
