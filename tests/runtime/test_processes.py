"""Interrupts, forks, joblib and threads."""

import os
import pickle
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from joblib import Parallel, delayed
from numpy.testing import assert_array_equal
from reference import make_classes, weights_of

from fastperc import LinearNeuron, LogisticRegression, Perceptron, SigmoidNeuron
from fastperc._runtime.parallel import count_threads

X, y = make_classes(12_000, 130, 4)
QUICK = {"max_iter": 2, "tol": None, "n_jobs": 2}
MODELS = [LogisticRegression(n_jobs=2), Perceptron(**QUICK), SigmoidNeuron(**QUICK)]


def fit_all():
    copies = pickle.loads(pickle.dumps(MODELS))
    return np.hstack([weights_of(model.fit(X, y)) for model in copies])


@pytest.fixture
def interrupt_after():
    """Ctrl-C after some CPU time, so that the machine's load does not matter."""
    previous, is_over = signal.signal(signal.SIGINT, signal.default_int_handler), Event()

    def interrupt_at(moment):
        while not is_over.wait(1e-3):
            if time.process_time() > moment:
                return signal.raise_signal(signal.SIGINT)

    with ThreadPoolExecutor(1) as timer:
        yield lambda seconds: timer.submit(interrupt_at, time.process_time() + seconds)
        is_over.set()
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (LogisticRegression, {"tol": 0, "C": 1e9}),
        (Perceptron, {"tol": None}),
        (SigmoidNeuron, {"tol": None, "batch_size": None}),
        (LinearNeuron, {"tol": None}),
    ],
)
def test_an_interrupted_fit_leaves_the_model_as_it_was(interrupt_after, kind, options):
    model = kind(warm_start=True).fit(X[:200], y[:200]).set_params(max_iter=10**9, **options)
    before, rows, labels = pickle.dumps(model), np.tile(X, (8, 1)), np.tile(y, 8)
    interrupt_after(0.02)
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows, labels)
    assert pickle.dumps(model) == before


def test_an_interrupted_partial_fit_leaves_a_usable_model(interrupt_after):
    model = SigmoidNeuron().partial_fit(X, y, classes=range(4))
    accuracy, rows, labels = model.score(X, y), np.tile(X, (20, 1)), np.tile(y, 20)

    def learn_on():  # since a quick machine ends one call before the interrupt comes
        while True:
            model.partial_fit(rows, labels)

    interrupt_after(0.1)
    with pytest.raises(KeyboardInterrupt):
        learn_on()
    assert model.partial_fit(X, y).score(X, y) > accuracy - 0.02


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows has no fork")
def test_fits_work_after_fork():
    expected = fit_all()
    with warnings.catch_warnings(action="ignore"):  # other libraries object to forks
        child = os.fork()
    if child == 0:
        signal.alarm(120)
        try:
            os._exit(not np.array_equal(fit_all(), expected))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_fits_side_by_side():
    expected = fit_all()
    with ThreadPoolExecutor(4) as threads:
        for future in [threads.submit(fit_all) for _ in range(4)]:
            assert_array_equal(future.result(), expected)


def test_joblib_workers_share_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    jobs = [delayed(count_threads)(None), delayed(LogisticRegression().fit)(X, y)]
    n_threads, model = Parallel(2)(jobs)
    assert n_threads == max(1, count_threads(None) // 2)
    assert_array_equal(weights_of(model), weights_of(LogisticRegression().fit(X, y)))


def test_many_threads_predict_from_one_model():
    model = SigmoidNeuron().partial_fit(X, y, classes=range(4))
    batches = [X[:size] for size in (1, 50, len(X))] * 10
    with ThreadPoolExecutor(8) as threads:
        for batch, got in zip(batches, threads.map(model.predict_proba, batches), strict=True):
            assert_array_equal(got, model.predict_proba(batch))
