"""Full-batch gradient descent: an epoch is one pass of the fused kernel and one step."""

import math

import numpy as np

from .._algebra.vectors import Algebra
from .._runtime.dispatch import kernels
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
from .learner import Clock, Learner
from .training import Stopping, Training


class FullBatch(Training):
    """A fit with batch_size=None."""

    def __init__(
        self, rule: kernels.Rule, start: Learner, walk: Walk, stopping: Stopping, workers: Workers
    ) -> None:
        # It takes its own steps, so the learner needs no lazy state.
        super().__init__(rule, start.restarted(), walk, stopping, workers)
        weights = np.zeros(walk.matrix.n_rows)
        weights[walk.order] = 1 if walk.weights is None else walk.weights[walk.order]
        weights /= weights.sum()
        if rule.kind == kernels.RuleKind.LINEAR:
            response = Response(SQUARED_ERROR, walk.targets, weights, 1)
        else:
            response = Response(CROSS_ENTROPY, walk.targets.astype("i4"), weights, self.shape[0])
        source, fit_intercept = InMemory(Shard(walk.matrix, response, workers)), rule.intercept_rate
        self.objective = Objective(source, Penalty(rule.l2), bool(fit_intercept), Algebra(workers))
        self.previous: tuple[Point, np.ndarray] | None = None
        self.rate, self.growth = 0.0, 1.0

    def run_epoch(self) -> None:
        learner = self.active[0][1]
        coef, intercept = learner.latest()
        n_steps = learner.clock[Clock.STEPS] + 1
        if self.rule.rate_at(n_steps) * self.rule.l2 > 2:  # the shrink would grow the weights
            raise DivergedError
        with np.errstate(all="ignore"):
            point = self.objective.evaluate(np.ascontiguousarray(np.vstack([coef.T, intercept])))
            if self.rule.rate:
                step = -self.rule.rate_at(n_steps) * point.gradient
            else:
                step = self._automatic_step(point)
        if not (math.isfinite(point.value) and np.isfinite(step).all()):
            raise DivergedError
        self.losses[0] = point.value
        learner.add_step(step[:-1].T, step[-1], self.rule.average_weight_at(n_steps))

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
