"""Random search."""

from typing import Any

from pymoo.core.algorithm import Algorithm
from pymoo.core.population import Population
from pymoo.util.optimum import filter_optimum

from ciq.core.space import Genes
from ciq.search.operators import population, variation

_BATCH = 32
_AHEAD = 2


class RandomSearch(Algorithm):
    """Samples as the other algorithms do for their first generation, and never learns.

    So it can start on later batches before a result is in, and no worker waits.
    """

    def _initialize_infill(self) -> Population | None:
        self._queue: list[list[Genes]] = []
        return self._infill()

    def _infill(self) -> Population | None:
        while len(self._queue) <= _AHEAD:
            self._queue.append(variation(self).sample(_BATCH))
            self.problem._prefetch(self._queue[-1], ahead=len(self._queue) - 1)
        if batch := self._queue.pop(0):
            return population(batch)
        self.termination.terminate()
        return None

    def _advance(self, infills: Population | None = None, **kwargs: Any) -> None:
        if infills is not None:
            merged = Population.merge(self.pop, infills)
            self.pop: Population = filter_optimum(merged, least_infeasible=True)
