"""Labelled rows, and the sums over them that logistic regression needs.

Everything that grows with the number of rows stays here; only model-sized arrays come out.
Parameters are one array of shape (n_features + 1, n_outputs), with the intercepts last.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from .._algebra.vectors import combine
from .._data.matrix import as_array, as_matrix, largest_magnitude, pass_cost, take_columns
from .._runtime.dispatch import kernels
from .._runtime.parallel import MOST_TASKS, Workers, split

TYPICAL_ROWS = 15  # a few wild values cannot move their medians
LOWEST_EXPONENT = -500  # of two, in a histogram that reaches as far above zero


def _rebuild(kind: type, X: Any, labels: np.ndarray, weights: Any, *rest: Any) -> "Shard":
    # Copies are aligned, which arrays from the network need not be.
    return kind(as_matrix(X), labels.copy(), weights if weights is None else weights.copy(), *rest)


class Shard:
    """Rows of X with int32 class indices or float64 targets, and weights or None."""

    round_cost = 60e3

    def __init__(
        self,
        matrix: kernels.Matrix,
        labels: np.ndarray,
        weights: np.ndarray | None,
        n_outputs: int,
        workers: Workers,
    ) -> None:
        self.matrix, self.labels, self.weights, self.workers = matrix, labels, weights, workers
        self.n_outputs, self.n_classes = n_outputs, max(2, n_outputs)
        self.n_rows, self.n_features = matrix.n_rows, matrix.n_features
        self.n_entries, self.is_weighted = matrix.n_entries, weights is not None
        self.is_single, self.is_sparse = matrix.is_single, matrix.is_sparse
        self.pass_cost = pass_cost(matrix, self.n_outputs)
        # Each chunk clears and adds up its own gradient, which must stay small beside its rows.
        affordable = matrix.n_entries / self.n_features / (6 if matrix.is_sparse else 16)
        if not matrix.is_sparse:
            affordable /= self.n_outputs
        most = int(min(MOST_TASKS, max(2, affordable)))
        self.chunks = split(self.n_rows, self.pass_cost, most)
        # Long passes are cut finer than that for Ctrl-C's sake, and then run in waves.
        self._wave = min(len(self.chunks), most)
        self._row_curvature: np.ndarray | None = None
        self._curvature_at: np.ndarray | None = None

    def __reduce__(self) -> tuple:
        # Dask moves shards between workers. The view of X and the caches are made anew.
        rest = self.labels, self.weights, self.n_outputs, self.workers
        return _rebuild, (type(self), as_array(self.matrix), *rest)

    def __sizeof__(self) -> int:
        return self.n_entries * (8 - 4 * self.is_single + 4 * self.is_sparse) + 20 * self.n_rows

    def replaced(self, **changes: Any) -> Self:
        """Return a shard that differs in some of the constructor's arguments."""
        names = "matrix", "labels", "weights", "n_outputs", "workers"
        return type(self)(**{name: getattr(self, name) for name in names} | changes)

    def reweighted(self, divisors: np.ndarray) -> Self:
        """Divide each row's weight by its class's divisor."""
        weights = 1.0 if self.weights is None else self.weights
        return self.replaced(weights=weights / divisors[self.labels])

    def relabelled(self, new_labels: np.ndarray, n_outputs: int) -> Self:
        """Give each class a new index."""
        return self.replaced(labels=new_labels.astype(np.int32)[self.labels], n_outputs=n_outputs)

    def restricted(self, columns: np.ndarray) -> Self:
        """Copy some columns."""
        return self.replaced(matrix=take_columns(self.matrix, columns))

    def class_counts(self) -> np.ndarray:
        """Return each class's number of rows with weight."""
        counted = self.labels if self.weights is None else self.labels[self.weights > 0]
        return np.bincount(counted, minlength=self.n_classes)

    def largest_weight(self) -> float:
        """Return the largest weight."""
        return 1.0 if self.weights is None else float(self.weights.max())

    def largest_value(self) -> float:
        """Return the largest |value| in X, after refusing NaN and infinity."""
        return largest_magnitude(self.matrix, self.workers)

    @cached_property
    def class_totals(self) -> np.ndarray:
        """Each class's total weight."""
        if self.labels.dtype.kind == "f":  # targets have no classes
            return np.array([self.n_rows if self.weights is None else self.weights.sum()], float)
        if self.n_classes == 2 and self.weights is None:  # far quicker than bincount
            positives = np.count_nonzero(self.labels)
            return np.array([self.n_rows - positives, positives], float)
        return np.bincount(self.labels, self.weights, self.n_classes).astype(float)

    def spaced_rows(self, count: int) -> np.ndarray:
        """Return at most `count` evenly spaced rows that have weight, as a dense array."""
        present = None if self.weights is None else np.flatnonzero(self.weights)
        n_present = self.n_rows if present is None else len(present)
        count = min(count, n_present)
        rows = (2 * np.arange(count) + 1) * n_present // (2 * count)
        return kernels.dense_rows(self.matrix, rows if present is None else present[rows])

    @cached_property
    def typical_row(self) -> np.ndarray:
        """The columns' medians, above their median non-zero deviations, which may be infinite."""
        rows = self.spaced_rows(TYPICAL_ROWS)
        rows.sort(axis=0)
        centre = rows[len(rows) // 2]
        deviations = np.sort(abs(rows - centre), axis=0)
        n_zeros = np.count_nonzero(deviations == 0, axis=0)
        spread = deviations[(n_zeros + len(rows) - 1) // 2, np.arange(self.n_features)]
        return np.array([centre, np.where(spread > 0, spread, np.inf)])

    def deviation_histogram(self, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Return, for each of some columns, the weight of its non-zero deviations by exponent."""
        X, size = as_array(self.matrix), 1 - 2 * LOWEST_EXPONENT
        if self.is_sparse:
            X = as_array(take_columns(self.matrix, columns)).tocsc()
            columns = np.arange(len(columns))

        def count(start: int, stop: int) -> np.ndarray:
            histogram = np.zeros((len(columns), size))
            for place, (column, middle) in enumerate(zip(columns, centre, strict=True)):
                values = X[:, [column]].toarray()[:, 0] if self.is_sparse else X[start:stop, column]
                (rows,) = (values != middle).nonzero()
                bins = (np.frexp(values[rows] - middle)[1] - LOWEST_EXPONENT).clip(0, size - 1)
                weights = None if self.weights is None else self.weights[start + rows]
                histogram[place] = np.bincount(bins, weights, size)
            return histogram

        spans = [(0, self.n_rows)] if self.is_sparse else self.chunks
        return sum(self.workers.map(count, spans), np.zeros(size))

    def _new_buffers(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """Return room for one wave's sums, and each chunk's view of it as coef and intercept."""
        sums = np.zeros((self._wave, (self.n_features + 1) * self.n_outputs))
        order: Any = "F" if self.is_sparse else "C"
        parts = [(flat[: -self.n_outputs], flat[-self.n_outputs :]) for flat in sums]
        return sums, [(coef.reshape(self.n_outputs, -1, order=order), rest) for coef, rest in parts]

    @cached_property
    def _buffers(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        return self._new_buffers()

    def model(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return coef and intercept, laid out as the kernels like them for this X."""
        coef = parameters[:-1].T
        return coef if self.matrix.is_sparse else np.ascontiguousarray(coef), parameters[-1]

    def _sum_waves(
        self, kernel: Callable, outputs: list[tuple], buffers: list[np.ndarray]
    ) -> tuple[list, list[np.ndarray]]:
        results, totals = [], [np.empty(sums.shape[1]) for sums in buffers]
        for first in range(0, len(self.chunks), self._wave):
            tasks = [out + chunk for out, chunk in zip(outputs, self.chunks[first:], strict=False)]
            results += self.workers.map(kernel, tasks)
            for total, sums in zip(totals, buffers, strict=True):
                base, rest = (total, sums[: len(tasks)]) if first else (sums[0], sums[1:])
                combine(self.workers, total, base, np.ones(len(rest)), rest)
        return results, totals

    def _sum_chunks(
        self, kernel: Callable, outputs: list[tuple], buffers: list[np.ndarray]
    ) -> tuple[list, list[np.ndarray]]:
        """Call kernel(*outputs, *chunk) on every chunk.

        Return the results, and each buffer's total, added in order and shaped like the parameters.
        """
        if len(self.chunks) == 1:  # on a small table, the waves would take as long as the pass
            results = [kernel(*outputs[0], *self.chunks[0])]
            totals = [sums[0].copy() for sums in buffers]
        else:
            results, totals = self._sum_waves(kernel, outputs, buffers)
        n_outputs = self.n_outputs
        if n_outputs > 1 and not self.is_sparse:
            for total in totals:
                total[:-n_outputs] = total[:-n_outputs].reshape(n_outputs, -1).T.flatten()
        return results, [total.reshape(-1, n_outputs) for total in totals]

    def fused_loss(self, parameters: np.ndarray) -> tuple[float, float, np.ndarray]:
        """Return the weighted sums of the loss, of the curvature and of the gradient."""
        task = partial(
            kernels.fused_loss,
            self.matrix,
            self.labels,
            self.weights,
            *self.model(parameters),
            self._row_curvature,
        )
        sums, outputs = self._buffers
        results, (gradient,) = self._sum_chunks(task, outputs, [sums])
        losses, curvatures = zip(*results, strict=True)
        self._curvature_at = None if self._row_curvature is None else parameters
        return sum(losses), sum(curvatures), gradient

    def keep_row_curvature(self) -> None:
        """Have each pass record the rows' curvature, so that asking for it needs no other."""
        if self._row_curvature is None:
            self._row_curvature = np.empty(self.n_rows, np.float32)

    def row_curvature(self, parameters: np.ndarray) -> np.ndarray:
        """Return each row's weighted curvature."""
        self.keep_row_curvature()
        known = self._curvature_at
        if known is None or (known is not parameters and not np.array_equal(known, parameters)):
            self.fused_loss(parameters)
        assert self._row_curvature is not None
        return self._row_curvature

    def column_moments(
        self, parameters: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sums of h, h x and h x², where h is each output's weighted curvature.

        Dense rows are taken less `centre`.
        """
        (sums, outputs), (squares, more) = self._buffers, self._new_buffers()
        model = self.model(parameters)
        task = partial(kernels.column_moments, self.matrix, self.weights, *model, centre)
        views = [(*output, coef) for output, (coef, _) in zip(outputs, more, strict=True)]
        _, (first, second) = self._sum_chunks(task, views, [sums, squares])
        return first[-1], first[:-1], second[:-1]
