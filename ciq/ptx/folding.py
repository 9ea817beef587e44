"""Putting constants in the place of a kernel's parameters and sizes, behind a guard.

It serves where the source cannot name them: in a lambda's captures, in private members, and where
there is no source. The front end learns nothing from it, but ptxas does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ciq.ptx import body
from ciq.ptx.entry import Slot, slots
from ciq.ptx.guard import MISS
from ciq.ptx.line import Line
from ciq.ptx.module import NAME, Item

Known = Mapping[int, Mapping[int, int]]
"""Bytes, by the position of their parameter and their offset in it."""

_ADDRESS = re.compile(rf"\[\s*({NAME})\s*(?:\+\s*(\d+)\s*)?\]")
_TYPE = re.compile(r"([busf])(8|16|32|64)")
_NUMBERED = re.compile(r"\.reg\s+\.[busf](16|32|64)\s+(%\w+)<\d+>\s*;")


class Load(NamedTuple):
    """One value that an instruction reads from a parameter."""

    register: str
    position: int
    offset: int
    size: int
    signed: bool


def loads(entry: Item) -> list[Load]:
    lines = body.parse(entry.body)
    positions = _positions(entry, lines)
    return [load for line in lines for load in _loads(line, positions)]


def folded(entry: Item, known: Known, sizes: Mapping[str, int], guarded: bool) -> Item:
    """`sizes` has values of special registers, such as `%nctaid.x`."""
    lines = body.parse(entry.body)
    positions = _positions(entry, lines)
    widths = {prefix: int(bits) for bits, prefix in _NUMBERED.findall(entry.body)}
    changed = []
    for line in lines:
        if line.is_a("mov.u32", "mov.b32") and (size := sizes.get(line.inputs[0].text)):
            line = Line("instruction", f"{line.guard}mov.u32 {line.results[0].text}, {size};")
        changed.append(line)
        for load in _loads(line, positions):  # ptxas drops a load that is overwritten.
            width = widths.get(load.register.rstrip("0123456789"))
            data = [known.get(load.position, {}).get(load.offset + at) for at in range(load.size)]
            if width and None not in data:
                number = int.from_bytes(bytes(b or 0 for b in data), "little", signed=load.signed)
                text = f"{line.guard}mov.b{width} {load.register}, {number % 2**width:#x};"
                changed.append(Line("instruction", text))
    tests = [*_tests(slots(entry), known, sizes)] if guarded else []
    return replace(entry, body=body.emit([*(Line("directive", test) for test in tests), *changed]))


def _positions(entry: Item, lines: Sequence[Line]) -> dict[str, int]:
    """Of the parameters by symbol, and by each register that only ever holds one's address."""
    positions = {slot.name: at for at, slot in enumerate(slots(entry))}
    definitions = Counter(name for line in lines for name in line.defines)
    held = {
        line.results[0].text: positions[line.inputs[0].text]
        for line in lines
        if line.is_a("mov") and line.inputs[0].text in positions and not line.guard
    }
    return positions | {name: at for name, at in held.items() if definitions[name] == 1}


def _loads(line: Line, positions: Mapping[str, int]) -> Iterator[Load]:
    if not line.is_a("ld.param"):
        return
    place, kind = _ADDRESS.search(line.operand_text), _TYPE.fullmatch(line.opcode.words[-1])
    if place and kind and place[1] in positions:
        size, start = int(kind[2]) // 8, int(place[2] or 0)
        registers = line.results[0].text.strip("{}").split(",")
        for lane, register in enumerate(map(str.strip, registers)):
            yield Load(register, positions[place[1]], start + lane * size, size, kind[1] == "s")


def _tests(parameters: Sequence[Slot], known: Known, sizes: Mapping[str, int]) -> Iterator[str]:
    """One block of PTX, with a single branch."""
    steps = [
        f"mov.u32 got, {name}; setp.ne.or.u32 miss, got, {n}, miss;" for name, n in sizes.items()
    ]
    for position, data in known.items():
        slot, left = parameters[position], dict(data)
        alignment = slot.alignment if slot.kind == "bytes" else slot.size
        while left:
            start = min(left)
            size = next(
                n
                for n in (4, 2, 1)
                if n <= alignment and not start % n and all(start + at in left for at in range(n))
            )
            value = int.from_bytes(bytes(left.pop(start + at) for at in range(size)), "little")
            load = f"ld.param.u{8 * size} got, [{slot.name}+{start}];"
            steps.append(f"{load} setp.ne.or.u32 miss, got, {value}, miss;")
    if steps:
        opening = "{ .reg .b32 got; .reg .pred miss; setp.ne.u32 miss, 0, 0;"
        yield "\n  ".join([opening, *steps, f"@miss {MISS} }}"])
