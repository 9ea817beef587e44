"""SMS-EMOA."""

from typing import Any

from pymoo.algorithms.moo.sms import SMSEMOA
from pymoo.operators.survival.rank_and_crowding import RankAndCrowding

from ciq.search.operators import Breeding, FirstSample


class SmsEmoa(SMSEMOA):
    """pymoo's SMS-EMOA, with ciq's operators, a population of 32 and as many offspring a step."""

    def __init__(self) -> None:
        super().__init__(
            pop_size=32,
            sampling=FirstSample(),
            mating=Breeding(),
            eliminate_duplicates=False,
            normalize=False,  # Survival then scales by those that worked, and not by the failed.
        )

    def _setup(self, problem: Any, **kwargs: Any) -> None:
        if problem.n_obj == 1:  # There is no hypervolume to settle ties by.
            self.survival = RankAndCrowding()
