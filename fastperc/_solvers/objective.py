"""A loss plus a penalty: all that a solver knows of the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._algebra.vectors import Algebra
from .._sums.curvature import Curvature, OutOfRangeError
from .._sums.pruned import Pruned
from .._sums.quadratics import Diagonal, Full
from .._sums.response import Response
from .._sums.sampling import Sampling
from .._sums.shard import Moments
from .._sums.source import Newton, RowSource, Source
from .penalty import Penalty

# Smaller relative changes in the value are better judged by gradients: in float64, and in float32.
VALUE_NOISE, FLOAT32_NOISE = 1e-12, 1e-6
SLIGHT_RISE = 1e-10  # of the value: not worth a pass to measure more closely
USUAL_CURVATURE = 0.1  # a guess at the mean of p (1 - p)
COLLINEAR = 1e-15  # unpenalised, a direction with less of its columns' curvature counts as flat
NO_PENALTY = 1e-20  # a weaker one is lost in that, on columns of ordinary size
SMALLEST_SLOPE = 1e-140  # an unpenalised column with less has squares that underflow


class Point(NamedTuple):
    """Parameters, and what one pass over the data found there."""

    objective: "Objective"
    parameters: np.ndarray
    value: float
    gradient: np.ndarray  # of all but the L1 term
    curvature: Curvature  # of the loss alone

    def moments(self) -> Moments:
        """Return the loss's centred diagonal."""
        return self.noted(self.curvature.moments(self.objective.source.moments_centre))

    def diagonal(self, moments: Moments) -> np.ndarray:
        """Return each coefficient's curvature from the loss, were any intercept to follow it."""
        totals, means, scatters = moments
        return scatters if self.objective.fit_intercept else scatters + totals * means**2

    @property
    def stand_in_curvature(self) -> np.ndarray:
        """For a column that repeats the intercept, its uncentred curvature; and else zero.

        Once centred it has none, so a step would follow the rounding error of its gradient.
        """
        objective = self.objective
        return self.curvature.total * objective.repeats_intercept * objective.centre[:, None] ** 2

    def hessian_product(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function that multiplies by the smooth terms' Hessian, made definite."""
        penalty, product = self.objective.penalty, self.objective.hessian_product(self.curvature)
        if not np.any(is_loose := penalty.ridges + penalty.lassos <= NO_PENALTY):
            return product
        # A column that is a sum of others differs from it by rounding, which must not be fitted.
        floor = COLLINEAR * is_loose * self.diagonal(self.moments())
        floor = np.vstack([floor + self.stand_in_curvature, 0 * self.parameters[-1]])
        return lambda direction: product(direction) + floor * direction

    def noted(self, moments: Moments) -> Moments:
        """Keep a copy of this point's moments, if the objective's Hessian cache wants them."""
        if self.objective.hessian_cache and self.objective.hessian_cache.wants_diagonal:
            self.objective.hessian_cache.diagonal = Diagonal.of(moments, self.curvature.total)
        return moments

    def rough_moments(self) -> Moments:
        """Return about the same as `moments`, sooner."""
        return self.noted(self.curvature.rough_moments(self.objective.source.moments_centre))


def spread_out(columns: np.ndarray, n_features: int, parameters: np.ndarray) -> np.ndarray:
    """Return the parameters of some columns, with zeros for the others."""
    whole = np.zeros((n_features + 1, parameters.shape[1]))
    whole[columns], whole[-1] = parameters[:-1], parameters[-1]
    return whole


@dataclass
class WarmState:
    """What one fit leaves for the next on the same rows, under another penalty."""

    point: Point | None = None  # where it ended
    subset: Source | None = None
    preconditioners: Any = None  # its `PreconditionerChoice`
    in_span: "WarmState | None" = None
    parameters: np.ndarray | None = None  # in a span, to which a start need not be projected


@dataclass
class HessianCache:
    """The curvature that a fit has met, from which later batches can go on."""

    wants_diagonal: bool
    diagonal: Diagonal | None = None  # the latest that a preconditioner took
    last: Curvature | None = None  # where it ended
    final: Diagonal | Full | None = None  # the same, if the solver has it in the form to keep


class Objective:
    """The weighted sum of the rows' losses, plus a penalty."""

    def __init__(
        self,
        source: Source,
        penalty: Penalty,
        fit_intercept: bool,
        algebra: Algebra,
        warm_state: WarmState | None = None,
    ) -> None:
        self.source, self.costs, self.penalty = source, source.costs, penalty
        self.fit_intercept, self.algebra, self.warm_state = fit_intercept, algebra, warm_state
        self.total_weight = source.weighing.total
        self.chance_value = source.weighing.chance_value()
        self.is_float32 = False  # its passes are
        self.is_part = False  # of another, whose optimum may differ
        self.hessian_cache: HessianCache | None = None
        self.log: Callable[[str], Any] = str  # it is told of each choice of method
        # To the parameters of the objective that this one was made from, and back.
        self.expand: Callable[[np.ndarray], np.ndarray] = np.asarray
        self.project: Callable[[np.ndarray], np.ndarray] = np.asarray
        self.errors: Callable[[np.ndarray], tuple[float, float]] | None = None  # of `expand`

    @property
    def noise(self) -> float:
        """The share of a value that may be rounding error."""
        return FLOAT32_NOISE if self.is_float32 else VALUE_NOISE

    @property
    def _least_variance(self) -> Any:
        """See `Sampling`. It is rounded, so that neighbours on a path can share leverages."""
        l2, scales = self.penalty.l2, np.squeeze(self.penalty.controls.scales)
        ridge = l2 and 256.0 ** round(math.log(l2, 256))
        return ridge * scales**2 / (USUAL_CURVATURE * self.total_weight)

    def evaluate(self, parameters: np.ndarray) -> Point:
        """Make one pass over the data. The caller must not change `parameters` afterwards."""
        return self.point_of(parameters, *self.source.evaluate(parameters))

    def point_of(
        self, parameters: np.ndarray, loss: float, gradient: np.ndarray, curvature: Curvature
    ) -> Point:
        """Add the penalty to what a pass found."""
        coef = parameters[:-1]
        self.penalty.add_ridge(self.algebra, gradient[:-1], coef)
        if not self.fit_intercept:
            gradient[-1] = 0
        value = loss + self.penalty.table.value(coef)
        return Point(self, parameters, value, gradient, curvature)

    def value(self, parameters: np.ndarray) -> float:
        """Make one pass, for the value alone."""
        return self.evaluate(parameters).value

    def near(self, old: np.ndarray, new: np.ndarray, value: float) -> Point:
        """Evaluate `new`, and find its value from the gradients along a short move from `old`.

        Columns in large units give each value a rounding error that may exceed their difference.
        """
        point, move = self.evaluate(new), new - old
        l1_rise = self.penalty.l1_change(old[:-1], new[:-1])
        slope = self.algebra.dot(point.gradient, move)  # by convexity, the rise is at most this
        if not slope + l1_rise <= SLIGHT_RISE * value:
            slope = (slope + self.algebra.dot(self.evaluate(old).gradient, move)) / 2
        return point._replace(value=max(point.value, value + slope + l1_rise))

    def with_ridge(self, product: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Turn the loss's Hessian times `direction` into that of all the smooth terms."""
        self.penalty.add_ridge(self.algebra, product[:-1], direction[:-1])
        product[-1] *= self.fit_intercept
        return product

    def hessian_product(self, curvature: Curvature | Pruned) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function that multiplies by the Hessian of the smooth terms."""
        return lambda direction: self.with_ridge(curvature.product(direction)[0], direction)

    def first_point(self, start: np.ndarray | None) -> Point:
        """Evaluate `start`, or, if that is of no use, the best parameters with no coefficients."""
        if start is not None:
            point = self._resumed(start) or self.evaluate(self.penalty.projected(start))
            # A start that is worse than guessing lies where the curvature has all but vanished.
            if point.value <= self.chance_value and math.isfinite(point.gradient.sum()):
                return point
        origin = self.penalty.projected(self.null_parameters())
        if self.penalty.is_bounded:
            origin[-1] -= np.einsum("j,jk->k", self.centre, origin[:-1])
        point = self.evaluate(origin)
        if not math.isfinite(point.value + point.gradient.sum()):
            raise OutOfRangeError
        if self.penalty.has_unpenalised:
            sizes = abs(point.gradient[:-1]).max(axis=1, keepdims=True)
            if (self.penalty.is_unpenalised & (sizes > 0) & (sizes < SMALLEST_SLOPE)).any():
                raise OutOfRangeError
        return point

    def compiled(self, start: np.ndarray | None, *goals: float) -> Newton | None:
        """Return `Source.newton`, begun where `first_point` would be."""
        if newton := self.source.newton(self.penalty.table, self.fit_intercept, *goals):
            if start is not None:
                newton.begin(start, is_centred=False)
            if start is None or not newton.value <= self.chance_value:
                newton.begin(self.null_parameters(), is_centred=True)
        return newton

    def leave_at(self, point: Point | None) -> None:
        """Put the last point in any warm state, with no reference back to that."""
        if self.hessian_cache and point and point.objective.hessian_cache is self.hessian_cache:
            self.hessian_cache.last = point.curvature
        if self.warm_state:
            is_own = point and point.objective is self
            self.warm_state.point = (
                point._replace(objective=self.over(self.source)) if point and is_own else None
            )

    def _resumed(self, parameters: np.ndarray) -> Point | None:
        """Return the last fit's point under this penalty, with no pass, if it is at these."""
        old = self.warm_state and self.warm_state.point
        if not (old and old.objective.source is self.source):
            return None
        if not np.allclose(old.parameters, parameters, 2**-23, 0):  # float32 may have held them
            return None
        penalty, coef, gradient = old.objective.penalty, old.parameters[:-1], old.gradient.copy()
        gradient[:-1] += (self.penalty.ridges - penalty.ridges) * coef
        change = self.penalty.table.value(coef) - penalty.table.value(coef)
        return Point(self, old.parameters, old.value + change, gradient, old.curvature)

    def prior_intercept(self) -> np.ndarray | float:
        """Return the best intercepts for coefficients of zero."""
        return self.source.weighing.null_intercepts() if self.fit_intercept else 0.0

    def null_parameters(self) -> np.ndarray:
        """Return those, under coefficients of zero."""
        parameters = np.zeros((self.costs.n_features + 1, self.costs.n_outputs))
        parameters[-1] = self.prior_intercept()
        return parameters

    @cached_property
    def centre(self) -> np.ndarray:
        """The row about which Hessians are taken. Only an intercept can absorb a shift."""
        return self.source.typical_row * self.fit_intercept

    @cached_property
    def repeats_intercept(self) -> Any:
        """A mask of the unpenalised columns that are constant, if there is an intercept."""
        has_ranges = isinstance(self.source, RowSource) and self.source.weighing.has_classes
        if not (has_ranges and self.fit_intercept and self.penalty.has_unpenalised):
            return np.False_
        lowest, highest = self.source.class_ranges
        return self.penalty.is_unpenalised & (lowest.min(axis=0) == highest.max(axis=0))[:, None]

    @cached_property
    def non_smooth(self) -> tuple[Penalty | None, Any]:
        """The penalty of the columns that have L1 or a bound, if any do, and an index of them."""
        if self.penalty.is_smooth or not (is_limited := self.penalty.is_limited).any():
            return None, None
        if is_limited.all():
            return self.penalty, slice(self.costs.n_features)
        return self.penalty.restricted(columns := np.flatnonzero(is_limited)), columns

    def centred(self, gradient: np.ndarray) -> np.ndarray:
        """Return the coefficients' gradient, were the columns less `centre`."""
        if not self.centre.any():
            return gradient[:-1]
        return gradient[:-1] - self.centre[:, None] * gradient[-1]

    def sampling(self, budget: int, single: bool = False) -> Sampling:
        """Say how to estimate a Hessian from about so many rows per output."""
        return Sampling(self.centre, self._least_variance, budget / self.costs.n_rows, single)

    def over(self, source: Source) -> "Objective":
        """Return the objective on other rows."""
        return Objective(source, self.penalty, self.fit_intercept, self.algebra)

    def under(self, penalty: Penalty) -> "Objective":
        """Return the objective with another penalty, to be minimised in this one's place."""
        other = Objective(self.source, penalty, self.fit_intercept, self.algebra, self.warm_state)
        other.hessian_cache, other.log = self.hessian_cache, self.log
        return other

    def restricted(self, columns: np.ndarray) -> "Objective":
        """Return the objective on a copy of some columns."""
        source, penalty = self.source.restricted(columns), self.penalty.restricted(columns)
        part = Objective(source, penalty, self.fit_intercept, self.algebra)
        part.expand, part.is_part = partial(spread_out, columns, self.costs.n_features), True
        return part

    def in_row_span(self) -> "Objective | None":
        """Return an equal objective with far fewer columns, as a ridge's optimum is in that span.

        The columns that have more than a ridge, or none, stay as they are.
        """
        penalty, width = self.penalty, self.costs.n_features
        is_kept = np.broadcast_to(penalty.is_special, width)
        scales = np.where(is_kept, 0, np.sqrt(penalty.l2 / np.ravel(penalty.ridges)))
        if (span := self.source.row_span(scales)) is None:
            return None
        source, basis = span
        own = penalty.restricted(np.flatnonzero(is_kept))
        own = (
            own.with_ridge_columns(basis.size, penalty.l2) if is_kept.any() else Penalty(penalty.l2)
        )
        reduced = Objective(source, own, self.fit_intercept, self.algebra)
        reduced.expand, reduced.project, reduced.log = basis.expand, basis.project, self.log
        reduced.errors = basis.errors
        if self.warm_state:
            reduced.warm_state = self.warm_state.in_span = self.warm_state.in_span or WarmState()
        return reduced

    def pruning(self, in_float32: bool) -> "Objective | None":
        """Return the same objective over `Source.pruning`."""
        if (source := self.source.pruning(in_float32)) is None:
            return None
        same = self.over(source)
        same.warm_state, same.hessian_cache = self.warm_state, self.hessian_cache
        same.is_float32 = in_float32
        return same

    def subset(self, step: int) -> Source:
        """Copy about one row in `step`, with their own weights."""
        if self.warm_state and self.warm_state.subset:
            return self.warm_state.subset
        subset = self.source.thinned(step, self._least_variance).with_response(Response.unboosted)
        if self.warm_state:
            self.warm_state.subset = subset
        return subset

    def thinned(self, step: int) -> "Objective":
        """Return the objective on about one row in `step`, weighted to stand for all."""
        return self.over(self.source.thinned(step, self._least_variance))
