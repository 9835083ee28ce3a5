"""Draw a few of a shard's rows to stand for all.

A row's chance grows with its leverage, so the few that carry a rare column are not missed.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import cut, split
from .response import Response
from .shard import HessianPoint, Shard

CURVATURE_FLOOR = 0.03  # share of the mean curvature that every row is credited with
MOST_PROBABILITIES = 2**21  # held at once: 16 MB
NEGLIGIBLE = 1e-14  # of a class's mean curvature: such rows are sampled even when all are wanted


class Sampling(NamedTuple):
    """How to estimate a Hessian."""

    centre: np.ndarray  # it is taken about this row
    least_variance: Any  # a column with less is ruled by the penalty, and gives no leverage
    share: float  # of the rows, that each output draws
    single: bool  # sum in float32
    is_pooled: bool = False  # the classes share one matrix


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
    classes = np.arange(n_classes)
    return np.column_stack((classes[:, None] < classes).nonzero())


def thin_response(response: Response, step: int, leverage: Any) -> tuple[np.ndarray, Response]:
    """Draw about one row in `step`. Return them, with weights that make them stand for all."""
    rows, weights = np.zeros(1, np.int64), np.zeros(1)  # never empty
    if response.weighing.largest:
        # An ordinary row's leverage is about 2, so the cap is where a row is sure to be drawn.
        leverage = np.minimum(leverage, 2 * step)
        shares = np.ones_like(leverage) if response.weights is None else response.weights
        drawn = kernels.sample_rows(shares.astype("f", copy=False), leverage, 0, len(shares) / step)
        rows, weights = drawn if len(drawn[0]) else (rows, weights)
    own = np.sign(weights) * response.weights_of(rows)
    return rows, replace(response.taken(rows), weights=weights * own, own_weights=own)


def thin(shard: Shard, step: int, least_variance: Any) -> Shard:
    """Copy the rows that `thin_response` draws."""
    leverage = shard.response.weighing.largest and shard.leverage(least_variance)
    rows, response = thin_response(shard.response, step, leverage)
    return Shard(shard.matrix.take_rows(rows, shard.workers), response, shard.workers)


def draw(shard: Shard, point: HessianPoint, sampling: Sampling, coupled: bool) -> Iterator[Sample]:
    """Draw rows for each output's Gram matrix, by curvature times leverage, a part at a time."""
    by_row, model = shard.row_curvature(point), shard.scoring_at(point)
    n_outputs = 1 if sampling.is_pooled else shard.costs.n_outputs
    n_rows, curvature = len(by_row), float(by_row.sum())
    budget = math.ceil(sampling.share * n_rows)
    is_sampled = budget < n_rows and curvature > 0
    # Each class takes its own rows from a common pool, which must be wider to hold them.
    pool = budget if n_outputs == 1 else 2 * n_outputs * budget
    if is_sampled and pool < n_rows:
        floor = CURVATURE_FLOOR * curvature / n_rows
        rows, weights = kernels.sample_rows(
            by_row, shard.leverage(sampling.least_variance), floor, pool
        )
    else:
        (rows,) = by_row.nonzero()
        weights = np.ones(len(rows))
    if n_outputs == 1:
        ones, pairs = np.ones(len(rows)), np.zeros((1, 2), int)
        yield Sample(rows, weights * by_row[rows], ones, ones[None], pairs, np.zeros(1))
        return
    priorities = shard.leverage(sampling.least_variance)[rows] if is_sampled else np.ones(len(rows))
    weights *= shard.response.weights_of(rows)
    pairs = class_pairs(n_outputs) if coupled else np.arange(n_outputs)[:, None] + [0, n_outputs]
    spans = cut(len(rows), 1 + 2 * n_outputs * len(rows) // MOST_PROBABILITIES)
    for start, stop in spans:
        taken, boosted, priority = rows[start:stop], weights[start:stop], priorities[start:stop]
        own = None if shard.response.weights is None else shard.response.weights[taken]
        factors = np.empty((2 * n_outputs, len(taken)))  # p above 1 - p
        task = partial(kernels.sampled_softmax, shard.matrix.view, taken, own, model, factors)
        shard.workers.map(task, split(len(taken), shard.costs.one_pass * len(taken) / n_rows))
        masses = np.einsum(
            "ki,ki,i->k", factors[:n_outputs], factors[n_outputs:], boosted * priority
        )
        thresholds = masses * len(spans) * (1 / budget if is_sampled else NEGLIGIBLE / n_rows)
        thresholds = thresholds[pairs].min(axis=1) if coupled else thresholds
        yield Sample(taken, boosted, priority.astype(float), factors, pairs, thresholds)
