"""Unpenalised columns on hostile data. FASTPERC_PROBLEMS=1000 runs the whole sweeps."""

import os
import re
import warnings

import numpy as np
import pytest
from internals import count_passes
from numpy.testing import assert_allclose
from reference import LAYOUTS, csr, documents, make_classes, weights_of
from scipy.optimize import linprog, minimize
from scipy.special import expit, log_softmax
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, LogisticRegressionCV, logistic_path

SEEDS = range(int(os.environ.get("FASTPERC_PROBLEMS", 80)))


def fit_noting(model, *data, **per_row):
    """Return the messages of the fit's warnings."""
    with warnings.catch_warnings(record=True, action="always") as seen:
        model.fit(*data, **per_row)
    assert all(each.category is ConvergenceWarning for each in seen), seen[0].message
    return [str(each.message) for each in seen]


class Disguised:
    """A tame problem, and the same one with its first two columns, both unpenalised, made wild."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        n_rows, width = int(10 ** rng.uniform(2.3, 4.3)), rng.choice([3, 8, 40])
        self.tame, self.y = make_classes(n_rows, width, rng.choice([2, 2, 3]), seed)
        self.tame[:, :2] = (1024 * self.tame[:, :2]).round() / 1024  # so that sums are exact
        self.weights = rng.choice([0, 0.5, 3], n_rows) if rng.random() < 0.3 else np.ones(n_rows)
        self.factors = np.append([0, 0], np.ones(width - 2))
        self.C, self.l1_ratio = 10 ** rng.uniform(-2, 1), rng.choice([0, 0, 0.5, 1])
        self.kind = rng.choice(["sentinel", "times", "copy", "levels", "units"])
        self.layout, self.rng = LAYOUTS[rng.choice(list(LAYOUTS))], rng
        if self.kind == "times":
            self.tame[:, 0] = (rng.random(n_rows) * 2**20).round() / 2**20
        elif self.kind == "levels":
            self.tame[:, :2] = rng.integers(3, size=(n_rows, 1)) == [0, 1]

    def value(self, X, y, weights, factors, coef, intercept):
        """Return the objective and the residuals, in the precision of the arguments."""
        scores = np.pad(X @ coef.T + intercept, [(0, 0), (int(len(coef) == 1), 0)])
        logs, share = log_softmax(scores, axis=1), self.l1_ratio
        penalty = np.sum(factors * ((1 - share) / 2 * coef**2 + share * abs(coef))) / self.C
        residuals = weights[:, None] * (np.exp(logs) - np.eye(scores.shape[1])[y])
        return penalty - weights @ logs[np.arange(len(y)), y], residuals[:, -len(coef) :]

    def optimum(self):
        """Return that of the tame problem, by L-BFGS-B on each coefficient's two signed parts."""
        count, data = self.y.max() + (self.y.max() > 1), (self.tame, self.y, self.weights)
        kinks, ridges = np.outer([self.l1_ratio, 1 - self.l1_ratio], self.factors / self.C)

        def evaluate(flat):
            up, down = flat[:-count].reshape(2, count, -1)
            value, residuals = self.value(*data, self.factors, up - down, flat[-count:])
            slopes = residuals.T @ self.tame + ridges * (up - down)
            value += np.sum(kinks * (up + down - abs(up - down)))
            return value, np.append([kinks + slopes, kinks - slopes], residuals.sum(axis=0))

        limits = [(0, None)] * (2 * count * len(kinks)) + [(None, None)] * count
        options = {"ftol": 1e-16, "gtol": 1e-9, "maxiter": 2000}
        found = minimize(evaluate, np.zeros(len(limits)), jac=True, bounds=limits, options=options)
        return np.subtract(*found.x[:-count].reshape(2, count, -1)), found.x[-count:], found.fun

    def wild(self, coef):
        """Return X, y, weights and factors, whose optimum has the tame one's value."""
        X, y, weights, factors, rng = self.tame.copy(), self.y, self.weights, self.factors, self.rng
        if self.kind == "sentinel":  # in a row that the optimum gets right
            sentinel = rng.choice([-999_999, 2.0**31, 2.0**63, -1e30, 3.4e38])
            label = np.argmax(sentinel * np.append([0] * (len(coef) == 1), coef[:, 0]))
            X, y, weights = np.vstack([X, X[0]]), np.append(y, label), np.append(weights, 1)
            X[-1, 0] = sentinel
        elif self.kind == "times":
            X[:, 0] = 2.0 ** rng.integers(10, 38) * (X[:, 0] + rng.choice([0, 30]))
            X[:, 1] += X[:, 0]
        elif self.kind == "units":
            X[:, :2] *= 2.0 ** rng.integers(-60, 60, 2)
        else:
            extra = X[:, 0] + X[:, 1] if self.kind == "copy" else 1 - X[:, 0] - X[:, 1]
            X, factors = np.column_stack([X, extra]), np.append(factors, 0)
        return X, y, weights, factors


@pytest.mark.parametrize("seed", sorted({*SEEDS, 42, 263, 1149}))
def test_the_bound_holds_and_a_silent_fit_is_right(seed):
    problem = Disguised(seed)
    coef, _, lowest = problem.optimum()
    X, y, weights, factors = problem.wild(coef)
    model = LogisticRegression(C=problem.C, l1_ratio=problem.l1_ratio, penalty_factor=factors)
    for max_iter in 3, 12, 1000:
        notes = fit_noting(model.set_params(max_iter=max_iter), problem.layout(X), y, weights)
        found = (each.astype(np.longdouble) for each in (model.coef_, model.intercept_))
        value = problem.value(X.astype(np.longdouble), y, weights, factors, *found)[0]
        assert 1 - lowest / value <= model.optimality_bound_ + 1e-11
        assert notes or 1 - lowest / value <= 1e-6
        assert not any("separated" in note for note in notes)
    # The documented limits: times that share eight digits, or the wildest values in 3 classes.
    largest = {"times": 1e8, "sentinel": 1e25 if len(coef) > 1 else np.inf}.get(
        problem.kind, np.inf
    )
    assert not notes or abs(X).max() > largest
    assert problem.kind in ("times", "units") or abs(model.coef_).max() < 100


def is_separable(X, y, fit_intercept, lower):
    """By a linear program: is there a direction that helps a row and harms none?"""
    A, eye = np.column_stack([X, np.full(len(X), 1.0 * fit_intercept)]), np.eye(y.max() + 1)
    pairs = [(row, label, rival) for row, label in zip(A, y, strict=True) for rival in set(y)]
    gains = np.array(
        [np.outer(eye[label] - eye[rival], row).ravel() for row, label, rival in pairs]
    )
    limits = [(max(-1, each), 1) for each in np.append(lower, -1)] * len(eye)
    limits[: A.shape[1] * (len(eye) == 2)] = [(0, 0)] * A.shape[1] * (len(eye) == 2)
    return -linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=limits).fun > 1e-6


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fit_warns_of_separation_exactly_where_a_linear_program_finds_it(seed):
    rng = np.random.default_rng(seed)
    n_rows, width, n_classes = rng.choice([25, 80, 400]), rng.integers(2, 8), rng.choice([2, 2, 3])
    X, y = make_classes(n_rows, width, n_classes, seed, rng.choice([1, 0.3, 0.1]))
    X = (2 * X).round()
    if rng.random() < 0.5:  # a few rows of one class stand out, but in no one column
        X[:, 0] = X[:, 1] + (y == 1) * (rng.random(n_rows) < 0.15)
    factors = np.append([0, 0], rng.choice([0, 1], width - 2) * (rng.random() < 0.5))
    lower = np.where(rng.random(width) < rng.choice([0, 0, 0.4]), 0, -np.inf)
    weights = rng.choice([0, 0.01, 1, 30], n_rows) if rng.random() < 0.3 else np.ones(n_rows)
    weights[:n_classes] = 1
    model = LogisticRegression(
        l1_ratio=rng.choice([0, 0, 1]),
        fit_intercept=rng.random() < 0.8,
        penalty_factor=factors,
        bounds=(lower, np.inf),
    )
    held = LAYOUTS[rng.choice(list(LAYOUTS))](X * 10.0 ** rng.integers(-3, 4, width))
    notes, kept, free = fit_noting(model, held, y, weights), weights > 0, factors == 0
    expected = is_separable(X[kept][:, free], y[kept], model.fit_intercept, lower[free])
    assert ["no optimum" in note for note in notes] == [True] * expected
    assert not expected or model.optimality_bound_ == np.inf


def separated(kind, n_rows=3000):
    """Return rows, labels, and the columns that are to blame."""
    X, y = make_classes(n_rows, 4)
    is_flagged = (y == 1) & (np.arange(n_rows) % 40 == 0)
    if kind == "flag":
        X[:, 2] = is_flagged
    elif kind == "complement":
        X[:, 2] = 7 - 2 * is_flagged
    elif kind == "complete":
        y = (X[:, 1] > X[:, 2]).astype(int)
    else:
        X[:, 2] = X[:, 1] + is_flagged
    if kind == "beside a sentinel":
        X[1, 0] = 1e19 * np.sign(np.corrcoef(X[:, 0], y)[0, 1]) * (2 * y[1] - 1)
    return X, y, {"x2"} if kind in ("flag", "complement") else {"x1", "x2"}


@pytest.mark.parametrize("kind", ["flag", "complement", "complete", "pair", "beside a sentinel"])
@pytest.mark.parametrize("layout", ["C", "F", "csr32"])
def test_with_no_optimum_the_model_is_a_very_weak_ridge_and_the_columns_are_named(
    kernels, kind, layout
):
    X, y, blamed = separated(kind)
    model = LogisticRegression(C=np.inf, tol=1e-7)
    (note,) = fit_noting(model, LAYOUTS[layout](X), y)
    named = re.findall(r"x\d", note)
    assert set(named[: len(blamed)]) == blamed
    assert kind == "complete" or len(named) == len(blamed)
    expected = LogisticRegression(C=1e6, tol=1e-7).fit(LAYOUTS[layout](X), y)
    assert_allclose(weights_of(model), weights_of(expected), rtol=1e-3, atol=1e-5)


def test_a_column_in_small_units_is_not_crushed_by_that_ridge():
    X, y, _ = separated("flag")
    plain, small = LogisticRegression(C=np.inf), LogisticRegression(C=np.inf)
    assert fit_noting(plain, X, y) == fit_noting(small, X * 1e-9, y)
    assert_allclose(small.predict_proba(X * 1e-9), plain.predict_proba(X), atol=1e-3)


def test_separable_text_costs_no_more_than_its_weak_ridge(monkeypatch):
    (X, y), passes = documents(), count_passes(monkeypatch)
    expected, n_passes = LogisticRegression(C=1e6).fit(X, y), len(passes)
    with pytest.warns(ConvergenceWarning, match=r"optimum: x\d+, .* and [\d,]+ more\."):
        model = LogisticRegression(C=np.inf).fit(X, y)
    assert len(passes) <= 2 * n_passes + 2
    assert_allclose(model.coef_, expected.coef_)


def test_paths_folds_and_one_vs_rest_say_so_too():
    X, y, _ = separated("flag", 400)
    for call in (
        lambda: logistic_path(X, y, [1, np.inf]),
        lambda: LogisticRegressionCV(Cs=2, penalty_factor={"x2": 0}).fit(X, y),
        lambda: LogisticRegression(C=np.inf, multi_class="ovr").fit(X, y + y * (X[:, 0] > 0)),
        lambda: LogisticRegression(C=np.inf).fit(X, 3 * y + (1 - y), trials=3),
    ):
        with pytest.warns(ConvergenceWarning, match=r"optimum: x2\.") as seen:
            call()
        assert [each.filename for each in seen] == [__file__]


def test_a_row_that_names_a_column_twice_holds_their_sum():
    X, y, _ = separated("flag", 400)
    X, halves = csr(X), csr(X)
    halves.data, halves.indptr = np.outer(X.data, [3, -2]).ravel(), 2 * X.indptr
    halves.indices = X.indices.repeat(2)
    assert fit_noting(LogisticRegression(C=np.inf), halves, y) == fit_noting(
        LogisticRegression(C=np.inf), X, y
    )


def test_a_rare_event_in_many_rows_is_not_separation():
    X, _ = make_classes(400_000, 2)
    y = np.isin(np.arange(400_000), np.argsort(X[:, 0])[[-3, -40, -90_000]])
    assert fit_noting(LogisticRegression(C=np.inf), X, y) == []


@pytest.mark.parametrize("options", [{"C": np.inf}, {"penalty_factor": {"x1": 0}, "l1_ratio": 1}])
def test_a_column_out_of_range_is_named(options):
    X, y = make_classes(200, 3)
    with pytest.raises(ValueError, match="'x1' is so small"):
        LogisticRegression(**options).fit(X * [1, 1e-170, 1], y)
    with pytest.raises(ValueError, match=r"overflow\. See 'x2'"):
        LogisticRegression(**options).fit(X * [1, 1, 1e170], y)


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}, {"bounds": (None, -0.01)}], ids=str)
@pytest.mark.parametrize("weightless", [[3], [0, 1, 3]])
def test_a_class_with_no_weight_has_no_probability_however_low_the_scores(options, weightless):
    X, y = make_classes(900, 1, 4)
    X = X + np.array([1e5])
    model = LogisticRegression(**options).fit(X, y, ~np.isin(y, weightless))
    for rows in X, -1e6 * X:
        assert not model.predict_proba(rows)[:, weightless].any()
        assert not model.to_sklearn().predict_proba(rows)[:, weightless].any()
    assert "bounds" not in options or model.coef_.max() <= -0.01


@pytest.mark.parametrize("seed", range(12))
def test_coefficients_leave_their_bounds_for_zero_on_few_rows(seed):
    rng = np.random.default_rng(seed)
    X, y = make_classes(40, 90, 3 + seed % 4, seed)
    bounds = rng.choice([-np.inf, -0.05, 0], 90), rng.choice([np.inf, 0.05], 90)
    weights = np.append(np.ones(6), rng.choice([0, 0.3, 1, 4], 34))
    model = LogisticRegression(C=10, l1_ratio=1, bounds=bounds).fit(X, y, weights)
    assert model.optimality_bound_ <= 1e-6


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fit_intercept", [False, True])
@pytest.mark.parametrize("lowest", [-np.inf, 0])
def test_constant_columns_that_repeat_each_other_leave_the_optimum_alone(
    seed, fit_intercept, lowest
):
    rng = np.random.default_rng(seed)
    times, is_first = rng.integers(1000, 2200, 80), rng.random(80) < 0.5
    y = rng.random(80) < expit((times - 1600) / 200)
    X = np.column_stack([np.full(80, 2402.0), times, is_first, ~is_first, np.ones(80)])
    bounds = np.array([lowest] * 3 + [-np.inf] * 2), np.inf
    model = LogisticRegression(C=np.inf, fit_intercept=fit_intercept, bounds=bounds).fit(X, y)
    design = np.column_stack([times / 1000, is_first, ~is_first])
    best = np.zeros(3)
    for _ in range(30):
        p = expit(design @ best)
        best -= np.linalg.solve(design.T * p * (1 - p) @ design, (p - y) @ design)
    assert_allclose(model.decision_function(X), design @ best, atol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_a_sparse_column_of_ones_beside_the_intercept_gets_no_huge_coefficient(seed, general):
    rng = np.random.default_rng(seed)
    numbers, levels = rng.normal(size=(4000, 3)), np.eye(150)[np.arange(4000) % 150]
    y = (numbers + 2 * rng.gumbel(size=(4000, 3))).argmax(axis=1)
    X = np.column_stack([np.ones(4000), numbers, levels[:, 1:]])
    with_ones, without = (
        LogisticRegression(C=np.inf, tol=0).fit(csr(rows), y) for rows in (X, X[:, 1:])
    )
    assert abs(with_ones.coef_).max() < 100
    assert_allclose(with_ones.predict_proba(X), without.predict_proba(X[:, 1:]), atol=1e-7)
