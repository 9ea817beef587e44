"""Saving the memory that a launch reaches, before and after it.

Every aligned word that lies in an allocation is taken for a pointer, in the parameters, in the
module's variables and in what those lead to. That finds pointers in structs, tables and tensor
maps with no knowledge of their types.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ciq.capture.format import Memory
from ciq.capture.paused import PausedLaunch, Range
from ciq.capture.store import name_of
from ciq.core.errors import CiqError

MAX_BUFFERS = 20_000

T = TypeVar("T")
Words = NDArray[np.uint64]
Keep = Callable[[str, bytes], str]
"""Stores a chunk under its name."""

_THREADS = 6  # Hashing and scanning a chunk take longer than getting it.


class _AddressSpace:
    """The process's mappings. The driver's allocations lie in them, and few other numbers do."""

    def __init__(self, process: int) -> None:
        try:
            lines = Path(f"/proc/{process}/maps").read_bytes().splitlines()
        except OSError as error:
            raise CiqError(f"cannot read {error.filename}: {error.strerror}") from None
        edges = [int(edge, 16) for line in lines for edge in line.split()[0].split(b"-")]
        edges = [edge for edge in edges if edge < 1 << 63]
        self._edges = np.array(edges, np.uint64)
        # Which upper halves an address can have: a quick test, which most data fails.
        self._uppers = np.zeros((edges[-1] >> 32) + 2, bool)
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            self._uppers[max(start >> 32, 1) : (end >> 32) + 1] = True

    def addresses_in(self, content: bytes) -> Words:
        words = np.frombuffer(content, np.uint64, len(content) // 8)
        words = words[self._uppers.take(words.view(np.uint32)[1::2], mode="clip")]
        return np.unique(words[np.searchsorted(self._edges, words, "right") % 2 == 1])


def take_snapshot(
    paused: PausedLaunch, names: Sequence[str], keep: Keep, limit: int
) -> tuple[list[Memory], dict[str, Memory]]:
    """Runs the launch, and gives its buffers and its variables."""
    variables = {name: found for name in names if (found := paused.variable(name))}
    before = _read_reached(paused, variables, keep, limit)
    paused.run()
    saved = {
        memory: Memory(
            address=memory.address,
            size=memory.size,
            before=chunks,
            after=[keep(name, chunk) for name, chunk, _ in _examined(paused.read(memory), len)],
            managed=memory.managed,
        )
        for memory, chunks in before.items()
    }
    own = {name: saved.pop(memory) for name, memory in variables.items()}
    return sorted(saved.values(), key=lambda memory: memory.address), own


def _read_reached(
    paused: PausedLaunch, variables: dict[str, Range], keep: Keep, limit: int
) -> dict[Range, list[str]]:
    space = _AddressSpace(paused.process)
    chunks: dict[Range, list[str]] = {}
    pointers = [space.addresses_in(paused.parameters)]
    unread = list(variables.values())
    while pointers:
        for memory in unread:
            chunks[memory] = []
            for name, chunk, found in _examined(paused.read(memory), space.addresses_in):
                chunks[memory].append(keep(name, chunk))
                pointers.append(found)
            if memory.continues:
                pointers.append(np.array([memory.end], np.uint64))
        addresses = np.unique(np.concatenate(pointers))
        _refuse_pointers_to(variables, addresses)
        unread = [
            each for each in dict.fromkeys(paused.allocations(addresses)) if each not in chunks
        ]
        _refuse_unsavable([*chunks, *unread], limit)
        pointers = [addresses[:0]] if unread else []
    return chunks


def _examined(
    chunks: Iterator[bytes], scan: Callable[[bytes], T]
) -> Iterator[tuple[str, bytes, T]]:
    """Each chunk with its name and what `scan` makes of it. Only a few are held at once."""

    def examine(chunk: bytes) -> tuple[str, bytes, T]:
        return name_of(chunk), chunk, scan(chunk)

    waiting: deque[Future[tuple[str, bytes, T]]] = deque()
    with ThreadPoolExecutor(_THREADS) as threads:
        for chunk in chunks:
            waiting.append(threads.submit(examine, chunk))
            if len(waiting) > _THREADS:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


def _refuse_pointers_to(variables: dict[str, Range], addresses: Words) -> None:
    for name, memory in variables.items():
        if ((addresses >= memory.address) & (addresses < memory.end)).any():
            raise CiqError(
                f"it reaches a pointer to the variable {name}, which a replay would move"
            )


def _refuse_unsavable(reached: list[Range], limit: int) -> None:
    if any(memory.on_host for memory in reached):
        raise CiqError("it reaches pinned host memory")
    if len(reached) > MAX_BUFFERS:
        raise CiqError(f"it reaches more than {MAX_BUFFERS} allocations")
    if (size := sum(memory.size for memory in reached)) > limit:
        raise CiqError(f"it reaches {size / 1e9:.3g} GB, which is more than --max-gb")
