"""The names of X's columns, in memory or on Dask."""

from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

_READS_POLARS = find_spec("sklearn.callback") is not None  # both came in scikit-learn 1.9


def is_on_dask(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(type(X), "__dask_graph__")


def header(X: Any) -> Any:
    """Return X, or something in memory whose column names scikit-learn can read."""
    if is_on_dask(X):
        return X.columns.to_frame().T if hasattr(X, "columns") else np.empty((1, 1))
    if _READS_POLARS or not hasattr(X, "collect_schema"):
        return X
    # Offer the names through the interchange protocol, which Polars 2 has dropped.
    names = SimpleNamespace(column_names=X.collect_schema().names)
    return SimpleNamespace(__dataframe__=lambda: names)


def describe_features(X: Any, n_features: int) -> dict[str, Any]:
    """Return the fitted attributes that describe X's columns."""
    if type(X) is np.ndarray:
        return {"n_features_in_": n_features}
    scratch = BaseEstimator()
    validate_data(scratch, header(X), skip_check_array=True)
    return {**vars(scratch), "n_features_in_": n_features}
