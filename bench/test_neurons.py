"""The neurons against other online learners, and the functions against SciPy's."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.linear_model import SGDClassifier, SGDRegressor
from workloads import OPTIMA, flight_table, load

from fastperc import LinearNeuron, LogisticRegression, SigmoidNeuron, functional
from fastperc._racing.sides import objective

LogisticSGD = partial(SGDClassifier, loss="log_loss")
CASES = ["flights", "flights_raw", "fashion_shirt", "glosses_noun"]
CASES += ["spam", "breast_cancer", "vehicle", "digits"]


def value(model, X, y):
    return objective((model.coef_, model.intercept_), X, y)


N_ORDERS, ORDER_ROWS = 100, 20_000


@pytest.mark.parametrize("name", CASES)
def test_one_pass_in_many_orders(benchmark, name):
    X, y = load(name)
    X, y = X[:: 1 + len(y) // ORDER_ROWS], y[:: 1 + len(y) // ORDER_ROWS]
    optimum, options = value(LogisticRegression().fit(X, y), X, y), {"max_iter": 1, "tol": None}

    def gaps():
        models = (
            SigmoidNeuron(alpha=1 / len(y), random_state=seed, **options)
            for seed in range(N_ORDERS)
        )
        return [value(model.fit(X, y), X, y) / optimum - 1 for model in models]

    case = f"{name}, {len(y):,} rows"
    benchmark.extra_info.update(section="orders", case=case, gaps=benchmark.pedantic(gaps))


@pytest.mark.parametrize("name", CASES)
def test_sigmoid_accuracy(benchmark, name):
    X, y = load(name)
    optimum = OPTIMA.get(name) or value(LogisticRegression(tol=1e-8).fit(X, y), X, y)
    options = {"alpha": 1 / len(y), "max_iter": 10 if name in OPTIMA else 100, "tol": None}
    ours = benchmark.pedantic(SigmoidNeuron(**options).fit, (X, y))
    theirs = LogisticSGD(**options, random_state=0).fit(X, y) if y.max() == 1 else None
    benchmark.extra_info.update(
        section="neurons",
        case=f"{name}, {options['max_iter']} epochs",
        gap=value(ours, X, y) / optimum - 1,
        peer=theirs and value(theirs, X, y) / optimum - 1,
    )


def test_linear_accuracy(benchmark):
    X, y = load("flights_raw")[0], flight_table().arr_delay.to_numpy()
    design = np.column_stack([X, np.ones(len(y))])
    lowest = np.mean((design @ np.linalg.lstsq(design, y)[0] - y) ** 2)
    options = {"alpha": 0, "max_iter": 10, "tol": None, "random_state": 0}
    models = (
        benchmark.pedantic(LinearNeuron(**options).fit, (X, y)),
        SGDRegressor(**options).fit(X, y),
    )
    gap, peer = (np.mean((model.predict(X) - y) ** 2) / lowest - 1 for model in models)
    case = "flights_raw, linear, 10 epochs"
    benchmark.extra_info.update(section="neurons", case=case, gap=gap, peer=peer)


@pytest.mark.parametrize("name", ["flights", "fashion_shirt", "glosses_noun"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(SigmoidNeuron, LogisticSGD), (LinearNeuron, SGDRegressor)],
    ids=["sigmoid", "linear"],
)
def test_epoch(duel, name, ours, theirs):
    X, y = load(name)
    options = {"learning_rate": "constant", "eta0": 1e-4, "max_iter": 1, "tol": None}
    calls = {"fastperc": ours(**options), "scikit-learn": theirs(**options)}
    calls = {side: partial(model.fit, X, y) for side, model in calls.items()}
    duel(calls, section="epoch", case=f"{ours.__name__}, {name}")


def river_fit(X, y, folder):
    from river import linear_model, optim

    order = np.random.default_rng(0).permutation(len(y))
    stream = [
        (dict(enumerate(row)), label)
        for row, label in zip(X[order].tolist(), y[order] > 0, strict=True)
    ]

    def fit():
        model = linear_model.LogisticRegression(optim.AdaGrad(0.1))  # its L2 option does worse
        for row, label in stream:
            model.learn_one(row, label)
        return [model.weights[column] for column in range(X.shape[1])], model.intercept

    return fit


def vowpal_wabbit_fit(X, y, folder, passes):
    from vowpalwabbit import Workspace

    table = np.column_stack([2 * y - 1, X])[np.random.default_rng(0).permutation(len(y))]
    features = " ".join(f"{column}:%.7g" for column in range(X.shape[1]))
    np.savetxt(folder / "rows", table, f"%d | {features}")

    def fit():
        options = f"--loss_function logistic --passes {passes} --holdout_off --quiet"
        model = Workspace(f"-d {folder / 'rows'} {options}{' -c' * (passes > 1)}")
        coef = [model.get_weight(column) for column in range(X.shape[1])]
        intercept = model.predict("|")
        model.finish()
        return coef, intercept

    return fit


ONLINE_PEERS = {
    "river, 1 pass": river_fit,
    "Vowpal Wabbit, 1 pass": partial(vowpal_wabbit_fit, passes=1),
    "Vowpal Wabbit, 10 passes": partial(vowpal_wabbit_fit, passes=10),
}


@pytest.mark.parametrize("peer", ONLINE_PEERS)
def test_time_to_equal_loss(duel, tmp_path, peer):
    X, y = load("flights")
    theirs = ONLINE_PEERS[peer](X, y, tmp_path)
    reached = objective(theirs(), X, y)
    models = (SigmoidNeuron(alpha=1 / len(y), max_iter=epochs, tol=None) for epochs in range(1, 50))
    ours = next(model for model in models if value(model.fit(X, y), X, y) <= reached)
    note = " vs ".join(
        f"{loss / OPTIMA['flights'] - 1:.0e}" for loss in (value(ours, X, y), reached)
    )
    calls = {"fastperc": partial(ours.fit, X, y), peer: theirs}
    duel(calls, section="equal_loss", case=f"max_iter={ours.max_iter}", note=note)


@pytest.mark.parametrize(
    ("name", "peer", "theirs"),
    [
        ("sigmoid", "scipy.special.expit", special.expit),
        ("softplus", "numpy.logaddexp", partial(np.logaddexp, 0)),
        ("logsumexp", "scipy.special.logsumexp", partial(special.logsumexp, axis=1)),
        ("softmax", "scipy.special.softmax", partial(special.softmax, axis=1)),
    ],
)
def test_function(duel, name, peer, theirs):
    z = 5 * np.random.default_rng(0).normal(size=(100_000, 10))
    calls = {"fastperc": partial(getattr(functional, name), z), peer: partial(theirs, z)}
    assert_allclose(*duel(calls, section="functions", case=name))
