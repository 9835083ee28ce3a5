"""Check and encode what comes with each row: its label or target, and its weight."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from .._runtime.dispatch import kernels
from .devices import current, is_foreign, namespace, send_like, to_host
from .frames import refuse_lazy, refuse_masked

NO_WEIGHT = "Sample weights must contain at least one non-zero number."
ROUNDED_SUM = 2e-3  # the most that probabilities in float16 can miss one by, with room
TABLE_SPAN = 2**16  # integer labels within this span are encoded by a table, without a sort


def as_column(y: Any, n_rows: int) -> np.ndarray:
    """Return y as an array of shape (n_rows,)."""
    if hasattr(y, "iloc") and isinstance(getattr(y, "dtype", None), np.dtype):
        y = np.asarray(y)
    if type(y) is not np.ndarray or y.ndim != 1:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        if sparse.issparse(y):
            if y.shape != (n_rows, 1):
                raise ValueError("y must be dense, with one value per row; it is a sparse matrix.")
            y = y.toarray()
        refuse_masked(y, "y")
        refuse_lazy(y := to_host(y), "y")
        if len(shape := getattr(y, "shape", None) or np.asarray(y).shape) == 2 and shape[1] > 1:
            raise ValueError(
                f"y should be a 1d array, got an array of shape {shape} instead. For one-hot "
                "rows, pass y.argmax(axis=1). For several targets, wrap the model in "
                "sklearn.multioutput.MultiOutputClassifier or MultiOutputRegressor."
            )
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(y)}]"
        )
    return y


def has_columns(y: Any) -> bool:
    """Say whether y is a table of more than one."""
    if isinstance(y, list | tuple):
        return bool(y) and np.ndim(y[0]) == 1 and len(y[0]) > 1
    shape: tuple = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def read_indicator(y: Any) -> sparse.csc_array:
    """Check a y of several columns, and return its ones."""
    refuse_masked(y := to_host(y), "y")
    y = check_array(y, accept_sparse="csc", dtype="numeric", input_name="y")
    if sparse.issparse(y):
        indicator = sparse.csc_array(y, copy=True)
        indicator.check_format()
        indicator.sum_duplicates()
        indicator.eliminate_zeros()
        values = indicator.data
    else:  # of any type of number, which SciPy may lack
        is_set = y != 0
        indicator, values = sparse.csc_array(is_set), y[is_set]
    if (is_other := values != 1).any():
        raise ValueError(
            "Here a y with several columns must be one-hot or a multi-label indicator of zeros and "
            f"ones, but it holds {values[is_other.argmax()]}. For several targets that each have "
            "classes, wrap the model in sklearn.multioutput.MultiOutputClassifier."
        )
    return indicator.astype(np.int8)


def read_shares(y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a y of fractions in several columns as probabilities, and the likeliest classes."""
    refuse_masked(y := to_host(y), "y")
    if not _is_clean(y):
        y = check_array(y, accept_sparse="csr", dtype="numeric", input_name="y")
    values = y.data if sparse.issparse(y) else y
    if y.dtype.kind != "f" or not any(map(_has_fractions, (values[:100], values))):
        return None
    y = np.require(y.toarray() if sparse.issparse(y) else y, float, ["C", "A"])
    shares, likeliest = kernels.normalise_shares(y, ROUNDED_SUM)
    if likeliest[row := likeliest.argmin()] < 0:
        raise ValueError(
            "Unknown label type: continuous-multioutput. A y of fractions must hold each class's "
            f"probability, but row {row} adds up to {y[row].sum():.6g}, and its least is "
            f"{y[row].min():.6g}. For counts or shares, divide each row by its sum."
        )
    return shares, likeliest


def _is_clean(values: Any) -> bool:
    """Say whether they can skip scikit-learn's check, which takes as long as a small fit."""
    return type(values) is np.ndarray and values.dtype == float and bool(np.isfinite(values).all())


def _has_fractions(values: np.ndarray) -> bool:
    return bool((values != np.floor(values)).any())


def one_hot_classes(indicator: sparse.csc_array) -> np.ndarray | None:
    """Return the column of each row's one, or None unless every row holds a single one."""
    if indicator.nnz != indicator.shape[0]:
        return None
    by_row = indicator.tocsr()
    return by_row.indices.astype(np.int32) if (np.diff(by_row.indptr) == 1).all() else None


def one_hot(labels: Any, n_classes: int, form: str) -> Any:
    """Turn class numbers into rows, in the same library. Only NumPy's can become sparse."""
    columns = np.arange(n_classes)
    if is_foreign(labels):
        xp = namespace(labels)
        with current(labels):
            return xp.astype(labels[:, None] == send_like(labels, columns), labels.dtype)
    if form == "sparse" and type(labels) is np.ndarray:
        parts = np.ones(len(labels), int), labels, np.arange(len(labels) + 1)
        return sparse.csr_array(parts, (len(labels), n_classes))
    return (labels[:, None] == columns).astype(int)


def for_both_classes(scores: Any) -> Any:
    """Turn the second class's log-odds into a column for each class, in the same library."""
    if is_foreign(scores):
        with current(scores):
            return namespace(scores).stack([-scores, scores], axis=1)
    return np.stack([-scores, scores], axis=1)


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's index into them as int32."""
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if y.dtype.kind == "f":
        _check_whole(y)
    if y.dtype.kind in "biuf":
        lowest, highest = int(y[y.argmin()]), int(y[y.argmax()])  # quicker on a few rows
        if highest - lowest < TABLE_SPAN and max(-lowest, highest) < 2**31:
            return _encode_integers(y, lowest, highest)
    if y.dtype.kind == "O":
        return _encode_objects(y)
    classes = np.unique(y)
    if (classes != classes).any():
        raise ValueError("Input y contains NaN or a missing value.")
    return classes, np.searchsorted(classes, y).astype(np.int32)


def _check_whole(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"Input y contains {'NaN' if np.isnan(values).any() else 'infinity'}.")
    if _has_fractions(values):
        raise ValueError(
            "Unknown label type: continuous. A classifier needs discrete classes, but y holds "
            "fractions."
        )


def _encode_integers(y: np.ndarray, lowest: int, highest: int) -> tuple[np.ndarray, np.ndarray]:
    labels = y.astype(np.int32)
    if lowest:
        labels -= lowest
    if highest - lowest < 2:
        return np.array(range(lowest, highest + 1), y.dtype), labels
    present = np.bincount(labels) > 0
    if not present.all():
        labels = (np.cumsum(present, dtype=np.int32) - 1)[labels]
    return (np.flatnonzero(present) + lowest).astype(y.dtype), labels


def _encode_objects(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = y.tolist()
    try:
        distinct = sorted(set(values))
    except TypeError:
        kinds = sorted({type(value).__name__ for value in values})
        raise ValueError(
            f"Unknown label type: y mixes {', '.join(kinds)}. Labels must be of one sortable "
            "type, with none missing."
        ) from None
    if any(isinstance(value, float) for value in distinct):
        _check_whole(np.array(distinct, float))
    indices = {value: index for index, value in enumerate(distinct)}
    labels = np.fromiter(map(indices.__getitem__, values), np.int32, len(values))
    return np.fromiter(distinct, object, len(distinct)), labels


def require_two_classes(classes: np.ndarray) -> None:
    """Refuse a single class."""
    if len(classes) < 2:
        raise ValueError(
            "Fitting needs samples of at least 2 classes in the data, but the data contains "
            f"only one class: {classes.tolist()[0]!r}"
        )


def warn_of_many_classes(n_classes: int, n_rows: int, stacklevel: int) -> None:
    """Warn as scikit-learn does, in its words and by its rule."""
    if n_rows > 20 and n_classes > round(n_rows / 2):
        warnings.warn(
            "The number of unique classes is greater than 50% of the number of samples: y has "
            f"{n_classes:,} in {n_rows:,} rows. It may hold amounts, which need a regression.",
            stacklevel=stacklevel + 1,
        )


def stream_classes(classes: Any, known: Any, class_weight: Any) -> np.ndarray:
    """Check the `classes` argument of `partial_fit` against those of the last call."""
    if isinstance(class_weight, str):
        raise ValueError(
            "class_weight 'balanced' is not supported for partial_fit, which never sees all "
            "the labels. Pass a dict, for example from sklearn.utils.compute_class_weight."
        )
    if classes is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return np.asarray(known)
    listed = np.asarray(list(classes) if isinstance(classes, set | frozenset) else classes)
    if listed.ndim != 1 or not listed.size:
        raise ValueError(f"classes must list the labels; got {classes!r}.")
    listed = encode_labels(listed)[0]
    if known is not None and listed.tolist() != np.asarray(known).tolist():
        raise ValueError(f"classes={listed} is not the same as on the last call: {known}.")
    return listed if known is None else np.asarray(known)


def known_labels(present: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Turn indices into the classes that are present into indices into all of them."""
    indices = {name: index for index, name in enumerate(classes.tolist())}
    if unknown := [name for name in present.tolist() if name not in indices]:
        raise ValueError(f"y has labels {unknown} that are not in classes, {classes}.")
    return np.array([indices[name] for name in present.tolist()], np.int32)[labels]


def count_outputs(n_classes: int) -> int:
    """Two classes need one score, and more need one each."""
    return 1 if n_classes == 2 else n_classes


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return None, or finite, non-negative float64 weights. They may be the caller's array."""
    if sample_weight is None:
        return None
    weights = check_numbers(sample_weight, n_rows, "sample_weight")
    if weights.min() < 0:
        raise ValueError("Negative values in data passed to `sample_weight`.")
    return weights


def check_numbers(values: Any, n_rows: int, name: str) -> np.ndarray:
    """Return one finite float64 per row. It may be the caller's array."""
    refuse_masked(values := to_host(values), name)
    values = np.full(n_rows, values) if np.isscalar(values) else values
    options = {"ensure_2d": False, "dtype": np.float64, "input_name": name}
    numbers = values if _is_clean(values) else check_array(values, **options)
    if numbers.shape != (n_rows,):
        raise ValueError(f"{name}.shape == {numbers.shape}, expected {(n_rows,)}!")
    return np.require(numbers, np.float64, ["C", "A"])


def require_some_weight(weights: np.ndarray | None) -> None:
    """Refuse weights that leave nothing to fit."""
    if weights is not None and not weights.any():
        raise ValueError(NO_WEIGHT)
