"""The thin interface to a GPU and its energy counter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ciq.measure.addresses import Span
from ciq.measure.launch import Launch
from ciq.measure.tensor_maps import Tiling


@dataclass(frozen=True)
class Comparison:
    """`count` values of type `kind`, `stride` bytes apart at `got`, against an array at `want`.

    `kind` is a NumPy type's name. Floating-point values of up to 32 bits are expected as float32.
    A value passes if it is equal, or within `atol + rtol * |want|`. NaN never passes, unless
    `nan_passes` and NaN is expected.
    """

    got: int
    want: int
    count: int
    kind: str
    stride: int
    rtol: float = 0.0
    atol: float = 0.0
    nan_passes: bool = False


@dataclass(frozen=True)
class Mismatch:
    """How many values failed, the first of them, and the largest error over its tolerance."""

    count: int
    first: int
    worst: float


class Device(Protocol):
    """One stream of one GPU. Addresses are integers. Errors of the GPU are raised as TrialError."""

    def allocate(self, size: int) -> int: ...
    def free(self, address: int) -> None: ...
    def upload(self, address: int, data: NDArray[np.uint8]) -> None: ...
    def download(self, address: int, size: int) -> NDArray[np.uint8]: ...
    def copy(self, target: int, source: int, size: int) -> None: ...
    def fill(self, address: int, byte: int, size: int) -> None: ...
    def compare(self, comparison: Comparison) -> Mismatch: ...

    def load(self, cubin: bytes, entry: str, constants: dict[str, NDArray[np.uint8]]) -> Any:
        """A kernel, with its module's variables set. It takes the place of the one before."""

    def variable(self, symbol: str) -> int | None:
        """Its address in the module of the kernel that was loaded last, if that has it."""

    def map(self, spans: list[Span]) -> None:
        """Put memory at these addresses, for good. Raises AddressError if they are taken."""

    def launch(self, kernel: Any, launch: Launch) -> None: ...

    def tensor_map(self, address: int, tiling: Tiling) -> bytes:
        """The `CUtensorMap` of an array."""

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` does as a graph. Returns the function that launches it."""

    def mark(self) -> Any:
        """An event at this point of the stream."""

    def reached(self, event: Any) -> bool: ...
    def wait(self, event: Any) -> None: ...
    def between(self, first: Any, second: Any) -> float: ...

    def now(self) -> float:
        """The host's clock, in seconds."""


Counter = Callable[[], float]
"""Reads the joules that a GPU has used since some moment."""

Watch = Callable[[], list[str]]
"""Says which of the flags in ciq.core.conditions hold now."""
