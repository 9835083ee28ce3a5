"""L-BFGS over a preconditioner: the cheap method, of which each step is usually one pass."""

import math

import numpy as np

from .._algebra.lbfgs import History
from .._algebra.vectors import ELEMENT_COST, SHORT
from .direction import Direction, Step
from .free_set import FreeSet
from .objective import Objective
from .preconditioners.base import Preconditioner
from .preconditioners.levels import HEAVY_COLUMNS

FEWEST_PAIRS, MOST_PAIRS = 3, 60
LEVELS_PAIRS = 12  # on many sparse columns. More saved no steps on the flights
DEAR_RESCALING = 4  # steps apart, where a solve rivals a pass. Pixels then take no more steps


class LBFGS:
    """Its pairs are true secants, so they stay valid as the free set changes."""

    def __init__(self, objective: Objective) -> None:
        costs = objective.costs
        # Keep as many pairs as can be swept in a third of the time of a pass.
        size = (costs.n_features + 1) * costs.n_outputs
        pair_cost = size * (1.2 if size < SHORT else 4 * ELEMENT_COST)
        most = LEVELS_PAIRS if costs.is_sparse and size >= 2 * HEAVY_COLUMNS else MOST_PAIRS
        n_pairs = int(min(max((costs.one_pass + 1e5) / 3 / pair_cost, FEWEST_PAIRS), most))
        self.history = History(objective.algebra, (costs.n_features + 1, costs.n_outputs), n_pairs)

    def adapt_to(self, preconditioner: Preconditioner) -> None:
        """Forget what a new one outdates."""
        self.history.scale_age = math.inf
        if preconditioner.is_complete:  # it knows all that the pairs did
            self.history.clear()

    def propose(self, free: FreeSet, preconditioner: Preconditioner) -> Direction:
        """Return the next path to try."""
        self.history.rescale_every = DEAR_RESCALING if preconditioner.solve_cost else 1
        self.start, step = free.point, self._direction(free, preconditioner)
        if free.hold_blocked(step):
            step = self._direction(free, preconditioner)
        return Direction(free.point, *free.path(step))

    def _direction(self, free: FreeSet, preconditioner: Preconditioner) -> np.ndarray:
        solve, scale = free.restricted(preconditioner.solve), preconditioner.scale
        if free.penalty is None:
            return self.history.direction(free.gradient, solve, scale)
        self.history.turn_to(gradient := free.projected(free.gradient.copy(), is_step=False))
        return free.projected(self.history.direction(gradient, solve, scale))

    def accepted(self, step: Step) -> None:
        """Take note of how far the last direction was followed."""
        old, new = self.start, step.point
        self.history.add((old.parameters, new.parameters), (old.gradient, new.gradient))
