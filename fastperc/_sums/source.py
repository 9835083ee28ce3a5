"""What an objective needs of its rows, wherever they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._algebra.basis import Basis
from .._algebra.vectors import Algebra
from .._data.matrix import DenseMatrix
from .._runtime.dispatch import kernels
from .costs import Costs
from .curvature import Curvature
from .duals import DUAL_BYTES, Duals
from .pruned import pruning_pass
from .response import Response, Weighing
from .sampling import thin
from .shard import Shard, Site


class Source(ABC):
    """Labelled rows in one or more shards, which give out only model-sized sums."""

    costs: Costs
    weighing: Weighing

    @abstractmethod
    def _reduce(self, function: Callable, *arguments: Any, merge: Callable | None = None) -> Any:
        """Call function(shard, *arguments) on every shard, and add up or merge the results."""

    @abstractmethod
    def _derive(self, function: Callable, *arguments: Any) -> Self:
        """Return the source whose shards are function(shard, *arguments)."""

    def _room_for_rows(self) -> np.ndarray | None:
        return None

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray, Curvature]:
        """Make one pass. The caller must not change `parameters` afterwards."""
        by_row = self._room_for_rows()
        loss, total, gradient = self._reduce(Shard.fused_loss, parameters, by_row)
        return loss, gradient, Curvature(self._reduce, Site(parameters, by_row), max(total, 1e-300))

    @cached_property
    def typical_row(self) -> np.ndarray:
        """The columns' medians, roughly."""
        return self._reduce(Shard.typical_row, merge=_middle)

    @cached_property
    def largest_value(self) -> float:
        """The largest |value| in X. It refuses NaN and infinity."""
        return self._reduce(Shard.largest_value, merge=lambda *parts: max(parts))

    def used_columns(self) -> np.ndarray:
        """Return the columns that have stored entries."""
        return np.flatnonzero(self._reduce(Shard.used_columns))

    def with_response(self, change: Callable[[Response], Response]) -> Self:
        """Share X, under other labels or weights."""
        return self._derive(Shard.with_response, change)

    def restricted(self, columns: np.ndarray) -> Self:
        """Copy some columns."""
        return self._derive(Shard.restricted, columns)

    def thinned(self, step: int, least_variance: float) -> Self:
        """Copy about one row in `step`, with weights that make them stand for all."""
        thinned = self._derive(thin, step, least_variance)
        thinned.typical_row = self.typical_row
        return thinned

    def row_span(self) -> tuple["Source", Basis] | None:
        """Return the rows in an orthonormal basis of their span, if they are in one place."""
        return None

    def pruning(self, is_rough: bool) -> "Source | None":
        """Return one whose passes, perhaps in float32, give `Pruned` curvature, if that can be."""
        return None

    def duals(self) -> Duals | None:
        """Return the state of dual ascent, if the rows are sparse and can be walked in turn."""
        return None


def _middle(*rows: np.ndarray | None) -> np.ndarray | None:
    known = [row for row in rows if row is not None]
    return np.sort(known, axis=0)[len(known) // 2] if known else None


class InMemory(Source):
    """One shard, in this process."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.costs, self.weighing = shard, shard.costs, shard.response.weighing

    def _reduce(self, function: Callable, *arguments: Any, merge: Callable | None = None) -> Any:
        return function(self.shard, *arguments)

    def _derive(self, function: Callable, *arguments: Any) -> Self:
        return InMemory(function(self.shard, *arguments))  # type: ignore[return-value]

    def _room_for_rows(self) -> np.ndarray:
        return np.empty(self.costs.n_rows, np.float32)

    def row_span(self) -> tuple[Source, Basis]:
        matrix, response, workers = self.shard.matrix, self.shard.response, self.shard.workers
        basis = Basis(Algebra(workers), matrix.dense_rows(response.weighted_rows()))
        return InMemory(
            Shard(DenseMatrix.of(basis.coordinates(matrix.view)), response, workers)
        ), basis

    def pruning(self, is_rough: bool) -> Source | None:
        if self.costs.is_sparse or not 1 < self.costs.n_outputs <= 2**kernels.CLASS_BITS:
            return None
        pruning = Pruning(self.shard)
        pruning.is_rough, pruning.typical_row = is_rough, self.typical_row
        pruning.costs = self.costs.in_float32() if is_rough else self.costs
        return pruning

    def duals(self) -> Duals | None:
        costs = self.costs
        is_small = costs.n_outputs == 1 or 4 * costs.n_rows * costs.n_outputs <= DUAL_BYTES
        return Duals(self.shard) if costs.is_sparse and is_small else None


class Pruning(InMemory):
    """See `Source.pruning`."""

    is_rough = False

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray, Curvature]:
        site = Site(parameters, by_row := self._room_for_rows())
        arguments = parameters, by_row, self.typical_row, self.is_rough
        loss, total, gradient, pruned = pruning_pass(self.shard, *arguments)
        return loss, gradient, Curvature(self._reduce, site, max(total, 1e-300), pruned)
