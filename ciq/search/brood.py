"""Offspring by the thousand, for a model to choose from.

These are the operators of `variation.py` on whole arrays. They claim nothing and check nothing.
"""

import numpy as np
from numpy.typing import NDArray

from ciq.core.space import Space
from ciq.search.listing import places
from ciq.search.model import Rows
from ciq.search.variation import COSTLY, MOST_CHANGES, REVERT, STEP

_CROSSOVER = 0.5
_UNMUTATED = 0.3  # Of those that come from crossover.
_EXTRA_MUTATIONS = 1.3


class Brood:
    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self._rng = rng
        self._sizes = np.array(space.sizes)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._optional = np.array([control.optional for control in space.controls])
        self._weights = np.array([control.weight for control in space.controls]) * (self._sizes > 1)
        self._listed = np.array(space.listed) if space.listed else None
        self._costly = np.zeros(self._sizes.sum(), bool)
        for start, control in zip(self._starts, space.controls, strict=True):
            self._costly[[start + gene for gene in control.costly]] = True
        # For each choice, the next number above and below it, or else itself.
        self._steps = np.tile(np.concatenate([np.arange(size) for size in self._sizes]), (2, 1))
        for start, place in zip(self._starts, map(places, space.controls), strict=True):
            order = np.argsort(place)[np.count_nonzero(place < 0) :]
            self._steps[0, start + order[:-1]] = order[1:]
            self._steps[1, start + order[1:]] = order[:-1]

    def strangers(self, count: int) -> Rows:
        """Random configurations."""
        rng, shape = self._rng, (count, len(self._sizes))
        if self._listed is not None:
            return self._listed[rng.integers(len(self._listed), size=count)]
        chance = self._weights * self._optional
        density = rng.uniform(0.2, 1, (count, 1)) * min(0.9, MOST_CHANGES / max(chance.sum(), 1))
        values = rng.integers(self._optional & (self._sizes > 1), self._sizes, shape)
        values[self._too_costly(self._starts + values)] = 0
        return values * (~self._optional | (rng.random(shape) < chance * density))

    def children(self, parents: Rows, count: int) -> Rows:
        """`parents` are in order of merit, and the first are chosen most often."""
        rng = self._rng
        first, second = parents[(len(parents) * rng.random((2, count)) ** 2).astype(int)]
        crossed = rng.random(count) < _CROSSOVER
        rows = np.where(crossed[:, None] & (rng.random(first.shape) < 0.5), second, first)
        mutations = 1 + rng.poisson(_EXTRA_MUTATIONS, count)
        mutations[crossed & (rng.random(count) < _UNMUTATED)] = 0
        odds = np.where(rows > 0, np.maximum(self._weights, 0.4), self._weights).cumsum(axis=1)
        for done in range(mutations.max()):
            which = np.flatnonzero(mutations > done)
            at = (odds[which] < rng.random((len(which), 1)) * odds[which, -1:]).sum(axis=1)
            rows[which, at] = self._mutated(rows[which, at], at)
        return rows

    def _too_costly(self, codes: Rows) -> NDArray[np.bool_]:
        return self._costly[codes] & (self._rng.random(codes.shape) > COSTLY)

    def _mutated(self, genes: Rows, at: Rows) -> Rows:
        rng, sizes = self._rng, self._sizes[at]
        other = (genes + rng.integers(1, np.maximum(sizes, 2))) % sizes
        other = np.where(self._too_costly(self._starts[at] + other), genes, other)
        step = self._steps[rng.integers(2, size=len(at)), self._starts[at] + genes]
        new = np.where((step != genes) & (rng.random(len(at)) < STEP), step, other)
        return np.where(self._optional[at] & (genes > 0) & (rng.random(len(at)) < REVERT), 0, new)
