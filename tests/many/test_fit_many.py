"""Each of many fits is the optimum of its own rows."""

import pickle
import signal
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import count_calls
from numpy.testing import assert_allclose, assert_array_equal
from reference import LAYOUTS, clinics, make_classes, newton, weights_of
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastperc import LogisticRegression, LogisticRegressionCV, fit_many
from fastperc._many import runs

TIGHT = LogisticRegression(tol=1e-7)
X, y = make_classes(240, 4, density=0.7)
rng = np.random.default_rng(0)
COUNTS, SHOPS = rng.poisson(size=(6, 240)), rng.choice(["north", "south", "web"], 240)
VARIANTS = rng.binomial(2, 0.3, (240, 5)).astype(np.int8)


def each(fits):
    return np.concatenate([fits.coef, fits.intercept[..., None]], axis=2)


@pytest.fixture
def all_compiled(monkeypatch):
    alone = count_calls(monkeypatch, runs, "fit_alone")
    yield
    assert alone == []


@pytest.mark.usefixtures("kernels", "all_compiled")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("layout", ["C", "F", "csr64"])
def test_each_way_to_vary(layout, n_classes):
    X, y = make_classes(240, 4, n_classes, density=0.4)
    held, labels = LAYOUTS[layout](X), rng.permuted(np.tile(y, (3, 1)), axis=1)
    cases = [
        ((held, y, COUNTS), {}, [(X, y, 1, w) for w in COUNTS]),
        ((held, labels), {}, [(X, own) for own in labels]),
        (([held, held * 2], y), {}, [(X, y), (2 * X, y)]),
        ((held, y), {"by": SHOPS}, [(X, y, 1, 1.0 * (key == SHOPS)) for key in np.unique(SHOPS)]),
        ((held, y), {"scan": VARIANTS}, [(np.c_[X, column], y) for column in VARIANTS.T]),
    ]
    for arguments, options, alone in cases:
        fits = fit_many(TIGHT, *arguments, **options)
        assert_allclose(each(fits), [newton(*own) for own in alone], atol=1e-6)
        assert fits.converged.all()
        assert fits.optimality_bound.max() <= 1e-12


OPTIONS = {
    "C": [0.01, 1, 100, np.inf],
    "l1_ratio": [0, 0, 0.5, 1],
    "fit_intercept": [True, True, False],
    "class_weight": [None, None, "balanced", {0: 3}],
    "multi_class": ["auto", "auto", "ovr"],
    "penalty_factor": [None, None, {0: 0}, {1: 4}],
    "bounds": [None, None, {0: (0.05, None), 1: (-0.1, 0.1)}],
}


@settings(max_examples=80)
@given(st.integers(0, 2**32 - 1))
def test_any_mixture_is_the_single_fit(seed):
    rng = np.random.default_rng(seed)
    n_fits, n_rows, n_classes = 3, int(rng.integers(200, 400)), rng.choice([2, 2, 3])
    model = clone(TIGHT).set_params(
        **{name: x[rng.integers(len(x))] for name, x in OPTIONS.items()}
    )
    made = [make_classes(n_rows, 3, n_classes, seed + i, density=0.8) for i in range(n_fits)]
    tables, labels = (np.stack(part) for part in zip(*made, strict=True))

    def some(values, chance=0.5):
        return values[: rng.choice([1, n_fits])] if rng.random() < chance else None

    tables, given = some(tables * [1, 10, 0.1] + [0, 5, 0], 1), {"y": some(labels, 1)}
    given["sample_weight"] = some(rng.poisson(2, labels.shape) * rng.choice([1, 0.37, 1e6]))
    if n_classes == 2:
        given["offset"] = some(rng.normal(size=labels.shape) / 2, 0.3)
        if model.class_weight is None and rng.random() < 0.3:
            given["trials"] = some(rng.integers(1, 5, labels.shape), 1)
    given = {name: values for name, values in given.items() if values is not None}
    by = np.arange(n_rows) % n_fits if rng.random() < 0.3 else None
    scan = np.where(rng.random((n_rows, n_fits)) < 0.1, np.nan, rng.normal(size=(n_rows, n_fits)))
    scan = scan if rng.random() < 0.4 else None
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = fit_many(model, tables, **given, by=by, scan=scan)
    for index, fitted in enumerate(fits):
        own, rows = (
            tables[index % len(tables)],
            np.ones(n_rows, bool) if by is None else by == index,
        )
        if scan is not None:
            own, rows = np.c_[own, scan[:, index]], rows & ~np.isnan(scan[:, index])
        per_row = {name: values[index % len(values), rows] for name, values in given.items()}
        with warnings.catch_warnings(record=True, action="always") as seen:
            alone = clone(model).fit(own[rows], **per_row)
        assert fits.converged[index] == (not seen)
        offset = {"offset": per_row["offset"]} if "offset" in per_row else {}
        assert_allclose(*(m.predict_proba(own[rows], **offset) for m in (fitted, alone)), atol=1e-5)
        if fits.std_error is not None and n_classes == 2 and not seen:
            errors = np.append(fits.intercept_std_error[index], fits.std_error[index])
            theirs = alone.summary(own[rows], **per_row).std_error
            assert_allclose(errors[not model.fit_intercept :], theirs, rtol=1e-5)


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("weights", [COUNTS[:2], COUNTS[:2] + 0.5], ids=["counts", "sampling"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_standard_errors_by_hand(kernels, monkeypatch, n_classes, weights, is_compiled):
    if not is_compiled:
        monkeypatch.setattr("fastperc._many.job.series_budget", lambda *_: np.nan)
    X, y = make_classes(240, 2, n_classes)
    fits, A = fit_many(LogisticRegression(C=np.inf), X + 7, y, weights), np.c_[X + 7, np.ones(240)]
    for index, w in enumerate(weights):
        p = fits[index].predict_proba(X + 7)[:, -(count := fits.coef.shape[1]) :]
        mixing = p[:, :, None] * (np.eye(count) - p[:, None])
        hessian = np.einsum("i,ikl,ia,ib->kalb", w, mixing, A, A).reshape(3 * count, -1)
        covariance = np.linalg.pinv(hessian, 1e-10, hermitian=True)
        if w[0] % 1:
            residuals = p - np.eye(n_classes)[y, -count:]
            scores = np.einsum("i,ik,ia->ika", w, residuals, A).reshape(240, -1)
            covariance = covariance @ scores.T @ scores @ covariance
        ours = np.c_[fits.std_error[index], fits.intercept_std_error[index]]
        assert_allclose(ours.ravel(), covariance.diagonal() ** 0.5, rtol=1e-5)


@pytest.mark.usefixtures("all_compiled")
def test_a_scan_beside_levels_and_collinear_columns():
    frame, y = clinics(n_rows=240)
    frame = frame.assign(age=X[:, 0], twice=2 * frame.dose + 1)
    fits = fit_many(
        LogisticRegression(C=np.inf), frame, y, scan=pd.DataFrame(VARIANTS).add_prefix("rs")
    )
    assert fits.keys.tolist() == [f"rs{number}" for number in range(5)]
    joined = frame.assign(scan=VARIANTS[:, 3])
    alone = LogisticRegression(C=np.inf).fit(joined, y)
    assert_allclose(fits["rs3"].predict_proba(joined), alone.predict_proba(joined), atol=1e-8)
    ours, theirs = fits.to_frame().query("key == 'rs3'"), alone.summary(joined, y).to_frame()
    assert ours.term.tolist() == theirs.index.tolist()
    assert_allclose(ours.std_error, theirs.std_error, rtol=1e-5)
    is_valid = theirs.std_error.notna().to_numpy()
    assert is_valid.sum() == 5
    assert_allclose(
        ours[["coef", "p_value"]][is_valid], theirs[["coef", "p_value"]][is_valid], 1e-4
    )


@pytest.mark.parametrize("C", [0.3, np.inf])
@pytest.mark.parametrize("weights", [None, np.resize([1, 0, 3], 240), np.resize([0.3, 1.1], 240)])
def test_no_candidate_leaves_a_trace_in_the_next(kernels, C, weights):
    noise = np.random.default_rng(0).normal(size=(240, 4))
    strong, gaps = y + 0.6 * noise[:, 0], np.where(noise[:, 1] > -0.3, noise[:, 2], np.nan)
    scan = np.column_stack([noise[:, 3], noise[:, 3], strong, 1e6 * noise[:, 2], gaps, noise[:, 1]])
    scan, model = np.tile(scan, 2), LogisticRegression(C=C, tol=1e-7)
    fits = fit_many(model, X, y, weights, scan=scan)
    for number, candidate in enumerate(scan.T):
        rows = ~np.isnan(candidate)
        data = np.c_[X, candidate][rows], y[rows], None if weights is None else weights[rows]
        assert_allclose(weights_of(fits[number]), newton(*data[:2], C, data[2]), 1e-5, 1e-8)
        if np.inf == C:
            errors = fits.to_frame().query(f"key == {number}").std_error
            alone = clone(model).fit(*data).summary(*data).to_frame()
            assert_allclose(errors, alone.std_error, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"C": np.inf},
        {"C": np.inf, "bounds": {"x4": (0, None)}},
        {"l1_ratio": 1, "penalty_factor": {"x4": 0}},
    ],
    ids=str,
)
def test_a_start_that_has_no_loss_does_not_hide_separation(options):
    tiny = 1e-6 * (np.random.default_rng(0).normal(size=240) + y)  # so its coefficient is huge
    with pytest.warns(ConvergenceWarning, match="separate"):
        fits = fit_many(LogisticRegression(**options), X, y, scan=np.c_[tiny, y])
    assert fits.converged.tolist() == [True, False]


def test_a_scan_as_users_hold_it(tmp_path):
    pl = pytest.importorskip("polars")  # which has no free-threaded build
    np.save(tmp_path / "scan.npy", VARIANTS)
    expected = each(fit_many(TIGHT, X, y, scan=VARIANTS.astype(float)))
    mapped = np.load(tmp_path / "scan.npy", mmap_mode="r")
    for scan in mapped, sparse.coo_array(VARIANTS), VARIANTS.tolist(), pl.DataFrame(VARIANTS):
        assert_array_equal(each(fit_many(TIGHT, X, y, scan=scan)), expected)
    lacks = rng.random(VARIANTS.shape) < 0.2
    right = [newton(np.c_[X, VARIANTS[:, j]], y, 1, 1.0 - lacks[:, j]) for j in range(5)]
    for scan in np.ma.array(VARIANTS, mask=lacks), pd.DataFrame(VARIANTS, dtype="Int8").mask(lacks):
        assert_allclose(each(fit_many(TIGHT, X, y, scan=scan)), right, atol=1e-6)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_groups_of_a_raw_table(library):
    library = pytest.importorskip(library)
    frame, y = clinics(n_rows=240)
    frame.loc[::9, "dose"] = np.nan
    whole = library.DataFrame(frame.assign(shop=SHOPS).to_dict("list"))
    model, names = clone(TIGHT).set_params(missing="indicate"), np.array(["no", "yes"])[y]
    fits = fit_many(model, whole, names, by="shop")
    chances = fits.predict_proba(whole, by="shop")
    for index, key in enumerate(fits.keys):
        alone = clone(model).fit(frame, names, key == SHOPS)
        assert fits.terms.tolist() == alone.terms_.tolist()
        assert_allclose(weights_of(fits[key]), weights_of(alone), atol=1e-6)
        assert_allclose(fits.predict_proba(whole)[index], alone.predict_proba(frame), atol=1e-6)
        assert_allclose(chances[key == SHOPS], alone.predict_proba(frame)[key == SHOPS], atol=1e-6)
    assert_array_equal(fits.predict(frame, by=SHOPS), np.where(chances[:, 1] > 0.5, "yes", "no"))
    assert not hasattr(model, "coef_")


def test_a_stack_as_users_hold_it():
    stack = np.stack([make_classes(240, 4, seed=seed)[0] for seed in range(3)]).astype("f")
    expected = each(fit_many(TIGHT, stack.astype(float), y))
    by_time = np.ascontiguousarray(stack.transpose(1, 2, 0)).transpose(2, 0, 1)
    for held in stack, by_time, stack.tolist(), [pd.DataFrame(table) for table in stack]:
        assert_allclose(each(fit_many(TIGHT, held, y)), expected, atol=1e-12)
    stack[1, 0, 2] = np.nan
    fits = fit_many(LogisticRegression(missing="indicate"), stack, y)
    assert fits.terms.tolist() == ["x0", "x1", "x2", "x2[missing]", "x3"]
    assert (fits.coef[:, 0, 3] != 0).tolist() == [False, True, False]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predictions_are_those_of_each_model(n_classes):
    y, offset = (
        make_classes(240, 4, n_classes)[1],
        {"offset": COUNTS[:5] / 4} if n_classes == 2 else {},
    )
    stack = X * np.arange(1, 6)[:, None, None]
    fits = pickle.loads(pickle.dumps(fit_many(TIGHT, stack, y, scan=VARIANTS, **offset)))
    for method in "decision_function", "predict_proba", "predict":
        together = getattr(fits, method)(stack, scan=VARIANTS, **offset)
        for i, model in enumerate(fits):
            own = {name: values[i] for name, values in offset.items()}
            assert_allclose(
                together[i], getattr(model, method)(np.c_[stack[i], VARIANTS[:, i]], **own)
            )


def test_a_bad_fit_spoils_no_other():
    keys = np.repeat(["fine", "no rows", "separated", "sure"], 60)
    labels = np.where(keys == "sure", 1, np.where(keys == "separated", X[:, 0] > 0, y))
    with pytest.warns(ConvergenceWarning, match="3 of 4.*'sure'.*'no rows'.*'separated'") as seen:
        fits = fit_many(LogisticRegression(C=np.inf), X, labels, keys != "no rows", by=keys)
    assert len(seen) == 1
    assert fits.converged.tolist() == [True, False, False, False]
    assert np.isfinite(fits.std_error).all(axis=(1, 2)).tolist() == [True, False, False, False]
    assert_allclose(each(fits)[0], newton(X[:60], y[:60], np.inf), atol=1e-6)
    assert_array_equal(fits.predict(X[120:], by=keys[120:]), labels[120:])
    with pytest.warns(ConvergenceWarning, match="stopped short.*0, 1, 2, 3, 4, and 1 more"):
        assert not fit_many(LogisticRegression(max_iter=1), X, y, COUNTS).converged.any()


def test_a_group_may_lack_one_of_several_classes():
    X, y = make_classes(240, 4, 3)
    fits = fit_many(TIGHT, X, y, [y >= 0, y != 1])
    assert fits.converged.all()
    best = newton(X, y // 2, 1, 1.0 * (y != 1))
    right = expit(X @ best[0, :-1] + best[0, -1])
    assert_allclose(fits[1].predict_proba(X), np.c_[1 - right, 0 * right, right], atol=1e-6)


@pytest.mark.parametrize("shape", [(300, 6, 400), (30, 2000, 5), (2500, 200, 4)])
def test_threads_change_no_bit(shape):
    X, y = make_classes(*shape[:2])
    weights = 1 + np.random.default_rng(0).poisson(size=(shape[2], len(y)))
    one, three = (fit_many(LogisticRegression(n_jobs=n), X, y, weights) for n in (1, 3))
    assert_array_equal(each(one), each(three))
    assert_allclose(each(one)[-1], weights_of(clone(TIGHT).fit(X, y, weights[-1])), atol=1e-3)


def test_memory_does_not_grow_with_the_fits():
    X, y = make_classes(2000, 3)
    variants, peaks = np.random.default_rng(0).integers(3, size=(4000, 2000), dtype=np.int8).T, []
    for count in 2000, 4000:
        tracemalloc.start()
        fit_many(LogisticRegression(n_jobs=1, tol=0.1), X, y, scan=variants[:, :count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2000 * 400  # a candidate's own values take 16,000 bytes


def test_ctrl_c_stops_the_other_threads(monkeypatch):
    parts, previous = (
        count_calls(monkeypatch, runs, "_fit_compiled"),
        signal.getsignal(signal.SIGINT),
    )
    weights = np.broadcast_to(1.0 + COUNTS[0], (10**6, 240))
    fill = runs._fill_in_the_rest
    monkeypatch.setattr(
        runs,
        "_fill_in_the_rest",
        lambda *both: (fill(*both), signal.raise_signal(signal.SIGINT)),
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit_many(LogisticRegression(n_jobs=2), X, y, weights)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(parts) < 10


def test_progress(capsys):
    fit_many(LogisticRegression(verbose=1), X, y, COUNTS)
    assert "6 of 6 fits" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.tile(y, (3, 1)).T}, r"y must have shape \(240,\) or \(n_fits, 240\)"),
        ({"y": None}, "requires y"),
        ({"y": 0 * COUNTS}, "at least 2 classes"),
        ({"y": COUNTS / 2}, "continuous"),
        ({"sample_weight": -COUNTS}, "Negative"),
        ({"sample_weight": COUNTS, "by": SHOPS}, "sample_weight has 6, by has 3"),
        ({"offset": np.full((2, 240), np.nan)}, "offset contains NaN"),
        ({"trials": COUNTS}, "y counts successes"),
        ({"by": SHOPS[1:]}, "a key for each of the 240 rows"),
        ({"by": np.where(y, np.nan, 1)}, "none missing"),
        ({"by": "shop"}, "not a column of X"),
        ({"scan": VARIANTS.T}, r"scan must have shape \(240, n_candidates\)"),
        ({"scan": np.where(VARIANTS, np.inf, 0)}, "infinity, in a column of scan"),
        ({"scan": np.c_[SHOPS, SHOPS]}, "scan cannot be read as numbers"),
        ({"X": np.where(X > 2, np.nan, X)}, "contains NaN"),
        ({"X": [X, np.where(X > 2, np.nan, X)]}, "contains NaN"),
        ({"X": [X, X[:, :2]]}, "one shape"),
        ({"X": [pd.DataFrame(X), pd.DataFrame(X).iloc[:, ::-1]]}, "same columns"),
        ({"X": pd.DataFrame(X), "by": pd.Series(SHOPS)[::-1]}, "index of by"),
        ({"model": LogisticRegression(C=-1)}, "'C' parameter"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        fit_many(**{"model": TIGHT, "X": X, "y": y} | changes)


def test_bad_requests_of_the_results():
    with pytest.raises(TypeError, match="LogisticRegression"):
        fit_many(LogisticRegressionCV(), X, y)
    fits = fit_many(TIGHT, X, y, by=SHOPS, offset=X[:, 0])
    for options, message in [
        ({}, "needs one here too"),
        ({"offset": 0, "by": ["east"] * 240}, "no fit, such as 'east'"),
        ({"offset": 0, "scan": VARIANTS}, "Pass scan"),
    ]:
        with pytest.raises(ValueError, match=message):
            fits.predict(X, **options)
    with pytest.raises(KeyError, match="east"):
        fits["east"]


def test_a_candidate_has_the_importance_that_a_single_fit_gives_it():
    X, y = clinics(n_rows=200)
    scan = np.random.default_rng(0).normal(size=(200, 2)) * [1, 30] + y[:, None]
    fits = fit_many(LogisticRegression(), X, y, scan=scan)
    for model, candidate in zip(fits, scan.T, strict=True):
        alone = LogisticRegression().fit(X.assign(scan=candidate), y)
        assert_allclose(model.feature_importances_, alone.feature_importances_, rtol=1e-4)
