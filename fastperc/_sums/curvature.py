"""The loss's Hessian at one point, in each form that a solver may ask for."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._runtime.dispatch import kernels
from .extents import magnitude_sums
from .grams import number_places, sum_grams, sum_pairs
from .pruned import Pruned
from .sampling import Sampling
from .shard import HessianPoint, Moments, Shard


class OutOfRangeError(ArithmeticError):
    """A sum is not finite: X holds NaN or infinity, or values whose squares overflow."""


class Curvature(ABC):
    """It holds its own point, so its answers never depend on what was evaluated since."""

    def __init__(self, point: HessianPoint, total: float, pruned: Pruned | None = None) -> None:
        self.point, self.pruned = point, pruned
        self.total = max(total, 1e-300)  # the sum over rows of their weighted curvature

    def damped(self, damping: float) -> Self:
        """Return that of odds raised by damping / weight / (1 + margin)**2, as by a barrier.

        The loss's own vanishes so fast that a Newton step is blind to rows that it would overturn.
        """
        if not damping:
            return self
        damped = copy(self)
        damped.point = HessianPoint(self.point.parameters, None, damping)
        return damped

    @abstractmethod
    def product(self, direction: np.ndarray, clipped: bool = False) -> tuple[np.ndarray, float]:
        """Return Hessian @ direction, and direction @ that; see the kernel `hessian_product`."""

    @abstractmethod
    def _column_sums(self, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the sums of h, h x and h x², where h is each output's weighted curvature."""

    @abstractmethod
    def class_blocks(self, sampling: Sampling) -> np.ndarray:
        """Estimate the upper triangle of each output's own block."""

    @abstractmethod
    def covariance(self, sampling: Sampling) -> np.ndarray:
        """Estimate the mean of [x - centre, 1] times its transpose, under the rows' curvature."""

    @abstractmethod
    def hessian(self, sampling: Sampling, chosen: np.ndarray) -> np.ndarray:
        """Estimate the upper triangle in the parameters of a mask, which has a row per output."""

    def _magnitude_sums(self) -> np.ndarray:
        """See `magnitude_sums`. Only a proof with unpenalised columns asks for this."""
        raise NotImplementedError

    @cached_property
    def magnitudes(self) -> np.ndarray:
        """The mean of each column's non-zero |x|, under the rows' curvature, as a column."""
        sizes, totals = self._magnitude_sums()
        return (sizes / np.maximum(totals, 1e-300))[:, None]

    def rough_moments(self, centre: np.ndarray | None) -> Moments:
        """Return about the same as `moments`, from what the pass kept of each row in float32."""
        moments = self.pruned and self.pruned.moments()
        if moments and np.isfinite(moments.scatters).all():
            return moments
        rough = copy(self)
        rough.point = self.point._replace(is_rough=True)
        return rough.moments(centre)

    def moments(self, centre: np.ndarray | None) -> Moments:
        """Return the diagonal, centred. Dense rows need a rough `centre` to keep their digits."""
        shift = np.zeros(len(self.point.parameters) - 1) if centre is None else centre
        totals, first, second = self._column_sums(shift)
        totals = np.maximum(totals, 1e-300)
        means = first / totals
        first *= means
        second -= np.minimum(first, (1 - 1e-14) * second, out=first)  # more than its error
        if not np.isfinite(second.max()):
            raise OutOfRangeError
        return Moments(totals, means if centre is None else means + centre[:, None], second)


class ShardCurvature(Curvature):
    """The sums of the kernels, over a source's shards."""

    def __init__(self, reduce: Callable, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.reduce = reduce

    def product(self, direction: np.ndarray, clipped: bool = False) -> tuple[np.ndarray, float]:
        return self.reduce(Shard.hessian_product, self.point, direction, clipped)

    def _column_sums(self, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.reduce(Shard.column_moments, self.point, centre)

    def _magnitude_sums(self) -> np.ndarray:
        return self.reduce(magnitude_sums, self.point)

    def class_blocks(self, sampling: Sampling) -> np.ndarray:
        size, stride = kernels.gram_shape(len(sampling.centre))
        grams = self.reduce(sum_grams, self.point, sampling, None)
        return grams.reshape(-1, size, stride)[:, :, :size]

    def covariance(self, sampling: Sampling) -> np.ndarray:
        size, stride = kernels.gram_shape(len(sampling.centre))
        gram = self.reduce(sum_grams, self.point, sampling._replace(is_pooled=True), None)
        gram = gram.reshape(size, stride)[:, :size]
        return gram / max(gram[-1, -1], 1e-300)

    def hessian(self, sampling: Sampling, chosen: np.ndarray) -> np.ndarray:
        if not chosen[:, :-1].any():  # the intercepts' Hessian needs no row of X
            whole = np.full((1, 1), self.total)
            if len(chosen) > 1:
                whole = -self.reduce(sum_pairs, self.point, sampling)
                np.fill_diagonal(whole, 0)
                np.fill_diagonal(whole, -whole.sum(axis=1))
            return np.triu(whole[np.ix_(chosen[:, -1], chosen[:, -1])])
        places = number_places(chosen)
        grams = self.reduce(sum_grams, self.point, sampling, places)
        return kernels.multinomial_hessian(grams, places)
