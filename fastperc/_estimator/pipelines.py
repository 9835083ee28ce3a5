"""Find the model in a pipeline or a search, and what its terms are called there."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._data.tables import encode, span_of, terms_by_column
from .streams import current_encoding


def unwrapped(estimator: Any) -> tuple[Any, Pipeline | None]:
    """Return the fitted last step, and any steps before it."""
    check_is_fitted(estimator)
    estimator = getattr(estimator, "best_estimator_", estimator)
    if not isinstance(estimator, Pipeline):
        return estimator, None
    model, inner = unwrapped(estimator[-1])
    steps = estimator.steps[:-1] + ([("inner", inner)] if inner else [])
    steps = [(name, step) for name, step in steps if step not in (None, "passthrough")]
    return model, Pipeline(steps) if steps else None


def named_terms(model: Any, earlier: Pipeline | None) -> list[str]:
    """Return its terms, under the names that earlier steps give their outputs, if they do."""
    with suppress(AttributeError):
        full = list(map(str, earlier.get_feature_names_out()))  # type: ignore[union-attr]
        short = [name.partition("__")[2] or name for name in full]  # less a transformer's name
        names = short if len(set(short)) == len(short) else full
        if not current_encoding(vars(model)):
            return names
        columns = [own | {"name": x} for own, x in zip(model._columns(), names, strict=True)]
        return [term for column in columns for term in terms_by_column([column]).popitem()[1]]
    return list(model.terms_)


def term_spreads(model: Any, X: Any) -> np.ndarray:
    """Return each term's standard deviation: in X, or as a raw table's model kept it, or else 1."""
    encoding = current_encoding(vars(model))
    if X is not None:
        terms = sparse.csr_array(encode(X, encoding, narrow=False).array(), dtype=float)
        return np.sqrt(
            np.maximum((terms * terms).mean(axis=0) - terms.mean(axis=0) ** 2, 0)
        ).ravel()
    spreads = np.ones(len(model.terms_))
    for column in encoding or ():
        if (means := column.get("means")) is not None:
            spreads[span_of(column)] = np.sqrt(np.maximum(means * (1 - means), 0))
            spreads[column["start"]] = column["spread"]
    return spreads
