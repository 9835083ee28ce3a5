"""fastperc against itself: memory, instruction sets, threads, layouts and growth."""

import os
import tracemalloc
from functools import partial

import numpy as np
import peers
import pytest
from replay import ceiling
from workloads import OPTIMA, load

from fastperc import LogisticRegression
from fastperc._data.conversion import as_matrix
from fastperc._racing.sides import Peer
from fastperc._runtime import dispatch
from fastperc._runtime.parallel import Workers
from fastperc._sums.response import CROSS_ENTROPY, Response
from fastperc._sums.shard import Shard
from fastperc._sums.source import InMemory

DENSE = ["flights", "fashion_shirt", "fashion"]
REPLAYED_CORES = 16


def fitting(X, y, **options):
    return lambda: LogisticRegression(**options).fit(X, y)


@pytest.mark.parametrize(
    "name", [pytest.param("flights", marks=pytest.mark.quick), "fashion_shirt"]
)
def test_fused_pass(duel, name):
    X, y = load(name)
    shard = Shard(as_matrix(X), Response(CROSS_ENTROPY, y.astype(np.int32), None, 1), Workers(None))
    parameters = np.full((X.shape[1] + 1, 1), 0.01)
    calls = {
        "fused pass": partial(shard.fused_loss, parameters),
        "largest value of X": shard.largest_value,
        "BLAS X @ v": partial(X.dot, parameters[:-1, 0]),
    }
    duel(calls, section="pass", case=name)


@pytest.mark.parametrize("name", ["fashion", "probe", "probe_many"])
def test_float32_pass(duel, name):
    X, y = load(name)
    X, n_classes = X.astype(np.float32), y.max() + 1
    response = Response(CROSS_ENTROPY, y.astype(np.int32), None, n_classes)
    source = InMemory(Shard(as_matrix(X), response, Workers(None))).pruning(in_float32=True)
    parameters = np.random.default_rng(0).normal(0, 0.1, (X.shape[1] + 1, n_classes))
    coef = parameters[:-1].astype(np.float32)
    calls = {
        "fused pass": partial(source.evaluate, parameters),
        "two BLAS sgemm calls": lambda: X.T @ (X @ coef),
    }
    duel(calls, section="pass", case=f"{name}, float32")


@pytest.mark.parametrize("name", ["flights", "fashion_shirt", "glosses_noun", "letter"])
def test_instruction_sets(benchmark, n_rounds, monkeypatch, name):
    X, y = load(name)
    sides = [Peer(build, peers.fastperc, X, y, tol=1e-4) for build in reversed(dispatch.SUPPORTED)]
    try:
        for side in sides:
            monkeypatch.setenv(dispatch.VARIABLE, side.name)
            side.run(1, 60)  # its process starts now, and takes the variable
        benchmark.pedantic(lambda: [side.take_turn(300) for side in sides], rounds=n_rounds)
    finally:
        for side in sides:
            side.close()
    results = {side.name: {"times": side.times} for side in sides}
    benchmark.extra_info.update(section="builds", case=name, sides=results)


@pytest.mark.parametrize("name", ["flights", "flights_onehot", "fashion_shirt", "glosses"])
def test_threads(duel, name):
    X, y = load(name)
    counts = sorted({os.cpu_count(), 1}, reverse=True)
    duel({f"n_jobs={n}": fitting(X, y, n_jobs=n) for n in counts}, section="threads", case=name)


@pytest.mark.parametrize("name", ["flights_mixed", "fashion_shirt", "fashion", "glosses_noun"])
def test_ceiling(benchmark, name):
    fit, ceilings = fitting(*load(name), n_jobs=REPLAYED_CORES), []
    benchmark.pedantic(lambda: ceilings.append(ceiling(fit, REPLAYED_CORES)), rounds=3)
    benchmark.extra_info.update(section="ceiling", case=name, ceiling=max(ceilings))


@pytest.mark.parametrize("name", DENSE)
@pytest.mark.parametrize(
    ("form", "convert"),
    [("Fortran order", np.asfortranarray), ("float32", np.float32)],
    ids=["fortran", "float32"],
)
def test_layouts(duel, name, form, convert):
    X, y = load(name)
    calls = {form: fitting(convert(X), y), "C order, float64": fitting(X, y)}
    duel(calls, section="layouts", case=f"{name}, {form}")


@pytest.mark.parametrize("name", OPTIMA)
def test_memory(benchmark, name):
    X, y = load(name)
    tracemalloc.start()  # it sees the kernels' scratch too, which comes from Python's allocator
    benchmark.pedantic(fitting(X, y), rounds=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = X.nbytes if isinstance(X, np.ndarray) else X.data.nbytes + X.indices.nbytes
    benchmark.extra_info.update(section="memory", case=name, peak=peak, size=size)


def growth_cases():
    def rows(name):
        X, y = load(name)
        tenth = np.sort(np.random.default_rng(0).permutation(len(y))[: len(y) // 10])
        return (X, y), (X[tenth], y[tenth])

    def columns():
        X, y = load("fashion_shirt")
        return (X, y), (np.ascontiguousarray(X[:, ::10]), y)

    def classes():
        X, y = load("glosses")
        return (X, y % 40), (X, y % 4)

    cases = {
        f"rows, {name}": partial(rows, name) for name in ("flights", "fashion_shirt", "glosses")
    }
    return cases | {"columns, fashion_shirt": columns, "classes, glosses": classes}


@pytest.mark.parametrize("case", growth_cases())
def test_growth(duel, case):
    large, small = growth_cases()[case]()
    calls = {"ten times": fitting(*large), "a tenth of it": fitting(*small)}
    duel(calls, section="growth", case=case)
