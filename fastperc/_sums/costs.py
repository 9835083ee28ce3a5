"""The shape of some rows, and what each sum over them costs, in rough nanoseconds on one core."""

import math
from typing import NamedTuple

from .._algebra.cholesky import cholesky_cost
from .._data.matrix import DenseMatrix
from .._runtime.dispatch import kernels

BASIS_BYTES = 2**28  # the most that a basis of the rows may take
ITERATION_COST = 300e3  # of the general solver's Python, with its preconditioner or its free set
RIVALS = 3  # classes in which a row has curvature to speak of, as measured on pixels
CHEAPEST_FLOAT32_PASS = 3e6  # below this, rounding the model for each task eats float32's gain


class Costs(NamedTuple):
    """Solvers choose their methods by these, never by a clock, so that a fit is repeatable."""

    n_rows: int
    n_features: int
    n_outputs: int
    n_entries: int
    is_sparse: bool
    one_pass: float
    one_round: float = 60e3  # asking for any sum, however few its rows

    def iteration(self) -> float:
        """Estimate the cost of a pass with its share of the vector work."""
        return self.one_pass + self.one_round + 8 * self.n_features * self.n_outputs

    def dense(self, width: int) -> "Costs":
        """Return the shape of these rows on so many dense columns."""
        n_entries, (read, each) = self.n_rows * width, DenseMatrix.entry_costs
        one_pass = n_entries * (read + each * self.n_outputs)
        return Costs(self.n_rows, width, self.n_outputs, n_entries, False, one_pass)

    def moments(self) -> float:
        """Estimate the cost of `Curvature.moments`."""
        return 2 * self.one_pass + 15 * self.n_features * self.n_outputs

    def narrowed(self, width: float) -> "Costs":
        """Return the shape of so many average columns, which are read from the whole of X."""
        n_entries = int(self.n_entries * width / self.n_features)
        return self._replace(n_features=math.ceil(width), n_entries=n_entries)

    def thinned(self, step: int) -> "Costs":
        """Return the shape of one row in `step`."""
        few = self.on_rows(self.n_rows // step)
        sums = 4 * self.n_features * self.n_outputs  # which are as large however few the rows
        return few._replace(one_pass=few.one_pass + sums)

    def on_rows(self, n_rows: int) -> "Costs":
        """Return the shape of so many average rows."""
        n_entries = self.n_entries * n_rows // self.n_rows
        one_pass = self.one_pass * n_rows / self.n_rows
        return self._replace(n_rows=n_rows, n_entries=n_entries, one_pass=one_pass)

    def rewards_float32(self) -> bool:
        """Say whether a pass is long enough to gain from it."""
        return self.one_pass > CHEAPEST_FLOAT32_PASS

    def in_float32(self) -> "Costs":
        """Return the same, with a pass's products at twice the speed, and the rest as slow."""
        return self._replace(one_pass=0.65 * self.one_pass)

    def gram_row(self, single: bool) -> float:
        """Estimate the cost of adding one row to one Gram matrix."""
        size = self.n_features + 1
        dense = size * (1 + (size + 48) * (0.011 if single else 0.022))
        return 25 + min(dense, 3 * (self.n_entries / self.n_rows + 2) ** 2) if size > 1 else 0

    def kept_rows(self, n_grams: int, budget: float) -> float:
        """Estimate how many rows so many Gram matrices take in all."""
        if budget < self.n_rows:
            return min(self.n_outputs * budget, RIVALS * self.n_rows)
        return max(self.n_outputs, n_grams / 2) * self.n_rows  # some pairs have no curvature

    def gram_entries(self, n_grams: int) -> int:
        """Return the room that so many Gram matrices take."""
        return n_grams * math.prod(kernels.gram_shape(self.n_features))

    def grams(self, n_grams: int, budget: int, single: bool) -> float:
        """Estimate the cost of so many Gram matrices, from `budget` rows per output."""
        cost = self.kept_rows(n_grams, budget) * self.gram_row(single)
        if self.n_outputs > 1:
            pool = min(self.n_rows, 2 * self.n_outputs * budget)
            cost += pool * (self.one_pass / self.n_rows + 1.5 * n_grams)
        return cost + 2 * self.n_rows + 2 * self.gram_entries(n_grams)

    def product(self) -> float:
        """Estimate the cost of `Curvature.product`, which makes three products to a pass's two."""
        return 1.5 * self.one_pass + self.one_round

    def pruned_product(self) -> float:
        """Estimate the cost of `Pruned.product`, in which about root K classes are likely."""
        per_entry = 0.1 + 0.08 * min(math.sqrt(self.n_outputs), 12)
        return self.n_entries * per_entry + 40 * self.n_rows + self.one_round

    def compiled_step(self, size: int) -> float:
        """Estimate the cost of one of `Source.newton`'s, on so many parameters."""
        return 2 * self.one_pass + size * (
            self.n_rows * (0.04 * size + 0.5 * self.n_outputs) + 0.05 * size**2
        )

    def absorbed_algebra(self, n_levels: int) -> float:
        """Estimate the cost of a Schur complement without so many levels, and of its spectrum."""
        n_kept = self.n_features - n_levels
        return n_kept**2 * (0.06 * self.n_features + 0.25 * n_kept)

    def sparse_product(self) -> float:
        """Estimate the cost of one step of its conjugate gradients on sparse rows."""
        return (1.5 * self.n_entries + 5 * self.n_features) * self.n_outputs

    def compiled_bytes(self) -> int:
        """Return the room that it takes, with no Hessian."""
        per_output = 72 * self.n_rows + 24 * self.n_features
        if not self.is_sparse:
            return 8 * self.n_entries + 2 * per_output * self.n_outputs
        return 36 * self.n_entries + (8 * self.n_entries + per_output) * self.n_outputs

    def gram_span(self) -> float:
        """Estimate the cost of `Source.row_span`, and of a fit's way back."""
        if 40 * (n_rows := self.n_rows) ** 2 > BASIS_BYTES:  # threads have their own copies
            return math.inf
        transposed = self._replace(n_rows=self.n_features, n_features=n_rows)
        products = self.n_features * transposed.gram_row(single=False) + 5 * self.one_pass
        return products + cholesky_cost(n_rows) + 8 * n_rows**2 + 8 * self.one_round
