"""Noticing a worker that is about to exhaust the memory of its machine or container."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_HARMLESS_BYTES = 128 << 20
_TIMES_WHAT_IS_LEFT = 4


def excess(pid: int) -> int:
    """The bytes that a process holds, if that is over four fifths of what it could get; or 0."""
    with contextlib.suppress(OSError, ValueError, LookupError):
        _, resident, shared, *_ = map(int, (_PROC / f"{pid}/statm").read_text().split())
        held = (resident - shared) * os.sysconf("SC_PAGE_SIZE")
        if held > _HARMLESS_BYTES and held > _TIMES_WHAT_IS_LEFT * available():
            return held
    return 0


def available() -> int:
    """The bytes that can still be allocated, within the limits of this process's control groups."""
    return min([_fields(_PROC / "meminfo")["MemAvailable:"] << 10, *_room_in_groups()])


def _room_in_groups() -> Iterator[int]:
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):  # Version 2, or the memory tree of version 1.
            continue
        limit, used = ("limit_in_bytes", "total_rss") if controllers else ("max", "anon")
        own = Path(group.lstrip("/"))
        for folder in (_CGROUPS / controllers / part for part in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError, KeyError):  # Absent, or without a limit.
                most = int((folder / f"memory.{limit}").read_text())
                yield most - _fields(folder / "memory.stat")[used]


def _fields(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}
