"""A process that can be killed at any moment, and tells a time-out from a death."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from multiprocessing.connection import Pipe, wait
from pathlib import Path
from typing import Any

from ciq.core.errors import CiqError, TrialError

START_SECONDS = 900.0
"""How long a worker may take to import, make its inputs and compute its reference."""

_TAIL_BYTES = 400
# The worker imports from this process's path, so that both run the same ciq.
_PROGRAM = "import sys; sys.path[:] = sys.argv[4:]; from ciq.execution.child import main; main()"
_HOME = str(Path(__file__).parents[2])


class Worker:
    """Runs the methods of a pickled object in a process of its own.

    The process is a new interpreter: it is not forked, which CUDA forbids, and it does not import
    the user's main module. It leads its own process group. Its output is kept only to explain a
    death. After a time-out, a death or a GPU fault, the next call starts a new process.
    """

    def __init__(self, pickled: bytes, niceness: int = 0) -> None:
        self._pickled = pickled
        self._niceness = niceness
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False
        self._tail = b""
        self.greeting: Any = None
        """What the object's `start` method returned."""

    def start(self) -> Any:
        """Start the process unless it runs. A failure here is no candidate's fault."""
        if self._process is not None and self._process.poll() is not None:
            self.stop()
        if self._process is None:
            self._spawn()
            try:
                self.greeting = self._exchange("", self._pickled, START_SECONDS)
            except (TrialError, CiqError) as error:
                self.stop()
                if isinstance(error, CiqError):
                    raise
                raise CiqError(f"the workload could not be started: {error.reason}") from None
        return self.greeting

    def call(self, method: str, arguments: tuple[Any, ...], timeout: float) -> Any:
        self.start()
        try:
            return self._exchange(method, arguments, timeout)
        except TrialError as error:
            if error.status in ("timeout", "crash", "fault"):
                self.stop()
            raise

    def close(self) -> None:
        """Kill the process for good. Safe from any thread; a call in progress is cancelled."""
        with self._lock:
            self._closed = True
            self._kill()

    def stop(self) -> None:
        """Kill the process and release what it held. Only for the thread that makes the calls."""
        with self._lock:
            self._kill()
            process, self._process = self._process, None
        if process is not None:
            self._connection.close()
            os.close(self._lifeline)
            os.close(self._output)
            process.wait()

    def _kill(self) -> None:
        if self._process is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _spawn(self) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._connection, theirs = Pipe()
            lifeline, self._lifeline = os.pipe()
            self._output, output = os.pipe()
            passed = (theirs.fileno(), lifeline)
            arguments = (*passed, self._niceness, *sys.path, _HOME)
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _PROGRAM, *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=passed,
                    start_new_session=True,
                )
            finally:
                theirs.close()
                os.close(lifeline)
                os.close(output)

    def _exchange(self, method: str, arguments: Any, timeout: float) -> Any:
        self._tail = b""
        deadline = time.monotonic() + timeout
        sources: list[Any] = [self._connection, self._output]
        try:
            self._connection.send((method, arguments))
            while True:
                left = deadline - time.monotonic()
                ready = wait(sources, min(max(left, 0), 3600))
                if self._output in ready and not self._read_output():
                    sources.remove(self._output)
                if self._connection in ready:
                    reply = self._connection.recv()
                    break
                if left <= 0:
                    raise TrialError("timeout", f"no result after {timeout:g} s")
        except (EOFError, OSError):
            if self._closed:
                raise CancelledError from None
            raise self._death() from None
        if isinstance(reply, CiqError | TrialError):
            raise reply
        return reply

    def _read_output(self) -> bool:
        data = os.read(self._output, 1 << 16)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        return bool(data)

    def _death(self) -> TrialError:
        assert self._process is not None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._kill()
        code = self._process.wait()
        if wait([self._output], 0):
            self._read_output()
        if code == -signal.SIGPROF:  # The timer that limits a compiler inside the worker.
            return TrialError("timeout", "the compiler ran past its limit of CPU time")
        how = f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        output = self._tail.decode(errors="replace").strip()
        return TrialError("crash", f"the worker {how}" + (f"; it said: {output}" if output else ""))
