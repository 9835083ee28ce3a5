"""Turn X, as users hold it, into a `Matrix`."""

from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._runtime.dispatch import kernels
from .columns import Kind, Table, kinds_in, refuse_dates
from .devices import detached, is_foreign, is_on_device
from .frames import plain_numbers, refuse_masked
from .matrix import DenseMatrix, Matrix, SparseMatrix
from .records import refuse_dicts


def plain_frame(X: Any) -> Matrix | None:
    """Return a pandas frame's matrix, if all its columns have NumPy's real types."""
    if (values := plain_numbers(X)) is None or not (view := kernels.dense_matrix(values)):
        return None
    matrix = DenseMatrix(view)
    matrix.labels = X.columns
    return matrix


def as_matrix(X: Any, narrow: bool = False) -> Matrix:
    """View X, copying only what the kernels cannot read. Its values are not yet checked.

    If `narrow`, arrays of uint8, int8, bool and float16 stay so, which only batch kernels read.
    """
    if type(X) is not np.ndarray and is_foreign(X):
        if is_on_device(X := detached(X)):
            raise ValueError(
                f"X is a {X.dtype} array on the device {X.device}, which NumPy cannot read. Only "
                "logistic regression's fits, and predictions, take those. Copy it to NumPy."
            )
        X = np.asarray(X)
    if type(X) in (np.ndarray, np.memmap) and (view := kernels.dense_matrix(X, narrow)):
        return DenseMatrix(view)
    if sparse.issparse(X):
        return _sparse_matrix(X)
    if isinstance(X, Matrix):
        return X
    if matrix := plain_frame(X):
        return matrix
    refuse_masked(X, "X")
    refuse_dicts(X)
    if Kind.DATE in kinds_in(X):
        table = Table(X)
        refuse_dates(table.names[table.kinds.index(Kind.DATE)])
    if not hasattr(X, "columns"):
        if getattr(getattr(X, "dtype", None), "kind", "f") in "mM":
            refuse_dates(0)
        return _converted(X)
    labels = list(getattr(X, "column_names", X.columns))
    try:
        matrix = _converted(X)
    except (TypeError, ValueError):
        _refuse_text(X, labels)
        raise
    matrix.labels = labels
    return matrix


def _converted(X: Any) -> Matrix:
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
    return DenseMatrix.of(X if kernels.dense_matrix(X) else copy_as(X, _float_type(X), "C"))


def copy_as(values: np.ndarray, kind: type, order: Literal["C", "K"]) -> np.ndarray:
    """Return a copy of exactly this type."""
    # Where long double is float64, only a view changes the one into the other.
    return np.array(values, kind, order=order).view(kind)


def _refuse_text(frame: Any, labels: list) -> None:
    """Name the first column that is not numbers, if there is one."""
    for label in labels:
        try:
            np.asarray(frame[label]).real.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The column {label!r} cannot be read as numbers ({error}). Convert or encode it. "
                "A column is categorical only if it was so in the model's first rows."
            ) from None


def _convertible(frame: Any) -> Any:
    """Return a frame of sparse columns in a form that `check_array` reads rightly."""
    if frame.ndim == 1 or any(dtype.fill_value != 0 for dtype in frame.dtypes):
        return frame.sparse.to_dense()  # only zeros may be left out of a sparse matrix
    # Beside numbers, booleans would turn into objects.
    floats = {
        name: type(dtype)(float, 0) for name, dtype in frame.dtypes.items() if dtype.kind == "b"
    }
    return frame.astype(floats) if floats else frame


def _float_type(values: np.ndarray) -> type:
    return np.float32 if values.dtype.type is np.float32 else np.float64


def _sparse_matrix(X: Any) -> Matrix:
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
    return SparseMatrix.of(
        np.require(X.data, _float_type(X.data), ["C", "A"]),
        np.require(X.indices, index_type, ["C", "A"]),
        np.require(X.indptr, index_type, ["C", "A"]),
        *X.shape,
    )
