"""Full-batch gradient descent: an epoch is one pass of the fused kernel and one step."""

import math

import numpy as np

from .._algebra.vectors import Algebra
from .._runtime.parallel import Workers
from .._solvers.free_set import FreeSet
from .._solvers.objective import Objective, Point
from .._solvers.penalty import Penalty
from .._solvers.preconditioners.diagonal import CentredDiagonal
from .._sums.curvature import OutOfRangeError
from .._sums.response import CROSS_ENTROPY, SQUARED_ERROR, Response
from .._sums.shard import Shard
from .._sums.source import InMemory
from .epochs import DivergedError, Walk
from .learner import Clock, Learner, Weights
from .rule import LINEAR
from .training import Stopping, Training


def _weights(parameters: np.ndarray) -> Weights:
    return parameters[:-1].T.copy(), parameters[-1].copy()


class FullBatch(Training):
    """A fit with batch_size=None."""

    def __init__(self, start: Learner, walk: Walk, stopping: Stopping, workers: Workers) -> None:
        super().__init__(start, walk, stopping, workers)
        # It takes its own steps, on parameters that have the intercepts last.
        self.latest, self.average = (
            np.vstack([x[0].T, x[1]]) for x in (start.latest(), start.model())
        )
        self.n_steps, self.average_weight = start.clock[[Clock.STEPS, Clock.AVERAGE_WEIGHT]]
        rule, weights = start.rule, np.zeros(walk.matrix.n_rows)
        weights[slice(None) if walk.rows is None else walk.rows] = 1
        weights *= 1 if walk.weights is None else walk.weights
        weights /= weights.sum()
        if rule.kind == LINEAR:
            response = Response(SQUARED_ERROR, walk.targets, weights, 1)
        else:
            response = Response(CROSS_ENTROPY, walk.targets, weights, self.shape[0])
        source, fit_intercept = InMemory(Shard(walk.matrix, response, workers)), rule.intercept_rate
        self.objective = Objective(source, Penalty(rule.l2), bool(fit_intercept), Algebra(workers))
        self.previous: tuple[Point, np.ndarray] | None = None
        self.rate, self.growth = 0.0, 1.0

    def run_epoch(self) -> None:
        rate, weight = self.rule.at(self.n_steps + 1)
        if rate * self.rule.l2 > 2:  # the shrink would grow the weights
            raise DivergedError
        with np.errstate(all="ignore"):
            point = self.objective.evaluate(np.ascontiguousarray(self.latest))
            step = -rate * point.gradient if rate else self._automatic_step(point)
        if not (math.isfinite(point.value) and np.isfinite(step).all()):
            raise DivergedError
        self.losses[0] = point.value
        self.latest, self.n_steps = self.latest + step, self.n_steps + 1
        self.average_weight += weight
        share = weight / self.average_weight if self.average_weight else 1
        self.average += share * (self.latest - self.average)

    def model(self) -> Weights:
        return _weights(self.average if self.average_weight else self.latest)

    def learner(self) -> Learner:
        last = Learner(self.rule._replace(rate=1), self.layout)  # it has no automatic rates to keep
        last.clock[Clock.STEPS] = self.n_steps
        last.set_latest(*_weights(self.latest))
        if self.rule.averages:
            last.set_average(*self.model(), self.average_weight)
        return last

    def _automatic_step(self, point: Point) -> np.ndarray:
        """Step in standardised columns, at the rate of Malitsky and Mishchenko (2020).

        That rate follows the curvature along the last step, and converges with no line search.
        """
        if self.previous is None:
            origin = (
                self.objective.evaluate(np.zeros_like(point.parameters))
                if point.parameters.any()
                else point
            )
            try:
                self.diagonal = CentredDiagonal(origin)
            except OutOfRangeError:
                raise DivergedError from None
            self.rate = 0.25 / len(point.gradient)  # safe even if all the columns are alike
        direction = FreeSet(point).projected(self.diagonal.solve(point.gradient))
        if self.previous is not None:
            (last, last_direction), dot = self.previous, self.objective.algebra.dot
            moved = self.rate**2 * dot(last.gradient, last_direction)
            turned = dot(point.gradient - last.gradient, direction - last_direction)
            if moved > 0 and turned > 0:
                self.growth = min(
                    math.sqrt(1 + self.growth), math.sqrt(moved / turned) / 2 / self.rate
                )
                self.rate *= self.growth
        self.previous = point, direction
        return -self.rate * direction
