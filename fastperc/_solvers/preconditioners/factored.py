"""Preconditioners that are Cholesky factors of a sampled Hessian, or of its blocks."""

import math

import numpy as np

from ..._algebra.centring import solve_factored
from ..._algebra.cholesky import Cholesky, cholesky_cost
from ..._sums.costs import Costs
from ..objective import Point
from .base import Preconditioner

FACTOR_BYTES = 2**30  # the most that a preconditioner's matrices may take


class Factored(Preconditioner):
    """Each output's own block or, if `coupled`, the multinomial Hessian against the last class."""

    def __init__(self, point: Point, coupled: bool, budget: int, single: bool) -> None:
        objective, (size, n_outputs) = point.objective, point.parameters.shape
        self.centre, self.coupled, ridge = objective.centre, coupled, objective.penalty.l2
        self.size = size - (not objective.fit_intercept)
        plan = objective.plan(budget, single)
        if coupled:
            chosen = np.zeros((n_outputs, size), bool)
            chosen[:-1, : self.size] = True
            # The ridge acts on the classes less their mean.
            matrices = point.curvature.hessian(plan, chosen, ridge, ridge / n_outputs)[None]
        else:
            matrices = point.curvature.class_blocks(plan, ridge)[:, : self.size, : self.size]
        self.factors = Cholesky(objective.algebra, matrices)
        self.is_complete = len(matrices) == 1
        self.scale = 1.0 if self.is_complete else 1 - 1 / n_outputs

    @staticmethod
    def cost(costs: Costs, coupled: bool, budget: int, single: bool) -> float:
        """Estimate the cost of building one; it is infinite if one would not fit."""
        n_grams = n_factors = costs.n_outputs
        order = costs.n_features + 1
        if coupled:
            n_grams, n_factors, order = math.comb(n_grams, 2), 1, (n_grams - 1) * order
        if 8 * max(costs.gram_entries(n_grams), n_factors * order**2) > FACTOR_BYTES:
            return math.inf
        return costs.grams(n_grams, budget, single) + n_factors * cholesky_cost(order)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return solve_factored(self.factors, gradient, self.centre, self.size, self.coupled)
