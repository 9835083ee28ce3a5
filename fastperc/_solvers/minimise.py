"""The one loop of every fit: propose, judge, search."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._sums.quadratics import Diagonal, Full
from .._sums.shard import Moments
from .._sums.source import Newton
from .line_search import search
from .objective import VALUE_NOISE, Objective, Point
from .plan import Plan, stages
from .stopping import Stopping, Verdict, allowed_bound

VALUE_MARGIN = 1.01  # on a difference of two values, each of which has its rounding error
THIN_GAP = 1e-4  # closer than the two optima are, since rare columns barely show in the value
THIN_ITERATIONS = 30  # about one pass over all the rows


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
    is_attained: bool = False  # the proof shows that there are none
    record: Any = None  # from which later batches can go on

    def moved_to(self, point: Point) -> "Solution":
        """Return the solution at another point, and the bound that then holds."""
        parameters, value = point.parameters, point.value
        gap = self.bound * (self.value + self.floor) + VALUE_MARGIN * max(0.0, value - self.value)
        bound = gap / (value + self.floor) if gap < math.inf else math.inf
        return self._replace(parameters=parameters, bound=bound, value=value)


# Called after each iteration with its number, the gap, and functions that return the parameters and
# the value, which may each take a pass. True stops the fit.
Observer = Callable[[int, float, Callable[[], np.ndarray], Callable[[], float]], bool]


def minimise(
    objective: Objective,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None = None,
    needs_proof: bool = True,
) -> Solution:
    """Minimise `objective`, from `start` or from nothing."""
    n_iter = 0

    def observe(count: int, gap: float, latest: Callable, value: Callable) -> bool:
        assert observer is not None
        return observer(n_iter + count, gap, lambda: stage.expand(latest()), value)

    for stage, most in stages(objective):
        first, n_left = stage.trail.parameters if stage.trail else None, max_iter - n_iter
        if first is None and start is not None:
            first = stage.project(start)
        limits = target_gap, int(min(most, n_left)), most >= n_left
        solution = _descend(stage, first, *limits, observer and observe, needs_proof)
        n_iter, status = n_iter + solution.n_iter, solution.status
        is_over = status == "stopped" or n_iter == max_iter
        if stage is objective:
            is_over |= status != "max_iter" or most == math.inf
        else:
            if stage.trail:
                stage.trail.parameters = solution.parameters
            solution, is_close = _expanded(solution, stage, objective, target_gap)
            if status == "converged" and is_close and solution.bound <= allowed_bound(target_gap):
                is_over = True
            elif status != "stopped":
                solution = solution._replace(status="max_iter")
        if is_over:
            break
        start = solution.parameters
    return solution if solution.n_iter == n_iter else solution._replace(n_iter=n_iter)


def _expanded(
    solution: Solution, stage: Objective, whole: Objective, target_gap: float
) -> tuple[Solution, bool]:
    """Return it on the whole objective, and say whether its value there is as good as the same.

    That takes a pass, unless the basis can bound its errors well within what a proof allows.
    """
    parameters, scale = stage.expand(solution.parameters), solution.value + solution.floor
    if stage.errors and whole.source.weighing.has_classes and not whole.penalty.l1:
        move, squares = stage.errors(solution.parameters)
        # A row's cross-entropy changes by a factor of exp(2 move) at most.
        rise = (solution.value * np.expm1(2 * move) + whole.penalty.l2 * squares / 2) / scale
        if max(solution.bound + rise, 4 * rise) <= allowed_bound(target_gap):
            return solution._replace(parameters=parameters, bound=solution.bound + rise), True
    whole.leave_at(point := whole.evaluate(parameters))
    rise = abs(point.value - solution.value) / (point.value + solution.floor)
    solution = solution.moved_to(point)._replace(gap=solution.gap + rise)
    return solution, rise <= max(target_gap, VALUE_NOISE)


def _descend(
    objective: Objective,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    is_final: bool,
    observer: Observer | None,
    needs_proof: bool,
) -> Solution:
    """Run one stage. Unless `max_iter` `is_final`, another will go on from there."""
    stopping = Stopping(objective, target_gap, needs_proof)
    plan, n_iter, step, status, is_stopped = Plan(objective, stopping), 0, None, None, False
    if newton := plan.compiled_newton(start):
        is_stopped, n_iter = _follow(newton, max_iter, observer), newton.n_steps
        if newton.is_proven and not is_stopped:
            return _compiled_solution(newton, objective, stopping.floor)
        start = newton.parameters() if n_iter else start
    for latest, gap in islice(plan.dual_rounds(start), 0 if newton else max_iter):
        start, n_iter = latest, n_iter + 1
        if observer and observer(n_iter, gap, start.view, partial(objective.value, start)):
            is_stopped = True
            break
    if start is None and max_iter > 1:
        start = _rough_optimum(plan.thinned(), min(max_iter, THIN_ITERATIONS))
    point = plan.first_point(start)
    while status is None:
        proposal = plan.propose(point)
        point, gap = proposal.start, stopping.estimate(proposal)
        verdict, bound = stopping.judge(proposal, is_stuck=False)
        if step and observer:
            so_far = partial(_parameters, point, objective)
            is_stopped = observer(n_iter, gap, so_far, point.value.__float__)
        if is_stopped:
            status = "stopped"
            break
        step = None
        if verdict is Verdict.ESCALATE and n_iter < max_iter and plan.escalate():
            stopping.reset()
            continue
        if verdict is not Verdict.STOP and n_iter < max_iter:
            step = None if stopping.has_stalled() else search(proposal)
            if step is None:
                verdict, bound = stopping.judge(proposal, is_stuck=True)
                stopping.reset()
        is_halted = verdict is Verdict.STOP or (not step and gap <= stopping.goal)
        is_unproven = is_halted and needs_proof and bound > stopping.allowed
        if is_unproven and n_iter < max_iter and (step := stopping.leap(proposal)):
            plan.n_failures = plan.damping.share = 0  # what failed before it says nothing now
            stopping.reset()
        if verdict is Verdict.STOP and not step:
            status = "converged"
        elif n_iter == max_iter:
            status = "max_iter"
        elif step:
            plan.accepted(step)
            stopping.record(proposal, step)
            point, n_iter = step.point, n_iter + 1
        elif not plan.escalate():
            status = "stalled"
    parameters, whole = _parameters(point, objective), proposal.whole
    if status != "converged" and needs_proof and (is_final or status != "max_iter"):
        whole, stopping.floor = whole or objective.evaluate(parameters), stopping.last_floor
        gap, bound = stopping.estimate(proposal), min(bound, stopping.bound(proposal, whole, True))
        if status != "stopped" and gap <= stopping.goal and bound <= stopping.allowed:
            status = "converged"
    objective.leave_at(whole)
    solution = Solution(
        parameters, n_iter, min(gap, bound), bound, status, point.value, stopping.floor
    )
    if whole and whole.parameters.shape != parameters.shape and needs_proof:  # a basis rounds
        solution = solution.moved_to(objective.evaluate(parameters))
        if status == "converged" and bound <= stopping.allowed < solution.bound - VALUE_NOISE:
            solution = solution._replace(status="stalled")
    return solution


def _follow(newton: Newton, max_iter: int, observer: Observer | None) -> bool:
    """Let it go as far as it can, and say whether the observer stopped it."""
    for n_iter in range(1, max_iter + 1) if observer else [max_iter]:
        newton.advance(n_iter)
        if observer is None or newton.n_steps < n_iter:
            break
        if observer(n_iter, newton.gap, newton.parameters, lambda: newton.value):
            return True
    return False


def _compiled_solution(newton: Newton, objective: Objective, floor: float) -> Solution:
    if (memo := objective.memo) and memo.wants_diagonal:
        moments = Moments(*newton.moments())
        memo.final = Diagonal.of(moments, moments.total)
    elif memo:
        memo.final = Full(*newton.hessian())
    bound = newton.bound if objective.penalty.is_active else math.inf
    found = newton.parameters(), newton.n_steps, min(newton.gap, bound), bound
    return Solution(*found, "converged", newton.value, floor, is_attained=True)


def _rough_optimum(thinned: Objective | None, max_iter: int) -> np.ndarray | None:
    if thinned is None:
        return None
    return minimise(thinned, None, THIN_GAP, max_iter, needs_proof=False).parameters


def _parameters(point: Point, whole: Objective) -> np.ndarray:
    parameters = point.parameters
    parameters = parameters if point.objective is whole else point.objective.expand(parameters)
    if parameters.shape[1] > 1 and not point.objective.penalty.is_smooth:  # one may have been fixed
        parameters = np.vstack([parameters[:-1], parameters[-1] - parameters[-1].mean()])
    return parameters
