"""A program that stands still before a launch, and answers questions (saving.c)."""

import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ciq.capture.format import CHUNK_BYTES, Attributes
from ciq.capture.records import c_string, read_record, shape_from
from ciq.core.errors import CiqError

_DECLINE, _WAIT, _FIND, _VARIABLE, _READ, _RUN = range(1, 7)
_OFFER = struct.Struct("=64sQ4I16i7I4x")
_ATTRIBUTE = struct.Struct("=i4x3I52x")
_RANGE = struct.Struct("=2Q3I4x")
_COOPERATIVE, _CLUSTER, _DEPENDENT = 2, 4, 6
_MAX_SHARED, _CARVEOUT, _NON_PORTABLE = 8, 9, 14


@dataclass(frozen=True)
class Range:
    address: int
    size: int
    on_host: bool
    managed: bool
    continues: bool
    """Whether it is one piece of a reservation that goes on after it."""

    @property
    def end(self) -> int:
        return self.address + self.size


class PausedLaunch:
    """The program goes on, and launches unless it has, when the connection is closed."""

    def __init__(self, connection: socket.socket, raw: Path) -> None:
        self._connection = connection
        file, number, process, tally, cooperative, count, *rest = self._unpack(_OFFER)
        if not (record := read_record(raw / c_string(file))):
            raise ConnectionError
        self.record = record
        self.number: int = number
        self.process: int = process
        self.tally: int = tally
        self.shape = shape_from(rest[16:])
        self.parameters = self._receive(len(record.first))
        attributes = (self._unpack(_ATTRIBUTE) for _ in range(count))
        given = {key: (x, y, z) for key, x, y, z in attributes}
        self.attributes = Attributes(
            cooperative=bool(cooperative or given.get(_COOPERATIVE, [0])[0]),
            cluster=given.get(_CLUSTER),
            dependent=bool(given.get(_DEPENDENT, [0])[0]),
            max_shared_bytes=rest[_MAX_SHARED],
            carveout=rest[_CARVEOUT],
            non_portable_cluster=bool(rest[_NON_PORTABLE]),
        )

    def decline(self) -> None:
        """Be offered no more of this kernel's launches."""
        self._ask(_DECLINE)

    def wait(self) -> None:
        self._ask(_WAIT)
        self._check("the GPU failed, or did not finish its work within 30 s")

    def run(self) -> None:
        self._ask(_RUN)
        self._check("the driver refused the launch")
        self.wait()

    def allocations(self, addresses: NDArray[np.uint64]) -> Iterator[Range]:
        """Those that hold any of these sorted addresses."""
        for start in range(0, len(addresses), CHUNK_BYTES // 8):
            self._ask(_FIND, addresses[start : start + CHUNK_BYTES // 8].tobytes())
            yield from list(iter(self._range, None))

    def variable(self, name: str) -> Range | None:
        self._ask(_VARIABLE, name.encode())
        return self._range()

    def read(self, memory: Range) -> Iterator[bytes]:
        for address in range(memory.address, memory.end, CHUNK_BYTES):
            size = min(CHUNK_BYTES, memory.end - address)
            self._connection.sendall(struct.pack("=3Q", _READ, address, size))
            self._check("its memory cannot be read")
            yield self._receive(size)

    def _ask(self, kind: int, content: bytes = b"") -> None:
        self._connection.sendall(struct.pack("=3Q", kind, 0, len(content)) + content)

    def _check(self, failure: str) -> None:
        if any(self._receive(8)):
            raise CiqError(failure)

    def _range(self) -> Range | None:
        address, size, *flags = self._unpack(_RANGE)
        return Range(address, size, *map(bool, flags)) if size else None

    def _unpack(self, layout: struct.Struct) -> tuple:
        return layout.unpack(self._receive(layout.size))

    def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._connection.recv(size - len(data), socket.MSG_WAITALL)):
                raise ConnectionError
            data += more
        return data
