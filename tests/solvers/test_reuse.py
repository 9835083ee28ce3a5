"""What a fit on a path takes over from the last one."""

import numpy as np
import pytest
from internals import count_calls, make_objective
from numpy.testing import assert_allclose
from reference import make_classes, newton, objective

from fastperc import LogisticRegression, logistic_path
from fastperc._solvers.objective import Objective, WarmState
from fastperc._solvers.penalty import Penalty
from fastperc._solvers.preconditioners.factored import Factored, Hessians
from fastperc._sums.curvature import ShardCurvature
from fastperc._sums.shard import Shard


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("n_classes", "coupled"), [(2, False), (4, False), (4, True)])
def test_hessians_move_to_another_ridge(n_classes, coupled, fit_intercept):
    X, y = make_classes(n_classes=n_classes)
    old, new = (make_objective(X, y, l2=ridge, fit_intercept=fit_intercept) for ridge in (7.0, 0.5))
    kept, point = Hessians.at(old.first_point(None), coupled, 200, False), new.first_point(None)
    fresh = Hessians.at(point, coupled, 200, False)
    Factored(old, kept.copy())
    found, expected = (Factored(new, each).solve(point.gradient) for each in (kept.copy(), fresh))
    assert_allclose(found, expected, atol=1e-12)
    if coupled or n_classes == 2:  # it is then Newton's step
        assert_allclose(point.hessian_product()(found), point.gradient, atol=1e-4)


def test_a_point_moves_to_another_penalty_with_no_pass(monkeypatch):
    old = make_objective(*make_classes(n_classes=3), l2=7.0, l1=2.0)
    parameters = np.random.default_rng(0).normal(size=(6, 3)) / 100
    new = Objective(
        old.source, Penalty(0.5, 0.1), True, old.algebra, WarmState(old.evaluate(parameters))
    )
    new.chance_value, expected = np.inf, new.evaluate(parameters)
    passes = count_calls(monkeypatch, Shard, "fused_loss")
    point = new.first_point(parameters.copy())
    assert not passes
    assert point.value == pytest.approx(expected.value, rel=1e-14)
    assert_allclose(point.gradient, expected.gradient, atol=1e-13)
    assert new.first_point(2 * parameters).value != point.value


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.usefixtures("general")
def test_a_path_shares_passes_and_hessians_and_still_reaches_each_optimum(monkeypatch, n_classes):
    (X, y), Cs = make_classes(20_000, 8, n_classes), np.logspace(-3, 4, 8)
    passes = count_calls(monkeypatch, Shard, "fused_loss")
    sums = count_calls(monkeypatch, ShardCurvature, "hessian" if n_classes > 2 else "class_blocks")
    path = logistic_path(X, y, Cs)
    shared = len(passes), len(sums)
    passes.clear(), sums.clear()
    model = LogisticRegression(warm_start=True)
    for C, coef, intercept in zip(Cs, path.coefs, path.intercepts, strict=True):
        model.set_params(C=C).fit(X, y)
        found = objective(np.column_stack([coef, intercept]), X, y, C)
        assert found < objective(newton(X, y, C), X, y, C) * (1 + 1e-7)
    assert shared[0] <= len(passes) - 4
    assert shared[1] <= len(sums) - 4
