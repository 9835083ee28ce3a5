"""The sums over a shard's rows that Firth's objective needs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from .._solvers.objective import VALUE_NOISE
from .._sums.response import SHARES, loss_terms
from .._sums.shard import Shard
from .design import Design

FAR = 10  # a row is far if a value is so many typical deviations out; a normal variable's never is
ALIKE, MOST_WILD = 0.9, 16  # rows with this cosine move together; and each kind costs a descent


def pivoted_factor(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a triangular factor and its columns' order, so that a huge row costs others no digits.

    That takes both sorting and pivoting (Cox and Higham, 1998).
    """
    rows = rows[np.argsort(-abs(rows).max(axis=1, initial=0), kind="stable")]
    triangle, order = qr(rows, mode="r", pivoting=True, check_finite=False)
    return triangle[: len(order)], order


def merged_root(*parts: np.ndarray) -> np.ndarray:
    """Merge rows into a few that have the same Gram matrix."""
    triangle, order = pivoted_factor(np.vstack(parts))
    return triangle[:, np.argsort(order)]


def distinct_rows(*parts: np.ndarray) -> np.ndarray:
    """Merge rows. Of those alike it keeps the longest, and far differences from that."""
    kept = (rows := np.vstack(parts))[:0]
    while len(rows) and len(kept) < MOST_WILD:
        lengths = np.linalg.norm(rows, axis=1)
        kept = np.vstack([kept, rows[longest := lengths.argmax()]])
        shares = rows @ (unit := kept[-1] / lengths[longest])
        is_alike = abs(shares) > ALIKE * lengths
        rests = rows[is_alike] - np.outer(shares[is_alike], unit)
        least = np.maximum(FAR, VALUE_NOISE * lengths[is_alike])
        rows = np.vstack([rows[~is_alike], rests[abs(rests).max(axis=1) > least]])
    return kept


class FirthSums(NamedTuple):
    """Those over a shard's rows, whose coordinates are in a basis of the design."""

    design: Design
    basis: np.ndarray
    unit: float  # of the weights
    kept: tuple = ()  # the coordinates of a source's only shard, if they are few

    def coordinates(self, shard: Shard) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row numbers and their coordinates."""
        return ((rows, block @ self.basis) for rows, block in self.design.blocks(shard))

    def _blocks(self, shard: Shard, position: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield coordinates, scores, targets and weights."""
        own = shard.response
        for rows, block in self.kept or self.coordinates(shard):
            weights = self.unit * own.each_weight(rows)
            scores = block @ position + (0 if own.offsets is None else own.offsets[rows])
            yield block, scores, own.targets[rows].astype(float), weights

    def loss(self, shard: Shard, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Return it and its Hessian."""
        loss, hessian = 0.0, np.zeros((len(position), len(position)))
        for block, scores, y, weights in self._blocks(shard, position):
            value, _, curvatures = loss_terms(SHARES, scores, y, weights)
            loss += value
            hessian += block.T * (weights * curvatures) @ block
        return loss, hessian

    def root(self, shard: Shard, position: np.ndarray) -> np.ndarray:
        """Return what `merged_root` merges, of that Hessian."""
        root = np.zeros((len(position), len(position)))
        for block, scores, y, weights in self._blocks(shard, position):
            curvatures = weights * loss_terms(SHARES, scores, y)[2]
            root = merged_root(root, block * np.sqrt(curvatures)[:, None])
        return root

    def far_rows(self, shard: Shard) -> np.ndarray:
        """Return what `distinct_rows` merges: coordinates, with the sign that makes a margin."""
        found = np.empty((0, self.basis.shape[1]))
        for rows, block in self.design.blocks(shard):
            is_far = abs(block).max(axis=1, initial=0) > FAR
            signs = np.where(shard.response.targets[rows[is_far], None] > 0.5, 1, -1)
            found = distinct_rows(found, signs * block[is_far] @ self.basis)
        return found

    def totals(self, shard: Shard) -> np.ndarray:
        """Return the weight of each class."""
        rows = shard.response.weighted_rows()
        y, weights = shard.response.targets[rows], self.unit * shard.response.weights_of(rows)
        return np.array([np.sum(weights * (1 - y)), np.sum(weights * y)])

    def projection(self, shard: Shard, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal equations of the position that scores as the design's parameters do."""
        design, size, coef = self.design, self.basis.shape[1], parameters[:-1]
        if design.fit_intercept:
            coef = np.append(parameters[-1] + coef @ design.centre, coef)
        gram, products = np.zeros((size, size)), np.zeros(size)
        for block in design.levelled_blocks(shard):
            coordinates = block @ self.basis
            gram += coordinates.T @ coordinates
            products += block @ (coef * design.scales) @ coordinates
        return gram, products

    def gradient(self, shard: Shard, position: np.ndarray, whitener: np.ndarray) -> tuple:
        """Return the gradient, and what the leverages add to the whitened Hessian."""
        gradient, added = 0 * position, np.zeros((len(position), len(position)))
        for block, scores, y, weights in self._blocks(shard, position):
            _, residuals, curvatures = loss_terms(SHARES, scores, y)
            white = block @ whitener
            leverages = weights * curvatures * np.sum(white**2, axis=1)
            # The log-determinant acts as that much more weight, half of it in each class.
            even_residuals = loss_terms(SHARES, scores, np.full(len(y), 0.5))[1]
            gradient += (weights * residuals + leverages * even_residuals) @ block
            added += white.T * (leverages * curvatures) @ white
        return gradient, added
