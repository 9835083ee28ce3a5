"""Choose which preconditioner to build, and when.

Both are questions of renting or buying: pay for a better one once the passes that it would have
saved have cost as much. Costs come from shapes and from progress, so a fit is repeatable.
"""

import math

from ..._sums.curvature import OutOfRangeError
from ..objective import Objective, Point
from ..stepper import Step
from .base import Preconditioner
from .diagonal import CentredDiagonal
from .factored import Factored, Hessians
from .levels import HEAVY_COLUMNS, BlockAndDiagonal
from .shared import SharedCovariance
from .woodbury import DiagonalPlusLowRank, choose_rank

# The rungs. The second is `SharedCovariance` or `BlockAndDiagonal`, where one of them applies.
DIAGONAL, PARTIAL, CLASS_BLOCKS, FULL_HESSIAN = range(4)
BUILD_COST = 90e3  # a preconditioner's overhead
# Open on the highest rung whose price, in passes, is within these. Blocks save many more passes
# over the diagonal than the full Hessian saves over blocks.
OPENING_PRICES = math.inf, 20, 20, 10
CLIMB_AFTER = 2  # times the next rung's price beyond those; it will be built more than once
# The first steps change the curvature most, so a cheaper rung takes them: for this share of the
# opening rung's price, and if that is at least so many passes.
LEAD_IN, LEAD_IN_FROM = 0.5, 8
ROWS_PER_FEATURE = 8  # with fewer, a sampled Gram matrix is mostly noise
# A pass counts as wasted in proportion to how far the scores have drifted since the last build,
# and to how little its step gained on the one before.
DRIFT_WASTE, SLOWNESS_WASTE = 2, 0.3
DIAGONAL_WASTE = 0.3  # a diagonal is crude even when fresh, so it loses less by ageing
SINGLE_FROM_FEATURES = 24  # on narrower rows, float32 saves nothing
SINGLE_PIVOT = 1e-5  # a smaller pivot may be float32's rounding error
SINGULAR_PIVOT = 1e-13
KEPT_BYTES = 2**26  # the most that a path keeps for its next fit


class Schedule:
    """Watches the solver's steps, and hands it preconditioners."""

    def __init__(self, objective: Objective) -> None:
        self.costs = costs = objective.costs
        self.pass_cost = costs.one_pass + costs.one_round + 8 * costs.n_features * costs.n_outputs
        self.has_ridge = objective.penalty.l2 > 0
        self.single = costs.n_features >= SINGLE_FROM_FEATURES
        self.budget = ROWS_PER_FEATURE * (costs.n_features + 1)
        # Take more rows if they cost no more than a pass.
        self._grow_budget(
            self.pass_cost / costs.gram_row(self.single) / costs.n_outputs / self.budget
        )
        prices = enumerate(self.prices)
        self.level = max(level for level, price in prices if price <= OPENING_PRICES[level])
        is_dear = costs.is_sparse or self.prices[self.level] >= LEAD_IN_FROM
        if self.level and is_dear and self.prices[PARTIAL] < math.inf:
            self.level = DIAGONAL if costs.is_sparse else PARTIAL
        self.spent = 0.0  # passes made on this rung
        self.regret = math.inf  # passes that a fresh preconditioner might have saved
        self.decrease = 0.0  # in the objective, since the last build
        self.patience = 1.0
        self.n_passes, self.is_best = 0.0, False
        self.last_decrease = math.inf
        self.kept: Hessians | None = None  # the last ones, if another fit is to follow
        self.has_heir = False

    @classmethod
    def resumed(cls, objective: Objective) -> "Schedule":
        """Return the last fit's, if it kept its Hessians, and otherwise a new one."""
        old = objective.trail and objective.trail.schedule
        if old and old.kept and old.costs == objective.costs and not old.is_best:
            old.spent = old.n_passes = old.regret = 0.0  # only the drift carries over
            old.last_decrease = math.inf
            return old
        schedule = cls(objective)
        if objective.trail:
            objective.trail.schedule, schedule.has_heir = schedule, True
        return schedule

    def _grow_budget(self, factor: float) -> None:
        n_rows = self.costs.n_rows
        self.budget = int(self.budget * max(1, factor))
        if 2 * self.budget > n_rows:  # sampling would save little
            self.budget = n_rows
        blocks, full = (
            Factored.cost(self.costs, coupled, self.budget, self.single)
            if self.costs.n_outputs > coupled
            else math.inf
            for coupled in (False, True)
        )
        costs = self.costs.moments(), self._partial_cost(), blocks, full
        # What a build on each rung costs, in passes.
        overhead = BUILD_COST + self.costs.one_round
        self.prices = [(cost + overhead) / self.pass_cost for cost in costs]

    def _partial_cost(self) -> float:
        n_rows, n_features, n_outputs, _, is_sparse, *_ = costs = self.costs
        if self.has_ridge and not is_sparse and n_outputs > 2 and self.single:
            # With fewer rows, its solves take as long as the passes that they save.
            is_tall = n_rows >= ROWS_PER_FEATURE / 2 * n_features
            return SharedCovariance.cost(costs, self.budget) if is_tall else math.inf
        is_tall = 2 * HEAVY_COLUMNS <= n_features <= n_rows / ROWS_PER_FEATURE
        if self.has_ridge and is_sparse and n_outputs == 1 and is_tall:
            return BlockAndDiagonal.cost(costs)
        return math.inf

    def next_rung(self) -> tuple[int, float]:
        """Return the next level and its price, which is infinite if there is none that fits."""
        above = range(self.level + 1, len(self.prices))
        level = min(above, key=self.prices.__getitem__, default=self.level)
        return level, self.prices[level] if above else math.inf

    def _drift(self, point: Point) -> float:
        """Estimate how far the scores have moved, and so the curvature as a share of itself."""
        return math.sqrt(2 * self.decrease / point.curvature.total)

    def observe(self, step: Step) -> None:
        """Take note of one step."""
        self.spent += step.n_passes
        self.n_passes += step.n_passes
        self.decrease += step.decrease
        slowness = min(1.0, step.decrease / self.last_decrease)
        self.last_decrease = max(step.decrease, 1e-300)
        waste = DRIFT_WASTE * self._drift(step.point) + SLOWNESS_WASTE * slowness / self.patience
        self.regret += step.n_passes * min(1.0, waste)
        if step.length < 0.1 and self.level:
            # Such an overshoot suggests that the sample missed some direction.
            self._grow_budget(2)

    def observe_solve(self, n_passes: float, is_fresh: bool) -> None:
        """Take note of conjugate gradients, which a perfect preconditioner would make needless."""
        self.spent, self.n_passes = self.spent + n_passes, self.n_passes + n_passes
        self.regret += n_passes / (1 if self.level else DIAGONAL_WASTE)
        self.decrease = math.inf  # the drift is not known
        if is_fresh and n_passes > self.prices[self.level]:
            self._grow_budget(2)

    def is_due(self) -> bool:
        """Say whether a new preconditioner would pay for itself."""
        price, (level, next_price) = self.prices[self.level], self.next_rung()
        if self.spent >= max(
            LEAD_IN * next_price, CLIMB_AFTER * (next_price - OPENING_PRICES[level])
        ):
            self.climb()
        return self.regret * (1 if self.level else DIAGONAL_WASTE) >= price

    def climb(self) -> bool:
        """Move to the next rung, if there is one that fits in memory."""
        level, price = self.next_rung()
        if price == math.inf:
            return False
        self.level, self.spent, self.regret, self.patience = level, 0.0, math.inf, 1.0
        return True

    def improve(self) -> bool:
        """Make the next build better whatever its price, and say whether it can be."""
        if self.is_best and not self.climb():
            return False
        self.single, self.is_best = False, True
        self._grow_budget(self.costs.n_rows)
        return True

    def build(self, point: Point) -> Preconditioner:
        """Build the current rung's preconditioner at `point`."""
        if self.kept and not (self.n_passes or self.regret or self.is_best):
            inherited = Factored(point.objective, self.kept.copied_for(point.objective))
            if inherited.factors.smallest_pivot > (SINGLE_PIVOT if self.single else SINGULAR_PIVOT):
                return inherited
        if self.regret < math.inf and DRIFT_WASTE * self._drift(point) < SLOWNESS_WASTE:
            # Little has moved, so the last one was poor rather than stale.
            self.patience *= 2
            self._grow_budget(2)
        self.regret = self.decrease = 0.0
        if self.level == DIAGONAL:
            rank = choose_rank(point, self.spent)
            return DiagonalPlusLowRank(point, rank) if rank else CentredDiagonal(point)
        if self.level == PARTIAL:
            if self.costs.is_sparse:
                return BlockAndDiagonal(point)
            return SharedCovariance(point, self.budget)
        while True:
            hessians = Hessians.at(point, self.level == FULL_HESSIAN, self.budget, self.single)
            is_kept = self.has_heir and hessians.matrices.nbytes <= KEPT_BYTES
            self.kept = hessians.copied_for(point.objective) if is_kept else None
            preconditioner = Factored(point.objective, hessians)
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
