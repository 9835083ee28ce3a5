"""Hostile numbers: reach the optimum, or warn, or refuse."""

import warnings
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import LAYOUTS, make_classes, relative_gap, weights_of
from sklearn.exceptions import ConvergenceWarning

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron

pytestmark = pytest.mark.parametrize("n_classes", [2, 3])


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize(
    ("unit", "offset"), [(3e7, 1.7e9), (1, 1e8), (1e12, 1.7e18), (1e-120, 0), (1e120, 0)]
)
@pytest.mark.usefixtures("each_solver")
def test_units_and_offsets_do_not_change_an_unpenalised_fit(n_classes, layout, unit, offset):
    X, y = make_classes(2000, 4, n_classes)
    expected = reference.newton(X, y, np.inf)[:, :-1]
    X[:, 0] = X[:, 0] * unit + offset
    model = LogisticRegression(C=np.inf, tol=1e-6).fit(LAYOUTS[layout](X), y)
    assert_allclose(model.coef_ * [unit, 1, 1, 1], expected, atol=1e-4)


@pytest.mark.usefixtures("each_solver")
def test_constant_and_duplicate_columns(n_classes):
    plain, y = make_classes(2000, 4, n_classes)
    X = np.column_stack([plain, plain[:, 0], plain[:, 1] + plain[:, 2], 0 * y, 0 * y + 7.1])
    assert_allclose(
        weights_of(LogisticRegression(tol=1e-7).fit(X, y)), reference.newton(X, y), atol=1e-5
    )
    free, expected = (
        LogisticRegression(C=np.inf).fit(X, y),
        LogisticRegression(C=np.inf).fit(plain, y),
    )
    assert_allclose(free.predict_proba(X), expected.predict_proba(plain), atol=1e-3)


@pytest.mark.parametrize("shape", [(200, 2), (3000, 4), (30, 400)])
def test_separable_data(n_classes, shape):
    X, _ = make_classes(*shape)
    y = np.digitize(X[:, 0] + X[:, 1], [0, 1][: n_classes - 1])
    assert relative_gap(LogisticRegression(C=1e6).fit(X, y), X, y, 1e6) < 1e-7
    for C in 1e200, np.inf:
        with pytest.warns(ConvergenceWarning, match="separated") if np.inf == C else nullcontext():
            model = LogisticRegression(C=C).fit(X, y)
        assert np.isfinite(weights_of(model)).all()
        assert model.score(X, y) == 1


@pytest.mark.parametrize("wild", [1e6, 1e9, 1e15])
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("columns", [[0], [0, 1, 2]], ids=["one value", "whole row"])
def test_a_wild_row_on_the_right_side_changes_nothing(n_classes, wild, l1_ratio, columns):
    X, y = make_classes(3000, 3, n_classes)
    expected = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    row = np.zeros((1, 3))
    row[0, columns] = wild
    X, y = np.r_[X, row], np.r_[y, expected.predict(row)]
    with warnings.catch_warnings(record=True, action="always") as warned:
        model = LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    # Once its square drowns the other rows in the Hessian's rounding, a warning is also right.
    if not (warned and wild**2 > 1e16 and len(columns) > 1):
        assert not warned
        assert_allclose(weights_of(model), weights_of(expected), atol=2e-3)


@pytest.mark.filterwarnings("ignore::fastperc.ScaleWarning")
def test_many_more_unscaled_correlated_columns_than_rows(n_classes):
    rng = np.random.default_rng(0)
    factors, y = make_classes(60, 5, n_classes)
    X = factors @ rng.normal(size=(5, 1200)) + 1e-3 * rng.normal(size=(60, 1200))
    X *= 10 ** rng.uniform(-2, 4, 1200)
    # The optimum lies in the span of the rows.
    basis = np.linalg.qr(X.T)[0]
    expected = reference.objective(reference.newton(X @ basis, y), X @ basis, y)
    assert reference.objective(weights_of(LogisticRegression().fit(X, y)), X, y) < expected * (
        1 + 1e-6
    )


def test_rare_events(n_classes):
    X, y = make_classes(100_000, 3, n_classes)
    y[12:] = 0
    assert relative_gap(LogisticRegression().fit(X, y), X, y) < 1e-7


def test_long_float32_sums(n_classes):
    X, y = make_classes(20, 2, n_classes)
    X = X.astype(np.float32) + 100
    model = LogisticRegression(C=1e-5, tol=1e-7).fit(X.repeat(10**5, axis=0), y.repeat(10**5))
    assert_allclose(weights_of(model), reference.newton(X.astype(float), y), rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_scale_of_the_weights_trades_with_c(n_classes, scale):
    X, y = make_classes(n_classes=n_classes)
    model = LogisticRegression(C=1 / scale).fit(X, y, np.full(len(y), scale))
    assert_allclose(weights_of(model), reference.newton(X, y), atol=1e-8)


def test_a_column_too_small_to_square_is_refused_only_where_it_matters(n_classes):
    X, y = make_classes(n_classes=n_classes)
    X[:, 0] *= 1e-200
    assert relative_gap(LogisticRegression().fit(X, y), X, y) < 1e-9
    with pytest.raises(ValueError, match="underflow"):
        LogisticRegression(C=np.inf).fit(X, y)


@pytest.mark.parametrize(
    "kind",
    [
        LogisticRegression,
        partial(LogisticRegression, l1_ratio=1),
        Perceptron,
        SigmoidNeuron,
        LinearNeuron,
    ],
)
@given(
    exponents=st.lists(st.integers(-320, 307), min_size=3, max_size=3),
    one_value=st.booleans(),
    layout=st.sampled_from(["C", "csr32"]),
)
def test_the_ends_of_the_float_range_never_give_nan(n_classes, kind, exponents, one_value, layout):
    X, y = make_classes(40, 3, n_classes)
    X[: 1 if one_value else None] *= 10.0 ** np.array(exponents)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = kind(max_iter=200).fit(LAYOUTS[layout](X), y)
    except ValueError as error:
        assert "overflow" in str(error)  # noqa: PT017
        assert max(exponents) > 100
    else:
        assert np.isfinite(weights_of(model)).all()
