"""A shard's Gram matrices, on data large enough to be summed in several rounds."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.special import softmax

from fastperc._data.matrix import as_matrix
from fastperc._runtime.parallel import Workers
from fastperc._sums.grams import CACHED_ENTRIES, SampledShard

N_FEATURES = 40
N_ROWS = 5 * CACHED_ENTRIES // N_FEATURES


def grams(X, parameters, budget):
    n_outputs = parameters.shape[1]
    shard = SampledShard(as_matrix(X), np.zeros(N_ROWS, np.int32), None, n_outputs, Workers(2))
    padded = shard.grams(parameters, np.zeros(N_FEATURES), 1.0, budget, False, False)
    return np.triu(padded[:, :, : N_FEATURES + 1])


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_fortran_order_gives_the_same_grams(n_outputs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_FEATURES))
    parameters = rng.normal(size=(N_FEATURES + 1, n_outputs)) / 10
    fortran, design = np.asfortranarray(X), np.column_stack([X, np.ones(N_ROWS)])

    scores = reference.class_scores(X, parameters[:-1].T, parameters[-1])
    p = softmax(scores, axis=1).T[-n_outputs:]
    expected = [design.T * weights @ design for weights in p * (1 - p)]
    assert_allclose(grams(fortran, parameters, N_ROWS), np.triu(expected), atol=1e-4)

    budget = N_ROWS // 2
    assert_allclose(grams(fortran, parameters, budget), grams(X, parameters, budget), atol=1e-4)
