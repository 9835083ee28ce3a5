"""Peers that are built for one job, at their defaults: glmnet's L1 paths, and Snap ML's dual."""

import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.preprocessing import scale
from workloads import load

import fastperc
from fastperc._runtime.parallel import count_threads


def value(X, y, coef, intercept, C, l1_ratio):
    penalty = l1_ratio * abs(coef).sum() + (1 - l1_ratio) * np.sum(coef**2) / 2
    return np.logaddexp(0, (1 - 2 * y) * (X @ coef + intercept)).sum() + penalty / C


def distances(values):
    """Format each side's worst distance from the last side, which stands for the optimum."""
    *sides, best = np.array(values)
    return " vs ".join(f"{max(np.max(each / best - 1), 1e-16):.0e}" for each in sides)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R and r-cran-glmnet")
@pytest.mark.parametrize(
    ("name", "n_rows"),
    [("breast_cancer", 569), ("fashion", 100), ("fashion", 1000), ("probe", 300)],
)
def test_glmnet(duel, tmp_path, name, n_rows):
    X, y = (each[:n_rows] for each in load(name))
    X, y = np.ascontiguousarray(scale(X.astype(float))), y % 2
    # glmnet's own grid for wide data: a hundredfold, from the C at which the first column enters.
    Cs = np.geomspace(1, 100, 100) / abs(X.T @ (y - y.mean())).max()
    for label, array in {"X": X, "y": y, "Cs": Cs}.items():
        array.astype(float).tofile(tmp_path / label)
    command = ["Rscript", Path(__file__).with_name("glmnet.R"), tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as r:

        def ask(request):
            print(request, file=r.stdin, flush=True)
            assert r.stdout.readline() == "done\n"

        def values(coefs, intercepts):
            return [value(X, y, *each, 1) for each in zip(coefs, intercepts, Cs, strict=True)]

        ask("fit")
        ask("write")
        theirs = np.fromfile(tmp_path / "path").reshape(len(Cs), -1)
        path = partial(fastperc.logistic_path, X, y, Cs, l1_ratio=1)
        ours, best = (
            values(each.coefs[:, 0], each.intercepts[:, 0]) for each in (path(), path(tol=1e-7))
        )
        duel(
            {"fastperc": path, "glmnet": partial(ask, "fit")},
            section="glmnet",
            case="{}, {:,} × {:,}".format(name, *X.shape),
            note=distances([ours, values(theirs[:, :-1], theirs[:, -1]), best]),
        )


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
