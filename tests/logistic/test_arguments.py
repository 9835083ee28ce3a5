"""Arguments that could be read in two ways are read rightly, or refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import clinics, make_classes
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict, cross_val_score

from fastperc import (
    LinearNeuron,
    LogisticRegression,
    LogisticRegressionCV,
    Perceptron,
    logistic_path,
)

X, y = make_classes(400, 3)
TABLE = pd.DataFrame(X, columns=["treated", "age", "income"])
OFFSET = np.random.default_rng(1).normal(size=400)


@pytest.mark.parametrize("labels", [["treated", "age", "income"], [2, 0, 1]])
def test_factors_and_bounds_in_pandas_go_by_their_labels(labels):
    table, backward = pd.DataFrame(X, columns=labels), slice(None, None, -1)
    factors, lower, upper = (
        pd.Series(each, labels) for each in ([0, 1, 9], [-9, 2, -9], [-2, 9, 9])
    )
    expected = LogisticRegression(penalty_factor=[0, 1, 9], bounds=[(-9, -2), (2, 9), (-9, 9)])
    pairs = pd.concat([lower, upper], axis=1)[backward]
    for bounds in (lower[backward], upper[backward]), pairs, pairs.apply(tuple, axis=1):
        model = LogisticRegression(penalty_factor=factors[backward], bounds=bounds)
        assert_array_equal(model.fit(table, y).coef_, expected.fit(X, y).coef_)


def test_a_series_with_no_labels_goes_by_position_and_one_with_other_labels_is_refused():
    model = LogisticRegression(C=0.01, penalty_factor=pd.Series([0, 1, 1]))
    expected = LogisticRegression(C=0.01, penalty_factor={"treated": 0}).fit(TABLE, y)
    assert_array_equal(model.fit(TABLE, y).coef_, expected.coef_)
    with pytest.raises(ValueError, match=r"names \['age'\]"):
        model.set_params(penalty_factor=pd.Series({"age": 0})).fit(X, y)


def test_two_pairs_of_bounds():
    rows, labels = X[:, :2], 4 * X[:, 0] - X[:, 1] > OFFSET
    for bounds in ((0, None), (0, None)), ([0, 1], [0, 2]), [np.array([-1, 0]), np.array([1, 2])]:
        with pytest.raises(ValueError, match=r"bounds=.* could be"):
            LogisticRegression(bounds=bounds).fit(rows, labels)
    for bounds in [(0, 1), (0.5, 1)], (np.array([0, 0.5]), np.ones(2)), ([0, 0.5], [1, 1]):
        assert LogisticRegression(bounds=bounds).fit(rows, labels).coef_.tolist() == [[1, 0.5]]


def test_bounds_on_unpenalised_levels_are_relative_to_the_reference_which_takes_none():
    table, labels = clinics()
    for bounds in {"site[east]": (0.5, 1)}, {"site[east]": (0, None)}, {"site": (0.5, 1)}:
        with pytest.raises(ValueError, match=r"site\[east\] has bounds"):
            LogisticRegression(C=np.inf, bounds=bounds).fit(table, labels)
    model = LogisticRegression(C=np.inf, bounds={"site": (None, 0.25)}).fit(table, labels)
    assert model.coef_[0, [1, 2, 4]].tolist() == [0, 0.25, 0.25]


@pytest.mark.parametrize("name", ["sample_weight", "offset", "trials", "groups"])
def test_a_series_in_another_order_than_x_is_refused(name):
    table, values = TABLE.sample(frac=1, random_state=0), pd.Series(1 + np.arange(400) % 5)
    model = LogisticRegression(C=np.inf).fit(table, y)
    calls = [model.summary]
    if name != "groups":
        calls += [clone(model).fit, model.score, LogisticRegressionCV(Cs=2).fit, logistic_path]
    if name == "sample_weight":
        calls += [
            Perceptron().fit,
            LinearNeuron().partial_fit,
            clone(model).fit(table, y).partial_fit,
        ]
    if name == "offset":
        calls.append(lambda rows, _, offset: model.predict(rows, offset))
    for call in calls:
        with pytest.raises(ValueError, match=f"index of {name} is not"):
            call(table, y, **{name: values})
    if name != "groups":  # y goes by position
        found = clone(model).fit(table, pd.Series(y), **{name: values.loc[table.index]})
        assert_array_equal(
            found.coef_, model.fit(table, y, **{name: values.values[table.index]}).coef_
        )


def test_shares_are_not_taken_as_counts_of_successes():
    with pytest.raises(ValueError, match=r"y \* trials"):
        LogisticRegression().fit(X, 0.2 + 0.5 * y, trials=np.full(400, 10))
    found = LogisticRegression().fit(X, 0.2 + 0.5 * y, np.full(400, 10), trials=1)
    assert_allclose(found.coef_, LogisticRegression().fit(X, 2 + 5 * y, trials=10).coef_)


def test_the_score_of_trials_counts_each_trial():
    rows, successes, trials = [[0], [1], [2], [3]], np.array([1, 3, 15, 9]), [10, 10, 20, 10]
    model = LogisticRegression().fit(rows, successes, trials=trials)
    assert model.score(rows, successes, trials=trials) == pytest.approx((9 + 7 + 15 + 9) / 50)
    assert model.score(rows, successes, [0, 0, 1, 2], -99, trials) == pytest.approx(7 / 40)
    with pytest.raises(ValueError, match="Pass trials"):
        model.score(rows, successes)
    model = LogisticRegressionCV(Cs=[1], cv=2, scoring="neg_log_loss")
    p = np.tile(model.fit(rows, successes, trials=trials).predict_proba(rows)[:, 1], 2)
    counts = np.append(trials - successes, successes)
    expected = -log_loss(np.repeat([0, 1], 4), p, sample_weight=counts)
    assert model.score(rows, successes, trials=trials) == pytest.approx(expected)


@pytest.mark.parametrize("model", [LogisticRegression(), LogisticRegressionCV(Cs=2)], ids=repr)
def test_an_offset_cannot_be_forgotten(model):
    model = clone(model).fit(X, y, offset=OFFSET)
    for name in "decision_function", "predict", "predict_proba", "predict_log_proba":
        with pytest.raises(ValueError, match="offset=0"):
            getattr(model, name)(X)
    folds = {"params": {"offset": OFFSET}}
    for call in (
        lambda: model.score(X, y),
        lambda: model.summary(X, y),
        model.to_sklearn,
        lambda: cross_val_predict(model, X, y, **folds),
        lambda: cross_val_score(model, X, y, scoring="neg_log_loss", error_score="raise", **folds),
    ):
        with pytest.raises(ValueError, match="offset=0"):
            call()
    assert_allclose(model.decision_function(X, offset=0), X @ model.coef_[0] + model.intercept_)
    assert_allclose(model.to_sklearn(offset=-2).predict_proba(X), model.predict_proba(X, -2))
    assert_array_equal(model.fit(X, y).predict(X), model.fit(X, y, offset=0 * y).predict(X))


@pytest.mark.parametrize(
    "model", [LogisticRegression(), LogisticRegressionCV(Cs=[1], cv=[(np.arange(30),) * 2])]
)
def test_amounts_as_labels_get_a_warning(model):
    with pytest.warns(UserWarning, match="unique classes is greater than 50%") as seen:
        model.fit(X[:30], np.arange(30) % 16)
    assert seen[0].filename == __file__
    model.fit(X[:30], np.arange(30) % 15)
