"""The folds of a cross-validation. A fold's training rows are weights on X, not a copy."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from threading import Event, Lock
from typing import Any

import numpy as np

from .._estimator.predict import WINNER, apply_model
from .._runtime.parallel import SHORTEST_TASK, Workers
from .._sums.shard import Shard
from .._sums.source import InMemory
from .problem import ABSENT_INTERCEPT, LogisticProblem, Model, Watcher

FOLDS_PER_THREAD = 3  # in hand at once; each holds a few numbers per row, and its trail
SLABS, SLAB_ENTRIES = 48, 2**15  # a copy of test rows holds one in so many of X's, or this much


class Fold:
    """The rows to train on and to score."""

    def __init__(self, shard: Shard, split: tuple, workers: Workers) -> None:
        (train, test), rows = split, np.arange(shard.costs.n_rows)
        self.shard, self.test = shard, rows[test]
        if not len(self.test):
            raise ValueError("A fold of cv has no rows to score.")
        weights = np.bincount(rows[train], minlength=shard.costs.n_rows).astype(float)
        weights *= shard.response.weights_of(slice(None))
        self.training = InMemory(
            Shard(shard.matrix, replace(shard.response, weights=weights), workers)
        )
        self.has_class = self.training.weighing.totals > 0
        if not self.has_class.any():
            raise ValueError("A fold of cv has no weight to train on.")
        self._X_test: Any = None

    def problem(self, whole: LogisticProblem) -> LogisticProblem | None:
        """Return what to solve, or None if the training rows are all of one class."""
        if self.has_class.sum() < 2:
            return None
        outline = whole.outline._replace(dtype=np.dtype(float), workers=self.training.shard.workers)
        return LogisticProblem(self.training, whole.weight_unit, outline, whole.one_vs_rest)

    def constant_model(self) -> Model:
        """Return the model that is sure of the only class that it has seen."""
        intercept = np.where(self.has_class, 0, ABSENT_INTERCEPT)
        intercept = np.diff(intercept) if len(intercept) == 2 else intercept
        return Model(np.zeros((len(intercept), self.shard.costs.n_features)), intercept)

    def accuracies(self, models: list[Model], weights: np.ndarray | None) -> np.ndarray:
        """Score every model on one slab of the test rows after another."""
        matrix, workers, hits = self.shard.matrix, self.shard.workers, np.zeros(len(models))
        n_entries = matrix.n_entries * len(self.test) // matrix.n_rows
        n_slabs = 1 + n_entries // max(SLAB_ENTRIES, matrix.n_entries // SLABS)
        for rows in np.array_split(self.test, min(n_slabs, len(self.test))):
            slab, labels = matrix.take_rows(rows, workers), self.shard.response.targets[rows]
            for index, model in enumerate(models):
                is_right = apply_model(slab, *model, WINNER, workers) == labels
                hits[index] += is_right.sum() if weights is None else weights[rows][is_right].sum()
        total = len(self.test) if weights is None else weights[self.test].sum()
        return hits / total if total else np.full(len(models), np.nan)

    def score(self, scorer: Callable, estimator: Any, metadata: dict[str, Any]) -> float:
        """Score a fitted estimator on the test rows."""
        X, labels, classes = (
            self.shard.matrix.array(),
            self.shard.response.targets,
            estimator.classes_,
        )

        def on(rows: np.ndarray, X_rows: Any, **changes: Any) -> float:
            sliced = {
                name: np.asarray(value)[rows] if np.shape(value)[:1] == labels.shape else value
                for name, value in metadata.items()
            }
            return scorer(estimator, X_rows, classes[labels[rows]], **sliced | changes)

        if self._X_test is None:
            self._X_test = X[self.test]
        try:
            return on(self.test, self._X_test)
        except ValueError:
            missing = np.setdiff1d(np.arange(len(classes)), labels[self.test])
            if not len(missing):
                raise
        # Scorers of probabilities must see every class, so show them one weightless row of each.
        rows = np.append(self.test, [np.argmax(labels == label) for label in missing])
        weights = metadata.get("sample_weight")
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        weights[len(self.test) :] = 0
        return on(rows, X[rows], sample_weight=weights)


def run_folds(
    shard: Shard,
    splits: list[tuple],
    follow: Callable[[int, Fold, Watcher], Iterator[str]],
    report: Callable[[str], Any],
) -> Iterator[tuple[int, Fold]]:
    """Run each fold's generator of fits to its end, then yield the fold and its number.

    Folds run side by side, which wastes less than sharing out each pass.
    """
    n_threads = shard.workers.n_threads
    n_abreast = min(n_threads, len(splits)) if shard.costs.one_pass > 4 * SHORTEST_TASK else 1
    workers = Workers(n_threads // n_abreast)
    n_in_hand = FOLDS_PER_THREAD * n_abreast if n_abreast > 1 else 1
    waiting: deque[Iterator[str]] = deque()
    abandoned, reporting = Event(), Lock()

    def work() -> None:
        try:
            while not abandoned.is_set():
                with suppress(StopIteration):
                    with reporting:
                        if not waiting:
                            return
                        fits = waiting.popleft()
                    text = next(fits)
                    with reporting:
                        report(text)
                    waiting.append(fits)
        except BaseException:
            abandoned.set()  # stop the other threads' fits at their next iteration
            raise

    for first in range(0, len(splits), n_in_hand):
        numbers = range(first, min(first + n_in_hand, len(splits)))
        folds = [(number, Fold(shard, splits[number], workers)) for number in numbers]
        waiting.extend(follow(*each, lambda *_: abandoned.is_set()) for each in folds)
        try:
            Workers(n_abreast).map(work, [()] * n_abreast)
        except BaseException:  # Ctrl-C may also arrive while this thread only waits
            abandoned.set()
            raise
        while folds:
            yield folds.pop(0)
