"""The solver's ways with wide, weakly penalised data, and with tall data that has rare columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import LAYOUTS, documents, loss_and_gradient, make_classes, relative_gap
from scipy import sparse
from scipy.special import expit

from fastperc import LogisticRegression
from fastperc._logistic_base import read_rows
from fastperc._objective import Objective
from fastperc._parallel import Workers
from fastperc._solvers import spiked
from fastperc._solvers.preconditioners import CentredDiagonal


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_spiked_diagonal_inverts_the_matrix_that_it_stands_for(fit_intercept):
    X, y = make_classes(200, 30, density=0.2)
    rng = np.random.default_rng(0)
    weights, parameters = rng.random(200), rng.normal(size=(31, 1))
    objective = Objective(
        read_rows(LAYOUTS["csr32"](X), y, weights, Workers(1))[0], 0.1, fit_intercept
    )
    preconditioner = spiked.SpikedDiagonal(objective, objective.evaluate(parameters), 10)

    design = np.column_stack([X, np.ones(200)])
    p = expit(design @ parameters[:, 0])
    curvatures = weights * p * (1 - p)
    top = np.argsort(curvatures)[-10:]
    free = slice(30 + fit_intercept)
    units = np.eye(31)[free, :, None]
    diagonal = np.hstack([CentredDiagonal.solve(preconditioner, unit) for unit in units])[free]
    matrix = np.linalg.inv(diagonal) + (design[top].T * curvatures[top] @ design[top])[free, free]
    inverse = np.hstack([preconditioner.solve(unit) for unit in units])[free]
    assert_allclose(inverse @ matrix, np.eye(len(matrix)), atol=1e-6)
    assert_allclose(preconditioner.totals, curvatures.sum() - curvatures[top].sum(), rtol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_contradictory_rows_under_a_weak_penalty(monkeypatch, fit_intercept):
    X, y = documents()
    model = LogisticRegression(C=1e4, fit_intercept=fit_intercept).fit(X, y)
    loss, gradient, pull = loss_and_gradient(X, y, model.coef_, model.intercept_)
    # The ridge makes the objective strongly convex, so the gradient bounds the gap.
    assert 1e4 * np.sum((gradient + model.coef_ / 1e4) ** 2) / 2 < 1e-6 * loss
    assert abs(pull[0]) < 1e-3 or not fit_intercept
    monkeypatch.setattr(spiked, "FLAT_CURVATURE", 0)
    plain = LogisticRegression(C=1e4, fit_intercept=fit_intercept).fit(X, y)
    assert model.n_iter_[0] < plain.n_iter_[0] / 2


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_thinned_sample_keeps_rare_columns_and_the_total_weight(layout, weighted):
    X, y = make_classes(50_000, 6)
    X[:, 0] = 100.0 * (np.arange(50_000) % 5000 == 7)
    weights = 1.0 + y if weighted else None
    shard = read_rows(LAYOUTS[layout](X), y, weights, Workers(1))[0]
    thinned = shard.thinned(20, 1.0)
    assert thinned.n_rows == pytest.approx(2500, rel=0.1)
    assert np.count_nonzero(thinned.spaced_rows(thinned.n_rows)[:, 0]) >= 7
    assert_allclose(thinned.class_totals, shard.class_totals, rtol=0.1)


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
