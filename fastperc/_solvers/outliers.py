"""A second opinion on the fall that remains, as if every row were of an ordinary size.

One wild value can hold nearly all the curvature along its column. The fall then looks tiny, until
the coefficient has grown enough to flatten that row's loss.
"""

import numpy as np

from .._sums.shard import LOWEST_EXPONENT
from .objective import Objective
from .stepper import Proposal

DISCOUNT = 1000  # this estimate overstates the fall of correlated or heavy-tailed columns
WILD_DISCOUNT = 10  # ... but a column that is known to be wild gets less benefit of the doubt
MOST_TYPICAL_FEATURES = 5000  # a typical row of a wider sparse X would cost several passes
MOST_SUSPECTS = 64
STALE_GAP = 1e-8  # a slope under this share of the value, times the largest value, can be hidden
SAFE_MOVE = 0.05  # a row whose score moves by less keeps its curvature; a wild one's moves by 1
WILD_DOUBLINGS = 12  # above a column's median deviation


class RobustEstimate:
    """Knows the columns' usual spreads. Those of rare columns are measured only on suspicion."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.discounts = np.full(objective.costs.n_features, DISCOUNT, np.float32)
        if objective.costs.is_sparse and objective.costs.n_features > MOST_TYPICAL_FEATURES:
            self.centre = np.zeros(objective.costs.n_features)
            self.variances = np.full(objective.costs.n_features, np.inf)
        else:
            self.centre, (median, spread) = objective.centre, objective.source.typical_row
            self.variances = spread**2 + (median - self.centre) ** 2

    def __call__(self, proposal: Proposal, enough: float) -> float:
        """Estimate the fall from the coefficients' centred slopes, if it may exceed `enough`."""
        objective, point = self.objective, proposal.start
        parameters, gradient = map(point.objective.expand, (point.parameters, point.gradient))
        slopes = gradient[:-1]
        if self.centre.any():
            slopes = slopes - self.centre[:, None] * gradient[-1]
        slopes = objective.penalty.least_subgradient(parameters[:-1], slopes)
        squares = np.einsum("jk,jk->j", slopes, slopes)
        suspects = self._suspects(proposal, squares, enough)
        if len(suspects):
            variances, is_wild = self.usual_variances(suspects, self.centre[suspects])
            self.variances[suspects] = variances
            self.discounts[suspects[is_wild]] = WILD_DISCOUNT
        curvatures = point.curvature.total * self.variances + objective.penalty.l2 + 1e-300
        return float((squares / curvatures / self.discounts).sum())

    def usual_variances(
        self, columns: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return some columns' mean squared deviations, were each non-zero one the median.

        Also say which columns hold a wild value.
        """
        below = self.objective.source.deviation_histogram(columns, centre).cumsum(axis=1)
        totals = below[:, -1]
        middle, top = ((below < share * totals[:, None]).sum(axis=1) for share in (0.5, 1))
        variances = (
            totals / self.objective.total_weight * np.ldexp(1.0, LOWEST_EXPONENT + middle) ** 2
        )
        return np.minimum(variances, 1e300), top - middle >= WILD_DOUBLINGS

    def _suspects(self, proposal: Proposal, squares: np.ndarray, enough: float) -> np.ndarray:
        """Return the unmeasured columns in which a wild value may be hiding enough of a fall."""
        ridge = self.objective.penalty.l2  # it bounds the fall
        (columns,) = (
            (squares > WILD_DISCOUNT * enough * ridge) & np.isinf(self.variances)
        ).nonzero()
        if not len(columns):
            return columns
        point = proposal.start
        step = point.objective.expand(proposal.at(1.0) - point.parameters)
        largest, squares = self.objective.source.largest_value, squares[columns]
        # While the wild row has curvature, each step moves its score far. Afterwards, a stale
        # preconditioner hides a slope that is small beside the wild value.
        is_moving = abs(step[columns]).max(axis=1) * largest > SAFE_MOVE
        is_moving &= squares > DISCOUNT * enough * ridge
        is_hidden = np.sqrt(squares) < STALE_GAP * point.value * largest * bool(ridge)
        order = np.argsort(squares)
        return columns[order][(is_moving | is_hidden)[order]][-MOST_SUSPECTS:]
