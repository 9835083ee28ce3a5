"""The columns' units: take them out of the penalty, or say that they have made it void."""

import math
import warnings

import numpy as np

from .._data.tables import Encoding
from .._reading.weights import weigh
from .._runtime.dispatch import kernels
from .._solvers.minimise import Solution
from .._sums.source import InMemory, RowSource
from .._sums.spreads import bulk_ranges, exact_means_and_spreads
from ..exceptions import ScaleWarning
from .controls import listing
from .problem import LogisticProblem, Model, Settings, in_range
from .reading import FitInfo

MEMORISED = 0.01  # of the loss of guessing
FEWEST_ROWS = 20  # fewer are an example, which any model memorises
ROWS_PER_PARAMETER = 10  # with more, rows that are separated are so in truth
VOID = 2e4  # times weaker than on standardised columns. Bytes, such as pixels, cannot reach it
# Entries, up to which a pass's Python outweighs reading the copy that a small fit makes anyway.
SMALL = 2**16


def number_terms(encoding: Encoding | None, n_terms: int) -> np.ndarray:
    """Return a mask of those that are neither levels nor marks of missing values."""
    if not encoding:
        return np.ones(n_terms, bool)
    is_number = np.zeros(n_terms, bool)
    is_number[[column["start"] for column in encoding if not column["levels"]]] = True
    return is_number


def scales_of(source: RowSource, info: FitInfo) -> np.ndarray:
    """Return each number's weighted standard deviation, and one for any other term."""
    source = weigh(source, info.classes, None, info.has_trials)[0]
    costs = source.costs
    is_small = costs.n_entries <= SMALL and not (costs.is_sparse or info.encoding)
    if is_small and isinstance(source, InMemory):
        scales = kernels.copied_scales(source.shard.transpose(True), source.shard.response.weights)
        if math.isfinite(scales.sum()):  # or else a pass names the cause
            return scales
    with in_range(source, info):
        means, spreads = exact_means_and_spreads(source, info.encoding is not None)
    is_number = number_terms(info.encoding, len(means))
    return np.where(is_number, kernels.column_scales(means, spreads), 1.0)


def standardized(source: RowSource, info: FitInfo) -> FitInfo:
    """Return the info with the scales of these rows, which have no class weights, if it asks."""
    if not info.standardizes:
        return info
    controls = info.controls._replace(scales=scales_of(source, info)[:, None])
    return info._replace(controls=controls)


def warn_if_memorised(
    problem: LogisticProblem,
    settings: Settings,
    model: Model,
    solutions: list[Solution],
    stacklevel: int,
) -> None:
    """Warn if the fit has next to no loss only because large columns need tiny coefficients."""
    info, weighing = problem.info, problem.given.weighing
    if info.standardizes or not settings.strength(1) or len(problem.present) < 2:
        return
    if not FEWEST_ROWS <= problem.given.costs.n_rows <= ROWS_PER_PARAMETER * model.coef.size:
        return
    if np.mean([each.value for each in solutions]) > MEMORISED * weighing.chance_value():
        return
    power, scales = 1 if settings.l1_ratio == 1 else 2, scales_of(problem.given, info)
    with np.errstate(all="ignore"):
        paid = np.ravel(info.controls.factors) * (abs(model.coef.astype(float)) ** power).sum(0)
        most = VOID ** (power / 2) * paid.sum()
        if not np.sum(paid * scales**power) > most:
            return
        # A few wild values raise a column's deviation, but they are not its unit.
        bulks = bulk_ranges(problem.given)
        owed = paid * np.minimum(scales, np.where(np.isinf(bulks), 1, bulks)) ** power
        if not owed.sum() > most:
            return
        ratio = owed.sum() / paid.sum()
    largest = np.argsort(-owed)[:3]
    names = listing(info.name_terms(largest[owed[largest] > owed.max() / 100]))
    warnings.warn(
        f"The model has memorised its rows, and will be overconfident on new ones: columns in "
        f"large units, such as {names}, make the penalty {ratio:.0e} times weaker than it is on "
        "scaled columns. Set standardize=True, or put a StandardScaler before the model.",
        ScaleWarning,
        stacklevel=stacklevel + 1,
    )
