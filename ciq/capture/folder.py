"""Reading a capture."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ciq.capture import triton
from ciq.capture.format import VERSION, Index, Kernel, Sample, SavedLaunch
from ciq.capture.origins import Origins
from ciq.capture.ranking import rank
from ciq.capture.records import read_records
from ciq.capture.sources import CompileCommands
from ciq.capture.store import Store
from ciq.core.errors import CiqError
from ciq.core.files import read_versioned, trying_to
from ciq.ptx.names import completed, resolve

INDEX = "capture.json"

_MAX_JSON_BYTES = 512 << 20


class Capture:
    """A capture's folder. If `ciq capture` was killed, it gives what was complete."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not os.path.isfile(folder / INDEX):
            reason = f"it has no {INDEX}" if os.path.isdir(folder) else "there is no such folder"
            raise CiqError(f"{folder} is not a capture: {reason}")
        self.index = read_versioned(folder / INDEX, Index, "ciq-capture", VERSION, _MAX_JSON_BYTES)
        self._code = Store(folder / "code")
        self.memory_folder = folder / "memory"
        self._memory = Store(self.memory_folder)
        self.kernels: list[Kernel] = self.index.kernels
        """The hottest first."""
        if self.index.exit_status is None:
            path = self.index.compile_commands
            commands = CompileCommands(Path(path)) if path else None
            self.kernels = kernels_so_far(folder, Origins(folder / "raw", self._code, commands), {})

    @property
    def seconds(self) -> float:
        """The GPU time of all kernels."""
        return sum(kernel.seconds or 0 for kernel in self.kernels)

    def kernel(self, name: str | int | None) -> Kernel:
        """By its symbol, a part of its C++ name, or its place from 1. If several modules have it,
        the hottest. Without a name, the hottest that can be tuned, if any."""
        if not self.kernels:
            raise CiqError(f"{self.folder} holds no kernel: the program launched none")
        if name is None:
            return next((each for each in self.kernels if each.tunable_from), self.kernels[0])
        if str(name).isdecimal():
            if not 1 <= int(name) <= len(self.kernels):
                raise CiqError(f"{self.folder} has kernels 1 to {len(self.kernels)}, not {name}")
            return self.kernels[int(name) - 1]
        symbols = dict.fromkeys(kernel.name for kernel in self.kernels)
        symbol = resolve(completed(str(name), symbols), symbols)
        return next(kernel for kernel in self.kernels if kernel.name == symbol)

    def launch(self, sample: Sample) -> SavedLaunch:
        return _read_launch(self.folder / "launches" / f"{sample.name}.json")

    def code(self, name: str) -> bytes:
        """A `Code`'s image or PTX."""
        return self._code.get(name)

    def content(self, chunks: Sequence[str]) -> Iterator[bytes]:
        """A `Memory`'s `before` or `after`, piece by piece."""
        return map(self._memory.get, chunks)


def kernels_so_far(folder: Path, origins: Origins, failures: Mapping[str, str]) -> list[Kernel]:
    launches = {path.stem: _read_launch(path) for path in (folder / "launches").glob("[0-9]*.json")}
    with trying_to("read", folder / "raw"):
        (folder / "raw").stat()  # Or its loss would pass for a program that launched nothing.
        records = read_records(folder / "raw")
    for name, launch in launches.items():
        if launch.record not in records or launch.tally >= len(records[launch.record].tallies):
            raise CiqError(f"{folder} is damaged: raw/ lacks the counts of its launch {name}")
    return triton.listed(folder, rank(records, launches, origins, failures))


def _read_launch(path: Path) -> SavedLaunch:
    return read_versioned(path, SavedLaunch, "ciq-launch", VERSION, _MAX_JSON_BYTES)
