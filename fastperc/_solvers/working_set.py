"""Under L1 or bounds, rounds of steps run on a copy of the columns that are in use, or nearly."""

import numpy as np

from .objective import Objective, Point
from .plan import is_mostly_ridge
from .proximal_newton import NEAR, ProximalNewton

ROUND_GAIN = 100  # a round ends when the gap has fallen by this factor,
ROUND_STEPS = 5, 40  # or after so many steps, which double from round to round


def wanted_columns(whole: Point) -> np.ndarray | None:
    """Return those for a round from a point, unless a copy of so many would not pay."""
    objective, coef = whole.objective, whole.parameters[:-1]
    penalty, costs = objective.penalty, objective.costs
    most = costs.n_features / (1.5 if costs.is_sparse else 4)
    if np.count_nonzero(np.broadcast_to(~penalty.is_limited, len(coef))) > most:
        return None
    is_used = coef.any(axis=1)
    if np.count_nonzero(is_used) > most or ProximalNewton.is_cheap(objective, True):
        return None
    n_rows = coef.size if is_mostly_ridge(objective, whole.value) else costs.n_rows
    entries = penalty.table.working_set(coef, objective.centred(whole.gradient), NEAR, 2 * n_rows)
    wanted = np.flatnonzero(entries.any(axis=1) | is_used)
    return wanted if 0 < len(wanted) <= most else None


class WorkingSet:
    """The columns of the round, and when it ends."""

    def __init__(self, objective: Objective) -> None:
        self.log, self.n_features = objective.log, objective.costs.n_features
        self.columns = np.arange(self.n_features)
        self.goal, self.steps_left, self.n_rounds = 0.0, 0, 0

    def begin_round(self, gap: float, last_goal: float) -> None:
        """Set its end, given the estimated gap at its start."""
        self.goal = max(gap / ROUND_GAIN, last_goal if gap > last_goal else 0)
        self.steps_left = min(ROUND_STEPS[0] << self.n_rounds, ROUND_STEPS[1])
        self.n_rounds += 1

    def renewed(self, point: Point, whole: Point) -> Point:
        """Return the point on other columns, if one would enter or most could go."""
        objective = whole.objective
        if objective.penalty.is_smooth:
            return whole
        wanted = wanted_columns(whole)
        if wanted is None:
            if point is not whole:
                self.log("columns: all")
                self.columns = np.arange(self.n_features)
            return whole
        others = np.setdiff1d(wanted, self.columns, assume_unique=True)
        subgradients = objective.penalty.restricted(others).table.least_subgradient(
            whole.parameters[others], objective.centred(whole.gradient)[others]
        )
        if not subgradients.any() and len(wanted) >= len(self.columns) / 2:
            return point
        self.log(f"columns: a working set of {len(wanted):,}")
        self.columns = wanted
        return objective.restricted(wanted).evaluate(whole.parameters[np.append(wanted, -1)])
