import os
import pickle
import signal
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import documents, make_classes, weights_of
from scipy import sparse
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, ShuffleSplit

from fastperc import (
    LinearNeuron,
    LogisticRegression,
    LogisticRegressionCV,
    Perceptron,
    SigmoidNeuron,
    fit_many,
    functional,
    logistic_path,
)

dask = pytest.importorskip("dask")
da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

X, y = make_classes(3000, 6, 3, density=0.6)
X, y = X[np.argsort(y)] * np.logspace(-1, 4, 6), np.sort(y)  # so most blocks hold one class
WEIGHTS = np.random.default_rng(0).exponential(size=3000) * (np.arange(3000) >= 500)
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=np.array(["no", "some", "yes"])[y])


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            **options,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "processes"])
def scheduler(request):
    if request.param == "threads":
        yield
    else:
        client = request.getfixturevalue("client")
        with client.as_current(), dask.config.set(scheduler=client):
            yield


def assert_same_fit(held, plain, **options):
    ours, expected = (LogisticRegression(tol=1e-9, **options).fit(*data) for data in (held, plain))
    assert ours.classes_.tolist() == expected.classes_.tolist()
    assert_allclose(weights_of(ours), weights_of(expected), rtol=1e-5, atol=1e-7)
    assert ours.optimality_bound_ <= 1e-12
    return ours


@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 0.7, "C": 0.01}, {"class_weight": "balanced"}, {"multi_class": "ovr"}],
    ids=str,
)
@pytest.mark.parametrize("labels", [10 * y - 3, y > 1], ids=["three", "two"])
def test_the_same_optimum(scheduler, options, labels):
    held = da.from_array(X, (500, 4)), da.from_array(labels, 1100), da.from_array(WEIGHTS, 70)
    assert_same_fit(held, (X, labels, WEIGHTS), **options)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 1}], ids=str)
def test_sparse_blocks(scheduler, kind, options):
    wide = np.pad(X, [(0, 0), (0, 250)])
    blocks = da.from_array(wide, (1000, -1)).map_blocks(kind)
    model = assert_same_fit((blocks, y), (sparse.csr_array(wide), y), **options)
    assert_allclose(model.predict_proba(blocks).compute(), model.predict_proba(wide), atol=1e-12)


def test_frames_with_unknown_sizes_and_empty_partitions(scheduler):
    def kept(frame):
        return frame[(frame.index < 600) | (frame.index >= 1200)]

    held, plain = dd.from_pandas(FRAME, npartitions=10).map_partitions(kept), kept(FRAME)
    columns = list("abcdef")
    model = assert_same_fit((held[columns], held.label), (plain[columns], plain.label))
    assert model.feature_names_in_.tolist() == columns
    assert_array_equal(model.predict(held[columns]).compute(), model.predict(plain[columns]))
    with pytest.raises(ValueError, match="same order"):
        model.predict(held[columns[::-1]])


def test_arrays_with_unknown_sizes_and_empty_blocks():
    kept = np.arange(3000) % 1000 < 400
    mask = da.from_array(kept, 250)
    rows, labels = da.from_array(X, (250, 3))[mask], da.from_array(y, 250)[mask]
    assert_same_fit((rows, labels, WEIGHTS[kept]), (X[kept], y[kept], WEIGHTS[kept]))
    assert np.isnan(rows.shape[0])  # the caller's array is as it was


def test_tall_data_starts_from_a_sample(capsys):
    X, y = make_classes(1_000_000, 20)
    held = da.from_array(X, (150_001, -1)), y
    assert_same_fit(held, (X, y))
    LogisticRegression(verbose=2).fit(*held)
    assert "start: the optimum of one row in" in "".join(capsys.readouterr())


def test_bad_input(scheduler):
    bad = X.copy()
    bad[1234, 2] = np.nan
    blocks = da.from_array(bad, (500, -1))
    with pytest.raises(ValueError, match="contains NaN"):
        LogisticRegression().fit(blocks, y)
    with pytest.raises(ValueError, match="contains NaN"):
        LogisticRegression().fit(X, y).predict(blocks).compute()
    with pytest.raises(ValueError, match="inconsistent numbers"):
        LogisticRegression().fit(blocks, da.from_array(y[1:]))
    with pytest.raises(ValueError, match="Negative values"):
        LogisticRegression().fit(blocks, y, da.from_array(-WEIGHTS))


@pytest.mark.parametrize("kind", [LogisticRegression, Perceptron, SigmoidNeuron, LinearNeuron])
def test_prediction_is_lazy(kind):
    model, blocks = kind().fit(X, y), da.from_array(X, ((1000, 0, 2000), 4))
    for method in "predict", "decision_function", "predict_proba", "predict_log_proba":
        if hasattr(model, method):
            with dask.config.set(scheduler=lambda *_, **__: pytest.fail("it computed")):
                lazy = getattr(model, method)(blocks)
            expected = getattr(model, method)(X)
            assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
            assert_allclose(lazy.compute(), expected, atol=1e-12)


def test_a_killed_worker_changes_nothing(client):
    class Assassin(pytest.importorskip("sklearn.callback").FitCallback):
        n_tasks = 0

        def on_fit_task_end(self, estimator, context):
            self.n_tasks += 1
            if self.n_tasks == 2:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)

        def on_fit_task_begin(self, estimator, context): ...
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...

    with client.as_current(), dask.config.set(scheduler=client):
        blocks, assassin = da.from_array(X, (300, -1)), Assassin()
        expected = LogisticRegression().fit(blocks, y)
        model = LogisticRegression().set_callbacks(assassin).fit(blocks, y)
    assert assassin.n_tasks > 4
    assert_array_equal(weights_of(model), weights_of(expected))


def test_workers_start_no_threads_of_ours(client):
    def thread_names():
        import threading

        return [thread.name for thread in threading.enumerate()]

    with client.as_current(), dask.config.set(scheduler=client):
        rows = da.random.default_rng(0).normal(size=(200_000, 20), chunks=(100_000, 20))
        LogisticRegression(n_jobs=4).fit(rows, rows[:, 0] > rows[:, 1] ** 2).predict(rows).compute()
    assert "fastperc" not in str(client.run(thread_names))


def test_the_model_loads_without_dask():
    stored = pickle.dumps(LogisticRegression().fit(da.from_array(X), y))
    script = "import pickle, sys; pickle.load(sys.stdin.buffer); sys.exit('dask' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], input=stored, check=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kind", [Perceptron, SigmoidNeuron, LinearNeuron])
def test_incremental(kind):
    wrappers = pytest.importorskip("dask_ml.wrappers")
    blocks, classes = (
        da.from_array(X, (700, -1)),
        {} if kind is LinearNeuron else {"classes": [0, 1, 2]},
    )
    wrapped = wrappers.Incremental(kind(shuffle=False), shuffle_blocks=False)
    wrapped.fit(blocks, da.from_array(y, 700), **classes)
    expected = kind(shuffle=False).partial_fit(X, y, **classes)
    assert_array_equal(weights_of(wrapped.estimator_), weights_of(expected))
    assert_allclose(wrapped.predict(blocks).compute(), expected.predict(X))


@pytest.mark.usefixtures("general")  # whose iterations are the ones to compare
def test_wide_rows_under_a_weak_penalty(scheduler):
    rows, labels = documents()
    blocks = da.from_array(sparse.csr_matrix(rows), (1100, -1), asarray=False)
    ours, expected = (LogisticRegression(C=1e4).fit(held, labels) for held in (blocks, rows))
    assert_allclose(ours.predict_proba(rows), expected.predict_proba(rows), atol=1e-3)
    assert ours.n_iter_[0] < 1.3 * expected.n_iter_[0]


def test_tall_rows_with_weightless_blocks():
    rows, labels = make_classes(600_000, 40)
    weights = 1.0 * (np.arange(600_000) >= 300_000)
    held = (da.from_array(each, 300_000) for each in (rows, labels, weights))
    assert_same_fit(held, (rows[300_000:], labels[300_000:]))


COLUMNS = list("abcdef")
TABLE = FRAME.assign(y=y, weight=WEIGHTS + 0.1, key=np.arange(3000) % 97)
SHUFFLES = {
    "merge": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"key": np.arange(97), "other": 1.0}), 4), broadcast=False
    ),
    "shuffle": lambda frame: frame.shuffle("key"),
    "set_index": lambda frame: frame.set_index("key"),
}


@pytest.mark.parametrize("step", SHUFFLES)
def test_rows_keep_their_labels_after_a_shuffle(scheduler, step):
    frame = SHUFFLES[step](dd.from_pandas(TABLE, 8))
    rows = frame.drop(columns=frame.columns.difference(COLUMNS))
    held = rows, frame.y.repartition(npartitions=3), 2 * frame.weight
    plain = TABLE[COLUMNS], TABLE.y, 2 * TABLE.weight
    model = assert_same_fit(held, plain)
    assert model.score(*held) == pytest.approx(model.score(*plain))


def mean_loss(X, y, weights):
    return functional.loss_and_gradient(X, y, np.eye(3, 6), np.zeros(3), sample_weight=weights)[0]


def full_batch():
    return LinearNeuron(learning_rate="constant", eta0=1e-9, batch_size=None, max_iter=3, tol=None)


USES = {
    "path": lambda X, y, w: logistic_path(X, y, 2, sample_weight=w, tol=1e-8).coefs,
    "summary": lambda *data: LogisticRegression(C=np.inf).fit(*data).summary(*data).std_error,
    "fit": lambda *data: full_batch().fit(*data).coef_,
    "partial_fit": lambda X, y, w: full_batch().partial_fit(X, y, sample_weight=w).coef_,
    "r_squared": lambda *data: full_batch().fit(TABLE[COLUMNS], y).score(*data),
    "cv_score": lambda *data: (
        LogisticRegressionCV(Cs=1, scoring="neg_log_loss").fit(TABLE[COLUMNS], y).score(*data)
    ),
    "functional": mean_loss,
}


@pytest.mark.parametrize("use", USES)
def test_every_method_takes_its_inputs_from_one_computation(use):
    frame = dd.from_pandas(TABLE, 8).shuffle("key")
    found, expected = (USES[use](each[COLUMNS], each.y, each.weight) for each in (frame, TABLE))
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    "apart",
    [
        lambda X, y: (X.to_dask_array(), y.to_dask_array()),
        lambda X, y: (X.values, y.values),
        lambda X, y: (X, y.compute()),
        lambda X, y: (X.compute(), y),
        lambda X, y: (X.persist(), y),
        lambda X, y: (X, y, np.ones(3000)),
    ],
)
def test_inputs_from_separate_runs_of_a_shuffle_are_refused(apart):
    frame = dd.from_pandas(TABLE, 8).shuffle("key")
    fitted, inputs = LogisticRegression().fit(TABLE[COLUMNS], y), apart(frame[COLUMNS], frame.y)
    for call in LogisticRegression().fit, SigmoidNeuron().fit, fitted.score:
        with pytest.raises(ValueError, match="one run of a Dask shuffle"):
            call(*inputs)
    frame = frame.persist()
    assert_same_fit(apart(frame[COLUMNS], frame.y), (X, y))


@pytest.mark.parametrize("dtype", ["category", "Int64", "boolean", "int64[pyarrow]", "string"])
def test_labels_with_a_pandas_dtype_are_read_as_in_memory(dtype):
    table = TABLE.assign(y=(TABLE.y > 0).astype(int).astype(dtype))
    found, expected = (
        LogisticRegression().fit(each[COLUMNS], each.y).classes_
        for each in (dd.from_pandas(table, 4), table)
    )
    assert_array_equal(found, expected, strict=True)


def test_sparse_blocks_come_into_memory_for_a_per_sample_rule():
    blocks = da.from_array(X, (700, -1)).map_blocks(sparse.csr_matrix)
    found, expected = (Perceptron().fit(each, y) for each in (blocks, sparse.csr_array(X)))
    assert_array_equal(weights_of(found), weights_of(expected))


@pytest.mark.parametrize("chunks", [None, 1000])
def test_an_xarray(chunks):
    held = pytest.importorskip("xarray").DataArray(X)
    model = assert_same_fit((held.chunk(chunks) if chunks else held, y), (X, y))
    assert_array_equal(model.predict(held), model.predict(X))


@pytest.fixture
def x_stays(monkeypatch):
    """Fail if a Dask collection with X's columns is brought to the client."""
    from fastperc._data.dask_blocks import Blocks  # which needs Dask

    gather, compute = Blocks.gather, da.Array.compute

    def checked(method):
        def call(*arguments, **options):
            result = method(*arguments, **options)
            assert result.shape[1:] != (6,)
            return result

        return call

    monkeypatch.setattr(Blocks, "gather", checked(gather))
    monkeypatch.setattr(da.Array, "compute", checked(compute))


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_cross_validation_leaves_x_on_the_cluster(scheduler, x_stays, scoring):
    options = {"Cs": [1e-4, 1e-2, 1], "scoring": scoring, "use_legacy_attributes": False}
    options |= {"cv": ShuffleSplit(2, random_state=0), "tol": 1e-7, "class_weight": "balanced"}
    found, expected = (
        LogisticRegressionCV(**options).fit(rows, y, WEIGHTS)
        for rows in (da.from_array(X, ((900, 0, 2100), 6)), X)
    )
    assert_allclose(found.scores_, expected.scores_, rtol=1e-5)
    assert_allclose(weights_of(found), weights_of(expected), rtol=1e-4, atol=1e-6)


def test_routed_groups_come_from_the_same_computation(x_stays):
    frame = dd.from_pandas(TABLE, 8).shuffle("weight")
    with config_context(enable_metadata_routing=True):
        found, expected = (
            LogisticRegressionCV(Cs=[1], cv=GroupKFold(3), tol=1e-9).fit(
                t[COLUMNS], t.y, groups=t.key
            )
            for t in (frame, TABLE)
        )
    assert_allclose(found.scores_[0], expected.scores_[0])


@pytest.mark.parametrize("is_separated", [False, True])
def test_a_summary_leaves_x_on_the_cluster(scheduler, x_stays, is_separated):
    rows = X.copy()
    rows[:, 0] = (np.arange(3000) > 2990) if is_separated else rows[:, 0]
    with pytest.warns(ConvergenceWarning, match="optimum: x0") if is_separated else nullcontext():
        model = LogisticRegression(C=np.inf).fit(da.from_array(rows, (400, 6)), y > 1, WEIGHTS)
    found, expected = (
        model.summary(each, y > 1, WEIGHTS, robust=True)
        for each in (da.from_array(rows, (400, 6)), rows)
    )
    assert found.notes == expected.notes
    assert np.isnan(found.std_error).tolist() == [False, is_separated] + [False] * 5
    assert_allclose(found.std_error, expected.std_error, rtol=1e-6)


def test_many_fits_run_on_the_workers(scheduler):
    rng, labels = np.random.default_rng(0), y[::10] == 1
    stack, model = rng.normal(size=(7, 300, 3)), LogisticRegression(C=np.inf)
    scan, weights = rng.integers(3, size=(300, 7)), 1 + rng.poisson(size=(7, 300))
    for table, lazy in (stack[0], stack[0]), (stack, da.from_array(stack, (3, 100, 2))):
        here = fit_many(model, table, labels, weights, scan=scan)
        there = fit_many(model, lazy, labels, weights, scan=da.from_array(scan, (150, 2)))
        assert_allclose(there.coef, here.coef, atol=1e-7)
        assert_allclose(there.std_error, here.std_error, rtol=1e-5)


@pytest.mark.parametrize("is_shared", [False, True])
def test_several_labels(monkeypatch, is_shared):
    monkeypatch.setattr("fastperc._fit.labels.suits_sharing", lambda *_: is_shared)
    rows, Y = make_classes(600, 4)[0], np.eye(3, dtype=int)[make_classes(600, 4, 3)[1]]
    here = LogisticRegression().fit(rows, Y)
    there = LogisticRegression().fit(lazy := da.from_array(rows, 300), da.from_array(Y, 200))
    assert_allclose(weights_of(there), weights_of(here), atol=1e-3)
    assert_array_equal(here.predict(lazy).compute(), here.predict(rows))
