"""What logistic regression keeps of its earlier batches, such that one more costs its own entries.

A batch moves only the coefficients of the columns that it uses. What it would do to the others'
curvature, and what forgetting would, is worked out when they are next used or read.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.tables import Encoding, span_of
from .._data.vocabulary import Vocabulary
from .._estimator.streams import Stream
from .._runtime.memory import require_memory
from .._sums.quadratics import MOST_IN_FULL, Diagonal, Full
from .problem import MODEL_COPIES, Model

# As it is pickled: the fields of a Hessian, "ridge", "weight", and "columns" if it lacks some.
# A stream of raw tables adds "rows_weight", on which its encoding's means rest.
Record = dict[str, Any]
# A slot's row holds these for each output, as they were at its last batch.
COEF, MEAN, ROOT, TOTAL = range(4)
# ... and then the age at that time, and the weighted sums of its values and squared deviations.
AGE, SUM, SCATTER = range(-3, 0)


def hessian_of(record: Record) -> Diagonal | Full:
    """Return that of the columns that the record has."""
    kind: Any = Full if "triangle" in record else Diagonal
    return kind(*map(record.get, kind._fields))


class Totals(NamedTuple):
    """What does not belong to any column. There is a record for each class against the rest."""

    intercept: np.ndarray
    curvatures: np.ndarray  # of each output
    records: list[Record]  # with a whole Hessian, or else with none of a diagonal's tables
    weight: float = 0.0  # of the rows in SUM and SCATTER
    age: float = 0.0  # minus the logarithm of the share that the first rows still count for


class LogisticStream(Stream):
    """The model, and a quadratic about it for the rows so far."""

    def __init__(
        self, table: np.ndarray, n_slots: int, totals: Totals, vocabulary: Vocabulary | None
    ) -> None:
        super().__init__(vocabulary)
        self.table, self.n_slots, self.totals = table, n_slots, totals

    @classmethod
    def empty(cls, n_outputs: int, n_slots: int, vocabulary: Vocabulary | None) -> Self:
        """Return one that has seen no rows."""
        require_memory(4 + MODEL_COPIES, n_outputs, n_slots)
        totals = Totals(np.zeros(n_outputs), np.ones(n_outputs), [])
        return cls(np.zeros((n_slots, 4 * n_outputs + 3)), n_slots, totals, vocabulary)

    @classmethod
    def of_fit(cls, model: Model, records: list[Record], encoding: Encoding | None) -> Self:
        """Return one that goes on from the attributes of a fit, or of a pickle."""
        n_outputs, n_terms = model.coef.shape
        unshared = [column | {"shares": None} for column in encoding or ()]  # batches change them
        own = cls.empty(n_outputs, n_terms, Vocabulary(unshared) if encoding else None)
        columns = records[0].get("columns")
        at = slice(None) if columns is None else columns
        own = own.after(columns, model._replace(coef=model.coef[:, at]), records, 1)
        moved = np.flatnonzero(model.coef.any(axis=0))  # which the user may have assigned
        own._field(own.table, COEF)[moved] = model.coef.T[moved]
        own.totals = own.totals._replace(
            weight=records[0].get("rows_weight") or records[0]["weight"]
        )
        for column in encoding or ():
            own.table[span_of(column), SUM] = own.totals.weight * column["means"]
            own.table[column["start"], SCATTER] = own.totals.weight * column["spread"] ** 2
        own.has_typical = any(column["shares"] is not None for column in encoding or ())
        return own

    @property
    def ridge(self) -> float:
        return self.totals.records[0]["ridge"] if self.totals.records else 0.0

    def _field(self, rows: np.ndarray, field: int) -> np.ndarray:
        count = len(self.totals.intercept)
        return rows[:, field * count : (field + 1) * count]

    def is_small(self, one_vs_rest: bool) -> bool:
        """Say whether each record would have the whole Hessian."""
        return (self.n_slots + 1) * (
            1 if one_vs_rest else len(self.totals.intercept)
        ) <= MOST_IN_FULL

    def with_room_for(self, n_slots: int) -> Self:
        """Return a stream of so many slots, which may share its table with this one."""
        table = self.table
        if n_slots > len(table):
            table = np.zeros((max(n_slots, 2 * len(table)), table.shape[1]))
            table[: len(self.table)] = self.table
        return type(self)(table, n_slots, self.totals, self.vocabulary)

    def backfilled(self, numbers: dict[int, float]) -> Self:
        """Return the stream whose rows held these numbers in some slots, where they held zeros."""
        if not (numbers and self.totals.records):
            return self
        slots, values, table = list(numbers), np.c_[list(numbers.values())], self.table.copy()
        self._field(table, MEAN)[slots], table[slots, SUM] = (
            values,
            self.totals.weight * values[:, 0],
        )
        self._field(table, TOTAL)[slots], table[slots, AGE] = (
            self.totals.curvatures,
            self.totals.age,
        )
        records = [record.copy() for record in self.totals.records]
        for record in records if "centre" in records[0] else ():
            record["centre"] = record["centre"].copy()
            record["centre"][slots] = values[:, 0]
        return type(self)(
            table, self.n_slots, self.totals._replace(records=records), self.vocabulary
        )

    def _rows(self, slots: np.ndarray | None) -> np.ndarray:
        """Copy some slots' rows, as they would be had every batch since held zeros in them."""
        rows = self.table[: self.n_slots].copy() if slots is None else self.table.take(slots, 0)
        coef, means, roots, totals = (self._field(rows, each) for each in range(4))
        share = np.exp(rows[:, [AGE]] - self.totals.age)
        kept, scatters = totals * share / self.totals.curvatures, roots**2
        if self.totals.age and self.ridge:  # the ridge does not fade, so it gains on the rows
            coef *= share * (scatters + self.ridge) / (share * scatters + self.ridge)
        roots[...] = np.sqrt(share * (scatters + totals * means**2 * np.maximum(1 - kept, 0)))
        means *= kept
        rows[:, SUM:] *= share
        return rows

    def model(self, slots: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if self.totals.age:
            coef = self._field(self._rows(slots), COEF)
        else:
            coef = self._field(self.table, COEF)[slice(self.n_slots) if slots is None else slots]
        return coef.T.copy(), self.totals.intercept.copy()

    def past(self, slots: np.ndarray | None, is_whole: bool) -> tuple[Model, list[Record]]:
        """Return the model and the records of some slots. Only all can have a whole Hessian."""
        rows, records = self._rows(slots), []
        for index, record in enumerate(self.totals.records):
            if "triangle" in record and is_whole:
                columns = np.arange(self.n_slots) if slots is None else slots
                records.append(
                    record
                    | Full(record["triangle"], record["centre"], record["total"])
                    .of_columns(columns)
                    ._asdict()
                )
                continue
            own = slice(None) if len(self.totals.records) == 1 else slice(index, index + 1)
            means, roots = (self._field(rows, each)[:, own].astype("f") for each in (MEAN, ROOT))
            hessian = Diagonal(self.totals.curvatures[own], means, roots, record["total"])
            records.append(hessian._asdict() | {name: record[name] for name in ("ridge", "weight")})
        return Model(self._field(rows, COEF).T.copy(), self.totals.intercept), records

    def after(
        self,
        slots: np.ndarray | None,
        model: Model,
        records: list[Record],
        share: float,
        moments: tuple[float, np.ndarray, np.ndarray] | None = None,
    ) -> Self:
        """Write the results of a batch to the table, and return the stream that now owns it.

        The earlier rows count for a `share` of what they did. A raw table's batch has `moments`:
        its weight, and each column's mean and standard deviation.
        """
        hessians = [hessian_of(record) for record in records]
        diagonals = [
            each if isinstance(each, Diagonal) else Diagonal.of(each.moments(), each.total)
            for each in hessians
        ]
        curvatures = np.concatenate([each.totals for each in diagonals])
        rows, age = self._rows(slots), self.totals.age - math.log(max(share, 1e-300))
        self._field(rows, COEF)[...], self._field(rows, TOTAL)[...] = model.coef.T, curvatures
        self._field(rows, MEAN)[...] = np.hstack([each.means for each in diagonals])
        self._field(rows, ROOT)[...] = np.hstack([each.roots for each in diagonals])
        rows[:, AGE] = age
        weight, earlier = 0.0, share * self.totals.weight
        if moments:
            weight, means, spreads = moments
            between = (
                (rows[:, SUM] / (self.totals.weight or 1) - means) ** 2
                * earlier
                / (earlier + weight)
            )
            rows[:, SCATTER] = share * rows[:, SCATTER] + weight * (spreads**2 + between)
            rows[:, SUM] = share * rows[:, SUM] + weight * means
        dropped = {"means", "roots", "totals", "columns"} | (
            {"triangle", "centre"} if slots is not None else set()
        )
        kept = [{key: record[key] for key in record if key not in dropped} for record in records]
        totals = Totals(model.intercept.astype(float), curvatures, kept, earlier + weight, age)
        stream = type(self)(self.table, self.n_slots, totals, self.vocabulary)
        self.table[slice(self.n_slots) if slots is None else slots] = rows
        return stream

    def encoding(self) -> Encoding | None:
        return self._encoding

    @cached_property
    def _encoding(self) -> Encoding | None:
        """It holds, since each batch makes a new stream."""
        if not (self.vocabulary and (encoding := super().encoding())):
            return None
        means, variances = self._rows(self.vocabulary.slots())[:, SUM:].T / (
            self.totals.weight or 1
        )
        for column in encoding:
            column["means"] = own = means[span_of(column)].copy()
            column["spread"] = math.sqrt(variances[column["start"]])
            is_typical = self.has_typical and column["levels"] and own.any()
            column["shares"] = own / own.sum() if is_typical else None
        return encoding

    def stored(self) -> dict[str, Any]:
        model, records = self.past(self.slots(), is_whole=True)
        if self.vocabulary:
            records[0]["rows_weight"] = self.totals.weight
        if "roots" in records[0]:
            tables = [record[name] for record in records for name in ("means", "roots")]
            used = np.flatnonzero(np.hstack(tables).any(axis=1))
            for record in records if 2 * len(used) < len(tables[0]) else ():
                record.update(
                    means=record["means"][used], roots=record["roots"][used], columns=used
                )
        return {"coef_": model.coef, "intercept_": model.intercept.copy(), "_quadratics": records}
