"""What the general solver's methods propose, and what the line search makes of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .objective import Point


class Direction(NamedTuple):
    """A path of parameters to try."""

    start: Point
    at: Callable[[float], np.ndarray]  # from a length, of which 1 is the model's best
    decrement: float  # minus the slope along it: twice the decrease that the model predicts
    is_exact: bool = False  # it is Newton's step, by the true Hessian
    newton: tuple[Callable, np.ndarray] | None = None  # a preconditioner, and the step that it gave
    is_costly: bool = False  # it is worth several passes to find its best length


class Step(NamedTuple):
    """An accepted trial."""

    point: Point
    length: float
    decrease: float
    n_passes: int
