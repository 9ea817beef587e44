"""Planning a time limit, on a clock that only the work moves."""

from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from ciq.core.errors import TrialError
from ciq.core.objective import as_objectives
from ciq.core.space import Space, parameter
from ciq.core.trial import Outcome, Trial
from ciq.core.workload import Build
from ciq.execution.futures import completed
from ciq.execution.pipeline import Costs
from ciq.tuning import confirm, rounds, schedule, stopping

JOB = SimpleNamespace(
    objectives=as_objectives("cost"),
    resolution={"cost": 0.005},
    built_objectives=frozenset(),
    paced=frozenset(),
    needs_default=True,
    has_form_for_a_build=False,
    splits_its_gain=False,
    gpu_sharers=1,
    off_guard=lambda config: {},
)
SPACE = Space((parameter("x", range(10000)),))


class Reading(Future):
    """Taken when it is first waited for."""

    def __init__(self, take):
        super().__init__()
        self.take = take

    def result(self, timeout=None):
        if not self.done():
            self.set_result(self.take())
        return super().result()


class Bench:
    """A pipeline and its clock. A reading takes `searching` or `confirming` seconds."""

    measures, capped = True, False

    def __init__(self, patch, limit, searching, confirming):
        self.now, self.limit, self.deadline = 0.0, limit, limit
        self.searching, self.confirming = searching, confirming
        self.rng = np.random.default_rng(0)
        for module in (confirm, rounds, schedule):
            patch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        patch.setattr(rounds, "wait", self.wait)

    def wait(self, futures, seconds):
        end = self.now + seconds
        while self.now + self.confirming <= end and (left := [f for f in futures if not f.done()]):
            left[0].result()
        return SimpleNamespace(not_done=[future for future in futures if not future.done()])

    def costs(self):
        return Costs(0, self.searching, 0, 1, self.capped)

    def past_deadline(self):
        return self.now > self.deadline

    def read(self, x, seconds):
        self.now += seconds
        return {"cost": self.rng.normal(1 + 1 / (x + 1), 0.001)}

    def build_all(self, configs, until=None):
        return [Build({}, None, config["x"]) for config in configs]

    def measure(self, build, confirming):
        return Reading(lambda: self.read(build.artifact, self.confirming))

    def tune(self):
        plan, self.trials = schedule.Schedule(JOB, self, 0.0), []
        while not self.past_deadline():
            x = len(self.trials)
            self.trials.append(Trial(x, 1, (x,), Outcome(values=self.read(x, self.searching)), 0))
            plan.update()
        self.searched = self.now
        return confirm.confirm(SimpleNamespace(job=JOB, space=SPACE, pipeline=self), self.trials)


@pytest.mark.parametrize("limit", [12, 35, 120])
@pytest.mark.parametrize("searching", [0.02, 0.2])
@pytest.mark.parametrize("slower", [1, 2, 5])
def test_a_limit_ends_with_a_confirmed_gain(monkeypatch, limit, searching, slower):
    bench = Bench(monkeypatch, limit, searching, slower * searching)
    outcome = bench.tune()
    [winner] = outcome.front
    assert outcome.verdicts[winner.trial] == {"cost": "better"}
    assert min(len(finalist.readings["cost"]) for finalist in outcome.finalists) >= 3
    assert 0.4 * limit <= bench.searched and bench.now <= limit


def test_a_long_limit_keeps_only_what_the_whole_confirmation_needs(monkeypatch):
    bench = Bench(monkeypatch, 600, 0.2, 0.4)
    outcome = bench.tune()
    assert [len(finalist.readings["cost"]) for finalist in outcome.finalists] == [8] * 7
    assert bench.searched > 570


@pytest.mark.parametrize("limit", [12, 35, 120])
def test_time_is_left_for_the_form_that_a_build_ships(monkeypatch, limit):
    monkeypatch.setattr(JOB, "has_form_for_a_build", True)
    bench = Bench(monkeypatch, limit, 0.1, 0.2)
    assert bench.tune().front and bench.now + 14 * 0.2 <= limit


@pytest.mark.parametrize("limit", [70, 240])
def test_searches_that_share_a_gpu_at_its_power_limit_are_confirmed_and_split(monkeypatch, limit):
    monkeypatch.setattr(JOB, "gpu_sharers", 8)
    monkeypatch.setattr(JOB, "splits_its_gain", True)
    bench = Bench(monkeypatch, limit, 0.1, 8 * 0.18)
    bench.capped = True
    assert bench.tune().front and bench.now + 9 * bench.confirming <= limit


def test_a_short_limit_gives_up_finalists_before_rounds(monkeypatch):
    outcome = Bench(monkeypatch, 48, 0.2, 0.4).tune()
    assert [len(finalist.readings["cost"]) for finalist in outcome.finalists] == [8] * 3


def test_a_failure_in_a_round_that_is_dropped_still_counts():
    def measure(build, confirming):
        if build.round < 3:
            return completed({"cost": 1.0})
        future = Future()
        if build.artifact:
            future.set_exception(TrialError("wrong_output", "a race"))
        return future

    both = [rounds.Contender(x, (x,), Build({}, None, x)) for x in range(2)]
    rounds.Referee(JOB, SPACE, SimpleNamespace(measures=True, measure=measure), until=0).read(both)
    assert [contender.failure for contender in both] == ["", "wrong_output: a race"]
    assert both[0].readings == {"cost": [1.0] * 3}


@pytest.mark.parametrize(("limit", "load", "saving"), [(100, 0, 2.5), (100, 8, 4), (4, 8, 1)])
def test_work_ends_in_time_to_save(monkeypatch, limit, load, saving):
    monkeypatch.setattr("os.getloadavg", lambda: (load, 0, 0))
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    pipeline = SimpleNamespace(close=lambda: None)
    with stopping.time_limited(pipeline, 1000, limit):
        assert pipeline.limit == 1000 + limit - saving
