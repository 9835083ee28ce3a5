"""Every choice of a fit: its start, its columns, its precision, its method and its preconditioner.

Most are questions of renting or buying: pay for something better once the passes that it would have
saved have cost as much. Costs come from shapes and from progress, so a fit is repeatable. No choice
asks which options are on. docs/solver.md gives the reasons.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np

from .._sums.costs import Costs
from .._sums.curvature import OutOfRangeError
from .._sums.labels import MOST_LABELS
from .._sums.shard import Moments
from .._sums.source import Newton
from .damping import Damping
from .discriminant import discriminant_start
from .dual_ascent import dual_ascent, dual_ridges
from .free_set import FreeSet
from .lbfgs import LBFGS
from .newton_cg import LOOSEST, NewtonCG
from .objective import VALUE_NOISE, Objective, Point
from .preconditioners.base import Preconditioner
from .preconditioners.block import Block, Entries, block_cost
from .preconditioners.diagonal import CentredDiagonal
from .preconditioners.factored import Factored, Hessians
from .preconditioners.levels import HEAVY_COLUMNS, BlockAndDiagonal
from .preconditioners.shared import SharedCovariance
from .proof import duality_gap
from .proximal_newton import NEAR, ProximalNewton
from .stepper import Proposal, Step
from .stopping import UNPROVEN_GAP, Stopping

# Compiled Newton. Past these limits, the general solver's sampled Hessians outweigh its Python.
COMPILED_PRICES = 0.6e6, 40e6  # the most that a step with a Hessian may cost: without L1, with it
COMPILED_BYTES = 2**25, 2**30  # the most for a dense table, and for a whole fit of sparse rows
SERIES_PRICE = 20  # passes that a step may then cost in one of many fits; see `series_budget`
SPARSE_GRADIENTS = 2**20  # entries, from which conjugate gradients lost on texts and levels
# Conjugate gradients won where the general solver's builds and Python cost this many passes, with
# one output and with more; and on sparse rows, where a dual sweep costs so many of their products.
GRADIENTS_PRICES, SWEEP_PRICE = (45, 25), 5
USUAL_BUILDS, USUAL_STEPS, USUAL_PRODUCTS = 4, 30, 250

# Labels that share their passes. They are judged after each round of so many steps; by the last, a
# label's own preconditioners would have repaid their price.
SHARED_ROUNDS = 4, 30, 15
SPARSE_LABELS = 16  # in a group: two cache lines of coefficients for each entry
FEWEST_SHARING, SHARING_GAIN = 4, 2  # labels, and what a step must gain on theirs one by one

ABSORBED = 500  # the fewest levels, whose whole Hessian would be dear
ABSORBED_PRICE = 25  # iterations per step's algebra. On two crossed columns, it broke even there
# With fewer levels, it pays only on rows so short that its 8 Hessians cost less than 50 passes.
ABSORBED_SOONER = 64, 24  # the fewest levels, and the most entries in a row

# The start.
# Iterations of L-BFGS per dual sweep, on texts and crosses: 2 at a stiffness of 1, and then 3 to 8.
MILD_SAVING, MOST_SAVING = 2, 4
STIFFEST = 1e3  # weight * |x|² / ridge. A dual step then moves a hundredth of the way
NEAR_START = 1e-4  # L-BFGS soon finishes from a start whose gap is proven to be this small
THINNING = 20, 32  # rows per row of the sample: the least and the most
THIN_ROWS = 12, 256  # of the sample, per parameter: the fewest, and ample
THIN_BYTES = 2**26
THIN_FROM = 2.7  # iterations' overheads; a cheaper pass cannot repay those of a second fit
DISCRIMINANT_SAVING = 6  # passes, on embeddings and pixels

# The columns and the precision.
USUAL_PASSES, PATH_FITS = 40, 10  # of a fit on wide rows; and the default length of a path
GRAM_STEPS = 400  # thrice the longest on real data; by then, the product has lost what matters
GRAM_NARROWING = 1.5  # columns per row, from which a factor is worth its memory
FEWEST_CLASSES, FEWEST_FEATURES = 5, 24  # with fewer, memory or the softmax is a pass's limit
SINGLE_GAP = 1e-10  # float32's gradient can be followed this far
ROUND_GAIN = 100  # a working set is chosen again when the gap has fallen by this factor,
ROUND_STEPS = 5, 40  # or after so many steps, which double from round to round

# The method.
ITERATION_COST = 300e3  # in Python, with its preconditioner or its free set
NEWTON_PRICE = 12  # passes that a proximal Newton step may cost from the start
# L-BFGS has shown that its model is poor once so many steps had to be shortened, or once a window
# of steps has gained over this share of what the one before did.
MOST_SHORT_STEPS, WINDOW, SLOW_SHARE = 6, 35, 0.15
SHORT_STEP = 0.2  # one as short as all those together says as much of the model
PRUNED_SAVING = 6  # products per pass. L-BFGS takes four times the passes, and no products
PRUNED_PRODUCTS, PRUNED_STEPS = 50, 40  # in a solve, and in all; by then the sample has misled
PRODUCTS = 10, 500  # in one solve; by the second, the point is worth moving
MOST_FAILURES = 3  # fresh starts in a row that gain nothing

# The preconditioner. The second rung is `BlockAndDiagonal`, if that applies.
DIAGONAL, PARTIAL, CLASS_BLOCKS, FULL_HESSIAN = range(4)
BUILD_COST = 90e3  # a preconditioner's overhead
# Open on the highest rung whose price, in passes, is within these. Blocks save many more passes
# over the diagonal than the full Hessian saves over blocks.
OPENING_PRICES = math.inf, 20, 20, 10
TREND = 3  # steps whose gains are compared with those of as many before
CLIMB_AFTER = 2  # times the next rung's price beyond those; it will be built more than once
# The first steps change the curvature most, so a cheaper rung takes them: for this share of the
# opening rung's price.
LEAD_IN = 0.5
ROWS_PER_FEATURE = 8  # with fewer, a sampled Gram matrix is mostly noise
# The share of the rows, until a sample misleads. Short of 1, those with little curvature thin out.
MOST_ROWS = 0.9
# A pass counts as wasted in proportion to how far the scores have drifted since the last build,
# and to how little its step gained on the one before.
DRIFT_WASTE, SLOWNESS_WASTE = 2, 0.3
DIAGONAL_WASTE = 0.3  # a diagonal is crude even when fresh, so it loses less by ageing
SINGLE_PIVOT, SINGULAR_PIVOT = 1e-5, 1e-13  # a smaller one may be rounding error, in each precision
KEPT_BYTES = 2**26  # the most that a path keeps for its next fit
STEEP_COLUMNS = 16  # beside a diagonal, so many are factored: enough for a few raw amounts or times
DEAREST_PRUNED_BUILD = 40  # passes
UNALIKE = 0.3  # the typical log ratio of a class's variances to the pooled ones


@lru_cache(16)  # small fits come many at a time, and would feel this
def _gradients_budget(costs: Costs) -> float:
    """Return twice the usual cost of a fit, if compiled conjugate gradients should try first."""
    if costs.is_sparse:
        product = costs.sparse_product()
        is_quick = costs.dual_sweep() + ITERATION_COST >= SWEEP_PRICE * product
        is_suited = costs.n_outputs == 1 and costs.n_entries <= SPARSE_GRADIENTS
        return (
            2 * USUAL_PRODUCTS * product + USUAL_STEPS * ITERATION_COST
            if is_quick and is_suited
            else 0
        )
    build = Factored.cost(costs, False, ROWS_PER_FEATURE * costs.n_features, single=True)
    price = USUAL_BUILDS * build + USUAL_STEPS * ITERATION_COST
    is_quick = price >= GRADIENTS_PRICES[costs.n_outputs > 1] * costs.one_pass
    is_suited = 8 * max(costs.n_entries, 4 * costs.n_rows * costs.n_outputs) <= COMPILED_BYTES[0]
    return 2 * (price + USUAL_STEPS * costs.one_pass) if is_quick and is_suited else 0


def _suits_compiled(objective: Objective) -> bool:
    """Say whether its Hessian is small, or L1 keeps it sparse."""
    costs = objective.costs
    size, price = (costs.n_features + 1) * costs.n_outputs, COMPILED_PRICES[0]
    if objective.penalty.l1 and not _is_mostly_ridge(objective, objective.chance_value):
        size, price = min(size, costs.n_rows * costs.n_outputs // 2), COMPILED_PRICES[1]
        # Each sweep reads all the scores. On texts, it won with 25 MB of them and lost with 42 MB.
        is_light = 8 * costs.n_rows * costs.n_outputs <= COMPILED_BYTES[0]
        if costs.is_sparse and is_light and costs.compiled_bytes() <= COMPILED_BYTES[1]:
            return True  # it need form no Hessian
    is_large = not costs.is_sparse and 8 * costs.n_entries > COMPILED_BYTES[0]
    return not is_large and costs.compiled_step(size) <= price


def _compiled_budget(objective: Objective, may_iterate: bool) -> float:
    """Return what its conjugate gradients may cost, or NaN if compiled Newton does not suit."""
    has_ridge = objective.penalty.least_ridge and _is_mostly_ridge(
        objective, objective.chance_value
    )
    budget = _gradients_budget(objective.costs) if has_ridge and may_iterate else 0
    return budget if budget or _suits_compiled(objective) else math.nan


def is_small_and_dense(objective: Objective) -> bool:
    """Say whether compiled Newton will take it, and any later method would be quick too."""
    return not (objective.costs.is_sparse or math.isnan(_compiled_budget(objective, False)))


def series_budget(objective: Objective, has_candidate: bool) -> float:
    """Return the same for one of many fits.

    It is worth more if the general solver would copy X for a candidate, or need errors afterwards.
    """
    costs, budget = objective.costs, _compiled_budget(objective, may_iterate=True)
    if math.isnan(budget) and (has_candidate or not objective.penalty.is_active):
        price = costs.compiled_step((costs.n_features + 1) * costs.n_outputs) / costs.one_pass
        if price <= SERIES_PRICE and costs.compiled_bytes() <= COMPILED_BYTES[1]:
            return 0
    return budget


def compiled_goals(objective: Objective, stopping: Stopping) -> tuple[float, float, float]:
    """Return compiled Newton's goal, its allowance and its floor."""
    goal = stopping.goal if objective.penalty.is_active else min(stopping.goal, UNPROVEN_GAP)
    return goal, stopping.allowed, stopping.floor


def suits_absorbing(objective: Objective, n_levels: int, start: np.ndarray | None) -> bool:
    """Say whether to absorb a column of so many. With no penalty, rare ones need a Hessian."""
    costs, penalty = objective.costs, objective.penalty
    is_free = costs.n_outputs == 1 and not (penalty.is_active or penalty.is_bounded)
    most = ABSORBED_PRICE * (costs.one_pass + ITERATION_COST)
    if not is_free or costs.absorbed_algebra(n_levels) > most:
        return False
    is_cheap = costs.n_entries <= min(ABSORBED_SOONER[1] * costs.n_rows, COMPILED_BYTES[1] / 8)
    is_large = n_levels >= ABSORBED_SOONER[0] and math.isnan(_compiled_budget(objective, True))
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

    Small, tall and wide problems have quicker roads, which hardly read X.
    """
    costs, penalty = objective.costs, objective.penalty
    is_tall = costs.n_rows >= THINNING[0] * THIN_ROWS[1] * costs.n_features
    is_wide = not costs.is_sparse and GRAM_NARROWING * costs.n_rows <= costs.n_features
    shared = costs._replace(n_outputs=n_labels, one_pass=shared_pass)
    gain = n_labels * costs.iteration() / shared.iteration()
    is_worthwhile = n_labels >= FEWEST_SHARING and gain >= SHARING_GAIN
    is_ridge = penalty.is_smooth and penalty.least_ridge > 0
    return is_ridge and is_worthwhile and not (is_tall or is_wide or _suits_compiled(objective))


def suits_covariance(costs: Costs) -> bool:
    """Say whether labels in step can afford one."""
    price = SharedCovariance.cost(costs, ROWS_PER_FEATURE * (costs.n_features + 1))
    return price <= OPENING_PRICES[PARTIAL] * costs.iteration()


def shared_rounds(costs: Costs, goal: float) -> list[tuple[int, bool]]:
    """Return the most steps of each, and whether it is in float32. The last only judges."""
    is_rough = not costs.is_sparse and goal >= SINGLE_GAP and suits_covariance(costs)
    return list(zip((*SHARED_ROUNDS, 0), (is_rough, is_rough, False, False), strict=True))


def stages(objective: Objective) -> Iterator[tuple[Objective, float]]:
    """Yield what to minimise, and for at most how many iterations, until the optimum is proven.

    Wide rows move to their Gram matrix, at once if a usual fit would repay that.
    """
    penalty, costs, relaxed = objective.penalty, objective.costs, objective
    if penalty.l2 and costs.n_rows < costs.n_features and not _suits_compiled(objective):
        if penalty.l1 and _is_mostly_ridge(objective, objective.chance_value):
            relaxed = objective.under(penalty.without_l1())  # whose optimum is no higher
        n_kept = np.count_nonzero(np.broadcast_to(relaxed.penalty.is_special, costs.n_features))
        width = costs.n_rows + int(n_kept)
        saving = costs.iteration() - costs.dense(width).iteration()
        if GRAM_NARROWING * width <= costs.n_features and saving > 0:
            rent = costs.gram_span() / saving - USUAL_PASSES * (PATH_FITS if objective.trail else 1)
            if rent > 0:
                yield objective, rent + USUAL_PASSES
            if reduced := relaxed.in_row_span():
                (objective.log or str)("columns: a factor of the rows' Gram matrix")
                yield reduced, GRAM_STEPS
    yield objective, math.inf


class Plan:
    """Proposes steps on an objective or on a cheaper stand-in, and turns to surer methods."""

    def __init__(self, objective: Objective, stopping: Stopping) -> None:
        self.whole = self.current = self.exact = objective
        self.stopping, self.log = stopping, objective.log or str
        self.method: LBFGS | NewtonCG | ProximalNewton | None = None
        self.damping, self.must_be_exact, self.n_failures = Damping(), False, 0
        self.spent = 0.0  # on steps, in the units of `Costs`
        self.columns = np.arange(objective.costs.n_features)  # the working set
        self.round_goal, self.steps_left, self.n_rounds = 0.0, 0.0, 0
        self.gains: list[float] = []

    def compiled_newton(self, start: np.ndarray | None) -> Newton | None:
        """Begin the whole fit in the kernel, unless it is too large."""
        objective, stopping = self.whole, self.stopping
        # The fit of a sample has to take little memory, and gains nothing by a proof.
        if math.isnan(budget := _compiled_budget(objective, bool(stopping.prover))):
            return None
        if newton := objective.compiled(start, *compiled_goals(objective, stopping), budget):
            self.log(
                "method: compiled Newton, with conjugate gradients, since the problem is not large"
                if budget
                else "method: compiled Newton, since the problem is small, or sparse under L1"
            )
        return newton

    def dual_rounds(self, start: np.ndarray | None) -> Iterator[tuple[np.ndarray, float]]:
        """Ascend the dual first, on sparse rows that only a diagonal could precondition."""
        objective, costs = self.whole, self.whole.costs
        saving = costs.dual_sweep() / costs.lbfgs_iteration()  # that it must make
        if not (costs.is_sparse and objective.penalty.l2 and saving <= MOST_SAVING):
            return
        is_factorable = min(Ladder(objective, str).prices[PARTIAL:]) <= USUAL_PASSES
        if is_factorable or not (duals := objective.source.duals()):
            return
        stiffness, value = duals.mean_square(1 / dual_ridges(objective)), objective.chance_value
        if not (saving / MILD_SAVING) ** 2 <= stiffness <= STIFFEST:
            return
        if start is not None:
            point = objective.first_point(start)
            if duality_gap(point, point.gradient, 0, True) <= NEAR_START * (value := point.value):
                return
        self.log("start: dual ascent, since the rows are wide and sparse")
        yield from dual_ascent(objective, duals, stiffness, value, self.stopping.goal)

    def thinned(self) -> Objective | None:
        """Return a far cheaper objective with a nearby optimum, if the data is tall enough."""
        costs, (_, totals, largest, *_) = self.whole.costs, self.whole.source.weighing
        rows_per_parameter = costs.n_rows // ((costs.n_features + 1) * costs.n_outputs)
        step = min(rows_per_parameter // THIN_ROWS[1], THINNING[1])
        step = max(step, THINNING[0], 8 * costs.n_entries // THIN_BYTES)
        is_cheap = costs.one_pass < THIN_FROM * (costs.one_round + ITERATION_COST)
        # A class that is thin in the sample may be separable there, and so mislead.
        has_thin_class = totals.min() / largest < 3 * step * (costs.n_features + 1)
        if is_cheap or has_thin_class or rows_per_parameter < step * THIN_ROWS[0]:
            return None
        self.log(f"start: the optimum of one row in {step}, since the data is tall")
        return self.whole.thinned(step)

    def first_point(self, start: np.ndarray | None) -> Point:
        """Evaluate it, in float32 if arithmetic is the limit of a pass."""
        whole, costs, penalty = self.whole, self.whole.costs, self.whole.penalty
        if start is not None and costs.n_outputs > 1:  # the ridge wants the classes' sums at zero
            is_smooth = np.append(np.broadcast_to(~penalty.is_limited, costs.n_features), True)
            start = start - start.mean(axis=1, keepdims=True) * is_smooth[:, None]
        is_large = costs.n_outputs >= FEWEST_CLASSES and costs.n_features >= FEWEST_FEATURES
        is_large &= costs.rewards_float32()
        if is_large and penalty.is_active and (single := whole.pruning(is_rough=True)):
            with suppress(OutOfRangeError):  # float32's range is the narrower
                point = self._discriminant(single.first_point(start))
                self.log("precision: float32 until near the end, since there are many classes")
                self.current = single
                return point
        return whole.first_point(start)

    def _discriminant(self, point: Point) -> Point:
        costs, budget = point.objective.costs, ROWS_PER_FEATURE * len(point.parameters)
        is_cheap = SharedCovariance.cost(costs, budget) <= DISCRIMINANT_SAVING * costs.one_pass
        if point.parameters[:-1].any() or not (point.objective.fit_intercept and is_cheap):
            return point
        if not _is_mostly_ridge(point.objective, point.value):
            return point
        self.log("start: the linear discriminant")
        return discriminant_start(point, budget)

    def propose(self, point: Point) -> Proposal:
        """Return the next path to try. It has a `whole` only if the fit could end there."""
        if point.objective is not self.current:
            point = self.current.evaluate(point.parameters)
        if self.current.noise > VALUE_NOISE:
            return self._in_float32(point)
        if self.current.is_part and self.method and self.steps_left > 0:
            proposal = self._step(point)
            if self.stopping.estimate(proposal) > self.round_goal:
                return proposal._replace(whole=None)
        whole = point
        if self.current.is_part:
            whole = self.exact.evaluate(self.current.expand(point.parameters))
        proposal = self._step(self._on_working_set(point, whole))
        gap, goal = self.stopping.estimate(proposal), self.stopping.goal
        if self.current.is_part:
            self.round_goal = max(gap / ROUND_GAIN, goal if gap > goal else 0)
            self.steps_left = min(ROUND_STEPS[0] << self.n_rounds, ROUND_STEPS[1])
            self.n_rounds += 1
            return proposal._replace(whole=whole, newton=None)
        return proposal

    def _in_float32(self, point: Point) -> Proposal:
        """Step, unless the end is near. Values of the two precisions are never compared."""
        proposal = self._step(point)
        gap, near = proposal.decrement / 2 / point.value, max(self.stopping.goal, SINGLE_GAP)
        if self._is_pruned() and 0 < LOOSEST * gap <= near:  # this short step should be the last
            self.current = self.exact
            return self._step(self.exact.evaluate(proposal.at(1.0)), is_last=True)
        if gap > near and not proposal.is_costly and self._working_set(point) is None:
            return proposal._replace(whole=None)
        self.log("precision: float64")
        self.current = self.exact
        return self.propose(point)

    def _working_set(self, whole: Point) -> np.ndarray | None:
        """Return the columns that are in use or nearly so, unless too many are to be copied."""
        objective, coef = whole.objective, whole.parameters[:-1]
        penalty, costs = objective.penalty, objective.costs
        most = costs.n_features / (1.5 if costs.is_sparse else 4)
        if np.count_nonzero(np.broadcast_to(~penalty.is_limited, len(coef))) > most:
            return None
        if np.count_nonzero(is_used := coef.any(axis=1)) > most or _is_newton_cheap(
            objective, True
        ):
            return None
        n_rows = coef.size if _is_mostly_ridge(whole.objective, whole.value) else costs.n_rows
        entries = penalty.table.working_set(
            coef, objective.centred(whole.gradient), NEAR, 2 * n_rows
        )
        wanted = np.flatnonzero(entries.any(axis=1) | is_used)
        return wanted if 0 < len(wanted) <= most else None

    def _on_working_set(self, point: Point, whole: Point) -> Point:
        """Choose the columns again, if one would enter or most could go."""
        if self.exact.penalty.is_smooth:
            return whole
        if (wanted := self._working_set(whole)) is None:
            if self.current.is_part:
                self.log("columns: all")
                self.current, self.method = self.exact, None
                self.columns = np.arange(self.exact.costs.n_features)
            return whole
        others = np.setdiff1d(wanted, self.columns, assume_unique=True)
        slopes = self.exact.centred(whole.gradient)[others]
        slopes = self.exact.penalty.restricted(others).table.least_subgradient(
            whole.parameters[others], slopes
        )
        if not (slopes.any() or len(wanted) < len(self.columns) / 2):
            return point
        self.log(f"columns: a working set of {len(wanted):,}")
        self.current, self.columns, self.method = self.exact.restricted(wanted), wanted, None
        return self.current.evaluate(whole.parameters[np.append(wanted, -1)])

    def _is_pruned(self) -> bool:
        return isinstance(self.method, NewtonCG) and self.method.is_pruned

    def _is_newton_due(self, free: FreeSet) -> bool:
        """Say whether to buy the free set's Hessian, which settles in one step what is held."""
        if free.penalty is None:
            return False
        has_l1 = free.penalty.l1 and not _is_mostly_ridge(free.objective, free.point.value)
        if not (has_l1 or free.is_binding or self.must_be_exact):
            return False
        entries = (
            np.ones_like(free.point.parameters[:-1], bool) if free.held is None else ~free.held
        )
        price = ProximalNewton.cost(free.objective, entries)
        is_due = price <= self.spent / 2 or _is_newton_cheap(free.objective, entries)
        return price < math.inf and (is_due or self.must_be_exact)

    def _choose_method(self, free: FreeSet) -> None:
        objective = free.objective
        if self.method is None:
            self.ladder, self.gains, self.n_short = Ladder.resumed(objective, self.log), [], 0
        if isinstance(self.method, ProximalNewton):
            return
        if self._is_newton_due(free):
            self.log("method: proximal Newton, since the free set's Hessian is worth its price")
            self.method = ProximalNewton(objective, self.damping, self.must_be_exact)
        elif self.method is None:
            if free.point.curvature.pruned and self._suits_pruning(free):
                self.log("method: Newton-CG on each row's likely classes, since they are very many")
                self.method = NewtonCG(Damping(), math.inf, self.stopping.goal, is_pruned=True)
                self.exact = self.whole.pruning(is_rough=False) or self.whole
            else:
                self.log("method: L-BFGS")
                self.method = LBFGS(objective)
        elif self._is_pruned():
            if self.n_short >= MOST_SHORT_STEPS or len(self.gains) >= PRUNED_STEPS:
                self._leave_pruning()
        elif isinstance(self.method, LBFGS):
            earlier, later = self.gains[:WINDOW], self.gains[WINDOW:]
            is_slow = len(later) == WINDOW and sum(later) > SLOW_SHARE * sum(earlier)
            # While the free set still changes, close solves on it would be wasted.
            is_settled = not (self.ladder.is_capped or (free.penalty and free.is_binding))
            if is_settled and (is_slow or self.n_short >= MOST_SHORT_STEPS):
                self._turn_to_newton("L-BFGS has slowed")

    def _suits_pruning(self, free: FreeSet) -> bool:
        costs = free.objective.costs
        price = SharedCovariance.cost(costs, ROWS_PER_FEATURE * (costs.n_features + 1))
        is_saving = costs.one_pass >= PRUNED_SAVING * costs.pruned_product()
        is_cheap = price <= DEAREST_PRUNED_BUILD * costs.one_pass
        return is_saving and is_cheap and _is_mostly_ridge(free.objective, free.point.value)

    def _leave_pruning(self) -> None:
        self.current = self.exact = self.whole
        self.method = None

    def _turn_to_newton(self, reason: str) -> None:
        self.log(f"method: Newton-CG, since {reason}")
        self.method = NewtonCG(self.damping, self.decrement, self.stopping.goal, is_pruned=False)

    def _step(self, point: Point, is_last: bool = False) -> Proposal:
        self._choose_method(free := FreeSet(point))
        method, ladder, costs = self.method, self.ladder, point.objective.costs
        if method is None:  # pruning has lost its way
            return self._step(self.current.evaluate(point.parameters))
        if isinstance(method, ProximalNewton):
            proposal = method.propose(point)
        elif isinstance(method, LBFGS):
            if ladder.renew(point, free):
                method.adapt_to(ladder.preconditioner)
            proposal = method.propose(free, ladder.preconditioner)
        elif method.is_pruned:
            if not is_last:
                ladder.renew_for_pruning(point, free.held)
            limit = 2 if is_last else PRUNED_PRODUCTS
            proposal = method.propose(free, point, ladder.preconditioner.solve, limit)
            ladder.regret += method.n_products * costs.pruned_product() / ladder.one_pass
            self.n_short += method.n_products == PRUNED_PRODUCTS
        else:
            is_fresh = ladder.renew(damped := self.damping.applied(point), free)
            damped = free.regularised(damped)
            # Once a solve has cost as much as a better preconditioner, take the step so far.
            price = ladder.next_rung()[1] if is_fresh else ladder.prices[ladder.level]
            limit = int(min(PRODUCTS[1], PRODUCTS[0] + min(price, point.gradient.size)))
            proposal = method.propose(free, damped, ladder.with_steep(damped, free.held), limit)
            ladder.observe_solve(1.5 * method.n_products, is_fresh)
            self.spent += 1.5 * method.n_products * ladder.one_pass
        self.decrement = proposal.decrement
        return proposal

    def accepted(self, step: Step) -> None:
        """Take note of how far the last proposal was followed."""
        assert self.method is not None
        self.method.accepted(step)
        self.gains = [*self.gains[1 - 2 * WINDOW :], step.decrease]
        is_tiny = step.length < SHORT_STEP**MOST_SHORT_STEPS
        self.n_short += MOST_SHORT_STEPS if is_tiny else step.length < SHORT_STEP
        self.steps_left -= 1
        overhead = 0 if self.current.penalty.is_smooth else ITERATION_COST
        self.spent += step.n_passes * (self.ladder.one_pass + overhead)
        if step.decrease > VALUE_NOISE * step.point.value:
            self.n_failures = 0
        self.ladder.observe_length(step.length)
        if isinstance(self.method, LBFGS):
            self.ladder.observe(step, self._steps_to_go(step))
            if self.n_short:
                self.damping = Damping(1, step.decrease / step.length)
        elif step.length > 2:  # the curvature along it has collapsed, and would be overstated
            self.ladder.regret = math.inf

    def _steps_to_go(self, step: Step) -> float:
        """Extrapolate the recent gains to the goal. Steps past it count too: more may follow."""
        gains, goal = self.gains[-2 * TREND :], self.stopping.goal * step.point.value
        earlier, later = sum(gains[:TREND]), sum(gains[TREND:])
        if len(gains) < 2 * TREND or not 0 < later < earlier or not goal > 0:
            return math.inf
        return TREND * abs(math.log(later / TREND / goal)) / math.log(earlier / later)

    def escalate(self) -> bool:
        """Turn to something surer, and say whether there is anything."""
        if self._is_pruned():
            self._leave_pruning()
        elif self.current.noise > VALUE_NOISE:
            self.current = self.exact
        elif isinstance(self.method, LBFGS):
            self._turn_to_newton("L-BFGS cannot finish")
        elif isinstance(self.method, NewtonCG) and self.damping.share:
            self.damping.share = 0
        elif self.current.penalty.is_smooth:
            return self.ladder.improve()
        elif self.n_failures == MOST_FAILURES:
            return False
        else:
            if self.must_be_exact and isinstance(self.method, NewtonCG):  # no Hessian fits
                self.ladder.improve()
            self.method = None if isinstance(self.method, ProximalNewton) else self.method
            self.must_be_exact, self.n_failures, self.steps_left = True, self.n_failures + 1, 0
            self.damping.share = 0
        return True


def _is_mostly_ridge(objective: Objective, value: float) -> bool:
    """Say whether the L1 term is under a hundredth of the objective wherever the ridge allows."""
    penalty, size = objective.penalty, (objective.costs.n_features + 1) * objective.costs.n_outputs
    return bool(penalty.l2) and 2 * size * (100 * penalty.l1) ** 2 <= penalty.l2 * value


def _is_newton_cheap(objective: Objective, entries: Any) -> bool:
    entries = np.broadcast_to(entries, (objective.costs.n_features, objective.costs.n_outputs))
    price = ProximalNewton.cost(objective, entries)
    return price <= NEWTON_PRICE * (objective.costs.one_pass + ITERATION_COST)


class Ladder:
    """Holds the preconditioner. It watches the steps, and rebuilds, samples more or climbs."""

    preconditioner: Any = None
    most_saved = math.inf  # by any new one: the passes that the fit seems to have left

    def __init__(self, objective: Objective, log: Callable[[str], Any]) -> None:
        self.costs, self.log = (costs := objective.costs), log
        self.one_pass, self.has_ridge = costs.iteration(), objective.penalty.l2 > 0
        self.single = costs.n_features >= FEWEST_FEATURES
        # Under L1 alone, most coefficients are held, and a factor of all would soon be wrong.
        self.is_capped = bool(objective.penalty.l1 and not self.has_ridge)
        self.budget = min(
            ROWS_PER_FEATURE * (costs.n_features + 1), int(MOST_ROWS * costs.n_rows) + 1
        )
        # Take more rows if they cost no more than a pass.
        self._grow_budget(
            self.one_pass / costs.gram_row(self.single) / costs.n_outputs / self.budget
        )
        prices = enumerate(self.prices)
        self.level = max(level for level, price in prices if price <= OPENING_PRICES[level])
        if self.prices[PARTIAL] < math.inf:
            self.level = DIAGONAL
        self.spent = 0.0  # passes made on this rung
        self.regret = math.inf  # passes that a fresh preconditioner might have saved
        self.decrease = 0.0  # in the objective, since the last build
        self.patience, self.last_decrease, self.is_best = 1.0, math.inf, False
        self.steep: Block | None = None
        self.kept: Hessians | None = None  # the last ones, if another fit is to follow
        self.has_heir = False

    @classmethod
    def resumed(cls, objective: Objective, log: Callable[[str], Any]) -> "Ladder":
        """Return the last fit's, if it kept its Hessians, and otherwise a new one."""
        old = objective.trail and objective.trail.ladder
        if old and old.kept and old.costs == objective.costs and not old.is_best:
            old.spent = old.regret = 0.0  # only the drift carries over
            old.last_decrease = old.most_saved = math.inf
            old.preconditioner, old.log = None, log
            return old
        ladder = cls(objective, log)
        if objective.trail:
            objective.trail.ladder, ladder.has_heir = ladder, True
        return ladder

    def _grow_budget(self, factor: float) -> None:
        n_rows = self.costs.n_rows
        self.budget = min(int(self.budget * max(1, factor)), n_rows)
        blocks, full = (
            Factored.cost(self.costs, coupled, self.budget, self.single)
            if self.costs.n_outputs > coupled
            else math.inf
            for coupled in (False, True)
        )
        costs = self.costs.moments(), self._partial_cost(), blocks, full
        if self.is_capped:
            costs = costs[0], math.inf, math.inf, math.inf
        overhead = BUILD_COST + self.costs.one_round
        self.prices = [(cost + overhead) / self.one_pass for cost in costs]  # of a build, in passes

    def _partial_cost(self) -> float:
        n_rows, n_features, n_outputs, _, is_sparse, *_ = costs = self.costs
        is_tall = 2 * HEAVY_COLUMNS <= n_features <= n_rows
        return (
            BlockAndDiagonal.cost(costs) if is_sparse and n_outputs == 1 and is_tall else math.inf
        )

    def next_rung(self) -> tuple[int, float]:
        """Return the next level and its price, which is infinite if there is none that fits."""
        above = range(self.level + 1, len(self.prices))
        level = min(above, key=self.prices.__getitem__, default=self.level)
        return level, self.prices[level] if above else math.inf

    def _drift(self, point: Point) -> float:
        """Estimate how far the scores have moved, and so the curvature as a share of itself."""
        return math.sqrt(2 * self.decrease / point.curvature.total)

    def observe(self, step: Step, steps_to_go: float) -> None:
        """Take note of one step of L-BFGS."""
        solve = self.preconditioner.solve_cost / self.one_pass
        self.most_saved = steps_to_go * (1 + solve)
        self.spent += step.n_passes + solve
        self.decrease += step.decrease
        slowness = min(1.0, step.decrease / self.last_decrease)
        self.last_decrease = max(step.decrease, 1e-300)
        # On tall rows, a whole Hessian leaves next to nothing until its rare columns have moved.
        is_tall = ROWS_PER_FEATURE * self.costs.n_features < self.costs.n_rows
        is_sharp = is_tall and self.preconditioner.is_complete
        lag = math.sqrt(slowness) if is_sharp else SLOWNESS_WASTE * slowness
        waste = DRIFT_WASTE * self._drift(step.point) + lag / self.patience
        self.regret += step.n_passes * min(1.0, waste)

    def observe_length(self, length: float) -> None:
        """Sample more after a short step of any method: some direction may have been missed."""
        if length < 0.1 and self.level:
            self._grow_budget(2)

    def observe_solve(self, n_passes: float, is_fresh: bool) -> None:
        """Take note of conjugate gradients, which a perfect preconditioner would make needless."""
        self.spent += n_passes
        self.regret += n_passes / (1 if self.level else DIAGONAL_WASTE)
        self.decrease = self.most_saved = math.inf  # the drift is not known
        if is_fresh and n_passes > self.prices[self.level]:
            self._grow_budget(2)

    def _climb(self) -> bool:
        level, price = self.next_rung()
        if price < math.inf:
            self.level, self.spent, self.regret, self.patience = level, 0.0, math.inf, 1.0
        return price < math.inf

    def improve(self) -> bool:
        """Make the next build better whatever its price, and say whether it can be."""
        if self.is_best and not self._climb():
            return False
        self.single, self.is_best, self.regret = False, True, math.inf
        self._grow_budget(self.costs.n_rows)
        return True

    def renew(self, point: Point, free: FreeSet) -> bool:
        """Build a preconditioner if that would pay for itself, and say whether it did."""
        price, (level, next_price) = self.prices[self.level], self.next_rung()
        if self.preconditioner:
            beyond = next_price - OPENING_PRICES[level]
            is_due = self.spent >= max(LEAD_IN * next_price, CLIMB_AFTER * beyond)
            if is_due and self.most_saved > next_price:
                self._climb()
            saving = min(self.regret, self.most_saved) * (1 if self.level else DIAGONAL_WASTE)
            if self.regret < math.inf and saving < price:
                return False
        old = self.preconditioner and self.preconditioner.name
        self.preconditioner = self.steep = None  # free their memory first
        self.preconditioner = self._build(free.regularised(point), free.held)
        if self.preconditioner.name != old:
            self.log(f"preconditioner: {self.preconditioner.name}")
        return True

    def _build(self, point: Point, held: np.ndarray | None) -> Preconditioner:
        objective = point.objective
        if self.kept and not (self.spent or self.regret or self.is_best):
            inherited = Factored(objective, self.kept.copied_for(objective), held)
            if inherited.factors.smallest_pivot > (SINGLE_PIVOT if self.single else SINGULAR_PIVOT):
                return inherited
        if self.regret < math.inf and DRIFT_WASTE * self._drift(point) < SLOWNESS_WASTE:
            self.patience *= 2  # little has moved, so the last one was poor rather than stale
            self._grow_budget(min(2, MOST_ROWS * self.costs.n_rows / self.budget))
        self.regret = self.decrease = 0.0
        if self.level == DIAGONAL:
            return CentredDiagonal(point, held)
        if self.level == PARTIAL:
            return BlockAndDiagonal(point, held)
        while True:
            hessians = Hessians.at(point, self.level == FULL_HESSIAN, self.budget, self.single)
            is_kept = self.has_heir and hessians.matrices.nbytes <= KEPT_BYTES
            self.kept = hessians.copied_for(objective) if is_kept else None
            preconditioner = Factored(objective, hessians, held)
            pivot = preconditioner.factors.smallest_pivot
            if self.single and not pivot > SINGLE_PIVOT:
                self.single = False
            elif math.isnan(pivot):
                raise OutOfRangeError
            elif pivot < SINGULAR_PIVOT and self.budget < self.costs.n_rows:
                # Only all the rows can tell a redundant column from one that was missed.
                self.budget = self.costs.n_rows
            else:
                return preconditioner
            del preconditioner, hessians

    def with_steep(self, point: Point, held: np.ndarray | None) -> Callable:
        """Return the solve for Newton's method, which below class blocks factors a few columns."""
        objective, costs, slopes = point.objective, self.costs, abs(point.gradient[:-1])
        if self.steep is None and self.level < CLASS_BLOCKS:
            mask, is_free = np.zeros(slopes.shape, bool), True if held is None else ~held
            mask[np.argsort((slopes * is_free).max(axis=1))[-STEEP_COLUMNS:]] = True
            entries = Entries(objective, mask & is_free)
            if block_cost(costs, entries, costs.n_rows) <= 20 * costs.product():
                self.steep = Block(objective, point.curvature, entries)
        return partial(_solve_both, self.preconditioner, self.steep)

    def renew_for_pruning(self, point: Point, held: np.ndarray | None) -> None:
        """Rebuild once the products since the last build have cost as much."""
        costs, old, spent = self.costs, self.preconditioner, self.regret * self.one_pass
        budget = ROWS_PER_FEATURE * (costs.n_features + 1)
        blocks_price = Factored.cost(costs, False, budget, True)
        if (has_blocks := isinstance(old, Factored)) and spent < blocks_price:
            return
        moments = point.rough_moments()
        if blocks_price <= DEAREST_PRUNED_BUILD * costs.one_pass:
            has_blocks = has_blocks or _are_unalike(point, moments)
        if old and not has_blocks and spent < 2 * SharedCovariance.cost(costs, budget):
            old.follow(moments)
            return
        self.preconditioner, old, self.regret = None, type(old), 0.0  # free its memory first
        if has_blocks:
            hessians = Hessians.at(point, False, budget, single=True)
            self.preconditioner = Factored(point.objective, hessians, held)
        else:
            self.preconditioner = SharedCovariance(point, budget, moments)
        if type(self.preconditioner) is not old:
            self.log(f"preconditioner: {self.preconditioner.name}")


def _solve_both(first: Preconditioner, second: Block | None, residual: np.ndarray) -> np.ndarray:
    step = first.solve(residual)
    return step if second is None else step + second.solve(residual)


def _are_unalike(point: Point, moments: Moments) -> bool:
    """Say whether the classes spread so differently that each needs its own covariance."""
    (totals, _, scatters), ridge = moments, point.objective.penalty.l2
    shares = totals / totals.sum()
    ratios = np.log((scatters + ridge) / (scatters.sum(axis=1, keepdims=True) * shares + ridge))
    return float(np.einsum("jk,jk,k->", ratios, ratios, shares)) > UNALIKE**2 * len(ratios)
