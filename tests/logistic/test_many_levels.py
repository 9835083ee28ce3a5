"""Errors by sums over levels are those that dense rows give."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import newton, scikit_learn_gap
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info, threadpool_limits

from fastperc import LogisticRegression
from fastperc._inference.inference import Inference


def shops(seed, n_rows=1500, count=70):
    rng = np.random.default_rng(seed)
    shop, day, x = (
        rng.integers(count, size=n_rows),
        rng.integers(5, size=n_rows),
        rng.normal(size=n_rows),
    )
    y = x + rng.normal(size=count)[shop] / 3 + day / 4 > rng.logistic(size=n_rows)
    return pd.DataFrame({"x": 2000 + x, "shop": shop, "day": day}).astype(
        {"shop": "category", "day": "category"}
    ), y.astype(int)


def fitted(X, y, per_row={}, **options):  # noqa: B006
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return LogisticRegression(C=np.inf, **options).fit(X, y, **per_row)


def twisted(kind, X, y, rng):
    shop, per_row, options = X.shop.to_numpy(), {}, {}
    if kind == "lone":  # the first would be the reference
        y = np.where(shop == 0, 0, np.where(shop == 9, 1, y))
    elif kind == "joint":
        marked = (y == 1) & (rng.random(len(y)) < 0.05)
        X = X.assign(u=(u := rng.normal(size=len(y))), v=u + marked)
    elif kind == "nested":
        X = X.assign(
            chain=pd.Categorical(np.where(shop // 8 == 1, shop // 4, rng.integers(2, size=len(y)))),
            big=1.0 * (shop == 20),
        )
    elif kind == "missing":
        X, options = X.assign(x=X.x.mask(rng.random(len(y)) < 0.1)), {"missing": "indicate"}
    elif kind == "weights":
        per_row = {
            "sample_weight": rng.integers(3, size=len(y)) * (shop != 5),
            "offset": rng.normal(size=len(y)) / 3,
        }
    elif kind == "sampling":
        per_row = {"sample_weight": rng.uniform(0.5, 2, len(y))}
    elif kind == "trials":
        y, per_row = y + rng.integers(2, size=len(y)), {"trials": np.full(len(y), 2)}
    elif kind == "no intercept":
        X, options = X.drop(columns="x"), {"fit_intercept": False}
    return X, y, per_row, options


@pytest.mark.parametrize("count", [40, 70], ids=["kept", "absorbed"])
@pytest.mark.parametrize(
    "errors",
    [{}, {"robust": True}, {"groups": np.arange(1500) % 150}],
    ids=["model", "robust", "clustered"],
)
@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "lone",
        "joint",
        "nested",
        "missing",
        "weights",
        "sampling",
        "trials",
        "no intercept",
    ],
)
def test_the_same_summary(monkeypatch, kind, errors, count):
    X, y, per_row, options = twisted(kind, *shops(0, count=count), np.random.default_rng(1))
    model = fitted(X, y, per_row, **options)
    quick = model.summary(X, y, **per_row, **errors)
    monkeypatch.setattr(Inference, "_has_many_levels", lambda _: False)
    dense = model.summary(X, y, **per_row, **errors)
    assert quick.notes == dense.notes
    has = np.isfinite(dense.std_error)
    assert has.sum() > count / 2
    assert_allclose(quick.std_error, dense.std_error, rtol=1e-4)
    assert_allclose(quick.coef[has], dense.coef[has], rtol=1e-6, atol=1e-6)
    units = np.outer(dense.std_error, dense.std_error)
    assert_allclose(quick.covariance / units, dense.covariance / units, atol=2e-4)
    assert_allclose([quick.aic, quick.log_likelihood], [dense.aic, dense.log_likelihood], atol=1e-4)
    for name, test in dense.tests.items():
        assert quick.tests[name][:2] == pytest.approx(test[:2], rel=1e-3, nan_ok=True)
    if "groups" in errors:
        ratios = (quick.degrees_of_freedom / dense.degrees_of_freedom)[has]
        low, high = (
            (0.999, 1.001) if count == 40 else (0.4, 1.1)
        )  # an absorbed level's is estimated
        assert low < ratios.min() <= ratios.max() < high


@pytest.mark.parametrize(
    "kind", ["plain", "lone", "joint", "nested", "missing", "weights", "trials", "no intercept"]
)
def test_the_same_fit(monkeypatch, kind):
    X, y, per_row, options = twisted(kind, *shops(0), np.random.default_rng(1))
    models, named = [], []
    for fewest in 500, 64:
        monkeypatch.setattr("fastperc._solvers.plan.ABSORBED", fewest)
        with warnings.catch_warnings(record=True, action="always") as seen:
            models.append(LogisticRegression(C=np.inf, tol=1e-6, **options).fit(X, y, **per_row))
        named.append(
            [set(str(each.message).split(": ")[2].split(". ")[0].split(", ")) for each in seen]
        )
    assert named[0] == named[1]
    assert bool(named[0]) >= (kind in ("lone", "joint"))
    assert_allclose(
        *(model.predict_proba(X, 0) for model in models), atol=1e-4 if named[0] else 1e-7
    )


def test_likelihood_ratios_and_other_data(monkeypatch):
    X, y = shops(1)
    quick = (model := fitted(X, y)).summary(X, y, tests="likelihood_ratio").tests
    with pytest.raises(ValueError, match="not at the optimum"):
        model.summary(X, 1 - y)
    monkeypatch.setattr(Inference, "_has_many_levels", lambda _: False)
    for name, test in model.summary(X, y, tests="likelihood_ratio").tests.items():
        assert quick[name] == pytest.approx(test, rel=1e-5)


def test_no_matrix_of_terms_by_terms():
    X, y = shops(2, 60_000, 6000)
    model = fitted(X, y)
    tracemalloc.start()
    summary = model.summary(X, y, groups=np.arange(60_000) % 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 5
    rates = pd.Series(y).groupby(X.shop, observed=True).mean()
    assert np.isnan(summary.std_error[2:-5][rates.isin([0, 1])]).all()
    assert np.isfinite(summary.std_error[2:-5]).mean() > 0.9


@pytest.mark.parametrize("wild", [1e7, 1e15, 1e30])
@pytest.mark.parametrize("label", [0, 1])
def test_a_wild_value(monkeypatch, wild, label):
    X, y = shops(3)
    X.loc[0, "x"], y[0] = wild, label
    general = fitted(X, y, tol=1e-7).predict_proba(X)
    monkeypatch.setattr("fastperc._solvers.plan.ABSORBED", 64)
    assert_allclose(fitted(X, y).predict_proba(X), general, atol=1e-6)


@pytest.mark.parametrize("kind", ["plain", "lone", "missing"])
def test_a_tall_table_has_fewer_levels_absorbed(monkeypatch, capsys, kind):
    X, y, _, options = twisted(kind, *shops(4, 60_000), np.random.default_rng(1))
    X["rare"] = 1.0 * np.isin(np.arange(len(y)), [1, 2, 3, 5, 6, 7, 9, 10, 11])  # in no sample
    model = fitted(X, y, verbose=2, **options)
    assert "method: Newton's, with the levels" in "".join(capsys.readouterr())
    monkeypatch.setattr("fastperc._solvers.plan.ABSORBED_SOONER", (500, 0))
    general = fitted(X, y, tol=1e-7, **options)
    assert_allclose(model.predict_proba(X), general.predict_proba(X), atol=1e-5)


def test_no_number_of_threads_changes_a_bit():
    X, y = shops(5, 100_000, 600)
    found = []
    for n_jobs in 1, 3:
        with threadpool_limits(n_jobs):
            before, model = threadpool_info(), fitted(X, y, n_jobs=n_jobs)
            errors = model.summary(X, y, groups=np.arange(len(y)) % 90).std_error
            assert threadpool_info() == before
        found.append(np.append(model.coef_, errors))
    assert_array_equal(*found)


@given(st.integers(1, 40), st.integers(0, 11), st.integers(1, 20), st.booleans())
def test_the_kernels_against_numpy(kernels, n_rows, n_numbers, width, is_grouped):
    rng = np.random.default_rng(n_rows)
    numbers, size, n_kept = rng.normal(size=(n_rows, n_numbers)), n_numbers + 9, n_numbers + 5
    codes = n_numbers + rng.integers([5, 0, 2], [9, 2, 5], (n_rows, 3), np.int32)
    X = np.pad(numbers, [(0, 0), (0, 9)]) + np.eye(size)[codes].sum(axis=1)
    (scores, moves), (y, weights) = rng.normal(size=(2, n_rows)), rng.random((2, n_rows))
    terms, z = np.empty((2, n_rows)), scores + moves / 2
    loss = kernels.loss_terms(
        kernels.Loss.SHARES, scores, y, weights, *terms, 0, n_rows, moves, 0.5
    )
    assert loss == pytest.approx(weights @ (np.logaddexp(0, z) - y * z), rel=1e-12)
    assert_allclose(terms, [expit(z) - y, expit(z) * expit(-z)], atol=1e-14)
    table = kernels.bordered_sums(numbers, codes, size, n_kept, weights, *terms, 0, n_rows)
    hessian = X.T * (weights * terms[1]) @ X
    assert_allclose(np.tril(table[:, :n_kept], -1), np.tril(hessian[:, :n_kept], -1), atol=1e-12)
    assert_allclose(table[:, -2:].T, [hessian.diagonal(), weights * terms[0] @ X], atol=1e-12)
    directions, groups = rng.normal(size=(size, width)), rng.integers(3, size=n_rows)
    squares = weights[:, None] * (X @ directions) ** 2
    by = (groups.astype(np.int64), None) if is_grouped else (None, y)
    expected = np.eye(3)[groups].T @ squares if is_grouped else [squares.sum(0), 1 / y @ squares**2]
    assert_allclose(kernels.squared_moves(numbers, codes, weights, *by, 3, directions), expected)
    with pytest.raises(ValueError, match="do not fit"):
        kernels.bordered_sums(numbers, codes + 9, size, n_kept, weights, *terms, 0, n_rows)


def test_two_columns_of_many_levels_are_not_absorbed(capsys):
    """The algebra on the levels that would be left is far dearer than the general solver."""
    X, y = shops(6, 20_000, 900)
    fitted(X.assign(day=pd.Categorical(np.arange(20_000) % 800)), y, verbose=2)
    assert "absorbed" not in "".join(capsys.readouterr())
    fitted(X, y, verbose=2)
    assert "absorbed" in "".join(capsys.readouterr())


@pytest.mark.parametrize("n_classes", [2, 3, 12])
def test_a_default_fit_of_a_few_numbers_beside_many_levels(n_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 3))).add_prefix("x")
    X["town"] = [f"town {each}" for each in rng.integers(500, size=2000)]
    model = LogisticRegression().fit(X, y := rng.integers(n_classes, size=2000))
    assert model.optimality_bound_ <= 1e-6
    assert scikit_learn_gap(model, pd.get_dummies(X, dtype=float).to_numpy(), y) <= 1e-6


def textbook_errors(tame, y):
    """Of the coefficients of well-conditioned columns, by a QR factor at the optimum."""
    coef, intercept = np.split(np.ravel(newton(tame, y, np.inf)), [-1])
    p = expit(tame @ coef + intercept)
    rows = np.column_stack([tame, np.ones(len(y))]) * np.sqrt(p * (1 - p))[:, None]
    return np.linalg.norm(np.linalg.inv(np.linalg.qr(rows, "r")), axis=1)[:-1]


@pytest.mark.parametrize("count", [40, 70], ids=["kept", "absorbed"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("sentinel", [0, 999_999_999])
def test_errors_beside_a_timestamp_that_the_levels_nearly_give(count, fit_intercept, sentinel):
    X, y = shops(0, 3000, count)
    rng, shop = np.random.default_rng(1), X.shop.to_numpy()
    within, amount = rng.normal(size=(2, len(y)))
    amount[::30] += sentinel
    X = X.assign(x=1.7e9 + rng.integers(10**8, size=count)[shop] + 60 * within, amount=amount)
    errors = fitted(X, y, fit_intercept=fit_intercept).summary(X, y).to_frame().std_error
    days, unit = np.eye(5)[X.day][:, 1:], amount.std()
    tame = np.column_stack([within, amount / unit, days, np.eye(count)[shop][:, 1:]])
    expected = textbook_errors(tame, y)[:6] / [60, unit, 1, 1, 1, 1]
    assert_allclose(errors[["x", "amount", *(f"day[{i}]" for i in range(1, 5))]], expected, 1e-4)


@pytest.mark.parametrize("count", [40, 70], ids=["kept", "absorbed"])
def test_errors_of_two_numbers_that_share_a_sentinel(monkeypatch, count):
    monkeypatch.setattr("fastperc._solvers.plan.ABSORBED", 64)
    X, y = shops(0, 3000, count)
    a, b = np.random.default_rng(1).normal(size=(2, len(y)))
    a[::30] = b[::30] = 999_999_999
    X = X.assign(a=a, b=b)
    errors = LogisticRegression(C=np.inf).fit(X, y).summary(X, y).to_frame().std_error
    levels = pd.get_dummies(X[["shop", "day"]], drop_first=True)
    tame = np.column_stack([X.x - 2000, b - a, a / a.std(), levels])
    assert_allclose(errors[["x", "b"]], textbook_errors(tame, y)[:2], 1e-4)


@pytest.mark.parametrize("reach", [20, 40, 200])
def test_a_level_whose_rows_are_all_but_certain_does_not_separate(monkeypatch, reach):
    monkeypatch.setattr("fastperc._solvers.plan.ABSORBED", 64)
    X, y = shops(0)
    X["shop"] = X.shop.cat.add_categories(70)
    X.loc[:1, "shop"], X.loc[:1, "x"], y[:2] = 70, [2000 - reach, 2000 + 2 * reach], [0, 1]
    summary = LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
    assert "separat" not in " ".join(summary.notes)
    rest = X[2:].assign(shop=X.shop.cat.remove_categories(70))
    expected = LogisticRegression(C=np.inf).fit(rest, y[2:]).summary(rest, y[2:])
    assert_allclose(summary.std_error[:2], expected.std_error[:2], 1e-4)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_one_wild_value_that_holds_a_slope_back(monkeypatch, seed, label):
    monkeypatch.setattr("fastperc._solvers.plan.ABSORBED", 64)
    X, y = shops(seed)
    X["amount"], y[3] = np.random.default_rng(seed).normal(size=len(y)) + y / 200, label
    X.loc[3, "amount"] = 9_999_999_999
    model = fitted(X, y)
    quick = model.summary(X, y)
    monkeypatch.setattr(Inference, "_has_many_levels", lambda _: False)
    assert_allclose(quick.std_error[:-1], model.summary(X, y).std_error[:-1], 1e-3)
