"""Covariances, contrasts, tests, effects and intervals, against statsmodels and in simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import clinics, make_classes
from scipy import sparse
from scipy.special import expit
from scipy.stats import chi2

from fastperc import LogisticRegression

sm = pytest.importorskip("statsmodels.api")
X, y = clinics()
X = X.assign(age=np.random.default_rng(1).normal(50, 10, len(y)))
DUMMIES = sm.add_constant(pd.get_dummies(X, drop_first=True, dtype=float))
NAMES = ["intercept", "dose", "age", "site[north]", "site[south]", "site[west]"]
GROUPS, OFFSET = np.arange(len(y)) // 6, np.linspace(-1, 1, len(y))
FREE = LogisticRegression(C=np.inf).fit(X, y)
KINDS = {
    "model-based": ({}, {}, 1),
    "robust": ({"robust": True}, {"cov_type": "HC0"}, 1),
    "clustered": (
        {"groups": GROUPS},
        {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS, "use_correction": False}},
        100 / 99,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_covariance_and_contrasts(kind):
    ours, theirs, factor = KINDS[kind]
    summary, peer = FREE.summary(X, y, **ours), sm.Logit(y, DUMMIES).fit(disp=0, **theirs)
    table = pd.DataFrame(summary.covariance, summary.names, summary.names)
    assert_allclose(table.loc[NAMES, NAMES], factor * peer.cov_params(), rtol=1e-6)
    assert table["site[east]"].isna().all()
    one = summary.contrast({"site[west]": 1, "site[north]": -1}, 0.5)
    right = peer.t_test("site_west - site_north = 0.5")
    assert one.estimate == pytest.approx(right.effect.item())
    assert one.std_error == pytest.approx(factor**0.5 * right.sd.item())
    assert factor * one.statistic == pytest.approx(right.tvalue.item() ** 2)
    assert one.p_value == pytest.approx(right.pvalue.item(), rel=1e-6 if factor == 1 else 0.5)
    both = summary.contrast([{"age": 1}, {"site[south]": 1, "site[east]": -1}])
    right = peer.wald_test("age = 0, site_south = 0", scalar=True)
    assert (factor * both.statistic, both.degrees_of_freedom) == (pytest.approx(right.statistic), 2)


def test_likelihood_ratios():
    tests, whole = (
        FREE.summary(X, y, tests="likelihood_ratio").tests,
        sm.Logit(y, DUMMIES).fit(disp=0),
    )
    for name, count in ("dose", 1), ("site", 3), ("age", 1):
        rest = DUMMIES.loc[:, ~DUMMIES.columns.str.startswith(name)]
        statistic = 2 * (whole.llf - sm.Logit(y, rest).fit(disp=0).llf)
        assert tests[name] == pytest.approx((statistic, count, chi2.sf(statistic, count)), rel=1e-5)
    with pytest.raises(ValueError, match="relies on the likelihood"):
        FREE.summary(X, y, tests="likelihood_ratio", robust=True)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_slopes(n_classes, form):
    X, y = make_classes(400, 3, n_classes)
    effects = LogisticRegression(C=np.inf).fit(X, y).marginal_effects(form(X), y)
    kind = sm.Logit if n_classes == 2 else sm.MNLogit
    right = kind(y, sm.add_constant(X)).fit(disp=0).get_margeff()
    assert_allclose(effects.effect.T, right.margeff, rtol=1e-6)
    assert_allclose(effects.std_error.T, right.margeff_se, rtol=1e-5)
    assert_allclose(effects.to_frame().p_value, right.pvalues.T.ravel(), rtol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_changes_from_the_reference_by_finite_differences(n_classes):
    frame = X.assign(age=X.age.mask(np.arange(len(y)) % 5 == 0))
    labels, counts = y + (n_classes > 2) * (X.age.to_numpy() > 55), 1 + np.arange(len(y)) % 3
    offset = {"offset": OFFSET} if n_classes == 2 else {}
    model = LogisticRegression(C=np.inf, missing="indicate").fit(frame, labels, counts, **offset)
    summary = model.summary(frame, labels, counts, **offset)
    effects = model.marginal_effects(frame, labels, counts, **offset)
    assert effects.names == ["dose", *NAMES[3:], "age", "age[missing]"]

    def changes(coef):
        coef = np.pad(coef.reshape(n_classes - 1, -1), [(n_classes - 2, 0), (0, 0)])
        model.intercept_, model.coef_ = coef[:, 0], coef[:, 1:]
        pairs = [("site", "west", "east"), ("age", np.nan, frame.age.mean())]
        means = [
            [counts @ model.predict_proba(frame.assign(**{name: x}), **offset) for x in ends]
            for name, *ends in pairs
        ]
        return -np.diff(means, axis=1)[:, 0, int(n_classes == 2) :].T.ravel() / counts.sum()

    coef = summary.coef.ravel()
    slopes = np.array(
        [changes(coef + step) - changes(coef - step) for step in 1e-6 * np.eye(len(coef))]
    )
    covariance = slopes.T @ np.nan_to_num(summary.covariance) @ slopes / 4e-12
    assert_allclose(effects.effect[..., [3, 5]].ravel(), changes(coef), rtol=1e-7)
    assert_allclose(effects.std_error[..., [3, 5]].ravel(), covariance.diagonal() ** 0.5, rtol=1e-5)


def test_a_penalised_fit_has_effects_but_no_errors():
    model = LogisticRegression().fit(X, y)
    effects, p = model.marginal_effects(X, y), model.predict_proba(X)
    assert effects.effect[0] == pytest.approx(model.coef_[0, 0] * p.prod(axis=1).mean())
    assert np.isnan(effects.std_error).all()
    assert "penalised" in repr(effects)
    summary = model.summary(X, y)
    assert np.isnan(summary.covariance).all()
    for call in lambda: summary.contrast({"dose": 1}), lambda: model.predict_interval(X, summary):
        with pytest.raises(ValueError, match="no covariance"):
            call()


def test_intervals_of_probabilities():
    model = LogisticRegression(C=np.inf).fit(X, y, offset=OFFSET)
    summary = model.summary(X, y, offset=OFFSET, confidence=0.9)
    peer = sm.GLM(y, DUMMIES, sm.families.Binomial(), offset=OFFSET).fit()
    right, ends = (
        peer.get_prediction(DUMMIES, offset=OFFSET).conf_int(alpha=0.1).T,
        model.predict_interval(X, summary, OFFSET),
    )
    assert_allclose(ends[..., 1], right, rtol=1e-6)
    assert_allclose(ends[::-1, :, 0], 1 - right, rtol=1e-6)
    assert np.isnan(model.predict_interval(X[:1].assign(site="new"), summary, 0)).all()


def test_what_is_estimable_beside_collinear_columns():
    frame = X.assign(twice=2 * X.dose)
    model = LogisticRegression(C=np.inf).fit(frame, y)
    summary, plain = model.summary(frame, y), FREE.summary(X, y)
    assert np.isnan(summary.contrast({"dose": 1}).p_value)
    assert summary.contrast({"dose": 1, "twice": 2}) == pytest.approx(plain.contrast({"dose": 1}))
    assert_allclose(model.predict_interval(frame, summary), FREE.predict_interval(X, plain), 1e-6)
    assert np.isnan(model.predict_interval(frame[:1].assign(twice=9), summary)).all()


@pytest.mark.parametrize("weights", [{"weight": 1}, [1, 2], {"dose": 0}, {"dose": np.nan}])
def test_a_bad_contrast(weights):
    with pytest.raises(ValueError, match=r"not one row|finite weights"):
        FREE.summary(X, y).contrast(weights)


@pytest.mark.parametrize("is_clustered", [False, True])
def test_intervals_cover(is_clustered):
    """Over 300 samples and several figures of each, 95% intervals hold the truth."""
    rng, truth, groups, hits = (
        np.random.default_rng(0),
        np.array([0.8, -0.4, 0]),
        np.arange(600) // 12,
        [],
    )
    X = rng.normal(size=(600, 3)) + rng.normal(size=(50, 3))[groups]
    p, new = expit(X @ truth - 0.3), np.eye(3)
    for _ in range(300):
        # Rows of one group may share their luck, and each still has its own probability.
        luck = np.where(
            is_clustered & (rng.random(600) < 0.5), rng.random(50)[groups], rng.random(600)
        )
        model, options = (
            LogisticRegression(C=np.inf).fit(X, luck < p),
            {"groups": groups} if is_clustered else {},
        )
        summary, effects = (
            f(X, luck < p, **options) for f in (model.summary, model.marginal_effects)
        )
        cases = [
            (summary.ci_lower[1:], truth, summary.ci_upper[1:]),
            (effects.ci_lower, truth * np.mean(p * (1 - p)), effects.ci_upper),
            (
                (ends := model.predict_interval(new, summary)[..., 1])[0],
                expit(truth - 0.3),
                ends[1],
            ),
        ]
        hits.append([(low < true) & (true < high) for low, true, high in cases])
    assert_allclose(np.mean(hits, axis=(0, 2)), 0.95, atol=0.02)


@pytest.mark.parametrize("C", [1, np.inf])
def test_effects_name_their_class(C):
    labels = np.array(["bad", "good"])[y]
    effects = LogisticRegression(C=C).fit(X, labels).marginal_effects(X, labels)
    assert "probability of class 'good'" in str(effects)
    assert "probability of class &#x27;good" in effects._repr_html_()


def treated_rows(form, is_treated):
    """Return a number and a boolean, as users may hold them."""
    frame = pd.DataFrame({"dose": X.dose, "treated": is_treated})
    if form in ("bool", "boolean", "object"):
        return frame.astype({"treated": form})
    if form == "list":
        return frame.to_numpy(object).tolist()
    module = pytest.importorskip(form)
    if form == "dask.dataframe":
        return module.from_pandas(frame, 2)
    return (module.table if form == "pyarrow" else module.DataFrame)(frame.to_dict("list"))


@pytest.mark.parametrize(
    "form", ["bool", "boolean", "object", "list", "polars", "pyarrow", "dask.dataframe"]
)
def test_a_booleans_effect_is_the_change_from_false_to_true(form):
    is_treated = np.random.default_rng(2).random(len(y)) < 0.1 + 0.4 * y
    rows, numbers = treated_rows(form, is_treated), np.c_[X.dose, is_treated]
    effects = LogisticRegression(C=np.inf).fit(rows, y).marginal_effects(rows, y)
    peer = sm.Logit(y, sm.add_constant(numbers)).fit(disp=0)
    right = peer.get_margeff(dummy=True)
    assert_allclose([effects.effect, effects.std_error], [right.margeff, right.margeff_se], 1e-5)
    slopes = LogisticRegression(C=np.inf).fit(numbers, y).marginal_effects(numbers, y)
    assert_allclose(slopes.effect, peer.get_margeff().margeff, rtol=1e-5)


def test_the_effect_of_a_boolean_that_may_be_missing():
    treated = pd.Series(np.arange(len(y)) % 3 <= y, dtype="boolean").mask(
        np.arange(len(y)) % 7 == 0
    )
    frame = X.assign(treated=treated)
    model = LogisticRegression(C=np.inf, missing="indicate").fit(frame, y)
    without, given = (model.predict_proba(X.assign(treated=each))[:, 1] for each in (False, True))
    effects = model.marginal_effects(frame, y).to_frame().effect
    assert effects["treated"] == pytest.approx(np.mean(given - without), rel=1e-6)
