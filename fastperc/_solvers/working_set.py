"""Steps under an L1 term, on the few columns that matter.

Each round looks at every column, keeps those that are in use or nearly so, and takes steps on
them alone. A round ends before the fit can, so no column is left wanting to enter.
"""

import math

import numpy as np

from .._sums.curvature import Moments
from .objective import Objective, Point
from .orthant_lbfgs import OrthantLBFGS
from .proximal_newton import NEAR, ProximalNewton
from .stepper import Proposal, Step
from .stopping import Stopping

NEWTON_PRICE = 12  # passes that a Newton step may cost from the start
NEWTON_AFTER = 2  # ... or else, times its price that the cheaper steps have used up
NEWTON_AT_LATEST = 600  # passes, or the iterations would run out first
ITERATION_COST = 300e3
ROUND_GAIN = 100  # a round ends when the gap has fallen by this factor,
ROUND_STEPS = 5, 40  # or after so many steps, which double from round to round


class WorkingSet:
    """A `Stepper` that escalates by starting afresh, and then by Newton's method if it fits."""

    def __init__(self, objective: Objective, stopping: Stopping) -> None:
        self.whole, self.stopping = objective, stopping
        self.columns = np.arange(objective.costs.n_features)
        self.method: ProximalNewton | OrthantLBFGS | None = None
        self.n_passes = self.n_failures = self.steps_left = self.n_rounds = 0
        self.round_goal = 0.0

    def propose(self, point: Point) -> Proposal:
        if self.method and self.steps_left:
            proposal = self.method.propose(point)
            if point.objective is self.whole and isinstance(self.method, ProximalNewton):
                return proposal
            if self.stopping.estimate(proposal) > self.round_goal:
                return proposal._replace(is_whole=point.objective is self.whole)
        if self.method:  # the round ended well
            self.n_failures = 0
        point, self.method = self._begin_round(point)
        proposal = self.method.propose(point)
        self.round_goal = max(self.stopping.goal, self.stopping.estimate(proposal) / ROUND_GAIN)
        self.steps_left = min(ROUND_STEPS[0] << self.n_rounds, ROUND_STEPS[1])
        self.n_rounds += 1
        return proposal

    def accepted(self, step: Step) -> None:
        assert self.method is not None
        self.method.accepted(step)
        self.n_passes, self.steps_left = self.n_passes + step.n_passes, self.steps_left - 1

    def escalate(self) -> bool:
        self.method, self.n_failures = None, self.n_failures + 1
        if self.n_failures > 1:
            self.n_passes += NEWTON_AT_LATEST
        return self.n_failures <= 3

    def _begin_round(self, point: Point) -> tuple[Point, ProximalNewton | OrthantLBFGS]:
        """Choose the columns and the method. Return the point on those columns."""
        part, method = point.objective, self.method
        if part is not self.whole or _newton_price(part) > NEWTON_PRICE:
            point, moments = self._choose_columns(point)
            method, price = (
                method if point.objective is part else None,
                _newton_price(point.objective),
            )
            is_due = self.n_passes >= min(NEWTON_AFTER * price, NEWTON_AT_LATEST)
            if price == math.inf or not (price <= NEWTON_PRICE or is_due):
                method = method if isinstance(method, OrthantLBFGS) else OrthantLBFGS()
                method.precondition(moments)
                return point, method
        if not isinstance(method, ProximalNewton):
            method = ProximalNewton(point.objective, is_exact=self.n_failures > 0)
        return point, method

    def _choose_columns(self, point: Point) -> tuple[Point, Moments]:
        whole, (l2, l1), costs = self.whole, self.whole.penalty, self.whole.costs
        part, full = point.objective, point
        if part is not whole:
            full = whole.evaluate(part.expand(point.parameters))
        totals, means, scatters = full.moments()
        if not whole.fit_intercept:
            scatters, means = scatters + totals * means**2, 0 * means
        slopes = abs(full.gradient[:-1] - means * full.gradient[-1]).max(axis=1)
        wanted = np.flatnonzero(full.parameters[:-1].any(axis=1) | (slopes > NEAR * l1))
        slopes[self.columns] = 0
        if slopes.max() > l1 or 0 < len(wanted) < len(self.columns) / 2:
            # A copy of more columns would take too much memory.
            if len(wanted) > costs.n_features / (1.5 if costs.is_sparse else 4):
                point, self.columns = full, np.arange(costs.n_features)
            else:
                parameters, self.columns = full.parameters[np.append(wanted, -1)], wanted
                point = whole.restricted(wanted).evaluate(parameters)
        return point, Moments(totals, means[self.columns], scatters[self.columns] + (l2 + 1e-300))


def _newton_price(objective: Objective) -> float:
    return ProximalNewton.cost(objective.costs) / (objective.costs.one_pass + ITERATION_COST)
