"""Where each column's values lie under the rows' weights, whatever their labels."""

from functools import partial

import numpy as np

from .._data.devices import to_host
from .._data.matrix import DenseMatrix, Matrix
from .._runtime.parallel import Workers
from .response import CROSS_ENTROPY, Response
from .shard import Shard
from .source import InMemory, RowSource, Sharded, Source, middle

# Of so many rows, so many must differ from the median: among many sparse columns, fewer values
# would lie close together by chance.
BULK_ROWS, LEAST_VARIED = 63, 8
CANCELLING = 100  # deviations from zero, where a sum of squares has lost four digits


def _unlabelled(response: Response) -> Response:
    return Response(CROSS_ENTROPY, np.zeros(len(response.targets), np.int32), response.weights, 1)


def means_and_spreads(source: Source, is_table: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation, from one pass of one output."""
    is_plain = isinstance(source, InMemory) and source.shard.response.offsets is None
    is_plain = is_plain and source.costs.n_outputs == 1
    unlabelled = source if is_plain else source.with_response(_unlabelled)
    # A table's numbers are dense, however many levels it has.
    centre = unlabelled.dense_centre if is_table or not source.costs.is_sparse else None
    origin = np.zeros((source.costs.n_features + 1, 1))  # where every row has the same curvature
    totals, means, scatters = unlabelled.moments(origin, centre)
    return means[:, 0], np.sqrt(scatters[:, 0] / totals[0])


def _summed(matrix: Matrix) -> Matrix:
    return matrix.by_rows(Workers(1)) if matrix.is_sparse else matrix


def _dense(columns: np.ndarray, matrix: Matrix) -> Matrix:
    return DenseMatrix.of(matrix.take_columns(columns).dense_rows(np.arange(matrix.n_rows)))


def exact_means_and_spreads(source: Source, is_table: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the same, even of a sparse X that stores an entry twice, or has a large offset."""
    if is_table or not source.costs.is_sparse:
        return means_and_spreads(source, is_table)
    assert isinstance(source, Sharded)
    source = source.with_matrix(_summed)
    means, spreads = means_and_spreads(source, is_table)
    if len(full := np.flatnonzero(abs(means) > CANCELLING * spreads)):
        dense = source.with_matrix(partial(_dense, full))
        means[full], spreads[full] = means_and_spreads(dense, is_table)
    return means, spreads


def ranges(source: Source) -> np.ndarray:
    """Return each column's highest value less its lowest, in the rows that have weight."""
    lowest, highest = source.with_response(_unlabelled).class_ranges[:, 0]
    return highest - lowest


def _bulk_ranges(few: np.ndarray) -> np.ndarray:
    few = np.sort(few, axis=0)
    gaps = np.diff(few, axis=0, append=np.inf)
    gaps[gaps <= 8 * np.finfo(float).eps * abs(few)] = np.inf  # a few roundings part no values
    gaps.sort(axis=0)
    counts = np.isfinite(gaps).sum(axis=0).clip(1)
    medians = np.take_along_axis(gaps, (counts[None] - 1) // 2, 0)[0]
    is_varied = (few != few[len(few) // 2]).sum(axis=0) >= LEAST_VARIED
    return np.where(is_varied, medians * counts, np.inf)


def _shard_bulk_ranges(shard: Shard) -> np.ndarray | None:
    if not shard.response.weighing.largest:
        return None
    (columns, few), found = shard.spaced_rows(BULK_ROWS), np.full(shard.costs.n_features, np.inf)
    found[columns] = _bulk_ranges(few)
    return found


def bulk_ranges(source: RowSource) -> np.ndarray:
    """Return each column's range without its sentinels, however common, or else infinity.

    That is the median gap between the distinct values of a few rows, times the number of gaps.
    """
    if isinstance(source, Sharded):
        return source.reduce(_shard_bulk_ranges, merge=middle)
    few = to_host(source.array(source.response().spaced_rows(BULK_ROWS)))
    return _bulk_ranges(np.asarray(few, float))
