"""The compact form of L-BFGS against the textbook update of a dense inverse Hessian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastperc._algebra.lbfgs import History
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


@pytest.mark.parametrize("capacity", [1, 3, 20])
def test_directions_match_dense_bfgs_on_the_latest_pairs(kernels, capacity):
    rng = np.random.default_rng(0)
    history, pairs = History(Algebra(Workers(1)), (SIZE, 1), capacity), []
    old = rng.normal(size=(SIZE, 1))
    for _ in range(11):
        direction = rng.normal(size=(SIZE, 1))
        new = old + 0.5 * direction * rng.uniform(0.5, 3, size=(SIZE, 1))
        history.add((-0.5 * direction, 0 * direction), (old, new))
        pairs.append((0.5 * direction.ravel(), (new - old).ravel()))
        expected = -inverse_hessian(pairs[-capacity:]) @ new
        assert_allclose(history.direction(new, *PRECONDITIONER), expected, atol=1e-11)
        old = new


def test_a_step_without_curvature_is_forgotten(kernels):
    history, gradient = History(Algebra(Workers(1)), (SIZE, 1), 3), np.ones((SIZE, 1))
    history.add((gradient, 0 * gradient), (gradient, gradient))
    assert_allclose(history.direction(gradient, *PRECONDITIONER), -DIAGONAL[:, None])
