"""`ciq.TensorMap`: an array that a kernel reaches by tensor copies."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciq.core.errors import CiqError, whole_number
from ciq.measure.pointers import At, InOut, Out, unwrapped
from ciq.measure.tensor_maps import Tiling

# cuda.h: CUtensorMapDataType. Any other type goes as unsigned integers of its size.
_FLOATS = {"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_ELEMENTS = _FLOATS | {"int32": 3, "int64": 5}
_UNSIGNED = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES, _PROMOTIONS = (0, 32, 64, 128), (0, 64, 128, 256)  # In the order of their enums.
_MOST_AXES, _MOST_BOX, _ALIGNMENT = 5, 256, 16


class TensorMap(At):
    """A `CUtensorMap` of an array, which may be marked `Out` or `InOut`, or be a `ciq.At`.

    `box` is the tile of one copy. Like `shape` and `strides`, which are the array's by default, it
    is in NumPy's order. `strides`, `swizzle` and `l2_promotion` are in bytes. Elements beyond the
    shape read as zero, or with `nan_fill` as NaN.
    """

    def __init__(
        self,
        array: NDArray[Any] | Out | InOut | At,
        box: int | Sequence[int],
        *,
        shape: Sequence[int] | None = None,
        strides: Sequence[int] | None = None,
        swizzle: int = 0,
        l2_promotion: int = 0,
        nan_fill: bool = False,
    ) -> None:
        self.array = unwrapped(array)
        self.marked = array.marked if isinstance(array, At) else array
        self.offset = array.offset if isinstance(array, At) else 0
        try:
            if not isinstance(self.array, np.ndarray):
                raise CiqError(f"give a NumPy array, not a {type(self.array).__name__}")
            kind = self.array.dtype
            if kind.itemsize not in _UNSIGNED:
                raise CiqError(f"elements have 1, 2, 4 or 8 bytes, but {kind} has {kind.itemsize}")
            if nan_fill and kind.name not in _FLOATS:
                raise CiqError(f"nan_fill needs one of {', '.join(_FLOATS)}, not {kind}")
            sizes = _sizes("shape", self.array.shape if shape is None else shape)
            if strides is None and len(sizes) != self.array.ndim:
                raise CiqError(f"the array has {self.array.ndim} axes, so give strides for {sizes}")
            self.tiling = Tiling(
                _ELEMENTS.get(kind.name, _UNSIGNED[kind.itemsize]),
                sizes,
                _dense(self.array) if strides is None else _sizes("strides", strides),
                _sizes("box", box),
                _choice("swizzle", swizzle, _SWIZZLES),
                _choice("l2_promotion", l2_promotion, _PROMOTIONS),
                bool(nan_fill),
            )
            self._check(swizzle)
        except CiqError as error:
            raise CiqError(f"ciq.TensorMap: {error}") from None

    def _check(self, swizzle: int) -> None:
        """The driver would say only that some value is invalid."""
        shape, strides, box = self.tiling.shape, self.tiling.strides, self.tiling.box
        element, row = self.array.itemsize, box[-1] * self.array.itemsize
        if not len(shape) == len(strides) == len(box):
            raise CiqError(f"shape {shape}, strides {strides} and box {box} differ in length")
        if strides[-1] != element:
            raise CiqError(f"the last stride must be an element's {element} bytes, not {strides}")
        if any(stride % _ALIGNMENT for stride in strides[:-1]):
            raise CiqError(f"of the strides {strides}, all but the last must be multiples of 16")
        if self.offset % _ALIGNMENT:
            raise CiqError(f"it must start at a multiple of 16 bytes, not at {self.offset}")
        if max(box) > _MOST_BOX:
            raise CiqError(f"the box {box} has a side of more than {_MOST_BOX}")
        if row % _ALIGNMENT:
            raise CiqError(f"a row of the box must have a multiple of 16 bytes, not {row}")
        if 0 < swizzle < row:
            raise CiqError(f"a row of the box has {row} bytes, more than the swizzle's {swizzle}")
        last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if (end := self.offset + last + element) > self.array.nbytes:
            raise CiqError(f"it reaches {end} bytes, but the array has {self.array.nbytes}")


def _sizes(name: str, given: Any) -> tuple[int, ...]:
    sizes = tuple(given) if np.iterable(given) else (given,)
    if not 1 <= len(sizes) <= _MOST_AXES:
        raise CiqError(f"{name} must have one to five sizes, not {given!r}")
    return tuple(whole_number(f"each size of {name}", size) for size in sizes)


def _dense(array: NDArray[Any]) -> tuple[int, ...]:
    """NumPy's own stride is arbitrary for an axis of one element."""
    return tuple(array.itemsize * math.prod(array.shape[at + 1 :]) for at in range(array.ndim))


def _choice(name: str, given: Any, sizes: tuple[int, ...]) -> int:
    if not isinstance(given, Integral) or given not in sizes:
        raise CiqError(f"{name} must be one of {sizes} bytes, not {given!r}")
    return sizes.index(given)
