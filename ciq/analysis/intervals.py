"""Estimates with confidence intervals, from a few repeated readings.

A reading may be the largest float, which people use as a penalty. So readings are scaled before
they are added, by a power of two, which changes no digit.
"""

import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

ALPHA = 0.05
_TRIM_EVERY = 6
_LARGEST = sys.float_info.max


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def median(readings: Sequence[float]) -> float:
    return 2 * float(statistics.median(reading / 2 for reading in readings))


def estimate(readings: Sequence[float], alpha: float = ALPHA) -> Estimate:
    """The trimmed mean and its two-sided interval (Tukey and McLaughlin).

    A sixth of the readings is trimmed from each end, because a busy machine makes outliers.
    """
    ordered = np.sort(np.asarray(readings, float))
    count = len(ordered)
    if ordered[0] == ordered[-1]:
        return Estimate(*[float(ordered[0])] * 3)
    cut = count // _TRIM_EVERY
    least, most = ordered[cut], ordered[-cut - 1]
    scale = math.ldexp(0.5, math.frexp(max(-least, most))[1])
    winsorised = np.clip(ordered, least, most) / scale
    kept = winsorised[cut : count - cut]
    error = math.sqrt(winsorised.var() * count / (len(kept) * (len(kept) - 1)))
    half = float(stdtrit(len(kept) - 1, 1 - alpha / 2)) * error
    mean = float(kept.mean())
    figures = (scale * figure for figure in (mean, mean - half, mean + half))
    return Estimate(*(min(max(figure, -_LARGEST), _LARGEST) for figure in figures))


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> Estimate | None:
    """The ratio of readings that were taken in pairs.

    None unless all are above zero, and a float can hold the ratio.
    """
    if min(*numerators, *denominators) <= 0:
        return None
    logs = estimate((np.log(numerators) - np.log(denominators)).tolist())
    if max(-logs.low, logs.high) >= math.log(_LARGEST):
        return None
    return Estimate(math.exp(logs.value), math.exp(logs.low), math.exp(logs.high))


def clearly_less(
    first: Sequence[float], second: Sequence[float], alpha: float, resolution: float
) -> bool:
    """Whether paired readings of `first` are below those of `second`, beyond the noise.

    The difference must be significant at `alpha`, and more than the share `resolution`.
    """
    half_gap = estimate([b / 2 - a / 2 for a, b in zip(first, second, strict=True)], alpha)
    return half_gap.low > 0 and half_gap.value > resolution * abs(median(second)) / 2
