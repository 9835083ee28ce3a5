"""Find the term of each value in a categorical column.

A value is its level, or else another spelling of one, or else a number in a level's range.
"""

import datetime
import math
import threading
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property, lru_cache
from itertools import islice, pairwise, repeat
from typing import Any, NoReturn

import numpy as np

from .columns import DATES, Column, Kind
from .number_line import (
    AMBIGUOUS,
    OUTSIDE,
    UNSEEN,
    Band,
    Layer,
    NumberLine,
    as_band,
    is_interval,
    rounded,
    rounding_band,
)
from .spelling import MISSING, spelling

NUMBERS = int, float, Decimal
_CATCHING_UP = threading.Lock()
WRONG_TYPE = -4  # in place of a term, as those of `number_line` are


def fits_float(spelt: Decimal | str) -> bool:
    """Say whether a spelling is a number that float64 holds, and tells from its neighbours."""
    if isinstance(spelt, str):
        return False
    return abs(float(spelt)) < 2**53 and Decimal(repr(float(spelt))) == spelt


def _with_declared(
    levels: dict[Any, int], declared: Sequence, is_monotonic: bool
) -> dict[Any, int]:
    """Add the declared levels that had no rows. In an order, each joins the one before it."""
    if not declared:
        return levels
    known, term = {}, next((levels[each] for each in declared if each in levels), UNSEEN)
    for level in declared:
        term = levels.get(level, term if is_monotonic else UNSEEN)
        known[level] = term
    return known | levels


def _widened_precision(levels: list) -> str | None:
    """Recognise float32 that has been made float64, in which 0.1 is 0.10000000149."""
    if not all(type(x) is float and rounded(x, "float32") == x for x in levels):
        return None
    fractions = [x for x in levels if math.isfinite(x) and not x.is_integer()]
    return "float32" if any(float(str(np.float32(x))) != x for x in fractions) else None


def _is_whole(value: Any) -> bool:
    return type(value) is int or (
        type(value) is float and value.is_integer() and abs(value) < 2**53
    )


class Lookup:
    """One column's levels, and what other values stand for."""

    def __init__(
        self,
        levels: dict[Any, int],
        declared: Sequence,
        is_monotonic: bool,
        fit_precision: str | None,
        given_precision: str | None,
    ) -> None:
        terms = levels.copy()
        self.n_levels = len(terms)
        self.known: dict[Any, int] = {}
        self.groups: dict[Any, list] = {}  # the levels of each spelling
        self.intervals: list = []  # the levels that are intervals of pandas, of numbers or of times
        self._ranges: list[tuple[Band, int]] = []
        self._is_cut = self._spells_numbers = self._has_others = self._has_fractions = False
        self.missing = terms.pop(None, UNSEEN)
        self._add(_with_declared(terms, declared, is_monotonic).items())
        present = list(self.known)
        # An order is that of all numbers if it runs up or down them.
        self.has_steps = (
            is_monotonic
            and self.are_numbers
            and present in (sorted(present), sorted(present, reverse=True))
        )
        self.fit_precision = fit_precision or _widened_precision(present)
        self.given_precision = given_precision

    def _add(self, terms: Iterable[tuple[Any, int]]) -> None:
        for level, term in terms:
            if level is None:
                self.missing = term
                continue
            if level not in self.known:
                self.groups.setdefault(spelt := spelling(level), []).append(level)
                self._spells_numbers |= isinstance(spelt, Decimal)
                self._has_others |= not isinstance(level, NUMBERS)
                self._has_fractions |= not _is_whole(level)
                self.intervals += [level] * is_interval(level)
            if band := as_band(level):
                # Text with no half-open range among it, such as "(3, 4)", may well be pairs.
                self._is_cut |= band.has_low != band.has_high
                others = (
                    [each for each in self._ranges if each[0] != band]
                    if level in self.known
                    else self._ranges
                )
                others.append((band, term))
                self._ranges = others
            self.known[level] = term
        vars(self).pop("line", None)

    def catch_up(self, levels: dict[Any, int]) -> None:
        """Take the levels that a stream has added to the end of those that it was given."""
        with _CATCHING_UP:
            newest = list(islice(reversed(levels.items()), len(levels) - self.n_levels))
            self._add(reversed(newest))
            self.n_levels += len(newest)

    @property
    def takes_numbers(self) -> bool:
        return self._spells_numbers or not self.known

    @property
    def are_numbers(self) -> bool:
        return bool(self.known) and not self._has_others

    @property
    def bands(self) -> Layer:
        """The levels that are ranges of numbers."""
        return self._ranges if self.intervals or self._is_cut else []

    @property
    def are_bands(self) -> bool:
        """Whether all the levels are, so that a word is no more one of them than of numbers."""
        return 0 < len(self.bands) == len(self.known)

    def _numbers(self) -> list[tuple[float, int]]:
        """Return the levels that are numbers, or spell them, and that float64 can hold."""
        numbers = []
        for spelt, alike in self.groups.items():
            for level in alike:
                if isinstance(level, float) or self.has_steps:
                    numbers.append((float(level), self.known[level]))
                elif fits_float(spelt):
                    numbers.append((float(spelt), self.known[level]))
        return sorted(numbers)

    def _roundings(self, number: float) -> Band:
        """Return what a level would be in another precision."""
        if self.given_precision and self.given_precision != self.fit_precision:
            narrow = rounded(number, self.given_precision)
            if narrow != number:
                return Band(narrow, narrow)
        if self.fit_precision:
            return rounding_band(number, self.fit_precision)
        narrow = rounded(number, "float32")  # which reaches us as float64, from a dict or in SQL
        return Band(number, number) if narrow.is_integer() else Band(narrow, narrow)

    def _steps(self, numbers: list[tuple[float, int]]) -> Layer:
        """Give each level the numbers up to the next, and the first those below it too."""
        lows = [-math.inf]
        for (before, _), (number, _) in pairwise(numbers):
            low = min(number, self._roundings(number).low)
            lows.append(low if low > before else number)
        edges = zip(lows, [*lows[1:], math.inf], numbers, strict=True)
        return [(Band(low, high, True, False), term) for low, high, (_, term) in edges]

    @cached_property
    def line(self) -> NumberLine:
        """The term of each number."""
        numbers = self._numbers()
        exact = [(Band(number, number), term) for number, term in numbers]
        if self.has_steps:
            return NumberLine([self._steps(numbers), exact], UNSEEN)
        near = [(self._roundings(number), term) for number, term in numbers]
        return NumberLine([self.bands, near, exact], OUTSIDE if self.bands else UNSEEN)

    def term_of(self, value: Any) -> int:
        """Return that of any value. Below UNSEEN, it is refused."""
        if value is None or value in self.known:
            return self.known.get(value, self.missing)
        is_exact = not (self.has_steps or self.fit_precision or self.given_precision)
        if is_exact and self.known and not self._has_fractions and _is_whole(value):
            return UNSEEN  # a stream of new ids must not wait for the line to be drawn each time
        return self.by_spelling(value)

    def as_new_level(self, name: Any, value: Any) -> Any:
        """Return the level that a stream should add for an UNSEEN value."""
        if value in self.known or (spelt := spelling(value)) in MISSING:
            return value if value in self.known else None
        if spelt in self.groups:  # it is declared, but has had no rows
            return self.groups[spelt][0]
        if is_interval(value) and (others := [x for x in self.intervals if x.overlaps(value)]):
            raise ValueError(
                f"The column {name!r} holds {value}, which overlaps its level {others[0]}. Cut "
                "every batch at the same edges."
            )
        if not isinstance(spelt, Decimal):
            return value
        if self.bands:  # it may lie in such a one
            levels = [level for level in self.known if as_band(level)]
            layer = [(as_band(level), place) for place, level in enumerate(levels)]
            place = int(NumberLine([layer], UNSEEN).find(float(spelt)))  # type: ignore[list-item]
            return levels[place] if place >= 0 else value
        if self.are_numbers and not isinstance(value, NUMBERS):
            return int(spelt) if spelt == spelt.to_integral_value() else float(spelt)
        return value

    def by_spelling(self, value: Any) -> int:
        """Return the term of a value that is not exactly a level. Below UNSEEN, it is refused."""
        spelt = spelling(value)
        if alike := self.groups.get(spelt):
            return self.known[alike[0]] if len(alike) == 1 else AMBIGUOUS
        if spelt in MISSING:
            return self.missing
        if isinstance(value, NUMBERS) and self.bands:
            return int(self.line.find(float(Decimal(value))))  # a huge integer becomes infinity
        # "true" spells 1 only beside levels that are numbers. It is in no band.
        is_word = isinstance(value, str) and not self.takes_numbers and value.strip().isalpha()
        if isinstance(spelt, Decimal) and not is_word:
            if self.takes_numbers or self.bands:
                return int(self.line.find(float(spelt)))
        elif self.are_numbers or (self.are_bands and not str(spelt).endswith((")", "]"))):
            return WRONG_TYPE
        if isinstance(value, NUMBERS) and not self.takes_numbers:
            return WRONG_TYPE
        return self._by_time(value)

    def _by_time(self, value: Any) -> int:
        """Find a time among intervals, or one that is written in ISO 8601, as JSON has them."""
        first = next(iter(self.known), None)
        if isinstance(value, str) and isinstance(getattr(first, "left", first), datetime.datetime):
            try:
                value = datetime.datetime.fromisoformat(value)
            except ValueError:
                return UNSEEN
        if not isinstance(value, DATES):
            return UNSEEN
        if self.intervals:
            try:
                terms = [self.known[each] for each in self.intervals if value in each]
            except TypeError:
                return WRONG_TYPE
            return AMBIGUOUS if len(terms) > 1 else terms[0] if terms else OUTSIDE
        are_times = isinstance(value, datetime.datetime) and isinstance(first, datetime.datetime)
        if are_times and (value.tzinfo is None) != (first.tzinfo is None):  # type: ignore[union-attr]
            return WRONG_TYPE
        return self.known.get(value, UNSEEN)

    def refuse(self, name: Any, value: Any, reason: int) -> NoReturn:
        """Say why a value has no term."""
        levels, opening = list(self.known), f"The column {name!r} holds {value!r}"
        if reason == OUTSIDE:
            raise ValueError(
                f"{opening}, which is in none of its bands, from {levels[0]} to {levels[-1]}."
            )
        if reason == AMBIGUOUS:
            alike = self.groups.get(spelling(value))
            which = f"any of its levels {alike}" if alike else "more than one of its levels"
            raise ValueError(f"{opening}, which could be {which}.")
        raise ValueError(
            f"{opening}, but its levels are of another type, such as {levels[0]!r}. Write them as "
            "they were in fit."
        )


class _Same:
    """A column's levels, as a key that need not look at them."""

    def __init__(self, column: dict[str, Any]) -> None:
        self.levels, self.declared = column["levels"], column.get("declared") or ()

    def __hash__(self) -> int:
        return id(self.levels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.levels is other.levels


@lru_cache(64)  # a service asks again for each row with an unseen level
def _cached_lookup(column: _Same, *options: Any) -> Lookup:
    return Lookup(column.levels, column.declared, *options)


def lookup_of(column: dict[str, Any], given_precision: str | None = None) -> Lookup:
    """Return that of a column of an encoding, for values that are float32 or float16 if given."""
    options = bool(column.get("monotonic")), column.get("precision"), given_precision
    lookup = _cached_lookup(_Same(column), *options)
    if lookup.n_levels < len(column["levels"]):
        lookup.catch_up(column["levels"])
    return lookup


def _band_terms(lookup: Lookup, values: Column) -> np.ndarray:
    """Find raw numbers all at once, since nearly all of them may be distinct."""
    numbers = values.numbers().astype(float, copy=False)
    terms = np.where(np.isnan(numbers), np.int32(lookup.missing), lookup.line.find(numbers))
    if terms[worst := terms.argmin()] < UNSEEN:
        lookup.refuse(values.name, numbers[worst].item(), terms[worst])
    return terms


def exact_terms(levels: dict[Any, int], values: Column) -> tuple[np.ndarray, list, np.ndarray]:
    """Return `Column.factorise`, and the term of each distinct value that is exactly a level."""
    codes, distinct = values.factorise()
    if len(distinct) > len(codes):  # an Arrow dictionary may list values that no row has
        codes, distinct = np.arange(len(codes)), [distinct[code] for code in codes.tolist()]
    terms = np.fromiter(map(levels.get, distinct, repeat(UNSEEN)), np.int32, len(distinct))
    return codes, distinct, terms


def find_terms(column: dict[str, Any], values: Column) -> np.ndarray:
    """Return each row's term, or UNSEEN."""
    levels = column["levels"]
    if values.kind is Kind.NUMBER and not isinstance(next(iter(levels)), NUMBERS):
        lookup = lookup_of(column, values.precision())
        if lookup.bands:
            return _band_terms(lookup, values)
    codes, distinct, terms = exact_terms(levels, values)
    unseen = np.flatnonzero(terms == UNSEEN).tolist()
    if not (strangers := [index for index in unseen if distinct[index] is not None]):
        return terms[codes]
    lookup = lookup_of(column, values.precision())
    for index in strangers:
        terms[index] = lookup.term_of(distinct[index])
    terms = terms[codes]
    if terms[worst := terms.argmin()] < UNSEEN:
        lookup.refuse(column["name"], distinct[codes[worst]], terms[worst])
    return terms
