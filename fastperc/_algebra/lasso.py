"""Minimise a quadratic plus an L1 term within bounds, however ill-conditioned the quadratic is.

Coordinate descent finds which signs and bounds to try, and Newton's method settles the values.
"""

from typing import Any, NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .cholesky import Cholesky
from .vectors import Algebra

MOST_ROUNDS = 30
SWEEPS = 4
FORESEEN = 24  # pins whose solves are made at once, which takes about as long as three alone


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

    def states(self, point: np.ndarray) -> np.ndarray:
        """Return 0 for a coordinate at its kink or a bound, and else a mark of its face."""
        lowest, highest = self.face(np.sign(point))
        return ((lowest < point) & (point < highest)) * np.where(
            (point < 0) & (self.lassos > 0), -1, 1
        )


NO_LIMITS = Limits(0.0, -np.inf, np.inf)


def solve_lasso(
    algebra: Algebra,
    hessian: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
    limits: Limits,
    enough: float,
) -> np.ndarray:
    """Return the x that minimises g @ d + d @ H @ d / 2 + lassos @ |x|, where d = x - start.

    Stop when a round adds less than the share `enough` to the fall.
    """

    def slopes_at(point: np.ndarray) -> np.ndarray:
        return gradient + algebra.dots(hessian, point - start)

    def fall(point: np.ndarray) -> float:
        smooth = (point - start) * (gradient + slopes_at(point)) / 2
        return -float(np.sum(smooth + limits.lassos * (abs(point) - abs(start))))

    point, fallen, table = start.copy(), 0.0, np.array(limits)
    settled, settled_states = start, np.empty(0)
    for _ in range(MOST_ROUNDS):
        slopes = slopes_at(point)
        kernels.sweep_coordinates(hessian, table, point, slopes, SWEEPS)
        states = limits.states(point)
        if np.array_equal(states, settled_states) and (point == settled)[states == 0].all():
            break  # that face's minimum is the lowest
        support, settled = np.flatnonzero(states), point.copy()
        if len(support):
            slopes += limits.lassos * np.sign(point)
            factor = Cholesky(algebra, hessian[support].take(support, axis=1)[None])
            face = (each[support] for each in (slopes, point, *limits.face(np.sign(point))))
            settled[support] = _descend(algebra, factor, *face)
        point = max(point, settled.copy(), key=fall)  # rounding can spoil a descent
        earlier = fallen
        fallen, settled_states = fall(point), limits.states(settled)
        if not fallen - earlier > enough * fallen:
            break
    return point


def _descend(
    algebra: Algebra,
    factor: Cholesky,
    slopes: np.ndarray,
    point: np.ndarray,
    lowest: np.ndarray,
    highest: np.ndarray,
) -> np.ndarray:
    """Head for the quadratic's minimum, pinning each coordinate that reaches an end of its face.

    A pin changes that minimum by a multiple of one solve, so one factorisation serves them all.
    """
    size = len(point)
    target, free = point - factor.solve(slopes), np.ones(size, bool)
    pins = np.empty((size, size))  # their outer products are what the inverse has lost
    foreseen: dict[int, tuple[int, np.ndarray]] = {}  # responses, and how many pins they know of
    for count in range(size):
        crossing = np.flatnonzero((target < lowest) | (target > highest))
        if not len(crossing):
            return target
        ends = target.clip(lowest, highest)
        lengths = (ends - point)[crossing] / (target - point)[crossing]
        pinned = crossing[lengths.argmin()]
        point = (point + lengths.min() * (target - point)).clip(lowest, highest)
        point[pinned], free[pinned] = ends[pinned], False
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
        pins[count] = response / np.sqrt(response[pinned])
        force = (target[pinned] - point[pinned]) / response[pinned]
        target = np.where(free, target - force * response, point)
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
