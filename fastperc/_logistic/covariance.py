"""The errors of an unpenalised fit, from the sums of `Information`."""

from typing import NamedTuple

import numpy as np

from .._sums.source import Sharded
from .information import Information, group_weights

CLEARLY_CURVED = 1e-6  # if every direction has this mean curvature, there is an optimum
UNTOUCHED = 1e-4  # a term with a smaller part in the separating directions has none
# A group's scores sum to zero along a term of its own, so a contrast of two such groups shows no
# variance at all. It rests on two groups, and a little on the rest.
FEWEST_GROUPS = 2.5


class Covariance(NamedTuple):
    """Arrays of shape (n_contrasts, n_terms), but for the correlations of them all."""

    errors: np.ndarray
    correlations: np.ndarray
    is_separated: np.ndarray
    n_effective: np.ndarray  # the groups or rows that a robust error rests on, or else infinity
    kind: str


def covariance_of(
    source: Sharded, sums: Information, to_terms: np.ndarray, total: float
) -> Covariance:
    """Return that of the terms, given their coordinates in the sums' basis and the total weight."""
    n_contrasts, (upper, spread) = max(1, source.costs.n_outputs - 1), np.empty((2, 0, 0))
    if to_terms.size:
        upper, spread = source.reduce(sums.of)
    kind = "robust (HC0)" if sums.robust else "model-based"
    if sums.n_groups:
        if (n_groups := np.count_nonzero(source.reduce(group_weights, sums.n_groups))) < 2:
            raise ValueError("Clustered errors need at least two groups with weight.")
        spread = spread.T @ spread * n_groups / (n_groups - 1)
        kind = f"clustered in {n_groups:,} groups"
    units = np.maximum(abs(to_terms).max(axis=1, initial=0), 1e-300)  # so that no square overflows
    sizes, directions = np.linalg.eigh(upper, "U")
    along = np.kron(np.eye(n_contrasts), to_terms / units[:, None]) @ directions
    # The optimum is far out along a separating direction, where no curvature is left.
    is_flat = sizes <= CLEARLY_CURVED * total
    is_flat &= bool(is_flat.any()) and sums.design.is_separated(source)
    is_separated = np.linalg.norm(along[:, is_flat], axis=1) > UNTOUCHED
    responses, n_effective = along / np.where(is_flat, np.inf, sizes), np.full(len(along), np.inf)
    if sums.robust and to_terms.size:
        along = responses @ (directions.T @ spread @ directions)
        parts, squares = source.reduce(sums.variance_parts, total * responses @ directions.T)
        if sums.n_groups:
            parts, squares = parts.sum(axis=0), np.sum(parts**2, axis=0)
        n_effective = parts**2 / (squares + 1e-300)  # Carter, Schnepel and Steigerwald (2017)
    covariance = responses @ along.T
    errors, shape = np.sqrt(abs(covariance.diagonal())), (n_contrasts, -1)
    covariance /= np.outer(errors, errors) + 1e-300
    by_term = is_separated.reshape(shape), n_effective.reshape(shape)
    return Covariance(errors.reshape(shape) * units, covariance, *by_term, kind)
