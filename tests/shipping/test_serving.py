"""Rows as dicts, and each column's share of a score."""

from collections import OrderedDict

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import clinics, make_classes
from scipy import sparse

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron

TABLE, y = clinics(("east", "north", "7", None))
TABLE.loc[:40, "dose"], TABLE["age"] = np.nan, np.arange(600) % 50
MODEL = LogisticRegression(missing="indicate").fit(TABLE, y)
NUMBERS = pd.DataFrame(make_classes(600, 3)[0], columns=list("abc"))


@pytest.mark.parametrize("dose", [1.5, 2, True, None, np.nan, pd.NA, "0.25", np.float32(3)])
@pytest.mark.parametrize("site", ["east", " North", "never seen", None, np.nan, 7, 7.0])
def test_a_dict_is_a_row_of_a_frame(dose, site):
    row = {"site": site, "id": [1], "age": None, "dose": dose}
    frame = pd.DataFrame({name: pd.Series([row[name]], dtype=object) for name in TABLE})
    for rows in row, [row], OrderedDict(row), (row, row):
        assert_allclose(MODEL.predict_proba(rows)[-1:], MODEL.predict_proba(frame), rtol=1e-12)
        assert MODEL.predict(rows)[-1] == MODEL.predict(frame)


@pytest.mark.parametrize("kind", [LogisticRegression, Perceptron, SigmoidNeuron, LinearNeuron])
def test_dicts_of_numbers(kind):
    model, rows = kind().fit(NUMBERS, y), NUMBERS[list("cab")].to_dict("records")
    scores = getattr(model, "decision_function", model.predict)
    assert_allclose(scores(rows), scores(NUMBERS))
    assert_allclose(scores(rows[3]), scores(NUMBERS[3:4]))
    assert model.score(rows, y) == pytest.approx(model.score(NUMBERS, y))
    twin = kind().fit(NUMBERS, y)
    assert_allclose(model.partial_fit(rows, y).coef_, twin.partial_fit(NUMBERS, y).coef_)


def test_a_dict_follows_an_edit_of_the_weights():
    model, row = LogisticRegression().fit(TABLE[41:], y[41:]), TABLE[50:51]
    model.coef_[0, 0] = 5
    for each in model, model.sparsify():
        assert_allclose(each.predict_proba(row.to_dict("records")), each.predict_proba(row))


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ({"a": 1, "b": 2}, "lacks 'c'"),
        ({}, "lacks 'a'"),
        ({"a": 1, "b": 2, "c": None}, "'c'.*NaN|NaN.*'c'"),
        ({"a": 1, "b": np.inf, "c": 0}, "infinity"),
        ({"a": 1, "b": "two", "c": 0}, "'b'.*'two'"),
        ({"a": 1, "b": 10**400, "c": 0}, "'b'"),
        ({"a": [1], "b": [2], "c": [3]}, "dict of columns"),
        ([{"a": 1, "b": 2, "c": 3}, [1, 2, 3]], "Row 1 of X is a list"),
    ],
)
def test_bad_dicts(rows, cause):
    with pytest.raises(ValueError, match=cause):
        LogisticRegression().fit(NUMBERS, y).predict(rows)


def test_dicts_need_names():
    rows = NUMBERS.to_dict("records")
    for call in (
        lambda: LogisticRegression().fit(rows, y),
        lambda: LogisticRegression(missing="indicate").fit(rows, y),
        lambda: Perceptron().fit(rows, y),
        lambda: Perceptron().fit(NUMBERS.to_numpy(), y).predict(rows),
    ):
        with pytest.raises(ValueError, match="fitted on a data frame"):
            call()


def test_shares_by_hand():
    weights = dict(zip(MODEL.terms_, MODEL.coef_[0], strict=True))
    rows = pd.DataFrame(
        {"dose": [2, np.nan, 0], "site": ["east", None, "new"], "age": 3}, [9, 4, 6]
    )
    shares = MODEL.contributions(rows)
    assert shares.index.equals(rows.index)
    assert shares.columns.equals(rows.columns)
    assert_allclose(shares.loc[9], [2 * weights["dose"], weights["site[east]"], 3 * weights["age"]])
    assert shares.site[4] == pytest.approx(weights["site[missing]"])
    assert_allclose(shares.sum(axis=1) + MODEL.intercept_, MODEL.decision_function(rows))
    assert_array_equal(MODEL.contributions(rows, label=0), -shares)
    assert_array_equal(MODEL.contributions(rows.to_dict("records")), shares)


def test_an_unseen_level_has_the_mean_share():
    model = LogisticRegression(C=np.inf, missing="indicate").fit(TABLE, y)
    shares = model.contributions(TABLE[:1].assign(site="new"))
    assert shares.site[0] == pytest.approx(model.contributions(TABLE).site.mean())


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_shares_come_in_the_library_of_x(library):
    module = pytest.importorskip(library)
    rows = module.from_pandas(TABLE) if library == "polars" else module.table(TABLE)
    shares = MODEL.contributions(rows)
    assert type(shares) is type(rows)
    assert_allclose(shares.to_pandas(), MODEL.contributions(TABLE))


@pytest.mark.parametrize("form", [np.asarray, np.float32, np.ndarray.tolist, sparse.csc_array])
@pytest.mark.parametrize("kind", [LogisticRegression, Perceptron])
def test_shares_of_each_class(kind, form):
    X, labels = make_classes(90, 4, 3)
    model = kind().partial_fit(X, labels, classes=range(3))
    for label in range(3):
        assert_allclose(model.contributions(form(X), label), X * model.coef_[label], rtol=1e-6)
    with pytest.raises(ValueError, match="label must be one of"):
        model.contributions(X)
    with pytest.raises(ValueError, match="NaN"):
        model.contributions(X * np.nan, 0)
