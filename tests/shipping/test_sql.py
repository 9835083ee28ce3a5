"""A model's SQL gives its probabilities, on real databases."""

import datetime
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from datetime import date
from decimal import Decimal
from glob import glob

import numpy as np
import pandas as pd
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import clinics, make_classes

from fastperc import LogisticRegression, LogisticRegressionCV, SigmoidNeuron

TYPES = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE PRECISION", str: "TEXT", date: "DATE"}
RUN = ["sqlite", "duckdb", "postgres", "mysql"]
DIALECTS = [*RUN, "bigquery", "databricks", "redshift", "snowflake", "spark", "trino", "tsql"]
UNSANITISED = os.environ | {"LD_PRELOAD": ""}  # a server hangs under the sanitiser's library


@pytest.fixture(scope="module")
def postgres():
    """A server of our own, on a socket in a scratch folder."""
    psycopg, found = pytest.importorskip("psycopg"), glob("/usr/lib/postgresql/*/bin/pg_ctl")
    if not (program := shutil.which("pg_ctl") or max(found, default=None)):
        pytest.skip("needs PostgreSQL")
    user = "nobody" if os.geteuid() == 0 else None  # it will not run as root
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or os.geteuid())

        def control(*arguments):
            command = [program, "--silent", "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, env=UNSANITISED, check=True, timeout=120)

        control("init", "-o", "--auth=trust --username=test --encoding=UTF8 --no-sync --no-locale")
        control("start", "-l", "log", "-o", f"-k {folder} -c listen_addresses=")
        try:
            with psycopg.connect(
                host=folder, user="test", dbname="postgres", autocommit=True
            ) as link:
                yield link
        finally:
            control("stop", "-m", "immediate")


@pytest.fixture(scope="module")
def mysql():
    """The same of MariaDB, whose default collation ignores case, accents and trailing spaces."""
    pymysql, path = pytest.importorskip("pymysql"), f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    if not (program := shutil.which("mariadbd", path=path)):
        pytest.skip("needs MariaDB")
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/socket"
        command = [program, "--no-defaults", f"--datadir={folder}", f"--socket={socket}"]
        command += ["--skip-networking", "--skip-grant-tables", "--user=root", "--skip-innodb"]
        command += ["--default-storage-engine=MyISAM", "--character-set-server=utf8mb4"]
        with subprocess.Popen(command, env=UNSANITISED, stderr=subprocess.DEVNULL) as server:
            try:
                while not os.path.exists(socket):
                    assert server.poll() is None, "MariaDB did not start"
                    time.sleep(0.05)
                time.sleep(0.1)  # the file is made just before it listens
                with pymysql.connect(unix_socket=socket, user="root") as link:
                    link.query("CREATE DATABASE test")
                    link.select_db("test")
                    yield link
            finally:
                server.kill()


def stored(value, dialect):
    """Return a value as the database's driver takes it."""
    if dialect == "mysql" and isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else sys.float_info.max  # it has neither
    if dialect == "sqlite" and isinstance(value, date | datetime.time):
        return value.isoformat()
    return str(value) if isinstance(value, Decimal) else value


@pytest.fixture(params=RUN)
def dialect(request):
    return request.param


@pytest.fixture
def in_sql(request, dialect):
    """Load a frame, with any `types` of its columns, and evaluate a model's expression on it."""
    is_served = dialect in ("postgres", "mysql")
    if is_served:
        link = request.getfixturevalue(dialect)
    else:
        link = pytest.importorskip(dialect.replace("sqlite", "sqlite3")).connect(":memory:")
    quote = "`" if dialect == "mysql" else '"'

    def run(model, frame, types={}, **options):  # noqa: B006
        expression = model.to_sql(dialect, **options)
        frame = frame.assign(place=range(len(frame))).astype(object)
        fields = []
        for name, values in frame.items():
            kind = types.get(name) or TYPES[next(type(x) for x in values if x is not None)]
            fields.append(f"{quote}{name.replace(quote, 2 * quote)}{quote} {kind}")
        marks = ", ".join(["%s" if is_served else "?"] * len(fields))
        rows = [[stored(value, dialect) for value in row] for row in frame.to_numpy().tolist()]
        with closing(link.cursor()) as cursor:
            cursor.execute("DROP TABLE IF EXISTS scored")
            cursor.execute(f"CREATE TABLE scored ({', '.join(fields)})")
            cursor.executemany(f"INSERT INTO scored VALUES ({marks})", rows)
            cursor.execute(f"SELECT {expression} FROM scored ORDER BY place")
            return np.array(cursor.fetchall(), float).ravel()

    yield run
    if not is_served:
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
def test_names_and_levels_stay_text(in_sql, dialect, words):
    X, y = clinics(words[:4], n_rows=40)
    X.columns = [f"x{words[4]}", f"'); DROP TABLE scored; --{words[0]}"]
    if dialect == "mysql":  # whose names cannot end in a space
        X = X.add_suffix("x")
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


@pytest.mark.parametrize("columns", [{"site": "site", "dose": "dose"}, {"site", "dose"}, "ab"])
def test_the_columns_names_must_be_a_list(columns):
    with pytest.raises(ValueError, match="must be a list of 2 names"):
        LogisticRegression().fit(*clinics()).to_sql("sqlite", columns=columns)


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


def fitted_on(levels, dtype=object, **options):
    """A model of one column, whose levels all have their own risk."""
    X = pd.DataFrame({"site": pd.Series(levels, dtype=dtype)})
    successes = np.linspace(10, 90, len(X)).round()
    model = LogisticRegression(categorical_features=["site"], **options)
    return model.fit(X, successes, trials=np.full(len(X), 100))


def in_python(model, values):
    """Return each value's probability, or NaN if it is refused."""
    risks = np.full(len(values), np.nan)
    for place, value in enumerate(values):
        with suppress(ValueError):
            risks[place] = model.predict_proba({"site": value})[0, 1]
    return risks


@pytest.mark.parametrize(
    "levels",
    [
        ["Pena", "Peña", "PEÑA"],
        ["a", "A", "a ", "b"],
        ["😀", "😡", "東京"],
        ["strasse", "straße", "x\\y"],
        ["5e388103", "0e123456", "00000000", "12e45", "beef"],
    ],
    ids=ascii,
)
def test_a_collation_does_not_merge_levels(in_sql, dialect, levels):
    model = fitted_on(levels)
    values = [*levels, "péna", "🙂", "á", " a", "0e654321", "B ", "a\t", "7e999999"]
    kind = {"sqlite": "TEXT COLLATE NOCASE", "duckdb": "TEXT COLLATE NOCASE.NOACCENT"}.get(dialect)
    found = in_sql(model, objects(site=values), {"site": kind})
    assert len(set(found[: len(levels)])) == len(levels)
    assert_allclose(found, in_python(model, values), rtol=1e-12)
    assert len(model.to_sql(dialect)) < 8000  # 5e388103 is not written out as a number


@pytest.mark.parametrize("fit_type", ["float32", "float64"])
@pytest.mark.parametrize("column_type", ["float32", "float64", "decimal", "text"])
def test_fractions_as_levels_in_any_precision(in_sql, dialect, fit_type, column_type):
    levels = [0.1, 0.3, 2.0, 123.456]
    model = fitted_on(levels, fit_type)
    expected = model.predict_proba(pd.DataFrame({"site": np.array([*levels, 0.7], fit_type)}))
    values, kind = {
        "float32": (np.float32([*levels, 0.7]).tolist(), "FLOAT" if dialect == "mysql" else "REAL"),
        "float64": ([*levels, 0.7], None),
        "decimal": ([Decimal(str(x)) for x in [*levels, 0.7]], "DECIMAL(12, 5)"),
        "text": ([f"{x:.4f}" for x in [*levels, 0.7]], None),
    }[column_type]
    assert len(set(expected[:, 1])) == 5
    assert_allclose(in_sql(model, objects(site=values), {"site": kind}), expected[:, 1], rtol=1e-12)


@pytest.mark.parametrize(
    ("levels", "values", "kind"),
    [
        ([Decimal("1.50"), Decimal("0.10")], [Decimal("1.5"), Decimal("0.1"), 3], "DECIMAL(9, 4)"),
        (["01", "2", "3+"], [1.0, 2.0, 3.0], None),
        (["True", "False", "maybe"], [True, False, None], None),
        ([True, False, None], ["true", "FALSE", "", "1", "perhaps"], None),
        ([1, 2, 5], ["1", " 2.0", "3", "five", "1x", "nan"], None),
        (["(0, 5]", "(5, 9]"], ["5", "(0, 5]", "(9, 12]", "9.5", "5 years", ""], None),
        (["(0, 5]", "(5, 9]"], ["true", " FALSE", "1"], None),
        (["[0, 5)", "[5, 9)", "other"], ["true", "false", "1"], None),
        (["young", "old"], [20, 70, None], None),
        (["young", "old"], ["20", "old", None], None),
        ([1.5, 2.5, None], [1.5, np.inf, np.nan, -7.0], None),
    ],
    ids=str,
)
def test_a_column_of_another_type_than_the_fits(in_sql, dialect, levels, values, kind):
    model = fitted_on(levels)
    found = in_sql(model, objects(site=values), {"site": kind})
    assert_allclose(found, in_python(model, values), rtol=1e-12)


def test_text_where_a_number_belongs_is_null(in_sql):
    X, y = clinics()
    model = LogisticRegression(missing="indicate").fit(X[["dose"]].set_axis(["site"], axis=1), y)
    values = ["1.5", " -2e-1 ", "much", "3 mg", "", "1_0", "NaN", None]
    expected = in_python(model, values)
    assert np.isnan(expected).sum() == 4
    assert_allclose(in_sql(model, objects(site=values)), expected, rtol=1e-12)


def test_a_score_that_overflows_is_null(in_sql):
    model = LogisticRegression(C=100).fit(pd.DataFrame({"site": [-0.1, 0.1] * 9}), [0, 1] * 9)
    assert np.isnan(in_python(model, [1e308]))
    assert np.isnan(in_sql(model, objects(site=[1e308])))


def test_a_column_with_no_weight_is_checked_unless_it_is_left_out(in_sql):
    X, y = clinics()
    model = LogisticRegression(bounds={"dose": (0, 0)}).fit(X, y)
    assert np.isnan(in_sql(model, objects(dose=[0.0, None], site=["east"] * 2))).tolist() == [0, 1]
    found = in_sql(model, X[["site"]][:5], columns=[None, "site"])
    assert_allclose(found, model.predict_proba(X[:5])[:, 1])
    with pytest.raises(ValueError, match="leaves out 'site'"):
        in_sql(model, X, columns=["dose", None])


NOON = datetime.datetime(2024, 3, 1, 12, 0, 0, 250_000)
DELHI = datetime.timezone(datetime.timedelta(hours=5.5))
HOURS = [datetime.timedelta(hours=each) for each in (0, 12, 36, -1)]
TIMES = {
    "TIMESTAMP": [NOON + each for each in HOURS],
    "TIMESTAMPTZ": [NOON.replace(tzinfo=DELHI) + each for each in HOURS],
    "TIME": [datetime.time(hour, 30) for hour in (0, 9, 23, 4)],
    "INTERVAL": HOURS,
}


@pytest.mark.parametrize("kind", TIMES)
def test_times_match_or_are_refused(in_sql, dialect, kind):
    values = [*TIMES[kind], None]
    model = fitted_on([*values[:3], None], None)
    if (dialect, kind) in [("sqlite", "INTERVAL"), ("mysql", "INTERVAL"), ("mysql", "TIMESTAMPTZ")]:
        with pytest.raises(ValueError, match=f"'site' has the level .* {dialect} cannot"):
            model.to_sql(dialect)
        return
    if (dialect, kind) == ("mysql", "TIMESTAMP"):
        kind = "DATETIME(6)"
    expected = in_python(model, values)
    assert len(set(expected)) == 5
    assert_allclose(in_sql(model, objects(site=values), {"site": kind}), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "levels",
    [
        pd.to_datetime([1, 2], unit="ns"),
        pd.interval_range(pd.Timestamp(2024, 1, 1), periods=2),
        [b"east", b"west"],
    ],
    ids=["nanoseconds", "intervals of time", "bytes"],
)
def test_levels_that_no_database_would_match_are_refused(levels):
    with pytest.raises(ValueError, match="'site' has"):
        fitted_on(list(levels)).to_sql("postgres")


@pytest.mark.parametrize("closed", ["left", "right"])
@pytest.mark.parametrize("monotonic_cst", [None, [1]])
def test_bands_take_numbers_and_labels(in_sql, closed, monotonic_cst):
    bands = pd.IntervalIndex.from_breaks([-np.inf, 0, 0.1, 30, 50, 65], closed)
    kind = pd.CategoricalDtype(bands, ordered=True)
    model = fitted_on([*bands.delete(3), None], kind, monotonic_cst=monotonic_cst)
    numbers = [-1e9, 0.0, 0.05, 0.1, 30.0, 40.0, 50.0, 65.0, 66.0, np.inf, None]
    labels = pd.cut(np.array(numbers, float), bands)
    expected = model.predict_proba(pd.DataFrame({"site": labels}))[:, 1]
    is_outside = labels.isna() & pd.notna(numbers)
    found = in_sql(model, objects(site=numbers))
    assert_allclose(found, np.where(is_outside, np.nan, expected), rtol=1e-12)
    texts = [None if pd.isna(each) else str(each) for each in labels]
    assert_allclose(in_sql(model, objects(site=texts)), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("levels", "dtype", "values"),
    [
        (list("BDE"), pd.CategoricalDtype(list("ABCDEF"), ordered=True), list("ABCDEF")),
        ([1, 3, 10], int, [-5, 1, 2, 3, 9, 10, 99]),
        ([0.1, 0.7, 0.9], "float32", [0.0, 0.1, 0.5, 0.7, 0.8, 0.9, 1.0]),
    ],
)
def test_levels_with_no_rows_keep_their_order(in_sql, levels, dtype, values):
    model = fitted_on(levels, dtype, monotonic_cst=[1])
    found = in_sql(model, objects(site=values))
    assert (np.diff(found) >= 0).all()
    assert_allclose(found, in_python(model, values), rtol=1e-12)


@pytest.mark.parametrize("name", DIALECTS)
def test_each_dialect_parses_and_keeps_its_text(name):
    X, y = clinics(("東京", "it's", "a\\b", "${x}"))
    X = X.assign(flag=X.dose > 0, band=pd.cut(X.dose, [-9, 0, 9]), day=date(2024, 1, 1))
    model = LogisticRegression(categorical_features=["site", "band", "day"], missing="indicate")
    tree = sqlglot.parse_one(sql := model.fit(X, y).to_sql(name), name)
    assert {column.name for column in tree.find_all(sqlglot.exp.Column)} == set(X)
    assert {
        "bigquery": "CAST(`flag` AS FLOAT64)" not in sql,
        "databricks": "${" not in sql,
        "mysql": "東京".encode().hex() in sql,
        "spark": "${" not in sql,
        "tsql": "N'東京'" in sql and "_BIN2" in sql,
    }.get(name, "'東京" in sql)


@pytest.mark.parametrize("name", ["oracle", "clickhouse", "hive", "", None])
def test_other_dialects_are_refused_by_name(name):
    with pytest.raises(ValueError, match=f"Unknown dialect {name!r}.*sqlite"):
        fitted_on(["a", "b"]).to_sql(name)
