"""Newton's method by conjugate gradients, which converges from anywhere with a line search."""

import math
from functools import partial

import numpy as np

from .._algebra.conjugate_gradients import conjugate_gradients
from .damping import Damping
from .objective import Point
from .preconditioners.base import Preconditioner
from .preconditioners.block import Block, Entries, block_cost
from .preconditioners.schedule import CLASS_BLOCKS, Schedule
from .stepper import Proposal, Step

FEWEST_PRODUCTS, MOST_PRODUCTS = 10, 500  # in one solve; by then the point is worth moving
LEFT_OVER = 0.1  # of the goal, which no solve need chase
STEEP_COLUMNS = 16  # beside a diagonal, so many are factored: enough for a few raw amounts or times


class NewtonCG:
    """The sure method of `SmoothStepper`. It escalates by better preconditioners."""

    def __init__(
        self,
        schedule: Schedule,
        preconditioner: Preconditioner | None,
        damping: Damping,
        decrement: float,
        goal: float,
    ) -> None:
        self.schedule, self.preconditioner, self.damping = schedule, preconditioner, damping
        self.block: Block | None = None
        self.decrement, self.goal = decrement, goal

    def propose(self, point: Point) -> Proposal:
        objective, schedule, damped = point.objective, self.schedule, self.damping.applied(point)
        is_fresh = self.preconditioner is None or schedule.is_due()
        if self.preconditioner is None or is_fresh:
            self.preconditioner = self.block = None  # free their memory first
            self.preconditioner = schedule.build(damped)
        if self.block is None and schedule.level < CLASS_BLOCKS:
            self.block = self._steep_block(damped)
        solve = partial(_solve_both, self.preconditioner, self.block)
        # Once a solve has cost as much as a better preconditioner, take the step so far.
        price = schedule.next_rung()[1] if is_fresh else schedule.prices[schedule.level]
        limit = int(min(MOST_PRODUCTS, FEWEST_PRODUCTS + min(price, point.gradient.size)))
        # Solve loosely far from the optimum, and closely near it (Eisenstat and Walker, 1996).
        share = min(max(math.sqrt(abs(self.decrement) / max(point.value, 1e-300)), 1e-6), 0.03)
        # Under a ridge, a residual r leaves at most |r|² / 2 ridge to be gained.
        floor = 2 * objective.penalty.least_ridge * LEFT_OVER * self.goal * point.value
        step, n_products, has_converged = conjugate_gradients(
            objective.algebra, damped.hessian_product(), solve, -point.gradient, share, limit, floor
        )
        schedule.observe_solve(1.5 * n_products, is_fresh)
        at = partial(objective.algebra.combine, point.parameters, vectors=step)
        self.decrement = -objective.algebra.dot(point.gradient, step)
        is_exact = has_converged and not self.damping.share
        return Proposal(point, at, self.decrement, point, is_exact, (solve, step), is_costly=True)

    @staticmethod
    def _steep_block(point: Point) -> Block | None:
        objective, mask = point.objective, np.zeros(point.gradient[:-1].shape, bool)
        mask[np.argsort(abs(point.gradient[:-1]).max(axis=1))[-STEEP_COLUMNS:]] = True
        entries, costs = Entries(objective, mask), objective.costs
        if block_cost(costs, entries, costs.n_rows) > 20 * costs.product():
            return None
        return Block(objective, point.curvature, entries)

    def accepted(self, step: Step) -> None:
        self.damping.observe(step, self.decrement)
        if step.length > 2:  # the curvature along it has collapsed, and would be overstated
            self.preconditioner = None

    def escalate(self) -> bool:
        if self.damping.share:
            self.damping.share = 0
        elif self.schedule.improve():
            self.preconditioner = None
        else:
            return False
        return True


def _solve_both(
    preconditioner: Preconditioner, block: Block | None, residual: np.ndarray
) -> np.ndarray:
    step = preconditioner.solve(residual)
    return step if block is None else step + block.solve(residual)
