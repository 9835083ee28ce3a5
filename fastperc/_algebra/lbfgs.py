"""The limited-memory BFGS correction to a preconditioner.

This is the compact form of Byrd, Nocedal and Schnabel (1994). Where the two-loop recursion makes
four sweeps per pair, one after another, it makes four in all, and they share out among threads.
"""

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from .._solvers.preconditioners import Preconditioner
from .vectors import combine, dot, dots


class History:
    """The latest steps s and the changes y that they made in the gradient."""

    def __init__(self, workers: Workers, shape: tuple[int, ...], capacity: int) -> None:
        self.workers = workers
        self.steps, self.changes = np.empty((capacity, *shape)), np.empty((capacity, *shape))
        self.pairs = kernels.Pairs(capacity)

    def clear(self) -> None:
        """Forget every pair."""
        self.pairs.clear()

    def add(
        self, direction: np.ndarray, length: float, slope: float, old: np.ndarray, new: np.ndarray
    ) -> None:
        """Record that a step along `direction` changed the gradient from `old` to `new`."""
        slot = self.pairs.advance()
        np.multiply(direction, length, out=self.steps[slot])
        combine(self.workers, self.changes[slot], new, -1.0, old)
        self.pairs.record(dots(self.workers, self.steps[: self.pairs.count], new), length * slope)

    def direction(self, gradient: np.ndarray, preconditioner: Preconditioner) -> np.ndarray:
        """Return the quasi-Newton step from the latest gradient."""
        workers, pairs = self.workers, self.pairs
        if not pairs.count:
            step = preconditioner.solve(gradient)
            step *= -preconditioner.scale
            return step
        changes, newest = self.changes[: pairs.count], self.changes[pairs.newest]
        stretch = dot(workers, newest, preconditioner.solve(newest))
        scale = pairs.newest_curvature / stretch if stretch > 0 else preconditioner.scale
        rest = combine(workers, np.empty_like(gradient), gradient, pairs.change_factors(), changes)
        step = preconditioner.solve(rest)
        factors = pairs.step_factors(dots(workers, changes, step), scale)
        return combine(workers, step, step, factors, self.steps[: pairs.count], scale=-scale)
