"""Encode y for a per-sample rule."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._reading.rows import PerRow, read_regression, read_response
from .._reading.weights import class_factors


class Targets(NamedTuple):
    """What a rule learns from."""

    values: np.ndarray  # float64: class indices, or numbers
    weights: np.ndarray | None
    sample_weights: np.ndarray | None  # the same, without any class weights
    n_outputs: int = 1
    own_weights: np.ndarray | float = 1.0  # of each output's positive class
    fitted: Mapping[str, Any] = {}


def number_targets(rows: PerRow, n_rows: int) -> Targets:
    """Read those of a regressor."""
    response = read_regression(rows, n_rows)
    return Targets(response.targets, response.weights, response.weights)


def class_targets(
    rows: PerRow, n_rows: int, known: Any, class_weight: Any, one_vs_rest: bool
) -> Targets:
    """Read those of a classifier, against the `known` classes of a stream unless those are None."""
    response, classes = read_response(rows, n_rows, known)
    weighed, own_weights = response, np.float64(1)
    if class_weight is not None:
        totals = response.in_unit(response.weighing.largest or 1).weighing.totals
        factors: Any = class_factors(class_weight, classes, totals)
        if response.n_outputs > 1 and one_vs_rest:
            own_weights = factors
        else:
            weighed = response.with_class_factors(factors)
    weights = weighed.weights, response.weights
    fitted = {"classes_": classes}
    return Targets(
        response.targets.astype(float), *weights, response.n_outputs, own_weights, fitted
    )


def row_encoder(targets: Targets, class_weight: Any) -> Callable:
    """Return a quick encoder of one clean row's (y, classes), which gives None otherwise."""
    if not targets.fitted:
        return _one_number
    classes = targets.fitted["classes_"]
    weights = None
    if class_weight is not None and not np.ndim(targets.own_weights):
        weights = class_factors(class_weight, classes)
    table = {
        name: (np.array([index], float), None if weights is None else weights[[index]])
        for index, name in enumerate(classes.tolist())
        if weights is None or weights[index]
    }
    return partial(_look_up_label, table, classes.tolist())


def _look_up_label(table: dict, known: list, y: Any, classes: Any) -> tuple | None:
    if type(classes) is np.ndarray:
        classes = classes.tolist()
    if classes is not None and (type(classes) is not list or classes != known):
        return None
    if type(y) is np.ndarray:
        y = y.tolist()
    if type(y) is not list or len(y) != 1 or not isinstance(y[0], int | str | float | np.generic):
        return None
    return table.get(y[0])


def _one_number(y: Any, classes: None) -> tuple | None:
    if type(y) is np.ndarray:
        y = y.tolist()
    if type(y) is list and len(y) == 1 and isinstance(y[0], float | int) and abs(y[0]) < 1e300:
        return np.array(y, float), None
    return None
