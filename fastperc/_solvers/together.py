"""Minimise the objectives of several labels in step, so that they share each pass.

Each has its own L-BFGS pairs, step length and proof, and drops out when it is done. Arrays have a
last axis of labels. docs/solver.md derives the bound.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from .._algebra.vectors import Algebra
from .._sums.labels import SharedLabels
from .._sums.quadratics import Diagonal
from .._sums.shard import Moments
from .discriminant import FIRST_LENGTH
from .lbfgs import DEAR_RESCALING
from .minimise import Observer, Solution
from .objective import ROUGH_NOISE, VALUE_NOISE, Objective, Point
from .penalty import Penalty
from .plan import ROWS_PER_FEATURE, Plan, shared_rounds, suits_covariance
from .preconditioners.diagonal import CentredDiagonal
from .preconditioners.shared import SharedCovariance
from .proof import slope_errors
from .stopping import Stopping

PAIRS = 4, 20  # on wide, sparse rows; and under a covariance, where they cost far less than a pass
FORETOLD = 0.5  # of the allowance, since the proof will have newer means
_dots = partial(np.einsum, "jk,jk->k")


class Together(Objective):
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
        self.totals, self.chance_values = totals, totals.sum(axis=1) * math.log(2)
        self.chance_value = float(self.chance_values.sum())

    def prior_intercept(self) -> np.ndarray:
        return np.diff(np.log(self.totals))[:, 0] * self.fit_intercept

    def values(self, losses: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        """Add each label's penalty to its loss."""
        return losses + _dots(parameters[:-1], self.penalty.ridges * parameters[:-1]) / 2

    def gaps(self, gradient: np.ndarray, moments: Moments, errors: Any = 0) -> np.ndarray:
        """Return each one's duality gap after Newton's step on its intercept alone."""
        totals, means, _ = moments
        slopes = abs(gradient[:-1] - means * gradient[-1]) + errors
        gaps = gradient[-1] ** 2 / totals + _dots(slopes, slopes / self.penalty.ridges) / 2
        return np.where(abs(gradient[-1]) <= totals, gaps, np.inf)


class _Descent:
    """Where each label is, and the pairs of its latest steps."""

    parameters: np.ndarray
    values: np.ndarray
    gradient: np.ndarray
    moments: Moments

    def __init__(self, objective: Together, stopping: Stopping, n_iter: int) -> None:
        self.objective, self.stopping, count = objective, stopping, len(objective.totals)
        self.has_covariance = suits_covariance(objective.costs)
        self.floors = objective.chance_values * (stopping.floor / objective.chance_value)
        self.pairs: deque[tuple] = deque(maxlen=PAIRS[self.has_covariance])
        self.n_iter, self.scales = np.full(count, n_iter), np.ones(count)
        self.gaps, self.bounds = np.full((2, count), np.inf)
        self.preconditioner: Any = None

    @property
    def is_open(self) -> np.ndarray:
        return ~((self.gaps <= self.stopping.goal) & (self.bounds <= self.stopping.allowed))

    def judge(self, point: Point) -> None:
        """Go to a point. Prove what its pass can, and precondition the other labels from there."""
        objective, curvature = self.objective, point.curvature
        self.parameters = point.parameters
        self.gradient = point.gradient
        self.moments = point.moments()
        self.values = objective.values(curvature.losses, self.parameters)  # type: ignore[attr-defined]
        if not objective.source.is_rough:
            gaps = objective.gaps(self.gradient, self.moments, slope_errors(self.moments))
            self.bounds = gaps / (self.values + self.floors)
            self.gaps = np.minimum(self.gaps, self.bounds)
        if not self.is_open.any():
            return
        if not self.has_covariance:
            self.preconditioner = CentredDiagonal(point, moments=self.moments)
        elif self.preconditioner:
            self.preconditioner.follow(self.moments)
        else:
            budget = ROWS_PER_FEATURE * len(self.parameters)
            self.preconditioner = SharedCovariance(point, budget, self.moments)
        self._direction(self.gaps > self.stopping.goal)

    def _direction(self, mask: np.ndarray) -> np.ndarray:
        """Run the two-loop recursion (Nocedal, 1980), and estimate the gaps of a mask."""
        solve, rest, shares = self.preconditioner.solve, self.gradient.copy(), []
        if self.pairs and (
            self.n_iter.max() % DEAR_RESCALING == 1 or len(self.pairs) < DEAR_RESCALING
        ):
            _, change, inverse = self.pairs[-1]
            stretch = inverse * _dots(change, solve(change))
            self.scales = np.where(stretch > 0, 1 / stretch, self.scales)
        for step, change, inverse in reversed(self.pairs):
            shares.append(inverse * _dots(step, rest))
            rest -= shares[-1] * change
        direction = solve(rest) * self.scales
        for step, change, inverse in self.pairs:
            direction += (shares.pop() - inverse * _dots(change, direction)) * step
        gaps = abs(_dots(self.gradient, direction)) / 2 / (self.values + self.floors)
        self.gaps[mask] = gaps[mask]
        return np.negative(direction, out=direction)

    def _discriminant(self, step: np.ndarray) -> np.ndarray:
        """Turn Newton's first step into the linear discriminant, as `discriminant_start` does."""
        absent, present = self.objective.totals.T
        step[-1] += _dots(step[:-1], self.gradient[:-1]) * (1 / present - 1 / absent) / 2
        return FIRST_LENGTH * step

    def _try(self, step: np.ndarray, is_moving: np.ndarray) -> np.ndarray:
        """Make one pass, and return a mask of the labels that have taken their steps."""
        objective, trial = self.objective, self.parameters + step
        values, gradient = self.values.copy(), self.gradient.copy()
        moving = np.ascontiguousarray(trial[:, is_moving])
        losses, slopes = objective.source.losses(moving, is_moving)
        values[is_moving] = objective.values(losses, moving)
        gradient[:, is_moving] = objective.with_ridge(slopes, moving)
        # A step that went too far still shows the curvature, so its pair is kept.
        curvatures = _dots(step, change := gradient - self.gradient)
        self.pairs.append((step, change, np.where(curvatures > 0, 1 / curvatures, 0)))
        noise = ROUGH_NOISE if objective.source.is_rough else VALUE_NOISE
        is_lower = values <= self.values * (1 + noise)
        self.parameters = np.where(is_lower, trial, self.parameters)
        self.gradient = np.where(is_lower, gradient, self.gradient)
        self.values = np.where(is_lower, values, self.values)
        return is_lower

    def descend(self, most: int, observe: Callable[[], bool]) -> bool:
        """Step each open label until its proof is foretold. Say whether the observer stopped it."""
        objective, stopping, is_moving = self.objective, self.stopping, self.is_open
        step, lengths = self._direction(is_moving), np.ones(len(is_moving))
        if self.has_covariance and objective.fit_intercept and not self.parameters[:-1].any():
            step = self._discriminant(step)
        for _ in range(most):
            if not (is_moving.any() and np.isfinite(step).all()):
                break
            lengths = np.where(self._try(step * (lengths * is_moving), is_moving), 1, lengths / 2)
            self.n_iter += is_moving
            step, sizes = self._direction(is_moving), self.values + self.floors
            is_far = (
                objective.gaps(self.gradient, self.moments) > FORETOLD * stopping.allowed * sizes
            )
            is_moving &= is_far | (self.gaps > stopping.goal)
            if observe():
                return True
        return False

    def result(self, label: int) -> tuple[Solution, Diagonal]:
        """Return where a label was last judged, and its curvature there."""
        own, bound = slice(label, label + 1), float(self.bounds[label])
        solution = Solution(
            self.parameters[:, own].copy(),
            int(self.n_iter[label]),
            min(float(self.gaps[label]), bound),
            bound,
            "max_iter" if self.is_open[label] else "converged",
            float(self.values[label]),
            float(self.floors[label]),
        )
        moments = Moments(*(each[..., own] for each in self.moments))
        return solution, Diagonal.of(moments, float(moments.totals[0]))


def minimise_together(
    objective: Together,
    start: np.ndarray | None,
    target_gap: float,
    max_iter: int,
    observer: Observer | None,
    dtype: np.dtype,
) -> Iterator[tuple[Solution, Diagonal]]:
    """Return each label's `result`, in `dtype`'s digits. One that is open must go on alone."""
    stopping, source, n_iter = Stopping(objective, target_gap, False), objective.source, 0
    (objective.log or str)(f"method: {len(objective.totals)} labels in step, to share each pass")
    for latest, gap in islice(Plan(objective, stopping).dual_rounds(start), max_iter):
        start, n_iter = latest, n_iter + 1
        if observer and observer(n_iter, gap, start.view, partial(objective.value, start)):
            max_iter = n_iter
            break
    state = _Descent(objective, stopping, n_iter)

    def observe() -> bool:
        so_far = int(state.n_iter.max()), state.gaps.max(), state.parameters.view, state.values.sum
        return bool(observer and observer(*so_far))

    for most, is_rough in shared_rounds(objective.costs, stopping.goal):
        n_left = max_iter - int(state.n_iter.max())
        source.is_rough, most = is_rough and n_left > 0, min(most, n_left)
        start = None if start is None else start.astype(dtype).astype(float)
        state.judge(objective.first_point(start))
        if not (most and state.is_open.any()):
            break
        if state.descend(most, observe):
            max_iter = int(state.n_iter.max())
        start = state.parameters
    return map(state.result, range(len(objective.totals)))
