"""Minimise a quadratic plus an L1 term, however ill-conditioned the quadratic is.

Coordinate descent finds which signs to try, and Newton's method settles the values.
"""

import numpy as np

from .._runtime.dispatch import kernels
from .cholesky import Cholesky
from .vectors import Algebra

MOST_ROUNDS = 30
SWEEPS = 4
FORESEEN = 24  # pins whose solves are made at once, which takes about as long as three alone


def solve_lasso(
    algebra: Algebra,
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
        return gradient + algebra.dots(hessian, point - start)

    def fall(point: np.ndarray) -> float:
        smooth = (point - start) * (gradient + slopes_at(point)) / 2
        return -float(np.sum(smooth + penalties * (abs(point) - abs(start))))

    point, fallen, settled_signs = start.copy(), 0.0, np.empty(0)
    for _ in range(MOST_ROUNDS):
        slopes = slopes_at(point)
        kernels.sweep_coordinates(hessian, penalties, point, slopes, SWEEPS)
        if np.array_equal(np.sign(point), settled_signs):  # that face's minimum is the lowest
            break
        support, settled = np.flatnonzero((point != 0) | (penalties == 0)), point.copy()
        if len(support):
            slopes += penalties * np.sign(point)
            factor = Cholesky(algebra, hessian[support].take(support, axis=1)[None])
            face = slopes[support], point[support], penalties[support] > 0
            settled[support] = _descend(algebra, factor, *face)
        point, earlier = max(point, settled, key=fall), fallen  # rounding can spoil a descent
        fallen, settled_signs = fall(point), np.sign(settled)
        if not fallen - earlier > enough * fallen:
            break
    return point


def _descend(
    algebra: Algebra, factor: Cholesky, slopes: np.ndarray, point: np.ndarray, signed: np.ndarray
) -> np.ndarray:
    """Head for the quadratic's minimum, pinning each signed coordinate that reaches zero.

    A pin changes that minimum by a multiple of one solve, so one factorisation serves them all.
    """
    size = len(point)
    target, free = point - factor.solve(slopes), np.ones(size, bool)
    pins = np.empty((size, size))  # their outer products are what the inverse has lost
    foreseen: dict[int, tuple[int, np.ndarray]] = {}  # responses, and how many pins they know of
    for count in range(size):
        crossing = np.flatnonzero((target * point < 0) & signed)
        if not len(crossing):
            return target
        lengths = point[crossing] / (point[crossing] - target[crossing])
        pinned = crossing[lengths.argmin()]
        point = point + lengths.min() * (target - point)
        point[pinned], free[pinned] = 0, False
        if pinned not in foreseen:
            nearest = [
                j for j in crossing[lengths.argsort(kind="stable")[:FORESEEN]] if j not in foreseen
            ]
            responses = _responses(algebra, factor, pins[:count], nearest)
            foreseen |= {j: (count, each) for j, each in zip(nearest, responses, strict=True)}
        since, response = foreseen.pop(pinned)
        algebra.combine(response, -pins[since:count, pinned], pins[since:count], response)
        if not response[pinned] > 0:
            break
        pins[count], force = response / np.sqrt(response[pinned]), target[pinned] / response[pinned]
        target = (target - force * response) * free
    return point


def _responses(algebra: Algebra, factor: Cholesky, pins: np.ndarray, places: list) -> np.ndarray:
    """Return some rows of the inverse, less what it has lost to the pins."""
    rows = np.zeros((len(places), pins.shape[1]))
    rows[np.arange(len(places)), places] = 1
    factor.solve_many(rows)
    if len(pins):
        rows -= algebra.product(kernels.dense_matrix(pins.T), pins[:, places].T).T
    return rows


def follow_line(
    point: np.ndarray, step: np.ndarray, penalties: np.ndarray, decrement: float
) -> np.ndarray:
    """Return the lowest point along a Newton step that took the signs of `point` as fixed."""
    crossing = np.flatnonzero((point * (point + step) < 0) & (penalties > 0))
    crossing = crossing[np.argsort(-point[crossing] / step[crossing])]
    kinks, jumps = -point[crossing] / step[crossing], 2 * penalties[crossing] * abs(step[crossing])
    # Past each kink the slope is steeper, so the lowest point comes sooner.
    lengths = 1 - np.append(0, jumps.cumsum()) / decrement
    n_passed = np.count_nonzero(kinks < lengths[1:])
    if n_passed == len(kinks) or lengths[n_passed] < kinks[n_passed]:
        return point + lengths[n_passed] * step
    end = point + kinks[n_passed] * step
    end[crossing[n_passed]] = 0
    return end
