"""Steps to the minimum of the objective's quadratic model plus its L1 term, within bounds."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._algebra.cholesky import Cholesky
from .._algebra.conjugate_gradients import conjugate_gradients
from .._runtime.dispatch import kernels
from .._sums.costs import ITERATION_COST
from .._sums.curvature import OutOfRangeError
from .damping import Damping
from .direction import Direction, Step
from .objective import Objective, Point
from .preconditioners.block import Entries, block_cost

NEAR = 0.7  # a zero coefficient whose slope is under this share of the penalty stays zero
ROWS_PER_FEATURE = 40  # Newton's method has no history to correct a sample's noise
GRAM_ERROR = 1e-13  # share of the diagonal that is added, to outweigh the Hessian's rounding error
MOST_PRODUCTS = 30
NEWTON_PRICE = 12  # passes that a step may cost from the start


def _balanced(point: Point) -> np.ndarray:
    """Return the gradient without the loss's sums over the classes, which are rounding error.

    Only a weak L1 term would oppose a step along them.
    """
    if point.gradient.shape[1] == 1:
        return point.gradient
    errors = point.gradient.copy()
    errors[:-1] -= point.objective.penalty.ridges * point.parameters[:-1]
    return point.gradient - errors.mean(axis=1, keepdims=True)


class ProximalNewton:
    """The sure method under L1 or bounds, where the Hessian is affordable."""

    def __init__(self, objective: Objective, damping: Damping, is_exact: bool) -> None:
        self.objective, self.damping, self.n_rows = objective, damping, objective.costs.n_rows
        self.budget = ROWS_PER_FEATURE * (objective.costs.n_features + 1)
        self.budget = self.n_rows if is_exact else self.budget
        self.decrement = math.inf

    @staticmethod
    def cost(objective: Objective, coefficients: Any) -> float:
        """Estimate the cost of a step in a mask of them; it is infinite if it would not fit."""
        shape = objective.costs.n_features, objective.costs.n_outputs
        entries = Entries(objective, np.broadcast_to(coefficients, shape))
        return 2 * block_cost(objective.costs, entries, ROWS_PER_FEATURE * len(entries.rows))

    @classmethod
    def is_cheap(cls, objective: Objective, coefficients: Any) -> bool:
        """Say whether such steps are worth their price from the start."""
        one_pass = objective.costs.one_pass + ITERATION_COST
        return cls.cost(objective, coefficients) <= NEWTON_PRICE * one_pass

    def accepted(self, step: Step) -> None:
        """Take note of how far the last direction was followed."""
        self.damping.observe(step, self.decrement)
        if step.length < 0.2:  # the sample may have missed some direction
            self.budget *= 2

    def propose(self, point: Point) -> Direction:
        """Return the next path to try."""
        objective, penalty, coef = self.objective, self.objective.penalty, point.parameters[:-1]
        centred = objective.centred(point.gradient)
        entries = Entries(
            objective, objective.penalty.table.working_set(coef, centred, NEAR, self.n_rows)
        )
        if not entries.count:
            return Direction(point, lambda _: point.parameters, 0.0, is_exact=True)
        gradient, start = entries.gather(_balanced(point)), entries.coefficients(coef)
        penalties = entries.coefficients(penalty.lassos)
        lower = entries.coefficients(penalty.lower, -np.inf)
        limits = np.column_stack([penalties, lower, entries.coefficients(penalty.upper, np.inf)])
        curvature = self.damping.applied(point).curvature
        self.budget = min(self.budget, self.n_rows)
        upper = curvature.hessian(objective.sampling(self.budget), entries.chosen)
        if not upper.diagonal().all() and self.budget < self.n_rows:
            self.budget = self.n_rows  # the sample missed a column
            return self.propose(point)
        penalty.add_to_hessian(upper, entries.chosen, sums_to_zero=False)
        if not np.isfinite(upper.diagonal()).all():
            raise OutOfRangeError
        # No coefficient of the optimum is beyond value / l1, so no step need be.
        least = (abs(gradient) + penalties) / (abs(start) + point.value / penalties)
        least += entries.coefficients(point.stand_in_curvature)
        hessian = np.add(upper, upper.T, order="C")
        np.fill_diagonal(hessian, np.maximum((1 + GRAM_ERROR) * upper.diagonal(), least) + 1e-300)
        # Far from the optimum, the model is too rough to be worth solving well.
        enough = 1e-2 if self.decrement > 1e-4 * point.value else 1e-4
        end = kernels.lasso_minimum(hessian, gradient, start, limits, enough)

        table = kernels.PenaltyTable(np.zeros(len(end)), limits)

        def decrement_to(end: np.ndarray) -> float:
            rise = table.lasso_change(start[:, None], end[:, None])
            return -objective.algebra.dot(gradient, end - start) - rise

        # If what was added for the Hessian's error holds the step back, exact products go on.
        if 10 * GRAM_ERROR * np.sum(upper.diagonal() * (end - start) ** 2) > decrement_to(end) > 0:
            product = partial(entries.apply, point._replace(curvature=curvature).hessian_product())
            at_end = gradient + product(end - start) + penalties * np.sign(end)
            if len(used := np.flatnonzero(~table.is_resting(end[:, None]))):
                step = self._by_products(hessian, product, at_end, used)
                if (decrement := -objective.algebra.dot(at_end, step)) > 0:
                    kernels.follow_line(end, step, limits, decrement)
        last, self.decrement = self.decrement, decrement_to(end)
        is_exact = self.budget == self.n_rows and not self.damping.share
        if last / 8 < self.decrement < 1e-3 * point.value:  # slow, though near the end
            self.budget *= 2
        step = entries.scatter(end - start)

        def at(length: float) -> np.ndarray:
            return penalty.projected(objective.algebra.combine(point.parameters, length, step))

        return Direction(point, at, self.decrement, is_exact, is_costly=True)

    def _by_products(
        self, hessian: np.ndarray, product: Callable, gradient: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        """Return Newton's step on the entries in use. Products see far flatter directions."""
        algebra = self.objective.algebra
        factor = Cholesky(algebra, hessian[np.ix_(used, used)][None])

        def solve(residual: np.ndarray) -> np.ndarray:
            solved = np.zeros_like(residual)
            solved[used] = factor.solve(residual[used])
            return solved

        return conjugate_gradients(algebra, product, solve, -gradient, 1e-6, MOST_PRODUCTS).solution
