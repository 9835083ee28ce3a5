"""Turn penalty_factor and bounds, by name or by position, into one value per term."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._solvers.penalty import NO_CONTROLS, Controls

Terms = Mapping[str, list[str]]  # of each column


def term_names(terms: Terms) -> list[str]:
    """List every column's terms, in the order of the coefficients."""
    return [name for each in terms.values() for name in each]


def _by_name(given: Mapping, terms: Terms, default: Any, parameter: str) -> list:
    """Return a value per term. A term's own name overrides its column's."""
    keys = {key if isinstance(key, str) else f"x{key}": value for key, value in given.items()}
    if unknown := sorted(keys.keys() - terms.keys() - set(term_names(terms))):
        raise ValueError(f"{parameter} names {unknown}, which are not columns or terms of X.")
    return [
        keys.get(name, default if column in own else keys.get(column, default))
        for column, own in terms.items()
        for name in own
    ]


def _per_term(values: Any, terms: Terms, default: float, parameter: str) -> np.ndarray:
    """Return shape (n_terms, 1), from one value, one per column or one per term."""
    counts = [len(each) for each in terms.values()]
    try:
        held = np.asarray(values, object)
        numbers = np.where(np.equal(held, None), default, held).astype(float)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise ValueError(f"{parameter} must hold numbers; got {values!r}.") from None
    if numbers.shape not in ((), (len(counts),), (sum(counts),)):
        raise ValueError(
            f"The {parameter!r} parameter has shape {numbers.shape}, but X has {len(counts)} "
            f"columns, which make {sum(counts)} terms."
        )
    if numbers.shape == (len(counts),):
        numbers = numbers.repeat(counts)
    return np.broadcast_to(numbers, sum(counts)).reshape(-1, 1).copy()


def _sides(bounds: Any, terms: Terms) -> Any:
    """Return the lower and the upper bounds."""
    if isinstance(bounds, Mapping):
        bounds = _by_name(bounds, terms, (None, None), "bounds")
    are_pairs = all(np.shape(np.asarray(each, object)) == (2,) for each in bounds)
    if len(bounds) == 2 and (isinstance(bounds, tuple) or not are_pairs):
        return bounds
    if not (are_pairs and len(bounds)):
        raise ValueError(
            "The 'bounds' parameter must be a (lower, upper) pair, or one such pair per column."
        )
    return zip(*bounds, strict=True)


def read_controls(
    penalty_factor: Any, bounds: Any, terms: Terms, references: list[int]
) -> Controls:
    """Check both parameters. Reference levels stay at zero, whatever their column's bounds."""
    controls = NO_CONTROLS
    if penalty_factor is not None:
        if isinstance(penalty_factor, Mapping):
            penalty_factor = _by_name(penalty_factor, terms, 1, "penalty_factor")
        factors = _per_term(penalty_factor, terms, 1, "penalty_factor")
        if not ((factors >= 0) & (factors < math.inf)).all():
            raise ValueError("penalty_factor must hold finite numbers of at least 0.")
        controls = controls._replace(factors=factors) if (factors != 1).any() else controls
    if bounds is not None:
        sides = zip(_sides(bounds, terms), (-math.inf, math.inf), strict=True)
        lower, upper = (_per_term(side, terms, default, "bounds") for side, default in sides)
        if not (is_open := (lower <= upper) & (lower < math.inf) & (upper > -math.inf)).all():
            name = term_names(terms)[place := is_open.argmin()]
            raise ValueError(
                f"The bounds of {name!r} are crossed: no number is from {lower[place, 0]} to "
                f"{upper[place, 0]}."
            )
        lower[references], upper[references] = -math.inf, math.inf
        if np.isfinite([lower, upper]).any():
            controls = controls._replace(lower=lower, upper=upper)
    return controls
