"""Steps under an L1 term or bounds, on the few columns that matter.

Each round looks at every column, keeps those that are in use or nearly so, and takes steps on
them alone. A round ends before the fit can, so no column is left wanting to enter.
"""

import math

import numpy as np

from .._sums.shard import Moments
from .damping import Damping
from .objective import VALUE_NOISE, Objective, Point
from .orthant_lbfgs import OrthantLBFGS
from .proximal_newton import NEAR, ProximalNewton
from .stepper import Proposal, Step
from .stopping import Stopping

NEWTON_PRICE = 12  # passes that a Newton step may cost from the start
NEWTON_AFTER = 2  # ... or else, times its price that the cheaper steps have used up
SHORT_STEP_WASTE = 10  # such a step shows that many more are to come
MOST_FAILURES = 3  # fresh starts in a row that gain nothing
ITERATION_COST = 300e3
ROUND_GAIN = 100  # a round ends when the gap has fallen by this factor,
ROUND_STEPS = 5, 40  # or after so many steps, which double from round to round


class WorkingSet:
    """A `Stepper` that escalates to Newton's method on every row, if its Hessian fits."""

    def __init__(self, objective: Objective, stopping: Stopping) -> None:
        self.whole, self.stopping = objective, stopping
        self.columns = np.arange(objective.costs.n_features)
        self.method: ProximalNewton | OrthantLBFGS | None = None
        self.n_passes = self.step_price = 0.0
        self.n_failures = self.steps_left = self.n_rounds = 0
        self.round_goal, self.must_be_exact, self.damping = 0.0, False, Damping()
        everything = np.broadcast_to(True, (len(self.columns), objective.costs.n_outputs))
        self.is_small = _newton_price(objective, everything) <= NEWTON_PRICE  # it needs no rounds

    def propose(self, point: Point) -> Proposal:
        if self.is_small:
            self.method = self.method or ProximalNewton(
                self.whole, self.damping, self.must_be_exact
            )
            return self.method.propose(point)
        if self.method and self.steps_left:
            proposal = self.method.propose(point)
            if self.stopping.estimate(proposal) > self.round_goal:
                return proposal if point.objective is self.whole else proposal._replace(whole=None)
        whole = point
        if point.objective is not self.whole:
            whole = self.whole.evaluate(point.objective.expand(point.parameters))
        point, self.method = self._begin_round(point, whole)
        proposal = self.method.propose(point)
        gap, goal = self.stopping.estimate(proposal), self.stopping.goal
        self.round_goal = max(gap / ROUND_GAIN, goal if gap > goal else 0)
        self.steps_left = min(ROUND_STEPS[0] << self.n_rounds, ROUND_STEPS[1])
        self.n_rounds += 1
        return proposal._replace(whole=whole)

    def accepted(self, step: Step) -> None:
        assert self.method is not None
        self.method.accepted(step)
        waste = SHORT_STEP_WASTE if step.length < 0.1 else 1
        self.n_passes += waste * step.n_passes + self.step_price
        self.steps_left -= 1
        if step.decrease > VALUE_NOISE * step.point.value:
            self.n_failures = 0

    def escalate(self) -> bool:
        if self.n_failures == MOST_FAILURES:
            return False
        self.method, self.must_be_exact, self.n_failures = None, True, self.n_failures + 1
        self.damping.share = 0
        return True

    def _begin_round(
        self, point: Point, whole: Point
    ) -> tuple[Point, ProximalNewton | OrthantLBFGS]:
        """Choose the columns and the method. Return the point on those columns."""
        penalty, costs, method = self.whole.penalty, self.whole.costs, self.method
        totals, means, scatters = whole.moments()
        if not self.whole.fit_intercept:
            scatters, means = scatters + totals * means**2, 0 * means
        slopes = whole.gradient[:-1] - means * whole.gradient[-1]
        entries = penalty.free_entries(whole.parameters[:-1], slopes, NEAR, costs.n_rows)
        wanted = np.flatnonzero((entries | (whole.parameters[:-1] != 0)).any(axis=1))
        others = np.setdiff1d(wanted, self.columns, assume_unique=True)
        entering = penalty.restricted(others).least_slopes(whole.parameters[others], slopes[others])
        if entering[entries[others]].any() or 0 < len(wanted) < len(self.columns) / 2:
            part = point.objective
            # A copy of more columns would take too much memory.
            if len(wanted) > costs.n_features / (1.5 if costs.is_sparse else 4):
                point, self.columns = whole, np.arange(costs.n_features)
            else:
                parameters, self.columns = whole.parameters[np.append(wanted, -1)], wanted
                point = self.whole.restricted(wanted).evaluate(parameters)
            method = method if point.objective is part else None
        price = _newton_price(point.objective, entries[self.columns])
        is_due = self.must_be_exact or price <= max(NEWTON_PRICE, self.n_passes / NEWTON_AFTER)
        self.step_price = price if is_due and price < math.inf else 0
        if is_due and price < math.inf:
            is_kept = isinstance(method, ProximalNewton)
            return point, method if method and is_kept else ProximalNewton(
                point.objective, self.damping, self.must_be_exact
            )
        method = method if isinstance(method, OrthantLBFGS) else OrthantLBFGS()
        scatters = scatters[self.columns] + (point.objective.penalty.ridges + 1e-300)
        method.precondition(Moments(totals, means[self.columns], scatters))
        return point, method


def _newton_price(objective: Objective, entries: np.ndarray) -> float:
    return ProximalNewton.cost(objective, entries) / (objective.costs.one_pass + ITERATION_COST)
