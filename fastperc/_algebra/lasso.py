"""Minimise a quadratic plus an L1 term, however ill-conditioned the quadratic is.

Coordinate descent finds which signs to try, and Newton's method settles the values.
"""

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, cut
from .._solvers.preconditioners import cholesky_cost

MOST_ROUNDS = 30
SWEEPS = 4


def solve_lasso(
    hessian: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
    penalties: np.ndarray,
    enough: float,
) -> np.ndarray:
    """Return the x that minimises g @ d + d @ H @ d / 2 + penalties @ |x|, where d = x - start.

    Stop when a round adds less than the share `enough` to the fall.
    """

    def slopes_at(point: np.ndarray) -> np.ndarray:
        return gradient + kernels.dots(hessian, point - start, 0, len(start))

    def fall(point: np.ndarray) -> float:
        smooth = (point - start) * (gradient + slopes_at(point)) / 2
        return -float(np.sum(smooth + penalties * (abs(point) - abs(start))))

    point, fallen = start.copy(), 0.0
    for _ in range(MOST_ROUNDS):
        slopes = slopes_at(point)
        kernels.sweep_coordinates(hessian, penalties, point, slopes, SWEEPS)
        support, settled = np.flatnonzero((point != 0) | (penalties == 0)), point.copy()
        if len(support):
            slopes += penalties * np.sign(point)
            settled[support] = _descend(
                hessian[np.ix_(support, support)],
                slopes[support],
                point[support],
                penalties[support] > 0,
            )
        point, earlier = max(point, settled, key=fall), fallen  # rounding can spoil a descent
        fallen = fall(point)
        if not fallen - earlier > enough * fallen:
            break
    return point


def _descend(
    factor: np.ndarray, slopes: np.ndarray, point: np.ndarray, signed: np.ndarray
) -> np.ndarray:
    """Head for the quadratic's minimum, pinning each signed coordinate that reaches zero.

    A pin changes that minimum by a multiple of one solve, so one factorisation serves them all.
    """
    size = len(point)
    for rows in cut(size, 1 + int(cholesky_cost(size) / LONGEST_TASK)):
        kernels.cholesky(factor, *rows)
    kernels.cholesky_solve(factor, slopes)
    target, free = point - slopes, np.ones(size, bool)
    pins = np.empty((size, size))  # their outer products are what the inverse has lost
    for count in range(size):
        crossing = np.flatnonzero((target * point < 0) & signed)
        if not len(crossing):
            return target
        reaches = point[crossing] / (point[crossing] - target[crossing])
        pinned = crossing[reaches.argmin()]
        point = point + reaches.min() * (target - point)
        response = np.zeros(size)
        response[pinned], point[pinned], free[pinned] = 1, 0, False
        kernels.cholesky_solve(factor, response)
        kernels.combine(response, 1, response, -pins[:count, pinned], pins[:count], 0, size)
        if not response[pinned] > 0:
            break
        pins[count] = response / np.sqrt(response[pinned])
        target = (target - target[pinned] / response[pinned] * response) * free
    return point
