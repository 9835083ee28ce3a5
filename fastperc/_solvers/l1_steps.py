"""Two ways to propose a step when the objective has an L1 term."""

import math
from collections import deque
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._algebra.lasso import solve_lasso
from .._runtime.dispatch import kernels
from .objective import Objective, OutOfRangeError, Point
from .preconditioners import ClassBlocks, FullHessian

NEAR = 0.7  # a zero coefficient whose slope is under this share of the penalty stays zero
ROWS_PER_FEATURE = 40  # Newton's method has no history to correct a sample's noise
DAMPING = 1e-12  # share of the diagonal, so that a flat direction gives a finite step
CAUTION_UNTIL = 1e-6  # this share of the objective is left to gain
PAIRS = 8
BOLDEST = 10  # a step may double a coefficient, and add this much to the penalty besides


class Proposal(NamedTuple):
    """A path of parameters to try."""

    at: Callable[[float], np.ndarray]  # from a length between 0 and 1
    decrement: float  # twice the fall that the model predicts
    is_exact: bool


class ProximalNewton:
    """Steps to the minimum of the objective's quadratic model plus the L1 term."""

    def __init__(self, objective: Objective, l1: float) -> None:
        self.objective, self.l1 = objective, l1
        self.budget = ROWS_PER_FEATURE * (objective.n_features + 1)
        self.last_decrement = math.inf
        # A confident class has no curvature to hold its step back. After an overshoot, each entry
        # is therefore given this share of the most that it has had (Levenberg and Marquardt).
        self.caution = 0.0
        self.most_curvature = np.zeros((objective.n_outputs, objective.n_features + 1))
        objective.expect_grams()

    @staticmethod
    def cost(objective: Objective) -> float:
        """Estimate the cost of one step; it is infinite if the Hessian would not fit."""
        kind = ClassBlocks if objective.n_outputs == 1 else FullHessian
        return 2 * kind.cost(objective, ROWS_PER_FEATURE * (objective.n_features + 1), False)

    def accepted(self, length: float) -> None:
        """Take note of how much of the last step was taken."""
        if length < 0.2:
            self._grow_budget()
            self.caution = max(self.caution, 1e-6) / math.sqrt(length)
        elif length == 1:
            self.caution /= 4

    def _grow_budget(self) -> None:
        self.budget = min(2 * self.budget, self.objective.n_rows)

    def propose(self, point: Point) -> Proposal:
        """Return the next step."""
        objective, size = self.objective, self.objective.n_features + 1
        # One row per output, with the intercept moved to the centre.
        gradient = kernels.centre_gradient(point.gradient, objective.centre, size)
        start = point.parameters.T.copy()
        moving = (start != 0) | (abs(gradient) > NEAR * self.l1)
        moving[:, -1] = objective.fit_intercept
        if objective.n_outputs > 1:
            moving[-1, -1] = False  # the softmax ignores the intercepts' sum
        if not moving.any():
            return Proposal(lambda _: point.parameters, 0.0, True)
        penalties = np.full(start.shape, self.l1)
        penalties[:, -1] = start[:, -1] = 0
        gradient, start, penalties = gradient[moving], start[moving], penalties[moving]
        hessian = self._hessian(point, moving)
        if hessian.diagonal().min() == 0:  # the sample missed a column
            self.budget = objective.n_rows
            hessian = self._hessian(point, moving)
        if not np.isfinite(hessian.diagonal()).all():
            raise OutOfRangeError
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal += DAMPING * diagonal + objective.ridge * (penalties > 0) + 1e-300
        self.most_curvature[moving] = np.maximum(self.most_curvature[moving], diagonal)
        if self.last_decrement < CAUTION_UNTIL * point.value:
            self.caution = 0
        diagonal += self.caution * self.most_curvature[moving]
        # Far from the optimum, the model is too rough to be worth solving well.
        enough = 1e-2 if self.last_decrement > 1e-4 * point.value else 1e-4
        end = solve_lasso(hessian, gradient, start, penalties, enough)
        change = np.zeros(moving.shape)
        change[moving] = end - start
        change[:, -1] -= np.einsum("kj,j->k", change[:, :-1], objective.centre)
        decrement = -float(np.sum(gradient * (end - start) + penalties * (abs(end) - abs(start))))
        is_exact = self.budget >= objective.n_rows and not self.caution
        if self.last_decrement / 8 < decrement < 1e-3 * point.value:  # slow, so near the end
            self._grow_budget()
        self.last_decrement = decrement
        direction = change.T.copy()
        if self.caution and decrement < CAUTION_UNTIL * point.value:
            return self.propose(point)  # a cautious step understates the gap
        return Proposal(lambda length: point.parameters + length * direction, decrement, is_exact)

    def _hessian(self, point: Point, moving: np.ndarray) -> np.ndarray:
        """Return the loss's Hessian in the chosen entries, which are grouped by output."""
        n_outputs, size = moving.shape
        grams = self.objective.grams(point, self.budget, coupled=True, single=False)
        chosen = [np.flatnonzero(row) for row in moving]
        ends = np.cumsum([len(entries) for entries in chosen])
        spans = [slice(end - len(entries), end) for end, entries in zip(ends, chosen, strict=True)]
        hessian = np.zeros((ends[-1], ends[-1]))
        is_upper = np.tri(size, dtype=bool).T
        pairs = combinations(range(n_outputs), 2) if n_outputs > 1 else [(0, 0)]
        for (a, b), padded in zip(pairs, grams, strict=True):
            gram = np.where(is_upper, padded[:, :size], padded[:, :size].T)
            for k in {a, b}:
                hessian[spans[k], spans[k]] += gram[chosen[k]][:, chosen[k]]
            if a != b:
                hessian[spans[a], spans[b]] = -gram[chosen[a]][:, chosen[b]]
                hessian[spans[b], spans[a]] = hessian[spans[a], spans[b]].T
        return hessian


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return kernels.dots(a, b, 0, b.size).item()


class OrthantLBFGS:
    """L-BFGS on the coefficients that may move, none of which may cross zero.

    This is Andrew and Gao's OWL-QN (2007), over a centred diagonal, and with each pair cut down
    to those coefficients. It needs no Hessian, so it suits thousands of them.
    """

    def __init__(self, objective: Objective, l1: float) -> None:
        self.objective, self.l1 = objective, l1
        self.pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=PAIRS)
        self.last: Point | None = None

    def precondition(self, totals: np.ndarray, means: np.ndarray, diagonal: np.ndarray) -> None:
        """Take new statistics of the columns."""
        self.means, self.inverses = means, 1 / np.vstack([diagonal, totals]).ravel()

    def accepted(self, length: float) -> None:
        """Do nothing: the next pair will tell."""

    def _centred(self, gradient: np.ndarray) -> np.ndarray:
        return np.vstack([gradient[:-1] - self.means * gradient[-1], gradient[-1]])

    def propose(self, point: Point) -> Proposal:
        """Return the next step."""
        parameters, n_outputs = point.parameters, self.objective.n_outputs
        if self.last is not None and self.last is not point:
            self.pairs.append(
                (parameters - self.last.parameters, point.gradient - self.last.gradient)
            )
        self.last = point
        slopes, values = self._centred(point.gradient).ravel(), parameters.ravel()
        is_free = (values != 0) | (abs(slopes) > self.l1)
        is_free[-n_outputs:] = True
        free = np.flatnonzero(is_free)
        features, outputs = free[:-n_outputs], free[:-n_outputs] % n_outputs
        means, inverses = self.means.ravel()[features], self.inverses[free]
        values, slopes = values[free], slopes[free]
        signs = np.sign(np.where(values != 0, values, -slopes))
        signs[-n_outputs:] = 0
        slopes += self.l1 * signs
        # A column whose rows are all confident has no curvature to hold its step back.
        longest = (abs(values) + BOLDEST / self.l1)[:-n_outputs]
        np.minimum(
            inverses[:-n_outputs], longest / abs(slopes[:-n_outputs]), out=inverses[:-n_outputs]
        )

        def shift(step: np.ndarray) -> np.ndarray:
            """Return how far a step in the coefficients moves the mean row's scores."""
            return np.bincount(outputs, means * step[:-n_outputs], n_outputs)

        step, scale, used = -slopes, None, []
        for moved, turned in reversed(self.pairs):
            s, y = moved.ravel()[free], turned.ravel()[free]
            s[-n_outputs:] += shift(s)
            y[:-n_outputs] -= means * y[-n_outputs:][outputs]
            curvature, stretch = _dot(s, y), _dot(y, inverses * y)
            if curvature > 1e-3 * math.sqrt(stretch * _dot(s, s / inverses)):
                scale = scale or curvature / stretch
                used.append((s, y, curvature, _dot(s, step) / curvature))
                step -= used[-1][-1] * y
        step *= (scale or 0.5) * inverses
        for s, y, curvature, share in reversed(used):
            step += (share - _dot(y, step) / curvature) * s
        step[(values == 0) & (step * signs < 0)] = 0
        step[-n_outputs:] *= self.objective.fit_intercept

        def at(length: float) -> np.ndarray:
            change = np.where((values + length * step) * signs < 0, -values, length * step)
            change[-n_outputs:] -= shift(change)
            trial = parameters.copy()
            trial.ravel()[free] += change
            return trial

        return Proposal(at, -_dot(slopes, step), False)
