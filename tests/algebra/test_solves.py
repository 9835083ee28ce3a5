"""Model-sized solves against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastperc._algebra.conjugate_gradients import conjugate_gradients
from fastperc._algebra.vectors import Algebra
from fastperc._runtime.parallel import Workers

ALGEBRA = Algebra(Workers(2))
seeds = st.integers(0, 999)


@given(seed=seeds)
def test_conjugate_gradients(seed):
    rng = np.random.default_rng(seed)
    matrix, target = np.cov(rng.normal(size=(12, 40))), rng.normal(size=12)
    arguments = ALGEBRA, matrix.dot, (1 / matrix.diagonal()).__mul__, target, 1e-24
    solved = conjugate_gradients(*arguments, 20)
    assert solved.has_converged
    assert_allclose(solved.solution, np.linalg.solve(matrix, target), atol=1e-9)
    unfinished = conjugate_gradients(*arguments, 2)
    assert not unfinished.has_converged
    assert unfinished.solution @ target > 0


@given(seed=seeds)
def test_following_a_line_through_kinks_ends_at_its_lowest_point(kernels, seed):
    rng = np.random.default_rng(seed)
    point, step, penalties = rng.normal(size=6), 3 * rng.normal(size=6), rng.random(6) / 10

    def model(length):
        end = point + length * step
        return length**2 / 2 - length + penalties @ (abs(end) - np.sign(point) * end)

    limits = np.column_stack([penalties, np.full(6, -np.inf), np.full(6, np.inf)])
    kernels.follow_line(end := point.copy(), step, limits, 1.0)
    found = (end - point) @ step / (step @ step)
    assert model(found) <= min(map(model, np.linspace(0, 1, 500))) + 1e-12
