"""Batches of every size and kind, and one pass over a file, against other online learners."""

from functools import cache, partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from workloads import flight_table, load

from fastperc import SigmoidNeuron
from fastperc._racing.worker import timed

AMOUNTS = ["dep_delay", "distance", "sched_arr_time"]
LEVELS = ["date", "hour", "carrier", "tailnum", "origin", "dest"]
N_BATCHES = {1: 200, 100: 20, 10_000: 3, 100_000: 3}
RIVER_ROWS = 10_000  # in a batch, at most; its time for each row is the same at any size
FILE_ROWS, FILE_BATCH = 300_000, 50_000


@cache
def rows_of(kind):
    """Shuffled flights, and their labels."""
    X, y = load("flights_hashed" if kind == "hashed" else "flights")
    order = np.random.default_rng(0).permutation(len(y))
    if kind == "raw":
        table = flight_table().assign(date=lambda each: 100 * each.month + each.day)
        table = table[AMOUNTS + LEVELS].astype(dict.fromkeys(AMOUNTS, float))
        table = table.assign(**{name: "v" + table[name].astype(str) for name in LEVELS})
        return table.iloc[order].reset_index(drop=True), y[order]
    if kind == "hashed":
        X = sparse.csr_matrix((X.data, X.indices % 2**20, X.indptr), (len(y), 2**20), copy=True)
        X.sum_duplicates()  # as a hasher does
    return X[order], y[order]


def as_dicts(X):
    if isinstance(X, pd.DataFrame):
        return X.to_dict("records")
    if sparse.issparse(X):
        columns, values = X.indices.tolist(), X.data.tolist()
        return [dict(zip(columns[a:b], values[a:b], strict=True)) for a, b in pairwise(X.indptr)]
    return [dict(enumerate(row)) for row in X.tolist()]


class HashingSGD:
    """What scikit-learn's users write for a stream of raw columns."""

    def __init__(self):
        self.scaler, self.model = StandardScaler(), SGDClassifier(loss="log_loss")
        self.hasher = FeatureHasher(2**16, input_type="string")

    def partial_fit(self, X, y, classes=None):
        if isinstance(X, dict):
            amounts, levels = [[X[name] for name in AMOUNTS]], [[X[name] for name in LEVELS]]
        else:
            amounts, levels = X[AMOUNTS].to_numpy(), X[LEVELS].to_numpy().tolist()
        amounts = self.scaler.partial_fit(amounts).transform(amounts)
        rows = sparse.hstack([sparse.csr_array(amounts), self.hasher.transform(levels)], "csr")
        self.model.partial_fit(rows, y, classes)


def river_model(kind):
    from river import compose, linear_model, preprocessing

    model = linear_model.LogisticRegression()
    if kind != "raw":
        return model
    amounts = compose.Select(*AMOUNTS) | preprocessing.StandardScaler()
    return (amounts + (compose.Select(*LEVELS) | preprocessing.FeatureHasher())) | model


@pytest.mark.parametrize("n_rows", N_BATCHES)
@pytest.mark.parametrize("kind", ["dense", "hashed", "raw"])
def test_batches(duel, kind, n_rows):
    (X, y), stop = rows_of(kind), n_rows * N_BATCHES[n_rows]
    batches = [(X[at : at + n_rows], y[at : at + n_rows]) for at in range(0, stop, n_rows)]
    if (kind, n_rows) == ("raw", 1):
        batches = [(as_dicts(row)[0], label) for row, label in batches]

    def stream(model):
        model.partial_fit(X[-1000:], y[-1000:], classes=[0, 1])
        return lambda: [model.partial_fit(*batch) for batch in batches]

    peer = HashingSGD() if kind == "raw" else SGDClassifier(loss="log_loss")
    calls = {"fastperc": stream(SigmoidNeuron()), "scikit-learn": stream(peer)}
    if n_rows <= RIVER_ROWS:
        model = river_model(kind)
        rows = list(zip(as_dicts(X[:stop]), (y[:stop] > 0).tolist(), strict=True))
        calls["river"] = lambda: [model.learn_one(*row) for row in rows]
    duel(calls, section="streams", case=f"{kind}, {len(batches)} batches of {n_rows:,}")


def test_test_then_train(duel):
    X, y = (each[:1000] for each in rows_of("dense"))
    ours, theirs = SigmoidNeuron().partial_fit(X, y, classes=[0, 1]), river_model("dense")
    arrays = [(X[at : at + 1], y[at : at + 1]) for at in range(len(y))]
    dicts = list(zip(as_dicts(X), (y > 0).tolist(), strict=True))
    calls = {
        "fastperc": lambda: [(ours.predict(x), ours.partial_fit(x, label)) for x, label in arrays],
        "river": lambda: [
            (theirs.predict_one(x), theirs.learn_one(x, label)) for x, label in dicts
        ],
    }
    duel(calls, section="streams", case="dense, 1,000 rows, each predicted and then learnt")


def from_parquet(path):
    """As examples/stream.py does."""
    model = SigmoidNeuron()
    with pq.ParquetFile(path, read_dictionary=LEVELS, pre_buffer=False) as file:
        for batch in file.iter_batches(FILE_BATCH):
            model.partial_fit(batch.select(AMOUNTS + LEVELS), batch["late"].to_numpy(), [0, 1])
    return lambda X: model.predict_proba(X)[:, 1]


def wabbit_lines(X):
    line = "|a" + "".join(f" {name}:{{}}" for name in AMOUNTS)
    line += " |l" + "".join(f" {name}={{}}" for name in LEVELS)
    return [line.format(*row) for row in X.to_numpy().tolist()]


def from_wabbit_text(path):
    from vowpalwabbit import Workspace

    model = Workspace(f"-d {path} --loss_function logistic --quiet")
    return lambda X: expit([model.predict(line) for line in wabbit_lines(X)])


def test_one_pass_over_a_file(duel, benchmark, tmp_path):
    X, y = rows_of("raw")
    lines = [f"{2 * label - 1} {line}\n" for label, line in zip(y, wabbit_lines(X), strict=True)]
    parquet, text = tmp_path / "rows.parquet", tmp_path / "rows.vw"
    calls = {
        "fastperc": partial(from_parquet, parquet),
        "Vowpal Wabbit": partial(from_wabbit_text, text),
    }
    curves = {name: [] for name in calls}
    for n_rows in 3000, 10_000, 30_000, 100_000, FILE_ROWS:
        X[:n_rows].assign(late=y[:n_rows]).to_parquet(parquet, row_group_size=FILE_BATCH)
        text.write_text("".join(lines[:n_rows]))
        for name, call in calls.items():
            seconds, predict = min((timed(call) for _ in range(3)), key=lambda turn: turn[0])
            curves[name].append((n_rows, seconds, log_loss(y[FILE_ROWS:], predict(X[FILE_ROWS:]))))
    note = " vs ".join(f"{points[-1][2]:.4f}" for points in curves.values())
    duel(calls, section="files", case=f"{FILE_ROWS:,} flights", note=note, curves=curves)
