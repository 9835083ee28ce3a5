"""A table's rows in the coordinates of `absorbed`, and the sums over them.

Coordinates are a basis of the numbers, then the other columns' levels, then the absorbed one's.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._data.matrix import DenseMatrix
from .._data.parts import IGNORED, TableMatrix
from .._estimator.predict import SCORES, apply_model
from .._runtime.dispatch import kernels
from .._runtime.parallel import split
from .._solvers.separation import lone_signs
from .._sums.response import SHARES
from .._sums.shard import Shard
from .._sums.source import InMemory
from .decorrelation import decorrelate
from .design import Design, require_few, unmixed

FEWEST_ABSORBED = 64  # levels; with fewer, the degrees of freedom are cheap to find exactly
FAR = 100  # a margin at which a row has no loss and no curvature to speak of
NO_CURVATURE = math.exp(-FAR / 2)  # less counts as none
FEW_ROWS = 8192  # their basis for the numbers is as well conditioned as that of all
ROW_COST, TABLE_COST = 5, 8  # nanoseconds: for a row's loss, and for an entry of a task's own sums


class LevelRows:
    """The rows that have weight. Masks and parameters have the intercept before the terms."""

    def __init__(
        self,
        shard: Shard,
        spans: list[slice],
        unit: float,
        fit_intercept: bool,
        precision: float,
        is_used: np.ndarray,
    ) -> None:
        """Leave out the numbers that are not `is_used`, and let no such level separate."""
        matrix, own, self.workers = shard.matrix, shard.response, shard.workers
        if own.weights is not None and not own.weights.all():
            rows = own.weighted_rows()
            matrix, own = matrix.take_rows(rows, self.workers), own.taken(rows)
        # The Hessian could not tell a timestamp from the levels within which it barely varies.
        rows_in_use = InMemory(Shard(matrix, own, self.workers))
        change = decorrelate(
            rows_in_use, np.flatnonzero(is_used[1:]), fit_intercept, False, precision
        )
        self.change = change and change.without_doubtful()
        if self.change:
            matrix = self.change.apply(matrix)
        assert isinstance(matrix, TableMatrix)
        self.response, self.is_used, self.shares = own, is_used, own.targets.astype(float)
        self.weights = unit * own.each_weight(slice(None))
        self.spans = [slice(1 + span.start, 1 + span.stop) for span in spans]
        self.is_reference = np.zeros_like(is_used)
        spans = sorted(spans, key=lambda span: span.stop - span.start)
        self.levels = np.concatenate([1 + np.arange(span.start, span.stop) for span in spans])
        self.codes, numbers, terms = _split(matrix, self.levels - 1, len(spans))
        self._take_numbers(numbers, 1 + terms, fit_intercept, precision)
        self.n_numbers = count = self.numbers.shape[1]
        self.size, most = count + len(self.levels), spans[-1].stop - spans[-1].start
        self.n_kept = self.size - most * (most >= FEWEST_ABSORBED)
        require_few(self.n_kept)
        self.codes += count
        self.X = TableMatrix.of_codes(self.numbers, range(count), self.codes, self.size)

    def _take_numbers(
        self, values: np.ndarray, terms: np.ndarray, fit_intercept: bool, precision: float
    ) -> None:
        # Columns that are independent on some of the rows are so on all.
        for step in dict.fromkeys([1 + len(values) // (FEW_ROWS + 4 * len(terms)), 1]):
            rows = np.arange(0, len(values), step)
            few = DenseMatrix.of(values[rows]), self.response.taken(rows), self.workers
            source = InMemory(Shard(*few))
            design = Design.of(source, np.flatnonzero(self.is_used[terms]), fit_intercept)
            basis, _, null = design.independent_directions(source, precision)
            if not null.size:
                break
        used, first = values[:, design.columns], int(fit_intercept)
        used -= design.centre
        used /= design.scales[first:]
        largest = np.append(np.ones(first), abs(used).max(axis=0))
        basis = unmixed(basis, largest)  # the few rows may have missed a wild value
        self.numbers, terms = used @ basis[first:], terms[design.columns]
        self.numbers += basis[:first].sum(axis=0)
        self.is_number, self.units = np.zeros_like(self.is_used), np.ones(len(self.is_used))
        self.is_number[0], self.is_number[terms] = design.fit_intercept, True
        self.units[self.is_number] = abs(design.to_terms()).max(axis=1, initial=0)
        self.to_numbers, self.null_numbers = (design.to_terms() @ each for each in (basis, null))

    def to_terms(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert the first axis."""
        terms = np.zeros((len(self.is_number), *coordinates.shape[1:]))
        terms[self.is_number] = self.to_numbers @ coordinates[: self.n_numbers]
        terms[self.levels] = coordinates[self.n_numbers :]
        return self.on_given_columns(terms)

    def on_given_columns(self, terms: np.ndarray) -> np.ndarray:
        """Undo any decorrelation, along the first axis, and keep the references at zero."""
        if not self.change:
            return terms
        parameters = np.roll(terms.reshape(len(terms), -1), -1, axis=0)
        terms = np.roll(self.change.expand(parameters), 1, axis=0).reshape(terms.shape)
        constant = slice(0, 1) if self.is_number[0] else self.spans[0]
        for span in self.spans:
            shift = terms[span][self.is_reference[span]].sum(axis=0)
            terms[span][self.is_used[span]] -= shift
            terms[constant][self.is_used[constant]] += shift
        return terms

    def rotate_numbers(self, rotation: np.ndarray) -> None:
        """Take another orthonormal basis of them."""
        self.numbers, self.to_numbers = self.numbers @ rotation, self.to_numbers @ rotation
        self.X = TableMatrix.of_codes(self.numbers, range(self.n_numbers), self.codes, self.size)

    def row_sizes(self) -> np.ndarray:
        """Return each one's largest coordinate."""
        return abs(self.numbers).max(axis=1, initial=1)

    def scores(self, point: np.ndarray) -> np.ndarray:
        """Return X @ point."""
        return apply_model(self.X, point[None], np.zeros(1), SCORES, self.workers)

    def loss(
        self, scores: np.ndarray, moves: np.ndarray, length: float, out: Any = (None, None)
    ) -> float:
        """Return it along a line. `out` receives the residuals and the variances."""
        rows: Any = SHARES, scores, self.shares, self.weights, *out
        spans = split(len(scores), ROW_COST * len(scores), 2)
        tasks = [(*rows, *span, moves, length, NO_CURVATURE) for span in spans]
        return sum(self.workers.map(kernels.loss_terms, tasks))

    def _table(self, n_kept: int, residuals: np.ndarray, variances: np.ndarray) -> np.ndarray:
        cost = self.X.n_entries**2 / self.X.n_rows / 4
        spans = split(self.X.n_rows, cost, min(8, cost / TABLE_COST / self.size / (n_kept + 2)))
        rows = self.numbers, self.codes, self.size, n_kept, self.weights, residuals, variances
        first, *others = self.workers.map(partial(kernels.bordered_sums, *rows), spans)
        return sum(others, first)

    def sums(
        self, residuals: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the Hessian's first `n_kept` columns, its diagonal, and the gradient."""
        table, count = self._table(self.n_kept, residuals, variances), self.n_kept
        lower = np.tril(table[:count, :count], -1)
        table[:count, :count] = lower + lower.T + np.diag(table[:count, -2])
        return table[:, :count], table[:, -2].copy(), table[:, -1].copy()

    def combined(self, factors: Any) -> sparse.csr_array:
        """Return factors @ X, for a sparse matrix of them."""
        shape, ones = (self.X.n_rows, self.size), np.ones(len(self.X.levels))
        levels = factors @ sparse.csr_array((ones, self.X.levels, self.X.offsets), shape)
        numbers = sparse.csr_array(factors @ self.numbers)
        numbers.resize(levels.shape)
        return levels + numbers

    def lone_separators(self) -> np.ndarray:
        """Return 1 or -1 for each level whose rows have one class, but for those of other such."""
        signs, y = np.zeros(len(self.is_number)), self.shares
        outcomes = np.array([y < 1, y > 0], float)
        while True:
            highest = np.sign(self._table(0, *outcomes)[self.n_numbers :, ::-1].T)
            found = lone_signs(0 * highest, highest, False) * self.is_used[self.levels]
            if not found.any():
                return signs
            signs[self.levels] += found
            outcomes *= self.scores(np.append(np.zeros(self.n_numbers), abs(found))) == 0


def _split(
    matrix: TableMatrix, levels: np.ndarray, n_columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's places among the levels, the other terms' values, and those terms."""
    places = np.full(matrix.n_features, IGNORED, np.int32)
    places[levels] = np.arange(len(levels))
    codes, terms = places.take(matrix.levels), np.flatnonzero(places == IGNORED)
    marks = np.flatnonzero(codes == IGNORED)  # of missing numbers
    if len(codes) - len(marks) != matrix.n_rows * n_columns:
        raise ValueError("X has levels that the model has not seen. Pass the rows of the fit.")
    numbers = np.zeros((matrix.n_rows, max(1, len(terms))), order="F")
    for values, place in zip(matrix.numbers.array().T, matrix.places, strict=True):
        if place != IGNORED:
            numbers[:, terms.searchsorted(place)] = values
    rows = matrix.offsets.searchsorted(marks, "right") - 1
    numbers[rows, terms.searchsorted(matrix.levels[marks])] = 1
    codes = np.delete(codes, marks) if len(marks) else codes
    return codes.reshape(-1, n_columns), numbers, terms
