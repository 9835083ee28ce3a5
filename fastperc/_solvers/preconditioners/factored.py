"""Preconditioners that are Cholesky factors of a sampled Hessian, or of its blocks."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ..._algebra.centring import solve_factored
from ..._algebra.cholesky import Cholesky, cholesky_cost
from ..._sums.costs import Costs
from ..._sums.quadratics import moments_of
from ..objective import Objective, Point
from .base import Preconditioner

FACTOR_BYTES = 2**30  # the most that a preconditioner's matrices may take


class Hessians(NamedTuple):
    """Each output's own block or, if `coupled`, the multinomial Hessian against the last class."""

    matrices: np.ndarray  # upper triangles
    coupled: bool
    ridge: Any  # one number, or one per column

    @classmethod
    def at(cls, point: Point, coupled: bool, budget: int, single: bool) -> Self:
        """Estimate them from about `budget` rows per output."""
        objective, (n_rows, n_outputs) = point.objective, point.parameters.shape
        size, ridge = n_rows - (not objective.fit_intercept), objective.penalty.ridges
        sampling = objective.sampling(budget, single)
        if not coupled:
            blocks = point.curvature.class_blocks(sampling, ridge)
            if objective.memo and objective.memo.wants_diagonal:
                point.noted(moments_of(blocks, sampling.centre, ridge))
            return cls(blocks[:, :size, :size], coupled, ridge)
        chosen = np.zeros((n_outputs, n_rows), bool)
        chosen[:-1, :size] = True
        # The ridge acts on the classes less their mean.
        hessian = point.curvature.hessian(sampling, chosen, ridge, ridge / n_outputs)
        return cls(hessian[None], coupled, ridge)

    def copied_for(self, objective: Objective) -> Self:
        """Return a copy under the ridge of another objective on the same rows."""
        n_outputs, ridge = objective.costs.n_outputs, objective.penalty.ridges
        matrices, n_blocks = self.matrices.copy(), n_outputs - 1 if self.coupled else 1
        blocks = matrices.reshape(
            len(matrices), n_blocks, -1, n_blocks, len(matrices[0]) // n_blocks
        )
        pattern = np.triu(np.eye(n_blocks) - self.coupled / n_outputs)
        columns = np.arange(objective.costs.n_features)
        blocks[:, :, columns, :, columns] += np.reshape(ridge - self.ridge, (-1, 1, 1, 1)) * pattern
        return self._replace(matrices=matrices, ridge=ridge)


def _decouple(matrix: np.ndarray, places: np.ndarray) -> None:
    """Leave only the diagonal of some rows and columns, so that the others' step is right."""
    diagonal = matrix[places, places]
    matrix[places] = matrix[:, places] = 0
    matrix[places, places] = diagonal


class Factored(Preconditioner):
    """The factors of `Hessians`, which they overwrite."""

    def __init__(self, objective: Objective, hessians: Hessians, held: Any = None) -> None:
        if held is not None and not hessians.coupled:
            for matrix, mask in zip(hessians.matrices, held.T, strict=True):
                _decouple(matrix, np.flatnonzero(mask))
        self.centre, self.coupled = objective.centre, hessians.coupled
        self.size = objective.costs.n_features + objective.fit_intercept
        self.factors = Cholesky(objective.algebra, hessians.matrices)
        self.is_complete = len(hessians.matrices) == 1
        self.name = "the Hessian" if self.is_complete else "each class's block of the Hessian"
        self.scale = 1.0 if self.is_complete else 1 - 1 / objective.costs.n_outputs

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
