"""A line in the plane: what a neuron with two inputs is."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from ._estimator import parameters as rules

__all__ = ["Line"]


@dataclass(frozen=True)
class Line:
    """The immutable line ``a*x + b*y + c = 0``.

    Methods take one point, or arrays of x and y that broadcast together.

    A vertical line has ``b == 0``. Its `slope` is infinite, its `intercept` is NaN, `side` counts
    the right as above, and `error` raises a ValueError.

    Parameters
    ----------
    a, b, c : float
        Finite numbers. `a` and `b` cannot both be 0.

    Examples
    --------
    >>> line = Line(1, -2, 20)
    >>> line.slope, line.intercept
    (0.5, 10.0)
    >>> line.score(50, 40), line.side(50, 40), line.error(50, 40)
    (-10.0, 1, 5.0)
    >>> line.nudge(50, 40, learning_rate=0.001)
    Line(a=1.05, b=-1.96, c=20.001)
    """

    a: float
    b: float
    c: float

    def __post_init__(self) -> None:
        for name in "abc":
            rules.check_value("Line", name, getattr(self, name), rules.FINITE)
            object.__setattr__(self, name, float(getattr(self, name)))
        if self.a == self.b == 0:
            raise ValueError("a and b are both 0, which is not a line.")

    @classmethod
    def from_slope(cls, slope: float, intercept: float) -> Self:
        """Return the line ``y = slope*x + intercept``, with positive scores above it.

        Examples
        --------
        >>> Line.from_slope(0.5, 10)
        Line(a=-0.5, b=1.0, c=-10.0)
        """
        return cls(0 - slope, 1, 0 - intercept)

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Return the boundary of a binary classifier on two features, or a regressor's line on one.

        Examples
        --------
        >>> from fastperc import LogisticRegression
        >>> model = LogisticRegression().fit([[0, 2], [2, 0]], [0, 1])
        >>> round(Line.from_estimator(model).slope, 6)
        1.0
        """
        check_is_fitted(estimator)
        coef = estimator.coef_
        coef = np.atleast_2d(coef.toarray() if sparse.issparse(coef) else coef)
        classifies = hasattr(estimator, "classes_")
        if coef.shape != (1, 2 if classifies else 1):
            raise ValueError(
                "A line needs two classes and two features, or a regressor with one feature; "
                f"coef_ has shape {coef.shape}."
            )
        intercept = np.ravel(estimator.intercept_)[0]
        if classifies:
            return cls(coef[0, 0], coef[0, 1], intercept)
        return cls.from_slope(coef[0, 0], intercept)

    @property
    def slope(self) -> float:
        """The rise in y per unit of x."""
        return 0 - self.a / self.b if self.b else math.inf

    @property
    def intercept(self) -> float:
        """The y at which x is 0."""
        return 0 - self.c / self.b if self.b else math.nan

    def score(self, x: Any, y: Any) -> Any:
        """Return ``a*x + b*y + c``, a float or an array shaped like the points."""
        scores = self.a * np.asarray(x, float) + self.b * np.asarray(y, float) + self.c
        return scores if scores.ndim else float(scores)

    def side(self, x: Any, y: Any) -> Any:
        """Return +1 above the line, -1 below it and 0 on it, whatever the sign of b."""
        signs = np.sign(self.score(x, y)) * np.sign(self.b or self.a)
        if np.isnan(signs).any():
            raise ValueError("A point with a NaN score is on no side of the line.")
        return signs.astype(int) if signs.ndim else int(signs)

    def error(self, x: Any, y: Any) -> Any:
        """Return the vertical distance from the line, positive above it."""
        if not self.b:
            raise ValueError("A vertical line has no vertical distance; use distance().")
        return self.score(x, y) / self.b

    def distance(self, x: Any, y: Any) -> Any:
        """Return the perpendicular distance from the line, which is never negative."""
        return abs(self.score(x, y)) / math.hypot(self.a, self.b)

    def nudge(self, x: float, y: float, learning_rate: float = 0.01) -> Self:
        """Return the line moved toward one point, by ``-sign(score) * learning_rate * (x, y, 1)``.

        This is the perceptron's step. A point on the line does not move it, and a large rate
        takes it past the point.
        """
        for name, value in ("x", x), ("y", y):
            rules.check_value("nudge", name, value, rules.FINITE)
        rules.check_value("nudge", "learning_rate", learning_rate, rules.NON_NEGATIVE)
        rate = -np.sign(self.score(x, y)) * learning_rate
        return type(self)(self.a + rate * x, self.b + rate * y, self.c + rate)
