"""Float32 passes, the discriminant start, the shared covariance and pruned Newton steps."""

import tracemalloc

import numpy as np
import pytest
from internals import count_calls, make_objective
from numpy.testing import assert_allclose, assert_array_equal
from reference import scikit_learn_gap, weights_of

from fastperc import LogisticRegression
from fastperc._solvers import direction_choice
from fastperc._solvers.discriminant import discriminant_start
from fastperc._solvers.preconditioners import base
from fastperc._solvers.preconditioners.shared import SharedCovariance
from fastperc._sums.pruned import Pruned
from fastperc._sums.source import Pruning

FEW, MANY = (4000, 48, 12), (2000, 32, 60)


@pytest.fixture(params=[FEW, MANY], ids=["lbfgs", "pruned"])
def shape(request, monkeypatch, general):
    """Let small data take the large data's ways."""
    monkeypatch.setattr("fastperc._sums.costs.CHEAPEST_FLOAT32_PASS", 0)
    monkeypatch.setattr("fastperc._solvers.starts.most_stiffness", lambda _: 0)
    monkeypatch.setattr(direction_choice, "PRUNED_SAVING", 0 if request.param is MANY else np.inf)
    return request.param


def embeddings(n_rows, n_features, n_classes):
    """Correlated clusters of unequal sizes."""
    rng = np.random.default_rng(n_classes)
    y = (n_classes * rng.random(n_rows) ** 2).astype(int)
    y[:n_classes] = np.arange(n_classes)
    X = 0.4 * rng.normal(size=(n_classes, n_features))[y] + rng.normal(size=(n_rows, n_features))
    mixing = (
        rng.normal(size=(n_features, n_features)) / np.arange(1, n_features + 1)[:, None] ** 0.5
    )
    return X @ mixing / 8 + 1, y


@pytest.mark.parametrize("form", ["plain", "float32", "fortran", "weighted", "no intercept"])
def test_the_optimum_is_proven_in_float64(monkeypatch, shape, form):
    X, y = embeddings(*shape)
    X = {"float32": np.float32, "fortran": np.asfortranarray}.get(form, np.asarray)(X)
    weights = np.arange(len(y)) % 3 + (np.arange(len(y)) < shape[2]) if form == "weighted" else None
    passes = count_calls(monkeypatch, Pruning, "evaluate")
    products = count_calls(monkeypatch, Pruned, "product")
    model = LogisticRegression(fit_intercept=form != "no intercept").fit(X, y, weights)
    assert passes[0][0].in_float32
    assert bool(products) == (shape is MANY)
    assert scikit_learn_gap(model, X, y, weights) <= model.optimality_bound_ + 1e-12 < 1.1e-6


def test_threads_change_no_bit(kernels, shape):
    X, y = embeddings(*shape)
    assert_array_equal(*(weights_of(LogisticRegression(n_jobs=n).fit(X, y)) for n in (1, 3)))


@pytest.mark.parametrize("scale", [1e6, 1e25, 1e45])
def test_a_column_or_its_square_may_be_out_of_float32s_range(shape, scale):
    X, y = embeddings(*shape)
    tame, wild = (X * np.append(unit, np.ones(shape[1] - 1)) for unit in (1e3, scale))
    expected, found = (
        LogisticRegression().fit(each, y).predict_proba(each) for each in (tame, wild)
    )
    assert_allclose(found, expected, atol=0.01)


def test_columns_that_cancel_beyond_float32(shape):
    X, y = embeddings(*shape)
    expected = LogisticRegression(C=100).fit(X, y).predict_proba(X)
    start = 1e9 * np.random.default_rng(0).random(len(y))
    X = np.column_stack([start, start + 1e3 * X[:, 0], X[:, 1:]])
    model = LogisticRegression(C=100).fit(X, y)
    assert model.optimality_bound_ <= 1e-6
    assert abs(model.predict_proba(X) - expected).mean() < 2e-3


@pytest.mark.parametrize("shape", [MANY], indirect=True)
def test_a_surer_method_takes_over_from_pruned_steps(monkeypatch, shape):
    monkeypatch.setattr(direction_choice, "PRUNED_STEPS", 2)
    X, y = embeddings(*shape)
    assert scikit_learn_gap(LogisticRegression().fit(X, y), X, y) < 1e-6


def test_memory_does_not_grow_as_classes_times_columns_squared():
    X, y = embeddings(3000, 320, 150)
    tracemalloc.start()
    LogisticRegression().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 150 * 320**2 / 2


def test_the_discriminant_beats_every_length_of_newtons_first_step():
    X, y = embeddings(8000, 128, 40)
    objective = make_objective(X, y)
    origin = objective.first_point(None)
    step = -SharedCovariance(origin).solve(origin.gradient)
    step -= step.mean(axis=1, keepdims=True)
    plain = min(objective.value(origin.parameters + step / 2**k) for k in range(6))
    assert discriminant_start(origin).value < plain


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("ridge", [1e-3, 1.0, 1e3])
def test_at_the_origin_the_shared_covariance_is_each_class_s_block(
    monkeypatch, kernels, ridge, fit_intercept
):
    X, y = embeddings(2000, 7, 5)
    monkeypatch.setattr(base, "ROWS_PER_FEATURE", len(y))  # so that no row is left out
    point = make_objective(X, y, l2=ridge, fit_intercept=fit_intercept).first_point(None)
    p = np.bincount(y) / len(y) if fit_intercept else np.full(5, 0.2)
    free = slice(7 + fit_intercept)
    design, expected = np.column_stack([X, np.ones(len(y))])[:, free], np.zeros((8, 5))
    for k in range(5):
        block = p[k] * (1 - p[k]) * design.T @ design + np.diag([ridge] * 7 + [0])[free, free]
        expected[free, k] = np.linalg.solve(block, point.gradient[free, k])
    expected -= expected.mean(axis=1, keepdims=True)
    found = SharedCovariance(point).solve(point.gradient)
    found -= found.mean(axis=1, keepdims=True)
    assert_allclose(found, expected, atol=0.12 * abs(expected).max())


def test_damping_does_not_even_out_very_many_rare_classes():
    rng = np.random.default_rng(1)
    X = 1.0 * (rng.random((600, 10)) < 1 / np.arange(1, 11))
    y = np.argmax(3 * X @ rng.normal(size=(10, 150)) + rng.gumbel(size=(600, 150)), axis=1)
    y[:150] = np.arange(150)
    model = LogisticRegression(C=1e8).fit(X, y)
    assert model.optimality_bound_ <= 1e-6
    assert model.n_iter_[0] < 100
