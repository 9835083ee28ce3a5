"""A start for many classes: the linear discriminant.

Newton's first step has the same coefficients. But its intercepts ignore that a class whose scores
spread out gains probability on every row, so it overshoots on the small classes.
"""

import numpy as np

from .free_set import FreeSet
from .objective import Point
from .preconditioners.shared import SharedCovariance

DISCRIMINANT_LENGTH = 0.5  # on embeddings and pixels, the best was from 0.25 to 0.75


def intercept_shifts(step: np.ndarray, gradient: np.ndarray, per_weight: np.ndarray) -> np.ndarray:
    """Return half of what a step scores at each class's mean, which is -gradient * per_weight."""
    return -np.einsum("jk,jk->k", step[:-1], gradient) * per_weight / 2


def discriminant_start(origin: Point) -> Point:
    """Return a lower point than the one with no coefficients."""
    objective, gradient, free = origin.objective, origin.gradient, FreeSet(origin)
    covariance = SharedCovariance(origin)
    step = -free.restricted(covariance.solve)(free.gradient)
    centred = gradient[:-1] - covariance.means * gradient[-1]
    shifts = intercept_shifts(step, centred, 1 / objective.source.weighing.totals)
    step[-1] -= shifts - shifts.mean()
    best = objective.evaluate(free.path(step)[0](DISCRIMINANT_LENGTH))
    return best if best.value < origin.value else origin
