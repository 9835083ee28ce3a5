"""The errors of an unpenalised fit, from the sums of `Information`."""

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from .._algebra.covariance import UNTOUCHED, Covariance
from .._sums.source import Sharded
from .design import CLEARLY_CURVED
from .information import Information, group_weights


def count_groups(source: Sharded, n_groups: int) -> int:
    """Return how many of them have weight."""
    if (count := int(np.count_nonzero(source.reduce(group_weights, n_groups)))) < 2:
        raise ValueError("Clustered errors need at least two groups with weight.")
    return count


def covariance_of(
    source: Sharded, sums: Information, is_free: np.ndarray, null: np.ndarray, total: float
) -> tuple[Covariance, np.ndarray]:
    """Return that of all the terms of each class but the first, and a mask of those that separate.

    `null` has the design's directions that change no score, and `total` is the rows' weight.
    """
    n_contrasts, (upper, spread) = max(1, source.costs.n_outputs - 1), np.empty((2, 0, 0))
    to_terms = np.zeros((len(is_free), len(sums.basis)))
    to_terms[is_free] = sums.design.to_terms()
    units = np.maximum(abs(to_terms).max(axis=1, initial=0), 1e-300)
    along, null = (
        np.kron(np.eye(n_contrasts), to_terms / units[:, None] @ each)
        for each in (sums.basis, null)
    )
    if along.size:
        upper, spread = source.reduce(sums.of)
    if sums.n_groups:
        spread = spread.T @ spread / (1 - 1 / count_groups(source, sums.n_groups))
    sizes, directions = np.linalg.eigh(upper, "U")
    along = along @ directions
    # The optimum is far out along a separating direction, where no curvature is left.
    is_flat = sizes <= CLEARLY_CURVED * total * sums.may_separate
    is_flat &= bool(is_flat.any()) and sums.design.is_separated(source)
    flat, largest = along[:, is_flat], np.maximum(abs(along).max(axis=1, initial=0), 1e-300)
    is_separated = np.linalg.norm(flat, axis=1) > UNTOUCHED * largest
    responses, n_effective = along / np.where(is_flat, np.inf, sizes), np.full(len(along), np.inf)
    if sums.robust and along.size:
        along = responses @ (directions.T @ spread @ directions)
        pulls = total * responses / largest[:, None] @ directions.T
        parts, squares = source.reduce(sums.variance_parts, pulls)
        if sums.n_groups:
            parts, squares = parts.sum(axis=0), np.sum(parts**2, axis=0)
        n_effective = (parts**2 + 1e-300) / (
            squares + 1e-300
        )  # Carter, Schnepel and Steigerwald (2017)
    unknown = np.hstack([null, flat])
    unknown = orth(unknown / np.linalg.norm(unknown, axis=0)) if unknown.size else unknown
    factors = responses, along / 2, sparse.csr_array((len(along), 1)), np.tile(units, n_contrasts)
    covariance = Covariance(*factors, unknown, n_effective, sums.n_groups > 0)
    return covariance, is_separated.reshape(n_contrasts, -1)
