"""Bound a point's distance from the optimum by a duality gap; docs/solver.md derives it.

Any probabilities whose residuals sum to zero give a bound. Good ones come from a Newton step on
the parameters whose gradient is largest, and it need only use some of the rows.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .._algebra.conjugate_gradients import conjugate_gradients
from .._runtime.dispatch import kernels
from .._sums.curvature import Curvature
from .._sums.shard import Moments
from .objective import Objective, Point
from .preconditioners.block import Block, Entries, block_cost

EPSILON = np.finfo(float).eps
SUBSET_STEP = 24  # a step on one row in so many loosens the bound as much; 100 is allowed
SUBSET_ROWS = 20  # per column in the step, so that the subset tells them apart
REFINING_PRODUCTS = 8, 48  # in a refinement, and in an urgent one
LEAP = 1e3  # a Newton step adds 1 to a vanishing row's margin, and exp(-1000) is zero
OVERHEAD = 1e6  # any attempt takes about as long in Python
URGENCY = 4  # times its credit that a prover may spend, once steps cannot help
NEAR_MISS = 10  # times the allowance: a few more cheap steps may make that up
STEEP = 1 / 32  # a column that would use up this share of the allowance joins the step


def _gradient_errors(point: Point, centred: np.ndarray) -> np.ndarray | None:
    """Return each column's rounding error. That takes a pass, so only if it may excuse one."""
    objective = point.objective
    if not objective.penalty.has_unpenalised:
        return None
    error = kernels.gradient_error(objective.costs.n_rows, point.value)
    is_small = abs(centred) <= error * objective.source.largest_value
    return (
        error * point.curvature.magnitudes
        if (objective.penalty.is_unpenalised & is_small).any()
        else None
    )


def duality_gap(
    point: Point, gradient: np.ndarray, divergence: float, is_balanced: bool = False
) -> float:
    """Return the bound from residuals that would give this gradient.

    If they are taken to be balanced, so that the intercepts' gradient is zero, it is an estimate.
    """
    centred = point.objective.centred(gradient)
    imbalance = 0 if is_balanced else abs(gradient[-1]).sum()
    dual_point = centred, _gradient_errors(point, centred), imbalance, divergence
    return point.objective.penalty.table.duality_gap(
        point.parameters[:-1], *dual_point, point.value
    )


def corrected_gap(
    point: Point,
    curvature: Curvature,
    solve: Callable,
    step: np.ndarray | None,
    enough: float,
    is_urgent: bool,
) -> float:
    """Return the bound after a Newton step on some rows, in the parameters that `solve` moves."""
    objective, penalty, best = point.objective, point.objective.penalty, math.inf
    subgradient = point.gradient
    if penalty.l1:
        subgradient = np.vstack(
            [subgradient[:-1] + penalty.lassos * np.sign(point.parameters[:-1]), subgradient[-1]]
        )
    step = solve(-subgradient) if step is None else step
    # A row that lost all its residual would still count in the magnitudes by which unpenalised
    # gradients are judged, and a wild one would hide them. So then none may lose over half.
    reach = 2 if penalty.has_unpenalised else 1
    for n_left in range(1 + is_urgent, -1, -1):
        change, divergence = curvature.product(reach * step, clipped=True)
        change, divergence = change / reach, divergence / reach**2
        change[-1] *= objective.fit_intercept
        gradient = point.gradient + change
        gap = duality_gap(point, gradient, divergence)
        best = min(best, gap)
        if best <= enough or not n_left or enough < divergence < gap < math.inf:
            break
        if is_urgent and not divergence < point.value:
            break
        if not is_urgent and not duality_gap(point, gradient, divergence, True) < 2 * enough:
            break
        change[:-1] += penalty.ridges * step[:-1]
        product, rest = objective.hessian_product(curvature), -subgradient - change
        if (
            rest.shape[1] > 1 and penalty.is_smooth
        ):  # no step can remove its sum, which is rounding error
            rest -= rest.mean(axis=1, keepdims=True)
        limit = REFINING_PRODUCTS[is_urgent]
        step = step + conjugate_gradients(objective.algebra, product, solve, rest, 1e-10, limit)[0]
    return best


def gradient_noise(moments: Moments) -> np.ndarray:
    """Estimate the rounding errors of the coefficients' gradient."""
    totals, means, scatters = moments
    # By Cauchy-Schwarz, this is above the sum of curvature times |x|, which is near residual's.
    return EPSILON * np.sqrt(totals) * np.hypot(np.sqrt(scatters), np.sqrt(totals) * means)


def is_beyond_proof(point: Point, enough: float) -> bool:
    """Say whether the gradient's rounding error alone may give a bound above `enough`."""
    if not (penalty := point.objective.penalty).is_active:
        return True
    errors = gradient_noise(point.moments())
    ridges, kinks = (np.where(each, each, np.inf) for each in (penalty.ridges, penalty.lassos))
    by_ridge = float(np.sum(errors**2 / ridges)) / 2 if penalty.l2 else math.inf
    by_kink = point.value * float(np.max(errors / kinks)) if penalty.l1 else math.inf
    return min(by_ridge, by_kink) > enough


def easy_gains(point: Point, enough: float) -> np.ndarray:
    """Return a mask of the parameters that alone would gain over `enough`, by their curvature."""
    penalty, moments = point.objective.penalty, point.moments()
    coef, subgradient, residuals = point.parameters[:-1], point.gradient[:-1], point.gradient[-1]
    curvatures = point.diagonal(moments) + penalty.ridges
    subgradient = abs(
        penalty.table.least_subgradient(coef, subgradient - moments.means * residuals)
    )
    is_steep = subgradient - gradient_noise(moments) > np.sqrt(2 * enough * curvatures)
    return np.vstack([is_steep, residuals**2 > 2 * enough * moments.totals])


class Prover:
    """Chooses corrections for the points of one objective, and spends only its `credit` on them."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.credit = objective, OVERHEAD + 2 * objective.costs.product()
        self.spent_on_subset = 0.0
        self.has_failed = False  # a correction on every row has failed, so cheap steps will too

    def attempt(self, point: Point, enough: float, is_urgent: bool) -> float:
        """Return a bound on objective - optimum, which is infinite if none is worth trying."""
        objective, costs = self.objective, self.objective.costs
        best = duality_gap(point, point.gradient, 0)
        if best <= enough:
            return best
        is_flat = duality_gap(point, point.gradient, 0, is_balanced=True) <= enough
        for mask in self._candidates(point, is_flat, enough, is_urgent):
            if not (entries := Entries(objective, mask)).count:
                continue
            price = block_cost(costs, entries, costs.n_rows) + costs.product()
            lower = self._subset_price(entries)
            if self.spent_on_subset + lower < price and lower <= self.credit:
                self.spent_on_subset += lower
                curvature = objective.subset(SUBSET_STEP).evaluate(point.parameters)[2]
                solve = Block(objective, curvature, entries).solve
                best = min(best, corrected_gap(point, curvature, solve, None, enough, False))
                if best <= enough or not is_urgent:
                    return best
            if price <= self.credit * (URGENCY if is_urgent else 1):
                self.credit -= price
                solve = Block(objective, point.curvature, entries).solve
                best = min(
                    best, corrected_gap(point, point.curvature, solve, None, enough, is_urgent)
                )
                self.has_failed = bool(mask.any()) and best > NEAR_MISS * enough
                break
        return best

    def _subset_price(self, entries: Entries) -> float:
        costs = self.objective.costs
        if costs.n_rows < SUBSET_STEP * SUBSET_ROWS * max(costs.n_outputs / 4, len(entries.rows)):
            return math.inf
        few = costs.thinned(SUBSET_STEP)
        return costs.one_pass + block_cost(few, entries, few.n_rows) + 4 * few.product()

    def _candidates(
        self, point: Point, is_flat: bool, enough: float, is_urgent: bool
    ) -> Iterator[np.ndarray]:
        """Yield masks of coefficients whose correction might be enough, the most wanted first."""
        penalty, coef = self.objective.penalty, point.parameters[:-1]
        is_moving = ~penalty.table.is_resting(coef)
        # These must be balanced, as the intercepts must.
        is_needed = is_moving & penalty.is_unpenalised
        if penalty.l1 and coef.shape[1] > 1:
            # A column's gradient sums to zero, so the other classes settle the last.
            whole = np.flatnonzero(is_moving.all(axis=1))
            is_moving[whole, abs(coef[whole]).argmin(axis=1)] = False
        if penalty.l1 and not penalty.l2 and not is_flat:
            yield is_moving
        elif not is_flat:
            centred = self.objective.centred(point.gradient)
            errors = _gradient_errors(point, centred)
            shares = penalty.table.column_gaps(coef, centred, errors) / enough
            is_steep = shares > STEEP
            is_enough = shares[~is_steep].sum() <= 1
            if 4 * np.count_nonzero(is_steep) > len(coef) or not is_enough:
                yield is_moving
            if is_enough or is_urgent:
                yield is_needed | (is_moving & is_steep[:, None])
        if is_flat or is_urgent:
            yield is_needed
