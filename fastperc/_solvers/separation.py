"""Notice that an objective has no optimum, and minimise it under a very weak ridge instead.

It has none if some direction of the unpenalised coefficients helps a row and harms none.
docs/solver.md explains the three tests.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._algebra.conjugate_gradients import conjugate_gradients
from .._sums.response import Response
from .method import Observer
from .minimise import Solution, minimise
from .objective import Objective, Point
from .penalty import Penalty
from .preconditioners.block import Block, Entries, block_cost
from .preconditioners.diagonal import CentredDiagonal
from .proof import LEAP, easy_gains

# The weight of a barrier on each row. Its curvature outweighs the loss's from a margin of 20, which
# a fit passes long before it ends, and float64 can still see it beside a million other rows.
BARRIER = 1e-6
# A fit may go so far that the barrier's curvature is rounding error too. If a column's deviation
# moves the scores by more than this, the search is made again from nearer the origin.
FARTHEST = 300
FADING = 0.9  # an exact round that finds no direction leaves at most 0.5 of its size
NEAR_INFIMUM = 1e-9  # an estimated gap at which the separated rows' margins are past 20
REAL_GAIN = 1e-6  # of the objective: what a default fit may not leave
MOST_PRODUCTS = 200  # in one solve; a Hessian that costs fewer is factored
SMALL_RANGE = 1 / 16  # the ridge is weakened for a column with less, so that it stays very weak
UNTOUCHED = 1e-3  # a column with less of the largest part in a direction is not named
NO_COLUMNS = np.empty(0, int)


class SeparatedError(Exception):
    """The objective has no optimum."""


def minimise_or_regularise(
    objective: Objective,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None,
    ridge: float | None,
) -> Solution:
    """Like `minimise`. With no optimum, add `ridge`, and say which columns are the cause.

    If there is no ridge to add, raise `SeparatedError`.
    """
    if not objective.penalty.has_unpenalised:
        return minimise(objective, start, target_gap, max_iter, observer)
    watch = _Watch(objective, observer, max_iter)
    if not len(columns := lone_separators(objective)):
        solution = minimise(objective, start, target_gap, max_iter, watch.with_tests)
        columns, start = watch.columns, None
        is_open = not (len(columns) or solution.is_attained or solution.status == "stopped")
        if is_open and solution.gap <= NEAR_INFIMUM:
            columns = joint_separators(objective, solution.parameters)
        if not len(columns):
            return solution
    if ridge is None:
        raise SeparatedError
    lowest, highest = objective.source.class_ranges
    spans = (highest.max(axis=0) - lowest.min(axis=0))[:, None]
    shares = np.where(spans > 0, np.minimum(1, spans / SMALL_RANGE) ** 2, 1)
    regularised = objective.under(objective.penalty.with_ridge_on_unpenalised(ridge, shares))
    solution = minimise(regularised, start, target_gap, max_iter, observer and watch.report)
    value = objective.value(solution.parameters)
    return solution._replace(bound=math.inf, value=value, separating=columns, is_attained=False)


class _Watch:
    """Stands before the observer of a fit, which sees its two parts as one."""

    def __init__(self, objective: Objective, observer: Observer | None, max_iter: int) -> None:
        self.objective, self.observer, self.max_iter = objective, observer, max_iter
        self.columns, self.n_seen, self.next_test = NO_COLUMNS, 0, 32

    def report(self, _: int, gap: float, latest: Callable, value: Callable) -> bool:
        """Pass an iteration on."""
        self.n_seen += 1
        if self.observer is None or self.n_seen > self.max_iter:
            return False
        return self.observer(self.n_seen, gap, latest, value)

    def with_tests(self, n_iter: int, gap: float, latest: Callable, value: Callable) -> bool:
        """Do the same, and stop as soon as the fit is seen to be heading for infinity."""
        if self.report(n_iter, gap, latest, value):
            return True
        if value() < math.log(2):  # no row of full weight is wrong
            self.columns = _complete_separators(self.objective, latest())
        if not len(self.columns) and gap <= NEAR_INFIMUM and n_iter >= self.next_test:
            self.columns, self.next_test = joint_separators(self.objective, latest()), 2 * n_iter
        return bool(len(self.columns))


def lone_signs(lowest: np.ndarray, highest: np.ndarray, fit_intercept: bool) -> np.ndarray:
    """Return zero for a column, unless some value has each class wholly on one side of it.

    Then return -1 if the first class lies highest, and else 1. The ranges are by class and column.
    """
    order, columns = (lowest / 2 + highest / 2).argsort(0, "stable"), np.arange(lowest.shape[1])
    lowest, highest = lowest[order, columns], highest[order, columns]
    below = np.maximum.accumulate(highest)[:-1]
    above = np.minimum.accumulate(lowest[::-1])[-2::-1]
    is_split = below <= above if fit_intercept else (below <= 0) & (above >= 0)
    varies = lowest[0] < highest[-1]
    return np.where(order[-1], 1, -1) * (is_split.any(axis=0) & varies)


def lone_separators(objective: Objective) -> np.ndarray:
    """Return the columns that separate alone, and whose coefficients nothing would hold back."""
    penalty, (lowest, highest) = objective.penalty, objective.source.class_ranges
    signs = lone_signs(lowest, highest, objective.fit_intercept)
    if not signs.any():
        return NO_COLUMNS
    may_rise, may_fall = np.ravel(penalty.upper) == np.inf, np.ravel(penalty.lower) == -np.inf
    is_open = np.where(signs > 0, may_rise, may_fall) if len(lowest) == 2 else may_rise | may_fall
    return np.flatnonzero((signs != 0) & is_open & np.ravel(penalty.is_unpenalised))


def _complete_separators(objective: Objective, parameters: np.ndarray) -> np.ndarray:
    """Return the columns in use, if the coefficients that may grow get every row right."""
    direction = parameters.copy()
    direction[:-1] *= objective.penalty.may_grow(parameters[:-1])
    # So far out, any margin beyond rounding error leaves a loss of exactly zero.
    if objective.source.evaluate(1e15 * direction)[0] != 0:
        return NO_COLUMNS
    return _columns_of(objective.evaluate(parameters), direction)


def joint_separators(objective: Objective, parameters: np.ndarray) -> np.ndarray:
    """Return the columns of a direction that moves only the rows whose loss has vanished."""
    mask = objective.penalty.may_grow(parameters[:-1]) & ~objective.repeats_intercept
    even = objective
    if objective.source.weighing.is_weighted:  # weights have no say in whether an optimum exists
        even = objective.over(objective.source.with_response(Response.unweighted))
    point = even.evaluate(parameters)
    if len(columns := _follow_barrier(objective, point, mask, 1)) or not mask.any():
        return columns
    totals, _, scatters = point.curvature.moments(even.source.moments_centre)
    shrinkage = np.max(abs(parameters[:-1]) * np.sqrt(scatters / totals)) / FARTHEST
    if not shrinkage > 1:
        return columns
    return _follow_barrier(objective, even.evaluate(parameters / shrinkage), mask, shrinkage)


def _follow_barrier(
    objective: Objective, point: Point, mask: np.ndarray, shrinkage: float
) -> np.ndarray:
    """Look for a separating direction from a point, whose parameters have been divided so."""
    even, last_size = point.objective, math.inf
    while mask.any() and (found := _flat_direction(point, mask)):
        direction, size = found
        if (is_blocked := mask & _meets_bound(objective.penalty, direction)).any():
            mask = mask & ~is_blocked
            continue
        far = objective.evaluate(shrinkage * point.parameters + LEAP * direction)
        value = objective.value(shrinkage * point.parameters)
        enough = REAL_GAIN * value
        if far.value <= value + enough:
            # A wild value makes such a direction too, too short to move any other row. Past that
            # row, its column shows the gain that it hid.
            if not (hides := mask & easy_gains(far, enough)[:-1]).any():
                return _columns_of(point, direction)
            mask = mask & ~hides.any(axis=1, keepdims=True)
        elif size < FADING * last_size:
            # It harms some row. It is also Newton's step on the barrier, which has a minimum unless
            # the rows are separated, so the direction fades if it is followed.
            point, last_size = even.evaluate(point.parameters + direction / 2), size
        else:
            return _columns_of(point, direction)
    return NO_COLUMNS


def _meets_bound(penalty: Penalty, direction: np.ndarray) -> np.ndarray | bool:
    """Mark where it heads for one. Several classes can all shift away from a bound instead."""
    if direction.shape[1] > 1:
        return False
    return np.isfinite(np.where(direction[:-1] > 0, penalty.upper, penalty.lower))


def _flat_direction(point: Point, mask: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Find one with less curvature from the loss than from a barrier, and the sum of the two."""
    algebra = point.objective.algebra
    damped = point._replace(curvature=point.curvature.damped(BARRIER))
    product, solve, direction = damped.hessian_product(), _solver(damped, mask), point.parameters
    pull = damped.curvature.product(direction)[0] - point.curvature.product(direction)[0]
    size = math.inf
    while True:
        direction = conjugate_gradients(algebra, product, solve, pull, 1e-10, MOST_PRODUCTS)[0]
        # These curvatures are sums over the rows' moves, so a redundant column adds nothing.
        last, (damped_product, size) = size, damped.curvature.product(direction)
        undamped, by_loss = point.curvature.product(direction)
        # Each separated row would add about one barrier's weight to the size.
        if not size > BARRIER / 4:
            return None
        if by_loss < size / 2:
            return direction, size
        if not size < FADING * last:
            return None
        pull = damped_product - undamped


def _solver(point: Point, mask: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a preconditioner that moves only the intercepts and a mask of the coefficients."""
    objective, entries = point.objective, Entries(point.objective, mask)
    costs = objective.costs
    if block_cost(costs, entries, costs.n_rows) <= MOST_PRODUCTS * costs.product():
        return Block(objective, point.curvature, entries).solve
    kept = partial(np.multiply, np.vstack([mask, np.ones(mask.shape[1])]))
    diagonal = CentredDiagonal(point)
    return lambda residual: kept(_centred(diagonal.solve(kept(residual))))


def _centred(step: np.ndarray) -> np.ndarray:
    return step - step.mean(axis=1, keepdims=True) if step.shape[1] > 1 else step


def _columns_of(point: Point, direction: np.ndarray) -> np.ndarray:
    """Return those that have a part in a direction, the largest first."""
    # Under a heavy barrier all rows count about alike, save those with wild values.
    scatters = point.curvature.damped(1).moments(None).scatters
    parts = (abs(direction[:-1]) * np.sqrt(scatters)).max(axis=1)
    order = np.argsort(-parts, kind="stable")
    return order[parts[order] > UNTOUCHED * parts.max()]
