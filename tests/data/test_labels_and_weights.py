import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_classes, weights_of

from fastperc import LogisticRegression, Perceptron, SigmoidNeuron

X, y = make_classes(n_classes=3)
CLASSIFIERS = [LogisticRegression, Perceptron, SigmoidNeuron]


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(
    "names",
    [
        np.array(["10", "20", "30"]),
        np.array(["a", "b", "é"], object),
        np.array([b"a", b"b", b"c"]),
        np.array([-128, 0, 127], np.int8),
        np.array([1, 2**40, 2**63 + 1], np.uint64),
        np.array([3, 5, 9], ">i4"),
        np.array([-1.0, 2.0, 1e20]),
        np.array([1, 2, 3], object),
    ],
    ids=lambda names: str(names.dtype),
)
def test_any_label_type_with_class_weights(kind, names):
    model = kind(class_weight={names.tolist()[1]: 4}).fit(X, names[y])
    expected = kind(class_weight={1: 4}).fit(X, y)
    assert_array_equal(weights_of(model), weights_of(expected))
    assert_array_equal(model.predict(X), names[expected.predict(X)])


@pytest.mark.parametrize("dtype", ["category", "string", "Int64", "boolean"])
def test_pandas_labels(dtype):
    labels = pd.Series(y > 0).astype(dtype)
    model = LogisticRegression().fit(X, labels)
    assert_array_equal(weights_of(model), weights_of(LogisticRegression().fit(X, y > 0)))
    labels[3] = None
    with pytest.raises(ValueError, match=r"NaN|missing"):
        model.fit(X, labels)


@pytest.mark.parametrize(
    "options", [{}, {"class_weight": "balanced"}, {"multi_class": "ovr"}], ids=str
)
def test_weights_equal_repeated_rows(options):
    counts = np.random.default_rng(0).integers(0, 4, len(y)) * (1 + y)
    weighted = LogisticRegression(**options).fit(np.where(counts[:, None], X, 1e12), y, counts)
    repeated = LogisticRegression(**options, tol=1e-9).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weights_of(weighted), weights_of(repeated), atol=1e-7)


@pytest.mark.parametrize("n_classes", [3, 4])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_class_with_no_weight_is_absent(n_classes, class_weight):
    X, y = make_classes(n_classes=n_classes)
    model = LogisticRegression(class_weight=class_weight).fit(X, y, y != 1)
    without = LogisticRegression(class_weight=class_weight).fit(X[y != 1], y[y != 1])
    assert_allclose(model.predict_proba(X), np.insert(without.predict_proba(X), 1, 0, axis=1))


@pytest.mark.parametrize("kind", [Perceptron, SigmoidNeuron])
def test_a_stream_can_start_with_one_class(kind):
    model = kind().partial_fit(X[y == 2], y[y == 2], classes=[0, 1, 2])
    for _ in range(5):
        model.partial_fit(X, y)
    assert set(model.predict(X)) == {0, 1, 2}


def test_logistic_warm_start_survives_any_change():
    model = LogisticRegression(warm_start=True).fit(X, y)
    for rows, labels in (X[:, :2], y), (X, y % 2), (X.astype("f4"), y % 2), (1e6 * X, 1 - y % 2):
        assert reference.relative_gap(model.fit(rows, labels), rows.astype(float), labels) < 1e-9
    model.coef_ = np.full_like(model.coef_, np.nan)
    assert reference.relative_gap(model.fit(X, y % 2), X, y % 2) < 1e-9
