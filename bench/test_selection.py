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
    liblinear = partial(peers.scikit_learn, solver="liblinear", l1_ratio=1, intercept_scaling=10)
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
    race(sides, partial(l1_gap, name, X, y), section="l1", case=name, target=1)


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
        longest=130,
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
    calls = {
        "fastperc": partial(fastperc.LogisticRegressionCV().fit, X, y),
        f"scikit-learn {options['solver']}": partial(
            linear_model.LogisticRegressionCV(**options).fit, X, y
        ),
    }
    ours, theirs = duel(calls, section="cv", case=name, target=target)
    # How well each side fitted the weakest penalty on the first fold.
    train = next(StratifiedKFold().split(X, y))[0]
    ends = [model.coefs_paths_[1][0, -1] for model in (ours, theirs)]
    values = [objective((end[:-1], end[-1]), X[train], y[train], C=1e4) for end in ends]
    benchmark.extra_info["note"] = (
        f"C {ours.C_[0]:.3g} vs {theirs.C_[0]:.3g}; {np.divide(*values[::-1]) - 1:.0e}"
    )
