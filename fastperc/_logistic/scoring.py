"""Score a fold's models on its test rows."""

from collections.abc import Callable
from copy import copy
from inspect import signature
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing  # public, in spite of its name

from .._estimator.predict import WINNER, apply_model
from .._runtime.parallel import Workers
from .._sums.response import Response
from .._sums.shard import Shard
from .._sums.source import Sharded

SLABS, SLAB_ENTRIES = 48, 2**15  # a copy of test rows holds one in so many of X's, or this much


def _hits(shard: Shard, models: list[tuple]) -> np.ndarray:
    """Return the weight of the rows that each model gets right, from one slab after another."""
    matrix, workers, response = shard.matrix, shard.workers, shard.response
    tested, hits = response.weighted_rows(), np.zeros(len(models))
    n_entries = matrix.n_entries * len(tested) // matrix.n_rows
    n_slabs = 1 + n_entries // max(SLAB_ENTRIES, matrix.n_entries // SLABS)
    for rows in filter(len, np.array_split(tested, n_slabs)):
        slab, labels = matrix.take_rows(rows, workers), response.targets[rows]
        for index, (coef, intercept) in enumerate(models):
            is_right = apply_model(slab, coef, intercept, WINNER, workers) == labels
            hits[index] += np.sum(response.weights_of(rows[is_right]))
    return hits


def accuracies(
    source: Sharded, test: np.ndarray, weights: np.ndarray | None, estimators: list
) -> np.ndarray:
    """Return each model's accuracy, with no whole copy of the rows or of the predictions."""
    shares = np.bincount(test, weights, source.costs.n_rows)
    tested = source.with_weights(shares.astype(float), Workers(estimators[0].n_jobs))
    models = [(each.coef_, each.intercept_) for each in estimators]
    return tested.reduce(_hits, models) / shares.sum()


def with_classes(scorer: Any, classes: np.ndarray) -> Callable:
    """Tell a metric of every class, and that the last of two is positive, unless the user has."""
    # No public name leads to a scorer's metric. Without these two, it is used as it is.
    if not (hasattr(scorer, "_score_func") and hasattr(scorer, "_kwargs")):
        return scorer
    known = {"labels": classes, "zero_division": 0}  # a fold may lack a class, and that is no news
    known |= {"pos_label": classes[1]} if len(classes) == 2 else {}
    wanted, told = signature(scorer._score_func).parameters, copy(scorer)
    told._kwargs = {name: known[name] for name in known if name in wanted} | scorer._kwargs
    return told


def held_out(
    test: np.ndarray, response: Response, metadata: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Return the rows to score, their class indices, and their metadata, which keeps its types.

    A row of trials is scored as its successes and its failures, weighted by their numbers.
    """
    places, labels, shares = response.outcomes(test)
    rows, sliced = test[places], dict(metadata)
    for name, value in metadata.items():
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        if shape[:1] == response.targets.shape:
            sliced[name] = _safe_indexing(value, rows)
    if response.trials is not None:
        sliced["sample_weight"] = sliced.get("sample_weight", 1) * response.trials[rows] * shares
    return rows, labels, sliced
