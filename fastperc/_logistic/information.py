"""The sums over a shard's rows from which standard errors are made."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, gammaln

from .._data.matrix import DenseMatrix
from .._estimator.predict import PROBABILITY, SCORES, apply_model
from .._sums.grams import exact_hessian
from .._sums.shard import Shard
from .design import Design
from .problem import Model


def observations(shard: Shard) -> np.ndarray:
    """Return the rows that have weight, their weight apart from trials, and their log-binomials."""
    response, rows = shard.response, shard.response.weighted_rows()
    weights = np.ones(len(rows)) * response.weights_of(rows)
    if response.trials is None:
        return np.array([len(rows), weights.sum(), 0])
    trials, shares = response.trials[rows], response.targets[rows]
    ways = gammaln(trials + 1) - gammaln(trials * shares + 1) - gammaln(trials * (1 - shares) + 1)
    return np.array([len(rows), np.sum(weights / trials), np.sum(weights / trials * ways)])


def group_weights(shard: Shard, n_groups: int) -> np.ndarray:
    """Return how many rows that have weight each group has."""
    assert shard.response.groups is not None
    return np.bincount(shard.response.groups[shard.response.weighted_rows()], minlength=n_groups)


class Information(NamedTuple):
    """What to sum. The coordinates are a basis of the design's, for each class but the first."""

    design: Design
    basis: np.ndarray
    model: Model
    unit: float  # of the weights
    sampling: bool
    robust: bool
    n_groups: int

    def of(self, shard: Shard) -> tuple[Any, Any]:
        """Return the Hessian's upper triangle; and the groups' gradients, or the rows' scatter."""
        size = self.basis.shape[1]
        n_classes = max(2, shard.costs.n_outputs)
        response = shard.response
        chosen = np.outer(np.arange(n_classes) > 0, np.arange(size + 1) < size)
        upper, spread = np.zeros(1), np.zeros(1)
        for rows, block in self.design.blocks(shard):
            block = block @ self.basis
            weights = np.full(len(rows), self.unit) * response.weights_of(rows)
            p = self._probabilities(shard, rows)
            upper = upper + exact_hessian(DenseMatrix.of(block), weights, p, chosen)
            if not self.robust:
                continue
            targets = response.targets[rows, None]
            residuals = p[:, 1:] - (
                targets if n_classes == 2 else targets == np.arange(1, n_classes)
            )
            gradients = (residuals[:, :, None] * block[:, None]).reshape(len(rows), -1)
            if response.groups is not None:
                places = response.groups[rows], np.arange(len(rows))
                spread = (
                    spread
                    + sparse.csr_array((weights, places), (self.n_groups, len(rows))) @ gradients
                )
            else:  # a count stands for so many separate rows, and trials do not
                sizes = 1 if response.trials is None else response.trials[rows]
                spread = (
                    spread
                    + gradients.T * weights * (weights if self.sampling else sizes) @ gradients
                )
        return upper, spread

    def _probabilities(self, shard: Shard, rows: np.ndarray) -> np.ndarray:
        taken, (coef, intercept) = shard.matrix.take_rows(rows, shard.workers), self.model
        if (offsets := shard.response.offsets) is None:
            return apply_model(taken, coef, intercept, PROBABILITY, shard.workers)
        scores = apply_model(taken, coef, intercept, SCORES, shard.workers) + offsets[rows]
        return expit(np.outer(scores, [-1, 1]))
