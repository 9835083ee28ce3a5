"""What a method proposes, and what the line search makes of it."""

from collections.abc import Callable
from typing import NamedTuple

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
