"""A 4 GB file, under a 1 GB cap on allocated memory."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastperc import LogisticRegression

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
import numpy as np, fastperc
X, y = np.load("X.npy", mmap_mode="r"), np.load("y.npy", mmap_mode="r")
for model in fastperc.SigmoidNeuron(max_iter=1, tol=None), fastperc.LogisticRegression(C=0.01):
    np.save(type(model).__name__, model.fit(X, y).predict_proba(X)[-50_000:])
"""


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_file_larger_than_the_memory_allowed(tmp_path, order):
    rng = np.random.default_rng(0)
    part = rng.normal(size=(50_000, 100))
    labels = part[:, :5].sum(axis=1) + rng.logistic(size=len(part)) > 0
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (5_000_000, 100), order == "F")
    for start in range(0, len(X), len(part)):
        X[start : start + len(part)] = part
    X.flush()
    np.save(tmp_path / "y.npy", np.tile(labels, 100))
    subprocess.run([sys.executable, "-c", CAPPED], cwd=tmp_path, check=True)
    (tmp_path / "X.npy").unlink()
    expected = LogisticRegression().fit(part, labels).predict_proba(part)
    assert_allclose(np.load(tmp_path / "LogisticRegression.npy"), expected, atol=1e-3)
    assert_allclose(np.load(tmp_path / "SigmoidNeuron.npy"), expected, atol=2e-2)
