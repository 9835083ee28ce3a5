"""The sums over a shard's rows from which standard errors are made."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import entr, gammaln

from .._data.matrix import DenseMatrix
from .._estimator.predict import PROBABILITY, apply_with_offsets
from .._fit.design import Design, stacked_roots
from .._fit.problem import Model
from .._reading.weights import are_counts
from .._sums.grams import exact_hessian
from .._sums.response import SHARES
from .._sums.shard import Shard
from .errors import Observations


def row_totals(shard: Shard, unit: float) -> np.ndarray:
    """Return five sums over the rows that have weight, whose unit is given.

    They are the rows, their weight apart from trials, their log-binomials, the loss of a perfect
    model, and whether any of those weights is not a whole number.
    """
    response, rows = shard.response, shard.response.weighted_rows()
    weights, ways = response.each_weight(rows), 0
    entropy = weights @ entr(response.shares(rows)).sum(axis=1) if response.loss == SHARES else 0
    if response.trials is not None:
        trials, shares = response.trials[rows], response.targets[rows]
        weights /= trials
        ways = (
            gammaln(trials + 1) - gammaln(trials * shares + 1) - gammaln(trials * (1 - shares) + 1)
        )
    return np.array(
        [len(rows), weights.sum(), np.sum(weights * ways), entropy, not are_counts(unit * weights)]
    )


def _gradients(residuals: np.ndarray, block: np.ndarray) -> np.ndarray:
    return (residuals[:, :, None] * block[:, None]).reshape(len(block), -1)


class RowSums(NamedTuple):
    """What to sum. The coordinates are a basis of the design's, for each class but the first."""

    design: Design
    basis: np.ndarray
    model: Model
    unit: float  # of the weights
    sampling: bool
    n_groups: int

    def hessian(self, shard: Shard) -> np.ndarray:
        """Return its upper triangle."""
        size, n_classes = self.basis.shape[1], max(2, shard.costs.n_outputs)
        chosen = np.outer(np.arange(n_classes) > 0, np.arange(size + 1) < size)
        upper = np.zeros(1)
        for _, block, seen, p in self._blocks(shard):
            upper = upper + exact_hessian(DenseMatrix.of(block), seen.weights, p, chosen)
        return upper

    def hessian_root(self, shard: Shard) -> np.ndarray:
        """Return its triangular factor, by QR, which keeps twice the digits and takes longer."""
        n_classes = max(2, shard.costs.n_outputs)
        root = np.empty((0, (n_classes - 1) * self.basis.shape[1]))
        for _, block, seen, p in self._blocks(shard):
            # The Hessian is the scatter of the gradients that each label would give, by its chance.
            for label, is_label in enumerate(np.eye(n_classes)[:, 1:]):
                residuals = (p[:, 1:] - is_label) * np.sqrt(seen.weights * p[:, label])[:, None]
                root = stacked_roots(root, _gradients(residuals, block))
        return root

    def scatter(self, shard: Shard, directions: np.ndarray) -> np.ndarray:
        """Return the groups' gradients along some directions, or else the scatter of the rows'."""
        response, sums = shard.response, np.zeros(1)
        for rows, block, seen, p in self._blocks(shard):
            observed = np.zeros(p.shape)
            places, labels, shares = response.outcomes(rows)
            observed[places, labels] = shares
            gradients = _gradients((p - observed)[:, 1:], block) @ directions
            scores = seen.by_group(seen.score_weights, self.n_groups) @ gradients
            sums = sums + (scores if self.n_groups else scores.T @ scores)
        return sums

    def variance_parts(self, shard: Shard, responses: np.ndarray) -> tuple[Any, Any]:
        """Share out each term's variance under the model, given its response to the gradient.

        Return each group's part; or, with no groups, the sums of the rows' parts and their squares.
        """
        parts, squares = np.zeros(1), np.zeros(1)
        by_class = np.hsplit(responses, responses.shape[1] // self.basis.shape[1])
        for _, block, seen, p in self._blocks(shard):
            first = second = 0
            for chances, own in zip(p.T[1:, :, None], by_class, strict=True):
                moves = block @ own.T
                first, second = first + chances * moves, second + chances * moves**2
            variances = second - first**2
            if self.n_groups:
                parts = parts + seen.by_group(seen.variance_weights, self.n_groups) @ variances
            else:
                parts = parts + seen.variance_weights @ variances
                squares = (
                    squares + 1 / seen.copies @ (seen.variance_weights[:, None] * variances) ** 2
                )
        return parts, squares

    def _blocks(self, shard: Shard) -> Iterator[tuple[Any, ...]]:
        """Yield row numbers, and those rows' coordinates, observations and probabilities."""
        response, workers = shard.response, shard.workers
        for rows, block in self.design.blocks(shard):
            offsets = None if response.offsets is None else response.offsets[rows]
            taken = shard.matrix.take_rows(rows, workers)
            p = apply_with_offsets(taken, *self.model, PROBABILITY, workers, offsets)
            yield (
                rows,
                block @ self.basis,
                Observations.of(response, rows, self.unit, self.sampling),
                p,
            )
