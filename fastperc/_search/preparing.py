"""Fit a pipeline's earlier steps on a fold, and keep what they hand to its last."""

from time import perf_counter
from traceback import format_exc
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public, in spite of its name

from .._fit.scoring import metadata_of


class Rows(NamedTuple):
    """X and y, and the metadata for fitting and for scoring."""

    X: Any
    y: Any
    to_fit: dict[str, Any]
    to_score: dict[str, Any]

    def taken(self, rows: Any) -> "Rows":
        """Copy some."""
        rows, count = np.asarray(rows), self.y.shape[0] if hasattr(self.y, "shape") else len(self.y)
        metadata = (metadata_of(rows, each, count) for each in (self.to_fit, self.to_score))
        return Rows(_safe_indexing(self.X, rows), _safe_indexing(self.y, rows), *metadata)


class Recorder(BaseEstimator):
    """Stands in for a last step. So the pipeline itself routes metadata, caches and transforms."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **metadata: Any) -> Self:
        self.given_ = Rows(X, y, metadata, {})
        return self

    def predict(self, X: Any) -> Any:
        return X

    def get_metadata_routing(self) -> Any:
        return self.estimator.get_metadata_routing()


def ending_in(pipeline: Pipeline, last: Any) -> Pipeline:
    """Return a pipeline that shares all the other steps."""
    steps = [*pipeline.steps[:-1], (pipeline.steps[-1][0], last)]
    return Pipeline(**pipeline.get_params(deep=False) | {"steps": steps})


class Part(NamedTuple):
    """Rows to score."""

    raw: Rows
    X: Any  # after the earlier steps, or None if a scorer must go through those
    seconds: float


class Prepared(NamedTuple):
    """One fold, under one setting of the earlier steps. If they failed, it has only the error."""

    seconds: float
    error: str | None
    pipeline: Any = None
    training: Any = None  # as the last step is given them
    parts: dict[str, Part] = {}  # noqa: RUF012


def prepare(
    pipeline: Pipeline, rows: Rows, split: tuple, names: list[str], transforms: bool, raises: bool
) -> Prepared:
    """Fit on the split's training rows. If it `transforms`, do so for each of the named parts."""
    start, pipeline = perf_counter(), clone(ending_in(pipeline, Recorder(pipeline[-1])))
    by_name, training = dict(zip(("train", "test"), split, strict=True)), rows.taken(split[0])
    try:
        pipeline.fit(training.X, training.y, **training.to_fit)
    except Exception:
        if raises:
            raise
        return Prepared(perf_counter() - start, format_exc())
    seconds, parts = perf_counter() - start, {}
    for name in names:
        # Each use has its own copy of the rows, since a step may work in place.
        start, raw = perf_counter(), rows.taken(by_name[name])
        try:
            X = pipeline.predict(raw.X) if transforms else None
        except Exception:  # each scorer will meet it again, and fail as it would have
            X, raw = None, rows.taken(by_name[name])
        parts[name] = Part(raw, X, perf_counter() - start)
    return Prepared(seconds, None, pipeline, pipeline[-1].given_, parts)
