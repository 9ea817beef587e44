"""The part of a kernel's space that a landscape holds. A rule chooses it, and no reading does."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import ciq
from ciq.core.space import Control, Genes, Space

Choices = Mapping[str, Sequence[Any]]
"""Each control's choices beside its default."""

FACTS, FROM_THE_WINNER, CONTROLS, CHOICES = 2, 3, 8, 4


def reduced(space: Space, winner: Mapping[str, Any], least: int) -> dict[str, list[Any]]:
    """A space of at least so many configurations, if the kernel has them.

    By their weights, it takes two facts of the `launch` family and three controls that `winner`
    sets, and then one control from each family in turn, up to eight. Each starts with the
    winner's value or its first. Some then gain the choices farthest from those they have.
    """
    ranked = sorted(space.controls, key=lambda control: -control.weight)
    chosen = [control for control in ranked if control.family == "launch"][:FACTS]
    chosen += [c for c in ranked if c.key in winner and c not in chosen][:FROM_THE_WINNER]
    families: dict[str, list[Control]] = {}
    for control in ranked:
        if control not in chosen and control.choices[1:]:
            families.setdefault(control.family, []).append(control)
    rest = [c for turn in itertools.zip_longest(*families.values()) for c in turn if c]
    genes: dict[Control, list[int]] = {}
    for control in chosen + rest:
        if len(genes) >= CONTROLS and math.prod(map(_most, genes)) >= least:
            break
        own = winner.get(control.key)
        genes[control] = [0, control.choices.index(own) if own in control.choices[1:] else 1]
    for (control, taken), size in zip(genes.items(), _sizes([*genes], least), strict=True):
        while len(taken) < size:
            free = [gene for gene in range(len(control.choices)) if gene not in taken]
            cheap = [gene for gene in free if gene not in control.costly] or free
            taken.append(max(cheap, key=lambda gene: min(abs(gene - g) for g in taken)))
    return {c.name: [c.choices[gene] for gene in sorted(genes[c])[1:]] for c in genes}


def _most(control: Control) -> int:
    return min(len(control.choices), CHOICES)


def _sizes(controls: Sequence[Control], least: int) -> tuple[int, ...]:
    """Those of the smallest space that is large enough. The first controls get the most."""
    every = list(itertools.product(*(range(_most(control), 1, -1) for control in controls)))
    return min((s for s in every if math.prod(s) >= least), key=math.prod, default=every[0])


def configurations(space: Space, choices: Choices) -> list[Genes]:
    """Every combination, with the default first."""
    known = {control.name: control.choices for control in space.controls}
    for name, values in choices.items():
        if lacking := [value for value in values if value not in known.get(name, ())[1:]]:
            raise ciq.CiqError(f"with this compiler, {name} has no choice {lacking[0]!r}")
    every = itertools.product(*([known[name][0], *values] for name, values in choices.items()))
    return [space.genes(dict(zip(choices, values, strict=True))) for values in every]
