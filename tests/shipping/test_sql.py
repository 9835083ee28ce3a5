"""A model's SQL gives its probabilities, on real databases."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from datetime import date
from glob import glob

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import clinics, make_classes

from fastperc import LogisticRegression, LogisticRegressionCV, SigmoidNeuron

TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE PRECISION", str: "TEXT", date: "DATE"}


@pytest.fixture(scope="module")
def postgres():
    """A server of our own, on a socket in a scratch folder."""
    psycopg, found = pytest.importorskip("psycopg"), glob("/usr/lib/postgresql/*/bin/pg_ctl")
    if not (program := shutil.which("pg_ctl") or max(found, default=None)):
        pytest.skip("needs PostgreSQL")
    user = "nobody" if os.geteuid() == 0 else None  # it will not run as root
    environment = os.environ | {"LD_PRELOAD": ""}  # it hangs under the sanitiser's library
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.geteuid())

        def control(*arguments):
            command = [program, "--silent", "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, env=environment, check=True, timeout=120)

        control("init", "-o", "--auth=trust --username=test --encoding=UTF8 --no-sync --no-locale")
        control("start", "-l", "log", "-o", f"-k {folder} -c listen_addresses=")
        try:
            with psycopg.connect(
                host=folder, user="test", dbname="postgres", autocommit=True
            ) as link:
                yield link
        finally:
            control("stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "duckdb", "postgres"])
def in_sql(request):
    """Load a frame, and evaluate a model's expression on it."""
    if (dialect := request.param) == "postgres":
        link = request.getfixturevalue("postgres")
    else:
        link = pytest.importorskip(dialect.replace("sqlite", "sqlite3")).connect(":memory:")

    def run(model, frame, **options):
        rows = frame.assign(place=range(len(frame))).astype(object).to_numpy().tolist()
        kinds = [
            next(type(x) for x in column if x is not None) for column in zip(*rows, strict=True)
        ]
        names = ['"{}"'.format(name.replace('"', '""')) for name in [*frame.columns, "place"]]
        fields = ", ".join(f"{name} {TYPES[kind]}" for name, kind in zip(names, kinds, strict=True))
        marks = ", ".join(["%s" if dialect == "postgres" else "?"] * len(names))
        if dialect == "sqlite":
            rows = [[str(x) if type(x) is date else x for x in row] for row in rows]
        with closing(link.cursor()) as cursor:
            cursor.execute("DROP TABLE IF EXISTS scored")
            cursor.execute(f"CREATE TABLE scored ({fields})")
            cursor.executemany(f"INSERT INTO scored VALUES ({marks})", rows)
            cursor.execute(f"SELECT {model.to_sql(dialect, **options)} FROM scored ORDER BY place")
            return np.array(cursor.fetchall(), float).ravel()

    yield run
    if dialect != "postgres":
        link.close()


def objects(**columns):
    return pd.DataFrame({name: pd.Series(values, dtype=object) for name, values in columns.items()})


def test_levels_and_missing_values(in_sql):
    X, y = clinics(("East", "Über", "01234", None))
    X.loc[:40, "dose"] = np.nan
    model = LogisticRegression(missing="indicate").fit(X, y)
    rows = objects(
        dose=[1.5, None, np.nan, -2.0, 1e300, -1e300, 0.0, 0.0, 1e-9],
        site=["East", " EAST ", "Über", "never seen", "01234", "1234", None, "", "NaN"],
    )
    assert_allclose(in_sql(model, rows), model.predict_proba(rows)[:, 1], rtol=1e-12, atol=1e-200)


@settings(max_examples=12)
@given(st.lists(st.text("'\"`\\;-%?$:{}[] \nÉa", max_size=5), min_size=5, max_size=5, unique=True))
def test_names_and_levels_stay_text(in_sql, words):
    X, y = clinics(words[:4], n_rows=40)
    X.columns = [f"x{words[4]}", f"'); DROP TABLE scored; --{words[0]}"]
    model = LogisticRegression(categorical_features=[1]).fit(X, y)
    assert_allclose(in_sql(model, X[:12]), model.predict_proba(X[:12])[:, 1], rtol=1e-12)


@pytest.mark.parametrize(
    ("levels", "unseen"),
    [
        ([3, -1, 20, None], 7),
        ([0.1, 1e-7, 2.0, None], 0.5),
        ([True, False, None, True], None),
        ([2**60, 2**60 + 1, 5, None], 6),
        ([date(2020, 1, 1), date(2021, 2, 3), None, date(1999, 1, 1)], date(2000, 1, 1)),
        (["a", "A", "", None], "b"),
    ],
    ids=["integers", "floats", "booleans", "huge", "dates", "alike"],
)
def test_levels_of_any_type(in_sql, levels, unseen):
    X, y = clinics(levels)
    model = LogisticRegression(categorical_features=["site"]).fit(X.assign(flag=X.dose > 1), y)
    rows = objects(dose=[1, 0, 2, 3, 1], site=[*levels, unseen], flag=[True, False] * 2 + [True])
    assert_allclose(in_sql(model, rows), model.predict_proba(rows)[:, 1], rtol=1e-12)


@pytest.mark.parametrize("missing", ["raise", "indicate"])
def test_what_the_model_refuses_is_null(in_sql, missing):
    model = LogisticRegression(missing=missing).fit(*clinics(("a", "A", "b", "c")))
    rows = objects(dose=[0.0, np.inf, 0.0, None, np.nan], site=["a", "b", " a", "b", "b"])
    assert np.isnan(in_sql(model, rows)).tolist() == [0, 1, 1, *[missing == "raise"] * 2]


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LogisticRegression(multi_class="ovr"),
        LogisticRegressionCV(Cs=2),
        SigmoidNeuron(),
    ],
    ids=repr,
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_class(in_sql, model, n_classes):
    X, y = make_classes(60, 2, n_classes)
    model.fit(X, np.array(["b", "c", "a"])[y])
    for label, expected in zip(model.classes_, model.predict_proba(X[:5]).T, strict=True):
        found = in_sql(model, pd.DataFrame(X[:5], columns=["x0", "x1"]), label=label)
        assert_allclose(found, expected, rtol=1e-11)


def test_several_labels_and_offsets(in_sql):
    X, y = make_classes(60, 2, 3)
    rows = pd.DataFrame(X[:5], columns=["a", "b"]).assign(known=X[:5, 0] ** 2)
    model = LogisticRegression().fit(X, np.eye(3)[y])
    assert_allclose(
        in_sql(model, rows, label=1, columns=["a", "b"]), model.predict_proba(X[:5])[:, 1]
    )
    model = LogisticRegression().fit(X, y == 1, offset=X[:, 0] ** 2)
    for offset, values in ("known", rows.known), (0.5, 0.5):
        found = in_sql(model, rows, label=False, columns=["a", "b"], offset=offset)
        assert_allclose(found, model.predict_proba(X[:5], values)[:, 0])


def test_a_wide_model_is_not_too_deep(in_sql):
    X, y = make_classes(20, 1005)  # SQLite's limit is 1,000
    model = LogisticRegression().fit(rows := pd.DataFrame(X).add_prefix("x"), y)
    assert_allclose(in_sql(model, rows[:1].copy()), model.predict_proba(rows[:1])[:, 1])


def test_a_misspelt_column_is_an_error(in_sql):
    X, y = clinics()
    with pytest.raises(Exception, match="dose"):
        in_sql(LogisticRegression().fit(X, y), X[:2].rename(columns={"dose": "does"}))


def test_refusals():
    X, y = make_classes(60, 2, 3)
    many, shifted = (
        LogisticRegression().fit(X, y),
        LogisticRegression().fit(X, y > 0, offset=X[:, 0]),
    )
    for model, options, cause in [
        (many, {}, "label must be one of"),
        (many, {"label": 0, "offset": 1}, "two classes"),
        (many, {"label": 0, "columns": "ab"}, "list of 2 names"),
        (many, {"label": 0, "columns": ["a", "\0"]}, "null character"),
        (many, {"label": 0, "dialect": "sqlight"}, "Unknown dialect"),
        (shifted, {}, "fitted with an offset"),
        (shifted, {"offset": np.nan}, "finite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.to_sql(**{"dialect": "sqlite"} | options)
