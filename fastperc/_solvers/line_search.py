"""Armijo backtracking along a proposal. Each trial is one fused pass."""

import math

from .objective import Point
from .stepper import Proposal, Step

MOST_TRIALS = 40
SUFFICIENT_DECREASE = 1e-4
WILDEST = 10  # no value is below zero, so a model that promises this many values is far wrong
FLATTENING = 0.55  # of its decrement, Newton's step gains 0.5 on a parabola and 0.63 on exp(-z)
BISECTIONS = 6  # of a length's logarithm
STRAIGHT = 0.7  # a step that gains this share of its promise has hardly met any curvature
LONGEST = 64  # exp(-64) is below any rounding error


def search(proposal: Proposal) -> Step | None:
    """Try the unit step, then shorter ones. Return None if none lowers the objective."""
    start, length, rejected = proposal.start, 1.0, 1.0
    if proposal.decrement > WILDEST * start.value:
        length = WILDEST * start.value / proposal.decrement
    for n_passes in range(1, MOST_TRIALS + 1):
        if not (promised := proposal.decrement * length) > 0:
            break
        point = start.objective.evaluate(proposal.at(length))
        if not math.isfinite(point.value):
            length *= 1e-8
            continue
        decrease = _decrease(start, point)
        if decrease >= SUFFICIENT_DECREASE * promised > 0:
            step = Step(point, length, decrease, n_passes)
            if length < 1 and proposal.is_costly:
                return _refined(proposal, step, rejected)
            is_flattening = proposal.is_costly and decrease > FLATTENING * promised
            return _lengthened(proposal, step) if is_flattening else step
        rejected = length
        if not decrease:  # the step is too short to change a parameter
            break
        # Go to the lowest point of the parabola through both values and the first slope. The
        # loss is nearly linear far out, so at first that shortens the step too much.
        shrink = min(0.5 if length > 0.01 else 0.03, promised / (2 * (promised - decrease)))
        length *= shrink if n_passes > 2 else max(0.1, shrink)
    return None


def _refined(proposal: Proposal, step: Step, too_long: float) -> Step:
    """Bisect toward the row that barred the way, so that the next step sees its curvature."""
    n_passes = step.n_passes
    for _ in range(BISECTIONS):
        if (
            step.decrease < STRAIGHT * step.length * proposal.decrement
            and too_long < 4 * step.length
        ):
            break
        length, n_passes = math.sqrt(step.length * too_long), n_passes + 1
        point = step.point.objective.evaluate(proposal.at(length))
        if math.isfinite(point.value) and (gain := _decrease(step.point, point)) > 0:
            step = Step(point, length, step.decrease + gain, n_passes)
        else:
            too_long = length
    return step._replace(n_passes=n_passes)


def _lengthened(proposal: Proposal, step: Step) -> Step:
    """Double the step while that gains. On a row's exponential tail, Newton's only crawls."""
    while step.length < LONGEST:
        point = step.point.objective.evaluate(proposal.at(2 * step.length))
        if not (gain := _decrease(step.point, point)) > 0:
            break
        step = Step(point, 2 * step.length, step.decrease + gain, step.n_passes + 1)
    return step


def _decrease(start: Point, end: Point) -> float:
    decrease, noise = start.value - end.value, start.objective.noise * start.value
    if decrease > noise:
        return decrease
    algebra, penalty = start.objective.algebra, start.objective.penalty
    move = algebra.combine(end.parameters, -1.0, start.parameters)
    kinks = penalty.l1_change(start.parameters[:-1], end.parameters[:-1])
    first, last = algebra.dot(start.gradient, move), algebra.dot(end.gradient, move)
    # The objective is convex, so a slope that still falls proves that the value fell too.
    return -(first + last) / 2 - kinks if decrease >= -noise or last + kinks <= 0 else decrease
