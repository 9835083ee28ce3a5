"""What each row is to predict, how much it counts, and by which loss."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._runtime.dispatch import kernels

CROSS_ENTROPY, SQUARED_ERROR = int(kernels.Loss.CROSS_ENTROPY), int(kernels.Loss.SQUARED_ERROR)


class Weighing(NamedTuple):
    """A summary of the rows' weights."""

    totals: np.ndarray  # one per class, or one in all for the squared error
    largest: float
    is_weighted: bool


@dataclass(frozen=True)
class Response:
    """int32 class indices under the cross-entropy, or float64 numbers under the squared error."""

    loss: int
    targets: np.ndarray
    weights: np.ndarray | None
    n_outputs: int  # 1 for two classes
    own_weights: np.ndarray | None = None  # of sampled rows, before they stood for others too

    @cached_property
    def weighing(self) -> Weighing:
        targets, weights = self.targets, self.weights
        if self.loss == SQUARED_ERROR:
            totals = np.array([len(targets) if weights is None else weights.sum()])
        elif self.n_outputs == 1 and weights is None:  # far quicker than bincount
            totals = np.array([len(targets) - (positives := np.count_nonzero(targets)), positives])
        else:
            totals = np.bincount(targets, weights, max(2, self.n_outputs))
        largest = 1.0 if weights is None else float(weights.max())
        return Weighing(totals.astype(float), largest, weights is not None)

    def weighted_rows(self) -> np.ndarray:
        """Return the numbers of the rows that count."""
        return np.arange(len(self.targets)) if self.weights is None else self.weights.nonzero()[0]

    def spaced_rows(self, count: int) -> np.ndarray:
        """Return at most `count` of those, evenly spaced."""
        present = None if self.weights is None else self.weighted_rows()
        n_present = len(self.targets if present is None else present)
        count = min(count, n_present)
        rows = (2 * np.arange(count) + 1) * n_present // (2 * count)
        return rows if present is None else present[rows]

    def weights_of(self, rows: np.ndarray | slice) -> np.ndarray | float:
        """Return some rows' weights."""
        return 1.0 if self.weights is None else self.weights[rows]

    def reweighted(self, divisors: np.ndarray) -> Self:
        """Divide each row's weight by its class's divisor."""
        return replace(self, weights=self.weights_of(slice(None)) / divisors[self.targets])

    def unboosted(self) -> Self:
        """Let each sampled row stand only for itself."""
        return replace(self, weights=self.own_weights)

    def relabelled(self, new_labels: np.ndarray, n_outputs: int) -> Self:
        """Give each class a new index."""
        return replace(self, targets=new_labels.astype(np.int32)[self.targets], n_outputs=n_outputs)

    def followed_by(self, *others: "Response") -> Self:
        """Return these rows and then those of the others."""
        parts = [self, *others]
        targets, weights = np.concatenate([part.targets for part in parts]), self.weights
        if weights is not None:
            weights = np.concatenate([part.weights_of(slice(None)) for part in parts])
        return replace(self, targets=targets, weights=weights)
