"""One row of a raw table, as a service or an online learner has it, read in a few microseconds."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from .frames import is_pandas_frame
from .lookup import lookup_of
from .number_line import UNSEEN
from .tables import Encoding, indicator_of, typical_level

_NUMBERS = {float, int, bool}
_PLAIN = {*_NUMBERS, str, type(None)}


class Terms(NamedTuple):
    """A row's numbers, in the order of their columns, and the terms in which it has a one."""

    numbers: list
    ones: list[int]
    unseen: list[dict[str, Any]]  # the columns that have none of their levels


def lone_row(X: Any, names: Sequence) -> tuple[dict | None, bool]:
    """Return X's only row, if X is a dict or has these columns, and whether it is a dict."""
    row = X[0] if type(X) is list and len(X) == 1 else X
    if type(row) is dict:
        return row, True
    values: Any = None
    if is_pandas_frame(X):
        if len(X) == 1 and X.columns.tolist() == names:
            cells = X.iat  # any way to take the whole row is slower
            values = [cells[0, place] for place in range(len(names))]
    elif nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        values = frame.rows()[0] if len(frame) == 1 and frame.columns == names else None
    return values and dict(zip(names, values, strict=True)), False


def as_row(values: list) -> np.ndarray | None:
    """Return some numbers as an array of one row, if float64 can hold them."""
    try:
        return np.array([values], float)
    except OverflowError:  # JSON's integers have no limit
        return None


def plain_row(row: dict, names: list) -> np.ndarray | None:
    """Return one row of plain numbers, or None if it needs more care."""
    values = list(map(row.get, names))
    return as_row(values) if set(map(type, values)) <= _NUMBERS else None


def lone_terms(
    row: dict,
    encoding: Encoding,
    takes_floats: bool,
    of_level: Callable[[int, Any], int] | None = None,
    of_missing: Callable[[int], int] | None = None,
) -> Terms | None:
    """Return a row's, or None if it needs more care, as one that is to be refused does.

    A float that is no level is looked up only if it `takes_floats`, since one from a frame may be
    of a narrower type. A stream's two functions give new terms, by the column's place.
    """
    terms = Terms([], [], [])
    numbers, ones, unseen = terms
    n_indicators = 0  # which come first, as in a batch, so that the row's sums round alike
    for place, column in enumerate(encoding):
        value, levels = row.get(column["name"], row), column["levels"]
        if type(value) not in _PLAIN:
            if (
                not isinstance(value, np.floating | np.integer | np.bool_)
                or type(value) is np.timedelta64
            ):
                return None
            takes_floats &= type(value) is np.float64 or not levels
            value = value.item()
        value = value if value == value else None
        if levels is not None:
            if (term := levels.get(value)) is None:
                if type(value) is float and not takes_floats:
                    return None
                term = of_level(place, value) if of_level else lookup_of(column).term_of(value)
            if term < UNSEEN:
                return None
            if term == UNSEEN:
                unseen.append(column)
            else:
                ones.append(term)
        elif type(value) in _NUMBERS:
            numbers.append(value)
        elif value is None and column["fill"] is not None:
            numbers.append(column["fill"])
            if of_missing or column["indicated"]:
                ones.insert(n_indicators, of_missing(place) if of_missing else indicator_of(column))
                n_indicators += 1
        else:
            return None
    return terms


def values_and_terms(found: Terms, encoding: Encoding) -> tuple[np.ndarray | None, np.ndarray]:
    """Return a row of values, and the term of each. An unseen level is a typical one."""
    starts = [column["start"] for column in encoding if column["levels"] is None]
    values = as_row(found.numbers + [1] * len(found.ones) + [0])  # the 0 keeps it from being empty
    terms = np.array([*starts, *found.ones, 0], np.int32)
    for column in found.unseen:
        if values is not None and (typical := typical_level(column)):
            terms, values = np.append(terms, typical[0]), np.append(values, [typical[1]], axis=1)
    return values, terms
