"""A second opinion on the fall that remains, as if every row were of an ordinary size.

One wild value can hold nearly all the curvature along its column. The fall then looks tiny, until
the coefficient has grown enough to flatten that row's loss.
"""

import numpy as np

from .objective import Objective, Point

DISCOUNT = 1000  # this estimate overstates the fall of correlated or heavy-tailed columns
WILD_DISCOUNT = 10  # ... but a column that is known to be wild gets less benefit of the doubt
MOST_TYPICAL_FEATURES = 5000  # a typical row of a wider sparse X would cost several passes
MOST_SUSPECTS = 64
STALE_GAP = 1e-8  # a slope under this share of the value, times the largest value, can be hidden
SAFE_MOVE = 0.05  # a row whose score moves by less keeps its curvature; a wild one's moves by 1


def centred_slopes(point: Point, centre: np.ndarray) -> np.ndarray:
    """Return the coefficients' gradient, were the columns less `centre`."""
    gradient = point.gradient
    return gradient[:-1] - centre[:, None] * gradient[-1] if centre.any() else gradient[:-1]


class OrdinaryFall:
    """Knows the columns' usual spreads. Those of rare columns are measured only on suspicion."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.discounts = np.full(objective.n_features, DISCOUNT, np.float32)
        if objective.is_sparse and objective.n_features > MOST_TYPICAL_FEATURES:
            self.centre = np.zeros(objective.n_features)
            self.variances = np.full(objective.n_features, np.inf)
        else:
            self.centre, spread = objective.typical_row
            self.variances = spread**2

    def __call__(self, point: Point, slopes: np.ndarray, step: np.ndarray, enough: float) -> float:
        """Estimate the fall from the coefficients' centred slopes, if it may exceed `enough`."""
        objective, pulls = self.objective, np.einsum("jk,jk->j", slopes, slopes)
        suspects = self._suspects(point, pulls, step, enough)
        if len(suspects):
            variances, is_wild = objective.usual_variances(suspects, self.centre[suspects])
            self.variances[suspects] = variances
            self.discounts[suspects[is_wild]] = WILD_DISCOUNT
        curvatures = point.curvature * self.variances + objective.ridge + 1e-300
        return float((pulls / curvatures / self.discounts).sum())

    def _suspects(
        self, point: Point, pulls: np.ndarray, step: np.ndarray, enough: float
    ) -> np.ndarray:
        """Return the unmeasured columns in which a wild value may be hiding enough of a fall."""
        ridge = self.objective.ridge  # it bounds the fall
        (columns,) = ((pulls > WILD_DISCOUNT * enough * ridge) & np.isinf(self.variances)).nonzero()
        if not len(columns):
            return columns
        largest, pulls = self.objective.largest_value, pulls[columns]
        # While the wild row has curvature, each step moves its score far. Afterwards, a stale
        # preconditioner hides a slope that is small beside the wild value.
        is_moving = abs(step[columns]).max(axis=1) * largest > SAFE_MOVE
        is_moving &= pulls > DISCOUNT * enough * ridge
        is_hidden = np.sqrt(pulls) < STALE_GAP * point.value * largest * bool(ridge)
        order = np.argsort(pulls)
        return columns[order][(is_moving | is_hidden)[order]][-MOST_SUSPECTS:]
