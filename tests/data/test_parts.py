"""A table of numbers and level codes, against its one-hot array."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import loss_and_gradient

from fastperc._data.parts import IGNORED, TableMatrix
from fastperc._runtime.parallel import Workers
from fastperc._sums.response import CROSS_ENTROPY, Response
from fastperc._sums.shard import Shard


@pytest.mark.parametrize("order", "CF")
@given(
    n_rows=st.integers(1, 300),
    n_numbers=st.integers(1, 40),
    n_outputs=st.sampled_from([1, 3]),
    dtype=st.sampled_from(["f8", "f4", "i1"]),
)
def test_passes_and_copies(kernels, order, n_rows, n_numbers, n_outputs, dtype):
    rng, width = np.random.default_rng(n_rows), n_numbers + 5
    numbers = np.asarray(3 * rng.normal(size=(n_rows, n_numbers + 1)), dtype, order)
    terms = rng.permutation(width)
    places, codes = np.append(IGNORED, terms[5:]), rng.choice([IGNORED, *terms[:5]], (n_rows, 1))
    X = np.zeros((n_rows, width + 1))  # the last column takes what is ignored
    X[:, places], X[np.arange(n_rows), codes[:, 0]] = numbers, 1
    X, table = X[:, :-1], TableMatrix.of_codes(numbers, places, codes.astype("i4"), width)

    y = rng.integers(max(2, n_outputs), size=n_rows, dtype="i4")
    shard = Shard(table, Response(CROSS_ENTROPY, y, None, n_outputs), Workers(1))
    loss, _, gradient = shard.fused_loss(parameters := rng.normal(0, 0.1, (width + 1, n_outputs)))
    truth = loss_and_gradient(X, y, parameters[:-1].T, parameters[-1])
    assert_allclose(loss, truth[0], rtol=1e-12)
    assert_allclose(gradient, np.vstack([truth[1].T, truth[2]]), atol=1e-10)

    rows, columns = rng.integers(n_rows, size=7), np.sort(terms[3:8])
    assert_array_equal(table.take_rows(rows, Workers(1)).array().toarray(), X[rows])
    assert_array_equal(table.take_columns(columns).dense_rows(rows), X[rows][:, columns])
