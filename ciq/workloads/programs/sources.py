"""The files that a program is built from, which must not change during a search or between two."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ciq.core.errors import CiqError
from ciq.workloads.programs.template import Line

_Stamp = tuple[int, int] | None


class Sources:
    """The programs and files that commands name, and those that the user lists. Names are as
    given, so that a project can move."""

    def __init__(self, cwd: Path, lines: Iterable[Line], listed: Iterable[Path]) -> None:
        self._paths: dict[str, Path] = {}
        for line in lines:
            for word in line.without_out():
                path = cwd / word.removeprefix("@")  # A compiler's file of options.
                if word == line.words[0] and "/" not in word:
                    path = Path(shutil.which(word) or os.devnull).absolute()
                if os.path.isfile(path):
                    self._paths[_name(Path(word), cwd)] = path
        for given in listed:
            if not (cwd / given).exists():
                raise CiqError(f"sources: no such file or folder: {cwd / given}")
            self._paths |= {_name(path, cwd): path for path in _files(cwd / given)}
        self._stamps = {name: _stamp(path) for name, path in self._paths.items()}
        self.hashes = {name: _hash(path) for name, path in self._paths.items()}

    def written(self) -> list[str]:
        """The names of those that have been written to, even if with the same bytes."""
        return [name for name, path in self._paths.items() if _stamp(path) != self._stamps[name]]

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            del self._paths[name], self.hashes[name]

    def require_unchanged(self) -> None:
        for name in self.written():
            stamp = _stamp(self._paths[name])
            if _hash(self._paths[name]) != self.hashes[name]:
                raise CiqError(f"{name} has changed during the search; restore it to resume")
            self._stamps[name] = stamp


def _name(path: Path, cwd: Path) -> str:
    return str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)


def _files(path: Path) -> Iterator[Path]:
    """A file, or those under a folder, less hidden ones, Python's caches and run directories."""
    if path.is_file():
        yield path
    for parent, folders, files in os.walk(path):
        if {"run.json", "trials.jsonl"} <= set(files):
            folders.clear()
            continue
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n != "__pycache__")
        found = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, found)


def _stamp(path: Path) -> _Stamp:
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts.st_size, facts.st_mtime_ns


def _hash(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"
