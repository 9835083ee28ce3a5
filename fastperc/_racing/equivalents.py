"""Build what a scikit-learn user would write for the job of one of our estimators."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from .._estimator import namesakes
from .._estimator.export import penalty_options, same_options
from .._estimator.linear import LinearModel

OURS_ALONE = "bounds", "firth", "monotonic_cst", "penalty_factor"
MAX_ITERS = 1000, 100  # the defaults of our logistic regression, and of scikit-learn's


def _encoder(model: Any, X: Any) -> Any:
    """Return the steps that read X as the fitted model does, or None if it needs none."""
    standardizes = getattr(model, "standardize", False)
    scaler = StandardScaler(with_mean=model.fit_intercept and not sparse.issparse(X))
    if not (encoding := vars(model).get("_encoding")):
        return scaler if standardizes else None
    levels = [place for place, column in enumerate(encoding) if column["levels"]]
    numbers = [place for place, column in enumerate(encoding) if not column["levels"]]
    fills = model.missing == "indicate"
    steps = [SimpleImputer() if fills else FunctionTransformer(_as_floats)]
    parts = [
        ("numbers", make_pipeline(*steps, *[scaler] * standardizes), numbers),
        ("levels", OneHotEncoder(handle_unknown="ignore"), levels),
        ("missing", MissingIndicator(error_on_new=False), numbers * fills),
    ]
    return ColumnTransformer(parts)


def _as_floats(X: Any) -> Any:
    return np.asarray(X, float)


def _logistic(model: Any, has_l1: bool) -> Any:
    options = {name: getattr(model, name) for name in ("class_weight", "fit_intercept", "tol")}
    is_named = model.solver not in ("auto", "lbfgs")
    options["solver"] = model.solver if is_named else "saga" if has_l1 else "lbfgs"
    options["max_iter"] = MAX_ITERS[1] if model.max_iter == MAX_ITERS[0] else model.max_iter
    if not hasattr(model, "Cs_"):
        return namesakes.LogisticRegression(**penalty_options(*model._penalty()), **options)
    options |= {"Cs": model.Cs_, "cv": model.cv, "refit": bool(model.refit)}
    options["scoring"] = model._criterion()
    if has_l1:
        options |= penalty_options(1, 1) | {"l1_ratios": model._l1_grid()[0].tolist()}
    peer = namesakes.LogisticRegressionCV()
    return peer.set_params(**{name: options[name] for name in options.keys() & peer.get_params()})


def _per_sample(model: Any) -> Any:
    if isinstance(model, namesakes.Perceptron):
        if not model.average:
            return same_options(namesakes.Perceptron, model)
        return same_options(SGDClassifier, model, loss="perceptron", learning_rate="constant")
    peer = SGDClassifier(loss="log_loss") if is_classifier(model) else SGDRegressor()
    shared = {name: value for name, value in model.get_params().items() if value != "auto"}
    return peer.set_params(**{name: shared[name] for name in shared.keys() & peer.get_params()})


def _steps(estimator: Any, X: Any, y: Any, tries_l1: bool) -> list[tuple[str, Any]]:
    """Return any encoder, and the model."""
    options = estimator.get_params()
    if names := [x for x in OURS_ALONE if options.get(x) is not None and options[x] is not False]:
        raise ValueError(f"scikit-learn has no equivalent of {names[0]}, so there is no race.")
    model = clone(estimator).fit(X, y)
    if hasattr(model, "optimality_bound_"):
        l1_ratios = model._l1_grid()[0] if hasattr(model, "Cs_") else model._penalty()[1]
        peer = _logistic(model, tries_l1 or bool(np.any(l1_ratios)))
        peer = OneVsRestClassifier(peer) if model._is_by_label(model.coef_) else peer
    else:
        peer = _per_sample(model)
    encoder = _encoder(model, X)
    return [("encoder", encoder)] * (encoder is not None) + [("model", peer)]


def equivalent(estimator: Any, X: Any, y: Any, tries_l1: bool = False) -> Any:
    """Return an unfitted one that holds nothing of ours."""
    if isinstance(estimator, LinearModel):
        steps = _steps(estimator, X, y, tries_l1)
        return Pipeline(steps) if len(steps) > 1 else steps[0][1]
    if isinstance(estimator, Pipeline):
        *earlier, (name, last) = clone(estimator).steps
        X = clone(estimator[:-1]).fit_transform(X, y) if earlier else X
        if not isinstance(last, LinearModel):
            return Pipeline([*earlier, (name, equivalent(last, X, y, tries_l1))])
        *encoders, (_, peer) = _steps(last, X, y, tries_l1)
        return Pipeline([*earlier, *((f"{name}_{key}", x) for key, x in encoders), (name, peer)])
    options = estimator.get_params(deep=False) if hasattr(estimator, "get_params") else {}
    if (inner := options.get("estimator")) is None:
        raise ValueError(
            "estimator must be one of fastperc's, or a pipeline or a search that holds one. Got "
            f"{estimator!r}."
        )
    key = next((key for key in ("param_grid", "param_distributions") if key in options), None)
    grids = (
        [] if key is None else options[key] if isinstance(options[key], list) else [options[key]]
    )
    tries_l1 |= any(name.endswith(("l1_ratio", "penalty")) for grid in grids for name in grid)
    options["estimator"] = peer = equivalent(inner, X, y, tries_l1)
    if key:
        prefix = "model__" * (isinstance(peer, Pipeline) and isinstance(inner, LinearModel))
        options[key] = [
            {prefix + name: _checked(values) for name, values in grid.items()} for grid in grids
        ]
        if unknown := {name for grid in options[key] for name in grid} - set(peer.get_params()):
            raise ValueError(f"scikit-learn has no equivalent of {min(unknown)} in the grid.")
    is_grid = isinstance(estimator, model_selection.GridSearchCV)
    return (model_selection.GridSearchCV if is_grid else type(estimator))(**options)


def _checked(values: Any) -> Any:
    if isinstance(values, list | tuple) and any(isinstance(x, LinearModel) for x in values):
        raise ValueError("The grid swaps one of fastperc's estimators in. Compare each by itself.")
    return values
