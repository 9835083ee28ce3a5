"""The compiled Newton core by itself, against plain NumPy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from internals import count_calls, make_objective
from numpy.testing import assert_allclose
from reference import (
    LAYOUTS,
    csr,
    documents,
    lowest_near,
    make_classes,
    newton,
    objective,
    weights_of,
)
from scipy import sparse

from fastperc import LogisticRegression
from fastperc._solvers import plan
from fastperc._sums.quadratics import Full
from fastperc._sums.shard import Shard

GOALS = 1e-14, 1e-12, 0.0, 0.0


@given(
    shape=st.tuples(st.integers(9, 400), st.integers(1, 20), st.integers(2, 4)),
    density=st.sampled_from([0.2, 1]),
    layout=st.sampled_from(list(LAYOUTS)),
    fit_intercept=st.booleans(),
    seed=st.integers(0, 999),
)
def test_it_proves_the_optimum_alone(kernels, shape, density, layout, fit_intercept, seed):
    X, y = make_classes(*shape, seed, density)
    weights = np.random.default_rng(seed).choice([0, 0.3, 1], len(y))
    weights[:4] = 1
    problem = make_objective(LAYOUTS[layout](X), y, weights, fit_intercept=fit_intercept)
    fit = problem.compiled(None, *GOALS)
    assert fit.run(100).name == "CONVERGED"
    assert fit.bound <= 1e-12
    best = newton(X, y, 1, weights, fit_intercept)
    best[:, -1] *= fit_intercept
    assert_allclose(fit.parameters().T, best, atol=1e-6)
    assert_allclose(fit.value, objective(best, X, y, 1, weights) * weights.sum(), rtol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("goal", [1e-1, 1e-3, 1e-5])
def test_a_loose_bound_still_holds(n_classes, l1_ratio, goal):
    X, y = make_classes(300, 12, n_classes)
    problem = make_objective(X, y, l2=1 - l1_ratio, l1=l1_ratio)
    fit = problem.compiled(None, goal, 100 * goal, 0, 0)
    assert fit.run(100).name == "CONVERGED"
    model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    value = objective(fit.parameters().T, X, y, l1_ratio=l1_ratio)
    assert 1 - lowest_near(model, X, y) / value <= fit.bound + 1e-14


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_lasso_on_sparse_rows_makes_no_other_pass(monkeypatch, kernels, n_classes):
    X, y = make_classes(1500, 900, n_classes, density=0.01)
    passes = count_calls(monkeypatch, Shard, "fused_loss")
    model = LogisticRegression(C=10, l1_ratio=1).fit(csr(X), y)
    value = objective(weights_of(model), X, y, 10, l1_ratio=1)
    assert 1 - lowest_near(model, X, y) / value <= model.optimality_bound_ + 1e-14 <= 1e-6
    assert not passes


def test_a_lasso_on_many_levels_takes_memory_by_rows_and_terms():
    rng = np.random.default_rng(0)
    codes = rng.integers(5000, size=40_000)
    X = pd.DataFrame({"shop": pd.Categorical(codes)})
    y = 2 * rng.normal(size=5000)[codes] > rng.logistic(size=len(codes))
    LogisticRegression(l1_ratio=1).fit(X, y)  # which imports modules, and starts threads
    tracemalloc.start()
    model = LogisticRegression(l1_ratio=1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.optimality_bound_ <= 1e-6
    assert np.count_nonzero(model.coef_) > 2000
    assert peak < 300 * (40_000 + 5000)  # their Hessian would take 30 MB


def test_a_column_that_is_stored_twice_is_summed():
    X, y = make_classes(50, 6, density=0.2)
    once = csr(X)
    twice = sparse.csr_array(
        (once.data.repeat(2) / 2, once.indices.repeat(2), 2 * once.indptr), X.shape
    )
    assert_allclose(weights_of(LogisticRegression().fit(twice, y)), newton(X, y), atol=1e-6)


def test_what_it_cannot_prove_goes_on_in_the_general_solver(capsys):
    X, y = make_classes(200, 3)
    X[:, 1] = X[:, 0]  # so no pivot shows that an optimum exists
    model = LogisticRegression(C=np.inf, verbose=2).fit(X, y)
    printed = capsys.readouterr().out
    assert printed.index("method: compiled Newton") < printed.index("method: L-BFGS")
    best = newton(X[:, 1:], y, np.inf)
    assert_allclose(model.decision_function(X), X[:, 1:] @ best[0, :-1] + best[0, -1], atol=1e-6)


@pytest.mark.parametrize(("n_classes", "is_compiled"), [(30, True), (45, False)])
def test_a_lasso_with_many_scores_is_left_to_the_general_solver(n_classes, is_compiled):
    X = sparse.identity(100_000, format="csr")
    problem = make_objective(X, np.arange(X.shape[0]) % n_classes, l2=0.0, l1=1.0)
    assert plan._suits_compiled(problem) == is_compiled


@pytest.mark.parametrize("C", [10, 1000])
def test_a_weak_lasso_on_texts_takes_few_steps(monkeypatch, kernels, C):
    X, y = documents(1500, 3000, n_contradicted=1)
    passes = count_calls(monkeypatch, Shard, "fused_loss")
    model = LogisticRegression(C=C, l1_ratio=1).fit(X, y)
    slopes = X.T @ (model.predict_proba(X)[:, 1] - y) * C
    assert abs(slopes).max() < 1 + 1e-3
    assert_allclose(slopes[model.coef_[0] != 0], -np.sign(model.coef_[model.coef_ != 0]), atol=1e-3)
    assert model.optimality_bound_ <= 1e-6
    assert model.n_iter_[0] <= 25
    assert not passes


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("budget", [0, 1e9])
def test_it_leaves_the_curvature_of_its_last_point(kernels, n_classes, layout, budget):
    X, y = make_classes(400, 40, n_classes, density=0.3)
    X[:, 5] = X[:, 0] + 3  # a dense column among sparse ones of several lengths
    problem = make_objective(LAYOUTS[layout](X), y)
    fits = [problem.compiled(None, 1e-14, 1e-12, 0, budget) for _ in range(2)]
    for fit in fits:
        fit.run(100)
    point, direction = problem.evaluate(fit.parameters()), np.cos(fit.parameters() * 1e3)
    expected = point.curvature.product(direction)[0]
    assert_allclose(Full.of(*fits[0].hessian(), 1).product(direction), expected, atol=5, rtol=0.03)
    for found, wanted in zip(fits[1].moments(), point.moments(), strict=True):
        assert_allclose(found, wanted, atol=0.01, rtol=0.05)
