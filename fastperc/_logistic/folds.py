"""The folds of a cross-validation. A fold's training rows are weights on X, not a copy."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Lock
from typing import Any

import numpy as np

from .._runtime.parallel import Flag, Workers
from .._sums.response import Response
from .problem import LogisticProblem, Watcher

FOLDS_PER_THREAD = 3  # in hand at once; each holds a few numbers per row, and its trail


class Fold:
    """The rows to train on and to score."""

    def __init__(
        self, whole: LogisticProblem, response: Response, split: tuple, workers: Workers
    ) -> None:
        n_rows, self.source = len(response.targets), whole.given
        train, test = (np.arange(n_rows)[part] for part in split)
        self.test = np.sort(test)  # so that each block of X gives one run of them
        if not len(test):
            raise ValueError("A fold of cv has no rows to score.")
        weights = np.bincount(train, minlength=n_rows).astype(float)
        weights *= response.weights_of(slice(None))
        training = self.source.with_rows(workers, weights=weights)
        if not training.weighing.totals.any():
            raise ValueError("A fold of cv has no weight to train on.")
        outline = whole.outline._replace(dtype=np.dtype(float), workers=workers)
        self.problem = whole.on(training, outline)


def run_folds(
    whole: LogisticProblem,
    response: Response,
    splits: list[tuple],
    follow: Callable[[int, Fold, Watcher | None], Iterator[str]],
    report: Callable[[str], Any],
) -> Iterator[tuple[int, Fold]]:
    """Run each fold's generator of fits to its end, then yield the fold and its number."""
    n_abreast = min(whole.outline.workers.n_threads, len(splits)) if whole.runs_abreast else 1
    workers = whole.outline.workers.share(n_abreast)
    n_in_hand = FOLDS_PER_THREAD * n_abreast if n_abreast > 1 else 1
    waiting: deque[Iterator[str]] = deque()
    abandoned, reporting = Flag(), Lock()
    watcher = abandoned.is_raised if n_abreast > 1 else None

    def work() -> None:
        while not abandoned.is_raised():
            with suppress(StopIteration):
                with reporting:
                    if not waiting:
                        return
                    fits = waiting.popleft()
                text = next(fits)
                with reporting:
                    report(text)
                waiting.append(fits)

    for first in range(0, len(splits), n_in_hand):
        numbers = range(first, min(first + n_in_hand, len(splits)))
        folds = [(number, Fold(whole, response, splits[number], workers)) for number in numbers]
        waiting.extend(follow(*each, watcher) for each in folds)
        Workers(n_abreast).abreast(work, [()] * n_abreast, abandoned)
        while folds:
            yield folds.pop(0)
