"""From a raw data frame to a model, and to one row's prediction."""

import tracemalloc
from functools import partial

import numpy as np
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from workloads import OPTIMA, flight_table, load

from fastperc import LogisticRegression
from fastperc._racing.sides import objective


def frame():
    table = flight_table().assign(date=lambda t: 100 * t.month + t.day).reset_index()
    levels = table[["date", "hour", "carrier", "tailnum", "origin", "dest"]].astype("category")
    return table[["dep_delay", "distance", "sched_arr_time"]].astype(float).join(levels)


def test_fit(duel):
    from glum import GeneralizedLinearRegressor

    table, (X, y) = frame(), load("flights_mixed")

    def gap(model):
        return objective((model.coef_, model.intercept_), X, y) / OPTIMA["flights_mixed"] - 1

    def loosest(make, tolerances):
        return next(
            partial(make(tol).fit, table, y)
            for tol in tolerances
            if gap(make(tol).fit(table, y)) < 1e-6
        )

    options = {"family": "binomial", "alpha": 1 / len(y), "l1_ratio": 0}
    calls = {
        "fastperc": loosest(
            lambda tol: LogisticRegression(categorical_features="from_dtype", tol=tol), [1e-3, 1e-4]
        ),
        "glum": loosest(
            lambda tol: GeneralizedLinearRegressor(gradient_tol=tol, **options),
            np.logspace(-3, -7, 5),
        ),
    }
    tracemalloc.start()
    calls["fastperc"]()
    peak = tracemalloc.get_traced_memory()[1]
    one_hot = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    tracemalloc.stop()
    case = f"fit, in {peak / 1e6:.0f} MB; the one-hot CSR matrix is {one_hot / 1e6:.0f} MB"
    duel(calls, section="frames", case=case)


def test_one_row(duel):
    table, y = frame(), load("flights_mixed")[1]
    model, row = LogisticRegression(categorical_features="from_dtype").fit(table, y), table[:1]
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), list(table)[3:]), remainder="passthrough"
    )
    peer = linear_model.LogisticRegression()
    peer.classes_ = model.classes_
    peer.coef_ = np.roll(model.coef_, -3)
    peer.intercept_ = model.intercept_
    calls = {"fastperc": model, "scikit-learn pipeline": make_pipeline(encoder.fit(table), peer)}
    calls = {side: partial(each.predict_proba, row) for side, each in calls.items()}
    assert_allclose(*duel(calls, section="frames", case="predict_proba on one row"))
