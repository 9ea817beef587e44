"""The base of algorithms that learn from every trial so far."""

from abc import abstractmethod
from typing import Any

from pymoo.core.algorithm import Algorithm
from pymoo.core.population import Population
from pymoo.util.display.output import Output
from pymoo.util.optimum import filter_optimum

from ciq.core.space import Genes
from ciq.search.operators import population


class Learner(Algorithm):
    """`pop` holds all that has been evaluated, and `off` the latest batch."""

    def __init__(self) -> None:
        super().__init__(output=Output())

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

    def _set_optimum(self) -> None:
        known = self.opt if self.opt is not None else Population.empty()
        if self.off is not None:
            merged = Population.merge(known, self.off)
            self.opt: Population = filter_optimum(merged, least_infeasible=True)
