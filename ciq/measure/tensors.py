"""Torch tensors as a kernel's arguments: the memory that they span, as arrays on the host."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ciq.core.errors import CiqError
from ciq.measure.arguments import Arguments
from ciq.measure.check import POISONS, as_results
from ciq.measure.launch import TENSOR_MAP
from ciq.measure.memory import Buffer
from ciq.measure.pointers import InOut, Out
from ciq.measure.tensor_maps import MAP_BYTES

_ALIGNMENT = 16  # What Triton specialises on.
_FLOATS = {"fp16": "<e", "fp32": "<f", "f32": "<f", "fp64": "<d"}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class _View:
    """One tensor among the arguments, and where on the GPU its address goes."""

    name: str
    position: int
    tensor: torch.Tensor
    is_input: bool
    is_output: bool

    @property
    def start(self) -> int:
        return self.tensor.data_ptr()

    @property
    def end(self) -> int:
        steps = zip(self.tensor.shape, self.tensor.stride(), strict=True)
        last = sum((size - 1) * stride for size, stride in steps)
        return self.start + (last + 1 if self.tensor.numel() else 0) * self.tensor.element_size()

    def spanned(self) -> "_View":
        """All the memory from its first element to its last, in order."""
        count = (self.end - self.start) // self.tensor.element_size()
        return replace(self, tensor=self.tensor.as_strided((count,), (1,)))

    def within(self, data: NDArray[Any], start: int) -> NDArray[Any]:
        """Its elements in `data`, whose first stands for the address `start`."""
        first = data[(self.start - start) // self.tensor.element_size() :]
        strides = [stride * data.itemsize for stride in self.tensor.stride()]
        return np.lib.stride_tricks.as_strided(first, tuple(self.tensor.shape), strides)


class TensorArguments(Arguments):
    """Arguments as Triton's launcher passes them. `passed` has the name, Triton's type and the
    marked value of each.

    Tensors that overlap share one array, in which each keeps its strides and its alignment. An
    output with gaps, or that shares its array with an input, makes that array one that is restored.
    """

    def __init__(
        self, passed: Iterable[tuple[str, str, Any]], scratch: int, no_alias: bool = False
    ) -> None:
        self.values, self.packed, self.buffers = [], [], []
        self._outputs: list[tuple[Buffer, int, list[_View]]] = []
        views = []
        for position, (name, kind, value) in enumerate(passed):
            size = address_bytes(kind)
            self.packed.append(bytes(size) if size else _scalar(name, kind, value))
            if size and value is not None:
                roles = not isinstance(value, Out), isinstance(value, Out | InOut)
                views.append(_View(name, position, _tensor(name, value), *roles))
        for group in _overlapping(views):
            if no_alias and len(group) > 1 and any(view.is_output for view in group):
                names = " and ".join(view.name for view in group)
                raise CiqError(f"{names} overlap, though no_alias is assumed")
            self._add(group)
        self.written = [buffer for buffer in self.buffers if buffer.is_output]
        # Triton appends two addresses: of scratch memory for the kernel, and for its profiler.
        self.scratch = len(self.packed), scratch
        self.packed += [bytes(8), bytes(8)]

    def laid_out(self, result: Any) -> list[NDArray[Any]]:
        """A reference's result, as what is expected in each array that holds an output."""
        marked = sorted(v.position for _, _, views in self._outputs for v in views if v.is_output)
        results, arrays = as_results(result, len(marked), "tensors"), []
        for buffer, start, views in self._outputs:
            floating = views[0].tensor.is_floating_point() and buffer.array.itemsize < 8
            data = buffer.array.astype(np.float32 if floating else buffer.array.dtype)
            for view in (view for view in views if view.is_output):
                want = torch.as_tensor(results[marked.index(view.position)]).detach().cpu()
                if want.shape != view.tensor.shape:
                    shapes = f"{tuple(want.shape)}, not {tuple(view.tensor.shape)}"
                    raise CiqError(f"for {view.name} the reference gives the shape {shapes}")
                view.within(data, start)[...] = (want.float() if floating else want).numpy()
            arrays.append(data)
        return arrays

    def _add(self, views: list[_View]) -> None:
        label = " and ".join(view.name for view in views)
        written = [view for view in views if view.is_output]
        if written and len({view.tensor.dtype for view in views}) > 1:
            raise CiqError(f"{label} overlap, but differ in type")
        start = min(view.start for view in views) // _ALIGNMENT * _ALIGNMENT
        data = np.zeros(max(view.end for view in views) - start, np.uint8)
        for view in sorted(views, key=lambda view: view.is_input):  # An input's values win.
            size = view.tensor.element_size()
            whole = data[: len(data) // size * size].view(f"i{size}" if size > 1 else "u1")
            # What lies between the elements of an input may be read. Beside an output it is zeros.
            part = view if written else view.spanned()
            bits = np.full(size, POISONS[0], "u1").view(whole.dtype)[0]
            bits = part.tensor.view(_BITS[size]).cpu().numpy() if view.is_input else bits
            part.within(whole, start)[...] = bits
            slot = len(self.packed[view.position])
            self.packed[view.position] = (view.start - start).to_bytes(slot, "little")
        filled = not any(view.is_input for view in views) and bool((data == POISONS[0]).all())
        array = data.view(_numpy_type(written[0])) if written else data
        places = tuple((view.position, 0) for view in views)
        self.buffers.append(Buffer(label, array, not (written and filled), bool(written), places))
        if written:
            self._outputs.append((self.buffers[-1], start, views))


def address_bytes(kind: str) -> int:
    """The size of an argument of Triton's type `kind`, if it stands for a tensor."""
    return MAP_BYTES if kind == TENSOR_MAP else 8 * kind.startswith("*")


def _overlapping(views: list[_View]) -> list[list[_View]]:
    """The views in groups that share memory, in the order of the arguments."""
    groups: list[list[_View]] = []
    for view in sorted(views, key=lambda view: view.start):
        if groups and view.start < max(other.end for other in groups[-1]):
            groups[-1].append(view)
        else:
            groups.append([view])
    groups = [sorted(group, key=lambda view: view.position) for group in groups]
    return sorted(groups, key=lambda group: group[0].position)


def _tensor(name: str, value: Any) -> torch.Tensor:
    value = value.array if isinstance(value, Out | InOut) else value
    if hasattr(value, "block_shape"):  # A tensor descriptor.
        return _tensor(name, value.base).as_strided(value.shape, value.strides)
    if not isinstance(value, torch.Tensor):
        value = getattr(value, "base", value)  # From triton.reinterpret.
    if not isinstance(value, torch.Tensor) or value.is_meta:
        raise CiqError(f"to be measured, {name} must be a torch tensor that holds values")
    return value.detach()


def _numpy_type(view: _View) -> np.dtype[Any]:
    name = str(view.tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise CiqError(f"to check {view.name}, which is {name}, install ml_dtypes") from None
    return np.dtype(getattr(ml_dtypes, name))


def _scalar(name: str, kind: str, value: Any) -> bytes:
    try:
        if kind == "bf16":  # Triton cuts a float short, and does not round it.
            return struct.pack("<f", value)[2:]
        if kind in _FLOATS:
            with np.errstate(over="ignore"):
                return np.array(float(value), _FLOATS[kind]).tobytes()
        return int(value).to_bytes(max(int(kind[1:]) // 8, 1), "little", signed=kind[0] == "i")
    except (TypeError, ValueError, OverflowError, struct.error):
        raise CiqError(f"{name} is of type {kind}, which cannot hold {value!r}") from None
