"""What an objective needs of its rows, wherever they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import attrgetter, methodcaller
from typing import Any, Self, TypeAlias

import numpy as np

from .._data.matrix import Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from .costs import Costs
from .curvature import Curvature, ShardCurvature
from .duals import DenseDuals, Duals, SparseDuals
from .extents import class_ranges, merge_ranges
from .gram_basis import GramBasis, gram_basis
from .pruned import Pruned
from .response import LABELS, Response, Weighing
from .sampling import thin
from .shard import DualPoint, HessianPoint, Moments, Shard

Newton: TypeAlias = kernels.SingleFit
# What duals may take, with any dense copy of X: so many times X's bytes, or else so many in all.
DUAL_COPIES, DENSE_DUAL_BYTES, SPARSE_DUAL_BYTES = 3, 2**25, 2**27


class Source(ABC):
    """Labelled rows, which give a solver only model-sized sums."""

    costs: Costs
    weighing: Weighing

    @abstractmethod
    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray, Curvature]:
        """Make one pass. The caller must not change `parameters` afterwards."""

    @cached_property
    @abstractmethod
    def typical_row(self) -> np.ndarray:
        """The columns' medians, roughly."""

    @property
    def dense_centre(self) -> np.ndarray:
        """The same, with zeros for a table's levels, which a pass reads as codes."""
        return self.typical_row

    @property
    def moments_centre(self) -> np.ndarray | None:
        """The row about which to take moments. Sparse rows have none, and so stay sparse."""
        return None if self.costs.is_sparse else self.dense_centre

    @cached_property
    @abstractmethod
    def largest_value(self) -> float:
        """The largest |value| in X. It refuses NaN and infinity."""

    @cached_property
    def class_ranges(self) -> np.ndarray:
        """The lowest values above the highest, by class and column, in the rows with weight."""
        raise NotImplementedError

    def with_response(self, change: Callable[[Response], Response]) -> Self:
        """Share X, under labels or weights that each row's own determine. A proof asks for this."""
        raise NotImplementedError

    def restricted(self, columns: np.ndarray) -> Self:
        """Copy some columns. Only an L1 penalty asks for this."""
        raise NotImplementedError

    def moments(self, parameters: np.ndarray, centre: np.ndarray | None) -> Moments:
        """Return the Hessian's diagonal at a point that has not been evaluated."""
        return self.evaluate(parameters)[2].moments(centre)

    def pooled(self, owners: np.ndarray) -> Self:
        """Give each level of a table to the term that owns it. Only an order asks for this."""
        raise NotImplementedError

    def thinned(self, step: int, least_variance: Any) -> Self:
        """Copy about one row in `step`, weighted to stand for all: for a cold start or a proof."""
        raise NotImplementedError

    def row_span(self, scales: np.ndarray) -> tuple["Source", GramBasis] | None:
        """Return the rows in a basis of their span, if they are in one place."""
        return None

    def pruning(self, in_float32: bool) -> "Source | None":
        """Return one whose passes may be in float32, and keep what `pruned_product` prices."""
        return None

    def newton(
        self, penalty: kernels.PenaltyTable, fit_intercept: bool, *goals: float
    ) -> Newton | None:
        """Return a whole fit by compiled Newton steps, if the rows are in one place."""
        return None

    def path(
        self, is_large: bool, penalty: kernels.PenaltyTable, fit_intercept: bool, *goals: float
    ) -> kernels.Path | None:
        """Return the same, for many strengths of the penalty."""
        return None

    def duals(self, fit_intercept: bool) -> Duals | None:
        """Return the state of dual ascent, if the rows are in one place and it would fit."""
        return None

    def evaluate_beside(
        self, parameters: np.ndarray, dual_point: DualPoint | None
    ) -> tuple[float, np.ndarray, Curvature]:
        """As `evaluate`, but the gradient is that of a point which its `duals` gave."""
        raise NotImplementedError


class RowSource(Source):
    """A source whose rows are at hand, for the splits and scores of a cross-validation."""

    @abstractmethod
    def response(self) -> Response:
        """Return every row's label and weight."""

    @abstractmethod
    def with_rows(self, workers: Workers, **fields: Any) -> Self:
        """Share X, with some fields of the response replaced. One per row has all the rows."""

    @abstractmethod
    def array(self, rows: np.ndarray | None = None) -> Any:
        """Return X, or some of its rows, as an array that stays where X is."""

    def used_columns(self) -> np.ndarray:
        """Return the columns that have stored entries."""
        return np.arange(self.costs.n_features)


class Sharded(RowSource):
    """Rows in one or more shards, which the kernels read."""

    @abstractmethod
    def reduce(self, function: Callable, *arguments: Any, merge: Callable | None = None) -> Any:
        """Call function(shard, *arguments) on every shard, and add up or merge the results."""

    @abstractmethod
    def _derive(self, function: Callable, *arguments: Any) -> Self:
        """Return the source whose shards are function(shard, *arguments)."""

    def _new_row_curvature(self) -> np.ndarray | None:
        return None

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray, Curvature]:
        return self.evaluate_beside(parameters, None)

    def evaluate_beside(
        self, parameters: np.ndarray, dual_point: DualPoint | None
    ) -> tuple[float, np.ndarray, Curvature]:
        point = HessianPoint(parameters, by_row := self._new_row_curvature())
        options = 0, None, None, dual_point
        loss, total, gradient = self.reduce(Shard.fused_loss, parameters, by_row, *options)
        return loss, gradient, ShardCurvature(self.reduce, point, total)

    def moments(self, parameters: np.ndarray, centre: np.ndarray | None) -> Moments:
        return ShardCurvature(self.reduce, HessianPoint(parameters), np.nan).moments(centre)

    @cached_property
    def _centres(self) -> np.ndarray:
        return self.reduce(Shard.centres, merge=middle)

    @cached_property
    def typical_row(self) -> np.ndarray:
        return self._centres[0]

    @property
    def dense_centre(self) -> np.ndarray:
        return self._centres[1]

    @cached_property
    def largest_value(self) -> float:
        return self.reduce(Shard.largest_value, merge=lambda *parts: max(parts))

    @cached_property
    def class_ranges(self) -> np.ndarray:
        return self.reduce(class_ranges, merge=merge_ranges)

    def used_columns(self) -> np.ndarray:
        return np.flatnonzero(self.reduce(Shard.used_columns))

    def with_response(self, change: Callable[[Response], Response]) -> Self:
        return self._derive(Shard.with_response, change)

    def with_matrix(self, change: Callable[[Matrix], Matrix]) -> Self:
        """Return the same rows on other columns."""
        return self._derive(Shard.with_matrix, change)

    def restricted(self, columns: np.ndarray) -> Self:
        return self.with_matrix(methodcaller("take_columns", columns))

    def pooled(self, owners: np.ndarray) -> Self:
        return self.with_matrix(methodcaller("pooled", owners))

    def thinned(self, step: int, least_variance: Any) -> Self:
        thinned = self._derive(thin, step, least_variance)
        thinned._centres = self._centres
        return thinned

    def response(self) -> Response:
        return self.reduce(attrgetter("response"), merge=Response.followed_by)


def middle(*rows: np.ndarray | None) -> np.ndarray | None:
    """Merge the shards' medians, of which those with no weight have none."""
    known = [row for row in rows if row is not None]
    return np.sort(known, axis=0)[len(known) // 2] if known else None


class InMemory(Sharded):
    """One shard, in this process."""

    _in_span: tuple[Source, GramBasis] | None = None

    def __init__(self, shard: Shard) -> None:
        self.shard, self.costs, self.weighing = shard, shard.costs, shard.response.weighing

    def reduce(self, function: Callable, *arguments: Any, merge: Callable | None = None) -> Any:
        return function(self.shard, *arguments)

    def _derive(self, function: Callable, *arguments: Any) -> Self:
        return InMemory(function(self.shard, *arguments))  # type: ignore[return-value]

    def _new_row_curvature(self) -> np.ndarray:
        return np.empty(self.costs.n_rows, np.float32)

    def with_rows(self, workers: Workers, **fields: Any) -> Self:
        return type(self)(Shard(self.shard.matrix, replace(self.shard.response, **fields), workers))

    def array(self, rows: np.ndarray | None = None) -> Any:
        return self.shard.matrix.array(rows)

    def row_span(self, scales: np.ndarray) -> tuple[Source, GramBasis] | None:
        matrix, response, workers = self.shard.matrix, self.shard.response, self.shard.workers
        if (gram := gram_basis(matrix, scales, workers)).matrix is None:
            return None
        if self._in_span is None or self._in_span[1] is not gram:  # a path keeps its caches
            self._in_span = InMemory(Shard(gram.matrix, response, workers)), gram
        return self._in_span

    def pruning(self, in_float32: bool) -> Source | None:
        if self.costs.is_sparse or not 1 < self.costs.n_outputs <= 2**kernels.CLASS_BITS:
            return None
        pruning = Pruning(self.shard)
        pruning.in_float32, pruning._centres = in_float32, self._centres
        pruning.costs = self.costs.in_float32() if in_float32 else self.costs
        return pruning

    def newton(
        self, penalty: kernels.PenaltyTable, fit_intercept: bool, *goals: float
    ) -> Newton | None:
        return kernels.SingleFit(*self._compiled_problem(penalty, fit_intercept), *goals)

    def path(
        self, is_large: bool, penalty: kernels.PenaltyTable, fit_intercept: bool, *goals: float
    ) -> kernels.Path | None:
        if is_large and self.shard.matrix.is_mapped:  # it would be copied into memory
            return None
        return kernels.Path(*self._compiled_problem(penalty, fit_intercept), *goals)

    def _compiled_problem(self, penalty: kernels.PenaltyTable, fit_intercept: bool) -> tuple:
        own, X = self.shard.response, self.shard.transpose(fit_intercept)
        response = own.loss, own.targets, own.weights, own.offsets
        return X, response, own.n_outputs, penalty, fit_intercept, self.shard.workers.team()

    def duals(self, fit_intercept: bool) -> Duals | None:
        costs, matrix = self.costs, self.shard.matrix
        n_bytes, room = 4 * costs.n_rows * costs.n_outputs, DUAL_COPIES * matrix.n_bytes
        if matrix.is_mapped or not self.weighing.has_classes:
            return None
        if costs.is_sparse:
            fits = n_bytes <= max(room, SPARSE_DUAL_BYTES)
            return SparseDuals(self.shard, fit_intercept) if fits else None
        fits = n_bytes + 4 * costs.n_rows * costs.n_features <= max(room, DENSE_DUAL_BYTES)
        is_suited = costs.n_outputs > 1 and self.weighing.loss != LABELS
        return DenseDuals(self.shard, fit_intercept) if fits and is_suited else None


class Pruning(InMemory):
    """See `Source.pruning`."""

    in_float32 = False

    def evaluate_beside(
        self, parameters: np.ndarray, dual_point: DualPoint | None
    ) -> tuple[float, np.ndarray, Curvature]:
        point = HessianPoint(parameters, by_row := self._new_row_curvature())
        shape = len(by_row), min(self.costs.n_outputs, kernels.MOST_LIKELY)
        pruned = Pruned(
            self.shard, np.empty(shape, np.uint32), self.dense_centre.astype(np.float32)
        )
        centre = pruned.centre if self.in_float32 else None
        options = 0, centre, pruned.likely, dual_point
        loss, total, gradient = self.shard.fused_loss(parameters, by_row, *options)
        return loss, gradient, ShardCurvature(self.reduce, point, total, pruned)
