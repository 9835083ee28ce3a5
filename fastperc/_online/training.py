"""Epoch after epoch, until each output has stopped improving."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import SHORTEST_TASK, Workers, cut
from . import sketching
from .epochs import DivergedError, Walk, run_epoch
from .learner import Clock, Learner, Weights
from .rule import LINEAR, PERCEPTRON


class Stopping(NamedTuple):
    """Stop after `patience` epochs in a row that fail to beat the best by `tol`."""

    tol: float | None
    patience: int
    most_epochs: int


class Training:
    """A fit in progress.

    One-vs-rest outputs are independent: they stop one by one, and are shared out among threads.
    """

    def __init__(self, start: Learner, walk: Walk, stopping: Stopping, workers: Workers) -> None:
        self.rule, self.layout = start.rule, start.layout
        self.walk, self.stopping, self.workers = walk, stopping, workers
        self.shape = n_outputs, _ = start.layout[:2]
        self.independent = self.rule.kind == PERCEPTRON
        n_judged = n_outputs if self.independent else 1
        self.best, self.strikes = [math.inf] * n_judged, [0] * n_judged
        self.losses, self.mistakes, self.n_epochs = [0.0] * n_judged, 0, 0
        groups = [np.arange(*span) for span in cut(n_outputs, self._count_groups())]
        self.active = [
            (each, start.of_outputs(each) if len(groups) > 1 else start) for each in groups
        ]
        self.stopped: list[tuple[np.ndarray, Learner]] = []
        self.may_sketch = sketching.can_sketch(self.rule, walk.matrix)

    def _reconsider_sketch(self) -> None:
        """Make or drop the sketch, by what the last epoch, or a trial, had to read."""
        if not self.may_sketch:
            return
        walk, (tol, patience, most_epochs) = self.walk, self.stopping
        n_visits = len(walk) * len(self.active)
        if walk.sketch:
            self.may_sketch = sketching.saving(walk.matrix, walk.sketch.n_rows_read / n_visits) > 0
            walk.sketch.n_rows_read = 0
            walk.sketch = walk.sketch if self.may_sketch else None
            return
        n_left = min(most_epochs - self.n_epochs, most_epochs if tol is None else 2 * patience)
        pays = partial(sketching.pays, walk.matrix, n_left * len(walk))
        if pays(0) and pays(self.mistakes / n_visits if self.n_epochs else self._trial()):
            if math.isnan(walk.largest):
                walk.largest = walk.matrix.largest_magnitude(self.workers)
            self.may_sketch = walk.largest < sketching.LARGEST_SKETCHED
            if self.may_sketch:
                walk.sketch = sketching.filled_sketch(walk.matrix, self.workers)

    def _trial(self) -> float:
        """Return the mistakes per visit of copies of the learners, on a few of the rows."""
        rows = self.walk.visited(np.arange(self.walk.matrix.n_rows))
        walk = replace(self.walk, rows=rows[:: sketching.TRIAL_STEP].copy())
        copies = [learner.of_outputs(np.arange(len(group))) for group, learner in self.active]
        try:
            _, mistakes = run_epoch(copies, walk, self.workers)
        except DivergedError:  # the fit itself may not
            return math.inf
        return mistakes / (len(walk) * len(copies))

    def _count_groups(self) -> int:
        n_outputs, n_features = self.shape
        if not self.independent or self.walk.cost(n_outputs) < 8 * SHORTEST_TASK:
            return 1
        # Every group reads every row, so each needs enough outputs to outweigh that.
        if self.layout.is_sparse:
            return min(self.workers.n_threads, n_outputs // 8)
        return min(self.workers.n_threads, n_outputs // 2) if n_features >= kernels.LONG_ROW else 1

    def run_epoch(self) -> None:
        """Train the outputs that have not stopped, and record their mean losses."""
        learners = [learner for _, learner in self.active]
        self._reconsider_sketch()
        self.n_epochs += 1
        losses, self.mistakes = run_epoch(learners, self.walk, self.workers)
        divisor = self.walk.loss_divisor(self.rule)
        if len(self.losses) == 1:
            self.losses[0] = sum(losses) / divisor
        else:
            outputs = (output for group, _ in self.active for output in group.tolist())
            for output, loss in zip(outputs, losses, strict=True):
                self.losses[output] = loss / divisor
        if self.rule.is_neuron and self.rule.l2:
            coef = learners[0].latest()[0]
            self.losses[0] += self.rule.l2 / 2 * float(np.einsum("kj,kj->", coef, coef))

    @cached_property
    def trivial_loss(self) -> float:
        """The scale of a neuron's loss: that of a model that ignores X."""
        if self.rule.kind != LINEAR:
            return math.log(max(2, self.shape[0]))
        with np.errstate(over="ignore"):
            return float(self.walk.visited(self.walk.targets).var()) / 2

    def loss_unit(self) -> float:
        """Return the loss of which `tol` is a share."""
        if not self.rule.is_neuron:
            return 1.0
        # The floor ends fits whose loss falls to zero by the same share for ever.
        return self.losses[0] + 0.01 * self.trivial_loss + 1e-300

    def has_run_away(self) -> bool:
        """Say whether a textbook linear neuron's errors dwarf its targets, though finite."""
        if self.rule.kind != LINEAR or self.rule.rate == 0:
            return False
        targets = self.walk.visited(self.walk.targets)
        largest = max(targets.max(), -targets.min())
        return bool(largest and math.sqrt(self.losses[0]) > 10 * largest)

    def judge(self, criteria: list[float], unit: float = 1.0) -> None:
        """Stop the outputs whose criterion has ceased to fall by tol times `unit`."""
        tol, patience, _ = self.stopping
        if tol is None:
            return
        for output, criterion in enumerate(criteria):
            is_idle = criterion > self.best[output] - tol * unit
            self.strikes[output] = self.strikes[output] + 1 if is_idle else 0
            self.best[output] = min(self.best[output], criterion)
        if patience not in self.strikes:
            return
        if min(self.strikes) >= patience:
            self.active, self.stopped = [], self.stopped + self.active
            return
        done = np.array(self.strikes) >= patience
        groups, self.active = self.active, []
        for outputs, learner in groups:
            for kept, chosen in (self.stopped, done[outputs]), (self.active, ~done[outputs]):
                if chosen.all():
                    kept.append((outputs, learner))
                elif chosen.any():
                    part = learner.of_outputs(np.flatnonzero(chosen))
                    kept.append((outputs[chosen], part))

    def _gather(self, weights_of: Callable[[Learner], Weights]) -> Weights:
        if len(groups := self.active + self.stopped) == 1:
            return weights_of(groups[0][1])
        coef = np.empty(self.shape, order=self.walk.matrix.coef_order)
        intercept = np.empty(len(coef))
        for outputs, learner in groups:
            first, last = outputs[[0, -1]]
            at = slice(first, last + 1) if last - first < len(outputs) else outputs  # 3x faster
            coef[at], intercept[at] = weights_of(learner)
        return coef, intercept

    def model(self) -> Weights:
        """Return the coefficients and intercepts so far."""
        return self._gather(Learner.model)

    def learner(self) -> Learner:
        """Return one learner from which a stream can go on."""
        learners = [learner for _, learner in self.active + self.stopped]
        if len(learners) == 1:
            return learners[0]
        clock = max((learner.clock for learner in learners), key=lambda clock: clock[Clock.STEPS])
        whole = Learner(self.rule, self.layout)
        whole.clock[Clock.STEPS] = clock[Clock.STEPS]
        whole.set_latest(*self._gather(Learner.latest))
        if self.rule.averages:
            whole.set_average(*self.model(), clock[Clock.AVERAGE_WEIGHT])
        return whole
