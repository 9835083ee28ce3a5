"""Find a fit by its key, in whichever library's type that comes."""

import datetime
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from .._data.frames import narrow_float
from .._data.lookup import Lookup
from .._data.number_line import NumberLine


def is_dated(keys: np.ndarray) -> bool:
    """Say whether they are NumPy's times or durations, whose `tolist` may give integers."""
    return keys.dtype.kind in "mM"


def is_integer(key: Any) -> bool:
    """Say whether it is one. NumPy's durations claim to be."""
    return isinstance(key, Integral) and not isinstance(key, np.timedelta64)


def are_whole(keys: np.ndarray) -> bool:
    """Say whether all are whole numbers or booleans."""
    return not is_dated(keys) and all(
        is_integer(key) or isinstance(key, np.bool_) or (isinstance(key, float) and key % 1 == 0)
        for key in keys.tolist()
    )


def comparable(key: Any) -> Any:
    """Return what hashes alike for equal keys. Times do not, across libraries and units."""
    if isinstance(key, datetime.date | datetime.timedelta) and hasattr(key, "to_numpy"):
        key = key.to_numpy()  # those of pandas have nanoseconds
    elif isinstance(key, datetime.datetime) and key.tzinfo:
        key = np.datetime64(key.astimezone(datetime.UTC).replace(tzinfo=None))
    elif isinstance(key, datetime.date):
        key = np.datetime64(key)
    elif isinstance(key, datetime.timedelta):
        key = np.timedelta64(key)
    if not isinstance(key, np.datetime64 | np.timedelta64):
        return key
    seconds = key.astype(f"{key.dtype.char}8[s]")
    return type(key), int(seconds.astype(np.int64)), (key - seconds) / np.timedelta64(1, "ns")


def places_of(keys: np.ndarray) -> dict[Any, int]:
    """Return the position of each of some distinct keys, by its `comparable` form."""
    values = keys if is_dated(keys) else keys.tolist()
    return {comparable(key): place for place, key in enumerate(values)}


def line_of(keys: np.ndarray, given_precision: str | None) -> NumberLine:
    """Return the position of each float among some keys: another precision matches as levels do."""
    floats = dict(zip(keys.tolist(), count())) if keys.dtype.kind == "f" else {}
    return Lookup(floats, (), False, narrow_float(keys.dtype), given_precision).line
