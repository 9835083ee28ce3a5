"""uint8, int8, bool and float16 X is read in place, and gives what its float64 copy does."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_classes, objective, weights_of

from fastperc import LogisticRegression, LogisticRegressionCV, Perceptron

each_dtype = pytest.mark.parametrize("dtype", ["u1", "i1", "?", "f2"])
each_order = pytest.mark.parametrize("order", ["C", "F"])


def narrowed(X, dtype, order="C"):
    """Values that span the type's whole range."""
    whole = {"u1": (60 * X + 128).clip(0, 255), "i1": (60 * X).clip(-128, 127), "?": X > 0, "f2": X}
    return whole[dtype].astype(dtype, order)


@each_dtype
@each_order
@pytest.mark.parametrize(("n_classes", "l1_ratio"), [(2, 0), (6, 0), (3, 1)])
def test_the_model_is_that_of_a_float64_copy(kernels, dtype, order, n_classes, l1_ratio):
    X, y = make_classes(1500, 37, n_classes)
    wide = (held := narrowed(X, dtype, order)).astype(float)
    model, expected = (
        LogisticRegression(l1_ratio=l1_ratio, tol=1e-8).fit(rows, y) for rows in (held, wide)
    )
    assert model.coef_.dtype == model.predict_proba(held).dtype == np.float64
    assert_allclose(weights_of(model), weights_of(expected), atol=1e-6)
    scores = (wide @ model.coef_.T + model.intercept_).squeeze()
    assert_allclose(model.decision_function(held), scores, atol=1e-12)
    assert_allclose(model.decision_function(held[7:8])[0], scores[7], atol=1e-12)


def test_every_finite_float16_is_read_exactly(kernels):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)].reshape(-1, 31)
    model = LogisticRegression().fit(np.tile(np.eye(31), (2, 1)), np.arange(62) % 31)
    model.coef_, model.intercept_ = np.eye(31), np.zeros(31)
    for order in "CF":
        assert_array_equal(model.decision_function(np.asarray(values, order=order)), values)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_float16_that_is_not_finite_is_refused(kernels, value, cause):
    X, y = make_classes(300, 21)
    model = LogisticRegression().fit(X := X.astype(np.float16), y)
    X[123, 20] = value
    for call in lambda: model.fit(X, y), lambda: model.predict(X):
        with pytest.raises(ValueError, match=cause):
            call()


def test_any_byte_but_zero_is_true(kernels):
    X, y = make_classes(300, 21)
    odd = (narrowed(X, "u1") * (X > 0)).view(bool)
    model = LogisticRegression().fit(X > 0, y)
    assert_array_equal(model.decision_function(odd), model.decision_function(X > 0))


@each_dtype
@each_order
def test_a_map_is_not_widened(tmp_path, dtype, order):
    X, y = make_classes(60_000, 100)
    np.save(tmp_path / "X.npy", narrowed(X, dtype, order))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        LogisticRegression().fit(mapped, y).predict(mapped)
        assert tracemalloc.get_traced_memory()[1] < mapped.size
    finally:
        tracemalloc.stop()


@each_dtype
def test_folds_summaries_blocks_and_per_sample_rules_take_it_too(dtype):
    X, y = make_classes(400, 5)
    wide = (held := narrowed(X, dtype)).astype(float)
    for kind in LogisticRegressionCV(Cs=3, scoring="neg_log_loss", tol=1e-8), Perceptron():
        got, expected = (weights_of(kind.fit(rows, y)) for rows in (held, wide))
        assert_allclose(got, expected, atol=1e-7)
    model = LogisticRegression(C=np.inf).fit(wide, y)
    assert str(model.summary(held, y)) == str(model.summary(wide, y))
    da = pytest.importorskip("dask.array")
    on_blocks = LogisticRegression(C=np.inf).fit(da.from_array(held, chunks=(150, -1)), y)
    values = [objective(weights_of(each), wide, y, np.inf) for each in (on_blocks, model)]
    assert values[0] == pytest.approx(values[1], rel=1e-8)
