import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, make_classes, relative_gap, weights_of
from scipy import sparse
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.multiclass import OneVsRestClassifier

from fastperc import LogisticRegression
from fastperc._runtime import parallel
from fastperc._solvers.preconditioners import factored


def test_two_points_worked_by_hand():
    # The optimum solves w = 2 sigmoid(-w).
    model = LogisticRegression().fit([[-1], [1]], [0, 1])
    assert_allclose(weights_of(model), [[0.6748316143, 0]], atol=1e-10)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
@pytest.mark.parametrize("C", [1e-3, 1, 100])
def test_unscaled_tables_reach_the_optimum(name, C):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = LogisticRegression(C=C).fit(X, y)
    assert relative_gap(model, X, y, C) < 1e-7
    assert model.optimality_gap_ <= 1e-8


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "digits"])
def test_very_rare_classes_reach_the_optimum(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    kept = (y > 0) | (np.cumsum(y == 0) <= 2)
    assert relative_gap(LogisticRegression().fit(X[kept], y[kept]), X[kept], y[kept]) < 1e-7


@pytest.mark.filterwarnings("ignore::fastperc.ScaleWarning")
@given(
    shape=st.sampled_from([(12, 30), (60, 1), (300, 7), (700, 33), (3000, 5)]),
    n_classes=st.sampled_from([2, 3, 6]),
    layout=st.sampled_from(list(LAYOUTS)),
    fit_intercept=st.booleans(),
    seed=st.integers(0, 999),
)
def test_any_units_and_weights(kernels, shape, n_classes, layout, fit_intercept, seed):
    X, y = make_classes(*shape, n_classes, seed)
    rng = np.random.default_rng(seed)
    X = (X + 3 * rng.normal(size=shape[1])) * 10 ** rng.uniform(-3, 3, shape[1])
    weights = rng.exponential(size=len(y)) if seed % 2 else None
    model = LogisticRegression(fit_intercept=fit_intercept).fit(LAYOUTS[layout](X), y, weights)
    assert relative_gap(model, X, y, weights=weights) < 1e-7


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_diagonal_alone_reaches_the_optimum(monkeypatch, layout, n_classes, fit_intercept):
    monkeypatch.setattr(factored, "FACTOR_BYTES", 0)
    X, y = make_classes(2000, 30, n_classes, density=0.3)
    X[:, :2] += 5
    X *= np.logspace(-2, 4, 30)
    model = LogisticRegression(fit_intercept=fit_intercept).fit(LAYOUTS[layout](X), y)
    assert relative_gap(model, X, y) < 1e-7


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_tall_data_with_a_column_that_samples_miss(C, n_classes):
    X, y = make_classes(120_000, 12, n_classes)
    rare = np.arange(1, 13)
    X[:, 0], y[rare] = 0, np.minimum(rare % 4, n_classes - 1)
    X[rare, 0] = 500
    assert relative_gap(LogisticRegression(C=C).fit(X, y), X, y, C) < 1e-7


@pytest.mark.parametrize("n_classes", [2, 5])
def test_wide_sparse_data_has_no_gradient_left(n_classes):
    rng = np.random.default_rng(0)
    rows, columns = np.repeat(np.arange(3000), 12), rng.zipf(1.2, 36_000) % 20_000
    X = sparse.csr_array((rng.random(36_000), (rows, columns)), shape=(3000, 20_000))
    y = np.argmax(X @ rng.normal(size=(20_000, n_classes)), axis=1)
    model = LogisticRegression(tol=1e-8).fit(X, y)
    _, gradient, rest = reference.loss_and_gradient(X, y, model.coef_, model.intercept_)
    assert max(abs(gradient + model.coef_).max(), abs(rest).max()) < 1e-5


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"C": 0.01}, {"C": np.inf}, {"class_weight": "balanced"}, {"class_weight": {0: 3}}],
    ids=str,
)
def test_matches_scikit_learn(n_classes, options):
    X, y = make_classes(n_classes=n_classes)
    y = y.astype(float)
    ours = LogisticRegression(**options).fit(X, y)
    options = {"C": 1e12} if options.get("C") == np.inf else options
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, **options).fit(X, y)
    assert_allclose(weights_of(ours), weights_of(theirs), atol=1e-7)
    for method in "predict", "predict_proba", "predict_log_proba", "decision_function":
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)


def test_one_vs_rest_normalises_binary_models():
    X, y = make_classes(n_classes=4)
    ours = LogisticRegression(multi_class="ovr").fit(X, y)
    binary = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10)
    expected = OneVsRestClassifier(binary).fit(X, y).predict_proba(X)
    assert_allclose(ours.predict_proba(X), expected, atol=1e-7)
    assert ours.n_iter_.shape == (4,)


@pytest.mark.parametrize(
    ("options", "C"),
    [
        ({"solver": "liblinear", "dual": True, "intercept_scaling": 5}, 1),
        ({"solver": "saga", "penalty": "elasticnet", "l1_ratio": 0}, 1),
        ({"solver": "sag", "penalty": "l2", "l1_ratio": None}, 1),
        ({"solver": "newton-cholesky", "penalty": None}, np.inf),
        ({"solver": "lbfgs", "multi_class": "multinomial", "n_jobs": -1}, 1),
    ],
)
def test_every_spelling_reaches_the_same_optimum(options, C):
    X, y = make_classes(n_classes=3)
    model = LogisticRegression(**options).fit(X, y)
    assert_allclose(weights_of(model), reference.newton(X, y, C), atol=1e-8)


@pytest.mark.parametrize("tol", [1e-1, 1e-2, 1e-3])
def test_the_gap_is_a_fair_estimate(tol):
    X, y = datasets.load_digits(return_X_y=True)
    model = LogisticRegression(tol=tol).fit(X, y > 4)
    assert model.optimality_gap_ <= tol**2
    assert relative_gap(model, X, (y > 4).astype(int)) < 3 * tol**2


def test_tol_zero_stops_at_rounding_without_a_warning():
    X, y = make_classes(3000, 20, 3)
    model = LogisticRegression(tol=0).fit(X + 1e4, y)
    assert model.n_iter_[0] < 100
    assert_allclose(model.coef_, reference.newton(X, y)[:, :-1], atol=1e-8)


def test_running_out_of_iterations_warns_and_says_what_to_do():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter") as caught:
        model = LogisticRegression(max_iter=2).fit(*datasets.load_wine(return_X_y=True))
    assert caught[0].filename == __file__
    assert model.n_iter_ == [2]
    assert model.optimality_gap_ > 1e-3


@pytest.mark.parametrize("multi_class", ["auto", "ovr"])
def test_warm_start_goes_on_from_the_last_model(multi_class):
    X, y = make_classes(2000, 5, 3)
    model = LogisticRegression(warm_start=True, multi_class=multi_class).fit(X, y)
    assert model.n_iter_.min() > 2
    assert model.fit(X, y).n_iter_.max() <= 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_float32_stays_float32_and_reaches_the_optimum(layout):
    X, y = make_classes(5000, 30, 3)
    X = X.astype(np.float32)
    model = LogisticRegression().fit(LAYOUTS[layout](X), y)
    assert model.coef_.dtype == model.predict_proba(X).dtype == np.float32
    assert relative_gap(model, X.astype(float), y) < 1e-7


@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
@pytest.mark.parametrize("n_classes", [2, 5])
def test_threads_do_not_change_a_bit(layout, n_classes):
    X, y = make_classes(40_000, 60, n_classes, density=0.5)
    X = LAYOUTS[layout](X)
    one, three = (LogisticRegression(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(weights_of(one), weights_of(three))
    assert_array_equal(one.predict_proba(X), three.predict_proba(X))


@pytest.mark.parametrize("layout", ["C", "csr32"])
def test_chunks_in_waves_reach_the_optimum(monkeypatch, layout):
    monkeypatch.setattr(parallel, "LONGEST_TASK", 1e4)  # so there are more chunks than buffers
    monkeypatch.setattr(factored, "FACTOR_BYTES", 0)
    X, y = make_classes(20_000, 60, 3, density=0.5)
    assert relative_gap(LogisticRegression().fit(LAYOUTS[layout](X), y), X, y) < 1e-7


def test_verbose_shows_the_loss_and_the_gap(capsys):
    X, y = make_classes()
    model = LogisticRegression(verbose=1).fit(X, y)
    last = capsys.readouterr().out.split("\r")[-1]
    assert f"[{'#' * 20}] iteration {model.n_iter_[0]}," in last
    assert f"loss {reference.objective(weights_of(model), X, y):.9g}, gap" in last
