"""Peers that are built for one job, at their defaults: L1 paths, and Snap ML's dual."""

import shutil
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite
from scipy.special import logsumexp
from sklearn.preprocessing import scale
from workloads import load

import fastperc
from fastperc._runtime.parallel import count_threads


def value(X, y, coef, intercept, C, l1_ratio):
    penalty = l1_ratio * abs(coef).sum() + (1 - l1_ratio) * np.sum(coef**2) / 2
    scores = X @ np.atleast_2d(coef).T + intercept
    scores = np.c_[0 * scores, scores] if scores.shape[1] == 1 else scores
    return np.sum(logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]) + penalty / C


def distances(values):
    """Format each side's worst distance from the last side, which stands for the optimum."""
    *sides, best = np.array(values)
    return " vs ".join(f"{max(np.max(each / best - 1), 1e-16):.0e}" for each in sides)


HERE = Path(__file__).parent
PATH_PEERS = {
    "glmnet": ["Rscript", HERE / "glmnet.R"],
    "adelie": [Path(sys.prefix, "adelie/bin/python"), HERE / "adelie_path.py"],
}


def ask(process, request):
    print(request, file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


@pytest.mark.parametrize(
    ("name", "n_rows", "n_classes"),
    [
        ("breast_cancer", 569, 2),
        ("fashion", 100, 2),
        ("fashion", 1000, 2),
        ("probe", 300, 2),
        ("fashion", 20_000, 2),
        ("flights", 327_346, 2),
        ("glosses_noun", 15_000, 2),
        ("fashion", 1000, 10),
    ],
)
def test_paths(duel, tmp_path, name, n_rows, n_classes):
    peers = {peer: command for peer, command in PATH_PEERS.items() if shutil.which(command[0])}
    if n_classes > 2:  # its penalty on several classes is another
        peers.pop("adelie", None)
    if not peers:
        pytest.skip("needs R and r-cran-glmnet, or adelie")
    X, y = (each[:n_rows] for each in load(name))
    if sparse.issparse(X):
        mmwrite(tmp_path / "X.mtx", X := X[:, np.unique(X.indices)])
    else:
        (X := np.ascontiguousarray(scale(X.astype(float)))).tofile(tmp_path / "X")
    labels = np.eye(n_classes)[y := y % n_classes]
    # glmnet's own grid for wide data: a hundredfold, from the C at which the first column enters.
    Cs = np.geomspace(1, 100, 100) / abs(X.T @ (labels - labels.mean(axis=0))).max()
    y.astype(float).tofile(tmp_path / "y")
    Cs.tofile(tmp_path / "Cs")

    def values(coefs, intercepts):
        return [value(X, y, *each, 1) for each in zip(coefs, intercepts, Cs, strict=True)]

    calls = {"fastperc": partial(fastperc.logistic_path, X, y, Cs, l1_ratio=1)}
    found, pipes = [values(*calls["fastperc"]()[1:3])], dict.fromkeys(["stdin", "stdout"], PIPE)
    with ExitStack() as stack:
        for peer, command in peers.items():
            process = stack.enter_context(Popen([*command, tmp_path], text=True, **pipes))
            calls[peer] = partial(ask, process, "fit")
            calls[peer]()
            ask(process, "write")
            theirs = np.fromfile(tmp_path / "path").reshape(len(Cs), -1, X.shape[1] + 1)
            found.append(values(theirs[..., 1:], theirs[..., 0]))
        case = "{}, {:,} × {:,}".format(name, *X.shape) + f", {n_classes} classes" * (n_classes > 2)
        best = values(*calls["fastperc"](tol=1e-6)[1:3])
        duel(calls, section="paths", case=case, note=distances([*found, best]))


@pytest.mark.parametrize("n_rows", [15_000, 117_659])
@pytest.mark.parametrize("C", [1, 100])
def test_snap_ml(duel, n_rows, C):
    snapml = pytest.importorskip("snapml")
    X, y = (each[:n_rows] for each in load("glosses_noun"))
    X = X[:, np.unique(X.indices)]
    # It penalises an intercept, so neither side has one.
    ours = partial(fastperc.LogisticRegression, C=C, fit_intercept=False)
    theirs = snapml.LogisticRegression(regularizer=1 / C, dual=True, n_jobs=count_threads(None))
    models = ours(), theirs, ours(tol=1e-7)
    values = [value(X, y, np.ravel(each.fit(X, y).coef_), 0, C, 0) for each in models]
    duel(
        {"fastperc": partial(models[0].fit, X, y), "Snap ML": partial(theirs.fit, X, y)},
        section="snap_ml",
        case=f"{n_rows:,} texts, C={C}",
        note=distances(values),
    )
