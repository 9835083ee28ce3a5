"""The coefficients that a step may move: all but those that L1 or a bound holds where they are.

On those, the penalty is smooth, so any method and any preconditioner serves. This is two-metric
projection (Bertsekas, 1982; Schmidt, 2010).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._algebra.centring import project
from .objective import Point

NEGLIGIBLE = 0.25  # of a step's decrement: what it may lose by ignoring the L1 term's kinks
EARLY = 0.5  # the length before which a coefficient that stops would spoil the others' step


class FreeSet:
    """That of one point. Its arrays have a row for each of the penalty's non-smooth columns."""

    def __init__(self, point: Point) -> None:
        self.point, self.objective = point, point.objective
        self.gradient = point.gradient  # of the whole objective, on this set
        self.held: np.ndarray | None = None  # a mask of the others, if there are any
        self.penalty, self.columns = point.objective.non_smooth
        if self.penalty is None:
            return
        self.coef, self.centre = point.parameters[self.columns], self.objective.centre[self.columns]
        centred = point.gradient[self.columns] - self.centre[:, None] * point.gradient[-1]
        self.subgradient = self.penalty.table.least_subgradient(self.coef, centred)
        self.signs = np.sign(np.where(self.coef == 0, -self.subgradient, self.coef))
        self.lowest, self.highest = self.penalty.table.face(self.signs)
        self.is_free, self.forced = np.ones(self.coef.shape, bool), np.zeros(self.coef.shape)
        self.gradient = point.gradient.copy()
        self.gradient[self.columns] += self.penalty.lassos * self.signs
        is_held = self.penalty.table.is_resting(self.coef) & (self.subgradient == 0)
        self.is_binding = bool(centred[is_held].any())  # unlike the hold on an empty column
        self._hold(is_held)

    def _hold(self, mask: np.ndarray) -> None:
        self.is_free &= ~mask
        if mask.any():
            self.held = np.zeros(self.point.parameters[:-1].shape, bool)
            self.held[self.columns] = ~self.is_free

    def regularised(self, point: Point) -> Point:
        """Return a point whose Hessian has a ridge in the L1 term's place, until near the end.

        L1 alone is linear along collinear columns, where a step would have no end. With this ridge
        it is about as long as the coefficients (Li, Fukushima, Qi and Yamashita, 2004).
        """
        if self.penalty is None or not self.penalty.l1:
            return point
        lassos, penalty = self.penalty.lassos, self.objective.penalty
        terms = lassos * abs(self.coef).max(axis=1, keepdims=True)
        typical = np.median(terms[terms > 0]) if terms.any() else 1
        excess = np.fmin(1, abs(self.subgradient) / lassos)
        share = np.sqrt(np.sum(excess**2) / max(1, np.count_nonzero(self.is_free)))
        added = np.zeros((self.objective.costs.n_features, 1))
        added[self.columns] = share * lassos**2 / (terms + typical)
        return point._replace(objective=self.objective.under(penalty.with_ridge(added)))

    def projected(self, values: np.ndarray, is_step: bool = True) -> np.ndarray:
        """Confine a step to the set, in place, or do the transpose to a gradient.

        The loss ignores a column's sum over the classes, so a step keeps that sum where it can.
        """
        objective = self.objective
        if self.held is None and (values.shape[1] == 1 or not (is_step or self.penalty)):
            return values
        return project(objective.algebra, values, self.held, objective.centre, is_step)

    def restricted(self, solve: Callable) -> Callable[[np.ndarray], np.ndarray]:
        """Return a preconditioner that moves only this set."""
        if self.penalty is None:
            return lambda residual: self.projected(solve(residual))
        return lambda residual: self.projected(solve(self.projected(residual.copy(), False)))

    def _overshoots(self, step: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ends of each coefficient's travel, which pass zero if that costs little."""
        assert self.penalty is not None
        lowest, highest, lassos = self.lowest, self.highest, self.penalty.lassos
        ends = self.coef + step[self.columns]
        beyond = abs(ends - ends.clip(lowest, highest))
        if self.penalty.l1 and (count := np.count_nonzero(beyond)):
            allowed = -NEGLIGIBLE / count * self.objective.algebra.dot(self.gradient, step)
            passes = (beyond > 0) & (2 * lassos * beyond <= allowed)
            lowest = np.where(passes, self.penalty.lower, lowest)
            highest = np.where(passes, self.penalty.upper, highest)
        return lowest, highest, ends.clip(lowest, highest) - self.coef

    def hold_blocked(self, step: np.ndarray) -> bool:
        """Hold those that a step would soon stop, and say whether there are any.

        The others' next step then does not count on them, while they go to their stops alone.
        """
        if self.penalty is None:
            return False
        moves = self._overshoots(step)[2]
        is_blocked = abs(moves) < EARLY * abs(step[self.columns])
        self.forced = np.where(is_blocked & (moves * self.subgradient < 0), moves, self.forced)
        self._hold(is_blocked)
        return bool(is_blocked.any())

    def path(self, step: np.ndarray) -> tuple[Callable[[float], np.ndarray], float]:
        """Return the parameters at each length of a step, and minus the slope at its start."""
        algebra = self.objective.algebra
        if self.penalty is None:
            at = partial(algebra.combine, self.point.parameters, vectors=step)
            return at, -algebra.dot(self.gradient, step)
        step, columns = step.copy(), self.columns

        def change(values: np.ndarray, by: np.ndarray) -> None:  # and keep a typical row's scores
            values[columns] += by
            values[-1] -= np.einsum("j,jk->k", self.centre, by)

        change(step, self.forced + self._common_move())
        lowest, highest, moves = self._overshoots(step)
        change(step, -step[columns] * (moves == 0))

        def clipped(length: float) -> np.ndarray:
            trial = algebra.combine(self.point.parameters, length, step)
            inside = trial[columns].clip(lowest, highest)
            change(trial, inside - trial[columns])
            trial[columns] = inside  # exactly
            return trial

        return clipped, -algebra.dot(self.gradient, step)

    def _common_move(self) -> np.ndarray | float:
        """Return the move of all a column's classes together that most lowers its penalty."""
        assert self.penalty is not None
        if self.coef.shape[1] == 1:
            return 0.0
        penalty, coef = self.penalty, self.coef
        mean = (penalty.ridges * coef + penalty.lassos * self.signs).mean(axis=1, keepdims=True)
        mean *= self.is_free.all(axis=1, keepdims=True)
        moves = np.divide(-mean, penalty.ridges, out=np.zeros_like(mean), where=mean != 0)
        least = (self.lowest - coef).max(axis=1, keepdims=True)
        return moves.clip(least, (self.highest - coef).min(axis=1, keepdims=True))
