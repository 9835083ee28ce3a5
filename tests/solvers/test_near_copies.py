"""Unpenalised columns that others nearly add up to, against the same model in tame columns."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import LAYOUTS, make_classes, newton, objective, weights_of
from scipy import sparse
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, fit_many


def events(wait, first=1.7e18, span=2e13, n_classes=2):
    """A number with a start and an end; the same with the wait in place of the end; and labels."""
    tame, y = make_classes(1500, 2, n_classes)
    start = first + np.random.default_rng(1).random(1500) * span
    end = start + wait * (tame[:, 1] + 5)
    same = np.column_stack([tame[:, 0], (start - first) / span, (end - start) / wait])
    return np.column_stack([tame[:, 0], start, end]), same, y


def exact_loss(model, X, y):
    """In long double, and about the first row, so that the judge's own rounding is the smaller."""
    X, coef = X.astype(np.longdouble), model.coef_.astype(np.longdouble)
    scores = (X - X[0]) @ coef.T + (coef @ X[0] + model.intercept_)
    scores = np.pad(scores, [(0, 0), (int(len(coef) == 1), 0)])
    return np.mean(np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(y)), y])


def least_loss(X, y):
    return objective(newton(X, y, np.inf), X, y, np.inf)


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("wait", [1e9, 1e7, 2e5])
def test_two_times_in_nanoseconds_are_not_copies(layout, n_classes, wait):
    X, same, y = events(wait, n_classes=n_classes)
    model = LogisticRegression(C=np.inf).fit(LAYOUTS[layout](X), y)
    assert exact_loss(model, X, y) == pytest.approx(least_loss(same, y), rel=1e-6)


@pytest.mark.parametrize("digits", range(4, 16))
@pytest.mark.parametrize("first", [0, 1e3])
def test_the_bound_covers_columns_that_agree_to_any_number_of_digits(digits, first):
    X, same, y = events(10.0**-digits * (1 + first), first, 1)
    model = LogisticRegression(penalty_factor=[1, 0, 0])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = fit_many(model, X, [y, y])
        model.fit(X, y)
    best = LogisticRegression(penalty_factor=[1, 0, 0], tol=1e-7).fit(same, y)
    least = exact_loss(best, same, y) + best.coef_[0, 0] ** 2 / 2 / len(y)
    for each in model, fits[1]:
        excess = 1 - least / (exact_loss(each, X, y) + each.coef_[0, 0] ** 2 / 2 / len(y))
        assert excess <= min(each.optimality_bound_ + 1e-12, 1e-6 if digits < 13 else 1e-2)


@pytest.mark.parametrize("options", [{}, {"firth": True}], ids=str)
def test_a_fit_that_rounding_undoes_says_so(options):
    X, _, y = events(700)
    with pytest.warns(ConvergenceWarning, match="too nearly alike"):
        LogisticRegression(C=np.inf, **options).fit(X, y)


@pytest.mark.parametrize("wait", [1e7, 2e5])
def test_firth_keeps_both_times(wait):
    X, same, y = events(wait)
    found, best = (LogisticRegression(C=np.inf, firth=True).fit(each, y) for each in (X, same))
    assert found.coef_[0, 2] * wait == pytest.approx(best.coef_[0, 2], rel=1e-5)


def test_bounds_that_do_not_bind_change_nothing():
    X, same, y = events(2e5)
    sign = int(np.sign(newton(same, y, np.inf)[0, 2]))
    model = LogisticRegression(C=np.inf, monotonic_cst=[0, -sign, sign]).fit(X, y)
    assert exact_loss(model, X, y) == pytest.approx(least_loss(same, y), rel=1e-6)


@pytest.mark.parametrize("mean", [0, 30, 1000])
def test_the_rounding_error_of_a_standardised_total_is_not_fitted(mean):
    X, y = make_classes(1500, 3)
    wide = np.column_stack([X + mean, (X + mean).sum(axis=1)])
    if mean == 1000:  # as a text file would hold it
        wide = np.vectorize(lambda value: float(f"{value:.15g}"))(wide / 7 - 142)
    else:
        wide = (wide - wide.mean(axis=0)) / wide.std(axis=0)
    model = LogisticRegression(C=np.inf).fit(wide, y)
    assert abs(model.coef_).max() < 100
    assert objective(weights_of(model), wide, y, np.inf) == pytest.approx(least_loss(X, y))


def sessions(n_sessions, n_classes, length=24):
    """The time within each session, when that began, and labels of which each has all."""
    rng = np.random.default_rng(0)
    session = np.arange(n_sessions).repeat(length)
    elapsed = rng.integers(600, size=len(session)).astype(float)
    scores = np.outer(elapsed - 300, np.arange(n_classes)) / 300
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    y.reshape(-1, length)[:, :n_classes] = np.arange(n_classes)
    frame = pd.DataFrame({"time": elapsed, "session": pd.Categorical(session)})
    return frame, 1.6e9 + rng.integers(10**8, size=n_sessions)[session], y


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("count", "n_classes"), [(10, 2), (80, 2), (520, 2), (10, 3), (150, 3)])
def test_a_timestamp_beside_a_term_for_each_session(count, n_classes, fit_intercept):
    relative, began, y = sessions(count, n_classes)
    absolute = relative.assign(time=relative.time + began)
    right = LogisticRegression(C=np.inf).fit(relative, y)
    model = LogisticRegression(C=np.inf, fit_intercept=fit_intercept).fit(absolute, y)
    assert_allclose(model.predict_proba(absolute), right.predict_proba(relative), atol=1e-6)
    found, expected = model.summary(absolute, y), right.summary(relative, y)
    place = found.names.index("time")
    assert_allclose(found.std_error[..., place], expected.std_error[..., 1], rtol=1e-4)


def test_the_same_in_a_one_hot_matrix_and_beside_a_column_of_more_levels():
    relative, began, y = sessions(60, 2, 240)
    relative["page"] = pd.Categorical(np.arange(len(y)) // 2 % 120)
    expected = LogisticRegression(C=np.inf).fit(relative, y).coef_[0, 0]
    absolute = relative.assign(time=relative.time + began)
    for X in absolute, sparse.csr_array(pd.get_dummies(absolute, dtype=float).to_numpy()):
        found = LogisticRegression(C=np.inf).fit(X, y).coef_[0, 0]
        assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("offset", [3, -5, 12, -40])
def test_a_constant_offset_moves_only_the_intercept_of_absorbed_levels(offset):
    X, _, y = sessions(520, 2)
    expected = LogisticRegression(C=np.inf).fit(X, y).decision_function(X)
    model = LogisticRegression(C=np.inf).fit(X, y, offset=offset)
    assert_allclose(model.decision_function(X, offset), expected, atol=1e-6)


def test_an_offset_of_each_level_is_taken_up_by_that_level():
    X, _, y = sessions(520, 2)
    offset = np.random.default_rng(0).normal(0, 8, 520)[X.session.cat.codes]
    expected = LogisticRegression(C=np.inf).fit(X, y).decision_function(X)
    model = LogisticRegression(C=np.inf).fit(X, y, offset=offset)
    assert_allclose(model.decision_function(X, offset), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["one level", "one with weight", "tied"])
def test_a_column_whose_levels_act_as_one_leaves_each_region_its_own_rates(seed, kind):
    rng, n_classes = np.random.default_rng(seed), 2 + seed % 2 * (kind != "tied")
    region, other = rng.integers(8, size=1500), rng.integers(4, size=1500)
    scores = np.outer(region / 10 - other * (kind == "tied"), np.arange(n_classes))
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    X = pd.DataFrame({"region": pd.Categorical(region)})
    X["other"] = pd.Categorical(other * (kind != "one level"), ordered=True)
    weights = 1.0 * (other == 2) if kind == "one with weight" else np.ones(1500)
    model = LogisticRegression(C=np.inf, monotonic_cst=[0, 1] if kind == "tied" else None)
    counts = np.eye(8)[region].T * weights @ np.eye(n_classes)[y]
    rates = softmax(np.log(counts), axis=1)[region]
    assert_allclose(model.fit(X, y, weights).predict_proba(X), rates, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("as_levels", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_a_date_in_digits_beside_its_parts_is_only_redundant(seed, as_levels, n_classes):
    rng = np.random.default_rng(seed)
    x, y = make_classes(3000, 1, n_classes, seed)
    parts = pd.DataFrame({"month": rng.integers(1, 13, 3000), "day": rng.integers(1, 29, 3000)})
    date = 20130000 + 100 * parts.month + parts.day
    parts = parts.astype("category") if as_levels else parts
    X = parts.assign(x=x, date=date)
    model = LogisticRegression(C=np.inf).fit(X, y)
    same = np.column_stack([x, pd.get_dummies(parts, drop_first=True)])
    loss = -np.log(model.predict_proba(X)[np.arange(3000), y]).mean()
    assert loss == pytest.approx(least_loss(same, y), rel=1e-6)
    assert abs(model.coef_[:, -1]).max() < 0.01  # the date, which has no effect


@pytest.mark.parametrize("difference", [1e-4, 1e-8])
def test_the_ridge_of_a_separated_fit_spares_what_tells_two_near_copies_apart(difference):
    X, y = make_classes(500, 2)
    rng = np.random.default_rng(0)
    signal, is_rare = rng.normal(size=500) + y, (y == 1) & (rng.random(500) < 0.05)
    near = np.c_[X, X[:, 0] + difference * signal, is_rare]
    with pytest.warns(ConvergenceWarning, match="no optimum: x3"):
        model = LogisticRegression(C=np.inf).fit(near, y)
    truth = newton(np.c_[X, signal][~is_rare], y[~is_rare], np.inf)
    assert model.coef_[0, 2] * difference == pytest.approx(truth[0, 2], rel=1e-3)
