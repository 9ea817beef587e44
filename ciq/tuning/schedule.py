"""Sharing a time limit between the search, the confirmation and saving, by what each costs."""

import math
import os
import time
from dataclasses import dataclass

from ciq.core.workload import Job
from ciq.execution.pipeline import Costs, Pipeline
from ciq.tuning.finalists import most_finalists
from ciq.tuning.rounds import ROUNDS, build_rounds

# The front is then shrunk, and checked off its guards. That needs new builds, and a few readings.
_ROUNDS_SHARE = 0.8
_LAST_BUILDS = 2
# So does the form for a build. Its code is twice as long, and shrinking takes a part of its time.
_FORM_BUILDS, _FORM_READINGS = 6, 20
_SPLITTING_READINGS = 16  # For saying where a gain comes from.

_ACF_SECONDS = 2.0
_PLOT_SECONDS = 0.5  # On a core of its own.
_MOST_FOR_SAVING = 0.25
_FOR_CONFIRMING = 0.3, 0.6  # Of the time after preparing: the usual bound, and the bound in need.
_CAREFUL = (
    2  # A confirming reading against one of the search, with twice the window and more checks.
)
_LEAST_READING, _SETTLED_READING = 0.03, 0.19  # The second is at the power limit.
_SHRINKING_BUILDS = 6


def saving_seconds(limit: float) -> float:
    load = os.getloadavg()[0] / (os.cpu_count() or 1)
    return min(_ACF_SECONDS + _PLOT_SECONDS * max(1, load), _MOST_FOR_SAVING * limit)


def confirming_seconds(job: Job, costs: Costs, finalists: int) -> float:
    """For so many finalists beside the default, with no rounds cut short."""
    contenders = finalists + 1
    builds = contenders * build_rounds(job) if job.built_objectives else 0
    building = math.ceil(builds / costs.workers) * costs.build
    measuring = costs.set_up + contenders * ROUNDS * _careful_reading(job, costs)
    shrinking = math.ceil(finalists * _SHRINKING_BUILDS / costs.workers) * costs.build
    rounds = max(building, measuring) + shrinking * bool(job.paced)
    return rounds / _ROUNDS_SHARE + _last_builds(costs) + _winners_seconds(job, costs)


def _winners_seconds(job: Job, costs: Costs) -> float:
    """For confirming the best point in the form that a build ships, and for splitting its gain."""
    reading = _careful_reading(job, costs)
    form = _FORM_BUILDS * costs.build + _FORM_READINGS * reading
    return job.has_form_for_a_build * form + job.splits_its_gain * _SPLITTING_READINGS * reading


def _careful_reading(job: Job, costs: Costs) -> float:
    """Searches that share a GPU seldom wait for it while they build, but all confirm at once."""
    least = job.gpu_sharers * (_SETTLED_READING if costs.capped else _LEAST_READING)
    return costs.reading and max(_CAREFUL * costs.reading, least)


def end_of_rounds(pipeline: Pipeline, job: Job | None = None) -> float:
    """When the rounds must end, to leave time for the work on the front, and on `job`'s winner."""
    if pipeline.limit == math.inf:
        return math.inf
    now, costs = time.monotonic(), pipeline.costs()
    kept = _last_builds(costs) + (_winners_seconds(job, costs) if job else 0)
    return now + _ROUNDS_SHARE * (pipeline.limit - now - kept)


def _last_builds(costs: Costs) -> float:
    return _LAST_BUILDS * costs.build if costs.reading else 0.0


def affordable_finalists(job: Job, pipeline: Pipeline) -> int:
    """As many as the time that is left allows, and at least one."""
    most, left = most_finalists(job), pipeline.limit - time.monotonic()
    if left == math.inf:
        return most
    costs = pipeline.costs()
    return next((n for n in range(most, 1, -1) if confirming_seconds(job, costs, n) <= left), 1)


@dataclass
class Schedule:
    """Moves the end of the search as the costs become known. `start` is when the search began."""

    job: Job
    pipeline: Pipeline
    start: float

    def update(self) -> None:
        pipeline = self.pipeline
        if pipeline.limit < math.inf and not pipeline.past_deadline():
            pipeline.deadline = pipeline.limit - self.kept(pipeline.costs())

    def kept(self, costs: Costs) -> float:
        """The seconds for the trials in flight and the confirmation. A search always keeps some
        time, so that one which cannot be confirmed yet still gains from each resume."""
        usual, most = (share * (self.pipeline.limit - self.start) for share in _FOR_CONFIRMING)
        least, whole = (
            confirming_seconds(self.job, costs, n) for n in (1, most_finalists(self.job))
        )
        return min(min(whole, max(usual, least)) + costs.build + costs.reading, most)
