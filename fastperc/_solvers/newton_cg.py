"""Newton's method by conjugate gradients, which converges from anywhere with a line search."""

import math
from collections.abc import Callable

import numpy as np

from .._algebra.conjugate_gradients import conjugate_gradients
from .damping import Damping
from .direction import Direction, Step
from .free_set import FreeSet
from .objective import Point

LOOSEST = 0.03  # share of its decrement that a solve may leave; a sampled Hessian is no closer
LEFT_OVER = 0.1  # of the goal, which no solve need chase


class NewtonCG:
    """The sure method, unless its products skip each row's unlikely classes."""

    def __init__(self, damping: Damping, decrement: float, goal: float, is_pruned: bool) -> None:
        self.damping, self.decrement, self.goal = damping, decrement, goal
        self.is_pruned, self.n_products = is_pruned, 0

    def propose(self, free: FreeSet, damped: Point, solve: Callable, limit: int) -> Direction:
        """Return the next path to try, by at most `limit` products with the damped Hessian."""
        point, objective, solve = free.point, free.objective, free.restricted(solve)
        # Solve loosely far from the optimum, and closely near it (Eisenstat and Walker, 1996).
        share = min(max(math.sqrt(abs(self.decrement) / max(point.value, 1e-300)), 1e-6), LOOSEST)
        # Under a ridge, a residual r leaves at most |r|² / 2 ridge to be gained.
        floor = 2 * objective.penalty.least_ridge * LEFT_OVER * self.goal * point.value
        if self.is_pruned:
            assert point.curvature.pruned is not None
            times, share, floor = objective.hessian_product(point.curvature.pruned), LOOSEST, 0
        else:
            times = damped.hessian_product()

        def product(direction: np.ndarray) -> np.ndarray:
            return free.projected(times(direction), is_step=False)

        def solved() -> tuple[np.ndarray, int, bool]:
            target = free.projected(-free.gradient, is_step=False)
            return conjugate_gradients(
                objective.algebra, product, solve, target, share, limit, floor
            )

        step, self.n_products, has_converged = solved()
        if free.hold_blocked(step):
            (step, n_more, _), has_converged = solved(), False
            self.n_products += n_more
        at, self.decrement = free.path(step)
        if self.is_pruned:
            return Direction(point, at, self.decrement)
        is_exact = has_converged and not self.damping.share
        return Direction(point, at, self.decrement, is_exact, (solve, step), is_costly=True)

    def accepted(self, step: Step) -> None:
        """Take note of how far the last direction was followed."""
        if not self.is_pruned:
            self.damping.observe(step, self.decrement)
