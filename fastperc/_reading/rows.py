"""Check what comes with each row, and make a `Response` of it."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._data.frames import refuse_masked, require_aligned
from .._data.targets import (
    as_column,
    check_numbers,
    check_weights,
    count_outputs,
    encode_labels,
    has_columns,
    known_labels,
    one_hot_classes,
    read_indicator,
    read_shares,
    require_two_classes,
)
from .._sums.response import CROSS_ENTROPY, SHARES, SQUARED_ERROR, Response


class PerRow(NamedTuple):
    """The arguments that have a value per row."""

    y: Any
    sample_weight: Any = None
    offset: Any = None
    trials: Any = None
    groups: Any = None
    shares: Any = None  # of each class, once a y of probabilities has been read

    def require_aligned(self, X: Any) -> None:
        """Refuse an index that is not X's. As in scikit-learn, y goes by position."""
        if type(X) is not np.ndarray:
            require_aligned(X, **dict(zip(self._fields[1:], self[1:], strict=True)))


def success_shares(y: Any, trials: np.ndarray) -> np.ndarray:
    """Check counts of successes, and divide them by their trials."""
    successes = check_numbers(as_column(y, len(trials)), len(trials), "y")
    if (is_wrong := (successes < 0) | (successes > trials)).any():
        row = is_wrong.argmax()
        raise ValueError(
            "With trials, y counts successes, from 0 to the number of trials. One row has "
            f"{successes[row]:g} successes in {trials[row]:g} trials."
        )
    if successes.max() <= 1 and ((successes % 1 > 0) & (trials > 1)).any():
        raise ValueError(
            "With trials, y counts successes, but it holds fractions from 0 to 1. If they are "
            "shares of the trials, pass y * trials."
        )
    return successes / np.where(trials, trials, 1)


def _column_classes(count: int, classes: Any) -> np.ndarray:
    columns = np.arange(count)
    if classes is not None and classes.tolist() != columns.tolist():
        raise ValueError(f"A one-hot y has the classes {columns}, but classes is {classes}.")
    return columns


def read_columns(
    rows: PerRow, classes: Any, takes_labels: bool, takes_one_hot: bool
) -> tuple[PerRow, np.ndarray, sparse.csc_array | None, dict[str, Any]]:
    """Read any groups as numbers, and a y of several columns as classes or as labels.

    Return the rows with a class each, those classes, any labels' indicator, and the fitted
    attributes that say how to answer. Labels leave every row in the first of two classes.
    """
    if rows.groups is not None:
        rows = rows._replace(groups=number_groups(rows.groups)[1])
    if not has_columns(rows.y):
        return rows, classes, None, {"_one_hot": None}
    if rows.trials is not None:
        raise ValueError("trials is for one label, but y has several columns.")
    if takes_one_hot and (soft := read_shares(rows.y)):
        shares, likeliest = soft
        rows = rows._replace(y=likeliest, shares=shares)
        return rows, _column_classes(shares.shape[1], classes), None, {"_one_hot": None}
    indicator, form = read_indicator(rows.y), "sparse" if sparse.issparse(rows.y) else "dense"
    n_rows, n_columns = indicator.shape
    if takes_one_hot and (labels := one_hot_classes(indicator)) is not None:
        return (
            rows._replace(y=labels),
            _column_classes(n_columns, classes),
            None,
            {"_one_hot": form},
        )
    if not takes_labels:
        raise ValueError(
            "y should be a 1d array or, unless multi_class='ovr', hold a single one in each row. "
            "Only the fit of an estimator takes several labels."
        )
    if rows.offset is not None:
        raise ValueError("offset is for one label, but y has several columns.")
    attributes = {"classes_": np.arange(n_columns), "_multilabel": form, "_one_hot": None}
    return rows._replace(y=np.zeros(n_rows, np.int8)), np.arange(2), indicator, attributes


def read_labels(y: Any, n_rows: int, classes: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's index among the classes, and those classes, unless they are given."""
    present, labels = encode_labels(as_column(y, n_rows))
    require_two_classes(present if classes is None else classes)
    if classes is None:
        return labels, present
    return known_labels(present, labels, classes), classes


def read_offsets(offset: Any, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """Return a finite number for each row."""
    offsets = check_numbers(offset, n_rows, "offset")
    if len(classes) > 2:
        raise ValueError(f"offset is for two classes only, but y has {len(classes)}.")
    return offsets


def with_trials(weights: Any, trials: Any) -> Any:
    """Return the weights of rows that each count once for every trial. Either may be None."""
    if trials is None:
        return weights
    return trials if weights is None else trials * weights


def response_of(
    n_classes: int,
    targets: Any,
    weights: Any,
    offsets: Any = None,
    trials: Any = None,
    groups: Any = None,
) -> Response:
    """Join arguments that have been read. Targets that are floats are shares."""
    loss = SHARES if targets.dtype.kind == "f" else CROSS_ENTROPY
    weights = with_trials(weights, trials)
    return Response(loss, targets, weights, count_outputs(n_classes), None, offsets, trials, groups)


def read_response(rows: PerRow, n_rows: int, classes: Any) -> tuple[Response, np.ndarray]:
    """Return it and the classes, unless those are given. Groups must already be numbered."""
    weights, trials = check_weights(rows.sample_weight, n_rows), None
    if rows.trials is None:
        targets, classes = read_labels(rows.y, n_rows, classes)
        if rows.shares is not None:
            targets = np.require(
                rows.shares if len(classes) > 2 else rows.shares[:, 1], None, ["C", "A"]
            )
    else:
        trials, classes = check_numbers(rows.trials, n_rows, "trials"), np.arange(2)
        targets = success_shares(rows.y, trials)
    offsets = None if rows.offset is None else read_offsets(rows.offset, n_rows, classes)
    groups = None if rows.groups is None else as_column(rows.groups, n_rows)
    return response_of(len(classes), targets, weights, offsets, trials, groups), classes


def read_regression(rows: PerRow, n_rows: int) -> Response:
    """Return the response of a y that holds numbers."""
    weights = check_weights(rows.sample_weight, n_rows)
    y = check_array(as_column(rows.y, n_rows), ensure_2d=False, dtype=np.float64, input_name="y")
    return Response(SQUARED_ERROR, np.require(y, np.float64, ["C", "A"]), weights, 1)


def number_groups(groups: Any, name: str = "groups") -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct groups in order, and each row's index among them."""
    refuse_masked(groups, name)
    if (values := np.asarray(groups)).ndim != 1:
        got = f"shape {values.shape}" if values.ndim else repr(groups)
        raise ValueError(f"{name} must have one value per row, as a column does; got {got}.")
    with suppress(TypeError, ValueError):
        if values.dtype.kind != "f":
            return encode_labels(values)
        if not np.isnan(values).any():
            return np.unique(values, return_inverse=True)
    raise ValueError(f"{name} must hold values of one sortable type, with none missing.")
