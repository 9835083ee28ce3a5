"""Check the arguments of many fits, and find which of them vary."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._data.columns import Table
from .._data.devices import is_foreign, to_host
from .._data.frames import (
    as_table,
    in_memory,
    is_on_dask,
    refuse_lazy,
    refuse_masked,
    require_aligned,
    stored_precision,
)
from .._data.matrix import Matrix
from .._data.records import as_dicts, read_dicts
from .._data.survey import TableOptions, choose_encoding, survey
from .._data.tables import Encoding, encode
from .._data.targets import (
    as_column,
    check_numbers,
    check_weights,
    encode_labels,
    require_two_classes,
)
from .._fit.reading import FitInfo
from .._reading.features import encoding_of, feature_attributes
from .._reading.rows import PerRow, number_groups, read_labels, read_offsets, success_shares
from .._runtime.parallel import Workers, pieces
from .inputs import Groups, Inputs, PerFit
from .no_columns import NoColumns, has_no_columns

SLAB_ENTRIES = 2**20  # that are looked at together before the fits
NO_COLUMNS_OF_Y = (
    " Here a 2-D y is several targets, never one-hot classes. For such classes, pass "
    "np.argmax(y, axis=1). For a fit of each column, transpose y."
)
JOIN_THEM = "For fits of different lengths, join their rows end to end, and pass by a key for each."


class Data(NamedTuple):
    """The arguments, as far as they have been read."""

    matrix: Matrix  # the first table
    info: FitInfo
    inputs: Inputs
    keys: np.ndarray
    candidates: list | None  # their names, if they have any
    precision: float  # the relative rounding error of the roughest values, as they were stored


def read_many(
    X: Any, rows: PerRow, by: Any, scan: Any, options: TableOptions, n_jobs: int | None
) -> Data:
    """Check all that can be checked without reading each fit's own."""
    if not is_stack(X):
        X, by, *held = in_memory(X, by, *rows)  # together, so that their rows correspond
        rows = PerRow(*held)
    rows.require_aligned(X)
    require_aligned(X, by=by, scan=scan)
    if is_name(by):
        X, by = split_off(X, by)
    stack = as_stack(X)
    _require_one_length(stack)
    (table,) = in_memory(stack[0])
    if scan is not None and has_no_columns(table):  # a polars frame then has no rows either
        matrix: Matrix = NoColumns.of_length(count_rows(table) or count_rows(scan))
        stack, table, encoding = [table], np.empty((0, 0)), None
    else:
        encoding = stack_encoding(stack, options)
        matrix = encode(table, encoding)
    n_rows, names = matrix.n_rows, None
    precision = max(map(stored_precision, stack if isinstance(stack, Sequence) else [table]))
    classes, fields, lengths = read_rows(rows, n_rows)
    inputs, keys = Inputs(tables=None, groups=None, candidates=None, **fields), None
    if len(stack) > 1:
        convert = partial(read_tables, encoding, (n_rows, matrix.n_features), column_labels(table))
        inputs, lengths["X"] = inputs._replace(tables=PerFit(convert, (stack,))), len(stack)
    if scan is not None:
        names, candidates, own_precision = read_scan(scan, n_rows)
        keys, precision = _as_keys(names), max(precision, own_precision)
        inputs, lengths["scan"] = inputs._replace(candidates=candidates), candidates.n_fits
    if by is not None:
        keys, groups = read_groups(by, n_rows)
        inputs, lengths["by"] = inputs._replace(groups=groups if len(keys) > 1 else None), len(keys)
    n_fits, workers = count_fits(lengths), Workers(n_jobs)
    attributes = feature_attributes(table, matrix.n_features, encoding) | {"classes_": classes}
    has_offsets = rows.offset is not None and bool(np.any(inputs.offsets.values[0]))
    per_row = has_offsets, rows.trials is not None, 0
    info = FitInfo(attributes, np.dtype(float), workers, {}, column_labels(table), *per_row)
    if keys is None or len(keys) < n_fits:
        keys, names = np.arange(n_fits), None
    return Data(matrix, info, inputs, keys, names, precision)


def count_rows(values: Any) -> int:
    """Return the length of a table or a column, of any library."""
    refuse_lazy(values, "scan")
    return (
        len(values)
        if hasattr(values, "__len__") and not sparse.issparse(values)
        else values.shape[0]
    )


def _require_one_length(stack: Any) -> None:
    lengths = (
        sorted(set(map(count_rows, stack)))
        if isinstance(stack, Sequence) and len(stack) > 1
        else []
    )
    if len(lengths) > 1:
        raise ValueError(
            f"The tables of X must have one shape, but they have from {lengths[0]} to "
            f"{lengths[-1]} rows. {JOIN_THEM}"
        )


def _as_keys(names: list | None) -> np.ndarray | None:
    """Return an array in which each name keeps its type."""
    if names is None:
        return None
    if len(set(map(type, names))) == 1 and not isinstance(names[0], tuple):
        return np.array(names)
    return np.fromiter(names, object)


def is_stack(X: Any) -> bool:
    """Say whether X has a leading axis of tables."""
    if not isinstance(X, list | tuple):
        return len(getattr(X, "shape", ())) == 3
    return bool(X) and len(getattr(X[0], "shape", None) or np.shape(X[0])) == 2


def as_stack(X: Any) -> Any:
    """Return X with a leading axis. Only a stack stays on Dask."""
    if not is_stack(X):
        return in_memory(X)
    if not len(X):
        raise ValueError("X is a stack of no tables.")
    if is_on_dask(X):
        return X if len(X) > 1 else X.compute()
    refuse_masked(X, "X")
    return X if isinstance(X, list | tuple | np.ndarray) else np.asarray(to_host(X))


def _survey_tables(tables: np.ndarray, options: TableOptions) -> list:
    return survey(tables.reshape(-1, tables.shape[-1]), options)


def stack_encoding(stack: Any, options: TableOptions) -> Encoding | None:
    """Choose one for all the tables."""
    if isinstance(stack, Sequence):
        return encoding_of(stack, options)
    if not options.asks_for_encoding:
        return None
    if not is_on_dask(stack):
        return choose_encoding([_survey_tables(each, options) for each in _slabs(stack)], options)
    import dask

    blocks = stack.rechunk({1: -1, 2: -1}).to_delayed().flat
    surveys = dask.compute(*map(dask.delayed(partial(_survey_tables, options=options)), blocks))
    return choose_encoding(surveys, options)


def read_tables(encoding: Encoding | None, shape: tuple, labels: list, tables: Any) -> list[Matrix]:
    """View each, after checking that it has these column labels, and this shape once encoded."""
    if isinstance(tables, np.ndarray) and tables.itemsize not in tables.strides[1:]:
        tables = np.ascontiguousarray(tables)  # far sooner than one by one
    elif isinstance(tables, Sequence) and any(column_labels(x) != labels for x in tables):
        raise ValueError("The tables of X must all have the same columns, in the same order.")
    matrices = [encode(table, encoding) for table in tables]
    if shapes := {(each.n_rows, each.n_features) for each in matrices} - {shape}:
        raise ValueError(f"The tables of X must have one shape, not {shape} and {shapes.pop()}.")
    return matrices


def column_labels(table: Any) -> list:
    """Return a frame's, and none for anything else."""
    return list(getattr(table, "column_names", getattr(table, "columns", ())))


def is_name(by: Any) -> bool:
    """Say whether it is a column's, rather than a key for each row."""
    return isinstance(by, str | int | np.integer)


def split_off(X: Any, name: Any) -> tuple[Any, np.ndarray]:
    """Return a frame without one column, and that column."""
    if name not in column_labels(X):
        raise ValueError(f"by={name!r} is not a column of X. Name one, or pass a key for each row.")
    frame = nw.from_native(as_table(X), eager_only=True)
    return frame.drop([name]).to_native(), frame.get_column(name).to_numpy()


def named_keys(X: Any, name: Any) -> np.ndarray:
    """Return one column of a frame, or of rows that are dicts."""
    if rows := as_dicts(X):
        return read_dicts(rows, [name]).values[:, 0]
    return split_off(X, name)[1]


def read_keys(by: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys, and each row's index among them."""
    keys, codes = number_groups(to_host(in_memory(by)[0]), "by")
    if len(codes) != n_rows:
        raise ValueError(f"by must have a key for each of the {n_rows} rows, not {len(codes)}.")
    return keys, codes


def read_groups(by: Any, n_rows: int) -> tuple[np.ndarray, Groups]:
    """Return the distinct keys, and their rows."""
    keys, codes = read_keys(by, n_rows)
    table = sparse.csr_array((np.ones(n_rows, bool), codes, np.arange(n_rows + 1))).tocsc()
    return keys, Groups(*(each.astype(np.int32) for each in (table.indices, table.indptr)))


def as_lines(values: Any, name: str, n_rows: int) -> Any:
    """Give an argument that has a value per row a leading axis, if it has none."""
    refuse_masked(values := to_host(in_memory(values)[0]), name)
    if sparse.issparse(values):
        raise ValueError(f"{name} must be dense; it is a sparse matrix.")
    try:
        lines = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {name} must have one length. {JOIN_THEM}") from None
    if lines.ndim < 2 or (lines.shape == (n_rows, 1) and n_rows > 1):
        is_labels = name == "y" or lines.ndim
        return (as_column(values, n_rows) if is_labels else np.full(n_rows, values))[None]
    if lines.shape[1:] != (n_rows,) or not len(lines):
        has_columns = name == "y" and lines.ndim == 2 and len(lines) == n_rows
        raise ValueError(
            f"{name} must have shape ({n_rows},) or (n_fits, {n_rows}), with a row for each fit; "
            f"got {lines.shape}.{NO_COLUMNS_OF_Y if has_columns else ''}"
        )
    return lines


def _slabs(lines: np.ndarray) -> list[np.ndarray]:
    return pieces(lines, 1 + lines.size // SLAB_ENTRIES)


def _labels(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    return read_labels(y.ravel(), y.size, classes)[0].reshape(y.shape)


def checked_numbers(name: str, lines: np.ndarray) -> np.ndarray:
    """Return them as finite float64."""
    return check_numbers(lines.ravel(), lines.size, name).reshape(lines.shape)


def _offsets(classes: np.ndarray, lines: np.ndarray) -> np.ndarray:
    return read_offsets(lines.ravel(), lines.size, classes).reshape(lines.shape)


def _weights(lines: np.ndarray) -> np.ndarray:
    return np.reshape(check_weights(lines.ravel(), lines.size), lines.shape)  # type: ignore[arg-type]


def _shares(y: np.ndarray, trials: np.ndarray) -> np.ndarray:
    y, trials = np.broadcast_arrays(y, checked_numbers("trials", trials))
    return success_shares(y.ravel(), trials.ravel()).reshape(y.shape)


def read_rows(rows: PerRow, n_rows: int) -> tuple[np.ndarray, dict[str, Any], dict[str, int]]:
    """Return the classes, the fields of `Inputs`, and each argument's leading length."""
    given = {name: each for name, each in rows._asdict().items() if each is not None or name == "y"}
    lines = {name: as_lines(values, name, n_rows) for name, values in given.items()}
    lengths = {name: len(each) for name, each in lines.items()}
    count_fits(lengths)
    fields: dict[str, Any] = dict.fromkeys(("weights", "offsets", "trials"))
    if "trials" in lines:
        classes = np.arange(2)
        fields["targets"] = PerFit.of(_shares, lines["y"], lines["trials"])
        fields["trials"] = PerFit.of(partial(checked_numbers, "trials"), lines["trials"])
    else:
        found = [encode_labels(each.ravel())[0] for each in _slabs(lines["y"])]
        require_two_classes(classes := encode_labels(np.concatenate(found))[0])
        fields["targets"] = PerFit.of(partial(_labels, classes), lines["y"])
    if "sample_weight" in lines:
        fields["weights"] = PerFit.of(_weights, lines["sample_weight"])
    if "offset" in lines:
        fields["offsets"] = PerFit.of(partial(_offsets, classes), lines["offset"])
    return classes, fields, lengths


def count_fits(lengths: dict[str, int]) -> int:
    """Broadcast the leading axes."""
    if len(varying := {count for count in lengths.values() if count != 1}) > 1:
        told = ", ".join(f"{name} has {count}" for name, count in lengths.items() if count != 1)
        raise ValueError(f"The leading axes must have one length, or 1, but {told}.")
    return max(varying, default=1)


def _candidates(lines: Any) -> np.ndarray:
    if sparse.issparse(lines):
        lines = lines.toarray()
    try:
        if np.iscomplexobj(lines) or getattr(lines, "dtype", np.dtype(float)).kind in "mM":
            raise TypeError(lines.dtype)
        lines = np.ma.filled(lines.astype(float), np.nan) if np.ma.isMA(lines) else lines
        return np.ascontiguousarray(lines, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"scan cannot be read as numbers ({error}).") from None


def read_scan(scan: Any, n_rows: int) -> tuple[list | None, PerFit, float]:
    """Return the candidates' names, if they have any, their values, and their stored precision."""
    refuse_lazy(scan, "scan")
    is_series = nw.dependencies.is_into_series(scan)
    if is_series:
        scan = nw.from_native(scan, series_only=True).alias("scan").to_frame().to_native()
    if hasattr(scan, "columns"):
        table = Table(in_memory(scan)[0])
        names, shape = None if is_series else list(table.names), (table.n_rows, len(table.names))
        lines: Any = [table.column(place).numbers() for place in range(shape[1])]
    else:
        if is_foreign(scan) or not hasattr(scan, "shape") or hasattr(scan, "iloc"):
            scan = np.asarray(to_host(scan))
        scan = scan.reshape(-1, 1) if scan.ndim == 1 else scan
        names, shape = None, scan.shape
        lines = sparse.csr_array(scan.T) if sparse.issparse(scan) else scan.T
    if len(shape) != 2 or shape[0] != n_rows or not shape[1]:
        raise ValueError(f"scan must have shape ({n_rows}, n_candidates); got {shape}.")
    values = PerFit.of(_candidates, in_memory(lines)[0] if shape[1] == 1 else lines)
    return names, values, stored_precision(scan)
