"""Pareto fronts of rows that are to be minimised."""

import moocore
import numpy as np
from numpy.typing import NDArray
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

Matrix = NDArray[np.float64]

_MARGIN = 0.1


def non_dominated(values: Matrix) -> list[int]:
    """The rows on the front, in the order of their first column. Of equal rows, the first."""
    if not len(values):
        return []
    distinct, first = np.unique(values, axis=0, return_index=True)
    front = NonDominatedSorting().do(distinct, only_non_dominated_front=True)
    return first[np.sort(front)].tolist()


def fill_out(values: Matrix, chosen: list[int], count: int) -> list[int]:
    """Extend `chosen` to `count` rows, each time with the row of the front that adds most to their
    hypervolume. That is taken of logarithms, so that one extreme row does not squash the others."""
    rows = chosen + [row for row in non_dominated(values) if row not in chosen]
    points = np.column_stack([_relative(column) for column in values[rows].T])
    volume = moocore.Hypervolume(points.max(axis=0) + _MARGIN)
    taken, rest = list(range(len(chosen))), list(range(len(chosen), len(rows)))
    while rest and len(taken) < count:
        taken.append(rest.pop(int(np.argmax([volume(points[[*taken, at]]) for at in rest]))))
    return [rows[at] for at in taken]


def _relative(column: Matrix) -> Matrix:
    """Values on a scale whose differences are relative ones, in the same order."""
    if (column > 0).all() or (column < 0).all():
        return np.sign(column) * np.log(abs(column))
    return column / (abs(column).max() or 1)
