"""How far a fit has still to go."""

import math
from functools import cached_property

from .objective import Objective
from .outliers import RobustEstimate
from .stepper import Proposal, Step

ROUNDING_GAP = 1e-24  # the coefficients are then right to about twelve digits
STALLED_GAP = 1e-8  # a fit that rounding halts this close has converged
TINY_PROBLEM = 4096  # entries of X for which the last few iterations cost nothing


class Stopping:
    """Estimates the objective's distance from its optimum, as a share of its value."""

    def __init__(self, objective: Objective, target_gap: float) -> None:
        self.objective = objective
        is_tiny = objective.costs.n_rows * objective.costs.n_features <= TINY_PROBLEM
        self.goal = ROUNDING_GAP if is_tiny else max(target_gap, ROUNDING_GAP)
        self.decreases: list[float] = []
        self.lowest_decrement = self.lowest_value = math.inf
        self.idle_steps = 0
        # On separable data the infimum may be all but zero, and then no share of it is small.
        self.floor = objective.chance_value * (1e-12 if any(objective.penalty) else 1e-7)

    def record(self, proposal: Proposal, step: Step) -> None:
        """Take note of a step."""
        value, decrement = step.point.value, proposal.decrement
        self.decreases.append(step.decrease)
        advanced = value < self.lowest_value * (1 - 1e-14) or decrement < self.lowest_decrement / 2
        self.idle_steps = 0 if advanced else self.idle_steps + 1
        if advanced:
            self.lowest_value = min(self.lowest_value, value)
            self.lowest_decrement = min(self.lowest_decrement, decrement)

    def has_stalled(self) -> bool:
        """Say whether several steps in a row have gained nothing."""
        return self.idle_steps > 4 + len(self.decreases) // 20

    def estimate(self, proposal: Proposal) -> float:
        """Return the gap that the proposal and recent progress suggest."""
        value, decrement = proposal.start.value, abs(proposal.decrement)
        remaining = max(decrement / 2, proposal.hidden)  # right, were the quadratic model right
        if not proposal.is_exact:
            remaining = max(remaining, min(self._extrapolated(), 1e3 * decrement))
        return min(proposal.margin * remaining, value) / (value + self.floor)

    def gap(self, proposal: Proposal) -> float:
        """Return that, with a second opinion if it is small enough to end the fit."""
        gap, value = self.estimate(proposal), proposal.start.value
        if gap > max(self.goal, STALLED_GAP):
            return gap
        remaining = self._second_opinion(proposal, self.goal * (value + self.floor))
        return max(gap, min(remaining, value) / (value + self.floor))

    @cached_property
    def _second_opinion(self) -> RobustEstimate:
        return RobustEstimate(self.objective)

    def _extrapolated(self) -> float:
        """Continue the recent decreases as a geometric series."""
        if len(self.decreases) < 2:
            return math.inf
        window = 1 + len(self.decreases) // 8
        recent, earlier = sum(self.decreases[-window:]), sum(self.decreases[-2 * window : -window])
        ratio = min(0.9, recent / earlier) if earlier else 0.9
        return recent * ratio / (1 - ratio)
