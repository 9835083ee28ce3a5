"""Cut Dask collections into blocks of whole rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from .targets import as_column, encode_labels


def _as_rows(X: Any) -> da.Array:
    """Return X as a Dask array whose blocks hold whole rows."""
    if not isinstance(X, da.Array):
        X = X.astype(np.float32 if (X.dtypes == np.float32).all() else np.float64).to_dask_array()
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got {X.ndim}D instead.")
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def _with_known_chunks(values: da.Array) -> da.Array:
    if not np.isnan(values.shape).any():
        return values
    return values.persist().compute_chunk_sizes()


def _blocks_beside(values: Any, X: da.Array, name: str) -> list:
    """Cut one value per row into the blocks of X."""
    if values is None:
        if name == "y":
            as_column(None, 0)
        return [None] * X.numblocks[0]
    if np.isscalar(values):
        return [values] * X.numblocks[0]
    if not dask.is_dask_collection(values):
        values = as_column(values, X.shape[0])
        return [
            dask.delayed(part, traverse=False)
            for part in np.split(values, np.cumsum(X.chunks[0])[:-1])
        ]
    if not isinstance(values, da.Array):
        is_numpy = isinstance(getattr(values, "dtype", None), np.dtype | None)
        values = (values if is_numpy else values.astype(object)).to_dask_array()
    values = _with_known_chunks(values)
    if values.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {X.shape[0]} rows, "
            f"but {name} has shape {values.shape}."
        )
    return list(values.rechunk({0: X.chunks[0]}).to_delayed(optimize_graph=False).ravel())


def _distinct(y: Any) -> np.ndarray:
    return encode_labels(as_column(y, len(y)))[0]


def labelled_blocks(X: Any, y: Any, sample_weight: Any) -> tuple[list[list], np.ndarray]:
    """Return the lazy X, y and weights of each block that has rows, and the sorted classes."""
    X = _with_known_chunks(_as_rows(X))
    if 0 in X.shape:
        raise ValueError(f"X must have at least one row and column; got shape {X.shape}.")
    columns = (
        X.to_delayed(optimize_graph=False).ravel(),
        _blocks_beside(y, X, "y"),
        _blocks_beside(sample_weight, X, "sample_weight"),
    )
    blocks = [block for *block, count in zip(*columns, X.chunks[0], strict=True) if count]
    distinct = dask.compute(*(dask.delayed(_distinct)(labels) for _, labels, _ in blocks))
    return blocks, encode_labels(np.concatenate(distinct))[0]


def _predict_block(predict: Callable, empty: np.ndarray, block: Any) -> np.ndarray:
    return predict(block) if block.shape[0] else empty


def predict_lazily(X: Any, predict: Callable, n_features: int) -> da.Array:
    """Map a function of rows over X's blocks."""
    rows = _as_rows(X)
    empty = predict(np.zeros((1, n_features), rows.dtype))[:0]
    return rows.map_blocks(
        partial(_predict_block, predict, empty),
        chunks=(rows.chunks[0], *((size,) for size in empty.shape[1:])),
        drop_axis=[] if empty.ndim == 2 else [1],
        meta=empty,
    )
