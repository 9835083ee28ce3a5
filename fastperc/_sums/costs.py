"""The shape of some rows, and what each sum over them costs, in rough nanoseconds on one core."""

from typing import NamedTuple

from .._runtime.dispatch import kernels


class Costs(NamedTuple):
    """Solvers choose their methods by these, never by a clock, so that a fit is repeatable."""

    n_rows: int
    n_features: int
    n_outputs: int
    n_entries: int
    is_sparse: bool
    one_pass: float
    one_round: float = 60e3  # asking for any sum, however few its rows

    def moments(self) -> float:
        """Estimate the cost of `Curvature.moments`."""
        return 2 * self.one_pass + 15 * self.n_features * self.n_outputs

    def gram_row(self, single: bool) -> float:
        """Estimate the cost of adding one row to every output's Gram matrix."""
        size = self.n_features + 1
        dense = size * (1 + (size + 48) * (0.011 if single else 0.022))
        return self.n_outputs * (25 + min(dense, 3 * (self.n_entries / self.n_rows + 2) ** 2))

    def gram_entries(self, n_grams: int) -> int:
        """Return the room that so many Gram matrices take."""
        size, stride = kernels.gram_shape(self.n_features)
        return n_grams * size * stride

    def grams(self, n_grams: int, budget: int, single: bool) -> float:
        """Estimate the cost of so many Gram matrices, from `budget` rows per output."""
        cost = min(budget, self.n_rows) * self.gram_row(single)
        if self.n_outputs > 1:
            pool = min(self.n_rows, 2 * self.n_outputs * budget)
            cost += pool * (self.one_pass / self.n_rows + 1.5 * n_grams)
        return cost + 2 * self.n_rows + 2 * self.gram_entries(n_grams)
