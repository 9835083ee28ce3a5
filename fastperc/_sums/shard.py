"""Rows in one process, and the passes over them.

Parameters are one array of shape (n_features + 1, n_outputs), with the intercepts last.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import fields
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from .._algebra.vectors import Algebra
from .._data.conversion import as_matrix
from .._data.matrix import Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import MOST_TASKS, SHORTEST_TASK, Workers, split
from .costs import Costs
from .response import Response

TYPICAL_ROWS = 15  # a few outliers cannot move their medians
VARIANCE_ROWS = 256  # enough to tell a column's units
MOST_LEVERAGE = 1e3  # no row counts as more than this many ordinary ones
# One thread adds up the chunks' sums. So past so many chunks, each must take this long per sum.
USUAL_TASKS, SUM_COST = 16, 60
PRUNED_TASKS = 16  # each rounds and clears a whole model, and has little else to do


class Moments(NamedTuple):
    """Each output's total curvature, and the columns' means and scatters under it."""

    totals: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @property
    def total(self) -> float:
        """As a `Curvature`'s, which counts each pair of classes once."""
        return self.totals.sum() / min(len(self.totals), 2)


class HessianPoint(NamedTuple):
    """Where a Hessian is taken."""

    parameters: np.ndarray
    by_row: np.ndarray | None = None  # each row's weighted curvature, if it is at hand
    damping: float = 0.0  # see `Curvature.damped`
    is_rough: bool = False  # see `Curvature.rough_moments`


class DualPoint(NamedTuple):
    """Probabilities for each row, whose residuals are balanced once they are shifted."""

    state: kernels.DualState
    shifts: np.ndarray
    conjugate: float  # the loss's, at them


def _rebuild(X: Any, values: list, workers: Workers) -> "Shard":
    # Copies are aligned, which arrays from the network need not be.
    return Shard(as_matrix(X, narrow=True), Response(*map(copy, values)), workers)


def _uncentred(gradient: np.ndarray, centre: np.ndarray | None) -> np.ndarray:
    if centre is not None:
        gradient[:-1] += centre[:, None] * gradient[-1]
    return gradient


class Shard:
    """A matrix and its response. Its sums are added in order, so threads change no bit."""

    def __init__(self, matrix: Matrix, response: Response, workers: Workers) -> None:
        self.matrix, self.response, self.workers = matrix, response, workers
        n_outputs = response.n_outputs
        shape = matrix.n_rows, matrix.n_features, n_outputs, matrix.n_entries
        self.costs = Costs(*shape, matrix.is_sparse, matrix.pass_cost(n_outputs))
        # Each chunk clears and adds up its own gradient, which must stay small beside its rows.
        least_rows = 6 if matrix.is_sparse else 16 * n_outputs
        most = int(min(MOST_TASKS, max(2, matrix.n_entries / matrix.n_features / least_rows)))
        shortest = SHORTEST_TASK + SUM_COST * matrix.n_features * n_outputs
        most = min(most, max(USUAL_TASKS, int(self.costs.one_pass / shortest)))
        self._chunks = split(matrix.n_rows, self.costs.one_pass, most)
        # Long passes are cut finer than that for Ctrl-C's sake, and then run in waves.
        self._wave, self._leverage = min(len(self._chunks), most), (-1.0, np.empty(0, "f"))
        self._transposes: dict[bool, kernels.Transpose] = {}

    def __reduce__(self) -> tuple:
        # Dask moves shards between workers. The view of X and the caches are made anew.
        values = [getattr(self.response, field.name) for field in fields(Response)]
        return _rebuild, (self.matrix.portable(), values, self.workers)

    def __sizeof__(self) -> int:
        return self.matrix.n_bytes + 20 * self.costs.n_rows

    def with_response(self, change: Callable[[Response], Response]) -> Self:
        """Share X, under other labels or weights."""
        return type(self)(self.matrix, change(self.response), self.workers)

    def with_matrix(self, change: Callable[[Matrix], Matrix]) -> Self:
        """Share the response, beside other columns."""
        return type(self)(change(self.matrix), self.response, self.workers)

    def transpose(self, is_centred: bool) -> kernels.Transpose:
        """Copy the rows that have weight, by columns, once for all the fits of a path."""
        if is_centred not in self._transposes:
            copy = kernels.transpose(self.matrix.view, self.response.weights, is_centred)
            self._transposes[is_centred] = copy
        return self._transposes[is_centred]

    def pass_cost(self, n_outputs: int) -> float:
        """Estimate that of so many outputs."""
        return self.matrix.pass_cost(n_outputs)

    def largest_value(self) -> float:
        """Return the largest |value| in X, after refusing NaN and infinity."""
        return self.matrix.largest_magnitude(self.workers)

    def used_columns(self) -> np.ndarray:
        """Return a mask of the columns that may hold something."""
        return self.matrix.used_columns()

    def spaced_rows(self, count: int) -> tuple[Any, np.ndarray]:
        """Return at most `count` evenly spaced rows that have weight, as `Matrix.compact_rows`."""
        return self.matrix.compact_rows(self.response.spaced_rows(count))

    def centres(self) -> np.ndarray | None:
        """Return `Source.typical_row` above `Source.dense_centre`, unless no row has weight."""
        if not self.response.weighing.largest:
            return None
        (columns, rows), centres = (
            self.spaced_rows(TYPICAL_ROWS),
            np.zeros((2, self.costs.n_features)),
        )
        rows.sort(axis=0)
        centres[:, columns] = rows[len(rows) // 2]
        centres[1, self.matrix.is_level] = 0
        return centres

    def leverage(self, least_variance: Any) -> np.ndarray:
        """Return a stand-in: 1 + each row's mean squared distance, in the columns' spreads."""
        if not np.array_equal(self._leverage[0], least_variance):
            columns, rows = self.spaced_rows(VARIANCE_ROWS)
            centre, variances = np.zeros((2, self.costs.n_features))
            if not self.costs.is_sparse:
                rows -= (centre := np.where(self.matrix.is_level, 0, rows.mean(axis=0)))
            variances[columns] = np.einsum("ij,ij->j", rows, rows) / len(rows)
            scales = 1 / (variances + (least_variance + 1e-300)) / len(centre)
            out = np.empty(self.costs.n_rows, np.float32)
            task = partial(
                kernels.row_leverage, self.matrix.view, centre, scales, MOST_LEVERAGE, out
            )
            self.workers.map(task, self._chunks)
            self._leverage = least_variance, out
        return self._leverage[1]

    def model(self, parameters: np.ndarray, order: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return coef and intercept, by default laid out as the kernels like them for this X."""
        return np.asarray(parameters[:-1].T, order=order or self.matrix.coef_order), parameters[-1]

    def _model_about(self, parameters: np.ndarray, centre: np.ndarray | None) -> tuple:
        coef, intercept = self.model(parameters)
        return coef, intercept if centre is None else intercept + np.einsum("kj,j->k", coef, centre)

    def scoring_at(self, point: HessianPoint) -> tuple:
        """Return all that the kernels need to score the rows."""
        return *self.model(point.parameters), point.damping, self.response.offsets

    def _new_buffers(self, order: Any = None) -> tuple[np.ndarray, list[tuple]]:
        """Return room for one wave's sums, and each chunk's view of it as coef and intercept."""
        count, order = self.costs.n_outputs, order or self.matrix.coef_order
        sums = np.zeros((self._wave, (self.costs.n_features + 1) * count))
        pairs = [(row[:-count].reshape(count, -1, order=order), row[-count:]) for row in sums]
        return sums, list(zip(pairs))

    _buffers = cached_property(_new_buffers)

    def _sum_chunks(
        self, kernel: Callable, outputs: list[tuple], *buffers: np.ndarray, chunks: Any = None
    ) -> tuple[list, list[np.ndarray]]:
        """Call kernel(*outputs, *chunk) on every chunk.

        Return the results, and each buffer's total, added in order and shaped like the parameters.
        """
        chunks = chunks or self._chunks
        if len(chunks) == 1:  # on a small table, the waves would take as long as the pass
            results = [kernel(*outputs[0], *chunks[0])]
            totals = [sums[0].copy() for sums in buffers]
        else:
            results, totals = [], [np.empty(sums.shape[1]) for sums in buffers]
            for first in range(0, len(chunks), self._wave):
                tasks = [a + b for a, b in zip(outputs, chunks[first:], strict=False)]
                results += self.workers.map(kernel, tasks)
                for total, sums in zip(totals, buffers, strict=True):
                    base, rest = (
                        (total, sums[: len(tasks)]) if first else (sums[0], sums[1 : len(tasks)])
                    )
                    Algebra(self.workers).combine(base, np.ones(len(rest)), rest, total)
        n_outputs = self.costs.n_outputs
        if n_outputs > 1 and outputs[0][0][0].flags.c_contiguous:
            for total in totals:
                total[:-n_outputs] = total[:-n_outputs].reshape(n_outputs, -1).T.flatten()
        return results, [total.reshape(-1, n_outputs) for total in totals]

    def fused_loss(
        self,
        parameters: np.ndarray,
        row_curvature: np.ndarray | None = None,
        damping: float = 0,
        centre: np.ndarray | None = None,
        likely: np.ndarray | None = None,
        dual_point: DualPoint | None = None,
    ) -> tuple[Any, float, np.ndarray]:
        """Return the weighted sums of the loss, of the curvature and of the gradient.

        Given a float32 `centre` near the dense rows, the products are in float32.
        `likely` receives the table of each row's likely classes. Labels have a loss each.
        Given a `dual_point`, the gradient is that of its residuals.
        """
        response, (sums, outputs) = self.response, self._buffers
        rows = self.matrix.view, response.loss, response.targets, response.weights
        model = *self._model_about(parameters, centre), damping, response.offsets
        options: Any = {"centre": centre, "likely": likely, "class_weights": response.class_weights}
        if dual_point:
            options |= {"duals": dual_point.state, "shifts": dual_point.shifts}
        task = partial(kernels.fused_loss, *rows, model, row_curvature, **options)
        results, (gradient,) = self._sum_chunks(task, outputs, sums)
        losses, curvatures = zip(*results, strict=True)
        return sum(losses), sum(curvatures), _uncentred(gradient, centre)

    def row_curvature(self, point: HessianPoint) -> np.ndarray:
        """Return each row's weighted curvature, by another pass unless it is at hand."""
        if (by_row := point.by_row) is None:
            self.fused_loss(
                point.parameters, by_row := np.empty(self.costs.n_rows, "f"), point.damping
            )
        return by_row

    def hessian_product(
        self, point: HessianPoint, direction: np.ndarray, clipped: bool
    ) -> tuple[np.ndarray, float]:
        """See `Curvature.product`."""
        rows = self.matrix.view, self.response.loss, self.response.weights
        sums, outputs = self._buffers
        models = self.scoring_at(point), self.model(direction)
        task = partial(kernels.hessian_product, *rows, *models, clipped)
        results, (product,) = self._sum_chunks(task, outputs, sums)
        return product, sum(results)

    def pruned_sums(
        self, likely: np.ndarray, centre: np.ndarray, direction: np.ndarray | None, square: bool
    ) -> np.ndarray:
        """Run the kernel `pruned_sums` on every row."""
        sums, outputs = self._buffers if self.matrix.coef_order == "C" else self._new_buffers("C")
        along = None if direction is None else self.model(direction, "C")
        task = partial(kernels.pruned_sums, self.matrix.view, likely, centre, along, square)
        chunks = split(self.costs.n_rows, self.costs.pruned_product(), PRUNED_TASKS)
        return self._sum_chunks(task, outputs, sums, chunks=chunks)[1][0]

    def _moments_kernel(self, model: tuple, centre: np.ndarray) -> Callable:
        own = self.response
        task = partial(
            kernels.column_moments, self.matrix.view, own.loss, own.weights, model, centre
        )
        return partial(task, bits=own.targets, class_weights=own.class_weights)

    def column_moments(self, point: HessianPoint, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the sums of h, h x and h x², where h is each output's weighted curvature."""
        (sums, outputs), (squares, more) = self._buffers, self._new_buffers()
        views = [a + b for a, b in zip(outputs, more, strict=True)]
        kernel = self._moments_kernel(self.scoring_at(point), centre)
        if point.is_rough and self.costs.n_outputs == 1:
            kernel = partial(kernel, row_curvature=point.by_row)
        _, (first, second) = self._sum_chunks(kernel, views, sums, squares)
        return first[-1], first[:-1], second[:-1]

    def float32_moments(self, parameters: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """Return the sum of h [x, 1] alone, in float32 about a centre as `fused_loss` may be."""
        kernel = self._moments_kernel(self._model_about(parameters, centre), centre)
        sums, outputs = self._buffers
        _, (first,) = self._sum_chunks(kernel, [(*each, None) for each in outputs], sums)
        return _uncentred(first, centre)
