"""Encode y for a per-sample rule."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._reading.rows import PerRow, read_regression, read_response
from .._reading.weights import class_factors


class Targets(NamedTuple):
    """What a rule learns from."""

    values: np.ndarray  # int32 indices of classes, or float64 numbers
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
    return Targets(response.targets, *weights, response.n_outputs, own_weights, fitted)


def label_tables(targets: Targets, class_weight: Any) -> tuple[dict | None, np.ndarray | None]:
    """Return the index of each class, if there are any, and their factors on the rows' weights."""
    if not targets.fitted:
        return None, None
    classes, factors = targets.fitted["classes_"], None
    if class_weight is not None and not np.ndim(targets.own_weights):
        factors = class_factors(class_weight, classes).astype(float)
    return {name: index for index, name in enumerate(classes.tolist())}, factors
