"""Decide which columns of a raw table are levels and which are numbers, or refuse to guess."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .columns import DATES, Column, Kind, Table, as_number, kinds_in, refuse_dates
from .lookup import NUMBERS
from .number_line import as_band
from .records import Records
from .spelling import spelling
from .tables import Encoding

IDENTIFIER_SHARE, IDENTIFIER_ROWS = 0.9, 20  # distinct values among at least so many rows
# Words among numbers are strays if they are under these shares of the rows or of the distinct
# values. So "0", "1", "2", "3", "4+" in fair amounts are levels, and "n/a" among prices is not.
STRAY_ROWS, STRAY_VALUES = 0.1, 0.2
_WITH_COMMAS = re.compile(r"\s*[+-]?\d+(\.\d{3})*,[\d,.]+\s*")


class TableOptions(NamedTuple):
    """How to choose an encoding."""

    categorical_features: Any = "auto"
    missing: str = "raise"

    @property
    def asks_for_encoding(self) -> bool:
        """Whether even a matrix of numbers may need one."""
        return self.missing != "raise" or not isinstance(self.categorical_features, str)


class Survey(NamedTuple):
    """What some rows of one column hold."""

    name: Any
    counts: Counter | None  # of each value, if the column may be categorical
    order: list  # that its type declares
    is_declared: bool  # as categorical, by the user or by its type
    in_frame: bool  # where each column has its own type, so that text is text by choice
    sums: Any = None  # or else the total of its numbers, their count, and the count of the missing
    is_ordered: bool = False  # by its type
    precision: str | None = None  # of levels that are float32 or float16


def may_need_encoding(X: Any, options: TableOptions) -> bool:
    """Say, from the types alone, whether X may be more than a matrix of numbers."""
    if options.asks_for_encoding or _holds_text(X):
        return True
    return type(X) is not np.ndarray and bool(kinds_in(X) - {Kind.NUMBER})


def _holds_text(X: Any) -> bool:
    """Say so of rows in a list or an array, such as a ColumnTransformer makes of mixed columns."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple):
        return any(isinstance(value, str) for value in X[0])
    if not isinstance(X, np.ndarray) or X.ndim != 2 or X.dtype.kind not in "OTU":
        return False
    return X.dtype.kind != "O" or any(issubclass(each, str) for each in set(map(type, X.flat)))


def _has_typed_columns(X: Any) -> bool:
    """Say whether text is text by choice, since X holds numbers as numbers."""
    if hasattr(X, "columns") or isinstance(X, Records):
        return True
    return any(isinstance(value, float) and value == value for row in X[:1] for value in row)


def _listed(names: list, given: Any) -> list:
    """Return the labels that a list of labels, of positions or of booleans stands for."""
    listed = list(given)
    if listed and all(isinstance(each, bool | np.bool_) for each in listed):
        labels = list(given.index) if hasattr(given, "iloc") else list(range(len(listed)))
        if labels == list(range(len(listed))):
            if len(listed) != len(names):
                raise ValueError(
                    f"The 'categorical_features' parameter is a mask of {len(listed)} columns, "
                    f"but X has {len(names)}."
                )
            labels = names
        listed = [label for label, is_chosen in zip(labels, listed, strict=True) if is_chosen]
    by_place = dict(enumerate(names)) | {name: name for name in names}
    if unknown := [each for each in listed if each not in by_place]:
        raise ValueError(
            f"The 'categorical_features' parameter names {unknown}, which X does not have."
        )
    return [by_place[each] for each in listed]


def _count(column: Column) -> Counter:
    codes, values = column.factorise()
    found = np.bincount(np.where(codes < 0, len(values) - 1, codes), minlength=len(values))
    values, totals = list(compress(values, found.tolist())), found[found > 0].tolist()
    dict.update(counts := Counter[Any](), zip(values, totals, strict=True))
    if len(counts) < len(values):  # some were listed twice
        counts.clear()
        for value, total in zip(values, totals, strict=True):
            counts[value] += total
    return counts


def _complete_totals(table: Table, places: list[int]) -> dict[int, float]:
    """Sum the columns that lack no number all at once, if they are in one array."""
    values, held = table.block(places) or (np.empty((0, 0)), ())
    with np.errstate(all="ignore"):
        totals = values.sum(axis=0, dtype=float).tolist()
    return {place: total for place, total in zip(held, totals, strict=True) if total == total}


def survey(X: Any, options: TableOptions) -> list[Survey]:
    """Look at each column of some rows."""
    table, choice, surveys = Table(X), options.categorical_features, []
    is_by_type, in_frame = isinstance(choice, str), _has_typed_columns(X)
    listed = set() if is_by_type else set(_listed(list(table.names), choice))
    numeric = [place for place, kind in enumerate(table.kinds) if kind is Kind.NUMBER]
    fills = options.missing != "raise"
    totals = _complete_totals(table, numeric) if fills else dict.fromkeys(numeric, 0.0)
    for place, (name, kind) in enumerate(zip(table.names, table.kinds, strict=True)):
        is_declared = name in listed or (is_by_type and kind is Kind.CATEGORY)
        if is_declared or (is_by_type and kind is Kind.TEXT):
            counts = _count(column := table.column(place))
            if is_by_type and choice == "from_dtype":
                is_declared |= any(isinstance(value, str) for value in counts)
            found = Survey(name, counts, column.declared_order(), is_declared, in_frame)
            found = found._replace(is_ordered=column.is_ordered(), precision=column.precision())
            surveys.append(found)
            continue
        total, n_missing = totals.get(place), 0
        if total is None:
            n_missing = int(np.isnan(numbers := table.column(place).numbers()).sum())
            total = np.nansum(numbers, dtype=float)
        sums = np.array([total, table.n_rows - n_missing, n_missing])
        surveys.append(Survey(name, None, [], False, in_frame, sums))
    return surveys


def _merge(*parts: Survey) -> Survey:
    if parts[0].counts is None:
        return parts[0]._replace(sums=sum(part.sums for part in parts))
    counts: Counter = Counter()
    for part in parts:
        counts.update(part.counts)
    return parts[0]._replace(counts=counts, is_declared=any(part.is_declared for part in parts))


def _numbered(levels: list, start: int) -> dict[Any, int]:
    return dict(zip(levels, range(start, start + len(levels)), strict=True))


def texts_last(level: Any) -> tuple:
    """Return the key that sorts a level."""
    return isinstance(level, str), level


def _sorted_levels(found: Survey) -> list:
    """Return them in the declared order or else sorted, with a missing one last."""
    assert found.counts is not None
    missing = [None] * (None in found.counts)
    ranked = list(filter(found.counts.__contains__, found.order))
    if len(ranked + missing) == len(found.counts) and len(set(map(type, ranked))) == 1:
        return ranked + missing
    levels, ranks = found.counts.keys() - {None}, _numbered(found.order, 0)
    key: Any = None
    if len(set(map(type, levels))) > 1:
        others, key = {each for each in levels if not isinstance(each, str)}, texts_last
        texts = set(map(spelling, levels - others))  # a file read in chunks has both 1 and "1"
        levels -= {each for each in others if texts and spelling(each) in texts}
    key = ranks.get if levels <= ranks.keys() else key
    try:
        return sorted(levels, key=key) + missing
    except TypeError:
        raise ValueError(f"The column {found.name!r} mixes values that cannot be sorted.") from None


def _declared(found: Survey, levels: list) -> list | None:
    """Return what the type lists, if an order or a band gives a place to a level with no rows."""
    if not found.order or not (found.is_ordered or as_band(found.order[0])):
        return None
    is_wider = set(levels) - {None} < set(found.order)
    return found.order if is_wider else None


def _refuse_strays(found: Survey, numbers: dict, strays: list) -> None:
    """Refuse numbers that a few other values would turn into levels."""
    assert found.counts is not None
    words = [each for each in strays if not _WITH_COMMAS.fullmatch(str(each))]
    if len(words) == len(strays) and not numbers:
        return
    n_words, n_values = sum(found.counts[each] for each in words), len(set(numbers.values()))
    is_few = n_words < STRAY_ROWS * sum(found.counts[each] for each in [*numbers, *strays])
    is_few |= len(words) < STRAY_VALUES * (n_values + len(strays))
    if is_few or not any(letter.isalnum() for word in words for letter in str(word)):
        raise ValueError(
            f"The column {found.name!r} holds numbers, but also {(words or strays)[:3]}. If it is "
            "numbers, convert it, with NaN for what is missing, as pandas.to_numeric can. If it is "
            "levels, name it in categorical_features, or make it a category."
        )


def _are_words(values: set) -> bool:
    """Say, without parsing each, that none is a finite number, and that some are no number."""
    is_text = set(map(type, values)) == {str} and "".join([x[:1] for x in values]).isalpha()
    return is_text and None in map(as_number, values)


def _as_numbers(found: Survey) -> np.ndarray | None:
    """Return the sums of a column that is to be read as numbers."""
    if (counts := found.counts) is None or found.is_declared:
        return found.sums
    if _are_words(counts.keys() - {None}):
        return None
    if any(isinstance(value, DATES) for value in counts):
        refuse_dates(found.name)
    parsed = {value: as_number(value) for value in counts}
    numbers = {value: x for value, x in parsed.items() if x is not None and math.isfinite(x)}
    if strays := [value for value, x in parsed.items() if x is None]:
        _refuse_strays(found, numbers, strays)
        return None
    texts = [value for value in numbers if isinstance(value, str)]
    if found.in_frame and texts and all(x.is_integer() for x in numbers.values()):
        raise ValueError(
            f"The column {found.name!r} is text, but all whole numbers, such as {texts[0]!r}: it "
            "could be codes or amounts. For codes, name it in categorical_features, or make it a "
            "category. For amounts, convert it to a numeric type."
        )
    total = sum(x * counts[value] for value, x in numbers.items())
    count = sum(counts[value] for value in numbers)
    return np.array([total, count, counts.total() - count])


def choose_encoding(
    parts: Sequence[list[Survey]], options: TableOptions, warns_of_identifiers: bool = True
) -> Encoding | None:
    """Return the encoding of these surveys' rows, or None if they are a matrix of numbers."""
    encoding: Encoding = []
    start, fills = 0, options.missing == "indicate"
    for found in parts[0] if len(parts) == 1 else map(_merge, *parts):
        column: dict[str, Any] = {"name": found.name, "start": start, "levels": None}
        column |= {"shares": None, "fill": None, "indicated": False}
        if (sums := _as_numbers(found)) is not None:
            if fills:
                column |= {"fill": float(sums[0] / max(sums[1], 1)), "indicated": bool(sums[2])}
                column |= {} if sums[1] else {"firsts": []}  # a stream will find a better fill
            start += 1 + column["indicated"]
        else:
            levels = _sorted_levels(found)
            if warns_of_identifiers:
                _warn_of_an_identifier(found, len(levels))
            column["levels"] = _numbered(levels, start)
            is_numeric = all(each is None or isinstance(each, NUMBERS) for each in levels)
            column["ordered"] = found.is_ordered or (is_numeric and not found.order)
            column |= {"declared": _declared(found, levels), "precision": found.precision}
            column["monotonic"] = False
            start += len(levels)
        encoding.append(column)
    return encoding if fills or any(column["levels"] for column in encoding) else None


def _warn_of_an_identifier(found: Survey, n_levels: int) -> None:
    assert found.counts is not None
    if n_levels > IDENTIFIER_SHARE * (n_rows := found.counts.total()) and n_rows >= IDENTIFIER_ROWS:
        warnings.warn(
            f"The column {found.name!r} has {n_levels:,} distinct values in {n_rows:,} rows, so it "
            "looks like an identifier, from which nothing can be learnt. Drop it.",
            stacklevel=6,
        )
