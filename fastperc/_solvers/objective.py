"""Penalised cross-entropy: all that a solver knows of the data."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._algebra.vectors import combine, dot
from .._sums.grams import gram_row_cost
from .._sums.shard import LOWEST_EXPONENT
from .._sums.source import Source

THINNING = 20, 32  # rows per row of the sample: the least and the most
AMPLE_ROWS_PER_PARAMETER = 256
THIN_ROWS_PER_PARAMETER = 12
THIN_BYTES = 2**26
THIN_FROM = 6  # rounds' overheads; on cheaper passes, those of a second fit eat the gain
WILD_DOUBLINGS = 12  # above a column's median deviation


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

    def __init__(self, source: Source, ridge: float, fit_intercept: bool) -> None:
        self._source = source
        self.ridge, self.fit_intercept = ridge, fit_intercept
        self.n_rows, self.n_features = source.n_rows, source.n_features
        self.n_outputs, self.pass_cost = source.n_outputs, source.pass_cost
        self.round_cost = source.round_cost
        self.workers = source.workers
        self.is_sparse = source.is_sparse
        self.total_weight = float(source.class_totals.sum())
        self.chance_value = self.total_weight * math.log(max(2, self.n_outputs))

    def origin(self) -> np.ndarray:
        """Return the best parameters whose coefficients are all zero."""
        parameters = np.zeros((self.n_features + 1, self.n_outputs))
        if self.fit_intercept:
            logs = np.log(self._source.class_totals)
            parameters[-1] = logs[1] - logs[0] if self.n_outputs == 1 else logs - logs.mean()
        return parameters

    def evaluate(self, parameters: np.ndarray) -> Point:
        """Make one pass over the data. The caller must not change `parameters` afterwards."""
        value, curvature, gradient = self._source.fused_loss(parameters)
        if self.ridge:
            coef, coef_gradient = parameters[:-1], gradient[:-1]
            value += self.ridge / 2 * dot(self.workers, coef, coef)
            combine(self.workers, coef_gradient, coef_gradient, self.ridge, coef)
        if not self.fit_intercept:
            gradient[-1] = 0
        return Point(parameters, value, gradient, max(curvature, 1e-300))

    def first_point(self, start: np.ndarray | None) -> Point:
        """Evaluate `start`, or the origin if that is None or of no use."""
        if start is not None:
            point = self.evaluate(start)
            # A start that is worse than guessing lies where the curvature has all but vanished.
            if point.value <= self.chance_value and math.isfinite(point.gradient.sum()):
                return point
        point = self.evaluate(self.origin())
        if not math.isfinite(point.value + point.gradient.sum()):
            raise OutOfRangeError
        return point

    def restricted(self, columns: np.ndarray) -> "Objective | None":
        """Return the objective on a copy of some columns, unless that copy would be too large."""
        if len(columns) > self.n_features / (1.5 if self._source.is_sparse else 4):
            return None
        return Objective(self._source.restricted(columns), self.ridge, self.fit_intercept)

    def thinned(self) -> "Objective | None":
        """Return a far cheaper objective with a nearby optimum, if the data is tall enough."""
        rows_per_parameter = self.n_rows // ((self.n_features + 1) * self.n_outputs)
        step = min(rows_per_parameter // AMPLE_ROWS_PER_PARAMETER, THINNING[1])
        step = max(step, THINNING[0], 8 * self._source.n_entries // THIN_BYTES)
        is_cheap = self.pass_cost < max(THIN_FROM * self.round_cost, 1e6)
        if is_cheap or rows_per_parameter < step * THIN_ROWS_PER_PARAMETER:
            return None
        source = self._source.thinned(step, self.ridge)
        # A class that is thin in the sample may be separable there, and so mislead.
        if source.class_counts().min() < 3 * (self.n_features + 1):
            return None
        return Objective(source, self.ridge, self.fit_intercept)

    @cached_property
    def typical_row(self) -> tuple[np.ndarray, np.ndarray]:
        """A centre for the columns, and their usual distances from it."""
        centre, spread = self._source.typical_row
        if self.fit_intercept:
            return centre, spread
        return 0 * centre, np.hypot(centre, spread)  # only an intercept can absorb a shift

    @cached_property
    def centre(self) -> np.ndarray:
        """The row about which `grams` are taken."""
        return self.typical_row[0]

    @cached_property
    def largest_value(self) -> float:
        """The largest |value| in the data."""
        return self._source.largest_value()

    def usual_variances(
        self, columns: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return some columns' mean squared deviations, were each non-zero one the median.

        Also say which columns hold a wild value.
        """
        below = self._source.deviation_histogram(columns, centre).cumsum(axis=1)
        totals = below[:, -1]
        middle, top = ((below < share * totals[:, None]).sum(axis=1) for share in (0.5, 1))
        variances = totals / self.total_weight * np.ldexp(1.0, LOWEST_EXPONENT + middle) ** 2
        return np.minimum(variances, 1e300), top - middle >= WILD_DOUBLINGS

    def gram_row_cost(self, single: bool) -> float:
        """Estimate the cost of adding one row to every output's Gram matrix."""
        row_length = self._source.n_entries / self.n_rows
        return self.n_outputs * gram_row_cost(self.n_features, row_length, single)

    def expect_grams(self) -> None:
        """Have the coming passes record what `grams` needs."""
        self._source.keep_row_curvature()

    def grams(self, point: Point, budget: int, coupled: bool, single: bool) -> np.ndarray:
        """Estimate the loss's Hessian, or its blocks; see `SampledShard.grams`."""
        return self._source.grams(
            point.parameters, self.centre, self.ridge, budget, coupled, single
        )

    def spikes(self, point: Point, count: int) -> Any:
        """Return a sparse U such that U.T @ U is the `count` heaviest terms of the Hessian."""
        return self._source.spikes(point.parameters, count)

    def column_statistics(
        self, point: Point, left_out: Any = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each output's total curvature, and the columns' means and scatters under it.

        `left_out` is None, or `spikes` that are not to count.
        """
        source = self._source
        centre = np.zeros(self.n_features) if source.is_sparse else source.typical_row[0]
        totals, first, second = source.column_moments(point.parameters, centre)
        if left_out is not None:
            share = 1 - 1e-6  # what stays outweighs the rounding error of the subtraction
            products = share * (left_out.T @ left_out[:, [-1]].toarray())
            totals -= products[-1]
            first -= products[:-1]
            second -= share * left_out.power(2).sum(axis=0)[:-1, None]
        totals = np.maximum(totals, 1e-300)
        means = first / totals
        first *= means
        # The floor is the rounding error of the subtraction.
        np.minimum(first, (1 - 1e-14) * second, out=first)
        second -= first
        if not source.is_sparse:
            means += centre[:, None]
        return totals, means, second
