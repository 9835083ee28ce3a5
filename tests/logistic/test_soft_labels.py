"""A y of probabilities against the same rows repeated for each class, with those as weights."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import documents, make_classes, newton, objective, weights_of
from scipy import sparse
from scipy.special import softmax
from sklearn.model_selection import KFold, cross_val_score
from test_standardize import on_dask, on_device

from fastperc import LogisticRegression, LogisticRegressionCV, SigmoidNeuron, logistic_path

TIGHT = {"tol": 1e-7}


def soft(n_classes, n_rows=200, n_features=5):
    """Some rows are spread, some one-hot, and some lack a class."""
    X, y = make_classes(n_rows, n_features, n_classes)
    rng = np.random.default_rng(0)
    shares = softmax(2 * np.eye(n_classes)[y] + rng.normal(size=(n_rows, n_classes)), axis=1)
    shares[::3] = [rng.multinomial(3, each) / 3 for each in shares[::3]]
    return X, shares


def repeated(X, shares, weights=1.0):
    rows, labels = np.indices(shares.shape).reshape(2, -1)
    return X[rows], labels, (shares * np.reshape(weights, (-1, 1))).ravel()


@pytest.mark.usefixtures("each_solver")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, on_dask, on_device])
@pytest.mark.parametrize("n_classes", [2, 3, 9])
def test_the_optimum(kernels, form, n_classes):
    (X, shares), weights = soft(n_classes, 203), np.arange(203) % 3
    model = LogisticRegression(C=3, **TIGHT).fit(form(X), shares, weights)
    A, labels, each = repeated(X, shares, weights)
    assert_allclose(weights_of(model), newton(A, labels, 3, each), atol=1e-5)
    assert model.optimality_bound_ < 1e-10
    assert_array_equal(model.classes_, np.arange(n_classes))
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1, "C": 0.2},
        {"class_weight": "balanced", "standardize": True},
        {"class_weight": {0: 0, 1: 2}},
        {"C": np.inf},
        {"bounds": (-0.1, 0.3)},
    ],
    ids=str,
)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_other_options(options, n_classes):
    X, shares = soft(n_classes)
    found, right = (
        LogisticRegression(**options, **TIGHT).fit(*rows).predict_proba(X)
        for rows in ((X, shares), repeated(X, shares))
    )
    assert_allclose(found, right, atol=1e-5)


@pytest.mark.parametrize("smoothing", [0.01, 0.3])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_dual_ascent_proves_them(kernels, capsys, is_sparse, smoothing):
    X, y = make_classes(1500, 300, 21)
    X, y = (documents()[0], np.arange(3000) % 7) if is_sparse else (X / 8, y)
    shares = (1 - smoothing) * np.eye(y.max() + 1)[y] + smoothing / (y.max() + 1)
    model = LogisticRegression(verbose=2).fit(X, shares)
    assert "dual ascent" in capsys.readouterr().out
    rows = repeated(X, shares)
    value, least = (
        objective(weights_of(each), rows[0], rows[1], 1, rows[2])
        for each in (model, LogisticRegression(**TIGHT).fit(X, shares))
    )
    assert 0 <= 1 - least / value <= model.optimality_bound_ < 1e-6
    assert least == pytest.approx(
        objective(weights_of(LogisticRegression().fit(*rows)), rows[0], rows[1], 1, rows[2]), 2e-6
    )


@pytest.mark.parametrize("n_classes", [3, 4])
def test_a_class_with_no_share(n_classes):
    X, shares = soft(n_classes - 1)
    model = LogisticRegression(**TIGHT).fit(X, np.insert(shares, 0, 0, axis=1))
    right = LogisticRegression(**TIGHT).fit(*repeated(X, np.insert(shares, 0, 0, axis=1)))
    assert_allclose(model.predict_proba(X), right.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize(
    "form", [pd.DataFrame, np.ndarray.tolist, np.asfortranarray, np.float16, sparse.csr_array]
)
def test_any_form_of_them(form):
    X, shares = soft(3)
    before, right = shares.copy(), LogisticRegression().fit(X, shares)
    assert_allclose(LogisticRegression().fit(X, form(shares)).coef_, right.coef_, atol=1e-3)
    assert_array_equal(shares, before)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_paths_folds_summaries_and_batches(n_classes):
    X, shares = soft(n_classes)
    rows, model = repeated(X, shares), LogisticRegression(C=np.inf, **TIGHT).fit(X, shares)
    assert model.score(X, shares) == pytest.approx(model.score(*rows))
    labels = shares.argmax(axis=1)
    assert model.score(X, np.eye(n_classes)[labels]) == pytest.approx(model.score(X, labels))
    assert len(cross_val_score(model, X, shares, error_score="raise")) == 5
    right = model.summary(*rows, weights_as="counts")
    assert_allclose(model.summary(X, shares).std_error, right.std_error, rtol=1e-6)
    paths = logistic_path(X, shares, 4), logistic_path(*rows[:2], 4, sample_weight=rows[2])
    assert_allclose(paths[0].coefs, paths[1].coefs, atol=1e-3)
    for scoring in None, "accuracy", "f1_macro":
        search = LogisticRegressionCV(Cs=[0.01, 1], cv=KFold(4), scoring=scoring, **TIGHT)
        search.set_params(class_weight={0: 9, 1: 1} | dict.fromkeys(range(2, n_classes), 2))
        found, score = search.fit(X, shares).scores_[1], search.score(X, shares)
        assert_allclose(found, search.fit(*rows).scores_[1], rtol=1e-5)
        assert score == pytest.approx(search.score(*rows))
    classes = np.arange(n_classes)
    batch = LogisticRegression().partial_fit(X, shares, classes)
    assert_allclose(batch.coef_, LogisticRegression().fit(X, shares).coef_, atol=1e-3)


def test_bad_input():
    X, shares = soft(3)
    for y, cause in (
        (2 * shares, "adds up to 2"),
        (shares + np.array([1, -1, 0]), "its least is -"),
        (np.where(shares > 0.9, np.nan, shares), "NaN"),
        (shares[1:], "inconsistent"),
    ):
        with pytest.raises(ValueError, match=cause):
            LogisticRegression().fit(X, y)
    for model in LogisticRegression(multi_class="ovr"), SigmoidNeuron():
        with pytest.raises(ValueError, match=r"zeros and ones|1d array"):
            model.fit(X, shares)
