"""A launch's tensors in a capture: of each, the memory from its first element to its last."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ciq.core.errors import CiqError
from ciq.kernels.triton.internals import TensorDescriptor

_ALIGNMENT = 16  # What Triton specialises on.


@dataclass(frozen=True)
class Place:
    """Where a tensor lies in one of its launch's regions, in bytes."""

    region: int
    offset: int
    size: int
    dtype: torch.dtype

    def within(self, regions: Sequence[torch.Tensor]) -> torch.Tensor:
        return regions[self.region][self.offset :][: self.size].view(self.dtype)


class Regions:
    """The live memory of some arguments. Tensors that overlap share a region."""

    def __init__(self, signature: dict[str, Any], arguments: dict[str, Any]) -> None:
        tensors: list[torch.Tensor] = []
        _mapped(signature, arguments, tensors.append)
        self._groups: list[list[torch.Tensor]] = []
        self._spans: list[tuple[int, int]] = []
        for tensor in sorted(tensors, key=torch.Tensor.data_ptr):
            start, end = tensor.data_ptr(), tensor.data_ptr() + _size(tensor)
            if self._spans and start < self._spans[-1][1]:
                self._spans[-1] = self._spans[-1][0], max(end, self._spans[-1][1])
                self._groups[-1].append(tensor)
            else:
                self._spans.append((start - start % _ALIGNMENT, end))
                self._groups.append([tensor])
        self.size = sum(end - start for start, end in self._spans)
        self.arguments = _mapped(signature, arguments, self._place)
        """With a Place for each tensor, and without the constants."""

    def read(self) -> Iterator[bytes]:
        """Each region as it is once the current stream has come this far."""
        for (start, end), tensors in zip(self._spans, self._groups, strict=True):
            region, done = torch.zeros(end - start, dtype=torch.uint8, device="cpu"), start
            for tensor in tensors:
                first, last = max(done, tensor.data_ptr()), tensor.data_ptr() + _size(tensor)
                if first < last:
                    storage = tensor.untyped_storage()
                    whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
                    part = whole[first - storage.data_ptr() : last - storage.data_ptr()]
                    region[first - start : last - start].copy_(part)
                    done = last
            yield region.numpy().tobytes()

    def _place(self, tensor: torch.Tensor) -> Place:
        start, size = tensor.data_ptr(), _size(tensor)
        at = next(n for n, (a, b) in enumerate(self._spans) if a <= start and start + size <= b)
        return Place(at, start - self._spans[at][0], size, tensor.dtype)


def is_capturing() -> bool:
    """Nothing can be read while a graph is being recorded."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def region_of(content: bytes) -> torch.Tensor:
    """Torch aligns it, so each tensor has the alignment that it had."""
    region = torch.empty(len(content), dtype=torch.uint8)
    memoryview(region.numpy())[:] = content
    return region


def place_of(value: Any) -> Place | None:
    """That of a saved tensor or descriptor."""
    held = value.base if type(value) is TensorDescriptor else value
    return held if isinstance(held, Place) else None


def restored(value: Any, regions: Sequence[torch.Tensor]) -> Any:
    if isinstance(value, Place):
        return value.within(regions)
    value = copy.copy(value)
    value.base = value.base.within(regions)
    return value


def _mapped(
    signature: dict[str, Any], arguments: dict[str, Any], change: Callable[[torch.Tensor], Any]
) -> dict[str, Any]:
    def each(name: str, kind: Any, value: Any) -> Any:
        if isinstance(kind, tuple):
            return tuple(each(name, *pair) for pair in zip(kind, value, strict=True))
        if kind == "constexpr" or value is None:
            return None
        if kind.startswith("tensordesc") and type(value) is TensorDescriptor:
            value = copy.copy(value)
            value.base = change(_tensor(name, value.base).as_strided(value.shape, value.strides))
            return value
        if kind.startswith("*"):
            return change(_tensor(name, value))
        if not isinstance(value, int | float):
            raise CiqError(f"{name} is of type {kind}, but is given a {type(value).__name__}")
        return value

    return {name: each(name, kind, arguments.get(name)) for name, kind in signature.items()}


def _tensor(name: str, value: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        value = getattr(value, "base", value)  # From triton.reinterpret.
    if not isinstance(value, torch.Tensor):
        raise CiqError(f"{name} is a {type(value).__name__}, and not a torch tensor")
    if value.is_cpu and torch.cuda.is_initialized() and value.numel():
        raise CiqError(f"{name} is in the host's memory")
    return value


def _size(tensor: torch.Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((size - 1) * stride for size, stride in steps)
    return int((last + 1) * tensor.element_size()) if tensor.numel() else 0
