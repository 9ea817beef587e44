"""The pool/cull genetic algorithm."""

from typing import Any

from pymoo.core.population import Population
from pymoo.operators.survival.rank_and_crowding import RankAndCrowding
from pymoo.termination.max_gen import MaximumGenerationTermination
from pymoo.util.display.output import Output

from ciq.core.errors import CiqError, number_within, whole_number
from ciq.core.space import Genes
from ciq.search.operators import BatchAlgorithm, first_sample, variation
from ciq.search.variation import Row


class PoolCullGA(BatchAlgorithm):
    """A genetic algorithm that replaces the worst of its pool in each generation.

    Generation 1 is the first pool. Each later one culls the worst `cull_size`, by Pareto rank and
    then crowding, and breeds as many new candidates from the survivors: uniform crossover of two,
    after which each gene mutates with probability `mutate_rate`. The defaults make 488 trials.
    """

    def __init__(
        self,
        pool_size: int = 32,
        cull_size: int = 24,
        generations: int = 20,
        mutate_rate: float = 0.1,
    ) -> None:
        self.pool_size = whole_number("pool_size", pool_size, least=2)
        self.cull_size = whole_number("cull_size", cull_size)
        self.generations = whole_number("generations", generations)
        if cull_size >= pool_size:
            raise CiqError(f"cull_size ({cull_size}) must be less than pool_size ({pool_size})")
        self.mutate_rate = number_within("mutate_rate", mutate_rate, 0, 1)
        super().__init__(termination=MaximumGenerationTermination(generations), output=Output())

    def settings(self) -> dict[str, Any] | None:
        if type(self) is not PoolCullGA:
            return None
        names = ("pool_size", "cull_size", "mutate_rate")  # Its generations only set the budget.
        return {"name": "ga", **{name: getattr(self, name) for name in names}}

    def _initialize_infill(self) -> Population:
        return first_sample(self, self.pool_size)

    def _propose(self) -> list[Genes]:
        vary = variation(self)
        keep = self.pool_size - self.cull_size
        self.pop: Population = RankAndCrowding().do(
            self.problem, self.pop, n_survive=keep, random_state=self.random_state
        )
        working = [p.X for p in self.pop if p.CV[0] < 1]

        def child() -> Row:
            if not working:
                return vary.random()
            pair = vary.rng.choice(len(working), size=2, replace=len(working) < 2)
            return vary.mutate_each(vary.cross(*(working[i] for i in pair)), self.mutate_rate)

        return vary.fill(self.cull_size, child)
