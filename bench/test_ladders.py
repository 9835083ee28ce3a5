"""No cliffs: default fits on ladders of rows, columns and classes, in steps of a fifth."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from workloads import load

from fastperc import LogisticRegression
from fastperc._racing.worker import timed

N_ROUNDS = 3


def rungs(lowest, highest):
    count = 1 + int(np.log(highest / lowest) / np.log(1.2))
    return np.unique(np.round(lowest * 1.2 ** np.arange(count)).astype(int)).tolist()


def sample(name, n_rows):
    X, y = load(name)
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows]
    return X[rows], y[rows]


def hashed(X, width):
    return sparse.csr_array((X.data, X.indices % width, X.indptr), (X.shape[0], width))


def by_rows(name, lowest, highest):
    X, y = sample(name, highest)
    return {n: (X[:n], y[:n]) for n in rungs(lowest, highest)}


def by_pixels(name, n_rows):
    X, y = sample(name, n_rows)
    order = np.random.default_rng(0).permutation(X.shape[1])
    return {n: (X[:, order[:n]].copy("C"), y) for n in rungs(8, X.shape[1])}


def by_buckets():
    X, y = sample("flights_hashed", 20_000)
    return {n: (hashed(X, n), y) for n in rungs(2**8, 2**20)}


def by_classes(name, n_rows, highest, width=None):
    X, y = sample(name, n_rows)
    X, ranks = hashed(X, width) if width else X, np.argsort(np.argsort(-np.bincount(y)))
    return {n: (X, ranks[y] % n) for n in rungs(3, highest)}


LADDERS = {
    "rows, flights": partial(by_rows, "flights", 100, 300_000),
    "rows, fashion_shirt": partial(by_rows, "fashion_shirt", 100, 30_000),
    "rows, flights_hashed": partial(by_rows, "flights_hashed", 1000, 100_000),
    "columns, fashion_shirt": partial(by_pixels, "fashion_shirt", 10_000),
    "columns, fashion": partial(by_pixels, "fashion", 3000),
    "columns, flights_hashed": by_buckets,
    "classes, probe_many": partial(by_classes, "probe_many", 8000, 100),
    "classes, hashed glosses": partial(by_classes, "glosses", 20_000, 45, 2**15),
}


@pytest.mark.parametrize("case", LADDERS)
def test_ladder(benchmark, case):
    problems = LADDERS[case]()
    times = dict.fromkeys(problems, np.inf)

    def climb():
        for size, data in problems.items():
            times[size] = min(times[size], timed(partial(LogisticRegression().fit, *data))[0])

    benchmark.pedantic(climb, rounds=N_ROUNDS)
    benchmark.extra_info.update(section="ladders", case=case, rungs=list(times.items()))
