"""Ordinary jobs at default settings: the same call on fastperc and on scikit-learn."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.preprocessing import scale
from threadpoolctl import ThreadpoolController
from workloads import load

import fastperc

LASSO = {"l1_ratio": 1, "solver": "liblinear"}
TUNING = {"l1_ratios": [0], "scoring": "neg_log_loss", "use_legacy_attributes": False}


def first(name, n_rows=None, convert=lambda X: X):
    X, y = load(name)
    return convert(X[:n_rows]), y[:n_rows]


def framed(X):
    return pd.DataFrame(scale(X)).add_prefix("x")


def used_columns(X):
    return X[:, np.unique(X.indices)]


def fit(library, X, y, **options):
    return library.LogisticRegression(**options).fit(X, y)


def tune(library, X, y):
    return library.LogisticRegressionCV(**TUNING).fit(X, y)


def sweep(library, X, y):
    return [fit(library, X, y, C=C) for C in np.logspace(-3, 3, 7)]


JOBS = {
    "A small table": (fit, "breast_cancer", None, scale),
    "The same, in a frame": (fit, "breast_cancer", None, framed),
    "The same, with L1": (partial(fit, **LASSO), "breast_cancer", None, scale),
    "The same, choosing C": (tune, "breast_cancer", None, scale),
    "Digits, choosing C": (tune, "digits", None, scale),
    "Digits, seven values of C": (sweep, "digits", None, scale),
    "200 images": (fit, "fashion_shirt", 200),
    "7,500 images": (fit, "fashion", 7500),
    "2,600 embeddings": (fit, "probe", 2600),
    "15,000 texts": (fit, "glosses_noun", 15_000, used_columns),
    "The same texts, choosing C": (tune, "glosses_noun", 15_000, used_columns),
    "The same texts, with weak L1": (
        partial(fit, C=100, **LASSO),
        "glosses_noun",
        15_000,
        used_columns,
    ),
    "The same texts, with L1": (partial(fit, **LASSO), "glosses_noun", 15_000, used_columns),
}


@pytest.mark.parametrize("case", JOBS)
def test_job(duel, case):
    job, *data = JOBS[case]
    X, y = first(*data)
    calls = {"fastperc": partial(job, fastperc, X, y)}
    calls["scikit-learn"] = theirs = partial(job, linear_model, X, y)
    calls["scikit-learn, one thread"] = ThreadpoolController().wrap(limits=1)(theirs)
    with warnings.catch_warnings(action="ignore"):  # scikit-learn stops at its max_iter
        duel(calls, section="everyday", case=case, shape="{:,} × {:,}".format(*X.shape))
