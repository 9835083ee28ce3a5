"""`optimality_bound_` is never below the truth, and a fit without a warning is proven."""

import warnings

import numpy as np
import pytest
import reference
from internals import count_passes, make_objective
from numpy.testing import assert_allclose
from reference import LAYOUTS, csr, make_classes, objective, relative_gap, weights_of
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, LogisticRegressionCV, ScaleWarning
from fastperc._solvers import proof
from fastperc._solvers.penalty import Penalty
from fastperc._solvers.preconditioners import factored


def excess(model, lowest, X, y, weights=None):
    """The share of the objective that lies above a value which is known to be reachable."""
    return 1 - lowest / objective(weights_of(model), X, y, model.C, weights, model.l1_ratio)


def test_the_gap_worked_by_hand():
    # coef 2, and the loss's slope -3: the ridge's own gradient is 2 * 0.5.
    coef, gradient = np.array([[2.0]]), np.array([[-2.0]])
    assert Penalty(0.5).table.duality_gap(coef, gradient, None, 0, 0.25, 9) == 0.25 + 4 / (2 * 0.5)
    # R(w) + R*(3) + w v = (1 + 2) + (3 - 1)**2 / (2 * 0.5) - 6
    assert Penalty(0.5, 1).table.duality_gap(coef, gradient, None, 0, 0.25, 9) == 0.25 + 1
    # The residuals must halve, which costs half the loss of 7, and then the L1 term is matched.
    gap = Penalty(0, 1).table.duality_gap(coef, gradient, None, 0, 0.25, 9)
    assert gap == pytest.approx(0.25 / 2 + 7 / 2, rel=4 * np.finfo(float).eps)
    assert Penalty(0.5).table.duality_gap(coef, gradient, None, 1e-9, 0.25, 9) == np.inf


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.usefixtures("each_solver")
def test_the_bound_holds_wherever_the_fit_stops(l1_ratio, n_classes, fit_intercept, layout):
    X, y = make_classes(6000, 6, n_classes, density=0.7)
    X, weights = (X + 2) * np.logspace(-1, 3, 6), np.random.default_rng(0).exponential(size=6000)
    options = {"C": 0.1, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    final = LogisticRegression(**options).fit(LAYOUTS[layout](X), y, weights)
    lowest = reference.lowest_near(final, X, y, weights)
    assert excess(final, lowest, X, y, weights) - 1e-14 <= final.optimality_bound_ <= 1e-6
    assert final.optimality_gap_ <= min(1e-8, final.optimality_bound_)
    for max_iter in range(min(4, final.n_iter_[0])):
        with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
            model = LogisticRegression(**options, max_iter=max_iter).fit(
                LAYOUTS[layout](X), y, weights
            )
        assert model.optimality_bound_ >= excess(model, lowest, X, y, weights) > 0


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("distance", [1e-1, 1e-2, 1e-4])
def test_a_correction_on_all_rows_is_tight_and_on_some_is_still_a_bound(n_classes, distance):
    X, y = make_classes(20_000, 5, n_classes)
    best = reference.newton(X, y)
    near = best + distance * np.random.default_rng(0).normal(size=best.shape) / 10
    near -= near.mean(axis=0) * (n_classes > 2)
    truth = len(y) * (objective(near, X, y) - objective(best, X, y))
    whole = make_objective(X, y)
    point = whole.evaluate(near.T.copy())
    entries = proof.Entries(whole, np.ones(point.parameters[:-1].shape, bool))
    for source, looseness in (whole.source, 2.2), (whole.subset(16), 60):
        curvature = source.evaluate(point.parameters)[2]
        solve = proof.Block(whole, curvature, entries).solve
        gap = proof.corrected_gap(point, curvature, solve, None, 1e-9, is_urgent=True)
        assert truth <= gap
        assert gap < looseness * truth or (distance == 0.1 and source is not whole.source)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6, 0])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_tol_sets_the_bound_on_data_too_large_for_spare_steps(tol, n_classes):
    X, y = make_classes(30_000, 40, n_classes)
    X = X.cumsum(axis=1) * np.logspace(-2, 3, 40)
    model = LogisticRegression(tol=tol).fit(X, y)
    assert relative_gap(model, X, y) - 1e-14 <= model.optimality_bound_ <= max(100 * tol**2, 1e-12)
    assert model.optimality_gap_ <= max(tol**2, 1e-16)


@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (3, 0), (2, 1), (3, 0.5)])
@pytest.mark.parametrize("seed", [1, 5, 8])
def test_a_signal_in_the_difference_of_two_times_among_many_levels(n_classes, l1_ratio, seed):
    rng = np.random.default_rng(seed)
    start, length = rng.uniform(0, 1e9, 1500), rng.exponential(100, 1500)
    y = rng.binomial(n_classes - 1, expit(length / 50 - 2))
    levels = np.eye(400)[rng.integers(400, size=1500)]
    X, plain = np.c_[start, start + length, levels], np.c_[length, levels]
    options = {"l1_ratio": l1_ratio, "C": 0.5}
    model, easy = (LogisticRegression(**options).fit(csr(rows), y) for rows in (X, plain))
    reachable = np.c_[-easy.coef_[:, :1], weights_of(easy)]  # the same scores, from X
    lowest = objective(reachable, X, y, **options)
    assert excess(model, lowest, X, y) < 1e-6
    assert model.optimality_bound_ <= 1e-6


@pytest.mark.parametrize("shape", [(40, 4000, 4), (25, 900, 2)])
@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
def test_far_fewer_rows_than_columns_take_few_passes_over_x(monkeypatch, shape, layout):
    X, y = make_classes(*shape)
    X = np.r_[X, X[:3]] * 10  # some rows depend on others
    y, weights = np.r_[y, y[:3]], 1.0 * (np.arange(len(X)) != 7)
    passes = count_passes(monkeypatch)
    model = LogisticRegression().fit(LAYOUTS[layout](X), y, weights)
    turned = np.linalg.qr(X.T)[1].T
    lowest = objective(reference.newton(turned, y, 1, weights), turned, y, 1, weights)
    assert excess(model, lowest, X, y, weights) - 1e-12 <= model.optimality_bound_ <= 1e-6
    assert len(passes) < 150


@pytest.mark.parametrize("C", [1e3, 1e6])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_weak_lasso_on_few_rows_keeps_few_columns(C, n_classes):
    X, y = np.random.default_rng(0).normal(size=(12, 3000)), np.arange(12) % n_classes
    model = LogisticRegression(C=C, l1_ratio=1).fit(X, y)
    assert np.count_nonzero(model.coef_) <= 12 * (n_classes - 1)
    lowest = reference.lowest_near(model, X, y)
    assert excess(model, lowest, X, y) - 1e-9 <= model.optimality_bound_ <= 1e-6


@pytest.mark.parametrize("has_hessians", [True, False])
@pytest.mark.filterwarnings("ignore::fastperc.ScaleWarning")
def test_many_nearly_separable_classes_and_very_uneven_weights(monkeypatch, has_hessians):
    if not has_hessians:
        monkeypatch.setattr(factored, "FACTOR_BYTES", 1e5)
    rng = np.random.default_rng(0)
    y = rng.integers(20, size=400)
    X = np.c_[100 * y + rng.normal(scale=20, size=400), rng.normal(size=(400, 2)) * [1e3, 1]]
    for weights in None, rng.lognormal(0, 4, 400):
        model = LogisticRegression().fit(X, y, weights)
        assert relative_gap(model, X, y, weights=weights) - 1e-10 <= model.optimality_bound_ <= 1e-6


@pytest.mark.parametrize("C", [1e18, np.inf])
def test_where_rounding_rules_out_a_proof_the_fit_says_so_and_is_right(C):
    X, y = make_classes(40_000, 3)
    X[:, 0] = 1.7e9 + 3e7 * X[:, 0]
    model = LogisticRegression(C=C).fit(X, y)
    assert np.inf > C or model.optimality_bound_ == np.inf
    assert_allclose(weights_of(model), reference.newton(X, y, C), rtol=1e-7)


@pytest.mark.parametrize("wild", [1e6, 1e12, 1e18, 1e24, 1e37])
def test_a_wild_value_does_not_end_an_unpenalised_fit(wild):
    X, y = make_classes(30_000, 3)
    expected = reference.newton(X, y, np.inf)
    X, y = np.r_[X, [[wild, 0, 0]]], np.append(y, expected[0, 0] > 0)
    assert_allclose(weights_of(LogisticRegression(C=np.inf).fit(X, y)), expected, rtol=1e-6)


def test_unpenalised_coefficients_of_rare_dummies_have_six_digits():
    X, y = make_classes(100_000, 8)
    X[:, :3] = np.arange(100_000)[:, None] % 9001 == [11, 12, 13]
    model = LogisticRegression(C=np.inf).fit(X, y)
    assert_allclose(weights_of(model), reference.newton(X, y, np.inf), rtol=1e-6)


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_float32_is_kept_unless_its_rounding_loses_the_optimum(multi_class):
    X, y = make_classes(3000, 2, 3)
    for offset, dtype in (0, np.float32), (1.7e9, np.float64):
        single = (X * [2000, 1] + [offset, 0]).astype(np.float32)
        model = LogisticRegression(multi_class=multi_class).fit(single, y)
        assert model.coef_.dtype == model.intercept_.dtype == dtype
        assert model.optimality_bound_ <= 1e-6
        if multi_class == "auto":
            assert relative_gap(model, single.astype(float), y) - 1e-9 <= model.optimality_bound_


def test_the_cost_of_float32_enters_the_bound():
    X, y = make_classes(3000, 2)
    X = (X + np.array([3000, 0])).astype(np.float32)
    model = LogisticRegression(tol=1e-8).fit(X, y)
    truth = relative_gap(model, X.astype(float), y)
    assert model.coef_.dtype == np.float32
    assert truth > 1e-11
    assert model.optimality_bound_ == pytest.approx(truth, rel=0.02, abs=1e-12)


@pytest.mark.parametrize("refit", [True, False])
def test_the_final_model_of_cross_validation_has_a_bound(refit):
    X, y = make_classes(500, 6, 3)
    model = LogisticRegressionCV(Cs=[0.01, 1], refit=refit).fit(X, y)
    truth = 1 - 1 / (1 + relative_gap(model, X, y, model.C_[0]))
    assert truth - 1e-14 <= model.optimality_bound_ <= 1.011 * truth + 1e-6
    assert refit or truth > 1e-6


def test_empty_columns_are_set_aside():
    X, y = make_classes(500, 6, 3, density=0.5)
    places = np.arange(6) * 30_000 + 5
    wide = sparse.csr_array((csr(X).data, places[csr(X).indices], csr(X).indptr), (500, 200_000))
    model = LogisticRegression(warm_start=True).fit(wide, y)
    assert np.count_nonzero(model.coef_) == 18
    assert_allclose(model.coef_[:, places], reference.newton(X, y)[:, :-1], atol=1e-7)
    assert model.fit(wide, y).n_iter_ == [0]


def hard_problem(seed):
    """Small, with any mixture of the traits that make a fit hard."""
    rng = np.random.default_rng(seed)
    n_classes, traits = rng.choice([2, 2, 3, 7]), rng.random(8) < 0.3
    n_rows, n_features = int(15 * 40 ** rng.random()), int(2 * 25 ** rng.random())
    X, weights = rng.normal(size=(n_rows, n_features)), None
    if traits[0]:
        X = 0.01 * X + X[:, :2] @ rng.normal(size=(2, n_features))
    if traits[1]:
        X *= rng.lognormal(0, 2, X.shape)
    if traits[2]:
        X *= rng.random(X.shape) < 2 / np.arange(2, n_features + 2)
    scores = X / (X.std(axis=0) + 1e-9) @ rng.normal(size=(n_features, n_classes))
    y = np.argmax(scores * (100 if traits[3] else 0.5) + rng.gumbel(size=scores.shape), axis=1)
    y[:n_classes] = np.arange(n_classes)
    if traits[4]:
        X = (X + 100 * rng.normal(size=n_features)) * 10 ** rng.uniform(-4, 4, n_features)
    if traits[5]:
        weights = rng.lognormal(0, 3, n_rows)
    options = {"C": 10 ** rng.uniform(-4, 7), "l1_ratio": rng.choice([0, 0, 0.5, 1])}
    held = csr(X) if traits[6] else X
    return X, held, y, weights, LogisticRegression(**options, fit_intercept=not traits[7])


def test_a_sweep_of_hard_problems():
    warned, unproven = [], []
    for seed in range(200):
        X, held, y, weights, model = hard_problem(seed)
        with warnings.catch_warnings(record=True, action="always") as seen:
            warnings.simplefilter("ignore", ScaleWarning)  # which is of the model, not the fit
            model.fit(held, y, weights)
        truth = excess(model, reference.lowest_near(model, X, y, weights), X, y, weights)
        # The reference rounds too: a confident row's loss is only right to 1e-16.
        value = objective(weights_of(model), X, y, model.C, weights, model.l1_ratio)
        noise = 1e-9 + 1e-15 / value
        assert truth <= model.optimality_bound_ + noise, seed
        assert seen or truth <= 1e-6 + noise, seed
        warned += [seed] * len(seen)
        unproven += [seed] * (not seen and model.optimality_bound_ > 1e-6)
    assert len(warned) <= 1, warned
    assert len(unproven) <= 10, unproven


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_of_a_float32_model_outweighs_the_rounding_of_its_value(seed):
    """A start and an end of about 1e8 leave each score an error as large as that cost."""
    X, y = make_classes(160, 6, seed=seed)
    start = np.random.default_rng(seed).uniform(0, 8e7, 160)
    X = np.column_stack([X[:, 1:], start, start + 40 * X[:, 0]]).astype(np.float32)
    narrow, wide = (LogisticRegression(C=60).fit(X.astype(each), y) for each in "fd")
    found, lower = (
        objective(weights_of(each).astype(np.longdouble), X.astype(np.longdouble), y, 60)
        for each in (narrow, wide)
    )
    assert 1 - lower / found <= narrow.optimality_bound_
