"""Cholesky factors, made in slices that let Ctrl-C through."""

import math
from functools import partial

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, SHORTEST_TASK, Workers, cut, split
from .vectors import Algebra

SHARED_ROWS = 96  # of one large matrix, at a time
SHARED_FROM = 8 * SHORTEST_TASK  # the cost from which some of those repay two tasks


def _by_matrix(count: int, cost: float) -> list[tuple[int, int]]:
    """Cut a stack of matrices, each of which costs so much, into tasks."""
    return cut(count, count) if cost >= SHORTEST_TASK else split(count, count * cost)


def cholesky_cost(order: int) -> float:
    """Estimate the cost of one factorisation."""
    return order**2 * (2 + order / 110)


class Cholesky:
    """The factors of a stack of upper triangles, which they overwrite."""

    def __init__(self, algebra: Algebra, matrices: np.ndarray) -> None:
        count, order, _ = matrices.shape
        self._workers, self._factors = algebra.workers, matrices
        self._tasks, cost = _by_matrix(count, 0.5 * order**2), cholesky_cost(order)
        if count == 1 and cost > SHARED_FROM:
            pivots = [self._factor_by_columns(start) for start in range(0, order, SHARED_ROWS)]
        else:
            n_panels, pivots = -(-order // kernels.CHOLESKY_PANEL), []
            for panels in cut(n_panels, 1 + int(2 * cost / LONGEST_TASK)):
                rows = tuple(min(order, each * kernels.CHOLESKY_PANEL) for each in panels)
                for found in self._workers.map(
                    partial(self._factor, rows), _by_matrix(count, cost)
                ):
                    pivots += found
        # As a share of its diagonal entry; NaN if a matrix is not finite.
        self.smallest_pivot = math.nan if math.isnan(sum(pivots)) else min(pivots)

    def _factor(self, rows: tuple, first: int, last: int) -> list[float]:
        return [kernels.cholesky(matrix, rows[0], rows[1]) for matrix in self._factors[first:last]]

    def _factor_by_columns(self, start: int) -> float:
        """Factor some rows' square on the diagonal, and let threads share out the rest of them."""
        (matrix,), scales = self._factors, np.empty(SHARED_ROWS)
        stop = min(start + SHARED_ROWS, len(matrix))
        pivot = kernels.cholesky(matrix[:stop, :stop], start, stop, scales)
        width = len(matrix) - stop
        spans = split(width, 0.06 * SHARED_ROWS * stop * width, width / SHARED_ROWS)
        task = partial(kernels.extend_cholesky, matrix, start, stop, scales)
        self._workers.map(task, [(stop + left, stop + right) for left, right in spans])
        return pivot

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
