"""Data frames as they come: levels, missing numbers and names."""

import pickle
import tracemalloc
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import ESTIMATORS, loss_and_gradient, newton, weights_of
from scipy.special import expit

import fastperc
from fastperc import LogisticRegression, LogisticRegressionCV, logistic_path
from fastperc._data.parts import TableMatrix
from fastperc._runtime.parallel import Workers
from fastperc._sums.response import CROSS_ENTROPY, Response
from fastperc._sums.shard import Shard

OPTIONS = {"categorical_features": "from_dtype", "missing": "indicate", "tol": 1e-8}
TERMS = ["job[fixed]", "job[none]", "job[temp]", "job[missing]", "income", "income[missing]"]
TERMS += ["branch[3]", "branch[7]", "branch[10]", "owner"]


def loans(n_rows=900, n_classes=2):
    rng = np.random.default_rng(0)
    job = rng.choice(np.array(["temp", "fixed", "none", None]), n_rows)
    income, branch = rng.lognormal(10, 0.5, n_rows), rng.choice([3, 7, 10], n_rows)
    signal = 1 - income / 3e4 + (job == "none") - (branch == 7) + rng.logistic(size=n_rows)
    income[rng.random(n_rows) < 0.1] = np.nan
    columns = {"job": job, "income": income, "branch": pd.Categorical(branch)}
    table = pd.DataFrame(columns | {"owner": rng.random(n_rows) < 0.4})
    return table, np.digitize(signal, [0, 1.5][: n_classes - 1])


def one_hot(table):
    jobs = [table.job == level for level in ("fixed", "none", "temp")] + [table.job.isna()]
    income = table.income.fillna(table.income.mean()), table.income.isna()
    branches = [table.branch == level for level in (3, 7, 10)]
    return np.column_stack([*jobs, *income, *branches, table.owner]).astype(float)


def as_polars(table):
    pl = pytest.importorskip("polars")
    branch = pl.col("branch").cast(pl.String).cast(pl.Enum(["3", "7", "10"]))
    return pl.from_pandas(table.astype({"branch": int})).with_columns(branch)


def as_dask(table):
    return pytest.importorskip("dask.dataframe").from_pandas(table, 7)


KINDS = {
    "pandas": lambda table: table,
    "objects": lambda table: table.astype({"job": object, "income": object}),
    "nullable": lambda table: table.convert_dtypes(),
    "polars": as_polars,
    "dask": as_dask,
}


@given(
    shape=st.tuples(st.integers(1, 200), st.integers(0, 5), st.integers(0, 4)),
    n_outputs=st.sampled_from([1, 3, 19]),
    seed=st.integers(0, 999),
)
def test_the_kernels_read_codes_as_their_one_hot_rows(kernels, shape, n_outputs, seed):
    rng, (n_rows, n_numbers, n_coded) = np.random.default_rng(seed), shape
    terms = rng.permutation(width := n_numbers + 3 * n_coded + 1).astype(np.int32)
    numbers, picks = rng.normal(size=(n_rows, n_numbers)), rng.integers(4, size=(n_rows, n_coded))
    codes = np.where(picks < 3, terms[n_numbers + 3 * np.arange(n_coded) + picks], -1)
    dense = np.zeros((n_rows, width + 1))
    dense[:, terms[:n_numbers]], dense[np.arange(n_rows)[:, None], codes] = numbers, 1
    matrix, dense = (
        TableMatrix.of_codes(numbers, terms[:n_numbers], codes, width),
        dense[:, :-1],
    )
    rows = rng.integers(n_rows, size=5)
    assert_array_equal(matrix.array(rows).toarray(), dense[rows])
    assert_array_equal(matrix.dense_rows(rows), dense[rows])
    y = rng.integers(max(2, n_outputs), size=n_rows, dtype=np.int32)
    parameters = rng.normal(size=(width + 1, n_outputs))
    shard = Shard(matrix, Response(CROSS_ENTROPY, y, None, n_outputs), Workers(1))
    loss, _, gradient = shard.fused_loss(parameters)
    expected = loss_and_gradient(dense, y, parameters[:-1].T, parameters[-1])
    assert loss == pytest.approx(expected[0])
    assert_allclose(gradient, np.vstack([expected[1].T, expected[2]]), atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_table_is_its_one_hot_matrix(kind, n_classes):
    table, y = loans(n_classes=n_classes)
    held, X, before = KINDS[kind](table), one_hot(table), table.copy()
    model = pickle.loads(pickle.dumps(LogisticRegression(**OPTIONS).fit(held, y)))
    assert model.terms_.tolist() == TERMS
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (4, list(table))
    assert_allclose(weights_of(model), newton(X, y), atol=1e-6)
    expected = LogisticRegression(tol=1e-8).fit(X, y)
    for rows in slice(None), slice(5, 6):
        found = model.predict_proba(KINDS[kind](table[rows]))
        assert_allclose(found, expected.predict_proba(X[rows]), atol=1e-6)
    assert model.score(held, y) == expected.score(X, y)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize("kind", ["pandas", "polars", "dask"])
def test_cross_validation_and_the_path_take_tables(kind):
    table, y = loans()
    held, X, grid = KINDS[kind](table), one_hot(table), {"Cs": [0.1, 3], "tol": 1e-7}
    search = {"l1_ratios": [0, 0.9], "scoring": "neg_log_loss", "cv": 2, **grid}
    found, expected = LogisticRegressionCV(**OPTIONS | search), LogisticRegressionCV(**search)
    assert_allclose(found.fit(held, y).scores_[1], expected.fit(X, y).scores_[1], rtol=1e-6)
    path = logistic_path(held, y, **OPTIONS | grid)
    assert path.feature_names == found.terms_.tolist() == TERMS
    assert_allclose(path.coefs, logistic_path(X, y, **grid).coefs, atol=1e-5)


def test_levels_are_matched_by_value_and_an_unseen_one_adds_nothing():
    table, y = loans()
    model = LogisticRegression(**OPTIONS).fit(table, y)
    columns = {"job": ["retired", "temp"], "income": [2e4, None], "branch": [10.0, np.nan]}
    new = pd.DataFrame(columns | {"owner": [np.nan, 1]})
    X = np.zeros((2, len(TERMS)))
    X[0, [4, 8, 9]], X[1, [2, 4, 5, 9]] = (
        (2e4, 1, table.owner.mean()),
        (1, table.income.mean(), 1, 1),
    )
    assert_allclose(model.decision_function(new), X @ model.coef_[0] + model.intercept_)
    with pytest.raises(ValueError, match="same order"):
        model.predict(new[list(new)[::-1]])


@pytest.mark.parametrize(("fit_intercept", "left_out"), [(True, [0, 6]), (False, [6])])
def test_with_no_penalty_the_first_level_is_the_reference(fit_intercept, left_out):
    table, y = loans()
    model = LogisticRegression(alpha=0, fit_intercept=fit_intercept, **OPTIONS).fit(table, y)
    assert np.flatnonzero(model.coef_ == 0).tolist() == left_out
    expected = newton(np.delete(one_hot(table), left_out, 1), y, np.inf, None, fit_intercept)
    assert_allclose(np.delete(weights_of(model), left_out, 1), expected, atol=1e-6)


def test_a_declared_order_is_kept_and_a_level_may_be_called_missing():
    sizes = pd.Categorical(
        ["small", "big", "missing", None] * 3, ["small", "unused", "missing", "big"]
    )
    model = LogisticRegression().fit(pd.DataFrame({"size": sizes}), np.arange(12) % 3 == 0)
    assert [term[5:-1] for term in model.terms_] == ["small", "missing", "big", "(missing)"]


def test_an_array_takes_positions():
    table, y = loans()
    options = OPTIONS | {"categorical_features": [0, 2]}
    model = LogisticRegression(**options).fit(table.to_numpy(), y)
    assert model.terms_[[0, 5]].tolist() == ["x0[fixed]", "x1[missing]"]
    assert_array_equal(model.coef_, LogisticRegression(**options).fit(table, y).coef_)


@pytest.mark.parametrize("kind", ["pandas", "objects", "polars"])
@pytest.mark.parametrize("options", [{}, {"alpha": 0}, {"multi_class": "ovr"}], ids=str)
def test_the_export_is_a_pipeline_that_predicts_the_same(kind, options):
    if kind == "polars":
        pytest.importorskip("sklearn", "1.9", "before, it cannot read the names of Polars 2")
    table, y = loans(n_classes=3)
    model = LogisticRegression(**OPTIONS, **options).fit(KINDS[kind](table), y)
    table.loc[:3, "job"] = "retired"
    held, twin = KINDS[kind](table), model.to_sklearn()
    assert b"fastperc" not in pickle.dumps(twin)
    assert_allclose(twin.predict_proba(held), model.predict_proba(held), atol=1e-12)


def test_no_one_hot_matrix_is_made():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(9, size=(100_000, 12))).astype("category")
    y = rng.random(100_000) < expit(table[0].astype(int) - 4)
    tracemalloc.start()
    LogisticRegression(categorical_features="from_dtype").fit(table, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * table.size


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_an_error_about_a_frame_names_its_column(name, kind):
    table, y = loans()
    convert = KINDS[kind] if kind == "pandas" else pytest.importorskip("polars").from_pandas
    model, clean = getattr(fastperc, name)(), table[["owner", "income"]].fillna(1.0) / [1, 1e4]
    with pytest.raises(ValueError, match="NaN, in the column 'income'"):
        model.fit(convert(table[["owner", "income"]]), y)
    model.fit(convert(clean), y)
    with pytest.raises(ValueError, match="infinity, in the column 'income'"):
        model.predict(convert(clean.assign(income=np.inf)))
    with pytest.raises(ValueError, match="'income' cannot be read as numbers"):
        model.predict(convert(clean.assign(income="much")))


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"missing": "raise"}, {}, "NaN, in the column 'income'"),
        ({}, {"income": np.inf}, "infinity, in the column 'income'"),
        ({}, {"income": pd.Timestamp(2020, 1, 1)}, "'income' cannot be read as numbers"),
        ({"categorical_features": ["branch"]}, {}, "'job' cannot be read as numbers"),
        ({"categorical_features": ["jobs"]}, {}, r"names \['jobs'\]"),
        ({"categorical_features": "job"}, {}, "'categorical_features' parameter"),
    ],
)
def test_bad_tables(options, change, message):
    table, y = loans()
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**OPTIONS | options).fit(table.assign(**change), y)


@pytest.mark.parametrize("n_distinct", [450, 890])
def test_an_identifier_gets_a_warning(n_distinct):
    table = pd.DataFrame({"customer": [f"c{index % n_distinct}" for index in range(900)]})
    with (
        pytest.warns(UserWarning, match="'customer'.*identifier")
        if n_distinct > 450
        else nullcontext()
    ):
        model = LogisticRegression().fit(table, loans()[1])
    assert len(model.partial_fit(table, loans()[1]).terms_) == n_distinct
