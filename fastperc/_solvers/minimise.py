"""The one loop of every fit: propose, judge, search."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._sums.curvature import OutOfRangeError
from .lbfgs import PreconditionedLBFGS
from .line_search import search
from .objective import Objective, Point
from .stepper import Stepper
from .stopping import STALLED_GAP, Stopping
from .working_set import WorkingSet

THIN_GAP = 1e-4  # closer than the two optima are, since rare columns barely show in the value


class Solution(NamedTuple):
    """Where a solver stopped."""

    parameters: np.ndarray
    n_iter: int
    gap: float  # the estimated relative distance of the objective from its optimum
    status: str  # "converged", "max_iter", "stalled" or "stopped"


# Called after each iteration with its number, the parameters, the value and the gap.
# True stops the fit.
Observer = Callable[[int, np.ndarray, float, float], bool]


def minimise(
    objective: Objective,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None = None,
) -> Solution:
    """Minimise `objective`, from `start` or from nothing."""
    stopping = Stopping(objective, target_gap)
    stepper: Stepper
    if objective.penalty.l1:
        point, stepper = objective.first_point(start), WorkingSet(objective, stopping)
    else:
        point, stepper = _smooth_start(objective, start, max_iter), PreconditionedLBFGS(objective)
    n_iter, step, status = 0, None, None
    while status is None:
        proposal = stepper.propose(point)
        point, gap = proposal.start, stopping.gap(proposal)
        if step and observer and observer(n_iter, _parameters(point), point.value, gap):
            status = "stopped"
        elif gap <= stopping.goal or n_iter == max_iter:
            is_close = gap <= max(stopping.goal, target_gap) and proposal.is_whole
            status = "converged" if is_close else "max_iter"
        elif step := None if stopping.has_stalled() else search(proposal):
            stepper.accepted(step)
            stopping.record(proposal, step)
            point, n_iter = step.point, n_iter + 1
        elif gap <= max(target_gap, STALLED_GAP) and proposal.is_whole:
            status = "converged"
        elif stepper.escalate():
            stopping.idle_steps = 0
        else:
            status = "stalled"
    return Solution(_parameters(point), n_iter, gap, status)


def _parameters(point: Point) -> np.ndarray:
    parameters = point.objective.expand(point.parameters)
    if parameters.shape[1] > 1 and point.objective.penalty.l1:  # its steps fix one intercept
        parameters = np.vstack([parameters[:-1], parameters[-1] - parameters[-1].mean()])
    return parameters


def _smooth_start(objective: Objective, start: np.ndarray | None, max_iter: int) -> Point:
    if start is None and max_iter > 1 and (thinned := objective.thinned()):
        start = minimise(thinned, None, THIN_GAP, min(max_iter, 30)).parameters
    if start is not None and objective.costs.n_outputs > 1:
        start = start - start.mean(axis=1, keepdims=True)  # where the ridge wants it
    point = objective.first_point(start)
    if not objective.penalty.l2 and not point.parameters[:-1].any():
        sizes = np.abs(point.gradient[:-1]).max(axis=1)
        if ((sizes > 0) & (sizes < 1e-140)).any():  # that column's curvature underflows
            raise OutOfRangeError
    return point
