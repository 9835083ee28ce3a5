"""The information in dense blocks of rows, of any number of classes, wherever they are."""

from typing import Any

import numpy as np
from scipy.linalg import orth, qr, solve_triangular

from .._algebra.covariance import UNTOUCHED
from .._fit.design import CLEARLY_CURVED, stacked_roots
from .._sums.source import Sharded
from .errors import Information, effective_count
from .row_sums import RowSums

WIDEST_SPECTRUM = 1e8  # a Hessian's least eigenvalue then keeps eight digits


def _spectrum(
    source: Sharded, sums: RowSums, null: np.ndarray, floor: float
) -> tuple[RowSums, np.ndarray, np.ndarray, np.ndarray]:
    """Diagonalise the Hessian, in the coordinates of the sums that are returned first.

    Then come its directions, their curvatures, and a mask of those that have under the `floor`.
    """
    upper = source.reduce(sums.hessian) if sums.basis.size else np.empty((0, 0))
    sizes, directions = np.linalg.eigh(upper, "U")
    if not sizes.size or sizes[-1] <= WIDEST_SPECTRUM * max(sizes[0], floor):
        return sums, directions, sizes, sizes <= floor
    # Some rows are far larger than the rest, as a code for "missing" makes them. The basis spreads
    # their wild columns over all its directions, so take the design's own, less the redundant.
    (width, rank), n_contrasts = sums.basis.shape, max(1, source.costs.n_outputs - 1)
    redundant = qr(null.T, mode="r", pivoting=True)[1][: width - rank] if null.size else []
    columns = np.delete(np.eye(width), redundant, axis=1)
    to_basis = np.linalg.solve(np.hstack([sums.basis, null]), columns)[:rank]
    sums = sums._replace(basis=columns)
    root = source.reduce(sums.hessian_root, merge=stacked_roots)
    # Whiten the Hessian plus the floor. Each eigenvalue is then the Hessian's share of the two.
    damped = stacked_roots(root, floor**0.5 * np.kron(np.eye(n_contrasts), to_basis))
    whitener = solve_triangular(damped, np.eye(len(damped)))
    whitened = root @ whitener
    shares, rotation = np.linalg.eigh(whitened.T @ whitened)
    return sums, floor**0.5 * whitener @ rotation, floor * shares, shares <= 1 / 2


class DenseInformation(Information):
    """That of all the terms of each class but the first. The coordinates diagonalise it."""

    def __init__(
        self,
        source: Sharded,
        sums: RowSums,
        is_estimated: np.ndarray,
        null: np.ndarray,
        is_separated: bool,
    ) -> None:
        """`null` has the design's directions that change no score."""
        n_contrasts = max(1, source.costs.n_outputs - 1)
        to_terms = np.zeros((len(is_estimated), len(sums.basis)))
        to_terms[is_estimated] = sums.design.to_terms()
        units = np.maximum(abs(to_terms).max(axis=1, initial=0), 1e-300)

        def in_terms(basis: np.ndarray) -> np.ndarray:
            return np.kron(np.eye(n_contrasts), to_terms / units[:, None] @ basis)

        largest = np.maximum(abs(in_terms(sums.basis)).max(axis=1, initial=0), 1e-300)
        floor = CLEARLY_CURVED * sums.unit * source.weighing.total
        self.sums, self.directions, sizes, is_flat = _spectrum(source, sums, null, floor)
        self.source, self.units = source, np.tile(units, n_contrasts)
        self.along = in_terms(self.sums.basis) @ self.directions
        # The infimum is far out along a separating direction, where no curvature is left.
        is_flat &= is_separated
        flat = self.along[:, is_flat]
        self.responses = self.along / np.where(is_flat, np.inf, sizes)
        is_separating = np.linalg.norm(flat, axis=1) > UNTOUCHED * largest
        self.is_separating = is_separating.reshape(n_contrasts, -1)  # a mask of the terms
        unknown = np.hstack([in_terms(null), flat])
        self.unknown = orth(unknown / np.linalg.norm(unknown, axis=0)) if unknown.size else unknown

    def scatter(self) -> tuple[np.ndarray, Any, Any]:
        sums = self.source.reduce(self.sums.scatter, self.directions)
        return sums.T @ sums if self.sums.n_groups else sums, 0, None

    def effective_groups(self) -> np.ndarray:
        # In units of their own errors, so that no fourth power underflows.
        errors = np.sqrt(np.maximum(np.einsum("ij,ij->i", self.responses, self.along), 1e-300))
        responses = self.responses / errors[:, None] @ self.directions.T
        parts, squares = self.source.reduce(self.sums.variance_parts, responses)
        if self.sums.n_groups:
            parts, squares = parts.sum(axis=0), np.sum(parts**2, axis=0)
        return effective_count(parts, squares)
