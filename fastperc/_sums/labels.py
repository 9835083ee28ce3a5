"""Several two-class fits of the same rows, which share each read of X."""

from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from .curvature import OutOfRangeError, ShardCurvature
from .duals import Duals
from .response import CROSS_ENTROPY, LABELS
from .sampling import Sampling
from .shard import HessianPoint, Moments, Shard
from .source import RowSource, Sharded, Source

MOST_LABELS = int(kernels.MOST_LABELS)


class Labels(NamedTuple):
    """Which rows have each label. A table has a pair for each: its absence and its presence."""

    indicator: sparse.csc_array  # of ones, with a column per label
    class_weights: np.ndarray

    def taken(self, labels: Any) -> Self:
        """Keep some labels."""
        return type(self)(self.indicator[:, labels], self.class_weights[labels])

    def _rows_of(self, label: int) -> np.ndarray:
        return self.indicator.indices[slice(*self.indicator.indptr[label : label + 2])]

    def bits(self) -> np.ndarray:
        """Return each row's labels as the bits of one number."""
        bits = np.zeros(self.indicator.shape[0], np.int32)
        for label in range(len(self.class_weights)):
            bits[self._rows_of(label)] += 1 << label
        return bits

    def totals(self, weights: np.ndarray | None) -> np.ndarray:
        """Add up the rows' weights, times the class weights."""
        n_rows, totals = self.indicator.shape[0], np.empty_like(self.class_weights)
        for label, pair in enumerate(totals):
            rows = self._rows_of(label)
            if weights is None:
                pair[:] = n_rows - len(rows), len(rows)
            else:  # a difference could not tell a little weight from none
                pair[:] = np.delete(weights, rows).sum(), weights[rows].sum()
        return totals * self.class_weights

    def alone(self, label: int, rows: RowSource, workers: Workers) -> RowSource:
        """Return the rows under one label, without its class weights."""
        targets = np.zeros(self.indicator.shape[0], np.int32)
        targets[self._rows_of(label)] = 1
        return rows.with_rows(workers, loss=CROSS_ENTROPY, targets=targets, n_outputs=1)


class LabelCurvature(ShardCurvature):
    """It has only moments, and a covariance in which all rows count by their weights."""

    losses: np.ndarray  # of each label
    plain: Source
    float32_centre: np.ndarray | None

    def moments(self, centre: np.ndarray | None) -> Moments:
        """After a pass in float32, make another, which finds no scatters."""
        if self.float32_centre is None:
            return super().moments(centre)
        sums = self.reduce(Shard.float32_moments, self.point.parameters, self.float32_centre)
        if not (np.isfinite(sums).all() and sums[-1].all()):
            raise OutOfRangeError
        return Moments(sums[-1], sums[:-1] / sums[-1], 0 * sums[:-1])

    def covariance(self, sampling: Sampling) -> np.ndarray:
        origin = np.zeros((self.plain.costs.n_features + 1, 1))
        return self.plain.evaluate(origin)[2].covariance(sampling)


class SharedLabels(Source):
    """At most MOST_LABELS, whose losses add up to its own."""

    in_float32 = False  # its passes are in float32

    def __init__(self, rows: Sharded, labels: Labels, workers: Workers) -> None:
        self.rows, self.labels, self.workers = rows, labels, workers
        self._all = self._latest = self._keeping(everything := np.ones(len(labels[1]), bool))
        self.costs, self.weighing, self._mask = self._all.costs, self._all.weighing, everything

    def _keeping(self, mask: np.ndarray) -> Sharded:
        kept = self.labels.taken(np.flatnonzero(mask))
        fields = {"targets": kept.bits(), "class_weights": kept.class_weights}
        return self.rows.with_rows(self.workers, loss=LABELS, n_outputs=len(kept[1]), **fields)

    @cached_property
    def typical_row(self) -> np.ndarray:
        return self.rows.typical_row

    @property
    def dense_centre(self) -> np.ndarray:
        return self.rows.dense_centre

    @cached_property
    def largest_value(self) -> float:
        return self.rows.largest_value

    @cached_property
    def _plain(self) -> Source:
        return self.labels.alone(0, self.rows, self.workers)

    @property
    def _centre(self) -> np.ndarray | None:
        return self.dense_centre.astype(np.float32) if self.in_float32 else None

    def losses(self, parameters: np.ndarray, mask: np.ndarray) -> tuple:
        """Return `Shard.fused_loss` of a mask of the labels, given their parameters."""
        if not np.array_equal(mask, self._mask):
            self._latest, self._mask = self._all if mask.all() else self._keeping(mask), mask.copy()
        return self._latest.reduce(Shard.fused_loss, parameters, None, 0, self._centre)

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray, LabelCurvature]:
        losses, _, gradient = self._all.reduce(Shard.fused_loss, parameters, None, 0, self._centre)
        curvature = LabelCurvature(self._all.reduce, HessianPoint(parameters), np.nan)
        curvature.losses = losses
        curvature.plain = self._plain
        curvature.float32_centre = self._centre
        return float(losses.sum()), gradient, curvature

    def duals(self, fit_intercept: bool) -> Duals | None:
        return self._all.duals(fit_intercept)
