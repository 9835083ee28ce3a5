"""Cs="auto", and the rule of one standard error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import make_classes

from fastperc import LogisticRegression, LogisticRegressionCV, logistic_path

SIMPLE = {"use_legacy_attributes": False}


def test_the_first_c_is_glmnets_largest_lambda():
    X, y = make_classes(400, 8)
    X = X * np.logspace(-2, 3, 8) + 1e4
    largest = abs((X - X.mean(axis=0)).T @ (y - y.mean()) / X.std(axis=0)).max() / len(y)
    Cs = logistic_path(X, y, "auto", l1_ratio=1, standardize=True).Cs
    assert Cs[0] == pytest.approx(1 / (len(y) * largest), rel=2e-3)
    assert_allclose(Cs[1:] / Cs[:-1], 10**0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"l1_ratio": 0.4},
        {"penalty_factor": [0, 3, 1, 1, 0.2]},
        {"bounds": (0, None)},
        {"fit_intercept": False},
        {"class_weight": "balanced", "sample_weight": 1e-5 * (np.arange(300) % 4)},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_term_enters_at_the_second_c_and_the_end_is_all_but_unpenalised(options, n_classes):
    X, y = make_classes(300, 5, n_classes)
    X, options = X * [1, 50, 1e-4, 1, 1], {"l1_ratio": 1} | options
    path = logistic_path(X, y, "auto", **options)
    is_penalised = np.array(options.get("penalty_factor", [1] * 5)) > 0
    assert [each[:, is_penalised].any() for each in path.coefs[:2]] == [False, True]
    weights = options.pop("sample_weight", None)
    free = LogisticRegression(C=1e15, **options).fit(X, y, weights)
    model = LogisticRegression(C=path.Cs[-1], **options).fit(X, y, weights)
    assert_allclose(model.predict_proba(X), free.predict_proba(X), atol=0.01)
    assert_allclose(X @ path.coefs[-1].T, X @ model.coef_.T, atol=1e-2)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_ridge_starts_empty_and_ends_once_it_has_memorised(unit):
    X, y = make_classes(60, 200)
    path = logistic_path(unit * X, y, "auto")
    scores = unit * path.coefs[:, 0] @ X.T + path.intercepts
    losses = np.logaddexp(0, (1 - 2 * y) * scores).mean(axis=1)
    assert losses[0] > 0.6
    assert 1e-5 < losses[-1] < 0.01


def test_columns_that_say_nothing():
    path = logistic_path(np.ones((10, 2)), np.arange(10) % 2, "auto", l1_ratio=1)
    assert not path.coefs.any()


@pytest.mark.parametrize("l1_ratios", [[0], [1], [0, 0.5, 1]], ids=str)
@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_cross_validation_ends_past_its_best(l1_ratios, multi_class):
    X, y = make_classes(150, 20, 3)
    options = {"l1_ratios": l1_ratios, "multi_class": multi_class, "cv": 3, **SIMPLE}
    model = LogisticRegressionCV(Cs="auto", **options).fit(X, y)
    assert model.Cs_[0] < model.C_ < model.Cs_[-1] / 5
    listed = LogisticRegressionCV(Cs=model.Cs_, **options).fit(X, y)
    assert_allclose(model.scores_, listed.scores_, atol=1e-3)
    assert model.coefs_paths_.shape == listed.coefs_paths_.shape
    if l1_ratios == [1]:
        assert (
            not LogisticRegression(C=model.Cs_[0], l1_ratio=1, multi_class=multi_class)
            .fit(X, y)
            .coef_.any()
        )


def test_cross_validation_waits_for_a_column_in_tiny_units():
    X = np.random.default_rng(5).normal(size=(400, 5))
    X, y = X[:, :4] * [1e-5, 1, 1, 1], X[:, 0] + X[:, 4] > 0
    assert LogisticRegressionCV(Cs="auto").fit(X, y).C_ > 1e8


def test_one_standard_error():
    X, y = make_classes(200, 30)
    Cs = np.logspace(1, -2, 19)  # in any order
    best, strong = (
        LogisticRegressionCV(Cs=Cs, l1_ratios=[0.5, 1], refit=refit, **SIMPLE).fit(X, y)
        for refit in (True, "1se")
    )
    scores = best.scores_[:, int(best.l1_ratio_ == 1)]
    means = scores.mean(axis=0)
    floor = means.max() - scores[:, means.argmax()].std(ddof=1) / 5**0.5
    assert strong.C_ == Cs[means >= floor].min() < best.C_
    right = LogisticRegression(C=strong.C_, l1_ratio=best.l1_ratio_).fit(X, y)
    assert_allclose(strong.coef_, right.coef_, atol=1e-3)
    with pytest.raises(ValueError, match="two folds"):
        LogisticRegressionCV(cv=[(range(100), range(100, 200))], refit="1se").fit(X, y)
