"""What a build's PTX alone can show. It is read with none of ciq's code."""

import re
from collections import Counter
from collections.abc import Iterator

from .features import LINE_MARK

# A function that got a hint is called through a private copy, whose name has a suffix.
_NOISE = re.compile(r"//.*|^\s*\.(loc|file)\s.*|\$ciq[0-9a-f]+", re.M)
_BODY = re.compile(r"\.entry k\(.*?\{(.*?)\n\}\s*(?=\n\.|\Z)", re.S)
_STATEMENT = re.compile(r"([\w$]+):(?!:)|(@!?[%\w]+\s+)?(\.?[a-z][\w.:]*)\s*([^;]*);")
_HINT = re.compile(r"\.(cg|cs|wt|L[12]::\w+)\b")
_NAME = re.compile(r"%?[A-Za-z_][\w$]*")
_FIRST = re.compile(r"\{[^}]*\}|[^,]*")
_EFFECT = re.compile(
    r"\b(?:(bar)(?:rier)?\.(?:cta\.)?(sync|red)|(?:atom|red)\.[\w.:]*?\b(add|max|min|xor)"
    r"|(ld|st)\.(volatile)|(st)\.(?!param|local|volatile)|(shfl|vote)\.sync)"
)
_SPACES = ("global", "shared", "local")
_FENCES = ("bar", "barrier", "atom", "red", "call", "membar", "fence")


def lost(default: str, tuned: str, no_alias: bool) -> str | None:
    """What any build must keep: each kind of side effect, line numbers, and coherent loads."""
    if missing := side_effects(default) - side_effects(tuned):
        return f"the PTX has lost its {', '.join(sorted(missing))}"
    if missing := line_marks(default) - line_marks(tuned):
        return f"the PTX has lost the line number {min(missing)}"
    # A body that was rewritten has lost the comments that tell the author's `.nc` from the others.
    had_nc = _has_own_nc(default) if _marks_nc(tuned) else ".nc." in default
    if not no_alias and _has_own_nc(tuned) and not had_nc:
        return "the PTX has gained ld.global.nc, with no promise"
    return None


def rewired(before: str, after: str) -> str | None:
    """What a late control must keep: each instruction, and the values that it sees."""
    old, new = Counter(dataflow(before)), Counter(dataflow(after))
    if changed := new - old or old - new:
        return f"`{next(iter(changed))[0]}` is new, is lost or sees other values"
    return None


def side_effects(ptx: str) -> set[str]:
    return {".".join(filter(None, words)) for words in _EFFECT.findall(_NOISE.sub("", ptx))}


def line_marks(ptx: str) -> set[str]:
    numbers = map(int, re.findall(r"\b\d{7}\b", _NOISE.sub("", ptx)))
    return {str(number - LINE_MARK) for number in numbers if 0 < number - LINE_MARK < 1000}


def dataflow(ptx: str) -> Iterator[tuple[str, int]]:
    """Each instruction of the kernel, with a hash of all that reaches it within its basic block."""
    body = _BODY.search(_NOISE.sub("", ptx))
    assert body, "the PTX has no kernel k"
    block = 0
    values: dict[str, int] = {}
    for label, guard, opcode, operands in _STATEMENT.findall(body[1]):
        operation, *qualifiers = opcode.split(".")
        if label or operation in ("bra", "ret"):
            live = frozenset(item for item in values.items() if item[0][0] in "%<")
            yield label or f"{guard}{opcode} {operands}", hash((block, live))
            block, values = block + 1, {}
        elif operation:
            fence = operation in _FENCES or "volatile" in qualifiers
            spaces = [s for s in (*_SPACES, "const", "param") if s in qualifiers and not fence]
            touched = [f"<{space}>" for space in spaces or _SPACES]
            first = _FIRST.findall(operands)[0]
            has_result = "[" not in first and operation != "call"
            writes = _NAME.findall(first) if has_result else []
            reads = _NAME.findall(guard + operands[len(first) * (has_result and not guard) :])
            reads += touched if fence or operation in ("ld", "st") else []
            writes += touched if fence or operation == "st" else []
            text = " ".join(f"{guard}{_HINT.sub('', opcode)} {operands}".split())
            value = hash((block, text, *(values.get(name, 0) for name in reads)))
            values |= dict.fromkeys(writes, value)
            yield text, value


def _marks_nc(ptx: str) -> bool:
    return any(".nc." in asm for asm in re.findall(r"begin inline asm.*?end inline", ptx, re.S))


def _has_own_nc(ptx: str) -> bool:
    """`__ldg` is inline PTX, and its `.nc` is the author's."""
    return ".nc." in re.sub(r"begin inline asm.*?end inline asm", "", ptx, flags=re.S)
