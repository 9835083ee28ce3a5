"""Where the general solver begins: after dual ascent, at a sample's optimum, or in float32."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np

from .._sums.costs import ITERATION_COST
from .._sums.curvature import OutOfRangeError
from .discriminant import discriminant_start
from .dual_ascent import dual_ascent, dual_ridges
from .method import Observer
from .objective import Objective, Point
from .plan import THIN_ROWS, THINNING, USUAL_PASSES, is_mostly_ridge
from .preconditioners.choice import HEAVY_BLOCK, PreconditionerChoice
from .preconditioners.shared import SharedCovariance
from .proof import duality_gap

# Iterations of L-BFGS per dual sweep, on texts and crosses: 2 at a stiffness of 1, and then 3 to 8.
MILD_SAVING, MOST_SAVING = 2, 4
STIFFEST = 1e3  # weight * |x|² / ridge. A dual step then moves a hundredth of the way
NEAR_START = 1e-4  # L-BFGS soon finishes from a start whose gap is proven to be this small
THIN_BYTES = 2**26  # the most that a sample may take
THIN_FROM = 2.7  # iterations' overheads; a cheaper pass cannot repay those of a second fit
DISCRIMINANT_SAVING = 6  # passes, on embeddings and pixels
FEWEST_CLASSES, FEWEST_FEATURES = 5, 24  # with fewer, memory or the softmax is a pass's limit


def _dual_rounds(
    objective: Objective, start: np.ndarray | None, goal: float
) -> Iterator[tuple[np.ndarray, float]]:
    costs = objective.costs
    saving = costs.dual_sweep() / costs.lbfgs_iteration()  # that it must make
    if not (costs.is_sparse and objective.penalty.l2 and saving <= MOST_SAVING):
        return
    is_factorable = min(PreconditionerChoice(objective, str).prices[HEAVY_BLOCK:]) <= USUAL_PASSES
    if is_factorable or not (duals := objective.source.duals()):
        return
    stiffness, value = duals.mean_square(1 / dual_ridges(objective)), objective.chance_value
    if not (saving / MILD_SAVING) ** 2 <= stiffness <= STIFFEST:
        return
    if start is not None:
        point = objective.first_point(start)
        value = point.value
        if duality_gap(point, point.gradient, 0, is_balanced=True) <= NEAR_START * value:
            return
    objective.log("start: dual ascent, since the rows are wide and sparse")
    yield from dual_ascent(objective, duals, stiffness, value, goal)


def after_dual_ascent(
    objective: Objective,
    start: np.ndarray | None,
    goal: float,
    max_iter: int,
    observer: Observer | None,
) -> tuple[np.ndarray | None, int, bool]:
    """Ascend the dual first, on sparse rows that only a diagonal could precondition.

    Return the start, the number of rounds, and whether the observer stopped them.
    """
    n_iter = 0
    for start, gap in islice(_dual_rounds(objective, start, goal), max_iter):  # noqa: B020
        n_iter += 1
        if observer and observer(n_iter, gap, start.view, partial(objective.value, start)):
            return start, n_iter, True
    return start, n_iter, False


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
