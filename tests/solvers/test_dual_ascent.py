"""Dual coordinate ascent, on sparse rows and on dense ones of many classes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import count_calls, count_passes, make_objective
from numpy.testing import assert_allclose, assert_array_equal
from reference import (
    LAYOUTS,
    lowest_near,
    make_classes,
    newton,
    objective,
    scikit_learn_gap,
    weights_of,
)
from scipy import sparse
from scipy.special import entr, softmax
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, LogisticRegressionCV
from fastperc._solvers import dual_ascent, starts
from fastperc._sums.duals import DenseDuals, SparseDuals


@pytest.fixture(autouse=True)
def ascends(monkeypatch, general):
    """Let small data take the large data's way."""
    monkeypatch.setattr(starts, "most_stiffness", lambda _: 1e3)
    monkeypatch.setattr(starts, "compiled_budget", lambda *_, **__: np.nan)


def crosses(n_classes=2, n_rows=2000):
    """Four categorical columns, and every pair of them."""
    rng = np.random.default_rng(n_classes)
    levels = (40 * rng.random((n_rows, 4)) ** 2).astype(int)
    first, second = np.triu_indices(4)
    columns = 1600 * np.arange(10) + 40 * levels[:, first] + levels[:, second]
    X = sparse.csr_array((np.ones(columns.size), columns.ravel(), 10 * np.arange(n_rows + 1)))
    scores = X @ rng.normal(0, 0.5, (X.shape[1], n_classes))
    return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)


@pytest.fixture
def rounds(monkeypatch):
    """List the rounds of ascent."""
    return count_calls(monkeypatch, SparseDuals, "ascend")


def begun(X, y, weights=None, fit_intercept=False):
    """Return duals under a ridge of 2."""
    duals = make_objective(X, y, weights).source.duals(fit_intercept)
    duals.begin(np.append(np.full(X.shape[1], 0.5**0.5), 0.3 * fit_intercept), None)
    return duals


def dual_value(duals, X, y, weights):
    """The entropy less the ridge, by the definitions."""
    q = duals.state.residuals.astype(float)
    labels = np.eye(y.max() + 1)[y][:, -q.shape[1] :]
    v, q = X.T @ (weights[:, None] * q), (q + labels).clip(0, 1)
    entropy = entr(q).sum(axis=1) + (entr(1 - q[:, 0]) if q.shape[1] == 1 else 0)
    return weights @ entropy - np.sum(v**2) / 4


SHAPES = [("csr32", 2), ("csr64", 2), ("csr32", 3), ("csr64", 9), ("csr32", 17)]
SHAPES += [(layout, count) for layout in LAYOUTS if "csr" not in layout for count in (3, 37)]


@pytest.mark.parametrize(("layout", "n_classes"), SHAPES)
def test_the_dual_rises_to_the_optimum_and_the_model_is_the_one_that_it_implies(
    kernels, layout, n_classes
):
    X, y = make_classes(120, 12, n_classes, density=0.3)
    held, X = LAYOUTS[layout](X), np.asarray(sparse.csr_array(LAYOUTS[layout](X)).toarray(), float)
    weights = np.random.default_rng(0).uniform(0.2, 1, 120) * (np.arange(120) < 110)
    weights[np.unique(y, return_index=True)[1]] = 1
    duals, values = begun(held, y, weights), [0]
    for _ in range(60):
        gap, residuals = duals.ascend(), duals.state.residuals
        assert_allclose(duals.parameters()[:-1], -(X.T * weights) @ residuals / 2, atol=2e-6)
        values.append(dual_value(duals, X, y, weights))
    assert np.diff(values).min() > -1e-5
    assert gap < 1e-9
    assert_allclose(duals.parameters()[:-1].T, newton(X, y, 0.5, weights, False)[:, :-1], atol=1e-5)


def test_rows_that_step_together_may_all_be_the_same(kernels):
    X, y = sparse.csr_array(np.full((64, 3), 4.0)), np.arange(64) % 8 > 0
    duals, values = begun(X, y), [0]
    for _ in range(20):
        duals.ascend()
        values.append(dual_value(duals, X, y.astype(int), np.ones(64)))
    assert np.diff(values).min() > -1e-5


@pytest.mark.parametrize(("layout", "n_classes"), SHAPES[:1] + SHAPES[3:7])
def test_the_dual_point_is_balanced_and_its_conjugate_is_its_entropy(kernels, layout, n_classes):
    X, y = make_classes(300, 12, n_classes, density=0.3)
    held, weights = LAYOUTS[layout](X), 1 - np.arange(300) % 3 / 4
    duals = begun(held, y, weights, fit_intercept=True)
    source = make_objective(held, y, weights).source
    source.shard = duals.shard
    anchors = 0
    for _ in range(8 if n_classes < 30 else 25):
        duals.ascend()
        now = duals.state.coefficients[-1].copy()
        duals.move_anchors([-1], now - anchors)
        anchors = now
    dual = duals.dual_point()
    q = (duals.state.residuals + np.eye(n_classes)[y][:, -len(dual.shifts) :]).clip(0, 1)
    if n_classes == 2:
        q = np.c_[1 - q, q] + q * (1 - q) * dual.shifts * [-1, 1]
    else:
        q *= 1 + q[range(300), y, None] * (dual.shifts - dual.shifts[y, None])
        q[range(300), y] += 1 - q.sum(axis=1)
    residuals = (weights[:, None] * (q - np.eye(n_classes)[y]))[:, -len(dual.shifts) :]
    gradient = source.evaluate_beside(duals.parameters(), dual)[1]
    assert abs(gradient[-1]).sum() < 1e-12 < abs(weights @ duals.state.residuals).sum()
    assert_allclose(gradient[:-1], sparse.csr_array(held).T @ residuals, atol=1e-5)
    assert dual.conjugate == pytest.approx(-weights @ entr(q).sum(axis=1), rel=1e-6)


def clusters(n_rows=900, n_features=20, n_classes=30):
    rng = np.random.default_rng(n_classes)
    y = np.r_[np.arange(n_classes), (n_classes * rng.random(n_rows - n_classes) ** 2).astype(int)]
    means = rng.normal(size=(n_classes, n_features))
    return (means[y] + rng.normal(size=(n_rows, n_features))) / 3 + 5, y


@pytest.mark.parametrize("data", [crosses, lambda: crosses(5), clusters])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_its_own_proof_takes_a_pass_or_two(monkeypatch, kernels, data, dtype):
    (X, y), passes = data(), count_passes(monkeypatch)
    model = LogisticRegression().fit(X.astype(dtype), y)
    assert len(passes) <= 2
    assert model.coef_.dtype == dtype
    excess = scikit_learn_gap(model, X.astype(dtype).astype(float), y)
    assert excess <= model.optimality_bound_ + 1e-12 < 1.1e-8


@pytest.mark.parametrize("data", [crosses, lambda: crosses(5), clusters])
def test_a_proof_that_comes_too_soon_still_holds(monkeypatch, data):
    X, y = data()
    X = X[:, abs(X).sum(axis=0) > 0]
    proofs, prove = [], dual_ascent.DualAscent._prove
    monkeypatch.setattr(dual_ascent, "MARGIN", 1e5)
    monkeypatch.setattr(
        dual_ascent.DualAscent, "_prove", lambda own: proofs.append(prove(own)) or proofs[-1]
    )
    lowest = objective(weights_of(LogisticRegression(tol=1e-7).fit(X, y)), X, y)
    assert not proofs  # float32 cannot come so close
    LogisticRegression().fit(X, y)
    point, bound = proofs[0]
    assert 1e-8 < 1 - lowest / objective(point.parameters.T, X, y) <= bound < 0.1


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1))
def test_any_mixture_of_options_ends_at_the_optimum(seed):
    rng = np.random.default_rng(seed)
    n_classes, n_rows, width = rng.choice([2, 2, 3, 11]), rng.integers(40, 200), rng.integers(2, 40)
    X, y = make_classes(n_rows, width, n_classes, density=0.3)
    options = {"C": 10 ** rng.uniform(-1, 0.5), "fit_intercept": rng.random() < 0.7}
    if rng.random() < 0.3:
        options["l1_ratio"] = rng.uniform(0, 0.9)
    if rng.random() < 0.3:
        options["penalty_factor"] = rng.uniform(0.3, 3, width)
    if rng.random() < 0.3:
        options["bounds"] = rng.choice([-np.inf, 0, 0.1], width), rng.choice([np.inf, 0.2], width)
    weights = rng.uniform(0.1, 2, n_rows) if rng.random() < 0.5 else None
    extras = {"offset": rng.normal(size=n_rows)} if n_classes == 2 and rng.random() < 0.5 else {}
    if n_classes == 2 and rng.random() < 0.3:
        extras["trials"], y = np.full(n_rows, 4), rng.binomial(4, 0.2 + 0.5 * y)
    held = X if n_classes > 2 and rng.random() < 0.5 else sparse.csr_array(X)
    model = LogisticRegression(**options).fit(held, y, weights, **extras)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(starts, "most_stiffness", lambda _: 0)
        exact = LogisticRegression(tol=1e-7, **options).fit(X, y, weights, **extras)

    def value(fitted):
        z = (X @ fitted.coef_.T + fitted.intercept_).reshape(n_rows, -1)
        if n_classes == 2:
            z, trials = z[:, 0] + extras.get("offset", 0), extras.get("trials", 1)
            losses = trials * np.logaddexp(0, z) - y * z
        else:
            losses = -np.log(softmax(z, axis=1)[range(n_rows), y])
        share, w = options.get("l1_ratio", 0), fitted.coef_
        penalty = options.get("penalty_factor", 1) * (share * abs(w) + (1 - share) / 2 * w**2)
        return np.sum(losses * (1 if weights is None else weights)) + penalty.sum() / fitted.C

    assert 1 - value(exact) / value(model) <= model.optimality_bound_ + 1e-12 < 1.1e-6


def test_a_table_is_read_as_its_terms(rounds):
    rng = np.random.default_rng(0)
    codes, amounts = rng.integers(300, size=(2000, 2)), rng.normal(size=2000)
    y = (amounts + np.sin(codes).sum(axis=1) > rng.logistic(size=2000)).astype(int)
    table = pd.DataFrame(codes).add_prefix("c").astype("category").assign(amount=amounts)
    model = LogisticRegression().fit(table, y)
    X = np.c_[pd.get_dummies(table[["c0", "c1"]], dtype=float), amounts]
    assert rounds
    assert 1 - lowest_near(model, X, y) / objective(weights_of(model), X, y) <= 1e-8


def test_threads_change_no_bit_of_dense_rows(monkeypatch, kernels):
    (X, y), rounds = clusters(1500, 40, 100), count_calls(monkeypatch, DenseDuals, "ascend")
    models = [weights_of(LogisticRegression(n_jobs=n).fit(X, y)) for n in (1, 2, 7)]
    assert rounds
    assert_array_equal(models[1:], models[:2])


def test_over_a_thousand_classes_share_the_bits_that_mark_likely_ones(kernels):
    X, y = clusters(2200, 8, 1100)
    model = LogisticRegression().fit(X, y)
    assert model.optimality_bound_ <= 1e-8
    residuals = model.predict_proba(X) - np.eye(1100)[y]
    assert_allclose(residuals.T @ (X - 5), -model.coef_, atol=0.02)


def test_duals_that_would_outweigh_x_are_refused():
    X, y = np.zeros((30_000, 20), np.float32), np.arange(30_000)
    assert make_objective(X, y % 40).source.duals(True)
    assert not make_objective(X, y % 400).source.duals(True)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("weighted", [False, True])
def test_crosses_need_few_passes_after_it(monkeypatch, rounds, n_classes, fit_intercept, weighted):
    X, y = crosses(n_classes)
    weights = np.arange(len(y)) % 3 / 2 if weighted else None
    passes = count_passes(monkeypatch)
    model = LogisticRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    assert 0 < len(rounds) <= model.n_iter_[0] < 40
    assert len(passes) < 12
    assert scikit_learn_gap(model, X, y, weights) <= model.optimality_bound_ + 1e-12 < 1.1e-6


def test_threads_and_repeats_change_no_bit(rounds):
    X, y = crosses(5, 20_000)
    models = [weights_of(LogisticRegression(n_jobs=n).fit(X, y)) for n in (1, 3)]
    assert rounds
    assert_array_equal(*models)


def test_max_iter_counts_its_rounds_and_the_bound_still_holds(rounds):
    X, y = crosses()
    with pytest.warns(ConvergenceWarning, match="after 2 iterations"):
        model = LogisticRegression(max_iter=2).fit(X, y)
    assert len(rounds) == 2
    assert 1e-6 < scikit_learn_gap(model, X, y) <= model.optimality_bound_


def test_the_bar_shows_the_true_loss(rounds, capsys):
    X, y = crosses()
    model = LogisticRegression(verbose=1).fit(X, y)
    shown = float(capsys.readouterr().out.rpartition("loss ")[2].partition(",")[0])
    assert rounds
    assert shown == pytest.approx(objective(weights_of(model), X, y), rel=1e-7)


@pytest.mark.parametrize("wild", [1e4, 1e8])
@pytest.mark.parametrize("is_noticed", [True, False])
def test_it_yields_or_hands_over_when_a_few_rows_are_too_stiff(
    monkeypatch, rounds, wild, is_noticed
):
    X, y = crosses()
    X.data[[15, 25, 35]] = wild  # in rows that the estimate of the stiffness skips
    if not is_noticed:
        monkeypatch.setattr(starts, "UNSAMPLED_STIFFNESS", np.inf)
    model = LogisticRegression().fit(X, y)
    assert not rounds if is_noticed else 0 < len(rounds) < 40
    assert model.optimality_bound_ <= 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("data", [crosses, clusters])
def test_a_warm_start_that_is_cut_short_ends_no_higher(data):
    X, y = data()
    model = LogisticRegression(C=9, warm_start=True).fit(X, y)
    before = objective(weights_of(model), X, y, 10)
    assert objective(weights_of(model.set_params(C=10, max_iter=1).fit(X, y)), X, y, 10) <= before


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_it_refuses_what_is_not_finite(rounds, bad):
    X, y = crosses()
    X.data[15] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        LogisticRegression().fit(X, y)
    assert not rounds


def test_folds_reach_the_optimum_of_their_own_rows(rounds):
    X, y = crosses()
    train = np.arange(1500)
    search = LogisticRegressionCV(Cs=[1, 10], cv=[(train, np.arange(1500, 2000))]).fit(X, y)
    assert len(rounds) > search.n_iter_[0, 0, 0]
    for C, found in zip(search.Cs_, search.coefs_paths_[1][0], strict=True):
        model = LogisticRegression(C=C)
        model.coef_, model.intercept_ = found[None, :-1], found[-1:]
        assert scikit_learn_gap(model, X[train], y[train]) < 1e-6
