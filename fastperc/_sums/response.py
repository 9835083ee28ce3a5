"""What each row is to predict, how much it counts, and by which loss."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.dispatch import kernels

CROSS_ENTROPY, SQUARED_ERROR = int(kernels.Loss.CROSS_ENTROPY), int(kernels.Loss.SQUARED_ERROR)
BINOMIAL, LABELS = int(kernels.Loss.BINOMIAL), int(kernels.Loss.LABELS)
PER_ROW = "targets", "weights", "offsets", "trials", "groups"


class Weighing(NamedTuple):
    """A summary of the rows' weights."""

    totals: np.ndarray  # one per class, or else one in all
    largest: float
    is_weighted: bool
    offset_total: float = 0.0  # the weighted sum of the offsets


@dataclass(frozen=True)
class Response:
    """int32 class indices or bits of labels, or else float64 shares or numbers."""

    loss: int
    targets: np.ndarray
    weights: np.ndarray | None
    n_outputs: int  # 1 for two classes
    own_weights: np.ndarray | None = None  # of sampled rows, before they stood for others too
    offsets: np.ndarray | None = None  # added to a lone output's scores
    trials: np.ndarray | None = None  # by which the weights have been multiplied
    groups: np.ndarray | None = None  # each row's cluster, from 0, for a summary
    class_weights: np.ndarray | None = None  # of each label's absence and presence

    @cached_property
    def weighing(self) -> Weighing:
        targets, weights = self.targets, self.weights
        totals: Any
        if self.loss in (SQUARED_ERROR, LABELS):
            totals = [len(targets) if weights is None else weights.sum()]
        elif self.loss == BINOMIAL:
            totals = [np.sum(weights * shares) for shares in (1 - targets, targets)]
        elif self.n_outputs == 1 and weights is None:  # far quicker than bincount
            totals = [len(targets) - (positives := np.count_nonzero(targets)), positives]
        else:
            totals = np.bincount(targets, weights, max(2, self.n_outputs))
        largest = 1.0 if weights is None else float(weights.max())
        offsets = 0 if self.offsets is None else np.sum(self.offsets * self.weights_of(slice(None)))
        return Weighing(np.array(totals, float), largest, weights is not None, float(offsets))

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

    def row_weights(self) -> Any:
        """Return the weights apart from the trials."""
        return (
            self.weights
            if self.trials is None
            else self.weights / np.where(self.trials, self.trials, 1)
        )

    def reweighted(self, divisors: np.ndarray) -> Self:
        """Divide each row's weight by its class's divisor."""
        by_row = divisors[0] if self.loss == BINOMIAL else divisors[self.targets]  # all alike
        return replace(self, weights=self.weights_of(slice(None)) / by_row)

    def taken(self, rows: np.ndarray) -> Self:
        """Copy some rows."""
        held = {name: getattr(self, name) for name in PER_ROW}
        return replace(
            self, **{name: each[rows] for name, each in held.items() if each is not None}
        )

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return places among the rows, a class for each, and its share of the row's weight.

        A row with both successes and failures has two.
        """
        if self.loss != BINOMIAL:
            return np.arange(len(rows)), self.targets[rows], 1.0
        shares = np.column_stack([1 - self.targets[rows], self.targets[rows]])
        places, labels = shares.nonzero()
        return places, labels, shares[places, labels]

    def unboosted(self) -> Self:
        """Let each sampled row stand only for itself."""
        return replace(self, weights=self.own_weights)

    def unweighted(self) -> Self:
        """Give each row that has weight the same."""
        return replace(self, weights=None if self.weights is None else np.sign(self.weights))

    def relabelled(self, new_labels: np.ndarray, n_outputs: int) -> Self:
        """Give each class a new index."""
        return replace(self, targets=new_labels.astype(np.int32)[self.targets], n_outputs=n_outputs)

    def followed_by(self, *others: "Response") -> Self:
        """Return these rows and then those of the others."""
        names = [name for name in PER_ROW if getattr(self, name) is not None]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in (self, *others)])
            for name in names
        }
        return replace(self, **joined)
