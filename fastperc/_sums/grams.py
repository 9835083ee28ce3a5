"""Sum the outer products of a sample of a shard's rows."""

import math
from functools import partial, reduce
from itertools import accumulate, product
from operator import iadd
from typing import Any

import numpy as np

from .._algebra.vectors import Algebra
from .._data.matrix import Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, MOST_TASKS, Workers, cut, split
from .response import SQUARED_ERROR, Response
from .sampling import Sample, Sampling, class_pairs, draw
from .shard import HessianPoint, Shard

CACHED_ENTRIES = 2**17  # so many stay in L2, where any order is quick to read
NEIGHBOURS = 8  # rows of float64 to a cache line; a copy gains nothing on so close a sample
SLABS = 24  # a copy of sampled rows holds at most one in so many of X's,
WHOLE_BYTES = 2**25  # or all of a small X, if most of its rows are sampled
MOST_COPIES = 4, 8  # of the sums, for dense rows and for sparse ones
PART_COLUMNS = 96  # whose products take about as long as reading the rows


def sum_grams(
    shard: Shard, point: HessianPoint, sampling: Sampling, places: np.ndarray | None
) -> np.ndarray:
    """Return padded upper triangles of weighted sums of [x - centre, 1] times its transpose.

    There is one per output, weighted by p (1 - p); or, given the `places` of some parameters,
    one per pair of classes a < b, weighted by p[a] p[b]. They lie end to end.
    """
    widths = [shard.costs.n_features] if sampling.is_pooled else _widths(shard, places)
    matrix, is_most = shard.matrix, 2 * sampling.share * len(widths) > 1
    if matrix.has_scattered_rows and matrix.n_bytes <= WHOLE_BYTES and is_most:
        shard.matrix = matrix.by_rows(shard.workers)  # later passes gain too
    samples = draw(shard, point, sampling, coupled=places is not None)
    return reduce(
        iadd, (_sum_sample(shard, sample, sampling, places, widths) for sample in samples)
    )


def weighted_gram(X: Matrix, weights: np.ndarray, workers: Workers) -> np.ndarray:
    """Return X.T @ diag(weights) @ X in the upper triangle."""
    ones, width = np.ones(X.n_rows), X.n_features
    sample = Sample(
        np.arange(X.n_rows), weights, ones, ones[None], np.zeros((1, 2), int), ones[:1] * 0
    )
    shard = Shard(X, Response(SQUARED_ERROR, ones, None, 1), workers)
    gram = _sum_sample(shard, sample, Sampling(np.zeros(width), 0, 1, False), None, [width])
    return gram.reshape(kernels.gram_shape(width))[:width, :width]


def sum_pairs(shard: Shard, point: HessianPoint, sampling: Sampling) -> np.ndarray:
    """Return the weighted sum of p[a] p[b], for every two classes."""
    algebra, n_classes = Algebra(shard.workers), shard.costs.n_outputs
    sums = np.zeros((n_classes, n_classes))
    for sample in draw(shard, point, sampling, coupled=False):
        if view := kernels.dense_matrix(p := sample.factors[:n_classes]):
            sums += algebra.product(view, p * sample.weights)
    return sums


def _widths(shard: Shard, places: np.ndarray | None) -> list[int]:
    """Return each matrix's number of columns of X."""
    if places is None:
        return [shard.costs.n_features] * shard.costs.n_outputs
    chosen = places[:, :-1] >= 0
    if chosen[:-1].all():  # every pair has every column
        return [chosen.shape[1]] * math.comb(len(chosen), 2)
    chosen = chosen[:, chosen.any(axis=0)]
    unions = ((chosen[a] | chosen[a + 1 :]).sum(axis=1) for a in range(len(chosen)))
    return np.concatenate(list(unions)).tolist()


def _sum_sample(
    shard: Shard, sample: Sample, sampling: Sampling, places: Any, widths: list[int]
) -> np.ndarray:
    matrix, n_sampled, n_grams = shard.matrix, len(sample.rows), len(widths)
    costs = shard.costs.narrowed(sum(widths) / n_grams)
    if costs.is_sparse:  # the chosen columns hold most of the entries
        costs = costs._replace(n_entries=shard.costs.n_entries)
    costs = costs._replace(n_outputs=1) if sampling.is_pooled else costs
    cost = costs.kept_rows(n_grams, sampling.share * matrix.n_rows) * costs.gram_row(
        sampling.single
    )
    cost = (
        cost * min(1, n_sampled / min(1, sampling.share) / matrix.n_rows) + 2 * n_grams * n_sampled
    )
    ends = [0, *accumulate(math.prod(kernels.gram_shape(width)) for width in widths)]
    # Threads share out the matrices; or, when there are few, the rows; and then the columns.
    n_tasks, algebra = len(split(MOST_TASKS, cost)), Algebra(shard.workers)
    groups = [slice(*span) for span in cut(n_grams, n_tasks)]
    n_copies = min(n_tasks // len(groups), max(2, n_sampled // (2 * max(widths) + 2)))
    # Each copy must be cleared and added up.
    n_copies = min(n_copies, MOST_COPIES[costs.is_sparse], int(cost / 8 / ends[-1]))
    n_copies = max(1, n_copies) if len(groups) < MOST_COPIES[False] else 1
    grams, n_whole = algebra.zeros((n_copies, ends[-1])), n_copies * len(groups)
    n_parts = 1
    if n_tasks > n_whole and not matrix.view.is_sparse:
        n_parts = _count_parts(n_whole, min(n_tasks, shard.workers.n_threads), max(widths))

    def add(view: kernels.Matrix, sample: Sample, copy: int, group: slice, *span: Any) -> None:
        own = *sample[:4], sample.pairs[group], sample.thresholds[group]
        out = grams[copy, ends[group.start] : ends[group.stop]]
        kernels.add_grams(view, sampling.centre, own, places, sampling.single, out, *span)

    n_rounds = 1 + int(cost / (n_whole * LONGEST_TASK))
    # A scattered row takes a cache line per value, so a round's rows are copied first.
    by_slabs = matrix.has_scattered_rows and matrix.n_entries > CACHED_ENTRIES and n_sampled > 0
    is_thin = NEIGHBOURS * n_sampled < matrix.n_rows and not kernels.packs_by_columns(matrix.view)
    by_slabs &= n_grams > 1 or is_thin
    if by_slabs:
        slab_rows = max(matrix.n_rows // SLABS, CACHED_ENTRIES // matrix.n_features, 1)
        n_rounds = max(n_rounds, 1 + n_sampled // slab_rows)
    spans = cut(n_sampled, n_copies * n_rounds)
    for first in range(0, len(spans), n_copies):
        batch = spans[first : first + n_copies]
        rows = (
            _slab(shard, sample, batch[0][0], batch[-1][1]) if by_slabs else (matrix.view, sample)
        )
        choices = product(enumerate(batch), groups, range(n_parts))
        tasks = [(copy, group, *span, part, n_parts) for (copy, span), group, part in choices]
        shard.workers.map(partial(add, *rows), tasks)
        del rows  # before the next is made
    return algebra.combine(grams[0], np.ones(n_copies - 1), grams[1:]) if n_copies > 1 else grams[0]


def _count_parts(n_whole: int, n_threads: int, width: int) -> int:
    """Say into how many to cut each task's columns, so that the last thread ends soonest."""
    counts = range(1, max(1, width // PART_COLUMNS) + 1)
    # Each part reads all its rows again.
    return min(counts, key=lambda n: -(-n * n_whole // n_threads) * (width / n + PART_COLUMNS))


def _slab(shard: Shard, sample: Sample, start: int, stop: int) -> tuple[kernels.Matrix, Sample]:
    numbers = (np.arange(len(sample.rows)) - start).clip(0, stop - start - 1)
    slab = shard.matrix.take_rows(sample.rows[start:stop], shard.workers)
    return slab.view, sample._replace(rows=numbers)


def number_places(chosen: np.ndarray) -> np.ndarray:
    """Count off the parameters of a mask with a row per output, as `multinomial_hessian` wants."""
    places = np.full((max(2, len(chosen)), chosen.shape[1]), -1)
    places[: len(chosen)][chosen] = np.arange(np.count_nonzero(chosen))
    return places


def exact_hessian(
    matrix: Matrix, weights: np.ndarray, p: np.ndarray, chosen: np.ndarray
) -> np.ndarray:
    """Return the Hessian's upper triangle on all of a few rows, given each class's probability."""
    pairs, rows, places = class_pairs(p.shape[1]), np.arange(matrix.n_rows), number_places(chosen)
    sample = Sample(rows, weights, np.ones(len(rows)), p.T.copy(), pairs, np.zeros(len(pairs)))
    grams = np.zeros((len(pairs), *kernels.gram_shape(matrix.n_features)))
    centre = np.zeros(matrix.n_features)
    kernels.add_grams(matrix.view, centre, sample, places, False, grams, 0, len(rows))
    return kernels.multinomial_hessian(grams, places)
