"""X in the dense and sparse layouts that the kernels read."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, NoReturn, Self

import numpy as np
from scipy import sparse

from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers, split

COMPACT_FROM = 2**16  # entries, whose handling outweighs the overhead of a few calls
FEW_ENTRIES = 8  # columns for each, from which a gather or a sort beats a sweep of the columns
SCATTERED_ROW_COST = 40  # to find a sparse row that is in no cache


def refuse_non_finite(has_nan: bool, where: str = "") -> NoReturn:
    """Say that X holds NaN, or else infinity."""
    if has_nan:
        raise ValueError(
            f"Input X contains NaN{where}. Drop those rows, or fill them in: with "
            "sklearn.impute.SimpleImputer or missing='indicate'."
        )
    raise ValueError(f"Input X contains infinity{where}.")


def _row_numbers(rows: np.ndarray) -> np.ndarray:
    """Return them as the kernels read them, whatever their stride or their type."""
    return np.ascontiguousarray(rows, np.int64)


class Matrix(ABC):
    """A view of X, which may be the caller's: never write to it."""

    is_sparse: bool  # zeros cost nothing, so rows must not be centred
    coef_order: Literal["C", "F"]  # in which the kernels want (n_outputs, n_features) tables
    entry_costs: tuple[float, float]  # in a pass: of reading an entry, and of each output

    labels: Sequence = ()  # of the columns, if X was a data frame
    is_level: Any = False  # or a mask of the columns that are held as codes, and never centred
    basis: Any = None  # the latest of its rows' span

    def __init__(self, view: kernels.Matrix) -> None:
        self.view, self.has_scattered_rows = view, view.is_fortran
        self.n_rows, self.n_features, self.n_entries = view.n_rows, view.n_features, view.n_entries
        self.dtype = np.dtype(np.float32 if view.is_single else np.float64)  # of results
        self.n_bytes = view.n_entries * (12 if view.is_sparse else view.arrays.itemsize)
        self.is_mapped = isinstance(view.arrays, np.memmap)  # so it may be larger than memory

    @abstractmethod
    def array(self, rows: np.ndarray | None = None) -> Any:
        """Return the ndarray or CSR array, or a copy of some of its rows."""

    @abstractmethod
    def take_rows(self, rows: np.ndarray, workers: Workers) -> Self:
        """Copy some rows, each to a contiguous run."""

    @abstractmethod
    def take_columns(self, columns: np.ndarray) -> "Matrix":
        """Copy some distinct columns."""

    @abstractmethod
    def with_column(self, values: np.ndarray) -> "Matrix":
        """Copy X, with one more at the end."""

    @abstractmethod
    def replaced(self, columns: np.ndarray, values: np.ndarray) -> "Matrix":
        """Copy X, with other values in some columns of numbers."""

    def by_rows(self, workers: Workers) -> Self:
        """Return X, or a copy, whose rows are quick to read and name no column twice."""
        if self.has_scattered_rows and not self.is_mapped:
            copy = self.take_rows(np.arange(self.n_rows), workers)
            copy.labels = self.labels
            return copy
        return self

    def portable(self) -> Any:
        """Return what can be pickled, and turned back by `as_matrix`."""
        return self.array()

    def entry_columns(self) -> np.ndarray | None:
        """Return each stored entry's column, unless X is dense. A table's numbers count once."""
        return None

    def renumbered(self, columns: np.ndarray, width: int) -> Self:
        """View the same values with these in place of the `entry_columns`."""
        raise NotImplementedError

    def by_entries(self) -> tuple[np.ndarray | None, Self]:
        """Give each entry a column, if they are far fewer. Return their old ones, and that."""
        if not 0 < FEW_ENTRIES * self.n_entries <= self.n_features:
            return None, self
        if (columns := self.entry_columns()) is None:
            return None, self
        return columns.astype(np.int32), self.renumbered(np.arange(len(columns)), len(columns))

    def compacted(self) -> tuple[np.ndarray | None, Self]:
        """Leave out the columns that have no entry. Return the others, unless that is all."""
        if (columns := self.entry_columns()) is None or not len(columns):
            return None, self
        if FEW_ENTRIES * len(columns) <= self.n_features:
            used, places = np.unique(columns, return_inverse=True)
        else:
            is_used = np.zeros(self.n_features, bool)
            is_used[columns] = True
            used, places = np.flatnonzero(is_used), (is_used.cumsum(dtype=np.int32) - 1)[columns]
        return (
            (None, self)
            if len(used) == self.n_features
            else (used, self.renumbered(places, len(used)))
        )

    def dense_rows(self, rows: np.ndarray) -> np.ndarray:
        """Copy some rows to a float64 array."""
        return kernels.dense_rows(self.view, _row_numbers(rows))

    @abstractmethod
    def transposed_parts(self) -> list[tuple["Matrix", np.ndarray]]:
        """Return matrices that add up to X.T, each with its rows' columns, or -1 for none."""

    def compact_rows(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return an index of the columns that some rows use, and a float64 copy of those."""
        if not self.is_sparse or len(rows) * self.n_features < COMPACT_FROM:
            return slice(None), self.dense_rows(rows)
        columns, few = self.take_rows(rows, Workers(1)).compacted()
        if not few.n_entries:
            return np.empty(0, int), np.empty((len(rows), 0))
        return slice(None) if columns is None else columns, few.dense_rows(np.arange(len(rows)))

    def used_columns(self) -> np.ndarray:
        """Return a mask of the columns that have stored entries."""
        return np.ones(self.n_features, bool)

    def largest_magnitude(self, workers: Workers) -> float:
        """Return the largest |value|, after refusing NaN and infinity."""
        spans = split(self.n_rows, 0.5 * self.n_entries)
        found = workers.map(partial(kernels.largest_magnitude, self.view), spans)
        for (start, stop), largest in zip(spans, found, strict=True):
            if largest != largest:
                rows = sparse.coo_array(self.array()[start:stop].astype(float))
                first = np.argmin(np.where(np.isnan(rows.data), -1, np.isfinite(rows.data)))
                where = (
                    f", in the column {labels[rows.col[first]]!r}"
                    if (labels := list(self.labels))
                    else ""
                )
                refuse_non_finite(np.isnan(rows.data[first]), where)
        return max(found)

    def is_finite(self) -> bool:
        """Say whether X holds no NaN and no infinity."""
        spans = split(self.n_rows, 0.5 * self.n_entries)
        return all(math.isfinite(kernels.largest_magnitude(self.view, *span)) for span in spans)

    def pass_cost(self, n_outputs: int) -> float:
        """Estimate the cost of scoring every row and summing a gradient."""
        per_entry = self.entry_costs[0] + self.entry_costs[1] * n_outputs
        return self.n_entries * per_entry + self.n_rows * (2 + 2 * n_outputs)


class DenseMatrix(Matrix):
    """An array in C or Fortran order."""

    is_sparse, coef_order, entry_costs = False, "C", (0.45, 0.1)

    @classmethod
    def of(cls, X: np.ndarray) -> Self:
        """View an array that is known to be readable."""
        view = kernels.dense_matrix(X, narrow=True)
        assert view is not None
        return cls(view)

    def array(self, rows: np.ndarray | None = None) -> np.ndarray:
        return self.view.arrays if rows is None else self.view.arrays[rows]

    def take_rows(self, rows: np.ndarray, workers: Workers) -> Self:
        if not self.has_scattered_rows:
            X = self.array()  # `take` is the quicker, but would first copy a strided X whole
            return self.of(X.take(rows, axis=0) if X.flags.c_contiguous else X[rows])
        taken = np.empty((len(rows), self.n_features), self.array().dtype)
        task = partial(kernels.take_rows, self.view, _row_numbers(rows), taken)
        workers.map(task, split(len(rows), 2 * taken.size))
        return self.of(taken)

    def take_columns(self, columns: np.ndarray) -> Self:
        return self.of(self.array()[:, columns])

    def with_column(self, values: np.ndarray) -> Self:
        return self.of(np.column_stack([self.dense_rows(np.arange(self.n_rows)), values]))

    def replaced(self, columns: np.ndarray, values: np.ndarray) -> Self:
        X = self.dense_rows(np.arange(self.n_rows))
        X[:, columns] = values
        return self.of(X)

    def transposed_parts(self) -> list[tuple[Matrix, np.ndarray]]:
        return [(self.of(self.array().T), np.arange(self.n_features))]


class SparseMatrix(Matrix):
    """A CSR array."""

    is_sparse, coef_order, entry_costs = True, "F", (2, 0.5)

    @classmethod
    def of(cls, values: np.ndarray, columns: np.ndarray, offsets: np.ndarray, *shape: int) -> Self:
        """View the three arrays, after checking every index in them."""
        return cls(kernels.sparse_matrix(values, columns, offsets, *shape))

    def array(self, rows: np.ndarray | None = None) -> Any:
        X = sparse.csr_array(self.view.arrays, shape=(self.n_rows, self.n_features))
        return X if rows is None else X[rows]

    def _viewing(self, X: Any) -> Self:
        return self.of(X.data, X.indices, X.indptr, *X.shape)

    def _of_parts(self, values: np.ndarray, columns: Any, offsets: Any, width: int) -> Self:
        index_type = np.int32 if len(values) < 2**31 else np.int64
        columns, offsets = (each.astype(index_type, copy=False) for each in (columns, offsets))
        return self.of(values, columns, offsets, len(offsets) - 1, width)

    def take_rows(self, rows: np.ndarray, workers: Workers) -> Self:
        (*entries, offsets), rows = self.view.arrays, _row_numbers(rows)
        starts = np.zeros(len(rows) + 1, np.int64)
        np.cumsum(offsets[1:].take(rows) - offsets.take(rows), out=starts[1:])
        values, columns = (np.empty(starts[-1], each.dtype) for each in entries)
        task = partial(kernels.take_sparse_rows, self.view, rows, (values, columns, starts))
        workers.map(task, split(len(rows), SCATTERED_ROW_COST * len(rows) + 2 * len(values)))
        return self._of_parts(values, columns, starts, self.n_features)

    def take_columns(self, columns: np.ndarray) -> Matrix:
        places = np.full(self.n_features, -1, np.int32)
        places[columns] = np.arange(len(columns))
        return self._of_parts(*kernels.take_columns(self.view, places), len(columns))

    def with_column(self, values: np.ndarray) -> Self:
        X = sparse.hstack([self.array(), sparse.csr_array(values[:, None])], "csr")
        return self._viewing(X)

    def replaced(self, columns: np.ndarray, values: np.ndarray) -> Self:
        order = np.arange(self.n_features)
        order[columns] = self.n_features + np.arange(len(columns))
        X = sparse.hstack([self.array(), sparse.csr_array(values)], "csr", float)[:, order]
        return self._viewing(X)

    def transposed_parts(self) -> list[tuple[Matrix, np.ndarray]]:
        X = self.array().T.tocsr()
        return [(self._viewing(X), np.arange(self.n_features))]

    def by_rows(self, workers: Workers) -> Self:
        if not kernels.has_duplicates(self.view):
            return self
        X = self.array().copy()
        X.sum_duplicates()
        return self._viewing(X)

    def entry_columns(self) -> np.ndarray:
        return self.view.arrays[1][: self.n_entries]

    def renumbered(self, columns: np.ndarray, width: int) -> Self:
        values, _, offsets = self.view.arrays
        return self.of(
            values, columns.astype(offsets.dtype, copy=False), offsets, self.n_rows, width
        )

    def used_columns(self) -> np.ndarray:
        return kernels.used_columns(self.view)
