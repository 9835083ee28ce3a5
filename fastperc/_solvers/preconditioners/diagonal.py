"""The cheapest preconditioner, which keeps a sparse X sparse."""

from typing import Any

import numpy as np

from ..._algebra.centring import SOFTENED_RANGE, solve_diagonal
from ..._sums.shard import Moments
from ..objective import Point
from .base import Preconditioner


class CentredDiagonal(Preconditioner):
    """The Hessian's diagonal, after centring each column on its curvature-weighted mean."""

    name = "the centred diagonal"

    def __init__(
        self,
        point: Point,
        held: Any = None,
        moments: Moments | None = None,
    ) -> None:
        self.objective = objective = point.objective
        ridge = objective.penalty.l2
        self.scale = 1 - 1 / objective.costs.n_outputs or 1.0
        self.totals, self.means, diagonal = moments or point.moments()
        diagonal = diagonal.copy() if moments else diagonal
        # A column that vanishes wherever there is curvature has no gradient either.
        diagonal += objective.penalty.ridges + 1e-300
        if held is not None:  # so that they have no say in the intercepts' step
            np.copyto(self.means, objective.centre[:, None], where=held)
        if ridge:
            # Where the data has no say, the ridge alone curves the objective, equally in every
            # direction. A full diagonal would spread those curvatures apart, so it is softened,
            # but only near the ridge, or the columns' units would matter again.
            softening = np.clip(diagonal / objective.penalty.usual_ridges, 1, SOFTENED_RANGE)
            diagonal /= np.sqrt(np.sqrt(softening, out=softening), out=softening)
            self.scale /= SOFTENED_RANGE**0.25
        if not objective.fit_intercept:
            # The means then add a rank-one term, which Sherman and Morrison's formula inverts.
            # This floor stops a constant column from making that ill-conditioned.
            diagonal += 1e-12 * self.totals * self.means**2
        self.intercept_gain = np.clip(self.totals / (ridge or np.inf), 1, SOFTENED_RANGE) ** 0.25
        self.inverses = np.reciprocal(diagonal, out=diagonal)
        if not objective.fit_intercept:
            self.leverage = np.einsum("jk,jk,jk->k", self.means, self.inverses, self.means)

    def _sweep(self, out: np.ndarray, gradient: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        algebra = self.objective.algebra
        return solve_diagonal(algebra, out, gradient, residuals, self.means, self.inverses)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = np.empty_like(gradient)
        coupling = self._sweep(step, gradient, gradient[-1])
        if self.objective.fit_intercept:
            step[-1] = gradient[-1] / self.totals * self.intercept_gain - coupling
        else:
            self._sweep(step, gradient, coupling / (1 / self.totals + self.leverage))
            step[-1] = 0
        return step
