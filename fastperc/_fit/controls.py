"""Read penalty_factor, bounds and monotonic_cst, by name or by position, for each term."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._data.tables import Encoding, count_terms
from .._solvers.penalty import NO_CONTROLS, Controls

Terms = Mapping[str, list[str]]  # of each column
MOST_NAMED = 20


class Unnamed(Mapping):
    """The terms x0, x1 and so on, of what may be millions of columns."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[str]:
        return (f"x{place}" for place in range(self.count))

    def __getitem__(self, name: str) -> list[str]:
        if not (re.fullmatch("x(0|[1-9][0-9]*)", name) and int(name[1:]) < self.count):
            raise KeyError(name)
        return [name]

    def values(self) -> Any:
        return ([name] for name in self)  # with no need to check each name


def term_names(terms: Terms) -> list[str]:
    """List every column's terms, in the order of the coefficients."""
    return [name for each in terms.values() for name in each]


def listing(names: list[str], count: int = 0) -> str:
    """Join the first of some names, of which there may be `count` in all."""
    n_more = max(count, len(names)) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f", and {n_more:,} more" if n_more > 0 else "")


def _by_name(given: Any, terms: Terms, labels: Any, default: Any, parameter: str) -> Any:
    """Return a value per term from a dict or a labelled pandas object, and anything else as is.

    A term's own name overrides its column's. A number is a column's label, or else its place.
    """
    if hasattr(given, "iloc"):
        values, keys = given.to_numpy().tolist(), given.index.tolist()
        if keys == list(range(len(keys))):  # it has no labels
            return values
        if len(given := dict(zip(keys, values, strict=True))) < len(keys):
            raise ValueError(f"{parameter} names a column twice.")
    if not isinstance(given, Mapping):
        return given
    columns = dict(enumerate(terms)) | dict(zip(labels, terms, strict=False))
    named = {
        columns.get(key, key if isinstance(key, str) else f"x{key}"): value
        for key, value in given.items()
    }
    if unknown := sorted(named.keys() - terms.keys() - set(term_names(terms))):
        raise ValueError(f"{parameter} names {unknown}, which are not columns or terms of X.")
    values = []
    for column, own in terms.items():
        inherited = default if column in own else named.get(column, default)
        values += [named.get(name, inherited) for name in own]
    return values


def _per_term(values: Any, terms: Terms, default: float, parameter: str) -> np.ndarray:
    """Return shape (n_terms, 1), from one value, one per column or one per term."""
    counts = np.ones(len(terms), int)
    if not isinstance(terms, Unnamed):
        counts[:] = list(map(len, terms.values()))
    try:
        held = values if isinstance(values, np.ndarray) else np.asarray(values, object)
        if held.dtype == object:
            held = np.where(np.equal(held, None), default, held)  # type: ignore[call-overload]
        numbers = held.astype(float)
    except (TypeError, ValueError):
        raise ValueError(f"{parameter} must hold numbers; got {values!r}.") from None
    if numbers.shape not in ((), (len(counts),), (counts.sum(),)):
        raise ValueError(
            f"The {parameter!r} parameter has shape {numbers.shape}, but X has {len(counts)} "
            f"columns, which make {counts.sum()} terms."
        )
    if numbers.shape == (len(counts),):
        numbers = numbers.repeat(counts)
    return np.broadcast_to(numbers, counts.sum()).reshape(-1, 1).copy()


def _shape(values: Any) -> tuple:
    return (values if hasattr(values, "shape") else np.asarray(values, object)).shape


def _are_open(lowest: Any, highest: Any) -> bool:
    pairs = zip(lowest, highest, strict=True)
    return all(low is None or high is None or low < high for low, high in pairs)


def _sides(bounds: Any, terms: Terms, labels: Any) -> Any:
    """Return the lower and the upper bounds."""
    is_named = isinstance(bounds, Mapping) or hasattr(bounds, "iloc")
    bounds = _by_name(bounds, terms, labels, (None, None), "bounds")
    are_pairs = all(_shape(each) == (2,) for each in bounds)
    has_arrays = any(hasattr(each, "shape") for each in bounds)
    are_sides = len(bounds) == 2 and (isinstance(bounds, tuple) or not are_pairs)
    if not (are_sides or (are_pairs and len(bounds))):
        raise ValueError(
            "The 'bounds' parameter must be a (lower, upper) pair, or one such pair per column."
        )
    if len(bounds) == 2 and are_pairs and not is_named:
        (a, b), (c, d) = bounds
        is_plain = has_arrays if are_sides else all(isinstance(each, tuple) for each in bounds)
        other = ([a, c], [b, d]) if are_sides else bounds
        if not is_plain and _are_open(*other):
            raise ValueError(
                f"bounds={bounds!r} could be a (lower, upper) pair for each of two columns, or the "
                "lower bounds and then the upper. Pass a list of two tuples for the first, or a "
                "tuple of two NumPy arrays for the second."
            )
    if are_sides:
        return [_by_name(side, terms, labels, None, "bounds") for side in bounds]
    return zip(*bounds, strict=True)


def read_controls(penalty_factor: Any, bounds: Any, terms: Terms, labels: Any) -> Controls:
    """Check both parameters, given the `labels` of a frame's columns."""
    controls = NO_CONTROLS
    if penalty_factor is not None:
        penalty_factor = _by_name(penalty_factor, terms, labels, 1, "penalty_factor")
        factors = _per_term(penalty_factor, terms, 1, "penalty_factor")
        if not ((factors >= 0) & (factors < math.inf)).all():
            raise ValueError("penalty_factor must hold finite numbers of at least 0.")
        controls = controls._replace(factors=factors) if (factors != 1).any() else controls
    if bounds is not None:
        sides = zip(_sides(bounds, terms, labels), (-math.inf, math.inf), strict=True)
        lower, upper = (_per_term(side, terms, default, "bounds") for side, default in sides)
        if not (is_open := (lower <= upper) & (lower < math.inf) & (upper > -math.inf)).all():
            name = term_names(terms)[place := is_open.argmin()]
            raise ValueError(
                f"The bounds of {name!r} are crossed: no number is from {lower[place, 0]} to "
                f"{upper[place, 0]}."
            )
        if np.isfinite([lower, upper]).any():
            controls = controls._replace(lower=lower, upper=upper)
    return controls


def read_monotonic(
    given: Any, controls: Controls, terms: Terms, labels: Any, encoding: Encoding | None
) -> tuple[Controls, tuple[np.ndarray, ...]]:
    """Return the controls with a bound for each number's sign, and each order of levels' terms.

    Mark those columns in the encoding, so that levels with no rows keep the order too.
    """
    columns = {name: [name] for name in terms} if encoding else terms
    signs = _per_term(
        _by_name(given, columns, labels, 0, "monotonic_cst"), columns, 0, "monotonic_cst"
    )
    if not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError("monotonic_cst must hold only 1 for rising, -1 for falling, and 0.")
    width = count_terms(encoding) if encoding else len(columns)
    (lower, upper), orders = (np.full((width, 1), each) for each in controls.bounds), []
    for place in np.flatnonzero(signs):
        column: Any = encoding[place] if encoding else {"start": place}
        sign = int(signs[place, 0])
        if not (levels := column.get("levels")):
            (lower if sign > 0 else upper)[column["start"]] = np.clip(
                0, lower[column["start"]], upper[column["start"]]
            )
            if sign * (lower if sign > 0 else upper)[column["start"], 0] < 0:
                raise ValueError(
                    f"The bounds of {list(columns)[place]!r} contradict monotonic_cst."
                )
            continue
        order = np.array([term for level, term in levels.items() if level is not None], int)
        if not column.get("ordered") or np.isfinite([lower[order], upper[order]]).any():
            raise ValueError(
                f"monotonic_cst names {column['name']!r}, whose levels must then have an order, "
                "and no bounds. Make it an ordered category."
            )
        if "monotonic" in column:  # an older model's encoding, in a summary, stays as it is
            column["monotonic"] = True
        if len(order) > 1:
            orders.append(order[::sign])
    if np.isfinite([lower, upper]).any():
        controls = controls._replace(lower=lower, upper=upper)
    return controls, tuple(orders)
