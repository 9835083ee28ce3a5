"""X with a column of ones, centred and scaled, in dense blocks: the ground of inference."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linprog

from .._runtime.parallel import cut
from .._sums.shard import TYPICAL_ROWS
from .._sums.source import InMemory

BLOCK_ENTRIES = 2**20
COLLINEAR = 1e-12  # an eigenvalue of the columns' correlations that is only rounding error
WRONG_SIDE = 1e-8  # a margin that is negative beyond the linear program's own tolerance
MOST_CUTS = 2000  # constraints added to it at a time


class Design:
    """The rows that have weight, in coordinates that are blind to the columns' units."""

    def __init__(self, source: InMemory, fit_intercept: bool) -> None:
        self.shard = shard = source.shard
        self.fit_intercept = fit_intercept
        self.rows, median = shard.response.weighted_rows(), source.typical_row
        # Each column's median non-zero deviation on a few rows, or else infinity.
        (columns, few), spread = shard.spaced_rows(TYPICAL_ROWS), np.zeros(len(median))
        deviations = np.sort(abs(few - median[columns]), axis=0)
        middles = (np.count_nonzero(deviations == 0, axis=0) + len(few) - 1) // 2
        spread[columns] = np.take_along_axis(deviations, middles[None], 0)[0]
        spread[spread == 0] = np.inf
        self.centre = median * fit_intercept
        self.scales = np.ones(shard.costs.n_features + fit_intercept)
        largest = np.max([abs(block).max(axis=0) for _, block in self.blocks()], axis=0)
        # One wild value must not make its column's other values look like zeros.
        typical = np.append([1.0] * fit_intercept, np.hypot(median - self.centre, spread))
        self.scales = np.where(largest > 0, np.minimum(typical, largest), 1)

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield row numbers and their values."""
        count = len(self.rows)
        for start, stop in cut(count, 1 + count * len(self.scales) // BLOCK_ENTRIES):
            rows = self.rows[start:stop]
            values = self.shard.matrix.dense_rows(rows) - self.centre
            if self.fit_intercept:
                values = np.column_stack([np.ones(len(rows)), values])
            yield rows, values / self.scales

    def _levelled_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield labels, and rows cut down to one size: rank and separation are blind to that."""
        for rows, block in self.blocks():
            sizes = abs(block).max(axis=1, keepdims=True)
            yield self.shard.response.targets[rows], block / np.where(sizes > 0, sizes, 1)

    def to_terms(self) -> np.ndarray:
        """Return the matrix that turns coefficients in these coordinates into the user's."""
        change = np.eye(len(self.scales))
        if self.fit_intercept:
            change[0, 1:] = -self.centre
        return change / self.scales

    def independent_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a basis in which the rows are uncorrelated, and which terms they determine."""
        gram = np.sum([block.T @ block for _, block in self._levelled_blocks()], axis=0) / len(
            self.rows
        )
        spreads = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
        sizes, directions = np.linalg.eigh(gram / np.outer(spreads, spreads))
        real = sizes > COLLINEAR * max(1, sizes[-1])
        terms = self.to_terms() / spreads
        terms /= abs(terms).max(axis=1, keepdims=True)
        determined = np.linalg.norm(terms @ directions[:, ~real], axis=1) < 1e-7
        return directions[:, real] / np.sqrt(sizes[real]) / spreads[:, None], determined

    def is_separated(self) -> bool:
        """Say whether some direction helps a row and harms none, so that no optimum exists.

        That is a linear program (Konis, 2007). Its constraints join as they are broken.
        """
        n_classes = max(2, self.shard.costs.n_outputs)
        blocks = self._levelled_blocks
        identity = np.eye(n_classes)[:, 1:]
        gain = np.sum([(n_classes * identity[y] - 1).T @ block for y, block in blocks()], axis=0)
        cuts = np.empty((0, gain.size))
        while True:
            result = linprog(
                -gain.ravel(), cuts, np.zeros(len(cuts)), bounds=(-1, 1),
                options={"primal_feasibility_tolerance": WRONG_SIDE / 10},
            )  # fmt: skip
            if result.status or -result.fun < 100 * WRONG_SIDE:
                return bool(result.status)
            direction, n_cuts = identity @ result.x.reshape(gain.shape), len(cuts)
            for y, block in blocks():
                scores = block @ direction.T
                rivals = scores.argmax(axis=1)
                harms = scores.max(axis=1) - scores[np.arange(len(y)), y]
                worst = np.argsort(-harms)[: min(MOST_CUTS, 5 * gain.size)]
                worst = worst[harms[worst] > WRONG_SIDE]
                along = identity[rivals[worst]] - identity[y[worst]]
                added = along[:, :, None] * block[worst, None, :]
                cuts = np.vstack([cuts, added.reshape(-1, gain.size)])
            if len(cuts) == n_cuts:
                return True
