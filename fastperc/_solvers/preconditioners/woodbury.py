"""A diagonal preconditioner that also knows the Hessian's few largest rank-one terms.

Under a weak penalty, wide data is fitted almost perfectly, and the curvature gathers in the few
rows that contradict one another. Each adds a large eigenvalue of its own, which costs L-BFGS an
iteration. Woodbury's identity removes them all for one small Cholesky factor.
"""

from typing import Any

import numpy as np

from ..._algebra.cholesky import Cholesky
from ..objective import Point
from .diagonal import CentredDiagonal

CANCELLATION = 1e-9  # a term is weakened before its centring or its inverse loses more digits


class DiagonalPlusLowRank(CentredDiagonal):
    """B + U.T @ U, where B is the centred diagonal of the rest of the Hessian."""

    name = "the diagonal, and the rows with most curvature"

    def __init__(self, point: Point, rank: int, held: Any = None) -> None:
        self.terms = point.curvature.low_rank(rank)
        self.terms = self.terms if held is None else self.terms.without(held[:, 0])
        super().__init__(point, held, self.terms)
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
