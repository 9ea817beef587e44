"""The program that a worker process runs: hold one object, and answer calls of its methods."""

import contextlib
import fcntl
import os
import pickle
import signal
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ciq.core.errors import CiqError, TrialError


def _die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process group when the parent's end of `lifeline` closes.

    That needs no thread here, so it works even in a C call that never returns, and it takes the
    compilers along.
    """
    with contextlib.suppress(OSError):
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())  # A worker leads its own group.
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _describe(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno})"


def main() -> None:
    channel, lifeline, niceness = map(int, sys.argv[1:4])
    for descriptor in (channel, lifeline):
        os.set_inheritable(descriptor, False)
    _die_with_parent(lifeline)
    os.nice(niceness)
    with contextlib.suppress(OSError):  # Short of memory, lose a trial and not the search.
        Path("/proc/self/oom_score_adj").write_text("1000")
    connection = Connection(channel)
    service: Any = None
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        reply: Any = None
        try:
            if service is None:
                service = pickle.loads(arguments)
                reply = service.start() if hasattr(service, "start") else None
            else:
                reply = getattr(service, method)(*arguments)
        except (CiqError, TrialError) as error:
            reply = error
        except BaseException as error:
            reply = TrialError("error", _describe(error))
        connection.send(reply)
