"""Firth's estimates, against published output and the objective written out."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from internals import count_calls
from numpy.testing import assert_allclose
from reference import clinics, make_classes, weights_of
from scipy import sparse
from scipy.linalg import qr
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import chi2
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, fit_many
from fastperc._fit.firth import Firth

FIRTH = LogisticRegression(C=np.inf, firth=True)


def lowest(A, y, weights=1, offset=0):
    def value(coef):
        p = expit(z := A @ coef + offset)
        loss = np.sum(weights * (np.logaddexp(0, z) - y * z))
        return loss - np.linalg.slogdet(A.T * (weights * p * (1 - p)) @ A)[1] / 2

    return minimize(value, np.zeros(A.shape[1]), jac="3-point", tol=1e-8).x


def test_the_endometrial_table():
    """Coefficients and errors are brglm2's; intervals and p-values are logistf's."""
    X = pd.read_csv(Path(__file__).with_name("endometrial.csv"), comment="#")
    y = X.pop("HG")
    with pytest.warns(ConvergenceWarning, match="NV.*firth=True"):
        LogisticRegression(C=np.inf).fit(X, y)
    summary = (model := clone(FIRTH).fit(X, y)).summary(X, y, tests="likelihood_ratio")
    assert model.optimality_bound_ == np.inf
    assert_allclose(summary.coef, [3.77456, 2.92927, -0.03475, -2.60416], atol=1e-5)
    assert_allclose(summary.std_error, [1.48869, 1.55076, 0.03958, 0.77602], atol=1e-5)
    assert_allclose(summary.ci_lower, [1.0825, 0.6097, -0.1245, -4.3652], atol=1e-4)
    assert_allclose(summary.ci_upper, [7.2093, 7.8546, 0.0405, -1.2327], atol=1e-4)
    assert_allclose(summary.p_value, [0.00419, 0.00912, 0.3875, 2.51e-5], rtol=3e-3)
    assert summary.tests["NV"].p_value == pytest.approx(summary.p_value[1])


@pytest.mark.parametrize("seed", range(12))
def test_random_small_tables(seed):
    rng = np.random.default_rng(seed)
    X, y = make_classes(n := int(rng.integers(8, 60)), int(rng.integers(1, 5)), seed=seed)
    y = X[:, 0] > np.median(X[:, 0]) if seed % 2 else y
    weights, offset, fit_intercept = rng.integers(1, 4, n), rng.normal(size=n) / 2, seed % 3 > 0
    best = lowest(np.c_[X, np.ones((n, int(fit_intercept)))], y, weights, offset)
    units = 10.0 ** rng.integers(-6, 6, X.shape[1])
    model = clone(FIRTH).set_params(fit_intercept=fit_intercept)
    model.fit([np.asarray, sparse.csr_array][seed % 4 // 2](X * units), y, weights, offset=offset)
    assert_allclose((weights_of(model)[0] * np.append(units, 1))[: len(best)], best, atol=2e-5)


def test_levels_trials_and_collinear_columns():
    X, y = clinics(n_rows=60)
    y, trials = np.where(X.site == "east", 0, 2 * y), np.full(60, 3)
    A = np.c_[pd.get_dummies(X, drop_first=True, dtype=float), np.ones(60)]
    model = clone(FIRTH).fit(X := X.assign(twice=2 * X.dose), y, trials=trials)
    assert_allclose(model.decision_function(X), A @ lowest(A, y / 3, trials), atol=1e-5)
    summary = model.summary(X, y, trials=trials)
    assert np.isfinite(summary.ci_upper).tolist() == [True, False, False, True, True, True, False]
    assert summary.tests["site"].degrees_of_freedom == 3
    assert summary.tests["site"].p_value < 1e-4


def test_a_scan_of_rare_variants():
    X, y = make_classes(150, 2)
    variants = (np.arange(150)[:, None] < [6, 10, 14]) & (y[:, None] == [0, 1, 1])
    fits = fit_many(FIRTH, X, y, scan=variants)
    assert fits.converged.all()
    for index, column in enumerate(variants.T):
        best = lowest(A := np.c_[X, column, np.ones(150)], y)
        assert_allclose(weights_of(fits[index])[0], best, atol=1e-5)
        covariance = np.linalg.inv(A.T * (expit(A @ best) * expit(-A @ best)) @ A)
        assert_allclose(fits.std_error[index, 0], covariance.diagonal()[:3] ** 0.5, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "n_classes", "message"),
    [({"C": 1}, 2, "C=np.inf"), ({"bounds": (0, None)}, 2, "no bounds"), ({}, 3, "two classes")],
)
def test_refusals(options, n_classes, message):
    with pytest.raises(ValueError, match=message):
        clone(FIRTH).set_params(**options).fit(*make_classes(n_classes=n_classes))


@pytest.mark.parametrize("wild", [99, 9999, 2**31 - 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_wild_value_does_not_hold_a_slope_at_zero(wild, seed):
    """Where its row is right and has no curvature, the optimum is that of the other rows."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 6, (200, 2))
    y = X[:, 0] - 3 + (X[:, 1] - 3) * (seed == 1) > rng.logistic(size=200)
    X[0, 0], X[1, 1], y[:2] = wild, wild if seed == 1 else 3, True
    tame = X.max(axis=1) < 10
    best = lowest(np.c_[X, np.ones(200)][tame], y[tame])
    assert_allclose(weights_of(clone(FIRTH).fit(X, y))[0], best, atol=1e-4)


def objective(A, y, coef):
    rows = A * np.sqrt(expit(z := A @ coef) * expit(-z))[:, None]
    triangle = qr(rows[np.argsort(-abs(rows).max(axis=1))], mode="r", pivoting=True)[0]
    return np.logaddexp(0, np.where(y, -z, z)).sum() - np.log(abs(triangle.diagonal())).sum()


def searched(A, y, term=None, value=0):
    """Nelder-Mead, with each slope near zero in its wildest value's units, or of either sign."""
    free, found = [each for each in range(A.shape[1]) if each != term], []
    for start in product(*[[0, 1, -1] if each else [0] for each in free]):
        units = np.where(start, 0.5, 1 / abs(A[:, free]).max(axis=0))

        def at(own, units=units):
            coef = np.full(A.shape[1], float(value))
            coef[free] = own * units
            return objective(A, y, coef)

        simplex = start + np.eye(len(free) + 1, len(free)) / 2
        options = {"initial_simplex": simplex, "xatol": 1e-2, "fatol": 1e-4}
        found.append(minimize(at, start, method="Nelder-Mead", options=options).fun)
    return min(found)


def with_sentinels(seed, sentinel):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 2)) @ [[1, 0.5], [0, 1]]
    y = rng.logistic(size=100) < X @ [2, -0.7] - 1
    X[0, 0] = X[1, 1] = sentinel
    return X, np.c_[np.ones(100), X], y


@pytest.mark.parametrize("sentinel", [-999, 999999, 999999999])
@pytest.mark.parametrize("seed", range(4))
def test_every_fit_beside_two_sentinels_is_the_lowest(monkeypatch, seed, sentinel):
    X, A, y = with_sentinels(seed, sentinel)
    passes = count_calls(monkeypatch, Firth, "evaluate")
    summary = clone(FIRTH).fit(X, y).summary(X, y, tests="likelihood_ratio")
    assert len(passes) < 3000
    best = objective(A, y, summary.coef)
    assert best == pytest.approx(searched(A, y), abs=1e-3)
    for term in 1, 2:
        p_value = chi2.sf(2 * (searched(A, y, term) - best), 1)
        assert summary.p_value[term] == pytest.approx(p_value, rel=0.02, abs=0)
        for end in summary.ci_lower[term], summary.ci_upper[term]:
            assert 2 * (searched(A, y, term, end) - best) == pytest.approx(3.841, abs=0.01)
    assert_allclose([each.p_value for each in summary.tests.values()], summary.p_value[1:])
    scan = fit_many(FIRTH, X[:, :1], y, scan=X[:, 1:])
    assert scan.p_value[0, 0, -1] == pytest.approx(summary.p_value[2], rel=1e-4, abs=0)


@pytest.mark.parametrize("sentinel", [999999, 999999999, 1e12])
@pytest.mark.parametrize("seed", range(3))
def test_sentinels_may_share_a_row(monkeypatch, seed, sentinel):
    X, _, y = with_sentinels(seed, sentinel)
    X[1, 1], X[0, 1] = 0, sentinel
    passes = count_calls(monkeypatch, Firth, "evaluate")
    summary = clone(FIRTH).fit(X, y).summary(X, y)
    assert len(passes) < 5000
    A = np.c_[np.ones(100), X[:, 0], X[:, 1] - X[:, 0]]  # the same model, with one wild column
    coef = [summary.coef[0], summary.coef[1] + summary.coef[2], summary.coef[2]]
    assert objective(A, y, coef) == pytest.approx(searched(A, y), abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_a_weak_covariate_with_a_sentinel_has_its_best_slope_without_the_candidate(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 2))
    y = rng.logistic(size=300) < X @ [0.3, 1] - 1
    X[0, 0], y[0] = -250, False
    A = np.c_[np.ones(300), X]
    scan = fit_many(FIRTH, X[:, :1], y, scan=X[:, 1:])
    right = chi2.sf(2 * (searched(A, y, 2) - searched(A, y)), 1)
    assert scan.p_value[0, 0, -1] == pytest.approx(right, rel=0.01, abs=0)


@pytest.mark.parametrize("seed", range(3))
def test_more_kinds_of_wild_row_than_can_move_apart(monkeypatch, seed):
    X, _, y = with_sentinels(seed, 0)
    X[:2, 0], X[2:4, 1], y[:4] = 1e12, -999, [False, True, True, True]
    X[1, 1] = 20
    passes = count_calls(monkeypatch, Firth, "evaluate")
    assert np.isfinite(clone(FIRTH).fit(X, y).summary(X, y).ci_upper).all()
    assert len(passes) < 5000


def test_ordinary_rows_take_no_further_starts(monkeypatch):
    X, y = make_classes(200, 3)
    descents = count_calls(monkeypatch, Firth, "descend")
    fit_many(FIRTH, X[:, :2], y, scan=X[:, 2:])
    assert len(descents) <= 4  # two for the fit, one to confirm it, and one without the candidate
