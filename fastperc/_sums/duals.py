"""A probability for each sparse row and class, and the parameters that they imply."""

from functools import partial
from typing import Any

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, cut
from .response import LABELS
from .shard import HessianPoint, Shard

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
            if shard.response.loss == LABELS:
                self.table[:] = labels[:, None] >> np.arange(width, dtype=np.int32) & 1
            else:
                self.table[np.arange(len(labels)), labels] = 1

    def set_penalty(self, gain: float, columns: np.ndarray, terms: np.ndarray) -> None:
        """Give the inverse ridge of most columns. For each of the others, give a row of four.

        They are its inverse ridge, its L1 strength and its two bounds.
        """
        self.gain, self.slots, n_outputs = gain, None, self.parameters.shape[1]
        self.records = np.hstack([terms, np.zeros((len(columns), n_outputs))])
        self.sums = self.records[:, terms.shape[1] :]  # of weight * (label - dual) * x
        if len(columns):
            self.slots = np.full(len(self.parameters) - 1, -1, np.int32)
            self.slots[columns] = np.arange(len(columns))

    def mean_square(self, scales: Any) -> float:
        """Estimate the mean of weight * x² @ scales over the rows that have weight."""
        rows = self.rows[:: 1 + len(self.rows) // SAMPLED_ROWS]
        X = self.shard.matrix.array(rows).astype(float)
        squares = X.power(2) @ np.broadcast_to(scales, X.shape[1])
        return float(np.mean(squares * self.shard.response.weights_of(rows)))

    def ascend(self, intercept_gain: float) -> float:
        """Step on every row, and more on the worst. Return an estimate of the gap before."""
        gaps = self._sweep(self.rows, intercept_gain)
        gap, most_sweeps = float(gaps.sum(dtype=float)), self.n_sweeps + 1
        places = np.flatnonzero(gaps > OUTSTANDING * gap / len(gaps))
        worst, theirs = self.rows[places], gaps[places].sum(dtype=float)
        enough = SETTLED * (gap - theirs)
        while theirs > enough and self.n_sweeps < most_sweeps:
            theirs = self._sweep(worst, intercept_gain).sum(dtype=float)
        return gap

    def _sweep(self, rows: np.ndarray, intercept_gain: float) -> np.ndarray:
        """Shuffle the rows, step on each, and return their gaps."""
        shard, costs, share = self.shard, self.shard.costs, len(rows) / len(self.rows)
        self.n_shuffles += 1
        self.n_sweeps += share + costs.one_round / costs.dual_sweep()
        kernels.shuffle(rows, 0, self.n_shuffles)
        model, gaps = (
            shard.scoring_at(HessianPoint(self.parameters)),
            np.empty(len(rows), np.float32),
        )
        step = partial(kernels.ascend_duals, shard.matrix.view, shard.response.weights)
        penalty = self.gain, self.slots, self.records, intercept_gain
        if (own := shard.response).loss == LABELS:
            step = partial(step, targets=own.targets, class_weights=own.class_weights)
        for start, stop in cut(len(rows), 1 + int(share * costs.dual_sweep() / LONGEST_TASK)):
            step(rows[start:stop], self.table, model, *penalty, gaps[start:stop])
        return gaps
