"""A second opinion on the fall that remains, as if every row were of an ordinary size.

One wild value can hold nearly all the curvature along its column. The fall then looks tiny, until
the coefficient has grown enough to flatten that row's loss.
"""

import numpy as np

from .._objective import Objective, Point

DISCOUNT = 1000  # this estimate overstates the fall of correlated or heavy-tailed columns
MOST_TYPICAL_FEATURES = 5000  # a typical row of a wider sparse X would cost several passes
MOST_SUSPECTS = 64
SAFE_MOVE = 0.05  # a row whose score moves by less keeps its curvature; a wild one's moves by 1


def centred_slopes(point: Point, centre: np.ndarray) -> np.ndarray:
    """Return the coefficients' gradient, were the columns less `centre`."""
    gradient = point.gradient
    return gradient[:-1] - centre[:, None] * gradient[-1] if centre.any() else gradient[:-1]


class OrdinaryFall:
    """Knows the columns' usual spreads. Those of rare columns are measured only on suspicion."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        if objective.is_sparse and objective.n_features > MOST_TYPICAL_FEATURES:
            self.centre = np.zeros(objective.n_features)
            self.variances = np.full(objective.n_features, np.inf)
        else:
            self.centre, spread = objective.typical_row
            self.variances = spread**2

    def __call__(self, point: Point, slopes: np.ndarray, step: np.ndarray, enough: float) -> float:
        """Estimate the fall from the coefficients' centred slopes, if it may exceed `enough`."""
        objective, pulls = self.objective, np.einsum("jk,jk->j", slopes, slopes) / DISCOUNT
        # The ridge bounds the fall, and the next step says whether any row's curvature can change.
        (suspects,) = ((pulls > enough * objective.ridge) & np.isinf(self.variances)).nonzero()
        if len(suspects):
            moves = abs(step[suspects]).max(axis=1) * objective.largest_value
            suspects = suspects[moves > SAFE_MOVE]
        if len(suspects):
            suspects = suspects[np.argsort(pulls[suspects])[-MOST_SUSPECTS:]]
            self.variances[suspects] = objective.usual_variances(suspects, self.centre[suspects])
        return float((pulls / (point.curvature * self.variances + objective.ridge + 1e-300)).sum())
