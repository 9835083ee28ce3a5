"""Keep other libraries from misreading `coef_`, as by taking a model's terms for its columns.

Selectors, explainers and converters take `coef_` wherever there is one. No tag or hook changes
that, so the attribute itself looks at who is asking.
"""

import sys
from typing import Any

import numpy as np

from .._data.tables import span_of
from .streams import current_encoding, read_weight

SELECTORS = "sklearn.feature_selection"
EXPLAINERS = "eli5", "shap"  # which need each term to be a column
# These also rebuild the probabilities, by scikit-learn's rules.
CONVERTERS = "econml", "hummingbird", "m2cgen", "onnxmltools", "skl2onnx"


class Coefficients:
    """The attribute `coef_`: the estimator's or its stream's, unless a client would misread it."""

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        coef = read_weight(estimator, "coef_")
        if (module := sys._getframe(1).f_globals.get("__name__", "")).startswith(SELECTORS):
            _check_selector(estimator, sys._getframe(2).f_locals.get("self"))
        elif module.startswith(EXPLAINERS + CONVERTERS):
            _check_client(estimator, module.partition(".")[0])
        return coef

    def __set__(self, estimator: Any, value: Any) -> None:
        vars(estimator)["coef_"] = value

    def __delete__(self, estimator: Any) -> None:
        del vars(estimator)["coef_"]


def _check_client(estimator: Any, library: str) -> None:
    fitted, is_converter = vars(estimator), library in CONVERTERS
    encoding = current_encoding(fitted) or ()
    is_raw = any(column["levels"] or column["indicated"] for column in encoding)
    has_many = len(fitted.get("classes_", ())) > 2
    if library in EXPLAINERS and is_raw:
        cause = "terms that are not its columns. Use its contributions method"
    elif is_converter and (
        encoding or "offset" in fitted.get("_arguments", ()) or fitted.get("_multilabel")
    ):
        cause = "levels, filled-in numbers, an offset or several labels. Convert its to_sklearn()"
    elif (
        is_converter
        and "solver" in fitted
        and (
            estimator.multi_class == ("ovr" if has_many else "multinomial")
            or (has_many and estimator.solver in ("liblinear", "newton-cholesky"))
        )
    ):
        cause = "a solver or multi_class that once meant another link. Convert its to_sklearn()"
    else:
        return
    raise ValueError(f"{library} would misread this model, which has {cause} instead.")


def _check_selector(estimator: Any, selector: Any) -> None:
    from sklearn.feature_selection import RFE

    names = [
        name
        for name in ("bounds", "penalty_factor", "monotonic_cst")
        if _is_by_column(estimator, name)
    ]
    if not isinstance(listed := estimator.categorical_features, str) and len(listed):
        names.append("categorical_features")
    if names and isinstance(selector, RFE):
        raise ValueError(
            f"RFE renumbers the columns as it drops them, so {names[0]} would go to the wrong "
            "ones. Use SelectFromModel, or encode the columns first."
        )
    encoding = current_encoding(vars(estimator))
    if encoding and getattr(selector, "importance_getter", None) == "auto":
        raise AttributeError("A raw table's columns are selected by feature_importances_.")
    if encoding and span_of(encoding[-1]).stop > len(encoding):
        raise AttributeError(
            "coef_ has more terms than X has columns, so it cannot select columns. Use "
            "feature_importances_ as the importance_getter."
        )


def _is_by_column(estimator: Any, name: str) -> bool:
    value = getattr(estimator, name, None)
    is_one_pair = name == "bounds" and isinstance(value, tuple) and not any(map(np.ndim, value))
    return value is not None and not is_one_pair
