"""A start under a ridge: dual coordinate ascent, on sparse rows or on dense ones of many classes.

It steps on one row at a time, so columns that share their rows, as hashed crosses do, cannot slow
it. Its iterates do not always lower the objective, so it runs before the line search is used. If
its own duality gap meets the goal, the loop has nothing left to do.
"""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from .._sums.duals import Duals
from .objective import VALUE_NOISE, Objective, Point
from .plan import SINGLE_GAP
from .proof import duality_gap

SLOWEST_RATE, WINDOW = 0.15, 6  # the log of the gap's fall per sweep, over so many sweeps
IMBALANCE_COST = 0.05  # of the stiffness, per squared imbalance; 0.005 to 0.1 on real data
LEAST_MOMENTUM = 0.15  # less would cost more than it saves
MARGIN = 0.7  # of the goal, which the estimate must reach, since a proof costs two sweeps
ROUNDED_INTERCEPT = 100  # up to which its rounding to float32 moves no score by 1e-5


def dual_ridges(objective: Objective) -> np.ndarray:
    """Return each column's ridge. One that has none is held to an anchor by the usual one."""
    ridges = np.ravel(objective.penalty.ridges)
    return np.where(ridges, ridges, np.ravel(objective.penalty.usual_ridges))


class Proof(NamedTuple):
    """A bound on a point's relative distance from the optimum."""

    point: Point  # whose gradient is the dual point's
    bound: float


class DualAscent:
    """`stiffness` is that which the duals give for `dual_ridges`."""

    proof: Proof | None = None  # that the goal is met

    def __init__(self, objective: Objective, duals: Duals, stiffness: float) -> None:
        self.objective, self.duals, self.stiffness = objective, duals, stiffness
        penalty, width = objective.penalty, objective.costs.n_features
        scales, limits, self.gain = np.empty(width + 1), None, self._intercept_gain()
        scales[:-1], scales[-1] = dual_ridges(objective) ** -0.5, math.sqrt(self.gain)
        if not penalty.is_smooth:
            limits = np.empty((3, width + 1))
            limits[:, :-1], limits[:, -1] = penalty.terms().T[1:], (0, -np.inf, np.inf)
        duals.begin(scales, limits)
        is_loose = np.broadcast_to(np.ravel(penalty.ridges) == 0, width)
        self.anchored = np.append(np.flatnonzero(is_loose), width)
        if objective.fit_intercept:
            duals.move_anchors(self.anchored[-1:], objective.prior_intercept() / scales[-1])
        self.anchors = duals.state.coefficients[self.anchored]

    def _intercept_gain(self) -> float:
        """Return one over the ridge that holds it to its anchor.

        More shortens every step, but with less than the smallest class's, that one would lag.
        """
        objective = self.objective
        most = (1 + self.stiffness) * len(self.duals.rows) / objective.total_weight
        least = 1 / objective.source.weighing.totals.min()
        return min(max(least, self.duals.intercept_share * most), most) * objective.fit_intercept

    def _move_anchors(self) -> float:
        """Take a step of the method of multipliers. Estimate what the imbalance adds to the gap."""
        now = self.duals.state.coefficients[self.anchored]
        moves, self.anchors = now - self.anchors, now
        self.duals.move_anchors(self.anchored, moves)
        squares = float(np.sum(np.square(moves[-1], dtype=float)))
        return IMBALANCE_COST * self.stiffness * squares / (self.gain or 1)

    def _gaps(self) -> Iterator[float]:
        """Yield an estimate of the gap after each round, until that falls too slowly."""
        duals, last, imbalance, momentum = self.duals, math.inf, 0.0, 0.0
        mark, marked_sweeps = math.inf, 0.0
        for number in count(1):
            if not math.isfinite(gap := duals.ascend()):
                return
            rate, last = min(1.0, gap / last) if 0 < last < math.inf else 1.0, gap
            yield gap * rate**duals.lag + imbalance * rate
            if (n_sweeps := duals.n_sweeps - marked_sweeps) >= WINDOW or number == 1:
                if gap > mark * math.exp(-SLOWEST_RATE * n_sweeps):
                    return
                mark, marked_sweeps = gap, duals.n_sweeps
            imbalance = self._move_anchors()
            if rate == 1:
                momentum = 0
            elif number == duals.steady_round:
                momentum = _momentum(rate)
            if momentum >= LEAST_MOMENTUM:
                duals.extrapolate(momentum)

    def rounds(self, goal: float, can_prove: bool) -> Iterator[float]:
        """Yield the estimated relative gap after each, until the goal is met or out of reach."""
        can_prove &= goal >= SINGLE_GAP and not self.objective.penalty.has_unpenalised
        wanted = MARGIN * max(goal, SINGLE_GAP)
        value, proven = self.objective.chance_value, math.inf
        for gap in self._gaps():
            if gap <= wanted * value:
                value = min(value, self.duals.value())
            yield gap / value if value else math.inf
            if gap > wanted * value:
                continue
            if not can_prove:
                return
            if (proof := self._prove()).bound <= goal:
                self.proof = proof
            if not goal < proof.bound < proven / 2:
                return
            wanted, proven = MARGIN * goal * gap / value / proof.bound, proof.bound

    def parameters(self) -> np.ndarray:
        """Return those that the duals imply, in float32's digits where that loses nothing."""
        parameters = self.duals.parameters()
        if len(self.objective.source.weighing.totals) > 2:  # classes, whose sum is free
            parameters[-1] -= parameters[-1].mean()
        if abs(parameters[-1]).max() < ROUNDED_INTERCEPT:
            parameters = parameters.astype(np.float32).astype(float)
        return self.objective.penalty.projected(parameters)

    def _prove(self) -> Proof:
        """Make one pass, for the value at the parameters and the gradient at the dual point."""
        objective, parameters, dual = self.objective, self.parameters(), self.duals.dual_point()
        source = objective.source.pruning(in_float32=False) or objective.source
        loss, gradient, curvature = source.evaluate_beside(parameters, dual)
        # Fenchel's gap, whose three terms are each about as large as the objective.
        divergence = loss + dual.conjugate - objective.algebra.dot(gradient, parameters)
        point = objective.point_of(parameters, loss, gradient, curvature)
        divergence = max(divergence, 0) + VALUE_NOISE * point.value
        return Proof(point, duality_gap(point, point.gradient, divergence) / point.value)


def _momentum(rate: float) -> float:
    """Return Nesterov's, for rounds that each leave this share of the gap."""
    root = math.sqrt(1 - math.sqrt(rate))
    return (1 - root) / (1 + root)
