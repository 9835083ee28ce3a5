"""The cross-entropy's Hessian at one point, in each form that a solver may ask for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .grams import number_places, sum_grams, sum_pairs
from .low_rank import LowRank, heaviest_terms, merge_heaviest
from .pruned import Pruned
from .sampling import Plan
from .shard import Moments, Shard, Site


class OutOfRangeError(ArithmeticError):
    """A sum is not finite: X holds NaN or infinity, or values whose squares overflow."""


class Curvature(NamedTuple):
    """It holds its own point, so its answers never depend on what was evaluated since."""

    reduce: Callable  # that of its source
    site: Site
    total: float  # the sum over rows of weight * p (1 - p)
    pruned: Pruned | None = None  # if the pass was asked for it

    def damped(self, damping: float) -> "Curvature":
        """Return that of odds raised by damping / weight / (1 + margin)**2, as by a barrier.

        The loss's own vanishes so fast that a Newton step is blind to rows that it would overturn.
        """
        return self._replace(site=Site(self.site.parameters, None, damping)) if damping else self

    def product(self, direction: np.ndarray, clipped: bool = False) -> tuple[np.ndarray, float]:
        """Return Hessian @ direction, and direction @ that, by the kernel `hessian_product`."""
        return self.reduce(Shard.hessian_product, self.site, direction, clipped)

    def moments(self, centre: np.ndarray | None, left_out: LowRank | None = None) -> Moments:
        """Return the diagonal, centred. Dense rows need a rough `centre` to keep their digits."""
        shift = np.zeros(len(self.site.parameters) - 1) if centre is None else centre
        sums = totals, first, second = self.reduce(Shard.column_moments, self.site, shift)
        for whole, part in zip(sums, left_out.moments() if left_out else (), strict=False):
            whole -= (1 - 1e-6) * part  # what stays outweighs the subtraction's rounding error
        totals = np.maximum(totals, 1e-300)
        means = first / totals
        first *= means
        second -= np.minimum(first, (1 - 1e-14) * second, out=first)  # likewise
        if not np.isfinite(second.max()):
            raise OutOfRangeError
        return Moments(totals, means if centre is None else means + centre[:, None], second)

    def low_rank(self, rank: int) -> LowRank:
        """Return the terms of the sparse rows that have most curvature."""
        arguments = self.site, rank
        return LowRank(self.reduce(heaviest_terms, *arguments, merge=partial(merge_heaviest, rank)))

    def class_blocks(self, plan: Plan, ridge: float) -> np.ndarray:
        """Estimate the upper triangle of each output's own block."""
        size, stride = kernels.gram_shape(len(plan.centre))
        grams = self.reduce(sum_grams, self.site, plan, None).reshape(-1, size * stride)
        grams[:, : (size - 1) * (stride + 1) : stride + 1] += ridge
        return grams.reshape(-1, size, stride)[:, :, :size]

    def covariance(self, plan: Plan) -> np.ndarray:
        """Estimate the mean of [x - centre, 1] times its transpose, under the rows' curvature."""
        size, stride = kernels.gram_shape(len(plan.centre))
        gram = self.reduce(sum_grams, self.site, plan._replace(is_pooled=True), None)
        gram = gram.reshape(size, stride)[:, :size]
        return gram / max(gram[-1, -1], 1e-300)

    def hessian(
        self, plan: Plan, chosen: np.ndarray, ridge: float, coupling: float = 0
    ) -> np.ndarray:
        """Estimate the upper triangle in the parameters of a mask, which has a row per output."""
        if not chosen[:, :-1].any():  # the intercepts' Hessian needs no row of X
            whole = np.full((1, 1), self.total)
            if len(chosen) > 1:
                whole = -self.reduce(sum_pairs, self.site, plan)
                np.fill_diagonal(whole, 0)
                np.fill_diagonal(whole, -whole.sum(axis=1))
            return np.triu(whole[np.ix_(chosen[:, -1], chosen[:, -1])])
        places = number_places(chosen)
        grams = self.reduce(sum_grams, self.site, plan, places)
        return kernels.multinomial_hessian(grams, places, ridge, coupling)
