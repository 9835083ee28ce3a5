"""LogisticRegression against every peer, to a relative 1e-6 from the optimum."""

from functools import partial

import peers
import pytest
from scipy import sparse
from workloads import EVERYDAY, OPTIMA, TABLES, load

from fastperc._racing.sides import Peer, Side, objective
from fastperc._racing.worker import timed

QUICK = {"flights_raw", "glosses_noun", "breast_cancer"}


def marked(names):
    return [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in names]


def sides_for(X, y, quick, table=False):
    solvers = ["newton-cholesky", "newton-cg", "lbfgs"][: 2 if quick else 3]
    fits = {f"scikit-learn {name}": partial(peers.scikit_learn, solver=name) for name in solvers}
    if not (quick or table):
        fits |= {
            "scikit-learn-intelex lbfgs": partial(peers.intelex, solver="lbfgs"),
            "Cyanure": peers.cyanure,
            "glum": peers.glum,
            "LIBLINEAR": peers.liblinear,
            "LIBLINEAR dual": partial(peers.liblinear, is_dual=True),
        }
    sides = [Peer(name, fit, X, y) for name, fit in fits.items()]
    order = X.shape[1] * (1 if y.max() == 1 else y.max() + 1)
    for side in sides:
        if y.max() > 1 and side.name.startswith(("glum", "LIBLINEAR")):
            side.failure = "has no multinomial loss"
        elif order > 20_000 and side.name in ("glum", "scikit-learn newton-cholesky"):
            side.failure = f"its Hessian would take {8 * order**2 / 1e9:,.0f} GB"
    return [Side("fastperc", peers.fastperc, X, y), *sides]


def run(race, request, X, y, optimum, table=False, **facts):
    quick = request.config.getoption("quick")

    def gap_of(model):
        return objective(model, X, y) / optimum - 1

    defaults = []
    if table or facts["case"] in EVERYDAY:
        for fit in peers.fastperc, partial(peers.scikit_learn, max_iter=100):
            seconds, model = timed(partial(fit, X, y, 1e-4))
            defaults.append((seconds, gap_of(model)))
        assert abs(defaults[0][1]) < 1e-6
    kind = "CSR" if sparse.issparse(X) else "dense"
    shape = f"{X.shape[0]:,} × {X.shape[1]:,} {kind}, {y.max() + 1} classes"
    race(sides_for(X, y, quick, table), gap_of, defaults=defaults, shape=shape, **facts)


@pytest.mark.parametrize("name", marked(OPTIMA))
def test_workload(race, request, name):
    run(race, request, *load(name), OPTIMA[name], section="logistic", case=name)


@pytest.mark.parametrize("name", marked(TABLES))
def test_table(race, request, benchmark, name):
    X, y = load(name)
    optimum = objective(peers.fastperc(X, y, 1e-9), X, y)
    run(race, request, X, y, optimum, table=True, section="tables", case=name)
    # The optimum is our own, so no peer may get below it.
    trials = [trial for side in benchmark.extra_info["sides"].values() for trial in side["trials"]]
    assert min(gap for _, gap in trials) > -1e-9
