"""The Hessian of two classes on a table in memory that has many levels.

A categorical column's own block of the Hessian is diagonal. So the largest is absorbed, through the
Schur complement, and what is left is small. docs/solver.md has the equations.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from .._algebra.covariance import UNTOUCHED
from .design import CLEARLY_CURVED, gram_directions
from .level_rows import LevelRows

ALIKE = 1e-6  # of a unit diagonal. Numbers that keep more leave the levels enough digits
WILD = 1e3  # a mean curvature that only wild values reach, since the basis has about unit variance
LONGEST_MOVE = 3  # as compiled Newton's first radius


class _System(NamedTuple):
    """The Hessian's pseudo-inverse is F C F' + diag(`inverses`), where F is `lift`."""

    lift: np.ndarray  # from the other coordinates to all
    core: np.ndarray  # C
    inverses: np.ndarray  # zero but for the absorbed levels
    is_flat: np.ndarray  # a mask of the free coordinates that have no curvature
    null: np.ndarray  # the other directions that have none

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Return Newton's. One length cannot suit thousands of rare levels, so each has a limit."""
        own = (self.inverses * gradient).clip(-LONGEST_MOVE, LONGEST_MOVE)
        return -(self.lift @ (self.core @ (gradient @ self.lift)) + own)


class Absorbed(LevelRows):
    """Rows with the terms and the Hessian at which `AbsorbedNewton` has left them."""

    residuals: np.ndarray
    variances: np.ndarray

    def _factor(
        self, columns: np.ndarray, diagonal: np.ndarray, is_estimated: np.ndarray
    ) -> _System:
        is_used, count = is_estimated & (diagonal > 0), self.n_kept
        kept = np.flatnonzero(is_used[:count])
        inverses = np.divide(
            1, diagonal, out=0 * diagonal, where=is_used & (np.arange(len(is_used)) >= count)
        )
        lift = -inverses[:, None] * (columns := columns[:, kept])
        lift[kept, np.arange(len(kept))] = 1
        directions, sizes, is_real = gram_directions(columns.T @ lift, diagonal[kept])
        core = directions[:, is_real] / sizes[is_real] @ directions[:, is_real].T
        return _System(
            lift, core, inverses, is_estimated & ~is_used, lift @ directions[:, ~is_real]
        )

    def _graded_sums(self, variances: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return `sums`. If wild values make the numbers alike, rotate those and the point first.

        A code for "missing" in several columns does so, until it has a coordinate of its own.
        """
        sums, count = self.sums(self.residuals, variances), self.n_numbers
        block, tame = sums[0][:count, :count], WILD * self.weights.sum()
        if block.max(initial=0) <= tame:
            return sums
        roots = np.sqrt(block.diagonal() + 1e-300)
        if np.linalg.eigvalsh(block / np.outer(roots, roots))[0] > ALIKE:
            return sums
        sizes, directions = np.linalg.eigh(block)
        rotation = np.linalg.qr(directions[:, sizes > tame][:, ::-1], "complete")[0]
        self.rotate_numbers(rotation)
        point[:count] = point[:count] @ rotation
        return self.sums(self.residuals, variances)

    def newton_step(
        self, variances: np.ndarray, point: np.ndarray, ridge: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return it and the gradient, and keep the Hessian."""
        columns, diagonal, gradient = self._graded_sums(variances, point)
        diagonal += ridge
        np.fill_diagonal(columns, diagonal[: self.n_kept])
        self._sums = columns, diagonal
        self.system = self._factor(columns, diagonal, self._is_estimated)
        gradient += ridge * point
        return self.system.step(gradient), gradient

    def hold(self, is_estimated: np.ndarray) -> None:
        """Let only a mask of the levels move."""
        self.is_reference = self.is_used & ~is_estimated
        self._is_estimated = np.append(np.ones(self.n_numbers, bool), is_estimated[self.levels])

    def unknown(self, system: _System) -> tuple[Any, np.ndarray]:
        """Return a basis of the directions that have no curvature, and a mask of their terms."""
        is_flat, count = np.zeros(len(self.units), bool), self.n_numbers
        is_flat[self.levels] = system.is_flat[count:]
        of_numbers = np.hstack([self.null_numbers, self.to_numbers[:, system.is_flat[:count]]])
        of_terms = np.zeros((len(is_flat), of_numbers.shape[1]))
        of_terms[self.is_number] = of_numbers
        null = np.hstack([self.to_terms(system.null), self.on_given_columns(of_terms)])
        null /= self.units[:, None]
        null = orth(null / np.linalg.norm(null, axis=0)) if null.size else null
        basis = sparse.hstack(
            [sparse.csr_array(null), sparse.identity(len(null), format="csc")[:, is_flat]]
        )
        return sparse.csr_array(basis), is_flat | (np.linalg.norm(null, axis=1) > UNTOUCHED)

    def rank(self) -> tuple[int, np.ndarray]:
        """Return that of the last Hessian, and a mask of the collinear terms."""
        system = self.system
        if (is_flat := self.variances < CLEARLY_CURVED).any():  # give those some curvature
            added = 0.1 * is_flat / self.row_sizes() ** 2
            columns, diagonal = map(np.add, self._sums, self.sums(0 * added, added))
            system = self._factor(columns, diagonal, self._is_estimated)
        count = np.count_nonzero(self._is_estimated & ~system.is_flat) - system.null.shape[1]
        return count, self.unknown(system)[1]
