"""Measuring a few configurations afresh, in turn, and judging their differences."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from ciq.analysis.intervals import clearly_less, estimate
from ciq.core.conditions import FLAGS
from ciq.core.errors import TrialError
from ciq.core.objective import Objective
from ciq.core.space import Genes, Space
from ciq.core.workload import Build, Job
from ciq.execution.pipeline import Pipeline, settle

ROUNDS = 8
BUILD_ROUNDS = 12
_MOST_BLOCKS = 4
_BUILD_SECONDS = 30.0


@dataclass
class Contender:
    """A configuration and its repeated readings, one of each quantity a round."""

    trial: int
    genes: Genes
    build: Build | None = None
    readings: dict[str, list[float]] = field(default_factory=dict)
    failure: str = ""
    conditions: list[dict[str, float]] = field(default_factory=list)
    """For each reading on the GPU, the flags that were raised."""

    def add(self, result: dict[str, float] | TrialError) -> None:
        if isinstance(result, TrialError):
            self.failure = self.failure or f"{result.status}: {result.reason}"
        else:
            for name, value in result.items():
                if name not in FLAGS:
                    self.readings.setdefault(name, []).append(value)


class Referee:
    """Takes readings round by round, so that drift touches every contender alike."""

    def __init__(self, job: Job, space: Space, pipeline: Pipeline) -> None:
        self._job = job
        self._space = space
        self._pipeline = pipeline

    def build(self, contenders: Sequence[Contender]) -> None:
        builds = self._pipeline.build_all([self._space.config(c.genes) for c in contenders])
        for contender, build in zip(contenders, builds, strict=True):
            if isinstance(build, TrialError):
                contender.add(build)
            else:
                contender.build = build

    def read(self, contenders: Sequence[Contender], rebuild: bool = True) -> None:
        """Measure built contenders. With `rebuild`, noisy results of building are repeated too."""
        ready = [c for c in contenders if c.build is not None and not c.failure]
        measurements: list[tuple[Contender, Future[Any]]] = []
        if self._pipeline.measures:
            for contender in _in_turn(ready, ROUNDS):
                assert contender.build is not None
                measurements.append((contender, self._pipeline.measure(contender.build, True)))
        if rebuild and self._job.built_objectives:
            self._rebuild(ready)
        else:
            for contender in ready:
                assert contender.build is not None
                contender.add(contender.build.values)
        for contender, future in measurements:
            if not contender.failure:
                contender.add(result := settle(future))
                if not isinstance(result, TrialError):
                    contender.conditions.append({f: result[f] for f in FLAGS if f in result})
            if contender.failure:
                for other, waiting in measurements:
                    if other is contender:
                        waiting.cancel()

    def beats(self, first: Contender, second: Contender, goal: Objective, alpha: float) -> bool:
        """Whether `first` is better in one objective by more than the noise."""
        ours, theirs = ([goal.sign * v for v in c.readings[goal.name]] for c in (first, second))
        return clearly_less(ours, theirs, alpha, self._job.resolution.get(goal.name, 0.0))

    def _rebuild(self, contenders: list[Contender]) -> None:
        """Build in blocks of rounds, until the figures are sharp or the time is used up."""
        start = time.monotonic()
        for block in range(1, _MOST_BLOCKS + 1):
            turns = _in_turn([c for c in contenders if not c.failure], BUILD_ROUNDS)
            builds = [self._pipeline.build(self._space.config(c.genes), fresh=True) for c in turns]
            for contender, build in zip(turns, map(settle, builds), strict=True):
                assert contender.build is not None
                if isinstance(build, Build) and build.machine_code != contender.build.machine_code:
                    build = TrialError("error", "building it again gave other machine code")
                contender.add(build if isinstance(build, TrialError) else build.values)
            after_another = (time.monotonic() - start) * (block + 1) / block
            if after_another > _BUILD_SECONDS or all(map(self._is_sharp, contenders)):
                return

    def _is_sharp(self, contender: Contender) -> bool:
        """Whether each interval from building is no wider than its objective's resolution."""
        names = self._job.built_objectives & self._job.resolution.keys()
        found = {} if contender.failure else {n: estimate(contender.readings[n]) for n in names}
        return all(e.high - e.low <= self._job.resolution[n] * e.value for n, e in found.items())


def _in_turn(contenders: list[Contender], rounds: int) -> list[Contender]:
    """Each contender once a round. The order turns, so that none always follows the same one."""
    turns = []
    for number in range(rounds):
        start = number // 2 % max(len(contenders), 1)
        order = contenders[start:] + contenders[:start]
        turns += order[::-1] if number % 2 else order
    return turns
