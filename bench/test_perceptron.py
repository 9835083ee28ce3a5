"""Perceptron against scikit-learn's."""

from functools import partial
from itertools import count

import numpy as np
import pytest
from sklearn import linear_model
from threadpoolctl import threadpool_limits
from workloads import EVERYDAY, load

import fastperc

LIBRARIES = {"fastperc": fastperc, "scikit-learn": linear_model}


@pytest.mark.parametrize("name", [pytest.param("flights", marks=pytest.mark.quick), *EVERYDAY[1:]])
def test_ten_epochs(duel, benchmark, name):
    X, y = load(name)
    seeds = {side: count() for side in LIBRARIES}
    accuracies = {side: [] for side in LIBRARIES}

    def fit(side):
        options = {"max_iter": 10, "tol": None, "n_jobs": -1, "random_state": next(seeds[side])}
        return LIBRARIES[side].Perceptron(**options).fit(X, y)

    def judge(side, model):
        with threadpool_limits(1):  # idle BLAS threads spin, and would slow the next turn
            accuracies[side].append(model.score(X, y))

    calls = {side: partial(fit, side) for side in LIBRARIES}
    duel(calls, judge, section="perceptron", case=name)
    benchmark.extra_info["note"] = " vs ".join(
        f"{np.mean(values):.3f} ± {np.std(values):.3f}" for values in accuracies.values()
    )
