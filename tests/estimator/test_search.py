"""GridSearchCV against scikit-learn's."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from internals import count_calls
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_classes
from sklearn import config_context, model_selection
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.metrics import fbeta_score, log_loss, make_scorer
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastperc import GridSearchCV, LinearNeuron, LogisticRegression, Perceptron
from fastperc._fit.problem import LogisticProblem

X, y = make_classes(240, 4)
TABLE = pd.DataFrame(X * [1, 30, 1, 5], columns=list("abcd"))
WEIGHTS, GROUPS = np.arange(240) % 3 + 0.5, np.arange(240) // 10
CS = {"model__C": [1, 0.01, 0.1]}


def pipeline(first=None, model=None):
    model = LogisticRegression(tol=1e-8) if model is None else model
    return Pipeline([("first", StandardScaler() if first is None else first), ("model", model)])


def assert_same_search(estimator, grid, rows=(TABLE, y), metadata=(), **options):
    searches, kinds = [], []
    for kind in GridSearchCV, model_selection.GridSearchCV:
        with warnings.catch_warnings(record=True, action="always") as caught:
            searches.append(kind(estimator, grid, **options).fit(*rows, **dict(metadata)))
        kinds.append({(each.category, str(each.message)[:15]) for each in caught})
    assert kinds[0] == kinds[1]
    found, right = searches
    fitted = [{name for name in vars(each) if name[0] != "_"} for each in searches]
    assert fitted[0] == fitted[1]
    assert list(found.cv_results_) == list(right.cv_results_)
    for name, values in right.cv_results_.items():
        own = found.cv_results_[name]
        assert (type(own), getattr(own, "dtype", 0)) == (type(values), getattr(values, "dtype", 0))
        if name.startswith("param"):
            assert str(own) == str(values)
        elif not name.endswith("_time"):
            assert_allclose(own, values, atol=1e-6, err_msg=name)
    for name in "best_index_", "best_params_", "n_splits_", "multimetric_", "scorer_":
        assert str(getattr(found, name, None)) == str(getattr(right, name, None))
    if right.refit:
        assert_array_equal(found.predict(rows[0]), right.predict(rows[0]))
        assert str(found.best_estimator_) == str(right.best_estimator_)
    return found


def whole_pipeline_score(estimator, rows, labels):
    return {
        "width": estimator["first"].mean_[1] + rows.b.mean(),
        "hits": estimator.score(rows, labels),
    }


@pytest.mark.parametrize(
    "grid",
    [
        CS,
        {
            "model__alpha": np.array([1, 30, 0]),
            "model__l1_ratio": [0.2, 1],
            "first__with_std": [True, False],
        },
        {"first": [PCA(1), PCA(3), "passthrough"], "model__class_weight": [None, {0: 3}], **CS},
        [CS, {"model": [Perceptron()], "model__eta0": [1, 2], "first__with_mean": [False]}],
        {"model": [GaussianNB(), LogisticRegression()]},
        {"model__C": [1, -1, 0.1], "model__standardize": [True]},
        {"first": [PCA(2), PCA(99)], **CS},
        {"model__n_jobs": [1, "a"]},
        {},
    ],
    ids=range(9),
)
def test_grids(grid):
    assert_same_search(pipeline(), grid, return_train_score=True, cv=3)


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": "neg_log_loss", "refit": False},
        {"scoring": ["roc_auc", "f1"], "refit": False},
        {
            "scoring": {"f2": make_scorer(fbeta_score, beta=2), "bad": "neg_mean_gamma_deviance"},
            "refit": "f2",
        },
        {"scoring": whole_pipeline_score, "refit": "hits"},
        {"scoring": "neg_mean_gamma_deviance", "error_score": -7},
        {"refit": lambda results: 1, "n_jobs": 1, "cv": [([*range(100)], [*range(150, 240)])]},
    ],
    ids=range(6),
)
def test_options(options):
    assert_same_search(pipeline(), CS, **options)


def test_other_steps_and_models(tmp_path):
    table = TABLE.assign(kind=[f"k{each}" for each in GROUPS])
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    assert_same_search(pipeline(encoder), CS, (table, y), cv=KFold(3))  # it meets new levels
    shuffled = table.assign(kind=[f"k{each % 7}" for each in range(240)])
    passing = make_column_transformer((StandardScaler(), ["b"]), remainder="passthrough")
    assert_same_search(pipeline(passing).set_params(memory=str(tmp_path)), CS, (shuffled, y))
    assert_same_search(Pipeline([("model", LogisticRegression(tol=1e-8))]), CS, (shuffled, y))
    assert_same_search(pipeline(model=LinearNeuron(random_state=0)), {"model__alpha": [0, 1]})
    assert_same_search(pipeline(), CS, (X.tolist(), np.c_[y, X[:, 0] > 0]), scoring="f1_macro")
    assert_same_search(LogisticRegression(), {"C": [1, 0.01]})


def test_training_scores_come_from_transform_and_not_from_fit_transform():
    class Leaky(StandardScaler):
        def fit_transform(self, X, y):
            return self.fit(X).transform(X) + np.asarray(y)[:, None]

    assert_same_search(pipeline(Leaky()), CS, return_train_score=True)


def test_groups_and_weights():
    metadata = {
        "groups": GROUPS,
        "model__sample_weight": WEIGHTS,
        "first__sample_weight": WEIGHTS**2,
    }
    assert_same_search(pipeline(), CS, metadata=metadata, cv=GroupKFold(3), scoring="roc_auc")


@pytest.mark.parametrize("is_named", [False, True])
def test_routed_metadata(is_named):
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression(tol=1e-8).set_fit_request(sample_weight="fitted", offset=True)
        model.set_score_request(sample_weight=True, offset=not is_named)
        scorer = make_scorer(log_loss, response_method="predict_proba")
        scoring = {"loss": scorer.set_score_request(sample_weight=True)} if is_named else None
        metadata = {"groups": GROUPS, "fitted": WEIGHTS, "sample_weight": WEIGHTS[::-1]}
        metadata |= {} if is_named else {"offset": X[:, 0] / 3}
        first = StandardScaler().set_fit_request(sample_weight=True)
        options = {"cv": GroupKFold(3), "scoring": scoring, "refit": False}
        # scikit-learn 1.6 wants the pipeline's own request too.
        whole = pipeline(first, model).set_score_request(sample_weight=True)
        assert_same_search(whole, CS, metadata=metadata, **options)


def test_each_fold_is_prepared_once_for_each_setting_and_never_on_its_test_rows():
    calls = []

    class Watched(StandardScaler):
        def fit(self, X, y=None):
            calls.append(("fit", X.index.min(), X.index.max()))
            return super().fit(X)

        def transform(self, X):
            calls.append(("transform", X.index.min(), X.index.max()))
            return super().transform(X)

    grid = {"first__with_std": [True, False], "model__l1_ratio": [0, 1], **CS}
    GridSearchCV(pipeline(Watched()), grid, cv=KFold(2), refit=False).fit(TABLE, y)
    early, late = (0, 119), (120, 239)
    one_setting = [("fit", *late), ("transform", *late), ("transform", *early)]
    one_setting += [("fit", *early), ("transform", *early), ("transform", *late)]
    assert calls == 2 * one_setting


@pytest.mark.parametrize(
    ("options", "grid", "cause"),
    [
        ({"error_score": "raise"}, {"model__C": [1, -1]}, "'C' parameter"),
        ({}, {"model__C": [-1, -2]}, "All the 10 fits failed"),
        ({}, {"model__nothing": [1]}, "Invalid parameter"),
        ({"scoring": ["f1", "roc_auc"]}, CS, "multi-metric"),
        ({"scoring": whole_pipeline_score}, CS, "multi-metric"),
        ({"scoring": lambda *_: "text"}, CS, "must return a number"),
        ({"scoring": "nothing"}, CS, "'scoring' parameter"),
        ({"error_score": "ignore"}, CS, "error_score"),
        ({"cv": []}, CS, "No fits were performed"),
    ],
)
def test_a_refused_search_stays_as_it_was(options, grid, cause):
    search = GridSearchCV(pipeline(), CS).fit(TABLE, y)
    results = search.cv_results_
    with pytest.raises(ValueError, match=cause):
        search.set_params(param_grid=grid, **options).fit(TABLE, y)
    assert search.cv_results_ is results


def test_it_is_an_ordinary_estimator(capsys):
    search = GridSearchCV(pipeline(), CS, verbose=1)
    assert (
        search.get_params().keys()
        == model_selection.GridSearchCV(pipeline(), CS).get_params().keys()
    )
    copy = pickle.loads(pickle.dumps(clone(search).fit(TABLE, y)))
    assert "15 of 15 fits" in capsys.readouterr().out
    assert list(copy.feature_names_in_) == list("abcd")
    assert cross_val_score(search, TABLE, y, cv=2, scoring="roc_auc").min() > 0.7
    assert not hasattr(search.estimator[0], "mean_")


@pytest.mark.parametrize(
    "scoring", ["neg_log_loss", lambda model, X, y: -log_loss(y, model.predict_proba(X))]
)
def test_a_step_that_works_in_place(scoring):
    options = {"scoring": scoring, "return_train_score": True, "refit": False}
    found, right = (
        GridSearchCV(pipeline(StandardScaler(copy=copies)), CS, **options).fit(30 * X + 5, y)
        for copies in (False, True)
    )
    for name in "mean_test_score", "mean_train_score":
        assert_allclose(found.cv_results_[name], right.cv_results_[name], rtol=1e-9)


def test_an_abandoned_path_makes_no_more_fits(monkeypatch):
    models = [LogisticRegression(C=C, l1_ratio=1) for C in np.logspace(-2, 2, 50)]
    fits = count_calls(monkeypatch, LogisticProblem, "solve")
    models[0]._fit_path(models, lambda *_: True, X, y)
    assert len(fits) <= 1
    assert not hasattr(models[-1], "coef_")
