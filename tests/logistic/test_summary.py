import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import csr, make_classes
from scipy.linalg import solve_triangular
from scipy.special import softmax

from fastperc import LogisticRegression

X, y = make_classes(2000, 3)


def summarise(X, y, weights=None, fit_intercept=True, **options):
    model = LogisticRegression(C=np.inf, fit_intercept=fit_intercept).fit(X, y, weights)
    return model.summary(X, y, weights, **options)


def test_a_two_by_two_table_worked_by_hand():
    summary = summarise([[0], [0], [1], [1]], [0, 1, 0, 1], [20, 5, 8, 12])
    assert_allclose(summary.odds_ratio, [5 / 20, 6])
    assert_allclose(summary.std_error**2, [1 / 20 + 1 / 5, 1 / 20 + 1 / 5 + 1 / 8 + 1 / 12])
    assert summary.n_observations == pytest.approx(45)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("robust", [False, True])
def test_matches_statsmodels(n_classes, fit_intercept, robust):
    sm = pytest.importorskip("statsmodels.api")
    X, y = make_classes(2000, 3, n_classes)
    X = X * [1, 50, 0.01] + [0, 100, 0]
    kind = sm.Logit if n_classes == 2 else sm.MNLogit
    theirs = kind(y, sm.add_constant(X) if fit_intercept else X)
    theirs = theirs.fit(disp=0, cov_type="HC0" if robust else "nonrobust")
    ours = summarise(csr(X), y, fit_intercept=fit_intercept, robust=robust, confidence=0.9)
    pairs = {"coef": "params", "std_error": "bse", "z": "tvalues", "p_value": "pvalues"}
    for name, their_name in (pairs | {"log_likelihood": "llf", "aic": "aic"}).items():
        assert_allclose(getattr(ours, name), np.transpose(getattr(theirs, their_name)), rtol=1e-6)
    assert_allclose(np.stack([ours.ci_lower, ours.ci_upper], -1), theirs.conf_int(0.1), rtol=1e-6)
    assert ours.bic == pytest.approx(-2 * theirs.llf + ours.coef.size * np.log(2000))


@pytest.mark.parametrize("robust", [False, True])
def test_counts_equal_repeated_rows(robust):
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = summarise(X, y, counts, robust=robust)
    repeated = summarise(X.repeat(counts, axis=0), y.repeat(counts), robust=robust)
    assert_allclose([*weighted.std_error, weighted.bic], [*repeated.std_error, repeated.bic])
    assert "taken as counts" in str(weighted)


def test_the_scale_of_sampling_weights_does_not_matter():
    weights = np.random.default_rng(0).exponential(size=len(y))
    small, large = (summarise(X, y, scale * weights, weights_as="sampling") for scale in (1, 100))
    design = np.c_[np.ones(len(y)), X]
    p = 1 / (1 + np.exp(-design @ small.coef))
    influence = np.linalg.solve(
        design.T * (weights * p * (1 - p)) @ design, design.T * weights * (y - p)
    )
    assert_allclose([small.std_error, large.std_error], [np.linalg.norm(influence, axis=1)] * 2)
    assert "taken as sampling weights" in " ".join(large.notes)


def test_units_do_not_matter():
    units = np.array([1e-100, 3e7, 1e100])
    plain, scaled = summarise(X, y), summarise(X * units + [0, 1.7e9, 0], y)
    assert_allclose(scaled.std_error[1:] * units, plain.std_error[1:], rtol=1e-8)


def test_a_penalty_gives_no_p_values():
    summary = LogisticRegression().fit(X, y).summary(X, y)
    assert np.isnan(summary.p_value).all()
    assert "penalised" in str(summary)
    assert "p_value" not in str(summary)


@pytest.mark.parametrize(
    ("extra", "lost"), [(X[:, 0] - 2 * X[:, 1], [1, 2, 4]), (0 * y + 3, [0, 4]), (0 * y, [4])]
)
def test_only_collinear_terms_lose_their_errors(extra, lost):
    summary, expected = summarise(np.c_[X, extra], y), summarise(X, y)
    assert np.flatnonzero(np.isnan(summary.p_value)).tolist() == lost
    assert summary.std_error[3] == pytest.approx(expected.std_error[3])
    assert summary.aic == pytest.approx(expected.aic)
    assert "collinear" in str(summary)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["complete", "one rare level"])
def test_separation(n_classes, kind):
    X, y = make_classes(2000, 3, n_classes)
    if kind == "complete":
        y = np.digitize(X[:, 0], [0, 1][: n_classes - 1])
    else:
        X[:, 0] = (y == 1) & (np.arange(2000) < 12)
    with pytest.warns(Warning, match="separated.*x0"):
        summary = summarise(X, y)
    assert "separation" in str(summary)
    if kind == "complete":
        assert np.isnan(summary.p_value).all()
        return
    assert "are not valid: x0." in " ".join(summary.notes)
    assert np.isnan(np.atleast_2d(summary.p_value)[0, 1])
    expected = summarise(X[X[:, 0] == 0, 1:], y[X[:, 0] == 0])
    assert_allclose(summary.std_error[..., [0, 2, 3]], expected.std_error, rtol=1e-6)


@pytest.mark.parametrize("far", [100, 1e9])
def test_probabilities_that_round_to_one_are_not_separation(far):
    expected = summarise(X, y)
    summary = summarise(np.vstack([X, far * expected.coef[1:] * [1, 0, 0]]), [*y, 1])
    assert_allclose(summary.std_error, expected.std_error, rtol=1e-4)


def test_other_data_is_refused():
    model = LogisticRegression(C=np.inf).fit(X, y)
    with pytest.raises(ValueError, match="not at the optimum"):
        model.summary(X, 1 - y)
    with pytest.raises(ValueError, match="has the classes"):
        model.summary(X, y + 1)


def test_names_stay_text():
    X, y = make_classes(500, 2, 3)
    names = ["<script>alert(1)</script>", "two\nlines\x1b[0m"]
    summary = summarise(pd.DataFrame(X, columns=names), np.array(["<a>", "<b>", "<i>"])[y])
    page = summary._repr_html_()
    assert "&lt;script&gt;" in page
    assert not any(tag in page for tag in ("<script>", "<a>", "<b>", "<i>"))
    assert "two\\nlines\\x1b[0m" in str(summary)
    assert summary.to_frame().loc[("<i>", names[0]), "std_error"] == summary.std_error[1, 1]


@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster"])
def test_trials_offsets_and_clusters_match_statsmodels(kind):
    sm, rng = pytest.importorskip("statsmodels.api"), np.random.default_rng(0)
    offset, trials, groups = rng.normal(size=2000), rng.integers(1, 9, 2000), np.arange(2000) % 23
    successes, per_row = rng.binomial(trials, 0.3 + 0.4 * y), {"offset": offset, "trials": trials}
    options = {"groups": groups, "use_correction": False} if kind == "cluster" else None
    theirs = sm.GLM(
        np.c_[successes, trials - successes], sm.add_constant(X), sm.families.Binomial(), offset
    )
    theirs = theirs.fit(cov_type=kind, cov_kwds=options, tol=1e-13)
    model, names = (
        LogisticRegression(alpha=0).fit(X, successes, **per_row),
        options and groups.astype(str),
    )
    ours = model.summary(X, successes, robust=kind == "HC0", groups=names, **per_row)
    assert_allclose(ours.std_error, theirs.bse * (23 / 22) ** (0.5 * bool(options)), rtol=1e-6)
    assert_allclose(
        [ours.log_likelihood, ours.aic, ours.bic], [theirs.llf, theirs.aic, theirs.bic_llf]
    )
    assert_allclose([ours.odds_lower, ours.odds_upper], np.exp([ours.ci_lower, ours.ci_upper]))


def test_rows_alone_in_their_groups_give_the_robust_errors():
    X, y = make_classes(500, 2, 3)
    clustered, robust = summarise(X, y, groups=np.arange(500)), summarise(X, y, robust=True)
    assert_allclose(clustered.std_error, robust.std_error * (500 / 499) ** 0.5)
    for groups, message in (
        (0 * y, "two groups"),
        (y * np.nan, "none missing"),
        (y[1:], "inconsistent"),
    ):
        with pytest.raises(ValueError, match=message):
            summarise(X, y, groups=groups)


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_categorical_column_is_tested_as_a_whole(on_dask):
    formulas = pytest.importorskip("statsmodels.formula.api")
    table = pd.DataFrame(
        {"size": X[:, 0], "kind": np.array(list("abcd"))[np.digitize(X[:, 1], [-1, 0, 1])]}
    )
    theirs = formulas.logit("y ~ kind + size", table.assign(y=y)).fit(disp=0)
    ours = summarise(
        pytest.importorskip("dask.dataframe").from_pandas(table, 3) if on_dask else table, y
    )
    expected = theirs.wald_test_terms(scalar=True).table.loc["kind"]
    assert_allclose(
        ours.tests["kind"],
        expected[["statistic", "df_constraint", "pvalue"]].astype(float),
        rtol=1e-5,
    )
    assert_allclose(
        ours.std_error, [*theirs.bse.iloc[[0, 4]], np.nan, *theirs.bse.iloc[1:4]], rtol=1e-6
    )
    assert ours.aic == pytest.approx(theirs.aic)
    assert "kind as a whole" in str(ours)
    assert "measured: kind[a]." in " ".join(ours.notes)


def test_a_term_at_its_bound_is_taken_as_known():
    model = LogisticRegression(alpha=0, bounds={"x1": (2, None), "x2": (-9, 9)}).fit(X, y)
    summary, rest, offset = (
        model.summary(X, y, feature_names=list("abc")),
        X[:, [0, 2]],
        2 * X[:, 1],
    )
    expected = (
        LogisticRegression(alpha=0).fit(rest, y, offset=offset).summary(rest, y, offset=offset)
    )
    assert_allclose(summary.std_error, np.insert(expected.std_error, 2, np.nan), rtol=1e-6)
    assert "take them as known: b." in " ".join(summary.notes)
    for names in list("aab"), set("abc"), {"x2": "c", "x1": "b", "x0": "a"}:
        with pytest.raises(ValueError, match="3 distinct names"):
            model.summary(X, y, feature_names=names)


def test_the_name_of_a_column_is_refused_as_groups():
    X, y = pd.DataFrame({"day": [0, 0, 1, 1, 2, 2]}), [0, 1, 0, 1, 1, 0]
    with pytest.raises(ValueError, match="as a column does; got 'day'"):
        LogisticRegression(C=np.inf).fit(X, y).summary(X, y, groups="day")


def test_a_cubic_in_the_year_has_full_rank():
    since = np.arange(2000) % 11 - 5.0
    found, expected = (
        summarise(np.c_[X, each, each**2, each**3], y) for each in (2015 + since, since)
    )
    assert_allclose(found.std_error[[1, 2, 3, 6]], expected.std_error[[1, 2, 3, 6]], rtol=1e-4)
    assert found.aic == pytest.approx(expected.aic)


@pytest.mark.parametrize(
    "convert", [np.asarray, lambda rows: pd.DataFrame(rows).astype({0: float})]
)
def test_a_total_is_collinear_in_the_precision_that_it_was_stored_in(convert):
    rows = (40 * X + 300).astype(np.float32)
    summary = summarise(convert(np.c_[rows, rows[:, 1] + rows[:, 2]]), y)
    assert np.isnan(summary.std_error).tolist() == [False, False, True, True, True]
    assert summary.std_error[1] == pytest.approx(summarise(rows, y).std_error[1], rel=0.01)


def errors_by_qr(A, y, coef, is_robust):
    """Return those of each class against the first, with no product of X with itself."""
    scores = np.c_[np.zeros(len(y)), A @ np.atleast_2d(coef).T]
    p, marks = softmax(scores, axis=1), np.eye(scores.shape[1])[:, 1:]

    def gradients(labels):
        return np.einsum("ik,ij->ikj", p[:, 1:] - marks[labels], A).reshape(len(y), -1)

    rows = [np.sqrt(p[:, [label]]) * gradients(label) for label in range(len(marks))]
    inverse = solve_triangular(np.linalg.qr(np.vstack(rows), "r"), np.eye(np.size(coef)))
    return np.linalg.norm(inverse @ (gradients(y) @ inverse).T if is_robust else inverse, axis=1)


@pytest.mark.parametrize("sentinel", [99_999, 2**31 - 1, -(2.0**63)])
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_errors_beside_a_sentinel(n_classes, robust, sentinel):
    X, y = make_classes(1000, 2, n_classes)
    X = np.c_[np.where(np.arange(1000) % 20, np.sin(np.arange(1000)), sentinel), X]
    summary = summarise(X, y, robust=robust)
    right = errors_by_qr(np.c_[np.ones(1000), X], y, summary.coef, robust)
    assert_allclose(summary.std_error.ravel(), right, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The classes are separated")
def test_a_sentinel_beside_collinear_and_separating_columns():
    wild = np.c_[np.where(np.arange(2000) % 20, np.sin(np.arange(2000)), 2**31 - 1), X]
    is_rare = (y == 1) & (np.arange(2000) < 18)
    summary, rest = (
        summarise(np.c_[wild, 2 * X[:, 2], is_rare], y),
        summarise(wild[~is_rare], y[~is_rare]),
    )
    assert_allclose(summary.std_error, [*rest.std_error[:4], np.nan, np.nan, np.nan], rtol=1e-5)


@pytest.mark.parametrize("sentinel", [99_999, 2**31 - 1, -(2.0**63)])
def test_many_levels_beside_a_sentinel(sentinel):
    wild = np.where(np.arange(2000) % 21, np.sin(np.arange(2000)), sentinel)
    table = (
        pd.DataFrame(np.c_[wild, X])
        .add_prefix("x")
        .assign(shop=pd.Categorical(np.arange(2000) % 70))
    )
    summary, A = summarise(table, y), pd.get_dummies(table, drop_first=True).to_numpy(float)
    coef, errors = (np.delete(each, 5) for each in (summary.coef, summary.std_error))
    assert_allclose(coef[1:5], summarise(A, y).coef[1:5], rtol=1e-5)
    assert_allclose(errors, errors_by_qr(np.c_[np.ones(2000), A], y, coef, False), rtol=1e-5)


def test_firths_summary_beside_a_sentinel():
    """Beside so large a code, the column says only which rows have it."""
    is_coded, firth = np.arange(300) % 10 == 0, LogisticRegression(C=np.inf, firth=True)
    wild = np.where(is_coded, 2**31 - 1, np.sin(np.arange(300)))
    tables = np.c_[wild, X[:300]], np.c_[is_coded, X[:300]]
    found, right = (firth.fit(each, y[:300]).summary(each, y[:300]) for each in tables)
    assert_allclose([found.z, found.p_value], [right.z, right.p_value], rtol=1e-4)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("has_offset", [True, False])
def test_events_and_deviances_are_those_of_statsmodels(has_offset, fit_intercept):
    sm, rng = pytest.importorskip("statsmodels.api"), np.random.default_rng(0)
    X, trials = rng.normal(size=(80, 2)), rng.integers(1, 6, 80)
    y, offset = rng.binomial(trials, 0.3), rng.normal(size=80) if has_offset else None
    model = LogisticRegression(C=np.inf, fit_intercept=fit_intercept)
    rows = {"offset": offset, "trials": trials}
    summary = model.fit(X, y, **rows).summary(X, y, groups=np.arange(80) // 5, **rows)
    ones, counts = np.ones((80, 1)), np.c_[y, trials - y]
    full = sm.GLM(
        counts, np.c_[ones, X] if fit_intercept else X, sm.families.Binomial(), offset
    ).fit()
    assert summary.deviance == pytest.approx(full.deviance)
    if fit_intercept:
        null = sm.GLM(counts, ones, sm.families.Binomial(), offset).fit()
        assert summary.null_deviance == pytest.approx(null.deviance)
    else:
        p = np.full(80, 0.5) if offset is None else 1 / (1 + np.exp(-offset))
        assert summary.null_deviance == pytest.approx(
            sm.families.Binomial().deviance(y / trials, p, trials)
        )
    assert f"with {y.sum()} events of class 1" in repr(summary)
    assert repr(summary).split()[3] == "t"
    assert repr(model.summary(X, y, **rows)).split()[3] == "z"
