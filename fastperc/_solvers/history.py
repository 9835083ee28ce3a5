"""The limited-memory BFGS correction to a preconditioner.

This is the compact form of Byrd, Nocedal and Schnabel (1994). Where the two-loop recursion makes
four sweeps per pair, one after another, it makes four in all, and they share out among threads.
"""

import numpy as np

from .._parallel import Workers
from .._vectors import combine, dot, dots
from .preconditioners import Preconditioner


class History:
    """The latest steps s and the changes y that they made in the gradient."""

    def __init__(self, workers: Workers, shape: tuple[int, ...], capacity: int) -> None:
        self.workers = workers
        self.steps, self.changes = np.empty((capacity, *shape)), np.empty((capacity, *shape))
        # The inverse of the triangle of s[i] @ y[j], where i is no younger than j.
        self.inverse = np.zeros((capacity, capacity))
        self.curvatures = np.zeros(capacity)  # s[i] @ y[i]
        self.clear()

    def clear(self) -> None:
        """Forget every pair."""
        self.count, self.newest = 0, -1
        self.slopes = np.zeros(0)  # s[i] @ the latest gradient

    def add(
        self, direction: np.ndarray, length: float, slope: float, old: np.ndarray, new: np.ndarray
    ) -> None:
        """Record that a step along `direction` changed the gradient from `old` to `new`."""
        slot = self.newest = (self.newest + 1) % len(self.steps)
        count = self.count = max(self.count, slot + 1)
        np.multiply(direction, length, out=self.steps[slot])
        combine(self.workers, self.changes[slot], new, -1.0, old)
        slopes = dots(self.workers, self.steps[:count], new)
        curvature = slopes[slot] - length * slope
        if not curvature > -1e-10 * length * slope:  # flat to rounding: nothing to learn
            self.clear()
            return
        products = slopes.copy()
        products[: len(self.slopes)] -= self.slopes
        inverse = self.inverse[:count, :count]
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = inverse @ products / -curvature
        inverse[slot, slot] = 1 / curvature
        self.curvatures[slot], self.slopes = curvature, slopes

    def direction(self, gradient: np.ndarray, preconditioner: Preconditioner) -> np.ndarray:
        """Return the quasi-Newton step from the latest gradient."""
        workers, count = self.workers, self.count
        if not count:
            step = preconditioner.solve(gradient)
            step *= -preconditioner.scale
            return step
        changes, inverse = self.changes[:count], self.inverse[:count, :count]
        newest = changes[self.newest]
        stretch = dot(workers, newest, preconditioner.solve(newest))
        scale = self.curvatures[self.newest] / stretch if stretch > 0 else preconditioner.scale
        shares = inverse @ self.slopes
        unexplained = combine(workers, np.empty_like(gradient), gradient, -shares, changes)
        step = preconditioner.solve(unexplained)
        factors = (
            scale * dots(workers, changes, step) - self.curvatures[:count] * shares
        ) @ inverse
        return combine(workers, step, step, factors, self.steps[:count], scale=-scale)
