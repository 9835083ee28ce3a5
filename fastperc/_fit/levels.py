"""Settle what the rows leave open about the coefficients of categorical columns.

Every row has one level of each, so a column's levels can all rise as the intercept falls. And the
rows say nothing of a level that has no weight, or that was never seen.
"""

from functools import cached_property
from typing import Any

import numpy as np

from .._data.parts import TableMatrix
from .._data.tables import Encoding, level_spans
from .._solvers.penalty import Controls, Penalty
from .._sums.shard import Shard
from .._sums.source import Sharded, Source


def _level_totals(shard: Shard) -> np.ndarray:
    assert isinstance(shard.matrix, TableMatrix)
    return shard.matrix.level_totals(shard.response.weights)


class Levels:
    """The categorical columns of some weighed rows."""

    def __init__(self, encoding: Encoding | None, source: Source) -> None:
        self.spans, self.n_terms = level_spans(encoding), source.costs.n_features
        self.source = source

    @cached_property
    def totals(self) -> np.ndarray:
        """Each level's weight."""
        if not self.spans:
            return np.ones(self.n_terms)
        assert isinstance(self.source, Sharded)
        return self.source.reduce(_level_totals)

    def _of(self, values: object, span: slice) -> np.ndarray:
        return np.broadcast_to(np.ravel(values), self.n_terms)[span]  # type: ignore[call-overload]

    def _is_open(self, penalty: Penalty, span: slice) -> bool:
        return bool(np.isinf([self._of(penalty.lower, span), self._of(penalty.upper, span)]).all())

    def _shares(self, span: slice) -> np.ndarray:
        return self.totals[span] / self.totals[span].sum()

    def references(self, fit_intercept: bool, avoided: Any = ()) -> dict[int, slice]:
        """Return each column's first level with weight, which is not `avoided` if one can be.

        With no intercept, the first column stands in for it, and has no reference.
        """
        merits = (self.totals > 0) * (2 - np.isin(np.arange(self.n_terms), avoided))
        spans = self.spans[not fit_intercept :]
        return {span.start + int(merits[span].argmax()): span for span in spans}

    def pinned(self, controls: Controls, fit_intercept: bool, names: list[str]) -> Controls:
        """Hold the references at zero, so that bounds on the other levels are relative to them."""
        lower, upper = controls.lower.copy(), controls.upper.copy()
        for level, span in self.references(fit_intercept).items():
            is_bounded = (np.isfinite(lower) | np.isfinite(upper))[:, 0]
            is_alone = is_bounded[level] and np.count_nonzero(is_bounded[span]) == 1
            if is_alone or not lower[level] <= 0 <= upper[level]:
                raise ValueError(
                    f"{names[level]} has bounds, but with no penalty it is its column's reference, "
                    "whose coefficient is zero. Bound the other levels instead, or put another "
                    "first in the category's order."
                )
            lower[level] = upper[level] = 0
        return controls._replace(lower=lower, upper=upper)

    def shift(
        self, parameters: np.ndarray, span: slice, by: np.ndarray, to_intercept: bool
    ) -> None:
        """Lower a column's levels in place, and keep the scores."""
        parameters[-1 if to_intercept else self.spans[0]] += by
        parameters[span] -= by

    def settled(
        self, parameters: np.ndarray, penalty: Penalty, fit_intercept: bool, orders: tuple = ()
    ) -> np.ndarray:
        """Return parameters with the same scores and no more penalty, whatever the solver's path.

        Unpenalised levels are measured from their reference, and typical if they have no weight.
        """
        if not self.spans:
            return parameters
        parameters, first = parameters.copy(), self.spans[0]
        is_placed = self.totals > 0  # by its rows, or else by an order
        for order in orders:
            is_placed[order] = True
        if fit_intercept or (
            self._of(penalty.is_unpenalised, first).all() and self._is_open(penalty, first)
        ):
            for level, span in self.references(fit_intercept).items():
                if self._of(penalty.lassos, span).any() or not self._is_open(penalty, span):
                    continue
                ridges = self._of(penalty.ridges, span) * (has_weight := is_placed[span])
                by, weightless = parameters[level].copy(), parameters[span][~has_weight]
                if ridges.any():  # a weak one hardly pulls the solver there
                    by = np.einsum("j,jk->k", ridges / ridges.sum(), parameters[span])
                self.shift(parameters, span, by, fit_intercept)
                parameters[span][~has_weight] = weightless
        for span in self.spans:
            is_unknown = self._of(penalty.is_unpenalised, span) & ~is_placed[span]
            typical = np.einsum("j,jk->k", self._shares(span), parameters[span])
            parameters[span][is_unknown] = typical
        return penalty.projected(parameters)

    def with_typical(self, encoding: Encoding, penalty: Penalty, fit_intercept: bool) -> Encoding:
        """Say how an unseen level scores, where that is not as zero.

        Zero is typical only of levels that a penalty is free to gather around it.
        """
        spans, columns = iter(self.spans), [column.copy() for column in encoding]
        for column in filter(lambda each: each["levels"], columns):
            is_pulled = not self._of(penalty.is_unpenalised, span := next(spans)).any()
            if not (fit_intercept and is_pulled and self._is_open(penalty, span)):
                column["shares"] = self._shares(span)
        return columns
