"""L-BFGS on the coefficients that may move, none of which may cross zero or a bound.

This is Andrew and Gao's OWL-QN (2007), over a centred diagonal, and with each pair cut down
to those coefficients. It needs no Hessian, so it suits thousands of them.
"""

import math
from collections import deque

import numpy as np

from .._algebra.lasso import NO_LIMITS, Limits
from .._algebra.lbfgs import History
from .._sums.shard import Moments
from .objective import Point
from .stepper import Proposal, Step

PAIRS = 8
BOLDEST = 10  # a step may double a coefficient, and add this much to the penalty besides


class OrthantLBFGS:
    """A method for `WorkingSet`, where the Hessian is not affordable."""

    def __init__(self) -> None:
        self.pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=PAIRS)

    def precondition(self, moments: Moments) -> None:
        """Take new statistics of the columns."""
        self.means = moments.means
        self.inverses = 1 / np.vstack([moments.scatters, moments.totals]).ravel()

    def accepted(self, step: Step) -> None:
        old, new = self.last, step.point
        self.pairs.append((new.parameters - old.parameters, new.gradient - old.gradient))

    def propose(self, point: Point) -> Proposal:
        self.last, parameters, gradient = point, point.parameters, point.gradient
        penalty, dot, count = point.objective.penalty, point.objective.algebra.dot, len(gradient[0])
        slopes = np.vstack([gradient[:-1] - self.means * gradient[-1], gradient[-1]])
        n_rows = point.objective.costs.n_rows
        is_free = penalty.free_entries(parameters[:-1], slopes[:-1], 1, n_rows)
        free, slopes = np.flatnonzero(np.append(is_free, [True] * count)), slopes.ravel()
        features, outputs = free[:-count], free[:-count] % count
        means, inverses = self.means.ravel()[features], self.inverses[free]
        values, slopes = parameters.ravel()[free], slopes[free]
        limits = Limits._make(
            np.append(np.broadcast_to(each, is_free.shape)[is_free], [for_intercepts] * count)
            for each, for_intercepts in zip(penalty.limits, NO_LIMITS, strict=True)
        )
        signs = np.sign(np.where(values != 0, values, -slopes))
        slopes += limits.kinks * signs
        lowest, highest = limits.face(signs)
        # A column whose rows are all confident has no curvature to hold its step back.
        longest = (abs(values) + BOLDEST / limits.kinks)[:-count]
        np.minimum(inverses[:-count], longest / abs(slopes[:-count]), out=inverses[:-count])

        def shift(step: np.ndarray) -> np.ndarray:
            """Return how far a step in the coefficients moves the mean row's scores."""
            return np.bincount(outputs, means * step[:-count], count)

        # A history wants gradients, not their changes, so make up some that end at `slopes`.
        usable, later = [], slopes
        for moved, turned in reversed(self.pairs):
            s, y = moved.ravel()[free], turned.ravel()[free]
            s[-count:] += shift(s)
            y[:-count] -= means * y[-count:][outputs]
            if dot(s, y) > 1e-3 * math.sqrt(dot(y, inverses * y) * dot(s, s / inverses)):
                usable.append((s, later - y, later))
                later = usable[-1][1]
        history = History(point.objective.algebra, free.shape, PAIRS)
        for s, old, new in reversed(usable):
            history.add(s, 1.0, dot(s, old), old, new)
        step = history.direction(slopes, inverses.__mul__, 0.5)
        step[values == np.where(step < 0, lowest, highest)] = 0
        step[-count:] *= point.objective.fit_intercept

        def at(length: float) -> np.ndarray:
            moved = (values + length * step).clip(lowest, highest)
            moved[-count:] -= shift(moved - values)
            trial = parameters.copy()
            trial.ravel()[free] = moved
            return trial

        return Proposal(point, at, -dot(slopes, step), point)
