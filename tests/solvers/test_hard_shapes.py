"""The solver's ways with wide, weakly penalised data, and with tall data that has rare columns."""

import warnings

import numpy as np
import pytest
from internals import count_calls, make_objective
from numpy.testing import assert_allclose
from reference import (
    LAYOUTS,
    csr,
    documents,
    loss_and_gradient,
    make_classes,
    objective,
    relative_gap,
    scikit_learn_gap,
    weights_of,
)
from scipy import sparse
from scipy.special import expit
from sklearn.preprocessing import OneHotEncoder

from fastperc import LogisticRegression
from fastperc._solvers.preconditioners.levels import BlockAndDiagonal


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.usefixtures("general")
def test_contradictory_rows_under_a_weak_penalty(fit_intercept):
    X, y = documents()
    model = LogisticRegression(C=1e4, fit_intercept=fit_intercept).fit(X, y)
    loss, gradient, pull = loss_and_gradient(X, y, model.coef_, model.intercept_)
    # The ridge makes the objective strongly convex, so the gradient bounds the gap.
    assert 1e4 * np.sum((gradient + model.coef_ / 1e4) ** 2) / 2 < 1e-6 * loss
    assert abs(pull[0]) < 1e-3 or not fit_intercept


def test_a_few_wide_sparse_rows_in_any_units():
    X, y = documents(700, 13_000, 30)
    X.data *= (10 ** np.random.default_rng(0).uniform(-2, 4, 13_000))[X.indices]
    model = LogisticRegression().fit(X, y)
    loss, gradient, _ = loss_and_gradient(X, y, model.coef_, model.intercept_)
    # The fall that Newton's method promises, in the span of the rows.
    p, slopes = expit(model.decision_function(X)), (gradient + model.coef_)[0]
    roots = np.sqrt(p * (1 - p))
    pulls, kernel = roots * (X @ slopes), np.outer(roots, roots) * (X @ X.T).toarray()
    hidden = pulls @ np.linalg.solve(np.eye(700) + kernel, pulls)
    assert (slopes @ slopes - hidden) / 2 < 1e-6 * (loss + np.sum(model.coef_**2) / 2)


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_thinned_sample_keeps_rare_columns_and_the_total_weight(layout, weighted):
    X, y = make_classes(50_000, 6)
    X[:, 0] = 100.0 * (np.arange(50_000) % 5000 == 7)
    weights = 1.0 + y if weighted else None
    source = make_objective(LAYOUTS[layout](X), y, weights).source
    thinned = source.thinned(20, 2e-4)
    assert thinned.costs.n_rows == pytest.approx(2500, rel=0.1)
    assert (
        np.count_nonzero(thinned.shard.matrix.dense_rows(np.arange(thinned.costs.n_rows))[:, 0])
        >= 7
    )
    assert_allclose(thinned.weighing.totals, source.weighing.totals, rtol=0.1)


def test_tall_data_with_rare_standardised_columns_needs_few_passes():
    X, y = make_classes(120_000, 20)
    rare = np.random.default_rng(0).random((120_000, 5)) < 2e-4
    X[:, :5] = (rare - rare.mean(axis=0)) / rare.std(axis=0)
    model = LogisticRegression().fit(X, y)
    assert relative_gap(model, X, y) < 1e-7
    assert model.n_iter_[0] <= 5


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_nan_in_a_weightless_row_is_still_refused(store):
    X, y = make_classes()
    X[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        LogisticRegression().fit(store(X), y, np.arange(200) < 199)


@pytest.mark.parametrize("wild", [1e8, 1e14])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("shape", ["dense", "sparse", "wide dense", "wide sparse"])
def test_a_wild_value_in_a_rare_column_does_not_end_the_fit(shape, l1_ratio, wild):
    X, y = make_classes(100, 6000) if shape == "wide dense" else make_classes(1000, 10)
    X[:, 0] = 3 * (np.random.default_rng(0).random(len(y)) < 0.002 + 30 * y / len(y))
    if shape == "wide sparse":
        X = np.pad(X, ((0, 0), (0, 6000)))
    store = csr if "sparse" in shape else np.asarray
    tame = LogisticRegression(l1_ratio=l1_ratio).fit(store(X), y)
    assert tame.coef_[0, 0] > 0
    X[np.flatnonzero(y)[3], 0] = wild  # on the right side, so the tame model only gains
    model = LogisticRegression(l1_ratio=l1_ratio).fit(store(X), y)
    ours, bound = (objective(weights_of(each), X, y, l1_ratio=l1_ratio) for each in (model, tame))
    assert ours < bound * (1 + 1e-7)


@pytest.mark.usefixtures("general")
def test_a_wide_l1_fit_recovers_from_a_column_with_no_curvature():
    X, y = documents(20_000, 12_000)
    model = LogisticRegression(l1_ratio=1, C=3, warm_start=True).fit(X, y)
    optimum = objective(weights_of(model), X, y, C=3, l1_ratio=1)
    rarest = np.flatnonzero(np.bincount(X.indices) == 3)[0]
    model.coef_[0, rarest] = 3000.0 * (1 - 2 * y[X[:, [rarest]].nonzero()[0][0]])
    model.fit(X, y)
    assert objective(weights_of(model), X, y, C=3, l1_ratio=1) < optimum * (1 + 1e-7)


@pytest.mark.parametrize(
    ("shape", "entries"),
    [((3000, 13000, 1), [23495, 12980, 3188]), ((1500, 14000, 30), [8872, 1217, 10296])],
)
def test_wild_values_among_rare_words_under_a_weak_penalty(shape, entries):
    X, y = documents(*shape)
    X.data[entries] = 1e7
    model = LogisticRegression(C=1e4, warm_start=True).fit(X, y)
    found = objective(weights_of(model), X, y, C=1e4)
    with warnings.catch_warnings(action="ignore"):  # any lower point is proof enough
        model.set_params(tol=1e-7, max_iter=250).fit(X, y)
    assert found < objective(weights_of(model), X, y, C=1e4) * (1 + 1e-7)


def test_a_wide_fortran_ordered_x_is_fitted():
    X, y = make_classes(600, 3000)
    ours, expected = (LogisticRegression().fit(rows, y) for rows in (np.asfortranarray(X), X))
    assert_allclose(weights_of(ours), weights_of(expected), atol=1e-3)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.usefixtures("general")
def test_tall_levels_beside_an_amount(monkeypatch, fit_intercept):
    rng = np.random.default_rng(0)
    day, hour, plane = (rng.integers(count, size=40_000) for count in (360, 24, 1500))
    levels = OneHotEncoder().fit_transform(np.column_stack([day, day // 30, day % 7, hour, plane]))
    X = sparse.hstack([levels, rng.normal(1000, 300, (40_000, 1))], "csr")
    y = (levels @ rng.normal(0, 0.5, levels.shape[1]) > rng.logistic(size=40_000)).astype(int)
    builds = count_calls(monkeypatch, BlockAndDiagonal, "__init__")
    model = LogisticRegression(fit_intercept=fit_intercept).fit(X, y)
    assert builds
    assert scikit_learn_gap(model, X, y) <= model.optimality_bound_ + 1e-12 < 1.1e-6
