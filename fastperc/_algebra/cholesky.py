"""Cholesky factors, made in slices that let Ctrl-C through."""

import math
from functools import partial

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, SHORTEST_TASK, Workers, cut, split
from .vectors import Algebra


def cholesky_cost(order: int) -> float:
    """Estimate the cost of one factorisation."""
    return order**2 * (2 + order / 110)


class Cholesky:
    """The factors of a stack of upper triangles, which they overwrite."""

    def __init__(self, algebra: Algebra, matrices: np.ndarray) -> None:
        count, order, _ = matrices.shape
        self._workers, self._factors = algebra.workers, matrices
        self._tasks, cost = split(count, 0.5 * count * order**2), cholesky_cost(order)
        pivots = []
        for rows in cut(order, 1 + int(2 * cost / LONGEST_TASK)):
            for found in self._workers.map(partial(self._factor, rows), split(count, count * cost)):
                pivots += found
        # As a share of its diagonal entry; NaN if a matrix is not finite.
        self.smallest_pivot = math.nan if math.isnan(sum(pivots)) else min(pivots)

    def _factor(self, rows: tuple[int, int], first: int, last: int) -> list[float]:
        return [kernels.cholesky(matrix, *rows) for matrix in self._factors[first:last]]

    def lower(self) -> np.ndarray:
        """Return the first matrix's L, where it is L @ L.T."""
        lower, inverses = np.tril(self._factors[0].T), self._factors[0].diagonal()
        np.fill_diagonal(lower, 1 / np.where(inverses, inverses, np.inf))
        return np.ascontiguousarray(lower)

    def _solve(self, vectors: np.ndarray, first: int, last: int) -> None:
        for index in range(first, last):
            kernels.cholesky_solve(self._factors[index], vectors[index])

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Overwrite a contiguous vector per matrix with the inverse times it, and return them."""
        if len(self._factors) == 1:
            kernels.cholesky_solve(self._factors[0], vectors)
        else:
            self._workers.map(partial(self._solve, vectors), self._tasks)
        return vectors


def solve_each(parts: list[tuple[Cholesky, np.ndarray]]) -> list[np.ndarray]:
    """Return the solution of each row of each table, by the first factor of its partner."""
    tables, tasks = [np.array(table, order="C") for _, table in parts], []
    for (factor, _), table in zip(parts, tables, strict=True):
        spans = split(len(table), 0.15 * table.size * table.shape[1], len(table) / 24)
        tasks += [(factor._factors[0], table[start:stop]) for start, stop in spans]
    tasks.sort(key=lambda task: -len(task[1]))
    is_short = sum(task[0].size * (0.3 + 0.15 * len(task[1])) for task in tasks) < SHORTEST_TASK
    (Workers(1) if is_short else parts[0][0]._workers).map(kernels.cholesky_solve, tasks)
    return tables
