"""Writing a run directory: one search at a time, and never over another."""

import contextlib
import fcntl
import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ciq.core.errors import CiqError
from ciq.core.files import write_whole
from ciq.core.space import Space
from ciq.core.trial import Trial
from ciq.runs.record import JOURNAL, RECORD, Record, journal_line, read_journal, trial_of

_SYNC_SECONDS = 1.0


def file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip(".")[:80] or "run"


def new_folder(name: str) -> Path:
    """Make a folder under `runs/` that no other search has."""
    stem = f"{file_name(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with _writing(folder), contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def require_usable(folder: Path) -> None:
    """A search may write to a folder that is absent, empty, or a run directory."""
    if folder.exists() and not (folder / RECORD).exists():
        if not folder.is_dir():
            raise CiqError(f"{folder} is a file; give a folder for the results")
        if any(not path.name.endswith(".partial") for path in folder.iterdir()):
            raise CiqError(f"{folder} is neither empty nor a run directory; choose another")


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CiqError(f"cannot write {path}: {error.strerror}") from None


def _differences(old: Any, new: Any, name: str) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        keys = dict.fromkeys([*old, *new])
        return [d for key in keys for d in _differences(old.get(key), new.get(key), key)]
    if old == new:
        return []
    name = {"tokens": "source", "code": "function's code"}.get(name, name.replace("_", " "))
    return [f"{name} ({old}, now {new})" if len(f"{old}{new}") < 60 else name]


def _identity(record: Record) -> dict[str, Any]:
    fields = record.model_dump(mode="json", include={"workload", "algorithm", "seed"})
    return fields | {
        "algorithm": record.algorithm["name"],
        "algorithm's settings": {k: v for k, v in record.algorithm.items() if k != "name"},
        "objectives": [f"{o.name}{' (maximised)' * o.maximize}" for o in record.objectives],
        "space": [(control.key, control.choices) for control in record.space],
    }


class Directory:
    """Holds a folder for one search. The lock is the kernel's, so it ends with the process."""

    def __init__(self, folder: Path, record: Record, space: Space) -> None:
        self.folder = folder
        self.space = space
        """The space under the names that the folder's files use."""
        self._descriptors = contextlib.ExitStack()
        self._synced = time.monotonic()
        self._broken: CiqError | None = None
        try:
            with _writing(folder):
                self._open(record)
        except BaseException:
            self.close()
            raise

    def _open(self, record: Record) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            fcntl.flock(self._descriptor(self.folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CiqError(f"another search is writing to {self.folder}") from None
        require_usable(self.folder)
        self.is_new = not (self.folder / RECORD).exists()
        self.record = record
        self.trials: list[Trial] = []
        """Those that were on record when the folder was opened."""
        if self.is_new:
            self.save()
        else:
            self._resume(record)
        path = self.folder / JOURNAL
        self._journal = self._descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        whole = path.read_bytes().rfind(b"\n") + 1
        if whole < path.stat().st_size:
            os.ftruncate(self._journal, whole)

    def _resume(self, record: Record) -> None:
        self.record = old = Record.read(self.folder)
        if differences := _differences(_identity(old), _identity(record), ""):
            listed = "; ".join(differences[:4])
            raise CiqError(f"{self.folder} holds another search, which differs in: {listed}")
        # A control's name holds a line number, which a new comment may have changed.
        pairs = zip(self.space.controls, old.space, strict=True)
        self.space = Space(tuple(replace(now, name=before.name) for now, before in pairs))
        try:
            self.trials = [trial_of(row, self.space) for row in read_journal(self.folder)]
        except KeyError as error:
            raise CiqError(f"{self.folder / JOURNAL} does not fit the space: {error}") from None

    def append(self, trial: Trial) -> None:
        """Put a trial on record. It survives a kill at once, and a power cut within a second."""
        if self._broken:  # Nothing may follow a torn line.
            raise self._broken
        try:
            with _writing(self.folder / JOURNAL):
                line = journal_line(trial, self.space)
                while line:
                    line = line[os.write(self._journal, line) :]
                if time.monotonic() - self._synced > _SYNC_SECONDS:
                    os.fsync(self._journal)
                    self._synced = time.monotonic()
        except CiqError as error:
            self._broken = error
            raise

    def save(self) -> None:
        write_whole(self.folder / RECORD, self.record.model_dump_json(indent=1) + "\n")

    def write(self, name: str, content: str | bytes) -> None:
        path = self.folder / name
        with _writing(path):
            path.parent.mkdir(exist_ok=True)
        write_whole(path, content)

    def discard(self) -> None:
        """Remove a new search in which nothing worked, so that a mended one can take its place."""
        for name in (JOURNAL, RECORD):
            (self.folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def close(self) -> None:
        self._broken = CiqError(f"{self.folder} is closed")
        self._descriptors.close()

    def _descriptor(self, path: Path, mode: int) -> int:
        descriptor = os.open(path, mode, 0o666)
        self._descriptors.callback(os.close, descriptor)
        return descriptor
