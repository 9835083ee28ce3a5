"""A basis of a few rows' span that is never formed: the Cholesky factor of X @ X.T stands for it.

The product's diagonal is raised by more than its rounding error, as if each row had a tiny column
of its own. So no model on X beats the best one on the factor, and a bound there holds for X.
"""

import math
from functools import reduce
from operator import iadd

import numpy as np

from .._algebra.cholesky import Cholesky, solve_each
from .._algebra.vectors import Algebra
from .._data.matrix import DenseMatrix, Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from .grams import weighted_gram


def _beside_kept(X: Matrix, kept: np.ndarray, coordinates: np.ndarray) -> DenseMatrix:
    """Put the columns that a basis keeps apart before the rows' coordinates in it."""
    if len(kept):
        coordinates = np.hstack([X.take_columns(kept).dense_rows(np.arange(X.n_rows)), coordinates])
    return DenseMatrix.of(coordinates)


class GramBasis:
    """`matrix` is X in this basis, or None if X is out of range.

    A column whose scale is zero is kept apart, and comes first among the coordinates.
    """

    def __init__(self, X: Matrix, scales: np.ndarray, workers: Workers) -> None:
        self._X, self._parts, self._algebra = X.view, X.transposed_parts(), Algebra(workers)
        self.size, self.kept, self.scales = X.n_rows, np.flatnonzero(scales == 0), scales
        self._squares = np.append(scales**2, 0)
        grams = (weighted_gram(part, self._squares[at], workers) for part, at in self._parts)
        gram = reduce(iadd, grams)
        self._error = 4 * np.finfo(float).eps * math.sqrt(X.n_rows * X.n_features)
        self._norms = np.sqrt(gram.diagonal())
        gram[np.diag_indices(X.n_rows)] *= 1 + self._error
        self._factor = Cholesky(self._algebra, gram[None])
        self._lower = self._factor.lower()
        is_finite = np.isfinite(self._lower).all()
        self.matrix = _beside_kept(X, self.kept, self._lower) if is_finite else None

    def _duals(self, scores: np.ndarray) -> np.ndarray:
        """Return each output's combination of the rows that has these scores."""
        return solve_each([(self._factor, scores.T)])[0]

    def project(self, parameters: np.ndarray) -> np.ndarray:
        """Return parameters in this basis, which give the rows the same scores."""
        scores = self._algebra.product(self._X, parameters[:-1].T * (self.scales > 0))
        coef = self._algebra.product(kernels.dense_matrix(self._lower.T), self._duals(scores))
        return np.vstack([parameters[self.kept], coef, parameters[-1]])

    def _duals_of(self, parameters: np.ndarray) -> np.ndarray:
        coef = parameters[len(self.kept) : -1]
        return self._duals(self._algebra.product(kernels.dense_matrix(self._lower), coef.T))

    def errors(self, parameters: np.ndarray) -> tuple[float, float]:
        """Bound what `expand` adds to any score, and to the coefficients' sum of squares.

        The product, the raise and the solves are each wrong by under error * |a| |b| for two rows.
        """
        if not self._factor.smallest_pivot > self._error / 2:  # some row was cut loose
            return math.inf, math.inf
        reaches = np.einsum("ki,i->k", abs(self._duals_of(parameters)), self._norms)
        error = 4 * self._error
        return error * self._norms.max() * reaches.max(), error * np.sum(reaches**2)

    def expand(self, parameters: np.ndarray) -> np.ndarray:
        """Undo `project`."""
        own, duals = parameters[: len(self.kept)], self._duals_of(parameters)
        whole = np.zeros((len(self._squares), len(duals)))
        for part, at in self._parts:
            whole[at] += self._algebra.product(part.view, duals)
        whole *= self._squares[:, None]
        whole[self.kept], whole[-1] = own, parameters[-1]
        return whole


def gram_basis(X: Matrix, scales: np.ndarray, workers: Workers) -> GramBasis:
    """Return one that serves every C and every fold on this X."""
    if X.basis is None or not np.allclose(X.basis.scales, scales, 1e-15, 0):
        X.basis = GramBasis(X, scales, workers)
    return X.basis
