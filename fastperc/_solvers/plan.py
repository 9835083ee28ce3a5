"""Which solver takes a problem: compiled Newton, absorbed levels, shared passes or the general.

Costs come from shapes, never from a clock, so a fit is repeatable. docs/solver.md says more.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .._sums.costs import ITERATION_COST, Costs
from .._sums.labels import MOST_LABELS
from .goals import UNPROVEN_GAP, Goals
from .objective import Objective
from .preconditioners.base import usual_rows
from .preconditioners.choice import HEAVY_BLOCK, PreconditionerChoice
from .preconditioners.factored import Factored

# Compiled Newton. Past these limits, the general solver's sampled Hessians outweigh its Python.
COMPILED_PRICES = 0.6e6, 40e6  # the most that a step with a Hessian may cost: without L1, with it
COMPILED_BYTES = 2**25, 2**30  # the most for a dense table, and for a whole fit of sparse rows
SERIES_PRICE = 20  # passes that a step may then cost in one of many fits; see `series_budget`
SPARSE_CG = 2**20  # entries, from which conjugate gradients lost on texts and levels
# Conjugate gradients won where the general solver's builds and Python cost this many passes, with
# one output and with more; and on sparse rows, where its step costs so many of their products.
CG_PRICES, STEP_PRICE, ROW_COST = (45, 25), 5, 100
USUAL_BUILDS, USUAL_STEPS, USUAL_PRODUCTS = 4, 30, 250

# Dual ascent, as measured against the other methods on texts, levels, embeddings and pixels.
FEWEST_DUAL_PRODUCTS = 2.5e6, 30e3  # dense and sparse; with fewer, its Python outweighs them
FEWEST_CLASSES = 5  # with fewer, memory is the limit of a dense pass
STIFFEST = 1e3  # a step then moves a hundredth of the way
TALL_STIFFNESS = 30  # on more sparse rows than columns, if Newton's method has cheap steps there
RARE_CLASS = 50  # rows. With fewer, holding the intercept stiffens every step
DENSE_STIFFNESS = 1.1  # for each class, if there is a row for each parameter
STEP_COLUMNS = 150  # whose products take as long as the rest of a dense step

# Labels that share their passes.
SPARSE_LABELS = 16  # in a group: two cache lines of coefficients for each entry
FEWEST_SHARING, SHARING_GAIN = 4, 2  # labels, and what a step must gain on theirs one by one

ABSORBED = 500  # the fewest levels, whose whole Hessian would be dear
ABSORBED_PRICE = 25  # iterations per step's algebra. On two crossed columns, it broke even there
# With fewer levels, it pays only on rows so short that its 8 Hessians cost less than 50 passes.
ABSORBED_SOONER = 64, 24  # the fewest levels, and the most entries in a row

# Tall and wide rows.
THINNING = 20, 32  # rows per row of a sample: the least and the most
THIN_ROWS = 12, 256  # of the sample, per parameter: the fewest, and ample
USUAL_PASSES, PATH_FITS = 40, 10  # of a fit on wide rows; and the default length of a path
GRAM_STEPS = 400  # thrice the longest on real data; by then, the product has lost what matters
GRAM_NARROWING = 1.5  # columns per row, from which a factor is worth its memory

SINGLE_GAP = 1e-10  # float32's gradient can be followed this far


@lru_cache(16)  # small fits come many at a time, and would feel this
def _cg_budget(costs: Costs) -> float:
    """Return twice the usual cost of a fit, if compiled conjugate gradients should try first."""
    if costs.is_sparse:
        product = costs.sparse_product()
        is_quick = costs.one_pass + ROW_COST * costs.n_rows + ITERATION_COST >= STEP_PRICE * product
        is_suited = costs.n_outputs == 1 and costs.n_entries <= SPARSE_CG
        return (
            2 * USUAL_PRODUCTS * product + USUAL_STEPS * ITERATION_COST
            if is_quick and is_suited
            else 0
        )
    build = Factored.cost(costs, False, usual_rows(costs), single=True)
    price = USUAL_BUILDS * build + USUAL_STEPS * ITERATION_COST
    is_quick = price >= CG_PRICES[costs.n_outputs > 1] * costs.one_pass
    is_suited = 8 * max(costs.n_entries, 4 * costs.n_rows * costs.n_outputs) <= COMPILED_BYTES[0]
    return 2 * (price + USUAL_STEPS * costs.one_pass) if is_quick and is_suited else 0


def _suits_compiled(objective: Objective) -> bool:
    """Say whether its Hessian is small, or L1 keeps it sparse."""
    costs = objective.costs
    size, price = (costs.n_features + 1) * costs.n_outputs, COMPILED_PRICES[0]
    if objective.penalty.l1 and not is_mostly_ridge(objective, objective.chance_value):
        size, price = min(size, costs.n_rows * costs.n_outputs // 2), COMPILED_PRICES[1]
        # Each sweep reads all the scores. On texts, it won with 25 MB of them and lost with 42 MB.
        is_light = 8 * costs.n_rows * costs.n_outputs <= COMPILED_BYTES[0]
        if costs.is_sparse and is_light and costs.compiled_bytes() <= COMPILED_BYTES[1]:
            return True  # it need form no Hessian
    is_large = not costs.is_sparse and 8 * costs.n_entries > COMPILED_BYTES[0]
    return not is_large and costs.compiled_step(size) <= price


def compiled_budget(objective: Objective, may_iterate: bool) -> float:
    """Return what its conjugate gradients may cost, or NaN if compiled Newton does not suit."""
    has_ridge = objective.penalty.least_ridge and is_mostly_ridge(objective, objective.chance_value)
    budget = _cg_budget(objective.costs) if has_ridge and may_iterate else 0
    return budget if budget or _suits_compiled(objective) else math.nan


class PathPlan(NamedTuple):
    """How compiled Newton follows a path."""

    budget: float  # as `compiled_budget`
    is_fine: bool  # some neighbours are close enough for its corrector
    is_large: bool  # where that fails, the general solver is the quicker


def path_plan(objective: Objective, strengths: np.ndarray) -> PathPlan | None:
    """Say how, unless each fit should be made alone. Many fits repay a larger copy of X."""
    costs, penalty = objective.costs, objective.penalty
    if not penalty.is_active:
        return None
    budget = compiled_budget(objective, may_iterate=True)
    is_fine = bool((strengths[:-1] < kernels.COARSE_GRID * strengths[1:]).any())
    if penalty.l1 and not is_mostly_ridge(objective, objective.chance_value):
        if math.isnan(budget) and is_fine and costs.compiled_bytes() <= COMPILED_BYTES[1]:
            return PathPlan(0, is_fine, is_large=True)
    elif costs.n_rows < costs.n_features and not _suits_compiled(objective):
        return None  # the rows' span may be the quicker
    return None if math.isnan(budget) else PathPlan(budget, is_fine, is_large=False)


def is_small_and_dense(objective: Objective) -> bool:
    """Say whether compiled Newton will take it, and any later method would be quick too."""
    return not (objective.costs.is_sparse or math.isnan(compiled_budget(objective, False)))


def series_budget(objective: Objective, has_candidate: bool) -> float:
    """Return the same for one of many fits.

    It is worth more if the general solver would copy X for a candidate, or need errors afterwards.
    """
    costs, budget = objective.costs, compiled_budget(objective, may_iterate=True)
    if math.isnan(budget) and (has_candidate or not objective.penalty.is_active):
        price = costs.compiled_step((costs.n_features + 1) * costs.n_outputs) / costs.one_pass
        if price <= SERIES_PRICE and costs.compiled_bytes() <= COMPILED_BYTES[1]:
            return 0
    return budget


def compiled_goals(objective: Objective, goals: Goals) -> tuple[float, float, float]:
    """Return compiled Newton's goal, its allowance and its floor."""
    goal = goals.gap if objective.penalty.is_active else min(goals.gap, UNPROVEN_GAP)
    return goal, goals.bound, goals.floor


def most_stiffness(objective: Objective) -> float:
    """Return the rows' mean of weight * |x|² / ridge up to which dual ascent is the quickest."""
    costs = objective.costs
    n_rows, n_features, n_outputs, n_entries, is_sparse, *_ = costs
    if not objective.penalty.l2 or n_entries * n_outputs < FEWEST_DUAL_PRODUCTS[is_sparse]:
        return 0
    if _suits_compiled(objective):
        return 0
    if not is_sparse:
        # It can prove nothing about an unpenalised column, and as a mere start it lost.
        if n_outputs < FEWEST_CLASSES or objective.penalty.has_unpenalised:
            return 0
        # Its sweeps grow with the stiffness, and the more so the more that the classes overlap.
        per_class = DENSE_STIFFNESS * math.sqrt(n_features * n_outputs / n_rows)
        return min(per_class * n_outputs * n_features / (n_features + STEP_COLUMNS), STIFFEST)
    if _cg_budget(costs):
        most = STIFFEST if n_rows <= n_features else TALL_STIFFNESS
    elif min(PreconditionerChoice(objective, str).prices[HEAVY_BLOCK:]) <= USUAL_PASSES:
        most = TALL_STIFFNESS if n_rows < THIN_ROWS[0] * n_features else 0  # a sample would serve
    else:
        return STIFFEST
    weighing = objective.source.weighing
    return 0 if weighing.totals.min() < RARE_CLASS * weighing.largest else most


def suits_absorbing(objective: Objective, n_levels: int, start: np.ndarray | None) -> bool:
    """Say whether to absorb a column of so many. With no penalty, rare ones need a Hessian."""
    costs, penalty = objective.costs, objective.penalty
    is_suited = costs.n_outputs == 1 and not penalty.is_active
    most = ABSORBED_PRICE * (costs.one_pass + ITERATION_COST)
    if not is_suited or costs.absorbed_algebra(n_levels) > most:
        return False
    is_cheap = costs.n_entries <= min(ABSORBED_SOONER[1] * costs.n_rows, COMPILED_BYTES[1] / 8)
    is_large = n_levels >= ABSORBED_SOONER[0] and math.isnan(compiled_budget(objective, True))
    return n_levels >= ABSORBED or (is_cheap and is_large and start is None)


def count_groups(costs: Costs, n_labels: int) -> int:
    """Say in how many groups they should go in step.

    Dual ascent takes one thread, so sparse rows get an even number, to divide among the cores.
    """
    if costs.is_sparse and n_labels > SPARSE_LABELS / 2:
        return 2 * math.ceil(n_labels / SPARSE_LABELS / 2)
    return math.ceil(n_labels / MOST_LABELS)


def suits_sharing(objective: Objective, n_labels: int, shared_pass: float) -> bool:
    """Say whether labels should go in step, given one's objective and the cost of a pass for all.

    Small, tall and wide problems have quicker methods, which hardly read X.
    """
    costs, penalty = objective.costs, objective.penalty
    is_tall = costs.n_rows >= THINNING[0] * THIN_ROWS[1] * costs.n_features
    is_wide = not costs.is_sparse and GRAM_NARROWING * costs.n_rows <= costs.n_features
    shared = costs._replace(n_outputs=n_labels, one_pass=shared_pass)
    gain = n_labels * costs.iteration() / shared.iteration()
    is_worthwhile = n_labels >= FEWEST_SHARING and gain >= SHARING_GAIN
    is_ridge = not penalty.l1 and penalty.least_ridge > 0
    return is_ridge and is_worthwhile and not (is_tall or is_wide or _suits_compiled(objective))


def stages(objective: Objective) -> Iterator[tuple[Objective, float]]:
    """Yield what to minimise, and for at most how many iterations, until the optimum is proven.

    Wide rows move to their Gram matrix, at once if a usual fit would repay that.
    """
    penalty, costs, relaxed = objective.penalty, objective.costs, objective
    if penalty.l2 and costs.n_rows < costs.n_features and not _suits_compiled(objective):
        if penalty.l1 and is_mostly_ridge(objective, objective.chance_value):
            relaxed = objective.under(penalty.without_l1())  # whose optimum is no higher
        n_kept = np.count_nonzero(np.broadcast_to(relaxed.penalty.is_special, costs.n_features))
        width = costs.n_rows + int(n_kept)
        saving = costs.iteration() - costs.dense(width).iteration()
        if GRAM_NARROWING * width <= costs.n_features and saving > 0:
            rent = costs.gram_span() / saving - USUAL_PASSES * (
                PATH_FITS if objective.warm_state else 1
            )
            if rent > 0:
                yield objective, rent + USUAL_PASSES
            if reduced := relaxed.in_row_span():
                objective.log("columns: a factor of the rows' Gram matrix")
                yield reduced, GRAM_STEPS
    yield objective, math.inf


def is_mostly_ridge(objective: Objective, value: Any) -> Any:
    """Say whether the L1 term is under a hundredth of the objective wherever the ridge allows."""
    penalty, size = objective.penalty, (objective.costs.n_features + 1) * objective.costs.n_outputs
    lasso = 100 * penalty.l1  # whose square may overflow, which a power would raise
    return (penalty.l2 > 0) & (2 * size * lasso * lasso <= penalty.l2 * value)
