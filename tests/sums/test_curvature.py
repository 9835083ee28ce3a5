"""Each form of the Hessian, on data large enough to be summed in several rounds."""

import numpy as np
import pytest
import reference
from internals import make_objective
from numpy.testing import assert_allclose
from scipy.special import softmax

from fastperc._solvers.penalty import Penalty
from fastperc._sums import sampling
from fastperc._sums.grams import CACHED_ENTRIES

N_FEATURES = 40
N_ROWS = 5 * CACHED_ENTRIES // N_FEATURES


def grams(X, parameters, budget):
    labels = np.arange(N_ROWS) % max(2, parameters.shape[1])
    objective = make_objective(X, labels, fit_intercept=False, n_jobs=2)
    return np.triu(
        objective.evaluate(parameters).curvature.class_blocks(objective.sampling(budget))
    )


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_fortran_order_gives_the_same_grams(n_outputs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_FEATURES))
    parameters = rng.normal(size=(N_FEATURES + 1, n_outputs)) / 10
    fortran, design = np.asfortranarray(X), np.column_stack([X, np.ones(N_ROWS)])

    scores = reference.class_scores(X, parameters[:-1].T, parameters[-1])
    p = softmax(scores, axis=1).T[-n_outputs:]
    expected = [design.T * weights @ design for weights in p * (1 - p)]
    assert_allclose(grams(fortran, parameters, N_ROWS), np.triu(expected), atol=1e-4)

    budget = N_ROWS // 2
    assert_allclose(grams(fortran, parameters, budget), grams(X, parameters, budget), atol=1e-4)


@pytest.mark.parametrize("layout", reference.LAYOUTS)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_all_forms_agree_with_numerical_derivatives_whatever_came_since(layout, n_classes):
    X, y = reference.make_classes(N_ROWS, 7, n_classes, density=0.6)
    rng, n_outputs = np.random.default_rng(0), 1 if n_classes == 2 else n_classes
    objective = make_objective(reference.LAYOUTS[layout](X), y, rng.random(N_ROWS), l2=0, n_jobs=2)
    parameters, direction = rng.normal(size=(2, 8, n_outputs))
    curvature = objective.evaluate(parameters).curvature
    ahead, behind = (objective.evaluate(parameters + e * direction) for e in (1e-5, -1e-5))
    expected = (ahead.gradient - behind.gradient) / 2e-5

    product, squares = curvature.product(direction)
    assert_allclose(product, expected, rtol=1e-6)
    assert squares == pytest.approx(np.vdot(direction, expected))
    sampling = objective.sampling(N_ROWS)._replace(centre=np.zeros(7))
    upper = curvature.hessian(sampling, np.ones((n_outputs, 8), bool))
    hessian = upper + np.triu(upper, 1).T
    assert_allclose(hessian @ direction.T.ravel(), expected.T.ravel(), rtol=1e-5)
    totals, means, scatters = curvature.moments(None)
    diagonal = np.vstack([scatters + totals * means**2, totals])
    assert_allclose(diagonal.T.ravel(), hessian.diagonal(), rtol=1e-6)


@pytest.mark.parametrize("layout", reference.LAYOUTS)
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("damping", [0, 0.05])
@pytest.mark.parametrize("share", [0, 0.1, 0.6])
def test_the_damped_hessian_in_any_entries(kernels, monkeypatch, layout, n_classes, damping, share):
    monkeypatch.setattr(sampling, "MOST_PROBABILITIES", 1000)
    X, y = reference.make_classes(300, 40, n_classes, density=0.2)
    rng, n_outputs = np.random.default_rng(0), 1 if n_classes == 2 else n_classes
    weights, parameters = rng.random(300), rng.normal(size=(41, n_outputs))
    chosen = rng.random((n_outputs, 41)) < share
    chosen[:, -1], chosen[0, 0] = True, n_classes == 2
    objective = make_objective(reference.LAYOUTS[layout](X), y, weights)
    curvature = objective.evaluate(parameters).curvature.damped(damping)

    scores = reference.class_scores(X, parameters[:-1].T, parameters[-1])
    margins = scores.max(axis=1, keepdims=True) - scores
    odds = np.minimum(1, np.exp(-margins) + damping / weights[:, None] / (1 + margins) ** 2)
    p = (odds / odds.sum(axis=1, keepdims=True))[:, -n_outputs:]
    mixing = weights[:, None, None] * p[:, :, None] * (np.eye(n_outputs) - p[:, None])
    design, centre = np.column_stack([X, np.ones(300)]), rng.random(40) * (np.arange(40) % 9 == 0)
    direction = rng.normal(size=parameters.shape)
    product = design.T @ np.einsum("iab,ib->ia", mixing, design @ direction)
    assert_allclose(curvature.product(direction)[0], product, atol=1e-11)

    design[:, :-1] -= centre
    outputs, columns = chosen.nonzero()
    taken, mixed = design[:, columns], mixing[:, outputs][:, :, outputs]
    expected = np.einsum("ia,ib,iab->ab", taken, taken, mixed) + np.diag(0.5 * (columns < 40))
    upper = curvature.hessian(objective.sampling(300)._replace(centre=centre), chosen)
    Penalty(0.5).add_to_hessian(upper, chosen, sums_to_zero=False)
    assert_allclose(upper, np.triu(expected), atol=1e-6 if n_classes == 2 else 1e-11)
