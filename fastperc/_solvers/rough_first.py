"""Passes in float32 until the end is near, for dense rows of many classes.

Values and gradients of the two precisions are never compared.
"""

from contextlib import suppress

import numpy as np

from .._sums.curvature import OutOfRangeError
from .discriminant import discriminant_start
from .objective import Objective, Point
from .pruned_newton import FORCING, PrunedNewton
from .smooth import SmoothStepper
from .stepper import Proposal, Step

FEWEST_CLASSES, FEWEST_FEATURES = 5, 32  # with fewer, memory or the softmax is the limit
ROUGH_GAP = 1e-10  # float32's gradient can be followed this far


class RoughFirst:
    """A `Stepper`. It leaves float32 at the first sign of trouble, and pruning at the second."""

    def __init__(self, objective: Objective, rough: Objective, goal: float) -> None:
        self.objective, self.goal = objective, goal
        self.method = PrunedNewton.suiting(rough) or SmoothStepper(rough, goal)
        self.exact = objective
        if isinstance(self.method, PrunedNewton):
            self.exact = objective.pruning(is_rough=False) or objective
        self.current = rough

    @classmethod
    def begin(
        cls, objective: Objective, start: np.ndarray | None, goal: float
    ) -> tuple[Point, "RoughFirst"] | None:
        """Return the first point and the stepper, if arithmetic is the limit of a pass."""
        costs = objective.costs
        is_large = costs.n_outputs >= FEWEST_CLASSES and costs.n_features >= FEWEST_FEATURES
        is_large &= costs.rewards_float32() and costs.row_span() == np.inf
        if is_large and objective.penalty.l2 and (rough := objective.pruning(is_rough=True)):
            with suppress(OutOfRangeError):  # float32's range is the narrower
                return discriminant_start(rough.first_point(start)), cls(objective, rough, goal)
        return None

    def propose(self, point: Point) -> Proposal:
        if isinstance(self.method, PrunedNewton) and self.method.is_lost():
            self.escalate()
        if point.objective is not self.current:
            point = self.current.evaluate(point.parameters)
        proposal = self.method.propose(point)
        if self.current is self.exact:
            return proposal
        gap, near = proposal.decrement / 2 / point.value, max(self.goal, ROUGH_GAP)
        if isinstance(self.method, PrunedNewton) and 0 < FORCING * gap <= near:
            self.current = self.exact  # this short step should be the last
            return self.method.finish(self.exact.evaluate(proposal.at(1.0)))
        if gap > near and not proposal.newton:
            return proposal._replace(whole=None)
        self.current = self.exact
        return self.propose(point)

    def accepted(self, step: Step) -> None:
        self.method.accepted(step)

    def escalate(self) -> bool:
        if isinstance(self.method, PrunedNewton):
            self.method = SmoothStepper(self.objective, self.goal)
        elif self.current is self.exact:
            return self.method.escalate()
        self.current = self.exact = self.objective
        return True
