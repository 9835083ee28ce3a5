"""The exact inverse Hessian in a few of the parameters, which leaves the others still."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._algebra.cholesky import Cholesky, cholesky_cost
from ..._sums.costs import Costs
from ..._sums.curvature import Curvature
from ..objective import Objective
from . import factored
from .base import Preconditioner


class Entries:
    """A mask's coefficients and the intercepts, as one vector in centred coordinates."""

    def __init__(self, objective: Objective, mask: np.ndarray) -> None:
        self.chosen = np.empty((mask.shape[1], len(mask) + 1), bool)  # a row per output
        self.chosen[:, :-1], self.chosen[:, -1] = mask.T, objective.fit_intercept
        # The softmax ignores sums over the classes. Only the ridge wants them at zero.
        self.sums_to_zero = len(self.chosen) > 1 and objective.penalty.is_smooth
        if len(self.chosen) > 1:
            self.chosen[-1, slice(None) if self.sums_to_zero else -1] = False
            is_unpenalised = np.ravel(objective.penalty.is_unpenalised)
            if is_unpenalised.any():  # like the intercept, such a column has one class too many
                self.chosen[-1, :-1] &= ~(is_unpenalised & self.chosen[:, :-1].all(axis=0))
        self.rows = np.append(np.flatnonzero(self.chosen[:, :-1].any(axis=0)), -1)
        self._outputs, self._rows = self.chosen.nonzero()  # each entry's place in the parameters
        self._places = self._rows * len(self.chosen) + self._outputs
        self.count, self._centre = len(self._rows), np.append(objective.centre, 0)[self._rows]

    def coefficients(self, table: Any, for_intercepts: float = 0) -> np.ndarray:
        """Return each entry's value, from a table that broadcasts to the coefficients."""
        values = np.broadcast_to(table, self.chosen[:, :-1].T.shape)
        found = values[self._rows.clip(max=len(values) - 1), self._outputs]
        return np.where(self._rows < len(values), found, for_intercepts)

    def gather(self, gradient: np.ndarray) -> np.ndarray:
        """Return their gradient."""
        return gradient.take(self._places) - gradient[-1].take(self._outputs) * self._centre

    def scatter(self, moves: np.ndarray) -> np.ndarray:
        """Return a step in all the parameters: the transpose of `gather`."""
        step = np.zeros(self.chosen.shape[::-1])
        step.put(self._places, moves)
        step[-1] -= np.bincount(self._outputs, moves * self._centre, len(self.chosen))
        if self.sums_to_zero:
            step[self.rows] -= step[self.rows].mean(axis=1, keepdims=True)
        return step

    def apply(self, product: Callable, moves: np.ndarray) -> np.ndarray:
        """Multiply by a Hessian that takes all the parameters."""
        return self.gather(product(self.scatter(moves)))


def block_cost(costs: Costs, entries: Entries, budget: int) -> float:
    """Estimate the cost of factoring their Hessian; it is infinite if it would not fit."""
    n_grams = math.comb(max(2, costs.n_outputs), 2)
    width = min(len(entries.rows) - 1, 2 * entries.count / costs.n_outputs)  # of a pair of classes
    if not width and costs.n_outputs == 1:
        return 0
    narrow = costs.narrowed(width)
    if 8 * max(narrow.gram_entries(n_grams), entries.count**2) > factored.FACTOR_BYTES:
        return math.inf
    return narrow.grams(n_grams, budget, False) + cholesky_cost(entries.count) + costs.one_round


class Block(Preconditioner):
    """It takes every row of the given curvature, or about `budget` of them."""

    def __init__(
        self, objective: Objective, curvature: Curvature, entries: Entries, budget: int = 0
    ) -> None:
        self.entries, sampling = entries, objective.sampling(budget or objective.costs.n_rows)
        hessian = curvature.hessian(sampling, entries.chosen)
        objective.penalty.add_to_hessian(hessian, entries.chosen, entries.sums_to_zero)
        self.factor = Cholesky(objective.algebra, hessian[None])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self.entries.scatter(self.factor.solve(self.entries.gather(gradient)))
