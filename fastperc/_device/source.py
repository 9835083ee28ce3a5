"""The source for a dense X on a device."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._data.devices import BLOCK_ENTRIES, DeviceMatrix, current, fetch
from .._runtime.parallel import Workers
from .._sums.curvature import Curvature
from .._sums.extents import EMPTY_RANGE, merge_ranges
from .._sums.response import Response
from .._sums.sampling import thin_response
from .._sums.shard import TYPICAL_ROWS, HessianPoint
from .._sums.source import RowSource
from .costs import DeviceCosts
from .curvature import DeviceCurvature
from .rows import DeviceRows


class OnDevice(RowSource):
    """Its passes are in float64, a block at a time, unless it was asked for float32."""

    def __init__(self, matrix: DeviceMatrix, response: Response) -> None:
        self.matrix, self.rows = matrix, DeviceRows(matrix, response)
        self.costs = DeviceCosts.of(matrix.n_rows, matrix.n_features, response.n_outputs)
        self.weighing, self._dtype = response.weighing, matrix.xp.float64

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray, Curvature]:
        blocks = self.rows.blocks(parameters, self._dtype)
        loss, total, gradient = self.rows.add_up(map(self.rows.loss_terms, blocks))
        return (
            float(loss),
            gradient,
            DeviceCurvature(self.rows, HessianPoint(parameters), float(total)),
        )

    @cached_property
    def typical_row(self) -> np.ndarray:
        xp, few = self.matrix.xp, self.response().spaced_rows(TYPICAL_ROWS)
        with current(self.matrix.X):
            ordered = xp.sort(xp.astype(self.array(few), xp.float64), axis=0)
            return fetch(ordered[len(few) // 2, :])

    @cached_property
    def largest_value(self) -> float:
        return self.matrix.largest_magnitude()

    @cached_property
    def class_ranges(self) -> np.ndarray:
        xp, response, width = self.matrix.xp, self.response(), self.costs.n_features
        places, labels, _ = response.outcomes(weighted := response.weighted_rows())
        rows, by_class = weighted[places], []
        for label in range(max(2, response.n_outputs)):
            own, parts = rows[labels == label], [np.full((2, width), EMPTY_RANGE)]
            for start in range(0, len(own), step := 1 + BLOCK_ENTRIES[0] // width):
                with current(self.matrix.X):
                    values = xp.astype(self.array(own[start : start + step]), xp.float64)
                    parts.append(fetch(xp.stack([xp.min(values, axis=0), xp.max(values, axis=0)])))
            by_class.append(merge_ranges(*parts))
        return np.stack(by_class, axis=1)

    def with_response(self, change: Callable[[Response], Response]) -> Self:
        return type(self)(self.matrix, change(self.response()))

    def restricted(self, columns: np.ndarray) -> Self:
        return type(self)(DeviceMatrix(self.matrix.take(columns, axis=1)), self.response())

    def thinned(self, step: int, least_variance: Any) -> Self:
        rows, response = thin_response(self.response(), step, np.ones(self.costs.n_rows, "f"))
        return type(self)(DeviceMatrix(self.array(rows)), response)

    def response(self) -> Response:
        return self.rows.response

    def with_rows(self, workers: Workers, **fields: Any) -> Self:
        return type(self)(self.matrix, replace(self.response(), **fields))

    def array(self, rows: np.ndarray | None = None) -> Any:
        return self.matrix.X if rows is None else self.matrix.take(rows)

    def pruning(self, in_float32: bool) -> Self:
        same = copy(self)
        same._dtype = self.matrix.xp.float32 if in_float32 else self.matrix.xp.float64
        return same
