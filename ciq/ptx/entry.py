"""A kernel's head in PTX: its parameters and its performance directives."""

import math
import re
from dataclasses import dataclass, replace

from ciq.ptx.module import NAME, Item, without_comments

_PARAMETER = re.compile(
    rf"\.param\s+(?:\.align\s+(\d+))?[^,)]*?\.([busf])(\d+)\b[^,)]*?\s({NAME})\s*(?:\[(\d+)\])?\s*[,)]"
)


@dataclass(frozen=True)
class Slot:
    """A kernel parameter. `kind` is u, s, f or b as in PTX, or "bytes" for a struct."""

    name: str
    kind: str
    size: int
    alignment: int


def slots(entry: Item) -> list[Slot]:
    return [
        Slot(name, "bytes" if count else kind, int(bits) // 8 * int(count or 1), int(align or 1))
        for align, kind, bits, name, count in _PARAMETER.findall(without_comments(entry.head))
    ]


def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(rf"\.{name}\s+(\d+(?:\s*,\s*\d+)*)")


def directive(entry: Item, name: str) -> tuple[int, ...] | None:
    """The operands of a directive such as `maxntid`, if the kernel has it."""
    found = _pattern(name).search(without_comments(entry.head))
    return tuple(map(int, found[1].split(","))) if found else None


def with_directive(entry: Item, name: str, values: tuple[int, ...] | None) -> Item:
    """The kernel with a directive set, or removed if `values` is None."""
    head = _pattern(name).sub("", without_comments(entry.head)).rstrip()
    added = f"\n.{name} {', '.join(map(str, values))}" if values else ""
    return replace(entry, head=f"{head}{added}\n")


def thread_bound(entry: Item) -> int | None:
    """The most threads a block that the kernel's own directives allow."""
    bound = directive(entry, "reqntid") or directive(entry, "maxntid")
    return math.prod(bound) if bound else None
