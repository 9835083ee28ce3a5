"""Penalised cross-entropy: all that a solver knows of the data."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ._curvature import GramSampler
from ._shard import Shard
from ._vectors import combine, dot

THINNING = 17  # a prime, so that it is out of step with most periods in the rows
THIN_ROWS_PER_PARAMETER = 12
THIN_BYTES = 2**28
THIN_FROM_COST = 1e6  # on cheaper passes, a second fit's overhead eats the gain


class OutOfRangeError(ArithmeticError):
    """A sum is not finite: X holds NaN or infinity, or values whose squares overflow."""


class Point(NamedTuple):
    """Parameters, and what one pass over the data found there."""

    parameters: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: float  # the sum over rows of weight * p (1 - p)


class Objective:
    """The weighted sum of cross-entropies, plus ridge / 2 times the squared coefficients."""

    def __init__(self, shard: Shard, ridge: float, fit_intercept: bool) -> None:
        self._shard = shard
        self.ridge, self.fit_intercept = ridge, fit_intercept
        self.n_rows, self.n_features = shard.n_rows, shard.n_features
        self.n_outputs, self.pass_cost = shard.n_outputs, shard.pass_cost
        self.workers = shard.workers
        self.total_weight = float(shard.n_rows if shard.weights is None else shard.weights.sum())
        self.chance_value = self.total_weight * math.log(shard.n_classes)

    def origin(self) -> np.ndarray:
        """Return the best parameters whose coefficients are all zero."""
        parameters = np.zeros((self.n_features + 1, self.n_outputs))
        if self.fit_intercept:
            logs = np.log(self._shard.class_totals)
            parameters[-1] = logs[1] - logs[0] if self.n_outputs == 1 else logs - logs.mean()
        return parameters

    def evaluate(self, parameters: np.ndarray) -> Point:
        """Make one pass over the data. The caller must not change `parameters` afterwards."""
        value, curvature, gradient = self._shard.fused_loss(parameters)
        if self.ridge:
            coef, coef_gradient = parameters[:-1], gradient[:-1]
            value += self.ridge / 2 * dot(self.workers, coef, coef)
            combine(self.workers, coef_gradient, coef_gradient, self.ridge, coef)
        if not self.fit_intercept:
            gradient[-1] = 0
        return Point(parameters, value, gradient, max(curvature, 1e-300))

    def thinned(self) -> "Objective | None":
        """Return a far cheaper objective with a nearby optimum, if the data is tall enough."""
        step = max(THINNING, 8 * self._shard.matrix.n_entries // THIN_BYTES | 1)
        rows_needed = THIN_ROWS_PER_PARAMETER * (self.n_features + 1) * self.n_outputs
        if self.n_rows < step * rows_needed or self.pass_cost < THIN_FROM_COST:
            return None
        shard = self._shard.thinned(step)
        # A class that is thin in the sample may be separable there, and so mislead.
        counted = shard.labels if shard.weights is None else shard.labels[shard.weights > 0]
        if np.bincount(counted, minlength=shard.n_classes).min() < 3 * (self.n_features + 1):
            return None
        # The ridge is not scaled down with the rows: it tames the columns that the sample
        # leaves nearly empty.
        return Objective(shard, self.ridge, self.fit_intercept)

    @cached_property
    def centre(self) -> np.ndarray:
        """The row about which `grams` are taken. Only an intercept can absorb such a shift."""
        return self._shard.centre if self.fit_intercept else np.zeros(self.n_features)

    @cached_property
    def _sampler(self) -> GramSampler:
        return GramSampler(self._shard, self.centre, self.ridge)

    def expect_grams(self) -> None:
        """Have the coming passes record what `grams` needs."""
        self._shard.keep_row_curvature()

    def grams(self, point: Point, budget: int, coupled: bool, single: bool) -> np.ndarray:
        """Estimate the loss's Hessian, or its blocks; see `GramSampler.grams`."""
        return self._sampler.grams(point.parameters, point.curvature, budget, coupled, single)

    def column_statistics(self, point: Point) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each output's total curvature, and the columns' means and scatters under it."""
        shard = self._shard
        centre = np.zeros(self.n_features) if shard.matrix.is_sparse else shard.centre
        totals, first, second = shard.column_moments(point.parameters, centre)
        totals = np.maximum(totals, 1e-300)
        means = first / totals
        first *= means
        # The floor is the rounding error of the subtraction.
        np.minimum(first, (1 - 1e-14) * second, out=first)
        second -= first
        if not shard.matrix.is_sparse:
            means += centre[:, None]
        return totals, means, second
