"""Dual coordinate ascent, on wide sparse rows."""

import numpy as np
import pytest
from internals import count_calls, count_passes, make_objective
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, make_classes, newton, objective, scikit_learn_gap, weights_of
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, LogisticRegressionCV
from fastperc._sums.duals import Duals

pytestmark = pytest.mark.usefixtures("general")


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
    return count_calls(monkeypatch, Duals, "ascend")


@pytest.mark.parametrize("layout", ["csr32", "csr64"])
@pytest.mark.parametrize("n_classes", [2, 3, 9, 17])
def test_the_model_is_the_one_that_the_duals_imply_and_ends_at_the_optimum(
    kernels, layout, n_classes
):
    X, y = make_classes(120, 12, n_classes, density=0.3)
    weights = np.random.default_rng(0).uniform(0.2, 1, 120) * (np.arange(120) < 110)
    duals = make_objective(LAYOUTS[layout](X), y, weights).source.duals()
    n_outputs = duals.parameters.shape[1]
    duals.set_penalty(0.5, np.empty(0, int), np.empty((0, 4)))
    for _ in range(60):
        gap = duals.ascend(0.0)
        probabilities = duals.table.reshape(120, -1)[:, :n_outputs]
        residuals = weights[:, None] * (np.eye(n_classes)[y][:, -n_outputs:] - probabilities)
        assert_allclose(duals.parameters[:-1], X.T @ residuals / 2, atol=1e-12)
        assert 0 <= probabilities.min() <= probabilities.max() <= 1
    assert gap < 1e-9
    assert_allclose(duals.parameters[:-1].T, newton(X, y, 0.5, weights, False)[:, :-1], atol=1e-5)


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


@pytest.mark.parametrize("wild", [1e3, 1e8])
def test_it_hands_over_when_a_few_rows_are_too_stiff(rounds, wild):
    X, y = crosses()
    X.data[[15, 25, 35]] = wild  # in rows that the estimate of the stiffness skips
    model = LogisticRegression().fit(X, y)
    assert 0 < len(rounds) < 40
    assert model.optimality_bound_ <= 1e-6


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_it_refuses_what_is_not_finite(rounds, bad):
    X, y = crosses()
    X.data[15] = bad
    with pytest.raises(ValueError, match=r"NaN|infinity"):
        LogisticRegression().fit(X, y)
    assert 0 < len(rounds) <= 2


def test_folds_reach_the_optimum_of_their_own_rows(rounds):
    X, y = crosses()
    train = np.arange(1500)
    search = LogisticRegressionCV(Cs=[1, 10], cv=[(train, np.arange(1500, 2000))]).fit(X, y)
    assert len(rounds) > search.n_iter_[0, 0, 0]
    for C, found in zip(search.Cs_, search.coefs_paths_[1][0], strict=True):
        model = LogisticRegression(C=C)
        model.coef_, model.intercept_ = found[None, :-1], found[-1:]
        assert scikit_learn_gap(model, X[train], y[train]) < 1e-6
