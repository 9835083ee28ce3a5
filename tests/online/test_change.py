"""Streams whose truth, weights or parameters change."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, csr, make_classes, objective, relative_gap, weights_of
from scipy import sparse

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron

PLAIN, y = make_classes(4020, 10)
X = (PLAIN + 4) * np.logspace(0, 3, 10)


def loss(model):
    return objective(weights_of(model), X, y, np.inf)


@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("options", [{}, {"learning_rate": "constant", "average": True}], ids=str)
def test_a_half_life_follows_a_change(kernels, layout, options):
    plain, y = make_classes(32_000, 5, density=0.7)
    rows, y[30_000:] = LAYOUTS[layout](plain), 1 - y[30_000:]
    best = LogisticRegression().fit(rows[30_000:], y[30_000:]).score(rows[30_000:], y[30_000:])
    forgetful, steadfast = (
        SigmoidNeuron(half_life=half_life, shuffle=False, **options)
        .partial_fit(rows, y, classes=[0, 1])
        .score(rows[30_000:], y[30_000:])
        for half_life in (200, None)
    )
    assert forgetful > best - 0.02
    assert steadfast < best - 0.2


def test_a_row_counts_half_as_much_in_the_average_after_a_half_life():
    # At a rate of 1, with only an intercept, each iterate is the latest target.
    model = LinearNeuron(learning_rate="constant", eta0=1, average=True, half_life=7, shuffle=False)
    for n_rows, target, expected in (3000, 8.0, 8), (7, 0.0, 4), (14, 0.0, 1):
        model.partial_fit(np.zeros((n_rows, 1)), np.full(n_rows, target))
        assert model.intercept_ == pytest.approx(expected)


@pytest.mark.parametrize("layout", ["C", "csr32"])
def test_a_half_life_honours_the_penalty(layout):
    X, y = make_classes(1500, 60, density=0.05)
    model = SigmoidNeuron(alpha=10 / len(y), max_iter=60, tol=None, half_life=10_000)
    assert relative_gap(model.fit(LAYOUTS[layout](X), y), X, y, C=0.1) < 1e-3


def test_a_late_class_is_learnt():
    rng, centres = np.random.default_rng(0), np.array([[2, 0], [-2, 0], [0, 3.0]])
    model = SigmoidNeuron(half_life=500)
    for n_classes, n_rows in (2, 50_000), (3, 2000):
        labels = rng.integers(n_classes, size=n_rows)
        model.partial_fit(centres[labels] + rng.normal(size=(n_rows, 2)), labels, classes=range(3))
    assert model.score(centres[2] + rng.normal(size=(1000, 2)), np.full(1000, 2)) > 0.85


@pytest.mark.parametrize("n_seen", [0, 1, 30, 4000])
@pytest.mark.parametrize("n_more", [3, 20, 200])
def test_assigned_weights_are_only_nudged(n_seen, n_more):
    fitted, model = LogisticRegression().fit(X, y), SigmoidNeuron()
    if n_seen:
        model.partial_fit(X[:n_seen], y[:n_seen], classes=[0, 1])
    model.coef_, model.intercept_ = fitted.coef_.copy(), fitted.intercept_.copy()
    model.partial_fit(X[-n_more:], y[-n_more:], classes=[0, 1])
    assert loss(fitted) != loss(model) < 1.03 * loss(fitted)


@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 1e-3},
        {"alpha": 0},
        {"half_life": 1000},
        {"average": False},
        {"learning_rate": "constant", "eta0": 1e-3},
    ],
    ids=str,
)
def test_a_change_of_parameters_keeps_what_was_learnt(layout, change):
    rows = LAYOUTS[layout](PLAIN)
    model = SigmoidNeuron().partial_fit(rows, y, classes=[0, 1])
    before, defaults = weights_of(model), model.get_params()
    for parameters in change, defaults:
        model.set_params(**parameters).partial_fit(rows[:1], y[:1])
        assert_allclose(weights_of(model), before, atol=0.1)  # about one step that is not averaged


@pytest.mark.parametrize("make", [SigmoidNeuron, lambda: Perceptron(average=True)])
def test_buckets_that_were_never_seen_cost_nothing_in_a_pickle(make):
    columns = np.random.default_rng(0).integers(2**18, size=5000)
    rows = sparse.csr_array((np.ones(5000), (np.arange(5000) // 10, columns)), (500, 2**18))
    model = make().partial_fit(rows[:300], y[:300], classes=[0, 1])
    stored = pickle.dumps(model)
    assert len(stored) < model.coef_.nbytes / 5
    resumed = (each.partial_fit(rows[300:], y[300:500]) for each in (model, pickle.loads(stored)))
    assert_array_equal(*map(weights_of, resumed))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [Perceptron, SigmoidNeuron])
def test_testing_before_training_predicts_from_the_model_that_is_read(kernels, kind, dtype):
    rows, labels = make_classes(30, 21, 3)
    rows, tested, read = rows.astype(dtype), kind(average=5), kind(average=5)
    for index in range(29):
        for model in tested, read:
            model.partial_fit(rows[index : index + 1], labels[index : index + 1], classes=[0, 1, 2])
        found, twin = tested.decision_function(rows[-1:]), LogisticRegression()
        twin.coef_, twin.intercept_ = read.coef_, read.intercept_
        assert_array_equal(found, twin.decision_function(rows[-1:]), strict=True)


def test_an_edit_in_place_survives_a_pickle_and_a_sparse_row():
    model = SigmoidNeuron().partial_fit(csr(PLAIN), y, classes=[0, 1])
    model.coef_[0, 3] = 7
    assert pickle.loads(pickle.dumps(model)).coef_[0, 3] == 7
    assert model.partial_fit(csr(PLAIN[:1]), y[:1]).coef_[0, 3] == pytest.approx(7, abs=0.01)
