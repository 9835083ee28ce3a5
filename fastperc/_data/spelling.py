"""Know a level again after a change of its type, its letter case or its spacing."""

import datetime
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import repeat
from typing import Any
from unicodedata import normalize

import numpy as np

UNSEEN = -1
MISSING = "", "nan", "none", "null", "<na>", "nat"  # what a missing value becomes as text


def spelling(value: Any) -> Decimal | str:
    """Return what all the ways to write a level have in common."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    if isinstance(value, datetime.datetime):
        text = text.removesuffix(" 00:00:00")
    text = " ".join(normalize("NFKC", text).casefold().split())
    try:
        number = Decimal({"false": "0", "true": "1"}.get(text, text))
    except InvalidOperation:
        return text
    return number if number.is_finite() and "_" not in text else text


@lru_cache(16)  # a service asks again for each row with an unseen level
def _by_spelling(levels: tuple) -> tuple[Mapping[Any, list], bool, bool]:
    """Group the levels. Also say whether any spells a number, and whether all are numbers."""
    groups, present = defaultdict(list), [each for each in levels if each is not None]
    for level in present:
        groups[spelling(level)].append(level)
    has_numbers = any(isinstance(each, Decimal) for each in groups) or not present
    return groups, has_numbers, bool(present) and all(isinstance(x, int | float) for x in present)


def find_terms(name: Any, levels: Mapping[Any, int], values: list) -> np.ndarray:
    """Return each value's term, or UNSEEN. An exact match comes first."""
    terms = np.fromiter(map(levels.get, values, repeat(UNSEEN)), np.int32, len(values))
    unseen = np.flatnonzero(terms == UNSEEN).tolist()
    if not (strangers := [index for index in unseen if values[index] is not None]):
        return terms
    groups, has_numbers, are_numbers = _by_spelling(tuple(levels))
    for index in strangers:
        alike = groups.get(spelt := spelling(value := values[index]), [])
        if len(alike) > 1:
            raise ValueError(
                f"The column {name!r} holds {value!r}, which could be any of its levels {alike}."
            )
        is_number, is_word = isinstance(value, int | float), isinstance(spelt, str)
        if alike or spelt in MISSING:
            terms[index] = levels.get(alike[0] if alike else None, UNSEEN)
        elif (is_number and not has_numbers) or (is_word and are_numbers):
            raise ValueError(
                f"The column {name!r} holds {value!r}, but its levels are of another type, such as "
                f"{next(iter(levels))!r}. Write them as they were in fit."
            )
    return terms
