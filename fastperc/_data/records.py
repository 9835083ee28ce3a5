"""Rows as dicts, as a web service holds them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

_NUMBERS = {float, int, bool}


class Records(NamedTuple):
    """A table of objects, with its columns' labels."""

    names: Sequence
    values: np.ndarray


def as_dicts(X: Any) -> Sequence[Mapping] | None:
    """Return the rows, if X is a dict or a list of them."""
    if type(X) is list or type(X) is tuple:
        return X if X and isinstance(X[0], Mapping) else None
    return (X,) if isinstance(X, Mapping) and not hasattr(X, "shape") else None  # DOK is a dict


def refuse_dicts(X: Any) -> None:
    """Refuse them where there are no columns' labels to read them by."""
    if as_dicts(X):
        raise ValueError(
            "X holds dicts, which only a model that was fitted on a data frame can read. To fit on "
            "them, pass pandas.DataFrame(X)."
        )


def read_dicts(rows: Sequence[Mapping], names: Sequence) -> Records:
    """Put the values in the columns' order. Other keys are ignored."""
    values = np.empty((len(rows), len(names)), object)
    for number, (row, out) in enumerate(zip(rows, values, strict=True)):
        if not isinstance(row, Mapping):
            raise ValueError(f"Row {number} of X is a {type(row).__name__}, but row 0 is a dict.")
        for place, name in enumerate(names):
            if name not in row:
                raise ValueError(f"Row {number} of X lacks {name!r}. A missing value is None.")
            out[place] = value = row[name]
            if hasattr(value, "__len__") and not isinstance(value, str | bytes):
                raise ValueError(
                    f"In row {number} of X, {name!r} is a {type(value).__name__}, not one value. "
                    "For a dict of columns, pass pandas.DataFrame(X)."
                )
    return Records(names, values)


def _as_row(values: list) -> np.ndarray | None:
    try:
        return np.array([values], float)
    except OverflowError:  # JSON's integers have no limit
        return None


def plain_row(row: dict, names: list) -> np.ndarray | None:
    """Return one row of plain numbers, or None if it needs more care."""
    values = list(map(row.get, names))
    return _as_row(values) if set(map(type, values)) <= _NUMBERS else None


def plain_terms(row: dict, encoding: list[dict[str, Any]]) -> tuple[Any, list[int]] | None:
    """Return one row's values and their terms, or None if it needs more care."""
    values: list = []
    terms: list[int] = []
    for column in encoding:
        value, levels = row.get(column["name"], row), column["levels"]
        if value is None and not levels and column["fill"] is not None:
            values += [column["fill"], 1][: 1 + column["indicated"]]
            terms += range(column["start"], column["start"] + 1 + column["indicated"])
        elif not levels and type(value) in _NUMBERS:
            values.append(value)
            terms.append(column["start"])
        elif levels and isinstance(value, str | int | float | None) and value in levels:
            values.append(1)
            terms.append(levels[value])
        else:
            return None
    return _as_row(values), terms
