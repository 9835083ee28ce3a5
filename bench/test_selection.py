"""L1 fits and cross-validation."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import peers
import pytest
from sklearn import linear_model
from sklearn.model_selection import StratifiedKFold
from workloads import load

import fastperc
from fastperc._racing.sides import Peer, Side, objective

L1_OPTIMA = {"flights": 0.2739413654, "glosses_noun": 0.2811409496, "glosses": 1.3035125005}


def apart(environment, name, fit, X, y):
    """Return a peer that runs in an environment of its own, which the Makefile sets up."""
    python = Path(sys.prefix, environment, "bin/python")
    peer = Peer(name, fit, X, y, python=str(python), paths=[str(Path(__file__).parent)])
    peer.failure = None if python.exists() else "not installed"
    return peer


def l1_gap(name, X, y, model):
    return objective(model, X, y, l1_ratio=1) / L1_OPTIMA[name] - 1


@pytest.mark.parametrize("name", ["flights", "glosses_noun"])
def test_l1(race, name):
    X, y = load(name)
    # liblinear penalises its intercept, unless that is scaled up.
    liblinear = partial(
        peers.scikit_learn, solver="liblinear", l1_ratio=1, random_state=0, intercept_scaling=10
    )
    sides = [
        Side("fastperc", partial(peers.fastperc, l1_ratio=1), X, y),
        Peer("scikit-learn liblinear", liblinear, X, y),
        Peer("skglm", peers.skglm, X, y),
        apart("adelie", "adelie", peers.adelie, X, y),
    ]
    for solver in "newton-cd", "newton-cd-gram":
        fit = partial(peers.scikit_learn, solver=solver, l1_ratio=1)
        sides.append(apart("newest", f"scikit-learn 1.10 {solver}", fit, X, y))
    if X.shape[1] > 20_000:
        sides[-1].failure = f"its Hessian would take {8 * X.shape[1] ** 2 / 1e9:,.0f} GB"
    race(sides, partial(l1_gap, name, X, y), section="l1", case=name)


def test_multinomial_l1(race):
    X, y = load("glosses")
    saga = partial(peers.scikit_learn, solver="saga", l1_ratio=1)
    sides = [
        Side("fastperc", partial(peers.fastperc, l1_ratio=1), X, y),
        Peer("scikit-learn saga, to 1e-4", saga, X, y, target_gap=1e-4),
    ]
    race(
        sides,
        partial(l1_gap, "glosses", X, y),
        section="l1",
        case="glosses",
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("flights_raw", {"solver": "newton-cholesky"}),
        ("glosses_noun", {"solver": "newton-cg", "tol": 1e-7}),
    ],
    ids=["flights_raw", "glosses_noun"],
)
def test_cross_validation(duel, benchmark, name, options):
    X, y = load(name)
    peer = f"scikit-learn {options['solver']}"
    calls = {
        "fastperc": partial(fastperc.LogisticRegressionCV(scoring="accuracy").fit, X, y),
        peer: partial(linear_model.LogisticRegressionCV(**options).fit, X, y),
    }
    models = duel(calls, section="cv", case=name)
    # How far each side's path on the first fold lies, at worst, from a far tighter one.
    train = next(StratifiedKFold().split(X, y))[0]
    # Its grid is fixed, since scores on the training rows would draw it toward no penalty at all.
    tight = fastperc.LogisticRegressionCV(Cs=models[1].Cs_, tol=1e-6, cv=[(train, train)]).fit(X, y)
    np.testing.assert_allclose(models[0].Cs_, tight.Cs_)

    def values(model):
        points = zip(model.coefs_paths_[1][0], model.Cs_, strict=True)
        return np.array([objective((w[:-1], w[-1]), X[train], y[train], C) for w, C in points])

    for side, model in zip(benchmark.extra_info["sides"].values(), models, strict=True):
        side.update(C=model.C_[0], gap=max(values(model) / values(tight) - 1))
