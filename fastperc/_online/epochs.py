"""One epoch: every row once, in a shuffled order."""

from dataclasses import dataclass
from operator import add, call

import numpy as np

from .._data.matrix import Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, Workers, cut
from .learner import Clock, Learner, Unit

LARGEST_VALUE = 1e150  # the automatic rate squares the values
PREPARE_FROM_ROWS = 50_000  # from here on, a shuffle outlasts its hand-over to another thread
STEPS, LOSSES = int(Clock.STEPS), int(Unit.LOSS)  # NumPy is slow to index by an enum


class DivergedError(ArithmeticError):
    """A step would have overflowed."""


@dataclass
class Walk:
    """Checked rows, and the order in which to visit them."""

    matrix: Matrix
    targets: np.ndarray
    weights: np.ndarray | None
    largest: float
    order: np.ndarray
    seed: int | None  # None keeps the order
    sketch: kernels.Sketch | None = None  # see src/online/sketch.pxi
    prepared: tuple[int, np.ndarray] | None = None  # a later step, and the order for its epoch

    def shuffle(self, step: int) -> None:
        """Take the order for the epoch that starts at this step."""
        if self.prepared and self.prepared[0] == step:
            self.order, self.prepared = self.prepared[1], None
        elif self.seed is not None:
            kernels.shuffle(self.order, self.seed, step)

    def prepare(self, step: int) -> None:
        """Do the work of the next `shuffle`, while the present order is in use."""
        assert self.seed is not None
        self.prepared = step, self.order.copy()
        kernels.shuffle(self.prepared[1], self.seed, step)

    def cost(self, n_outputs: int) -> float:
        """Estimate the cost of one epoch."""
        per_entry = 3 + n_outputs if self.matrix.is_sparse else 0.5 + 0.2 * n_outputs
        return len(self.order) * (40 + per_entry * self.matrix.n_entries / self.matrix.n_rows)

    def total_weight(self) -> float:
        """Return the weight of the rows that are visited."""
        return len(self.order) if self.weights is None else self.weights[self.order].sum()

    def loss_divisor(self, rule: kernels.Rule) -> float:
        """Return what turns an epoch's summed loss into its mean."""
        return float(self.total_weight() if rule.is_neuron else len(self.order)) or 1.0


def run_epoch(
    rule: kernels.Rule, learners: list[Learner], walk: Walk, workers: Workers, is_last: bool = True
) -> tuple[list[float], int]:
    """Show every row once to each learner. Return each output's total loss, and all mistakes."""
    if rule.rate == 0 and walk.largest >= LARGEST_VALUE:
        raise DivergedError
    n_rows = len(walk.order)
    batch_size = max(1, min(rule.batch_size or n_rows, n_rows))
    # A short last batch has the same divisor, or its rows would count for more.
    divisor = batch_size if rule.batch_size else walk.total_weight()
    step, n_batches = int(learners[0].clock[STEPS]), -(-n_rows // batch_size)
    walk.shuffle(step)
    chores: list[tuple] = []
    is_worth_a_thread = walk.seed is not None and n_rows >= PREPARE_FROM_ROWS
    if is_worth_a_thread and not is_last and workers.n_threads > 1:
        # It falls to a spare thread, or to the first that finishes.
        chores.append((walk.prepare, step + n_batches))

    rows = walk.matrix.view, walk.targets, walk.weights, walk.largest, walk.order
    n_outputs, mistakes = sum([len(learner.coef) for learner in learners]), 0
    losses = [0.0] * n_outputs
    # Slices let Ctrl-C through. They follow the outputs in all, however those are grouped.
    for first, last in cut(n_batches, 1 + int(walk.cost(n_outputs) / LONGEST_TASK)):
        span = first * batch_size, min(last * batch_size, n_rows), walk.sketch, divisor
        tasks = [(kernels.train, rule, learner, *rows, *span) for learner in learners]
        found: list[float] = []
        for learner, totals in zip(learners, workers.map(call, tasks + chores), strict=False):
            if totals is None:
                raise DivergedError
            found += learner.unit(LOSSES).tolist()
            mistakes += totals[1]
        losses, chores = list(map(add, losses, found)), []
    return losses, mistakes


def divergence(rule: kernels.Rule, walk: Walk) -> ValueError:
    """Return what to tell the user in place of a `DivergedError`."""
    cause = f"X holds values as large as {walk.largest:.3g}"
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
