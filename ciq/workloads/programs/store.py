"""The folders of built programs, shared by the workers, within a bound on their size."""

import contextlib
import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from ciq.workloads.programs import contents
from ciq.workloads.programs.contents import Contents, Listing
from ciq.workloads.programs.process import bytes_in

_MOST_BYTES = 2 << 30
_DISK_SHARE = 0.25
_ALWAYS_KEPT = 16  # Enough for the finalists of a confirmation.
_MOST_KEPT = 512
_RECORD, _LOCK = "record.json", ".lock"


@dataclass(frozen=True)
class Built:
    contents: Contents
    cpu_seconds: float
    seconds: float


Make = Callable[[Path], Built]


class Store:
    """An entry is a folder named by its key, with the build's `out` and a record of it.

    All keys have one length, so a path that a build writes into a program moves nothing in it.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder.resolve()
        self.most_bytes = min(_MOST_BYTES, _DISK_SHARE * shutil.disk_usage(folder).free)

    def out(self, key: str) -> Path:
        return self._folder / key / "out"

    def get(self, key: str, make: Make) -> Built:
        """The entry as its build left it, less what a run has added; or else a new build."""
        with self._locked(key):
            if built := self._restored(key):
                os.utime(self._folder / key / _RECORD)
                return built
            with self._emptied(key) as undo:
                built = make(out := self.out(key))
                record = {"built": asdict(built), "listing": contents.listing(out)}
                (out.parent / _RECORD).write_text(json.dumps(record | {"bytes": bytes_in(out)}))
                undo.pop_all()
        self._trim()
        return built

    def once(self, key: str, make: Make) -> Built:
        """Build, and keep nothing."""
        with self._locked(key), self._emptied(key):
            return make(self.out(key))

    def tidy(self, key: str) -> bool:
        """Remove what a run has added to an entry. If it has changed the rest, remove it all."""
        with self._locked(key):
            if not (intact := bool(self._restored(key))):
                shutil.rmtree(self._folder / key, ignore_errors=True)
        return intact

    @contextlib.contextmanager
    def lent(self, key: str, needed_again: bool) -> Iterator[Path]:
        """An entry's `out`, for runs. If they are killed, the next to borrow one tidies it."""
        note = self._folder / "lent"
        if note.exists() and (abandoned := note.read_text()):
            self.tidy(abandoned)
        note.write_text(key)
        try:
            yield self.out(key)
        finally:
            if self.tidy(key) and not needed_again:  # It is now the first to be removed.
                os.utime(self._folder / key / _RECORD, (0, 0))
            note.unlink()

    def _restored(self, key: str) -> Built | None:
        try:
            record = json.loads((self._folder / key / _RECORD).read_text())
        except (OSError, ValueError):
            return None
        before: Listing = record["listing"]
        now = contents.listing(self.out(key))
        if any(now.get(name) != facts for name, facts in before.items()):
            return None
        contents.remove(self.out(key), now.keys() - before.keys())
        built = record["built"]
        return Built(**built | {"contents": Contents(**built["contents"])})

    @contextlib.contextmanager
    def _emptied(self, key: str) -> Iterator[contextlib.ExitStack]:
        with contextlib.ExitStack() as undo:
            undo.callback(shutil.rmtree, self._folder / key, ignore_errors=True)
            shutil.rmtree(self._folder / key, ignore_errors=True)
            self.out(key).mkdir(parents=True)
            yield undo

    @contextlib.contextmanager
    def _locked(self, key: str, wait: bool = True) -> Iterator[None]:
        with open(self._folder / (key + _LOCK), "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            yield

    def _trim(self) -> None:
        """Remove what killed builds left, and the entries least lately used beyond the bound."""
        entries, total = [], 0
        for key in (entry.name for entry in os.scandir(self._folder) if entry.is_dir()):
            record = self._folder / key / _RECORD
            with contextlib.suppress(BlockingIOError), self._locked(key, wait=False):
                try:
                    size = json.loads(record.read_text())["bytes"]
                    entries.append((record.stat().st_mtime_ns, size, key))
                except (OSError, ValueError):
                    shutil.rmtree(self._folder / key, ignore_errors=True)
        for rank, (_, size, key) in enumerate(sorted(entries, reverse=True)):
            total += size
            if rank >= _MOST_KEPT or (rank >= _ALWAYS_KEPT and total > self.most_bytes):
                with contextlib.suppress(BlockingIOError), self._locked(key, wait=False):
                    shutil.rmtree(self._folder / key, ignore_errors=True)
