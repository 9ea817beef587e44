"""NSGA-II."""

from pymoo.algorithms.moo.nsga2 import NSGA2

from ciq.search.operators import Breeding, FirstSample


def nsga2() -> NSGA2:
    """pymoo's NSGA-II, with a population of 32 and ciq's operators."""
    return NSGA2(pop_size=32, sampling=FirstSample(), mating=Breeding(), eliminate_duplicates=False)
