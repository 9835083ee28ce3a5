"""A multi-label y, and the labels' shared passes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from internals import count_calls
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, documents, make_classes, newton, objective, weights_of
from scipy import sparse
from scipy.special import expit, log_expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, log_loss
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier

from fastperc import LogisticRegression, LogisticRegressionCV
from fastperc._fit import labels
from fastperc._sums.shard import Shard


def make_labels(X, count):
    rng = np.random.default_rng(1)
    scores = X @ rng.normal(size=(X.shape[1], count))
    scores = 2 * (scores - scores.mean(axis=0)) / scores.std(axis=0) - np.linspace(0, 4, count)
    return (scores > rng.logistic(size=scores.shape)).astype(int)


X = make_classes(300, 5, density=0.6)[0] + np.array([0, 0, 3, 0, 0])
Y, WEIGHTS = make_labels(X, 7), np.random.default_rng(0).poisson(size=300) * 1.5


@pytest.fixture
def in_step(monkeypatch):
    """Let even a small problem share its passes, and list the labels that then go on alone."""
    monkeypatch.setattr(labels, "suits_sharing", lambda *_: True)
    return count_calls(monkeypatch, labels.LabelsProblem, "minimum")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_each_bound_holds(kernels, in_step, layout, fit_intercept):
    model = LogisticRegression(tol=1e-2, fit_intercept=fit_intercept, class_weight="balanced")
    model.fit(LAYOUTS[layout](X), Y, WEIGHTS)
    gaps = []
    for ours, y in zip(weights_of(model), Y.T, strict=True):
        own = WEIGHTS * (WEIGHTS.sum() / 2 / np.bincount(y, WEIGHTS))[y]
        best = newton(X, y, 1, own, fit_intercept)
        gaps.append(1 - objective(best, X, y, 1, own) / objective(ours[None], X, y, 1, own))
    assert 1e-12 < max(gaps) <= model.optimality_bound_ <= 1e-2
    assert in_step == []


@pytest.mark.parametrize("count", [2, 7, 33])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_labels_in_step_reach_their_optima(in_step, count, dtype):
    rows, Y = X.astype(dtype), make_labels(X, count)
    model = LogisticRegression().fit(rows, sparse.csr_array(Y))
    assert_allclose(weights_of(model), np.vstack([newton(X, y) for y in Y.T]), atol=2e-3)
    assert (model.coef_.dtype, model.n_iter_.shape, in_step) == (dtype, (count,), [])
    assert model.optimality_bound_ <= 1e-6


def test_a_finished_label_drops_out(in_step, monkeypatch):
    passes = count_calls(monkeypatch, Shard, "fused_loss")
    LogisticRegression().fit(X, Y)
    assert min(shard.costs.n_outputs for shard, *_ in passes) < 4


@pytest.mark.parametrize(
    "options", [{}, {"class_weight": {0: 1, 1: 3}, "penalty_factor": np.linspace(1, 2, 4000)}]
)
def test_texts_ascend_their_duals_together(kernels, monkeypatch, options, capsys):
    X = documents(3000, 4000)[0]
    Y, alone = make_labels(X, 11), count_calls(monkeypatch, labels.LabelsProblem, "minimum")
    model = LogisticRegression(verbose=2, **options).fit(X, Y)
    assert "dual ascent" in capsys.readouterr().out
    assert alone == []
    for k in 0, 10:
        single = LogisticRegression(tol=1e-7, **options).fit(X, Y[:, k])
        assert_allclose(weights_of(model)[k], weights_of(single)[0], atol=2e-3)
    one, three = (LogisticRegression(n_jobs=n, **options).fit(X, Y) for n in (1, 3))
    assert_array_equal(weights_of(one), weights_of(three))
    assert_array_equal(weights_of(one), weights_of(model))


def test_what_the_shared_passes_cannot_prove_goes_on_alone(in_step):
    wild = X * [1e13, 1, 1e-3, 1, 1e7]
    model = LogisticRegression().fit(wild, Y)
    assert in_step
    assert model.optimality_bound_ <= 1e-6
    right = np.vstack([newton(wild, y) for y in Y.T])
    assert_allclose(
        model.predict_proba(wild), expit(wild @ right[:, :-1].T + right[:, -1]), atol=1e-3
    )
    with pytest.raises(ValueError, match="contains NaN"):
        model.fit(np.where(X > 2, np.nan, X), Y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert model.set_params(max_iter=2).fit(X, Y).n_iter_.tolist() == [2] * 7


def test_one_vs_rest_takes_the_same_road_and_batches_go_on(in_step):
    X, y = make_classes(1200, 110, 4)
    model = LogisticRegression(C=0.05, multi_class="ovr").fit(X[:900], y[:900])
    assert in_step == []
    assert_allclose(weights_of(model)[[2]], newton(X[:900], 1 * (y[:900] == 2), 0.05), atol=1e-3)
    best = newton(X, 1 * (y == 2), 0.05)
    found = weights_of(model)[[2]], weights_of(model.partial_fit(X[900:], y[900:]))[[2]], best
    before, after, lowest = (objective(each, X, 1 * (y == 2), 0.05) for each in found)
    assert after - lowest < (before - lowest) / 5


@pytest.mark.parametrize(
    "options",
    [{"l1_ratio": 1, "C": 0.1}, {"bounds": (0, None)}, {"C": np.inf}, {"class_weight": "balanced"}],
)
def test_every_option_acts_on_each_label(options):
    model = LogisticRegression(tol=1e-7, **options)
    alone = np.vstack([weights_of(clone(model).fit(X, y, WEIGHTS)) for y in Y.T])
    assert_allclose(weights_of(model.fit(X, Y, WEIGHTS)), alone, atol=1e-6)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("count", [2, 7])
def test_predictions_follow_scikit_learn(kernels, form, count):
    y = form(Y[:, :count])
    ours = pickle.loads(pickle.dumps(LogisticRegression().fit(X, y)))
    theirs = OneVsRestClassifier(LogisticRegression()).fit(X, y)
    for model in ours, ours.to_sklearn():
        assert_array_equal(model.classes_, theirs.classes_)
        assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-7)
        found, right = model.predict(X), theirs.predict(X)
        assert sparse.issparse(found) == sparse.issparse(right)
        assert not (found != right).sum()
        assert model.score(X, y) == theirs.score(X, y)
    assert_allclose(ours.predict_log_proba(50 * X), log_expit(ours.decision_function(50 * X)))
    assert ours.fit(X, Y[:, 0]).predict(X).shape == (300,)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_single_column_is_one_label(form):
    with pytest.warns(UserWarning, match="column-vector"):
        assert LogisticRegression().fit(X, form(Y[:, :1])).predict_proba(X).shape == (300, 2)


def test_a_label_that_never_varies():
    y = np.c_[Y[:, 0], np.zeros(300), np.ones(300)]
    with pytest.warns(UserWarning, match="same in every row.*1, 2"):
        model = LogisticRegression().fit(X, y)
    assert_array_equal(model.predict_proba(X)[:, 1:], y[:, 1:])
    assert_allclose(weights_of(model)[:1], newton(X, Y[:, 0]), atol=1e-6)


@pytest.mark.parametrize("scoring", [None, "f1_micro"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_cross_validation(request, scoring, is_shared):
    if is_shared:
        request.getfixturevalue("in_step")
    Cs, options = [0.01, 1], {"cv": 3, "scoring": scoring, "use_legacy_attributes": False}
    model = LogisticRegressionCV(Cs=Cs, tol=1e-6, **options).fit(X, sparse.csr_array(Y))
    for fold, (train, test) in enumerate(KFold(3).split(X)):
        for place, C in enumerate(Cs):
            best = np.vstack([newton(X[train], y[train], C) for y in Y.T])
            p = expit(X[test] @ best[:, :-1].T + best[:, -1])
            right = (
                f1_score(Y[test], p > 0.5, average="micro")
                if scoring
                else -log_loss(Y[test].ravel(), p.ravel())
            )
            assert model.scores_[fold, 0, place] == pytest.approx(right, abs=1e-5)
    assert_allclose(weights_of(model), np.vstack([newton(X, y, model.C_) for y in Y.T]), atol=1e-4)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (2 * Y, {}, "zeros and ones, but it holds 2"),
        (np.where(Y, 1, np.nan), {}, "contains NaN"),
        (Y[1:], {}, "inconsistent numbers"),
        (Y, {"offset": X[:, 0]}, "for one label"),
        (Y, {"sample_weight": 0 * WEIGHTS}, "non-zero"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(X, y, **options)


def test_what_needs_one_label_refuses():
    model = LogisticRegression().fit(X, Y[:, :2])
    with pytest.raises(ValueError, match="multi-label"):
        model.summary(X, Y[:, 0])
    with pytest.raises(ValueError, match="several labels"):
        model.partial_fit(X, Y[:, 0])
