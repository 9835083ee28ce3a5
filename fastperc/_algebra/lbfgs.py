"""The limited-memory BFGS correction to a preconditioner.

This is the compact form of Byrd, Nocedal and Schnabel (1994). Where the two-loop recursion makes
four sweeps per pair, one after another, it makes four in all, and they share out among threads.
"""

from collections.abc import Callable

import numpy as np

from .._runtime.dispatch import kernels
from .vectors import Algebra


class History:
    """The latest steps s and the changes y that they made in the gradient."""

    def __init__(self, algebra: Algebra, shape: tuple[int, ...], capacity: int) -> None:
        self.algebra, self.shape = algebra, (2, capacity, *shape)
        self.steps = self.changes = np.empty(0)  # a fit that starts at its optimum needs none
        self.pairs = kernels.Pairs(capacity)

    def add(
        self, direction: np.ndarray, length: float, slope: float, old: np.ndarray, new: np.ndarray
    ) -> None:
        """Record that a step along `direction` changed the gradient from `old` to `new`."""
        if not self.steps.size:
            self.steps, self.changes = np.empty(self.shape)
        slot = self.pairs.advance()
        np.multiply(direction, length, out=self.steps[slot])
        self.algebra.combine(new, -1.0, old, self.changes[slot])
        self.pairs.record(self.algebra.dots(self.steps[: self.pairs.count], new), length * slope)

    def direction(self, gradient: np.ndarray, solve: Callable, scale: float) -> np.ndarray:
        """Return the step from the latest gradient. `scale` holds until a pair knows better."""
        algebra, pairs = self.algebra, self.pairs
        if not pairs.count:
            step = solve(gradient)
            step *= -scale
            return step
        changes, newest = self.changes[: pairs.count], self.changes[pairs.newest]
        stretch = algebra.dot(newest, solve(newest))
        scale = pairs.newest_curvature / stretch if stretch > 0 else scale
        step = solve(algebra.combine(gradient, pairs.change_factors(), changes))
        factors = pairs.step_factors(algebra.dots(changes, step), scale)
        return algebra.combine(step, factors, self.steps[: pairs.count], step, -scale)
