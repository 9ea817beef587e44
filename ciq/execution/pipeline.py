"""Builds on many cores, feeding one measurement at a time."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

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


def _outcome(result: dict[str, float] | TrialError) -> Outcome:
    if isinstance(result, TrialError):
        return Outcome(result.status, result.reason[:_REASON_CHARACTERS])
    return Outcome(values=result)


class Pipeline:
    """Evaluates a job's configurations. Machine code seen before is not measured again."""

    def __init__(self, job: Job, workers: int, timeout: float) -> None:
        self.workers = workers
        self._timeout = timeout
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
        return self._builders.submit(lambda w: w.call("build", (config, fresh), self._timeout))

    def build_all(self, configs: Sequence[Config]) -> list[Build | TrialError]:
        if self.facts.done():
            self.facts.result()  # Report a measurer that could not start without more delay.
        return [settle(future) for future in [self.build(config) for config in configs]]

    def measure(self, build: Build, confirming: bool = False) -> Future[dict[str, float]]:
        if self._measurer is None:
            return completed({})

        def attempt(worker: Worker) -> dict[str, float]:
            if confirming:  # New inputs and their reference are not on a trial's clock.
                worker.call("renew", (), START_SECONDS)
            return worker.call("measure", (build, confirming), self._timeout)

        def task(worker: Worker) -> dict[str, float]:
            try:
                return attempt(worker)
            except SpoiltError:
                return attempt(worker)  # In a new process, where the blame is certain.

        return self._measurer.submit(task)

    def evaluate(self, config: Config) -> Future[Outcome]:
        return then(self.build(config), self._after_build)

    def remember(self, outcome: Outcome) -> None:
        """Take over a measurement from an earlier part of the same search."""
        if outcome.machine_code:
            self._measured.setdefault(outcome.machine_code, completed(outcome))

    def close(self) -> None:
        if self._measurer is not None:
            self._measurer.close()
        self._builders.close()

    def _after_build(self, build: Build | TrialError) -> Outcome | Future[Outcome]:
        if isinstance(build, TrialError):
            return _outcome(build)
        with self._lock:
            earlier = self._measured.get(build.machine_code or "")
            measured = earlier or then(self.measure(build), _outcome)
            if build.machine_code:
                self._measured[build.machine_code] = measured
        values, code = build.values, build.machine_code

        def merge(outcome: Any) -> Outcome:
            merged = {**outcome.values, **values}
            return replace(outcome, values=merged, machine_code=code, reused=earlier is not None)

        return then(measured, merge)
