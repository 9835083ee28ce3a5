"""Raw tables: which columns are levels, what is missing, and the terms that they become.

An encoding is a list of plain dicts, one per column, since pickles hold it:

    name, start   the column's label, and its first term
    levels        each level's term, or None for a column of numbers; a missing level is None
    reference     whether the first level is left out of the rows, so that its coefficient is zero
    fill          what stands for a missing number, or None if those are refused
    indicated     whether the next term says that the number was missing
"""

import math
import warnings
from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .conversion import as_matrix, refuse_masked
from .frames import refuse_lazy
from .matrix import Matrix, TableMatrix

Encoding = list[dict[str, Any]]
FEW_ROWS = 64  # are quicker to look up one by one than to factorise
IDENTIFIER_SHARE, IDENTIFIER_ROWS = 0.9, 20  # distinct values among at least so many rows
_TEXT, _CATEGORY = (nw.String, nw.Object), (nw.Categorical, nw.Enum)


class TableOptions(NamedTuple):
    """How to choose an encoding."""

    categorical_features: Any = "auto"
    missing: str = "raise"
    is_penalised: bool = True
    fit_intercept: bool = True


class Survey(NamedTuple):
    """What some rows of one column hold."""

    name: Any
    counts: Counter | None  # of each value, if the column may be categorical
    order: list  # that its type declares
    is_named: bool  # as categorical, by the user or by its type
    is_category: bool = False
    sums: Any = None  # or else the total of its numbers, their count, and the count of the missing


def _columns(X: Any) -> tuple[list, list]:
    """Return the labels, and narwhals' series or NumPy's columns."""
    refuse_lazy(X, "X")
    if nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        return frame.columns, list(frame.iter_columns())
    if sparse.issparse(X):
        raise ValueError(
            "categorical_features and missing='indicate' need a frame or a dense array."
        )
    refuse_masked(X, "X")
    values = np.asarray(X, None if hasattr(X, "dtype") else object)
    if values.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got {values.ndim}D instead.")
    return list(range(values.shape[1])), list(values.T)


def _level(value: Any) -> Any:
    """Return None for any kind of missing value."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    is_same = value == value
    return value if isinstance(is_same, bool | np.bool_) and is_same else None


def _factorise(column: Any) -> tuple[np.ndarray, list]:
    """Return codes, and the values that they stand for."""
    native: Any = column if isinstance(column, np.ndarray) else column.to_native()
    if len(column) > FEW_ROWS and hasattr(native, "factorize"):  # narwhals has no quick way
        codes, values = native.factorize()
        return codes, [*values.tolist(), None]  # a missing value's code is -1
    if len(column) > FEW_ROWS and native is not column and column.dtype != nw.Object:
        values = column.drop_nulls().unique().to_list()
        places = column.replace_strict(
            values, range(len(values)), default=-1, return_dtype=nw.Int32
        )
        return places.fill_null(-1).to_numpy(), [*map(_level, values), None]
    if hasattr(native, "factorize"):  # whose `to_list` would convert every category
        values = list(map(native.array.__getitem__, range(len(native))))
    else:
        values = column.tolist() if native is column else column.to_list()
    return np.arange(len(values)), list(map(_level, values))


def _is_numeric(column: Any) -> bool:
    if isinstance(column, np.ndarray):
        return column.dtype.kind in "biuf"
    return column.dtype.is_numeric() or column.dtype == nw.Boolean


def _numbers(name: Any, column: Any) -> np.ndarray:
    """Return a column as floats, with NaN for what is missing."""
    if _is_numeric(column):
        values = column if isinstance(column, np.ndarray) else column.to_numpy()
        if values.dtype.kind != "O":
            return values
    codes, values = _factorise(column)
    try:
        return np.array([math.nan if each is None else float(each) for each in values])[codes]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The column {name!r} cannot be read as numbers ({error}). Convert it, or name it in "
            "categorical_features."
        ) from None


def may_need_encoding(X: Any, options: TableOptions) -> bool:
    """Say, from the types alone, whether X may be more than a matrix of numbers."""
    if options.missing != "raise" or not isinstance(options.categorical_features, str):
        return True
    if type(X) is np.ndarray:
        return False
    refuse_lazy(X, "X")
    if not hasattr(X, "columns"):
        return False
    if hasattr(X, "iloc"):  # narwhals would refuse repeated labels, and be slow on a wide frame
        return any(getattr(dtype, "kind", "O") in "OU" for dtype in set(X.dtypes))
    frame = nw.from_native(X, pass_through=True)
    dtypes = frame.collect_schema().dtypes() if frame is not X else []
    return any(isinstance(dtype, _TEXT + _CATEGORY) for dtype in dtypes)


def _listed(names: list, listed: Sequence) -> list:
    """Return the labels that a list of labels, of positions or of booleans stands for."""
    if len(listed) == len(names) and all(isinstance(each, bool | np.bool_) for each in listed):
        return [name for name, is_chosen in zip(names, listed, strict=True) if is_chosen]
    by_place = dict(enumerate(names)) | {name: name for name in names}
    if unknown := [each for each in listed if each not in by_place]:
        raise ValueError(
            f"The 'categorical_features' parameter names {unknown}, which X does not have."
        )
    return [by_place[each] for each in listed]


def survey(X: Any, options: TableOptions) -> list[Survey]:
    """Look at each column of some rows."""
    (names, columns), choice, surveys = _columns(X), options.categorical_features, []
    listed = [] if isinstance(choice, str) else _listed(names, list(choice))
    for name, column in zip(names, columns, strict=True):
        is_category = isinstance(column.dtype, _CATEGORY)
        is_text = isinstance(column.dtype, _TEXT) or (
            isinstance(column, np.ndarray) and not _is_numeric(column)
        )
        if name in listed or (isinstance(choice, str) and (is_category or is_text)):
            codes, values = _factorise(column)
            counts: Counter = Counter()
            for value, count in zip(
                values,
                np.bincount(codes % len(values), minlength=len(values)).tolist(),
                strict=True,
            ):
                counts[value] += count
            is_declared = (
                column.dtype == nw.Enum or hasattr(column.to_native(), "iloc")
                if is_category
                else False
            )
            order = column.cat.get_categories().to_list() if is_declared else []
            is_words = is_category or any(isinstance(value, str) for value in counts)
            is_named = name in listed or (choice == "from_dtype" and is_words)
            surveys.append(Survey(name, +counts, order, is_named, is_words))
        else:
            numbers = _numbers(name, column)
            n_missing = np.count_nonzero(np.isnan(numbers))
            total = np.nansum(numbers, dtype=float) if options.missing != "raise" else 0
            sums = np.array([total, len(numbers) - n_missing, n_missing])
            surveys.append(Survey(name, None, [], False, sums=sums))
    return surveys


def _merge(*parts: Survey) -> Survey:
    if parts[0].counts is None:
        return parts[0]._replace(sums=sum(part.sums for part in parts))
    counts: Counter = Counter()
    for part in parts:
        counts.update(part.counts)
    flags = any(part.is_named for part in parts), any(part.is_category for part in parts)
    return Survey(parts[0].name, counts, parts[0].order, *flags)


def _sorted_levels(found: Survey) -> list:
    """Return them in the declared order or else sorted, with a missing one last."""
    assert found.counts is not None
    levels, ranks = found.counts.keys() - {None}, {each: i for i, each in enumerate(found.order)}
    key = ranks.get if levels <= ranks.keys() else lambda each: (type(each) is str, each)
    try:
        return sorted(levels, key=key) + [None] * (None in found.counts)  # type: ignore[arg-type]
    except TypeError:
        raise ValueError(f"The column {found.name!r} mixes values that cannot be sorted.") from None


def _as_numbers(found: Survey) -> np.ndarray | None:
    """Return the sums of a column that is to be read as numbers."""
    if found.counts is None or found.is_named:
        return found.sums
    present = {value: count for value, count in found.counts.items() if value is not None}
    try:
        total = sum(float(value) * count for value, count in present.items())
    except (TypeError, ValueError):
        return None
    if found.is_category:
        warnings.warn(
            f"The column {found.name!r} is a category or text, but it holds numbers and is read as "
            "one number. To give each level a term, name it in categorical_features, or set that "
            "to 'from_dtype'. To silence this, convert it to a numeric type.",
            stacklevel=6,
        )
    return np.array([total, sum(present.values()), found.counts[None]])


def choose_encoding(parts: Sequence[list[Survey]], options: TableOptions) -> Encoding | None:
    """Return the encoding of these surveys' rows, or None if they are a matrix of numbers."""
    encoding: Encoding = []
    start, has_constant, fills = 0, options.fit_intercept, options.missing == "indicate"
    for found in map(_merge, *parts):
        column: dict[str, Any] = {
            "name": found.name,
            "start": start,
            "levels": None,
            "reference": False,
        }
        column |= {"fill": None, "indicated": False}
        if (sums := _as_numbers(found)) is not None:
            if fills:
                column |= {"fill": float(sums[0] / max(sums[1], 1)), "indicated": bool(sums[2])}
            start += 1 + column["indicated"]
        else:
            levels = _sorted_levels(found)
            _warn_of_an_identifier(found, len(levels))
            column["levels"] = {level: start + place for place, level in enumerate(levels)}
            column["reference"] = has_constant and not options.is_penalised
            start, has_constant = start + len(levels), True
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
    last = encoding[-1]
    return last["start"] + (len(last["levels"]) if last["levels"] else 1 + last["indicated"])


def encode(X: Any, encoding: Encoding | None, narrow: bool = True) -> Matrix:
    """Return rows that hold their numbers, and the terms of their levels."""
    if encoding is None:
        return as_matrix(X, narrow)
    columns = _columns(X)[1]
    if len(columns) != len(encoding):
        raise ValueError(
            f"X has {len(columns)} features, but the model is expecting {len(encoding)}."
        )
    if not (n_rows := len(columns[0])):
        raise ValueError("X must have at least one row.")
    places = [column["start"] for column in encoding if not column["levels"]]
    n_coded = sum(bool(column["levels"]) or column["indicated"] for column in encoding)
    numbers, codes = np.empty((n_rows, len(places))), np.empty((n_rows, n_coded), np.int32)
    next_number, next_code = iter(numbers.T).__next__, iter(codes.T).__next__
    for column, values in zip(encoding, columns, strict=True):
        if levels := column["levels"]:
            found, names = _factorise(values)
            terms = np.array([levels.get(name, -1) for name in names], np.int32)
            if column["reference"]:
                terms[terms == column["start"]] = -1
            next_code()[:] = terms[found]
            continue
        (out := next_number())[:] = _numbers(column["name"], values)
        if column["fill"] is not None:
            out[is_missing := np.isnan(out)] = column["fill"]
            if column["indicated"]:
                next_code()[:] = np.where(is_missing, column["start"] + 1, -1)
    labels = [column["name"] for column in encoding if not column["levels"]]
    return TableMatrix.of_codes(
        numbers, np.array(places, np.int32), codes, count_terms(encoding), labels
    )
