"""L-BFGS over a preconditioner, for smooth objectives."""

from functools import partial

from .._algebra.lbfgs import History
from .._algebra.vectors import ELEMENT_COST, SHORT
from .objective import Objective, Point
from .preconditioners.base import Preconditioner
from .preconditioners.schedule import Schedule
from .stepper import Proposal, Step

FEWEST_PAIRS, MOST_PAIRS = 3, 60


class PreconditionedLBFGS:
    """The cheap method of `SmoothStepper`: each step is usually one pass."""

    def __init__(self, objective: Objective) -> None:
        self.algebra, costs = objective.algebra, objective.costs
        self.schedule = Schedule.resumed(objective)
        # Keep as many pairs as can be swept in a third of the time of a pass.
        size = (costs.n_features + 1) * costs.n_outputs
        pair_cost = size * (1.2 if size < SHORT else 4 * ELEMENT_COST)
        n_pairs = int(min(max((costs.one_pass + 1e5) / 3 / pair_cost, FEWEST_PAIRS), MOST_PAIRS))
        self.history = History(self.algebra, (costs.n_features + 1, costs.n_outputs), n_pairs)
        self.preconditioner: Preconditioner | None = None

    def propose(self, point: Point) -> Proposal:
        if self.preconditioner is None or self.schedule.is_due():
            self.preconditioner = None  # free its memory first
            self.preconditioner = self.schedule.build(point)
            if self.preconditioner.is_complete:  # it knows all that the old pairs did
                self.history.pairs.clear()
        preconditioner, gradient = self.preconditioner, point.gradient
        direction = self.history.direction(gradient, preconditioner.solve, preconditioner.scale)
        slope = self.algebra.dot(gradient, direction)
        self.last = direction, slope, gradient
        at = partial(self.algebra.combine, point.parameters, vectors=direction)
        return Proposal(point, at, -slope, point)

    def accepted(self, step: Step) -> None:
        direction, slope, gradient = self.last
        self.history.add(direction, step.length, slope, gradient, step.point.gradient)
        self.schedule.observe(step)
