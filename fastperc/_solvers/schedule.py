"""Choose which preconditioner to build, and when.

Both are questions of renting or buying: pay for a better one once the passes that it would have
saved have cost as much. Costs come from shapes and from progress, so a fit is repeatable.
"""

import math

from .line_search import Step
from .objective import Objective, OutOfRangeError, Point
from .preconditioners import CentredDiagonal, ClassBlocks, Factored, FullHessian, Preconditioner
from .spiked import SpikedDiagonal, count_spikes

BUILD_COST = 90e3  # a preconditioner's overhead
# Open on the highest rung whose price, in passes, is within these. Blocks save many more passes
# over the diagonal than the full Hessian saves over blocks.
OPENING_PRICES = math.inf, 20, 10
CLIMB_AFTER = 2  # times the next rung's price; it will be built more than once
# When passes are very cheap, the iterations run out long before a build has paid for itself.
# After this many steps, a fit that is still far off takes every price as at most this.
URGENT_AFTER, URGENT_PRICE = 250, 25
ROWS_PER_FEATURE = 8  # with fewer, a sampled Gram matrix is mostly noise
# A pass counts as wasted in proportion to how far the scores have drifted since the last build,
# and to how little its step gained on the one before.
DRIFT_WASTE, SLOWNESS_WASTE = 2, 0.3
DIAGONAL_WASTE = 0.3  # a diagonal is crude even when fresh, so it loses less by ageing
SINGLE_FROM_FEATURES = 24  # on narrower rows, float32 saves nothing
SINGLE_PIVOT = 1e-5  # a smaller pivot may be float32's rounding error
SINGULAR_PIVOT = 1e-13


class Schedule:
    """Watches the solver's steps, and hands it preconditioners."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.pass_cost = objective.pass_cost + objective.round_cost
        self.pass_cost += 8 * objective.n_features * objective.n_outputs
        self.single = objective.n_features >= SINGLE_FROM_FEATURES
        self.budget = int(ROWS_PER_FEATURE * (objective.n_features + 1))
        row_cost = objective.gram_row_cost(self.single)
        self.rungs: list[type[Factored] | None] = [None, ClassBlocks]
        if objective.n_outputs > 1:
            self.rungs.append(FullHessian)
        # Take more rows if they cost no more than a pass.
        self._grow_budget(self.pass_cost / row_cost / self.budget)
        self.level = max(
            level for level in range(len(self.rungs)) if self.prices[level] <= OPENING_PRICES[level]
        )
        if self.level:
            objective.expect_grams()
        self.spent = 0.0  # passes made on this rung
        self.regret = math.inf  # passes that a fresh preconditioner might have saved
        self.fall = 0.0  # in the objective, since the last build
        self.patience = 1.0
        self.n_steps, self.is_urgent = 0, False
        self.last_decrease = math.inf

    def _grow_budget(self, factor: float) -> None:
        n_rows = self.objective.n_rows
        self.budget = int(self.budget * max(1, factor))
        if 2 * self.budget > n_rows:  # sampling would save little
            self.budget = n_rows
        costs = [
            rung.cost(self.objective, self.budget, self.single)
            if rung
            else CentredDiagonal.cost(self.objective)
            for rung in self.rungs
        ]
        # What a build on each rung costs, in passes. The rung above the top is out of reach.
        overhead = BUILD_COST + self.objective.round_cost
        self.prices = [(cost + overhead) / self.pass_cost for cost in costs] + [math.inf]

    def _drift(self, point: Point) -> float:
        """Estimate how far the scores have moved, and so the curvature as a share of itself."""
        return math.sqrt(2 * self.fall / point.curvature)

    def observe(self, step: Step) -> None:
        """Take note of one step."""
        self.spent += step.n_passes
        self.n_steps += 1
        is_far = step.decrease > 1e-6 * step.point.value
        self.is_urgent |= self.n_steps > URGENT_AFTER * (1 if is_far else 2.5)
        self.fall += step.decrease
        slowness = min(1.0, step.decrease / self.last_decrease)
        self.last_decrease = max(step.decrease, 1e-300)
        waste = DRIFT_WASTE * self._drift(step.point) + SLOWNESS_WASTE * slowness / self.patience
        self.regret += step.n_passes * min(1.0, waste)
        if step.length < 0.1 and self.level:
            # Such an overshoot suggests that the sample missed some direction.
            self._grow_budget(2)

    def is_due(self) -> bool:
        """Say whether a new preconditioner would pay for itself."""
        price, next_price = self.prices[self.level : self.level + 2]
        if self.is_urgent:
            price = min(price, URGENT_PRICE)
            next_price = min(next_price, URGENT_PRICE)
        if self.spent >= CLIMB_AFTER * next_price:
            self.climb()
        return self.regret * (1 if self.level else DIAGONAL_WASTE) >= price

    def climb(self) -> bool:
        """Move to the next rung, if there is one that fits in memory."""
        if self.prices[self.level + 1] == math.inf:
            return False
        self.level += 1
        self.spent, self.regret, self.patience = 0.0, math.inf, 1.0
        return True

    def build(self, point: Point) -> Preconditioner:
        """Build the current rung's preconditioner at `point`."""
        if self.regret < math.inf and DRIFT_WASTE * self._drift(point) < SLOWNESS_WASTE:
            # Little has moved, so the last one was poor rather than stale.
            self.patience *= 2
            self._grow_budget(2)
        self.regret = self.fall = 0.0
        rung = self.rungs[self.level]
        if rung is None:
            if n_spikes := count_spikes(self.objective, point, self.spent):
                return SpikedDiagonal(self.objective, point, n_spikes)
            return CentredDiagonal(self.objective, point)
        while True:
            preconditioner = rung(self.objective, point, self.budget, self.single)
            pivot = preconditioner.smallest_pivot
            if self.single and not pivot > SINGLE_PIVOT:
                self.single = False
            elif math.isnan(pivot):
                raise OutOfRangeError
            elif pivot < SINGULAR_PIVOT and self.budget < self.objective.n_rows:
                # Only all the rows can tell a redundant column from one that was missed.
                self.budget = self.objective.n_rows
            else:
                return preconditioner
            del preconditioner
