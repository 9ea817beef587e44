"""Rank statistics for comparing algorithms over repeated runs. Higher scores are better."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from ciq.analysis.intervals import ALPHA
from ciq.analysis.pareto import Matrix


def mann_whitney(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """The two-sided p-value, and Vargha and Delaney's A12.

    A12 is the chance that a run of `first` beats one of `second`, with a tie counted as half.
    """
    ranks = stats.rankdata([*first, *second])  # A run that found nothing scores minus infinity.
    if np.ptp(ranks) == 0:
        return 1.0, 0.5
    result = stats.mannwhitneyu(ranks[: len(first)], ranks[len(first) :])
    return float(result.pvalue), float(result.statistic) / (len(first) * len(second))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values after Holm's correction for their number, in their given order."""
    order = np.argsort(p_values)
    steps = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(steps), 1)[np.argsort(order)].tolist()


@dataclass(frozen=True)
class Ranking:
    """Rank 1 is the best. Ranks that differ by `critical_difference` differ by Nemenyi's test."""

    ranks: list[float]
    p_value: float
    critical_difference: float


def friedman(scores: Matrix) -> Ranking:
    """Rank the columns, of which there are at least two, within each row."""
    blocks, count = scores.shape
    ranks = stats.rankdata(-scores, axis=1)
    decided = int(np.count_nonzero(np.ptp(ranks, axis=1)))
    if not decided:
        p_value = 1.0
    elif count == 2:  # Friedman's test is then the sign test.
        p_value = stats.binomtest(int((ranks[:, 0] == 1).sum()), decided).pvalue
    else:
        p_value = stats.friedmanchisquare(*ranks.T).pvalue
    reach = stats.studentized_range.ppf(1 - ALPHA, count, np.inf)
    critical = reach * math.sqrt(count * (count + 1) / (12 * blocks))
    return Ranking(ranks.mean(axis=0).tolist(), float(p_value), float(critical))
