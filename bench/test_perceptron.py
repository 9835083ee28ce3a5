"""Perceptron against scikit-learn's."""

from functools import partial

import numpy as np
import pytest
from sklearn import linear_model
from workloads import OPTIMA, load

import fastperc

TARGETS = {"flights": 3, "fashion_shirt": 3.5, "fashion": 7, "glosses": 20}
LIBRARIES = {"fastperc": fastperc, "scikit-learn": linear_model}


@pytest.mark.parametrize(
    "name", [pytest.param("flights", marks=pytest.mark.quick), *list(OPTIMA)[1:]]
)
def test_ten_epochs(duel, benchmark, name):
    X, y = load(name)
    models = {side: [] for side in LIBRARIES}

    def fit(side):
        seed = len(models[side])
        model = LIBRARIES[side].Perceptron(max_iter=10, tol=None, n_jobs=-1, random_state=seed)
        models[side].append(model.fit(X, y))

    calls = {side: partial(fit, side) for side in LIBRARIES}
    duel(calls, section="perceptron", case=name, target=TARGETS.get(name))
    accuracies = [[model.score(X, y) for model in fitted] for fitted in models.values()]
    benchmark.extra_info["note"] = " vs ".join(
        f"{np.mean(values):.3f} ± {np.std(values):.3f}" for values in accuracies
    )
