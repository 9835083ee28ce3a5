"""Sum the outer products of a sample of a shard's rows."""

from functools import partial
from typing import Any

import numpy as np

from .._data.matrix import Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, MOST_TASKS, cut, split
from .sampling import Plan, Sample, class_pairs, draw, row_curvature
from .shard import Shard

CACHED_ENTRIES = 2**17  # so many stay in L2, where any order is quick to read
SLABS = 24  # a copy of sampled rows holds at most one in so many of X's


def sum_grams(
    shard: Shard, parameters: np.ndarray, by_row: Any, plan: Plan, coupled: bool
) -> np.ndarray:
    """Return padded upper triangles of weighted sums of [x - centre, 1] times its transpose.

    There is one matrix per output, weighted by p (1 - p); or, if `coupled`, one per pair of
    classes a < b, weighted by p[a] p[b].
    """
    sample = draw(shard, parameters, row_curvature(shard, parameters, by_row), plan, coupled)
    matrix, n_sampled, n_grams = shard.matrix, len(sample.rows), len(sample.pairs)
    cost = min(plan.share * matrix.n_rows, n_sampled) * shard.costs.gram_row(plan.single)
    cost += 2 * n_grams * n_sampled
    shape = kernels.gram_shape(matrix.n_features)
    # Threads share out the matrices, or, when there are few, the rows as well.
    n_tasks = len(split(MOST_TASKS, cost, most=16))
    groups = [slice(*span) for span in cut(n_grams, n_tasks)]
    n_copies = min(n_tasks // len(groups), max(2, n_sampled // (2 * shape[0]))) or 1
    n_copies = 1 if len(groups) >= 4 else min(n_copies, 4)
    grams = np.zeros((n_copies, n_grams, *shape))

    def add(view: kernels.Matrix, sample: Sample, copy: int, group: slice, *span: int) -> None:
        own = *sample[:4], sample.pairs[group], sample.thresholds[group]
        kernels.add_grams(view, plan.centre, own, plan.single, grams[copy, group], *span)

    n_rounds = 1 + int(cost / (n_copies * len(groups) * LONGEST_TASK))
    # A scattered row takes a cache line per value, so a round's rows are copied first.
    by_slabs = matrix.has_scattered_rows and matrix.n_entries > CACHED_ENTRIES and n_sampled > 0
    if by_slabs:
        slab_rows = max(matrix.n_rows // SLABS, CACHED_ENTRIES // matrix.n_features, 1)
        n_rounds = max(n_rounds, 1 + n_sampled // slab_rows)
    spans = cut(n_sampled, n_copies * n_rounds)
    for first in range(0, len(spans), n_copies):
        batch, source = spans[first : first + n_copies], (matrix.view, sample)
        if by_slabs:
            start, stop = batch[0][0], batch[-1][1]
            numbers = (np.arange(n_sampled) - start).clip(0, stop - start - 1)
            slab = matrix.take_rows(sample.rows[start:stop], shard.workers)
            source = slab.view, sample._replace(rows=numbers)
        tasks = [(copy, group, *span) for copy, span in enumerate(batch) for group in groups]
        shard.workers.map(partial(add, *source), tasks)
    return grams[0] if n_copies == 1 else grams.sum(axis=0)


def assemble(grams: np.ndarray, chosen: np.ndarray, ridge: float, coupling: float) -> np.ndarray:
    """Run the kernel `multinomial_hessian` on the parameters of a mask with a row per output."""
    places = np.full((max(2, len(chosen)), chosen.shape[1]), -1)
    places[: len(chosen)][chosen] = np.arange(np.count_nonzero(chosen))
    return kernels.multinomial_hessian(grams, places, ridge, coupling)


def exact_grams(matrix: Matrix, weights: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return the coupled Gram matrices of all of a few rows, given each class's probability."""
    pairs, rows = class_pairs(p.shape[1]), np.arange(matrix.n_rows)
    sample = Sample(rows, weights, np.ones(len(rows)), p.T.copy(), pairs, np.zeros(len(pairs)))
    grams = np.zeros((len(pairs), *kernels.gram_shape(matrix.n_features)))
    kernels.add_grams(matrix.view, np.zeros(matrix.n_features), sample, False, grams, 0, len(rows))
    return grams
