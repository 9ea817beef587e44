"""What a saved launch does with each piece of its memory, and how its results are compared."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ciq.capture.format import SavedLaunch
from ciq.ptx.traffic import INTEGER, Access, Origin

Key = int | str
"""An allocation's address, or a variable's symbol."""


@dataclass(frozen=True)
class Output:
    """`kind` is a floating-point type, or empty if results must be equal bit for bit."""

    label: str
    is_read: bool
    kind: str


@dataclass(frozen=True)
class Pointer:
    """As the source declares it. `kind` is the floating-point type that it points to, if any."""

    path: str
    kind: str


def outputs(
    launch: SavedLaunch,
    parameters: Sequence[bytes],
    accesses: Iterable[Access],
    declared: Mapping[Origin, Pointer],
) -> dict[Key, Output]:
    """Whatever the launch changed, and what the kernel is seen to store to: it may have stored the
    values that were there, and another rounding would not.

    An access whose pointer cannot be traced counts for all memory.
    """
    starts = [memory.address for memory in launch.buffers]

    def key_of(origin: Origin) -> Key | None:
        if isinstance(origin, str):
            return origin if origin in launch.variables else None
        address = int.from_bytes(parameters[origin[0]][origin[1] :][:8], "little")
        memory = launch.buffers[bisect(starts, address) - 1] if starts else None
        return memory.address if memory and 0 <= address - memory.address < memory.size else None

    by_key: dict[Key | None, list[Access]] = defaultdict(list)
    for access in set(accesses):
        if access.origins and all(_is_null(origin, parameters) for origin in access.origins):
            continue
        for key in {*map(key_of, access.origins)} - {None} or {None}:
            by_key[key].append(access)
    pointers: dict[Key | None, list[Pointer]] = defaultdict(list)
    for origin, pointer in declared.items():
        pointers[key_of(origin)].append(pointer)

    found = {}
    for key, memory in launch.memories.items():
        if memory.is_output or any(access.writes for access in by_key[key]):
            seen, named = by_key[key] + by_key[None], pointers[key]
            kinds = set[str]().union(*(access.stored for access in seen))
            kinds = kinds or {pointer.kind for pointer in named}
            label = named[0].path if named else label_of(key)
            kind = min(kinds) if len(kinds) == 1 and INTEGER not in kinds else ""
            found[key] = Output(label, any(access.reads for access in seen), kind)
    if not found:  # It must leave all as it is, and the checks need an output to look at.
        key = min(launch.memories, key=lambda key: launch.memories[key].size)
        found[key] = Output(label_of(key), True, "")
    return found


def label_of(key: Key) -> str:
    return f"the variable {key}" if isinstance(key, str) else f"the allocation at {key:#x}"


def _is_null(origin: Origin, parameters: Sequence[bytes]) -> bool:
    return not isinstance(origin, str) and not any(parameters[origin[0]][origin[1] :][:8])
