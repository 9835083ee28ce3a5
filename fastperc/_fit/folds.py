"""The folds of a cross-validation. A fold's training rows are weights on X, not a copy."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.memory import require_memory
from .._runtime.parallel import Flag, Workers
from .._solvers.minimise import Solution
from .._solvers.plan import COMPILED_BYTES
from .._sums.response import Response
from .path import Run
from .problem import LogisticProblem, Model, Watcher
from .scaling import standardized

FOLDS_PER_THREAD = 3  # in hand at once; each holds a few numbers per row, and its warm state
COPIES_BYTES = 2 * COMPILED_BYTES[1]  # that the folds in hand may take for their paths' copies of X


class Fold:
    """The rows to train on and to score."""

    def __init__(
        self, whole: LogisticProblem, response: Response, split: tuple, workers: Workers
    ) -> None:
        n_rows, self.source = len(response.targets), whole.info.unweighed
        train, test = (np.arange(n_rows)[part] for part in split)
        self.test = np.sort(test)  # so that each block of X gives one run of them
        if not len(test):
            raise ValueError("A fold of cv has no rows to score.")
        counts = np.bincount(train, minlength=n_rows).astype(float)
        training = whole.given.with_rows(workers, weights=counts * response.weights_of(slice(None)))
        if not training.weighing.totals.any():
            raise ValueError("A fold of cv has no weight to train on.")
        info = whole.info._replace(dtype=np.dtype(float), workers=workers)
        if info.standardizes:
            counts *= self.source.response().weights_of(slice(None))
            info = standardized(self.source.with_rows(workers, weights=counts), info)
        self.problem = whole.on(training, info)


class Validation(NamedTuple):
    """The results on one grid. The first three are indexed by fold, L1 share and C."""

    paths: np.ndarray
    scores: np.ndarray
    n_iter: np.ndarray
    solutions: list[Solution]
    learnt: np.ndarray  # for each fold, the classes about which its rows say something
    values: np.ndarray  # the objectives, on the training rows

    @classmethod
    def blank(cls, whole: LogisticProblem, shape: tuple[int, int, int]) -> Self:
        """Return room for them."""
        require_memory(int(np.prod(shape)), whole.n_outputs, whole.n_features)
        paths = np.empty((*shape, whole.n_outputs, whole.n_features + 1))
        learnt = np.empty((shape[0], whole.n_classes), bool)
        return cls(paths, np.empty(shape), np.zeros(shape, np.int32), [], learnt, np.empty(shape))

    def model_at(self, *place: int) -> Model:
        """View one of the models."""
        return Model(self.paths[place][:, :-1], self.paths[place][:, -1])

    def followed_by(self, other: "Validation") -> "Validation":
        """Return the results on this grid and then on another."""
        paths, scores, n_iter, values = (
            np.concatenate([getattr(self, name), getattr(other, name)], axis=2)
            for name in ("paths", "scores", "n_iter", "values")
        )
        solutions = self.solutions + other.solutions
        return Validation(paths, scores, n_iter, solutions, self.learnt, values)

    def keep(self, fold: int, ratio: int, run: Run, Cs: np.ndarray) -> list[str]:
        """Store some fits, and return a report of each."""
        paths, reports = self.paths[fold, ratio], []
        paths[run.indices, :, :-1], paths[run.indices, :, -1] = run.models
        for index, solutions in zip(run.indices.tolist(), run.solutions, strict=True):
            self.n_iter[fold, ratio, index] = max(each.n_iter for each in solutions)
            self.values[fold, ratio, index] = sum(each.value for each in solutions)
            self.solutions.extend(solutions)
            gap = max(each.gap for each in solutions)
            reports.append(f"fold {fold + 1}, C={Cs[index]:.3g}, gap {gap:.1e}")
        return reports

    def _votes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores with NaN as the worst, and a mask of the folds that have a vote."""
        # A fold that cannot be scored, such as an AUC on one class, has none.
        is_scored = ~np.isnan(self.scores).all(axis=(1, 2))
        return np.where(np.isnan(self.scores), -np.inf, self.scores), is_scored

    def by_C(self) -> np.ndarray:
        """Return each C's mean score, at its best L1 share."""
        votes, is_scored = self._votes()
        return votes[is_scored if is_scored.any() else slice(None)].mean(axis=0).max(axis=0)

    def best_places(self, is_shared: bool) -> np.ndarray:
        """Return the indices of the model to take from each fold: its own best, or that of all."""
        votes, is_scored = self._votes()
        if not is_scored.any():
            raise ValueError("The scorer gave NaN on every fold. Use stratified folds.")
        votes[slice(None) if is_shared else ~is_scored] = votes[is_scored].sum(axis=0)
        flat = votes.transpose(0, 2, 1).reshape(len(votes), -1).argmax(axis=1)
        C_indices, ratio_indices = np.divmod(flat, votes.shape[1])
        return np.column_stack([np.arange(len(votes)), ratio_indices, C_indices])

    def within_one_error(self, Cs: np.ndarray, ratio: int, best: int) -> int:
        """Return the index of the lowest C whose score is within a standard error of the best."""
        votes, is_scored = self._votes()
        if len(scores := votes[is_scored, ratio]) < 2:
            raise ValueError("refit='1se' needs the scores of at least two folds.")
        means, error = scores.mean(axis=0), scores[:, best].std(ddof=1) / np.sqrt(len(scores))
        is_near = (means >= means[best] - error) | (np.arange(len(Cs)) == best)
        return int(np.where(is_near, Cs, np.inf).argmin()) if Cs[is_near].min() < np.inf else best


def run_folds(
    whole: LogisticProblem,
    response: Response,
    splits: list[tuple],
    follow: Callable[[int, Fold, Watcher | None], Iterator[list[str]]],
    report: Callable[[str], Any],
    has_l1: bool,
) -> Iterator[tuple[int, Fold]]:
    """Run each fold's generator of fits to its end, then yield the fold and its number."""
    copy_bytes = whole.source.costs.compiled_bytes()
    may_copy = has_l1 and copy_bytes <= COMPILED_BYTES[1]
    most = min(len(splits), COPIES_BYTES // copy_bytes) if may_copy else len(splits)
    is_parallel = whole.runs_in_parallel or whole.has_compiled_paths
    n_parallel = min(whole.info.workers.n_threads, most) if is_parallel else 1
    workers = whole.info.workers.share(n_parallel)
    n_in_hand = min(FOLDS_PER_THREAD * n_parallel, most) if n_parallel > 1 else 1
    waiting: deque[Iterator[list[str]]] = deque()
    abandoned, reporting = Flag(), Lock()
    watcher = abandoned.is_raised if n_parallel > 1 else None

    def work() -> None:
        while not abandoned.is_raised():
            with suppress(StopIteration):
                with reporting:
                    if not waiting:
                        return
                    fits = waiting.popleft()
                texts = next(fits)
                with reporting:
                    for text in texts:
                        report(text)
                waiting.append(fits)

    for first in range(0, len(splits), n_in_hand):
        numbers = range(first, min(first + n_in_hand, len(splits)))
        folds = [(number, Fold(whole, response, splits[number], workers)) for number in numbers]
        waiting.extend(follow(*each, watcher) for each in folds)
        Workers(n_parallel).in_parallel(work, [()] * n_parallel, abandoned)
        while folds:
            yield folds.pop(0)


def mean_model(models: list[Model], learnt: np.ndarray) -> Model:
    """Average each class's weights over the folds that learnt something about it."""
    stacked = np.stack([np.column_stack(model) for model in models])
    if not learnt.any():
        raise ValueError("No fold of cv has two classes to train on.")
    learnt = learnt[:, -stacked.shape[1] :]
    learnt = learnt | ~learnt.any(axis=0)
    mean = np.einsum("fk,fkj->kj", learnt / learnt.sum(axis=0), stacked)
    return Model(mean[:, :-1].copy(), mean[:, -1].copy())
