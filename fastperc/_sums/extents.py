"""How large each column's values are, in a shard's rows that have weight."""

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, cut
from .shard import HessianPoint, Shard

EMPTY_RANGE = [[np.inf], [-np.inf]]


def _spans(shard: Shard, n_rows: int) -> list[tuple[int, int]]:
    """Cut rows for Ctrl-C's sake. These loops take a few times as long as a pass of one output."""
    return cut(n_rows, 1 + int(4 * shard.matrix.pass_cost(1) / LONGEST_TASK))


def class_ranges(shard: Shard) -> np.ndarray:
    """See `Source.class_ranges`."""
    n_classes, weighted = max(2, shard.costs.n_outputs), shard.response.weighted_rows()
    places, labels, _ = shard.response.outcomes(weighted)
    rows, labels = weighted[places], labels.astype(np.int32, copy=False)
    ranges = np.full((n_classes, 2, shard.costs.n_features), EMPTY_RANGE)
    counts = np.zeros((n_classes, shard.costs.n_features))
    for start, stop in _spans(shard, len(rows)):
        span = slice(start, stop)
        kernels.class_ranges(shard.matrix.view, rows[span], labels[span], ranges, counts)
    lowest, highest = ranges = ranges.swapaxes(0, 1)
    if shard.matrix.view.is_sparse:
        has_zero = counts < np.bincount(labels, minlength=n_classes)[:, None]
        np.minimum(lowest, 0, out=lowest, where=has_zero)
        np.maximum(highest, 0, out=highest, where=has_zero)
    return ranges


def merge_ranges(*parts: np.ndarray) -> np.ndarray:
    """Return the ranges that hold those of several shards."""
    lowest, highest = zip(*parts, strict=True)
    return np.array([np.min(lowest, axis=0), np.max(highest, axis=0)])


def magnitude_sums(shard: Shard, point: HessianPoint) -> np.ndarray:
    """Return each column's sum of h |x|, above its sum of h where x is not zero."""
    by_row, sums = shard.row_curvature(point), np.zeros((2, shard.costs.n_features))
    for span in _spans(shard, len(by_row)):
        kernels.column_magnitudes(shard.matrix.view, by_row, sums, *span)
    return sums
