"""Which method gives the general solver's next direction.

L-BFGS comes first, since its steps are the cheapest. Newton's method takes over once it has shown
that its model is poor: by conjugate gradients, or under L1 and bounds by the Hessian itself.
"""

import math
from collections.abc import Callable
from typing import Any

from .._sums.costs import ITERATION_COST
from .damping import Damping
from .direction import Direction, Step
from .free_set import FreeSet
from .lbfgs import LBFGS
from .newton_cg import NewtonCG
from .objective import VALUE_NOISE, Point
from .plan import is_mostly_ridge
from .preconditioners.choice import DEAREST_PRUNED_BUILD, PreconditionerChoice
from .preconditioners.shared import SharedCovariance
from .proximal_newton import ProximalNewton

# L-BFGS has shown that its model is poor once so many steps had to be shortened, or once a window
# of steps has gained over this share of what the one before did.
MOST_SHORT_STEPS, WINDOW, SLOW_SHARE = 6, 35, 0.15
SHORT_STEP = 0.2  # one as short as all those together says as much of the model
TREND = 3  # steps whose gains are compared with those of as many before
PRUNED_SAVING = 6  # products per pass. L-BFGS takes four times the passes, and no products
PRUNED_PRODUCTS, PRUNED_STEPS = 50, 40  # in a solve, and in all; by then the sample has misled
PRODUCTS = 10, 500  # in one solve; by the second, the point is worth moving
# Passes that a step of over twice its length counts as wasted: enough to renew at once any level
# that a fit may open on, and a dear one only after several such steps.
COLLAPSE_WASTE = 20
MOST_FAILURES = 3  # fresh starts in a row that gain nothing


class DirectionChoice:
    """It holds the method and its preconditioners, and watches their steps."""

    def __init__(self, goal: float, log: Callable[[str], Any]) -> None:
        self.goal, self.log = goal, log
        self.method: LBFGS | NewtonCG | ProximalNewton | None = None
        self.damping, self.must_be_exact, self.n_failures = Damping(), False, 0
        self.spent = 0.0  # on steps, in the units of `Costs`
        self.gains: list[float] = []

    @property
    def is_pruned(self) -> bool:
        """Whether the steps are Newton's, on each row's likely classes."""
        return isinstance(self.method, NewtonCG) and self.method.is_pruned

    @property
    def has_pruning_failed(self) -> bool:
        if not self.is_pruned:
            return False
        return self.n_short >= MOST_SHORT_STEPS or len(self.gains) >= PRUNED_STEPS

    def restart(self) -> None:
        """Choose again, for another objective."""
        self.method = None

    def propose(self, point: Point, is_last: bool = False) -> Direction:
        """Return the next path to try. One that `is_last` need only show that the goal is met."""
        free = FreeSet(point)
        method = self.method = self._chosen(free)
        if isinstance(method, ProximalNewton):
            direction = method.propose(point)
        elif isinstance(method, LBFGS):
            if self.preconditioners.renew(point, free):
                method.adapt_to(self.preconditioners.current)
            direction = method.propose(free, self.preconditioners.current)
        elif method.is_pruned:
            direction = self._by_pruned_newton(method, free, is_last)
        else:
            direction = self._by_newton(method, free)
        self.decrement = direction.decrement
        return direction

    def _by_pruned_newton(self, method: NewtonCG, free: FreeSet, is_last: bool) -> Direction:
        point, preconditioners = free.point, self.preconditioners
        if not is_last:
            preconditioners.renew_for_pruning(point, free.held)
        limit = 2 if is_last else PRUNED_PRODUCTS
        direction = method.propose(free, point, preconditioners.current.solve, limit)
        cost = method.n_products * point.objective.costs.pruned_product()
        preconditioners.regret += cost / preconditioners.one_pass
        self.n_short += method.n_products == PRUNED_PRODUCTS
        return direction

    def _by_newton(self, method: NewtonCG, free: FreeSet) -> Direction:
        damped, preconditioners = self.damping.applied(free.point), self.preconditioners
        is_fresh = preconditioners.renew(damped, free)
        damped = free.regularised(damped)
        # Once a solve has cost as much as a better preconditioner, take the step so far.
        price = preconditioners.next_level()[1] if is_fresh else preconditioners.price
        limit = int(min(PRODUCTS[1], PRODUCTS[0] + min(price, damped.gradient.size)))
        direction = method.propose(free, damped, preconditioners.current.solve, limit)
        n_passes = 1.5 * method.n_products
        preconditioners.observe_solve(n_passes, is_fresh)
        self.spent += n_passes * preconditioners.one_pass
        return direction

    def _chosen(self, free: FreeSet) -> LBFGS | NewtonCG | ProximalNewton:
        objective, method = free.objective, self.method
        if method is None:
            self.preconditioners = PreconditionerChoice.resumed(objective, self.log)
            self.gains, self.n_short = [], 0
        if not isinstance(method, ProximalNewton) and self._is_hessian_due(free):
            self.log("method: proximal Newton, since the free set's Hessian is worth its price")
            return ProximalNewton(objective, self.damping, self.must_be_exact)
        if method is None and free.point.curvature.pruned and _suits_pruning(free.point):
            self.log("method: Newton-CG on each row's likely classes, since they are very many")
            return NewtonCG(Damping(), math.inf, self.goal, is_pruned=True)
        if method is None:
            self.log("method: L-BFGS")
            return LBFGS(objective)
        if isinstance(method, LBFGS) and self._has_slowed(free):
            return self._newton("L-BFGS has slowed")
        return method

    def _newton(self, reason: str) -> NewtonCG:
        self.log(f"method: Newton-CG, since {reason}")
        return NewtonCG(self.damping, self.decrement, self.goal, is_pruned=False)

    def _has_slowed(self, free: FreeSet) -> bool:
        # While the free set still changes, close solves on it would be wasted.
        if self.preconditioners.is_capped or (free.penalty and free.is_binding):
            return False
        earlier, later = self.gains[:WINDOW], self.gains[WINDOW:]
        is_slow = len(later) == WINDOW and sum(later) > SLOW_SHARE * sum(earlier)
        return is_slow or self.n_short >= MOST_SHORT_STEPS

    def _is_hessian_due(self, free: FreeSet) -> bool:
        """Say whether to buy the free set's, which settles in one step what is held."""
        if free.penalty is None:
            return False
        has_l1 = free.penalty.l1 and not is_mostly_ridge(free.objective, free.point.value)
        if not (has_l1 or free.is_binding or self.must_be_exact):
            return False
        entries = True if free.held is None else ~free.held
        price = ProximalNewton.cost(free.objective, entries)
        is_due = price <= self.spent / 2 or ProximalNewton.is_cheap(free.objective, entries)
        return price < math.inf and (is_due or self.must_be_exact)

    def accepted(self, step: Step) -> None:
        """Take note of how far the last direction was followed."""
        assert self.method is not None
        self.method.accepted(step)
        self.gains = [*self.gains[1 - 2 * WINDOW :], step.decrease]
        is_tiny = step.length < SHORT_STEP**MOST_SHORT_STEPS
        self.n_short += MOST_SHORT_STEPS if is_tiny else step.length < SHORT_STEP
        overhead = 0 if step.point.objective.penalty.is_smooth else ITERATION_COST
        self.spent += step.n_passes * (self.preconditioners.one_pass + overhead)
        if step.decrease > VALUE_NOISE * step.point.value:
            self.n_failures = 0
        self.preconditioners.observe_length(step.length)
        if isinstance(self.method, LBFGS):
            self.preconditioners.observe(step, self._steps_to_go(step))
            if self.n_short:
                self.damping = Damping(1, step.decrease / step.length)
        elif step.length > 2:  # the curvature along it has collapsed, and would be overstated
            self.preconditioners.regret += COLLAPSE_WASTE

    def _steps_to_go(self, step: Step) -> float:
        """Extrapolate the recent gains to the goal. Steps past it count too: more may follow."""
        gains, goal = self.gains[-2 * TREND :], self.goal * step.point.value
        earlier, later = sum(gains[:TREND]), sum(gains[TREND:])
        if len(gains) < 2 * TREND or not 0 < later < earlier or not goal > 0:
            return math.inf
        return TREND * abs(math.log(later / TREND / goal)) / math.log(earlier / later)

    def start_afresh(self) -> None:
        """Forget the curvature and the failures so far, after a leap."""
        self.preconditioners.regret, self.n_failures, self.damping.share = math.inf, 0, 0
        if isinstance(self.method, LBFGS):
            self.method = self._newton("L-BFGS cannot finish")

    def escalate(self, is_smooth: bool) -> bool:
        """Turn to something surer, and say whether there is anything."""
        is_damped = isinstance(self.method, NewtonCG) and self.damping.share
        if isinstance(self.method, LBFGS):
            self.method = self._newton("L-BFGS cannot finish")
        elif self.n_failures < MOST_FAILURES and is_damped:
            self.damping.share, self.n_failures = 0, self.n_failures + 1
        elif is_smooth:
            return self.preconditioners.improve()
        elif self.n_failures == MOST_FAILURES:
            return False
        else:
            if isinstance(self.method, ProximalNewton):
                self.restart()
            elif self.must_be_exact:  # no Hessian fits
                self.preconditioners.improve()
            self.must_be_exact, self.n_failures, self.damping.share = True, self.n_failures + 1, 0
        return True


def _suits_pruning(point: Point) -> bool:
    costs = point.objective.costs
    is_saving = costs.one_pass >= PRUNED_SAVING * costs.pruned_product()
    is_cheap = SharedCovariance.cost(costs) <= DEAREST_PRUNED_BUILD * costs.one_pass
    return is_saving and is_cheap and is_mostly_ridge(point.objective, point.value)
