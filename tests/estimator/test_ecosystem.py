"""Export, and the real libraries that users put around a linear model."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_classes, weights_of
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from fastperc import (
    LinearNeuron,
    LogisticRegression,
    LogisticRegressionCV,
    Perceptron,
    SigmoidNeuron,
)

# Other libraries' own deprecations are not ours to mend.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::PendingDeprecationWarning", "ignore::FutureWarning"
)

MODELS = {
    "logistic": LogisticRegression,
    "l1": partial(LogisticRegression, l1_ratio=1, C=0.1),
    "ovr": partial(LogisticRegression, multi_class="ovr"),
    "cv": partial(LogisticRegressionCV, Cs=2),
    "perceptron": partial(Perceptron, average=True, multi_class="argmax", zero_is_positive=True),
    "sigmoid": SigmoidNeuron,
    "linear": LinearNeuron,
}


@pytest.fixture(params=[(name, n_classes) for name in MODELS for n_classes in (2, 3)], ids=str)
def fitted(request):
    name, n_classes = request.param
    X, y = make_classes(n_classes=n_classes)
    return MODELS[name]().fit(X, 10 * y + 1), X, 10 * y + 1


def test_to_sklearn_predicts_the_same_without_fastperc(fitted):
    model, X, y = fitted
    twin = model.to_sklearn()
    assert b"fastperc" not in pickle.dumps(twin)
    for method in "predict", "predict_proba", "decision_function":
        if hasattr(model, method):
            assert_allclose(getattr(twin, method)(X), getattr(model, method)(X), atol=1e-12)
    assert clone(twin).fit(X, y).predict(X).shape == y.shape


def test_a_zero_score_stays_positive_in_the_export():
    model = Perceptron(zero_is_positive=True, fit_intercept=False).fit([[1.0], [-1.0]], [1, 0])
    assert model.to_sklearn().predict([[0.0], [-1e-300]]).tolist() == [1, 0]


def test_onnx(fitted):
    skl2onnx, runtime = pytest.importorskip("skl2onnx"), pytest.importorskip("onnxruntime")
    model, X, _ = fitted
    X, options = X.astype(np.float32), {"zipmap": False} if hasattr(model, "classes_") else None
    graph = skl2onnx.to_onnx(model.to_sklearn(), X[:1], options=options)
    outputs = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})
    assert_allclose(outputs[0].ravel(), model.predict(X), atol=1e-5)
    if hasattr(model, "predict_proba"):
        assert_allclose(outputs[1], model.predict_proba(X), atol=1e-5)


def test_shap_values_add_up_to_the_scores(fitted):
    shap = pytest.importorskip("shap")
    model, X, _ = fitted
    explanation = shap.LinearExplainer(model, X[:50])(X)
    scores = getattr(model, "decision_function", model.predict)(X)
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values.squeeze(), scores, atol=1e-9
    )


def test_skops(fitted):
    io = pytest.importorskip("skops.io")
    model = fitted[0]
    loaded = io.loads(io.dumps(model), trusted=[type(model)])
    assert_array_equal(weights_of(loaded), weights_of(model))


@pytest.mark.parametrize("kind", [LogisticRegression, Perceptron, SigmoidNeuron])
def test_meta_estimators(kind):
    X, y = make_classes(600, n_classes=3)
    rest = OneVsRestClassifier(kind()).fit(X, y)
    assert_allclose(rest.decision_function(X)[:, 2], kind().fit(X, y == 2).decision_function(X))
    calibrated = CalibratedClassifierCV(kind()).fit(X, y == 2).predict_proba(X)
    assert calibrated[:, 1].mean() == pytest.approx(np.mean(y == 2), abs=0.02)

    frame = pd.DataFrame({"kind": np.array(list("abc"))[y], "size": X[:, 0]})
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    assert make_pipeline(columns, kind()).fit(frame, y).score(frame, y) == 1
