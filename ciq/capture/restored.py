"""A saved launch's memory on the GPU, at the addresses that it had in the program."""

from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciq.capture import format
from ciq.capture.format import CHUNK_BYTES, SavedLaunch
from ciq.capture.outputs import Key, Output, label_of
from ciq.capture.store import Store
from ciq.core.hashing import digest
from ciq.measure.addresses import PAGE, Span, covering
from ciq.measure.arguments import Signature
from ciq.measure.case import Case, Reference
from ciq.measure.device import Comparison, Device
from ciq.measure.launch import Launch
from ciq.measure.memory import Buffer, Memory

_GAP_BYTE = 0xCB
_READERS = 8  # Checking a chunk's hash takes longer than reading it.
_SAMPLED_CHUNKS = 8

Read = Callable[[str], bytes]


class RestoredMemory(Memory):
    """It has one copy. The launches of a kernel may share addresses, so each keeps its originals
    apart, and puts them in place when it is attached. `Device.map` must have covered them."""

    restores_between = True

    def __init__(
        self,
        device: Device,
        launch: SavedLaunch,
        parameters: tuple[bytes, ...],
        outputs: Mapping[Key, Output],
        read: Read,
    ) -> None:
        self._saved, self._parameters = launch.memories, parameters
        self._keys = {
            _buffer(key, memory, outputs.get(key), read): key for key, memory in self._saved.items()
        }
        super().__init__(device, list(self._keys), 1)
        self._pages = covering(launch.spans, PAGE)
        sizes = [size for _, size in self._pages]
        sizes += [2 * (each.size + -each.size % 256) for each in launch.variables.values()]
        self._allocation = device.allocate(sum(sizes) + 1)
        device.fill(self._allocation, _GAP_BYTE, sum(sizes) + 1)
        places = list(accumulate(sizes, initial=self._allocation))
        self._page_originals = places[: len(self._pages)]
        self._originals: dict[Key, int] = {
            each.address: self._original_of(each.address) for each in launch.buffers
        }
        self._originals |= zip(launch.variables, places[len(self._pages) :], strict=False)
        # Beside its original, each variable has room for a build that has dropped it.
        halves = zip(launch.variables, sizes[len(self._pages) :], strict=True)
        self._spares = {name: self._originals[name] + size // 2 for name, size in halves}
        self._variables = dict(self._spares)
        for key, memory in self._saved.items():
            for at, piece in enumerate(_pieces(memory.before, read)):
                device.upload(self._originals[key] + at * CHUNK_BYTES, np.frombuffer(piece, "u1"))
        self.in_place = [each for each in self.in_place if self._saved[self._keys[each]].is_output]
        self._changed = [
            (key, *span)
            for key in map(self._keys.__getitem__, self.in_place)
            for span in _changed(self._saved[key])
        ]
        self._outputs = [self._keys[buffer] for buffer in self.buffers if buffer.is_output]
        self._kept = list(self._between_outputs())

    def attach(self) -> None:
        self._variables = {n: self.device.variable(n) or spare for n, spare in self._spares.items()}
        self.fill()

    def address(self, buffer: Buffer, copy: int) -> int:
        return self._address(self._keys[buffer])

    def bind(self, launch: Launch, copy: int) -> Launch:
        return launch.with_parameters(self._parameters)

    def fill(self) -> None:
        for (address, size), original in zip(self._pages, self._page_originals, strict=True):
            self.device.copy(address, original, size)
        for name in self._variables:
            self._reset(name, 0, self._saved[name].size)

    def restore(self, copy: int) -> None:
        """Only the chunks that the program's own launch changed, since this is done so often."""
        for part in self._changed:
            self._reset(*part)

    def poison(self, copy: int, byte: int) -> None:
        """What a launch must fill is not known, so outputs get what they held before it."""
        for key in self._outputs:
            self._reset(key, 0, self._saved[key].size)

    def move(self, placement: int) -> None:
        """Nothing can move."""

    def trespass(self, copy: int) -> str | None:
        unwritten = (name for name in self._variables if name not in self._outputs)
        spans = [(self._address(n), self._originals[n], self._saved[n].size) for n in unwritten]
        for address, original, size in (*self._kept, *spans):
            width = 1 if (address | size) % 8 else 8
            comparison = Comparison(address, original, size // width, f"uint{8 * width}", width)
            if (found := self.device.compare(comparison)).count:
                return self._described(address + found.first * width)
        return None

    def release(self) -> None:
        self.device.free(self._allocation)

    def _address(self, key: Key) -> int:
        return self._variables[key] if isinstance(key, str) else key

    def _original_of(self, address: int) -> int:
        at = bisect(self._pages, address, key=lambda page: page[0]) - 1
        return self._page_originals[at] + address - self._pages[at][0]

    def _reset(self, key: Key, offset: int, size: int) -> None:
        self.device.copy(self._address(key) + offset, self._originals[key] + offset, size)

    def _between_outputs(self) -> Iterator[tuple[int, int, int]]:
        """The address, the original and the size of each span that no launch may change."""
        holes = sorted(
            (key, self._saved[key].size) for key in self._outputs if isinstance(key, int)
        )
        for start, size in self._pages:
            end = start + size
            for hole, length in (*(each for each in holes if start <= each[0] < end), (end, 0)):
                aligned = min(start + -start % 8, hole)  # Whole words are compared much faster.
                for first, last in ((start, aligned), (aligned, hole)):
                    if first < last:
                        yield first, self._original_of(first), last - first
                start = hole + length

    def _described(self, address: int) -> str:
        for buffer, key in self._keys.items():
            if 0 <= address - self._address(key) < self._saved[key].size:
                return f"changed {buffer.label}, which the program's own launch left alone"
        return f"wrote outside its allocations, at {address:#x}"


@dataclass(frozen=True)
class SavedCase(Case):
    """`folder` is the capture's store of memory."""

    launch: SavedLaunch
    parameters: tuple[bytes, ...]
    outputs: Mapping[Key, Output]
    folder: Path

    def lay_out(
        self, device: Device, signature: Signature, reference: Reference, seed: int, l2_bytes: int
    ) -> tuple[Memory, list[Any] | None, str]:
        read, saved = Store(self.folder).get, self.launch.memories
        memory = RestoredMemory(device, self.launch, self.parameters, self.outputs, read)
        expected = [
            np.frombuffer(b"".join(_pieces(each.after, read)), buffer.array.dtype)
            for buffer, each in zip(memory.buffers, saved.values(), strict=True)
            if buffer.is_output
        ]
        chunks = (chunk for each in saved.values() for chunk in each.before)
        return memory, expected, digest(*self.parameters, *chunks)[:16]


def _pieces(chunks: Sequence[str], read: Read) -> Iterator[bytes]:
    if len(chunks) == 1:
        yield read(chunks[0])
        return
    with ThreadPoolExecutor(_READERS) as threads:
        for start in range(0, len(chunks), 4 * _READERS):
            batch = chunks[start : start + 4 * _READERS]
            contents = {chunk: threads.submit(read, chunk) for chunk in set(batch)}
            yield from (contents[chunk].result() for chunk in batch)


def _changed(memory: format.Memory) -> list[Span]:
    """From the first chunk that changed to the last, as an offset and a size."""
    pairs = enumerate(zip(memory.before, memory.after, strict=True))
    if not (places := [at * CHUNK_BYTES for at, (before, after) in pairs if before != after]):
        return []
    return [(places[0], min(places[-1] + CHUNK_BYTES, memory.size) - places[0])]


def _buffer(key: Key, memory: format.Memory, output: Output | None, read: Read) -> Buffer:
    """Its array only tells the type and the size, so no page of it is ever touched."""
    if output is None:
        return Buffer(label_of(key), np.empty(memory.size, np.uint8), True, False)
    kind, typical = _float_type(output.kind), None
    if kind and not memory.size % kind.itemsize:
        typical = _typical(_written(memory, kind, read))
    if kind is None or typical is None:
        kind = np.dtype(np.uint8 if memory.size % 4 else np.uint32)
    array = np.empty(memory.size // kind.itemsize, kind)
    return Buffer(output.label, array, output.is_read, True, typical=typical)


def _float_type(kind: str) -> np.dtype[Any] | None:
    if kind == "bfloat16":
        try:
            import ml_dtypes  # noqa: F401  It teaches NumPy the name.
        except ImportError:
            return None
    return np.dtype(kind) if kind else None


def _written(memory: format.Memory, kind: np.dtype[Any], read: Read) -> NDArray[Any]:
    """A sample of the values that the launch changed or, if it changed none, of all."""
    pairs = list(zip(memory.before, memory.after, strict=True))
    pairs = [pair for pair in pairs if pair[0] != pair[1]] or pairs
    found = []
    for pair in pairs[:: -(-len(pairs) // _SAMPLED_CHUNKS)]:
        before, after = (np.frombuffer(read(chunk), f"u{kind.itemsize}") for chunk in pair)
        found.append((after[before != after] if memory.is_output else after).view(kind))
    return np.concatenate(found)


def _typical(values: NDArray[Any]) -> float | None:
    """None if they look like integers, which a wide floating-point type reads as subnormal."""
    with np.errstate(invalid="ignore"):
        sizes = np.abs(values[:: len(values) // 100_003 + 1].astype(float))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    if values.itemsize > 2 and 100 * np.sum(sizes < np.finfo(values.dtype).tiny) > len(sizes):
        return None
    return float(np.median(sizes)) if len(sizes) else 0.0
