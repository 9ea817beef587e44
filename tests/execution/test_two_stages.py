"""A workload that builds and then measures, as a kernel does."""

import os
import signal
import sys
import time
from pathlib import Path

import cloudpickle
from search_support import tune, wait_until

import ciq
from ciq.core.errors import TrialError
from ciq.core.objective import Objective
from ciq.core.space import Space, parameter
from ciq.core.workload import Build, Job, Shipment

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Workers need not import pymoo.


class TwoStages(Job):
    """Configurations that agree in `x % codes` have the same machine code."""

    name, notes, objectives = "stages", (), (Objective("cost"),)

    def __init__(self, codes, pause=0.0):
        self.builder = self.measurer = self
        self.codes, self.pause = codes, pause

    def prepare(self, objectives, scratch):
        return self

    def discover(self, build_all):
        return Space((parameter("x", range(200)),))

    def identity(self):
        return {"kind": "stages"}

    def ship(self, space, config, build):
        return Shipment({"target": {"kind": "function", "name": self.name}})

    def build(self, config, fresh):
        code = config["x"] % self.codes
        return Build({"size": config["x"]}, f"code {code}", code)

    def start(self):
        return {}

    def renew(self):
        pass

    def measure(self, build, confirming):
        if not confirming:
            time.sleep(self.pause)
            with open("measured", "a") as log:
                print(build.artifact, file=log)
        if build.artifact == 3:
            raise TrialError("fault", "an illegal address")
        return {"cost": float("nan") if build.artifact == 4 else build.artifact}


def measured():
    return list(map(int, Path("measured").read_text().split()))


def test_machine_code_is_measured_once_even_across_a_resume():
    tune(TwoStages(10), budget=12, workers=2, out="run")
    trials = tune(TwoStages(10), budget=120, workers=2, out="run").trials
    assert sorted(measured()) == list(range(10)) and (~trials["reused"]).sum() == 10
    worked = trials[trials["status"] == "ok"]
    assert (worked["cost"] == worked["x"] % 10).all() and (worked["size"] == worked["x"]).all()
    failed = trials[trials["status"] != "ok"]
    assert set(zip(failed["x"] % 10, failed["status"], failed["reason"], strict=True)) == {
        (3, "fault", "an illegal address"),
        (4, "error", "its cost was measured as nan"),
    }


def test_the_time_limit_also_ends_the_queue_of_measurements():
    run = tune(TwoStages(200, pause=0.2), "random", budget=90, time_limit=5, out="run")
    assert 0 < len(run.trials) < 30 and run.record.ended == "the time limit was reached"
    resumed = tune(TwoStages(200), "random", budget=90, out="run").trials
    assert resumed["trial"].tolist() == list(range(90))
    assert set(measured()) == set(resumed["x"])


class HeldUp(TwoStages):
    """The reading of 0 lasts until there is a file `go`."""

    def build(self, config, fresh):
        if config["x"] == 1:
            wait_until(Path("built 5").exists)
        Path(f"built {config['x']}").touch()
        return super().build(config, fresh)

    def measure(self, build, confirming):
        Path("measuring").touch()
        wait_until(Path("go").exists)
        return super().measure(build, confirming)


def test_of_the_builds_that_wait_the_one_asked_for_first_is_measured_first():
    with ciq.TuningProblem(HeldUp(10), workers=2) as problem:
        pipeline = problem.evaluator.pipeline
        outcomes = [pipeline.evaluate({"x": 0})]
        wait_until(Path("measuring").exists)
        outcomes += [pipeline.evaluate({"x": x}) for x in (1, 2, 5)]
        wait_until(lambda: pipeline.measurers._searching._tasks.qsize() == 3)  # noqa: SLF001
        Path("go").touch()
        assert [outcome.result().values["cost"] for outcome in outcomes] == [0, 1, 2, 5]
    assert measured() == [0, 1, 2, 5]


class KilledOnce(TwoStages):
    def killed_once(self, stage):
        if not Path(stage).exists():
            Path(stage).touch()
            os.kill(os.getpid(), signal.SIGTERM)

    def start(self):
        self.killed_once("start")
        return {}

    def build(self, config, fresh):
        self.killed_once("build")
        return super().build(config, fresh)

    def measure(self, build, confirming):
        self.killed_once("measure")
        return super().measure(build, confirming)


def test_a_worker_that_is_killed_from_outside_costs_no_trial():
    assert list(tune(KilledOnce(1), budget=2).trials["status"]) == ["ok", "ok"]
    assert all(Path(stage).exists() for stage in ("start", "build", "measure"))
