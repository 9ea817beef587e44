"""Builds on many cores, feeding one measurement at a time."""

import errno
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from ciq.core import cleanup
from ciq.core.errors import SpoiltError, TrialError
from ciq.core.space import Config
from ciq.core.trial import Outcome
from ciq.core.workload import Build, Job
from ciq.execution.inline import Inline
from ciq.execution.pool import Pool
from ciq.execution.worker import START_SECONDS, Worker

T = TypeVar("T")
U = TypeVar("U")

_REASON_CHARACTERS = 2000
_BUILD_NICENESS = 10  # The process that feeds the GPU must never wait for a core.


class OutOfTime(Exception):
    """A trial was not started, because the time for searching had passed."""


def settle(future: Future[T]) -> T | TrialError:
    """The result, or the candidate's failure. Any other error is raised."""
    try:
        return future.result()
    except TrialError as error:
        return error


def then(source: Future[T], step: Callable[[T | TrialError], U | Future[U]]) -> Future[U]:
    """The future result of `step`, applied to what `source` settles to."""
    result: Future[U] = Future()

    def advance(done: Future[Any], action: Callable[[Any], Any]) -> None:
        try:
            value = action(settle(done))
        except BaseException as error:
            result.set_exception(error)
            return
        if isinstance(value, Future):
            value.add_done_callback(lambda inner: advance(inner, lambda same: same))
        else:
            result.set_result(value)

    source.add_done_callback(lambda done: advance(done, step))
    return result


def completed(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


def _finite(values: dict[str, float]) -> dict[str, float]:
    for name, value in values.items():
        if not math.isfinite(value):
            raise TrialError("error", f"its {name} was measured as {value}")
    return {name: float(value) for name, value in values.items()}


def _outcome(result: dict[str, float] | TrialError) -> Outcome:
    if isinstance(result, TrialError):
        reason = result.reason[:_REASON_CHARACTERS]
        return Outcome(result.status, reason.encode(errors="backslashreplace").decode())
    return Outcome(values=result)


class Pipeline:
    """Evaluates a job's configurations. Machine code seen before is not measured again."""

    def __init__(self, job: Job, workers: int, timeout: float) -> None:
        self.workers = workers
        self.timeout = timeout
        self.deadline = math.inf
        """The time, by `time.monotonic`, after which `evaluate` starts no more work."""
        self._job = job
        self._lock = threading.Lock()
        self._measured: dict[str, Future[Outcome]] = {}
        niceness = _BUILD_NICENESS if job.measurer else 0
        self._builders = (
            Inline(job.builder) if job.in_process else Pool(job.builder, workers, niceness)
        )
        self._measurer: Pool | None = None
        self.facts: Future[dict[str, Any]] = completed({})
        """What the measurer found when it started, which it does while the space is probed."""
        if job.measurer is not None:
            try:
                self._measurer = Pool(job.measurer, 1)
            except BaseException:
                self._builders.close()
                raise
            self.facts = self._measurer.submit(Worker.start)

    @property
    def measures(self) -> bool:
        return self._measurer is not None

    def busy_seconds(self) -> dict[str, float]:
        """Time spent so far in each stage; for builds, summed over the workers."""
        measuring = self._measurer.busy_seconds if self._measurer else 0.0
        return {"build": self._builders.busy_seconds, "measure": measuring}

    def build(self, config: Config, fresh: bool = False) -> Future[Build]:
        return self._submit(config, fresh, math.inf)

    def build_all(self, configs: Sequence[Config]) -> list[Build | TrialError]:
        if self.facts.done():
            self.facts.result()  # Report a measurer that could not start without more delay.
        return [settle(future) for future in [self.build(config) for config in configs]]

    def measure(
        self, build: Build, confirming: bool = False, deadline: float = math.inf
    ) -> Future[dict[str, float]]:
        if self._measurer is None:
            return completed({})

        def attempt(worker: Worker) -> dict[str, float]:
            if confirming:  # New inputs and their reference are not on a trial's clock.
                worker.call("renew", (), START_SECONDS)
            return _finite(worker.call("measure", (build, confirming), self.timeout))

        def task(worker: Worker) -> dict[str, float]:
            if time.monotonic() > deadline:
                raise OutOfTime
            try:
                return attempt(worker)
            except SpoiltError:
                return attempt(worker)  # In a new process, where the blame is certain.

        return self._measurer.submit(task)

    def evaluate(self, config: Config) -> Future[Outcome]:
        return then(self._submit(config, False, self.deadline), self._after_build)

    def remember(self, outcome: Outcome) -> None:
        """Take over a measurement from an earlier part of the same search."""
        if outcome.machine_code:
            self._measured.setdefault(outcome.machine_code, completed(outcome))

    def close(self) -> None:
        if self._measurer is not None:
            self._measurer.close()
        self._builders.close()

    def _submit(self, config: Config, fresh: bool, deadline: float) -> Future[Build]:
        def task(worker: Worker) -> Build:
            if time.monotonic() > deadline:
                raise OutOfTime
            return worker.call("build", (self._job.pack(config), fresh), self.timeout)

        return self._builders.submit(task)

    def _after_build(self, build: Build | TrialError) -> Outcome | Future[Outcome]:
        if isinstance(build, TrialError):
            if build.status == "compile_error" or os.strerror(errno.ENOSPC) in build.reason:
                cleanup.require_room()
            return _outcome(build)
        if self._measurer is None and not build.machine_code:
            return Outcome(values=build.values)
        with self._lock:
            earlier = self._measured.get(build.machine_code or "")
            measured = earlier or then(self.measure(build, deadline=self.deadline), _outcome)
            if build.machine_code:
                self._measured[build.machine_code] = measured
        values, code = build.values, build.machine_code

        def merge(outcome: Any) -> Outcome:
            merged = {**outcome.values, **values}
            return replace(outcome, values=merged, machine_code=code, reused=earlier is not None)

        return then(measured, merge)
