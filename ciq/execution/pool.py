"""Workers that share one queue of calls."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from ciq.execution import pickling
from ciq.execution.worker import Worker

T = TypeVar("T")
_Task = tuple[Future[Any], Callable[[Worker], Any]]


class Pool:
    """`size` workers, each with a copy of `service` and a thread that waits for it."""

    def __init__(self, service: object, size: int, niceness: int = 0) -> None:
        pickled = pickling.dumps(service)
        self._workers = [Worker(pickled, niceness) for _ in range(size)]
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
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

    def submit(self, task: Callable[[Worker], T]) -> Future[T]:
        """Run `task` with the next free worker. Tasks start in the order of submission."""
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                future.cancel()
            else:
                self._tasks.put((future, task))
        return future

    def close(self) -> None:
        """Cancel what is waiting or running, and end the processes."""
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.close()
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(5)

    def _serve(self, worker: Worker) -> None:
        while item := self._tasks.get():
            self._run(worker, *item)
            del item  # A waiting thread must not keep a result alive.
        worker.stop()

    def _run(self, worker: Worker, future: Future[Any], task: Callable[[Worker], Any]) -> None:
        if self._closed:
            future.cancel()
        if not future.set_running_or_notify_cancel():
            return
        start = time.monotonic()
        try:
            try:
                result = task(worker)
            finally:
                with self._lock:
                    self.busy_seconds += time.monotonic() - start
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
