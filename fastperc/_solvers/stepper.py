"""What `minimise` asks of a method."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from .objective import Point


class Proposal(NamedTuple):
    """A path of parameters to try."""

    start: Point  # the given point, perhaps on other columns
    at: Callable[[float], np.ndarray]  # from a length, of which 1 is the model's best
    decrement: float  # minus the slope along it: twice the decrease that the model predicts
    whole: Point | None  # the start on every column, or None if those left out have not been seen
    is_exact: bool = False  # it is Newton's step, by the true Hessian
    newton: tuple[Callable, np.ndarray] | None = None  # a preconditioner, and the step that it gave
    is_costly: bool = False  # it is worth several passes to find its best length


class Step(NamedTuple):
    """An accepted trial."""

    point: Point
    length: float
    decrease: float
    n_passes: int


class Stepper(Protocol):
    """A method of descent."""

    def propose(self, point: Point) -> Proposal:
        """Return the next path to try."""

    def accepted(self, step: Step) -> None:
        """Take note of how far the last proposal was followed."""

    def escalate(self) -> bool:
        """Turn to something stronger, and say whether there is anything."""
