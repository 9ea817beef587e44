"""What an instruction reads and writes. Whatever is not known here is a fence."""

import re
from dataclasses import dataclass

from ciq.ptx.body import Line
from ciq.ptx.module import SYMBOL

# Instructions that only compute their first operand from the others.
_PURE = frozenset(
    """abs add and bfe bfi bfind bmsk brev clz cnot copysign cos cvt cvta div dp2a dp4a ex2 fma fns
    lg2 lop3 mad mad24 max min mma mov movmatrix mul mul24 neg not or popc prmt rcp rem rsqrt sad
    selp set setp shf shl shr sin slct sqrt sub szext tanh testp xor""".split()  # noqa: SIM905
)
_EXCHANGES = frozenset({"shfl", "vote", "redux", "match"})
_SPACES = frozenset({"global", "shared", "local", "const", "param"})
_WRITABLE = frozenset({"global", "shared", "local"})
ORDERED = frozenset({"volatile", "relaxed", "acquire", "release", "mmio", "cv", "async", "bulk"})
"""Qualifiers that make an access more than a plain one."""

# Special registers that change by themselves.
_CHANGING = re.compile(r"%(clock|globaltimer|pm\d|smid|warpid|nsmid|nwarpid|envreg)")
_FIRST_OPERAND = re.compile(r"\s*(\{[^}]*\}[^,]*|[^,]*)")


@dataclass(frozen=True)
class Effects:
    """Registers, and pseudo-registers for each memory space, such as `<global>`."""

    reads: frozenset[str]
    writes: frozenset[str]
    loads: frozenset[str] = frozenset()

    def __or__(self, other: "Effects") -> "Effects":
        return Effects(
            self.reads | other.reads, self.writes | other.writes, self.loads | other.loads
        )


def effects(line: Line) -> Effects | None:
    """The effects of a line, or None if it is a fence."""
    operation, *rest = line.opcode.split(".")
    qualifiers = {qualifier.partition("::")[0] for qualifier in rest}
    if operation == "wmma" and rest:
        operation = {"load": "ld", "store": "st", "mma": "mma"}.get(rest[0], "")
    if "cc" in qualifiers or qualifiers & ORDERED or _CHANGING.search(line.operands):
        return None
    spaces = frozenset(f"<{space}>" for space in qualifiers & _SPACES or _WRITABLE)
    used = frozenset(SYMBOL.findall(f"{line.guard} {line.operands}"))
    if operation == "st" and "param" not in qualifiers:
        return Effects(used, spaces)
    first = _FIRST_OPERAND.match(line.operands)
    assert first is not None
    written = frozenset(SYMBOL.findall(first[1]))
    if operation in ("ld", "ldmatrix"):
        return Effects(used | spaces, written, spaces)
    if operation in _EXCHANGES:  # Threads pair these up by their order, and may wait in them.
        return Effects(used, written | {"<warp>", *(f"<{space}>" for space in _WRITABLE)})
    return Effects(used, written) if operation in _PURE else None
