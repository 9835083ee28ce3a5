"""Score a fold's models on its test rows."""

import math
from collections.abc import Callable
from copy import copy
from inspect import signature
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing  # public, in spite of its name

from .._data.targets import read_indicator
from .._estimator.predict import WINNER, apply_with_offsets
from .._runtime.parallel import Workers, pieces
from .._sums.response import SHARES, Response, loss_terms
from .._sums.shard import Shard
from .._sums.source import Sharded

SLABS, SLAB_ENTRIES = 48, 2**15  # a copy of test rows holds one in so many of X's, or this much
ACCURACY, LOG_LOSS = "accuracy", "neg_log_loss"
# scikit-learn clips probabilities so. A class that a fold lacks then costs every model the same.
LEAST_LOG = math.log(np.finfo(float).eps)


def _score_sums(shard: Shard, models: list[tuple], link: int) -> np.ndarray:
    """Return each model's weighted sum of hits or of log-probabilities, a slab at a time."""
    matrix, workers, response = shard.matrix, shard.workers, shard.response
    tested, sums = response.weighted_rows(), np.zeros(len(models))
    n_entries = max(
        matrix.n_entries * len(tested) // matrix.n_rows, len(tested) * len(models[0][1])
    )
    n_slabs = 1 + n_entries // max(SLAB_ENTRIES, matrix.n_entries // SLABS)
    for rows in pieces(tested, n_slabs):
        slab, (places, labels, shares) = matrix.take_rows(rows, workers), response.outcomes(rows)
        offsets = None if response.offsets is None else response.offsets[rows]
        weights = shares * response.each_weight(rows[places])
        for index, (coef, intercept) in enumerate(models):
            out = apply_with_offsets(slab, coef, intercept, link, workers, offsets)
            scores = (
                out[places] == labels
                if link == WINNER
                else np.maximum(out[places, labels], LEAST_LOG)
            )
            sums[index] += np.einsum("i,i->", weights, scores)
    return sums


def mean_scores(
    source: Sharded, test: np.ndarray, weights: np.ndarray | None, estimators: list, name: str
) -> np.ndarray:
    """Score each model by ACCURACY or LOG_LOSS, with no whole copy of rows or of predictions."""
    shares = np.bincount(test, weights, source.costs.n_rows)
    tested = source.with_rows(Workers(estimators[0].n_jobs), weights=shares.astype(float))
    models = [(each.coef_, each.intercept_) for each in estimators]
    link = WINNER if name == ACCURACY else estimators[0]._probability_links()[1]
    return tested.reduce(_score_sums, models, link) / shares.sum()


def _labels_log_loss(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    scores = estimator.decision_function(X).astype(float).clip(LEAST_LOG, -LEAST_LOG)
    weights = np.ones(len(scores)) if sample_weight is None else np.asarray(sample_weight, float)
    weights = np.repeat(weights, scores.shape[1])
    labels = read_indicator(y).toarray().astype(float)
    return -loss_terms(SHARES, scores, labels, weights)[0] / weights.sum()


def scorer_of(scoring: Any, is_multilabel: bool) -> Callable:
    """Return scikit-learn's, but the labels' mean log loss, which it would take for classes."""
    return _labels_log_loss if is_multilabel and scoring == LOG_LOSS else get_scorer(scoring)


def takes_classes(scoring: Any, n_classes: int) -> bool:
    """Say whether to show a scorer the numbers of one-hot classes, rather than the rows.

    Many named scorers take only classes, and a few only rows. The user's own gets y as it came.
    """
    if not isinstance(scoring, str):
        return False
    return not (scoring.endswith("_samples") or (scoring == "roc_auc" and n_classes > 2))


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


def metadata_of(rows: Any, metadata: dict[str, Any], n_rows: int) -> dict[str, Any]:
    """Take some rows of those items that have a value for each of all."""
    sliced = dict(metadata)
    for name, value in metadata.items():
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        if shape[:1] == (n_rows,):
            sliced[name] = _safe_indexing(value, rows)
    return sliced


def held_out(
    test: np.ndarray, response: Response, metadata: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Return the rows to score, their class indices, and their metadata, which keeps its types.

    A row of trials or of probabilities is scored once for each class, weighted by its share.
    """
    places, labels, shares = response.outcomes(test)
    rows = test[places]
    sliced = metadata_of(rows, metadata, len(response.targets))
    if response.loss == SHARES:
        counts = shares if response.trials is None else shares * response.trials[rows]
        sliced["sample_weight"] = sliced.get("sample_weight", 1) * counts
    return rows, labels, sliced
