"""partial_fit, and the state that it keeps."""

import pickle
import tracemalloc
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, csr, make_classes, newton, objective, weights_of
from scipy import sparse
from sklearn.base import is_classifier

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron
from fastperc._online import epochs, stream

MODELS = {
    "perceptron": Perceptron,
    "averaged": partial(Perceptron, average=True, penalty="elasticnet", alpha=0.05),
    "argmax": partial(Perceptron, multi_class="argmax", class_weight={0: 2, 1: 0, 2: 1}),
    "sigmoid": partial(SigmoidNeuron, alpha=0.01, class_weight={0: 3}),
    "invscaling": partial(SigmoidNeuron, learning_rate="invscaling", average=9, alpha=0.5, eta0=1),
    "forgetful": partial(SigmoidNeuron, alpha=0.1, half_life=1),
    "linear": LinearNeuron,
    "constant": partial(LinearNeuron, learning_rate="constant"),
}
X, y = make_classes(80, 20, 3, density=0.3)


@pytest.fixture(params=MODELS)
def make(request):
    return partial(MODELS[request.param], shuffle=False)


def feed(model, X, y, **options):
    return model.partial_fit(
        X, y, **({"classes": [0, 1, 2]} if is_classifier(model) else {}), **options
    )


@given(
    cuts=st.sets(st.integers(1, 79)),
    layout=st.sampled_from(["C", "F", "csr32"]),
    meanwhile=st.sampled_from(["nothing", "read", "predict", "pickle"]),
)
def test_a_stream_is_the_same_however_it_is_cut(make, cuts, layout, meanwhile):
    rows, model = LAYOUTS[layout](X), make()
    for start, stop in pairwise([0, *sorted(cuts), 80]):
        feed(model, rows[start:stop], y[start:stop])
        if meanwhile == "read":
            weights_of(model)
        elif meanwhile == "predict":
            model.predict(rows[:1])
        elif meanwhile == "pickle":
            model = pickle.loads(pickle.dumps(model))
    whole = make(max_iter=1, tol=None).fit(rows, y)
    assert_allclose(weights_of(model), weights_of(whole), rtol=1e-13, atol=1e-15)
    assert_array_equal(weights_of(model), weights_of(feed(make(), rows, y)))
    assert model.t_ == whole.t_ == 81


def test_a_refused_batch_changes_nothing(make):
    for rows in X, csr(np.pad(X, ((0, 0), (0, 9000)))):
        model = feed(feed(make(), rows, y), rows, y)
        before = pickle.dumps(model)
        for bad_X, bad_y, message in [
            (rows[:1] * np.nan, y[:1], "NaN"),
            (rows[:1, 1:], y[:1], "features"),
            (rows[:1], [np.nan], "NaN"),
            (rows[:1], y[:2], "inconsistent"),
            (rows * np.where(np.arange(80) < 70, 1, 1e300)[:, None], y, "overflow|diverged"),
        ]:
            with pytest.raises(ValueError, match=message):
                feed(model, bad_X, bad_y)
            assert pickle.dumps(model) == before


@pytest.mark.parametrize("layout", ["C", "csr32", "csr64"])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("half_life", [None, 3000])
def test_blocks_of_rates_ignore_how_a_long_stream_is_cut(kernels, layout, n_classes, half_life):
    X, y = make_classes(9000, 7, n_classes, density=0.6)
    X[::997, 2] *= 1e3
    rows, options = LAYOUTS[layout](X), {"shuffle": False, "half_life": half_life}
    whole, model = (SigmoidNeuron(**options) for _ in range(2))
    whole.partial_fit(rows, y, range(n_classes))
    for start, stop in pairwise([0, 1, 300, *range(8000, 8100), 8777, 9000]):
        model.partial_fit(rows[start:stop], y[start:stop], list(range(n_classes)))
        model = pickle.loads(pickle.dumps(model)) if stop == 8050 else model
    assert_array_equal(weights_of(model), weights_of(whole))


@pytest.mark.parametrize("layout", ["C", "csr32"])
@pytest.mark.parametrize("batch_size", [1, 7, None])
@pytest.mark.parametrize("rate", ["auto", "constant"])
def test_the_shortcut_learns_as_the_checked_path_does(layout, batch_size, rate):
    options = {"batch_size": batch_size, "learning_rate": rate, "class_weight": {0: 3}}
    rows, quick, checked = LAYOUTS[layout](X), SigmoidNeuron(**options), SigmoidNeuron(**options)
    for span in np.s_[:30, 30:31, 31:]:
        feed(quick, rows[span], y[span])
        feed(checked, rows[span], y[span], sample_weight=np.ones(len(y[span])))
        assert_allclose(weights_of(quick), weights_of(checked), rtol=1e-12)
        assert (quick.loss_curve_, quick.t_) == (pytest.approx(checked.loss_curve_), checked.t_)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("weight", [0, 1])
def test_a_value_that_is_not_finite_is_refused_in_any_row(make, layout, value, word, weight):
    for row in 0, 79:
        broken, weights = X.copy(), np.ones(80)
        broken[row, -1], weights[row] = value, weight
        with pytest.raises(ValueError, match=word):
            make(max_iter=1, tol=None).fit(LAYOUTS[layout](broken), y, sample_weight=weights)


def test_an_interrupted_batch_changes_nothing(make, monkeypatch):
    rows = csr(np.pad(X, ((0, 0), (0, 9000))))
    model = feed(make(), rows, y)
    before = pickle.dumps(model)

    def interrupted(*arguments):
        epochs.run_epoch(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(stream, "run_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        feed(model, rows, y, sample_weight=np.ones(80))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("kind", [SigmoidNeuron, LogisticRegression])
@pytest.mark.parametrize("half_life", [None, 1000])
def test_a_sparse_batch_costs_its_entries_not_the_width(kind, half_life):
    rows = sparse.hstack([csr(X), sparse.csr_array((80, 2_000_000))], format="csr")
    model = feed(kind(half_life=half_life), rows, y)
    tracemalloc.start()
    feed(model, rows, y, sample_weight=np.ones(80)).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


@pytest.mark.parametrize("kind", [Perceptron, SigmoidNeuron])
def test_classes_are_checked_on_the_fast_path_too(kind):
    with pytest.raises(ValueError, match="classes must be passed"):
        kind().partial_fit(X, y)
    model = kind().partial_fit(X[:1], ["b"], classes=["c", "b", "a"]).partial_fit(X[:1], ["a"])
    assert model.classes_.tolist() == ["a", "b", "c"]
    with pytest.raises(ValueError, match="not in classes"):
        model.partial_fit(X[:1], ["d"])
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X[:1], ["a"], classes=["a", "b"])


def test_weights_that_the_user_changes_are_noticed():
    model = Perceptron().partial_fit([[1.0, 0]], [1], classes=[0, 1])
    row = np.array([[1.0, 1]])
    model.coef_ = np.array([[5.0, 5]])
    assert model.decision_function(row) == 11
    assert_array_equal(weights_of(model.partial_fit(row, [0])), [[4, 4, 0]])
    model.coef_[0, 0] = 9
    assert_array_equal(weights_of(model.partial_fit(row, [0])), [[8, 3, -1]])
    model.partial_fit(row, [1]).intercept_ = np.array([2.0])
    assert model.decision_function(row) == 13
    assert_array_equal(weights_of(model.partial_fit(row, [0])), [[7, 2, 1]])


def test_parameters_that_the_user_changes_are_noticed():
    row, class_weight = np.array([[1.0]]), {0: 1, 1: 1}
    model = Perceptron(class_weight=class_weight).partial_fit(row, [1], classes=[0, 1])
    assert model.set_params(eta0=3).partial_fit(row, [0]).decision_function(row) == -4
    class_weight[1] = 10
    assert model.partial_fit(row, [1]).decision_function(row) == 56
    model.eta0 = -1
    with pytest.raises(ValueError, match="eta0"):
        model.partial_fit(row, [1])


@pytest.mark.parametrize(
    "change",
    [{"learning_rate": "constant"}, {"alpha": 0.1}, {"average": False}, {"batch_size": 5}],
    ids=str,
)
def test_a_stream_goes_on_through_changes_of_rule_and_of_data(change):
    X, y = make_classes(3000, 6, 3, density=0.5)
    model = SigmoidNeuron(alpha=0.01)
    defaults, lowest = model.get_params(), objective(newton(X, y), X, y, np.inf)
    for index, convert in enumerate([np.float32, csr, np.array, csr, csr, np.asfortranarray]):
        feed(model.set_params(**(change if index % 2 else defaults)), convert(X), y)
        assert objective(weights_of(model), X, y, np.inf) < 1.2 * lowest
    assert model.coef_.dtype == np.float64


def test_rows_without_weight_are_absent(make):
    kept = np.arange(80) % 3 > 0
    junk = np.where(kept[:, None], X, 1e12)
    masked, plain = (
        make(max_iter=3, tol=None, shuffle=True),
        make(max_iter=3, tol=None, shuffle=True),
    )
    masked.fit(junk, y, sample_weight=kept)
    feed(masked, junk, y, sample_weight=np.zeros(80))
    assert_allclose(weights_of(masked), weights_of(plain.fit(X[kept], y[kept])), atol=1e-14)


def test_a_sparse_row_costs_its_entries_not_the_width(make):
    rows = sparse.hstack([csr(X), sparse.csr_array((80, 200_000))], format="csr")
    model, row = feed(make(), rows, y), rows[:1]
    tracemalloc.start()
    feed(model, row, y[:1]).predict(row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


@pytest.mark.parametrize("kind", [SigmoidNeuron, LinearNeuron])
def test_warm_start_is_like_more_epochs(kind):
    options = {"shuffle": False, "tol": None}
    model = kind(**options, max_iter=2, warm_start=True).fit(X, y).fit(X, y)
    assert_array_equal(weights_of(model), weights_of(kind(**options, max_iter=4).fit(X, y)))


def test_warm_start_refuses_another_problem():
    model = Perceptron(warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="same classes"):
        model.fit(X, y + 1)
    with pytest.raises(ValueError, match="needs 20 features"):
        model.fit(X[:, :3], y)


def test_early_stopping_needs_rows_to_hold_out():
    with pytest.raises(ValueError, match="early_stopping cannot hold out"):
        Perceptron(early_stopping=True).fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="early_stopping should be False"):
        feed(Perceptron(early_stopping=True), X, y)
