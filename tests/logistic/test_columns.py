"""What a column is taken to be, and how its levels are known again."""

import datetime
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import chances, clinics

from fastperc import LinearNeuron, LogisticRegression, LogisticRegressionCV, Perceptron

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")


def arrow(table, kind=None):
    table = pa.Table.from_pandas(table, preserve_index=False)
    return table if kind is None else table.set_column(1, "site", table["site"].cast(kind))


def from_parquet(table):
    table.astype({"site": "category"}).to_parquet(file := io.BytesIO())
    return pd.read_parquet(file, dtype_backend="pyarrow")


def string_view(table):
    if not hasattr(pa, "string_view"):
        pytest.skip("needs a later pyarrow")
    return arrow(table, pa.string_view())


def in_chunks(table):
    """Each has a dictionary of its own."""
    parts = table[:1], table[1:]
    chunks = [arrow(each, pa.string()) for each in parts if len(each)]
    return pa.concat_tables(
        each.set_column(1, "site", each["site"].dictionary_encode()) for each in chunks
    )


HOLDERS = {
    "table": arrow,
    "batch": lambda table: arrow(table).to_batches()[0],
    "dictionary": in_chunks,
    "dictionary batch": lambda table: arrow(table.astype({"site": "category"})).to_batches()[0],
    "string_view": string_view,
    "pandas over string_view": lambda table: string_view(table).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "pandas over a dictionary": from_parquet,
    "polars categorical": lambda table: pl.from_pandas(table).cast({"site": pl.Categorical}),
}


def risk(model, X):
    return model.predict_proba(X)[:, 1]


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_of_text_gives_the_one_hot_model(holder):
    (X, y), hold = clinics(("east", "north", "south", None)), HOLDERS[holder]
    model, expected = (
        LogisticRegression().fit(hold(X), y),
        chances(pd.get_dummies(X, dummy_na=True), y),
    )
    assert model.terms_.tolist() == [
        "dose",
        "site[east]",
        "site[north]",
        "site[south]",
        "site[missing]",
    ]
    assert_allclose(risk(model, hold(X)), expected, atol=1e-5)
    first = X.site.first_valid_index()
    assert_allclose(risk(model, hold(X[first : first + 1])), expected[first], atol=1e-5)


@pytest.mark.parametrize("hold", [lambda table: table, arrow], ids=["pandas", "arrow"])
@pytest.mark.parametrize("sites", [(1, 2, 3, 4), (0.5, 1.5, 2.5, 9.0), ("01", "02", "10", "11")])
def test_a_category_is_levels_whatever_it_holds(sites, hold):
    X, y = clinics(sites)
    held = hold(X.astype({"site": "category"}))
    model = LogisticRegression().fit(held, y)
    assert_allclose(risk(model, held), chances(pd.get_dummies(X), y), atol=1e-5)
    for other in (
        Perceptron().fit(held, y),
        LinearNeuron().partial_fit(held, y),
        LogisticRegression().partial_fit(held, y, [0, 1]),
        LogisticRegression(categorical_features="from_dtype").partial_fit(held, y, [0, 1]),
    ):
        assert other.terms_.tolist() == model.terms_.tolist()


def test_whole_numbers_as_text_are_refused_until_the_user_says_which():
    X, y = clinics(("10115", "20095", "50667", "80331"))
    for held in X, pl.from_pandas(X):
        with pytest.raises(ValueError, match=r"'site' is text.*categorical_features"):
            LogisticRegression().fit(held, y)
    for choice in (
        ["site"],
        [1],
        [False, True],
        "from_dtype",
        pd.Series({"site": True, "dose": False}),
    ):
        assert len(LogisticRegression(categorical_features=choice).fit(X, y).terms_) == 5
    plain = LogisticRegression().fit(X.astype(float), y)
    for model, held in [
        (LogisticRegression(categorical_features=[]), X),
        (LogisticRegression(missing="indicate"), X.to_numpy().astype(str)),
    ]:
        assert_allclose(model.fit(held, y).coef_, plain.coef_)
    with pytest.raises(ValueError, match="mask of 1 columns"):
        LogisticRegression(categorical_features=[True]).fit(X, y)


@pytest.mark.parametrize(
    ("stray", "count", "digits"),
    [("?", 1, 1), ("n/a", 250, 1), ("-", 250, -1), ("unknown", 3, -1), ("1,204.5", 400, -1)],
)
def test_numbers_with_strays_are_refused_and_the_stray_is_shown(stray, count, digits):
    X, y = clinics()
    X["dose"] = [stray] * count + [str(round(5 * each, digits)) for each in X.dose[count:]]
    with pytest.raises(ValueError, match="'dose' holds numbers") as error:
        LogisticRegression(missing="indicate").fit(X, y)
    assert stray in str(error.value)
    with pytest.raises(ValueError, match="'dose' cannot be read as numbers"):
        LogisticRegression(categorical_features=["site"]).fit(X, y)
    model = LogisticRegression(categorical_features=["dose", "site"]).fit(X, y)
    assert f"dose[{stray}]" in model.terms_


def test_nan_spelt_out_among_numbers_is_missing():
    X, y = clinics()
    X.loc[:30, "dose"] = np.nan
    A = pd.get_dummies(X.fillna({"dose": X.dose.mean()})).assign(flag=X.dose.isna())
    X["dose"] = [repr(each).replace("nan", "NaN") for each in X.dose]
    model = LogisticRegression(missing="indicate").fit(X, y)
    assert_allclose(risk(model, X), chances(A, y), atol=1e-5)


DAYS = np.datetime64("2024-01-01") + (np.arange(600) % 5).astype("m8[D]")
DATED = {
    "polars datetime": lambda X: pl.from_pandas(X).with_columns(opened=DAYS.astype("M8[us]")),
    "polars date": lambda X: pl.from_pandas(X).with_columns(opened=DAYS),
    "polars duration": lambda X: pl.from_pandas(X).with_columns(
        opened=(DAYS - DAYS[0]).astype("m8[us]")
    ),
    "arrow": lambda X: arrow(X).append_column("opened", pa.array(DAYS)),
    "pandas": lambda X: X.assign(opened=DAYS.astype("M8[ns]")),
    "objects": lambda X: X.assign(opened=DAYS.tolist()),
    "periods": lambda X: X.assign(opened=pd.PeriodIndex(DAYS.astype(str), freq="D")),
}


@pytest.mark.parametrize("holder", DATED)
def test_dates_are_refused_by_name_unless_they_are_named_as_levels(holder):
    X, y = clinics()
    numbers = LogisticRegression().fit(X[["dose"]].assign(opened=X.dose**2), y)
    for call, columns in [
        (LogisticRegression().fit, ["dose"]),
        (LogisticRegression().fit, ["dose", "site"]),
        (Perceptron().fit, ["dose"]),
        (numbers.score, ["dose"]),
    ]:
        with pytest.raises(ValueError, match="'opened' cannot be read as numbers"):
            call(DATED[holder](X[columns]), y)
    held = DATED[holder](X[["dose"]])
    assert len(LogisticRegression(categorical_features=["opened"]).fit(held, y).terms_) == 6


def test_an_array_of_dates_is_refused():
    for model in LogisticRegression(), LogisticRegression(missing="indicate"), Perceptron():
        with pytest.raises(ValueError, match="dates"):
            model.fit(DAYS[:, None], np.arange(600) % 2)


DATES = tuple(datetime.date(2024, 1, day) for day in (1, 2, 3, 4))


@pytest.mark.parametrize(
    ("sites", "later"),
    [
        (("east", "new york", "Süd", None), ("EAST", " New  York\t", "SU\u0308D", "nan")),
        (("east", "north", "south", "west"), (b"east", b"north", b"south", b"west")),
        (("0", "01", "2", "3+"), (0, 1, 2.0, "3+")),
        ((1, 2, 3, 2**62 + 1), ("1", "2.0", " 3", str(2**62 + 1))),
        (("True", "False", "maybe", None), (True, False, "Maybe", np.nan)),
        (DATES, (pd.Timestamp(DATES[0]), "2024-01-02", datetime.datetime(2024, 1, 3), DATES[3])),
    ],
)
def test_a_level_is_known_in_another_type_case_or_spacing(sites, later):
    X, y = clinics(sites)
    model = LogisticRegression(categorical_features=["site"]).fit(X, y)
    for rows in slice(None), slice(9):
        assert_array_equal(risk(model, clinics(later)[0][rows]), risk(model, X[rows]))


def test_a_later_file_may_be_parsed_as_numbers_and_one_file_as_both():
    X, y = clinics(("0", "1", "2", "3+"))
    model, kept = LogisticRegression().fit(X, y), X[X.site != "3+"]
    later = pd.read_csv(io.StringIO(kept.to_csv(index=False)))
    assert_allclose(risk(model, later), risk(model, kept))
    mixed = pd.concat([later[:99], X], ignore_index=True), np.append(y[kept.index[:99]], y)
    found = LogisticRegression().fit(*mixed)
    assert found.terms_.tolist() == model.terms_.tolist()
    assert_allclose(found.coef_, model.fit(pd.concat([kept[:99], X]), mixed[1]).coef_)


@pytest.mark.parametrize(
    ("sites", "value", "message"),
    [
        (("a", "A", "b", "c"), "a ", r"any of its levels \['A', 'a'\]"),
        (("a", "b", "c", "d"), 2, "another type"),
        ((1, 2, 3, 4), "east", "another type"),
    ],
)
def test_a_value_that_may_or_may_not_be_a_level_is_refused(sites, value, message):
    X, y = clinics(sites)
    model = LogisticRegression(categorical_features=["site"]).fit(X, y)
    assert len(model.terms_) == 5
    with pytest.raises(ValueError, match=f"'site' holds .*{message}"):
        model.predict(X.assign(site=value))


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(C=np.inf),
        LogisticRegression(C=np.inf, fit_intercept=False),
        LogisticRegression(fit_intercept=False),
        LogisticRegression(penalty_factor={"site": 0}, l1_ratio=0.5),
        LogisticRegression(bounds={"site": (0, None)}),
        LogisticRegressionCV(Cs=[1e-4, np.inf]),
    ],
    ids=repr,
)
def test_an_unseen_level_scores_as_the_rows_do_on_average(model):
    found = []
    for sites in "abcd", "dcba":
        X, y = clinics(tuple(sites))
        fitted, rows = pickle.loads(pickle.dumps(model.fit(X, y))), X.assign(dose=0.0)
        found.append(fitted.decision_function(new := rows[:1].assign(site="new")))
        assert_allclose(found[-1], fitted.decision_function(rows).mean())
        assert_allclose(found[-1], fitted.to_sklearn().decision_function(new))
    assert_allclose(*found, atol=1e-4)


@pytest.mark.parametrize("C", [1, 1e12])
def test_under_a_ridge_an_unseen_level_is_the_mean_of_the_levels_which_is_zero(C):
    X, y = clinics()
    model = LogisticRegression(C=C).fit(X, y)
    assert model.coef_[0, 1:].sum() == pytest.approx(0, abs=1e-12)
    assert model.decision_function(X[:1].assign(dose=0, site="new")) == model.intercept_


@pytest.mark.parametrize("site", ["east", "south"])
def test_a_level_with_no_weight_is_as_one_that_was_never_seen(site):
    X, y = clinics()
    kept, model = X.site != site, LogisticRegression(C=np.inf)
    assert_allclose(risk(model.fit(X, y, kept), X), risk(model.fit(X[kept], y[kept]), X), atol=1e-7)


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("seed", range(4))
def test_unpenalised_levels_beside_a_lasso_are_measured_from_the_first(l1_ratio, seed):
    X, y = clinics(seed=seed)
    X = X.join(pd.DataFrame(np.random.default_rng(9).normal(size=(600, 7))).add_prefix("gene"))
    A, options = pd.get_dummies(X, drop_first=True), {"l1_ratio": l1_ratio, "tol": 1e-6}
    model = LogisticRegression(penalty_factor={"site": 0}, **options).fit(X, y)
    expected = LogisticRegression(penalty_factor=[1] * 8 + [0] * 3, **options).fit(A, y)
    assert_allclose(model.coef_[0, 1:5], [0, *expected.coef_[0, -3:]], atol=1e-4)
    assert_allclose(risk(model, X), risk(expected, A), atol=1e-5)
