"""What all of a program's launches passed to a kernel, and the host's guards for those facts."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from ciq.capture.format import Parameter
from ciq.capture.outputs import Pointer
from ciq.controls import launch, unnamed
from ciq.controls.family import Argument
from ciq.core.space import Config
from ciq.measure.addresses import Span
from ciq.ptx.traffic import Origin
from ciq.toolchain.layout import Member

_MOST = 256  # A struct can hold a long table.
_ALIGNMENT = 256  # Of an allocation.
_MAPPED = range(0x5500 << 32, 1 << 47)  # Where Linux puts a program, its heap and its mappings.
_CLOSURE = re.compile(r"_Z\w*Ul\w*")
_POINTEES = {
    "float32": "float float2 float4",
    "float64": "double double2",
    "float16": "half __half half2 __half2",
    "bfloat16": "nv_bfloat16 __nv_bfloat16 nv_bfloat162 __nv_bfloat162",
}
_KINDS = {name: kind for kind, names in _POINTEES.items() for name in names.split()}


def passed(parameters: Sequence[Parameter], layouts: Sequence[Member]) -> list[Argument]:
    """The capture has each parameter's first value, and the bits that ever differed. So one that
    varied stands here with two values, which share the low bits that all had."""
    found = []
    for position, leaf in _named(layouts):
        first, varied = (_bits(text, leaf) for text in _texts(parameters[position]))
        both = (first, first ^ (varied & -varied)) if varied else (first,)
        values: tuple[object, ...]
        if leaf.kind == "pointer":
            kind, values = "pointer", tuple(each % _ALIGNMENT if first else None for each in both)
            values = (*values, 1) if varied and not first else values
        elif leaf.kind == "float" and leaf.size in (4, 8) and not varied:
            data = first.to_bytes(leaf.size, "little")
            kind, values = "float", (np.frombuffer(data, f"f{leaf.size}").item(),)
        elif leaf.kind in ("signed", "unsigned", "bool", "enum") and leaf.size <= 8:
            kind, values = "integer", tuple(_integer(each, leaf) for each in both)
        else:
            continue
        found.append(Argument(leaf.path, kind, position, leaf.offset, values))
    return found[:_MOST]


def unnamed_bytes(
    parameters: Sequence[Parameter], layouts: Sequence[Member], allocations: Sequence[Span]
) -> dict[int, dict[int, int]]:
    """Those that never varied, and that `passed` lacks. Addresses are left out, since the next run
    of the program has others."""
    named = {
        (position, leaf.offset + at)
        for position, leaf in _named(layouts)
        for at in range(leaf.size)
    }
    found: dict[int, dict[int, int]] = {}
    for position, parameter in enumerate(parameters):
        first, varied = map(bytes.fromhex, _texts(parameter))
        for start in range(0, len(first), 8):
            word = int.from_bytes(first[start : start + 8], "little")
            if word in _MAPPED or any(0 <= word - at <= size for at, size in allocations):
                continue
            for at in range(start, min(start + 8, len(first))):
                if not varied[at] and (position, at) not in named:
                    found.setdefault(position, {})[at] = first[at]
    return found


def pointers(layouts: Sequence[Member]) -> dict[Origin, Pointer]:
    return {
        (position, leaf.offset): Pointer(leaf.path, _KINDS.get(leaf.type, ""))
        for position, leaf in _leaves(layouts)
        if leaf.kind == "pointer"
    }


def masks(
    config: Config, parameters: Sequence[Parameter], layouts: Sequence[Member]
) -> dict[int, tuple[int, int]]:
    """For bytes of the parameters, by offset, a mask and the value that it must leave.

    They are the bits on which the kernel's own guard depends, as the saved launches had them.
    Those passed that guard, so every launch that passes these does.
    """
    found = {
        parameters[position].offset + at: (0xFF, byte)
        for position, data in unnamed.known_bytes(config).items()
        for at, byte in data.items()
    }
    for position, leaf in _leaves(layouts):
        parameter = parameters[position]
        first, mask = _bits(parameter.first, leaf), 0
        for kind in (launch.VALUE, launch.FLOAT, launch.NULL, launch.ALIGN):
            if (key := f"{kind}@{leaf.path}") in config:
                mask |= launch.tested_bits(kind, config[key], first)
        for at in range(leaf.size):
            if byte := mask >> 8 * at & 0xFF:
                offset = parameter.offset + leaf.offset + at
                byte |= found.get(offset, (0, 0))[0]
                found[offset] = byte, first >> 8 * at & byte
    return found


def _leaves(layouts: Sequence[Member]) -> Iterator[tuple[int, Member]]:
    return ((at, leaf) for at, layout in enumerate(layouts) for leaf in layout.leaves())


def _named(layouts: Sequence[Member]) -> Iterator[tuple[int, Member]]:
    """The source cannot name a lambda's captures."""

    def within(member: Member) -> Iterator[Member]:
        if not member.parts:
            yield from member.leaves()
        elif not _CLOSURE.fullmatch(member.type):
            yield from (leaf for part in member.parts for leaf in within(part))

    return ((at, leaf) for at, layout in enumerate(layouts) for leaf in within(layout))


def _texts(parameter: Parameter) -> tuple[str, str]:
    return parameter.first, parameter.varied


def _bits(text: str, leaf: Member) -> int:
    return int.from_bytes(bytes.fromhex(text)[leaf.offset :][: leaf.size], "little")


def _integer(bits: int, leaf: Member) -> int:
    if leaf.kind == "bool":
        return bool(bits)
    return int.from_bytes(bits.to_bytes(leaf.size), signed=leaf.kind != "unsigned")
