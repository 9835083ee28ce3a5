"""The elastic net. It acts on the coefficients, which are all the parameters but the last row."""

from typing import NamedTuple

import numpy as np

from .._algebra.vectors import Algebra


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

    def least_subgradient(self, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Add the L1 term's slope to the smooth terms', choosing the smallest sum at a kink."""
        if not self.l1:
            return gradient
        slopes = np.where(coef == 0, -gradient.clip(-self.l1, self.l1), self.l1 * np.sign(coef))
        return gradient + slopes
