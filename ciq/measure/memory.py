"""`Memory`: the buffers of a launch on the GPU, as the timer, the meter and the checks see them.

It holds `copies` of each buffer, and launches take them in turn so that L2 stays cold. That number
is a power of two; memory that must stay at its own addresses has one copy. Each copy starts with
the original contents of the inputs. Work goes to the device's stream, in order.

To add a kind, subclass Memory, return it from `Case.lay_out` in a subclass of that, and list it in
tests/contracts/test_memory_contract.py. `Arena` is the kind for arrays and tensors, and
`capture.restored.RestoredMemory` that for a saved launch.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from ciq.measure.device import Comparison, Device, Mismatch
from ciq.measure.launch import Launch


@dataclass(frozen=True, eq=False)
class Buffer:
    """`array` has the type and, for an input, the original contents. Each of `places` is a
    parameter and an offset in it, where the address goes if the buffer can move. `typical` is
    the size of an output's values, where not all that the array holds are such."""

    label: str
    array: NDArray[Any]
    is_input: bool
    is_output: bool
    places: tuple[tuple[int, int], ...] = ()
    typical: float | None = field(default=None, kw_only=True)


class Memory(ABC):
    restores_between = False
    """Whether a graph must restore the one copy between its launches."""

    def __init__(self, device: Device, buffers: Sequence[Buffer], copies: int) -> None:
        self.device, self.buffers, self.copies = device, buffers, copies
        self.in_place = [buffer for buffer in buffers if buffer.is_input and buffer.is_output]

    @abstractmethod
    def address(self, buffer: Buffer, copy: int) -> int: ...

    @abstractmethod
    def bind(self, launch: Launch, copy: int) -> Launch:
        """The launch, with parameters that point at one copy."""

    @abstractmethod
    def fill(self) -> None:
        """Make every copy the original again, whatever a kernel has done."""

    @abstractmethod
    def restore(self, copy: int) -> None:
        """Undo a launch's changes to the buffers `in_place`. It must only copy on the device,
        since it is recorded in graphs."""

    @abstractmethod
    def move(self, placement: int) -> None:
        """Lay the copies out by a number, which is 0 at first, if they can move."""

    @abstractmethod
    def trespass(self, copy: int) -> str | None:
        """What a kernel has written beside its outputs, if anything, as the end of a sentence."""

    @abstractmethod
    def release(self) -> None: ...

    def attach(self) -> None:  # noqa: B027
        """Get ready for the kernel that the device has loaded, after any other Memory's turn."""

    def poison(self, copy: int, byte: int) -> None:
        """Overwrite what a launch must fill."""
        for buffer in self.buffers:
            if not buffer.is_input:
                self.device.fill(self.address(buffer, copy), byte, buffer.array.nbytes)

    def compare(self, buffer: Buffer, copy: int, comparison: Comparison) -> Mismatch:
        """`comparison.got` is an offset in the buffer."""
        got = self.address(buffer, copy) + comparison.got
        return self.device.compare(replace(comparison, got=got))
