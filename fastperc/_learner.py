"""The arrays in which a per-sample rule keeps what it has learnt; see src/learner.pxi."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from ._dispatch import kernels

Clock, Unit = kernels.ClockField, kernels.UnitField
_TABLES = "coef", "sums", "l1_paid"  # the arrays of shape (n_outputs, n_features)


def _aligned(values: np.ndarray, sparse: bool) -> np.ndarray:
    """Copy a table into the order that suits X, with every long line on a cache line."""
    lines = values.T if sparse else values
    count, length = lines.shape
    stride = length if length < 16 else -(-length // 8) * 8
    memory = np.zeros(count * stride + 8)
    start = -memory.ctypes.data % 64 // 8
    copy = memory[start : start + count * stride].reshape(count, stride)[:, :length]
    copy[...] = lines
    return copy.T if sparse else copy


@dataclass(slots=True)
class Learner:
    """One or more outputs that see the same rows."""

    coef: np.ndarray
    units: np.ndarray
    clock: np.ndarray
    sums: np.ndarray | None = None
    l1_paid: np.ndarray | None = None

    @classmethod
    def starting_at(cls, coef: np.ndarray, intercept: np.ndarray, n_steps: float = 0) -> Self:
        """Return a learner with these weights. To train it, first measure and arrange it."""
        n_outputs = len(coef)
        learner = cls(coef, kernels.unit_table(n_outputs), np.zeros(Clock.N_CLOCK_FIELDS))
        learner.clock[[Clock.STEPS, Clock.SCALE]] = n_steps, 1
        learner.unit(Unit.INTERCEPT)[:] = intercept
        learner.unit(Unit.POSITIVE_CLASS)[:] = np.arange(n_outputs) if n_outputs > 1 else 1
        learner.unit(Unit.OWN_WEIGHT)[:] = 1
        return learner

    @classmethod
    def from_user(
        cls, coef: Any, intercept: Any, shape: tuple[int, int], n_steps: float = 0
    ) -> Self:
        """Check weights that the user gave, and start at them. None stands for zeros."""
        if coef is None:
            coef = np.broadcast_to(0.0, shape)
        else:
            coef = np.atleast_2d(coef.toarray() if issparse(coef) else np.asarray(coef, float))
            if coef.shape != shape or not np.isfinite(coef).all():
                raise ValueError(
                    f"Provided coef does not match dataset: it must be finite, with shape {shape}; "
                    f"its shape is {coef.shape}."
                )
        intercept = np.zeros(shape[0]) if intercept is None else np.asarray(intercept, float)
        if intercept.size != shape[0] or not np.isfinite(intercept).all():
            raise ValueError(
                f"Provided intercept does not match dataset: it must be finite, with shape "
                f"{shape[:1]}; its shape is {intercept.shape}."
            )
        return cls.starting_at(coef, intercept.ravel(), n_steps)

    def measure(self) -> None:
        """Compute the norms afresh."""
        if self.coef.strides == (0, 0) and not self.coef[0, 0]:
            return
        coef = self.coef.astype(np.float64, copy=False)
        self.unit(Unit.SQUARED_NORM)[:] = np.einsum("kj,kj->k", coef, coef)
        self.unit(Unit.ABSOLUTE_NORM)[:] = self.unit(Unit.SIZE_BOUND)[:] = abs(coef).sum(axis=1)

    def unit(self, name: int) -> np.ndarray:
        """Return a view of one number per output."""
        return self.units[name, : len(self.coef)]

    def arranged(self, sparse: bool, outputs: Any = slice(None)) -> Self:
        """Copy some outputs, or all, laid out for dense or for sparse rows."""
        tables = {
            name: _aligned(table[outputs], sparse)
            for name in _TABLES
            if (table := getattr(self, name)) is not None
        }
        n_outputs = len(tables["coef"])
        units = kernels.unit_table(n_outputs)
        units[:, :n_outputs] = self.units[:, : len(self.coef)][:, outputs]
        return type(self)(units=units, clock=self.clock.copy(), **tables)

    def equip(self, average: bool, l1: bool) -> None:
        """Add or drop the tables that averaging and an L1 penalty need."""
        if average != (self.sums is not None):
            self.sums = np.zeros(self.coef.shape) if average else None
            self.clock[[Clock.SCALE_SUM, Clock.AVERAGE_WEIGHT]] = 0
            self.unit(Unit.INTERCEPT_SUM)[:] = 0
        if l1 != (self.l1_paid is not None):
            self.l1_paid = np.zeros(self.coef.shape) if l1 else None
            self.clock[Clock.L1_OWED] = 0

    def latest(self, columns: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the current coefficients of some columns, and the intercepts."""
        return self.clock[Clock.SCALE] * self.coef[:, columns], self.unit(Unit.INTERCEPT).copy()

    def model(self, columns: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the same, averaged over past steps if the learner averages."""
        weight = self.clock[Clock.AVERAGE_WEIGHT]
        if self.sums is None or not weight:
            return self.latest(columns)
        coef = self.clock[Clock.SCALE_SUM] * self.coef[:, columns] - self.sums[:, columns]
        coef /= weight
        return coef, self.unit(Unit.INTERCEPT) - self.unit(Unit.INTERCEPT_SUM) / weight

    def set_average(self, coef: np.ndarray, intercept: np.ndarray, weight: float) -> None:
        """Make these the average so far, of steps with this total weight."""
        self.clock[[Clock.SCALE_SUM, Clock.AVERAGE_WEIGHT]] = 0, weight
        self.sums = -weight * coef
        self.unit(Unit.INTERCEPT_SUM)[:] = weight * (self.unit(Unit.INTERCEPT) - intercept)

    def save(self, columns: Any) -> list[tuple[np.ndarray, Any, np.ndarray]]:
        """Return (array, index, values) for all that rows with only these columns can change."""
        places: list[tuple[Any, Any]] = [(self.units, ...), (self.clock, ...)]
        places += [(getattr(self, name), (..., columns)) for name in _TABLES]
        return [(array, at, array[at].copy("K")) for array, at in places if array is not None]

    def as_dict(self) -> dict[str, Any]:
        """Return the plain arrays that a pickle holds."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
