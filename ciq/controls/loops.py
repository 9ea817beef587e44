"""The loops family: an unroll factor for each loop of the source."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ciq.controls.keys import by_site
from ciq.controls.sites import Sites, heat
from ciq.core.space import Config, Control, option
from ciq.source.outline import Outline
from ciq.source.text import Edit

KIND = "unroll"
FULL = "full"

_FACTORS = (1, 2, 4, 8, 16, 32)
_SHORT = 256  # Loops of up to this many trips may be unrolled fully.
_FLATTENED = 0.25  # The weight of a loop that the compiler unrolls fully of its own accord.


def valid(value: Any) -> bool:
    return value == FULL or (type(value) is int and 1 <= value <= 1024)


def discover(sites: Sites, called: Sequence[Sites] = ()) -> list[Control]:
    """A control for each loop that left an instruction in the kernel, and can take a pragma.

    `called` are the functions that the compiler has not inlined.
    """
    outline = sites.outline
    if outline is None:
        return []
    work: Counter[str] = Counter()
    kept: set[str] = set()
    for function in (sites, *called):
        kept.update(function.loop_sites)
        for line, frequency in zip(function.lines, function.frequencies, strict=True):
            for key in function.source_loops(line):
                work[key] += int(frequency)
    weights = heat(work)
    controls = []
    for loop in outline.statements:
        if loop.key not in work or loop.runs_once or outline.unroll_pragmas(loop) is None:
            continue
        trips = outline.trip_count(loop)
        # Where the compiler has kept a loop, it may not know the count that the source suggests.
        most = (2 * trips if loop.key in kept else max(trips - 1, 1)) if trips else max(_FACTORS)
        values: list[Any] = [factor for factor in _FACTORS if factor <= most]
        if trips and 64 < trips <= _SHORT:
            values.append(64)
        if (trips and trips <= _SHORT) or (not trips and loop.key not in kept):
            values.append(FULL)
        weight = weights[loop.key] * (1 if loop.key in kept else _FLATTENED)
        controls.append(
            option(f"{KIND}@{loop.label}", values, "loops", weight, f"{KIND}@{loop.key}")
        )
    return controls


def edits(config: Config, outline: Outline) -> list[Edit]:
    """Put a pragma before each loop that is set, in the place of its own.

    With the user's macros as parameters, a loop may be absent from this build. It is passed over.
    """
    found = []
    for site, factor in by_site(config, KIND).items():
        loop = outline.by_key.get(site)
        if loop is None or not loop.is_loop or (pragmas := outline.unroll_pragmas(loop)) is None:
            continue
        text, at = loop.text, loop.node.start_byte
        for old in pragmas:
            blank = "\n" * text.data.count(b"\n", old.start, old.end)
            found.append(Edit(text.name, old.start, 1, old.end, blank))
        pragma = "#pragma unroll" + ("" if factor == FULL else f" {factor}")
        found.append(Edit(text.name, at, 1, at, f"\n{pragma}\n#line {text.locate(at)[1]}\n"))
    return found
