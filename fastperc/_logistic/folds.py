"""The folds of a cross-validation. A fold's training rows are weights on X, not a copy."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Event, Lock
from typing import Any

import numpy as np

from .._runtime.parallel import SHORTEST_TASK, Workers
from .._sums.response import Response
from .._sums.source import InMemory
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
        training = self.source.with_weights(weights, workers)
        self.has_class = training.weighing.totals > 0
        if not self.has_class.any():
            raise ValueError("A fold of cv has no weight to train on.")
        outline = whole.outline._replace(dtype=np.dtype(float), workers=workers)
        self.problem = LogisticProblem(training, whole.weight_unit, outline, whole.one_vs_rest)


def run_folds(
    whole: LogisticProblem,
    response: Response,
    splits: list[tuple],
    follow: Callable[[int, Fold, Watcher | None], Iterator[str]],
    report: Callable[[str], Any],
) -> Iterator[tuple[int, Fold]]:
    """Run each fold's generator of fits to its end, then yield the fold and its number.

    In memory, folds run side by side, which wastes less than sharing out each pass.
    """
    n_threads, source = whole.outline.workers.n_threads, whole.given
    is_shared = isinstance(source, InMemory) and source.costs.one_pass > SHORTEST_TASK / 2
    n_abreast = min(n_threads, len(splits)) if is_shared else 1
    workers = Workers(n_threads // n_abreast)
    n_in_hand = FOLDS_PER_THREAD * n_abreast if n_abreast > 1 else 1
    waiting: deque[Iterator[str]] = deque()
    abandoned, reporting = Event(), Lock()
    watcher = (lambda *_: abandoned.is_set()) if n_abreast > 1 else None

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
        folds = [(number, Fold(whole, response, splits[number], workers)) for number in numbers]
        waiting.extend(follow(*each, watcher) for each in folds)
        try:
            Workers(n_abreast).map(work, [()] * n_abreast)
        except BaseException:  # Ctrl-C may also arrive while this thread only waits
            abandoned.set()
            raise
        while folds:
            yield folds.pop(0)
