"""The rows that early stopping sets aside, and the scores on them."""

from typing import Any

import numpy as np
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

from .._estimator.predict import SCORES, apply_model
from .._runtime.parallel import Workers
from .epochs import Walk


class HoldOut:
    """A random share of a walk's rows, which the walk then no longer visits."""

    def __init__(
        self,
        walk: Walk,
        weights: np.ndarray | None,
        classify: bool,
        fraction: float,
        random_state: Any,
        workers: Workers,
    ) -> None:
        splitter = StratifiedShuffleSplit if classify else ShuffleSplit
        splits = splitter(1, test_size=fraction, random_state=random_state)
        visited = walk.visited(np.arange(walk.matrix.n_rows))
        try:
            kept, held = next(splits.split(visited, walk.targets[visited]))
        except ValueError as error:
            raise ValueError(
                f"early_stopping cannot hold out validation_fraction={fraction} of "
                f"{len(visited)} rows. {error}"
            ) from None
        rows, walk.rows = visited[np.sort(held)], visited[np.sort(kept)]
        self.matrix, self.targets = walk.matrix.take_rows(rows, workers), walk.targets[rows]
        self.weights = None if weights is None else weights[rows]
        self.classify = classify

    def score(
        self, coef: np.ndarray, intercept: np.ndarray, zero_is_positive: bool, workers: Workers
    ) -> tuple[float, np.ndarray]:
        """Return the model's accuracy or R², and each output's own against the rest."""
        scores = apply_model(self.matrix, coef, intercept, SCORES, workers)
        if not self.classify:
            spread = self._mean((self.targets - self._mean(self.targets)) ** 2)
            r2 = 1 - self._mean((self.targets - scores) ** 2) / (spread or 1)
            return float(r2), np.array([r2])
        positive = scores >= 0 if zero_is_positive else scores > 0
        if scores.ndim == 1:
            accuracy = self._mean(positive == self.targets)
            return float(accuracy), np.array([accuracy])
        own = self.targets[:, None] == np.arange(len(coef))
        return float(self._mean(scores.argmax(axis=1) == self.targets)), self._mean(positive == own)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=0, weights=self.weights)
