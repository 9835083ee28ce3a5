"""Preconditioners that are Cholesky factors of a sampled Hessian, or of its blocks."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ..._algebra.cholesky import Cholesky, cholesky_cost
from ..._sums.costs import Costs
from ..._sums.quadratics import moments_of
from ..objective import Objective, Point
from .base import Preconditioner

FACTOR_BYTES = 2**30  # the most that a preconditioner's matrices may take
# The share by which the diagonal is raised, if some columns have no penalty: about ten times a
# Hessian's rounding error, which would else carry each step far along any redundant direction.
RAISE = 3e-14


class Hessians(NamedTuple):
    """The loss's: each output's own block, or else the multinomial one against the last class."""

    matrices: np.ndarray  # upper triangles
    chosen: np.ndarray  # a mask of each one's parameters, with a row per output that it covers

    @classmethod
    def at(cls, point: Point, coupled: bool, budget: int, single: bool) -> Self:
        """Estimate them from about `budget` rows per output."""
        objective, chosen = point.objective, np.ones_like(point.parameters.T, bool)
        chosen[:, -1], sampling = objective.fit_intercept, objective.sampling(budget, single)
        if coupled:
            chosen[-1] = False
            return cls(point.curvature.hessian(sampling, chosen)[None], chosen)
        blocks, size = point.curvature.class_blocks(sampling), chosen[0].sum()
        if objective.hessian_cache and objective.hessian_cache.wants_diagonal:
            point.noted(moments_of(blocks, sampling.centre))
        return cls(blocks[:, :size, :size], chosen[:1])

    def copy(self) -> Self:
        """Return ones that a factor may overwrite."""
        return self._replace(matrices=self.matrices.copy())


def _decouple(matrix: np.ndarray, places: np.ndarray) -> None:
    """Leave only the diagonal of some rows and columns, so that the others' step is right."""
    diagonal = matrix[places, places]
    matrix[places] = matrix[:, places] = 0
    matrix[places, places] = diagonal


class Factored(Preconditioner):
    """The factors of `Hessians`, which they overwrite."""

    def __init__(self, objective: Objective, hessians: Hessians, held: Any = None) -> None:
        self.centre, self.coupled = objective.centre, len(hessians.chosen) > 1
        objective.penalty.add_to_hessian(*hessians, sums_to_zero=self.coupled)
        if objective.penalty.has_unpenalised:
            np.einsum("...ii->...i", hessians.matrices)[:] *= 1 + RAISE
        if held is not None and not self.coupled:
            for matrix, mask in zip(hessians.matrices, held.T, strict=True):
                _decouple(matrix, np.flatnonzero(mask))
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
        centred, step = gradient[: self.size].T.copy(), np.zeros_like(gradient)
        centred[:, : len(self.centre)] -= np.outer(gradient[-1], self.centre)
        if self.coupled:  # it knows only steps that sum to zero over the classes
            centred -= centred.mean(axis=0)
            self.factors.solve(centred[:-1])
            centred[-1] = 0
            centred -= centred.mean(axis=0)
        else:
            self.factors.solve(centred)
        step[: self.size] = centred.T
        step[-1] -= np.einsum("j,jk->k", self.centre, step[:-1])
        return step
