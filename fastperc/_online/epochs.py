"""One epoch: every row once, in a shuffled order."""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import add, call

import numpy as np

from .._data.matrix import Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, Workers, cut
from .learner import Clock, Learner, Unit
from .rule import Rule

STEPS, LOSSES = int(Clock.STEPS), int(Unit.LOSS)  # NumPy is slow to index by an enum


class DivergedError(ArithmeticError):
    """A row was not finite, or a step would have overflowed."""


@dataclass
class Walk:
    """Some rows, whose values are checked as they are visited."""

    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray | None
    rows: np.ndarray | None  # those to visit, unless all are
    seed: int | None  # None keeps the order
    largest: float = math.nan  # |value|, once it is known
    sketch: kernels.Sketch | None = None  # see src/online/sketch.pxi

    def __len__(self) -> int:
        return self.matrix.n_rows if self.rows is None else len(self.rows)

    def visited(self, values: np.ndarray) -> np.ndarray:
        """Return those of the rows that are visited, given one for each row."""
        return values if self.rows is None else values[self.rows]

    @cached_property
    def _order(self) -> np.ndarray:
        """Every epoch shares it, since fresh pages would cost as much as the shuffle."""
        return np.arange(len(self)) if self.seed is None else np.empty(len(self), np.int64)

    def order(self, rule: Rule, step: int) -> np.ndarray:
        """Return that of the epoch which starts at this step."""
        if self.seed is not None:
            # Runs of neighbours are quicker to read, and add a little noise. A plain perceptron's
            # last steps dwarf that, but an average would show it.
            in_runs = not (rule.is_neuron or rule.averages)
            kernels.visiting_order(self._order, self.seed, step, in_runs)
        return self._order if self.rows is None else self.rows[self._order]

    def cost(self, n_outputs: int) -> float:
        """Estimate the cost of one epoch."""
        per_entry = 3 + n_outputs if self.matrix.view.is_sparse else 0.5 + 0.2 * n_outputs
        return len(self) * (40 + per_entry * self.matrix.n_entries / self.matrix.n_rows)

    def total_weight(self) -> float:
        """Return the weight of the rows that are visited."""
        return len(self) if self.weights is None else self.visited(self.weights).sum()

    def loss_divisor(self, rule: Rule) -> float:
        """Return what turns an epoch's summed loss into its mean."""
        return float(self.total_weight() if rule.is_neuron else len(self)) or 1.0


def run_epoch(
    learners: list[Learner], walk: Walk, workers: Workers, undo: kernels.Undo | None = None
) -> tuple[list[float], int]:
    """Show every row once to each learner. Return each output's total loss, and all mistakes."""
    rule, n_rows = learners[0].rule, len(walk)
    batch_size = max(1, min(rule.batch_size or n_rows, n_rows))
    # A short last batch has the same divisor, or its rows would count for more.
    divisor = batch_size if rule.batch_size else walk.total_weight()
    rows = (
        walk.matrix.view,
        walk.targets,
        walk.weights,
        walk.order(rule, int(learners[0].clock[STEPS])),
    )
    n_outputs = sum([learner.layout.n_outputs for learner in learners])
    losses, mistakes, largest = [0.0] * n_outputs, 0, 0.0
    # Slices let Ctrl-C through. They follow the outputs in all, however those are grouped.
    for first, last in cut(-(-n_rows // batch_size), 1 + int(walk.cost(n_outputs) / LONGEST_TASK)):
        span = first * batch_size, min(last * batch_size, n_rows)
        options = walk.largest, divisor, walk.sketch, undo
        tasks = [(learner.trainer.train, *rows, *span, *options) for learner in learners]
        found: list[float] = []
        for learner, totals in zip(learners, workers.map(call, tasks), strict=True):
            if totals is None:
                raise DivergedError
            found += learner.unit(LOSSES).tolist()
            mistakes, largest = mistakes + totals[0], max(largest, totals[1])
        losses = list(map(add, losses, found))
    if not (rule.is_neuron or learners[0].layout.is_sparse):
        walk.largest = largest
    return losses, mistakes


def divergence(rule: Rule, matrix: Matrix) -> ValueError:
    """Return what to tell the user in place of a `DivergedError`, unless X is not finite."""
    cause = f"X holds values as large as {matrix.largest_magnitude(Workers(1)):.3g}"
    scaler = "for example with sklearn.preprocessing.StandardScaler"
    if not rule.is_neuron:
        return ValueError(
            f"The weights overflow: {cause}, and eta0 is {rule.rate}. Scale X down, {scaler}."
        )
    if rule.rate:
        return ValueError(
            f"Training diverged at eta0={rule.rate}. Use learning_rate='auto', or lower eta0, or "
            f"scale X, {scaler}."
        )
    return ValueError(
        f"Training overflowed: {cause}. Scale X or y down, so that their squares are finite."
    )
