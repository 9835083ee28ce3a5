"""Tables of amounts, levels and missing values, in every estimator's fit and in every stream."""

import pickle
import sqlite3
import tracemalloc
import warnings
from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import weights_of
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron

RULES = {
    "perceptron": partial(Perceptron, average=True, penalty="elasticnet", alpha=1e-3),
    "sigmoid": SigmoidNeuron,
    "forgetful": partial(SigmoidNeuron, half_life=30, alpha=0.01),
    "constant": partial(SigmoidNeuron, learning_rate="constant", average=True),
    "linear": LinearNeuron,
}
each_rule = pytest.mark.parametrize("name", RULES)
each_model = pytest.mark.parametrize("kind", [*RULES.values(), LogisticRegression])


def visits(n_rows=300, n_sites=12, n_classes=2, seed=0):
    """Levels that keep coming, out of their order, and values that are missing only later."""
    rng = np.random.default_rng(seed)
    site = rng.integers(2 + n_sites * np.arange(n_rows) // n_rows)
    hour, price = rng.integers(4, size=n_rows), rng.normal(size=n_rows)
    scores = (
        np.outer(price, rng.normal(size=n_classes))
        + rng.normal(size=(n_sites + 2, n_classes))[site]
    )
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    X = pd.DataFrame(
        {
            "site": [f"s{7 * each % 1009}" for each in site],
            "price": price,
            "hour": pd.Categorical(hour, categories=[3, 1, 0, 2]),
            "age": rng.normal(size=n_rows),
        }
    )
    X.loc[n_rows // 3 :: 9, "price"], X.loc[n_rows // 2 :: 11, "site"] = np.nan, None
    return X, y


def one_hot(X, terms, fill):
    """The rows as a plain array with these columns, worked out by hand."""
    columns = []
    for term in terms:
        name, _, level = term.rstrip("]").partition("[")
        if level:
            columns.append(X[name].isna() if level == "missing" else X[name].astype(str) == level)
        else:
            columns.append(X[name].fillna(fill))
    return np.column_stack(columns).astype(float)


def feed(model, X, y, n_classes=2, **options):
    classes = {"classes": list(range(n_classes))} if is_classifier(model) else {}
    return model.partial_fit(X, y, **classes, **options)


def in_batches(model, X, y, size, n_classes=2):
    for start in range(0, len(y), size):
        feed(model, X[start : start + size], y[start : start + size], n_classes)
    return model


def scores_of(model, X):
    return getattr(model, "decision_function", model.predict)(X)


X, y = visits()


@pytest.mark.parametrize("n_classes", [2, 3, 11])
@pytest.mark.parametrize(
    "kind",
    [
        Perceptron,
        partial(Perceptron, multi_class="argmax", average=True),
        partial(Perceptron, penalty="l2", alpha=0.01),
        partial(SigmoidNeuron, learning_rate="constant", average=True),
        partial(SigmoidNeuron, learning_rate="invscaling", batch_size=7),
        partial(SigmoidNeuron, learning_rate="constant", batch_size=None),
        partial(LinearNeuron, learning_rate="constant"),
    ],
)
def test_a_textbook_rule_gives_the_model_of_the_one_hot_array(kernels, kind, n_classes):
    X, y = visits(n_classes=n_classes)
    model = kind(missing="indicate", max_iter=3, tol=None).fit(X, y)
    plain = kind(max_iter=3, tol=None).fit(one_hot(X, model.terms_, X.price.mean()), y)
    assert_allclose(weights_of(model), weights_of(plain), atol=1e-10)
    assert_allclose(model.loss_curve_, plain.loss_curve_, rtol=1e-9)


def test_an_amount_beside_levels_is_centred(kernels):
    X, y = visits(6000)
    X = X.fillna({"price": 0}).assign(price=lambda table: 1e7 + 300 * table.price)
    model, best = SigmoidNeuron(max_iter=5, tol=None).fit(X, y), LogisticRegression().fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < 1.002 * log_loss(y, best.predict_proba(X))


@each_rule
@given(
    cuts=st.sets(st.integers(1, 119), max_size=30),
    as_dicts=st.booleans(),
    n_classes=st.sampled_from([2, 3]),
    meanwhile=st.sampled_from(["nothing", "read", "predict", "pickle"]),
)
def test_a_stream_is_the_same_however_it_is_cut(name, cuts, as_dicts, n_classes, meanwhile):
    X, y = visits(120, n_classes=n_classes)
    X.loc[:19, "age"] = X.loc[25:27, "age"] = np.nan
    whole, model = (RULES[name](shuffle=False, missing="indicate") for _ in range(2))
    feed(whole, X, y, n_classes)
    for start, stop in pairwise([0, *sorted(cuts), 120]):
        rows = X[start:stop]
        feed(
            model, rows.to_dict("records") if as_dicts and start else rows, y[start:stop], n_classes
        )
        if meanwhile == "read":
            weights_of(model)
        elif meanwhile == "predict":
            model.predict(X[-1:])
        elif meanwhile == "pickle":
            model = pickle.loads(pickle.dumps(model))
    found, expected = (
        dict(zip(each.terms_, weights_of(each).T, strict=False)) for each in (model, whole)
    )
    assert found.keys() == expected.keys()
    assert_array_equal([found[term] for term in expected], list(expected.values()))
    assert_array_equal(model.intercept_, whole.intercept_)
    assert as_dicts or list(found) == list(expected)  # a dict cannot say how its levels are ordered


@each_model
@pytest.mark.parametrize("hold", [lambda rows: rows, pl.from_pandas, pa.table])
def test_a_stream_has_the_terms_of_a_fit_and_predicts_by_them(kind, hold):
    X, y = visits(n_sites=150)
    X = X.assign(hour="h" + X.hour.astype(str))
    model = kind(missing="indicate")
    for start in range(0, len(y), 50):
        feed(model, hold(X[start : start + 50].reset_index(drop=True)), y[start : start + 50])
    unseen = X.assign(site=X.site.where(X.index % 5 > 0, "elsewhere"))
    found = [scores_of(model, unseen), scores_of(model, unseen[:3])]
    found += [np.ravel([scores_of(model, row) for row in unseen.to_dict("records")])]
    found += [np.ravel([scores_of(model, unseen[at : at + 1]) for at in range(len(y))])]
    assert_array_equal(model.terms_, LogisticRegression(missing="indicate").fit(X, y).terms_)
    fill = X.price[:31].median()
    expected = one_hot(unseen, model.terms_, fill) @ np.ravel(model.coef_) + model.intercept_
    if isinstance(model, SigmoidNeuron | LinearNeuron):
        is_site = [term.startswith("site[") for term in model.terms_]
        expected += (X.index % 5 == 0) * np.ravel(model.coef_)[is_site].mean()
    found += [scores_of(model, unseen), scores_of(model.to_sklearn(), unseen)]
    found += [model.contributions(unseen).sum(axis=1) + model.intercept_]
    for scores in found:
        assert_allclose(scores, expected[: len(scores)], atol=1e-10)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("n_fitted", [0, 600, 2000])
def test_a_neuron_scores_an_unseen_level_as_the_mean_of_the_others(n_classes, n_fitted):
    """The ids are too many to average, and so many that a few rows read only their own slots."""
    X, y = visits(2000, n_classes=n_classes)
    X = X.assign(id=[f"i{each % 1500}" for each in X.index])
    model = SigmoidNeuron(missing="indicate")
    with warnings.catch_warnings(action="ignore"):  # of an identifier
        if n_fitted:
            model.fit(X[:n_fitted], y[:n_fitted])
        for start in range(n_fitted, len(y), 200):
            model.partial_fit(X[start : start + 200], y[start : start + 200], range(n_classes))
    rows = X[:4].assign(site="elsewhere")
    by_site = [model.decision_function(rows.assign(site=each)) for each in X.site.unique()]
    for each in model, pickle.loads(pickle.dumps(model)):
        assert_allclose(each.decision_function(rows), np.mean(by_site, axis=0), atol=1e-10)
        found = each.decision_function(rows.to_dict("records")[0])
        assert_allclose(found, np.mean(by_site, axis=0)[:1], atol=1e-10)
    gains = model.decision_function(rows) - model.decision_function(rows.assign(id="new"))
    own = [list(model.terms_).index(f"id[{each}]") for each in rows.id]
    assert_allclose(gains, np.squeeze(model.coef_[:, own].T), atol=1e-10)


@pytest.mark.parametrize("n_fitted", [1500, 3000])
def test_a_stream_that_gains_a_penalty_scores_an_unseen_level_alike_in_any_form(n_fitted):
    X, y = visits(3000)
    model = LogisticRegression(C=np.inf, missing="indicate").fit(X[:n_fitted], y[:n_fitted])
    model.set_params(C=1).partial_fit(X[1500:], y[1500:])
    rows = X[:20].assign(site="elsewhere")
    found = [model.decision_function(row)[0] for row in rows.to_dict("records")]
    assert_allclose(found, model.decision_function(rows))
    assert_allclose(found, model.to_sklearn().decision_function(rows))


@pytest.mark.parametrize(
    "kind", [SigmoidNeuron, LogisticRegression, partial(LogisticRegression, C=np.inf)]
)
def test_a_database_scores_as_a_stream_does(kind):
    X, y = visits(3000)
    model, unseen = in_batches(kind(missing="indicate"), X, y, 1000), X.replace("s7", "elsewhere")
    with closing(sqlite3.connect(":memory:")) as database:
        unseen.astype({"hour": int}).to_sql("visits", database)
        found = database.execute(f"SELECT {model.to_sql('sqlite')} FROM visits").fetchall()
    assert_allclose(np.ravel(found), model.predict_proba(unseen)[:, 1], atol=1e-12)
    rows = unseen[:40].to_dict("records")
    assert_allclose([model.predict_proba(row)[0, 1] for row in rows], np.ravel(found)[:40])


@pytest.mark.parametrize("n_sites", [12, 400])
@pytest.mark.parametrize("options", [{}, {"multi_class": "ovr"}], ids=str)
@pytest.mark.parametrize("begins_with_a_fit", [False, True])
def test_logistic_batches_come_close_to_the_optimum(n_sites, options, begins_with_a_fit):
    X, y = visits(12_000, n_sites, n_classes=3)
    best, model = (LogisticRegression(missing="indicate", **options) for _ in range(2))
    if begins_with_a_fit:
        model.fit(X[:2000], y[:2000])
    for start in range(2000 * begins_with_a_fit, len(y), 2000):
        feed(model, X[start : start + 2000], y[start : start + 2000], 3)
        model = pickle.loads(pickle.dumps(model)) if start == 6000 else model
    assert log_loss(y, model.predict_proba(X)) < 1.01 * log_loss(y, best.fit(X, y).predict_proba(X))
    spreads = sum(model.contributions(X, label).std(ddof=0) for label in range(3))
    assert_allclose(model.feature_importances_, spreads, rtol=1e-6)


@pytest.mark.parametrize("half_life", [None, 300])
def test_the_columns_that_a_batch_lacks_are_kept_as_if_it_held_zeros(half_life):
    """With no intercept and columns that never share a row, nothing couples the coefficients."""
    rng = np.random.default_rng(0)
    columns = np.concatenate([rng.integers(start, start + 60, 400) for start in (0, 90, 30, 140)])
    X = sparse.csr_array((rng.choice([-1.0, 1], 1600), columns, np.arange(1601)))
    y = X @ rng.normal(size=X.shape[1]) > rng.logistic(size=1600)
    lazy, eager = (
        in_batches(LogisticRegression(half_life=half_life, fit_intercept=False), rows, y, 400)
        for rows in (X, X.toarray())
    )
    assert np.linalg.norm(lazy.coef_ - eager.coef_) < 0.02 * np.linalg.norm(eager.coef_)


@each_model
def test_a_refused_batch_changes_nothing(kind):
    model = in_batches(kind(missing="indicate"), X[:100], y[:100], 50)
    before, new = pickle.dumps(model), X[100:].assign(site=lambda table: table.site + "!")
    for rows, labels, message in [
        (new.assign(age=np.where(new.index < 290, 1, np.inf)), y[100:], "infinity"),
        (new, np.append(y[101:], np.nan), "NaN"),
        (new.assign(hour=new.hour.astype(object).where(new.index < 290, "noon")), y[100:], "type"),
        (new.drop(columns="age"), y[100:], "age"),
        (new.iloc[0].to_dict() | {"age": np.inf}, [1], "infinity"),
        (new.iloc[0].to_dict() | {"age": None}, [np.nan], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            feed(model, rows, labels)
        assert pickle.dumps(model) == before


@each_model
@pytest.mark.parametrize("size", [1, 40, 120])
def test_a_column_keeps_only_its_first_levels(kind, size):
    X, y = visits(120)
    with pytest.warns(UserWarning, match="'site' has reached max_levels=5") as caught:
        model = in_batches(kind(missing="indicate", max_levels=5), X, y, size)
    assert [each.filename for each in caught] == [__file__]
    kept = {f"site[{level}]" for level in X.site.fillna("missing").unique()[:5]}
    assert {term for term in model.terms_ if term.startswith("site")} == kept


@each_model
def test_another_spelling_of_a_level_is_that_level(kind):
    model = feed(kind(categorical_features=["zip"]), pd.DataFrame({"zip": [10, 20]}), [0, 1])
    feed(model, pd.DataFrame({"zip": [20.0, 30.0, np.nan]}), [1, 0, 1])
    feed(model, pd.DataFrame({"zip": ["10", "30", "nan"]}), [1, 0, 1])
    assert model.terms_.tolist() == ["zip[10]", "zip[20]", "zip[30.0]", "zip[missing]"]
    assert "zip[40]" in feed(model, {"zip": "40"}, 1).terms_
    with pytest.raises(ValueError, match="another type"):
        feed(model, {"zip": "none of these"}, 1)


@each_model
def test_a_number_in_a_band_that_had_no_rows_adds_that_band(kind):
    model = feed(kind(), pd.DataFrame({"hour": pd.cut([1, 12], [0, 5, 10, 15])}), [0, 1])
    feed(model, pd.DataFrame({"hour": [6.1, 7.2, 3]}), [1, 1, 0])
    assert model.terms_.tolist() == ["hour[(0, 5]]", "hour[(5, 10]]", "hour[(10, 15]]"]
    with pytest.raises(ValueError, match="same edges"):
        feed(model, pd.DataFrame({"hour": pd.cut([1], [0, 7])}), [0])


@pytest.mark.parametrize("kind", [SigmoidNeuron, LogisticRegression])
@pytest.mark.parametrize("n_sites", [2, 200])
@pytest.mark.parametrize("begins_with_a_fit", [False, True])
def test_a_column_far_from_zero_may_be_missing_at_first(kind, n_sites, begins_with_a_fit):
    rng = np.random.default_rng(0)
    z, site = rng.normal(size=8000), pd.Categorical(rng.integers(n_sites, size=8000))
    X, y = pd.DataFrame({"year": 2000 + z, "site": site}), 1 * (2 * z > rng.logistic(size=8000))
    X.loc[:1099, "year"] = X.loc[::10, "year"] = np.nan
    model = kind(missing="indicate")
    if begins_with_a_fit:
        model.set_params(**({"max_iter": 1, "tol": None} if kind is SigmoidNeuron else {}))
        model.fit(X[:1000], y[:1000])
    assert in_batches(model, X, y, 500).coef_[0, 0] == pytest.approx(2, abs=0.2)


def test_a_wild_value_does_not_become_the_fill():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"z": rng.normal(size=8000)})
    y = 2 * X.z > rng.logistic(size=8000)
    X.loc[::10], X.loc[11] = np.nan, 1e6
    model = feed(SigmoidNeuron(missing="indicate", shuffle=False), X, y)
    assert model.coef_[0, 0] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("label", [0, 1])
def test_a_value_out_of_range_is_refused_by_its_column(label):
    rows = pd.DataFrame({"site": list("xyxx") * 25, "dose": [0.0, 1, 2, 3] * 25})
    model = LogisticRegression().fit(rows, [0, 0, 1, 1] * 25)
    with pytest.raises(ValueError, match="'dose'"):
        model.partial_fit(rows.assign(dose=[0.0] * 99 + [1e200]), [0] * 99 + [label])


@each_model
def test_missing_cannot_change_within_a_stream(kind):
    model = feed(kind(), X[:50], y[:50]).set_params(missing="indicate")
    with pytest.raises(ValueError, match="first rows"):
        feed(model, X, y)


@each_rule
def test_a_selector_reads_the_importances_of_a_fit(name):
    model = RULES[name](missing="indicate", max_iter=20, tol=None).fit(X, y)
    assert_allclose(model.feature_importances_, model.contributions(X).std(ddof=0))
    kept = SelectFromModel(model, max_features=2, threshold=0).fit(X, y).get_feature_names_out()
    assert set(kept) == set(X.columns[model.feature_importances_.argsort()[-2:]])
    assert not hasattr(feed(model, X, y), "feature_importances_")


@each_model
def test_a_stream_may_begin_with_dicts(kind):
    rows = X.astype({"hour": int})[:60]
    from_dicts, from_frame = (
        feed(kind(missing="indicate"), each, y[:60]) for each in (rows.to_dict("records"), rows)
    )
    assert_array_equal(from_dicts.feature_names_in_, X.columns)
    assert_allclose(weights_of(from_dicts), weights_of(from_frame), atol=1e-9)


@each_model
def test_an_edited_weight_stays_with_its_term_as_levels_come(kind):
    X, y = visits(3000, 300)
    model = in_batches(kind(missing="indicate"), X[:2000], y[:2000], 1000)
    model.coef_[..., model.terms_ == "site[s98]"] = 40
    feed(model, X[2990:].replace("s98", "a new one"), y[2990:])
    assert model.terms_[np.argmax(model.coef_)] == "site[s98]"


@each_rule
def test_a_warm_start_goes_on_from_a_stream_of_the_same_terms(name):
    X, y = visits(300)
    X = X.fillna({"price": 0})
    options = {"shuffle": False, "tol": None, "max_iter": 1, "warm_start": True}
    streamed, fitted = (
        in_batches(RULES[name](**options), X, y, 60),
        RULES[name](**options).fit(X, y),
    )
    assert_allclose(weights_of(streamed.fit(X, y)), weights_of(fitted.fit(X, y)), atol=1e-12)
    with pytest.raises(ValueError, match="same terms"):
        fitted.fit(X[:50], y[:50])


@pytest.mark.parametrize("kind", [SigmoidNeuron, Perceptron, LogisticRegression])
def test_a_batch_costs_its_rows_and_not_the_levels_so_far(kind):
    ids = pd.DataFrame({"user": [f"u{each}" for each in range(100_020)]})
    labels = np.arange(len(ids)) % 2
    model = feed(feed(kind(), ids[:100_000], labels[:100_000]), ids[-20:-10], labels[:10])
    model.predict(ids[-10:])
    tracemalloc.start()
    feed(model, ids[-10:-5], labels[:5]).predict(ids[-10:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_a_stream_takes_no_more_memory_for_more_rows():
    X, y = visits(2000)
    model, held = feed(SigmoidNeuron(missing="indicate"), X, y), []
    tracemalloc.start()
    for _ in range(30):
        feed(model, X, y)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert min(held[-5:]) < max(held[:5]) + 50_000


def test_a_perceptron_on_a_table_follows_the_textbook():
    model = Perceptron(missing="indicate", shuffle=False, max_iter=3, tol=None).fit(X, y)
    plain = one_hot(X, model.terms_, X.price.mean())
    assert_allclose(weights_of(model), reference.perceptron(plain, y, 3), atol=1e-12)
