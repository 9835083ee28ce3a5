"""Which unpenalised parameters some rows determine. The intercept is the last parameter.

A fit that has a summary takes this from there. Here it is found without labels: for what all the
fits share, and for those that have no summary, such as one-vs-rest's.
"""

from collections.abc import Collection

import numpy as np

from .._fit.design import Design
from .._fit.levels import Levels
from .._sums.source import InMemory


def references_of(
    levels: Levels, is_unpenalised: np.ndarray, fit_intercept: bool
) -> dict[int, slice]:
    """Return the references of the columns that have one: those whose levels can all shift."""
    if levels.spans and not (fit_intercept or is_unpenalised[levels.spans[0]].all()):
        return {}
    references = levels.references(fit_intercept)
    return {level: span for level, span in references.items() if is_unpenalised[span].all()}


def determined(
    source: InMemory, columns: np.ndarray, fit_intercept: bool, precision: float
) -> np.ndarray:
    """Return a mask of the parameters, which leaves out those of `columns` that are collinear."""
    is_determined = np.ones(source.costs.n_features + 1, bool)
    if len(columns):
        places = np.append(-1, columns) if fit_intercept else columns
        design = Design.of(source, columns, fit_intercept)
        is_determined[places] = design.independent_directions(source, precision)[1]
    return is_determined


def measured_from(span: slice, spans: list[slice], fit_intercept: bool) -> np.ndarray:
    """Return the parameters whose meaning rests on a column's reference."""
    return np.r_[span, -1 if fit_intercept else spans[0]]


def without(is_chosen: np.ndarray, places: Collection[int]) -> np.ndarray:
    """Return the places in a mask, less some."""
    return np.setdiff1d(np.flatnonzero(is_chosen), list(places))
