"""NSGA-III."""

import math
import warnings
from typing import Any

import numpy as np
from pymoo.algorithms.moo.nsga3 import NSGA3, ReferenceDirectionSurvival
from pymoo.util.ref_dirs.das_dennis import DasDennis

from ciq.search.operators import Breeding, FirstSample

_POPULATION = 32


class Nsga3(NSGA3):
    """pymoo's NSGA-III, with ciq's operators and as many reference directions as fit in 32."""

    def __init__(self) -> None:
        operators = {"sampling": FirstSample(), "mating": Breeding()}
        super().__init__(None, _POPULATION, eliminate_duplicates=False, survival=None, **operators)

    def _setup(self, problem: Any, **kwargs: Any) -> None:
        count = problem.n_obj
        fitting = (p for p in range(_POPULATION) if math.comb(p + count - 1, p) <= _POPULATION)
        partitions = max(1, *fitting)
        self.ref_dirs = DasDennis(partitions, count).next() if count > 1 else np.ones((1, 1))
        self.survival = ReferenceDirectionSurvival(self.ref_dirs)

    def advance(self, *args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings():  # pymoo's normalisation turns all warnings off for good.
            return super().advance(*args, **kwargs)
