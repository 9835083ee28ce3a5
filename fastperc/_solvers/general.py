"""The general solver, which takes steps on any source. Each trial of a step is one pass.

Its steps may be on a cheaper stand-in for the objective: in float32, or on a working set of
columns. Only the objective itself can end a fit.
"""

import math

import numpy as np

from .direction import Direction, Step
from .direction_choice import DirectionChoice
from .goals import ALLOWANCE, Goals
from .method import Method, Proposal
from .newton_cg import LOOSEST
from .objective import Objective, Point
from .plan import SINGLE_GAP
from .proof import LEAP, Prover, corrected_gap, easy_gains, is_beyond_proof
from .working_set import WorkingSet, wanted_columns


class GeneralSolver(Method):
    """It starts from a point of the objective, or of that in float32."""

    direction: Direction
    last_gap: float | None  # that of a last attempt at this point

    def __init__(self, objective: Objective, point: Point, goals: Goals) -> None:
        super().__init__(goals.gap, goals.bound, goals.floor)
        self.objective, self.point, self.goals = objective, point, goals
        self.exact = objective  # or the same with passes that keep the likely classes
        self.current = point.objective  # on which the next step will be
        self.whole: Point | None = None  # the iterate on `exact`, if that has been evaluated
        self.choice = DirectionChoice(goals.gap, objective.log)
        self.working_set = WorkingSet(objective)
        self.prover = Prover(objective)
        self.should_escalate = self.has_leapt = False
        self.far: Point | None = None  # to leap to

    def parameters(self) -> np.ndarray:
        stand_in, parameters = self.point.objective, self.point.parameters
        if stand_in.is_part:
            parameters = stand_in.expand(parameters)
        if parameters.shape[1] > 1 and not stand_in.penalty.is_smooth:  # one may have been fixed
            parameters = np.vstack([parameters[:-1], parameters[-1] - parameters[-1].mean()])
        return parameters

    def value(self) -> float:
        return self.point.value

    # Directions.

    def propose(self) -> Proposal:
        if self.far:
            self.point, self.far, self.has_leapt = self.far, None, True
            self.choice.start_afresh()
        elif self.should_escalate or self.choice.has_pruning_failed:
            self._turn_to_surer_steps()
        self.direction = self._in_float32() if self.current.is_float32 else self._in_float64()
        self.point = self.best = self.latest = self.direction.start
        self.best_length = self.latest_length = self.best_decrease = 0.0
        self.n_trials, self.last_gap = 0, None
        return Proposal(
            self.point.value,
            self.point.value,
            self.direction.decrement,
            may_end=self.whole is not None,
            is_costly=self.direction.is_costly,
        )

    def _on_current(self) -> Point:
        if self.point.objective is self.current:
            return self.point
        return self.current.evaluate(self.point.parameters)

    def _gap(self, direction: Direction) -> float:
        return self.loop.gap_of(direction.start.value, direction.decrement)

    def _in_float32(self) -> Direction:
        """Step, unless the end is near. Values of the two precisions are never compared."""
        direction, self.whole = self.choice.propose(point := self._on_current()), None
        gap, near = self._gap(direction), max(self.goals.gap, SINGLE_GAP)
        is_pruned = self.choice.is_pruned
        is_last = is_pruned and 0 < LOOSEST * gap <= near  # this short step should end the fit
        if gap > near and not (is_last or direction.is_costly) and wanted_columns(point) is None:
            return direction
        if is_pruned:
            self.exact = self.objective.pruning(in_float32=False) or self.objective
        self.current = self.exact
        if is_last:
            self.whole = self.exact.evaluate(direction.at(1.0))
            return self.choice.propose(self.whole, is_last=True)
        self.objective.log("precision: float64")
        return self._in_float64()

    def _in_float64(self) -> Direction:
        """Step on the working set while its round lasts. Between rounds, look at every column."""
        point = self.whole = self._on_current()
        if self.current.is_part:
            if self.working_set.steps_left > 0:
                direction, self.whole = self.choice.propose(point), None
                if self._gap(direction) > self.working_set.goal:
                    return direction
            self.whole = self.exact.evaluate(self.current.expand(point.parameters))
        point = self.working_set.renewed(point, self.whole)
        if point.objective is not self.current:
            self.current = point.objective
            self.choice.restart()
        direction = self.choice.propose(point)
        if not self.current.is_part:
            return direction
        self.working_set.begin_round(self._gap(direction), self.goals.gap)
        return direction._replace(newton=None)

    # Trials.

    def decrease_at(self, length: float) -> float:
        self.latest = self.current.evaluate(self.direction.at(length))
        self.latest_length, self.n_trials = length, self.n_trials + 1
        # From the best so far, since the gradients measure only a short move well.
        decrease = self.best_decrease + _decrease(self.best, self.latest)
        if decrease > self.best_decrease:
            self.best, self.best_length, self.best_decrease = self.latest, length, decrease
        return decrease

    def accept(self, length: float, decrease: float) -> None:
        if length not in (self.best_length, self.latest_length):
            self.decrease_at(length)
        self.point = self.best if length == self.best_length else self.latest
        self.choice.accepted(Step(self.point, length, decrease, self.n_trials))
        self.working_set.steps_left -= 1
        self.has_leapt = False
        # What it takes to reach the goal is worth a tenth more for the proof.
        share, costs = 1 if self.loop.gap <= self.goals.gap else 0.1, self.current.costs
        self.prover.credit += share * self.n_trials * (costs.one_pass + costs.one_round)

    # The proof.

    def certify(self, enough: float, is_last: bool) -> float:
        if self.whole is None:  # the fit was cut short on a stand-in
            self.whole = self.objective.evaluate(self.parameters())
        point, direction = self.whole, self.direction
        is_penalised, gap = self.objective.penalty.is_active, math.inf
        if is_penalised and point.value > enough / ALLOWANCE:
            gap = (
                self._duality_gap(point, enough, is_last)
                if self.last_gap is None
                else self.last_gap
            )
            self.last_gap = gap if is_last else None
        if gap < math.inf or point.value <= enough:
            gap = min(gap, point.value)  # no objective is below zero
        is_hopeless = not direction.is_costly and (self.prover.has_failed or not is_penalised)
        self.should_escalate = not direction.is_exact and (is_last or is_hopeless)
        return gap

    def _duality_gap(self, point: Point, enough: float, is_last: bool) -> float:
        newton = self.direction.newton
        if newton is None:
            return self.prover.attempt(point, enough, is_last or self.direction.is_exact)
        gap = self.prover.attempt(point, enough, False)
        if gap > enough:
            gap = min(gap, corrected_gap(point, point.curvature, *newton, enough, is_last))
        return gap

    def is_beyond_proof(self, enough: float) -> bool:
        assert self.whole is not None
        if not (self.direction.is_exact and is_beyond_proof(self.whole, enough)):
            return False
        return not (easy_gains(self.whole, enough).any() or self._finds_leap())

    # Trouble.

    def _finds_leap(self) -> bool:
        """Look past the rows whose loss is vanishing, as a wild one's curvature hides all gains."""
        if self.far is None and not self.has_leapt:
            far = self.current.evaluate(self.direction.at(LEAP))
            enough = self.goals.bound * (self.point.value + self.goals.floor)
            is_level = far.value <= self.point.value + enough / ALLOWANCE
            self.far = far if is_level and easy_gains(far, enough).any() else None
        return self.far is not None

    def escalate(self) -> bool:
        is_near = self.goals.needs_proof and self.loop.gap <= self.goals.gap
        return (is_near and self._finds_leap()) or self._turn_to_surer_steps()

    def _turn_to_surer_steps(self) -> bool:
        self.should_escalate = False
        if self.choice.is_pruned:
            self.current = self.exact = self.objective
            self.choice.restart()
        elif self.current.is_float32:
            self.current = self.exact
        else:
            self.working_set.steps_left = 0
            return self.choice.escalate(self.current.penalty.is_smooth)
        return True


def _decrease(start: Point, end: Point) -> float:
    """Return the fall in the objective. If its rounding error hides that, the gradients show it."""
    decrease, noise = start.value - end.value, start.objective.noise * start.value
    if decrease > noise or not math.isfinite(decrease):
        return decrease
    algebra, penalty = start.objective.algebra, start.objective.penalty
    move = algebra.combine(end.parameters, -1.0, start.parameters)
    l1_rise = penalty.l1_change(start.parameters[:-1], end.parameters[:-1])
    first, last = algebra.dot(start.gradient, move), algebra.dot(end.gradient, move)
    # The objective is convex, so a slope that still falls proves that the value fell too.
    if decrease >= -noise or last + l1_rise <= 0:
        return -(first + last) / 2 - l1_rise
    return decrease
