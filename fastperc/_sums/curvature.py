"""The cross-entropy's Hessian at one point, in each form that a solver may ask for."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .grams import assemble, sum_grams
from .low_rank import LowRank, heaviest_terms, merge_heaviest
from .sampling import Plan
from .shard import Shard


class OutOfRangeError(ArithmeticError):
    """A sum is not finite: X holds NaN or infinity, or values whose squares overflow."""


class Moments(NamedTuple):
    """Each output's total curvature, and the columns' means and scatters under it."""

    totals: np.ndarray
    means: np.ndarray
    scatters: np.ndarray


class Curvature(NamedTuple):
    """It holds its own point, so its answers never depend on what was evaluated since."""

    reduce: Callable  # that of its source
    parameters: np.ndarray
    by_row: np.ndarray | None  # None where the rows are elsewhere
    total: float  # the sum over rows of weight * p (1 - p)

    def product(self, direction: np.ndarray, clipped: bool = False) -> tuple[np.ndarray, float]:
        """Return Hessian @ direction, and direction @ that, by the kernel `hessian_product`."""
        return self.reduce(Shard.hessian_product, self.parameters, direction, clipped)

    def moments(self, centre: np.ndarray | None, left_out: LowRank | None = None) -> Moments:
        """Return the diagonal, centred. Dense rows need a rough `centre` to keep their digits."""
        shift = np.zeros(len(self.parameters) - 1) if centre is None else centre
        sums = totals, first, second = self.reduce(Shard.column_moments, self.parameters, shift)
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
        arguments = self.parameters, self.by_row, rank
        return LowRank(self.reduce(heaviest_terms, *arguments, merge=partial(merge_heaviest, rank)))

    def class_blocks(self, plan: Plan, ridge: float) -> np.ndarray:
        """Estimate the upper triangle of each output's own block."""
        grams = self.reduce(sum_grams, self.parameters, self.by_row, plan, False)
        _, size, stride = grams.shape
        grams.reshape(len(grams), -1)[:, : (size - 1) * (stride + 1) : stride + 1] += ridge
        return grams[:, :, :size]

    def hessian(
        self, plan: Plan, chosen: np.ndarray, ridge: float, coupling: float = 0
    ) -> np.ndarray:
        """Estimate the upper triangle in the parameters of a mask, which has a row per output."""
        grams = self.reduce(sum_grams, self.parameters, self.by_row, plan, True)
        return assemble(grams, chosen, ridge, coupling)
