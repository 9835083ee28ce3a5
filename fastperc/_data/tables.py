"""The terms that a raw table's columns become, and the rows that hold them.

An encoding is a list of plain dicts, one per column, since pickles hold it:

    name, start   the column's label, and its first term
    levels        each level's term, or None for a column of numbers; a missing level is None
    shares        of the levels in the score of an unseen one, or None if that is zero
    fill          what stands for a missing number, or None if those are refused
    indicated     whether the next term says that the number was missing
"""

from numbers import Integral
from typing import Any

import numpy as np

from .columns import columns_of
from .conversion import as_matrix
from .matrix import Matrix, TableMatrix
from .spelling import find_terms

Encoding = list[dict[str, Any]]


def span_of(column: dict[str, Any]) -> slice:
    """Return a column's terms."""
    count = len(column["levels"]) if column["levels"] else 1 + column["indicated"]
    return slice(column["start"], column["start"] + count)


def level_spans(encoding: Encoding | None) -> list[slice]:
    """Return the terms of each categorical column."""
    return [span_of(column) for column in encoding or () if column["levels"]]


def about_typical(
    encoding: Encoding, coef: np.ndarray, intercept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same model with a typical level at zero, since an unseen one adds nothing."""
    if columns := [column for column in encoding if column["shares"] is not None]:
        coef = coef.astype(float)
    for column in columns:
        typical = np.einsum("kj,j->k", coef[:, span_of(column)], column["shares"])
        coef[:, span_of(column)] -= typical[:, None]
        intercept = intercept + typical
    return coef, intercept


def terms_by_column(encoding: Encoding) -> dict[str, list[str]]:
    """Name each column's terms."""
    terms = {}
    for column in encoding:
        name = f"x{column['name']}" if isinstance(column["name"], Integral) else str(column["name"])
        if levels := column["levels"]:
            absent = "(missing)" if "missing" in levels else "missing"
            terms[name] = [f"{name}[{absent if each is None else each}]" for each in levels]
        else:
            terms[name] = [name, f"{name}[missing]"][: 1 + column["indicated"]]
    return terms


def count_terms(encoding: Encoding) -> int:
    """Return the width of the encoded rows."""
    return span_of(encoding[-1]).stop


def encode(X: Any, encoding: Encoding | None, narrow: bool = True) -> Matrix:
    """Return rows that hold their numbers, and the terms of their levels."""
    if encoding is None:
        return as_matrix(X, narrow)
    columns = columns_of(X)
    if len(columns) != len(encoding):
        raise ValueError(
            f"X has {len(columns)} features, but the model is expecting {len(encoding)}."
        )
    if not (n_rows := len(columns[0].values)):
        raise ValueError("X must have at least one row.")
    places = [column["start"] for column in encoding if not column["levels"]]
    n_coded = sum(bool(column["levels"]) or column["indicated"] for column in encoding)
    numbers, codes = np.empty((n_rows, len(places))), np.empty((n_rows, n_coded), np.int32)
    next_number, next_code = iter(numbers.T).__next__, iter(codes.T).__next__
    for column, values in zip(encoding, columns, strict=True):
        if levels := column["levels"]:
            found, names = values.factorise()
            if len(names) > n_rows:  # an Arrow dictionary may list values that no row has
                found, names = np.arange(n_rows), [names[code] for code in found.tolist()]
            next_code()[:] = np.array(find_terms(column["name"], levels, names), np.int32)[found]
            continue
        (out := next_number())[:] = values.numbers()
        if column["fill"] is not None:
            out[is_missing := np.isnan(out)] = column["fill"]
            if column["indicated"]:
                next_code()[:] = np.where(is_missing, column["start"] + 1, -1)
    labels = [column["name"] for column in encoding if not column["levels"]]
    return TableMatrix.of_codes(
        numbers, np.array(places, np.int32), codes, count_terms(encoding), labels
    )
