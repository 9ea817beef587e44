"""Running the user's commands, so that none fills the machine or leaves a process behind."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ciq.core.cleanup import temporary_folder
from ciq.core.errors import CiqError, Status, TrialError
from ciq.execution import memory

MOST_OUTPUT = 32 << 20
_DISK_SHARE = 0.5  # Of the room that was free when a command started.
_WATCH_SECONDS = 0.1
_QUOTED_CHARACTERS = 1500

# Hears of each process group, and waits for the end of its input, which comes at the latest when
# this process dies. Processes that left the group, as Ninja's jobs do, are known by their TMPDIR.
_WARDEN = """trap "" HUP INT TERM
group=
while read line; do group=$line; done
[ -z "$group" ] || kill -9 "-$group"
for attempt in 1 2 3 4 5 6 7 8 9; do
  found=$(grep -lsF -e "TMPDIR=$0" /proc/[0-9]*/environ) || [ -n "$found" ] || break
  for path in $found; do path=${path#/proc/}; kill -9 "${path%/environ}"; done
done
rm -rf -- "$0"
"""


@dataclass(frozen=True)
class Ended:
    """`status` is the exit status, or minus a signal. `cpu_seconds` counts the children too."""

    program: str
    status: int
    stdout: str
    stderr: str
    seconds: float
    cpu_seconds: float

    def require_success(self, blame: Status, from_start: bool = False) -> None:
        """Raise with the command's last words; or its first, which matter from a compiler."""
        if not self.status:
            return
        how = f"exited with status {self.status}"
        how = how if self.status > 0 else f"died: {signal.strsignal(-self.status)}"
        streams = [text for stream in (self.stderr, self.stdout) if (text := stream.strip())]
        share = _QUOTED_CHARACTERS // max(len(streams), 1)
        said = "\n".join(_excerpt(text, share, from_start) for text in streams)
        raise TrialError(blame, f"{self.program} {how}" + (f": {said}" if said else ""))


class Supervisor:
    """Runs commands one after another in `cwd`, each in a process group of its own."""

    def __init__(self, cwd: Path, out: Path, temporary: Path, warden: IO[bytes]) -> None:
        self._cwd = cwd
        self._folders = out, temporary
        self._env = os.environ | {"TMPDIR": str(temporary), "PWD": str(cwd)}
        self._warden = warden

    def run(self, command: Sequence[str], limit: float | None = None, **environment: str) -> Ended:
        """Run for at most `limit` seconds. In a worker there is no need: its caller keeps time."""
        if not command:
            raise TrialError("error", "no argument of a command is left")
        name = Path(command[0]).name
        watch = _Watch(name, self._folders, limit)
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        options = {"cwd": self._cwd, "env": self._env | environment, "process_group": 0}
        start = time.perf_counter()
        try:
            process = subprocess.Popen(command, **streams, **options)  # type: ignore[call-overload]
        except OSError as error:
            spaces = "; give each argument as an item of the list" * (" " in name)
            raise TrialError(
                "error", f"cannot run {command[0]}: {error.strerror}{spaces}"
            ) from None
        with process:
            self._warden.write(b"%d\n" % process.pid)
            with _Exit(process.pid) as ending:
                stdout, stderr = _read(process, ending, watch)
            self._warden.write(b"\n")  # Before the group's number can go to another process.
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Ended(name, process.returncode, stdout, stderr, ending.time - start, cpu_seconds)


@contextlib.contextmanager
def supervised(cwd: Path, out: Path) -> Iterator[Supervisor]:
    """All that the commands start ends with the block, or with this process however that ends."""
    with temporary_folder() as temporary:
        try:
            warden = subprocess.Popen(
                ["/bin/sh", "-c", _WARDEN, temporary],
                bufsize=0,
                cwd="/",
                env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise CiqError(f"cannot start a process: {error}") from None
        with warden:
            assert warden.stdin is not None
            yield Supervisor(cwd, out, temporary, warden.stdin)


def bytes_in(folder: Path) -> int:
    """The size of the files under a folder."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


class _Exit:
    """Notes the moment at which a process ends, and then ends its group and `descriptor`."""

    def __init__(self, pid: int) -> None:
        self.time = 0.0
        self._pid = pid
        self.descriptor, self._writer = os.pipe()
        self._thread = threading.Thread(target=self._wait, daemon=True)

    def __enter__(self) -> "_Exit":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._kill()
        self._thread.join()
        os.close(self.descriptor)

    def _wait(self) -> None:
        try:
            os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
            self.time = time.perf_counter()
            self._kill()
        finally:
            os.close(self._writer)

    def _kill(self) -> None:
        for kill in (os.killpg, os.kill):  # The process itself may have left its group.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                kill(self._pid, signal.SIGKILL)


class _Watch:
    """A command's limits of time, memory and disk."""

    def __init__(self, name: str, folders: tuple[Path, ...], limit: float | None) -> None:
        self.name = name
        self._folders = folders
        self._limit = limit
        self._start = self._looked = time.monotonic()
        self._free = self._room()

    def look(self, pid: int) -> None:
        if (now := time.monotonic()) - self._looked < _WATCH_SECONDS:
            return
        self._looked = now
        if self._limit is not None and now - self._start > self._limit:
            raise TrialError("timeout", f"{self.name} had not ended after {self._limit:g} s")
        if held := memory.excess(pid):
            reason = f"{self.name} took {held / 1e9:.2g} GB, and memory was about to run out"
            raise TrialError("crash", reason)
        most = _DISK_SHARE * self._free
        if self._free - self._room() > most and (size := sum(map(bytes_in, self._folders))) > most:
            reason = f"{self.name} wrote {size / 1e9:.2g} GB, and was about to fill the disk"
            raise TrialError("error", reason)

    def _room(self) -> int:
        return shutil.disk_usage(self._folders[-1]).free


def _read(process: subprocess.Popen[bytes], ending: _Exit, watch: _Watch) -> list[str]:
    """What a process writes to its two streams. A stray child may hold them open for ever."""
    streams = {s.fileno(): bytearray() for s in (process.stdout, process.stderr) if s is not None}
    sources, ended = select.poll(), False
    for descriptor in (*streams, ending.descriptor):
        sources.register(descriptor, select.POLLIN)
    while (ready := sources.poll(0 if ended else 1000 * _WATCH_SECONDS)) or not ended:
        for descriptor, _ in ready:
            if data := os.read(descriptor, 1 << 16):
                streams[descriptor] += data
            else:
                sources.unregister(descriptor)
                ended |= descriptor == ending.descriptor
        if sum(map(len, streams.values())) > MOST_OUTPUT:
            raise TrialError("error", f"{watch.name} printed more than {MOST_OUTPUT >> 20} MB")
        watch.look(process.pid)
    return [data.decode(errors="surrogateescape") for data in streams.values()]


def _excerpt(text: str, length: int, from_start: bool) -> str:
    if len(text) > length and from_start:  # Warnings and progress may come before the first error.
        first = text.rfind("\n", 0, max(text.find("error"), 0)) + 1
        text = text[min(first, len(text) - length) :][:length]
    return text[-length:].encode(errors="surrogateescape").decode(errors="replace")
