"""How close a fit must come. The rule that judges it is in src/solver/loop.pxi."""

import math
from typing import NamedTuple, Self

from .._runtime.dispatch import kernels
from .objective import Objective

ALLOWANCE, LEAST_BOUND = 100, 1e-12  # the bound may be so many times the target, or this
ROUNDING_GAP = 1e-24  # the coefficients are then right to about twelve digits
UNPROVEN_GAP: float = kernels.UNPROVEN_GAP  # at which a fit that has no proof may stop
# On separable data the optimum may be all but zero, and then no share of it is small. So a share
# of the loss of guessing is added: with a penalty, the second only if the first is out of reach.
FLOORS, UNPENALISED_FLOOR = (1e-26, 1e-12), 1e-7


def allowed_bound(target_gap: float) -> float:
    """Return the largest relative bound that counts as a proof."""
    return max(ALLOWANCE * target_gap, LEAST_BOUND)


class Goals(NamedTuple):
    """The estimated gap and the proven bound to reach, as shares of the objective plus a floor."""

    gap: float
    bound: float  # infinite if no proof is needed
    floor: float
    last_floor: float

    @classmethod
    def of(cls, objective: Objective, target_gap: float, needs_proof: bool = True) -> Self:
        """Return those of a target."""
        first, last = FLOORS if objective.penalty.is_active else [UNPENALISED_FLOOR] * 2
        floors = first * objective.chance_value, last * objective.chance_value
        bound = allowed_bound(target_gap) if needs_proof else math.inf
        return cls(max(target_gap, ROUNDING_GAP), bound, *floors)

    @property
    def needs_proof(self) -> bool:
        return self.bound < math.inf
