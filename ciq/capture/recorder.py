"""Capturing a program from its start to its end."""

import contextlib
import os
import shutil
import socketserver
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from ciq.capture import library, triton
from ciq.capture.folder import INDEX, Capture, kernels_so_far
from ciq.capture.format import Index
from ciq.capture.origins import Origins
from ciq.capture.paused import PausedLaunch
from ciq.capture.program import run_program
from ciq.capture.saver import Saver
from ciq.capture.sources import CompileCommands
from ciq.capture.store import Store, make_private_folder, write_private
from ciq.core.errors import CiqError

MAX_BYTES = 16_000_000_000

_PARTS = ("raw", "code", "launches", "memory")


def capture(
    command: Sequence[str],
    out: Path,
    *,
    compile_commands: Path | None = None,
    max_bytes: int = MAX_BYTES,
    only: Set[str] | None = None,
    streams: Mapping[str, Any] | None = None,
    preload: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> Capture:
    """Runs the program once. At most `max_bytes` of its GPU memory are kept, in the new folder,
    and `only` for the kernels with these symbols."""
    require_program(command)
    commands = CompileCommands(compile_commands) if compile_commands else None
    variables = {**(variables or {}), **library.preloading(preload or library.build("record"))}
    make_private_folder(out, _PARTS)
    folder = out.absolute()
    index = Index(
        command=list(command),
        cwd=os.getcwd(),
        compile_commands=str(compile_commands.absolute()) if compile_commands else None,
    )
    write_private(folder / INDEX, index.model_dump_json(indent=1).encode())
    origins = Origins(folder / "raw", Store(folder / "code"), commands)
    saver = Saver(folder, origins, max_bytes, only)
    with _listening(saver, folder / "raw") as address:
        variables["CIQ_CAPTURE"] = str(folder / "raw")
        variables["CIQ_CAPTURE_SOCKET"] = address
        variables["CUPY_CACHE_IN_MEMORY"] = "1"  # A kernel from CuPy's disk cache has no source.
        variables |= triton.recording(folder, max_bytes, only)
        try:
            status = run_program(command, variables, streams)
        except CiqError:  # It never started, so the folder can serve the next try.
            (folder / INDEX).unlink()
            (folder / triton.WANTED).unlink()
            for part in _PARTS:
                (folder / part).rmdir()
            raise
    kernels = kernels_so_far(folder, origins, saver.failures)
    index = index.model_copy(update={"exit_status": status, "kernels": kernels})
    write_private(folder / INDEX, index.model_dump_json(indent=1).encode())
    shutil.rmtree(folder / "raw", ignore_errors=True)
    return Capture(out)


def require_program(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        there = os.sep in command[0] and os.path.exists(command[0])
        cause = "it is not an executable file" if there else "there is no such program"
        raise CiqError(f"cannot run {command[0]}: {cause}")


@contextlib.contextmanager
def _listening(saver: Saver, raw: Path) -> Iterator[str]:
    """Takes the offers of the program's processes, one at a time, at the address that it yields."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with contextlib.suppress(ConnectionError):  # The process has ended.
                saver.consider(PausedLaunch(self.request, raw))

    # A socket's path has at most 107 bytes, so neither the capture's folder nor TMPDIR will do.
    with (
        tempfile.TemporaryDirectory(prefix="ciq-", dir="/tmp") as private,
        socketserver.UnixStreamServer(f"{private}/socket", Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{private}/socket"
        finally:
            server.shutdown()
