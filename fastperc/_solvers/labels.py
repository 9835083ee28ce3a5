"""Minimise the objectives of several labels in step, so that they share each pass.

The loop sees their sum. Each label has its own L-BFGS pairs and its own proof, and stops moving
when it is done. Arrays have a last axis of labels.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._algebra.lbfgs import History
from .._algebra.vectors import Algebra
from .._sums.labels import SharedLabels
from .._sums.quadratics import Diagonal
from .._sums.shard import Moments
from .discriminant import DISCRIMINANT_LENGTH, intercept_shifts
from .goals import Goals
from .lbfgs import DEAR_RESCALING
from .method import Method, Observer, Proposal
from .minimise import Solution
from .objective import FLOAT32_NOISE, VALUE_NOISE, Objective, Point
from .penalty import Penalty
from .plan import SINGLE_GAP
from .preconditioners.choice import OPENING_PRICES
from .preconditioners.diagonal import CentredDiagonal
from .preconditioners.shared import SharedCovariance
from .starts import after_dual_ascent

# The labels are judged after each round of so many steps, of which the first two may be in float32.
# By the end, a label's own preconditioners would have repaid their price.
ROUNDS = 4, 45, 15
PAIRS = 4, 20  # on wide, sparse rows; and under a covariance, where they cost far less than a pass
EXPECTED = (
    0.5  # of the allowed bound, at which a label stops, since its proof will have newer means
)


class LabelsObjective(Objective):
    """The sum of the labels' objectives, under a ridge on every column."""

    source: SharedLabels

    def __init__(
        self,
        source: SharedLabels,
        totals: np.ndarray,
        penalty: Penalty,
        fit_intercept: bool,
        algebra: Algebra,
    ) -> None:
        super().__init__(source, penalty, fit_intercept, algebra)
        self.totals = totals  # of each label's absence and presence
        self.weighings = [source.weighing._replace(totals=pair) for pair in totals]
        self.chance_values = np.array([each.chance_value() for each in self.weighings])
        self.chance_value = float(self.chance_values.sum())

    def prior_intercept(self) -> np.ndarray:
        return np.hstack([each.null_intercepts() for each in self.weighings]) * self.fit_intercept

    def values(self, losses: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Add each label's penalty to its loss."""
        return losses + [self.penalty.table.value(each[:-1]) for each in _by_label(parameters)]


def _by_label(table: np.ndarray) -> np.ndarray:
    """Copy each label's column, so that it is contiguous."""
    return table.T.copy()[..., None]


class _LabelSteps(Method):
    """Where each label is, and the pairs of its latest steps."""

    moments: Moments
    preconditioner: Any = None

    def __init__(self, objective: LabelsObjective, goals: Goals, n_iter: int) -> None:
        super().__init__(goals.gap)
        costs, count = objective.costs, len(objective.totals)
        self.objective, self.goals, self.loop.n_steps = objective, goals, n_iter
        price = SharedCovariance.cost(costs)
        self.has_covariance = price <= OPENING_PRICES[1] * costs.iteration()
        self.floors = objective.chance_values * (goals.floor / objective.chance_value)
        shape, n_pairs = (costs.n_features + 1, 1), PAIRS[self.has_covariance]
        self.histories = [History(objective.algebra, shape, n_pairs) for _ in range(count)]
        for history in self.histories:
            history.rescale_every = DEAR_RESCALING
        self.n_iter, (self.gaps, self.bounds) = np.full(count, n_iter), np.full((2, count), np.inf)
        self.is_blocked = np.zeros(count, bool)  # by a bound, which only a label alone can follow

    def parameters(self) -> np.ndarray:
        return self.iterate

    def value(self) -> float:
        return float(self.values.sum())

    @property
    def is_open(self) -> np.ndarray:
        return ~((self.gaps <= self.goals.gap) & (self.bounds <= self.goals.bound))

    def _bound(self, label: int) -> float:
        """Return the duality gap after Newton's step on its intercept alone."""
        own, total = np.s_[:-1, label : label + 1], self.moments.totals[label]
        residual, value = self.gradient[-1, label], self.values[label]
        if not abs(residual) <= total:  # the step would leave the dual point infeasible
            return math.inf
        gradient = self.gradient[own] - self.moments.means[:, label : label + 1] * residual
        dual_point = gradient, None, 0, residual**2 / total
        gap = self.objective.penalty.table.duality_gap(self.iterate[own].copy(), *dual_point, value)
        return gap / (value + self.floors[label])

    def judge(self, point: Point) -> None:
        """Go to a point. Prove what its pass can, and precondition the other labels from there."""
        self.iterate, self.gradient, self.moments = (
            point.parameters,
            point.gradient,
            point.moments(),
        )
        self.values = self.objective.values(point.curvature.losses, self.iterate)  # type: ignore[attr-defined]
        if not self.objective.source.in_float32:
            self.bounds = np.array([*map(self._bound, range(len(self.values)))])
            self.gaps = np.minimum(self.gaps, self.bounds)
        self.is_moving = self.is_open & ~self.is_blocked
        if not self.is_moving.any():
            return
        if not self.has_covariance:
            self.preconditioner = CentredDiagonal(point, moments=self.moments)
        elif self.preconditioner:
            self.preconditioner.follow(self.moments)
        else:
            self.preconditioner = SharedCovariance(point, self.moments)
        for history, gradient in zip(self.histories, _by_label(self.gradient), strict=True):
            history.turn_to(gradient)

    def _solved(self, labels: np.ndarray, vectors: list[np.ndarray]) -> np.ndarray:
        """Precondition a vector of each of some labels, all in one solve."""
        table = np.zeros_like(self.gradient)
        table[:, labels] = np.hstack(vectors)
        return _by_label(self.preconditioner.solve(table)[:, labels])

    def _directions(self, labels: np.ndarray) -> np.ndarray:
        histories = [self.histories[label] for label in labels]
        has_pairs = [bool(history.count) for history in histories]
        if any(history.needs_scale for history in histories):
            scaled = [self.histories[label] for label in labels[has_pairs]]
            changes = self._solved(labels[has_pairs], [each.newest_change for each in scaled])
            for history, solved in zip(scaled, changes, strict=True):
                history.rescale(solved, 1)
        gradients = _by_label(self.gradient[:, labels])
        solved = self._solved(labels, [*map(History.unexplained, histories, gradients)])
        return np.hstack([each.completed(x, 1) for each, x in zip(histories, solved, strict=True)])

    def propose(self) -> Proposal:
        objective, labels = self.objective, np.flatnonzero(self.is_moving)
        self.step = step = np.zeros_like(self.gradient)
        step[:, labels] = self._directions(labels)
        decrements, sizes = -np.einsum("jk,jk->k", self.gradient, step), self.values + self.floors
        self.gaps[labels] = np.minimum(abs(decrements) / 2 / sizes, self.bounds)[labels]
        if self.has_covariance and objective.fit_intercept and not self.iterate[:-1].any():
            absent, present = objective.totals.T
            step[-1] -= intercept_shifts(step, self.gradient[:-1], 1 / present - 1 / absent)
            step *= DISCRIMINANT_LENGTH
        for label in labels[self.gaps[labels] <= self.goals.gap]:
            self.is_moving[label] = self._bound(label) > EXPECTED * self.goals.bound
        if objective.penalty.is_bounded:
            ends = self.iterate + step
            self.is_blocked |= (objective.penalty.projected(ends) != ends).any(axis=0)
        self.is_moving &= ~self.is_blocked & np.isfinite(decrements)
        decrement = decrements[self.is_moving].sum()
        size = sizes[self.is_moving].sum() or 1
        return Proposal(self.value(), size, decrement, may_end=not self.is_moving.any())

    def decrease_at(self, length: float) -> float:
        objective, is_moving = self.objective, self.is_moving
        trial = np.ascontiguousarray(self.iterate[:, is_moving] + length * self.step[:, is_moving])
        losses, _, gradient = objective.source.losses(trial, is_moving)
        self.trial = trial, objective.with_ridge(gradient, trial), objective.values(losses, trial)
        decreases = self.values[is_moving] - self.trial[2]
        # Where the values cannot tell, the slopes at both ends can.
        ends = self.gradient[:, is_moving] + self.trial[1]
        by_slopes = -length / 2 * np.einsum("jk,jk->k", ends, self.step[:, is_moving])
        noise = FLOAT32_NOISE if objective.source.in_float32 else VALUE_NOISE
        return float(np.where(abs(decreases) < noise * self.trial[2], by_slopes, decreases).sum())

    def accept(self, length: float, decrease: float) -> None:
        (iterate, gradient, values), labels = self.trial, np.flatnonzero(self.is_moving)
        ends = self.iterate[:, labels], iterate, self.gradient[:, labels], gradient
        for label, *own in zip(labels, *map(_by_label, ends), strict=True):
            self.histories[label].add(own[:2], own[2:])
        self.iterate = self.iterate.copy()  # the judged point still holds the old
        self.iterate[:, labels], self.gradient[:, labels] = iterate, gradient
        self.values[labels], self.bounds[labels] = values, np.inf
        self.n_iter[labels] += 1

    def result(self, label: int) -> tuple[Solution, Diagonal]:
        """Return where a label was last judged, and its curvature there."""
        own, bound = slice(label, label + 1), float(self.bounds[label])
        solution = Solution(
            self.iterate[:, own].copy(),
            int(self.n_iter[label]),
            min(float(self.gaps[label]), bound),
            bound,
            "max_iter" if self.is_open[label] else "converged",
            float(self.values[label]),
            float(self.floors[label]),
        )
        moments = Moments(*(each[..., own] for each in self.moments))
        return solution, Diagonal.of(moments, float(moments.totals[0]))


def minimise_labels(
    objective: LabelsObjective,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None,
    dtype: np.dtype,
) -> Iterator[tuple[Solution, Diagonal]]:
    """Return each label's `result`, in `dtype`'s digits. One that is open must go on alone."""
    goals, source = Goals.of(objective, target_gap), objective.source
    objective.log(f"method: {len(objective.totals)} labels in step, to share each pass")
    limits = goals.gap, max_iter, observer
    start, n_iter, is_stopped, *_ = after_dual_ascent(objective, start, *limits, can_prove=False)
    steps = _LabelSteps(objective, goals, n_iter)
    suits_float32 = steps.has_covariance and goals.gap >= SINGLE_GAP and not source.costs.is_sparse
    for number, most in enumerate([*ROUNDS, 0]):
        n_steps = 0 if is_stopped else min(most, max_iter - steps.loop.n_steps)
        source.in_float32 = suits_float32 and number < 2 and n_steps > 0
        start = None if start is None else start.astype(dtype).astype(float)
        steps.judge(objective.first_point(start))
        if n_steps and steps.is_moving.any():
            is_stopped = steps.run(steps.loop.n_steps + n_steps, observer) == "stopped"
        elif not source.in_float32:
            break
        start = steps.iterate
    return map(steps.result, range(len(objective.totals)))
