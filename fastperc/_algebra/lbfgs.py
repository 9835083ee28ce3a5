"""The limited-memory BFGS correction to a preconditioner.

This is the compact form of Byrd, Nocedal and Schnabel (1994). Where the two-loop recursion makes
four sweeps per pair, one after another, it makes four in all, and they share out among threads.
"""

import math
from collections.abc import Callable

import numpy as np

from .._runtime.dispatch import kernels
from .vectors import Algebra

Pair = tuple[np.ndarray, np.ndarray]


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
        algebra, pairs = self.algebra, self.pairs
        if not pairs.count:
            step = solve(gradient)
            step *= -scale
            return step
        changes, newest = self.changes[: pairs.count], self.changes[pairs.newest]
        if self.scale_age >= self.rescale_every or pairs.count < self.rescale_every - 1:
            stretch = algebra.dot(newest, solve(newest))
            self.scale = pairs.newest_curvature / stretch if stretch > 0 else scale
            self.scale_age = 0
        step = solve(algebra.combine(gradient, pairs.change_factors(), changes))
        factors = pairs.step_factors(algebra.dots(changes, step), self.scale)
        return algebra.combine(step, factors, self.steps[: pairs.count], step, -self.scale)
