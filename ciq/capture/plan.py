"""A swap's file, which the preloaded library follows (swap.h)."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ciq.capture.format import Dimensions
from ciq.core.architectures import capability

SUFFIX = ".swap"

_VERSION = 1


@dataclass(frozen=True)
class Guards:
    """What a launch must be like for a replacement to be right."""

    masks: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """For bytes of the parameters, by offset, a mask and the value that it must leave."""
    grid: Dimensions | None = None
    block: Dimensions | None = None
    shared_bytes: int | None = None


@dataclass(frozen=True)
class Swap:
    name: str
    """The kernel's symbol, in both the original and the replacement."""
    original: bytes
    """Its module's image, from a capture. The program's must equal it, byte for byte."""
    arch: str
    replacement: bytes
    """A cubin."""
    guards: Guards = Guards()
    constants: Sequence[str] = ()
    """The `__constant__` variables that it reads. It may use no other variable."""


def encode(swap: Swap) -> bytes:
    guards = swap.guards
    names = b"".join(name.encode() + b"\0" for name in (swap.name, *swap.constants))
    shape = [*(guards.grid or [None] * 3), *(guards.block or [None] * 3), guards.shared_bytes]
    tests = [struct.pack("=HBB", offset, *test) for offset, test in sorted(guards.masks.items())]
    header = struct.pack(
        "=8s4I2Q14I",
        *(b"ciq-swap", _VERSION, capability(swap.arch), len(tests), len(names)),
        *(len(swap.original), len(swap.replacement)),
        *(number or 0 for number in shape),
        *(number is not None for number in shape),
    )
    parts = (header, b"".join(tests), names, swap.original, swap.replacement)
    return b"".join(part + bytes(-len(part) % 16) for part in parts)
