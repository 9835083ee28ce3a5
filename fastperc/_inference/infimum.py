"""The limit of a fit on separated rows: a model so far out that they have no loss."""

import math
from collections.abc import Callable, Collection

import numpy as np

from .._fit.design import Design
from .._fit.problem import LogisticProblem, Model, Settings
from .._sums.source import Sharded

MOST_EXACT_STEPS = 1000
# Near this gap the separated rows' curvature is rounding error, so a step may leap and lose digits.
AT_INFIMUM = 1e-14


def infimum_of(
    problem: LogisticProblem,
    settings: Settings,
    avoided: Collection[int],
    ties: Collection[np.ndarray] = (),
) -> Model:
    """Return that of rows in which every class has weight.

    Levels are measured from one that is not `avoided`. The runs of `ties` take the place of any
    order: they are those of the fit under a weak ridge, and so leave no level out of order.
    """
    source, owners = problem.given, np.arange(problem.n_features)
    assert isinstance(source, Sharded)
    for run in ties:
        owners[run] = run.min()
    info = problem.info._replace(orders=())
    if ties:
        source = source.pooled(owners)
        problem = LogisticProblem(source, problem.weight_unit, info)
    # Along a redundant column, whose curvature is rounding error too, a step could leap at once.
    controls = problem.penalty(settings).controls if info.encoding else info.controls
    is_open = np.resize(np.isinf(controls.lower) & np.isinf(controls.upper), len(owners))
    references, redundant = problem.levels.references(settings.fit_intercept, avoided), []
    if is_open.any():
        design = Design.of(source, np.flatnonzero(is_open), settings.fit_intercept)
        redundant = design.redundant_columns(source, references)
    columns = np.delete(np.arange(len(owners)), redundant)
    attributes = {"classes_": info.classes, "n_features_in_": len(columns)}
    info = info._replace(attributes=attributes, controls=controls.restricted(columns))
    part = source.restricted(columns) if redundant else source
    found = _descend(LogisticProblem(part, problem.weight_unit, info), settings)
    coef = np.zeros((len(found.coef), len(owners)))
    coef[:, columns] = found.coef
    return Model(coef[:, owners], found.intercept)


def _descend(problem: LogisticProblem, settings: Settings) -> Model:
    least_gap, nearest = math.inf, None

    def is_there(n_iter: int, gap: float, loss: Callable, model: Callable) -> bool:
        nonlocal least_gap, nearest
        if gap < least_gap:
            least_gap, nearest = gap, model()
        return gap < AT_INFIMUM

    settings = settings._replace(target_gap=0, max_iter=MOST_EXACT_STEPS, seeks_infimum=True)
    last, (solution,) = problem.solve(settings, None, is_there)
    return nearest if nearest and solution.status == "stalled" else last
