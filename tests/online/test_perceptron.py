import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import reference
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from reference import LAYOUTS, csr, make_classes, weights_of
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning

from fastperc import Perceptron
from fastperc._online import epochs, sketching, training

IN_ORDER = {"shuffle": False, "tol": None, "max_iter": 3}


def test_two_steps_worked_by_hand():
    model = Perceptron(shuffle=False, eta0=0.5).partial_fit(
        [[2, 1], [1, 3]], [1, 0], classes=[0, 1]
    )
    assert_array_equal(weights_of(model), [[0.5, -1, 0]])
    assert (model.loss_curve_, model.mistake_curve_, model.t_) == ([1.5], [2], 3)


@given(
    n_features=st.sampled_from([1, 3, 8, 19, 131]),
    n_classes=st.sampled_from([2, 3, 5, 11, 35]),
    layout=st.sampled_from(list(LAYOUTS)),
    dtype=st.sampled_from([np.float32, np.float64]),
    variant=st.sampled_from(["plain", "argmax", "zero_is_positive"]),
    average=st.sampled_from([False, True, 50]),
    seed=st.integers(0, 999),
)
def test_follows_the_textbook(
    kernels, n_features, n_classes, layout, dtype, variant, average, seed
):
    X, y = make_classes(70, n_features, n_classes, seed, density=0.7)
    X = X.round(1).astype(dtype)  # tenths make near ties, which the order of a sum decides
    argmax, textbook = variant == "argmax" and n_classes > 2, variant == "zero_is_positive"
    model = Perceptron(
        **IN_ORDER,
        average=average,
        intercept_decay=0.5,
        multi_class="argmax" if argmax else "ovr",
        zero_is_positive=textbook,
    ).fit(LAYOUTS[layout](X), y)
    expected = reference.perceptron(
        X.astype(float), y, 3, argmax=argmax, average=average, zero_is_positive=textbook, decay=0.5
    )
    assert_allclose(weights_of(model), expected, rtol=np.finfo(dtype).eps, atol=1e-12)


@pytest.mark.parametrize("name", ["iris", "breast_cancer", "digits"])
@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"eta0": 0.3, "fit_intercept": False, "n_iter_no_change": 2},
        {"class_weight": "balanced"},
        {"class_weight": {0: 2.5}, "tol": 0.1},
        {"penalty": "l2", "alpha": 0.01},
        {"penalty": "l1", "alpha": 0.01},
        {"penalty": "elasticnet", "alpha": 0.001, "l1_ratio": 0.4},
    ],
    ids=str,
)
def test_matches_scikit_learn(kernels, name, layout, options):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X, weights = LAYOUTS[layout](X), np.random.default_rng(0).uniform(0.5, 2, len(y))
    if "penalty" in options and (layout != "C" or Version(sklearn.__version__) < Version("1.9")):
        options = {**options, **IN_ORDER}  # its stopping rule miscounts or omits the penalty
    if options.get("class_weight") == "balanced":
        weights = None  # it balances the counts, not the weights
    ours, theirs = (
        kind(**{"shuffle": False, **options}).fit(X, y, sample_weight=weights)
        for kind in (Perceptron, linear_model.Perceptron)
    )
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)
    assert_allclose(weights_of(ours), weights_of(theirs), rtol=1e-9, atol=1e-9)
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_early_stopping_matches_scikit_learn():
    X, y = make_classes(500)
    ours, theirs = (
        kind(shuffle=False, early_stopping=True, validation_fraction=0.2).fit(X, y)
        for kind in (Perceptron, linear_model.Perceptron)
    )
    assert len(ours.validation_curve_) == ours.n_iter_ == theirs.n_iter_
    assert_allclose(weights_of(ours), weights_of(theirs))


def test_warm_start_and_initial_weights_go_on():
    X, y = make_classes(n_classes=3)
    expected = reference.perceptron(X, y, 6)
    model = Perceptron(**IN_ORDER, warm_start=True).fit(X, y)
    coef, intercept = model.coef_, model.intercept_
    assert_allclose(weights_of(model.fit(X, y)), expected)
    assert_allclose(weights_of(Perceptron(**IN_ORDER).fit(X, y, coef, intercept)), expected)
    assert_allclose(coef, reference.perceptron(X, y, 3)[:, :-1])  # neither call changed it


@pytest.mark.parametrize("layout", ["C", "csr32"])
def test_the_loss_curve_includes_the_whole_penalty(layout):
    X, y = LAYOUTS[layout](np.array([[2.0, 0], [0, 1], [0, 1]])), [1, 0, 0]
    model = Perceptron(shuffle=False, penalty="l2", alpha=0.5, fit_intercept=False)
    # The weights before each step are (0, 0), (2, 0) and (1, -1).
    assert_allclose(model.partial_fit(X, y, classes=[0, 1]).loss_curve_, [(0 + 1 + 0.5) / 3])


def test_zero_scores():
    X, y = [[1.0], [-1.0]], [1, 0]
    assert Perceptron(**IN_ORDER).fit(X, y).predict([[0]]) == [0]
    textbook = Perceptron(**IN_ORDER, zero_is_positive=True, fit_intercept=False).fit(X, y)
    assert textbook.predict([[0]]) == [1]


def test_shuffling_follows_the_seed():
    X, y = make_classes()
    first, again, other = (weights_of(Perceptron(random_state=s).fit(X, y)) for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("options", [{}, {"average": True, "penalty": "elasticnet"}], ids=str)
def test_threads_do_not_change_a_bit(layout, options):
    X, y = make_classes(3000, 140, 25, density=0.2)
    one, three = (
        Perceptron(n_jobs=n_jobs, n_iter_no_change=2, **options).fit(LAYOUTS[layout](X), y)
        for n_jobs in (1, 3)
    )
    assert_array_equal(weights_of(one), weights_of(three))
    assert one.loss_curve_ == three.loss_curve_


def assert_sketch_changes_nothing(monkeypatch, X, y, **options):
    """Return the share of visits that read X."""
    options |= {"max_iter": 6, "tol": None, "n_jobs": 1}
    plain = Perceptron(**options).fit(X, y)
    shares = []
    with monkeypatch.context() as patch:
        patch.setattr(sketching, "SKETCH_FROM_ENTRIES", 0)
        patch.setattr(sketching, "saving", lambda matrix, share: shares.append(share) or 1)
        sketched = Perceptron(**options).fit(X, y)
    assert len(shares) == 2 + 5  # twice before the first epoch, and once before each other
    assert_array_equal(weights_of(sketched), weights_of(plain))
    assert sketched.loss_curve_ == plain.loss_curve_
    assert sketched.mistake_curve_ == plain.mistake_curve_
    return shares[-1]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"average": 1500, "zero_is_positive": True},
        {"penalty": "l2", "alpha": 1e-2, "average": True},  # the scale is folded now and then
        {"penalty": "l2", "alpha": 2},  # and at every row
    ],
    ids=str,
)
@pytest.mark.parametrize(("n_classes", "dtype"), [(2, np.float32), (2, np.float64), (4, float)])
def test_the_sketch_does_not_change_a_bit(kernels, monkeypatch, options, n_classes, dtype):
    X, y = make_classes(1000, 133, n_classes)
    X = X.round(1).astype(dtype)
    X[::7, 0] = 3e4  # these rows' other values vanish from their sketches
    X[::50] = 0
    assert_sketch_changes_nothing(monkeypatch, X, y, **options)


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-100, 1, 1e100])
@pytest.mark.parametrize("offset", [0, -5])
def test_the_sketch_holds_at_any_scale(kernels, monkeypatch, scale, offset):
    X, y = make_classes(300, 128)
    assert_sketch_changes_nothing(monkeypatch, (X + offset) * scale, y, fit_intercept=False)


def test_the_sketch_spares_most_reads_of_x(kernels, monkeypatch):
    X = np.random.default_rng(0).normal(size=(2000, 200))
    assert assert_sketch_changes_nothing(monkeypatch, X, X[:, 0] > 0) < 0.25


@pytest.mark.parametrize(("noise", "n_sketches"), [(0, 1), (100, 0)])
def test_only_an_accurate_perceptron_is_given_a_sketch(monkeypatch, noise, n_sketches):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 300))
    y = X[:, 0] + noise * rng.normal(size=1000) > 0
    X[:, 0] += 10 * np.sign(X[:, 0])
    fill = Mock(wraps=sketching.filled_sketch)
    monkeypatch.setattr(sketching, "SKETCH_FROM_ENTRIES", 0)
    monkeypatch.setattr(sketching, "filled_sketch", fill)
    Perceptron(max_iter=6, tol=None).fit(X, y)
    assert fill.call_count == n_sketches


def test_a_trial_gives_the_first_epoch_its_sketch(monkeypatch):
    X = np.random.default_rng(0).normal(size=(6400, 128))
    X[:, 0] += 10 * np.sign(X[:, 0])
    monkeypatch.setattr(sketching, "SKETCH_FROM_ENTRIES", 0)
    run_epoch, visits = epochs.run_epoch, []

    def spy(learners, walk, *rest):
        visits.append((len(walk), walk.sketch is not None))
        return run_epoch(learners, walk, *rest)

    monkeypatch.setattr(training, "run_epoch", spy)
    Perceptron(max_iter=6, tol=None).fit(X, X[:, 0] > 0)
    assert visits == [(200, False)] + [(6400, True)] * 6


def test_sparsify_and_densify_keep_the_model():
    X, y = make_classes(n_classes=3)
    model = Perceptron(**IN_ORDER).fit(X, y)
    scores = model.decision_function(X)
    assert model.sparsify().coef_.format == "csr"
    assert_allclose(model.decision_function(csr(X)), scores)
    assert_allclose(model.densify().decision_function(X), scores)
    assert_allclose(weights_of(model.sparsify().partial_fit(X, y)), reference.perceptron(X, y, 4))


def test_reaching_max_iter_warns_only_with_a_tol():
    X, y = make_classes()
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        Perceptron(max_iter=2).fit(X, y)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert Perceptron(max_iter=2, tol=None).fit(X, y).n_iter_ == 2


@pytest.mark.parametrize("in_runs", [False, True])
@pytest.mark.parametrize("n_rows", [1, 2, 65_535, 65_536, 70_001, 70_003])
def test_an_epoch_visits_each_row_once(kernels, n_rows, in_runs):
    kernels.visiting_order(order := np.empty(n_rows, np.int64), 3, 5, in_runs)
    assert_array_equal(np.sort(order), np.arange(n_rows))


@pytest.mark.parametrize("period", [2, 4, 70_001])
def test_any_stretch_of_runs_is_a_fair_sample_of_sorted_or_alternating_labels(kernels, period):
    kernels.visiting_order(order := np.empty(70_001, np.int64), 0, 0, True)
    labels = order % period < period / 2
    for length in 16, 128, 2048:
        means = labels[: len(labels) // length * length].reshape(-1, length).mean(axis=1)
        assert means.std() < 1.2 * 0.5 / np.sqrt(length)  # the last two are a uniform shuffle's
