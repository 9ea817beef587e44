"""Finding a kernel that reads addresses from its inputs, and follows them.

As an array of numbers, such a table holds addresses that mean nothing to ciq's launch. An index or
an offset from memory is told from an address by what it is added to.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ciq.measure.reach import Code, place, results
from ciq.ptx.entry import slots
from ciq.ptx.line import Line
from ciq.ptx.module import SYMBOL, Module
from ciq.ptx.origins import CARRIERS, carried, spread

Name = tuple[str, str]
"""A function, and a register in it."""

ArrayAt = Callable[[str, int], str | None]
"""Names the array whose address is at an offset in a parameter of the kernel. It is `OWN` for a
table that ciq fills."""

_WIDE = ("b64", "u64", "s64")
OWN = ""  # The origin of an address that is not that of an input.


class _Flow(NamedTuple):
    """`target` gets the value of `source`, perhaps with the value of `added`."""

    target: Name
    source: Name
    added: Name | None = None


def followed(module: Module, code: Code, array_at: ArrayAt) -> str | None:
    """The input whose contents are used as addresses, if there is one."""
    loads = [(f, i) for f, i in code if i.is_a("ld", "ldu") and i.opcode.words[-1] in _WIDE]
    reads = [
        ((function, name), (function, place(load)[0]))
        for function, load in loads
        if _space(load) in ("global", "const")
        for name in results(load)
    ]
    if not reads:
        return None
    flows = list(_flows(module, code))
    addresses = _spread(dict(_origins(module, code, loads, array_at)), flows, {})
    if ("", "global") in addresses:  # The kernel stores addresses, so it may fill its own table.
        return None
    set_up = {name: {OWN} for name, address in reads if addresses.get(address) == {OWN}}
    addresses = _spread(set_up | addresses, flows, {})
    inputs = ((name, addresses.get(address, set()) - {OWN}) for name, address in reads)
    loaded = _spread({name: tables for name, tables in inputs if tables}, flows, addresses)
    for function, line in code:
        name = _call(line)[0] if line.is_a("call") else place(line)[0]
        if tables := loaded.get((function, name)):
            return min(tables)
    return None


def _space(access: Line) -> str:
    return (*access.opcode.spaces, "global")[0]


def _call(call: Line) -> tuple[str, list[str]]:
    """The function or the register that it calls, and the symbols of its arguments."""
    callee, *rest = call.inputs[call.inputs[0].text.startswith("(") :]
    return callee.text, rest[0].names if rest else []


def _origins(
    module: Module, code: Code, loads: Code, array_at: ArrayAt
) -> Iterator[tuple[Name, set[str]]]:
    """The registers and symbols that hold an address to begin with, and what it is of."""
    variables = {item.name: item.text for item in module.items if item.kind == "variable"}
    for function, line in code:
        for name in variables.keys() & SYMBOL.findall(line.operand_text):
            unset = "=" not in variables[name] and ".shared" not in variables[name]
            yield (function, name), {f"the variable {name}" if unset else OWN}
        on_chip = line.is_a("cvta") and not {"to", "global", "const"} & line.opcode.qualifiers
        if on_chip or (line.is_a("mov") and _is_own(line.inputs[0].text, variables)):
            yield from (((function, name), {OWN}) for name in results(line))
    pointers = {(function, i.inputs[0].text) for function, i in code if i.is_a("cvta")}
    defined = {item.name for item in module.items if item.body}
    opaque = {function for function, i in code if i.is_a("call") and _call(i)[0] not in defined}
    for function, load in loads:
        symbol, offset = place(load)
        # From an array in a struct, or from malloc.
        own = symbol.startswith("%") or (symbol.startswith("retval") and function in opaque)
        for at, name in enumerate(results(load) if _space(load) == "param" else ()):
            if (array := array_at(symbol, offset + 8 * at)) is not None:
                yield (function, name), {array}
            elif own or (function, name) in pointers:  # Or a null pointer.
                yield (function, name), {OWN}


def _is_own(operand: str, variables: Mapping[str, str]) -> bool:
    """Whether it names a parameter, or a variable that a function declares."""
    return operand not in variables and bool(re.fullmatch(r"[A-Za-z_$][\w$]*", operand))


def _flows(module: Module, code: Code) -> Iterator[_Flow]:
    """How 64-bit values move: between registers, through calls, and through each kind of memory."""
    heads = {item.name: [slot.name for slot in slots(item)] for item in module.items if item.body}
    passed: dict[str, list[Name]] = defaultdict(list)
    callee = ""
    for function, line in code:
        if line.is_a("call"):
            callee, given = _call(line)
            own = [symbol for symbol in heads.get(callee, ()) if "retval" not in symbol]
            for outer, inner in zip(given, own, strict=False):
                yield from (_Flow((callee, inner), source) for source in passed[outer])
            passed.clear()
        if line.opcode.words[-1] not in _WIDE and not line.is_a("mad.wide"):
            continue
        targets = [(function, name) for name in results(line)]
        symbol, space = place(line)[0], _space(line)
        if line.is_a("st", "atom"):
            stored = [(function, name) for name in line.inputs[-1].names]
            if space != "param":
                yield from (_Flow(("", space), source) for source in stored)
            elif "retval" in symbol:
                yield from (_Flow((function, "<result>"), source) for source in stored)
            else:
                passed[symbol] += stored
        elif line.is_a("ld") and space in ("shared", "local", "param"):
            source = (callee, "<result>") if symbol.startswith("retval") else (function, symbol)
            yield from (_Flow(r, source if space == "param" else ("", space)) for r in targets)
        elif len(targets) == 1 and line.is_a("add", "or", "and"):
            first, second = ((function, operand.text) for operand in line.inputs)
            yield from (_Flow(targets[0], first, second), _Flow(targets[0], second, first))
        elif len(targets) == 1 and line.is_a(*CARRIERS):
            yield from (_Flow(targets[0], (function, operand.text)) for operand in carried(line))


def _spread(
    start: dict[Name, set[str]], flows: Sequence[_Flow], addresses: Mapping[Name, set[str]]
) -> dict[Name, set[str]]:
    """Carry labels along the flows, but not into a sum with one of `addresses`, nor through
    memory that holds one."""
    onward = defaultdict(list)
    for target, source, added in flows:
        if added not in addresses and (target[0] or target not in addresses):
            onward[source].append(target)
    return spread(start, onward)
