"""A start for many classes: the linear discriminant, at about the best temperature.

Newton's first step has the same coefficients. But its intercepts ignore that a class whose scores
spread out gains probability on every row, so it overshoots on the small classes.
"""

import numpy as np

from .objective import Point
from .preconditioners.schedule import ROWS_PER_FEATURE
from .preconditioners.shared import SharedCovariance

FIRST_LENGTH, MOST_TRIALS = 0.5, 5  # on embeddings and pixels, the best was from 0.25 to 0.75
DEAREST = 6  # passes, which is about what it saves


def discriminant_start(origin: Point) -> Point:
    """Return a lower point than one with no coefficients, if it is cheap. Any other is kept."""
    objective, gradient = origin.objective, origin.gradient
    budget = ROWS_PER_FEATURE * len(gradient)
    is_cheap = SharedCovariance.cost(objective.costs, budget) <= DEAREST * objective.costs.one_pass
    if origin.parameters[:-1].any() or not (objective.fit_intercept and is_cheap):
        return origin
    covariance = SharedCovariance(origin, budget)
    step = -covariance.solve(gradient)
    offsets = (covariance.means * gradient[-1] - gradient[:-1]) / objective.source.weighing.totals
    halves = np.einsum("jk,jk->k", step[:-1], offsets) / 2
    step[-1] -= halves - halves.mean()
    best = objective.evaluate(origin.parameters + FIRST_LENGTH * step)
    length, factor = FIRST_LENGTH, 2 if objective.algebra.dot(best.gradient, step) < 0 else 0.5
    for _ in range(MOST_TRIALS - 1):
        length *= factor
        trial = objective.evaluate(origin.parameters + length * step)
        if not trial.value < best.value:
            break
        best = trial
        if (objective.algebra.dot(best.gradient, step) < 0) != (factor > 1):
            break
    return best if best.value < origin.value else origin
