"""All that a per-sample estimator keeps between calls, and one more batch or row of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from .epochs import LARGEST_VALUE, DivergedError, Walk, divergence, run_epoch
from .learner import Clock, Learner


class Setup(NamedTuple):
    """What a `partial_fit` worked out, which holds while its first two fields do."""

    parameters: tuple
    is_sparse: bool
    rule: kernels.Rule
    encode_row: Callable[[Any, Any], tuple[np.ndarray, np.ndarray | None] | None]


@dataclass(slots=True)
class Stream:
    """The truth from which `coef_` and `intercept_` are computed."""

    learner: Learner
    coef_type: str
    setup: Setup | None = None  # it is not pickled
    # Weights that were read since the last step, and may be edited, each beside a copy. A step
    # replaces this dict, so what another thread reads meanwhile is never taken for an edit.
    shown: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def edits(self) -> dict[str, np.ndarray]:
        """Return the weights that the user has changed in place."""
        pairs = self.shown.copy().items()
        return {name: given for name, (given, kept) in pairs if not np.array_equal(given, kept)}

    def model(self, columns: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients of some columns, and the intercepts, as the user sees them."""
        coef, intercept = self.learner.model(columns)
        return coef.astype(self.coef_type, copy=False), intercept.astype(self.coef_type)

    def learn_row(self, setup: Setup, X: Any, y: Any, classes: Any) -> tuple[float, int] | None:
        """Return the loss and mistakes of one clean, dense row; or do nothing, and return None."""
        _, is_sparse, rule, encode_row = setup
        if (
            is_sparse
            or rule.batch_size != 1
            or type(X) is not np.ndarray
            or X.shape != (1, self.learner.coef.shape[1])
            or (view := kernels.dense_matrix(X)) is None
            or (targets := encode_row(y, classes)) is None
            or not (largest := kernels.largest_magnitude(view, 0, 1)) < LARGEST_VALUE
        ):
            return None
        values, weights = targets
        tallies = kernels.train(rule, self.learner, view, values, weights, largest, None, 0, 1)
        if tallies is None:
            return None
        self.shown = {}
        if not view.is_single:
            self.coef_type = "float64"
        if weights is not None and rule.is_neuron:
            return tallies[0] / weights.item(), tallies[1]
        return tallies

    def learn_batch(
        self, rule: kernels.Rule, walk: Walk, workers: Workers, is_in_use: bool
    ) -> tuple[float, int]:
        """Return the mean loss and the mistakes. If it is in use, undo a batch that diverges."""
        saved = self.learner.save(self._columns_at_risk(walk, rule)) if is_in_use else []
        try:
            losses, mistakes = run_epoch(rule, [self.learner], walk, workers)
        except DivergedError:
            for array, at, values in saved:
                array[at] = values
            raise divergence(rule, walk) from None
        return sum(losses) / walk.loss_divisor(rule), mistakes

    def _columns_at_risk(self, walk: Walk, rule: kernels.Rule) -> Any:
        """Return an index of the coefficients that the walk may change."""
        columns, clock = walk.matrix.few_columns(), self.learner.clock
        if rule.may_scale_average(clock[Clock.AVERAGE_WEIGHT], len(walk.order)):
            columns = None
        if columns is not None and rule.l2 and rule.rate:
            # The scale falls by no more than this, and folding it rewrites every coefficient.
            rate = rule.rate_at(clock[Clock.STEPS] + 1)
            left = 1 - rate * rule.l2 * max(walk.total_weight(), len(walk.order))
            if abs(clock[Clock.SCALE]) * left < kernels.smallest_scale(
                self.learner.sums is not None
            ):
                columns = None
        return slice(None) if columns is None else columns
