"""Estimates with confidence intervals, from a few repeated readings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
_TRIM_EVERY = 6


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def estimate(readings: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """The trimmed mean and its two-sided interval (Tukey and McLaughlin).

    A sixth of the readings is trimmed from each end, because a busy machine makes outliers.
    """
    ordered = np.sort(np.asarray(readings, float))
    count = len(ordered)
    if ordered[0] == ordered[-1]:
        return Estimate(*[float(ordered[0])] * 3)
    cut = count // _TRIM_EVERY
    kept = ordered[cut : count - cut]
    winsorised = np.clip(ordered, kept[0], kept[-1])
    error = math.sqrt(winsorised.var() * count / (len(kept) * (len(kept) - 1)))
    half = float(stdtrit(len(kept) - 1, 1 - alpha / 2)) * error
    mean = float(kept.mean())
    return Estimate(mean, mean - half, mean + half)


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate | None:
    """The ratio of readings that were taken in pairs. None unless all are above zero."""
    if min(*numerators, *denominators) <= 0:
        return None
    logs = estimate(np.log(np.divide(numerators, denominators)).tolist())
    return Estimate(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high))


def clearly_less(
    first: Sequence[float], second: Sequence[float], alpha: float, resolution: float
) -> bool:
    """Whether paired readings of `first` are below those of `second`, beyond the noise.

    The difference must be significant at `alpha`, and more than the share `resolution`.
    """
    gap = estimate(np.subtract(second, first).tolist(), alpha)
    return gap.low > 0 and gap.value > resolution * abs(float(np.median(second)))
