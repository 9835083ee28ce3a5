"""A batch of rows, and a quadratic that stands for all the earlier ones."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .curvature import Curvature
from .quadratics import Diagonal, Full
from .sampling import Sampling
from .source import Source


class Past(NamedTuple):
    """The loss of the earlier rows, to second order about some parameters."""

    parameters: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: Diagonal | Full


class WithPast(Source):
    """It has none of a source's optional abilities, and no rows to give to a cross-validation."""

    def __init__(self, batch: Source, past: Past, past_weight: float) -> None:
        self.batch, self.past, self.costs = batch, past, batch.costs
        totals = batch.weighing.totals
        self.weighing = batch.weighing._replace(totals=totals + past_weight / len(totals))

    def evaluate(self, parameters: np.ndarray) -> tuple[float, np.ndarray, Curvature]:
        (loss, gradient, curvature), past = self.batch.evaluate(parameters), self.past
        of_past = past.hessian.product(move := parameters - past.parameters)
        loss += past.value + float(np.einsum("jk,jk->", move, past.gradient + of_past / 2))
        return loss, gradient + past.gradient + of_past, _Sum(curvature, past.hessian)

    @cached_property
    def typical_row(self) -> np.ndarray:
        return self.batch.typical_row

    @cached_property
    def largest_value(self) -> float:
        return self.batch.largest_value


class _Sum(Curvature):
    def __init__(self, batch: Curvature, past: Diagonal | Full) -> None:
        super().__init__(batch.point, batch.total + past.total)
        self.batch, self.past = batch, past

    def damped(self, damping: float) -> Self:
        return type(self)(self.batch.damped(damping), self.past)

    def product(self, direction: np.ndarray, clipped: bool = False) -> tuple[np.ndarray, float]:
        (product, size), of_past = self.batch.product(direction), self.past.product(direction)
        return product + of_past, size + float(np.einsum("jk,jk->", direction, of_past))

    def _column_sums(self, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        totals, means, scatters = self.past.moments()
        first = totals * (means := means - centre[:, None])
        pairs = self.batch._column_sums(centre), (totals, first, scatters + first * means)
        return tuple(map(np.add, *pairs))

    def class_blocks(self, sampling: Sampling) -> np.ndarray:
        blocks = self.batch.class_blocks(sampling)
        columns = np.arange(len(sampling.centre) + 1)
        for output, block in enumerate(blocks):
            block += self.past.entries(sampling.centre, np.full(len(columns), output), columns)
        return blocks

    def covariance(self, sampling: Sampling) -> np.ndarray:
        return self.batch.covariance(sampling)

    def hessian(self, sampling: Sampling, chosen: np.ndarray) -> np.ndarray:
        upper = self.batch.hessian(sampling, chosen)
        upper += np.triu(self.past.entries(sampling.centre, *chosen.nonzero()))
        return upper
