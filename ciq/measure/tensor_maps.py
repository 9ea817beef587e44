"""Tensor maps. One holds its array's address, so the driver makes it anew for each copy."""

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Any

from ciq.core.errors import TrialError

MAP_BYTES = 128

_NOT_INTERLEAVED = 0


@dataclass(frozen=True)
class Tiling:
    """All that `cuTensorMapEncodeTiled` is told, but the address.

    Axes go from the outermost in, as in NumPy, and `strides` are in bytes. `element`, `swizzle`
    and `l2_promotion` are values of the driver's enums.
    """

    element: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int = 0
    l2_promotion: int = 0
    nan_fill: bool = False


def encode(address: int, tiling: Tiling) -> bytes:
    """By the driver. cuda.bindings would give it a map without the alignment that it asks for."""
    rank, room = len(tiling.shape), ctypes.create_string_buffer(2 * MAP_BYTES)
    aligned = ctypes.addressof(room) + -ctypes.addressof(room) % MAP_BYTES
    wide, narrow = ctypes.c_uint64 * rank, ctypes.c_uint32 * rank
    status = _driver().cuTensorMapEncodeTiled(
        *(ctypes.c_void_p(aligned), tiling.element, rank, ctypes.c_void_p(address)),
        wide(*tiling.shape[::-1]),
        wide(*tiling.strides[-2::-1]),  # The innermost goes without saying.
        narrow(*tiling.box[::-1]),
        narrow(*[1] * rank),  # Every element is taken.
        *(_NOT_INTERLEAVED, tiling.swizzle, tiling.l2_promotion, int(tiling.nan_fill)),
    )
    if status:
        raise TrialError("error", f"the driver refuses a tensor map, with error {status}: {tiling}")
    return ctypes.string_at(aligned, MAP_BYTES)


@cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")
