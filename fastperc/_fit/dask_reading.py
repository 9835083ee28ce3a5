"""Check rows that are on Dask, and make a shard of each block."""

from functools import partial
from typing import Any

import dask
import numpy as np

from .._data.dask_blocks import Blocks, cut_like
from .._data.survey import TableOptions, choose_encoding, may_need_encoding, survey
from .._data.tables import Encoding, encode
from .._data.targets import as_column, encode_labels
from .._reading.rows import PerRow, read_response
from .._runtime.parallel import Workers
from .._sums.cluster import Cluster
from .._sums.shard import Shard


def _blocks_beside(X: Blocks, name: str, values: Any) -> list:
    """Cut one value per row into the blocks of X."""
    n_rows = sum(X.lengths)
    if name != "y" and (values is None or np.isscalar(values)):
        return [values] * np.count_nonzero(X.lengths)
    if not isinstance(values, Blocks):
        values = values if name == "shares" else as_column(values, n_rows)
    elif sum(values.lengths) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but {name} has {sum(values.lengths)}."
        )
    return cut_like(values, X.lengths)


def _distinct(y: Any) -> np.ndarray:
    return encode_labels(as_column(y, len(y)))[0]


def _shard(classes: Any, encoding: Encoding | None, X: Any, *per_row: Any) -> Shard:
    matrix, rows = encode(X, encoding), PerRow(*per_row)
    rows.require_aligned(X)
    return Shard(matrix, read_response(rows, matrix.n_rows, classes)[0], Workers(1))


def _encoding(given: Any, X: Blocks, table: TableOptions | Encoding | None) -> Encoding | None:
    """Choose one for all the blocks, unless `table` is one."""
    if not isinstance(table, TableOptions):
        return table
    if not may_need_encoding(given, table):
        return None
    surveys = map(dask.delayed(partial(survey, options=table)), cut_like(X, X.lengths))
    return choose_encoding(dask.compute(*surveys), table)


def read_blocks(
    given: Any, X: Blocks, rows: PerRow, classes: Any, table: TableOptions | Encoding | None
) -> tuple[Cluster, np.ndarray, Encoding | None]:
    """Return the shards of the `given` X's blocks, and the classes and the encoding."""
    encoding = _encoding(given, X, table)
    if not sum(X.lengths):
        raise ValueError("X must have at least one row.")
    columns = PerRow._make(map(partial(_blocks_beside, X), rows._fields, rows))
    if rows.trials is not None:
        classes = np.arange(2)
    elif classes is None:
        distinct = dask.compute(*map(dask.delayed(_distinct), columns.y))
        classes = encode_labels(np.concatenate(distinct))[0]
    blocks = zip(cut_like(X, X.lengths), *columns, strict=True)
    return Cluster.of(partial(_shard, classes, encoding), blocks), classes, encoding
