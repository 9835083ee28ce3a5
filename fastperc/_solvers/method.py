"""A way of taking steps, as the loop in src/solver/loop.pxi sees it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.dispatch import kernels

# Called after each iteration with its number, the gap, and functions that return the parameters and
# the value, which may each take a pass. True stops the fit.
Observer = Callable[[int, float, Callable[[], np.ndarray], Callable[[], float]], bool]


class Proposal(NamedTuple):
    """A step from the iterate. The loop's own `Proposal` explains the fields."""

    value: float
    size: float
    decrement: float
    noise: float = 0.0
    longest: float = math.inf
    share_left: float = 1.0
    may_end: bool = True
    is_costly: bool = False


class Method(ABC):
    """It holds the iterate. The loop's own methods of the same names say what each must do."""

    def __init__(
        self,
        goal: float,
        allowed: float = math.inf,
        floor: float = 0,
        takes_last_step: bool = False,
    ) -> None:
        self.loop = kernels.MethodLoop(goal, allowed, floor, takes_last_step)

    def run(self, max_iter: int, observer: Observer | None = None) -> str:
        """Step until the loop's `n_steps` is at most this, and return a `Solution`'s status."""
        report = observer and partial(report_step, observer, self.loop, self.parameters, self.value)
        return self.loop.run(self, max_iter, report).name.lower()

    @abstractmethod
    def parameters(self) -> Any:
        """Return the iterate, as the observer should see it."""

    @abstractmethod
    def value(self) -> float:
        """Return its objective."""

    @abstractmethod
    def propose(self) -> Proposal: ...

    @abstractmethod
    def decrease_at(self, length: float) -> float: ...

    @abstractmethod
    def accept(self, length: float, decrease: float) -> None: ...

    def certify(self, enough: float, is_last: bool) -> float:
        return math.inf

    def is_beyond_proof(self, enough: float) -> bool:
        return False

    def escalate(self) -> bool:
        return False


def report_step(
    observer: Observer, loop: kernels.Loop, parameters: Callable, value: Callable
) -> bool:
    """Tell an observer where a loop has come to."""
    return observer(loop.n_steps, loop.gap, parameters, value)
