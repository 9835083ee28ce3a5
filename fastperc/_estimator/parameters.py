"""Check an estimator's parameters against a table of rules."""

import math
from collections.abc import Callable, Collection, Mapping
from itertools import repeat
from numbers import Integral, Real
from operator import attrgetter, is_
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    """The values that a parameter may take. Join rules with `|`."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def one_of(*names: str) -> Rule:
    """Accept these strings."""
    description = ", ".join(map(repr, names))
    return Rule(description, lambda value: isinstance(value, str) and value in names)


def number(description: str, test: Callable[[Any], bool], kind: type = Real) -> Rule:
    """Accept the numbers that pass `test`."""
    return Rule(description, lambda value: isinstance(value, kind) and test(value))


def integer_from(lowest: int) -> Rule:
    """Accept `lowest` and the integers above it."""
    return number(f"an integer of at least {lowest}", lambda value: value >= lowest, Integral)


def list_of(description: str, test: Callable[[np.ndarray], np.ndarray]) -> Rule:
    """Accept the non-empty sequences of numbers that all pass `test`."""

    def accepts(value: Any) -> bool:
        values = np.asarray(value)
        is_list = values.ndim == 1 and values.size > 0 and values.dtype.kind in "iuf"
        return is_list and bool(test(values).all())

    return Rule(f"a list of {description}", accepts)


NONE = Rule("None", lambda value: value is None)
BOOLEAN = Rule("a bool", lambda value: isinstance(value, Integral | np.bool_) and value in (0, 1))
FINITE = number("a finite number", math.isfinite)
POSITIVE = number("a finite number above 0", lambda value: 0 < value < math.inf)
NON_NEGATIVE = number("a finite number of at least 0", lambda value: 0 <= value < math.inf)
FRACTION = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
INSIDE_0_1 = number("a number between 0 and 1", lambda value: 0 < value < 1)

LIST = Rule(
    "a list", lambda value: isinstance(value, Collection) and not isinstance(value, str | Mapping)
)

SHARED_RULES = {
    "categorical_features": one_of("auto", "from_dtype") | LIST,
    "missing": one_of("raise", "indicate"),
    "fit_intercept": BOOLEAN,
    "n_jobs": number("a non-zero integer", lambda value: value != 0, Integral) | NONE,
    "random_state": (
        number("an integer from 0 to 2**32 - 1", lambda value: 0 <= value < 2**32, Integral)
        | Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))
        | NONE
    ),
    "verbose": integer_from(0) | BOOLEAN,
    "warm_start": BOOLEAN,
}
MAX_LEVELS = integer_from(1) | NONE
HALF_LIFE = number("a number of at least 1", lambda value: value >= 1) | NONE
DICT = Rule("a dict", lambda value: isinstance(value, Mapping))
CLASS_WEIGHT = DICT | one_of("balanced") | NONE


# By the identity of a table of rules: that table, a getter of its parameters, and the immutable
# values that it last accepted, which are most often the defaults.
_accepted: dict[int, tuple] = {}
_IMMUTABLE = str | int | float | None


def check_value(owner: str, name: str, value: Any, rule: Rule) -> None:
    """Refuse a value that breaks its rule."""
    if not rule.accepts(value):
        raise ValueError(
            f"The {name!r} parameter of {owner} must be {rule.description}. Got {value!r} instead."
        )


def check_parameters(estimator: object, rules: Mapping[str, Rule]) -> None:
    """Refuse the first parameter that breaks its rule."""
    if (known := _accepted.get(id(rules))) is None:
        known = _accepted[id(rules)] = rules, attrgetter(*rules), repeat(_accepted)
    if all(map(is_, values := known[1](estimator), known[2])):
        return
    for (name, rule), value, old in zip(rules.items(), values, known[2], strict=False):
        if value is not old:
            check_value(type(estimator).__name__, name, value, rule)
    kept = [value if isinstance(value, _IMMUTABLE) else _accepted for value in values]
    _accepted[id(rules)] = *known[:2], kept
