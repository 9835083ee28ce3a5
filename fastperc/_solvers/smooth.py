"""Steps on an objective with no L1 term and no bounds."""

import math

from .damping import Damping
from .lbfgs import PreconditionedLBFGS
from .newton_cg import NewtonCG
from .objective import Objective, Point
from .stepper import Proposal, Step

# L-BFGS has shown that its model is poor once so many steps had to be shortened, or once a window
# of steps has gained over this share of what the one before did.
MOST_SHORT_STEPS, WINDOW, SLOW_SHARE = 6, 35, 0.15


class SmoothStepper:
    """A `Stepper` that moves a wide problem into the span of its rows, and escalates to Newton."""

    def __init__(self, objective: Objective, goal: float) -> None:
        self.goal = goal
        self.method: PreconditionedLBFGS | NewtonCG = PreconditionedLBFGS(objective)
        self.gains: list[float] = []
        self.n_short_steps, self.damping = 0, Damping()
        # In passes. It is paid once half of it has been spent without it.
        self.span_price = math.inf
        if objective.penalty.l2 and objective.penalty.is_even:
            self.span_price = objective.costs.row_span() / self.method.schedule.pass_cost / 2 - 10

    def propose(self, point: Point) -> Proposal:
        if self.method.schedule.n_passes >= self.span_price:
            self.span_price, self.gains, self.n_short_steps = math.inf, [], 0
            point = point.objective.in_row_span(point)
            self.method = PreconditionedLBFGS(point.objective)
        elif self._is_slow() or self.n_short_steps >= MOST_SHORT_STEPS:
            self._turn_to_newton()
        return self.method.propose(point)

    def accepted(self, step: Step) -> None:
        self.method.accepted(step)
        self.gains = [*self.gains[1 - 2 * WINDOW :], step.decrease]
        self.n_short_steps += step.length < 0.2
        if self.n_short_steps and isinstance(self.method, PreconditionedLBFGS):
            self.damping = Damping(1, step.decrease / step.length)

    def escalate(self) -> bool:
        if self.span_price < math.inf:
            self.span_price = 0
            return True
        return self._turn_to_newton() or (
            isinstance(self.method, NewtonCG) and self.method.escalate()
        )

    def _is_slow(self) -> bool:
        earlier, later = self.gains[:WINDOW], self.gains[WINDOW:]
        return len(later) == WINDOW and sum(later) > SLOW_SHARE * sum(earlier)

    def _turn_to_newton(self) -> bool:
        if isinstance(self.method, NewtonCG):
            return False
        old = self.method
        inherited = old.schedule, old.preconditioner, self.damping, -old.last[1]
        self.method = NewtonCG(*inherited, self.goal)
        return True
