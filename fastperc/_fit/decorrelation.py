"""Replace each unpenalised column that the others nearly add up to by its residual on them.

Examples are the start and the end of a short event, or a timestamp beside a term for each session.
A Hessian squares their conditioning, and then cannot see what tells them apart. The residuals span
the same models, and are well conditioned. docs/solver.md gives the thresholds.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack, qr, solve_triangular

from .._algebra.conjugate_gradients import conjugate_gradients
from .._algebra.vectors import Algebra
from .._data.matrix import Matrix
from .._runtime.parallel import Workers, pieces, serial_blas
from .._sums.shard import Shard
from .._sums.source import Sharded
from .design import (
    BLOCK_ENTRIES,
    EPSILON,
    MOST_COEFFICIENTS,
    median_deviations,
    rounding_errors,
    stacked_roots,
)

# A column is nearly dependent if the others leave under this share of its sum of squares. The
# rows' curvatures may shrink that a thousandfold, and the Newton solvers still resolve it.
NEARLY_DEPENDENT = 1e-6
DOUBTFUL = 1e-11  # of their spread. A total that was centred, scaled or printed may be off by this
FEWEST_ROWS, ROWS_PER_COLUMN = 256, 3  # of a sample, whose residuals then have two thirds of them
SCALE_ROWS = 32  # enough for a median
# Of a sparse X, so many columns are made dense; and levels are left out if their rows are longer.
MOST_ENTRIES = 64
MOST_ROUNDS = 8  # of iterative refinement, each of which gains at least two digits
MOST_PRODUCTS = 500  # in one solve. Crossed levels take a few dozen


class _Columns(NamedTuple):
    """The unpenalised columns: numbers, which may be replaced, and sparse ones such as levels."""

    numbers: np.ndarray
    levels: np.ndarray
    has_intercept: bool
    centre: np.ndarray
    scales: np.ndarray  # powers of two, which divide without rounding

    @classmethod
    def of(
        cls, sample: Any, typical_row: np.ndarray, free: np.ndarray, has_intercept: bool
    ) -> Self:
        numbers, levels = free, free[:0]
        if sparse.issparse(sample):
            numbers, levels = _numbers_and_levels(sample[:, free], free)
        centre = typical_row[numbers] * has_intercept
        few = _dense(sample[:: 1 + sample.shape[0] // SCALE_ROWS][:, numbers])
        exponents = np.frexp(median_deviations(few, centre))[1]
        return cls(numbers, levels, has_intercept, centre, np.ldexp(1.0, exponents))

    def split(self, X: Any) -> tuple[np.ndarray, Any]:
        """Return the centred and scaled numbers of some rows, and their levels with the ones."""
        numbers = (_dense(X[:, self.numbers]) - self.centre) / self.scales
        ones = np.full((len(numbers), 1), float(self.has_intercept))
        if not len(self.levels):
            return numbers, ones
        return numbers, sparse.hstack([X[:, self.levels], sparse.csr_array(ones)], "csr", float)

    def levelled(self, X: Any) -> tuple[np.ndarray, Any, np.ndarray]:
        """Return the same with each row cut to one size, so that no wild value rules the sums.

        Last comes the factor of each row.
        """
        numbers, levels = self.split(X)
        factors = 1 / abs(numbers).max(axis=1, initial=1, keepdims=True)
        if sparse.issparse(levels):
            levels.data *= factors.repeat(np.diff(levels.indptr))
        else:
            levels *= factors
        return numbers * factors, levels, factors

    def gram(self, X: Any) -> tuple:
        """Return its three blocks, and the numbers' sums of squares before their centring."""
        numbers, levels, factors = self.levelled(X)
        stored = numbers + factors * (self.centre / self.scales)
        squares = np.einsum("ij,ij->j", stored, stored)
        return levels.T @ levels, levels.T @ numbers, numbers.T @ numbers, squares

    def residual_sums(self, of_numbers: np.ndarray, of_levels: np.ndarray, X: Any) -> tuple:
        """Return some combinations' products with the columns, and their triangular factor."""
        numbers, levels, _ = self.levelled(X)
        residuals = numbers @ of_numbers + levels @ of_levels
        return numbers.T @ residuals, levels.T @ residuals, np.linalg.qr(residuals, "r")


def _dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X


def _numbers_and_levels(sample: Any, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the largest sparse columns that hold more than ones, and others of a single value."""
    sizes, is_amount = np.zeros(len(columns)), sample.data != 1
    np.maximum.at(sizes, sample.indices[is_amount], abs(sample.data[is_amount]))
    row_length = sample.nnz // sample.shape[0]
    is_number = np.zeros(len(columns), bool)
    is_number[np.argsort(-sizes, kind="stable")[: MOST_ENTRIES + row_length]] = True
    is_number &= sizes > 0
    is_level, one_value = ~is_number, np.zeros(len(columns))
    one_value[sample.indices] = sample.data
    is_level[sample.indices[sample.data != one_value[sample.indices]]] = False
    if np.count_nonzero(is_level[sample.indices]) > MOST_ENTRIES * sample.shape[0]:
        return columns[is_number], columns[:0]
    return columns[is_number], columns[is_level]


class Decorrelation(NamedTuple):
    """Some columns, and the combinations of the numbers and the levels that take their places."""

    columns: _Columns
    replaced: np.ndarray
    of_numbers: np.ndarray  # a column for each that is replaced
    of_levels: np.ndarray
    is_doubtful: np.ndarray  # whether it is so small that it may be the data's rounding error

    def without_doubtful(self) -> Self | None:
        """Replace only the columns whose residuals cannot be rounding error, if there are any."""
        if not (is_kept := ~self.is_doubtful).any():
            return None
        return type(self)(self.columns, *(each[..., is_kept] for each in self[1:]))

    def doubtful_as_zeros(self) -> Self:
        """Leave the columns whose residuals may be rounding error out of the model."""
        is_kept = ~self.is_doubtful
        return self._replace(
            of_numbers=self.of_numbers * is_kept, of_levels=self.of_levels * is_kept
        )

    @serial_blas
    def apply(self, matrix: Matrix) -> Matrix:
        """Return a copy of X that holds the residuals."""
        residuals = []
        for block in _blocks(matrix, np.arange(matrix.n_rows)):
            numbers, levels = self.columns.split(block)
            residuals.append(numbers @ self.of_numbers + levels @ self.of_levels)
        return matrix.replaced(self.replaced, np.vstack(residuals))

    def expand(self, parameters: np.ndarray) -> np.ndarray:
        """Turn parameters on the copy, with the intercepts last, into those on X."""
        numbers, levels, _, centre, scales = self.columns
        own, whole = parameters[self.replaced], parameters.copy()
        whole[self.replaced] = 0
        before = whole[numbers]
        whole[numbers] += np.einsum("jr,rk->jk", self.of_numbers, own) / scales[:, None]
        whole[np.append(levels, -1)] += np.einsum("jr,rk->jk", self.of_levels, own)
        # These products all but cancel, and must do so for the coefficients as they were rounded.
        changes = whole[numbers].astype(np.longdouble) - before
        whole[-1] -= (centre.astype(np.longdouble) @ changes).astype(float)
        return whole

    def rounding_error(self, parameters: np.ndarray, ranges: np.ndarray) -> float:
        """Bound how far `apply` and `expand` move any score, given what the latter returned."""
        numbers, levels, _, centre, _ = self.columns
        lowest, highest = ranges[0].min(axis=0), ranges[1].max(axis=0)
        reaches = np.maximum(highest[numbers] - centre, centre - lowest[numbers])
        sizes = reaches @ abs(parameters[numbers]) + abs(parameters[np.append(levels, -1)]).max()
        return 2 * EPSILON * float(sizes.max())


def _blocks(matrix: Matrix, rows: np.ndarray) -> Iterator[Any]:
    n_entries = matrix.n_entries * len(rows) // matrix.n_rows
    for block in pieces(rows, 1 + n_entries // BLOCK_ENTRIES):
        yield matrix.array(block).astype(float, copy=False)


def _sample(shard: Shard, share: float) -> Any:
    rows = shard.response.spaced_rows(1 + int(share * shard.costs.n_rows))
    return shard.matrix.array(rows).astype(float, copy=False) if len(rows) else None


def _stack(*samples: Any) -> Any:
    if not (present := [each for each in samples if each is not None]):
        return None
    return sparse.vstack(present, "csr") if sparse.issparse(present[0]) else np.vstack(present)


def _added(*parts: tuple | None) -> tuple | None:
    present = [part for part in parts if part is not None]
    return tuple(map(sum, zip(*present, strict=True))) if present else None


def _added_residuals(*parts: tuple | None) -> tuple | None:
    if not (present := [part for part in parts if part is not None]):
        return None
    by_numbers, by_levels, factors = zip(*present, strict=True)
    return sum(by_numbers), sum(by_levels), stacked_roots(*factors)


def _sum_over_shard(shard: Shard, function: Callable, merge: Callable) -> tuple | None:
    total = None
    for block in _blocks(shard.matrix, shard.response.weighted_rows()):
        total = merge(total, function(block))
    return total


class _LeastSquares:
    """Regression on the levels, and on the numbers that are not nearly dependent."""

    def __init__(self, of_levels: Any, mixed: np.ndarray, of_numbers: np.ndarray) -> None:
        """Take the blocks of the Gram matrix."""
        self.gram, diagonal = of_levels, of_levels.diagonal()[:, None]
        self.inverses = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
        # Levels are redundant, and this keeps rounding error from growing along them.
        self.ridge = 1e-12 * diagonal
        norms = np.sqrt(of_numbers.diagonal())
        norms = np.where(norms > 0, norms, 1)
        fitted = self._on_levels(mixed, norms)
        # The Schur complement, in the form whose error is the square of the fit's.
        left = of_numbers - mixed.T @ fitted + fitted.T @ (of_levels @ fitted - mixed)
        factor, order, rank, _ = lapack.dpstrf(left / np.outer(norms, norms), tol=NEARLY_DEPENDENT)
        if rank == 1 and factor[0, 0] ** 2 <= NEARLY_DEPENDENT:  # LAPACK tests only later pivots
            rank = 0
        self.independent, self.dependent = order[:rank] - 1, order[rank:] - 1
        self.factor = factor[:rank, :rank] * norms[self.independent]
        self.fitted = fitted[:, self.independent]

    def _on_levels(self, products: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """Return the levels' coefficients for some columns, given their products and sizes."""
        if len(products) == 1:
            return self.inverses * products
        solved = conjugate_gradients(
            Algebra(Workers(1)),
            lambda direction: self.gram @ direction + self.ridge * direction,
            partial(np.multiply, self.inverses),
            np.ascontiguousarray(products / norms),
            NEARLY_DEPENDENT**2,
            MOST_PRODUCTS,
        )
        return solved.solution * norms

    def solve(
        self, by_numbers: np.ndarray, by_levels: np.ndarray, norms: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers' and the levels' coefficients, given some columns' products."""
        of_numbers, of_levels = np.zeros_like(by_numbers), self._on_levels(by_levels, norms)
        if len(self.independent):
            left = by_numbers[self.independent] - self.fitted.T @ by_levels
            of_numbers[self.independent] = solved = cho_solve((self.factor, False), left)
            of_levels -= self.fitted @ solved
        return of_numbers, of_levels


def _find(columns: _Columns, total: Callable, precision: float) -> tuple[bool, Any]:
    """Say whether any column is nearly dependent, and return the `Decorrelation` if one is needed.

    `total` takes a function of some rows, and a function that merges its results.
    """
    of_levels, mixed, of_numbers, stored_squares = total(columns.gram, _added)
    if not np.isfinite(mixed.sum() + of_numbers.sum() + stored_squares.sum()):
        return False, None  # the solver will name the cause
    regression = _LeastSquares(of_levels, mixed, of_numbers)
    if not len(places := regression.dependent):
        return False, None
    stored, centred = np.sqrt(stored_squares), np.sqrt(of_numbers.diagonal())
    if not len(places := places[centred[places] > 0]):
        return True, None
    fit = regression.solve(of_numbers[:, places], mixed[:, places], centred[places])
    weights = [np.eye(len(stored))[:, places] - fit[0], -fit[1]]
    for _ in range(MOST_ROUNDS):
        *products, factor = total(partial(columns.residual_sums, *weights), _added_residuals)
        # What is within the values' own rounding, given the larger residuals, is an exact copy's.
        noise = EPSILON * stored @ abs(weights[0])
        upper, order = qr(factor / noise, mode="r", pivoting=True)
        if not (count := int(np.count_nonzero(abs(upper.diagonal()) > 1))):
            return True, None
        order = order[:count]
        orthonormal = solve_triangular(upper[:count, :count], np.eye(count)) / noise[order, None]
        places = places[order]
        products = [each[:, order] @ orthonormal for each in products]
        fit = regression.solve(products[0], products[1], np.ones(count))
        weights = [old[:, order] @ orthonormal - new for old, new in zip(weights, fit, strict=True)]
        explained = sum(np.sum(a * b, axis=0) for a, b in zip(fit, products, strict=True))
        if np.max(explained) < 0.01:
            errors = np.maximum(rounding_errors(stored, centred, precision), DOUBTFUL * centred)
            is_doubtful = errors @ abs(weights[0]) > 1
            size = np.median(centred[places])  # so that they are in units like the scaled numbers'
            scaled = size * weights[0], size * weights[1]
            return True, Decorrelation(columns, columns.numbers[places], *scaled, is_doubtful)
    return True, None


@serial_blas
def decorrelate(
    source: Sharded, free: np.ndarray, has_intercept: bool, is_thorough: bool, precision: float = 0
) -> Decorrelation | None:
    """Return the change of some columns, or None if they need none.

    Columns that are independent on a sample are so on all the rows. Those that are exact copies on
    a sample are checked on all only if it `is_thorough`.
    """
    if len(free) < 2:
        return None
    n_wanted = FEWEST_ROWS + ROWS_PER_COLUMN * len(free)
    sample = source.reduce(_sample, n_wanted / source.costs.n_rows, merge=_stack)
    columns = _Columns.of(sample, source.typical_row, free, has_intercept)
    if not 0 < len(columns.numbers) <= min(MOST_COEFFICIENTS, sample.shape[0]):
        return None

    def over_all(function: Callable, merge: Callable) -> tuple:
        return source.reduce(_sum_over_shard, function, merge, merge=merge)

    with np.errstate(all="ignore"):
        has_dependent, found = _find(columns, lambda function, _: function(sample), precision)
        is_whole = n_wanted >= source.costs.n_rows
        if not is_whole and (found or (has_dependent and is_thorough)):
            found = _find(columns, over_all, precision)[1]
    return _with_centred(columns, sample, found) if has_dependent else found


def _with_centred(
    columns: _Columns, sample: Any, found: Decorrelation | None
) -> Decorrelation | None:
    """Also centre the whole numbers that are nearly constant, such as dates written as 20240115.

    They are stored exactly, but their scores' rounding error would lead a solver far along the
    direction in which they are redundant.
    """
    values = _dense(sample[:, columns.numbers])
    is_far = abs(columns.centre) * NEARLY_DEPENDENT**0.5 > columns.scales
    is_far &= np.all((values % 1 == 0) & (abs(values) < 1 / EPSILON), axis=0)
    places = np.flatnonzero(is_far & ~np.isin(columns.numbers, found.replaced if found else []))
    if not (count := len(places)):
        return found
    of_numbers, of_levels = (np.zeros((n, count)) for n in (len(is_far), 1 + len(columns.levels)))
    of_numbers[places, np.arange(count)] = columns.scales[places]
    added = columns.numbers[places], of_numbers, of_levels, np.zeros(count, bool)
    parts = map(np.hstack, zip(found[1:], added, strict=True)) if found else added
    return Decorrelation(columns, *parts)
