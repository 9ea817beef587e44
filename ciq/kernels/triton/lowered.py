"""What Triton's stages give. Assembling it needs no Triton."""

from dataclasses import dataclass, replace
from typing import Any

from ciq.core.architectures import limits
from ciq.core.errors import TrialError
from ciq.measure.tensor_maps import Tiling

_TENSOR_COLUMNS = 512


@dataclass(frozen=True)
class Layout:
    """How the compiler wants a tensor descriptor's block in shared memory."""

    block: tuple[int, ...]
    swizzle: int
    element: int
    is_padded_fp4: bool

    def of(self, described: Tiling) -> Tiling:
        *outer, inner = described.shape
        return replace(
            described,
            shape=(*outer, inner * (1 + self.is_padded_fp4)),
            box=self.block,
            swizzle=self.swizzle,
            element=described.element or self.element,
        )


@dataclass(frozen=True)
class Lowered:
    """`seconds` is CPU time. `metadata` is Triton's, and says how to launch the kernel.
    `pipelined_writers` has the places of the loops that write and are pipelined."""

    ptx: str
    seconds: float
    metadata: dict[str, Any]
    ptxas_options: list[str]
    layouts: tuple[Layout, ...]
    pipelined_writers: frozenset[str]

    def require_room(self) -> None:
        """Fail where Triton's launcher would, for lack of memory on the chip."""
        shared, columns = self.metadata["shared"], self.metadata["tmem_size"] or 0
        most = limits(f"sm_{self.metadata['target']['arch']}").shared_kb
        if most is not None and shared > 1024 * most:
            reason = f"it needs {shared / 1024:g} KB of shared memory, and the GPU has {most}"
            raise TrialError("compile_error", reason)
        if columns > _TENSOR_COLUMNS:
            reason = f"it needs {columns} columns of tensor memory, of {_TENSOR_COLUMNS}"
            raise TrialError("compile_error", reason)
