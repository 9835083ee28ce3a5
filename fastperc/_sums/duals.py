"""A probability for each sparse row and class, and the parameters that they imply under a ridge."""

from functools import partial

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, cut
from .shard import Shard

DUAL_BYTES = 2**27  # the most that they may take
SAMPLED_ROWS = 256  # enough for a mean
# The rows whose gaps are so many times the mean are visited again, until they hold this share of
# the others' gap. On texts and hashed crosses, half or twice either number did about as well.
OUTSTANDING, SETTLED = 4, 0.25


class Duals:
    """They start at the labels, where the coefficients are zero."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.rows, self.n_shuffles = shard, shard.response.weighted_rows(), 0
        self.n_sweeps = 0.0  # the work so far
        labels, n_outputs = shard.response.targets, shard.costs.n_outputs
        self.parameters = np.zeros((shard.costs.n_features + 1, n_outputs))
        if n_outputs == 1:
            self.table = labels.astype(np.float32)
        else:
            width = n_outputs + -n_outputs % kernels.DUAL_PADDING
            self.table = np.zeros((len(labels), width), np.float32)
            self.table[np.arange(len(labels)), labels] = 1

    def mean_square(self) -> float:
        """Estimate the mean of weight * |x|² over the rows that have weight."""
        rows = self.rows[:: 1 + len(self.rows) // SAMPLED_ROWS]
        X = self.shard.matrix.array(rows).astype(float)
        return float(np.mean(X.power(2).sum(axis=1) * self.shard.response.weights_of(rows)))

    def ascend(self, ridge: float, intercept_gain: float) -> float:
        """Step on every row, and more on the worst. Return an estimate of the gap before."""
        gaps = self._sweep(self.rows, ridge, intercept_gain)
        gap, most_sweeps = float(gaps.sum(dtype=float)), self.n_sweeps + 1
        places = np.flatnonzero(gaps > OUTSTANDING * gap / len(gaps))
        worst, theirs = self.rows[places], gaps[places].sum(dtype=float)
        enough = SETTLED * (gap - theirs)
        while theirs > enough and self.n_sweeps < most_sweeps:
            theirs = self._sweep(worst, ridge, intercept_gain).sum(dtype=float)
        return gap

    def _sweep(self, rows: np.ndarray, ridge: float, intercept_gain: float) -> np.ndarray:
        """Shuffle the rows, step on each, and return their gaps."""
        shard, costs, share = self.shard, self.shard.costs, len(rows) / len(self.rows)
        self.n_shuffles += 1
        self.n_sweeps += share + costs.one_round / costs.dual_sweep()
        kernels.shuffle(rows, 0, self.n_shuffles)
        model, gaps = shard.model(self.parameters), np.empty(len(rows), np.float32)
        step = partial(kernels.ascend_duals, shard.matrix.view, shard.response.weights)
        for start, stop in cut(len(rows), 1 + int(share * costs.dual_sweep() / LONGEST_TASK)):
            step(rows[start:stop], self.table, model, ridge, intercept_gain, gaps[start:stop])
        return gaps
