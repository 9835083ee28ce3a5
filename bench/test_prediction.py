"""The latency of one row, and batch prediction."""

from functools import partial

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from workloads import EVERYDAY, flight_table, load

import fastperc


def twins(X, y):
    ours = fastperc.LogisticRegression(tol=1e-2).fit(X, y)
    theirs = linear_model.LogisticRegression()
    theirs.classes_, theirs.coef_, theirs.intercept_ = ours.classes_, ours.coef_, ours.intercept_
    theirs.n_features_in_ = X.shape[1]
    return {"fastperc": ours, "scikit-learn": theirs}


@pytest.mark.parametrize("name", [pytest.param("flights", marks=pytest.mark.quick), "fashion"])
def test_one_row_of_probabilities(duel, name):
    X, y = load(name)
    calls = {side: partial(model.predict_proba, X[:1]) for side, model in twins(X, y).items()}
    assert_allclose(*duel(calls, section="latency", case=f"predict_proba, {name}"))


@pytest.mark.parametrize("name", [pytest.param("flights", marks=pytest.mark.quick), "fashion"])
def test_one_row_of_a_stream(duel, name):
    X, y = load(name)

    def stream(library):
        model = library.Perceptron().partial_fit(X[:1000], y[:1000], classes=range(y.max() + 1))
        rows = iter(lambda: model.t_, None)
        return lambda: model.partial_fit(X[(at := int(next(rows)) % 1000) : at + 1], y[at : at + 1])

    calls = {"fastperc": stream(fastperc), "scikit-learn": stream(linear_model)}
    duel(calls, section="latency", case=f"Perceptron.partial_fit, {name}")


def test_one_dict(duel):
    table = flight_table()[::10]
    X = table[["dep_delay", "distance", "sched_arr_time", "carrier", "origin", "dest"]]
    ours = fastperc.LogisticRegression().fit(X, table.arr_delay > 15)
    theirs, (row,) = ours.to_sklearn(), X[:1].to_dict("records")
    calls = {
        "fastperc": partial(ours.predict_proba, row),
        "scikit-learn": lambda: theirs.predict_proba(pd.DataFrame([row])),
    }
    assert_allclose(*duel(calls, section="latency", case="predict_proba, a dict with three levels"))


@pytest.mark.parametrize("method", ["predict", "predict_proba"])
@pytest.mark.parametrize("name", EVERYDAY)
def test_batch(duel, name, method):
    X, y = load(name)
    calls = {side: partial(getattr(model, method), X) for side, model in twins(X, y).items()}
    assert_allclose(*duel(calls, section="batch", case=f"{method}, {name}"), atol=1e-12)
