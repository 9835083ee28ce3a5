"""What each sum costs on a GPU, in nanoseconds. The rates are guesses for an H100, not timings."""

import math
from typing import Self

from .._sums.costs import Costs

PRODUCTS = 20e3  # multiply-adds in a nanosecond
NUMBERS = 600  # float32 values read or written in a nanosecond
TRANSFER = 2  # for a number to come back, and be read on the host
CALLS = 300e3  # for the thirty or so calls on a block of rows
SWEEPS = 15  # over the scores, in a pass


class DeviceCosts(Costs):
    """Products are cheap beside the host's algebra, and no sum is free."""

    @classmethod
    def of(cls, n_rows: int, n_features: int, n_outputs: int) -> Self:
        """Estimate the cost of a pass."""
        n_entries = n_rows * n_features
        numbers = 2 * n_entries + SWEEPS * n_rows * n_outputs
        one_pass = 2 * n_entries * n_outputs / PRODUCTS + numbers / NUMBERS
        one_pass += 2 * TRANSFER * n_features * n_outputs + CALLS
        return cls(n_rows, n_features, n_outputs, n_entries, False, one_pass, CALLS)

    def thinned(self, step: int) -> Self:
        return self.of(self.n_rows // step, self.n_features, self.n_outputs)

    def rewards_float32(self) -> bool:
        return self.n_outputs > 1

    def moments(self) -> float:
        return 3 * self.one_pass

    def gram_row(self, single: bool) -> float:
        size = self.n_features + 1
        return size * (size / PRODUCTS + (6 if single else 12) / NUMBERS)

    def grams(self, n_grams: int, budget: int, single: bool) -> float:
        n_rows = min(budget, self.n_rows) if n_grams == self.n_outputs else 2 * self.n_rows
        sums = n_grams * n_rows * self.gram_row(single)
        return 2 * self.one_pass + sums + TRANSFER * self.gram_entries(n_grams)

    def pruned_product(self) -> float:
        return math.inf
