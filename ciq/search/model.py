"""A Gaussian process over configurations, which learns how much each control matters."""

import itertools
import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky, lapack
from scipy.optimize import minimize

from ciq.analysis.pareto import Matrix
from ciq.core.space import Control, Space
from ciq.search.listing import places

Rows = NDArray[np.int64]

# The prior, in which the controls share one total by their weights. Spreads are of logarithms.
_TOTAL = 2.5
_OTHER_CHOICE, _OTHER_NUMBER, _WHOLE_RANGE, _ALIGNED = 0.9, 0.4, 2.0, 1.2
_PRODUCTS = 6.0  # Their own total, which they share equally.
_SPREAD = 1.6
_SIGNAL, _SIGNAL_SPREAD = 1.8, 0.7
_NOISE, _NOISE_SPREAD = 0.02, 1.5

_MOST_SIZES = 12  # Whose products are modelled, which makes 66.
_FIT_STEPS = 12  # For each batch. A fit starts where the last one ended.
_JITTER = 1e-4


@dataclass(frozen=True)
class Points:
    """Configurations as coordinates. `groups` says which weight each column has."""

    known: Matrix
    asked: Matrix
    groups: Rows


class Geometry:
    """The squared distance of two configurations is a weighted sum with two terms a control:
    whether the choices differ, and how far apart they are as numbers.

    An unset control lies at the origin, so it is nearer to each choice than they are to each
    other. That is the belief that each choice has its own effect on the default build.

    Each pair of sizes adds a term for their product, since that is what a GPU runs out of: a
    block's threads, a tile's area, a buffer's bytes. A size adds one more for whether it is a power
    of two, since those fill warps and memory segments where their neighbours do not.
    """

    def __init__(self, space: Space, products: bool = True, alignment: bool = True) -> None:
        sizes = np.array(space.sizes)
        ranks = [places(control) for control in space.controls]
        self._starts = np.cumsum(sizes) - sizes
        self._owners = np.repeat(np.arange(len(sizes)), sizes)
        self._heights = np.concatenate(
            [np.where(r < 0, 0, r / max(r.max(), 1) - 0.5) for r in ranks]
        )
        self._ordered = np.flatnonzero([r.max() > 1 for r in ranks])
        self._lengths = np.full(len(self._owners), math.sqrt(0.5))
        self._lengths[self._starts[[c.optional for c in space.controls] & (sizes > 2)]] = 0
        weights = np.array([control.weight for control in space.controls], float)
        weights *= _TOTAL / weights[sizes > 1].sum()
        shares = np.full(len(sizes), _OTHER_CHOICE)
        shares[self._ordered] = _OTHER_NUMBER
        logs = [_logs_of_a_size(control) for control in space.controls]
        spans = np.array([np.ptp(values) for values in logs])
        pairs = list(itertools.combinations(np.flatnonzero(spans * products)[:_MOST_SIZES], 2))
        self._logs, self._pairs = np.concatenate(logs), np.array(pairs, int).reshape(-1, 2)
        self._spans = spans[self._pairs].sum(axis=1)
        powers = [_powers_of_two(control) for control in space.controls]
        self._powers = np.concatenate(powers)
        self._aligned = np.flatnonzero([alignment * np.ptp(each) for each in powers])
        self.prior = np.hstack(
            [
                weights * shares,
                weights[self._ordered] * _WHOLE_RANGE,
                weights[self._aligned] * _ALIGNED,
                np.full(len(pairs), _PRODUCTS / max(len(pairs), 1)),
            ]
        )

    def embed(self, known: Rows, asked: Rows | None = None) -> Points:
        """Only the choices that occur get a column, so a control may have very many."""
        rows = known if asked is None else np.vstack([known, asked])
        codes = rows + self._starts
        occurs = np.bincount(codes.ravel(), minlength=len(self._owners)) > 0
        groups = np.append(self._owners[occurs], np.arange(rows.shape[1], len(self.prior)))
        points = np.zeros((len(rows), len(groups)))
        np.put_along_axis(points, (np.cumsum(occurs) - 1)[codes], self._lengths[codes], axis=1)
        products = self._logs[codes[:, self._pairs]].sum(axis=2) / self._spans
        heights = self._heights[codes[:, self._ordered]]
        powers = self._powers[codes[:, self._aligned]]
        points[:, occurs.sum() :] = np.hstack([heights, powers, products])
        return Points(points[: len(known)], points[len(known) :], groups)


def _logs_of_a_size(control: Control) -> Matrix:
    """Zeros, unless the control is a size: three or more numbers, all above zero."""
    choices = control.choices
    is_size = places(control).min() >= 0 and all(0 < value < math.inf for value in choices)
    return np.array([math.log(v) if is_size and len(choices) > 2 else 0.0 for v in choices])


def _powers_of_two(control: Control) -> Matrix:
    """Ones for those, if the control is a size in whole numbers."""
    choices = control.choices
    whole = _logs_of_a_size(control).any() and all(isinstance(v, Integral) for v in choices)
    return np.array([whole and int(value).bit_count() == 1 for value in choices], float)


def _matern(first: Matrix, second: Matrix, weights: Matrix) -> tuple[Matrix, Matrix]:
    """Matérn's kernel of order 3/2, and its slope in the squared distance."""
    weighted = second * weights
    reach = first @ (-6 * weighted.T)
    reach += 3 * np.einsum("ij,ij,j->i", first, first, weights)[:, None]
    reach += 3 * np.einsum("ij,ij->i", weighted, second)
    reach = np.sqrt(np.maximum(reach, 0))
    decay = np.exp(-reach)
    return (1 + reach) * decay, -1.5 * decay


class Process:
    """Models one quantity. The weights, the signal and the noise are the likeliest under their
    prior; the mean is left open by a constant in the kernel."""

    def __init__(self, geometry: Geometry) -> None:
        self._prior = np.log([*geometry.prior, _SIGNAL, _NOISE])
        self._spreads = np.array([_SPREAD] * len(geometry.prior) + [_SIGNAL_SPREAD, _NOISE_SPREAD])
        self._deviations = np.zeros(len(self._prior))

    def fit(self, points: Points, values: Matrix, steps: int = _FIT_STEPS) -> None:
        self._mean, self._scale = values.mean(), values.std() or 1.0
        targets = (values - self._mean) / self._scale
        self._deviations = minimize(
            self._loss,
            self._deviations,
            (points, targets),
            method="L-BFGS-B",
            jac=True,
            bounds=[(-4, 4)] * len(self._prior),
            options={"maxfun": steps, "maxiter": steps},
        ).x
        self._loss(self._deviations, points, targets)
        self._whitening = lapack.dtrtri(self._factor, lower=True)[0]

    def predict(self, points: Points) -> tuple[Matrix, Matrix]:
        """The mean and the standard deviation, without noise, of each point that is asked."""
        mean, explained = self._condition(points)
        variance = self._signal + 1 - np.einsum("ij,ij->i", explained, explained)
        return mean, self._scale * np.sqrt(np.maximum(variance, 0))

    def draw(self, points: Points, count: int, rng: np.random.Generator) -> tuple[Matrix, Matrix]:
        """The means, and in each of `count` columns one joint draw of the deviations from them."""
        mean, explained = self._condition(points)
        prior = _matern(points.asked, points.asked, self._weights[points.groups])[0]
        covariance = self._signal * prior + 1 - explained @ explained.T
        factor = cholesky(covariance + _JITTER * np.eye(len(mean)), lower=True)
        return mean, self._scale * (factor @ rng.standard_normal((len(mean), count)))

    def _condition(self, points: Points) -> tuple[Matrix, Matrix]:
        kernel = _matern(points.asked, points.known, self._weights[points.groups])[0]
        kernel = self._signal * kernel + 1
        return self._mean + self._scale * (kernel @ self._dual), kernel @ self._whitening.T

    def _loss(self, deviations: Matrix, points: Points, targets: Matrix) -> tuple[float, Matrix]:
        """Minus the log posterior, and its gradient. It leaves the model at these parameters."""
        parameters = np.exp(self._prior + deviations * self._spreads)
        self._weights, (self._signal, noise) = parameters[:-2], parameters[-2:]
        known = points.known
        kernel, slope = _matern(known, known, self._weights[points.groups])
        covariance = self._signal * kernel + 1 + (noise + _JITTER) * np.eye(len(known))
        self._factor = cholesky(covariance, lower=True, check_finite=False)
        inverse = lapack.dpotri(self._factor, lower=True)[0]
        inverse += np.tril(inverse, -1).T
        self._dual = inverse @ targets

        pull = 0.5 * (inverse - np.outer(self._dual, self._dual))
        along = pull * slope * self._signal
        by_column = along.sum(axis=1) @ known**2 - np.einsum("ij,ij->j", known, along @ known)
        by_weight = np.bincount(points.groups, 2 * by_column, len(self._weights))
        gradient = np.append(by_weight, [np.vdot(pull, kernel), np.trace(pull)]) * parameters
        misfit = 0.5 * (targets @ self._dual + deviations @ deviations)
        return misfit + np.log(self._factor.diagonal()).sum(), gradient * self._spreads + deviations
