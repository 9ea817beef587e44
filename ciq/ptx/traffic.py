"""Which pointers a kernel reads and writes global memory through, and what types it stores."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ciq.ptx import body
from ciq.ptx.entry import slots
from ciq.ptx.line import Line
from ciq.ptx.module import Module
from ciq.ptx.opcodes import Trait
from ciq.ptx.origins import CARRIERS, carried, spread

Origin = tuple[int, int] | str
"""The position of a parameter and an offset in it, or the symbol of a variable."""

INTEGER = "integer"

_PRIVATE = "<private>"  # A generic address of shared, local or constant memory, or of a parameter.
_FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_TYPE = re.compile(r"(b?f\d+|[bus]\d+|e\dm\d)(?:x2)?")
_OFFSET = re.compile(r"\+\s*(\d+)\s*\]")
_MOVES = ("mov", "selp", "shfl", "prmt")


@dataclass(frozen=True)
class Access:
    """`origins` may hold numbers that were added to the pointer. `stored` has NumPy's names of
    floating-point types, or INTEGER. It is empty for constants and for copied bits."""

    origins: frozenset[Origin]
    reads: bool
    writes: bool
    stored: frozenset[str]


def accesses(module: Module, entry: str) -> Iterator[Access]:
    """Those of the kernel and of what it calls. A pointer's way into a call is not followed."""
    reached = module.reached_from(entry)
    variables = {i.name for i in reached if i.kind == "variable" and ".global" in i.directives}
    for function in (item for item in reached if item.body):
        lines = [line for line in body.parse(function.body) if line.kind == "instruction"]
        parameters = [slot.name for slot in slots(function)] if function.name == entry else []
        origins, types = _origins(lines, parameters, variables), _types(lines)
        for line in (line for line in lines if not line.is_a(Trait.NO_DATA)):
            spaces = line.opcode.spaces or ["global"]
            for at, (space, address) in enumerate(zip(spaces, line.addresses, strict=False)):
                is_tensor = "tensor" in line.opcode.qualifiers
                found = frozenset(() if is_tensor else origins.get(address, ()))
                if space != "global" or _PRIVATE in found:
                    continue
                writes = not (at or line.is_a(Trait.LOAD, "ldu"))
                reads = not writes or line.is_a("atom", "red", "cp.reduce")
                yield Access(
                    found, reads, writes, frozenset(_stored(line, types) if writes else ())
                )


def _origins(
    lines: Sequence[Line], parameters: Sequence[str], variables: set[str]
) -> dict[str, set[Origin]]:
    positions = {name: at for at, name in enumerate(parameters)}
    for line in lines:  # A struct is often read through a register that holds its address.
        if line.is_a("mov") and line.inputs[0].text in parameters:
            positions[line.results[0].text] = positions[line.inputs[0].text]
    sources: dict[str, set[Origin]] = defaultdict(set, {name: {name} for name in variables})
    sources["%SP"] = {_PRIVATE}
    users: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        if not (line.opcode.words[-1].endswith("64") or line.is_a("mad.wide")):
            continue
        results = [name for result in line.results for name in result.names]
        if line.is_a("ld.param") and line.addresses[0] in positions:
            offset = int(found[1]) if (found := _OFFSET.search(line.operand_text)) else 0
            for lane, name in enumerate(results):
                sources[name].add((positions[line.addresses[0]], offset + 8 * lane))
        elif line.is_a("cvta") and line.opcode.spaces != ("global",):
            sources[results[0]].add(_PRIVATE)
        elif line.is_a(*CARRIERS):
            for name in (name for operand in carried(line) for name in operand.names):
                users[name] += results
    return spread(sources, users)


def _type_of(line: Line) -> str:
    """That of its result, or of what it stores. Nothing for an instruction without a type."""
    first = next(filter(None, map(_TYPE.fullmatch, line.opcode.words)), None)
    return _FLOATS.get(first[1], INTEGER) if first else ""


def _types(lines: Sequence[Line]) -> dict[str, set[str]]:
    """The types of the arithmetic that each register may have its bits from."""
    made: dict[str, set[str]] = defaultdict(set)
    users: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        kind = _type_of(line)
        if kind == INTEGER and line.is_a(*_MOVES):
            for operand in line.inputs[: 1 if line.is_a("shfl") else 2]:
                for name in operand.names:
                    users[name] += line.defines
        elif kind and not (kind == INTEGER and line.is_a(Trait.LOAD, "atom")):
            for name in line.defines:
                made[name].add(kind)
    return spread(made, users)


def _stored(line: Line, types: dict[str, set[str]]) -> set[str]:
    kind = _type_of(line)
    if kind == INTEGER and (line.is_a("st") or line.opcode.qualifiers & {"cas", "exch"}):
        values = (name for each in line.inputs if not each.is_address for name in each.names)
        return set().union(*(types.get(name, ()) for name in values))
    return {kind} - {""}
