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
ADELIE_PYTHON = Path(sys.prefix, "adelie/bin/python")  # it needs NumPy 1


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
        Peer(
            "adelie",
            peers.adelie,
            X,
            y,
            python=str(ADELIE_PYTHON),
            paths=[str(Path(__file__).parent)],
        ),
    ]
    race(sides, partial(l1_gap, name, X, y), longest=10, section="l1", case=name, target=1)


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
        target=10,
    )


@pytest.mark.parametrize(
    ("name", "options", "target"),
    [
        ("flights_raw", {"solver": "newton-cholesky"}, 6),
        ("glosses_noun", {"solver": "newton-cg", "tol": 1e-7}, 10),
    ],
    ids=["flights_raw", "glosses_noun"],
)
def test_cross_validation(duel, benchmark, name, options, target):
    X, y = load(name)
    peer = f"scikit-learn {options['solver']}"
    calls = {
        "fastperc": partial(fastperc.LogisticRegressionCV().fit, X, y),
        peer: partial(linear_model.LogisticRegressionCV(**options).fit, X, y),
        "fastperc, tol=1e-3": partial(fastperc.LogisticRegressionCV(tol=1e-3).fit, X, y),
    }
    models = duel(calls, section="cv", case=name, target=target, rivals=[peer])
    # How far each side's path on the first fold lies, at worst, from a far tighter one.
    train = next(StratifiedKFold().split(X, y))[0]
    tight = fastperc.LogisticRegressionCV(tol=1e-6, cv=[(train, train)]).fit(X, y)

    def values(model):
        points = zip(model.coefs_paths_[1][0], model.Cs_, strict=True)
        return np.array([objective((w[:-1], w[-1]), X[train], y[train], C) for w, C in points])

    for side, model in zip(benchmark.extra_info["sides"].values(), models, strict=True):
        side.update(C=model.C_[0], gap=max(values(model) / values(tight) - 1))
