"""What ends a search early: a signal, or its time limit."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from ciq.execution.pipeline import Pipeline

SEARCH_SHARE = 0.8
"""Of a time limit. The rest is kept for the confirmation."""


@contextlib.contextmanager
def sigterm_as_exit() -> Iterator[None]:
    """Turn SIGTERM into SystemExit, so that there is time to save, unless the user handles it."""

    def leave(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # Some schedulers send it more than once.
        raise SystemExit(128 + number)

    previous = signal.getsignal(signal.SIGTERM)
    ours = previous in (signal.SIG_DFL, signal.default_int_handler)
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        signal.signal(signal.SIGTERM, leave)
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextlib.contextmanager
def time_limited(pipeline: Pipeline, started: float, seconds: float | None) -> Iterator[None]:
    """Past its share, the search gets OutOfTime. At the limit, all work is cancelled."""
    if seconds is None:
        yield
        return
    pipeline.deadline = started + SEARCH_SHARE * seconds
    left = min(started + seconds - time.monotonic(), threading.TIMEOUT_MAX)
    timer = threading.Timer(left, pipeline.close)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
