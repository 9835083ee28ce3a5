"""Preconditioned L-BFGS, stopped by an estimate of the distance to the optimum."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._objective import Objective, OutOfRangeError, Point
from .._vectors import dot
from .history import History
from .line_search import search
from .preconditioners import CentredDiagonal, Preconditioner
from .schedule import Schedule

ROUNDING_GAP = 1e-24  # the coefficients are then right to about twelve digits
STALLED_GAP = 1e-8  # a fit that rounding halts this close has converged
THIN_GAP = 1e-3  # a thinned objective's optimum is about this far off anyway
TINY_PROBLEM = 4096  # entries of X for which the last few iterations cost nothing
FEWEST_PAIRS, MOST_PAIRS = 3, 60


class Solution(NamedTuple):
    """Where the solver stopped."""

    parameters: np.ndarray
    n_iter: int
    gap: float  # the estimated relative distance of the objective from its optimum
    status: str  # "converged", "max_iter", "stalled" or "stopped"


# Called after each iteration with its number, the point and the gap. True stops the fit.
Observer = Callable[[int, Point, float], bool]


def minimise(
    objective: Objective,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None = None,
) -> Solution:
    """Minimise `objective`, from `start` or from nothing."""
    schedule = Schedule(objective)
    point = _first_point(objective, start, max_iter)
    history = History(objective.workers, point.parameters.shape, _count_pairs(objective))
    tiny = objective.n_rows * objective.n_features <= TINY_PROBLEM
    goal = ROUNDING_GAP if tiny else max(target_gap, ROUNDING_GAP)
    progress = _Progress(objective)
    preconditioner: Preconditioner | None = None
    n_iter, retried = 0, False
    while True:
        fresh = preconditioner is None or schedule.is_due()
        if preconditioner is None or fresh:
            preconditioner = None  # free its memory first
            preconditioner = schedule.build(point)
            if preconditioner.is_complete:  # it knows all that the old pairs did
                history.clear()
        direction = history.direction(point.gradient, preconditioner)
        slope = dot(objective.workers, point.gradient, direction)
        gap = progress.gap(point, abs(slope), preconditioner, fresh)
        if n_iter and not retried and observer and observer(n_iter, point, gap):
            return Solution(point.parameters, n_iter, gap, "stopped")
        if gap <= goal or n_iter == max_iter:
            status = "converged" if gap <= max(goal, target_gap) else "max_iter"
            return Solution(point.parameters, n_iter, gap, status)
        step = None
        if slope < 0 and not progress.has_stalled():
            step = search(objective, point, direction, slope)
        if step is None:
            converged = gap <= max(target_gap, STALLED_GAP)
            if converged or (retried and not schedule.climb()):
                status = "converged" if converged else "stalled"
                return Solution(point.parameters, n_iter, gap, status)
            # Before blaming rounding, start afresh, and then with better preconditioners.
            history.clear()
            progress.forgive()
            preconditioner, retried = None, True
            continue
        history.add(direction, step.length, slope, point.gradient, step.point.gradient)
        schedule.observe(step)
        progress.record(step.decrease, step.point.value, -slope)
        point, n_iter, retried = step.point, n_iter + 1, False


def _first_point(objective: Objective, start: np.ndarray | None, max_iter: int) -> Point:
    if start is None and max_iter > 1 and (thinned := objective.thinned()):
        start = minimise(thinned, None, THIN_GAP, min(max_iter, 30)).parameters
    if start is not None:
        point = objective.evaluate(start)
        # A start that is worse than guessing lies where the curvature has all but vanished.
        if point.value <= objective.chance_value and math.isfinite(point.gradient.sum()):
            return point
    point = objective.evaluate(objective.origin())
    sizes = np.abs(point.gradient[:-1]).max(axis=1) if not objective.ridge else None
    if not math.isfinite(point.value + point.gradient.sum()):
        raise OutOfRangeError
    if sizes is not None and ((sizes > 0) & (sizes < 1e-140)).any():
        raise OutOfRangeError
    return point


def _count_pairs(objective: Objective) -> int:
    """Keep as many pairs as can be swept in a third of the time of a pass."""
    pair_cost = 1.2 * (objective.n_features + 1) * objective.n_outputs
    affordable = (objective.pass_cost + 1e5) / 3 / pair_cost
    return int(min(max(affordable, FEWEST_PAIRS), MOST_PAIRS))


class _Progress:
    """Estimates how far the objective has still to fall, as a share of its value."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.decreases: list[float] = []
        self.lowest_decrement = self.lowest_value = math.inf
        self.idle_steps = 0
        # On separable data with no penalty the infimum is zero, and no share of it is small.
        self.floor = objective.chance_value * (1e-12 if objective.ridge else 1e-7)

    def record(self, decrease: float, value: float, decrement: float) -> None:
        self.decreases.append(decrease)
        advanced = value < self.lowest_value * (1 - 1e-14) or decrement < self.lowest_decrement / 2
        self.idle_steps = 0 if advanced else self.idle_steps + 1
        if advanced:
            self.lowest_value = min(self.lowest_value, value)
            self.lowest_decrement = min(self.lowest_decrement, decrement)

    def has_stalled(self) -> bool:
        return self.idle_steps > 4 + len(self.decreases) // 20

    def forgive(self) -> None:
        self.idle_steps = 0

    def gap(
        self, point: Point, decrement: float, preconditioner: Preconditioner, fresh: bool
    ) -> float:
        remaining = decrement / 2  # exact, were the solver's quadratic model exact
        if not (fresh and preconditioner.is_exact):
            remaining = max(remaining, min(self._extrapolated(), 1e3 * decrement))
        objective = self.objective
        if isinstance(preconditioner, CentredDiagonal) and objective.ridge:
            # A diagonal is blind to correlated columns, but the ridge bounds what they hide.
            # The bound is far from tight, so it is discounted.
            bound = dot(objective.workers, point.gradient, point.gradient) / (2 * objective.ridge)
            remaining = max(remaining, min(bound / 100, 1e4 * decrement))
        return min(remaining, point.value) / (point.value + self.floor)

    def _extrapolated(self) -> float:
        """Continue the recent decreases as a geometric series."""
        if len(self.decreases) < 2:
            return math.inf
        window = 1 + len(self.decreases) // 8
        recent, earlier = sum(self.decreases[-window:]), sum(self.decreases[-2 * window : -window])
        ratio = min(0.9, recent / earlier) if earlier else 0.9
        return recent * ratio / (1 - ratio)
