"""Running the user's program as if ciq were not there."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, NoReturn

from ciq.core.errors import CiqError

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_program(
    command: Sequence[str], variables: Mapping[str, str], streams: Mapping[str, Any] | None = None
) -> int:
    """Its exit status, or minus the signal that ended it. It gets ciq's signals, and its streams
    unless others are given, as Popen takes them."""
    process: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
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
        return process.wait()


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
