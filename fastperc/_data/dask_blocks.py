"""Cut Dask collections into blocks of whole rows, which all come from one computation.

After a shuffle, Dask orders a partition's rows anew each time that it computes them. It also gives
each selection of columns a shuffle of its own as it optimises. So graphs are left as they are.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from .matrix import DenseMatrix

SHUFFLES = "diskshuffle", "shuffle-transfer", "hash-join-transfer"  # tasks whose order is by chance


@dataclass
class Blocks:
    """A collection that has been computed, and is held by Dask."""

    parts: list[Delayed]
    lengths: list[int]
    meta: Any  # a data frame or a series with no rows, or else the shape of a row

    def gather(self) -> Any:
        """Bring it into memory."""
        return _join(*dask.compute(*self.parts))

    def collection(self) -> Any:
        """Return it as a Dask data frame or array."""
        if isinstance(self.meta, tuple):
            return stack(self.parts, self.lengths, *self.meta)
        import dask.dataframe as dd

        return dd.from_delayed(self.parts, self.meta, verify_meta=False)


def stack(parts: Iterable[Delayed], lengths: Iterable[Any], dtype: Any, *row: int) -> da.Array:
    """Return the Dask array whose blocks these are."""
    pairs = zip(parts, lengths, strict=True)
    return da.concatenate([da.from_delayed(part, (count, *row), dtype) for part, count in pairs])


def _as_rows(values: Any) -> Any:
    """Return a data frame, a series, or an array whose blocks hold whole rows."""
    if hasattr(values, "map_partitions"):
        return values
    values = da.asarray(values)
    return values.rechunk(dict.fromkeys(range(1, values.ndim), -1)) if values.ndim > 1 else values


def _count_rows(part: Any) -> int:
    return part.shape[0]


def _head(part: Any) -> Any:
    return part.iloc[:0]


def _shuffles(part: Delayed) -> frozenset[str]:
    names = {key[0] for key in part.dask if isinstance(key, tuple)}
    return frozenset(name for name in names if name.startswith(SHUFFLES))


def _refuse_separate_shuffles(parts: dict[int, list[Delayed]], inputs: Sequence) -> None:
    """Refuse rows that are still to be shuffled, unless all that goes with them is too."""
    shuffles = {_shuffles(each[0]) for each in parts.values()}
    if any(index not in parts and _has_rows(each) for index, each in enumerate(inputs)):
        shuffles.add(frozenset())
    if len(shuffles) > 1:
        raise ValueError(
            "X and y, or another input with a value per row, do not come from one run of a Dask "
            "shuffle, such as a merge, so their rows may be in different orders. Pass columns of "
            "one Dask data frame, or call persist() on that frame before you take it apart."
        )


def _has_rows(values: Any) -> bool:
    return isinstance(values, list | tuple) or bool(getattr(values, "shape", ()))


def hold(*inputs: Any) -> list[Any]:
    """Compute the Dask collections together, and return them as `Blocks`, and the others as is."""
    lazy = {i: _as_rows(each) for i, each in enumerate(inputs) if dask.is_dask_collection(each)}
    parts = {i: each.to_delayed(optimize_graph=False) for i, each in lazy.items()}
    parts = {i: list(getattr(each, "flat", each)) for i, each in parts.items()}
    _refuse_separate_shuffles(parts, inputs)
    (parts,) = dask.persist(parts, optimize_graph=False)
    lengths, metas = dask.compute(
        {i: [dask.delayed(_count_rows)(part) for part in each] for i, each in parts.items()},
        {
            i: (each.dtype, *each.shape[1:])
            if isinstance(each, da.Array)
            else dask.delayed(_head)(parts[i][0])
            for i, each in lazy.items()
        },
    )
    held = {i: Blocks(parts[i], lengths[i], metas[i]) for i in lazy}
    return [held.get(i, each) for i, each in enumerate(inputs)]


def gathered(values: Any) -> Any:
    """Bring one of the results of `hold` into memory."""
    return values.gather() if isinstance(values, Blocks) else values


def _join(*parts: Any) -> Any:
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], "csr")
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat([part for part in parts if len(part)] or parts[:1])
    return (np.ma if any(map(np.ma.isMaskedArray, parts)) else np).concatenate(parts)


def _join_spans(spans: list[slice], *parts: Any) -> Any:
    pairs = zip(parts, spans, strict=True)
    return _join(*(getattr(part, "iloc", part)[span] for part, span in pairs))


def cut_like(values: Blocks | np.ndarray, lengths: Sequence[int]) -> list[Delayed]:
    """Return blocks of these lengths, without the empty ones."""
    spans = [span for span in pairwise(accumulate(lengths, initial=0)) if span[0] < span[1]]
    if not isinstance(values, Blocks):
        return [dask.delayed(values[slice(*span)], traverse=False) for span in spans]
    if list(lengths) == values.lengths:
        return [part for part, count in zip(values.parts, lengths, strict=True) if count]
    starts, blocks = np.cumsum([0, *values.lengths]), []
    for start, stop in spans:
        taken = slice(starts.searchsorted(start, "right") - 1, starts.searchsorted(stop))
        within = [slice(max(0, start - first), stop - first) for first in starts[taken].tolist()]
        blocks.append(dask.delayed(partial(_join_spans, within))(*values.parts[taken]))
    return blocks


def _predict_block(view: Callable, predict: Callable, empty: np.ndarray, block: Any) -> np.ndarray:
    return predict(view(block)) if block.shape[0] else empty


def predict_lazily(X: Any, view: Callable, predict: Callable, n_features: int) -> da.Array:
    """Map a function of a `Matrix` over views of X's blocks."""
    rows = _as_rows(X)
    if rows.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got {rows.ndim}D instead.")
    dtypes = [rows.dtype] if isinstance(rows, da.Array) else rows.dtypes
    is_single = all(dtype == np.float32 for dtype in dtypes)
    empty = predict(DenseMatrix.of(np.zeros((1, n_features), "f" if is_single else "d")))[:0]
    predict = partial(_predict_block, view, predict, empty)
    if not isinstance(rows, da.Array):
        parts = list(map(dask.delayed(predict), rows.to_delayed()))
        return stack(parts, [np.nan] * len(parts), empty.dtype, *empty.shape[1:])
    return rows.map_blocks(
        predict,
        chunks=(rows.chunks[0], *((size,) for size in empty.shape[1:])),
        drop_axis=[] if empty.ndim == 2 else [1],
        meta=empty,
    )
