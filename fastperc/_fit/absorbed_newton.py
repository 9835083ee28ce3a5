"""Newton's method for two classes with no penalty, with the levels of one column absorbed."""

import math
from typing import Any

import numpy as np

from .._runtime.parallel import serial_blas
from .._solvers.method import Method, Observer, Proposal
from .._solvers.minimise import Solution
from .._solvers.objective import VALUE_NOISE, Objective
from .._solvers.penalty import Penalty
from .._solvers.separation import joint_separators
from .._sums.source import InMemory
from .absorbed import LONGEST_MOVE, Absorbed
from .levels import Levels

SETTLED = 1e-8  # a decrement that leaves each coefficient within 1e-4 of its standard error
RUNNING = 0.1  # a row that a settled step still moves so far is on its way to infinity
MOST_ROUNDS = 200  # of setting such rows aside, in one step; a chain of levels takes one each


class AbsorbedNewton(Method):
    """It goes toward the infimum, from some scores plus those of the levels' `start`."""

    def __init__(
        self,
        rows: Absorbed,
        scores: np.ndarray,
        is_estimated: np.ndarray,
        start: Any,
        ridge: float = 0,
    ) -> None:
        # With the rows' weight as its floor, this goal is about SETTLED times the mean weight.
        super().__init__(SETTLED / 4 / len(scores), floor=rows.weights.sum(), takes_last_step=True)
        rows.hold(is_estimated)
        self.rows, self.ridge, self.penalty = rows, ridge, Penalty(ridge)
        of_levels = np.resize(start, len(rows.units))[rows.levels]
        self.point = np.append(np.zeros(rows.n_numbers), of_levels)
        self.scores = scores + rows.scores(self.point)
        self.step, self.moves = np.zeros_like(self.point), np.zeros_like(scores)
        self.terms, self.trial_terms = np.empty((2, 2, len(scores)))  # residuals and variances
        self.is_holding = np.zeros(len(scores), bool)  # a gradient back, as wild values do
        self._take_trial(0)

    def parameters(self) -> np.ndarray:
        """Return the change from the first scores, with the intercept last."""
        return np.roll(self.rows.to_terms(self.point)[:, None], -1, 0)

    def value(self) -> float:
        return self._value

    def _overturned(self, moves: np.ndarray) -> np.ndarray:
        """Return the rows that a step throws so far to their wrong side as to have no curvature.

        The total loss may still fall, and the row's level would then seem to separate.
        """
        rows = np.flatnonzero(abs(moves) > 2 * LONGEST_MOVE)
        sides, shares = np.sign(moves[rows]), self.rows.shares[rows]
        is_harmed = np.where(sides > 0, shares < 1, shares > 0)
        return rows[is_harmed & (sides * (self.scores[rows] + moves[rows]) > 2 * LONGEST_MOVE)]

    def _take_step(self, variances: np.ndarray) -> np.ndarray:
        """Set Newton's step under some curvatures, and return the gradient."""
        self.step, gradient = self.rows.newton_step(variances, self.point, self.ridge)
        self.moves, self.decrement = self.rows.scores(self.step), -gradient @ self.step
        return gradient

    def propose(self) -> Proposal:
        """Once the loss has settled, set aside the rows that still run off, and settle the rest."""
        rows, running = self.rows, np.empty(0, int)
        for _ in range(MOST_ROUNDS):
            self.terms[:, running] = 0
            gradient = self._take_step(rows.variances)
            overturned = self._overturned(self.moves)
            if len(needed := np.intersect1d(overturned, running)):  # they were not running off
                self.is_holding[needed], running = True, running[:0]
                self._take_trial(0)
                continue
            is_blind = np.sum((gradient @ rows.system.null) ** 2) > rows.weights.mean()
            if is_blind or len(overturned):
                # With this much curvature, no level moves by more than the limit.
                self._take_step(rows.variances + abs(rows.residuals) / LONGEST_MOVE)
            if self.loop.gap_of(self._value, self.decrement) > self.loop.goal:
                return self._proposal(may_end=False)
            moved = np.flatnonzero(abs(self.moves) > RUNNING)
            moved = moved[self.terms[:, moved].any(axis=0)]
            is_held_back = self.is_holding[moved].any()
            if is_held_back or self.ridge or not len(moved):
                return self._proposal(may_end=not is_held_back)
            running = np.append(running, moved)
        return self._proposal(may_end=False)._replace(longest=0)

    def _proposal(self, may_end: bool) -> Proposal:
        value = self._value
        return Proposal(value, value, self.decrement, VALUE_NOISE, may_end=may_end, is_costly=True)

    def _value_at(self, length: float) -> float:
        point, self.trial_length = self.point + length * self.step, length
        loss = self.rows.loss(self.scores, self.moves, length, self.trial_terms)
        self.trial_value = loss + self.penalty.table.value(point[:, None])
        return self.trial_value

    def _take_trial(self, length: float) -> None:
        if not length or length != self.trial_length:
            self._value_at(length)
        self._value, self.terms, self.trial_terms = self.trial_value, self.trial_terms, self.terms
        self.rows.residuals, self.rows.variances = self.terms

    def decrease_at(self, length: float) -> float:
        if length > 1 and len(self._overturned(length * self.moves)):
            return -math.inf
        return self._value - self._value_at(length)

    def accept(self, length: float, decrease: float) -> None:
        self._take_trial(length)
        self.point = self.point + length * self.step
        self.scores = self.scores + length * self.moves


@serial_blas
def minimise_absorbed(
    objective: Objective,
    levels: Levels,
    max_iter: int,
    observer: Observer | None,
    ridge: float,
) -> Solution | None:
    """Like `minimise_or_regularise`, with the ridge on these coordinates. None if it stalls."""
    source, fit_intercept = objective.source, objective.fit_intercept
    assert isinstance(source, InMemory)
    _ = source.largest_value
    is_estimated = np.ones(1 + source.costs.n_features, bool)
    rows = Absorbed(source.shard, levels.spans, 1, fit_intercept, 0, is_estimated)
    separating = np.flatnonzero(signs := rows.lone_separators())
    is_estimated[[1 + level for level in levels.references(fit_intercept, separating - 1)]] = False
    offsets, n_iter = rows.response.offsets, 0
    offsets = np.zeros(len(rows.weights)) if offsets is None else offsets
    start = -math.log(ridge) * signs * is_estimated  # about where the ridge holds a lone row
    while True:
        newton = AbsorbedNewton(rows, offsets, is_estimated, start, ridge if len(separating) else 0)
        newton.loop.n_steps = n_iter
        status, n_iter = newton.run(max_iter, observer), newton.loop.n_steps
        if len(separating) or status != "converged":
            break
        is_flat = rows.unknown(rows.system)[1] & ~rows.rank()[1]
        if not (is_flat[1:].any() and len(joint_separators(objective, newton.parameters()))):
            break
        separating = 1 + np.flatnonzero(is_flat[1:])
    if status == "stalled":
        return None
    gap = min(abs(newton.decrement) / 2 / newton.value(), 1)
    found = newton.parameters(), n_iter, gap, math.inf, status, newton.value()
    return Solution(*found, 0, separating - 1)
