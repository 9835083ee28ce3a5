"""The few largest rank-one terms of a sparse, two-class Hessian, as an operator."""

from typing import Any

import numpy as np
from scipy import sparse

from .shard import Shard, Site


def heaviest_terms(shard: Shard, site: Site, count: int) -> Any:
    """Return [x, 1] times the root of the curvature, for the rows that have most."""
    by_row = shard.row_curvature(site)
    rows = np.argpartition(-by_row, min(count, len(by_row)) - 1)[:count]
    X = sparse.hstack([shard.matrix.array(rows), np.ones((len(rows), 1))], "csr")
    # The stored curvature is float32, too coarse to be subtracted from the moments.
    offsets = 0 if shard.response.offsets is None else shard.response.offsets[rows]
    margins, weights = abs(X @ site.parameters[:, 0] + offsets), shard.response.weights_of(rows)
    tails = np.fmin(1, np.exp(-margins) + site.damping / weights / (1 + margins) ** 2)
    roots = np.sqrt(weights * tails) / (1 + tails)
    return sparse.csr_array(X.multiply(roots[:, None]))


def merge_heaviest(count: int, *parts: Any) -> Any:
    """Keep the heaviest of several shards' terms."""
    terms = sparse.csr_array(sparse.vstack(parts))
    return terms[np.argsort(terms[:, [-1]].toarray()[:, 0])[-count:]]


class LowRank:
    """U.T @ U, where U is sparse and has one column per parameter."""

    def __init__(self, factor: Any) -> None:
        self._factor = factor
        self.times, self.transposed_times = factor.__matmul__, factor.T.__matmul__
        self.intercept_column = factor[:, [-1]].toarray()[:, 0]

    def without(self, columns: np.ndarray) -> "LowRank":
        """Clear a mask of the coefficients' columns."""
        return LowRank(sparse.csr_array(self._factor.multiply(np.append(~columns, True))))

    def moments(self) -> tuple[np.ndarray, ...]:
        """Return its share of `Shard.column_moments`."""
        first = self.transposed_times(self.intercept_column[:, None])
        return first[-1], first[:-1], self._factor.power(2).sum(axis=0)[:-1, None]

    def sandwich(self, diagonal: np.ndarray) -> np.ndarray:
        """Return U @ diag(diagonal) @ U.T, over the coefficients' columns."""
        columns = self._factor[:, :-1]
        return (columns.multiply(diagonal).tocsr() @ columns.T).toarray()
