"""standardize=True against a scaler before the model, and the warning that recommends it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import make_classes, newton
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastperc import (
    LogisticRegression,
    LogisticRegressionCV,
    Perceptron,
    ScaleWarning,
    fit_many,
    logistic_path,
)

UNITS = np.array([1e-4, 1, 30, 1e6, 0.02])
TIGHT = {"tol": 1e-7}


def in_units(n_classes=2, density=1.0):
    X, y = make_classes(300, 5, n_classes, density=density)
    return X * UNITS, y, np.random.default_rng(1).choice([0, 0.5, 3], 300)


def scaled(X, weights=None):
    scaler = StandardScaler(with_mean=False).fit(X, sample_weight=weights)
    return scaler.transform(X), scaler.scale_


def stored_twice(X):
    X = sparse.csr_array(X)
    return sparse.csr_array(((X.data / 2).repeat(2), X.indices.repeat(2), 2 * X.indptr), X.shape)


def on_dask(X):
    return pytest.importorskip("dask.array").from_array(X, (70, -1))


def on_device(X):
    xp = pytest.importorskip("array_api_strict")
    return xp.asarray(X, device=xp.Device("device1"))


FORMS = [np.asarray, np.asfortranarray, sparse.csr_array, stored_twice, on_dask, on_device]


@pytest.mark.usefixtures("each_solver")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_optimum_of_the_scaled_columns(form, n_classes):
    X, y, weights = in_units(n_classes, density=0.4)
    X[:, 2] += 1.7e9
    Z, scales = scaled(X - X.mean(axis=0), weights)
    model = LogisticRegression(C=0.1, standardize=True, **TIGHT).fit(form(X), y, weights)
    assert_allclose(model.coef_ * scales, newton(Z, y, 0.1, weights)[:, :-1], atol=2e-6)
    assert model.optimality_bound_ < 1e-8


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 1},
        {"l1_ratio": 0.3, "penalty_factor": [0, 2, 1, 1, 0.5]},
        {"class_weight": {0: 1, 1: 9, 2: 3}},
        {"class_weight": "balanced", "multi_class": "ovr"},
        {"fit_intercept": False},
        {"bounds": (0, None)},
    ],
    ids=str,
)
def test_beside_other_options_in_one_fit_and_in_many(kernels, options):
    X, y, weights = in_units(3, density=0.4)
    X, options = np.c_[X[:, :4], np.full(300, 0.7)], options | TIGHT | {"C": 0.05}
    model, every = LogisticRegression(standardize=True, **options), [weights, weights[::-1]]
    for form in np.asarray, sparse.csr_array:
        fits = fit_many(model, form(X), y, sample_weight=np.array(every))
        for each, own in zip(fits, every, strict=True):
            Z = scaled(X, own)[0]
            right = LogisticRegression(**options).fit(Z, y, own).predict_proba(Z)
            assert_allclose(model.fit(form(X), y, own).predict_proba(X), right, atol=1e-5)
            assert_allclose(each.predict_proba(X), right, atol=1e-5)


def test_each_group_and_each_candidate_has_its_own_scales():
    X, y, _ = in_units()
    groups, model = np.arange(300) % 3, LogisticRegression(C=0.05, standardize=True, **TIGHT)
    X[groups == 1] *= 50
    for group, each in enumerate(fit_many(model, X, y, by=groups)):
        Z, scales = scaled(X[groups == group])
        right = newton(Z, y[groups == group], 0.05)
        assert_allclose(each.coef_ * scales, right[:, :-1], atol=1e-5)
    X[:100, 4] = np.nan
    last = fit_many(model, X[:, :3], y, scan=X[:, 3:])[1]
    Z, scales = scaled(X[100:, [0, 1, 2, 4]])
    assert_allclose(last.coef_ * scales, newton(Z, y[100:], 0.05)[:, :-1], atol=1e-5)


def test_levels_and_marks_of_missing_values_are_not_scaled():
    X, y, _ = in_units()
    table = pd.DataFrame({"amount": X[:, 3], "kind": np.where(X[:, 1] > 1, "rare", "usual")})
    table.loc[:30, "amount"] = np.nan
    filled = table.fillna({"amount": table.amount.mean()}).assign(mark=table.amount.isna())
    steps = (StandardScaler(), ["amount"]), ("passthrough", ["mark"]), (OneHotEncoder(), ["kind"])
    right = make_pipeline(make_column_transformer(*steps), LogisticRegression(C=0.1, **TIGHT))
    model = LogisticRegression(C=0.1, standardize=True, missing="indicate", **TIGHT)
    assert_allclose(
        model.fit(table, y).predict_proba(table),
        right.fit(filled, y).predict_proba(filled),
        atol=1e-6,
    )
    assert_allclose(model.summary(table, y).coef[1:3], model.coef_[0, :2])


def test_a_path():
    X, y, weights = in_units(3)
    Z, scales = scaled(X, weights)
    options = {"l1_ratio": 0.9, "sample_weight": weights, **TIGHT}
    found, right = (logistic_path(A, y, 12, standardize=A is X, **options) for A in (X, Z))
    assert_allclose(found.coefs * scales, right.coefs, atol=1e-4)


def test_each_fold_is_scaled_by_its_training_rows():
    X, y, _ = in_units()
    X[:60] *= 20
    options = {"class_weight": {0: 1, 1: 5}, **TIGHT}
    search = LogisticRegressionCV(Cs=[0.01], cv=KFold(5), standardize=True, **options).fit(X, y)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, **options))
    right = cross_val_score(pipeline, X, y, cv=KFold(5), scoring="neg_log_loss")
    assert_allclose(search.scores_[1][:, 0], right, rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_column_whose_squares_overflow_is_named(form):
    X, y, _ = in_units()
    X, model = form(X * [1, 1, 1e200, 1, 1]), LogisticRegression(standardize=True)
    with pytest.raises(ValueError, match=r"overflow\. See 'x2'"):
        model.fit(X, y)
    with pytest.raises(ValueError, match=r"overflow\. See 'x2'"):
        fit_many(model, X, np.stack([y, 1 - y]))


def test_refusals():
    X, y, _ = in_units()
    with pytest.raises(ValueError, match="standardize"):
        LogisticRegression(standardize=True).partial_fit(X, y, [0, 1])
    with pytest.raises(ValueError, match="standardize"):
        LogisticRegression(standardize="yes").fit(X, y)
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        LogisticRegression(standardize=True).fit(X, y)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_units_that_void_the_penalty_are_named(l1_ratio):
    X, y = make_classes(100, 150)
    X = pd.DataFrame(X * np.logspace(0, 6, 150)).add_prefix("v")
    with pytest.warns(ScaleWarning, match=r"v\d+.*standardize=True.*StandardScaler") as caught:
        LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert caught[0].filename == __file__
    assert LogisticRegression(l1_ratio=l1_ratio, standardize=True).fit(X, y).score(X, y) > 0.9


def test_ordinary_separable_rows_give_no_warning():
    X, y = make_classes(100, 150)
    far_apart = np.c_[X[:, :2] + 20 * y[:, None]] * 1e5
    with warnings.catch_warnings(action="error"):
        assert LogisticRegression(C=1e6).fit(X, y).score(X, y) == 1  # as the user chose
        assert LogisticRegression().fit(far_apart, y).score(far_apart, y) == 1
        for factor in 1, 255 / 16:
            pixels, digits = load_digits(return_X_y=True)
            assert LogisticRegression().fit(factor * pixels, digits).n_iter_ > 0


@pytest.mark.parametrize("model", [LogisticRegression(), Perceptron()], ids=str)
def test_text_that_passes_through_a_column_transformer(model):
    X, y, _ = in_units()
    table = pd.DataFrame({"amount": X[:, 3], "kind": np.where(X[:, 1] > 0, "up", "down")})
    passing = make_column_transformer((StandardScaler(), ["amount"]), remainder="passthrough")
    found = make_pipeline(passing, model).fit(table, y).decision_function(table)
    table["amount"] = StandardScaler().fit_transform(table[["amount"]])
    assert_allclose(found, model.fit(table, y).decision_function(table), atol=1e-9)
    rows = table.to_numpy().tolist()
    assert_allclose(found, model.fit(rows, y).decision_function(rows), atol=1e-9)
    with pytest.raises(ValueError, match="codes or amounts"):
        make_pipeline(passing, model).fit(table.assign(kind=(y + 10).astype(str)), y)
