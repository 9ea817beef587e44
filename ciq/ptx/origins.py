"""Which kernel parameter an address comes from."""

import re
from collections.abc import Sequence

from ciq.ptx.body import Line
from ciq.ptx.module import SYMBOL

_ADDRESS = re.compile(r"\[\s*([^\]\s+]+)")
_WIDE = (".u64", ".s64", ".b64")
# The operands through which a pointer passes into the result.
_CARRIERS = {
    "mov": slice(1, 2),
    "cvta": slice(1, 2),
    "add": slice(1, 3),
    "sub": slice(1, 2),
    "and": slice(1, 2),
    "selp": slice(1, 3),
    "mad": slice(3, 4),
}


def address(line: Line) -> str:
    """The register or the symbol in an access's brackets; for a copy, that of its source."""
    found = _ADDRESS.findall(line.operands)
    return found[-1] if found else ""


def origins(lines: Sequence[Line], parameters: Sequence[str]) -> dict[str, int]:
    """For each register that derives from exactly one of the named parameters, its position."""
    sources: dict[str, set[int]] = {}
    users: dict[str, list[str]] = {}
    for line in lines:
        operation = line.opcode.partition(".")[0]
        if not (line.opcode.endswith(_WIDE) or line.opcode.startswith("mad.wide")):
            continue
        operands = [operand.strip() for operand in line.operands.split(",")]
        if line.opcode.startswith("ld.param") and address(line) in parameters:
            sources.setdefault(operands[0], set()).add(parameters.index(address(line)))
        elif operation in _CARRIERS:
            for operand in operands[_CARRIERS[operation]]:
                if SYMBOL.fullmatch(operand):
                    users.setdefault(operand, []).append(operands[0])
    waiting = list(sources)
    while waiting:
        register = waiting.pop()
        for user in users.get(register, ()):
            if not sources[register] <= sources.setdefault(user, set()):
                sources[user] |= sources[register]
                waiting.append(user)
    return {register: min(found) for register, found in sources.items() if len(found) == 1}
