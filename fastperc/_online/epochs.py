"""Epochs, shuffling and stopping, shared by all per-sample rules."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, SHORTEST_TASK, Workers, cut
from . import sketching
from .learner import Clock, Learner, Unit

LARGEST_VALUE = 1e150  # the automatic rate squares the values
PREPARE_FROM_ROWS = 50_000  # from here on, a shuffle outlasts its hand-over to another thread


class DivergedError(ArithmeticError):
    """A step would have overflowed."""


@dataclass
class Walk:
    """Checked rows, and the order in which to visit them."""

    matrix: kernels.Matrix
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

    def mean_loss(self, rule: kernels.Rule, total: Any) -> Any:
        """Turn an epoch's summed loss into its mean."""
        return total / ((self.total_weight() if rule.is_neuron else len(self.order)) or 1)


def run_epoch(
    rule: kernels.Rule, learners: list[Learner], walk: Walk, workers: Workers, is_last: bool = True
) -> np.ndarray:
    """Show every row once to each learner. Return their outputs' total losses and mistakes."""
    if rule.rate == 0 and walk.largest >= LARGEST_VALUE:
        raise DivergedError
    n_rows = len(walk.order)
    batch_size = max(1, min(rule.batch_size or n_rows, n_rows))
    # A short last batch has the same divisor, or its rows would count for more.
    divisor = batch_size if rule.batch_size else walk.total_weight()
    step, n_batches = int(learners[0].clock[Clock.STEPS]), -(-n_rows // batch_size)
    walk.shuffle(step)
    chores: list[tuple] = []
    is_worth_a_thread = walk.seed is not None and n_rows >= PREPARE_FROM_ROWS
    if is_worth_a_thread and not is_last and workers.n_threads > 1:
        # It falls to a spare thread, or to the first that finishes.
        chores.append((walk.prepare, step + n_batches))

    def train(learner: Learner, start: int, stop: int) -> np.ndarray:
        rows = walk.matrix, walk.targets, walk.weights, walk.largest, walk.order
        if kernels.train(rule, learner, *rows, start, stop, walk.sketch, divisor) is None:
            raise DivergedError
        return learner.units[Unit.LOSS : Unit.MISTAKES + 1, : len(learner.coef)].copy()

    # Slices let Ctrl-C through. They follow the outputs in all, however those are grouped.
    cost = walk.cost(sum(len(learner.coef) for learner in learners))
    tallies = []
    for first, last in cut(n_batches, 1 + int(cost / LONGEST_TASK)):
        span = first * batch_size, min(last * batch_size, n_rows)
        results = workers.map(call, [(train, learner, *span) for learner in learners] + chores)
        tallies.append(np.hstack(results[: len(learners)]))
        chores = []
    return np.sum(tallies, axis=0)


class Stopping(NamedTuple):
    """Stop after `patience` epochs in a row that fail to beat the best by `tol`."""

    tol: float | None
    patience: int
    most_epochs: int


class Training:
    """A fit in progress.

    One-vs-rest outputs are independent: they stop one by one, and are shared out among threads.
    """

    def __init__(
        self, rule: kernels.Rule, start: Learner, walk: Walk, stopping: Stopping, workers: Workers
    ) -> None:
        self.rule, self.walk, self.stopping, self.workers = rule, walk, stopping, workers
        self.shape = n_outputs, _ = start.coef.shape
        self.independent = rule.kind == kernels.RuleKind.PERCEPTRON
        n_judged = n_outputs if self.independent else 1
        self.best, self.strikes = np.full(n_judged, np.inf), np.zeros(n_judged, int)
        self.losses, self.mistakes, self.n_epochs = np.zeros(n_judged), 0, 0
        self.active: list[tuple[np.ndarray, Learner]] = [
            (np.arange(*span), start.arranged(walk.matrix.is_sparse, slice(*span)))
            for span in cut(n_outputs, self._count_groups())
        ]
        self.stopped: list[tuple[np.ndarray, Learner]] = []
        self.may_sketch = sketching.can_sketch(rule, walk.matrix, walk.largest)

    def _reconsider_sketch(self) -> None:
        """Make or drop the sketch, by what the last epoch, or a trial, had to read."""
        if not self.may_sketch:
            return
        walk, (tol, patience, most_epochs) = self.walk, self.stopping
        n_visits = len(walk.order) * len(self.active)
        if walk.sketch:
            self.may_sketch = sketching.saving(walk.matrix, walk.sketch.n_rows_read / n_visits) > 0
            walk.sketch.n_rows_read = 0
            walk.sketch = walk.sketch if self.may_sketch else None
            return
        n_left = min(most_epochs - self.n_epochs, most_epochs if tol is None else 2 * patience)
        pays = partial(sketching.pays, walk.matrix, n_left * len(walk.order))
        if pays(0) and pays(self.mistakes / n_visits if self.n_epochs else self._trial()):
            walk.sketch = sketching.filled_sketch(walk.matrix, self.workers)

    def _trial(self) -> float:
        """Return the mistakes per visit of copies of the learners, on a few of the rows."""
        walk = replace(self.walk, order=self.walk.order[:: sketching.TRIAL_STEP].copy())
        copies = [learner.arranged(sparse=False) for _, learner in self.active]
        try:
            _, mistakes = run_epoch(self.rule, copies, walk, self.workers)
        except DivergedError:  # the fit itself may not
            return math.inf
        return mistakes.sum() / (len(walk.order) * len(copies))

    def _count_groups(self) -> int:
        n_outputs, n_features = self.shape
        if not self.independent or self.walk.cost(n_outputs) < 8 * SHORTEST_TASK:
            return 1
        # Every group reads every row, so each needs enough outputs to outweigh that.
        if self.walk.matrix.is_sparse:
            return min(self.workers.n_threads, n_outputs // 8)
        return min(self.workers.n_threads, n_outputs // 2) if n_features >= kernels.LONG_ROW else 1

    def run_epoch(self) -> None:
        """Train the outputs that have not stopped, and record their mean losses."""
        outputs, learners = zip(*self.active, strict=True)
        self._reconsider_sketch()
        self.n_epochs += 1
        is_last = self.n_epochs == self.stopping.most_epochs
        losses, mistakes = run_epoch(self.rule, list(learners), self.walk, self.workers, is_last)
        losses, self.mistakes = self.walk.mean_loss(self.rule, losses), int(mistakes.sum())
        if self.independent:
            self.losses[np.concatenate(outputs)] = losses
        else:
            self.losses[0] = losses.sum()
        if self.rule.is_neuron and self.rule.l2:
            coef = learners[0].latest()[0]
            self.losses[0] += self.rule.l2 / 2 * np.einsum("kj,kj->", coef, coef)

    @cached_property
    def trivial_loss(self) -> float:
        """The scale of a neuron's loss: that of a model that ignores X."""
        if self.rule.kind != kernels.RuleKind.LINEAR:
            return math.log(max(2, self.shape[0]))
        with np.errstate(over="ignore"):
            return float(self.walk.targets[self.walk.order].var()) / 2

    def loss_unit(self) -> float:
        """Return the loss of which `tol` is a share."""
        if not self.rule.is_neuron:
            return 1.0
        # The floor ends fits whose loss falls to zero by the same share for ever.
        return self.losses[0] + 0.01 * self.trivial_loss + 1e-300

    def has_run_away(self) -> bool:
        """Say whether a textbook linear neuron's errors dwarf its targets, though finite."""
        if self.rule.kind != kernels.RuleKind.LINEAR or self.rule.rate == 0:
            return False
        largest = np.abs(self.walk.targets[self.walk.order]).max()
        return bool(largest and math.sqrt(self.losses[0]) > 10 * largest)

    def judge(self, criteria: np.ndarray, units: np.ndarray | float = 1.0) -> None:
        """Stop the outputs whose criterion has ceased to fall by tol times `units`."""
        tol, patience, _ = self.stopping
        if tol is None:
            return
        self.strikes = np.where(criteria > self.best - tol * units, self.strikes + 1, 0)
        self.best = np.minimum(self.best, criteria)
        done = np.broadcast_to(self.strikes >= patience, self.shape[0])
        groups, self.active = self.active, []
        for outputs, learner in groups:
            for kept, chosen in (self.stopped, done[outputs]), (self.active, ~done[outputs]):
                if chosen.all():
                    kept.append((outputs, learner))
                elif chosen.any():
                    part = learner.arranged(self.walk.matrix.is_sparse, chosen)
                    kept.append((outputs[chosen], part))

    def _gather(self, averaged: bool) -> tuple[np.ndarray, np.ndarray]:
        coef = np.empty(self.shape, order="F" if self.walk.matrix.is_sparse else "C")
        intercept = np.empty(len(coef))
        for outputs, learner in self.active + self.stopped:
            first, last = outputs[[0, -1]]
            at = slice(first, last + 1) if last - first < len(outputs) else outputs  # 3x faster
            if averaged or learner.statistics is not None or learner.clock[Clock.SCALE] != 1:
                coef[at], intercept[at] = learner.model() if averaged else learner.latest()
            else:
                coef[at], intercept[at] = learner.coef, learner.unit(Unit.INTERCEPT)
        return coef, intercept

    def model(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients and intercepts so far."""
        return self._gather(averaged=True)

    def learner(self) -> Learner:
        """Return one learner from which a stream can go on."""
        learners = [learner for _, learner in self.active + self.stopped]
        if not self.independent or self.shape[0] == 1:
            return learners[0]
        clock = max((learner.clock for learner in learners), key=lambda clock: clock[Clock.STEPS])
        whole = Learner.starting_at(*self._gather(averaged=False), clock[Clock.STEPS])
        if learners[0].sums is not None:
            whole.set_average(*self.model(), clock[Clock.AVERAGE_WEIGHT])
        return whole
