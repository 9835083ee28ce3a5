"""Check rows that are on Dask, and make a shard of each block."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np

from .._data.dask_blocks import Blocks, cut_like
from .._data.targets import as_column, encode_labels
from .._sums.cluster import Cluster


def _blocks_beside(values: Any, X: Blocks, name: str) -> list:
    """Cut one value per row into the blocks of X."""
    n_rows = sum(X.lengths)
    if name != "y" and (values is None or np.isscalar(values)):
        return [values] * np.count_nonzero(X.lengths)
    if not isinstance(values, Blocks):
        values = as_column(values, n_rows)
    elif sum(values.lengths) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {sum(values.lengths)}."
        )
    return cut_like(values, X.lengths)


def _distinct(y: Any) -> np.ndarray:
    return encode_labels(as_column(y, len(y)))[0]


def read_blocks(
    make_shard: Callable, X: Blocks, y: Any, weights: Any, classes: Any
) -> tuple[Cluster, Any]:
    """Call make_shard(classes, X, y, weights) on each block. Return those and the classes."""
    if not sum(X.lengths):
        raise ValueError("X must have at least one row.")
    labels, weights = _blocks_beside(y, X, "y"), _blocks_beside(weights, X, "sample_weight")
    if classes is None:
        classes = encode_labels(
            np.concatenate(dask.compute(*map(dask.delayed(_distinct), labels)))
        )[0]
    blocks = zip(cut_like(X, X.lengths), labels, weights, strict=True)
    return Cluster.of(partial(make_shard, classes), blocks), classes
