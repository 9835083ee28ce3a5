"""Where the general solver begins: after dual ascent, at a sample's optimum, or in float32."""

import math
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from .._sums.costs import ITERATION_COST
from .._sums.curvature import OutOfRangeError
from .discriminant import discriminant_start
from .dual_ascent import DualAscent, Proof, dual_ridges
from .method import Observer
from .objective import Objective, Point
from .plan import (
    FEWEST_CLASSES,
    THIN_ROWS,
    THINNING,
    compiled_budget,
    is_mostly_ridge,
    most_stiffness,
)
from .preconditioners.shared import SharedCovariance
from .proof import duality_gap

LEAST_TOTAL_STIFFNESS = 10  # with less, the ridge all but rules the Hessian, and two steps suffice
UNSAMPLED_STIFFNESS = 2  # times the limit: room for the intercept and overlaps, but no wild row
NEAR_STARTS = 1e-2, 1e-4  # gaps from which L-BFGS is the quicker, on dense rows and on sparse ones
THIN_BYTES = 2**26  # the most that a sample may take
THIN_FROM = 2.7  # iterations' overheads; a cheaper pass cannot repay those of a second fit
DISCRIMINANT_SAVING = 6  # passes, on embeddings and pixels
FEWEST_FEATURES = 24  # with fewer, the softmax is the limit of a pass


class Start(NamedTuple):
    """Where the loop begins."""

    parameters: np.ndarray | None
    n_iter: int = 0
    is_stopped: bool = False  # by the observer
    proof: Proof | None = None  # that it is already the end


def _dual_ascent(objective: Objective, start: np.ndarray | None) -> DualAscent | None:
    """Return one if it suits. It cannot use a start, so it yields to methods that gain by one."""
    if not (most := most_stiffness(objective)):
        return None
    if start is not None and not math.isnan(compiled_budget(objective, may_iterate=True)):
        return None
    if not (duals := objective.source.duals(objective.fit_intercept)):
        return None
    stiffness = duals.stiffness(dual_ridges(objective))
    if not LEAST_TOTAL_STIFFNESS / len(duals.rows) <= stiffness <= most:
        return None
    if start is not None and _is_near(objective, start):
        return None
    ascent = DualAscent(objective, duals, stiffness)
    if not duals.true_stiffness <= UNSAMPLED_STIFFNESS * (1 + most):
        return None
    objective.log("start: dual ascent, since the ridge is strong beside each row")
    return ascent


def _is_near(objective: Objective, start: np.ndarray) -> bool:
    """Say whether the general solver would soon finish from there."""
    is_sparse = objective.costs.is_sparse
    if not (is_sparse or objective.warm_state):  # a caller's own start is seldom far
        return True
    point = objective.first_point(start)
    gap = duality_gap(point, point.gradient, 0, is_balanced=True)
    return gap <= NEAR_STARTS[is_sparse] * point.value


def after_dual_ascent(
    objective: Objective,
    start: np.ndarray | None,
    goal: float,
    max_iter: int,
    observer: Observer | None,
    can_prove: bool = True,
) -> Start:
    """Ascend the dual first, if that should be the quickest way."""
    if not max_iter or not (ascent := _dual_ascent(objective, start)):
        return Start(start)
    n_iter, is_stopped = 0, False
    reports = ascent.parameters, lambda: objective.value(ascent.parameters())
    for n_iter, gap in enumerate(islice(ascent.rounds(goal, can_prove), max_iter), 1):
        if observer and observer(n_iter, gap, *reports):
            is_stopped = True
            break
    if ascent.proof:
        return Start(ascent.proof.point.parameters, n_iter, is_stopped, ascent.proof)
    parameters = ascent.parameters()
    if start is not None:  # a fit that is cut short must not end above where it began
        parameters = min(objective.penalty.projected(start), parameters, key=objective.value)
    return Start(parameters, n_iter, is_stopped)


def thinned(objective: Objective) -> Objective | None:
    """Return a far cheaper objective with a nearby optimum, if the data is tall enough."""
    costs, weighing = objective.costs, objective.source.weighing
    rows_per_parameter = costs.n_rows // ((costs.n_features + 1) * costs.n_outputs)
    step = min(rows_per_parameter // THIN_ROWS[1], THINNING[1])
    step = max(step, THINNING[0], 8 * costs.n_entries // THIN_BYTES)
    is_cheap = costs.one_pass < THIN_FROM * (costs.one_round + ITERATION_COST)
    # A class that is thin in the sample may be separable there, and so mislead.
    has_thin_class = weighing.totals.min() / weighing.largest < 3 * step * (costs.n_features + 1)
    if is_cheap or has_thin_class or rows_per_parameter < step * THIN_ROWS[0]:
        return None
    objective.log(f"start: the optimum of one row in {step}, since the data is tall")
    return objective.thinned(step)


def first_point(objective: Objective, start: np.ndarray | None) -> Point:
    """Evaluate it, in float32 if arithmetic is the limit of a pass."""
    costs, penalty = objective.costs, objective.penalty
    if start is not None and costs.n_outputs > 1:  # the ridge wants the classes' sums at zero
        is_smooth = np.append(np.broadcast_to(~penalty.is_limited, costs.n_features), True)
        start = start - start.mean(axis=1, keepdims=True) * is_smooth[:, None]
    is_large = costs.n_outputs >= FEWEST_CLASSES and costs.n_features >= FEWEST_FEATURES
    is_suited = is_large and costs.rewards_float32() and penalty.is_active
    if is_suited and (single := objective.pruning(in_float32=True)):
        with suppress(OutOfRangeError):  # float32's range is the narrower
            point = single.first_point(start)
            if _suits_discriminant(point):
                objective.log("start: the linear discriminant")
                point = discriminant_start(point)
            objective.log("precision: float32 until near the end, since there are many classes")
            return point
    return objective.first_point(start)


def _suits_discriminant(point: Point) -> bool:
    objective = point.objective
    if point.parameters[:-1].any() or not objective.fit_intercept:
        return False
    is_cheap = (
        SharedCovariance.cost(objective.costs) <= DISCRIMINANT_SAVING * objective.costs.one_pass
    )
    return is_cheap and is_mostly_ridge(objective, point.value)
