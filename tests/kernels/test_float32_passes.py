"""The pass in float32, and the Hessian that it samples, against NumPy."""

import numpy as np
import pytest
import reference
from internals import make_objective
from scipy.special import softmax
from test_thresholds import assert_close, sizes, stored

pytestmark = pytest.mark.timeout(120, method="thread")


def check(X, held, n_classes):
    rng = np.random.default_rng(len(X))
    y, weights = np.arange(len(X)) % n_classes, rng.uniform(0.5, 1, len(X))
    objective = make_objective(held, y, weights, l2=0.0)
    parameters = rng.uniform(-1, 1, (X.shape[1] + 1, n_classes)) / np.sqrt(X.shape[1])
    point = objective.pruning(in_float32=True).evaluate(parameters)
    model = parameters[:-1].T, parameters[-1]
    loss, slopes, residuals = reference.loss_and_gradient(X, y, *model, weights)
    assert_close(point.value, loss, 1e-6)
    assert_close(point.gradient, np.vstack([slopes.T, residuals]), 2e-5)
    return point, model, weights


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_at_every_size(kernels, layout, dtype):
    for size in sizes(kernels, 5000):
        shapes = [(37, size, 5)] + [(size + 5, 19, 5), (size + 3, 13, size + 2)] * (size < 600)
        for n_rows, n_features, n_classes in shapes:
            check(*stored(n_rows, n_features, layout, dtype), n_classes)


def test_an_offset_costs_no_digits(kernels):
    X, y = reference.make_classes(500, 40, 5)
    parameters = np.random.default_rng(1).normal(size=(41, 5)) / 6
    value = reference.loss_and_gradient(X, y, parameters[:-1].T, parameters[-1])[0]
    parameters[-1] -= 1e6 * parameters[:-1].sum(axis=0)
    single = make_objective(X + 1e6, y, l2=0.0).pruning(in_float32=True)
    assert single.evaluate(parameters).value == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("n_features", [1, 15, 16, 17, 70])
def test_with_few_classes_none_is_pruned(kernels, layout, n_features):
    X, held = stored(700, n_features, layout, "f8")
    point, model, weights = check(X / 4, held / 4, 5)
    direction = np.random.default_rng(0).normal(size=(n_features + 1, 5))
    slopes, residuals, _ = reference.hessian_product(
        X / 4, model, (direction[:-1].T, direction[-1]), weights
    )
    # The table keeps eight bits of each probability.
    (product,) = point.curvature.pruned.product(direction)
    assert_close(product, np.vstack([slopes.T, residuals]), 2**-7)
    p = softmax(reference.class_scores(X / 4, *model), axis=1)
    totals, means, scatters = point.curvature.pruned.moments()
    curvatures = weights[:, None] * p * (1 - p)
    assert_close(totals, curvatures.sum(axis=0), 2**-7)
    assert_close(means, X.T / 4 @ curvatures / totals, 2**-7)
    assert_close(scatters + totals * means**2, (X.T / 4) ** 2 @ curvatures, 2**-7)


def test_with_many_classes_the_sample_is_near_the_hessian_and_symmetric(kernels):
    X, y = reference.make_classes(20_000, 4, 100)
    parameters, first, second = np.random.default_rng(1).normal(size=(3, 5, 100))
    curvature = make_objective(X, y).pruning(in_float32=False).evaluate(parameters).curvature
    bent = curvature.pruned.product(first)
    exact = reference.hessian_product(
        X, (parameters[:-1].T, parameters[-1]), (first[:-1].T, first[-1])
    )
    assert np.sum(bent * first) == pytest.approx(exact[2], rel=0.05)
    other = np.sum(curvature.pruned.product(second) * first)
    assert np.sum(bent * second) == pytest.approx(other, abs=1e-5 * exact[2])
