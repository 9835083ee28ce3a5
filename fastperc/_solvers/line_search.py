"""Armijo backtracking along a proposal. Each trial is one fused pass."""

import math

from .objective import Point
from .stepper import Proposal, Step

MOST_TRIALS = 40
SUFFICIENT_DECREASE = 1e-4
VALUE_NOISE = 1e-12  # smaller relative changes in the value are better judged by the slopes


def search(proposal: Proposal) -> Step | None:
    """Try the unit step, then shorter ones. Return None if none lowers the objective."""
    start, length = proposal.start, 1.0
    for n_passes in range(1, MOST_TRIALS + 1):
        if not (promised := proposal.decrement * length) > 0:
            break
        point = start.objective.evaluate(proposal.at(length))
        if not math.isfinite(point.value):
            length *= 1e-8
            continue
        decrease = _decrease(start, point)
        if decrease >= SUFFICIENT_DECREASE * promised > 0:
            return Step(point, length, decrease, n_passes)
        if not decrease:  # the step is too short to change a parameter
            break
        # Go to the lowest point of the parabola through both values and the first slope. The
        # loss is nearly linear far out, so at first that shortens the step too much.
        shrink = min(0.5 if length > 0.01 else 0.03, promised / (2 * (promised - decrease)))
        length *= shrink if n_passes > 2 else max(0.1, shrink)
    return None


def _decrease(start: Point, end: Point) -> float:
    decrease, noise = start.value - end.value, VALUE_NOISE * start.value
    if decrease > noise:
        return decrease
    algebra, penalty = start.objective.algebra, start.objective.penalty
    move = algebra.combine(end.parameters, -1.0, start.parameters)
    kinks = penalty.kink_change(start.parameters[:-1], end.parameters[:-1])
    first, last = algebra.dot(start.gradient, move), algebra.dot(end.gradient, move)
    # The objective is convex, so a slope that still falls proves that the value fell too.
    return -(first + last) / 2 - kinks if decrease >= -noise or last + kinks <= 0 else decrease
