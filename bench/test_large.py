"""Dask, at ten times flights, and what a fit sends between processes."""

import pickle
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from dask_ml.linear_model import LogisticRegression as DaskMLRegression
from workloads import OPTIMA, load

from fastperc import LogisticRegression
from fastperc._racing.sides import objective
from fastperc._sums import cluster


@pytest.fixture(scope="module")
def tall():
    X, y = load("flights")
    return np.tile(X, (10, 1)), np.tile(y, 10)


def in_blocks(X, y, n_rows):
    return dask.persist(da.from_array(X, (n_rows, -1), asarray=False), da.from_array(y, n_rows))


@pytest.mark.parametrize("n_rows", [40_000, 330_000])
def test_against_memory(duel, tall, n_rows):
    calls = {
        "on Dask's threads": partial(LogisticRegression().fit, *in_blocks(*tall, n_rows)),
        "in memory": partial(LogisticRegression().fit, *tall),
    }
    duel(calls, section="dask", case=f"blocks of {n_rows:,} rows")


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
def test_against_dask_ml(duel, benchmark, tall, solver):
    blocks = in_blocks(*tall, 330_000)
    calls = {"fastperc": LogisticRegression(), f"dask-ml {solver}": DaskMLRegression(solver=solver)}
    calls = {name: partial(model.fit, *blocks) for name, model in calls.items()}
    models = duel(calls, section="dask_ml", case="blocks of 330,000 rows")
    models.append(LogisticRegression(tol=1e-8).fit(*tall))
    *values, optimum = (objective((model.coef_, model.intercept_), *tall) for model in models)
    benchmark.extra_info["note"] = " vs ".join(f"{value / optimum - 1:.0e}" for value in values)


@pytest.mark.parametrize("name", ["flights_raw", "glosses_noun", "fashion"])
def test_traffic(benchmark, monkeypatch, name):
    X, y = load(name)
    X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    sizes, reduce = [], cluster.Cluster.reduce

    def counted(cluster, function, *arguments, **options):
        result = reduce(cluster, function, *arguments, **options)
        sizes.append((len(pickle.dumps(arguments)), len(pickle.dumps(result))))
        return result

    monkeypatch.setattr(cluster.Cluster, "reduce", counted)
    model = benchmark.pedantic(LogisticRegression().fit, in_blocks(X, y, 40_000))
    gap = objective((model.coef_, model.intercept_), X, y) / OPTIMA[name] - 1
    assert gap < 1e-6
    sent, received = np.sum(sizes, axis=0).tolist()
    facts = {"gap": gap, "rounds": len(sizes), "sent": sent, "received": received}
    benchmark.extra_info.update(facts, section="traffic", case=name)
