"""Running the user's program as if ciq were not there."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, NoReturn

from ciq.core.errors import CiqError

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_STOPS = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP)
_PASSED_ON = (*_STOPS, signal.SIGUSR1, signal.SIGUSR2)


def run_program(
    command: Sequence[str],
    variables: Mapping[str, str],
    streams: Mapping[str, Any] | None = None,
    most_seconds: float | None = None,
) -> int:
    """Its exit status, or minus the signal that ended it. It gets ciq's signals and streams.

    If other `streams` are given, as Popen takes them, the run is only a step of ciq's. So a signal
    to stop then reaches ciq too, once the program has ended. After `most_seconds` it is killed.
    """
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []
    stops: list[int] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        if streams and number in _STOPS:
            stops.append(number)
        if process is None:
            early.append(number)
        elif number not in _FROM_KEYS or not _has_the_terminal():  # Else the program has it too.
            process.send_signal(number)

    with contextlib.ExitStack() as stack:
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup, which is inherited.
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        try:
            env = {**os.environ, **variables}
            process = subprocess.Popen(command, env=env, close_fds=False, **(streams or {}))
        except OSError as error:
            raise CiqError(f"cannot run {command[0]}: {error.strerror}") from None
        for missed in early:
            process.send_signal(missed)
        if most_seconds:  # A wait with a timeout would poll, and so blur the wall time.
            timer = threading.Timer(most_seconds, process.kill)
            stack.callback(timer.cancel)
            timer.start()
        status = process.wait()
    if stops:
        signal.raise_signal(stops[0])
    return status


def exit_as(status: int) -> NoReturn:
    """End as the program did, by its signal if it died of one."""
    if status < 0:
        sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The program's core is the one to keep.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


def _has_the_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
