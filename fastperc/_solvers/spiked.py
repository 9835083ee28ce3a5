"""A diagonal preconditioner that also knows the Hessian's few largest rank-one terms.

Under a weak penalty, wide data is fitted almost perfectly, and the curvature gathers in the few
rows that contradict one another. Each adds a large eigenvalue of its own, which costs L-BFGS an
iteration. Woodbury's identity removes them all for one small Cholesky factor.
"""

import math

import numpy as np

from .._runtime.dispatch import kernels
from .objective import Objective, Point
from .preconditioners import CentredDiagonal

FLAT_CURVATURE = 0.03  # above this mean of p (1 - p), no row's can stand far out
FEWEST_SPIKES, MOST_SPIKES = 50, 1000
SLOW_PASSES, FEW_ROWS = 150, 2000  # a fit this slow, on so few rows, takes the whole Hessian
LONGEST_BUILD = 500e6  # the product of the spikes with themselves cannot be interrupted
CANCELLATION = 1e-9  # a spike is weakened before its centring or its inverse loses more digits


def count_spikes(objective: Objective, point: Point, n_passes: float) -> int:
    """Return as many as a pass would pay for, or 0 if they would not help, or all if need be."""
    if not (objective.is_sparse and objective.n_outputs == 1 and objective.ridge):
        return 0
    n_rows = objective.n_rows
    if n_passes > SLOW_PASSES and n_rows <= min(FEW_ROWS, LONGEST_BUILD / objective.pass_cost):
        return n_rows
    if point.curvature > FLAT_CURVATURE * objective.total_weight:
        return 0
    count = min(math.isqrt(4 * n_rows), MOST_SPIKES)
    return count if count >= FEWEST_SPIKES else 0


class SpikedDiagonal(CentredDiagonal):
    """B + spikes.T @ spikes, where B is the centred diagonal of the rest of the Hessian."""

    def __init__(self, objective: Objective, point: Point, n_spikes: int) -> None:
        self.spikes = objective.spikes(point, n_spikes)
        super().__init__(objective, point, self.spikes)
        self.transposed = self.spikes.T
        self.factor = self._capacitance()
        kernels.cholesky(self.factor, 0, len(self.factor))

    def _capacitance(self) -> np.ndarray:
        """Return 1 + spikes @ inverse(B) @ spikes.T."""
        columns, roots = self.spikes[:, :-1], self.spikes[:, [-1]].toarray()[:, 0]
        means, inverses, total = self.means[:, 0], self.inverses[:, 0], self.totals[0]
        matrix = (columns.multiply(inverses).tocsr() @ columns.T).toarray()
        pulls, leverage = columns @ (inverses * means), np.einsum("j,j,j->", means, inverses, means)
        sizes = matrix.diagonal().copy()
        if self.objective.fit_intercept:
            corner = leverage + self.intercept_gain[0] / total
            sizes += corner * roots**2
            matrix += np.outer(roots, corner * roots - pulls) - np.outer(pulls, roots)
        else:
            matrix -= np.outer(pulls, pulls / (1 / total + leverage))
        matrix[np.diag_indices_from(matrix)] += 1 + CANCELLATION * sizes
        return matrix

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        shares = self.spikes @ super().solve(gradient)[:, 0]
        kernels.cholesky_solve(self.factor, shares)
        rest = (self.transposed @ shares)[:, None]
        rest[-1] *= self.objective.fit_intercept
        return super().solve(np.subtract(gradient, rest, out=rest))
