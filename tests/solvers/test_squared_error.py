"""The solver serves any loss. Under the squared error, it reaches the closed form of a ridge."""

import numpy as np
import pytest
from internals import make_objective
from numpy.testing import assert_allclose
from reference import csr

from fastperc._solvers.minimise import minimise
from fastperc._sums.response import SQUARED_ERROR

RIDGE = 3.0


def on_dask(X):
    return pytest.importorskip("dask.array").from_array(X, (len(X) // 3 + 1, -1))


def on_device(X):
    xp = pytest.importorskip("array_api_strict")
    return xp.asarray(X, device=xp.Device("device1"))


def regression(n_rows, n_features, hold, density=1.0):
    """Return the objective, and a function that gives its value by NumPy, and its optimum."""
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(n_rows, n_features)) * np.geomspace(0.1, 10, n_features) + 1
    X *= rng.random(X.shape) < density
    y, weights = X @ rng.normal(size=n_features) + 50 * rng.normal(size=n_rows), rng.random(n_rows)
    objective = make_objective(hold(X), np.arange(n_rows) % 2, weights, RIDGE)
    source = objective.source.with_rows(objective.algebra.workers, loss=SQUARED_ERROR, targets=y)
    design, ridges = np.column_stack([X, np.ones(n_rows)]), np.r_[np.full(n_features, RIDGE), 0]
    hessian = design.T * weights @ design + np.diag(ridges)

    def value(parameters):
        return (weights @ (design @ parameters - y) ** 2 + ridges @ parameters**2) / 2

    return objective.over(source), value, np.linalg.solve(hessian, weights * y @ design), hessian


PROBLEMS = {
    "small": ((200, 8, np.asarray), "compiled Newton"),
    "middling": ((600, 400, np.asarray), "conjugate gradients"),
    "large": ((150_000, 30, np.asarray), "L-BFGS"),
    "wide": ((60, 1500, np.asarray), "Gram matrix"),
    "sparse": ((3000, 1200, csr, 0.01), "method"),
    "Dask": ((2000, 12, on_dask), "L-BFGS"),
    "device": ((2000, 12, on_device), "L-BFGS"),
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize("goal", [1e-4, 1e-12])
def test_it_reaches_the_closed_form_with_a_true_bound(name, goal):
    (objective, value, best, _), told = regression(*PROBLEMS[name][0]), []
    objective.log = told.append
    with np.errstate(all="ignore"):
        solution = minimise(objective, None, goal, 1000)
    found = solution.parameters[:, 0]
    assert PROBLEMS[name][1] in "".join(told)
    assert solution.status == "converged"
    assert solution.value == pytest.approx(value(found), rel=1e-10)
    assert 1 - value(best) / value(found) - 1e-14 <= solution.bound <= 100 * goal
    assert_allclose(found, best, atol=100 * goal**0.5 * abs(best).max())


@pytest.mark.parametrize("hold", [np.asarray, csr, on_dask, on_device])
def test_its_hessian_is_its_own(hold):
    objective, _, best, hessian = regression(300, 5, hold)
    point, direction = objective.evaluate(3 * best[:, None]), np.arange(6.0)[:, None]
    assert_allclose(point.gradient[:, 0], 2 * hessian @ best, rtol=1e-9)
    assert_allclose(point.hessian_product()(direction), hessian @ direction, rtol=1e-9)
    assert_allclose(point.moments().totals, hessian[-1, -1], rtol=1e-9)
