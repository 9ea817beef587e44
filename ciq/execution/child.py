"""The program that a worker process runs: hold one object, and answer calls of its methods."""

import contextlib
import os
import pickle
import select
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ciq.core import cleanup
from ciq.core.errors import CiqError, TrialError, describe


def _failure(error: BaseException) -> TrialError:
    frame = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    # Code that was sent by value has lost its file's name.
    place = frame.name if frame.filename.startswith("<") else Path(frame.filename).name
    return TrialError("error", f"{describe(error)} (in {place}, line {frame.lineno})")


def main() -> None:
    channel, lifeline, niceness = map(int, sys.argv[1:4])
    if scratch := sys.argv[4]:
        cleanup.adopt(Path(scratch))
    del sys.argv[1:]
    for descriptor in (channel, lifeline):
        os.set_inheritable(descriptor, False)
    pid = os.getpid()
    cleanup.tie(lifeline, pid)  # A worker leads its own group, so what it starts dies with it.
    watch = select.poll()
    watch.register(lifeline)
    if watch.poll(0):  # The parent died first.
        return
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
            reply = _failure(error)
        if os.getpid() != pid:  # The user's code forked. A second answer would go to the next call.
            os._exit(0)
        connection.send(reply)
