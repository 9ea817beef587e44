"""Calls that are too quick and too safe to be worth a worker process."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Inline:
    """Stands in for a Pool and its one Worker, and runs each task at once, with no time limit."""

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
