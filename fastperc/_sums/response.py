"""What each row is to predict, how much it counts, and by which loss."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.dispatch import kernels

CROSS_ENTROPY, SQUARED_ERROR = int(kernels.Loss.CROSS_ENTROPY), int(kernels.Loss.SQUARED_ERROR)
SHARES, LABELS = int(kernels.Loss.SHARES), int(kernels.Loss.LABELS)
CROSS_ENTROPIES = CROSS_ENTROPY, SHARES, LABELS
PER_ROW = "targets", "weights", "offsets", "trials", "groups"


class Weighing(NamedTuple):
    """A summary of the rows' weights and targets."""

    loss: int
    totals: np.ndarray  # of the weights: one per class, or else one in all
    largest: float
    is_weighted: bool
    # Weighted sums. The last two are only of targets that are numbers.
    offset_total: float = 0.0
    target_total: float = 0.0
    loss_at_zero: float = 0.0

    @property
    def has_classes(self) -> bool:
        return self.loss in CROSS_ENTROPIES

    @property
    def total(self) -> float:
        return math.fsum(self.totals.tolist())

    def chance_value(self) -> float:
        """Return the loss of guessing, with scores of zero."""
        if self.has_classes:
            return self.total * math.log(max(2, len(self.totals)))
        return self.loss_at_zero

    def null_intercepts(self) -> np.ndarray:
        """Return about the best for coefficients of zero."""
        mean = self.totals if self.has_classes else self.target_total / self.total
        scores = kernels.null_scores(self.loss, mean)
        return scores - self.offset_total / self.total if self.offset_total else scores

    def merged(self, *others: "Weighing") -> Self:
        """Return that of these rows and of others together."""
        _, totals, largest, is_weighted, *sums = zip(self, *others, strict=True)
        return type(self)(
            self.loss, np.sum(totals, axis=0), max(largest), all(is_weighted), *map(sum, sums)
        )


def loss_terms(loss: int, scores: np.ndarray, targets: np.ndarray, weights: Any = None) -> tuple:
    """Return the weighted loss of one output, and each row's own residual and curvature."""
    residuals, curvatures = np.empty((2, *scores.shape))
    rows = np.ravel(scores), np.ravel(targets), weights
    value = kernels.loss_terms(loss, *rows, residuals, curvatures, 0, scores.size)
    return value, residuals, curvatures


def probabilities(scores: np.ndarray) -> np.ndarray:
    """Apply the link of several classes along the last axis."""
    lines = np.ascontiguousarray(scores).reshape(-1, scores.shape[-1])
    out = np.empty(scores.shape)
    kernels.map_lines(kernels.Function.SOFTMAX_OF, lines, out, 0, len(lines))
    return out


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
        if self.loss == LABELS or self.loss not in CROSS_ENTROPIES:
            totals = [len(targets) if weights is None else weights.sum()]
        elif self.loss == SHARES:
            totals = np.einsum("i,ik->k", self.each_weight(slice(None)), self.shares())
        elif self.n_outputs == 1 and weights is None:  # far quicker than bincount
            totals = [len(targets) - (positives := np.count_nonzero(targets)), positives]
        else:
            totals = np.bincount(targets, weights, max(2, self.n_outputs))
        largest = 1.0 if weights is None else float(weights.max())
        each, of_numbers = self.weights_of(slice(None)), []
        offset_total = 0.0 if self.offsets is None else float(np.sum(self.offsets * each))
        if self.loss not in CROSS_ENTROPIES:
            loss_at_zero = loss_terms(self.loss, np.zeros(len(targets)), targets, weights)[0]
            of_numbers = [float(np.sum(targets * each)), loss_at_zero]
        sizes = np.array(totals, float), largest, weights is not None
        return Weighing(self.loss, *sizes, offset_total, *of_numbers)

    def shares(self, rows: Any = slice(None)) -> np.ndarray:
        """Return every class's, in some rows whose targets are shares."""
        own = self.targets[rows]
        return own if own.ndim == 2 else np.array([1 - own, own]).T

    def likeliest(self) -> np.ndarray:
        """Return each row's class, or that with the largest share."""
        return self.shares().argmax(axis=1) if self.loss == SHARES else self.targets

    def _with_shares(self, shares: np.ndarray) -> Self:
        """Take those of every class. They need not add up to one."""
        shares = shares / np.where(sums := shares.sum(axis=1, keepdims=True), sums, 1)
        shares[sums[:, 0] == 0, 0] = 1  # such a row has no weight
        targets = np.ascontiguousarray(shares if shares.shape[1] > 2 else shares[:, 1])
        return replace(self, targets=targets)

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

    def each_weight(self, rows: Any) -> np.ndarray:
        """Return the same in a new array, even if they are all one."""
        return np.full(len(self.targets[rows]), self.weights_of(rows))

    def row_weights(self) -> Any:
        """Return the weights apart from the trials."""
        return (
            self.weights
            if self.trials is None
            else self.weights / np.where(self.trials, self.trials, 1)
        )

    def in_unit(self, unit: float) -> Self:
        """Divide the weights by one."""
        return self if self.weights is None else replace(self, weights=self.weights / unit)

    def with_class_factors(self, factors: np.ndarray) -> Self:
        """Multiply each row's weight by its class's factor, and so each class's share of it."""
        parts = self.shares() * factors if self.loss == SHARES else None
        with np.errstate(over="ignore"):
            by_row = factors[self.targets] if parts is None else parts.sum(axis=1)
            weights = by_row * self.weights_of(slice(None))
        if weights.max() == np.inf:
            raise ValueError("sample_weight times class_weight overflows. Scale the weights down.")
        return replace(self if parts is None else self._with_shares(parts), weights=weights)

    def taken(self, rows: np.ndarray) -> Self:
        """Copy some rows."""
        held = {name: getattr(self, name) for name in PER_ROW}
        return replace(
            self, **{name: each[rows] for name, each in held.items() if each is not None}
        )

    def outcomes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        """Return places among the rows, a class for each, and its share of the row's weight.

        A row of shares has a place for each class that has any.
        """
        if self.loss != SHARES:
            return np.arange(len(rows)), self.targets[rows], 1.0
        shares = self.shares(rows)
        places, labels = shares.nonzero()
        return places, labels, shares[places, labels]

    def unboosted(self) -> Self:
        """Let each sampled row stand only for itself."""
        return replace(self, weights=self.own_weights)

    def unweighted(self) -> Self:
        """Give each row that has weight the same."""
        return replace(self, weights=None if self.weights is None else np.sign(self.weights))

    def relabelled(self, new_labels: np.ndarray, n_outputs: int) -> Self:
        """Give each class a new index. The indices must not fall."""
        if self.loss == SHARES:
            merged = np.add.reduceat(self.shares(), np.unique(new_labels, return_index=True)[1], 1)
            return replace(self._with_shares(merged), n_outputs=n_outputs)
        return replace(self, targets=new_labels.astype(np.int32)[self.targets], n_outputs=n_outputs)

    def followed_by(self, *others: "Response") -> Self:
        """Return these rows and then those of the others."""
        names = [name for name in PER_ROW if getattr(self, name) is not None]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in (self, *others)])
            for name in names
        }
        return replace(self, **joined)
