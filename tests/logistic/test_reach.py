"""The search for C beyond the usual grid."""

import numpy as np
import pandas as pd
import pytest
from internals import count_calls
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

from fastperc import LogisticRegression, LogisticRegressionCV, logistic_cv
from fastperc._fit.problem import LogisticProblem

rng = np.random.default_rng(0)
Z, NOISE = rng.normal(size=(1500, 80)), rng.logistic(size=1500)
y = 2 * Z[:, 0] > NOISE
USUAL = np.logspace(-4, 4, 10)


def tuned(**options):
    return LogisticRegressionCV(**{"cv": 3, "use_legacy_attributes": False} | options)


def as_table(X):
    return pd.DataFrame(X).rename(columns=str).assign(shop=np.resize(list("abcdefg"), len(X)))


def on_dask(X):
    return pytest.importorskip("dask.array").from_array(X, (250, -1))


def on_a_device(X):
    xp = pytest.importorskip("array_api_strict")
    return xp.asarray(X, device=xp.Device("device1"))


@pytest.mark.parametrize("unit", [3e-3, 3e-4, 1e-6, 1e-20])
@pytest.mark.parametrize("l1_ratios", [None, [1], [0.5, 1]], ids=str)
def test_a_strong_predictor_in_tiny_units_is_found(unit, l1_ratios):
    model = tuned(l1_ratios=l1_ratios).fit(Z[:500, :2] * [unit, 1], y[:500])
    assert model.coef_[0, 0] * unit == pytest.approx(2, abs=0.45)


@pytest.mark.parametrize("unit", [1e-2, 2e-3, 3e-4, 1e-5])
def test_it_is_found_beside_columns_that_overfit(unit):
    """The score first falls as C grows, so the usual grid's best is not at its end."""
    model = tuned().fit(Z[:300, :25] * [unit, *[1] * 24], y[:300])
    assert model.coef_[0, 0] * unit > 1


@pytest.mark.parametrize("form", [sparse.csr_array, as_table, np.float32, on_dask, on_a_device])
def test_every_kind_of_x_is_searched(form):
    model = tuned(Cs=3, cv=2).fit(form(Z[:500, :2] * [1e-4, 1]), y[:500])
    assert model.coef_[0, 0] * 1e-4 == pytest.approx(2, abs=0.45)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, as_table, on_dask, on_a_device])
@pytest.mark.parametrize(("unit", "sentinel", "share"), [(1e-5, -1, 0.01), (1e-7, -999, 0.6)])
def test_a_sentinel_does_not_hide_a_tiny_unit(form, unit, sentinel, share):
    is_lost = np.random.default_rng(1).random(500) < share
    X = np.c_[np.where(is_lost, sentinel, unit * Z[:500, 0]), Z[:500, 1]]
    model = tuned(Cs=3, cv=2).fit(form(X), y[:500] & ~is_lost)
    assert model.coef_[0, 0] * unit == pytest.approx(2, abs=0.45)


@pytest.mark.parametrize("options", [{"refit": False}, {"alphas": 5}, {"scoring": "roc_auc"}])
@pytest.mark.parametrize("target", ["classes", "labels"])
def test_every_option_is_searched(options, target):
    scores = 2 * Z[:500, 0] - NOISE[:500]
    labels = scores[:, None] > [-1, 1] if target == "labels" else y[:500]
    model = tuned(**options).fit(X := Z[:500, :2] * [1e-7, 1], labels)
    assert np.corrcoef(X @ model.coef_[0], Z[:500, 0])[0, 1] > 0.9


@pytest.mark.parametrize(("unit", "l1_ratios"), [(1e3, None), (1e7, None), (1e7, [1])], ids=str)
def test_columns_in_huge_units_are_penalised_as_well_as_scaled_ones(unit, l1_ratios):
    def held_out_loss(X):
        model = tuned(l1_ratios=l1_ratios).fit(X[:100], y[:100])
        return log_loss(y[100:], model.predict_proba(X[100:]))

    assert held_out_loss(unit * Z) < 1.15 * held_out_loss(Z)


@pytest.mark.parametrize("count", [1, 4, 10])
def test_the_attributes_hold_a_grid_of_the_same_length_around_the_better_c(count):
    X, labels = Z[:200, :30] * 1e-6, y[:200]
    model = tuned(Cs=count, tol=1e-7).fit(X, labels)
    assert_allclose(model.Cs_ / model.Cs_[0], np.logspace(0, 8, count))
    assert model.Cs_[count // 2] == model.C_
    singles = [LogisticRegression(C=C, tol=1e-7) for C in model.Cs_]
    right = [cross_val_score(each, X, labels, cv=3, scoring="neg_log_loss") for each in singles]
    assert_allclose(model.scores_[:, 0].T, right, rtol=1e-4)
    assert model.coefs_paths_.shape == (3, 1, count, 1, 31)


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_the_usual_grid_stays_if_nothing_beyond_it_is_better(scoring):
    X = Z[:300, :12] * [1, 1e-6, 1e5, *[1] * 9]
    model, listed = (tuned(Cs=Cs, scoring=scoring).fit(X, y[:300]) for Cs in (10, USUAL))
    for name in "Cs_", "scores_", "coefs_paths_", "coef_":
        assert_array_equal(getattr(model, name), getattr(listed, name))


def test_a_list_is_used_as_it_is():
    for options in {"Cs": USUAL}, {"alphas": 1 / USUAL}:
        assert_allclose(tuned(**options).fit(Z[:300, :2] * [1e-6, 1], y[:300]).Cs_, USUAL)


FEW, IS_RARE = Z[:300, :3], np.arange(300) == 7
SKEWED = np.exp(6 * FEW)
SCALED = {
    "skewed, standardised": ((SKEWED - SKEWED.mean(axis=0)) / SKEWED.std(axis=0, ddof=1), {}),
    "skewed, from 0 to 1": ((SKEWED - SKEWED.min(axis=0)) / np.ptp(SKEWED, axis=0), {}),
    "standardised": (FEW, {}),
    "from 0 to 1": ((FEW - FEW.min(axis=0)) / np.ptp(FEW, axis=0), {}),
    "far from zero": (FEW + 1e6, {}),
    "constant": (np.c_[FEW, np.full(300, 1e-5), np.resize([0.3, 0.1 + 0.2], 300)], {}),
    "rare level": (as_table(FEW).assign(kind=np.where(IS_RARE, "rare", "usual")), {}),
    "sparse": (sparse.csr_array(np.c_[FEW, IS_RARE, 0 * IS_RARE]), {}),
    "unpenalised": (FEW * [1, 1e-6, 1e6], {"penalty_factor": [1, 0, 0]}),
}


@pytest.mark.parametrize("name", SCALED)
@pytest.mark.parametrize("labels", [FEW[:, 0] > 0, NOISE[:300] > 0], ids=["separable", "noise"])
def test_scaled_data_takes_no_more_fits(monkeypatch, name, labels):
    X, options = SCALED[name]
    paths = count_calls(monkeypatch, logistic_cv, "follow_path")
    refits = count_calls(monkeypatch, LogisticProblem, "solve")
    assert_array_equal(tuned(**options).fit(X, labels).Cs_, USUAL)
    assert sum(len(Cs) for _, _, Cs, *_ in paths) == 3 * 10
    assert len(refits) == 1


@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy"])
def test_a_tiny_column_costs_no_fits_where_the_others_separate_the_rows(monkeypatch, scoring):
    X = np.random.default_rng(0).normal(size=(60, 200)) * [1e-30, *[1] * 199]
    paths = count_calls(monkeypatch, logistic_cv, "follow_path")
    refits = count_calls(monkeypatch, LogisticProblem, "solve")
    assert_array_equal(tuned(scoring=scoring).fit(X, X[:, 1:9].sum(axis=1) > 0).Cs_, USUAL)
    assert sum(len(Cs) for _, _, Cs, *_ in paths) == 3 * 10
    assert len(refits) == 1
