"""Workers that share one queue of calls."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from queue import PriorityQueue
from typing import Any, Generic, Protocol, Self, TypeVar

T = TypeVar("T")
_Task = tuple[Future[Any], Callable[[Any], Any], float]

MOST_LOSSES = 20
"""Of one call. Machines that are lost that often are being brought down by it."""


class Lost(Exception):
    """The machine of a worker went away, for which no candidate is to blame."""


class Member(Protocol):
    def stop(self) -> None:
        """Release what it holds. Only for the thread that makes the calls."""

    def close(self) -> None:
        """End it for good. Safe from any thread; a call in progress is cancelled."""


class Caller(Member, Protocol):
    """Runs the methods of an object in another process, here or on a cluster."""

    def placed(self) -> bool:
        """Whether it has a machine. If not, it has waited a moment for one."""
        return True

    def anchored(self) -> Self:
        """A caller that runs on the same machine as every other anchored one."""
        return self

    def start(self) -> Any:
        """What the object's `start` method returned."""

    def call(self, method: str, arguments: tuple[Any, ...], timeout: float) -> Any: ...


W = TypeVar("W", bound=Member)


class Pool(Generic[W]):
    """Workers, each with a thread that waits for it.

    A thread calls `prepare` before it takes a task. A task that raises Lost goes to the next.
    """

    def __init__(self, workers: Sequence[W], prepare: Callable[[W], None] | None = None) -> None:
        self._workers = workers
        self._prepare = prepare or (lambda worker: None)
        self._tasks: PriorityQueue[tuple[float, int, _Task | None]] = PriorityQueue()
        self._arrivals = itertools.count()
        self._lock = threading.Lock()
        self._closed = False
        self.busy_seconds = 0.0
        """Time spent in tasks, summed over the workers."""
        self._threads = [
            threading.Thread(target=self._serve, args=(worker,), daemon=True)
            for worker in self._workers
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Callable[[W], T], place: float = math.inf) -> Future[T]:
        """Run `task` with the next free worker. Waiting tasks start in the order of their `place`,
        and then of submission."""
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                future.cancel()
            else:
                self._put((future, task, place))
        return future

    def close(self) -> None:
        """Cancel what is waiting or running, and end the processes."""
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.close()
        for _ in self._threads:
            self._put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(5)

    def _put(self, task: _Task | None) -> None:
        self._tasks.put((task[-1] if task else math.inf, next(self._arrivals), task))

    def _serve(self, worker: W) -> None:
        self._prepare(worker)
        while item := self._tasks.get()[-1]:
            self._run(worker, *item)
            del item  # A waiting thread must not keep a result alive.
            self._prepare(worker)
        worker.stop()

    def _run(self, worker: W, future: Future[Any], task: Callable[[W], Any], place: float) -> None:
        if self._closed:
            future.cancel()
        if not future.running() and not future.set_running_or_notify_cancel():
            return
        start = time.monotonic()
        try:
            try:
                result = task(worker)
            finally:
                with self._lock:
                    self.busy_seconds += time.monotonic() - start
        except Lost:
            with self._lock:
                if not self._closed:
                    self._put((future, task, place))
                    return
            future.set_exception(CancelledError())
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)


class Inline:
    """Stands in for a Pool and its one Worker, for calls that are too quick and too safe to be
    worth a process. It runs each task at once, with no time limit."""

    def __init__(self, service: object) -> None:
        self._service = service
        self._lock = threading.Lock()
        self.busy_seconds = 0.0

    def submit(self, task: Callable[[Any], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            start = time.monotonic()
            try:
                future.set_result(task(self))
            except Exception as error:
                future.set_exception(error)
            self.busy_seconds += time.monotonic() - start
        return future

    def anchored(self) -> Self:
        return self

    def call(self, method: str, arguments: tuple[Any, ...], timeout: float) -> Any:
        return getattr(self._service, method)(*arguments)

    def close(self) -> None:
        """There is nothing to end."""
