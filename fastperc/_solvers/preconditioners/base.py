"""What L-BFGS asks of a preconditioner."""

from abc import ABC, abstractmethod

import numpy as np

from ..._sums.costs import Costs

ROWS_PER_FEATURE = 8  # with fewer, a sampled Gram matrix is mostly noise


def usual_rows(costs: Costs) -> int:
    """Return how many a Gram matrix samples, until some sample misleads."""
    return ROWS_PER_FEATURE * (costs.n_features + 1)


class Preconditioner(ABC):
    """An estimate of the Hessian at one point, ready to be solved with."""

    name: str
    scale = 1.0  # what its steps should be multiplied by, before anything is known
    solve_cost = 0.0  # where that rivals a pass
    renewal = 1  # times its price, that a newer one must save
    is_complete = False  # it estimates every entry of the Hessian

    @abstractmethod
    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """Return the inverse times `gradient`, in a new array."""
