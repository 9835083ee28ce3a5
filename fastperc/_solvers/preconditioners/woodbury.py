"""A diagonal preconditioner that also knows the Hessian's few largest rank-one terms.

Under a weak penalty, wide data is fitted almost perfectly, and the curvature gathers in the few
rows that contradict one another. Each adds a large eigenvalue of its own, which costs L-BFGS an
iteration. Woodbury's identity removes them all for one small Cholesky factor.
"""

import math

import numpy as np

from ..._algebra.cholesky import Cholesky
from ..objective import Point
from .diagonal import CentredDiagonal

FLAT_CURVATURE = 0.03  # above this mean of p (1 - p), no row's can stand far out
LOWEST_RANK, HIGHEST_RANK = 75, 1000
SLOW_PASSES, FEW_ROWS = 150, 2000  # a fit this slow, on so few rows, takes the whole Hessian
LONGEST_BUILD = 500e6  # the product of the terms with themselves cannot be interrupted
CANCELLATION = 1e-9  # a term is weakened before its centring or its inverse loses more digits


def choose_rank(point: Point, n_passes: float) -> int:
    """Return as many terms as a pass would pay for, or 0 if they would not help, or all."""
    objective, costs = point.objective, point.objective.costs
    if not (costs.is_sparse and costs.n_outputs == 1 and objective.penalty.l2):
        return 0
    if n_passes > SLOW_PASSES and costs.n_rows <= min(FEW_ROWS, LONGEST_BUILD / costs.one_pass):
        return costs.n_rows
    if point.curvature.total > FLAT_CURVATURE * objective.total_weight:
        return 0
    rank = min(math.isqrt(9 * costs.n_rows), HIGHEST_RANK)
    return rank if rank >= LOWEST_RANK else 0


class DiagonalPlusLowRank(CentredDiagonal):
    """B + U.T @ U, where B is the centred diagonal of the rest of the Hessian."""

    def __init__(self, point: Point, rank: int) -> None:
        self.terms = point.curvature.low_rank(rank)
        super().__init__(point, self.terms)
        self.capacitance = Cholesky(self.objective.algebra, self._capacitance()[None])

    def _capacitance(self) -> np.ndarray:
        """Return 1 + U @ inverse(B) @ U.T."""
        means, inverses, total = self.means[:, 0], self.inverses[:, 0], self.totals[0]
        matrix, roots = self.terms.sandwich(inverses), self.terms.intercept_column
        shifts = self.terms.times(np.append(inverses * means, 0))
        leverage = np.einsum("j,j,j->", means, inverses, means)
        sizes = matrix.diagonal().copy()
        if self.objective.fit_intercept:
            corner = leverage + self.intercept_gain[0] / total
            sizes += corner * roots**2
            matrix += np.outer(roots, corner * roots - shifts) - np.outer(shifts, roots)
        else:
            matrix -= np.outer(shifts, shifts / (1 / total + leverage))
        matrix[np.diag_indices_from(matrix)] += 1 + CANCELLATION * sizes
        return matrix

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        shares = self.capacitance.solve(self.terms.times(super().solve(gradient)[:, 0]))
        rest = self.terms.transposed_times(shares)[:, None]
        rest[-1] *= self.objective.fit_intercept
        return super().solve(np.subtract(gradient, rest, out=rest))
