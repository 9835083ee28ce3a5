"""The calls that `against.py` times. They use public names only, so that any commit runs them."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

ROW_CALLS = 1000  # a one-row call is too short to time alone
EPOCHS = {"max_iter": 10, "tol": None}
_prepared: dict[str, Callable] = {}


def _weights(model: Any) -> np.ndarray:
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_])


def _fit(name: str, library: Any, X: Any, y: Any, **options: Any) -> Callable:
    return lambda: _weights(getattr(library, name)(**options).fit(X, y))


def _dask(library: Any, X: Any, y: Any) -> Callable:
    import dask.array as da

    blocks = (da.from_array(each, (40_000, -1)[: each.ndim], asarray=False) for each in (X, y))
    return _fit("LogisticRegression", library, *(each.persist() for each in blocks))


def _predict(library: Any, X: Any, y: Any) -> Callable:
    return partial(library.LogisticRegression(tol=1e-2).fit(X, y).predict_proba, X)


def _predict_row(library: Any, X: Any, y: Any) -> Callable:
    model, row = library.LogisticRegression(tol=1e-2).fit(X, y), X[:1]
    return lambda: [model.predict_proba(row) for _ in range(ROW_CALLS)][-1]


def _learn_row(library: Any, X: Any, y: Any) -> Callable:
    rows = [(X[i : i + 1], y[i : i + 1]) for i in range(ROW_CALLS)]

    def learn() -> np.ndarray:
        model = library.Perceptron().partial_fit(*rows[0], classes=range(y.max() + 1))
        for row in rows:
            model.partial_fit(*row)
        return _weights(model)

    return learn


CASES: dict[str, Callable] = {
    "logistic": partial(_fit, "LogisticRegression"),
    "fortran": lambda library, X, y: _fit("LogisticRegression", library, np.asfortranarray(X), y),
    "float32": lambda library, X, y: _fit("LogisticRegression", library, X.astype("f"), y),
    "l1": partial(_fit, "LogisticRegression", l1_ratio=1),
    "cv": partial(_fit, "LogisticRegressionCV"),
    "dask": _dask,
    "perceptron": partial(_fit, "Perceptron", **EPOCHS),
    "neuron": partial(_fit, "SigmoidNeuron", **EPOCHS),
    "predict": _predict,
    "predict_row": _predict_row,
    "learn_row": _learn_row,
}


def run(case: str, X: Any, y: np.ndarray, _: float) -> np.ndarray:
    """Make one call of a case, which the first call prepares, and return its result."""
    if case not in _prepared:
        import fastperc

        if not fastperc.__file__.startswith(sys.path[0]):
            raise ImportError(f"Wanted the fastperc in {sys.path[0]}, not {fastperc.__file__}.")
        _prepared[case] = CASES[case](fastperc, X, y)
    return _prepared[case]()
