"""The search space: controls, each with a finite list of choices."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from ciq.core.errors import CiqError

DEFAULT = "default"
"""The choice that leaves a control to the compiler."""

Genes = tuple[int, ...]
"""A configuration as the search sees it: for each control, the index of its choice."""

Config = dict[str, Any]
"""A configuration as a workload sees it: values by control key. Unset controls are absent."""

MAX_CHOICES = 100_000


@dataclass(frozen=True)
class Control:
    """One decision. Its first choice is its default.

    `name` is for people and `key` is for files: it stays the same when lines move. An `optional`
    control can be left unset, which is its first choice, and good configurations leave most of
    them so. `weight`, in (0, 1], is the prior belief that setting it pays.
    """

    name: str
    key: str
    choices: tuple[Any, ...]
    family: str = "parameter"
    optional: bool = False
    weight: float = 1.0


def option(
    name: str, values: Iterable[Any], family: str, weight: float, key: str | None = None
) -> Control:
    """A control that may be left to the compiler."""
    return Control(name, key or name, (DEFAULT, *values), family, True, weight)


def parameter(name: str, values: Any, key: str | None = None) -> Control:
    """A control of the user's own, checked."""
    if not isinstance(name, str) or not name:
        raise CiqError(f"a parameter's name must be a non-empty string, not {name!r}")
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        raise CiqError(f"parameter {name!r} needs a list or range of values, not {values!r}")
    if not 1 <= len(values) <= MAX_CHOICES:
        raise CiqError(f"parameter {name!r} has {len(values)} values; give 1 to {MAX_CHOICES}")
    choices = tuple(sorted(values, key=spelling) if isinstance(values, Set) else values)
    if len({spelling(choice) for choice in choices}) < len(choices):
        raise CiqError(f"parameter {name!r} lists a value twice, or two that print alike")
    return Control(name, key or name, choices)


def plain(value: Any) -> Any:
    """`value` as JSON can hold it. Other objects become their names."""
    if isinstance(value, Enum):
        return str(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return str(value)


def spelling(value: Any) -> str:
    """Text that tells choices apart, even 1 from 1.0 and True."""
    return json.dumps(plain(value))


@dataclass(frozen=True)
class Space:
    """Controls, and the rule that says which of their combinations are allowed."""

    controls: tuple[Control, ...]
    constraint: Callable[[Config], bool] | None = None
    listed: tuple[Genes, ...] | None = None
    """All that the constraint allows, where that is known, as it is for a recording."""

    @property
    def default(self) -> Genes:
        return (0,) * len(self.controls)

    @property
    def sizes(self) -> list[int]:
        return [len(control.choices) for control in self.controls]

    @cached_property
    def size(self) -> int:
        """How many combinations there are, allowed or not."""
        return math.prod(self.sizes)

    def config(self, genes: Sequence[int]) -> Config:
        pairs = zip(self.controls, genes, strict=True)
        return {c.key: c.choices[gene] for c, gene in pairs if gene or not c.optional}

    def allows(self, genes: Genes) -> bool:
        return self.constraint is None or self.constraint(self.config(genes))

    def changes(self, genes: Genes) -> dict[str, Any]:
        """The controls that differ from the default, by name, as JSON can hold them."""
        pairs = zip(self.controls, genes, strict=True)
        return {c.name: plain(c.choices[gene]) for c, gene in pairs if gene}

    def genes(self, changes: Mapping[str, Any]) -> Genes:
        """The inverse of `changes`. Raises KeyError for an unknown control or value."""
        genes = list(self.default)
        for name, value in changes.items():
            position, indices = self._index[name]
            genes[position] = indices[json.dumps(value)]
        return tuple(genes)

    @cached_property
    def _index(self) -> dict[str, tuple[int, dict[str, int]]]:
        return {
            control.name: (position, {spelling(v): i for i, v in enumerate(control.choices)})
            for position, control in enumerate(self.controls)
        }
