"""Preconditioned L-BFGS, stopped by an estimate of the distance to the optimum."""

import numpy as np

from .._algebra.lbfgs import History
from .._algebra.vectors import ELEMENT_COST, SHORT, dot
from .line_search import search
from .objective import Objective, OutOfRangeError, Point
from .preconditioners import CentredDiagonal, Preconditioner
from .progress import STALLED_GAP, Observer, Progress, Solution, choose_goal
from .schedule import Schedule
from .wild_rows import centred_slopes

THIN_GAP = 1e-4  # closer than the two optima are, since rare columns barely show in the value
FEWEST_PAIRS, MOST_PAIRS = 3, 60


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
    goal, progress = choose_goal(objective, target_gap), Progress(objective, objective.ridge > 0)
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
        is_diagonal = isinstance(preconditioner, CentredDiagonal)
        hidden = _hidden_fall(objective, point, abs(slope)) if is_diagonal else 0
        gap = progress.gap(point.value, abs(slope), fresh and preconditioner.is_exact, hidden)
        if gap <= max(goal, STALLED_GAP):
            slopes = centred_slopes(point, progress.ordinary_fall.centre)
            gap = max(gap, progress.ordinary_gap(point, point.value, slopes, direction, goal))
        if (
            n_iter
            and not retried
            and observer
            and observer(n_iter, point.parameters, point.value, gap)
        ):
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
    if start is not None and objective.n_outputs > 1:
        start = start - start.mean(axis=1, keepdims=True)  # where the ridge wants it
    point = objective.first_point(start)
    if not objective.ridge and not point.parameters[:-1].any():
        sizes = np.abs(point.gradient[:-1]).max(axis=1)
        if ((sizes > 0) & (sizes < 1e-140)).any():  # that column's curvature underflows
            raise OutOfRangeError
    return point


def _count_pairs(objective: Objective) -> int:
    """Keep as many pairs as can be swept in a third of the time of a pass."""
    size = (objective.n_features + 1) * objective.n_outputs
    pair_cost = size * (1.2 if size < SHORT else 4 * ELEMENT_COST)
    affordable = (objective.pass_cost + 1e5) / 3 / pair_cost
    return int(min(max(affordable, FEWEST_PAIRS), MOST_PAIRS))


def _hidden_fall(objective: Objective, point: Point, decrement: float) -> float:
    """Estimate what a diagonal misses among correlated columns.

    The ridge bounds that. The bound is far from tight, so it is discounted.
    """
    if not objective.ridge:
        return 0
    bound = dot(objective.workers, point.gradient, point.gradient) / (2 * objective.ridge)
    return min(bound / 100, 1e4 * decrement)
