"""The one loop of every fit: propose, judge, search."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .dual_ascent import dual_ascent
from .line_search import search
from .objective import VALUE_NOISE, Objective, Point
from .rough_first import RoughFirst
from .smooth import SmoothStepper
from .stepper import Stepper
from .stopping import Stopping, Verdict
from .working_set import WorkingSet

VALUE_MARGIN = 1.01  # on a difference of two values, each of which has its rounding error
THIN_GAP = 1e-4  # closer than the two optima are, since rare columns barely show in the value


class Solution(NamedTuple):
    """Where a solver stopped. Distances from the optimum are shares of value + floor."""

    parameters: np.ndarray
    n_iter: int
    gap: float  # the estimate
    bound: float  # what is proven, which may be infinite
    status: str  # "converged", "max_iter", "stalled" or "stopped"
    value: float
    floor: float
    separating: Any = ()  # the columns that leave the objective without an optimum

    def moved_to(self, objective: Objective, parameters: np.ndarray) -> "Solution":
        """Return the solution with other parameters, and the bound that then holds."""
        value = objective.value(parameters)
        gap = self.bound * (self.value + self.floor) + VALUE_MARGIN * max(0.0, value - self.value)
        bound = gap / (value + self.floor) if gap < math.inf else math.inf
        return self._replace(parameters=parameters, bound=bound, value=value)


# Called after each iteration with its number, the parameters, the gap, and a function that
# returns the value, which may take a pass. True stops the fit.
Observer = Callable[[int, np.ndarray, float, Callable[[], float]], bool]


def minimise(
    objective: Objective,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None = None,
    needs_proof: bool = True,
) -> Solution:
    """Minimise `objective`, from `start` or from nothing."""
    stopping = Stopping(objective, target_gap, needs_proof)
    n_iter, step, status, is_stopped = 0, None, None, False
    for latest, gap in islice(dual_ascent(objective, start, stopping.goal), max_iter):
        start, n_iter = latest, n_iter + 1
        if observer and observer(n_iter, start, gap, partial(objective.value, start)):
            is_stopped = True
            break
    point, stepper = _begin(objective, start, max_iter, stopping)
    while status is None:
        proposal = stepper.propose(point)
        point, gap = proposal.start, stopping.estimate(proposal)
        verdict, bound = stopping.judge(proposal, is_stuck=False)
        if is_stopped or (
            step and observer and observer(n_iter, _parameters(point), gap, point.value.__float__)
        ):
            status = "stopped"
            break
        step = None
        if verdict is Verdict.ESCALATE and n_iter < max_iter and stepper.escalate():
            stopping.forgive()
            continue
        if verdict is not Verdict.STOP and n_iter < max_iter:
            step = None if stopping.has_stalled() else search(proposal)
            if step is None:
                verdict, bound = stopping.judge(proposal, is_stuck=True)
                stopping.forgive()
        is_halted = verdict is Verdict.STOP or (not step and gap <= stopping.goal)
        if is_halted and needs_proof and bound > stopping.allowed and n_iter < max_iter:
            step = stopping.leap(proposal)
        if verdict is Verdict.STOP and not step:
            status = "converged"
        elif n_iter == max_iter:
            status = "max_iter"
        elif step:
            stepper.accepted(step)
            stopping.record(proposal, step)
            point, n_iter = step.point, n_iter + 1
        elif not stepper.escalate():
            status = "stalled"
    parameters, whole = _parameters(point), proposal.whole
    if status != "converged" and needs_proof:
        whole, stopping.floor = whole or objective.evaluate(parameters), stopping.last_floor
        gap, bound = stopping.estimate(proposal), min(bound, stopping.bound(proposal, whole, True))
        if status != "stopped" and gap <= stopping.goal and bound <= stopping.allowed:
            status = "converged"
    objective.leave_at(whole)
    solution = Solution(
        parameters, n_iter, min(gap, bound), bound, status, point.value, stopping.floor
    )
    if (
        whole and whole.parameters.shape != parameters.shape and needs_proof
    ):  # a change of basis rounds
        solution = solution.moved_to(objective, parameters)
        if status == "converged" and bound <= stopping.allowed < solution.bound - VALUE_NOISE:
            solution = solution._replace(status="stalled")
    return solution


def _parameters(point: Point) -> np.ndarray:
    parameters = point.objective.expand(point.parameters)
    if (
        parameters.shape[1] > 1 and not point.objective.penalty.is_smooth
    ):  # its steps fix one intercept
        parameters = np.vstack([parameters[:-1], parameters[-1] - parameters[-1].mean()])
    return parameters


def _begin(
    objective: Objective, start: np.ndarray | None, max_iter: int, stopping: Stopping
) -> tuple[Point, Stepper]:
    """Choose the method, and evaluate its first point."""
    if not objective.penalty.is_smooth:
        return objective.first_point(start), WorkingSet(objective, stopping)
    if start is None and max_iter > 1 and (thinned := objective.thinned()):
        start = minimise(thinned, None, THIN_GAP, min(max_iter, 30), needs_proof=False).parameters
    if start is not None and objective.costs.n_outputs > 1:
        start = start - start.mean(axis=1, keepdims=True)  # where the ridge wants it
    if begun := RoughFirst.begin(objective, start, stopping.goal):
        return begun
    return objective.first_point(start), SmoothStepper(objective, stopping.goal)
