"""Which preconditioner to use, and when to build it again.

There are four levels, each dearer and better than the last. A build is bought once the passes that
it would have saved have cost as much.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._sums.curvature import OutOfRangeError
from ..._sums.shard import Moments
from ..direction import Step
from ..free_set import FreeSet
from ..objective import Objective, Point
from .base import Preconditioner, usual_rows
from .diagonal import CentredDiagonal
from .factored import Factored, Hessians
from .levels import HEAVY_COLUMNS, BlockAndDiagonal
from .shared import SharedCovariance

DIAGONAL, HEAVY_BLOCK, CLASS_BLOCKS, FULL_HESSIAN = range(4)
BUILD_COST = 90e3  # a preconditioner's overhead
# Open on the highest level whose price, in passes, is within these. Blocks save many more passes
# over the diagonal than the full Hessian saves over blocks.
OPENING_PRICES = math.inf, 20, 20, 10
CLIMB_AFTER = 2  # times the next level's price beyond those; it will be built more than once
# The first steps change the curvature most, so a cheaper level takes them: for this share of the
# opening level's price.
LEAD_IN = 0.5
# The share of the rows, until a sample misleads. Short of 1, those with little curvature thin out.
MOST_ROWS = 0.9
# A pass counts as wasted in proportion to how far the scores have drifted since the last build,
# and to how little its step gained on the one before.
DRIFT_WASTE, SLOWNESS_WASTE = 2, 0.3
DIAGONAL_WASTE = 0.3  # a diagonal is crude even when fresh, so it loses less by ageing
SINGLE_PIVOT, SINGULAR_PIVOT = 1e-5, 1e-13  # a smaller one may be rounding error, in each precision
KEPT_BYTES = 2**26  # the most that a path keeps for its next fit
FEWEST_SINGLE = 24  # columns; with fewer, a Gram matrix gains nothing from float32
DEAREST_PRUNED_BUILD = 40  # passes
UNALIKE = 0.3  # the typical log ratio of a class's variances to the pooled ones


class PreconditionerChoice:
    """Holds the current one. It watches the steps, and rebuilds, samples more or climbs."""

    current: Any = None
    most_saved = math.inf  # by any new one: the passes that the fit seems to have left

    def __init__(self, objective: Objective, log: Callable[[str], Any]) -> None:
        self.costs, self.log = (costs := objective.costs), log
        self.one_pass, self.has_ridge = costs.iteration(), objective.penalty.l2 > 0
        self.single = costs.n_features >= FEWEST_SINGLE
        # Under L1 alone, most coefficients are held, and a factor of all would soon be wrong.
        self.is_capped = bool(objective.penalty.l1 and not self.has_ridge)
        self.budget = min(usual_rows(costs), int(MOST_ROWS * costs.n_rows) + 1)
        # Take more rows if they cost no more than a pass.
        self._grow_budget(
            self.one_pass / costs.gram_row(self.single) / costs.n_outputs / self.budget
        )
        prices = enumerate(self.prices)
        self.level = max(level for level, price in prices if price <= OPENING_PRICES[level])
        if self.prices[HEAVY_BLOCK] < math.inf:
            self.level = DIAGONAL
        self.spent = 0.0  # passes made on this level
        self.regret = math.inf  # passes that a fresh preconditioner might have saved
        self.decrease = 0.0  # in the objective, since the last build
        self.patience, self.last_decrease, self.is_best = 1.0, math.inf, False
        self.kept: Hessians | None = None  # the last ones, if another fit is to follow
        self.has_heir = False

    @classmethod
    def resumed(cls, objective: Objective, log: Callable[[str], Any]) -> "PreconditionerChoice":
        """Return the last fit's, if it kept its Hessians, and otherwise a new one."""
        old = objective.warm_state and objective.warm_state.preconditioners
        if old and old.kept and old.costs == objective.costs and not old.is_best:
            old.spent = old.regret = 0.0  # only the drift carries over
            old.last_decrease = old.most_saved = math.inf
            old.current, old.log = None, log
            return old
        choice = cls(objective, log)
        if objective.warm_state:
            objective.warm_state.preconditioners, choice.has_heir = choice, True
        return choice

    def _grow_budget(self, factor: float) -> None:
        n_rows = self.costs.n_rows
        self.budget = min(int(self.budget * max(1, factor)), n_rows)
        blocks, full = (
            Factored.cost(self.costs, coupled, self.budget, self.single)
            if self.costs.n_outputs > coupled
            else math.inf
            for coupled in (False, True)
        )
        costs = self.costs.moments(), self._heavy_block_cost(), blocks, full
        if self.is_capped:
            costs = costs[0], math.inf, math.inf, math.inf
        overhead = BUILD_COST + self.costs.one_round
        self.prices = [(cost + overhead) / self.one_pass for cost in costs]  # of a build, in passes

    def _heavy_block_cost(self) -> float:
        n_rows, n_features, n_outputs, _, is_sparse, *_ = costs = self.costs
        is_tall = 2 * HEAVY_COLUMNS <= n_features <= n_rows
        return (
            BlockAndDiagonal.cost(costs) if is_sparse and n_outputs == 1 and is_tall else math.inf
        )

    @property
    def price(self) -> float:
        """That of a build on this level, in passes."""
        return self.prices[self.level]

    def next_level(self) -> tuple[int, float]:
        """Return the next level and its price, which is infinite if there is none that fits."""
        above = range(self.level + 1, len(self.prices))
        level = min(above, key=self.prices.__getitem__, default=self.level)
        return level, self.prices[level] if above else math.inf

    def _drift(self, point: Point) -> float:
        """Estimate how far the scores have moved, and so the curvature as a share of itself."""
        return math.sqrt(2 * self.decrease / point.curvature.total)

    def observe(self, step: Step, steps_to_go: float) -> None:
        """Take note of one step of L-BFGS."""
        solve = self.current.solve_cost / self.one_pass
        self.most_saved = steps_to_go * (1 + solve)
        self.spent += step.n_passes + solve
        self.decrease += step.decrease
        slowness = min(1.0, step.decrease / self.last_decrease)
        self.last_decrease = max(step.decrease, 1e-300)
        # On tall rows, a whole Hessian leaves next to nothing until its rare columns have moved.
        is_tall = usual_rows(self.costs) < self.costs.n_rows
        is_sharp = is_tall and self.current.is_complete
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
        if is_fresh and n_passes > self.price:
            self._grow_budget(2)

    def _climb(self) -> bool:
        level, price = self.next_level()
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
        level, next_price = self.next_level()
        if self.current:
            beyond = next_price - OPENING_PRICES[level]
            is_due = self.spent >= max(LEAD_IN * next_price, CLIMB_AFTER * beyond)
            if is_due and self.most_saved > next_price:
                self._climb()
            saving = min(self.regret, self.most_saved) * (1 if self.level else DIAGONAL_WASTE)
            if self.regret < math.inf and saving < self.price * self.current.renewal:
                return False
        old = self.current and self.current.name
        self.current = None  # free its memory first
        self.current = self._build(free.regularised(point), free.held)
        if self.current.name != old:
            self.log(f"preconditioner: {self.current.name}")
        return True

    def _build(self, point: Point, held: np.ndarray | None) -> Preconditioner:
        objective = point.objective
        if self.kept and not (self.spent or self.regret or self.is_best):
            inherited = Factored(objective, self.kept.copy(), held)
            if inherited.factors.smallest_pivot > (SINGLE_PIVOT if self.single else SINGULAR_PIVOT):
                return inherited
        if self.regret < math.inf and DRIFT_WASTE * self._drift(point) < SLOWNESS_WASTE:
            self.patience *= 2  # little has moved, so the last one was poor rather than stale
            self._grow_budget(min(2, MOST_ROWS * self.costs.n_rows / self.budget))
        self.regret = self.decrease = 0.0
        if self.level == DIAGONAL:
            return CentredDiagonal(point, held)
        if self.level == HEAVY_BLOCK:
            return BlockAndDiagonal(point, held)
        while True:
            hessians = Hessians.at(point, self.level == FULL_HESSIAN, self.budget, self.single)
            is_kept = self.has_heir and hessians.matrices.nbytes <= KEPT_BYTES
            self.kept = hessians.copy() if is_kept else None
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

    def renew_for_pruning(self, point: Point, held: np.ndarray | None) -> None:
        """Rebuild once the products since the last build have cost as much."""
        costs, old, spent = self.costs, self.current, self.regret * self.one_pass
        budget = usual_rows(costs)
        blocks_price = Factored.cost(costs, False, budget, True)
        if (has_blocks := isinstance(old, Factored)) and spent < blocks_price:
            return
        moments = point.rough_moments()
        if blocks_price <= DEAREST_PRUNED_BUILD * costs.one_pass:
            has_blocks = has_blocks or _are_unalike(point, moments)
        if old and not has_blocks and spent < 2 * SharedCovariance.cost(costs):
            old.follow(moments)
            return
        self.current, old, self.regret = None, type(old), 0.0  # free its memory first
        if has_blocks:
            hessians = Hessians.at(point, False, budget, single=True)
            self.current = Factored(point.objective, hessians, held)
        else:
            self.current = SharedCovariance(point, moments)
        if type(self.current) is not old:
            self.log(f"preconditioner: {self.current.name}")


def _are_unalike(point: Point, moments: Moments) -> bool:
    """Say whether the classes spread so differently that each needs its own covariance."""
    (totals, _, scatters), ridge = moments, point.objective.penalty.usual_ridges
    shares = totals / totals.sum()
    ratios = np.log((scatters + ridge) / (scatters.sum(axis=1, keepdims=True) * shares + ridge))
    return float(np.einsum("jk,jk,k->", ratios, ratios, shares)) > UNALIKE**2 * len(ratios)
