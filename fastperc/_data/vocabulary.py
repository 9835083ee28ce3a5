"""The terms of a raw table that comes in batches, in which a new level gets a new term.

An encoding keeps each column's terms together and in order, so one new level would move all the
later ones. Here each term keeps the slot that it was first given. The columns are those of an
encoding, with slots for terms, and with these too:

    indicator   the slot that says that a number was missing
    firsts      the column's first numbers, if their median is to be the fill
"""

import warnings
from contextlib import suppress
from inspect import currentframe
from itertools import takewhile
from statistics import median_low
from traceback import walk_stack
from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.dispatch import kernels
from .columns import Column
from .lone_rows import as_row, lone_terms
from .lookup import exact_terms, lookup_of
from .matrix import DenseMatrix
from .number_line import UNSEEN
from .parts import IGNORED, TableMatrix
from .survey import texts_last
from .tables import Encoding, checked_table, copied_numbers, count_terms, indicator_of

FIRST_NUMBERS = 31  # a few wild ones cannot move their median, and the indicator does the rest
NO_NUMBERS = np.array([IGNORED], np.int32)  # the kernels want a column all the same


class News:
    """What a batch would add to a vocabulary, which takes it only once the batch is learnt."""

    def __init__(self, n_slots: int, max_levels: int | None, backfills: bool = False) -> None:
        self.n_slots, self.max_levels = n_slots, max_levels
        # Until a column has a number, its fill is zero, which may be far from all that follow. A
        # learner that `backfills` takes the first for the fill of the earlier rows too.
        self.backfills = backfills
        self.first_numbers: dict[int, float] = {}  # by their slots
        self.levels: dict[int, dict[Any, int]] = {}  # by the column's place
        self.changes: dict[int, dict[str, Any]] = {}
        self.orders: dict[int, list] = {}
        self.full: set[int] = set()  # the columns that had no room for a level

    def new_slot(self) -> int:
        """Return one that is free."""
        self.n_slots += 1
        return self.n_slots - 1


class _Published(NamedTuple):
    n_slots: int
    slots: np.ndarray
    changes: list[dict[str, Any]]  # that turn each column into an encoding's


def _callers_level() -> int:
    """Return the stacklevel of the first frame outside this package, as its caller counts."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    return sum(1 for _ in takewhile(lambda name: name.startswith("fastperc."), modules))


def _in_order(levels: dict, ranks: dict) -> list:
    """Order them as `fit` does: as their type declares or else sorted, and a missing one last."""
    present = [level for level in levels if level is not None]
    with suppress(TypeError):  # then they stay as they came
        is_declared = all(map(ranks.__contains__, present))
        present = sorted(present, key=ranks.__getitem__ if is_declared else texts_last)
    return present + [None] * (None in levels)


class Vocabulary:
    """It begins with the terms of an encoding, in their own places."""

    def __init__(self, encoding: Encoding) -> None:
        self.n_slots = count_terms(encoding)
        self.columns: Encoding = [
            column | {"levels": column["levels"] and dict(column["levels"])} for column in encoding
        ]
        self.names = [column["name"] for column in encoding]
        self._numbers = [place for place, column in enumerate(encoding) if not column["levels"]]
        self.places = np.array([encoding[place]["start"] for place in self._numbers], np.int32)
        self.fills = all(encoding[place]["fill"] is not None for place in self._numbers)
        self._are_texts = [_are_texts(column["levels"] or ()) for column in encoding]
        self._ranks: list[dict] = [_ranks(column.get("declared") or []) for column in encoding]
        self._is_moved = [False] * len(encoding)  # a level has come since
        self._full: set[int] = set()
        self._published = _Published(-1, self.places, [])

    @classmethod
    def beginning(cls, encoding: Encoding, max_levels: int | None) -> Self:
        """Return a stream's, given the encoding of its first batch, which is yet to be read."""
        own = cls(encoding)
        for column in own.columns:
            if len(column["levels"] or ()) > (max_levels or np.inf):
                column["levels"] = {}  # the rows will say which came first
            elif column["fill"] is not None:  # the mean would depend on where the batch ends
                column |= {"fill": 0.0, "firsts": []}
        return own

    def read(self, X: Any, news: News) -> TableMatrix:
        """Encode a batch in slots."""
        table = checked_table(X, self.columns)
        numbers, codes = copied_numbers(table, self._numbers, "C"), []
        for place, values in zip(self._numbers, numbers.T, strict=True):
            if self.columns[place]["fill"] is not None:
                codes += self._filled(place, values, news)
        for place, column in enumerate(self.columns):
            if column["levels"] is not None:
                codes.append(self._level_slots(place, table.column(place), news))
        by_row = np.column_stack(codes) if codes else np.empty((table.n_rows, 0), np.int32)
        matrix = TableMatrix.of_codes(numbers, self.places, by_row, news.n_slots)
        matrix.numbers.labels = [self.names[place] for place in self._numbers]
        return matrix

    def read_row(self, row: dict, takes_floats: bool, news: News) -> kernels.Matrix | None:
        """Do the same for one row, or return None, as `lone_terms` would."""

        def of_level(place: int, value: Any) -> int:
            return self._slot_of(place, value, None, news)

        def of_missing(place: int) -> int:
            return self._indicator(place, news)

        for place in self._numbers:
            value = row.get(self.names[place])
            is_missing = value is None or (isinstance(value, float) and value != value)
            if _n_wanted(self.columns[place]) and not is_missing:
                return None
        terms = lone_terms(row, self.columns, takes_floats, of_level, of_missing)
        if terms is None or (numbers := as_row(terms.numbers or [0])) is None:
            return None
        ones, offsets = np.array(terms.ones, np.int32), np.array([0, len(terms.ones)], np.int32)
        places = self.places if terms.numbers else NO_NUMBERS
        return kernels.table_matrix(
            DenseMatrix.of(numbers).view, places, ones, offsets, news.n_slots
        )

    def _indicator(self, place: int, news: News) -> int:
        if self.columns[place]["indicated"]:
            return indicator_of(self.columns[place])
        slot = news.new_slot()
        news.changes.setdefault(place, {}).update(indicated=True, indicator=slot)
        return slot

    def _filled(self, place: int, values: np.ndarray, news: News) -> list[np.ndarray]:
        """Fill in a column's missing numbers, and return their indicator's codes, if it has any."""
        column, is_missing = self.columns[place], np.isnan(values)
        fills = column["fill"]
        if more := values[~is_missing][: _n_wanted(column)].tolist() if _n_wanted(column) else []:
            firsts = column["firsts"] + more
            medians = [0.0] + [median_low(firsts[: last + 1]) for last in range(len(firsts))]
            if news.backfills and not column["firsts"]:
                news.first_numbers[column["start"]] = medians[0] = firsts[0]
            counts = len(column["firsts"]) + np.cumsum(~is_missing)[is_missing]
            fills = np.take(medians, counts, mode="clip")
            news.changes.setdefault(place, {}).update(firsts=firsts, fill=medians[-1])
        if not is_missing.any():
            return []
        values[is_missing] = fills
        return [np.where(is_missing, np.int32(self._indicator(place, news)), np.int32(IGNORED))]

    def _slot_of(self, place: int, value: Any, precision: str | None, news: News) -> int:
        """Return that of a value which is not yet a level. Below UNSEEN, it is refused."""
        column, added = self.columns[place], news.levels.setdefault(place, {})
        # As in one fit, texts that differ at all are two levels.
        is_plain = value is None or (type(value) is str and self._are_texts[place])
        if column["levels"] and not is_plain and value not in added:
            if (slot := (lookup := lookup_of(column, precision)).term_of(value)) != UNSEEN:
                return slot
            value = lookup.as_new_level(column["name"], value)
        if value not in added:
            if len(column["levels"]) + len(added) >= (news.max_levels or np.inf):
                news.full.add(place)
                return UNSEEN
            added[value] = news.new_slot()
        return added[value]

    def _level_slots(self, place: int, values: Column, news: News) -> np.ndarray:
        column = self.columns[place]
        codes, distinct, slots = exact_terms(column["levels"], values)
        by_row = slots[codes]
        if not len(strangers := codes[by_row == UNSEEN]):
            return by_row
        precision = values.precision()
        for code in dict.fromkeys(strangers.tolist()):  # in the order in which they come
            slots[code] = slot = self._slot_of(place, distinct[code], precision, news)
            if slot < UNSEEN:
                lookup_of(column, precision).refuse(column["name"], distinct[code], slot)
        if news.levels[place].keys() - {None} - self._ranks[place].keys():
            news.orders[place] = values.declared_order()
        return slots[codes]

    def newly_full(self, news: News) -> set[int]:
        """Return the columns that have just had to turn away their first level."""
        return news.full - self._full

    def warn_if_full(self, news: News) -> None:
        """Say, once for each column, that it takes no more levels."""
        for place in self.newly_full(news):
            warnings.warn(
                f"The column {self.names[place]!r} has reached max_levels={news.max_levels:,}. Any "
                "further level counts as unseen. Raise max_levels, or merge its rare levels.",
                stacklevel=_callers_level(),
            )

    def add(self, news: News) -> None:
        """Take what a batch has brought."""
        for place, levels in news.levels.items():
            self.columns[place]["levels"].update(levels)
            self._are_texts[place] &= _are_texts(levels)
            self._is_moved[place] |= bool(levels)
        for place, changes in news.changes.items():
            self.columns[place].update(changes)
        for place, order in news.orders.items():
            self._ranks[place] = _ranks(order)
        self.n_slots, self._full = news.n_slots, self._full | news.full

    def _publish(self) -> _Published:
        if (n_slots := self.n_slots) != self._published.n_slots:
            slots: list[int] = []
            changes = []
            for column, ranks, is_moved in zip(
                self.columns, self._ranks, self._is_moved, strict=True
            ):
                changes.append({"start": len(slots), "indicated": column["indicated"]})
                if column["levels"] is None:
                    slots += [column["start"], indicator_of(column)][: 1 + column["indicated"]]
                    continue
                own = column["levels"].copy()  # to which another thread may be adding
                levels = _in_order(own, ranks) if is_moved else list(own)
                terms = range(len(slots), len(slots) + len(levels))
                changes[-1]["levels"] = dict(zip(levels, terms, strict=True))
                slots += map(own.__getitem__, levels)
            self._published = _Published(n_slots, np.array(slots, np.int32), changes)
        return self._published

    def slots(self) -> np.ndarray:
        """Return each term's."""
        return self._publish().slots

    def encoding(self) -> Encoding:
        """Return that of the terms so far."""
        pairs = zip(self.columns, self._publish().changes, strict=True)
        encoding = [column | changes for column, changes in pairs]
        for column in encoding:
            column.pop("indicator", None)
        return encoding


def _n_wanted(column: dict[str, Any]) -> int:
    """Return how many more numbers will move its fill."""
    return FIRST_NUMBERS - len(column["firsts"]) if "firsts" in column else 0


def _ranks(order: list) -> dict:
    return dict(zip(order, range(len(order)), strict=True))


def _are_texts(levels: Any) -> bool:
    return set(map(type, levels)) <= {str, type(None)}
