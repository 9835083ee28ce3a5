"""A per-sample rule and its settings; see src/online/rule.pxi."""

import math
from typing import NamedTuple

from .._runtime.dispatch import kernels

PERCEPTRON, ARGMAX_PERCEPTRON, SIGMOID, SOFTMAX, LINEAR = map(int, kernels.RuleKind)


class Rule(NamedTuple):
    """Pickles freeze the names of these fields."""

    kind: int
    rate: float  # 0 for the automatic rate
    power: float = 0  # the rate at step t is rate / t ** power
    l2: float = 0
    l1: float = 0
    intercept_rate: float = 1
    average_from: float = math.inf  # the first step in the average
    memory: float = math.inf  # the rows over which a weight falls by e
    batch_size: int = 1  # 0 for all the rows
    zero_is_positive: bool = False

    @property
    def is_neuron(self) -> bool:
        return self.kind >= SIGMOID

    @property
    def is_automatic(self) -> bool:
        return self.rate == 0

    @property
    def averages(self) -> bool:
        return self.average_from < math.inf

    def at(self, step: float) -> tuple[float, float]:
        """Return the textbook rate at a step, counted from 1, and its weight in the average."""
        return kernels.schedule(self._asdict(), step)
