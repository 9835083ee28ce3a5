"""Minimise a quadratic plus an L1 term, however ill-conditioned the quadratic is.

Coordinate descent finds which signs to try, and Newton's method settles the values.
"""

import numpy as np

from .._dispatch import kernels

MOST_ROUNDS = 30
SWEEPS = 8
ENOUGH = 1e-4  # stop when a round adds this share to the fall


def solve_lasso(
    hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Return the x that minimises g @ d + d @ H @ d / 2 + penalties @ |x|, where d = x - start."""
    point, slopes = start.copy(), gradient.copy()

    def fall(point: np.ndarray, slopes: np.ndarray) -> float:
        smooth = (point - start) * (gradient + slopes) / 2
        return -float(np.sum(smooth + penalties * (abs(point) - abs(start))))

    fallen = 0.0
    for _ in range(MOST_ROUNDS):
        kernels.sweep_coordinates(hessian, penalties, point, slopes, SWEEPS)
        best, earlier = (fall(point, slopes), point, slopes), fallen
        support = np.flatnonzero((point != 0) | (penalties == 0))
        step = np.zeros_like(point)
        if len(support):
            factor = hessian[np.ix_(support, support)]
            newton = -(slopes + penalties * np.sign(point))[support]
            kernels.cholesky(factor, 0, len(factor))
            kernels.cholesky_solve(factor, newton)
            step[support] = newton
        # The step holds until a coordinate reaches zero. Try that far, and further with every
        # coordinate that gets there left at zero.
        reach = np.where((point * step < 0) & (penalties > 0), -point / step, np.inf)
        first = min(1.0, reach.min())
        for length in np.geomspace(max(first, 1e-300), 1, 6) if first < 1 else [1.0]:
            trial = np.where(reach <= length * (1 + 1e-12), 0, point + length * step)
            moved = slopes + kernels.dots(hessian, trial - point, 0, len(point))
            best = max(best, (fall(trial, moved), trial, moved), key=lambda option: option[0])
        fallen, point, slopes = best
        if not fallen - earlier > ENOUGH * fallen:
            break
    return point
