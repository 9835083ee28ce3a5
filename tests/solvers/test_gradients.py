"""Compiled Newton's conjugate gradients and its threads, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import count_calls, make_objective
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, documents, loss_and_gradient, make_classes, weights_of

from fastperc import LogisticRegression
from fastperc._runtime.parallel import Workers
from fastperc._solvers import plan
from fastperc._sums.shard import Shard


def assert_optimal(X, y, weights, coef, intercept, l2, l1=0, limits=(-np.inf, np.inf)):
    """By strong convexity, the least subgradient bounds the gap. Return the intercepts' slopes."""
    loss, slopes, pulls = loss_and_gradient(X, y, coef, intercept, weights)
    slopes = slopes + l2 * coef
    up = np.where(coef < limits[1], -slopes - l1 * np.where(coef >= 0, 1, -1), 0)
    down = np.where(coef > limits[0], slopes - l1 * np.where(coef <= 0, 1, -1), 0)
    gap = np.sum(np.maximum(up, down).clip(0) ** 2) / 2 / l2
    assert gap <= 1e-6 * (loss + l2 * np.sum(coef**2) / 2)
    assert ((limits[0] <= coef) & (coef <= limits[1])).all()
    return pulls


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(30, 1200), st.integers(60, 150), st.integers(2, 7)),
    density=st.sampled_from([0.1, 0.5, 1]),
    layout=st.sampled_from(list(LAYOUTS)),
    fit_intercept=st.booleans(),
    l2=st.sampled_from([1e-2, 1, 100]),
    seed=st.integers(0, 999),
)
def test_they_prove_the_optimum_alone(kernels, shape, density, layout, fit_intercept, l2, seed):
    X, y = make_classes(*shape, seed, density)
    weights = np.random.default_rng(seed).choice([0, 0.3, 1], len(y))
    weights[:7] = 1
    problem = make_objective(LAYOUTS[layout](X), y, weights, l2, fit_intercept=fit_intercept)
    fit = problem.compiled(None, 1e-12, 1e-10, 0, 1e12)
    assert fit.run(100).name == "CONVERGED"
    found = fit.parameters()
    pulls = assert_optimal(X, y, weights, found[:-1].T, found[-1], l2)
    assert_allclose(pulls if fit_intercept else found[-1], 0, atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("l1_ratio", [0, 1e-4])
@pytest.mark.parametrize("limits", [(-np.inf, np.inf), (0, np.inf), (-0.05, 0.1)])
def test_limits_take_the_same_method(monkeypatch, capsys, kernels, n_classes, l1_ratio, limits):
    X, y = make_classes(500, 150, n_classes)
    passes = count_calls(monkeypatch, Shard, "fused_loss")
    model = LogisticRegression(l1_ratio=l1_ratio, bounds=limits, tol=1e-6, verbose=2).fit(X, y)
    assert "conjugate gradients" in capsys.readouterr().out
    assert_optimal(X, y, None, model.coef_, model.intercept_, 1 - l1_ratio, l1_ratio, limits)
    assert not passes


@pytest.mark.parametrize("size", [1e2, 1e4])
def test_a_wild_row_is_heeded_though_it_has_next_to_no_curvature(size):
    X, y = make_classes(300, 200, 4)
    y[0] = LogisticRegression(C=100).fit(X[1:], y[1:]).decision_function(X[:1]).argmin()
    X[0] *= size
    model = LogisticRegression(C=100, tol=1e-7).fit(X, y)
    assert_optimal(X, y, None, model.coef_, model.intercept_, 0.01)


def test_the_general_solver_goes_on_once_the_budget_is_spent(monkeypatch, capsys):
    X, y = make_classes(500, 150, 5)
    monkeypatch.setattr(plan, "_cg_budget", lambda _: 1e5)
    model = LogisticRegression(tol=1e-6, verbose=2).fit(X, y)
    printed = capsys.readouterr().out
    assert printed.index("conjugate gradients") < printed.index("method: L-BFGS")
    assert_optimal(X, y, None, model.coef_, model.intercept_, 1)


@pytest.mark.parametrize("data", [lambda: make_classes(2000, 300, 20), lambda: documents(9000)])
def test_threads_change_no_bit_even_if_they_never_come(monkeypatch, kernels, data):
    monkeypatch.setattr("fastperc._solvers.starts.most_stiffness", lambda _: 0)
    X, y = data()
    summonses, alone = count_calls(monkeypatch, Workers, "start"), LogisticRegression(n_jobs=1)
    expected = weights_of(alone.fit(X, y))
    assert not summonses
    assert_array_equal(weights_of(LogisticRegression(n_jobs=4).fit(X, y)), expected)
    assert summonses[0][1].__name__ == "assist"
    monkeypatch.setattr(Workers, "start", lambda *_: None)
    assert_array_equal(weights_of(LogisticRegression(n_jobs=4).fit(X, y)), expected)
