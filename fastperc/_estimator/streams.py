"""Weights that a stream holds between calls, and that are computed only when they are read.

So a batch costs its own entries, and not the model's width.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.tables import Encoding, typical_level
from .._data.vocabulary import Vocabulary
from .._runtime.dispatch import kernels

WEIGHTS = "coef_", "intercept_"
NO_SLOTS = np.empty(0, np.int32)


class Stream(ABC):
    """The truth behind an estimator's weights, unless it has its own.

    A term's slot is its place in the stream. Only a vocabulary makes that differ from its place in
    ``coef_``.
    """

    has_typical = False  # an unseen level's shares are in `encoding`, and not in the vocabulary

    def __init__(self, vocabulary: Vocabulary | None) -> None:
        self.vocabulary = vocabulary
        self.shortcut: kernels.Shortcut | None = None  # that one `partial_fit` leaves for the next
        # Weights that were read since the last step, and may be edited, each beside a copy. A step
        # replaces this dict, so what another thread reads meanwhile is never taken for an edit.
        self.shown: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @abstractmethod
    def model(self, slots: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients in some slots, or in all, and the intercepts."""

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """Return the plain values that stand for it in a pickle, but for its encoding."""

    def encoding(self) -> Encoding | None:
        """Return that of ``coef_``, if it has a vocabulary."""
        return self.vocabulary.encoding() if self.vocabulary else None

    def slots(self) -> np.ndarray | None:
        """Return each term's, unless that is its own place."""
        return self.vocabulary.slots() if self.vocabulary else None

    def weights(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all the coefficients in the order of their terms, and the intercepts."""
        return self.model(self.slots())

    def about_typical(
        self, slots: np.ndarray | None, coef: np.ndarray, intercept: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the same model of some slots, or of all, with a typical level at zero."""
        places = np.arange(coef.shape[1]) if slots is None else slots
        columns = self.vocabulary.columns if self.vocabulary else ()
        for levels, shares in filter(None, map(typical_level, columns)):
            typical = np.einsum("kj,j->k", self.model(levels)[0], shares)
            coef, intercept = coef - np.outer(typical, np.isin(places, levels)), intercept + typical
        return coef, intercept

    def show(self, name: str, is_flat: bool) -> np.ndarray:
        """Return ``coef_`` or ``intercept_``: the same array until the next step."""
        if name not in (shown := self.shown):
            value = self.weights()[0] if name == "coef_" else self.model(NO_SLOTS)[1]
            value = value[0] if is_flat else value
            shown.setdefault(name, (value, value.copy()))
        return shown[name][0]

    def edits(self) -> dict[str, np.ndarray]:
        """Return the weights that the user has changed in place."""
        pairs = self.shown.copy().items()
        return {name: given for name, (given, kept) in pairs if not np.array_equal(given, kept)}


def given_weights(fitted: Mapping[str, Any]) -> dict[str, Any]:
    """Return those that `fit` published, or that the user has assigned or edited."""
    edits = stream.edits() if (stream := fitted.get("_stream")) else {}
    return edits | {name: fitted[name] for name in WEIGHTS if name in fitted}


def scoring_stream(fitted: Mapping[str, Any]) -> Stream | None:
    """Return the stream, if rows may be scored from its slots, since no one has seen ``coef_``."""
    stream = fitted.get("_stream")
    if stream is None or "coef_" in fitted or "coef_" in stream.shown or stream.has_typical:
        return None
    return stream


def current_encoding(fitted: Mapping[str, Any]) -> Encoding | None:
    """Return that of a model of a raw table."""
    stream = fitted.get("_stream")
    return fitted.get("_encoding") or (stream and stream.encoding())


def read_weight(estimator: Any, name: str) -> Any:
    """Return the estimator's own ``coef_`` or ``intercept_``, or else its stream's."""
    if name in (fitted := vars(estimator)):
        return fitted[name]
    if (stream := fitted.get("_stream")) is None:
        raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {name!r}")
    return stream.show(name, name == "coef_" and estimator._has_flat_coef)


class Intercepts:
    """The attribute ``intercept_``, where the estimator does not have its own."""

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        return self if estimator is None else read_weight(estimator, "intercept_")
