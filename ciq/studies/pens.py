"""Each algorithm's colour, dashes and marker. The markers alone tell them apart in grey."""

import itertools
import zlib
from collections.abc import Iterable
from typing import Any

_SOLID, _DASHED, _DOTTED, _MIXED = "-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5))
_NAMED: dict[str, tuple[Any, ...]] = {
    "surrogate": ("#0072b2", _SOLID, "o", True),
    "nsga2": ("#d55e00", _DASHED, "s", True),
    "random": ("#777777", _DOTTED, "x", True),
    "ga": ("#009e73", _MIXED, "^", True),
    "tpe": ("#cc79a7", _SOLID, "D", False),
    "nsga3": ("#e69f00", _DASHED, "v", False),
    "smsemoa": ("#56b4e9", _MIXED, "+", True),
}
_OTHERS = (
    ("#000000", _SOLID, "*", True),
    ("#882255", _DASHED, "o", False),
    ("#999933", _SOLID, "s", False),
    ("#332288", _MIXED, "D", True),
    ("#8c510a", _DOTTED, "^", False),
    ("#117733", _SOLID, "v", True),
    ("#aa44dd", _DASHED, "P", True),
    ("#ee3377", _DOTTED, ">", True),
    ("#44aa99", _DASHED, "<", False),
    ("#445566", _MIXED, "p", False),
    ("#bb0000", _SOLID, "X", False),
)


def pens(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A pen goes by its name, whatever the order, so that a paper's figures agree.

    Of two names that draw one pen, the later in the alphabet takes the next that is free.
    """
    names = list(names)
    found = {name: _NAMED[name] for name in names if name in _NAMED}
    for name in sorted(set(names) - set(found)):
        start = zlib.crc32(name.encode(errors="replace")) % len(_OTHERS)
        every = [*_OTHERS[start:], *_OTHERS[:start], *_NAMED.values()]
        mixed = ((*a[:2], *b[2:]) for a, b in itertools.product(every, repeat=2))
        free = (pen for pen in itertools.chain(every, mixed) if pen not in found.values())
        found[name] = next(free, every[0])
    return {name: _settings(*found[name]) for name in names}


def _settings(colour: str, dashes: Any, marker: str, filled: bool) -> dict[str, Any]:
    return {
        "color": colour,
        "linestyle": dashes,
        "marker": marker,
        "markersize": 6 if marker in "*+" else 3.6 if marker in "Ds" else 4.3,
        "markerfacecolor": colour if filled else "white",
        "markeredgewidth": 1.0 if marker in "x+" else 0.7 if not filled else 0.3,
    }
