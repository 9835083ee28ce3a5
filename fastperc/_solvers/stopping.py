"""When a fit may stop: once its estimated gap is small, and its optimum is proven."""

import math
from enum import Enum

from .objective import Objective, Point
from .proof import Prover, corrected_gap, easy_gains, is_beyond_proof
from .stepper import Proposal, Step

ALLOWANCE, LEAST_BOUND = 100, 1e-12  # the bound may be so many times the target, or this
ROUNDING_GAP = 1e-24  # the coefficients are then right to about twelve digits
UNPROVEN_GAP = 1e-18  # six digits even of a rare column's coefficient
LEAP = 1e3  # a Newton step adds 1 to a vanishing row's margin, and exp(-1000) is zero
STALLED_GAP = 1e-8  # an estimate that rounding halts this close has met its target
SPARE_COST = 60e3  # passes that cost less in all than one call's overhead are as good as free
# On separable data the optimum may be all but zero, and then no share of it is small. So a share
# of the loss of guessing is added: with a penalty, the second only if the first is out of reach.
FLOORS, UNPENALISED_FLOOR = (1e-26, 1e-12), 1e-7

Verdict = Enum("Verdict", "STOP GO_ON ESCALATE")


def allowed_bound(target_gap: float) -> float:
    """Return the largest relative bound that counts as a proof."""
    return max(ALLOWANCE * target_gap, LEAST_BOUND)


class Stopping:
    """Judges each proposal. Gaps and bounds are shares of the objective plus a small floor."""

    def __init__(self, objective: Objective, target_gap: float, needs_proof: bool) -> None:
        self.goal, self.allowed = max(target_gap, ROUNDING_GAP), allowed_bound(target_gap)
        self.prover = Prover(objective) if needs_proof else None
        self.spare_steps = SPARE_COST // objective.costs.one_pass if needs_proof else 0
        self.lowest_decrement = self.lowest_value = math.inf
        self.n_steps = self.idle_steps = 0
        self.floor, self.last_floor = (
            share * objective.chance_value
            for share in (FLOORS if objective.penalty.is_active else [UNPENALISED_FLOOR] * 2)
        )

    def record(self, proposal: Proposal, step: Step) -> None:
        """Take note of a step."""
        value, decrement = step.point.value, proposal.decrement
        advanced = value < self.lowest_value * (1 - 1e-14) or decrement < self.lowest_decrement / 2
        self.n_steps, self.idle_steps = self.n_steps + 1, 0 if advanced else self.idle_steps + 1
        if advanced:
            self.lowest_value = min(self.lowest_value, value)
            self.lowest_decrement = min(self.lowest_decrement, decrement)
        if self.prover:  # what it takes to reach the goal is worth a tenth more
            costs = step.point.objective.costs
            share = 1 if self.estimate(proposal) <= self.goal else 0.1
            self.prover.credit += share * step.n_passes * (costs.one_pass + costs.one_round)

    def has_stalled(self) -> bool:
        """Say whether several steps in a row have gained nothing."""
        return self.idle_steps > 4 + self.n_steps // 20

    def reset(self) -> None:
        """Judge a new method by its own steps."""
        self.idle_steps, self.lowest_decrement = 0, math.inf

    def estimate(self, proposal: Proposal) -> float:
        """Return the gap, were the proposal's quadratic model right."""
        value = proposal.start.value
        return min(value, abs(proposal.decrement) / 2) / (value + self.floor)

    def bound(self, proposal: Proposal, point: Point, is_urgent: bool) -> float:
        """Return a proven gap at the whole of the proposal's start, or infinity."""
        scale = point.value + self.floor
        enough = self.allowed * scale
        gap = math.inf
        if self.prover and point.objective.penalty.is_active and point.value > enough / ALLOWANCE:
            if self.prover.objective is not point.objective:  # it has moved to the rows' span
                self.prover = Prover(point.objective)
            gap = self.prover.attempt(point, enough, is_urgent and not proposal.newton)
            if proposal.newton and gap > enough:
                by_newton = point, point.curvature, *proposal.newton, enough, is_urgent
                gap = min(gap, corrected_gap(*by_newton))
        # No objective is below zero.
        return min(gap, point.value) / scale if gap < math.inf or point.value <= enough else gap

    def judge(self, proposal: Proposal, is_stuck: bool) -> tuple[Verdict, float]:
        """Say what to do next, and give the bound if one was sought."""
        gap, point = self.estimate(proposal), proposal.whole
        going_on = Verdict.ESCALATE if is_stuck else Verdict.GO_ON
        if point is None or gap > (max(self.goal, STALLED_GAP) if is_stuck else self.goal):
            return going_on, math.inf
        if self.prover is None:
            return Verdict.STOP, math.inf
        if self.spare_steps and self.n_steps and not is_stuck and gap > ROUNDING_GAP:
            self.spare_steps -= 1
            return going_on, math.inf
        is_spent = is_stuck or gap <= UNPROVEN_GAP
        bound = self.bound(proposal, point, is_spent or (proposal.is_exact and not proposal.newton))
        if bound <= self.allowed:
            return Verdict.STOP, bound
        is_penalised = point.objective.penalty.is_active
        if not proposal.is_exact:
            is_hopeless = not proposal.is_costly and (self.prover.is_beaten or not is_penalised)
            return Verdict.ESCALATE if is_spent or is_hopeless else going_on, bound
        # Where rounding rules out a proof, Newton's decrement has the last word.
        enough = self.allowed * (point.value + self.floor)
        is_last = (
            is_spent and is_beyond_proof(point, enough) and not easy_gains(point, enough).any()
        )
        return Verdict.STOP if is_last else going_on, bound

    def leap(self, proposal: Proposal) -> Step | None:
        """Look past the rows whose loss is vanishing: a wild one's curvature hides all slopes."""
        start = proposal.start
        far = start.objective.evaluate(proposal.at(LEAP))
        enough = self.allowed * (start.value + self.floor)
        is_level = far.value <= start.value + enough / ALLOWANCE
        return Step(far, LEAP, 0, 1) if is_level and easy_gains(far, enough).any() else None
