"""Minimise an objective in which the levels of some columns must not fall, in a given order.

Neighbours that tie are one level whose penalty is the sum of theirs, so each set of ties is a plain
fit. An active-set method finds the ties, and docs/solver.md derives the bound.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .goals import allowed_bound
from .minimise import Solution
from .objective import Objective
from .penalty import Controls, Penalty

Solve = Callable[[Objective, np.ndarray | None, float, int], Solution]
CLOSER = 1e-4  # of the gap, so that the gradient shows which ties hold


class _Ties:
    """Each level but the first of its column, the one before it, and whether the two tie."""

    def __init__(
        self, objective: Objective, orders: Sequence[np.ndarray], totals: np.ndarray
    ) -> None:
        self.objective, self.orders, self.totals = objective, orders, totals
        self.before, self.after = (
            np.concatenate([x[part] for x in orders]) for part in (np.s_[:-1], np.s_[1:])
        )
        penalty, width = objective.penalty, objective.costs.n_features
        self.ridges, self.lassos = (np.resize(x, width) for x in (penalty.ridges, penalty.lassos))
        # Nothing else would keep an unpenalised level that has no weight in its place.
        is_loose = (totals == 0) & (self.ridges + self.lassos == 0)
        leading = np.concatenate([np.logical_and.accumulate(is_loose[x])[:-1] for x in orders])
        self.is_fixed = is_loose[self.after] | leading
        self.is_tied = self.is_fixed.copy()

    def rises(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[self.after, 0] - parameters[self.before, 0]

    def blocks(self) -> list[np.ndarray]:
        """Return the runs of levels that tie."""
        marks = np.split(self.is_tied, np.cumsum([len(x) - 1 for x in self.orders])[:-1])
        pairs = zip(self.orders, marks, strict=True)
        return [run for x, tied in pairs for run in np.split(x, 1 + np.flatnonzero(~tied))]

    def part(self, pulls: np.ndarray) -> None:
        """Part each run where it is pulled most, if it is at all."""
        for block in self.blocks():
            if len(own := np.flatnonzero(np.isin(self.after, block[1:]) & (pulls > 0))):
                self.is_tied[own[pulls[own].argmax()]] = False

    def solve(self, solve: Solve, start: np.ndarray | None, *limits: Any) -> Solution:
        """Minimise with each run's rows under its first level."""
        whole, penalty = self.objective, self.objective.penalty
        owners = np.arange(width := whole.costs.n_features)
        for block in self.blocks():
            owners[block] = block[0]
        factors, lower, upper = (np.resize(each, width) for each in penalty.controls[:3])
        factors = np.where(
            is_own := owners == np.arange(width), np.bincount(owners, factors, width), 1
        )
        np.maximum.at(lower, owners, lower.copy())
        np.minimum.at(upper, owners, upper.copy())
        bounds = (lower[:, None], upper[:, None]) if penalty.is_bounded else ()
        controls = Controls(factors[:, None], *bounds)._replace(scales=penalty.controls.scales)
        pooled = Penalty(*penalty.strengths, controls)
        part = whole.over(whole.source.pooled(owners)).under(pooled)
        part.log, is_own = whole.log, np.append(is_own, True)[:, None]
        solution = solve(part, None if start is None else start * is_own, *limits)
        return solution._replace(parameters=solution.parameters[np.append(owners, -1)])

    def pulls(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """Return how steeply the objective would fall were each tie parted, and the doubt in that.

        Either those after it could rise, or those before it fall.
        """
        point, width = self.objective.evaluate(solution.parameters), len(self.totals)
        gradient, coef = point.gradient[:-1, 0], solution.parameters[:-1, 0]
        excess = solution.bound if solution.bound < math.inf else solution.gap
        excess *= solution.value + solution.floor
        pulls, doubts = np.full(width, -np.inf), np.zeros(width)
        for block in self.blocks():
            up = gradient[block] + self.lassos[block] * np.where(coef[block] < 0, -1, 1)
            down = self.lassos[block] * np.where(coef[block] > 0, -1, 1) - gradient[block]
            pulls[block[1:]] = -np.minimum(up[::-1].cumsum()[-2::-1], down.cumsum()[:-1])
            # No row's curvature is over a quarter, so no slope is further from the optimum's.
            doubts[block] = math.sqrt(
                2 * excess * np.sum(self.totals[block] / 4 + self.ridges[block])
            )
        return np.where(self.is_fixed, -np.inf, pulls[self.after]), doubts[self.after]

    def most_gain(self, pulls: np.ndarray, value: float) -> float:
        """Bound what parting any ties could gain, were they pulled so."""
        if not (pulls := np.maximum(pulls, 0)).any():
            return 0.0
        levels = np.concatenate(self.orders)
        ridge, lasso = self.ridges[levels].min(), self.lassos[levels].min()
        by_ridge = 2 * float(pulls @ pulls) / ridge if ridge else math.inf
        return min(by_ridge, 2 * value * pulls.max() / lasso if lasso else math.inf)


def minimise_in_order(
    objective: Objective,
    orders: Sequence[np.ndarray],
    totals: np.ndarray,
    solve: Solve,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
) -> Solution:
    """`totals` has each level's weight, and `solve` takes an objective, a start and the limits."""
    ties, n_iter, last, goal = _Ties(objective, orders, totals), 0, math.inf, CLOSER * target_gap
    feasible: np.ndarray | None = None
    while True:
        solution = ties.solve(solve, start, goal, max_iter - n_iter)
        n_iter, start = n_iter + solution.n_iter, solution.parameters
        if (is_falling := (rises := ties.rises(start)) < 0).any():
            if feasible is not None:  # go as far as the first tie, so that the objective falls
                room = np.maximum(ties.rises(feasible), 0)
                lengths = np.where(is_falling, room / (room - rises), np.inf)
                feasible = feasible + lengths.min() * (start - feasible)
                is_falling = lengths <= lengths.min()
            ties.is_tied |= is_falling
            continue
        (pulls, doubts), status = ties.pulls(solution), solution.status
        gain = ties.most_gain(pulls + doubts, solution.value) / (solution.value + solution.floor)
        if status == "converged" and solution.value < last and (pulls > doubts).any():
            ties.part(np.where(pulls > doubts, pulls, 0))
            feasible, last = start, solution.value
            continue
        if (
            status == "converged"
            and solution.bound <= allowed_bound(target_gap) < solution.bound + gain
        ):
            if goal:  # some tie is in doubt
                goal, last = 0, math.inf
                continue
            status = "stalled"
        return solution._replace(n_iter=n_iter, bound=solution.bound + gain, status=status)
