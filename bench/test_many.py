"""Many fits in one call, against a loop over scikit-learn, and against polars-ds and plink2."""

import shutil
import subprocess
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import linear_model
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits
from workloads import flight_table, load

from fastperc import LogisticRegression, fit_many
from fastperc._runtime.parallel import count_threads

LOOPED = 12  # of the fits, evenly spaced, which stand for the whole loop
LASSO = {"l1_ratio": 1, "solver": "liblinear"}


def cancer():
    X, y = load("breast_cancer")
    return scale(X), y


def bootstrap(count, **options):
    (X, y), rng = cancer(), np.random.default_rng(0)
    weights = rng.poisson(size=(count, len(y))).astype(float)
    return options, (X, y, weights), {}, lambda index: (X, y, weights[index])


def permutations():
    X, y = cancer()
    labels = np.random.default_rng(0).permuted(np.tile(y, (1000, 1)), axis=1)
    return {}, (X, labels), {}, lambda index: (X, labels[index])


def windows():
    X, y = (each[:300] for each in load("probe"))
    stack = np.stack([scale(X[:, start : start + 32].astype(float)) for start in range(352)])
    return {}, (stack, y % 2), {}, lambda index: (stack[index], y % 2)


def planes(fewest=2):
    """Return the flights of each aeroplane that was sometimes late and sometimes not."""
    table = flight_table().assign(late=lambda t: t.arr_delay > 15)
    late = table.groupby("tailnum").late
    table = table[(late.transform("nunique") == 2) & (late.transform("size") >= fewest)]
    X = scale(table[["dep_delay", "distance", "sched_arr_time"]].to_numpy())
    return (
        np.ascontiguousarray(X),
        table.late.to_numpy(int),
        pd.factorize(table.tailnum, sort=True)[0],
    )


def groups():
    X, y, keys = planes()
    rows = pd.Series(y).groupby(keys).indices
    return {}, (X, y), {"by": keys}, lambda index: (X[rows[index]], y[rows[index]])


def cohort(n_rows, count):
    """Return real covariates and labels, and simulated variants."""
    (X, y), rng = load("flights"), np.random.default_rng(0)
    rows = slice(0, n_rows * (step := len(y) // n_rows), step)
    shares = rng.uniform(0.05, 0.5, (count, 1))
    variants = sum(rng.random((count, n_rows), "f") < shares for _ in "ab").astype(np.int8)
    return np.ascontiguousarray(X[rows, :8]), y[rows], variants.T


def scan():
    X, y, variants = cohort(5000, 2000)
    return {"C": np.inf}, (X, y), {"scan": variants}, lambda i: (np.c_[X, variants[:, i]], y)


def labels(name, n_rows):
    """Each label joins two topics, so that they overlap."""
    X, topics = (each[:n_rows] for each in load(name))
    Y = np.eye(topics.max() + 1, dtype=np.int8)[topics]
    Y |= np.roll(Y, 1, axis=1)
    return {}, (X, Y), None, lambda index: (X, Y[:, index])


JOBS = {
    "A bootstrap": partial(bootstrap, 2000),
    "Stability selection, with L1": partial(bootstrap, 500, **LASSO),
    "A permutation test": permutations,
    "A stack of tables": windows,
    "A model for each aeroplane": groups,
    "A scan, with standard errors": scan,
    "Labels of texts": partial(labels, "glosses", 60_000),
    "Labels of embeddings": partial(labels, "probe", 30_000),
}


@pytest.mark.parametrize("case", JOBS)
def test_against_a_loop(duel, benchmark, case):
    options, arguments, extras, one = JOBS[case]()
    model = LogisticRegression(**options)
    ours = partial(model.fit, *arguments)
    if extras is not None:
        ours = partial(fit_many, model, *arguments, **extras)
    count = len(ours().coef_ if extras is None else ours())
    few = [one(index) for index in np.linspace(0, count - 1, LOOPED, dtype=int)]

    def loop():
        with threadpool_limits(1):
            return [linear_model.LogisticRegression(**options).fit(*each) for each in few]

    shape = "{:,} fits, {:,} × {:,}".format(count, *arguments[0].shape[-2:])
    duel({"fastperc": ours, "scikit-learn": loop}, section="many", case=case, shape=shape)
    theirs = benchmark.extra_info["sides"]["scikit-learn"]
    theirs["times"] = [each * count / LOOPED / count_threads(None) for each in theirs["times"]]


def test_polars_ds(duel):
    pds = pytest.importorskip("polars_ds")
    X, y, keys = planes(fewest=10)  # it refuses the whole call if one group is too small
    frame = pl.DataFrame(X, schema=["a", "b", "c"]).with_columns(key=keys)
    whole = frame.with_columns(y=y)
    ours = partial(fit_many, LogisticRegression(), frame, y, by="key")

    def theirs():
        # It penalises the mean loss, with one strength for all the groups.
        fit = pds.logistic_reg("a", "b", "c", target="y", l2_reg=(int(keys.max()) + 1) / len(y))
        return whole.group_by("key").agg(fit.alias("coef")).sort("key")

    is_usual = abs(np.bincount(keys) - np.bincount(keys).mean()) < 1
    coef = np.array(theirs()["coef"].to_list()).reshape(len(is_usual), -1)
    difference = np.median(abs(coef[:, :3] - ours().coef[:, 0])[is_usual])
    case = f"{len(is_usual):,} groups, {len(y):,} rows"
    duel(
        {"fastperc": ours, "polars-ds": theirs},
        section="many_peers",
        case=case,
        note=f"{difference:.0e}",
    )


def write_plink(folder, X, y, variants):
    n_rows, count = variants.shape
    pairs = np.array([3, 2, 0], np.uint8)[variants.T].reshape(count, -1, 4)
    packed = (pairs << np.arange(0, 8, 2, dtype=np.uint8)).sum(axis=2, dtype=np.uint8)
    (folder / "data.bed").write_bytes(bytes([0x6C, 0x1B, 1]) + packed.tobytes())
    (folder / "data.bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(count)))
    (folder / "data.fam").write_text("".join(f"0 s{i} 0 0 0 {1 + y[i]}\n" for i in range(n_rows)))
    covariates = pd.DataFrame(X, [f"s{i}" for i in range(n_rows)]).add_prefix("x")
    covariates.to_csv(folder / "covariates", sep="\t", index_label="#IID")


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
@pytest.mark.parametrize(("n_rows", "count"), [(5000, 10_000), (100_000, 500)])
def test_plink2(duel, tmp_path, n_rows, count):
    X, y, variants = cohort(n_rows, count)
    write_plink(tmp_path, X, y, variants)
    command = "plink2 --bfile data --covar covariates --glm hide-covar no-firth omit-ref --threads"
    command = [*command.split(), str(count_threads(None))]
    theirs = partial(subprocess.run, command, cwd=tmp_path, check=True, capture_output=True)
    ours = partial(fit_many, LogisticRegression(C=np.inf), X, y, scan=variants)
    theirs()
    odds = pd.read_table(tmp_path / "plink2.PHENO1.glm.logistic")["OR"].to_numpy()
    difference = np.median(abs(np.log(odds) - ours().coef[:, 0, -1]))
    case = f"{count:,} variants, {n_rows:,} rows"
    duel(
        {"fastperc": ours, "plink2": theirs},
        section="many_peers",
        case=case,
        note=f"{difference:.0e}",
    )


@pytest.mark.parametrize("case", ["scan", "groups"])
def test_memory(benchmark, tmp_path, case):
    if case == "scan":
        X, y, variants = cohort(2000, 10_000)
        np.save(tmp_path / "variants.npy", np.tile(variants.T, (10, 1)))
        extras = {"scan": np.load(tmp_path / "variants.npy", mmap_mode="r").T}
        case, C = "A scan of 100,000 mapped int8 columns, on 2,000 × 8", np.inf
    else:
        X, y = (np.concatenate([each] * 10) for each in planes()[:2])
        extras = {"by": np.random.default_rng(0).integers(100_000, size=len(y))}
        case, C = "100,000 groups in {:,} × {}".format(*X.shape), 1
    fit = partial(fit_many, LogisticRegression(C=C), X, y, **extras)
    with warnings.catch_warnings(action="ignore"):  # a few groups have one class
        started, _ = time.perf_counter(), fit()
        seconds = time.perf_counter() - started
        tracemalloc.start()
        fits = benchmark.pedantic(fit, rounds=1)
    results, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(fits) == 100_000
    size = sum(each.nbytes for each in (X, y, *extras.values()))
    facts = {"time": seconds, "size": size, "results": results, "peak": peak}
    benchmark.extra_info.update(facts, section="many_memory", case=case)
