"""The numbers and pointers that a workload's launches pass, by the names that its source uses."""

from collections.abc import Iterator, Sequence

import numpy as np

from ciq.controls.family import Argument
from ciq.measure.arguments import Arguments, Signature
from ciq.measure.tensor_maps import MAP_BYTES
from ciq.toolchain.layout import Kind, Member

_KINDS: dict[str, Kind] = {"b": "bool", "i": "signed", "u": "unsigned", "f": "float"}
_MOST = 256  # A struct can hold a long table.


def passed(signature: Signature, launches: Iterator[Arguments]) -> list[Argument]:
    """Only one launch's arrays need be in memory at a time."""
    columns = zip(*(list(_leaves(signature, each)) for each in launches), strict=True)
    found = []
    for column in columns:
        position, member, kind, _ = column[0]
        if kind and all(other[2] == kind for other in column):
            values = tuple(value for *_, value in column)
            found.append(Argument(member.path, kind, position, member.offset, values))
    return found[:_MOST]


def _leaves(signature: Signature, given: Arguments) -> Iterator[tuple[int, Member, str, object]]:
    arrays = {place for buffer in given.buffers for place in buffer.places}
    for position, layout in enumerate(signature.layouts or _guessed(signature, given)):
        maps = [offset for at, offset in given.maps if at == position]
        for leaf in layout.leaves():
            if any(0 <= leaf.offset - first < MAP_BYTES for first in maps):
                yield position, leaf, "", None  # It differs with the array's address.
                continue
            data = given.packed[position][leaf.offset : leaf.offset + leaf.size]
            number = int.from_bytes(data, "little", signed=leaf.kind in ("signed", "enum"))
            if leaf.kind == "pointer":
                known = (position, leaf.offset) in arrays or not number
                offset = number if (position, leaf.offset) in arrays else None
                yield position, leaf, "pointer" * known, offset
            elif leaf.kind == "float" and leaf.size > 2:
                yield position, leaf, "float", np.frombuffer(data, f"f{leaf.size}").item()
            else:
                whole = leaf.kind in ("signed", "unsigned", "bool", "enum") and leaf.size <= 8
                yield (
                    position,
                    leaf,
                    "integer" * whole,
                    bool(number) if leaf.kind == "bool" else number,
                )


def _guessed(signature: Signature, given: Arguments) -> Sequence[Member]:
    """Without structs, the values tell the kinds of the parameters, and spare a debug build."""
    members = []
    for name, slot, value in zip(signature.names, signature.slots, given.values, strict=True):
        kind: Kind = "bits"
        if slot.kind != "bytes":
            scalar = not isinstance(value, tuple | None) and np.ndim(value) == 0
            kind = _KINDS.get(np.asarray(value).dtype.kind, "bits") if scalar else "pointer"
            kind = "unsigned" if kind == "signed" and value >= 0 else kind
        members.append(Member(name, 0, slot.size, "float" if slot.kind == "f" else kind))
    return members
