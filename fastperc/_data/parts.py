"""A table as two column parts: dense numbers, which stay where they are, and level codes."""

from copy import copy
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers, cut
from .matrix import COMPACT_FROM, DenseMatrix, Matrix, SparseMatrix

IGNORED = -1  # the place of a column of numbers that is no term, and the code of no level


class TableMatrix(Matrix):
    """Row i has `numbers` in their `places`, and ones in levels[offsets[i] : offsets[i + 1]]."""

    coef_order = "F"

    def __init__(
        self,
        numbers: DenseMatrix,
        places: np.ndarray,
        levels: np.ndarray,
        offsets: np.ndarray,
        width: int,
    ) -> None:
        self.numbers, self.places, self.levels, self.offsets = numbers, places, levels, offsets
        super().__init__(kernels.table_matrix(numbers.view, places, levels, offsets, width))
        self.is_sparse = width > 2 * int(np.count_nonzero(places != IGNORED))
        self.n_bytes, self.is_mapped = numbers.n_bytes + levels.nbytes, numbers.is_mapped

    @cached_property
    def is_level(self) -> np.ndarray:
        is_level = np.ones(self.n_features, bool)
        is_level[self.places[self.places != IGNORED]] = False
        return is_level

    @classmethod
    def of_codes(cls, numbers: np.ndarray, places: Any, codes: np.ndarray, width: int) -> Self:
        """View numbers that go in these places, beside a column of codes for each set of levels."""
        if codes.size >= 2**31:
            raise ValueError(f"X has {codes.size:,} levels in all its rows; the limit is 2**31.")
        offsets = np.arange(len(codes) + 1, dtype=np.int32) * np.int32(codes.shape[1])
        if codes.min(initial=0) == IGNORED:
            np.cumsum(np.count_nonzero(codes != IGNORED, axis=1), out=offsets[1:])
            codes = codes[codes != IGNORED]
        return cls._of(numbers, places, codes.ravel(), offsets, width)

    @classmethod
    def _of(cls, numbers: np.ndarray, places: Any, *rest: Any) -> Self:
        if not len(places):  # the kernels want some
            numbers, places = np.broadcast_to(0.0, (len(numbers), 1)), [IGNORED]
        return cls(DenseMatrix.of(numbers), np.array(places, np.int32), *rest)

    def __reduce__(self) -> tuple:
        parts = self.numbers.array(), self.places, self.levels, self.offsets
        return _rebuild, (parts, self.n_features, self.numbers.labels)

    def portable(self) -> Self:
        return self

    def array(self, rows: np.ndarray | None = None) -> Any:
        if rows is not None:
            return self.take_rows(rows, Workers(1)).array()
        shape, is_term = (self.n_rows, self.n_features), self.places != IGNORED
        values, places = self.numbers.array()[:, is_term].astype(float), self.places[is_term]
        starts = np.arange(self.n_rows + 1) * len(places)
        dense = sparse.csr_array((values.ravel(), np.tile(places, self.n_rows), starts), shape)
        ones = np.ones(len(self.levels))
        return dense + sparse.csr_array((ones, self.levels, self.offsets), shape)

    def take_rows(self, rows: np.ndarray, workers: Workers) -> Self:
        firsts, starts = self.offsets[rows], np.zeros(len(rows) + 1, np.int32)
        np.cumsum(counts := self.offsets[rows + 1] - firsts, out=starts[1:])
        levels = self.levels[np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(counts)]
        numbers = self.numbers.take_rows(rows, workers)
        numbers.labels = self.numbers.labels
        return type(self)(numbers, self.places, levels, starts, self.n_features)

    def take_columns(self, columns: np.ndarray) -> Self:
        renumbered = np.full(self.n_features + 1, IGNORED, np.int32)
        renumbered[columns] = np.arange(len(columns))
        places, levels = renumbered[self.places], renumbered[self.levels]
        is_number, is_level = places != IGNORED, levels != IGNORED
        offsets = np.append(0, is_level.cumsum())[self.offsets].astype(np.int32)
        numbers = self.numbers.array()[:, is_number]
        return self._of(numbers, places[is_number], levels[is_level], offsets, len(columns))

    def by_rows(self, workers: Workers) -> Self:
        numbers, is_term = self.numbers.array(), self.places != IGNORED
        if is_term.all() and numbers.dtype == float:
            numbers = self.numbers.by_rows(workers).array()
        else:
            numbers = np.ascontiguousarray(numbers[:, is_term], float)
        table = self._of(numbers, self.places[is_term], self.levels, self.offsets, self.n_features)
        table.numbers.labels = list(compress(self.numbers.labels, is_term))
        return table

    def entry_columns(self) -> np.ndarray:
        return np.append(self.places.clip(0), self.levels)

    def renumbered(self, columns: np.ndarray, width: int) -> Self:
        columns, count = columns.astype(np.int32, copy=False), len(self.places)
        places = np.where(self.places == IGNORED, self.places, columns[:count])
        return type(self)(self.numbers, places, columns[count:], self.offsets, width)

    def with_column(self, values: np.ndarray) -> Self:
        numbers, width = self.numbers.with_column(values).array(), self.n_features
        return self._of(numbers, [*self.places, width], self.levels, self.offsets, width + 1)

    def replaced(self, columns: np.ndarray, values: np.ndarray) -> Self:
        places = (self.places == columns[:, None]).argmax(axis=1)
        numbers = self.numbers.replaced(places, values)
        return type(self)(numbers, self.places, self.levels, self.offsets, self.n_features)

    def transposed_parts(self) -> list[tuple[Matrix, np.ndarray]]:
        shape, ones = (self.n_rows, self.n_features), np.ones(len(self.levels))
        levels = SparseMatrix.of(ones, self.levels, self.offsets, *shape)
        return [(self.numbers.transposed_parts()[0][0], self.places), *levels.transposed_parts()]

    def pooled(self, owners: np.ndarray) -> "TableMatrix":
        """Give each level to the term that owns it."""
        levels = owners.astype(np.int32)[self.levels]
        return TableMatrix(self.numbers, self.places, levels, self.offsets, self.n_features)

    def level_totals(self, weights: np.ndarray | None) -> np.ndarray:
        """Return the weight of the rows that have each term as a level."""
        totals = np.zeros(self.n_features)
        n_spans = len(self.levels) // max(COMPACT_FROM, self.n_features)
        for start, stop in cut(self.n_rows, n_spans):  # NumPy widens the codes
            offsets = self.offsets[start : stop + 1]
            each = None if weights is None else weights[start:stop].repeat(np.diff(offsets))
            totals += np.bincount(self.levels[offsets[0] : offsets[-1]], each, self.n_features)
        return totals

    def largest_magnitude(self, workers: Workers) -> float:
        return max(1.0, self.numbers.largest_magnitude(workers))

    def pass_cost(self, n_outputs: int) -> float:
        per_level = SparseMatrix.entry_costs[0] + SparseMatrix.entry_costs[1] * n_outputs
        return self.numbers.pass_cost(n_outputs) + len(self.levels) * per_level


def _rebuild(parts: tuple, width: int, labels: Any) -> TableMatrix:
    # Copies are aligned, which arrays from the network need not be.
    table = TableMatrix._of(*map(copy, parts), width)
    table.numbers.labels = labels
    return table
