"""Approximate inverse Hessians, from the cheapest to the most faithful.

All of them centre the columns, through the intercept, and are blind to the columns' units.
With several outputs, their steps sum to zero over the classes: the loss ignores that sum, and
the ridge wants it at zero.
"""

import math
from abc import ABC, abstractmethod
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, cut, split
from .objective import Objective, OutOfRangeError, Point

SOFTENED_RANGE = 1e3
FACTOR_BYTES = 2**30  # the most that a preconditioner's matrices may take


class Preconditioner(ABC):
    """An estimate of the Hessian at one point, ready to be solved with."""

    scale = 1.0  # what its steps should be multiplied by, before anything is known
    is_complete = False  # it estimates every entry of the Hessian
    is_exact = False  # ... from every row

    @abstractmethod
    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Return the inverse times `gradient`, in a new array."""


class CentredDiagonal(Preconditioner):
    """The Hessian's diagonal, after centring each column on its curvature-weighted mean."""

    def __init__(self, objective: Objective, point: Point, left_out: Any = None) -> None:
        self.objective = objective
        self.scale = 1 - 1 / objective.n_outputs or 1.0
        self.totals, self.means, diagonal = objective.column_statistics(point, left_out)
        if not math.isfinite(diagonal.max()):
            raise OutOfRangeError
        # A column that vanishes wherever there is curvature has no gradient either.
        diagonal += objective.ridge or 1e-300
        if objective.ridge:
            # Where the data has no say, the ridge alone curves the objective, equally in every
            # direction. A full diagonal would spread those curvatures apart, so it is softened,
            # but only near the ridge, or the columns' units would matter again.
            softening = np.clip(diagonal / objective.ridge, 1, SOFTENED_RANGE)
            diagonal /= np.sqrt(np.sqrt(softening, out=softening), out=softening)
            self.scale /= SOFTENED_RANGE**0.25
        if not objective.fit_intercept:
            # The means then add a rank-one term, which Sherman and Morrison's formula inverts.
            # This floor stops a constant column from making that ill-conditioned.
            diagonal += 1e-12 * self.totals * self.means**2
        self.intercept_gain = (
            np.clip(self.totals / (objective.ridge or np.inf), 1, SOFTENED_RANGE) ** 0.25
        )
        self.inverses = np.reciprocal(diagonal, out=diagonal)
        if not objective.fit_intercept:
            self.leverage = np.einsum("jk,jk,jk->k", self.means, self.inverses, self.means)
        self.spans = split(objective.n_features, 3 * diagonal.size)

    @staticmethod
    def cost(objective: Objective) -> float:
        """Estimate the cost of building one."""
        return 2 * objective.pass_cost + 15 * objective.n_features * objective.n_outputs

    def _sweep(self, out: np.ndarray, gradient: np.ndarray, pull: np.ndarray) -> np.ndarray:
        task = partial(
            kernels.solve_centred_diagonal, out, gradient, pull, self.means, self.inverses
        )
        return reduce(add, self.objective.workers.map(task, self.spans))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = np.empty_like(gradient)
        coupling = self._sweep(step, gradient, gradient[-1])
        if self.objective.fit_intercept:
            step[-1] = gradient[-1] / self.totals * self.intercept_gain - coupling
            if len(coupling) > 1:
                step[-1] -= step[-1].mean()
        else:
            self._sweep(step, gradient, coupling / (1 / self.totals + self.leverage))
            step[-1] = 0
        return step


class Factored(Preconditioner):
    """Cholesky factors of sampled Gram matrices."""

    coupled = False
    smallest_pivot: float

    def __init__(self, objective: Objective, point: Point, budget: int, single: bool) -> None:
        self.objective = objective
        self.size = objective.n_features + objective.fit_intercept
        self.factors = self._assemble(objective.grams(point, budget, self.coupled, single))
        order = len(self.factors[0])
        self.tasks = split(len(self.factors), 0.5 * len(self.factors) * order**2)
        cost = cholesky_cost(order)
        pivots = []
        for rows in cut(order, 1 + int(2 * cost / LONGEST_TASK)):
            task = partial(self._factorise, *rows)
            pivots += objective.workers.map(
                task, split(len(self.factors), cost * len(self.factors))
            )
        self.smallest_pivot = _smallest(pivots)
        self.is_complete = len(self.factors) == 1
        self.is_exact = self.is_complete and budget >= objective.n_rows
        if not self.is_complete:
            self.scale = 1 - 1 / objective.n_outputs

    def _factorise(self, start: int, stop: int, first: int, last: int) -> float:
        return _smallest([kernels.cholesky(each, start, stop) for each in self.factors[first:last]])

    @abstractmethod
    def _assemble(self, grams: np.ndarray) -> np.ndarray:
        """Return a stack of upper triangles to factorise."""

    @classmethod
    @abstractmethod
    def _shape(cls, objective: Objective) -> tuple[int, int, int]:
        """Return the number of Gram matrices, the number of factors, and a factor's order."""

    @classmethod
    def cost(cls, objective: Objective, budget: int, single: bool) -> float:
        """Estimate the cost of building one; it is infinite if one would not fit."""
        n_grams, n_factors, order = cls._shape(objective)
        n_entries = n_grams * math.prod(kernels.gram_shape(objective.n_features))
        if 8 * max(n_entries, n_factors * order**2) > FACTOR_BYTES:
            return math.inf
        n_outputs, n_rows = objective.n_outputs, objective.n_rows
        cost = min(budget, n_rows) * objective.gram_row_cost(single)
        if n_outputs > 1:
            pool = min(n_rows, 2 * n_outputs * budget)
            cost += pool * (objective.pass_cost / n_rows + 1.5 * n_grams)
        return cost + 2 * n_rows + 2 * n_entries + n_factors * cholesky_cost(order)

    def _solve_factors(self, vectors: np.ndarray, first: int, last: int) -> None:
        for index in range(first, last):
            kernels.cholesky_solve(self.factors[index], vectors[index])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        objective = self.objective
        centred = kernels.centre_gradient(gradient, objective.centre, self.size)
        free = centred[:-1].reshape(1, -1) if self.coupled else centred
        objective.workers.map(partial(self._solve_factors, free), self.tasks)
        if self.coupled:
            centred[-1] = 0
        return kernels.uncentre_step(centred, objective.centre)


class ClassBlocks(Factored):
    """Each output's own block of the Hessian. With two classes, that is all of it."""

    @classmethod
    def _shape(cls, objective: Objective) -> tuple[int, int, int]:
        return objective.n_outputs, objective.n_outputs, objective.n_features + 1

    def _assemble(self, grams: np.ndarray) -> np.ndarray:
        stride, n_features = grams.shape[2] + 1, self.objective.n_features
        grams.reshape(len(grams), -1)[:, : n_features * stride : stride] += self.objective.ridge
        return grams[:, : self.size, : self.size]


class FullHessian(Factored):
    """The multinomial Hessian, with the last class as the reference."""

    coupled = True

    @classmethod
    def _shape(cls, objective: Objective) -> tuple[int, int, int]:
        n_classes = objective.n_outputs
        return math.comb(n_classes, 2), 1, (n_classes - 1) * (objective.n_features + 1)

    def _assemble(self, grams: np.ndarray) -> np.ndarray:
        objective = self.objective
        return kernels.multinomial_hessian(
            grams, objective.n_outputs, self.size, objective.n_features, objective.ridge
        )[None]


def _smallest(pivots: list[float]) -> float:
    return math.nan if math.isnan(sum(pivots)) else min(pivots)


def cholesky_cost(order: int) -> float:
    """Estimate the cost of one factorisation."""
    return order**2 * (2 + order / 110)
