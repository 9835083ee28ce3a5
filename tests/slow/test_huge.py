"""More than 2**31 elements. This needs 10 GB of memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastperc import LogisticRegression, Perceptron


@pytest.mark.parametrize("order", ["C", "F"])
def test_offsets_beyond_32_bits(order):
    rng = np.random.default_rng(0)
    tail = rng.normal(size=(5000, 100)).astype(np.float32)
    labels = tail[:, -1] + rng.logistic(size=5000) > 0
    X = np.zeros((22_000_000, 100), np.float32, order=order)
    y, weights = np.zeros(len(X), bool), np.zeros(len(X))
    X[-5000:], y[-5000:], weights[-5000:] = tail, labels, 1
    assert X.size - tail.size > 2**31
    huge, small = LogisticRegression().fit(X, y, weights), LogisticRegression().fit(tail, labels)
    assert_allclose(huge.predict_proba(X)[-5000:], small.predict_proba(tail), atol=1e-3)
    if order == "C":
        huge, small = Perceptron().fit(X, y, sample_weight=weights), Perceptron().fit(tail, labels)
        assert_array_equal(huge.coef_, small.coef_)
