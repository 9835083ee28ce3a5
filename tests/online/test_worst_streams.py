"""The automatic rate at its worst. FASTPERC_STREAMS=1000 runs the whole sweep."""

import os
from itertools import count, islice

import numpy as np
import pytest
from reference import LAYOUTS, make_classes, objective, random_stream, weights_of
from scipy.stats import entropy

from fastperc import LinearNeuron, LogisticRegression, SigmoidNeuron

ALPHA = SigmoidNeuron().alpha


def value(model, X, y):
    return objective(weights_of(model), X, y, 1 / (ALPHA * len(y)))


def optimum(X, y):
    return value(LogisticRegression(alpha=ALPHA * len(y)).fit(X, y), X, y)


def one_pass(X, y):
    return SigmoidNeuron(shuffle=False).partial_fit(X, y, classes=range(y.max() + 1))


def learnable_streams():
    for seed in count():
        X, y = random_stream(seed)
        if y.max() and 0.3 < (lowest := optimum(X, y)) / entropy(np.bincount(y)) < 0.9:
            yield seed, X, y, lowest


def test_no_pass_ends_far_from_the_optimum_or_worse_than_guessing():
    streams = islice(learnable_streams(), int(os.environ.get("FASTPERC_STREAMS", 150)))
    failures = [
        seed
        for seed, X, y, lowest in streams
        if value(one_pass(X, y), X, y) > min(2 * lowest, entropy(np.bincount(y)))
    ]
    assert failures == []


@pytest.mark.parametrize("n_tied", [2, 3, 8, 40])
@pytest.mark.parametrize("closeness", [1e-3, 1e-9])
def test_first_values_that_nearly_tie(kernels, n_tied, closeness):
    plain, y = make_classes(3000)
    plain[:n_tied, 0] = 1 + closeness * plain[:n_tied, 0]
    X = 5000 + 1000 * plain
    assert value(one_pass(X, y), X, y) < 1.05 * optimum(X, y)
    targets = plain @ np.arange(5) + np.random.default_rng(0).normal(size=3000)
    assert LinearNeuron(shuffle=False).partial_fit(X, targets).score(X, targets) > 0.95


@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("n_specks", [1, 3, 30, 200, 600])
def test_first_values_that_are_specks(layout, n_specks):
    X, y = make_classes(3000, 3)
    X[:n_specks, 0] *= 1e-30
    model = SigmoidNeuron(shuffle=False, alpha=0).partial_fit(LAYOUTS[layout](X), y, [0, 1])
    assert value(model, X, y) < 1.05 * optimum(X, y)


@pytest.mark.parametrize("layout", ["C", "csr32"])
def test_the_units_of_a_column_change_nothing(layout):
    X, y = make_classes(500, 6, 3, density=0.4)
    units = 2.0 ** np.array([-90, -20, 0, 3, 40, 200])
    plain, scaled = (
        SigmoidNeuron(alpha=0).partial_fit(LAYOUTS[layout](rows), y, [0, 1, 2])
        for rows in (X, X * units)
    )
    np.testing.assert_array_equal(scaled.coef_ * units, plain.coef_)
