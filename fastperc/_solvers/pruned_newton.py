"""Newton-CG for very many classes on dense rows, whose products skip the unlikely classes."""

from functools import partial

import numpy as np

from .._algebra.conjugate_gradients import conjugate_gradients
from .._sums.costs import Costs
from .._sums.shard import Moments
from .objective import Objective, Point
from .preconditioners.base import Preconditioner
from .preconditioners.factored import Factored, Hessians
from .preconditioners.schedule import ROWS_PER_FEATURE
from .preconditioners.shared import SharedCovariance
from .stepper import Proposal, Step

LEAST_SAVING = 6  # products per pass. L-BFGS takes four times the passes, and no products
DEAREST_BUILD = 40  # passes
FORCING = 0.03  # a solve leaves this share of its decrement; the sample is no closer than that
MOST_PRODUCTS = 50
MOST_STEPS = 40  # Newton's method has then lost its way
MOST_SETBACKS = 6  # steps that were shortened, or solves that were cut off
UNALIKE = 0.3  # the typical log ratio of a class's variances to the pooled ones


class PrunedNewton:
    """A quick method of `RoughFirst`, with no guarantee. Its points must come from pruning."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self.budget = ROWS_PER_FEATURE * (costs.n_features + 1)
        self.shared_price = SharedCovariance.cost(costs, self.budget)
        self.blocks_price = Factored.cost(costs, False, self.budget, True)
        self.preconditioner: Preconditioner | None = None
        self.spent, self.n_setbacks, self.n_steps = 0.0, 0, 0

    @classmethod
    def suiting(cls, objective: Objective) -> "PrunedNewton | None":
        """Return one for this objective, unless L-BFGS would be quicker."""
        costs = objective.costs
        if costs.one_pass < LEAST_SAVING * costs.pruned_product():
            return None
        method = cls(costs)
        return method if method.shared_price <= DEAREST_BUILD * costs.one_pass else None

    def propose(self, point: Point) -> Proposal:
        return self._newton(point, self._precondition(point), MOST_PRODUCTS)

    def finish(self, point: Point) -> Proposal:
        """Propose from a point that should be the optimum, where a rough step will do."""
        assert self.preconditioner is not None
        return self._newton(point, self.preconditioner, 2)

    def is_lost(self) -> bool:
        """Say whether a surer method should take over."""
        return self.n_setbacks >= MOST_SETBACKS or self.n_steps >= MOST_STEPS

    def accepted(self, step: Step) -> None:
        self.n_steps, self.n_setbacks = self.n_steps + 1, self.n_setbacks + (step.length < 0.2)

    def _newton(self, point: Point, preconditioner: Preconditioner, limit: int) -> Proposal:
        objective, pruned = point.objective, point.curvature.pruned
        algebra = objective.algebra
        assert pruned is not None

        def product(direction: np.ndarray) -> np.ndarray:
            return objective.with_ridge(pruned.product(direction), direction)

        step, n_products, _ = conjugate_gradients(
            algebra, product, preconditioner.solve, -point.gradient, FORCING, limit
        )
        self.spent += n_products * self.costs.pruned_product()
        self.n_setbacks += n_products == MOST_PRODUCTS
        at = partial(algebra.combine, point.parameters, vectors=step)
        return Proposal(point, at, -algebra.dot(point.gradient, step), point)

    def _precondition(self, point: Point) -> Preconditioner:
        """Rebuild once the products since the last build have cost as much."""
        old = self.preconditioner
        if isinstance(old, Factored) and self.spent < self.blocks_price:
            return old
        moments = point.rough_moments()
        is_affordable = self.blocks_price <= DEAREST_BUILD * self.costs.one_pass
        if isinstance(old, Factored) or (is_affordable and _are_unalike(point, moments)):
            self.preconditioner = old = None  # free its memory first
            self.preconditioner = Factored(
                point.objective, Hessians.at(point, False, self.budget, single=True)
            )
        elif isinstance(old, SharedCovariance) and self.spent < 2 * self.shared_price:
            old.follow(moments)
            return old
        else:
            self.preconditioner = old = None
            self.preconditioner = SharedCovariance(point, self.budget, moments)
        self.spent = 0
        return self.preconditioner


def _are_unalike(point: Point, moments: Moments) -> bool:
    """Say whether the classes spread so differently that each needs its own covariance."""
    (totals, _, scatters), ridge = moments, point.objective.penalty.l2
    shares = totals / totals.sum()
    ratios = np.log((scatters + ridge) / (scatters.sum(axis=1, keepdims=True) * shares + ridge))
    return float(np.einsum("jk,jk,k->", ratios, ratios, shares)) > UNALIKE**2 * len(ratios)
