"""`Launch`: all that the driver is told when it starts a kernel.

A workload gives the bench one Launch for each case of each build, whether its user described it
or a program made it. The bench hands it to the case's `Memory`, whose `bind` sets `parameters` for
one copy of the buffers, and then to `Device.launch`, which honours every field or raises.

To add an attribute, add a field whose default means a plain launch, and give the driver its value
in `cupy_device.py`. tests/contracts/test_launch_contract.py needs a kernel that shows it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ciq.measure.tensor_maps import Tiling

Dim3 = tuple[int, int, int]

TENSOR_MAP = "nvTmaDesc"
"""Triton's name for the type of such a parameter."""


@dataclass(frozen=True)
class Launch:
    grid: Dim3
    block: Dim3
    shared_bytes: int
    """Of dynamic shared memory, which may be more than 48 KB."""
    cluster: Dim3 | None = None
    """In blocks. A kernel that states its own size needs none."""
    cooperative: bool = False
    """All blocks are resident at once, so the kernel can synchronise its grid."""
    dependent: bool = False
    """It may start before the kernel before it has ended; when it is timed, that is itself."""
    carveout: int | None = None
    """The percentage of L1 that the program would have as shared memory."""
    parameters: tuple[bytes, ...] = ()
    """The bytes of each of the kernel's parameters."""
    tilings: tuple[tuple[int, Tiling], ...] = ()
    """The parameters that are tensor maps, where the build decides on their layout."""

    def with_parameters(self, parameters: tuple[bytes, ...]) -> "Launch":
        """As `dataclasses.replace`, which is too slow for the thousands of launches of a trial."""
        bound = object.__new__(Launch)
        vars(bound).update(vars(self), parameters=parameters)
        return bound

    def with_maps(self, encode: Callable[[int, Tiling], bytes]) -> "Launch":
        """Each parameter in `tilings` becomes a map of the address with which it begins."""
        parameters = list(self.parameters)
        for position, tiling in self.tilings:
            parameters[position] = encode(
                int.from_bytes(parameters[position][:8], "little"), tiling
            )
        return self.with_parameters(tuple(parameters))

    def identity(self) -> dict[str, Any]:
        """What a run records: the shape and the attributes that are set, but no addresses."""
        kept = {name: value for name, value in vars(self).items() if name != "parameters"}
        return {name: value for name, value in kept.items() if value or name == "shared_bytes"}

    def __repr__(self) -> str:
        """Saved runs hold a hash of this text."""
        return f"Launch({', '.join(f'{k}={v!r}' for k, v in self.identity().items())})"
