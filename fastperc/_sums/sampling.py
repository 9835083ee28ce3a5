"""Draw a few of a shard's rows to stand for all.

A row's chance grows with its leverage, so the few that carry a rare column are not missed.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import split
from .shard import Shard

CURVATURE_FLOOR = 0.03  # share of the mean curvature that every row is credited with


class Plan(NamedTuple):
    """How to estimate a Hessian."""

    centre: np.ndarray  # it is taken about this row
    least_variance: float  # a column with less is ruled by the penalty, and gives no leverage
    share: float  # of the rows, that each output draws
    single: bool  # sum in float32


class Sample(NamedTuple):
    """The arguments of the kernel `add_grams`, which explains them."""

    rows: np.ndarray
    weights: np.ndarray
    priorities: np.ndarray
    factors: np.ndarray
    pairs: np.ndarray
    thresholds: np.ndarray


def class_pairs(n_classes: int) -> np.ndarray:
    """Return every a < b, in order."""
    return np.argwhere(~np.tri(n_classes, dtype=bool)).copy()


def thin(shard: Shard, step: int, least_variance: float) -> Shard:
    """Copy about one row in `step`, with weights that make them stand for all."""
    response, rows, weights = shard.response, np.zeros(1, np.int64), np.zeros(1)  # never empty
    if response.weighing.largest:
        # An ordinary row's leverage is about 2, so the cap is where a row is sure to be drawn.
        leverage = np.minimum(shard.leverage(least_variance), 2 * step)
        shares = np.ones_like(leverage) if response.weights is None else response.weights
        drawn = kernels.sample_rows(shares.astype("f", copy=False), leverage, 0, len(shares) / step)
        rows, weights = drawn if len(drawn[0]) else (rows, weights)
    weights *= response.weights_of(rows)
    response = replace(response, targets=response.targets[rows], weights=weights)
    return Shard(shard.matrix.take_rows(rows, shard.workers), response, shard.workers)


def row_curvature(shard: Shard, parameters: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """Return each row's weighted curvature, by another pass unless it is known."""
    if known is None:
        shard.fused_loss(parameters, known := np.empty(shard.costs.n_rows, np.float32))
    return known


def draw(
    shard: Shard, parameters: np.ndarray, by_row: np.ndarray, plan: Plan, coupled: bool
) -> Sample:
    """Draw rows for each output's Gram matrix, by curvature times leverage."""
    n_outputs, n_rows, curvature = shard.costs.n_outputs, len(by_row), float(by_row.sum())
    budget = math.ceil(plan.share * n_rows)
    is_sampled = budget < n_rows and curvature > 0
    # Each class takes its own rows from a common pool, which must be wider to hold them.
    pool = budget if n_outputs == 1 else 2 * n_outputs * budget
    if is_sampled and pool < n_rows:
        floor = CURVATURE_FLOOR * curvature / n_rows
        rows, weights = kernels.sample_rows(
            by_row, shard.leverage(plan.least_variance), floor, pool
        )
    else:
        (rows,) = by_row.nonzero()
        weights = np.ones(len(rows))
    ones = np.ones(len(rows))
    if n_outputs == 1:
        weights *= by_row[rows]
        return Sample(rows, weights, ones, ones[None], np.zeros((1, 2), int), np.zeros(1))
    priorities = shard.leverage(plan.least_variance)[rows].astype(float) if is_sampled else ones
    weights *= shard.response.weights_of(rows)
    factors = np.empty((2 * n_outputs, len(rows)))  # p above 1 - p
    arguments = shard.matrix.view, rows, shard.model(parameters), factors
    spans = split(len(rows), shard.costs.one_pass * len(rows) / n_rows)
    shard.workers.map(partial(kernels.sampled_softmax, *arguments), spans)
    masses = np.einsum("ki,ki,i->k", factors[:n_outputs], factors[n_outputs:], weights * priorities)
    thresholds = masses / budget if is_sampled else 1e-6 * masses / n_rows
    if coupled:
        pairs = class_pairs(n_outputs)
        thresholds = thresholds[pairs].min(axis=1)
    else:
        pairs = np.arange(n_outputs)[:, None] + [0, n_outputs]
    return Sample(rows, weights, priorities, factors, pairs, thresholds)
