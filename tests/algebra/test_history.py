"""The compact form of L-BFGS against the textbook update of a dense inverse Hessian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastperc._algebra.lbfgs import ASYMMETRY, LEAST_KEPT, History
from fastperc._algebra.vectors import Algebra
from fastperc._runtime.parallel import Workers

SIZE = 12
DIAGONAL = np.linspace(0.5, 2, SIZE)
PRECONDITIONER = DIAGONAL[:, None].__mul__, 1.0


def inverse_hessian(pairs):
    step, change = pairs[-1]
    inverse = np.diag(DIAGONAL) * (step @ change) / (change @ (DIAGONAL * change))
    for step, change in pairs:
        projection = np.eye(SIZE) - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
    return inverse


def conjugated(pair, previous):
    (step, change), (old_step, old_change) = pair, previous
    share = old_step @ change / (old_step @ old_change)
    new = step - share * old_step, change - share * old_change
    asymmetry = abs(old_step @ change - step @ old_change)
    is_alike = asymmetry < ASYMMETRY * np.sqrt((step @ change) * (old_step @ old_change))
    return new if is_alike and new[0] @ new[1] > LEAST_KEPT * (step @ change) else pair


@pytest.mark.parametrize("capacity", [1, 2, 3, 20])
@pytest.mark.parametrize("unevenness", [0, 0.9])
def test_directions_match_dense_bfgs_on_the_latest_pairs(kernels, capacity, unevenness):
    rng = np.random.default_rng(0)
    history, pairs = History(Algebra(Workers(1)), (SIZE, 1), capacity), []
    old = rng.normal(size=(SIZE, 1))
    for _ in range(11):
        step = rng.normal(size=(SIZE, 1))
        new = old + step * (DIAGONAL[::-1, None] * (1 + unevenness * rng.uniform(-1, 3, (SIZE, 1))))
        history.add((-step, 0 * step), (old, new))
        pair = step.ravel(), (new - old).ravel()
        pairs.append(conjugated(pair, pairs[-1]) if pairs and capacity > 1 else pair)
        expected = -inverse_hessian(pairs[-capacity:]) @ new
        assert_allclose(history.direction(new, *PRECONDITIONER), expected, atol=1e-11)
        old = new


def test_unit_steps_end_a_quadratic_as_soon_as_exact_line_searches(kernels):
    hessian = np.repeat([1.0, 3, 10, 30], SIZE // 4)[:, None]  # conjugate gradients need 4 steps
    history, point = History(Algebra(Workers(1)), (SIZE, 1), 20), 1 / hessian
    for _ in range(4 + 1):
        new = point + history.direction(hessian * point, np.copy, 0.1)
        history.add((point, new), (hessian * point, hessian * new))
        point = new
    assert_allclose(point, 0, atol=1e-10)


def test_a_step_without_curvature_is_forgotten(kernels):
    history, gradient = History(Algebra(Workers(1)), (SIZE, 1), 3), np.ones((SIZE, 1))
    history.add((gradient, 0 * gradient), (gradient, gradient))
    assert_allclose(history.direction(gradient, *PRECONDITIONER), -DIAGONAL[:, None])
