"""The limited-memory BFGS correction to a preconditioner.

This is the compact form of Byrd, Nocedal and Schnabel (1994). Where the two-loop recursion makes
four sweeps per pair, one after another, it makes four in all, and they share out among threads.
Each pair is made conjugate to the one before, after Vlček and Lukšan (2013). On a quadratic, unit
steps then learn as much as exact line searches would.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .vectors import Algebra

Pair = Sequence[np.ndarray]

# Two pairs are made conjugate if their cross products differ by less than this share of their
# lengths, as they would on a quadratic; and if the newer keeps this share of its curvature.
ASYMMETRY, LEAST_KEPT = 0.1, 0.05


class History:
    """The latest steps s and the changes y that they made in the gradient, in a ring of slots."""

    products: np.ndarray  # s[i] @ the latest gradient
    shares: np.ndarray  # of each y in the gradient that the next direction is for

    def __init__(self, algebra: Algebra, shape: tuple[int, ...], capacity: int) -> None:
        self.algebra, self.shape = algebra, (2, capacity, *shape)
        self.steps = self.changes = np.empty(0)  # a fit that starts at its optimum needs none
        # The inverse of the triangle of s[i] @ y[j], where i is no younger than j.
        self.inverse = np.zeros((capacity, capacity))
        self.curvatures, self.products = np.zeros((2, capacity))  # the first is s[i] @ y[i]
        self.scale, self.scale_age = 1.0, math.inf  # of the preconditioner's steps
        self.rescale_every = 1  # steps, since that takes a solve
        self.clear()

    def clear(self) -> None:
        """Forget every pair."""
        self.count, self.newest = 0, -1

    def add(self, parameters: Pair, gradients: Pair) -> None:
        """Record a step in place of the oldest, from the old and the new of each."""
        if not self.steps.size:
            self.steps, self.changes = np.empty(self.shape)
        self.scale_age += 1
        previous, slot = self.newest, (self.newest + 1) % len(self.steps)
        self.newest = slot
        self.count = count = max(self.count, slot + 1)
        algebra, inverse = self.algebra, self.inverse[:count, :count]
        step = algebra.combine(parameters[1], -1.0, parameters[0], self.steps[slot])
        algebra.combine(gradients[1], -1.0, gradients[0], self.changes[slot])
        products = algebra.dots(self.steps[:count], gradients[1])
        old_slope = algebra.dot(step, gradients[0])
        self.curvatures[slot] = curvature = products[slot] - old_slope
        if not curvature > 1e-10 * abs(old_slope):  # flat to rounding: nothing to learn
            self.clear()
            return
        inverse[slot] = inverse[:, slot] = 0
        column = inverse @ (self.products[:count] - products)
        if count > 1:
            share = self._make_conjugate(previous, products[previous] - self.products[previous])
            column[previous] += share
            products[slot] -= share * products[previous]
        column[slot] = 1
        inverse[:, slot] = column / self.curvatures[slot]
        self.products[:count], self.shares = products, inverse @ products

    def _make_conjugate(self, previous: int, cross: float) -> float:
        """Take a share of that pair from the newest, and return it. `cross` is its s @ their y."""
        slot, algebra = self.newest, self.algebra
        other = algebra.dot(self.steps[slot], self.changes[previous])
        old, new = self.curvatures[previous], self.curvatures[slot]
        kept = new - (share := cross / old) * other
        if not (abs(cross - other) < ASYMMETRY * math.sqrt(old * new) and kept > LEAST_KEPT * new):
            return 0.0
        for table in (self.steps, self.changes):
            algebra.combine(table[slot], -share, table[previous], table[slot])
        self.curvatures[slot] = kept
        return share

    def turn_to(self, gradient: np.ndarray) -> None:
        """Let the next direction be for another gradient than the latest."""
        if count := self.count:
            products = self.algebra.dots(self.steps[:count], gradient)
            self.shares = self.inverse[:count, :count] @ products

    def direction(self, gradient: np.ndarray, solve: Callable, scale: float) -> np.ndarray:
        """Return the step from the latest gradient. `scale` holds until a pair knows better."""
        if self.needs_scale:
            self.rescale(solve(self.newest_change), scale)
        return self.completed(solve(self.unexplained(gradient)), scale)

    # The parts of `direction`, for a caller that preconditions for several histories at once.

    @property
    def needs_scale(self) -> bool:
        is_due = self.scale_age >= self.rescale_every or self.count < self.rescale_every - 1
        return self.count > 0 and is_due

    @property
    def newest_change(self) -> np.ndarray:
        return self.changes[self.newest]

    def rescale(self, solved_change: np.ndarray, scale: float) -> None:
        """Match the preconditioner to the newest pair, given its step for that pair's change."""
        stretch = self.algebra.dot(self.newest_change, solved_change)
        self.scale = self.curvatures[self.newest] / stretch if stretch > 0 else scale
        self.scale_age = 0

    def unexplained(self, gradient: np.ndarray) -> np.ndarray:
        """Return the part that the pairs leave to the preconditioner."""
        if not self.count:
            return gradient
        return self.algebra.combine(gradient, -self.shares, self.changes[: self.count])

    def completed(self, solved: np.ndarray, scale: float) -> np.ndarray:
        """Turn the preconditioner's step for that part into the whole direction, in place."""
        if not (count := self.count):
            solved *= -scale
            return solved
        overlaps = self.scale * self.algebra.dots(self.changes[:count], solved)
        factors = (overlaps - self.curvatures[:count] * self.shares) @ self.inverse[:count, :count]
        return self.algebra.combine(solved, factors, self.steps[:count], solved, -self.scale)
