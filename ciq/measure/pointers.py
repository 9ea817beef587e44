"""The arrays behind a kernel's pointers: what is done to each, and which of them share memory."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciq.core.errors import CiqError
from ciq.measure.memory import Buffer

_POISON = 0xFF


@dataclass(frozen=True, eq=False)
class _Marked:
    array: Any

    def __post_init__(self) -> None:
        if isinstance(self.array, At):
            outer, mark = type(self.array).__name__, type(self).__name__
            raise CiqError(f"mark the array itself: ciq.{outer}(ciq.{mark}(array), ...)")


class Out(_Marked):
    """An array or a tensor that the kernel must fill. It is poisoned before each check."""


class InOut(_Marked):
    """An array or a tensor that the kernel reads and changes. It is restored before each launch."""


class At:
    """The pointer `&array[i, j, ...]`, from which the kernel may reach all of the array.

    `array` may be marked `Out` or `InOut`. Indices that are left out are 0.
    """

    def __init__(self, array: NDArray[Any] | Out | InOut, *index: int) -> None:
        self.marked, self.array = array, array.array if isinstance(array, _Marked) else array
        if not isinstance(self.array, np.ndarray):
            raise CiqError(f"ciq.At takes a NumPy array, not a {type(self.array).__name__}")
        shape, count = self.array.shape, 0
        inside = 1 <= len(index) <= len(shape) and all(
            isinstance(at, Integral) and 0 <= at < size + (len(index) == 1)  # C allows the end.
            for at, size in zip(index, shape, strict=False)
        )
        if not inside:
            listed = ", ".join(map(str, index))
            raise CiqError(f"ciq.At: [{listed}] is not in an array of shape {shape}")
        for axis, size in enumerate(shape):
            count = count * size + (int(index[axis]) if axis < len(index) else 0)
        self.offset = count * self.array.itemsize


@dataclass(frozen=True, eq=False)
class Span(Buffer):
    """A buffer for `views` that overlap in part. It runs from the first to the end of the last."""

    views: tuple[Buffer, ...] = ()

    def offset_of(self, view: Buffer) -> int:
        return _start(view) - min(map(_start, self.views))

    def holding(self, results: Mapping[Buffer, NDArray[Any]]) -> NDArray[Any]:
        """Its contents once the views that are written hold these values."""
        narrow = "float" in self.array.dtype.name and self.array.itemsize < 4
        data = self.array.astype(np.float32 if narrow else self.array.dtype)
        for view in (view for view in self.views if view.is_output):
            first = self.offset_of(view) // self.array.itemsize
            data[first : first + view.array.size] = results[view].reshape(-1)
        return data


@dataclass(frozen=True, eq=False)
class Table(Buffer):
    """Pointers or tensor maps in the GPU's memory, so its contents differ from copy to copy.

    Places in it have its `position`, which comes after those of the parameters.
    """

    position: int = 0


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """An argument, with `function` applied to it or to each of a struct's members."""
    if isinstance(value, Mapping):
        return {name: mapped(item, function) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(mapped(item, function) for item in value)
    return function(value)


def unwrapped(value: Any) -> Any:
    return value.array if isinstance(value, _Marked | At) else value


def for_pickling(values: Any) -> Any:
    """Arguments whose arrays still overlap after pickle, which would copy each one by itself."""
    kept: dict[int, Any] = {}
    mapped(values, lambda value: kept.setdefault(id(unwrapped(value)), unwrapped(value)))
    arrays = [a for a in kept.values() if isinstance(a, np.ndarray) and not a.dtype.hasobject]
    views = [Buffer("", array, True, False) for array in arrays if array.flags.c_contiguous]
    groups = [group for group in overlapping(views, set(kept), False) if group[1:]]
    for span in (_span(tuple(group)) for group in groups):
        for view in span.views:
            form = view.array.shape, view.array.dtype, span.array, span.offset_of(view)
            kept[id(view.array)] = _Pickled(form)
    return copy.deepcopy(values, kept) if groups else values


@dataclass(frozen=True)
class _Pickled:
    """It arrives as the array that has this shape, type, memory and offset."""

    form: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, self.form


def overlapping(buffers: Sequence[Buffer], indexed: set[int], no_alias: bool) -> list[list[Buffer]]:
    """Groups that are one allocation on the GPU, in the order of the arguments. Arrays that overlap
    stay apart only if both are just read, and neither has its id among those `indexed` by At."""

    def joined(a: Buffer, b: Buffer) -> bool:
        if not np.may_share_memory(a.array, b.array):
            return False
        written = a.is_output or b.is_output
        if written and no_alias:
            raise CiqError(f"{a.label} and {b.label} overlap, so no_alias cannot be assumed")
        return written or bool({id(a.array), id(b.array)} & indexed)

    groups: list[list[Buffer]] = []
    for new in buffers:
        touched = [group for group in groups if any(joined(old, new) for old in group)]
        groups = [group for group in groups if group not in touched]
        groups.append(sorted([new, *(old for g in touched for old in g)], key=buffers.index))
    return sorted(groups, key=lambda group: buffers.index(group[0]))


def shared(group: Sequence[Buffer]) -> Buffer:
    """The one buffer of a group. An array that is passed twice is one view of it."""
    alike: dict[tuple[int, int], Buffer] = {}
    for new in group:
        extent = _start(new), new.array.nbytes
        if old := alike.get(extent):
            is_input, places = old.is_input or new.is_input, old.places + new.places
            new = replace(old if old.is_output else new, is_input=is_input, places=places)
        alike[extent] = new
    views = tuple(alike.values())
    return views[0] if len(views) == 1 else _span(views)


def _span(views: tuple[Buffer, ...]) -> Span:
    label, start = " and ".join(view.label for view in views), min(map(_start, views))
    data = np.full(max(_start(v) + v.array.nbytes for v in views) - start, _POISON, np.uint8)
    for view in (view for view in views if view.is_input):
        data[_start(view) - start :][: view.array.nbytes] = view.array.reshape(-1).view(np.uint8)
    written = [view for view in views if view.is_output]
    kind = written[0].array.dtype if written else data.dtype
    edges = [len(data), *(_start(view) - start for view in written)]
    if any(view.array.dtype != kind for view in written) or any(e % kind.itemsize for e in edges):
        raise CiqError(f"{label} overlap in part, but not in whole elements of one type")
    is_input = any(view.is_input for view in views)
    places = tuple(place for view in views for place in view.places)
    return Span(label, data.view(kind), is_input, bool(written), places, views)


def _start(buffer: Buffer) -> int:
    return buffer.array.ctypes.data
