"""The first iterations on wide, sparse X under a ridge: dual coordinate ascent.

It steps on one row at a time, so columns that share their rows, as hashed crosses do, cannot slow
it. Its iterates do not always lower the objective, so it runs before the line search is used.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._sums.duals import Duals
from .objective import Objective

SLOWEST_RATE, WINDOW = 0.15, 6  # the log of the gap's fall per sweep, over so many sweeps
INTERCEPT_SHARE = 1 / 64  # of a row's stiffness. More shortens every step


def dual_ridges(objective: Objective) -> Any:
    """Return each column's ridge. One that has none is held to an anchor by the usual one."""
    ridges = np.ravel(objective.penalty.ridges)
    return np.where(ridges, ridges, objective.penalty.l2)


def dual_ascent(
    objective: Objective, duals: Duals, stiffness: float, value: float, goal: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the parameters, which the next round overwrites, and an estimate of their gap.

    End at the goal, or as soon as L-BFGS should be the quicker. `value` is above the optimum.
    """
    penalty, parameters = objective.penalty, duals.parameters
    is_special = penalty.is_limited | (np.ravel(penalty.ridges) != penalty.l2)
    columns = np.flatnonzero(np.broadcast_to(is_special, len(parameters) - 1))
    own = penalty.restricted(columns)
    terms = np.broadcast_to(own.terms(), (len(columns), 4)).copy()
    loose = np.flatnonzero(terms[:, 0] == 0)
    terms[loose, 0] = penalty.l2
    terms[:, 0] = 1 / terms[:, 0]
    duals.set_penalty(1 / penalty.l2, columns, terms)
    parameters[columns] = parameters[columns].clip(own.lower, own.upper)
    parameters[-1] = objective.prior_intercept()
    anchored = np.append(columns[loose], -1)
    gain, anchors = 1 + INTERCEPT_SHARE * stiffness, parameters[anchored]
    last_gap, last_sweeps = math.inf, 0.0
    while math.isfinite(gap := duals.ascend(gain * objective.fit_intercept)):
        yield parameters, gap / value
        if gap <= goal * value:
            value = min(value, objective.value(parameters))
            if gap <= goal * value:
                return
        if (n_sweeps := duals.n_sweeps - last_sweeps) >= WINDOW or not last_sweeps:
            if gap > last_gap * math.exp(-SLOWEST_RATE * n_sweeps):
                return
            last_gap, last_sweeps = gap, duals.n_sweeps
        # The method of multipliers, which drives the unpenalised gradient to zero.
        moves, anchors = parameters[anchored] - anchors, parameters[anchored]
        duals.sums[loose] += penalty.l2 * moves[:-1]
        parameters[anchored] += moves
        parameters[columns[loose]] = parameters[columns[loose]].clip(*terms[loose, 2:].T[..., None])
