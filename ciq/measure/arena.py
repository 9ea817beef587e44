"""A kernel's arrays on the GPU: copies to rotate through, each between guard bytes."""

import random
from collections import defaultdict

import numpy as np

from ciq.measure.arguments import Arguments, as_bytes
from ciq.measure.device import Comparison, Device
from ciq.measure.launch import Launch
from ciq.measure.memory import Buffer, Memory
from ciq.measure.pointers import Table

_GUARD = 4096
_GUARD_BYTE = 0xCB
_ALIGNMENT = 512
_PAGE = 2 << 20
_MOST_SHIFTS = 16  # Places that an array's copies can have, one alignment apart.
_CACHES = 3  # The rotation covers this many L2 caches, since L2 does not evict strictly by age.
_MOST_COPIES = 4096


def copies_for(arguments: Arguments, l2_bytes: int) -> int:
    """How many copies keep a cache of `l2_bytes` cold: a power of two, and at least two."""
    size, copies = sum(buffer.array.nbytes for buffer in arguments.buffers), 2
    while copies < _MOST_COPIES and (copies - 1) * size < _CACHES * l2_bytes:
        copies *= 2
    return copies


def _round_up(value: int, step: int) -> int:
    return value + -value % step


class _Region:
    """Slots of guard, array and guard. The one at `start` is the original, which no kernel gets."""

    def __init__(self, device: Device, size: int, copies: int) -> None:
        """Each array is aligned as by cudaMalloc, which gives a large one pages of its own.

        An offset of one guard can change a memory-bound kernel's time by 1%.
        """
        self.alignment = alignment = _PAGE if size > _PAGE // 2 else _ALIGNMENT
        self.stride = _round_up(size + 2 * _GUARD, alignment)
        self.shift, self.shifts = 0, min(_MOST_SHIFTS, copies * self.stride // alignment)
        self.allocation = device.allocate((1 + copies) * self.stride + self.shifts * alignment)
        self.start = _round_up(self.allocation + _GUARD, alignment) - _GUARD

    def slot(self, copy: int) -> int:
        return self.start + self.shift * self.alignment + (copy + 1) * self.stride


class Arena(Memory):
    def __init__(self, device: Device, arguments: Arguments, copies: int) -> None:
        super().__init__(device, arguments.buffers, copies)
        self._packed = list(arguments.packed)
        self._maps = arguments.maps
        self._scratch = self._placement = 0
        if arguments.scratch:
            position, size = arguments.scratch
            self._scratch = device.allocate(size)
            self._packed[position] = self._scratch.to_bytes(8, "little")
        self._regions: dict[Buffer, _Region] = {}
        self._parameters: dict[int, tuple[bytes, ...]] = {}
        self._pointers: dict[int, list[tuple[int, Buffer]]] = defaultdict(list)
        self._written_for: int | None = None
        # A table has an original for each copy.
        self._tables: dict[Buffer, _Region] = {
            b: _Region(device, b.array.nbytes, copies) for b in self.buffers if isinstance(b, Table)
        }
        for buffer in self.buffers:
            for position, offset in buffer.places:
                self._pointers[position].append((offset, buffer))
            self._regions[buffer] = region = _Region(device, buffer.array.nbytes, copies)
            device.fill(region.start, _GUARD_BYTE, region.stride)
            if buffer.is_input:
                device.upload(region.start + _GUARD, as_bytes(buffer.array))
        self.fill()

    def release(self) -> None:
        for region in (*self._regions.values(), *self._tables.values()):
            self.device.free(region.allocation)
        if self._scratch:
            self.device.free(self._scratch)

    def fill(self) -> None:
        if self._written_for != self._placement:
            self._write_tables()
        for buffer, region in self._regions.items():
            if buffer in self._tables:
                originals = self._original(buffer, 0)
                self.device.copy(region.slot(0), originals, self.copies * region.stride)
                continue
            self.device.copy(region.slot(0), region.start, region.stride)
            done = 1
            while done < self.copies:
                count = min(done, self.copies - done)
                self.device.copy(region.slot(done), region.slot(0), count * region.stride)
                done += count

    def move(self, placement: int) -> None:
        """Where the arrays lie in relation to each other changes a time by some tenths of a
        percent, more than the noise. Readings at one placement would give too narrow an interval.
        """
        if placement == self._placement:
            return
        self._placement, rng = placement, random.Random(placement)
        for region in self._regions.values():
            region.shift = rng.randrange(region.shifts) if placement else 0
        self._parameters.clear()
        self.fill()

    def address(self, buffer: Buffer, copy: int) -> int:
        return self._regions[buffer].slot(copy) + _GUARD

    def bind(self, launch: Launch, copy: int) -> Launch:
        if copy not in self._parameters:
            packed = enumerate(self._packed)
            self._parameters[copy] = tuple(self._addressed(*each, copy) for each in packed)
        return launch.with_parameters(self._parameters[copy])

    def restore(self, copy: int) -> None:
        for buffer in self.in_place:
            target, original = self.address(buffer, copy), self._regions[buffer].start + _GUARD
            self.device.copy(target, original, buffer.array.nbytes)

    def trespass(self, copy: int) -> str | None:
        for buffer, region in self._regions.items():
            end = _GUARD + buffer.array.nbytes
            aligned = _round_up(end, 8)
            if buffer.is_output:
                spans = [(0, _GUARD, 8), (end, aligned, 1), (aligned, region.stride, 8)]
            else:
                spans = [(0, region.stride, 8)]
            for start, stop, width in spans:
                if stop == start:
                    continue
                got, want = region.slot(copy) + start, self._original(buffer, copy) + start
                count, kind = (stop - start) // width, f"uint{8 * width}"
                found = self.device.compare(Comparison(got, want, count, kind, width))
                if found.count and _GUARD <= start + found.first * width < end:
                    marks = ", which is not marked ciq.Out or ciq.InOut"
                    return f"changed {buffer.label}{'' if buffer in self._tables else marks}"
                if found.count:
                    return f"wrote outside {buffer.label}"
        return None

    def _original(self, buffer: Buffer, copy: int) -> int:
        """The slot that this copy's must equal."""
        originals = self._tables.get(buffer)
        return originals.slot(copy) if originals else self._regions[buffer].start

    def _addressed(self, position: int, packed: bytes, copy: int) -> bytes:
        """A parameter or a table, with its offsets turned into addresses and tensor maps."""
        data = bytearray(packed)
        for offset, buffer in self._pointers[position]:
            address = self.address(buffer, copy) + int.from_bytes(
                data[offset : offset + 8], "little"
            )
            tiling = self._maps.get((position, offset))
            value = (
                self.device.tensor_map(address, tiling) if tiling else address.to_bytes(8, "little")
            )
            data[offset : offset + len(value)] = value
        return bytes(data)

    def _write_tables(self) -> None:
        for table, originals in self._tables.items():
            assert isinstance(table, Table)
            slots = np.full((self.copies, originals.stride), _GUARD_BYTE, np.uint8)
            for copy, slot in enumerate(slots):
                data = self._addressed(table.position, table.array.tobytes(), copy)
                slot[_GUARD : _GUARD + len(data)] = np.frombuffer(data, np.uint8)
            self.device.upload(originals.slot(0), slots.reshape(-1))
        self._written_for = self._placement
