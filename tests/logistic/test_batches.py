"""LogisticRegression.partial_fit."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from internals import count_passes
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, csr, make_classes, objective, relative_gap, weights_of

from fastperc import LogisticRegression


def table(n_rows, n_features, n_classes):
    plain, y = make_classes(n_rows, n_features, n_classes)
    return (plain + 4) * np.logspace(0, 3, n_features), y


def feed(model, X, y, size, weights=None):
    for rows in np.array_split(np.arange(len(y)), len(y) // size):
        model.partial_fit(
            X[rows], y[rows], range(y.max() + 1), None if weights is None else weights[rows]
        )
    return model


def gap(model, X, y, weights=None):
    best = LogisticRegression(**model.get_params()).fit(X, y, weights)
    found, lowest = (objective(weights_of(each), X, y, model.C, weights) for each in (model, best))
    return found / lowest - 1


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize(
    "options", [{}, {"C": 1e-3}, {"C": np.inf}, {"fit_intercept": False}], ids=str
)
def test_one_pass_ends_near_the_optimum(n_classes, layout, options):
    X, y = table(10_000, 8, n_classes)
    weights = np.random.default_rng(0).exponential(size=len(y)) * np.linspace(1, 3, len(y))
    model = feed(LogisticRegression(**options), LAYOUTS[layout](X), y, 1000, weights)
    assert 0 < gap(model, X, y, weights) < 1e-4
    assert model.optimality_bound_ == np.inf


@pytest.mark.parametrize(
    ("n_features", "n_classes", "density"),
    [(10, 2, 1), (10, 4, 1), (150, 2, 1), (60, 6, 1), (900, 2, 0.02)],
)
def test_a_daily_update_gains_most_of_what_a_refit_would(n_features, n_classes, density):
    X, y = make_classes(12_000, n_features, n_classes, density=density)
    X = csr(X) if density < 1 else 100 * (X + 5)
    model = pickle.loads(pickle.dumps(LogisticRegression().fit(X[:6000], y[:6000])))
    before = gap(model, X, y)
    assert gap(feed(model, X[6000:], y[6000:], 1000), X, y) < before / 5


def test_empty_columns_of_the_fit_can_be_learnt_later():
    X, y = make_classes(4000, 6)
    X[:2000, 0] = 0
    rows = csr(X)
    rows.resize(4000, 100_000)
    model = LogisticRegression().fit(rows[:2000], y[:2000]).partial_fit(rows[2000:], y[2000:])
    assert gap(model, rows, y) < 1e-3


def test_the_first_batch_is_a_fit():
    X, y = table(300, 4, 3)
    assert relative_gap(LogisticRegression().partial_fit(X, y, classes=[0, 1, 2]), X, y) < 1e-4


def test_single_rows_move_a_long_history():
    X, y = make_classes(101_000, 2)
    model = LogisticRegression().fit(X[:100_000], y[:100_000])
    whole = LogisticRegression().fit(X[:100_100], y[:100_100])
    wanted = weights_of(whole) - (before := weights_of(model))
    for index in range(100_000, 100_100):
        model.partial_fit(X[index : index + 1], y[index : index + 1])
    assert np.linalg.norm(weights_of(model) - before - wanted) < 0.2 * np.linalg.norm(wanted)


@pytest.mark.parametrize("multi_class", ["multinomial", "ovr"])
def test_a_class_may_come_late(multi_class):
    X, y = make_classes(6000, 3, 3)
    order = np.argsort((y == 2) & (np.arange(6000) < 1000), kind="stable")
    model = feed(LogisticRegression(multi_class=multi_class), X[order], y[order], 500)
    expected = LogisticRegression(multi_class=multi_class).fit(X, y)
    assert np.mean(model.predict(X) == expected.predict(X)) > 0.9


def test_a_half_life_weighs_the_earlier_batches_down_and_fit_ignores_it():
    X, y = make_classes(6000, 3)
    X[3000:, 0] *= 1.3
    model = LogisticRegression(half_life=1500).fit(X[:3000], y[:3000])
    assert_array_equal(model.coef_, LogisticRegression().fit(X[:3000], y[:3000]).coef_)
    expected = LogisticRegression().fit(X, y, np.repeat([0.25, 1], 3000))
    assert_allclose(
        weights_of(model.partial_fit(X[3000:], y[3000:])), weights_of(expected), atol=5e-3
    )


def test_a_wide_fit_keeps_its_summary_at_no_pass_and_little_room(monkeypatch):
    X, y = make_classes(300, 3000, density=0.01)
    passes = count_passes(monkeypatch)
    model, n_passes = LogisticRegression().fit(csr(X), y), len(passes)
    assert len(pickle.dumps(model)) < 2.1 * model.coef_.nbytes
    monkeypatch.setattr("fastperc.logistic.recorder", lambda *_: None)
    LogisticRegression().fit(csr(X), y)
    assert len(passes) == 2 * n_passes


def test_refusals_leave_the_model_as_it_was():
    X, y = make_classes(n_classes=3)
    with pytest.raises(ValueError, match="classes must be passed"):
        LogisticRegression().partial_fit(X, y)
    for change, rows, labels, message in [
        ({"l1_ratio": 0.5}, X, y, "L1"),
        ({"class_weight": "balanced"}, X, y, "balanced"),
        ({"multi_class": "ovr"}, X, y, "multi_class has changed"),
        ({"half_life": 0}, X, y, "half_life"),
        ({}, X * np.nan, y, "NaN"),
        ({}, X[:, 1:], y, "features"),
        ({}, X, y + 1, "not in classes"),
    ]:
        model = LogisticRegression().fit(X, y).set_params(**change)
        before = pickle.dumps(model)
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, labels)
        assert pickle.dumps(model) == before


def test_a_model_with_no_summary_says_so():
    stored = pickle.loads((Path(__file__).parents[1] / "stored/v2-logistic.pickle").read_bytes())
    X, y = stored["X"], stored["y"]
    once_sparse = LogisticRegression().fit(X, y).set_params(l1_ratio=1).fit(X, y)
    for model in stored["model"], once_sparse:
        with pytest.raises(ValueError, match=r"older release.*Call fit again"):
            model.set_params(l1_ratio=0).partial_fit(X, y)
