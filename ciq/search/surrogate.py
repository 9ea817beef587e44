"""Evolution whose offspring are screened by models of the objectives and of failure."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymoo.core.population import Population
from threadpoolctl import ThreadpoolController

from ciq.analysis.pareto import Matrix, non_dominated
from ciq.core.errors import CiqError, whole_number
from ciq.core.space import Genes
from ciq.search.acquisition import Acquisition
from ciq.search.model import Geometry, Process, Rows
from ciq.search.operators import EXTRA_MUTATIONS, Learner, first_sample, population, variation
from ciq.search.variation import Row

_SMALLEST_FIRST_SAMPLE, _LARGEST_FIRST_SAMPLE = 15, 32
_MOST_CANDIDATES = 100_000
_FEWEST_TO_LEARN = 4
_ENERGY_OVERLAP = 4  # Readings of 0.2 s, which last as long as a step's choice and first build.
_MOST_KNOWN = 200  # A fit costs the cube of this.
_PARENTS, _ELDERS, _RIVALS = 16, 50, 40
_ROUNDS, _SHORTLIST = 3, 250
_DRAWS = 256
_OPTIMISM = 2.0  # Standard deviations, in choosing the shortlist.
_BOLDNESS, _BOLDER, _BOLDEST, _MEEKEST = 1.3, 1.25, 3.0, 0.6
_NEAR_PARENTS, _NEAR_CHILDREN = 8, 300
_LEADERS, _PROBED_CHOICES = 10, 16
_FAILURE_STEPS = 6
_LEAST_CHANCE = 0.6  # To work, as a share of the rate so far.
_BLAS = ThreadpoolController()


class Surrogate(Learner):
    """Each step fits a Gaussian process to each objective and one to failure, breeds
    `candidates` under their guidance, and tries the `batch` that together promise the front the
    most. `products` and `alignment` are terms of the models, which `model.Geometry` describes.

    Each step in a row that adds nothing to the front widens the models' uncertainty, which turns
    the search to what it has not tried. In a large space there is no end of that, so a third of
    such a step stays near the best trials, and from its widest the uncertainty starts again narrow.

    A choice that was seen only in bad company is written off by the models, and stays so. So up to
    `probes` trials of a step are the best trial with one of the user's parameters changed.

    The last `overlap` trials of a step are not waited for, so the GPU has them to read while the
    next step is chosen and built. Their results come a step late, which costs a little in each
    trial's worth. So the default is none, unless energy makes the GPU the slowest stage.

    Without `first_sample`, that has two trials a control, from 15 to 32. A search that starts from
    earlier results has 15, so that the models take over sooner. Half of its new candidates are
    mutations of the starts; the rest stay random, since a start may be poor or fail.
    """

    def __init__(
        self,
        *,
        batch: int = 15,
        first_sample: int | None = None,
        candidates: int = 2000,
        probes: int = 2,
        overlap: int | None = None,
        products: bool = True,
        alignment: bool = True,
    ) -> None:
        super().__init__()
        self.batch = whole_number("batch", batch)
        self.first_sample = first_sample
        if first_sample is not None:
            self.first_sample = whole_number("first_sample", first_sample)
        self.candidates = whole_number("candidates", candidates, least=_ROUNDS + 1)
        self.probes = whole_number("probes", probes, least=0)
        self.overlap = None if overlap is None else whole_number("overlap", overlap, least=0)
        self.products, self.alignment = bool(products), bool(alignment)
        if self.batch > _SHORTLIST or self.candidates > _MOST_CANDIDATES:
            raise CiqError(
                f"batch may be at most {_SHORTLIST}, and candidates at most {_MOST_CANDIDATES:,}"
            )

    def settings(self) -> dict[str, Any] | None:
        if type(self) is not Surrogate:
            return None
        names = (
            "batch",
            "first_sample",
            "candidates",
            "probes",
            "overlap",
            "products",
            "alignment",
        )
        return {"name": "surrogate", **{name: getattr(self, name) for name in names}}

    def _initialize_infill(self) -> Population:
        vary = variation(self)
        self._geometry = Geometry(vary.space, self.products, self.alignment)
        self._models = [Process(self._geometry) for _ in range(self.problem.n_obj)]
        self._failure = Process(self._geometry)
        self._boldness = _BOLDNESS
        self._pending: list[Genes] = []
        return population(self._overlapped(self._first()))

    def _first(self) -> list[Genes]:
        vary = variation(self)
        if starts := [genes for genes in vary.space.earlier if any(genes)]:
            given = vary.sample(0)
            left = (self.first_sample or _SMALLEST_FIRST_SAMPLE) - len(given)
            near = vary.fill(
                left // 2, lambda: vary.mutate(vary.rng.choice(starts), EXTRA_MUTATIONS)
            )
            return given + near + vary.fill(left - len(near), vary.random)
        varying = sum(size > 1 for size in vary.space.sizes)
        usual = min(max(2 * varying, _SMALLEST_FIRST_SAMPLE), _LARGEST_FIRST_SAMPLE)
        return list(map(tuple, first_sample(self, self.first_sample or usual).get("X").tolist()))

    def _propose(self) -> list[Genes]:
        return self._overlapped(self._step())

    def _overlapped(self, step: list[Genes]) -> list[Genes]:
        """Start the trials of a step, and return those that are to be waited for now."""
        reads_energy = any(objective.name == "energy" for objective in self.problem.objectives)
        overlap = _ENERGY_OVERLAP * reads_energy if self.overlap is None else self.overlap
        awaited = len(step) - min(overlap, len(step) // 2)
        for genes in step if overlap else ():
            self.problem.log.request(genes)
        due, self._pending = [*self._pending, *step[:awaited]], step[awaited:]
        return due

    def _step(self) -> list[Genes]:
        vary = variation(self)
        rows, values, violations = self.pop.get("X", "F", "CV")
        worked = violations[:, 0] < 1
        if worked.sum() < _FEWEST_TO_LEARN:
            return vary.sample(self.batch)
        values = _penalised(values, violations[:, 0])
        newest = np.flatnonzero(worked)[non_dominated(values[worked])].max()
        stalled = newest < len(rows) - len(self.off)
        self._boldness = _bolder(self._boldness) if stalled else _BOLDNESS
        # One thread: the cores are for builds, and sums then have one order on any machine.
        with _BLAS.limit(limits=1):
            elite = self._fit(rows, values, worked)
            probes = self._probe(rows, rows[worked])
            near = self._near(elite[:_NEAR_PARENTS]) if stalled else elite[:0]
            rivals = np.vstack([elite[:_RIVALS], *self._pending])
            far = self._choose(self._shortlist(elite[:_PARENTS]), rivals)
            chosen = list({tuple(row): row for row in (*probes, *near, *far)}.values())
        # Where few children are allowed and new, the best trial's neighbours fill the batch.
        return vary.fill(self.batch, lambda: chosen.pop(0) if chosen else elite[0])

    def _fit(self, rows: Rows, values: Matrix, worked: NDArray[np.bool_]) -> Rows:
        """Returns the trials that are known to the models, the best first."""
        self._acquisition = Acquisition(values[worked], _DRAWS, self.random_state)
        targets = self._acquisition.targets
        kept = _sample(self._acquisition.order(list(targets.T)))
        self._known = rows[worked][kept]
        points = self._geometry.embed(self._known, self._known)
        for model, column in zip(self._models, targets[kept].T, strict=True):
            model.fit(points, column)
        self._tried: Rows | None = None
        self._least_chance = _LEAST_CHANCE * worked.mean()
        if not worked.all():
            kept = _sample(np.argsort(worked, kind="stable"))
            self._tried = rows[kept]
            self._failure.fit(
                self._geometry.embed(rows[kept]), worked[kept].astype(float), _FAILURE_STEPS
            )
        return self._ranked(self._known)

    def _ranked(self, rows: Rows) -> Rows:
        """By their predictions, the best first."""
        points = self._geometry.embed(self._known, rows)
        return rows[self._acquisition.order([model.predict(points)[0] for model in self._models])]

    def _near(self, parents: Rows) -> Rows:
        """The children with the best predictions, whatever their uncertainty."""
        bred = variation(self).many_children(parents, _NEAR_CHILDREN).tolist()
        new, _ = self._viable(bred, set(variation(self).seen))
        return self._ranked(new)[: self.batch // 3] if len(new) else new

    def _probe(self, tried: Rows, worked: Rows) -> list[Row]:
        """One for each parameter that has not been changed alone in the best trial, and first for
        those on which the leading trials agree. The models choose its other value."""
        vary = variation(self)
        leaders = worked[self._acquisition.order(list(self._acquisition.targets.T))[:_LEADERS]]
        differs = tried != leaders[0]
        known = differs[differs.sum(axis=1) == 1].any(axis=0)
        wanted = np.flatnonzero(~known & [not c.optional for c in vary.space.controls])
        if not (count := min(self.probes, self.batch // 2, len(wanted))):
            return []
        agreement, wanted = (leaders == leaders[0]).sum(axis=0), vary.rng.permutation(wanted)
        found: list[Row] = []
        for at in wanted[np.argsort(-agreement[wanted], kind="stable")]:
            size = vary.space.sizes[at]
            twins = np.tile(leaders[0], (min(size, _PROBED_CHOICES), 1))
            twins[:, at] = vary.rng.choice(size, len(twins), replace=False)
            new, _ = self._viable(twins.tolist(), set(vary.seen))
            found += [self._ranked(new)[0]] if len(new) else []
            if len(found) == count:
                break
        return found

    def _viable(self, bred: list[list[int]], seen: set[Genes]) -> tuple[Rows, Matrix]:
        """Those that are new, allowed and likely to work, with that chance. `seen` gains all."""
        distinct = dict.fromkeys(map(variation(self).space.canonical, map(tuple, bred)))
        unseen = [genes for genes in distinct if genes not in seen]
        seen.update(unseen)
        if not len(new := np.array(list(filter(variation(self).space.allows, unseen)))):
            return self._known[:0], np.empty(0)
        # The objectives' models know nothing of what fails, and often promise most there.
        chance = self._chance(new)
        likely = chance >= min(self._least_chance, chance.max())
        return new[likely], chance[likely]

    def _shortlist(self, parents: Rows) -> Rows:
        """A few generations in the models alone, judged by optimistic predictions."""
        seen = set(variation(self).seen)
        rows, hopes = parents[:0], np.empty((len(self._models), 0))
        share = self.candidates // (_ROUNDS + 1)  # Random ones get as many as a generation.
        for generation in range(_ROUNDS):
            bred = variation(self).many_children(parents, share).tolist()
            bred += variation(self).many_random(0 if generation else share).tolist()
            new, chance = self._viable(bred, seen)
            if not len(new):
                continue
            points = self._geometry.embed(self._known, new)
            optimism = _OPTIMISM * self._boldness * chance
            predictions = [model.predict(points) for model in self._models]
            hopes = np.hstack([hopes, [mean - optimism * spread for mean, spread in predictions]])
            best = self._acquisition.order(list(hopes))[:_SHORTLIST]
            rows, hopes = np.vstack([rows, new])[best], hopes[:, best]
            parents = rows[:_ELDERS]
        return rows

    def _choose(self, rows: Rows, rivals: Rows) -> Rows:
        if not len(rows):
            return rows
        rng = self.random_state
        points = self._geometry.embed(self._known, np.vstack([rivals, rows]))
        drawn = [model.draw(points, _DRAWS, rng) for model in self._models]
        draws = [mean[:, None] + self._boldness * deviations for mean, deviations in drawn]
        works = rng.random((len(rows), _DRAWS)) < self._chance(rows)[:, None]
        return rows[self._acquisition.choose(draws, len(rivals), works, self.batch)]

    def _chance(self, rows: Rows) -> Matrix:
        """That each of them works."""
        if self._tried is None:
            return np.ones(len(rows))
        mean, _ = self._failure.predict(self._geometry.embed(self._tried, rows))
        return np.clip(mean, 0, 1)


class FirstSurrogate(Surrogate):
    """That of release 0.1.0, which had no settings to record. Its searches resume with this."""

    def __init__(self) -> None:
        super().__init__(probes=0, overlap=0, alignment=False)

    def settings(self) -> dict[str, Any]:
        return {"name": "surrogate"}


def _penalised(values: Matrix, violations: Matrix) -> Matrix:
    """What misses a limit falls behind the front of what does not, the more the farther."""
    within = violations <= 0
    if not within.any():
        return np.tile(violations[:, None] / (1 + 1e-12 - violations[:, None]), values.shape[1])
    missed = ~within & (violations < 1)
    worst = values[within][non_dominated(values[within])].max(axis=0)
    behind, values = np.maximum(values[missed], worst), values.copy()
    values[missed] = behind + violations[missed, None] * abs(behind)
    return values


def _bolder(boldness: float) -> float:
    return _MEEKEST if boldness == _BOLDEST else min(boldness * _BOLDER, _BOLDEST)


def _sample(order: Rows) -> Rows:
    """No more than a model can take: the first of `order`, and an even spread of the rest."""
    if len(order) <= _MOST_KNOWN:
        return order
    half = _MOST_KNOWN // 2
    return order[np.append(np.arange(half), np.linspace(half, len(order) - 1, half).astype(int))]
