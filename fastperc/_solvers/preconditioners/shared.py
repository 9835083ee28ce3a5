"""A preconditioner for many classes, whose memory does not grow with their number."""

import math

import numpy as np

from ..._algebra.cholesky import Cholesky, cholesky_cost, solve_each
from ..._sums.costs import Costs
from ..._sums.shard import Moments
from ..objective import Point
from .base import Preconditioner, usual_rows

# Factors are this far apart in scale, which makes the blend between two right to 11%. The least
# of them serves all classes with less curvature.
SPACING, MOST_FACTORS = 4, 8
SINGLE_ERROR = 1e-6  # share of the diagonal that is added, to outweigh float32's rounding error


class SharedCovariance(Preconditioner):
    """Each class's block is one covariance times the class's curvature, about its own mean.

    The ridge stops one factor from serving every scale, so each class blends the nearest two.
    """

    name = "one covariance for all classes"

    def __init__(self, point: Point, moments: Moments | None = None) -> None:
        self.objective = objective = point.objective
        budget = usual_rows(objective.costs)
        gram = point.curvature.covariance(objective.sampling(budget, single=True))
        if not np.isfinite(gram).all():  # float32's range is the narrower
            gram, moments = point.curvature.covariance(objective.sampling(budget)), point.moments()
        self.covariance, mean = gram[:-1, :-1], gram[:-1, -1] * objective.fit_intercept
        self.covariance[np.diag_indices(len(mean))] *= 1 + SINGLE_ERROR
        self.covariance -= np.outer(mean, mean)
        self.factors: dict[int, Cholesky] = {}
        self.follow(moments or point.rough_moments())

    @staticmethod
    def cost(costs: Costs) -> float:
        """Estimate the cost of building one, with half of its factors."""
        gram = costs._replace(n_outputs=1).grams(1, usual_rows(costs), single=True)
        return gram + costs.moments() / 2 + MOST_FACTORS / 2 * cholesky_cost(costs.n_features)

    def follow(self, moments: Moments) -> None:
        """Take the classes' curvatures and means at a new point, and keep the covariance."""
        objective, totals = self.objective, moments.totals
        top = math.ceil(math.log(totals.max(), SPACING))
        self.totals = np.maximum(totals, float(SPACING) ** (top + 1 - MOST_FACTORS))
        self.means = moments.means * objective.fit_intercept
        below = np.floor(np.log(self.totals) / math.log(SPACING))
        # This is exact both where the ridge rules and where it is negligible.
        lower = (SPACING ** (below + 1) / self.totals - 1) / (SPACING - 1)
        self.blends, old, self.factors = [], self.factors, {}
        for power in map(int, np.union1d(below, below + 1)):
            shares = np.where(below == power, lower, 1 - lower)
            classes = np.flatnonzero((below == power) | (below == power - 1))
            if (factor := old.pop(power, None)) is None:
                matrix = self.covariance * float(SPACING) ** power
                matrix[np.diag_indices_from(matrix)] += np.ravel(objective.penalty.ridges)
                factor = Cholesky(objective.algebra, matrix[None])
            self.factors[power] = factor
            self.blends.append((factor, classes, shares[classes, None]))
        self.solve_cost = 0.3 * self.covariance.size * (len(self.blends) + len(totals))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        centred, step = (
            (gradient[:-1] - self.means * gradient[-1]).T,
            np.zeros(gradient.shape[::-1]),
        )
        parts = [(factor, centred[classes] * shares) for factor, classes, shares in self.blends]
        for (_, classes, _), solved in zip(self.blends, solve_each(parts), strict=True):
            step[classes, :-1] += solved
        if self.objective.fit_intercept:
            coupling = np.einsum("jk,kj->k", self.means, step[:, :-1])
            step[:, -1] = gradient[-1] / self.totals - coupling
        return np.ascontiguousarray(step.T)
