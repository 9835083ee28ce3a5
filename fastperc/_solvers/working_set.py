"""Minimise an objective plus an L1 term, on the few columns that matter.

Each round looks at every column, keeps those that are in use or nearly so, and takes steps on
them alone. The fit ends only when no other column wants to enter.
"""

import math

import numpy as np

from .l1_steps import NEAR, OrthantLBFGS, Proposal, ProximalNewton
from .line_search import MOST_TRIALS, SUFFICIENT_DECREASE, VALUE_NOISE
from .objective import Objective, OutOfRangeError, Point
from .progress import STALLED_GAP, Observer, Progress, Solution, choose_goal
from .wild_rows import centred_slopes

NEWTON_PRICE = 12  # passes that a Newton step may cost from the start
NEWTON_AFTER = 2  # ... or else, times its price that the cheaper steps have used up
NEWTON_AT_LATEST = 600  # passes, or the iterations would run out first
ITERATION_COST = 300e3
DIAGONAL_MARGIN = 30  # a diagonal understates the fall that correlated columns promise
ROUND_GAIN = 100  # a round ends when the gap has fallen by this factor,
FIRST_ROUND_STEPS = 5  # or after this many steps, which grow from round to round


class _Fit:
    """The state of one minimisation."""

    def __init__(self, objective: Objective, l1: float, point: Point) -> None:
        self.whole = self.part = objective
        self.l1, self.point = l1, point  # the point is the part's
        self.columns = np.arange(objective.n_features)
        self.stepper: ProximalNewton | OrthantLBFGS | None = None
        self.progress = Progress(objective, penalised=True)
        self.n_passes, self.must_use_newton = 0, False

    def value(self, point: Point) -> float:
        return point.value + self.l1 * float(abs(point.parameters[:-1]).sum())

    def parameters(self) -> np.ndarray:
        """Return the parameters of every column."""
        if self.part is self.whole:
            return self.point.parameters
        parameters = np.zeros((self.whole.n_features + 1, self.whole.n_outputs))
        parameters[np.append(self.columns, -1)] = self.point.parameters
        return parameters

    def newton_price(self) -> float:
        return ProximalNewton.cost(self.part) / (self.part.pass_cost + ITERATION_COST)

    def begin_round(self) -> float:
        """Choose columns and a stepper. Return the fall that columns left out so far promise."""
        whole, promise = self.whole, 0.0
        if self.part is whole and self.newton_price() <= NEWTON_PRICE:
            if not isinstance(self.stepper, ProximalNewton):
                self.stepper = ProximalNewton(whole, self.l1)
            return promise
        point = self.point if self.part is whole else whole.evaluate(self.parameters())
        totals, means, diagonal = whole.column_statistics(point)
        if not math.isfinite(diagonal.max()):
            raise OutOfRangeError
        if not whole.fit_intercept:
            diagonal, means = diagonal + totals * means**2, 0 * means
        diagonal += whole.ridge + 1e-300
        pulls = abs(point.gradient[:-1] - means * point.gradient[-1])
        outside = np.ones(whole.n_features, bool)
        outside[self.columns] = False
        entering = np.nonzero((pulls > self.l1) & outside[:, None])
        promise = float(np.sum((pulls[entering] - self.l1) ** 2 / diagonal[entering])) / 2
        wanted = np.flatnonzero(
            ((point.parameters[:-1] != 0) | (pulls > NEAR * self.l1)).any(axis=1)
        )
        if len(entering[0]) or 0 < len(wanted) < len(self.columns) / 2:
            self._keep(wanted, point)
        price = self.newton_price()
        if price < math.inf and (
            self.must_use_newton
            or price <= NEWTON_PRICE
            or self.n_passes >= min(NEWTON_AFTER * price, NEWTON_AT_LATEST)
        ):
            if not isinstance(self.stepper, ProximalNewton):
                self.stepper = ProximalNewton(self.part, self.l1)
        else:
            if not isinstance(self.stepper, OrthantLBFGS):
                self.stepper = OrthantLBFGS(self.part, self.l1)
            self.stepper.precondition(totals, means[self.columns], diagonal[self.columns])
        return promise

    def _keep(self, columns: np.ndarray, point: Point) -> None:
        part = self.whole.restricted(columns)
        if part is None and self.part is self.whole:
            return
        self.stepper, self.part = None, part or self.whole
        self.columns = columns if part else np.arange(self.whole.n_features)
        rows = np.append(self.columns, -1)
        self.point = point._replace(
            parameters=point.parameters[rows], gradient=point.gradient[rows]
        )

    def ordinary_gap(self, proposal: Proposal, goal: float) -> float:
        """See `Progress.ordinary_gap`."""
        point, coef = self.point, self.point.parameters[:-1]
        pulls = centred_slopes(point, self.progress.ordinary_fall.centre[self.columns])
        slopes, step = np.zeros((2, self.whole.n_features, self.whole.n_outputs))
        slopes[self.columns] = pulls + np.where(
            coef == 0, -pulls.clip(-self.l1, self.l1), self.l1 * np.sign(coef)
        )
        step[self.columns] = proposal.at(1)[:-1] - coef
        return self.progress.ordinary_gap(point, self.value(point), slopes, step, goal)

    def step(self, proposal: Proposal) -> bool:
        """Backtrack along the proposal, and say whether the objective fell."""
        assert self.stepper is not None
        start, length = self.point, 1.0
        value = self.value(start)
        for _ in range(MOST_TRIALS):
            point = self.part.evaluate(proposal.at(length))
            self.n_passes += 1
            decrease = value - self.value(point)
            if abs(decrease) <= VALUE_NOISE * value:  # the slopes know better
                mean_slopes = (start.gradient + point.gradient) / 2
                growth = abs(point.parameters[:-1]) - abs(start.parameters[:-1])
                decrease = float(np.sum(mean_slopes * (start.parameters - point.parameters)))
                decrease -= self.l1 * float(growth.sum())
            if decrease >= SUFFICIENT_DECREASE * length * proposal.decrement:
                self.stepper.accepted(length)
                self.point = point
                self.progress.record(decrease, value - decrease, proposal.decrement)
                return True
            length *= 0.3 if length > 0.01 else 0.03
            if length * proposal.decrement < 1e-30 * value:
                break
        return False


def minimise_with_l1(
    objective: Objective,
    l1: float,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None = None,
) -> Solution:
    """Minimise `objective` plus l1 times the sum of |coef|, from `start` or from nothing."""
    fit = _Fit(objective, l1, objective.first_point(start))
    goal, n_iter, most_steps = choose_goal(objective, target_gap), 0, FIRST_ROUND_STEPS
    gap, stuck, n_stuck = math.inf, False, 0

    def finish(status: str) -> Solution:
        parameters = fit.parameters().copy()
        if objective.n_outputs > 1:
            parameters[-1] -= parameters[-1].mean()
        return Solution(parameters, n_iter, gap, status)

    while True:
        entering = fit.begin_round() / fit.value(fit.point)
        settled = gap <= goal or (stuck and gap <= max(target_gap, STALLED_GAP))
        gap += entering
        if settled and DIAGONAL_MARGIN * entering <= goal:
            return finish("converged")
        if n_iter == max_iter and n_iter:
            return finish("converged" if gap <= target_gap else "max_iter")
        n_stuck = n_stuck + 1 if stuck else 0
        if n_stuck > 3:
            return finish("stalled")
        assert fit.stepper is not None
        round_goal = None
        for n_steps in range(most_steps + 1):
            proposal = fit.stepper.propose(fit.point)
            value = fit.value(fit.point)
            gap = fit.progress.gap(value, abs(proposal.decrement), proposal.is_exact)
            if isinstance(fit.stepper, OrthantLBFGS):
                gap = min(1.0, DIAGONAL_MARGIN * gap)
            if gap <= max(goal, STALLED_GAP):
                gap = max(gap, fit.ordinary_gap(proposal, goal))
            round_goal = round_goal or max(goal, gap / ROUND_GAIN)
            if n_steps and observer and observer(n_iter, fit.parameters(), value, gap):
                return finish("stopped")
            if not max_iter:
                return finish("converged" if gap <= target_gap else "max_iter")
            is_whole_newton = fit.part is objective and isinstance(fit.stepper, ProximalNewton)
            if gap <= goal and is_whole_newton:
                return finish("converged")
            if n_iter == max_iter or n_steps == most_steps or (gap <= round_goal and n_steps):
                stuck = False
                break
            stuck = fit.progress.has_stalled() or proposal.decrement <= 0 or not fit.step(proposal)
            if stuck:
                # Before blaming rounding, start afresh, and with Newton's method if it fits.
                fit.stepper, fit.must_use_newton = None, n_stuck > 0
                fit.progress.forgive()
                break
            n_iter += 1
        most_steps = min(2 * most_steps, 40)
