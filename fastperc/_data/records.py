"""Rows as dicts, as a web service holds them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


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
            "X holds dicts, which only a model that was fitted on a data frame, or on dicts by "
            "partial_fit, can read. To fit on them, pass pandas.DataFrame(X)."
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
