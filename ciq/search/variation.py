"""Sampling, crossover and mutation for categorical genes that mostly keep their default."""

import itertools
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ciq.core.errors import CiqError
from ciq.core.space import Control, Genes, Space
from ciq.search.listing import Listing

Row = NDArray[np.int64]

MOST_CHANGES = 24  # Expected changes in the densest sample, however many controls there are.
REVERT = 0.25  # The chance that a mutation unsets a control that is set.
STEP = 0.5  # The chance that a mutation of a number goes to a neighbouring value.
COSTLY = 0.15  # The chance that a draw of a costly choice stands. A step to one always does.

_RETRIES = 12
_DRAWS = 200
_LISTABLE = 2_000_000


def _neighbours(control: Control) -> dict[int, list[int]]:
    """For each numeric choice, the choices next above and below it."""
    numeric = [i for i, v in enumerate(control.choices) if isinstance(v, Real)]
    order = sorted(numeric, key=lambda i: control.choices[i])
    return {i: order[max(at - 1, 0) : at] + order[at + 1 : at + 2] for at, i in enumerate(order)}


class Variation:
    """Makes candidates that the space allows and that this search has not had before."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self.space = space
        self.rng = rng
        self.seen: set[Genes] = set()
        self._sizes = np.array(space.sizes, dtype=np.int64)
        self._optional = np.array([c.optional for c in space.controls], dtype=bool)
        self._weights = np.array([c.weight for c in space.controls]) * (self._sizes > 1)
        self._neighbours = [_neighbours(control) for control in space.controls]
        self._costly = {at: c.costly for at, c in enumerate(space.controls) if c.costly}
        self._rest: list[Genes] | None = None
        self._listing = Listing(space) if space.listed else None

    @classmethod
    def of(cls, problem: Any, rng: np.random.Generator) -> "Variation":
        if not hasattr(problem, "_space"):
            raise CiqError("ciq's algorithms solve a ciq.TuningProblem")
        return cls(problem._space, rng)

    def sample(self, count: int) -> list[Genes]:
        """New random candidates, and fewer if the space runs out. The first sample starts with
        the default and all that is suggested, even if those are more than `count`."""
        first = list(filter(self._claim, (self.space.default, *self.space.suggested)))
        return first + self.fill(count - len(first), self.random)

    def fill(self, count: int, make: Callable[[], Row]) -> list[Genes]:
        """`count` new candidates from `make`; a repeat mutates until it is new."""
        found: list[Genes] = []
        while len(found) < count and (genes := self._renew(make())) is not None:
            found.append(genes)
        return found

    def random(self) -> Row:
        """Uniform in the user's parameters. Optional controls are set by weight, at a density
        drawn anew each time, so a sample holds both light and heavy changes."""
        chance = self._weights * self._optional
        chance *= self.rng.uniform(0.2, 1) * min(0.9, MOST_CHANGES / max(chance.sum(), 1))
        values = self.rng.integers(self._optional & (self._sizes > 1), self._sizes)
        for at in self._costly:
            while self._too_costly(at, values[at]):
                values[at] = self.rng.integers(1, self._sizes[at])
        return values * (~self._optional | (self.rng.random(len(chance)) < chance))

    def cross(self, first: Row, second: Row) -> Row:
        """Uniform crossover."""
        return np.where(self.rng.random(len(first)) < 0.5, first, second)

    def mutate_some(self, row: Row, count: int) -> Row:
        """Change `count` genes, chosen by weight."""
        weights = self._mutation_weights(row)
        keys = self.rng.exponential(size=len(row)) / np.maximum(weights, 1e-300)
        return self._change(row, np.argsort(keys)[: min(count, np.count_nonzero(weights))])

    def mutate_each(self, row: Row, rate: float) -> Row:
        """Change each gene with probability `rate`, which unequal weights share out."""
        weights = self._mutation_weights(row)
        chance = rate * weights * np.count_nonzero(weights) / max(weights.sum(), 1e-300)
        return self._change(row, np.flatnonzero(self.rng.random(len(row)) < chance))

    def _mutation_weights(self, row: Row) -> NDArray[np.float64]:
        # An unpromising control is seldom set, but once set it is soon tried without.
        return np.where(row > 0, np.maximum(self._weights, 0.4), self._weights)

    def _change(self, row: Row, positions: Row) -> Row:
        row = row.copy()
        for at in positions:
            near = self._neighbours[at].get(row[at])
            if self._optional[at] and row[at] and self.rng.random() < REVERT:
                row[at] = 0
            elif near and self.rng.random() < STEP:
                row[at] = near[self.rng.integers(len(near))]
            else:
                row[at] = self._another(at, row[at])
        return row

    def _another(self, at: int, gene: int) -> int:
        while True:
            other = (gene + self.rng.integers(1, self._sizes[at])) % self._sizes[at]
            if not self._too_costly(at, other):
                return other

    def _too_costly(self, at: int, gene: int) -> bool:
        return gene in self._costly.get(at, ()) and self.rng.random() > COSTLY

    def _claim(self, genes: Genes) -> bool:
        if genes in self.seen or not self.space.allows(genes):
            return False
        self.seen.add(genes)
        return True

    def _renew(self, row: Row) -> Genes | None:
        if self._listing:
            nearest = self._listing.nearest(tuple(row.tolist()), self.seen, self.rng)
            return nearest if nearest and self._claim(nearest) else None
        for attempt in range(_RETRIES):
            varied = self.mutate_some(row, 1 + attempt // 4) if attempt else row
            if self._claim(genes := tuple(varied.tolist())):
                return genes
        return self._any()

    def _any(self) -> Genes | None:
        """Any new candidate, or None if there is none left."""
        if self._rest is None:
            listable = self.space.size <= _LISTABLE
            for _ in range(_DRAWS if listable else 500 * _DRAWS):
                if self._claim(genes := tuple(self.rng.integers(self._sizes).tolist())):
                    return genes
            every = itertools.product(*map(range, self.space.sizes)) if listable else ()
            rest = [g for g in every if g not in self.seen and self.space.allows(g)]
            self._rest = [rest[i] for i in self.rng.permutation(len(rest))]
        while self._rest:
            if self._claim(genes := self._rest.pop()):
                return genes
        return None
