"""Offsets, trials, penalty factors and bounds. FASTPERC_PROBLEMS=1000 runs the whole sweep."""

import os
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, class_scores, csr, documents, make_classes, weights_of
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_validate

from fastperc import LogisticRegression, LogisticRegressionCV, logistic_path


class Problem:
    """A random shape under a random choice of the options, and its objective in plain NumPy."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        n_rows, width = int(10 ** rng.uniform(1.6, 3.5)), int(10 ** rng.uniform(0, 2.2))
        X, self.y = make_classes(
            n_rows, width, rng.choice([2, 2, 2, 4]), seed, rng.choice([1, 0.3])
        )
        units = 10 ** rng.uniform(-1, 3, width) if rng.random() < 0.5 else np.ones(width)
        self.X, self.counts = (X + rng.choice([0, 0, 20])) * units, np.eye(self.y.max() + 1)[self.y]
        self.layout, self.per_row, self.offset = LAYOUTS[rng.choice(list(LAYOUTS))], {}, 0
        if self.y.max() == 1 and rng.random() < 0.5:
            self.offset = self.per_row["offset"] = rng.normal(rng.choice([0, 30]), 2, n_rows)
        if self.y.max() == 1 and rng.random() < 0.5:
            trials = self.per_row["trials"] = rng.integers(0, 30, n_rows)
            self.y = rng.binomial(trials, 0.2 + 0.5 * self.y)
            self.counts = np.column_stack([trials - self.y, self.y])
        self.factors = rng.choice([1, 0.1, 7], width) if rng.random() < 0.7 else np.ones(width)
        self.factors[: min(rng.integers(3), width - 1) * (n_rows > 100)] = 0
        self.lower, self.upper = np.full(width, -np.inf), np.full(width, np.inf)
        if rng.random() < 0.6:
            pairs = [
                (-np.inf, np.inf),
                (0, np.inf),
                (-np.inf, 0),
                (-0.1, 0.1),
                (0.05, 9),
                (0.2, 0.2),
            ]
            self.lower, self.upper = np.array(pairs)[rng.integers(6, size=width)].T / units
        self.model = LogisticRegression(
            C=10 ** rng.uniform(-3, 2),
            l1_ratio=rng.choice([0, 0, 0.5, 1]),
            fit_intercept=bool(
                rng.random() < 0.85 or self.X.mean() > 1 or np.mean(self.offset) > 9
            ),
            penalty_factor=self.factors,
            bounds=(self.lower, self.upper),
        )

    def fit(self, **options):
        return self.model.set_params(**options).fit(self.layout(self.X), self.y, **self.per_row)

    def evaluate(self, coef, intercept, sizes):
        """Return the objective, given |coef|, and the slopes of its smooth terms."""
        scores = class_scores(self.X, coef, intercept)
        scores[:, -1] += self.offset
        logs, share = log_softmax(scores, axis=1), self.model.l1_ratio
        residuals = (np.exp(logs) * self.counts.sum(1, keepdims=True) - self.counts)[
            :, -len(coef) :
        ]
        strengths = self.factors / self.model.C
        penalty = np.sum(strengths * ((1 - share) / 2 * coef**2 + share * sizes))
        slopes = residuals.T @ self.X + (1 - share) * strengths * coef
        return penalty - np.sum(self.counts * logs), slopes, residuals.sum(axis=0)

    def value(self):
        return self.evaluate(self.model.coef_, self.model.intercept_, abs(self.model.coef_))[0]

    def lowest(self):
        """Go on from the model by L-BFGS-B, with each coefficient as two parts of one sign."""
        coef, count = self.model.coef_, len(self.model.coef_)
        shift = self.X.mean(axis=0) * self.model.fit_intercept
        units = np.linalg.norm(self.X - shift, axis=0) + 1
        kinks = self.model.l1_ratio * self.factors / self.model.C

        def evaluate(flat):
            parts = flat[:-count].reshape(2, count, -1) / units
            coef = parts[0] - parts[1]
            value, slopes, rest = self.evaluate(coef, flat[-count:] - coef @ shift, parts.sum(0))
            slopes -= rest[:, None] * shift
            slopes = np.array([kinks + slopes, kinks - slopes]) / units
            return value, np.append(slopes, rest * self.model.fit_intercept)

        ends = np.array([[self.lower, -self.upper], [self.upper, -self.lower]]).clip(0) * units
        limits = [*zip(*ends[:, :, None].repeat(count, 2).reshape(2, -1), strict=True)]
        start = np.append(
            np.array([coef, -coef]).clip(0) * units, self.model.intercept_ + coef @ shift
        )
        options = {"ftol": 1e-15, "gtol": 0, "maxiter": 200}
        limits += [(None, None)] * count
        return minimize(evaluate, start, jac=True, bounds=limits, options=options).fun


@pytest.mark.parametrize("seed", range(int(os.environ.get("FASTPERC_PROBLEMS", 60))))
@pytest.mark.usefixtures("each_solver")
def test_a_fit_is_proven_and_the_bound_holds_wherever_it_stops(seed):
    problem = Problem(seed)
    model, lowest = problem.fit(), problem.lowest()
    assert 1 - lowest / problem.value() <= model.optimality_bound_ + 1e-11 <= 1.001e-6
    for max_iter in 0, 2, 5:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            problem.fit(max_iter=max_iter)
        assert 1 - lowest / problem.value() <= model.optimality_bound_ + 1e-11
        assert_array_equal(model.coef_.clip(problem.lower, problem.upper), model.coef_)


X, y = make_classes(600, 4)
OFFSET, TRIALS = np.random.default_rng(1).normal(size=600), np.arange(600) % 9
SUCCESSES = np.random.default_rng(1).binomial(TRIALS, expit(X[:, 0] + OFFSET))


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.filterwarnings("ignore:::glum", "ignore::DeprecationWarning")
def test_agrees_with_glum(l1_ratio):
    glum = pytest.importorskip("glum")
    factors, lower, upper = (
        np.array([0, 1, 3, 0.5]),
        np.array([-9, 0, 0, -9.0]),
        np.array([9, 9, 9, -0.3]),
    )
    ours = LogisticRegression(alpha=12, l1_ratio=l1_ratio, penalty_factor=factors, tol=1e-8)
    ours.set_params(bounds=(lower, upper)).fit(X, y, offset=OFFSET)
    theirs = glum.GeneralizedLinearRegressor(
        family="binomial", alpha=12 / 600, l1_ratio=l1_ratio, P1=factors, P2=factors,
        lower_bounds=lower, upper_bounds=upper, gradient_tol=1e-10,
    ).fit(X, y, offset=OFFSET)  # fmt: skip
    assert_allclose(weights_of(ours), weights_of(theirs), atol=1e-6)
    assert_allclose(
        ours.predict_proba(X, OFFSET)[:, 1], theirs.predict(X, offset=OFFSET), atol=1e-6
    )


@pytest.mark.parametrize("layout", ["C", "csr32"])
def test_trials_are_their_successes_and_failures_as_weighted_rows(kernels, layout):
    weights, doubled = 1 + np.arange(600) % 3, np.vstack([X, X])
    found = LogisticRegression(tol=1e-8).fit(LAYOUTS[layout](X), SUCCESSES, weights, trials=TRIALS)
    counts = np.tile(weights, 2) * np.append(TRIALS - SUCCESSES, SUCCESSES)
    expected = LogisticRegression(tol=1e-8).fit(doubled, np.repeat([0, 1], 600), counts)
    assert found.classes_.tolist() == [0, 1]
    assert_allclose(weights_of(found), weights_of(expected), atol=1e-8)


def test_every_prediction_adds_the_offset(kernels):
    model = LogisticRegression().fit(X, np.array(["no", "yes"])[y], offset=OFFSET)
    scores = X @ model.coef_[0] + model.intercept_ + OFFSET
    assert_allclose(model.decision_function(csr(X), OFFSET), scores)
    assert_allclose(model.predict_proba(X, OFFSET)[:, 1], expit(scores))
    assert_allclose(model.predict_log_proba(X, OFFSET)[:, 0], -np.logaddexp(0, scores))
    assert_array_equal(model.predict(X, OFFSET) == "yes", scores > 0)
    assert (
        model.score(X, model.predict(X, OFFSET), offset=OFFSET)
        == 1
        > model.score(X, model.predict(X, OFFSET), offset=0)
    )


def test_an_offset_is_routed():
    train, test = np.arange(400), np.arange(400, 600)
    with config_context(enable_metadata_routing=True):
        model = LogisticRegression().set_fit_request(offset=True).set_score_request(offset=True)
        found = cross_validate(model, X, y, cv=[(train, test)], params={"offset": 3 * OFFSET})
    model.fit(X[train], y[train], offset=3 * OFFSET[train])
    assert found["test_score"] == model.score(X[test], y[test], offset=3 * OFFSET[test])


@pytest.mark.parametrize("on_dask", [False, True])
def test_cross_validation_and_the_path_take_every_control(on_dask):
    rows = pytest.importorskip("dask.array").from_array(X, (250, 4)) if on_dask else X
    controls = {"bounds": {"x1": (0.1, None)}, "penalty_factor": {"x0": 0}, "tol": 1e-7}
    per_row, (train, test) = {"offset": OFFSET, "trials": TRIALS}, next(KFold(2).split(X))
    search = LogisticRegressionCV(Cs=[0.01], cv=KFold(2), scoring="neg_log_loss", **controls)
    search.fit(rows, SUCCESSES, **per_row)
    single = LogisticRegression(C=0.01, **controls)
    single.fit(X[train], SUCCESSES[train], offset=OFFSET[train], trials=TRIALS[train])
    p = np.tile(single.predict_proba(X[test], OFFSET[test])[:, 1], 2)
    counts = np.append((TRIALS - SUCCESSES)[test], SUCCESSES[test])
    assert search.scores_[1][0, 0] == pytest.approx(
        -log_loss(np.repeat([0, 1], 300), p, sample_weight=counts)
    )
    assert_allclose(search.coef_, single.fit(X, SUCCESSES, **per_row).coef_, atol=1e-6)
    path = logistic_path(rows, SUCCESSES, [1e-3, 0.01], **controls, **per_row)
    assert_allclose(path.coefs[1], single.coef_, atol=1e-6)
    assert_allclose(search.predict_proba(rows, OFFSET), single.predict_proba(X, OFFSET), atol=1e-6)


def test_every_spelling_of_the_bounds():
    table = pd.DataFrame({"job": np.array(list("abc"))[np.arange(600) % 3], "size": X[:, 0]})
    spellings = [
        {"job": (0.5, None), "job[b]": (None, -2), "size": (1e-3, 1e-3)},
        [(0.5, None), (None, -2), (0.5, np.inf), (1e-3, 1e-3)],
        ([0.5, None, 0.5, 1e-3], np.array([np.inf, -2, np.inf, 1e-3])),
    ]
    first, *others = (LogisticRegression(bounds=each).fit(table, y).coef_[0] for each in spellings)
    assert first[[1, 3]].tolist() == [-2, 1e-3]
    assert_array_equal(others, [first] * 2)
    assert LogisticRegression(bounds=(0, None)).fit(X.astype("f"), y).coef_.min() == 0
    by_column = LogisticRegression(penalty_factor=[1e9, 0]).fit(table, y).coef_[0]
    assert (abs(by_column) < 1e-6).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"bounds": {"x9": (0, 1)}}, {}, r"bounds names \['x9'\]"),
        ({"penalty_factor": {"age": 0}}, {}, r"penalty_factor names \['age'\]"),
        ({"bounds": {"x2": (1, 0)}}, {}, "'x2' are crossed"),
        ({"bounds": {"x2": (np.nan, 0)}}, {}, "'x2' are crossed"),
        ({"bounds": {"x2": 0}}, {}, "pair"),
        ({"penalty_factor": [1, 2]}, {}, "X has 4 columns"),
        ({"penalty_factor": [1, 2, -1, 1]}, {}, "at least 0"),
        ({}, {"offset": OFFSET + np.inf}, "offset contains infinity"),
        ({}, {"offset": OFFSET[1:]}, "offset.shape"),
        ({}, {"offset": OFFSET, "y": np.arange(600) % 3}, "two classes only"),
        ({}, {"trials": TRIALS, "y": SUCCESSES + 1}, "1 successes in 0 trials"),
        ({"class_weight": "balanced"}, {"trials": 1}, "not supported with trials"),
    ],
)
def test_bad_controls(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit(X, **{"y": y} | arguments)


def test_partial_fit_refuses_what_it_cannot_keep():
    with pytest.raises(ValueError, match="bounds"):
        LogisticRegression(bounds=(0, None)).partial_fit(X, y, classes=[0, 1])
    with pytest.raises(ValueError, match="an offset"):
        LogisticRegression().fit(X, y, offset=OFFSET).partial_fit(X, y)


def choices(capsys, X, y, offset=None, **options):
    model = LogisticRegression(verbose=2, **options).fit(X, y, offset=offset)
    assert model.optimality_bound_ <= 1e-6
    lines = capsys.readouterr().out.splitlines()
    marks = " start: ", " precision: float32", " method: compiled"
    return [line for line in lines if any(mark in line for mark in marks)]


@pytest.mark.parametrize(
    ("data", "method"),
    [
        (lambda: make_classes(150_000, 30), "since the data is tall"),
        (lambda: make_classes(12_000, 200, 8), "float32"),
        (lambda: documents(1200, 3000), "conjugate gradients"),
        (lambda: (lambda X, y: (X / 10, y))(*make_classes(3000, 100, 30)), "dual ascent"),
        (lambda: make_classes(1000, 100, 5), "conjugate gradients"),
        (lambda: documents(9000, 12_000, length=60), "dual ascent"),
    ],
)
def test_an_idle_option_keeps_the_fast_method(capsys, data, method):
    X, y = data()
    plain, is_first = choices(capsys, X, y, C=10), np.arange(X.shape[1]) == 0
    assert any(method in line for line in plain)
    bounds = np.where(is_first, -1e3, -np.inf), np.inf
    for options in {"bounds": bounds}, {"penalty_factor": 1.0 + is_first}, {"l1_ratio": 1e-7}:
        assert choices(capsys, X, y, C=10, **options) == plain
    if y.max() == 1:
        assert choices(capsys, X, y, np.full(len(y), 0.1), C=10) == plain
