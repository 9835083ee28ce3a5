"""What `minimise` asks of a method."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from .objective import Point


class Proposal(NamedTuple):
    """A path of parameters to try."""

    start: Point  # the given point, perhaps on other columns
    at: Callable[[float], np.ndarray]  # from a length between 0 and 1
    decrement: float  # minus the slope along it: twice the decrease that the model predicts
    is_exact: bool = False  # the model has the true Hessian
    hidden: float = 0.0  # a decrease that the model may be missing
    margin: float = 1.0  # by which the model may understate the decrease
    is_whole: bool = True  # no column that is left out wants to move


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
        """Turn to something stronger, after a proposal that led nowhere. Say whether it can."""
