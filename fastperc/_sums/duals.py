"""A probability for each row and class, and the parameters that they imply."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._algebra.cholesky import Cholesky
from .._algebra.vectors import Algebra
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, pieces, split
from .response import LABELS, SHARES
from .shard import DualPoint, Shard

SAMPLED_ROWS = 256  # enough for a mean
VALUED_ROWS = 16384  # enough for a mean loss, to which few rows may give much
LARGEST_ERROR = 0.999  # of a row's duals, in an estimate of its loss
NEGLIGIBLE = 0.7  # of the mean gap. With less, a row or a slice is not worth a second visit yet
# The round whose rate sets the momentum: for two classes, and for soft labels of more. Soft labels
# lost by an earlier start, and hard labels of several classes take no momentum.
STEADY_ROUND, SOFT_STEADY_ROUND = 4, 7

# Sparse rows. On texts and hashed crosses, half or twice any of these did about as well.
RUN = 16  # neighbours, which are quick to read together
# The rows whose gaps are so many times the mean are visited again, if they hold so many times the
# others' gap, and until they hold this share of it.
OUTSTANDING, CONCENTRATED, SETTLED = 4, 1.5, 0.25

# Dense rows. The same holds on embeddings and pixels.
LIKELY = 0.15  # the least dual times its row's stiffness that is visited again
MOST_REVISITS, REVISITED_SHARE = 20, 0.1  # they end once their gap has fallen to this share
SOFT_REVISITS = 0.4, 0.5  # the first and the last, where soft labels make most classes likely
# With fewer, handing over a batch's products takes as long as they do.
CLASSES_PER_TASK, COEFFICIENTS_PER_TASK = 12, 2**14


class Duals(ABC):
    """They start at the labels. Their float32 copy of X is made by `begin`."""

    centre: np.ndarray | None = None  # the row that is taken from the copy
    intercept_share: float  # of a row's stiffness, which its constant column may add
    lag: float  # the share of a round's fall in the gap that comes after its estimate

    def __init__(self, shard: Shard, fit_intercept: bool) -> None:
        self.shard, self.fit_intercept = shard, fit_intercept
        self.rows, self.n_shuffles = shard.response.weighted_rows(), 0
        self.sample = self.rows[:: 1 + len(self.rows) // SAMPLED_ROWS].copy()
        self.n_sweeps = 0.0  # the work so far

    def stiffness(self, ridges: np.ndarray) -> float:
        """Estimate the mean of weight * x² @ (1 / ridges), over the rows as they will be copied."""
        lengths = kernels.squared_lengths(self.shard.matrix.view, self.sample, self.centre, ridges)
        return float(np.mean(lengths * self.shard.response.weights_of(self.sample)))

    def begin(self, scales: np.ndarray, limits: np.ndarray | None) -> None:
        """Take the arguments of a `DualState`."""
        own, self.scales = self.shard.response, scales[:, None]
        response = own.loss, own.targets, own.weights, own.offsets, own.class_weights
        arguments = response, own.n_outputs, scales, limits, not self.shard.costs.is_sparse
        state = kernels.DualState(self.shard.matrix.view, *arguments)
        # These are linear in the duals and the anchors. So are their copies from a round before.
        self.tables = [state.residuals, state.coefficients, *[state.sums] * (limits is not None)]
        self.state = state
        self.earlier: list[np.ndarray] = []
        self.true_stiffness = self._copy_rows() / len(self.rows)

    @property
    def steady_round(self) -> int | None:
        """The one from which `extrapolate` may help, if any."""
        return STEADY_ROUND if self.shard.costs.n_outputs == 1 else None

    @abstractmethod
    def _copy_rows(self) -> float:
        """Return their total stiffness."""

    @abstractmethod
    def ascend(self) -> float:
        """Step on every row, and more on the slowest. Return an estimate of the gap on the way."""

    def _shuffled(self, order: np.ndarray) -> np.ndarray:
        self.n_shuffles += 1
        kernels.shuffle(order, 0, self.n_shuffles)
        return order

    def _in_parts(self, numbers: np.ndarray, cost: float) -> list[np.ndarray]:
        """Return them in a new order, in parts that let Ctrl-C through."""
        return pieces(self._shuffled(numbers), 1 + int(cost / LONGEST_TASK))

    def move_anchors(self, columns: np.ndarray, moves: Any) -> None:
        """Add to the points toward which the ridge pulls some scaled columns' coefficients."""
        for table in self.tables[1:] + self.earlier[1:]:
            table[columns] += moves
        self.state.apply_limits()

    def extrapolate(self, share: float) -> None:
        """Go on by a share of the way that the duals have come since the last call."""
        self.earlier = self.earlier or [table.copy() for table in self.tables]
        for table, earlier in zip(self.tables, self.earlier, strict=True):
            change = share * (table - earlier)
            earlier[...] = table
            table += change
        self.state.apply_limits()

    def parameters(self) -> np.ndarray:
        """Return those of X's own columns."""
        parameters = np.multiply(self.state.coefficients, self.scales, order="C")
        if self.centre is not None:
            parameters[-1] -= np.einsum("j,jk->k", self.centre, parameters[:-1])
        return parameters

    def value(self) -> float:
        """Estimate the objective, by taking the duals for the model's probabilities."""
        response = self.shard.response
        step = 1 + response.targets.size // VALUED_ROWS
        errors = self.state.residuals[::step]
        if response.loss == SHARES:
            shares = response.shares(np.s_[::step])
            duals = shares + (errors if response.n_outputs > 1 else errors * [-1, 1])
            losses = -shares * np.log(np.maximum(duals, 1 - LARGEST_ERROR))
        else:
            if response.n_outputs > 1 and response.loss != LABELS:
                errors = np.take_along_axis(errors, response.targets[::step, None], axis=1)
            losses = -np.log1p(-np.minimum(abs(errors), LARGEST_ERROR))
        coef = self.state.coefficients[:-1]
        weights = np.reshape(response.weights_of(np.s_[::step]), (-1, 1))
        return float(step * np.sum(losses * weights) + np.einsum("jk,jk->", coef, coef) / 2)

    def dual_point(self) -> DualPoint:
        """Return the duals, with the shifts that balance any intercepts."""
        costs, workers = self.shard.costs, self.shard.workers
        shifts = np.zeros(costs.n_outputs)
        spans = split(costs.n_rows, costs.n_rows * (4 + 2 * costs.n_outputs), 8)
        if self.fit_intercept:
            sums = workers.map(partial(kernels.dual_flows, self.state), spans)
            imbalance, flows = (np.sum(each, axis=0) for each in zip(*sums, strict=True))
            if costs.n_outputs > 1:  # the Laplacian of the flows, with the last class held
                flows = -(flows + flows.T)
                flows[np.diag_indices_from(flows)] = -flows.sum(axis=0)
                flows, imbalance = flows[:-1, :-1].copy(), imbalance[:-1]
            shifts[: len(flows)] = Cholesky(Algebra(workers), flows[None]).solve(-imbalance)
        shifts = np.nan_to_num(shifts).clip(-0.5, 0.5)
        conjugates = workers.map(partial(kernels.dual_conjugate, self.state, shifts), spans)
        return DualPoint(self.state, shifts, sum(conjugates))


class SparseDuals(Duals):
    """One thread steps on slices of the rows."""

    intercept_share, lag = 1 / 48, 0.8  # a slice counts its constant eight times
    slowest: np.ndarray  # the slices whose gaps mattered in the last whole sweep

    def _copy_rows(self) -> float:
        """Shuffle runs of the rows, and deal each run out to many slices."""
        n_blocks, n_runs = -(-len(self.rows) // kernels.SORTED_ROWS), kernels.SORTED_ROWS // RUN
        runs = self._shuffled(np.arange(n_blocks * n_runs)).reshape(n_blocks, 1, n_runs)
        places = np.ravel(RUN * runs + np.arange(RUN)[:, None])
        self.slices, stiffness = self._sliced(self.rows[places[places < len(self.rows)]])
        return stiffness

    def _sliced(self, rows: np.ndarray) -> tuple[kernels.Slices, float]:
        slices = kernels.Slices(self.state, rows)
        cost = 2 * self.shard.pass_cost(1) * len(rows) / len(self.rows)
        return slices, sum(self.shard.workers.map(slices.fill, split(len(slices), cost)))

    def _sweep(self, slices: kernels.Slices, chosen: np.ndarray | None = None) -> np.ndarray:
        """Step on them, or the chosen ones, in a new order. Return the gaps of the rows visited."""
        costs, gaps = self.shard.costs, np.zeros(len(slices.rows), np.float32)
        numbers = np.arange(len(slices)) if chosen is None else chosen
        share = len(numbers) / len(self.slices)
        self.n_sweeps += share + costs.one_round / costs.one_pass
        for order in self._in_parts(numbers, share * costs.one_pass):
            slices.sweep(order, gaps)
        return gaps

    def ascend(self) -> float:
        if self.n_sweeps:
            self._sweep(self.slices, self.slowest)
        gaps = self._sweep(self.slices)
        by_slice = np.einsum("ij->i", gaps.reshape(len(self.slices), -1))
        self.slowest = np.flatnonzero(by_slice > NEGLIGIBLE * by_slice.mean())
        gap, most_sweeps = float(gaps.sum()), self.n_sweeps + 1
        is_outstanding = gaps > OUTSTANDING * gap / len(gaps)
        theirs = np.einsum("i,i->", gaps, is_outstanding)
        if theirs > CONCENTRATED * (others := gap - theirs):
            worst, _ = self._sliced(self._shuffled(self.slices.rows[is_outstanding]))
            while theirs > SETTLED * others and self.n_sweeps < most_sweeps:
                theirs = self._sweep(worst).sum()
        return gap


class DenseDuals(Duals):
    """Threads share out the classes of a whole sweep, and one revisits each row's likely ones."""

    intercept_share, lag = 1 / 10, 0.2

    def __init__(self, shard: Shard, fit_intercept: bool) -> None:
        super().__init__(shard, fit_intercept)
        mean = shard.matrix.dense_rows(self.sample).mean(axis=0)
        self.centre = np.float32(fit_intercept) * mean.astype(np.float32)

    def _copy_rows(self) -> float:
        self.copy = kernels.DenseRows(self.state, self._shuffled(self.rows), self.centre)
        cost = self.shard.pass_cost(kernels.BATCH_ROWS) / 2
        return sum(self.shard.workers.map(self.copy.fill, split(len(self.copy), cost)))

    def ascend(self) -> float:
        costs, workers = self.shard.costs, self.shard.workers
        if self.n_sweeps:
            self._revisit()
        self.n_sweeps += 1
        n_classes = max(CLASSES_PER_TASK, COEFFICIENTS_PER_TASK // costs.n_features)
        n_tasks = max(1, min(workers.n_threads, costs.n_outputs // n_classes))
        team, parts = workers.team(), self._in_parts(np.arange(len(self.copy)), costs.one_pass / 2)
        return sum(self.copy.sweep(order, team, n_tasks) for order in parts)

    @cached_property
    def _has_smooth_targets(self) -> bool:
        """Whether a usual class's share is near enough to being likely that its dual often is."""
        if (response := self.shard.response).loss != SHARES:
            return False
        return bool(np.median(response.shares(self.sample)) * self.true_stiffness > LIKELY / 4)

    @property
    def steady_round(self) -> int | None:
        return SOFT_STEADY_ROUND if self._has_smooth_targets else None

    def _revisit(self) -> None:
        """Visit every row's likely classes, and then those of the rows whose last gap matters."""
        places, gaps, enough = np.arange(len(self.rows)), np.empty(len(self.rows)), 0.0
        likely, share = SOFT_REVISITS if self._has_smooth_targets else (LIKELY, REVISITED_SHARE)
        for _ in range(MOST_REVISITS):
            cost = self.shard.costs.pruned_product() * len(places) / len(self.rows)
            for part in self._in_parts(places, cost):
                gaps[part] = self.copy.revisit(part, likely)
            if (mean := gaps.mean()) <= (enough := enough or share * mean):
                return
            places = np.flatnonzero(gaps > NEGLIGIBLE * mean)
