"""The elastic net and bounds. They act on the coefficients: all the parameters but the last row."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from .._algebra.lasso import Limits
from .._algebra.vectors import Algebra

FEWEST_ENTERING = 32  # a Hessian of this order costs less than the calls that make it


class Controls(NamedTuple):
    """What sets columns apart. Each is its default, or else has shape (n_features, 1)."""

    factors: Any = 1.0  # of the penalty
    lower: Any = -math.inf
    upper: Any = math.inf

    @property
    def is_bounded(self) -> bool:
        return isinstance(self.lower, np.ndarray)

    def restricted(self, columns: np.ndarray) -> Self:
        """Keep some columns."""
        return type(self)(*(each[columns] if np.ndim(each) else each for each in self))


NO_CONTROLS = Controls()


class Penalty:
    """The sum of factor * (l2 / 2 * coef**2 + l1 * |coef|), within bounds."""

    def __init__(self, l2: float, l1: float = 0.0, controls: Controls = NO_CONTROLS) -> None:
        self.controls, (factors, self.lower, self.upper) = controls, controls
        self.is_even = not isinstance(factors, np.ndarray)
        self.l2, self.l1 = (l2, l1) if self.is_even or factors.any() else (0.0, 0.0)
        self.ridges, self.kinks = self.l2 * factors, self.l1 * factors  # each column's own
        self.limits = Limits(self.kinks, self.lower, self.upper)
        self.least_ridge = self.l2 if self.is_even else float(self.ridges.min(initial=self.l2))
        self.is_bounded = controls.is_bounded
        self.is_active, self.is_smooth = bool(self.l2 or self.l1), not (self.l1 or self.is_bounded)

    def restricted(self, columns: np.ndarray) -> Self:
        """Keep some columns."""
        return type(self)(self.l2, self.l1, self.controls.restricted(columns))

    def _weighted(self, coef: np.ndarray) -> np.ndarray:
        return coef if self.is_even else self.controls.factors * coef

    def value(self, algebra: Algebra, coef: np.ndarray) -> float:
        """Return both terms."""
        smooth = self.l2 / 2 * algebra.dot(coef, self._weighted(coef)) if self.l2 else 0
        return smooth + (self.l1 * float(self._weighted(abs(coef)).sum()) if self.l1 else 0)

    def add_ridge(self, algebra: Algebra, slopes: np.ndarray, coef: np.ndarray) -> None:
        """Add the L2 term's gradient."""
        if self.l2:
            algebra.combine(slopes, self.l2, self._weighted(coef), slopes)

    def kink_change(self, old: np.ndarray, new: np.ndarray) -> float:
        """Return the rise in the L1 term, without the rounding error of its two values."""
        return self.l1 * float(self._weighted(abs(new) - abs(old)).sum()) if self.l1 else 0

    def projected(self, parameters: np.ndarray) -> np.ndarray:
        """Return the nearest parameters within the bounds."""
        if not self.is_bounded:
            return parameters
        return np.vstack([parameters[:-1].clip(self.lower, self.upper), parameters[-1]])

    def is_resting(self, coef: np.ndarray) -> np.ndarray:
        """Return a mask of those at a bound, or at the L1 term's kink."""
        at_kink = (coef == 0) & (self.kinks > 0)
        return at_kink | (coef == self.lower) | (coef == self.upper) if self.is_bounded else at_kink

    def least_slopes(self, coef: np.ndarray, slopes: np.ndarray, near: float = 1) -> np.ndarray:
        """Return the subgradients nearest zero, were the L1 term `near` times as steep at zero."""
        slopes = slopes + self.kinks * np.sign(coef)
        slopes -= slopes.clip(-near * self.kinks, near * self.kinks) * (coef == 0)
        if self.is_bounded:
            slopes[coef == np.where(slopes > 0, self.lower, self.upper)] = 0
        return slopes

    def free_entries(
        self, coef: np.ndarray, slopes: np.ndarray, near: float, n_rows: int
    ) -> np.ndarray:
        """Return a mask of those that are not resting, or whose slope is `near` to moving them.

        Few more coefficients than rows are ever in use, so only the steepest are let in.
        """
        is_used, sizes = ~self.is_resting(coef), abs(slopes)
        if self.is_bounded:
            entering = ~is_used & (self.least_slopes(coef, slopes, near) != 0)
        else:
            entering = ~is_used & (sizes > near * self.kinks)
        most = max(FEWEST_ENTERING, n_rows // 2, int(np.count_nonzero(is_used)) // 2)
        if np.count_nonzero(entering) > most:
            entering &= sizes >= np.partition(sizes[entering], -most)[-most]
        return is_used | entering

    def _conjugate_gaps(self, coef: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return how far each coefficient is from the minimum of its penalty + slope * itself."""
        best = slopes.clip(-self.kinks, self.kinks) - slopes
        best = np.divide(best, self.ridges, out=best, where=best != 0)
        if self.is_bounded:
            best = best.clip(self.lower, self.upper)
        gaps = (coef - best) * (slopes + self.ridges / 2 * (coef + best))
        return np.where(np.isinf(best), np.inf, gaps + self.kinks * (abs(coef) - abs(best)))

    def column_gaps(self, coef: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return each column's share of the duality gap, given the smooth terms' gradient."""
        if self.is_smooth and self.is_even:  # the same, in one sweep
            return np.einsum("jk,jk->j", gradient, gradient) / (2 * self.l2)
        return self._conjugate_gaps(coef, gradient - self.ridges * coef).sum(axis=1)

    def duality_gap(
        self, coef: np.ndarray, gradient: np.ndarray, divergence: float, value: float
    ) -> float:
        """Bound objective - optimum; docs/solver.md derives this.

        `gradient` is that of the smooth terms, at probabilities a `divergence` from the point's.
        """
        if not self.is_active:
            return math.inf
        gap = math.inf
        if self.l2 or self.is_bounded:
            gap = divergence + float(self.column_gaps(coef, gradient).sum())
        if self.l1:  # or shrink the residuals until no slope that is unbounded exceeds its kink
            slopes = gradient - self.ridges * coef
            is_open = np.isinf(np.where(slopes > 0, self.lower, self.upper)) & (self.kinks > 0)
            excess = np.max(abs(slopes) / self.kinks, initial=1, where=is_open)
            share = 1 / float(excess)
            shrunk = np.where(
                is_open, (share * slopes).clip(-self.kinks, self.kinks), share * slopes
            )
            loss = value - float(np.sum(self.kinks * abs(coef) + self.ridges / 2 * coef**2))
            rest = float(self._conjugate_gaps(coef, shrunk).sum())
            gap = min(gap, share * divergence + (1 - share) * loss + rest)
        return gap
