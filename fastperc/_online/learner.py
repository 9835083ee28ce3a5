"""The tables in which a per-sample rule keeps what it has learnt; see src/online/learner.pxi."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.matrix import Matrix
from .._data.parts import IGNORED, TableMatrix
from .._runtime.dispatch import kernels
from .rule import Rule

Clock, Unit, Statistic = kernels.ClockField, kernels.UnitField, kernels.Statistic
COEF, SUMS, L1_PAID = range(3)  # the tables that have an entry for each output and term
Weights = tuple[np.ndarray, np.ndarray]  # coefficients and intercepts


class Layout(NamedTuple):
    """The shape of a model, and which of its terms come from the dense part of a row."""

    n_outputs: int
    n_terms: int
    n_inputs: int  # X's columns
    places: np.ndarray  # those terms, in order
    is_sparse: bool  # the rows have a sparse part

    @classmethod
    def of(cls, matrix: Matrix, n_outputs: int, n_inputs: int) -> Self:
        """Return that which suits some rows."""
        if isinstance(matrix, TableMatrix):
            places = matrix.places[matrix.places != IGNORED]
        else:
            places = np.arange(0 if matrix.is_sparse else matrix.n_features, dtype=np.int32)
        return cls(n_outputs, matrix.n_features, n_inputs, places, matrix.view.is_sparse)


class Part(NamedTuple):
    """A view of the dense table or of the records, with a line for each field."""

    statistics: np.ndarray
    weights: np.ndarray
    terms: Any  # an index of its columns among the model's


def _zeros(n_lines: int, length: int) -> np.ndarray:
    """Return a table that starts on a cache line. Its pages are not touched."""
    memory = np.zeros(n_lines * length + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + n_lines * length].reshape(n_lines, length)


class Learner:
    """One or more outputs that see the same rows. It begins at zero."""

    def __init__(self, rule: Rule, layout: Layout) -> None:
        self.rule, self.layout, count = rule, layout, layout.n_outputs
        self._tables = [COEF] + [SUMS] * rule.averages + [L1_PAID] * bool(rule.l1)
        n_fields = rule.is_automatic * Statistic.N_DENSE_STATISTICS + count * len(self._tables)
        self.dense = _zeros(n_fields, kernels.padded_length(len(layout.places)))
        size = kernels.record_size(rule._asdict(), count)
        self.records = _zeros(layout.n_terms * layout.is_sparse, size)
        self.units = np.zeros((Unit.N_UNIT_FIELDS, kernels.padded_length(count)))
        self.clock = np.zeros(Clock.N_CLOCK_FIELDS)
        self.clock[Clock.SCALE] = self.unit(Unit.OWN_WEIGHT)[:] = 1
        self.unit(Unit.POSITIVE_CLASS)[:] = np.arange(count) if count > 1 else 1
        self.trainer = kernels.Trainer(
            rule._asdict(), layout, self.dense, self.records, self.units, self.clock
        )

    def unit(self, name: int) -> np.ndarray:
        """Return a view of one number per output."""
        return self.units[name, : self.layout.n_outputs]

    def suits(self, rule: Rule, is_sparse: bool) -> bool:
        """Say whether it can go on as it is, under a rule and on rows of this kind."""
        return self.rule == rule and self.layout.is_sparse == is_sparse

    def parts(self) -> Iterator[Part]:
        """Yield the sparse part and then the dense, of those that it has."""
        places, is_automatic = self.layout.places, self.rule.is_automatic
        n_weights = self.layout.n_outputs * len(self._tables)
        if self.layout.is_sparse:
            count = is_automatic * Statistic.N_SPARSE_STATISTICS
            yield Part(self.records.T[:count], self.records.T[count:][:n_weights], slice(None))
        if len(places):
            count, table = is_automatic * Statistic.N_DENSE_STATISTICS, self.dense[:, : len(places)]
            yield Part(
                table[:count], table[count:], places if self.layout.is_sparse else slice(None)
            )

    def _lines(self, part: Part, table: int) -> np.ndarray:
        count = self.layout.n_outputs
        return part.weights[self._tables.index(table) * count :][:count]

    def read(self, table: int) -> np.ndarray:
        """Copy one, with shape (n_outputs, n_terms)."""
        values = np.empty(self.layout[:2])
        for part in self.parts():
            values[:, part.terms] = self._lines(part, table)
        return values

    def write(self, table: int, values: np.ndarray) -> None:
        """Replace one."""
        for part in self.parts():
            self._lines(part, table)[...] = values[:, part.terms]
        self._clear_dense_records()

    def _clear_dense_records(self) -> None:
        if self.layout.is_sparse:
            self.records[self.layout.places] = 0

    def latest(self) -> Weights:
        """Return the weights after the last step."""
        return self.trainer.weights(None, False, False)

    def model(self) -> Weights:
        """Return the same, averaged over past steps if the rule averages."""
        return self.trainer.weights(None, True, False)

    def set_latest(self, coef: np.ndarray, intercept: np.ndarray) -> None:
        """Give a new learner its weights."""
        self.unit(Unit.INTERCEPT)[:] = intercept
        if coef.any():  # or else the tables' pages need not be touched
            self.write(COEF, coef)
            self.unit(Unit.SQUARED_NORM)[:] = np.einsum("kj,kj->k", coef, coef)
            self.unit(Unit.ABSOLUTE_NORM)[:] = self.unit(Unit.SIZE_BOUND)[:] = abs(coef).sum(axis=1)

    def set_average(self, coef: np.ndarray, intercept: np.ndarray, weight: float) -> None:
        """Then make these the average so far, of steps with this total weight."""
        self.clock[Clock.AVERAGE_WEIGHT] = weight
        self.unit(Unit.INTERCEPT_SUM)[:] = weight * (self.unit(Unit.INTERCEPT) - intercept)
        self.write(SUMS, -weight * coef)
        if self.rule.is_automatic and self.layout.is_sparse:
            records = next(self.parts())
            self._lines(records, SUMS)[...] += weight * self._lines(records, COEF)

    def backfill(self, term: int, value: float) -> None:
        """Make the automatic rate's statistics those of a dense column that always held this value.

        It has always held zero. Either way it has had no deviation, and so has learnt nothing.
        """
        if self.clock[Clock.ROWS_SEEN]:
            column = self.dense[:, np.searchsorted(self.layout.places, term)]
            column[[Statistic.LOWEST, Statistic.HIGHEST, Statistic.MEAN, Statistic.LAST_VALUE]] = (
                value
            )
            column[Statistic.N_NEWS] = value != 0

    def of_outputs(self, outputs: np.ndarray) -> Self:
        """Copy some units of a perceptron."""
        own = type(self)(self.rule, self.layout._replace(n_outputs=len(outputs)))
        own.clock[:], own.units[:, : len(outputs)] = self.clock, self.units[:, outputs]
        lines = np.add.outer(self.layout.n_outputs * np.arange(len(self._tables)), outputs).ravel()
        own.dense[...] = self.dense[lines]
        if self.records.any():
            self.records.take(lines, axis=1, out=own.records, mode="clip")
        return own

    def as_dict(self, terms: np.ndarray | None = None) -> dict[str, Any]:
        """Return the plain values that a pickle holds, with the terms in this order if given.

        Only the records that are in use are kept.
        """
        layout, records = self.layout, self.records if terms is None else self.records[terms]
        if terms is not None:
            places = np.flatnonzero(np.isin(terms, layout.places)).astype(np.int32)
            layout = layout._replace(n_terms=len(terms), places=places)
        units, used = self.units.copy(), np.flatnonzero(records.any(axis=1))
        units[[Unit.LOSS, Unit.MISTAKES]] = 0  # they are of the last call, even a refused one
        tables = {"units": units, "clock": self.clock.copy(), "dense": self.dense.copy()}
        shape = {"rule": self.rule._asdict(), "layout": layout._asdict()}
        return shape | tables | {"used": used, "records": records[used]}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        """Undo `as_dict`."""
        layout = Layout(**state["layout"])
        own = cls(Rule(**state["rule"]), layout._replace(places=layout.places.astype(np.int32)))
        own.units[...], own.clock[:], own.dense[...] = (
            state["units"],
            state["clock"],
            state["dense"],
        )
        own.records[state["used"]] = state["records"]
        return own

    def with_room_for(self, n_terms: int) -> Self:
        """Return itself, or a copy with twice the records, so that growth costs little in all."""
        if n_terms <= self.layout.n_terms:
            return self
        layout = self.layout._replace(n_terms=max(n_terms, 2 * self.layout.n_terms))
        own = type(self)(self.rule, layout)
        own.units[...], own.clock[:], own.dense[...] = self.units, self.clock, self.dense
        own.records[: len(self.records)] = self.records
        return own
