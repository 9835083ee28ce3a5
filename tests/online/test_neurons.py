from functools import partial

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import LAYOUTS, csr, make_classes, relative_gap, weights_of
from scipy.special import expit, softmax
from sklearn import datasets, linear_model

from fastperc import LinearNeuron, SigmoidNeuron


def make_table(n_rows=3000, seed=0):
    """Heavy tails, offsets and units far apart, and the signal behind them."""
    rng = np.random.default_rng(seed)
    plain = np.column_stack([rng.normal(size=(n_rows, 3)), rng.lognormal(0, 1.2, (n_rows, 3))])
    plain = np.column_stack([plain, rng.random(n_rows) < 0.02])
    signal = (plain - plain.mean(axis=0)) @ [1, -1, 0.5, 0.3, -0.2, 0.1, 2]
    return plain * [1, 1e4, 3e7, 100, 1, 1e3, 1] + [0, 0, 1.7e9, 0, 50, 0, 0], signal, rng


@given(
    n_features=st.sampled_from([1, 3, 8, 19, 131]),
    n_outputs=st.sampled_from([0, 1, 3, 11]),
    layout=st.sampled_from(list(LAYOUTS)),
    learning_rate=st.sampled_from(["constant", "invscaling"]),
    alpha=st.sampled_from([0, 0.01, 30]),
    batch_size=st.sampled_from([1, 1, 7, 500, None]),
    average=st.booleans(),
    seed=st.integers(0, 999),
)
def test_follows_the_textbook(
    kernels, n_features, n_outputs, layout, learning_rate, alpha, batch_size, average, seed
):
    X, y = make_classes(60, n_features, max(2, n_outputs), seed, density=0.7)
    weights = np.random.default_rng(seed).uniform(0.1, 2, 60) if seed % 2 else np.ones(60)
    kind, link, targets = {
        0: (LinearNeuron, np.positive, y[:, None]),
        1: (SigmoidNeuron, expit, y[:, None]),
    }.get(n_outputs, (SigmoidNeuron, partial(softmax, axis=1), np.eye(y.max() + 1)[y]))
    shared = {"alpha": alpha, "batch_size": batch_size, "average": average}
    model = kind(learning_rate=learning_rate, eta0=0.005, power_t=0.3, **shared)
    model.set_params(shuffle=False, tol=None, max_iter=3).fit(LAYOUTS[layout](X), y, weights)
    power = 0.3 * (learning_rate == "invscaling")
    expected = reference.neuron(
        X, targets, 3, link=link, rate=lambda step: 0.005 / step**power, weights=weights, **shared
    )
    assert_allclose(weights_of(model), expected, atol=1e-11)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SigmoidNeuron, partial(linear_model.SGDClassifier, loss="log_loss")),
        (LinearNeuron, linear_model.SGDRegressor),
    ],
)
def test_the_constant_rate_matches_scikit_learn(ours, theirs):
    X, y = make_classes()
    options = {"learning_rate": "constant", "eta0": 0.02, "alpha": 0.1, "shuffle": False}
    fitted = [kind(**options, max_iter=4, tol=None).fit(X, y) for kind in (ours, theirs)]
    assert_allclose(*map(weights_of, fitted), rtol=1e-9)


@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("learning_rate", ["auto", "constant", "invscaling"])
@pytest.mark.parametrize("batch_size", [1, 2, None])
def test_every_batch_size_minimises_the_same_objective(layout, learning_rate, batch_size):
    eta0 = 0.2 if learning_rate == "invscaling" else 0.01
    model = SigmoidNeuron(alpha=1, learning_rate=learning_rate, eta0=eta0, batch_size=batch_size)
    model.set_params(tol=None).fit(LAYOUTS[layout](np.array([[-1.0], [1.0]])), [0, 1])
    assert model.coef_[0, 0] == pytest.approx(0.401, abs=1.5e-3)


@pytest.mark.parametrize(("batch_size", "max_iter"), [(1, 30), (32, 60), (None, 300)])
def test_the_automatic_rate_needs_no_scaling(kernels, batch_size, max_iter):
    X, signal, rng = make_table()
    y, weights = (rng.random(len(X)) < expit(signal)).astype(int), rng.uniform(1, 900, len(X))
    options = {"batch_size": batch_size, "max_iter": max_iter, "tol": None}
    model = SigmoidNeuron(alpha=1 / weights.sum(), **options).fit(X, y, weights)
    assert relative_gap(model, X, y, weights=weights) < 1e-3

    y = 1e6 * (signal + rng.normal(size=len(X))) + 1e8
    best = linear_model.LinearRegression().fit(X / X.std(axis=0), y).score(X / X.std(axis=0), y)
    assert 1 - LinearNeuron(alpha=0, **options).fit(X, y).score(X, y) < 1.001 * (1 - best)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_automatic_rate_honours_the_penalty(kernels, n_classes, layout, fit_intercept):
    X, y = make_classes(1500, 60, n_classes, density=0.05)
    model = SigmoidNeuron(alpha=10 / len(y), max_iter=50, tol=None, fit_intercept=fit_intercept)
    assert relative_gap(model.fit(LAYOUTS[layout](X), y), X, y, C=0.1) < 1e-4


def test_a_real_unscaled_table():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert (
        relative_gap(SigmoidNeuron(alpha=1 / len(y), max_iter=100, tol=None).fit(X, y), X, y) < 2e-2
    )


@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("row", [0, 1, 5, 300])
@pytest.mark.parametrize("wild", [1e4, -1e9, 1e100])
def test_a_wild_value_does_not_stop_its_column(layout, row, wild):
    rng = np.random.default_rng(0)
    X = rng.choice([-1.0, 1.0], size=(2000, 2))
    y = X[:, 0] > 0
    X[row, 0] = wild
    model = SigmoidNeuron(shuffle=False).partial_fit(LAYOUTS[layout](X), y, classes=[False, True])
    assert model.predict_proba([[1, 1], [1, -1]])[:, 1].min() > 0.95
    assert model.predict_proba([[-1, 1], [-1, -1]])[:, 1].max() < 0.05


@pytest.mark.parametrize("batch_size", [1, 10, None])
@pytest.mark.parametrize(
    ("kind", "options"), [(LinearNeuron, {}), (SigmoidNeuron, {"alpha": 1e3, "eta0": 1})]
)
def test_divergence_names_the_remedy(kind, options, batch_size):
    X, y = make_classes()
    with pytest.raises(ValueError, match=r"diverged.*learning_rate='auto'"):
        kind(learning_rate="constant", batch_size=batch_size, **options).fit(100 * X, y)


@pytest.mark.parametrize("units", [1e-6, 1, 1e6])
def test_the_stopping_rule_ignores_the_units_of_y(units):
    X, y = datasets.load_diabetes(return_X_y=True)
    assert LinearNeuron().fit(X, units * y).n_iter_ == LinearNeuron().fit(X, y).n_iter_ > 6


def test_curves():
    X, y = make_classes(1000)
    model = SigmoidNeuron(alpha=1e-3, batch_size=None, max_iter=60, tol=None).fit(csr(X), y)
    assert model.loss_curve_[0] == pytest.approx(np.log(2))
    assert model.loss_curve_[-1] == pytest.approx(reference.objective(weights_of(model), X, y))
    assert model.validation_curve_ is None
    for kind in SigmoidNeuron, LinearNeuron:
        model = kind(early_stopping=True, validation_fraction=0.4).fit(X, y)
        assert len(model.loss_curve_) == len(model.validation_curve_) == model.n_iter_
        assert model.validation_curve_[-1] == pytest.approx(model.score(X, y), abs=0.06)
