"""Pareto fronts of rows that are to be minimised."""

import numpy as np
from numpy.typing import NDArray
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

Matrix = NDArray[np.float64]


def non_dominated(values: Matrix) -> list[int]:
    """The rows on the front, in the order of their first column. Of equal rows, the first."""
    if not len(values):
        return []
    distinct, first = np.unique(values, axis=0, return_index=True)
    front = NonDominatedSorting().do(distinct, only_non_dominated_front=True)
    return first[np.sort(front)].tolist()


def spread_out(values: Matrix, chosen: list[int], rest: list[int], count: int) -> list[int]:
    """Extend `chosen` to `count` rows, each time with the row of `rest` farthest from them.

    Distance is in ranks, so that one extreme row does not squash the others together.
    """
    chosen, rest = list(chosen), [row for row in rest if row not in chosen]
    ranks = values.argsort(axis=0, kind="stable").argsort(axis=0, kind="stable")
    while rest and len(chosen) < count:
        gaps = np.linalg.norm(ranks[rest][:, None] - ranks[chosen][None], axis=2).min(axis=1)
        chosen.append(rest.pop(int(gaps.argmax())))
    return chosen
