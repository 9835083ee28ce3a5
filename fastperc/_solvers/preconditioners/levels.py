"""A preconditioner for tall, sparse rows of two classes, such as one-hot levels beside amounts."""

from typing import Any

import numpy as np

from ..._algebra.centring import solve_diagonal
from ..._algebra.cholesky import cholesky_cost
from ..._sums.costs import Costs
from ..objective import Point
from .base import Preconditioner
from .block import Block, Entries

HEAVY_COLUMNS = 512  # on the flights, half as many saved few passes, and twice as many no time
ROWS_PER_COLUMN = 80  # of the block's sample, since most of a column is zeros


class BlockAndDiagonal(Preconditioner):
    """The columns with most curvature are factored together, and the others only scaled."""

    name = "a block of the heaviest columns, and the diagonal"
    renewal = 4  # on the flights, a third block saved no steps, since it also sets L-BFGS back

    def __init__(self, point: Point, held: Any = None) -> None:
        objective, moments = point.objective, point.moments()
        self.algebra, self.means = objective.algebra, moments.means * objective.fit_intercept
        diagonal = point.diagonal(moments) + (objective.penalty.ridges + 1e-300)
        is_heavy, merits = np.zeros(diagonal.shape, bool), diagonal
        if held is not None:
            merits = diagonal * ~held
            self.means = np.where(held, objective.centre[:, None], self.means)
        n_light = max(0, len(merits) - HEAVY_COLUMNS)
        is_heavy[np.argpartition(merits[:, 0], n_light)[n_light:]] = True
        is_heavy &= merits > 0
        self.inverses = np.where(is_heavy, 0, 1 / diagonal)
        entries, budget = Entries(objective, is_heavy), ROWS_PER_COLUMN * HEAVY_COLUMNS
        self.block = Block(objective, point.curvature, entries, budget)
        self.solve_cost = 0.5 * entries.count**2

    @staticmethod
    def cost(costs: Costs) -> float:
        """Estimate the cost of building one, were most of the entries in the block."""
        heavy = costs._replace(n_features=HEAVY_COLUMNS)
        gram = heavy.grams(1, ROWS_PER_COLUMN * HEAVY_COLUMNS, single=False)
        return costs.moments() + gram + cholesky_cost(HEAVY_COLUMNS)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = np.empty_like(gradient)
        arrays = gradient, gradient[-1], self.means, self.inverses
        step[-1] = -solve_diagonal(self.algebra, step, *arrays)
        return step + self.block.solve(gradient)
