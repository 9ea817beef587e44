"""Sampling, crossover and mutation for categorical genes that mostly keep their default."""

import itertools
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ciq.core.space import Genes, Space
from ciq.search.listing import Listing, places
from ciq.search.repair import repaired

Row = NDArray[np.int64]

MOST_CHANGES = 24  # Expected changes in the densest sample, however many controls there are.
REVERT = 0.25  # The chance that a mutation unsets a control that is set.
STEP = 0.5  # The chance that a mutation of a number goes to a neighbouring value.
COSTLY = 0.15  # The chance that a draw of a costly choice stands. A step to one always does.

_STARTED = 0.6  # The share of random candidates that have the space's start.
_CROSSOVER = 0.5  # Of the children that are bred in bulk.
_UNMUTATED = 0.3  # Of those that come from crossover.
_EXTRA_MUTATIONS = 1.3

_RETRIES = 12
_DRAWS = 200
_LISTABLE = 2_000_000
_REPAIRS = 100


def _steps(space: Space, any_real: bool) -> Row:
    """A column for each choice of each control: the next number above and below, or else itself."""
    tables = []
    for control in space.controls:
        place = places(control, any_real)
        order = np.argsort(place)[np.count_nonzero(place < 0) :]
        tables.append(table := np.tile(np.arange(len(place)), (2, 1)))
        table[0, order[:-1]], table[1, order[1:]] = order[1:], order[:-1]
    return np.hstack(tables)


class Variation:
    """Makes candidates that the space allows and that this search has not had before.

    `many_random` and `many_children` apply the same operators to whole arrays, for a model to
    choose from. They claim nothing and check nothing, and they draw in another order.
    """

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        self.space = space
        self.rng = rng
        self.seen: set[Genes] = set()
        self._sizes = np.array(space.sizes, dtype=np.int64)
        self._start = np.array(space.start or space.default, dtype=np.int64)
        self._optional = np.array([c.optional for c in space.controls], dtype=bool)
        self._weights = np.array([c.weight for c in space.controls]) * (self._sizes > 1)
        self._least = (self._optional & (self._sizes > 1)).astype(np.int64)
        self._chance = self._weights * self._optional
        self._densest = min(0.9, MOST_CHANGES / max(self._chance.sum(), 1))
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._costly = np.zeros(self._sizes.sum(), bool)
        for start, control in zip(self._starts, space.controls, strict=True):
            self._costly[[start + gene for gene in control.costly]] = True
        self._rest: list[Genes] | None = None
        self.exhausted = False
        self.sparse = False
        """Whether the space is too large to list, and random draws have found nothing allowed."""
        self._listing = Listing(space) if space.listed else None

    @cached_property
    def _neighbours(self) -> dict[tuple[int, int], list[int]]:
        """By control and choice. Looking one up in an array would slow each mutation down."""
        steps = _steps(self.space, any_real=True)[::-1].T.tolist()
        choices = ((at, gene) for at, size in enumerate(self.space.sizes) for gene in range(size))
        pairs = zip(choices, steps, strict=True)
        return {(at, gene): [n for n in near if n != gene] for (at, gene), near in pairs}

    @cached_property
    def _bulk_neighbours(self) -> Row:
        return _steps(self.space, any_real=False)

    def sample(self, count: int) -> list[Genes]:
        """New random candidates, and fewer if the space runs out. The first sample starts with
        the default and all that is suggested, even if those are more than `count`."""
        claimed = map(self._claim, (self.space.default, *self.space.suggested))
        first = [genes for genes in claimed if genes is not None]
        return first + self.fill(count - len(first), self.random)

    def fill(self, count: int, make: Callable[[], Row]) -> list[Genes]:
        """`count` new candidates from `make`; a repeat mutates until it is new."""
        found: list[Genes] = []
        while len(found) < count and (genes := self._renew(make())) is not None:
            found.append(genes)
        self.exhausted = len(found) < count
        return found

    def random(self) -> Row:
        """Uniform in the user's parameters. Optional controls are set by weight, at a density
        drawn anew each time, so a sample holds both light and heavy changes."""
        row, chance = self._draw(None)
        for at in np.flatnonzero(self._costly[self._starts + row]).tolist():
            while self._too_costly(at, row[at]):
                row[at] = self.rng.integers(self._least[at], self._sizes[at])
        return self._unset_some(row, chance)

    def many_random(self, count: int) -> Row:
        if self._listing:
            listed = self._listing.columns.T
            return listed[self.rng.integers(len(listed), size=count)]
        values, chance = self._draw(count)
        values[self._are_too_costly(self._starts + values)] = 0
        return self._unset_some(values, chance)

    def many_children(self, parents: Row, count: int) -> Row:
        """`parents` are in order of merit, and the first are chosen most often."""
        rng = self.rng
        first, second = parents[(len(parents) * rng.random((2, count)) ** 2).astype(int)]
        crossed = rng.random(count) < _CROSSOVER
        rows = np.where(crossed[:, None], self.cross(second, first), first)
        mutations = 1 + rng.poisson(_EXTRA_MUTATIONS, count)
        mutations[crossed & (rng.random(count) < _UNMUTATED)] = 0
        odds = self._mutation_weights(rows).cumsum(axis=1)
        for done in range(mutations.max()):
            which = np.flatnonzero(mutations > done)
            at = (odds[which] < rng.random((len(which), 1)) * odds[which, -1:]).sum(axis=1)
            rows[which, at] = self._change_many(rows[which, at], at)
        return rows

    def cross(self, first: Row, second: Row) -> Row:
        """Uniform crossover."""
        return np.where(self.rng.random(first.shape) < 0.5, first, second)

    def mutate(self, row: Row, extra: float) -> Row:
        """Change one gene, and on average `extra` more."""
        return self.mutate_some(row, 1 + self.rng.poisson(extra))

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

    def _draw(self, count: int | None) -> tuple[Row, NDArray[np.float64]]:
        """One row or `count` with every control set, and the chance that an optional one stays."""
        density = self.rng.uniform(0.2, 1, None if count is None else (count, 1)) * self._densest
        shape = None if count is None else (count, len(self._sizes))
        return np.asarray(
            self.rng.integers(self._least, self._sizes, shape)
        ), self._chance * density

    def _unset_some(self, values: Row, chance: NDArray[np.float64]) -> Row:
        values = values * (~self._optional | (self.rng.random(values.shape) < chance))
        if self._start.any():
            started = self.rng.random((*values.shape[:-1], 1)) < _STARTED
            values = np.where(started & (self._start > 0), self._start, values)
        return values

    def _mutation_weights(self, row: Row) -> NDArray[np.float64]:
        # An unpromising control is seldom set, but once set it is soon tried without.
        return np.where(
            (row > 0) & (row != self._start), np.maximum(self._weights, 0.4), self._weights
        )

    def _change(self, row: Row, positions: Row) -> Row:
        row = row.copy()
        for at in positions:
            near = self._neighbours[at, row[at]]
            if self._optional[at] and row[at] and self.rng.random() < REVERT:
                row[at] = 0
            elif near and self.rng.random() < STEP:
                row[at] = near[self.rng.integers(len(near))]
            else:
                row[at] = self._another(at, row[at])
        return row

    def _change_many(self, genes: Row, at: Row) -> Row:
        rng, sizes = self.rng, self._sizes[at]
        other = (genes + rng.integers(1, np.maximum(sizes, 2))) % sizes
        other = np.where(self._are_too_costly(self._starts[at] + other), genes, other)
        step = self._bulk_neighbours[rng.integers(2, size=len(at)), self._starts[at] + genes]
        new = np.where((step != genes) & (rng.random(len(at)) < STEP), step, other)
        return np.where(self._optional[at] & (genes > 0) & (rng.random(len(at)) < REVERT), 0, new)

    def _another(self, at: int, gene: int) -> int:
        while True:
            other = (gene + self.rng.integers(1, self._sizes[at])) % self._sizes[at]
            if not self._too_costly(at, other):
                return other

    def _too_costly(self, at: int, gene: int) -> bool:
        return self._costly[self._starts[at] + gene] and self.rng.random() > COSTLY

    def _are_too_costly(self, codes: Row) -> NDArray[np.bool_]:
        return self._costly[codes] & (self.rng.random(codes.shape) > COSTLY)

    def _claim(self, genes: Genes) -> Genes | None:
        """Its canonical form, if that is new and allowed."""
        genes = self.space.canonical(genes)
        if genes in self.seen or not self.space.allows(genes):
            return None
        self.seen.add(genes)
        return genes

    def _renew(self, row: Row) -> Genes | None:
        if self._listing:
            nearest = self._listing.nearest(tuple(row.tolist()), self.seen, self.rng)
            return nearest and self._claim(nearest)
        for attempt in range(_RETRIES):
            varied = self.mutate_some(row, 1 + attempt // 4) if attempt else row
            if genes := self._claim(tuple(varied.tolist())):
                return genes
        found = None if self.sparse else self._any()
        return self._repair(tuple(row.tolist())) if self.sparse else found

    def _repair(self, genes: Genes) -> Genes | None:
        """A new candidate near `genes`, or else from a random start or near an earlier one."""
        for attempt in range(_REPAIRS):
            if found := self._claim(repaired(self.space, genes, self.rng, wander=attempt > 0)):
                return found
            row = self.random()
            if self.seen and attempt % 2:
                row = np.array(sorted(self.seen)[self.rng.integers(len(self.seen))])
                row = self.mutate_some(row, int(self.rng.integers(3)))
            genes = tuple(row.tolist())
        return None

    def _any(self) -> Genes | None:
        """Any new candidate, or None if there is none left."""
        if self._rest is None:
            listable = self.space.size <= _LISTABLE
            for _ in range(_DRAWS if listable else 500 * _DRAWS):
                if genes := self._claim(tuple(self.rng.integers(self._sizes).tolist())):
                    return genes
            self.sparse = not listable
            every = itertools.product(*map(range, self.space.sizes)) if listable else ()
            distinct = (genes for genes in every if genes == self.space.canonical(genes))
            rest = [g for g in distinct if g not in self.seen and self.space.allows(g)]
            self._rest = [rest[i] for i in self.rng.permutation(len(rest))]
        while self._rest:
            if genes := self._claim(self._rest.pop()):
                return genes
        return None
