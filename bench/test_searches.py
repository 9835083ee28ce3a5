"""Whole searches, from raw rows to the refitted model, and the price of two options."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, model_selection
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler
from threadpoolctl import ThreadpoolController
from workloads import flight_table, load, noun_texts

import fastperc
from fastperc._runtime.parallel import count_threads

CS = np.logspace(-2, 2, 9)
NUMBERS, LEVELS = ["dep_delay", "distance", "sched_arr_time"], ["hour", "carrier", "origin", "dest"]


def table(numbers):
    flights = flight_table().sample(20_000, random_state=0)
    steps = (numbers, NUMBERS), (OneHotEncoder(handle_unknown="ignore"), LEVELS)
    X = flights[NUMBERS].join(flights[LEVELS].astype("category"))
    return X, flights.arr_delay > 15, make_column_transformer(*steps)


def search(searches, models, X, y, prepare, n_jobs=None, **settings):
    model = models.LogisticRegression(max_iter=1000, **settings)
    pipeline = Pipeline([("prepare", prepare), ("model", model)])
    return searches.GridSearchCV(pipeline, {"model__C": CS}, n_jobs=n_jobs).fit(X, y).best_score_


def in_one_estimator(X, y, _):
    model = fastperc.LogisticRegressionCV(Cs=CS, standardize=True, scoring="accuracy")
    return model.fit(X, y).scores_[True].mean(axis=0).max()


two_imports = partial(search, fastperc, fastperc)
SEARCHES = {
    "A table, scaled and encoded": (lambda: table(StandardScaler()), two_imports),
    "The same, in one estimator": (lambda: table(StandardScaler()), in_one_estimator),
    "A table, with splines": (lambda: table(SplineTransformer()), two_imports),
    "Texts, through TF-IDF": (lambda: (*noun_texts(6000, 4), TfidfVectorizer()), two_imports),
}


@pytest.mark.parametrize("case", SEARCHES)
def test_search(duel, case):
    data, ours = SEARCHES[case]
    theirs = partial(search, model_selection, linear_model, *(job := data()))
    calls = {
        "fastperc": partial(ours, *job),
        "scikit-learn": theirs,
        "scikit-learn, one thread": ThreadpoolController().wrap(limits=1)(theirs),
        "scikit-learn, processes": partial(theirs, count_threads(None)),
    }
    with warnings.catch_warnings(action="ignore"):
        scores = duel(calls, section="searches", case=case, shape=f"{len(job[1]):,} rows")
        # At its default tolerance, scikit-learn stops far enough short to change the score.
        assert scores[0] == pytest.approx(theirs(solver="newton-cg", tol=1e-7), abs=3e-3)


@pytest.mark.parametrize("option", ["standardize", "soft labels"])
@pytest.mark.parametrize(
    ("name", "n_rows"),
    [("breast_cancer", 569), ("flights_raw", 327_346), ("probe", 6000), ("glosses", 20_000)],
)
def test_option(duel, name, n_rows, option):
    X, y = (each[:n_rows] for each in load(name))
    y, fit = np.unique(y, return_inverse=True)[1], fastperc.LogisticRegression().fit
    if option == "standardize":
        scaled = StandardScaler(with_mean=not sparse.issparse(X)).fit_transform(X)
        model = partial(fastperc.LogisticRegression, C=1 / X.shape[1])
        calls = {option: partial(model(standardize=True).fit, X, y)}
        calls["X scaled beforehand"] = partial(model().fit, scaled, y)
    else:
        smoothed = 0.9 * np.eye(y.max() + 1)[y] + 0.1 / (y.max() + 1)
        calls = {option: partial(fit, X, smoothed), "hard labels": partial(fit, X, y)}
    duel(calls, section="options", case=f"{option}, {n_rows:,} rows of {name}")
