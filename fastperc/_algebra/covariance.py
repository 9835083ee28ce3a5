"""A covariance of many terms, as factors that need not be as large as its matrix."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, fdtrc

UNTOUCHED = 1e-4  # a combination with a smaller part in some directions has none
# A group's scores sum to zero along a term of its own, so a contrast of two such groups shows no
# variance at all. It rests on two groups, and a little on the rest.
FEWEST_GROUPS = 2.5


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _root_diagonal(left: np.ndarray, right: np.ndarray, extra: Any) -> np.ndarray:
    return np.sqrt(abs(2 * np.einsum("ij,ij->i", left, right) + extra.power(2).sum(axis=1)))


class Covariance(NamedTuple):
    """In `units`, so that no square overflows, it is L R' + R L' + E E'. Each has a row per term.

    A term that is taken as known has zeros.
    """

    left: np.ndarray
    right: np.ndarray
    extra: Any  # sparse
    units: np.ndarray
    unknown: Any  # unit directions of which the data says nothing; it may be sparse
    n_effective: np.ndarray  # the groups or rows that each error rests on, or else infinity
    is_clustered: bool

    def errors(self) -> np.ndarray:
        """Return the roots of its diagonal."""
        return self.units * _root_diagonal(self.left, self.right, self.extra)

    def of_terms(self, places: np.ndarray) -> "Covariance":
        """Return that of some terms, which may repeat."""
        return self._replace(
            left=self.left[places],
            right=self.right[places],
            extra=self.extra[places],
            units=self.units[places],
            unknown=self.unknown[places],
            n_effective=self.n_effective[places],
        )

    def estimable(self, places: np.ndarray) -> np.ndarray:
        """Return a basis of the combinations of some terms that the data determines, as rows."""
        unknown = _dense(self.unknown[places])
        lost, combinations = np.linalg.eigh(unknown @ unknown.T)
        return combinations.T[lost <= UNTOUCHED**2] / self.units[places]

    def _factors(self, combinations: Any) -> tuple:
        """Return those of some rows of weights, and the groups that each rests on, or else NaN."""
        scaled = sparse.csr_array(combinations) @ sparse.diags(self.units, format="csr")
        squares = scaled.power(2)
        lost = sparse.csr_array(scaled @ self.unknown).power(2).sum(axis=1)
        is_known = lost <= UNTOUCHED**2 * squares.sum(axis=1)
        # Each term has a say by the variance that it alone would add.
        variances = (self.errors() / self.units) ** 2
        parts = squares @ np.column_stack([variances, variances / self.n_effective])
        with np.errstate(all="ignore"):
            counts = np.where(parts[:, 1] > 0, parts[:, 0] / parts[:, 1], np.inf)
        counts[~is_known | (counts < FEWEST_GROUPS)] = np.nan
        return scaled @ self.left, scaled @ self.right, scaled @ self.extra, counts

    def errors_of(self, combinations: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each one's error and Student's degrees of freedom, or NaN if it is not valid."""
        *factors, counts = self._factors(combinations)
        errors = np.where(np.isnan(counts), np.nan, _root_diagonal(*factors))
        return errors, counts - 1 if self.is_clustered else np.full(len(counts), np.inf)

    def matrix_of(self, combinations: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return their covariance, and the groups that each rests on."""
        left, right, extra, counts = self._factors(combinations)
        matrix = left @ right.T
        return matrix + matrix.T + _dense(extra @ extra.T), counts

    def wald_test(self, combinations: Any, values: np.ndarray) -> tuple[float, int, float]:
        """Test whether their true `values` are zero. It is NaN if they outnumber their groups."""
        matrix, counts = self.matrix_of(combinations)
        errors = np.sqrt(abs(matrix.diagonal()))
        if not (np.isfinite(values).all() and errors.all()) or np.isnan(counts).any():
            return math.nan, 0, math.nan
        sizes, directions = np.linalg.eigh(matrix / np.outer(errors, errors))
        is_real = sizes > 1e-10 * sizes[-1]  # few groups leave some directions no variance
        statistic = float(np.sum((values / errors @ directions[:, is_real]) ** 2 / sizes[is_real]))
        count = int(is_real.sum())
        if not self.is_clustered:
            return statistic, count, float(chdtrc(count, statistic))
        # A covariance that is estimated from so many groups makes it Hotelling's T-squared.
        if (spare := (n_groups := float(counts.mean())) - len(values)) <= 0:
            return statistic, count, math.nan
        ratio = statistic * spare / count / (n_groups - 1)
        return statistic, count, float(fdtrc(count, spare, ratio))
