"""The launch family's part for Triton: integer arguments as constants, or as known multiples.

The kernel has no test of its own. Whoever launches it must first ask `unmet`, on the host.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ciq.controls.family import Code
from ciq.controls.keys import by_site
from ciq.core.space import Config
from ciq.ptx.entry import slots
from ciq.source.triton import TritonEdits

VALUE = "value"
MULTIPLE = "multiple of "

_LARGEST_MULTIPLE = 1024


def facts(code: Code) -> dict[str, list[Any]]:
    """The values of a control for each integer that the kernel reads, by key."""
    assert code.triton is not None
    found, names = {}, [slot.name for slot in slots(code.entry)]
    for each in code.triton.integers:
        common = math.gcd(*each.values) if any(each.values) else 1
        power = min(common & -common, _LARGEST_MULTIPLE)
        values: list[Any] = [each.values[0]] * (len({*each.values}) == 1)
        values += [f"{MULTIPLE}{power}"] * (power > each.known)
        if values and f"[{names[each.slot]}]" in code.entry.body:
            found[f"{VALUE}@{each.name}"] = values
    return found


def edited(config: Config, edits: TritonEdits) -> TritonEdits:
    known = dict(sorted(by_site(config, VALUE).items()))
    multiples = {name: _divisor(fact) for name, fact in known.items() if isinstance(fact, str)}
    values = {name: fact for name, fact in known.items() if name not in multiples}
    return replace(edits, values=values, multiples=multiples)


def unmet(config: Config, arguments: Mapping[str, Any]) -> str | None:
    """The first fact of a configuration that is false of a launch's arguments, in words."""
    for name, fact in by_site(config, VALUE).items():
        value = arguments.get(name)
        if isinstance(fact, str) and (not isinstance(value, int) or value % _divisor(fact)):
            return f"launches whose {name} is a {fact}"
        if not isinstance(fact, str) and (not isinstance(value, int) or value != fact):
            return f"launches whose {name} is {fact}"
    return None


def _divisor(fact: str) -> int:
    return int(fact.removeprefix(MULTIPLE))
