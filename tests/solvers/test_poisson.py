"""The solver fits and proves a Poisson regression, as SciPy confirms."""

import numpy as np
import pytest
from internals import make_objective
from reference import csr
from scipy.optimize import minimize
from scipy.special import xlogy

from fastperc._runtime.dispatch import kernels
from fastperc._solvers.minimise import minimise


@pytest.mark.parametrize("goal", [1e-4, 1e-10])
@pytest.mark.parametrize(
    ("shape", "hold", "l1", "method"),
    [
        ((300, 6), np.asarray, 0, "compiled Newton"),
        ((300, 20), csr, 10.0, "compiled Newton"),
        ((100_000, 30), np.asarray, 0, "L-BFGS"),
    ],
)
def test_it_reaches_scipys_optimum_with_a_true_bound(shape, hold, l1, method, goal):
    rng, told, width = np.random.default_rng(0), [], shape[1]
    X = rng.normal(size=shape) * (rng.random(shape) < 0.5)
    y = rng.poisson(np.exp(X @ rng.normal(size=width) / width**0.5 + 1)).astype(float)

    def by_numpy(parts):  # the coefficients' positive parts, their negative parts and the intercept
        coef = parts[:width] - parts[width:-1]
        means = np.exp(X @ coef + parts[-1])
        loss = np.sum(means - y + xlogy(y, y / means))
        gradient = (means - y) @ X + 2 * coef
        value = loss + coef @ coef + l1 * parts[:-1].sum()
        return value, np.r_[l1 + gradient, l1 - gradient, np.sum(means - y)]

    bounds, options = [(0, None)] * 2 * width + [(None, None)], {"ftol": 1e-16, "gtol": 1e-10}
    lowest = minimize(by_numpy, np.zeros(len(bounds)), jac=True, bounds=bounds, options=options).fun
    objective = make_objective(hold(X), np.arange(len(y)) % 2, l2=2.0, l1=l1)
    workers, loss = objective.algebra.workers, int(kernels.Loss.POISSON)
    objective = objective.over(objective.source.with_rows(workers, loss=loss, targets=y))
    objective.log = told.append
    with np.errstate(all="ignore"):
        solution = minimise(objective, None, goal, 1000)
    coef, intercept = solution.parameters[:-1, 0], solution.parameters[-1]
    value = by_numpy(np.r_[coef.clip(0), (-coef).clip(0), intercept])[0]
    assert method in "".join(told)
    assert solution.status == "converged"
    assert solution.value == pytest.approx(value, rel=1e-10)
    assert 1 - lowest / value - 1e-14 <= solution.bound <= 100 * goal
    assert value == pytest.approx(lowest, rel=100 * goal)
