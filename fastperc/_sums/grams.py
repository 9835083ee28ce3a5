"""Estimate the Hessian's Gram matrices from a sample of a shard's rows.

A row is drawn in proportion to its curvature times its distance from a typical row. That
stands in for its leverage, so the few rows that carry a rare column are not missed.
"""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._data.matrix import as_array, take_rows
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, MOST_TASKS, cut, split
from .shard import Shard

VARIANCE_ROWS = 256  # enough to tell a column's units
FARTHEST = 1e3  # no row counts as more than this many ordinary ones
CURVATURE_FLOOR = 0.03  # share of the mean curvature that every row is credited with
CACHED_ENTRIES = 2**17  # so many stay in L2, where any order is quick to read
SLABS = 24  # a copy of sampled rows holds at most one in so many of X's
USUAL_CURVATURE = 0.1  # a guess at the mean of p (1 - p), before any pass

# Row numbers, weights, priorities and factors, as `add_grams` takes them.
Sample = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Rows = tuple[kernels.Matrix, np.ndarray]  # a matrix, and the sample's row numbers in it


def gram_row_cost(n_features: int, row_length: float, single: bool) -> float:
    """Estimate the cost of adding one row, with so many stored entries, to one Gram matrix."""
    size = n_features + 1
    dense = size * (1 + (size + 48) * (0.011 if single else 0.022))
    return 25 + min(dense, 3 * (row_length + 2) ** 2)


class SampledShard(Shard):
    """A shard that can also draw some of its rows, and sum their outer products."""

    _reach: np.ndarray | None = None

    def _row_reach(self, least_variance: float) -> np.ndarray:
        """Return 1 + each row's mean squared distance, in units of the columns' spreads."""
        if self._reach is None:
            rows = self.spaced_rows(VARIANCE_ROWS)
            centre = np.zeros(self.n_features) if self.matrix.is_sparse else rows.mean(axis=0)
            rows -= centre
            variance = np.einsum("ij,ij->j", rows, rows) / len(rows) + least_variance
            precision = 1 / np.maximum(variance, 1e-300) / self.n_features
            reach = np.empty(self.n_rows, np.float32)
            task = partial(kernels.row_reach, self.matrix, centre, precision, FARTHEST, reach)
            self.workers.map(task, self.chunks)
            self._reach = reach
        return self._reach

    def thinned(self, step: int, ridge: float) -> Self:
        """Copy about one row in `step`, with weights that make them stand for all."""
        rows, weights = np.zeros(1, np.int64), np.zeros(1)  # a shard cannot be empty
        if total_weight := self.class_totals.sum():
            # An ordinary row's reach is about 2, so the cap is where a row is sure to be drawn.
            reach = np.minimum(self._row_reach(ridge / (USUAL_CURVATURE * total_weight)), 2 * step)
            shares = np.ones_like(reach) if self.weights is None else self.weights.astype("f")
            drawn = kernels.sample_rows(shares, reach, 0, self.n_rows / step)
            rows, weights = drawn if len(drawn[0]) else (rows, weights)
        if self.weights is not None:
            weights *= self.weights[rows]
        matrix = take_rows(self.matrix, rows, self.workers)
        return self.replaced(matrix=matrix, labels=self.labels[rows], weights=weights)

    def spikes(self, parameters: np.ndarray, count: int) -> Any:
        """Return [x, 1] times the root of the curvature, for the sparse rows that have most."""
        rows = np.argpartition(-self.row_curvature(parameters), min(count, self.n_rows) - 1)[:count]
        X = sparse.hstack([as_array(self.matrix)[rows], np.ones((len(rows), 1))], "csr")
        # The stored curvature is float32, too coarse to be subtracted from the moments.
        tails = np.exp(-abs(X @ parameters[:, 0]))
        weights = 1 if self.weights is None else self.weights[rows]
        return sparse.csr_array(X.multiply((np.sqrt(weights * tails) / (1 + tails))[:, None]))

    def grams(
        self,
        parameters: np.ndarray,
        centre: np.ndarray,
        ridge: float,
        budget: int,
        coupled: bool,
        single: bool,
    ) -> np.ndarray:
        """Return padded upper triangles of weighted sums of [x - centre, 1] times its transpose.

        There is one matrix per output, weighted by p (1 - p); or, if `coupled`, one per pair of
        classes a < b, weighted by p[a] p[b]. Each output draws about `budget` rows.
        """
        n_outputs, n_rows = self.n_outputs, self.n_rows
        row_curvature = self.row_curvature(parameters)
        curvature = float(row_curvature.sum())
        if not curvature:
            budget = n_rows
        # Each class takes its own rows from a common pool, which must be wider to hold them.
        pool = budget if n_outputs == 1 else 2 * n_outputs * budget
        reach = self._row_reach(ridge / curvature) if budget < n_rows else None
        if reach is not None and pool < n_rows:
            floor = CURVATURE_FLOOR * curvature / n_rows
            rows, weights = kernels.sample_rows(row_curvature, reach, floor, pool)
            ones = np.ones(len(rows))
        else:
            (rows,) = row_curvature.nonzero()
            weights = ones = np.ones(len(rows))
        pairs: np.ndarray
        if n_outputs == 1:
            weights, priorities = weights * row_curvature[rows], ones
            factors, pairs, thresholds = ones[None], np.zeros((1, 2), int), np.zeros(1)
        else:
            priorities = ones if reach is None else reach[rows].astype(float)
            if self.weights is not None:
                weights = weights * self.weights[rows]
            factors = self._probabilities(parameters, rows)
            masses = np.einsum(
                "ki,ki,i->k", factors[:n_outputs], factors[n_outputs:], weights * priorities
            )
            thresholds = masses / budget if budget < n_rows else 1e-6 * masses / n_rows
            classes = np.arange(n_outputs)
            if coupled:
                pairs = np.argwhere(classes[:, None] < classes).copy()
                thresholds = thresholds[pairs].min(axis=1)
            else:
                pairs = np.column_stack([classes, classes + n_outputs])
        sample = rows, weights, priorities, factors
        row_cost = gram_row_cost(self.n_features, self.n_entries / n_rows, single)
        cost = n_outputs * min(budget, len(rows)) * row_cost
        cost += 2 * len(thresholds) * len(rows)
        return self._sum(centre, sample, pairs, thresholds, single, cost)

    def _probabilities(self, parameters: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return p above 1 - p, with one column per sampled row."""
        out = np.empty((2 * self.n_outputs, len(rows)))
        task = partial(kernels.sampled_softmax, self.matrix, rows, *self.model(parameters), out)
        self.workers.map(task, split(len(rows), self.pass_cost * len(rows) / self.n_rows))
        return out

    def _sum(
        self,
        centre: np.ndarray,
        sample: Sample,
        pairs: np.ndarray,
        thresholds: np.ndarray,
        single: bool,
        cost: float,
    ) -> np.ndarray:
        shape = kernels.gram_shape(self.n_features)
        n_sampled = len(sample[0])
        # Threads share out the matrices, or, when there are few, the rows as well.
        n_tasks = len(split(MOST_TASKS, cost, most=16))
        groups = cut(len(pairs), n_tasks)
        n_copies = min(n_tasks // len(groups), max(2, n_sampled // (2 * shape[0]))) or 1
        n_copies = 1 if len(groups) >= 4 else min(n_copies, 4)
        grams = np.zeros((n_copies, len(pairs), *shape))

        def add(source: Rows, copy: int, first: int, last: int, start: int, stop: int) -> None:
            (matrix, rows), group = source, slice(first, last)
            kernels.add_grams(
                matrix, centre, rows, *sample[1:], pairs[group], thresholds[group], single,
                grams[copy, group], start, stop,
            )  # fmt: skip

        n_rounds = 1 + int(cost / (n_copies * len(groups) * LONGEST_TASK))
        # A Fortran-ordered row takes a cache line per value, so a round's rows are copied first.
        by_slabs = self.matrix.is_fortran and self.n_entries > CACHED_ENTRIES and n_sampled > 0
        if by_slabs:
            slab_rows = max(self.n_rows // SLABS, CACHED_ENTRIES // self.n_features, 1)
            n_rounds = max(n_rounds, 1 + n_sampled // slab_rows)
        spans = cut(n_sampled, n_copies * n_rounds)
        for first in range(0, len(spans), n_copies):
            batch = spans[first : first + n_copies]
            source = self.matrix, sample[0]
            if by_slabs:
                source = self._slab(sample[0], batch[0][0], batch[-1][1])
            tasks = [(copy, *group, *span) for copy, span in enumerate(batch) for group in groups]
            self.workers.map(partial(add, source), tasks)
        return grams[0] if n_copies == 1 else grams.sum(axis=0)

    def _slab(self, rows: np.ndarray, start: int, stop: int) -> Rows:
        """Copy rows[start:stop], and renumber them to match. The other numbers go unread."""
        numbers = np.zeros_like(rows)
        numbers[start:stop] = np.arange(stop - start)
        return take_rows(self.matrix, rows[start:stop], self.workers), numbers
