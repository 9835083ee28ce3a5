"""Backtracking along a descent direction. Each trial is one fused pass."""

import math
from typing import NamedTuple

import numpy as np

from .._algebra.vectors import combine, dot
from .objective import Objective, Point

MOST_TRIALS = 40
SUFFICIENT_DECREASE = 1e-4
VALUE_NOISE = 1e-12  # smaller relative changes in the value are better judged by the slopes


class Step(NamedTuple):
    """An accepted trial."""

    point: Point
    length: float
    decrease: float
    n_passes: int


def search(objective: Objective, start: Point, direction: np.ndarray, slope: float) -> Step | None:
    """Try the unit step, then shorter ones. Return None if none lowers the objective."""
    workers, length, noise = objective.workers, 1.0, VALUE_NOISE * start.value
    for n_passes in range(1, MOST_TRIALS + 1):
        parameters = combine(workers, np.empty_like(direction), start.parameters, length, direction)
        point = objective.evaluate(parameters)
        decrease, promised = start.value - point.value, -slope * length
        end_slope = dot(workers, point.gradient, direction)
        if not math.isfinite(decrease + end_slope):
            length *= 1e-8
            continue
        # The objective is convex, so a slope that still falls proves that the value fell too.
        if abs(decrease) <= noise or (end_slope <= 0 and decrease <= 0):
            decrease = -length * (slope + end_slope) / 2
        if decrease >= SUFFICIENT_DECREASE * promised:
            return Step(point, length, decrease, n_passes)
        # Go to the lowest point of the parabola through both values and the first slope. The
        # loss is nearly linear far out, so at first that shortens the step too much.
        shrink = min(0.5, promised / (2 * (promised - decrease)))
        length *= shrink if n_passes > 2 else max(0.1, shrink)
    return None
