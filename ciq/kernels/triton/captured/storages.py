"""Which tensors of a launch may share memory. Importing it needs neither Triton nor torch.

A kernel may reach past the tensor that it is given, so each counts with all of its storage.
"""

from collections.abc import Iterable, Sequence
from typing import Any

Span = tuple[int, int]

ANYWHERE: Span = 0, 1 << 64


def span(value: Any) -> Span:
    """What is neither a tensor nor None, such as a descriptor or a tuple, may be anywhere."""
    try:
        storage = value.untyped_storage()
        return (start := storage.data_ptr()), start + storage.nbytes()
    except (AttributeError, RuntimeError):
        return (0, 0) if value is None else ANYWHERE


def are_apart(read: Iterable[Span], written: Sequence[Span]) -> bool:
    for start, end in read:
        for other_start, other_end in written:
            if start < other_end and other_start < end:
                return False
    return True
