"""Build fitted scikit-learn estimators from coefficients."""

import copy
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from .namesakes import LogisticRegression

SHARED = "classes_", "feature_names_in_", "n_features_in_", "t_"


def fill(twin: Any, model: Any, coef: np.ndarray, intercept: np.ndarray, **more: Any) -> Any:
    """Give an unfitted estimator these weights, and copies of the model's other attributes."""
    shared = {name: copy.copy(getattr(model, name)) for name in SHARED if hasattr(model, name)}
    vars(twin).update(shared, coef_=coef.copy(), intercept_=intercept.astype(coef.dtype), **more)
    return twin


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return kind().get_params()


def same_options(kind: type, model: Any, **changes: Any) -> Any:
    """Return an estimator of another kind with the parameters that it shares with the model."""
    ours, theirs = model.get_params(), _defaults(kind)
    return kind(**{name: ours[name] for name in ours.keys() & theirs.keys()} | changes)


def penalty_options(C: float, l1_ratio: float) -> dict[str, Any]:
    """Spell a penalty as the installed scikit-learn does."""
    defaults = _defaults(LogisticRegression)
    options: dict[str, Any] = {"alpha": 1 / C} if "alpha" in defaults else {"C": C}
    if l1_ratio:
        options["l1_ratio"] = l1_ratio
        if defaults.get("penalty") == "l2":  # before 1.8
            options["penalty"] = "elasticnet"
    return options


def logistic(
    model: Any, coef: np.ndarray, intercept: np.ndarray, C: float, l1_ratio: float, **options: Any
) -> Any:
    """Return a fitted LogisticRegression."""
    twin = LogisticRegression(**penalty_options(C, l1_ratio), **options)
    if l1_ratio:
        twin.set_params(solver="saga")
    return fill(twin, model, coef, intercept, n_iter_=np.array([np.max(model.n_iter_)], np.int32))


def one_vs_rest(
    model: Any, coef: np.ndarray, intercept: np.ndarray, *penalty: Any, **options: Any
) -> Any:
    """Return a fitted OneVsRestClassifier of LogisticRegressions."""
    options["class_weight"] = None  # its keys are not the binary models' labels
    binaries = [
        logistic(model, coef[[index]], intercept[[index]], *penalty, **options)
        for index in range(len(coef))
    ]
    twin = OneVsRestClassifier(LogisticRegression(**binaries[0].get_params()))
    vars(twin).update(
        {name: vars(binaries[0])[name] for name in SHARED if hasattr(binaries[0], name)}
    )
    for binary in binaries:
        binary.classes_ = np.array([0, 1])
    twin.estimators_ = binaries
    y, form = twin.classes_, vars(model).get("_multilabel")
    y = {"dense": np.eye, "sparse": sparse.identity}[form](len(y), dtype=int) if form else y
    twin.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(y)
    return twin
