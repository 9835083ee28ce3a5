"""The arrays in which a per-sample rule keeps what it has learnt; see src/online/learner.pxi."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from .._runtime.dispatch import kernels

Clock, Unit, Statistic = kernels.ClockField, kernels.UnitField, kernels.Statistic
_TABLES = "coef", "sums", "l1_paid"  # the arrays of shape (n_outputs, n_features)
# Weights that come with no rates count as learnt from at least so many rows, each with so much
# evidence. A hundred more rows then make up less than half of the average.
TRUSTED_ROWS, USUAL_EVIDENCE = 1000, 0.1


def _aligned(values: np.ndarray, sparse: bool) -> np.ndarray:
    """Copy a table into the order that suits X, with every long line on a cache line."""
    lines = values.T if sparse else values
    count, length = lines.shape
    stride = length if length < 16 else -(-length // 8) * 8
    memory = np.zeros(count * stride + 8)
    start = -memory.ctypes.data % 64 // 8
    copy = memory[start : start + count * stride].reshape(count, stride)[:, :length]
    if lines.any():  # or else its pages need not be touched
        copy[...] = lines
    return copy.T if sparse else copy


@dataclass(slots=True)
class Learner:
    """One or more outputs that see the same rows. Pickles freeze the names of these fields."""

    coef: np.ndarray
    units: np.ndarray
    clock: np.ndarray
    sums: np.ndarray | None = None
    l1_paid: np.ndarray | None = None
    statistics: np.ndarray | None = None  # for the automatic rate; see src/online/adaptive.pxi
    alpha: float = 0.0  # ... and the penalty of the shrinks that it has put off
    memory: float = math.inf  # that of its rule

    @classmethod
    def starting_at(cls, coef: np.ndarray, intercept: np.ndarray, n_steps: float = 0) -> Self:
        """Return a learner with these weights. To train it, first measure and arrange it."""
        n_outputs = len(coef)
        learner = cls(
            coef,
            kernels.padded_table(Unit.N_UNIT_FIELDS, n_outputs),
            np.zeros(Clock.N_CLOCK_FIELDS),
        )
        learner.clock[Clock.STEPS], learner.clock[Clock.SCALE] = n_steps, 1
        learner.unit(Unit.INTERCEPT)[:] = intercept
        learner.unit(Unit.POSITIVE_CLASS)[:] = np.arange(n_outputs) if n_outputs > 1 else 1
        learner.unit(Unit.OWN_WEIGHT)[:] = 1
        return learner

    @classmethod
    def from_user(cls, coef: Any, intercept: Any, shape: tuple[int, int]) -> Self:
        """Check weights that the user gave, and start at them."""
        return cls.starting_at(*cls.checked(coef, intercept, shape))

    @staticmethod
    def checked(coef: Any, intercept: Any, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return weights that the user gave. None stands for zeros."""
        if coef is None:
            coef = np.ndarray(shape, float, bytes(8), 0, (0, 0))  # as broadcast_to, but quicker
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
        return coef, intercept.ravel()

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
        tables: dict[str, Any] = {
            name: _aligned(table[outputs], sparse)
            for name in _TABLES
            if (table := getattr(self, name)) is not None
        }
        n_outputs = len(tables["coef"])
        units = kernels.padded_table(Unit.N_UNIT_FIELDS, n_outputs)
        units[:, :n_outputs] = self.units[:, : len(self.coef)][:, outputs]
        copy = replace(self, units=units, clock=self.clock.copy(), **tables)
        if self.statistics is not None:
            copy.statistics = _aligned(self.statistics, sparse)
            if not sparse:  # dense rows expect no shrink to be pending
                copy.coef[...], sums = self._shrunk(slice(None))
                if copy.sums is not None:
                    copy.sums[...] = sums
                copy.statistics[Statistic.SHRUNK_AT_TIME] = self.clock[Clock.TIME]
                copy.statistics[Statistic.SHRUNK_AT_WEIGHT] = self.clock[Clock.AVERAGE_WEIGHT]
        return copy

    def restarted(self) -> Self:
        """Return a learner with the same weights, average and count of steps, and nothing else."""
        learner = self.starting_at(*self.latest(), self.clock[Clock.STEPS])
        if self.sums is not None:
            learner.set_average(*self.model(), self.clock[Clock.AVERAGE_WEIGHT])
        return learner

    def moved_to(self, coef: np.ndarray, intercept: np.ndarray, rule: kernels.Rule) -> Self:
        """Return one with these weights. A neuron keeps its rates, and its average's weight."""
        learner = self.starting_at(coef, intercept, self.clock[Clock.STEPS])
        if not rule.is_neuron:
            return learner
        learner.alpha, learner.memory, clock = rule.l2, rule.memory, learner.clock
        if rule.rate == 0:
            statistics = kernels.padded_table(Statistic.N_STATISTICS, coef.shape[1])
            is_new = coef != 0
            if self.statistics is not None:
                statistics[...] = self.statistics
                clock[Clock.ROWS_SEEN :] = self.clock[Clock.ROWS_SEEN :]
                is_new = ~np.isclose(coef, self.model()[0], 1e-6, 0)  # float32 may have held them
            learner.statistics = statistics
            learner._trust(np.flatnonzero(is_new.any(axis=0)))
        n_steps = clock[Clock.STEPS] + 1 - rule.average_from
        if n_steps > 0:
            weight = rule.average_weight_at(clock[Clock.STEPS]) * n_steps / (1 if rule.rate else 5)
            learner.sums = np.zeros(coef.shape)
            clock[[Clock.SCALE_SUM, Clock.AVERAGE_WEIGHT]] = weight
        if learner.statistics is not None and clock[Clock.TIME]:
            learner.statistics[Statistic.SHRUNK_AT_TIME] = clock[Clock.TIME]
            learner.statistics[Statistic.SHRUNK_AT_WEIGHT] = clock[Clock.AVERAGE_WEIGHT]
        return learner

    def _trust(self, columns: np.ndarray) -> None:
        """Make the next steps small, and take none along a column until its scale is known."""
        assert self.statistics is not None
        if len(columns):
            n_rows = max(self.clock[Clock.STEPS], TRUSTED_ROWS)
            evidence = USUAL_EVIDENCE * min(n_rows, self.memory)
            names = [Clock.STEPS, Clock.TIME, Clock.TOTAL_EVIDENCE]
            self.clock[names] = np.maximum(self.clock[names], [n_rows, n_rows, evidence])
            np.maximum.at(self.statistics[Statistic.EVIDENCE], columns, evidence)
            self.statistics[Statistic.STIFFNESS, columns] = math.inf

    def equipped(self, rule: kernels.Rule, own_weights: np.ndarray | float) -> Self:
        """Return a learner that may share this one's tables, and has those that the rule needs."""
        average, automatic = rule.average_from < np.inf, rule.rate == 0
        learner = replace(self, units=self.units.copy(), clock=self.clock.copy())
        has_changed = automatic != (self.statistics is not None) or rule.memory != self.memory
        has_changed |= (automatic and rule.l2 != self.alpha) or average < (self.sums is not None)
        if rule.is_neuron and has_changed:
            learner = self.moved_to(*self.model(), rule)
        if average != (learner.sums is not None):
            learner.sums = np.zeros(self.coef.shape) if average else None
            learner.clock[[Clock.SCALE_SUM, Clock.AVERAGE_WEIGHT]] = 0
            learner.unit(Unit.INTERCEPT_SUM)[:] = 0
            if learner.statistics is not None:
                learner.statistics = learner.statistics.copy()
                learner.statistics[Statistic.SHRUNK_AT_WEIGHT] = 0
        if (rule.l1 > 0) != (learner.l1_paid is not None):
            learner.l1_paid = np.zeros(self.coef.shape) if rule.l1 else None
            learner.clock[Clock.L1_OWED] = 0
        learner.unit(Unit.OWN_WEIGHT)[:] = own_weights
        if not rule.is_neuron:
            learner.measure()
        return learner

    def _shrunk(self, columns: Any) -> tuple[np.ndarray, Any]:
        """Return some columns of coef and sums, after the shrinks that they have missed."""
        coef, sums = self.coef[:, columns], None if self.sums is None else self.sums[:, columns]
        if self.statistics is None or not self.alpha:
            return coef, sums
        statistics = self.statistics[:, : self.coef.shape[1]][:, columns]
        now, weight = self.clock[[Clock.TIME, Clock.AVERAGE_WEIGHT]]
        then, age = statistics[Statistic.SHRUNK_AT_TIME], min(now, self.memory)
        wait = self.alpha * age + statistics[Statistic.STIFFNESS] + 1e-300
        change = self.alpha * (np.minimum(then, age) - age) / wait  # as in the kernel `catch_up`
        if now > age:
            change += (1 + change) * np.expm1(self.alpha * (np.maximum(then, age) - now) / wait)
        change = coef * change
        if sums is not None:
            sums = sums + change * ((statistics[Statistic.SHRUNK_AT_WEIGHT] + weight) / 2)
        return coef + change, sums

    def latest(self, columns: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the current coefficients of some columns, and the intercepts."""
        return self.clock[Clock.SCALE] * self._shrunk(columns)[0], self.unit(Unit.INTERCEPT).copy()

    def model(self, columns: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """Return the same, averaged over past steps if the learner averages."""
        weight = self.clock[Clock.AVERAGE_WEIGHT]
        if self.sums is None or not weight:
            return self.latest(columns)
        coef, sums = self._shrunk(columns)
        coef = self.clock[Clock.SCALE_SUM] * coef - sums
        coef /= weight
        return coef, self.unit(Unit.INTERCEPT) - self.unit(Unit.INTERCEPT_SUM) / weight

    def add_step(self, coef: np.ndarray, intercept: np.ndarray, average_weight: float) -> None:
        """Take a step that was worked out elsewhere. The scale must be 1."""
        self.coef += coef
        self.unit(Unit.INTERCEPT)[:] += intercept
        if self.sums is not None:
            self.sums += self.clock[Clock.SCALE_SUM] * coef
            self.unit(Unit.INTERCEPT_SUM)[:] += self.clock[Clock.AVERAGE_WEIGHT] * intercept
        self.clock[[Clock.SCALE_SUM, Clock.AVERAGE_WEIGHT]] += average_weight
        self.clock[Clock.STEPS] += 1

    def set_average(self, coef: np.ndarray, intercept: np.ndarray, weight: float) -> None:
        """Make these the average so far, of steps with this total weight."""
        self.clock[[Clock.SCALE_SUM, Clock.AVERAGE_WEIGHT]] = 0, weight
        self.sums = -weight * coef
        self.unit(Unit.INTERCEPT_SUM)[:] = weight * (self.unit(Unit.INTERCEPT) - intercept)

    def save(self, columns: Any) -> list[tuple[np.ndarray, Any, np.ndarray]]:
        """Return (array, index, values) for all that rows with only these columns can change."""
        saved: list[tuple] = [(each, ..., each.copy()) for each in (self.units, self.clock)]
        for table in (getattr(self, name) for name in (*_TABLES, "statistics")):
            if table is not None:
                can_take = table.flags.f_contiguous and not isinstance(columns, slice)  # 3x quicker
                kept = table.T.take(columns, 0) if can_take else table.T[columns].copy("K")
                saved.append((table.T, columns, kept))
        return saved

    def as_dict(self) -> dict[str, Any]:
        """Return the plain arrays that a pickle holds: of a few columns, if the rest are unused."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        width = self.coef.shape[1]
        names = [name for name in (*_TABLES, "statistics") if state[name] is not None]
        is_used = np.any([state[name].any(axis=0) for name in names if name in _TABLES], axis=0)
        if self.statistics is not None:  # a column with no news has no others that matter
            is_used |= self.statistics[Statistic.N_NEWS, :width] > 0
        if 2 * len(columns := np.flatnonzero(is_used)) < width:
            state |= {name: state[name][:, columns] for name in names}
            state |= {"columns": columns, "n_features": width}
        return state

    @classmethod
    def from_dict(cls, columns: Any = None, n_features: int = 0, **state: Any) -> Self:
        """Undo `as_dict`."""
        for name in (*_TABLES, "statistics") if n_features else ():
            if (used := state[name]) is not None:
                shape = len(used), n_features
                state[name] = np.zeros(shape) if name in _TABLES else kernels.padded_table(*shape)
                state[name][:, columns] = used
        return cls(**state)
