"""Fit and score a search's candidates, sharing all the work that they have in common."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import product
from numbers import Number
from time import perf_counter
from traceback import format_exc
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from .._estimator.monitor import has_callbacks
from .._runtime.parallel import Flag, Workers
from .preparing import Part, Prepared, Rows, ending_in, prepare


class Trial(NamedTuple):
    """One candidate on one fold."""

    fit_time: float
    error: str | None  # of the fit
    score_time: float = 0.0
    scores: dict[str, Any] = {}  # noqa: RUF012  (of "test" and "train": numbers, or dicts of them)


class Fitted(NamedTuple):
    """A last step, or the error that it raised."""

    model: Any
    seconds: float
    error: str | None = None


def _identity(value: Any) -> Any:
    """Equal for values that are sure to act alike. A grid makes new scalars from an array."""
    is_scalar = isinstance(value, str | Number | np.generic)
    return (type(value), value) if is_scalar else id(value)


def _grouped(candidates: list[dict], numbers: Iterable[int], matters: Callable) -> list[list[int]]:
    """Group those that agree on every parameter whose name matters."""
    groups = defaultdict(list)
    for number in numbers:
        own = candidates[number].items()
        groups[frozenset((key, _identity(x)) for key, x in own if matters(key))].append(number)
    return list(groups.values())


class Evaluation:
    """The user's steps and scorers run where scikit-learn would run them, and our fits on threads.

    `search` has scikit-learn's parameters, and `pipelines` are its candidates.
    """

    def __init__(
        self, search: Any, candidates: list[dict], pipelines: list[Pipeline], scorer: Callable
    ) -> None:
        self.search, self.candidates, self.pipelines = search, candidates, pipelines
        self.scorer, self.raises = scorer, search.error_score == "raise"
        self.last, self.abandoned = search.estimator.steps[-1][0], Flag()
        self.config = get_config()  # which is each thread's own

    def run(self, rows: Rows, splits: list, transforms: bool) -> Iterator[tuple[int, int, Trial]]:
        """Yield each trial, after the numbers of its candidate and its fold."""
        search, prefix = self.search, f"{self.last}__"

        def is_earlier(key: str) -> bool:  # another last step may ask for other metadata
            return bool(rows.to_fit) if key == self.last else not key.startswith(prefix)

        settings = _grouped(self.candidates, range(len(self.candidates)), is_earlier)
        tasks = list(product(settings, range(len(splits))))
        options = ["test"] + ["train"] * bool(search.return_train_score), transforms, self.raises
        workers = Workers(search.n_jobs or self.pipelines[0][-1].n_jobs)
        with Parallel(search.n_jobs, pre_dispatch=search.pre_dispatch) as parallel:
            for first in range(0, len(tasks), workers.n_threads):  # so few are in memory at once
                in_hand = tasks[first : first + workers.n_threads]
                folds = parallel(
                    delayed(prepare)(self.pipelines[numbers[0]], rows, splits[fold], *options)
                    for numbers, fold in in_hand
                )
                yield from self._try_all(in_hand, folds, workers)
                del folds

    def _try_all(
        self, tasks: list[tuple[list[int], int]], folds: list[Prepared], workers: Workers
    ) -> Iterator[tuple[int, int, Trial]]:
        strengths = f"{self.last}__C", f"{self.last}__alpha"
        paths = [
            (path, prepared, fold, len(numbers))
            for (numbers, fold), prepared in zip(tasks, folds, strict=True)
            for path in _grouped(self.candidates, numbers, lambda key: key not in strengths)
        ]
        for first in range(0, len(paths), workers.n_threads):
            in_hand = paths[first : first + workers.n_threads]
            jobs = [(*each[:2], workers.share(len(in_hand)).n_threads) for each in in_hand]
            found = Workers(len(jobs)).in_parallel(self._fit_all, jobs, self.abandoned)
            for (path, prepared, fold, n_sharing), models in zip(in_hand, found, strict=True):
                for number, fitted in zip(path, models, strict=True):
                    yield number, fold, self._trial(fitted, prepared, n_sharing)

    def _fit_all(self, numbers: list[int], prepared: Prepared, n_threads: int) -> list[Fitted]:
        """Fit some last steps that differ only in their penalty's strength."""
        if prepared.error:
            return [Fitted(None, 0.0, prepared.error)] * len(numbers)
        models = [clone(self.pipelines[number][-1]) for number in numbers]
        for model in models:
            model.n_jobs = min(n_threads, Workers(model.n_jobs or n_threads).n_threads)
        with config_context(**self.config):
            return self._fit_path(models, prepared.training) or [
                self._fit(model, prepared.training) for model in models
            ]

    def _fit_path(self, models: list, rows: Rows) -> list[Fitted] | None:
        if len(models) == 1 or not hasattr(models[0], "_fit_path") or has_callbacks(models[0]):
            return None
        start = perf_counter()
        try:
            models[0]._fit_path(models, self.abandoned.is_raised, *rows[:2], **rows.to_fit)
        except Exception:  # one by one, they will show whose fault it is
            return None
        return [Fitted(model, (perf_counter() - start) / len(models)) for model in models]

    def _fit(self, model: Any, rows: Rows) -> Fitted:
        start = perf_counter()
        try:
            if not self.abandoned.is_raised():
                model.fit(rows.X, rows.y, **rows.to_fit)
        except Exception:
            if self.raises:
                raise
            return Fitted(None, perf_counter() - start, format_exc())
        return Fitted(model, perf_counter() - start)

    def _trial(self, fitted: Fitted, prepared: Prepared, n_sharing: int) -> Trial:
        fit_time, scores, seconds = fitted.seconds + prepared.seconds / n_sharing, {}, {}
        if fitted.error:
            return Trial(fit_time, fitted.error)
        for name, part in prepared.parts.items():
            start = perf_counter()
            scores[name] = self._score(fitted.model, prepared.pipeline, part)
            seconds[name] = perf_counter() - start + part.seconds / n_sharing
        return Trial(fit_time, None, seconds["test"], scores)

    def _score(self, model: Any, pipeline: Pipeline, part: Part) -> Any:
        given = model, part.X
        if part.X is None:
            given = ending_in(pipeline, model), deepcopy(part.raw.X)
        try:
            found = self.scorer(*given, part.raw.y, **part.raw.to_score)
        except Exception:
            if self.raises:
                raise
            return self._failure(format_exc())
        if not isinstance(found, dict):
            return _number(found)
        # One of several scorers gives its error as text.
        is_text = not callable(self.search.scoring)
        return {
            name: self._failure(score) if is_text and isinstance(score, str) else _number(score)
            for name, score in found.items()
        }

    def _failure(self, error: str) -> float:
        warnings.warn(
            "Scoring failed. The score on this train-test partition for these parameters will be "
            f"set to {self.search.error_score}. Details: \n{error}",
            stacklevel=2,
        )
        return self.search.error_score


def _number(score: Any) -> float:
    score = score.item() if hasattr(score, "item") and np.size(score) == 1 else score
    if not isinstance(score, Number):
        raise ValueError(f"scoring must return a number, got {score} ({type(score)}) instead.")
    return score  # type: ignore[return-value]
