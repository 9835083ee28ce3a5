"""The columns of a raw table, of any library: their kinds, distinct values and numbers."""

import datetime
import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple, NoReturn

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .frames import as_table, is_pandas_frame, narrow_float, refuse_lazy, refuse_masked
from .records import Records, refuse_dicts

FEW_ROWS = 256  # are quicker to look up one by one than to factorise
DATES = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64

# What a column's type says. Text, or any objects, must be looked at.
Kind = Enum("Kind", "NUMBER CATEGORY TEXT DATE")
_NUMPY_KINDS = dict.fromkeys("biufc", Kind.NUMBER) | dict.fromkeys("mM", Kind.DATE)


def _kind(dtype: Any) -> Kind:
    """Classify a type of NumPy, pandas or narwhals."""
    if isinstance(dtype, nw.dtypes.DType):
        if dtype.is_numeric() or dtype == nw.Boolean:
            return Kind.NUMBER
        if isinstance(dtype, nw.Categorical | nw.Enum):
            return Kind.CATEGORY
        return Kind.DATE if dtype.is_temporal() else Kind.TEXT
    if dtype.name.startswith(("category", "dictionary")):
        return Kind.CATEGORY
    return Kind.DATE if dtype.name.startswith("period") else _NUMPY_KINDS.get(dtype.kind, Kind.TEXT)


def kinds_in(X: Any) -> set[Kind]:
    """Return those of a frame's columns, from their types alone. Anything else has none."""
    refuse_lazy(X, "X")
    if not hasattr(X, "columns"):
        return set()
    if hasattr(X, "iloc"):  # narwhals would refuse repeated labels, and be slow on a wide frame
        return set(map(_kind, set(X.dtypes.to_numpy())))
    frame = nw.from_native(X := as_table(X), pass_through=True)
    return set(map(_kind, frame.collect_schema().dtypes() if frame is not X else ()))


def _present(value: Any) -> Any:
    """Return a plain value, or None for any kind of missing one."""
    if isinstance(value, np.number | np.bool_) and not isinstance(value, DATES):
        value = value.item()
    is_same = value == value
    return value if isinstance(is_same, bool | np.bool_) and is_same else None


def _all_present(values: list) -> list:
    """Do the same for many, which most often need nothing."""
    return values if set(map(type, values)) <= {str, int, bool} else list(map(_present, values))


def _dictionary(arrow: Any) -> list:
    """List the values of an Arrow dictionary, with pandas' intervals as their labels."""
    values, kind = arrow.dictionary.to_pylist(), arrow.type.value_type
    if getattr(kind, "extension_name", None) != "pandas.interval":
        return values
    opening = "[" if kind.closed in ("left", "both") else "("
    closing = "]" if kind.closed in ("right", "both") else ")"
    return [each and f"{opening}{each['left']}, {each['right']}{closing}" for each in values]


def as_number(value: Any) -> float | None:
    """Return the number that a value is or spells, if any. A missing one is NaN."""
    if isinstance(value, DATES) or (isinstance(value, str) and "_" in value):
        return None
    try:
        return math.nan if value is None else float(value)
    except (OverflowError, TypeError, ValueError):
        return None


def refuse_dates(name: Any) -> NoReturn:
    """Say that their ticks have no fixed unit, and that most of them never recur."""
    raise ValueError(
        f"The column {name!r} cannot be read as numbers: it holds dates or times. Turn it into "
        "numbers, such as days since some date, or into levels, such as the month."
    )


class Column(NamedTuple):
    """A label, and a NumPy array, a pandas series or else a narwhals one."""

    name: Any
    values: Any
    kind: Kind

    @property
    def _is_pandas(self) -> bool:
        return hasattr(self.values, "iloc")

    @property
    def _series(self) -> nw.Series:
        return nw.from_native(self.values, series_only=True)

    def _arrow(self) -> Any:
        """Return the values as an Arrow array of dictionary type, if Arrow holds them."""
        if isinstance(self.values, np.ndarray):
            return None
        if self._is_pandas:
            is_arrow = hasattr(self.values.dtype, "pyarrow_dtype")
        else:
            is_arrow = self.values.implementation.is_pyarrow()
        if not is_arrow:
            return None
        array = self._series.to_arrow()
        return (array.combine_chunks() if hasattr(array, "chunks") else array).dictionary_encode()

    def factorise(self) -> tuple[np.ndarray, list]:
        """Return codes, and the values that they stand for. A code of -1 is the last."""
        column, is_long = self.values, len(self.values) > FEW_ROWS
        if isinstance(column, np.ndarray):  # nanoseconds would become integers
            is_date = self.kind is Kind.DATE
            values = (column.astype(f"{column.dtype.char}8[us]") if is_date else column).tolist()
        elif (arrow := self._arrow()) is not None:
            codes = arrow.indices.cast("int64").fill_null(-1).to_numpy()
            return codes, [*_all_present(_dictionary(arrow)), None]
        elif self._is_pandas:
            if is_long:
                codes, distinct = column.factorize()
                return codes, [*_all_present(distinct.tolist()), None]
            if self.kind is Kind.CATEGORY:  # `tolist` would convert every category
                codes, used = column.array.codes, column.dtype.categories
                values = used.take(codes[codes >= 0]).tolist()
                return np.where(codes < 0, -1, np.cumsum(codes >= 0) - 1), [
                    *_all_present(values),
                    None,
                ]
            values = column.tolist()
        elif is_long and column.dtype != nw.Object and len(values := column.drop_nulls().unique()):
            places = column.replace_strict(
                values := values.to_list(), range(len(values)), default=-1, return_dtype=nw.Int32
            )
            return places.fill_null(-1).to_numpy(), [*_all_present(values), None]
        else:
            values = column.to_list()
        return np.arange(len(values)), _all_present(values)

    def declared_order(self) -> list:
        """Return the levels that its type lists, if their order is the user's."""
        if self.kind is not Kind.CATEGORY:
            return []
        if (arrow := self._arrow()) is not None:
            return _dictionary(arrow) if arrow.type.ordered else []
        if self._is_pandas:
            return self.values.cat.categories.tolist()
        return list(self.values.dtype.categories) if self.values.dtype == nw.Enum else []

    def is_ordered(self) -> bool:
        """Say whether its type gives its levels an order."""
        if self.kind is not Kind.CATEGORY:
            return False
        arrow = self._arrow()
        return nw.is_ordered_categorical(self._series) if arrow is None else arrow.type.ordered

    def precision(self) -> str | None:
        """Return "float32" or "float16", if its values are of that type."""
        if self.kind is Kind.NUMBER:
            return narrow_float(self.values.dtype)
        if self.kind is not Kind.CATEGORY:
            return None
        if (arrow := self._arrow()) is not None:
            return narrow_float(arrow.type.value_type)
        categories = self.values.dtype.categories if self._is_pandas else None
        return narrow_float(getattr(categories, "dtype", None))

    def numbers(self) -> np.ndarray:
        """Return it as numbers, with NaN for what is missing."""
        if self.kind is Kind.DATE:
            refuse_dates(self.name)
        if self.kind is Kind.NUMBER:
            is_plain = isinstance(self.values.dtype, np.dtype)
            held = np.asarray(self.values) if is_plain else self._series.to_numpy()
            if held.dtype.kind in "biuf":
                return held
        codes, values = self.factorise()
        numbers = np.array(list(map(as_number, values)))[codes]
        if numbers.dtype == object and (strays := np.flatnonzero(np.equal(numbers, None))).size:  # type: ignore[call-overload]
            raise ValueError(
                f"The column {self.name!r} cannot be read as numbers: it holds "
                f"{values[codes[strays[0]]]!r}. Convert it, or name it in categorical_features."
            )
        return numbers.astype(float, copy=False)


class Table:
    """A frame or a dense array. Only the columns that are asked for are looked at."""

    def __init__(self, X: Any) -> None:
        refuse_lazy(X, "X")
        self._frame: Any = None
        if isinstance(X, Records):
            self.names, X = X
            self.n_rows, dtypes = len(X), [X.dtype] * X.shape[1]
        elif is_pandas_frame(X) and X.columns.is_unique:  # narwhals would double a small one's time
            self._frame, self.names, self.n_rows = X, X.columns.tolist(), len(X)
            dtypes = list(X.dtypes.to_numpy())
        elif nw.dependencies.is_into_dataframe(X := as_table(X)):
            self._frame = nw.from_native(X, eager_only=True)
            self.names, self.n_rows = self._frame.columns, len(self._frame)
            dtypes = self._frame.schema.dtypes()
        elif sparse.issparse(X):
            raise ValueError(
                "categorical_features and missing='indicate' need a frame or a dense array."
            )
        else:
            refuse_masked(X, "X")
            refuse_dicts(X)
            if not isinstance(X, np.memmap):
                X = np.asarray(X, None if hasattr(X, "dtype") else object)
            if X.ndim != 2:
                raise ValueError(f"Expected a 2D array for X, got {X.ndim}D instead.")
            self.names, self.n_rows, dtypes = range(X.shape[1]), len(X), [X.dtype] * X.shape[1]
        self._X, self._dtypes = X, dtypes
        self.kinds = list(map({each: _kind(each) for each in set(dtypes)}.get, dtypes))

    def column(self, place: int) -> Column:
        """Return one by its position."""
        name, frame = self.names[place], self._frame
        values = self._X[:, place] if frame is None else frame[name]
        return Column(name, values, self.kinds[place])  # type: ignore[arg-type]

    def block(self, places: list[int]) -> tuple[np.ndarray, Sequence[int]] | None:
        """Return an array that holds some columns of one NumPy type, and all the places in it.

        It is a view wherever the container allows one.
        """
        dtypes = {self._dtypes[place] for place in places}
        if len(dtypes) != 1 or not isinstance(dtype := dtypes.pop(), np.dtype):
            return None
        if dtype.kind not in "biuf":
            return None
        if self._frame is None:
            return self._X[:, places[0] : places[-1] + 1], range(places[0], places[-1] + 1)
        return self._X.take(places, axis=1).to_numpy(), places
