"""Encode y for a per-sample rule."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from .._data.targets import (
    as_column,
    class_weights,
    count_outputs,
    encode_labels,
    known_labels,
    require_two_classes,
    row_weights,
)


class Targets(NamedTuple):
    """What a rule learns from."""

    values: np.ndarray  # float64: class indices, or numbers
    weights: np.ndarray | None
    n_outputs: int = 1
    own_weights: np.ndarray | float = 1.0  # of each output's positive class
    fitted: Mapping[str, Any] = {}


def number_targets(y: Any, n_rows: int, weights: np.ndarray | None) -> Targets:
    """Check a regressor's y."""
    y = check_array(as_column(y, n_rows), ensure_2d=False, dtype=np.float64, input_name="y")
    return Targets(np.require(y, np.float64, ["C", "A"]), weights)


def class_targets(
    y: Any, n_rows: int, weights: Any, known: Any, class_weight: Any, one_vs_rest: bool
) -> Targets:
    """Check a classifier's y, against the `known` classes of a stream unless those are None."""
    present, labels = encode_labels(as_column(y, n_rows))
    classes = present if known is None else known
    require_two_classes(classes)
    if known is not None:
        labels = known_labels(present, labels, classes)
    n_outputs = count_outputs(len(classes))
    own_weights: np.ndarray | float = 1.0
    if class_weight is not None:
        shares = None if weights is None else weights / (weights.max() or 1)
        per_class = class_weights(class_weight, classes, np.bincount(labels, shares))
        if n_outputs > 1 and one_vs_rest:
            own_weights = per_class
        else:
            weights = row_weights(per_class, labels, weights)
    return Targets(labels.astype(float), weights, n_outputs, own_weights, {"classes_": classes})


def row_encoder(targets: Targets, class_weight: Any) -> Callable:
    """Return a quick encoder of one clean row's (y, classes), which gives None otherwise."""
    if not targets.fitted:
        return _one_number
    classes = targets.fitted["classes_"]
    weights = None
    if class_weight is not None and not np.ndim(targets.own_weights):
        weights = class_weights(class_weight, classes, None)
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
