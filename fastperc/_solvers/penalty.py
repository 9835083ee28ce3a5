"""The elastic net. It acts on the coefficients, which are all the parameters but the last row."""

import math
from typing import NamedTuple

import numpy as np

from .._algebra.vectors import Algebra

FEWEST_ENTERING = 32  # a Hessian of this order costs less than the calls that make it


class Penalty(NamedTuple):
    """l2 / 2 times the sum of coef**2, plus l1 times the sum of |coef|."""

    l2: float
    l1: float = 0.0

    def value(self, algebra: Algebra, coef: np.ndarray) -> float:
        """Return both terms."""
        smooth = self.l2 / 2 * algebra.dot(coef, coef) if self.l2 else 0
        return smooth + (self.l1 * float(abs(coef).sum()) if self.l1 else 0)

    def kink_change(self, old: np.ndarray, new: np.ndarray) -> float:
        """Return the rise in the L1 term, without the rounding error of its two values."""
        return self.l1 * float((abs(new) - abs(old)).sum()) if self.l1 else 0

    def free_entries(
        self, coef: np.ndarray, slopes: np.ndarray, near: float, n_rows: int
    ) -> np.ndarray:
        """Return a mask of those in use, and of zeros whose |slope| is `near` the L1 term's.

        Few more coefficients than rows are ever in use, so only the steepest zeros are let in.
        """
        is_used = coef != 0
        slopes = np.where(is_used, 0, abs(slopes))
        entering = slopes > near * self.l1
        most = max(FEWEST_ENTERING, n_rows // 2, int(np.count_nonzero(is_used)) // 2)
        if np.count_nonzero(entering) > most:
            entering = slopes >= np.partition(slopes, -most, axis=None)[-most]
        return is_used | entering

    def duality_gap(
        self, coef: np.ndarray, gradient: np.ndarray, divergence: float, value: float
    ) -> float:
        """Bound objective - optimum; docs/solver.md derives this.

        `gradient` is that of the smooth terms, at probabilities a `divergence` from the point's.
        """
        l2, l1 = self
        if not l1:
            return (
                divergence + float(np.einsum("jk,jk->", gradient, gradient)) / (2 * l2)
                if l2
                else math.inf
            )
        slopes, sizes, gap = gradient - l2 * coef, l1 * abs(coef), math.inf
        if l2:
            inside = slopes.clip(-l1, l1)
            gap = divergence + float(
                np.sum(sizes + coef * inside + (gradient - inside) ** 2 / (2 * l2))
            )
        # Or shrink the residuals until no slope exceeds the L1 term's.
        share = l1 / max(l1, float(abs(slopes).max()))
        ridge, loss = l2 / 2 * float(np.sum(coef**2)), value - float(sizes.sum())
        shrunk = share * (divergence + ridge) + (1 - share) * loss
        return min(gap, shrunk + float(np.sum(sizes + share * coef * slopes)))
