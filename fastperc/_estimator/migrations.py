"""Bring the state of a pickled estimator up to this release."""

import math
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import numpy as np

from .old_learners import to_records

FORMAT_VERSION = 6


def _add_bound(kind: type, state: dict[str, Any]) -> None:
    if "optimality_gap_" in state:
        state["optimality_bound_"] = math.inf  # nothing was proven


def _add_extremes(kind: type, state: dict[str, Any]) -> None:
    """Guess each column's lowest and highest value, from its mean and its spread."""
    learner = state.get("_learner") or {}
    if (statistics := learner.get("statistics")) is not None:
        mean, reach = statistics[0], 2 * np.sqrt(statistics[2])
        state["_learner"] = learner | {
            "statistics": np.vstack([statistics, mean - reach, mean + reach])
        }


def _keep_old_defaults(kind: type, state: dict[str, Any]) -> None:
    """Let an unseen level go on adding nothing, and say which scores chose C."""
    if encoding := state.get("_encoding"):  # a reference level's coefficient is zero already
        state["_encoding"] = [
            {key: value for key, value in column.items() if key != "reference"} | {"shares": None}
            for column in encoding
        ]
    if "scores_" in state:
        state["_scored_by"] = "accuracy" if state.get("scoring") in (None, "warn") else None


def _keep_old_importances(kind: type, state: dict[str, Any]) -> None:
    """Say that the columns' moments are unknown, so importances stay the sums of |coef|."""
    if encoding := state.get("_encoding"):
        state["_encoding"] = [column | {"means": None, "spread": None} for column in encoding]


# MIGRATIONS[n] rewrites the state of an estimator of some class, from format n to the next.
MIGRATIONS: dict[int, Callable[[type, dict[str, Any]], None]] = {
    1: _add_bound,
    2: _add_extremes,
    3: _keep_old_defaults,
    4: _keep_old_importances,
    5: to_records,
}


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the state that names its format."""
    return {**state, "_format_version": FORMAT_VERSION}


def migrate(kind: type, stamped: dict[str, Any]) -> dict[str, Any]:
    """Return a copy in the current format, in which each newer parameter has its default."""
    state = dict(stamped)
    stored = state.pop("_format_version")
    if stored > FORMAT_VERSION:
        raise ValueError(
            f"This {kind.__name__} was stored in format {stored}, but this release of "
            f"fastperc reads formats up to {FORMAT_VERSION}. Upgrade fastperc."
        )
    for version in range(stored, FORMAT_VERSION):
        MIGRATIONS[version](kind, state)
    # A user's subclass may not name the parameters that it inherits.
    for base in kind.__mro__:
        if base.__module__.startswith("fastperc.") and "__init__" in vars(base):
            for name, parameter in signature(vars(base)["__init__"]).parameters.items():
                if parameter.default is not Parameter.empty:
                    state.setdefault(name, parameter.default)
    return state
