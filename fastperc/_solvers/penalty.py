"""Each column's strengths and bounds. The functions of them are in src/solver/penalty.pxi.

They act on the coefficients, which are all the parameters but the last row.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._algebra.vectors import Algebra
from .._runtime.dispatch import kernels


class Controls(NamedTuple):
    """What sets columns apart. Each is its default, or else has shape (n_features, 1)."""

    factors: Any = 1.0  # of the penalty
    lower: Any = -math.inf
    upper: Any = math.inf
    scales: Any = 1.0  # the penalty acts on the coefficients times these

    @property
    def bounds(self) -> tuple[Any, Any]:
        return self.lower, self.upper

    @property
    def is_bounded(self) -> bool:
        return isinstance(self.lower, np.ndarray)

    def restricted(self, columns: np.ndarray) -> Self:
        """Keep some columns."""
        return type(self)(*(each[columns] if np.ndim(each) else each for each in self))


NO_CONTROLS = Controls()


class Penalty:
    """The sum of factor * (l2 / 2 * s**2 + l1 * |s|) + added / 2 * coef**2, within bounds.

    Here s is scale * coef.
    """

    def __init__(
        self, l2: float, l1: float = 0.0, controls: Controls = NO_CONTROLS, added: Any = 0.0
    ) -> None:
        self.strengths, self.controls, self.added = (l2, l1), controls, added
        factors, self.lower, self.upper, scales = controls
        # Each column's own.
        self.ridges, self.lassos = l2 * factors * scales * scales + added, l1 * factors * scales
        self.is_even = not isinstance(self.ridges, np.ndarray)
        self.l2, self.l1, self.least_ridge = l2, l1, l2
        self.is_unpenalised = self.ridges + self.lassos == 0
        self.has_unpenalised = bool(
            self.is_unpenalised if self.is_even else self.is_unpenalised.any()
        )
        if not self.is_even:
            self.l1 = l1 and l1 * bool(np.any(factors))
            self.l2 = l2 or float(np.max(self.ridges / scales**2, initial=0))
            self.l2 *= bool(self.ridges.any())
            self.least_ridge = float(self.ridges.min(initial=self.l2))
        self.is_bounded = controls.is_bounded
        self.is_active, self.is_smooth = bool(self.l2 or self.l1), not (self.l1 or self.is_bounded)

    @property
    def usual_ridges(self) -> Any:
        """`l2` in each column's own units: the ridge of one that no factor sets apart."""
        return self.l2 * self.controls.scales**2

    def __reduce__(self) -> tuple:
        return type(self), (*self.strengths, self.controls, self.added)

    def terms(self) -> np.ndarray:
        """Return the rows (ridge, lasso, lower, upper): one per column, or else one in all."""
        own = self.ridges, self.lassos, self.lower, self.upper
        if self.is_even and not self.is_bounded:
            return np.array([own])
        terms = np.empty((np.size(self.lower if self.is_even else self.ridges), len(own)))
        terms[:, :1], terms[:, 1:2], terms[:, 2:3], terms[:, 3:] = own
        return terms

    @cached_property
    def table(self) -> kernels.PenaltyTable:
        """Its value, its subgradients, its working set and its duality gap."""
        terms = self.terms()
        return kernels.PenaltyTable(terms[:, 0].copy(), terms[:, 1:].copy())

    def restricted(self, columns: np.ndarray) -> Self:
        """Keep some columns."""
        added = self.added[columns] if np.ndim(self.added) else self.added
        return type(self)(*self.strengths, self.controls.restricted(columns), added)

    @cached_property
    def is_limited(self) -> np.ndarray:
        """A mask of the columns that have L1 or a bound, or one value for all."""
        return np.ravel((self.lassos > 0) | (self.lower > -np.inf) | (self.upper < np.inf))

    @cached_property
    def is_special(self) -> np.ndarray:
        """The same, of all the columns that have more or less than a ridge."""
        return self.is_limited | np.ravel(self.is_unpenalised)

    def with_ridge_columns(self, count: int, ridge: float) -> Self:
        """Append columns that have only a ridge."""
        width = len(self.is_special)

        def longer(own: Any, others: float) -> np.ndarray:
            return np.vstack([np.broadcast_to(own, (width, 1)), np.full((count, 1), others)])

        bounds = map(longer, self.controls.bounds, NO_CONTROLS.bounds) if self.is_bounded else ()
        controls = Controls(longer(self.controls.factors, 0), *bounds)
        controls = controls._replace(scales=longer(self.controls.scales, 1))
        return type(self)(*self.strengths, controls, longer(self.added, ridge))

    def with_ridge(self, added: np.ndarray) -> Self:
        """Add an L2 term."""
        return type(self)(*self.strengths, self.controls, self.added + added)

    def without_l1(self) -> Self:
        """Keep the rest."""
        return type(self)(self.strengths[0], 0.0, self.controls, self.added)

    def without_bounds(self, columns: np.ndarray) -> Self:
        """Lift those of a mask of the columns."""
        lower = np.where(columns[:, None], -np.inf, self.lower)
        upper = np.where(columns[:, None], np.inf, self.upper)
        lower, upper = (lower, upper) if np.isfinite([lower, upper]).any() else NO_CONTROLS.bounds
        controls = self.controls._replace(lower=lower, upper=upper)
        return type(self)(*self.strengths, controls, self.added)

    def with_ridge_on_unpenalised(self, ridge: float, factors: np.ndarray) -> Self:
        """Add an L2 term to the unpenalised columns."""
        if self.is_active:
            return type(self)(*self.strengths, self.controls, ridge * factors * self.is_unpenalised)
        own = 1.0 if (factors == 1).all() else factors
        return type(self)(ridge, 0.0, Controls(own, *self.controls.bounds))

    def may_grow(self, coef: np.ndarray) -> np.ndarray:
        """Return a mask of those that nothing keeps from infinity, on their own side of zero."""
        is_open = np.isinf(np.where(coef > 0, self.upper, self.lower))
        return self.is_unpenalised & is_open & ~self.table.is_resting(coef)

    def add_ridge(self, algebra: Algebra, gradient: np.ndarray, coef: np.ndarray) -> None:
        """Add the L2 term's gradient."""
        if self.l2:
            factor, vector = (self.l2, coef) if self.is_even else (1.0, self.ridges * coef)
            algebra.combine(gradient, factor, vector, gradient)

    def add_to_hessian(self, upper: np.ndarray, chosen: np.ndarray, sums_to_zero: bool) -> None:
        """Add the L2 term's to one or several, in the parameters of a mask with a row per output.

        If the classes' coefficients are to sum to zero, it acts on each less their mean.
        """
        columns = chosen.nonzero()[1]
        ridges = np.append(np.broadcast_to(self.ridges, (chosen.shape[1] - 1, 1)), 0)[columns]
        np.einsum("...ii->...i", upper)[:] += ridges
        if sums_to_zero:
            first, second = np.nonzero(columns[:, None] == columns)
            upper[..., first, second] -= ridges[first] / len(chosen)

    def l1_change(self, old: np.ndarray, new: np.ndarray) -> float:
        """Return the rise in the L1 term, without the rounding error of its two values."""
        return self.table.lasso_change(old, new) if self.l1 else 0

    def projected(self, parameters: np.ndarray) -> np.ndarray:
        """Return the nearest parameters within the bounds."""
        if not self.is_bounded:
            return parameters
        return np.vstack([parameters[:-1].clip(self.lower, self.upper), parameters[-1]])
