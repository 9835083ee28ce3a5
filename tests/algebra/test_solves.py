"""Model-sized solves against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastperc._algebra.basis import PANEL_ROWS, Basis
from fastperc._algebra.conjugate_gradients import conjugate_gradients
from fastperc._algebra.lasso import Limits, follow_line
from fastperc._algebra.vectors import Algebra
from fastperc._data.conversion import as_matrix
from fastperc._runtime.parallel import Workers

ALGEBRA = Algebra(Workers(2))
seeds = st.integers(0, 999)


@pytest.mark.parametrize("n_rows", [1, PANEL_ROWS, PANEL_ROWS + 1, 3 * PANEL_ROWS + 5])
@pytest.mark.parametrize("kind", ["plain", "units", "low rank", "repeats"])
def test_a_basis_keeps_scores_and_lengths(kernels, n_rows, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 300))
    if kind == "units":
        X *= 10 ** rng.uniform(-6, 6, 300)
    elif kind == "low rank":
        X = X[:, :3] @ rng.normal(size=(3, 300))
    elif kind == "repeats":
        X = 1.0 * (np.arange(n_rows)[:, None] % 5 == np.arange(300) - 1)
    basis = Basis(ALGEBRA, X.copy(), np.ones(300))
    coordinates = basis.coordinates(as_matrix(X).view)
    rebuilt = basis.expand(np.vstack([coordinates.T, np.zeros(n_rows)]))[:-1].T
    assert (abs(rebuilt - X) <= 1e-11 * abs(X).max(axis=0)).all()
    inside = basis.project(rng.normal(size=(301, 2)))
    assert_allclose(basis.project(basis.expand(inside)), inside, atol=1e-12)
    assert np.linalg.norm(basis.expand(inside)) == pytest.approx(np.linalg.norm(inside))


def test_a_basis_spans_short_rows_that_depend_on_one_another():
    for seed in range(150):
        X = 1.0 * (np.random.default_rng(seed).random((60, 130)) < 0.4 / np.arange(1, 131))
        basis = Basis(ALGEBRA, X.copy(), np.ones(130))
        coordinates = basis.coordinates(as_matrix(X).view)
        assert_allclose(coordinates @ coordinates.T, X @ X.T, atol=1e-12, err_msg=str(seed))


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
def test_following_a_line_through_kinks_ends_at_its_lowest_point(seed):
    rng = np.random.default_rng(seed)
    point, step, penalties = rng.normal(size=6), 3 * rng.normal(size=6), rng.random(6) / 10

    def model(length):
        end = point + length * step
        return length**2 / 2 - length + penalties @ (abs(end) - np.sign(point) * end)

    limits = Limits(penalties, np.full(6, -np.inf), np.full(6, np.inf))
    found = (follow_line(point, step, limits, 1.0) - point) @ step / (step @ step)
    assert model(found) <= min(map(model, np.linspace(0, 1, 500))) + 1e-12
