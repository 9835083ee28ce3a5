"""X with a column of ones, centred and scaled, in dense blocks: the ground of inference.

The methods that take a shard are sums or merges over its rows, so X stays where it is.
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.parallel import pieces
from .._sums.shard import TYPICAL_ROWS, Shard
from .._sums.source import Sharded, middle

BLOCK_ENTRIES = 2**20
CLEARLY_CURVED = 1e-6  # if every direction has this mean curvature, there is an optimum
MOST_COEFFICIENTS = 5000  # their Hessian is a dense matrix
EPSILON = float(np.finfo(float).eps)
# A column that was computed from others may have gathered so many rounding errors, each of at least
# this share of its spread.
ROUNDINGS, LEAST_ROUNDING = 4, 1e-14
SINGULAR = 1e-10  # of a Gram matrix's unit diagonal. Rounding leaves 1e-13, and a row in 1e9 more
NOISE_GAIN = 15  # fitting a column of rounding errors all but never lowers the loss by more
TOO_FAR = 1e-4  # a relative gap that no converged fit would leave


def require_few(n_coefficients: int) -> None:
    """Refuse a Hessian that would be too large."""
    if n_coefficients > MOST_COEFFICIENTS:
        raise ValueError(
            f"Standard errors and Firth's method are limited to {MOST_COEFFICIENTS} coefficients, "
            f"not {n_coefficients}."
        )


def rounding_errors(stored: np.ndarray, centred: np.ndarray, precision: float) -> np.ndarray:
    """Return the norm of each column's, given its own before and after its centring.

    An offset, such as a timestamp's, adds only the error of storing each value.
    """
    computed = ROUNDINGS * max(precision, LEAST_ROUNDING) * centred
    return np.maximum(computed, max(precision, EPSILON) / 2 * stored)


def noise_of(precision: float, n_columns: int) -> float:
    """Return the singular value, of so many unit columns, under which a direction is rounding."""
    return ROUNDINGS * max(precision, LEAST_ROUNDING) * n_columns**0.5


def gram_directions(gram: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return directions, their sizes, and which are more than rounding error.

    This is for levels too many for a `Design`, whose rows have only been summed. Their columns have
    these sums of `squares`, and must have been decorrelated.
    """
    roots = np.sqrt(squares)
    sizes, directions = np.linalg.eigh(gram / np.outer(roots, roots))
    is_real = sizes > SINGULAR
    # On the way back to the user's columns, a flat direction's rounding error could grow.
    directions[(abs(directions) < SINGULAR) & ~is_real] = 0
    return directions / roots[:, None], sizes, is_real


def unmixed(basis: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """Rotate it so that the column with the `largest` values is in one direction, the next in two.

    A wild value in all the directions would make them alike, and leave the Hessian no digits.
    """
    order, rotated = np.argsort(-largest, kind="stable"), np.empty_like(basis)
    if basis.size:
        rotated[order] = np.transpose(np.linalg.qr(basis[order].T, "r"))
    return rotated


def stacked_roots(*parts: np.ndarray) -> Any:
    """Return the triangular factor of all these rows."""
    return np.linalg.qr(np.vstack(parts), "r")


def median_deviations(rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return each column's median among those that are not zero, or else zero."""
    deviations = np.sort(abs(rows - centre), axis=0)
    middles = (np.count_nonzero(deviations == 0, axis=0) + len(rows) - 1) // 2
    return np.take_along_axis(deviations, middles[None], 0)[0]


def _spreads(shard: Shard, median: np.ndarray) -> np.ndarray | None:
    """Return each column's median non-zero deviation on a few rows, or else infinity."""
    if not shard.response.weighing.largest:
        return None
    (columns, few), spread = shard.spaced_rows(TYPICAL_ROWS), np.zeros(len(median))
    spread[columns] = median_deviations(few, median[columns])
    return np.where(spread > 0, spread, np.inf)


def _highest(*parts: np.ndarray) -> np.ndarray:
    return np.max(parts, axis=0)


def _stacked(*parts: tuple) -> tuple:
    """Merge triangular factors of rows, with their columns' sums of squares and their counts."""
    factors, squares, counts = zip(*parts, strict=True)
    return stacked_roots(*factors), sum(squares), sum(counts)


class Design(NamedTuple):
    """Coordinates that are blind to the columns' units, for the rows that have weight."""

    columns: np.ndarray  # of X; the others count as known
    centre: np.ndarray
    scales: np.ndarray
    fit_intercept: bool

    @classmethod
    def of(cls, source: Sharded, columns: np.ndarray, fit_intercept: bool) -> Self:
        """Take the coordinates from the rows."""
        spreads = source.reduce(_spreads, source.typical_row, merge=middle)[columns]
        median = source.typical_row[columns]
        plain = cls(
            columns, median * fit_intercept, np.ones(len(median) + fit_intercept), fit_intercept
        )
        largest = source.reduce(plain._largest, merge=_highest)
        # One wild value must not make its column's other values look like zeros.
        spread = np.hypot(median - plain.centre, spreads)
        typical = np.append([1.0] * fit_intercept, spread)
        return plain._replace(scales=np.where(largest > 0, np.minimum(typical, largest), 1))

    def blocks(self, shard: Shard) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row numbers and their values."""
        weighted = shard.response.weighted_rows()
        first = int(self.fit_intercept)
        for rows in pieces(weighted, 1 + len(weighted) * len(self.scales) // BLOCK_ENTRIES):
            # In Fortran order, since NumPy is slow along short rows.
            values = np.ones((len(rows), len(self.scales)), order="F")
            values[:, first:] = shard.matrix.dense_rows(rows)[:, self.columns]
            values[:, first:] -= self.centre
            yield rows, np.divide(values, self.scales, out=values)

    def levelled_blocks(self, shard: Shard) -> Iterator[np.ndarray]:
        """Yield rows cut down to one size, to which the rank is blind."""
        for _, block in self.blocks(shard):
            sizes = abs(block).max(axis=1, keepdims=True)
            yield block / np.where(sizes > 0, sizes, 1)

    def _largest(self, shard: Shard) -> np.ndarray:
        parts = [abs(block).max(axis=0) for _, block in self.blocks(shard)]
        return _highest(0 * self.scales, *parts)

    def _factor(self, shard: Shard) -> tuple:
        """Return what `_stacked` merges. The squares are of the values before their centring."""
        whole = np.empty((0, len(self.scales))), 0 * self.scales, 0
        shifts = np.append([0.0] * self.fit_intercept, self.centre) / self.scales
        for block in self.levelled_blocks(shard):
            squares = np.sum((block + block[:, :1] * shifts) ** 2, axis=0)
            whole = _stacked(whole, (block, squares, len(block)))
        return whole

    def to_terms(self) -> np.ndarray:
        """Return the matrix that turns coefficients in these coordinates into the user's."""
        change = np.eye(len(self.scales))
        if self.fit_intercept:
            change[0, 1:] = -self.centre
        return change / self.scales

    def parts_of(self, coef: np.ndarray, basis: np.ndarray, null: np.ndarray) -> list[np.ndarray]:
        """Split the user's coefficients between the two bases of `independent_directions`."""
        parts = np.linalg.solve(np.hstack([basis, null]), np.linalg.solve(self.to_terms(), coef))
        return np.split(parts, [basis.shape[1]])

    def _spectrum(self, source: Sharded, precision: float) -> tuple:
        """Return the rows' directions and sizes, the columns' units, the noise and the count.

        A Gram matrix would square the conditioning, and lose a cubic in the year.
        """
        factor, squares, count = source.reduce(self._factor, merge=_stacked)
        errors = rounding_errors(np.sqrt(squares), np.linalg.norm(factor, axis=0), precision)
        norms = np.where(
            errors > 0, errors / noise_of(precision, 1), 1
        )  # in which all are rounded alike
        _, found, directions = np.linalg.svd(factor / norms)
        sizes = np.append(found, np.zeros(len(norms) - len(found)))
        return directions, sizes, norms, noise_of(precision, len(norms)), count

    def independent_directions(
        self, source: Sharded, precision: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a basis in which the rows are uncorrelated, and which terms they determine.

        Last comes a basis of the directions that change no row's score.
        """
        if not len(self.scales):
            return np.empty((0, 0)), np.empty(0, bool), np.empty((0, 0))
        directions, sizes, norms, noise, count = self._spectrum(source, precision)
        is_real, terms = sizes > noise, self.to_terms() / norms
        terms /= abs(terms).max(axis=1, keepdims=True)
        is_determined = np.linalg.norm(terms @ directions[~is_real].T, axis=1) < noise**0.5
        directions = directions.T / norms[:, None]
        basis = directions[:, is_real] / sizes[is_real] * count**0.5
        largest = source.reduce(self._largest, merge=_highest)
        return unmixed(basis, largest), is_determined, directions[:, ~is_real]

    def redundant_columns(self, source: Sharded, first: Collection[int]) -> list[int]:
        """Return those that the rest make needless: the `first` if it can, or else the last."""
        directions, sizes, _, noise, _ = self._spectrum(source, 0)
        null, found = directions[sizes <= noise, self.fit_intercept :], []
        for place in np.argsort(np.isin(self.columns, list(first)), kind="stable")[::-1]:
            if (parts := abs(null[:, place])).max(initial=0) > noise**0.5:
                pivot = null[parts.argmax()]
                null = null - np.outer(null[:, place] / pivot[place], pivot)
                found.append(int(self.columns[place]))
        return found
