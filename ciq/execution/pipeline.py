"""Builds on many cores, feeding one measurement at a time to each GPU."""

import copy
import errno
import itertools
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from ciq.core import cleanup
from ciq.core.conditions import POWER_CAPPED
from ciq.core.errors import CiqError, KilledError, TrialError
from ciq.core.space import Config
from ciq.core.trial import Outcome
from ciq.core.workload import Build, Fresh, GpuMeasurer, Job
from ciq.execution.backend import Backend
from ciq.execution.futures import OutOfTime, completed, settle, then
from ciq.execution.measurers import MeasurerPool
from ciq.execution.pool import Caller, Inline, Pool

_REASON_CHARACTERS = 2000
_BUILD_NICENESS = 10  # The process that feeds the GPU must never wait for a core.
_BUILDS_TIMED = 64


def _outcome(result: dict[str, float] | TrialError) -> Outcome:
    if isinstance(result, TrialError):
        reason = result.reason[:_REASON_CHARACTERS]
        return Outcome(result.status, reason.encode(errors="backslashreplace").decode())
    return Outcome(values=result)


@dataclass(frozen=True)
class Costs:
    """Seconds on the clock so far: of a build that had little from a cache, of a reading in the
    search, and of getting the measurer ready. What has not happened yet costs nothing.
    `capped` says whether the GPU has met its power limit."""

    build: float
    reading: float
    set_up: float
    workers: int
    capped: bool = False


class Pipeline:
    """Evaluates a job's configurations. Machine code seen before is not measured again."""

    def __init__(
        self,
        job: Job,
        backend: Backend,
        workers: int | None,
        gpus: int | str | None,
        timeout: float,
    ) -> None:
        self.timeout = timeout
        self.deadline = math.inf
        """The time, by `time.monotonic`, after which `evaluate` starts no more work."""
        self.limit = math.inf
        """The time at which all work is cancelled."""
        self._job = job
        self._backend = backend
        self._lock = threading.Lock()
        self._measured: dict[str, Future[Outcome]] = {}
        self._scales: dict[str, float] = {}
        self._cache: Fresh = False
        self._capped = False
        self._places = itertools.count()
        self._build_seconds: deque[float] = deque(maxlen=_BUILDS_TIMED)
        self._readings, self._set_up, started = 0, 0.0, time.monotonic()
        if gpus is not None and not isinstance(job.measurer, GpuMeasurer):
            raise CiqError("gpus is for a kernel that is searched for runtime or energy")
        callers = backend.measurers(job.measurer, gpus) if job.measurer else []
        # Each GPU needs a core to feed it, and the job has counted one.
        self.workers = workers or max(1, backend.cores(job.workers) - len(callers[1:]))
        niceness = _BUILD_NICENESS if callers else 0
        self._builders: Inline | Pool[Caller]
        if job.in_process:
            self._builders = Inline(job.builder)
        else:
            self._builders = Pool(backend.workers(job.builder, self.workers, niceness))
        self.measurers = (
            MeasurerPool(callers, backend.roams, timeout, job.turn) if callers else None
        )
        self.facts = self.measurers.facts if self.measurers else completed({})
        """What the measurer found when it started, which it does while the space is probed."""

        def ready(facts: Future[Any]) -> None:
            self._set_up = time.monotonic() - started
            self._note_limit(facts)

        if self.measurers:
            self.facts.add_done_callback(ready)

    @property
    def measures(self) -> bool:
        return self.measurers is not None

    @property
    def moves(self) -> int:
        """How often the readings that are to be compared have gone to another GPU or node."""
        return self._backend.moves + (self.measurers.moves if self.measurers else 0)

    def busy_seconds(self) -> dict[str, float]:
        """Time spent so far in each stage, summed over the workers."""
        measuring = self.measurers.busy_seconds if self.measurers else 0.0
        return {"build": self._builders.busy_seconds, "measure": measuring}

    def costs(self) -> Costs:
        builds = sorted(self._build_seconds) or [0.0]
        reading = self.busy_seconds()["measure"] / max(self._readings, 1)
        return Costs(
            builds[len(builds) * 4 // 5], reading, self._set_up, self.workers, self._capped
        )

    def past_deadline(self) -> bool:
        return time.monotonic() > self.deadline

    def build(self, config: Config, fresh: Fresh = False) -> Future[Build]:
        return self._submit(config, self.timeout, fresh)

    def build_all(
        self, configs: Sequence[Config], until: float = math.inf
    ) -> list[Build | TrialError]:
        """Raises OutOfTime if one has not started by `until`."""
        futures = [
            self._submit(config, self.timeout, too_late=lambda: time.monotonic() > until)
            for config in configs
        ]
        return list(map(settle, futures))

    def probe_all(
        self, configs: Sequence[Config], report: Callable[[int], None] | None = None
    ) -> list[Build | TrialError]:
        """Builds that settle the space, which a trial's time-out must not change. As each ends,
        `report` is told how many are left."""
        if self.facts.done():
            self.facts.result()  # Report a measurer that could not start without more delay.
        timeout = max(self.timeout, self._job.timeout)
        futures = [self._submit(config, timeout) for config in configs]
        builds = []
        for future in futures:
            builds.append(settle(future))
            if report:
                report(len(futures) - len(builds))
        return builds

    def measure(
        self, build: Build, confirming: bool = False, place: float = math.inf
    ) -> Future[dict[str, float]]:
        if self.measurers is None:
            return completed({})
        if confirming:
            return self.measurers.confirm(build)
        reading = self.measurers.search(build, self.past_deadline, place)
        reading.add_done_callback(self._count_reading)
        return reading

    def evaluate(self, config: Config) -> Future[Outcome]:
        """Of the builds that wait for the GPU, the one asked for first goes first, since that is
        the one for which an algorithm waits."""
        build = self._submit(config, self.timeout, self._cache, self.past_deadline)
        return then(build, partial(self._after_build, next(self._places)))

    def apart(self, name: str) -> Self:
        """One on the same workers, whose `evaluate` shares no reading and no compiler stage."""
        other = copy.copy(self)
        other._measured, other._cache = {}, name  # noqa: SLF001
        return other

    def remember(self, outcome: Outcome) -> None:
        """Take over a measurement from an earlier part of the same search."""
        if outcome.machine_code:
            self._measured.setdefault(outcome.machine_code, completed(outcome))

    def keep_scale(self, default: Config, earlier: Mapping[str, float]) -> None:
        """Go on at the pace of an earlier part of the search, in which the default read so."""
        if self._job.paced and isinstance(build := settle(self.build(default)), Build):
            names = [name for name in self._job.paced if earlier[name] and build.values[name]]
            self._scales = {name: earlier[name] / build.values[name] for name in names}

    def close(self) -> None:
        if self.measurers is not None:
            self.measurers.close()
        self._builders.close()

    def _submit(
        self,
        config: Config,
        timeout: float,
        fresh: Fresh = False,
        too_late: Callable[[], bool] = lambda: False,
    ) -> Future[Build]:
        def task(worker: Caller) -> Build:
            if too_late():
                raise OutOfTime
            worker = worker.anchored() if fresh else worker  # Its cost is to be compared.
            call = "build", (self._job.pack(config), fresh), timeout
            with self._job.turn(False):
                start = time.monotonic()
                try:
                    build: Build = worker.call(*call)
                except KilledError:
                    build = worker.call(*call)
                self._build_seconds.append(time.monotonic() - start)
            scaled = {name: build.values[name] * scale for name, scale in self._scales.items()}
            return replace(build, values=build.values | scaled) if scaled else build

        return self._builders.submit(task)

    def _count_reading(self, reading: Future[Any]) -> None:
        self._readings += not self.past_deadline()  # Later ones are mostly refused.
        self._note_limit(reading)

    def _note_limit(self, found: Future[Any]) -> None:
        """A search's short readings may never meet a limit that its default has met."""
        if not (found.cancelled() or found.exception()):
            self._capped |= bool(found.result().get(POWER_CAPPED))

    def _after_build(self, place: int, build: Build | TrialError) -> Outcome | Future[Outcome]:
        if isinstance(build, TrialError):
            if build.status == "compile_error":
                cleanup.require_room(said=build.reason)
            elif os.strerror(errno.ENOSPC) in build.reason:  # The user's code may write elsewhere.
                cleanup.require_room()
            return _outcome(build)
        if self.measurers is None and not build.machine_code:
            return Outcome(values=build.values)
        with self._lock:
            earlier = self._measured.get(build.machine_code or "")
            measured = earlier or then(self.measure(build, place=place), _outcome)
            if build.machine_code:
                self._measured[build.machine_code] = measured
        values, code = build.values, build.machine_code

        def merge(outcome: Any) -> Outcome:
            merged = {**outcome.values, **values}
            return replace(outcome, values=merged, machine_code=code, reused=earlier is not None)

        return then(measured, merge)
