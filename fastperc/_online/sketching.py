"""When perceptrons gain by reading a sketch of X; see src/online/sketch.pxi."""

from .._data.matrix import Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers, split
from .rule import PERCEPTRON, Rule

SKETCH_FROM_ENTRIES = 2**22  # less may well stay in cache
LARGEST_SKETCHED = 1e150  # so that no score overflows unseen
FILL_COST = 2.0  # in plain epochs, with the page faults
TRIAL_STEP = 32  # a trial before the first epoch visits one row in so many
MEMORY_DELAY = 3000  # the bytes that could have come while an unforeseen read waits


def can_sketch(rule: Rule, matrix: Matrix) -> bool:
    """Say whether a sketch is possible, and the epochs wait on memory."""
    return (
        rule.kind == PERCEPTRON
        and not rule.l1  # which changes every coefficient at every row
        and not (matrix.view.is_sparse or matrix.is_mapped)
        and kernels.LONG_ROW <= matrix.n_features <= kernels.WIDEST_SKETCH
        and matrix.n_entries >= SKETCH_FROM_ENTRIES
    )


def saving(matrix: Matrix, share_read: float) -> float:
    """Estimate the share of an epoch that a sketch saves, if some rows must be read anyway."""
    item_size = matrix.dtype.itemsize
    # Such a row was not fetched ahead, and the coefficients that it moves are coded again.
    read_cost = 1.5 + MEMORY_DELAY / (item_size * matrix.n_features)
    return 0.9 - 1 / item_size - share_read * read_cost


def pays(matrix: Matrix, n_visits: int, share_read: float) -> bool:
    """Say whether so many visits to rows would repay the making of a sketch."""
    return n_visits * saving(matrix, share_read) > FILL_COST * matrix.n_rows


def filled_sketch(matrix: Matrix, workers: Workers) -> kernels.Sketch:
    """Code all the rows."""
    sketch = kernels.Sketch(matrix.view)
    workers.map(sketch.fill, split(matrix.n_rows, matrix.n_entries))
    return sketch
