"""Minimise an objective: by compiled Newton as far as that goes, and then by the general solver."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._sums.quadratics import Diagonal, Full
from .._sums.shard import Moments
from .._sums.source import Newton
from . import starts
from .dual_ascent import Proof
from .general import GeneralSolver
from .goals import Goals, allowed_bound
from .method import Observer, report_step
from .objective import VALUE_NOISE, Objective, Point
from .plan import compiled_budget, compiled_goals, stages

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
        first, n_left = stage.warm_state.parameters if stage.warm_state else None, max_iter - n_iter
        if first is None and start is not None:
            first = stage.project(start)
        goals, limit = Goals.of(stage, target_gap, needs_proof), int(min(most, n_left))
        solution = _minimise_stage(stage, first, goals, limit, most >= n_left, observer and observe)
        n_iter, status = n_iter + solution.n_iter, solution.status
        is_over = status == "stopped" or n_iter == max_iter
        if stage is objective:
            is_over |= status != "max_iter" or most == math.inf
        else:
            if stage.warm_state:
                stage.warm_state.parameters = solution.parameters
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


def _minimise_stage(
    objective: Objective,
    start: np.ndarray | None,
    goals: Goals,
    max_iter: int,
    is_final: bool,
    observer: Observer | None,
) -> Solution:
    """Unless `max_iter` `is_final`, another stage will go on from there."""
    limits = goals.gap, max_iter, observer
    start, n_iter, is_stopped, proof = starts.after_dual_ascent(objective, start, *limits)
    if proof:
        return _proven_solution(proof, n_iter, goals)
    if not n_iter and (newton := compiled_newton(objective, start, goals)):
        report = observer and partial(
            report_step, observer, newton, newton.parameters, lambda: newton.value
        )
        status = newton.run(max_iter, report).name.lower()
        if status == "converged":
            return _compiled_solution(newton, objective)
        n_iter, is_stopped = newton.n_steps, status == "stopped"
        start = newton.parameters() if n_iter else start
    if start is None and max_iter > 1:
        start = _sample_optimum(objective, max_iter)
    solver = GeneralSolver(objective, starts.first_point(objective, start), goals)
    loop = solver.loop
    loop.n_steps = n_iter
    status = solver.run(n_iter if is_stopped else max_iter, observer)
    status = "stopped" if is_stopped else status
    if status != "converged" and goals.needs_proof and (is_final or status != "max_iter"):
        has_converged = loop.reconsider(solver, goals.last_floor)
        status = "converged" if has_converged and status != "stopped" else status
    objective.leave_at(solver.whole)
    distances = min(loop.gap, loop.bound), loop.bound
    return Solution(
        solver.parameters(), loop.n_steps, *distances, status, solver.value(), loop.floor
    )


def _proven_solution(proof: Proof, n_iter: int, goals: Goals) -> Solution:
    point, bound = proof
    if hessian_cache := point.objective.hessian_cache:
        hessian_cache.last = point.curvature
        if hessian_cache.wants_diagonal:
            point.rough_moments()  # which the cache notes
    point.objective.leave_at(None)
    return Solution(point.parameters, n_iter, bound, bound, "converged", point.value, goals.floor)


def _sample_optimum(objective: Objective, max_iter: int) -> np.ndarray | None:
    if (sample := starts.thinned(objective)) is None:
        return None
    return minimise(
        sample, None, THIN_GAP, min(max_iter, THIN_ITERATIONS), needs_proof=False
    ).parameters


def compiled_newton(objective: Objective, start: np.ndarray | None, goals: Goals) -> Newton | None:
    """Begin the whole fit in the kernel, unless it is too large."""
    # The fit of a sample has to take little memory, and gains nothing by a proof.
    budget = compiled_budget(objective, may_iterate=goals.needs_proof)
    if math.isnan(budget):
        return None
    newton = objective.compiled(start, *compiled_goals(objective, goals), budget)
    if newton and budget:
        objective.log(
            "method: compiled Newton, with conjugate gradients, since the problem is not large"
        )
    elif newton:
        objective.log("method: compiled Newton, since the problem is small, or sparse under L1")
    return newton


def _compiled_solution(newton: Newton, objective: Objective) -> Solution:
    if (hessian_cache := objective.hessian_cache) and hessian_cache.wants_diagonal:
        moments = Moments(*newton.moments())
        hessian_cache.final = Diagonal.of(moments, moments.total)
    elif hessian_cache:
        hessian, centre = newton.hessian()
        by_intercepts = hessian.diagonal()[len(centre) :: len(centre) + 1].tolist()
        total = sum(by_intercepts) / min(len(by_intercepts), 2)
        hessian_cache.final = Full.of(hessian, centre, total)
    bound = newton.bound if objective.penalty.is_active else math.inf
    found = newton.parameters(), newton.n_steps, min(newton.gap, bound), bound
    return Solution(*found, "converged", newton.value, newton.floor, is_attained=True)
