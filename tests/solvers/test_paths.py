"""Paths in the kernel, by prediction and correction."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import count_calls
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, documents, lowest_near, make_classes, objective
from scipy import sparse
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, LogisticRegressionCV, logistic_path
from fastperc._fit.problem import LogisticProblem
from fastperc._solvers import path, plan


@pytest.fixture
def alone(monkeypatch):
    """List the fits that the kernel's path has left to Python."""
    return count_calls(monkeypatch, LogisticProblem, "solve")


def solved(*arguments, **options):
    """Return a path, and the solution of each fit that the kernel made."""
    solutions = []

    def noted(*given):
        for stack, each in path.compiled_path(*given):
            solutions.extend(each)
            yield stack, each

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastperc._fit.problem.compiled_path", noted)
        return logistic_path(*arguments, **options), solutions


def grid(X, y, count=30, span=30):
    """From where the first column enters."""
    labels = np.eye(y.max() + 1)[y]
    return np.geomspace(1, span, count) / abs(X.T @ (labels - labels.mean(axis=0))).max()


def correlated(n_rows, n_features, n_classes=2):
    """Neighbouring columns are alike, so that they enter and leave again."""
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, n_features)).cumsum(axis=1)
    X = X / X.std(axis=0) + 0.2 * rng.normal(size=X.shape)
    scores = X[:, :: n_features // 6] @ rng.normal(size=(len(X[0, :: n_features // 6]), n_classes))
    return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)


def excess(found, index, X, y, l1_ratio=1):
    model = LogisticRegression(C=found.Cs[index], l1_ratio=l1_ratio)
    model.coef_, model.intercept_ = found.coefs[index], found.intercepts[index]
    value = objective(np.c_[model.coef_, model.intercept_], X, y, model.C, None, l1_ratio)
    return 1 - lowest_near(model, X, y) / value


@pytest.mark.parametrize("shape", [(300, 40, 2), (40, 600, 2), (200, 30, 4), (5000, 60, 2)])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_a_fine_grid_takes_few_steps_and_each_bound_holds(kernels, alone, shape, l1_ratio):
    X, y = correlated(*shape)
    found, solutions = solved(X, y, grid(X, y, 60) * l1_ratio, l1_ratio=l1_ratio)
    assert not alone
    assert sum(each.n_iter for each in solutions) <= 3 * 60
    for index in range(0, 60, 12):
        assert excess(found, index, X, y, l1_ratio) <= solutions[index].bound + 1e-12 < 1.1e-6
    assert (np.diff(abs(np.sign(found.coefs)), axis=0) < 0).any()  # some column has left


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_one_path(kernels, alone, layout):
    X, y = make_classes(300, 40, density=0.2)
    X = X.astype("f").astype(float)
    found, expected = (logistic_path(x, y, grid(X, y), l1_ratio=1) for x in (LAYOUTS[layout](X), X))
    assert not alone
    assert found.coefs.dtype == np.float64
    assert_allclose(found.coefs, expected.coefs, atol=1e-3)


def test_no_screened_column_should_have_entered(kernels, alone):
    """The column that matters last has no gradient at first, and is the longest of all."""
    X, y = correlated(60, 3000)
    X[:, -1] = 30 * np.sin(np.arange(60))
    X[:, -1] -= (y - y.mean()) * (X[:, -1] @ (y - y.mean())) / (60 * y.var())
    found = logistic_path(X, y, grid(X, y, 50), l1_ratio=1)
    p = 1 / (1 + np.exp(-X @ found.coefs[:, 0].T - found.intercepts.T))
    assert not alone
    assert found.coefs[0, 0, -1] == 0 != found.coefs[-1, 0, -1]
    assert (abs(X.T @ (p - y[:, None])) * found.Cs).max() < 1.001


def test_copies_of_a_column_and_more_columns_than_rows_may_enter(kernels, alone):
    X, y = correlated(12, 30)
    X = np.c_[X, X, -X, np.ones(12), 1e-170 * X[:, 0]]
    found, solutions = solved(X, y, grid(X, y, 40, 1e4), l1_ratio=1)
    assert not alone
    for index in 5, 20, 39:
        assert excess(found, index, X, y) <= solutions[index].bound + 1e-12 < 1.1e-6


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1))
def test_any_mixture_of_options_gives_the_fit_at_each_c(seed):
    rng = np.random.default_rng(seed)
    n_classes, n_rows, width = rng.choice([2, 2, 3, 6]), rng.integers(60, 200), rng.integers(2, 90)
    X, y = make_classes(n_rows, width, n_classes, seed=seed, density=rng.choice([0.2, 1]))
    X = X * 10 ** rng.uniform(-1, 1, width)
    options = {"l1_ratio": rng.choice([1, 1, 0.5, 0]), "fit_intercept": rng.random() < 0.7}
    Cs = rng.permutation(grid(X, y, rng.choice([4, 25]), 10 ** rng.uniform(0.5, 2.5)))
    if rng.random() < 0.4:
        options["penalty_factor"] = rng.uniform(0.3, 3, width)
        if n_classes == 2:
            X[:, 0], options["penalty_factor"][0] = rng.normal(size=n_rows), 0
    if rng.random() < 0.3:
        options["bounds"] = rng.choice([-np.inf, 0, 0.1], width), rng.choice([np.inf, 0.2], width)
    rows = {"sample_weight": rng.uniform(0.1, 2, n_rows) if rng.random() < 0.5 else np.ones(n_rows)}
    if n_classes == 2 and rng.random() < 0.5:
        rows["offset"] = rng.normal(size=n_rows)
    held = sparse.csr_array(X) if rng.random() < 0.4 else X
    found, solutions = solved(held, y, Cs, **options, **rows)
    assert len(solutions) > len(Cs) / 2

    def value(C, coef, intercept):
        z = X @ coef.T + intercept
        z = np.c_[0 * z, z[:, 0] + rows.get("offset", 0)] if n_classes == 2 else z
        share, losses = options["l1_ratio"], logsumexp(z, axis=1) - z[range(n_rows), y]
        sizes = share * abs(coef) + (1 - share) / 2 * coef**2
        return rows["sample_weight"] @ losses + np.sum(options.get("penalty_factor", 1) * sizes) / C

    for C, *model in list(zip(Cs, found.coefs, found.intercepts, strict=True))[:3]:
        exact = LogisticRegression(C=C, tol=1e-6, **options).fit(X, y, **rows)
        assert value(C, *model) <= value(C, exact.coef_, exact.intercept_) * (1 + 1e-6)


def test_a_table_with_a_weightless_class_has_its_models_in_place(alone):
    X, y = make_classes(400, 3, 4)
    table = pd.DataFrame(X).add_prefix("x").assign(side=np.where(X[:, 0] > 0.3, "left", "right"))
    found = logistic_path(table, y, [3, 0.3, 1], l1_ratio=0.5, sample_weight=y != 1, tol=1e-7)
    assert not alone
    for C, coef, intercept in zip(*found[:3], strict=True):
        exact = LogisticRegression(C=C, l1_ratio=0.5, tol=1e-7).fit(table, y, y != 1)
        assert_allclose(np.c_[coef, intercept], np.c_[exact.coef_, exact.intercept_], atol=1e-5)


@pytest.mark.parametrize("data", [lambda: correlated(6000, 400), lambda: documents(9000, 3000)])
def test_threads_change_no_bit(kernels, data):
    X, y = data()
    Cs = grid(X, y, 12, 8)
    assert_array_equal(*(logistic_path(X, y, Cs, l1_ratio=1, n_jobs=n).coefs for n in (1, 3)))


@pytest.fixture
def large(monkeypatch):
    """Let small data count as too large for one fit's copy."""
    monkeypatch.setattr(plan, "COMPILED_BYTES", (0, 2**30))


def test_large_data_is_copied_only_for_a_fine_grid_in_memory(large, alone, tmp_path):
    X, y = correlated(300, 40)
    expected = logistic_path(X, y, Cs := grid(X, y, 12), l1_ratio=1).coefs
    assert not alone
    assert_allclose(logistic_path(X, y, Cs[::4], l1_ratio=1).coefs, expected[::4], atol=0.02)
    assert len(alone) == 3
    np.save(tmp_path / "X.npy", X)
    logistic_path(np.load(tmp_path / "X.npy", "r"), y, Cs, l1_ratio=1)
    assert len(alone) == 3 + 12


def test_the_kernel_goes_on_after_a_fit_that_it_left(large, alone):
    X, y = correlated(300, 40)
    Cs = grid(X, y, 20, 200)[[0, 1, 2, 3, 12, 13, 14, 15]]
    found = logistic_path(X, y, Cs, l1_ratio=1)
    assert [call[1].C for call in alone] == [Cs[4]]
    assert max(excess(found, index, X, y) for index in range(8)) <= 1e-6


def test_max_iter_and_values_that_are_not_finite_are_reported():
    X, y = correlated(300, 40)
    Cs = 30 * grid(X, y)
    with pytest.warns(ConvergenceWarning, match="after 1 iterations"):
        logistic_path(X, y, Cs, l1_ratio=1, max_iter=1)
    X[7, 7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        logistic_path(X, y, Cs, l1_ratio=1)


def test_folds_follow_the_paths_of_their_own_rows(alone):
    X, y = correlated(300, 40)
    Cs, train = grid(X, y), np.arange(200)
    search = LogisticRegressionCV(Cs=Cs, l1_ratios=[1], cv=[(train, np.arange(200, 300))] * 2)
    found = search.set_params(use_legacy_attributes=False).fit(X, y).coefs_paths_[1, 0]
    assert len(alone) == 1  # the refit
    assert_allclose(found[..., :-1], logistic_path(X[train], y[train], Cs, l1_ratio=1).coefs)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_a_c_whose_inverse_cannot_be_squared_leaves_no_coefficient(l1_ratio):
    X, y = correlated(300, 40)
    coefs = logistic_path(X, y, [1e-160, 1e-99, 1], l1_ratio=l1_ratio).coefs
    assert_array_equal(coefs.any(axis=(1, 2)), [False, False, True])
