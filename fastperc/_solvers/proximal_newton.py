"""Steps to the minimum of the objective's quadratic model plus its L1 term."""

import math

import numpy as np

from .._algebra.lasso import solve_lasso
from .._sums.costs import Costs
from .._sums.curvature import OutOfRangeError
from .objective import Objective, Point
from .preconditioners.factored import Factored
from .stepper import Proposal, Step

NEAR = 0.7  # a zero coefficient whose slope is under this share of the penalty stays zero
ROWS_PER_FEATURE = 40  # Newton's method has no history to correct a sample's noise
LEAST_DAMPING = 1e-12  # share of the diagonal, so that a flat direction gives a finite step
DAMPED_UNTIL = 1e-6  # this share of the objective is left to gain


class ProximalNewton:
    """A method for `WorkingSet`, where the Hessian is affordable."""

    def __init__(self, objective: Objective, is_exact: bool) -> None:
        self.objective, self.n_rows = objective, objective.costs.n_rows
        self.budget = max(
            ROWS_PER_FEATURE * (objective.costs.n_features + 1), is_exact * self.n_rows
        )
        self.last_decrement = math.inf
        # A confident class has no curvature to hold its step back. After an overshoot, each entry
        # is therefore given this share of the most that it has had (Levenberg and Marquardt).
        self.damping = 0.0
        self.most_curvature = np.zeros((objective.costs.n_outputs, objective.costs.n_features + 1))

    @staticmethod
    def cost(costs: Costs) -> float:
        """Estimate the cost of one step; it is infinite if the Hessian would not fit."""
        budget = ROWS_PER_FEATURE * (costs.n_features + 1)
        return 2 * Factored.cost(costs, costs.n_outputs > 1, budget, False)

    def accepted(self, step: Step) -> None:
        if step.length < 0.2:
            self.budget *= 2
            self.damping = max(self.damping, 1e-6) / math.sqrt(step.length)
        elif step.length == 1:
            self.damping /= 4

    def propose(self, point: Point) -> Proposal:
        objective, (l2, l1) = self.objective, self.objective.penalty
        # One row per output, with the intercept moved to the centre.
        gradient, start = point.gradient.T.copy(), point.parameters.T.copy()
        gradient[:, :-1] -= gradient[:, -1:] * objective.centre
        moving = (start != 0) | (abs(gradient) > NEAR * l1)
        moving[:, -1] = objective.fit_intercept
        if len(moving) > 1:
            moving[-1, -1] = False  # the softmax ignores the intercepts' sum
        if not moving.any():
            return Proposal(point, lambda _: point.parameters, 0.0, True)
        penalties = np.full(start.shape, l1)
        penalties[:, -1] = start[:, -1] = 0
        gradient, start, penalties = gradient[moving], start[moving], penalties[moving]
        upper = point.curvature.hessian(objective.plan(self.budget), moving, l2)
        if (
            upper.diagonal() == l2 * (penalties > 0)
        ).any() and self.budget < self.n_rows:  # a column was missed
            self.budget = self.n_rows
            return self.propose(point)
        if not np.isfinite(upper.diagonal()).all():
            raise OutOfRangeError
        hessian = np.add(upper, upper.T, order="C")
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal[:] = (1 + LEAST_DAMPING) * upper.diagonal() + 1e-300
        self.most_curvature[moving] = np.maximum(self.most_curvature[moving], diagonal)
        if self.last_decrement < DAMPED_UNTIL * point.value:
            self.damping = 0
        diagonal += self.damping * self.most_curvature[moving]
        # Far from the optimum, the model is too rough to be worth solving well.
        enough = 1e-2 if self.last_decrement > 1e-4 * point.value else 1e-4
        end = solve_lasso(objective.algebra, hessian, gradient, start, penalties, enough)
        change = np.zeros(moving.shape)
        change[moving] = end - start
        change[:, -1] -= np.einsum("kj,j->k", change[:, :-1], objective.centre)
        decrement = -float(np.sum(gradient * (end - start) + penalties * (abs(end) - abs(start))))
        is_exact = self.budget >= self.n_rows and not self.damping
        if self.last_decrement / 8 < decrement < 1e-3 * point.value:  # slow, so near the end
            self.budget *= 2
        self.budget, self.last_decrement = min(self.budget, self.n_rows), decrement
        if self.damping and decrement < DAMPED_UNTIL * point.value:
            return self.propose(point)  # a damped step understates the gap
        step = change.T.copy()
        return Proposal(point, lambda length: point.parameters + length * step, decrement, is_exact)
