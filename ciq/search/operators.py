"""ciq's variation in pymoo's terms: its operators, and the bases of ciq's own algorithms."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pymoo.core.mutation
from pymoo.core.algorithm import Algorithm
from pymoo.core.infill import InfillCriterion
from pymoo.core.population import Population
from pymoo.core.sampling import Sampling
from pymoo.util.display.output import Output
from pymoo.util.optimum import filter_optimum

from ciq.core.errors import CiqError, number_within
from ciq.core.space import Genes
from ciq.search.problem import SearchProblem
from ciq.search.variation import Row, Variation

_CROSSOVER = 0.8
_MOST_EXTRA = 1000
EXTRA_MUTATIONS = 0.6


def population(rows: list[Genes]) -> Population:
    return Population.new(X=np.array(rows, dtype=np.int64)) if rows else Population.empty()


def variation(algorithm: Algorithm) -> Variation:
    """The one Variation of a running algorithm, which remembers all that it has proposed."""
    if "variation" not in algorithm.data:
        if not isinstance(algorithm.problem, SearchProblem):
            raise CiqError("ciq's algorithms solve a ciq.TuningProblem")
        algorithm.data["variation"] = Variation(algorithm.problem.space, algorithm.random_state)
    return algorithm.data["variation"]


def first_sample(algorithm: Algorithm, count: int) -> Population:
    if not (rows := variation(algorithm).sample(count)):
        raise CiqError("the constraints allow no configuration")
    return population(rows)


class FirstSample(Sampling):
    """The default configuration, then random ones. One seed gives every algorithm the same."""

    def do(self, problem: Any, n_samples: int, *args: Any, **kwargs: Any) -> Population:
        return first_sample(kwargs["algorithm"], n_samples)


class Mutation(pymoo.core.mutation.Mutation):
    """Changes one control, and on average `extra_mutations` more. Promising controls change most
    often; one that is set may be unset, and a number often steps to its neighbour."""

    def __init__(self, extra_mutations: float = EXTRA_MUTATIONS) -> None:
        super().__init__()
        self.extra_mutations = number_within("extra_mutations", extra_mutations, 0, _MOST_EXTRA)

    def _do(self, problem: Any, X: Any, *args: Any, **kwargs: Any) -> Row:
        vary = variation(kwargs["algorithm"])
        return np.array([vary.mutate(np.array(problem.genes(x)), self.extra_mutations) for x in X])


class Breeding(InfillCriterion):
    """Binary tournaments, uniform crossover, and a mutation of one gene or a few.

    pymoo's own operators for categories pick parents at random and redraw half of all genes,
    which is close to random search. A child comes from two parents with the chance `crossover`,
    and then mutates as by `Mutation`. No child is a repeat, or breaks a constraint.
    """

    def __init__(
        self, crossover: float = _CROSSOVER, extra_mutations: float = EXTRA_MUTATIONS
    ) -> None:
        super().__init__()
        self.crossover_rate = number_within("crossover", crossover, 0, 1)
        self.extra_mutations = number_within("extra_mutations", extra_mutations, 0, _MOST_EXTRA)

    def do(self, problem: Any, pop: Population, n_offsprings: int, **kwargs: Any) -> Population:
        vary = variation(kwargs["algorithm"])
        rows = pop.get("X")
        standing = [(p.CV[0], p.get("rank") or 0, -(p.get("crowding") or 0)) for p in pop]

        def parent() -> Row:
            return rows[min(vary.rng.integers(len(rows), size=2), key=standing.__getitem__)]

        def child() -> Row:
            crossed = vary.rng.random() < self.crossover_rate
            row = vary.cross(parent(), parent()) if crossed else parent()
            return vary.mutate(row, self.extra_mutations)

        return population(vary.fill(n_offsprings, child))


class OwnAlgorithm(Algorithm):
    """One that ciq has written, and that may say itself what a run records of it."""

    def settings(self) -> dict[str, Any] | None:
        """Its name, and all that must stay the same for a search to resume."""
        return None


class BatchAlgorithm(OwnAlgorithm):
    """Proposes one batch a step. Once evaluated, that is in `off`, and has joined `pop`."""

    @abstractmethod
    def _propose(self) -> list[Genes]:
        """The next batch, or nothing if the space is exhausted."""

    def _infill(self) -> Population | None:
        if batch := self._propose():
            return population(batch)
        self.termination.terminate()
        return None

    def _advance(self, infills: Population | None = None, **kwargs: Any) -> None:
        if infills is not None:
            self.pop: Population = Population.merge(self.pop, infills)


class Learner(BatchAlgorithm):
    """Learns from every trial so far, which `pop` holds."""

    def __init__(self) -> None:
        super().__init__(output=Output())

    def _set_optimum(self) -> None:
        known = self.opt if self.opt is not None else Population.empty()
        if self.off is not None:
            merged = Population.merge(known, self.off)
            self.opt: Population = filter_optimum(merged, least_infeasible=True)
