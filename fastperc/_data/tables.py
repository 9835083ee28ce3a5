"""The terms that a raw table's columns become, and the rows that hold them.

An encoding is a list of plain dicts, one per column, since pickles hold it:

    name, start   the column's label, and its first term
    levels        each level's term, or None for a column of numbers; a missing level is None
    ordered       whether the levels have an order: their type's, or that of numbers
    declared      all that the type lists, if they are ordered or bands and some had no rows
    monotonic     whether monotonic_cst keeps the levels in order
    precision     "float32" or "float16", if the levels were of that type
    shares        of the levels in the score of an unseen one; EQUAL; or None if that is zero
    fill          what stands for a missing number, or None if those are refused
    means, spread of its terms and of its first, in the rows of the fit; None in an older model
    indicated     whether the next term says that the number was missing

`ordered` and the three after it may be absent. vocabulary.py has the few that a stream adds.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np

from .._runtime.dispatch import kernels
from .columns import FEW_ROWS, Table
from .conversion import as_matrix, copy_as
from .lookup import find_terms
from .matrix import DenseMatrix, Matrix
from .parts import IGNORED, TableMatrix

FEW_COLUMNS = 8  # of a pandas frame are quicker to fetch one by one than as a block
EQUAL = "equal"  # shares that need no update when a stream adds a level
# A row with an unseen level reads all that are averaged. The mean of many stays near zero: on the
# flights it was up to 0.6 for three levels, 0.2 for a hundred and 0.03 for a thousand.
MOST_AVERAGED = 1000
Encoding = list[dict[str, Any]]
# An array, the place in the table of each of its columns, and the codes of the missing.
_Numbers = tuple[np.ndarray, Sequence[int], list[np.ndarray]]


def span_of(column: dict[str, Any]) -> slice:
    """Return a column's terms."""
    count = len(column["levels"]) if column["levels"] else 1 + column["indicated"]
    return slice(column["start"], column["start"] + count)


def indicator_of(column: dict[str, Any]) -> int:
    """Return the term that says that a column's number was missing."""
    return column.get("indicator", column["start"] + 1)


def level_spans(encoding: Encoding | None) -> list[slice]:
    """Return the terms of each categorical column."""
    return [span_of(column) for column in encoding or () if column["levels"]]


def plain_encoding(names: Sequence) -> Encoding:
    """Return that of columns of numbers, none of which may be missing."""
    plain = {"levels": None, "shares": None, "fill": None, "indicated": False}
    return [plain | {"name": name, "start": place} for place, name in enumerate(names)]


def typical_level(column: dict[str, Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the terms that an unseen level is a mixture of, and their shares, unless it is 0."""
    shares, levels = column["shares"], column["levels"]
    if not isinstance(shares, str):
        return None if shares is None else (np.r_[span_of(column)].astype(np.int32), shares)
    if not 0 < len(levels) <= MOST_AVERAGED:
        return None
    terms = np.array(list(levels.values()), np.int32)
    return terms, np.full(len(terms), 1 / len(terms))


def typical_weight(column: dict[str, Any], coef: np.ndarray) -> np.ndarray:
    """Return that of a level that the column has not seen, for each output."""
    if not (typical := typical_level(column)):
        return np.zeros(len(coef))
    return np.einsum("kj,j->k", coef[:, typical[0]], typical[1])


def about_typical(
    encoding: Encoding, coef: np.ndarray, intercept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same model with a typical level at zero, since an unseen one adds nothing."""
    if columns := [column for column in encoding if column["shares"] is not None]:
        coef = coef.astype(float)
    for column in columns:
        typical = typical_weight(column, coef)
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


def checked_table(X: Any, encoding: Encoding) -> Table:
    """View one that has rows, and the encoding's count of columns."""
    table = Table(X)
    if len(table.names) != len(encoding):
        raise ValueError(
            f"X has {len(table.names)} features, but the model is expecting {len(encoding)}."
        )
    if not table.n_rows:
        raise ValueError("X must have at least one row.")
    return table


def encode(X: Any, encoding: Encoding | None, narrow: bool = True, n_slots: int = 0) -> Matrix:
    """Return rows that hold their numbers, and the terms of their levels.

    A vocabulary's columns must come with its `n_slots`.
    """
    if encoding is None:
        return as_matrix(X, narrow)
    table = checked_table(X, encoding)
    places = [place for place, column in enumerate(encoding) if not column["levels"]]
    numbers, held, codes = _in_place(table, encoding, places) or _copied(table, encoding, places)
    for place, column in enumerate(encoding):
        if column["levels"]:
            codes.append(find_terms(column, table.column(place)))
    columns = [encoding[place] for place in held]
    terms = [IGNORED if column["levels"] else column["start"] for column in columns]
    by_row = np.column_stack(codes) if codes else np.empty((table.n_rows, 0), np.int32)
    matrix = TableMatrix.of_codes(numbers, terms, by_row, n_slots or count_terms(encoding))
    matrix.numbers.labels = [column["name"] for column in columns]
    return matrix


def _in_place(table: Table, encoding: Encoding, places: list[int]) -> _Numbers | None:
    """Return the numbers as they lie, if the kernels can read them and none is to be filled in."""
    values, held = table.block(places) or (np.empty(0), ())
    if not (view := kernels.dense_matrix(values, narrow=True)):
        return None
    may_lack = len(held) > len(places) or encoding[places[0]]["fill"] is not None
    return None if may_lack and not DenseMatrix(view).is_finite() else (view.arrays, held, [])


def copied_numbers(table: Table, places: list[int], order: Literal["C", "K"]) -> np.ndarray:
    """Return some columns in float64, with NaN for what is missing."""
    is_small = table.n_rows <= FEW_ROWS and len(places) <= FEW_COLUMNS
    block = None if is_small else table.block(places)
    if block and len(block[1]) == len(places):
        return copy_as(block[0], float, order)
    numbers = np.empty((table.n_rows, len(places)), order="C" if order == "C" else "F")
    for out, place in zip(numbers.T, places, strict=True):
        out[:] = table.column(place).numbers()
    return numbers


def _copied(table: Table, encoding: Encoding, places: list[int]) -> _Numbers:
    numbers, codes = copied_numbers(table, places, "K"), []
    if places and encoding[places[0]]["fill"] is not None:
        for index in np.flatnonzero(np.isnan(numbers).any(axis=0)):
            column, out = encoding[places[index]], numbers[:, index]
            out[is_missing := np.isnan(out)] = column["fill"]
            if column["indicated"]:
                codes.append(
                    np.where(is_missing, np.int32(indicator_of(column)), np.int32(IGNORED))
                )
    return numbers, places, codes
