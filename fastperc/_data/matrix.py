"""Turn X, as users hold it, into a view that the kernels can read."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers, split


def as_matrix(X: Any) -> kernels.Matrix:
    """View X, copying only what the kernels cannot read. Its values are not yet checked."""
    if type(X) in (np.ndarray, np.memmap) and (matrix := kernels.dense_matrix(X)):
        return matrix
    if sparse.issparse(X):
        return _sparse_matrix(X)
    refuse_masked(X, "X")
    if hasattr(X, "sparse"):
        X = _convertible(X)
    X = check_array(
        np.asarray(X) if isinstance(X, np.matrix) else X,
        dtype=[np.float64, np.float32],
        accept_sparse=True,
        ensure_all_finite=False,
        input_name="X",
    )
    if sparse.issparse(X):  # a data frame of sparse columns
        return _sparse_matrix(X)
    return kernels.dense_matrix(X) or _copied(X)


def _convertible(frame: Any) -> Any:
    """Return a frame of sparse columns in a form that `check_array` reads rightly."""
    if frame.ndim == 1 or any(dtype.fill_value != 0 for dtype in frame.dtypes):
        return frame.sparse.to_dense()  # only zeros may be left out of a sparse matrix
    # Beside numbers, booleans would turn into objects.
    floats = {
        name: type(dtype)(float, 0) for name, dtype in frame.dtypes.items() if dtype.kind == "b"
    }
    return frame.astype(floats) if floats else frame


def refuse_masked(values: Any, name: str) -> None:
    """Refuse masked values, which a plain array would expose as if they were real."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Fill them in, or drop their rows.")


def _copied(X: np.ndarray) -> kernels.Matrix:
    matrix = kernels.dense_matrix(np.array(X, _float_type(X), order="C"))
    assert matrix is not None
    return matrix


def _float_type(values: np.ndarray) -> type:
    return np.float32 if values.dtype.type is np.float32 else np.float64


def _sparse_matrix(X: Any) -> kernels.Matrix:
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be 2-D, with at least one row and column; got shape {X.shape}.")
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    # SciPy trusts the indices as it converts, so check them first, on a shallow copy.
    if X.format in ("csc", "bsr"):
        X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
        X.check_format(full_check=True)
    elif X.format == "coo":
        X = sparse.coo_array((X.data, (X.row, X.col)), shape=X.shape)
    X = X.tocsr()
    index_type = np.int32 if X.indices.dtype == X.indptr.dtype == np.int32 else np.int64
    return kernels.sparse_matrix(
        np.require(X.data, _float_type(X.data), ["C", "A"]),
        np.require(X.indices, index_type, ["C", "A"]),
        np.require(X.indptr, index_type, ["C", "A"]),
        *X.shape,
    )


def as_array(matrix: kernels.Matrix) -> Any:
    """Return the ndarray or CSR array behind a view. It may be the caller's: do not write."""
    if matrix.is_sparse:
        return sparse.csr_array(matrix.arrays, shape=(matrix.n_rows, matrix.n_features))
    return matrix.arrays


def is_mapped(matrix: kernels.Matrix) -> bool:
    """Say whether X is a file, which may well be larger than memory."""
    return isinstance(matrix.arrays, np.memmap)


def take_rows(matrix: kernels.Matrix, rows: np.ndarray, workers: Workers) -> kernels.Matrix:
    """Copy some rows, dense ones to C order."""
    if not matrix.is_fortran:
        return as_matrix(as_array(matrix)[rows])
    taken = np.empty((len(rows), matrix.n_features), matrix.arrays.dtype)
    workers.map(partial(kernels.take_rows, matrix, rows, taken), split(len(rows), 2 * taken.size))
    return as_matrix(taken)


def take_columns(matrix: kernels.Matrix, columns: np.ndarray) -> kernels.Matrix:
    """Copy some distinct columns."""
    if not matrix.is_sparse:
        return as_matrix(matrix.arrays[:, columns])
    places = np.full(matrix.n_features, -1, np.int64)
    places[columns] = np.arange(len(columns))
    values, *indices = kernels.take_columns(matrix, places)
    index_type = np.int32 if len(values) < 2**31 else np.int64
    kept, offsets = (each.astype(index_type, copy=False) for each in indices)
    return kernels.sparse_matrix(values, kept, offsets, matrix.n_rows, len(columns))


def by_rows(matrix: kernels.Matrix, workers: Workers) -> kernels.Matrix:
    """Return X, or a copy, in which each row is contiguous and names no column twice.

    A memory map is never copied.
    """
    if matrix.is_sparse:
        if not kernels.has_duplicates(matrix):
            return matrix
        X = as_array(matrix).copy()
        X.sum_duplicates()
        return as_matrix(X)
    if matrix.is_fortran and not is_mapped(matrix):
        return take_rows(matrix, np.arange(matrix.n_rows), workers)
    return matrix


def largest_magnitude(matrix: kernels.Matrix, workers: Workers) -> float:
    """Return the largest |value| in X, after refusing NaN and infinity."""
    spans = split(matrix.n_rows, 0.5 * matrix.n_entries)
    found = workers.map(partial(kernels.largest_magnitude, matrix), spans)
    for (start, stop), largest in zip(spans, found, strict=True):
        if largest != largest:
            rows = as_array(matrix)[start:stop]
            values = rows.data if matrix.is_sparse else rows
            if np.isnan(values).any():
                raise ValueError(
                    "Input X contains NaN. Drop those rows, or fill them in, for example with "
                    "sklearn.impute.SimpleImputer."
                )
            raise ValueError("Input X contains infinity.")
    return max(found)


def pass_cost(matrix: kernels.Matrix, n_outputs: int) -> float:
    """Estimate the cost of scoring every row and summing a gradient."""
    per_entry = 2 + 0.5 * n_outputs if matrix.is_sparse else 0.45 + 0.1 * n_outputs
    return matrix.n_entries * per_entry + matrix.n_rows * (2 + 2 * n_outputs)
