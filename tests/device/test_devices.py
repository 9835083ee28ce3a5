"""Fits and predictions on each device. The strict library's second refuses NumPy, as a GPU does."""

import os
import pickle
import subprocess
import sys
import traceback
import tracemalloc
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest
import reference
from internals import count_calls, make_objective
from numpy.testing import assert_allclose, assert_array_equal
from reference import make_classes, weights_of
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

import fastperc
from fastperc import LogisticRegression, LogisticRegressionCV, logistic_path
from fastperc._data import devices
from fastperc._device import rows
from fastperc._sums.sampling import Sampling


class Device(NamedTuple):
    put: Callable
    get: Callable


def strict(monkeypatch):
    xp = pytest.importorskip("array_api_strict")
    return Device(
        lambda values: xp.asarray(values, device=xp.Device("device1")),
        lambda array: np.asarray(array.to_device(xp.Device("CPU_DEVICE"))),
    )


def torch_cpu(monkeypatch):
    monkeypatch.setattr(devices, "HOST_MEMORY", ())
    return Device(import_module("torch").tensor, np.asarray)


def torch_cuda(monkeypatch):
    torch = import_module("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return Device(lambda values: torch.tensor(values).cuda(), lambda array: array.cpu().numpy())


def cupy(monkeypatch):
    return Device(import_module("cupy").asarray, lambda array: array.get())


DEVICES = [strict]
if os.environ.get("FASTPERC_ALL_DEVICES"):  # as by `make devices`
    DEVICES += [torch_cpu, torch_cuda] + [cupy] * bool(find_spec("cupy"))


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    pytest.importorskip("array_api_compat")
    monkeypatch.setattr(devices, "BLOCK_ENTRIES", (2**13, 2**25))  # small data spans blocks too
    return request.param(monkeypatch)


@pytest.fixture
def torch():
    if torch_cpu not in DEVICES:
        pytest.skip("run by `make devices`")
    return import_module("torch")


def assert_within_the_bound(model, X, y, weights=None):
    """Judge a model by the objective of a tight fit on the host."""
    best = LogisticRegression(**model.get_params() | {"tol": 1e-7}).fit(X.astype(float), y, weights)
    found, lowest = (
        reference.objective(weights_of(each), X.astype(float), y, model.C, weights, model.l1_ratio)
        for each in (model, best)
    )
    assert 1 - lowest / found <= model.optimality_bound_ + 1e-13 <= 1.01e-6


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("damping", [0, 0.3])
def test_every_sum_is_that_of_the_kernels(device, n_classes, damping):
    X, y = make_classes(3000, 4, n_classes)
    rng = np.random.default_rng(0)
    weights = rng.random(3000) * (rng.random(3000) < 0.8)
    parameters, direction = 3 * rng.normal(size=(2, 5, n_classes - (n_classes == 2)))
    chosen = rng.random(parameters.shape[::-1]) < 0.7

    def sums(held):
        objective = make_objective(held, y, weights)
        with np.errstate(divide="ignore"):
            point, sampling = objective.evaluate(parameters), objective.sampling(3000)
            curvature = point.curvature.damped(damping)
            yield from (
                point.value,
                point.gradient,
                objective.centre,
                *curvature.moments(sampling.centre),
            )
            yield from (*curvature.product(direction), *point.curvature.product(direction, True))
            yield np.triu(curvature.class_blocks(sampling))
            yield np.triu(curvature.covariance(sampling))
            yield curvature.hessian(sampling, chosen)

    for found, expected in zip(sums(device.put(X + 5)), sums(X + 5), strict=True):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-5)  # the kernels' weights are float32


def test_sampled_blocks_are_near_the_whole(device):
    X, y = make_classes(20_000, 4, 3)
    X[:, 3] *= np.arange(20_000) % 500 == 0
    objective = make_objective(device.put(X), y)
    curvature = objective.evaluate(np.eye(5, 3)).curvature
    sampled, whole = (curvature.class_blocks(objective.sampling(n)) for n in (2000, 20_000))
    sizes = np.sqrt(whole.diagonal(0, 1, 2))
    assert 1e-4 < abs((sampled - whole) / sizes[:, None] / sizes[:, :, None]).max() < 0.15


@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "options",
    [{}, {"l1_ratio": 1, "C": 0.05}, {"l1_ratio": 0.5}, {"fit_intercept": False}],
    ids=str,
)
def test_a_fit_is_within_its_bound(device, n_classes, dtype, options):
    X, y = make_classes(1500, 34, n_classes)
    X = ((X + 2) * np.logspace(-1, 3, 34)).astype(dtype)
    weights = np.random.default_rng(0).exponential(size=1500) * (np.arange(1500) % 7 > 0)
    held = device.put(X)
    model = LogisticRegression(**options).fit(held, device.put(y), device.put(weights))
    assert_within_the_bound(model, X, y, weights)
    assert_array_equal(device.get(held), X)


@pytest.mark.parametrize("seed", range(16))
def test_random_shapes(device, seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features = (int(10 ** rng.uniform(*span)) for span in [(1.2, 3.5), (0, 2.3)])
    X, y = make_classes(n_rows, n_features, rng.choice([2, 2, 3, 9]), seed, rng.choice([0.1, 1]))
    X = (X + rng.choice([0, 100])) * 10 ** rng.uniform(-2, 3, n_features)
    model = LogisticRegression(C=10 ** rng.uniform(-3, 3), l1_ratio=rng.choice([0, 0, 0.5, 1]))
    assert_within_the_bound(model.fit(device.put(X), y), X, y)


def test_tall_rows_start_from_a_sample(device, monkeypatch):
    monkeypatch.setattr("fastperc._solvers.starts.THIN_FROM", 0)
    monkeypatch.setattr("fastperc._device.costs.NUMBERS", 1)
    X, y = make_classes(40_000, 3)
    sources = count_calls(monkeypatch, rows.DeviceRows, "__init__")
    assert_within_the_bound(LogisticRegression().fit(device.put(X), y), X, y)
    assert sources[1][1].n_rows < 4000


@pytest.mark.parametrize("options", [{"multi_class": "ovr"}, {"class_weight": "balanced"}], ids=str)
def test_other_options_and_text_labels(device, options):
    X, y = make_classes(300, 4, 3)
    labels, pixels = np.array(["a", "b", "c"])[y], (30 * X + 128).astype(np.uint8)
    found, expected = (
        LogisticRegression(**options, tol=1e-7).fit(held, labels)
        for held in (device.put(pixels), pixels)
    )
    assert_allclose(weights_of(found), weights_of(expected), rtol=1e-5, atol=1e-6)
    assert_array_equal(found.predict(device.put(pixels)), expected.predict(pixels))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_cross_validation_and_the_path(device, n_classes, scoring):
    X, y = make_classes(300, 6, n_classes)
    data, Cs = (X, y, 1.0 + y), [0.01, 0.1, 10]
    options = {"Cs": Cs, "l1_ratios": [0, 1], "scoring": scoring, "cv": 3, "tol": 1e-7}
    held = tuple(map(device.put, data))
    found, expected = (LogisticRegressionCV(**options).fit(*each) for each in (held, data))
    assert_allclose(found.scores_[1], expected.scores_[1], atol=1e-6)
    assert_allclose(weights_of(found), weights_of(expected), atol=1e-5)
    assert found.score(*held) == pytest.approx(expected.score(*data))
    paths = (logistic_path(*each[:2], Cs, tol=1e-7).coefs for each in (held, data))
    assert_allclose(*paths, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LogisticRegression(multi_class="ovr"),
        fastperc.Perceptron(zero_is_positive=True, fit_intercept=False),
        fastperc.SigmoidNeuron(),
        fastperc.LinearNeuron(),
    ],
    ids=repr,
)
def test_every_estimator_predicts_on_the_device(device, model, n_classes, dtype):
    X, y = make_classes(2000, 5, n_classes)
    X, y = X.astype(dtype), 10 * y - 3
    model.fit(X, y)
    X[0], X[1:20] = 0, 100 * X[1:20]
    # On a grid, a score near zero is exact in any order of summing.
    X, model.coef_, model.intercept_ = (
        np.round(64 * each) / 64 for each in (X, model.coef_, model.intercept_)
    )
    held = device.put(X)
    for method in "predict", "decision_function", "predict_proba", "predict_log_proba":
        if hasattr(model, method):
            found, expected = getattr(model, method)(held), getattr(model, method)(X)
            assert (found.device, device.get(found).dtype) == (held.device, expected.dtype)
            assert_allclose(device.get(found), expected, 1e4 * np.finfo(dtype).eps, 1e-300)
    assert model.score(held, device.put(y)) == pytest.approx(model.score(X, y))


def test_only_model_sized_sums_come_back(device, monkeypatch):
    X, y = make_classes(5000, 32, 6)
    fetched = count_calls(monkeypatch, rows, "fetch")
    model = LogisticRegression().fit(device.put(X), y)
    assert max(array.shape[0] for (array,) in fetched) <= (33 * 6) ** 2
    modules = {name for name in ("strict", "torch", "cupy") if name.encode() in pickle.dumps(model)}
    assert not modules


def test_neither_x_nor_its_scores_are_held_whole_in_float64(monkeypatch):
    monkeypatch.setattr(devices, "BLOCK_ENTRIES", (2**13, 2**16))
    pytest.importorskip("array_api_compat")
    X, y = make_classes(30_000, 40, 40)
    held = strict(monkeypatch).put(X.astype(np.float32))
    tracemalloc.start()
    LogisticRegression(tol=1e-2).fit(held, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def test_one_hot_rows_are_predicted_on_the_device(device):
    X, y = make_classes(n_classes=3)
    held, rows = device.put(X), device.put(np.eye(3)[y])
    model, right = LogisticRegression().fit(held, rows), LogisticRegression().fit(X, y).predict(X)
    assert_array_equal(device.get(model.predict(held)), np.eye(3)[right])
    assert model.score(held, rows) == np.mean(right == y)


def test_bad_input(device):
    X, y = make_classes()
    model = LogisticRegression().fit(X, y)
    for value, message in (np.nan, "contains NaN"), (np.inf, "contains infinity"):
        bad = X.copy()
        bad[77, 2] = value
        with pytest.raises(ValueError, match=message):
            model.fit(device.put(bad), y)
        with pytest.raises(ValueError, match=message):
            model.predict(device.put(bad))
    with pytest.raises(ValueError, match="must be 2-D"):
        model.fit(device.put(X[:, 0]), y)
    with pytest.raises(ValueError, match="has 4 features"):
        model.predict(device.put(X[:, :4]))
    with pytest.raises(ValueError, match="Complex"):
        model.fit(device.put(X + 0j), y)
    for call in fastperc.Perceptron().fit, model.summary:
        with pytest.raises(ValueError, match="Copy it to NumPy"):
            call(device.put(X), y)


@pytest.mark.parametrize("has_dlpack_code", [True, False])
def test_a_device_without_float64_is_fitted_on_the_host(monkeypatch, has_dlpack_code):
    xp = pytest.importorskip("array_api_strict")
    X, y = make_classes()
    held = xp.asarray(X := X.astype("f"), device=xp.Device("no_float64"))

    def refuse(array):  # as PyTorch does up to 2.7
        raise ValueError("Unknown device type mps for Dlpack")

    if not has_dlpack_code:
        monkeypatch.setattr(type(held), "__dlpack_device__", refuse)
    model, expected = LogisticRegression().fit(held, y), LogisticRegression().fit(X, y)
    assert_array_equal(weights_of(model), weights_of(expected))
    assert model.score(held, y) == expected.score(X, y)
    for fitted in model, LogisticRegression().fit(X.astype(float), y):
        found = fitted.predict_proba(held)
        assert found.device == held.device == fitted.predict(held).device
        assert_allclose(devices.fetch(found), fitted.predict_proba(X), rtol=1e-6)


def test_an_array_sharded_over_devices_is_gathered():
    X, y = make_classes()

    class Sharded:  # as JAX's
        dtype, shape, __dlpack__ = X.dtype, X.shape, None

        def __dlpack_device__(self):
            raise BufferError

        def __array__(self, dtype=None, copy=None):
            return X

    model, expected = LogisticRegression().fit(Sharded(), y), LogisticRegression().fit(X, y)
    assert_array_equal(model.predict_proba(Sharded()), expected.predict_proba(X))


def test_all_work_is_done_while_the_device_is_current(monkeypatch):
    """CuPy works on its current device, wherever the arrays are."""
    compat, xp = pytest.importorskip("array_api_compat"), pytest.importorskip("array_api_strict")
    X, y = make_classes(3000, 30, 6)
    held, depth, strays = strict(monkeypatch).put(X), [], []
    monkeypatch.setattr(xp.Device, "__enter__", lambda _: depth.append(1), raising=False)
    monkeypatch.setattr(xp.Device, "__exit__", lambda *_: depth.pop() and None, raising=False)
    monkeypatch.setattr(compat, "is_cupy_array", lambda _: sys._getframe(1).f_code is current)
    current, new = devices.current.__code__, type(held)._new

    def watched(*arguments, **options):
        strays.extend([] if depth else [traceback.format_stack(limit=4)])
        return new(*arguments, **options)

    monkeypatch.setattr(type(held), "_new", staticmethod(watched))
    for options in {}, {"l1_ratio": 1}, {"C": np.inf}:
        LogisticRegression(**options).fit(held, y).predict(held)
    LogisticRegressionCV(Cs=2, cv=2).fit(held, y)
    assert strays == []


def test_no_cumulative_sum_of_floats(monkeypatch):
    """PyTorch's deterministic mode refuses one on a GPU."""
    xp = pytest.importorskip("array_api_strict")
    sums = count_calls(monkeypatch, xp, "cumulative_sum")
    X, y = make_classes(20_000, 3)
    curvature = make_objective(strict(monkeypatch).put(X), y).source.evaluate(np.ones((4, 1)))[2]
    sampled, whole = (
        curvature.class_blocks(Sampling(np.zeros(3), 0, share, False)) for share in (0.2, 1)
    )
    assert_allclose(sampled, whole, atol=0.05 * whole.max())
    assert {arguments[0].dtype for arguments in sums} == {xp.int64}


def test_host_arrays_use_the_kernels(monkeypatch):
    xp = pytest.importorskip("array_api_strict")
    X, y = make_classes()
    held, expected = xp.asarray(X), LogisticRegression().fit(X, y)
    assert np.shares_memory(make_objective(held, y).source.array(), X)
    model = LogisticRegression().fit(held, xp.asarray(y))
    assert_array_equal(model.predict_proba(held), expected.predict_proba(X), strict=True)
    assert type(model.predict(held)) is np.ndarray
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with config_context(array_api_dispatch=True):
        model = LogisticRegressionCV(Cs=[1]).fit(held, xp.asarray(y))
        assert type(model.predict(held)) is type(model.predict_proba(held)) is type(held)
        assert model.score(held, xp.asarray(y)) == expected.score(X, y)


def test_the_import_loads_no_array_library():
    names = {"torch", "cupy", "jax", "array_api_compat"}
    script = f"import sys, fastperc; sys.exit(bool({names} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kind", [LogisticRegression, fastperc.Perceptron])
def test_a_host_tensor_that_records_gradients_is_fitted_by_the_kernels(torch, kind):
    X, y = make_classes()
    model = kind().fit(torch.tensor(X, requires_grad=True), torch.tensor(y))
    assert_array_equal(weights_of(model), weights_of(kind().fit(X, y)))
    assert_array_equal(model.predict(torch.tensor(X, requires_grad=True)), model.predict(X))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("setting", ["highest", "medium", "autocast"])
def test_narrow_tensors_under_any_setting_of_fast_products(torch, monkeypatch, name, setting):
    monkeypatch.setattr(devices, "HOST_MEMORY", ())
    X, y = make_classes(20_000, 128, 12)
    place = "cuda" if torch.cuda.is_available() else "cpu"
    held = torch.tensor(X + 1, dtype=getattr(torch, name), device=place, requires_grad=True)
    before, precision = torch.get_float32_matmul_precision(), setting.replace("autocast", "highest")
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.autocast(place, enabled=setting == "autocast"):
            model = LogisticRegression().fit(held, torch.tensor(y, device=place))
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision(before)
    assert_within_the_bound(model, held.detach().double().cpu().numpy(), y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_unpenalised_columns_are_proven_or_named(device, n_classes):
    X, y = make_classes(900, 4, n_classes)
    found, expected = (LogisticRegression(penalty_factor=[0, 0, 1, 1]) for _ in range(2))
    assert found.fit(device.put(X), y).optimality_bound_ <= 1e-6
    assert_allclose(weights_of(found), weights_of(expected.fit(X, y)), atol=1e-3)
    for beside, names in (0, "x1"), (X[:, 0], "x[01], x[01]"):
        X[:, 1] = beside + (y == 1) * (np.arange(900) < 40)
        with pytest.warns(ConvergenceWarning, match=rf"optimum: {names}\."):
            found.fit(device.put(X), y)
