"""The search space: controls, each with a finite list of choices, and the user's rules on them."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from itertools import islice
from typing import Any

from ciq.core.errors import CiqError, unknown
from ciq.core.only_if import Dependence, dependence_of

DEFAULT = "default"
"""The choice that leaves a control to the compiler."""

Genes = tuple[int, ...]
"""A configuration as the search sees it: for each control, the index of its choice."""

Config = dict[str, Any]
"""A configuration as a workload sees it: values by control key. Unset controls are absent."""

MAX_CHOICES = 100_000
Constraint = Callable[[dict[str, Any]], bool]


@dataclass(frozen=True)
class Control:
    """One decision. Its first choice is its default.

    `name` is for people and `key` is for files: it stays the same when lines move. An `optional`
    control can be left unset, which is its first choice, and good configurations leave most of
    them so. `weight`, in (0, 1], is the prior belief that setting it pays. `costly` holds the
    indices of choices that are slow to build or likely to lose, which a search seldom tries out of
    the blue.
    """

    name: str
    key: str
    choices: tuple[Any, ...]
    family: str = "parameter"
    optional: bool = False
    weight: float = 1.0
    costly: frozenset[int] = frozenset()


def option(
    name: str, values: Iterable[Any], family: str, weight: float, key: str | None = None
) -> Control:
    """A control that may be left to the compiler."""
    return Control(name, key or name, (DEFAULT, *values), family, True, weight)


def parameter(name: str, values: Any, key: str | None = None) -> Control:
    """A control of the user's own, checked."""
    if not isinstance(name, str) or not name:
        raise CiqError(f"a parameter's name must be a non-empty string, not {name!r}")
    try:
        if isinstance(values, str | bytes | Mapping):
            raise TypeError
        choices = tuple(islice(values, MAX_CHOICES + 1))
    except TypeError:
        raise CiqError(
            f"parameter {name!r} needs a list or range of values, not {values!r}"
        ) from None
    if not 1 <= len(choices) <= MAX_CHOICES:
        count = "too many" if choices else "no"
        raise CiqError(f"parameter {name!r} has {count} values; give 1 to {MAX_CHOICES:,}")
    if isinstance(values, set | frozenset):
        choices = tuple(sorted(choices, key=spelling))
    text, count_alike = Counter(map(spelling, choices)).most_common(1)[0]
    if count_alike > 1:
        raise CiqError(f"parameter {name!r} lists {text:.60} twice, or two values that print so")
    return Control(name, key or name, choices)


def plain(value: Any) -> Any:
    """`value` as JSON can hold it. Other objects become their names."""
    if type(value) in (int, str):
        return value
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
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=json.dumps)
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
    suggested: tuple[Genes, ...] = ()
    """Configurations that the workload's author chose, which every search tries first."""
    start: Genes = ()
    """Choices that are likely to pay, so that most random candidates should have them."""
    dependences: tuple[Dependence, ...] = ()
    """Among the user's parameters."""
    earlier: tuple[Genes, ...] = ()
    """Those of `suggested` that come from `start_from`, near which a search may begin."""

    def __post_init__(self) -> None:
        for name in (name for dependence in self.dependences for name in dependence.names):
            if name not in self._parameters:
                raise unknown("parameter of only_if", name, self._parameters)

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

    def nearest(self, config: Config) -> Genes:
        """The inverse of `config`. What the space does not offer is left at its default."""
        wanted = ((c.choices, config.get(c.key, c.choices[0])) for c in self.controls)
        return tuple(choices.index(value) if value in choices else 0 for choices, value in wanted)

    def allows(self, genes: Genes) -> bool:
        return self.constraint is None or self.constraint(self.config(genes))

    def canonical(self, genes: Genes) -> Genes:
        """The same configuration, with each parameter that does not matter at its default."""
        if not self.dependences:
            return genes
        places, found = self._parameters, genes
        for _ in range(len(self.dependences) + 1):  # One may depend on what another resets.
            values = {name: self.controls[at].choices[found[at]] for name, at in places.items()}
            unmet = [d for d in self.dependences if not _allowed([d.test], values)]
            idle = {places[name] for dependence in unmet for name in dependence.names}
            before, found = found, tuple(0 if at in idle else g for at, g in enumerate(genes))
            if found == before:
                return found
        raise CiqError(f"the tests of only_if depend on each other in a circle, for {values}")

    @cached_property
    def _parameters(self) -> dict[str, int]:
        return {c.name: at for at, c in enumerate(self.controls) if not c.optional}

    def broken(self, genes: Genes) -> int:
        """How many constraints it breaks, as far as they can be told apart."""
        genes = self.canonical(genes)
        if not (rules := _rules(self.constraint)):
            return int(not self.allows(genes))
        config, count = self.config(genes), 0
        for rule in rules:
            try:
                count += not rule(config)
            except Exception:  # It may rely on an earlier one. If not, `allows` reports it.
                count += 1
        return count

    def changes(self, genes: Genes) -> dict[str, Any]:
        """The controls that differ from the default, by name, as JSON can hold them."""
        pairs = zip(self.controls, genes, strict=True)
        return {c.name: plain(c.choices[gene]) for c, gene in pairs if gene}

    def genes(self, changes: Mapping[str, Any]) -> Genes:
        """The inverse of `changes`. Raises KeyError for an unknown control or value."""
        genes = list(self.default)
        for name, value in changes.items():
            position, indices = self._index[name]
            genes[position] = indices[repr(value)]
        return tuple(genes)

    @cached_property
    def _index(self) -> dict[str, tuple[int, dict[str, int]]]:
        def indices(control: Control) -> dict[str, int]:
            as_read = json.loads(spelling(control.choices))
            return {repr(choice): index for index, choice in enumerate(as_read)}

        return {c.name: (position, indices(c)) for position, c in enumerate(self.controls)}


def all_of(constraints: Constraint | Iterable[Constraint]) -> Constraint | None:
    """One rule that holds when all of `constraints` do, or None if there are none."""
    rules = list(constraints) if isinstance(constraints, Iterable) else [constraints]
    if not all(map(callable, rules)):
        raise CiqError("each constraint must be a function of a dict of parameters")
    return partial(_allowed, rules) if rules else None


def dependences_in(constraint: Constraint | None) -> tuple[Dependence, ...]:
    """What `only_if` has put among the constraints that `all_of` joined."""
    return tuple(filter(None, map(dependence_of, _rules(constraint))))


def _rules(constraint: Constraint | None) -> list[Constraint]:
    return (
        constraint.args[0]
        if isinstance(constraint, partial) and constraint.func is _allowed
        else []
    )


def _allowed(rules: list[Constraint], parameters: dict[str, Any]) -> bool:
    try:
        return all(rule(parameters) for rule in rules)
    except Exception as error:
        raise CiqError(f"a constraint raised {error!r} for {parameters}") from error
