"""Minimise a quadratic plus an L1 term within bounds, however ill-conditioned the quadratic is."""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.dispatch import kernels


class Limits(NamedTuple):
    """For each coordinate, the cost of its size, and its bounds."""

    lassos: Any
    lower: Any
    upper: Any

    def face(self, signs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the stretch on which the cost is linear, on these sides of zero."""
        has_kink = self.lassos > 0
        return (
            np.where(has_kink & (signs >= 0), np.maximum(self.lower, 0), self.lower),
            np.where(has_kink & (signs <= 0), np.minimum(self.upper, 0), self.upper),
        )

    def is_moving(self, point: np.ndarray) -> np.ndarray:
        """Return a mask of the coordinates that are at neither their kink nor a bound."""
        lowest, highest = self.face(np.sign(point))
        return (lowest < point) & (point < highest)


NO_LIMITS = Limits(0.0, -np.inf, np.inf)


def solve_lasso(
    hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray, limits: Limits, enough: float
) -> np.ndarray:
    """Return the x that minimises g @ d + d @ H @ d / 2 + lassos @ |x|, where d = x - start.

    Stop when a round adds less than the share `enough` to the fall.
    """
    return kernels.lasso_minimum(hessian, gradient, start, np.column_stack(limits), enough)


def follow_line(
    point: np.ndarray, step: np.ndarray, limits: Limits, decrement: float
) -> np.ndarray:
    """Return the lowest point along a Newton step that took the signs of `point` as fixed."""
    kernels.follow_line(end := point.copy(), step, np.column_stack(limits), decrement)
    return end
