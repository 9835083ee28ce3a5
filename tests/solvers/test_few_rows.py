"""Wide rows through their Gram matrix, against a QR factor in NumPy."""

import numpy as np
import pandas as pd
import pytest
from internals import count_calls, make_objective
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, make_classes, newton, objective, weights_of

from fastperc import LogisticRegression, LogisticRegressionCV
from fastperc._solvers import minimise
from fastperc._sums.gram_basis import GramBasis


@pytest.fixture
def factors(monkeypatch):
    return count_calls(monkeypatch, GramBasis, "__init__")


def excess(model, X, y, weights=None, C=1):
    turned = np.linalg.qr(X.T)[1].T
    lowest = objective(newton(turned, y, C, weights, model.fit_intercept), turned, y, C, weights)
    return 1 - lowest / objective(weights_of(model), X, y, C, weights)


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize(("n_classes", "fit_intercept"), [(2, True), (2, False), (3, True)])
def test_the_bound_holds_on_x_itself(kernels, factors, layout, n_classes, fit_intercept):
    X, y = make_classes(60, 1500, n_classes)
    X[7], X[8], X[9] = X[6], X[5] + X[4], 0
    weights = np.arange(60) % 4 / 2
    model = LogisticRegression(C=0.1, fit_intercept=fit_intercept)
    model.fit(LAYOUTS[layout](X), y, weights)
    assert excess(model, X, y, weights, 0.1) - 1e-13 <= model.optimality_bound_ <= 1e-6
    assert len(factors) == 1


@pytest.mark.parametrize("unit", [1e4, 1e7, 1e10])
@pytest.mark.parametrize("max_iter", [3, 1000])
@pytest.mark.filterwarnings("ignore:Logistic regression failed to converge after 3 ")
def test_columns_that_the_product_loses_are_not_left_out(factors, unit, max_iter):
    X, y = make_classes(60, 1500)
    X[:, 0] *= unit
    model = LogisticRegression(max_iter=max_iter).fit(X, y)
    assert excess(model, X, y) - 1e-13 <= model.optimality_bound_
    assert model.n_iter_[0] <= max_iter
    assert max_iter == 3 or model.optimality_bound_ <= 1e-6
    assert factors


def test_factors_bounds_and_levels_take_the_same_method(factors):
    X, y = make_classes(60, 1500)
    frame = pd.DataFrame(X).add_prefix("x").assign(site=np.array(list("abc"))[np.arange(60) % 3])
    options = {"penalty_factor": {"x0": 0, "x1": 9, "site": 0.5}, "bounds": {"x2": (0.01, 1)}}
    model = LogisticRegression(C=0.01, **options).fit(frame, y)
    assert len(factors) == 1
    design, coef = pd.get_dummies(frame).to_numpy(float), model.coef_[0]
    residuals = model.predict_proba(frame)[:, 1] - y
    slopes = residuals @ design + 100 * np.r_[0, 9, np.ones(1498), [0.5] * 3] * coef
    assert_allclose(np.delete(slopes, 2), 0, atol=1e-4)
    assert coef[2] == 0.01
    assert slopes[2] > 0


def test_one_factor_serves_every_fold_and_threads_change_no_bit(factors):
    X, y = make_classes(90, 3000)
    alone = LogisticRegressionCV(Cs=4, n_jobs=1, use_legacy_attributes=False).fit(X, y)
    assert len(factors) == 1
    shared = LogisticRegressionCV(Cs=4, n_jobs=3, use_legacy_attributes=False).fit(X, y)
    assert_array_equal(shared.coefs_paths_, alone.coefs_paths_)
    assert excess(alone, X, y, C=alone.C_) <= 1e-6


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_what_is_out_of_range_is_refused(bad):
    X, y = make_classes(60, 1500)
    X[5, 5] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity|overflow"):
        LogisticRegression().fit(X, y)


def test_the_end_of_a_stage_does_not_loosen_the_goal(monkeypatch):
    X, y = make_classes(19, 243, 3)
    X *= 1e3  # so the optimum is far below any floor
    monkeypatch.setattr(minimise, "stages", lambda whole: [(whole, 1)] * 99 + [(whole, np.inf)])
    model = LogisticRegression(C=1e9).fit(X, y)
    assert excess(model, X, y, C=1e9) <= 1e-6


@pytest.mark.parametrize("unit", [1, 1e3, 1e6])
def test_a_basis_bounds_what_its_way_back_adds(unit):
    X, y = make_classes(60, 1500, 3)
    X[:, :3] *= unit
    X[7] = X[6]
    with np.errstate(all="ignore"):
        reduced = make_objective(X, y).in_row_span()
    parameters = minimise.minimise(reduced, None, 1e-8, 100).parameters
    whole, lower = reduced.expand(parameters), reduced.source.array()
    move, squares = reduced.errors(parameters)
    assert abs(X @ whole[:-1] - lower @ parameters[:-1]).max() <= move < 1e-6 * unit**2
    assert np.sum(whole[:-1] ** 2) - np.sum(parameters[:-1] ** 2) <= squares
