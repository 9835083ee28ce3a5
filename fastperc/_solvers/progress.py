"""How far a solver has still to go, and where it stopped."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .objective import Objective, Point
from .wild_rows import OrdinaryFall

ROUNDING_GAP = 1e-24  # the coefficients are then right to about twelve digits
STALLED_GAP = 1e-8  # a fit that rounding halts this close has converged
TINY_PROBLEM = 4096  # entries of X for which the last few iterations cost nothing


class Solution(NamedTuple):
    """Where a solver stopped."""

    parameters: np.ndarray
    n_iter: int
    gap: float  # the estimated relative distance of the objective from its optimum
    status: str  # "converged", "max_iter", "stalled" or "stopped"


# Called after each iteration with its number, the parameters, the value and the gap.
# True stops the fit.
Observer = Callable[[int, np.ndarray, float, float], bool]


def choose_goal(objective: Objective, target_gap: float) -> float:
    """Return the gap to aim for, which may be smaller than the one that was asked for."""
    tiny = objective.n_rows * objective.n_features <= TINY_PROBLEM
    return ROUNDING_GAP if tiny else max(target_gap, ROUNDING_GAP)


class Progress:
    """Estimates how far the objective has still to fall, as a share of its value."""

    def __init__(self, objective: Objective, penalised: bool) -> None:
        self.objective = objective
        self.decreases: list[float] = []
        self.lowest_decrement = self.lowest_value = math.inf
        self.idle_steps = 0
        # On separable data the infimum may be all but zero, and then no share of it is small.
        self.floor = objective.chance_value * (1e-12 if penalised else 1e-7)

    def record(self, decrease: float, value: float, decrement: float) -> None:
        """Take note of a step, whose slope at its start was -decrement."""
        self.decreases.append(decrease)
        advanced = value < self.lowest_value * (1 - 1e-14) or decrement < self.lowest_decrement / 2
        self.idle_steps = 0 if advanced else self.idle_steps + 1
        if advanced:
            self.lowest_value = min(self.lowest_value, value)
            self.lowest_decrement = min(self.lowest_decrement, decrement)

    def has_stalled(self) -> bool:
        """Say whether several steps in a row have gained nothing."""
        return self.idle_steps > 4 + len(self.decreases) // 20

    def forgive(self) -> None:
        """Forget the steps that gained nothing."""
        self.idle_steps = 0

    def gap(self, value: float, decrement: float, exact: bool, at_least: float = 0) -> float:
        """Estimate the gap, given the next step's decrement and whether its Hessian is exact."""
        remaining = max(decrement / 2, at_least)  # right, were the quadratic model right
        if not exact:
            remaining = max(remaining, min(self._extrapolated(), 1e3 * decrement))
        return min(remaining, value) / (value + self.floor)

    @cached_property
    def ordinary_fall(self) -> OrdinaryFall:
        """Made only when a fit is about to stop."""
        return OrdinaryFall(self.objective)

    def ordinary_gap(
        self, point: Point, value: float, slopes: np.ndarray, step: np.ndarray, goal: float
    ) -> float:
        """Estimate the gap again, in a way that a wild row cannot hide; see `OrdinaryFall`."""
        scale = value + self.floor
        return min(self.ordinary_fall(point, slopes, step, goal * scale), value) / scale

    def _extrapolated(self) -> float:
        """Continue the recent decreases as a geometric series."""
        if len(self.decreases) < 2:
            return math.inf
        window = 1 + len(self.decreases) // 8
        recent, earlier = sum(self.decreases[-window:]), sum(self.decreases[-2 * window : -window])
        ratio = min(0.9, recent / earlier) if earlier else 0.9
        return recent * ratio / (1 - ratio)
