"""The first iterations on wide, sparse X under a ridge: dual coordinate ascent.

It steps on one row at a time, so columns that share their rows, as hashed crosses do, cannot slow
it. Its iterates do not always lower the objective, so it runs before the line search is used.
"""

import math
from collections.abc import Iterator

import numpy as np

from .objective import Objective
from .preconditioners.schedule import DIAGONAL, Schedule
from .proof import duality_gap

CHEAPEST_PASS = 2e6  # below this, either method is over in a moment
# Iterations of L-BFGS per sweep, on texts and crosses: 2 at a stiffness of 1, and then 3 to 8.
MILD_SAVING, MOST_SAVING = 2, 4
STIFFEST = 1e3  # weight * |x|² / ridge. A step then moves a row's duals a hundredth of the way
SLOWEST_RATE, WINDOW = 0.15, 6  # the log of the gap's fall per sweep, over so many sweeps
INTERCEPT_SHARE = 1 / 64  # of a row's stiffness. More shortens every step
NEAR = 1e-4  # L-BFGS soon finishes from a start whose gap is proven to be this small


def dual_ascent(
    objective: Objective, start: np.ndarray | None, goal: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the parameters, which the next round overwrites, and an estimate of their gap.

    End at the goal, or as soon as L-BFGS should be the quicker, which may be at once.
    """
    if not _suits(objective, MOST_SAVING) or (duals := objective.source.duals()) is None:
        return
    ridge = objective.penalty.l2
    stiffness = duals.mean_square() / ridge
    if not (stiffness <= STIFFEST and _suits(objective, MILD_SAVING * math.sqrt(stiffness))):
        return
    value = objective.chance_value  # only ever above the optimum
    if start is not None:
        point = objective.first_point(start)
        if duality_gap(point, point.gradient, 0)[0] <= NEAR * (value := point.value):
            return
    gain, intercept = 1 + INTERCEPT_SHARE * stiffness, duals.parameters[-1]
    intercept[:] = objective.prior_intercept()
    anchor, last_gap, last_sweeps = intercept.copy(), math.inf, 0.0
    while math.isfinite(gap := duals.ascend(ridge, gain * objective.fit_intercept)):
        yield duals.parameters, gap / value
        if gap <= goal * value:
            value = min(value, objective.value(duals.parameters))
            if gap <= goal * value:
                return
        if (n_sweeps := duals.n_sweeps - last_sweeps) >= WINDOW or not last_sweeps:
            if gap > last_gap * math.exp(-SLOWEST_RATE * n_sweeps):
                return
            last_gap, last_sweeps = gap, duals.n_sweeps
        # The method of multipliers, which drives the residuals' sum to zero.
        intercept[:], anchor = 2 * intercept - anchor, intercept.copy()


def _suits(objective: Objective, saving: float) -> bool:
    costs, penalty = objective.costs, objective.penalty
    is_ridge = penalty.l2 and penalty.is_smooth and penalty.is_even
    if not (is_ridge and costs.is_sparse and costs.one_pass > CHEAPEST_PASS):
        return False
    is_cheap = costs.dual_sweep() <= saving * costs.lbfgs_iteration()
    return is_cheap and Schedule(objective).level == DIAGONAL
