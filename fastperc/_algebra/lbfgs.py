"""The limited-memory BFGS correction to a preconditioner.

This is the compact form of Byrd, Nocedal and Schnabel (1994). Where the two-loop recursion makes
four sweeps per pair, one after another, it makes four in all, and they share out among threads.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._runtime.dispatch import kernels
from .vectors import Algebra

Pair = Sequence[np.ndarray]


class History:
    """The latest steps s and the changes y that they made in the gradient."""

    def __init__(self, algebra: Algebra, shape: tuple[int, ...], capacity: int) -> None:
        self.algebra, self.shape = algebra, (2, capacity, *shape)
        self.steps = self.changes = np.empty(0)  # a fit that starts at its optimum needs none
        self.pairs = kernels.Pairs(capacity)
        self.scale, self.scale_age = 1.0, math.inf  # of the preconditioner's steps
        self.rescale_every = 1  # steps, since that takes a solve

    def add(self, parameters: Pair, gradients: Pair) -> None:
        """Record a step, from the old and the new of each."""
        if not self.steps.size:
            self.steps, self.changes = np.empty(self.shape)
        self.scale_age += 1
        algebra, slot = self.algebra, self.pairs.advance()
        step = algebra.combine(parameters[1], -1.0, parameters[0], self.steps[slot])
        algebra.combine(gradients[1], -1.0, gradients[0], self.changes[slot])
        slopes = algebra.dots(self.steps[: self.pairs.count], gradients[1])
        self.pairs.record(slopes, algebra.dot(step, gradients[0]))

    def aim(self, gradient: np.ndarray) -> None:
        """Let the next direction be for another gradient than the latest."""
        if self.pairs.count:
            self.pairs.aim(self.algebra.dots(self.steps[: self.pairs.count], gradient))

    def direction(self, gradient: np.ndarray, solve: Callable, scale: float) -> np.ndarray:
        """Return the step from the latest gradient. `scale` holds until a pair knows better."""
        if self.needs_scale:
            self.rescale(solve(self.newest_change), scale)
        return self.completed(solve(self.unexplained(gradient)), scale)

    # The parts of `direction`, for a caller that preconditions for several histories at once.

    @property
    def needs_scale(self) -> bool:
        count = self.pairs.count
        return count > 0 and (
            self.scale_age >= self.rescale_every or count < self.rescale_every - 1
        )

    @property
    def newest_change(self) -> np.ndarray:
        return self.changes[self.pairs.newest]

    def rescale(self, solved_change: np.ndarray, scale: float) -> None:
        """Match the preconditioner to the newest pair, given its step for that pair's change."""
        stretch = self.algebra.dot(self.newest_change, solved_change)
        self.scale = self.pairs.newest_curvature / stretch if stretch > 0 else scale
        self.scale_age = 0

    def unexplained(self, gradient: np.ndarray) -> np.ndarray:
        """Return the part that the pairs leave to the preconditioner."""
        if not (count := self.pairs.count):
            return gradient
        return self.algebra.combine(gradient, self.pairs.change_factors(), self.changes[:count])

    def completed(self, solved: np.ndarray, scale: float) -> np.ndarray:
        """Turn the preconditioner's step for that part into the whole direction, in place."""
        if not (count := self.pairs.count):
            solved *= -scale
            return solved
        factors = self.pairs.step_factors(
            self.algebra.dots(self.changes[:count], solved), self.scale
        )
        return self.algebra.combine(solved, factors, self.steps[:count], solved, -self.scale)
