"""Every kernel against NumPy, on both sides of every size at which one changes its ways.

The sizes are read from the build, so a new or retuned one is tested with no edit here.
"""

import re
from pathlib import Path

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from scipy.special import logsumexp, softmax

from fastperc import Perceptron, SigmoidNeuron
from fastperc._data.conversion import as_matrix
from fastperc._online import sketching
from fastperc._sums.response import CROSS_ENTROPY, SQUARED_ERROR

# No signal stops a kernel that hangs, so a thread ends the run and shows where it was.
pytestmark = pytest.mark.timeout(120, method="thread")
each_dtype = pytest.mark.parametrize("dtype", ["f4", "f8"])
each_layout = pytest.mark.parametrize("layout", reference.LAYOUTS)
MOST_ENTRIES = 2**22


def sizes(kernels, most=np.inf):
    """Both sides of each threshold, as a count, and as bytes of float32 or of float64."""
    named = [
        value for name, value in vars(kernels).items() if name.isupper() and type(value) is int
    ]
    named.remove(kernels.SHORTCUT_PRODUCTS)  # Python takes over there; see the last test
    counts = {size // unit for size in (*named, *kernels.VECTOR_SIZES) for unit in (1, 4, 8)}
    return sorted(
        {size + side for size in counts for side in (-1, 0, 1) if 0 < size + side <= most}
    )


def assert_close(got, want, tolerance=1e-11):
    assert np.shape(got) == np.shape(want)
    assert np.abs(got - want).max() <= tolerance * max(1, np.abs(want).max())


def test_no_kernel_keeps_its_thresholds_to_itself():
    files = list((Path(__file__).parents[2] / "src").rglob("*.pxi"))
    if not files:
        pytest.skip("needs the sources")
    assert [
        path.name for path in files if re.search("^cdef enum:", path.read_text("utf-8"), re.M)
    ] == []


VALUES = np.random.default_rng(0).integers(-8, 9, MOST_ENTRIES) / 8  # float32 holds them exactly


def stored(n_rows, n_features, layout, dtype):
    X = VALUES[: n_rows * n_features].reshape(n_rows, n_features)
    if np.dtype(dtype).kind != "f":
        X = (X > 0 if dtype == "?" else 2 * X + 2 * (dtype == "u1")).astype(dtype).astype(float)
    return X, reference.LAYOUTS[layout](X.astype(dtype))


def check_passes(kernels, n_rows, n_features, n_outputs, layout, dtype):
    X, held = stored(n_rows, n_features, layout, dtype)
    matrix, rng, span = as_matrix(held, narrow=True), np.random.default_rng(n_rows), (0, n_rows)
    view, weights = matrix.view, rng.random(n_rows)
    coef, moves = rng.uniform(-1, 1, (2, n_outputs, n_features)) / np.sqrt(n_features)
    coef, moves = (np.asarray(each, order=matrix.coef_order) for each in (coef, moves))
    model, direction = (coef, rng.normal(size=n_outputs)), (moves, rng.normal(size=n_outputs))
    labels = rng.integers(max(2, n_outputs), size=n_rows, dtype=np.int32)
    first, second = (np.full(coef.shape, np.nan, order=matrix.coef_order) for _ in range(2))
    sums, scores = (first, np.full(n_outputs, np.nan)), X @ coef.T + model[1]

    out = kernels.new_predictions(view, coef, kernels.Link.IDENTITY)
    assert kernels.predict(view, *model, kernels.Link.IDENTITY, out, *span)
    assert_close(out.reshape(scores.shape), scores)
    assert kernels.largest_magnitude(view, *span) == abs(X).max()

    loss, _ = kernels.fused_loss(view, CROSS_ENTROPY, labels, weights, model, None, sums, *span)
    expected = reference.loss_and_gradient(X, labels, *model, weights)
    for got, want in zip((loss, *sums), expected, strict=True):
        assert_close(got, want)
    if n_outputs == 1:
        kernels.fused_loss(view, SQUARED_ERROR, weights, None, model, None, sums, *span)
        assert_close(first, (scores.T - weights) @ X)

    squares = kernels.hessian_product(
        view, CROSS_ENTROPY, weights, model, direction, False, sums, *span
    )
    expected = reference.hessian_product(X, model, direction, weights)
    for got, want in zip((*sums, squares), expected, strict=True):
        assert_close(got, want)

    centre, precision = rng.random((2, n_features))
    centred = X if matrix.is_sparse else X - centre
    p = softmax(reference.class_scores(X, *model), axis=1)[:, -n_outputs:].T
    kernels.column_moments(
        view, CROSS_ENTROPY, weights, model, centre, sums, (second, sums[1].copy()), *span
    )
    assert_close(first, p * (1 - p) * weights @ centred)
    assert_close(second, p * (1 - p) * weights @ (centred := centred**2))
    kernels.row_leverage(view, centre, precision, 1e30, leverage := np.empty(n_rows, "f"), *span)
    assert_close(leverage, 1 + centred @ precision, 1e-6)

    for rows in np.arange(n_rows), np.arange(0, n_rows, 19):  # by blocks, and one by one
        if n_outputs > 1:
            out = np.empty((2 * n_outputs, len(rows)))
            kernels.sampled_softmax(view, rows, None, model, out, 0, len(rows))
            assert_close(out[:n_outputs], softmax(scores[rows], axis=1).T)
    assert_array_equal(matrix.dense_rows(rows), X[rows])
    if matrix.has_scattered_rows:
        kernels.take_rows(view, np.arange(n_rows), out := np.empty(X.shape, dtype), *span)
        assert_array_equal(out, X)


@each_dtype
@each_layout
@pytest.mark.parametrize("n_outputs", [1, 5])
def test_passes_at_every_width(kernels, layout, dtype, n_outputs):
    for n_features in sizes(kernels):
        view = as_matrix(stored(2, n_features, layout, dtype)[1]).view
        block = kernels.block_rows(view, n_outputs)
        for n_rows in (block - 1, block, block + 1) if n_features < 600 else [block + 1]:
            n_rows = n_rows if n_rows * n_features < MOST_ENTRIES / 32 else 3
            check_passes(kernels, n_rows, n_features, n_outputs, layout, dtype)


@each_dtype
@each_layout
@pytest.mark.parametrize("n_outputs", [1, 5])
def test_passes_over_whole_blocks_wherever_their_length_jumps(kernels, layout, dtype, n_outputs):
    """The blocks that the last test cut short, to be quick."""
    widths = sizes(kernels, MOST_ENTRIES // 600)
    views = (as_matrix(stored(2, width, layout, dtype)[1]).view for width in widths)
    blocks = np.array([kernels.block_rows(view, n_outputs) for view in views])
    for at in {*np.flatnonzero(np.diff(blocks) > 0), len(widths) - 2}:
        for side in at, at + 1:
            check_passes(kernels, blocks[side] + 1, widths[side], n_outputs, layout, dtype)


@each_dtype
@each_layout
def test_passes_at_every_count_of_rows_and_of_outputs(kernels, layout, dtype):
    for count in sizes(kernels, 600):
        check_passes(kernels, count, 11, 3, layout, dtype)
        check_passes(kernels, 11, 13, count + 2, layout, dtype)


@pytest.mark.parametrize("dtype", ["u1", "i1", "?", "f2"])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_passes_over_narrow_storage(kernels, layout, dtype):
    for size in sizes(kernels, 5000):
        check_passes(kernels, 11, size, 1 + size % 2 * 4, layout, dtype)
        check_passes(kernels, size, 11, 5 - size % 2 * 4, layout, dtype)


@each_dtype
@each_layout
@pytest.mark.parametrize("single", [False, True])
def test_grams(kernels, layout, dtype, single):
    counts = sizes(kernels, 300)
    for n_rows, n_features in [*zip(counts, counts[::-1], strict=True), (300, 300)]:
        X = stored(n_rows, n_features, "C", "f8")[0]
        X = X * (np.arange(n_features) <= np.arange(n_rows)[:, None])  # rows of every length
        view = as_matrix(reference.LAYOUTS[layout](X.astype(dtype))).view
        gram, weights = np.zeros(kernels.gram_shape(n_features)), 2 + VALUES[:n_rows]
        sample = np.arange(n_rows), weights, weights, np.ones((1, n_rows)), np.zeros(2, int)
        kernels.add_grams(
            view, np.zeros(n_features), (*sample, np.zeros(1)), None, single, gram, 0, n_rows
        )
        design = np.column_stack([X, np.ones(n_rows)])
        want = np.triu(design.T * weights @ design)
        assert_close(np.triu(gram[:, : len(gram)]), want, 1e-5 if single else 1e-13)


def test_algebra(kernels):
    for size in sizes(kernels):
        vectors, base, out = VALUES[: 9 * size].reshape(9, size), VALUES[-size:], np.empty(size)
        assert_array_equal(kernels.dots(vectors, base, 0, size), vectors @ base)
        kernels.combine(out, 2, base, VALUES[:9], vectors, 0, size)
        assert_array_equal(out, 2 * base + VALUES[:9] @ vectors)
    for size in sizes(kernels, 300):
        root = VALUES[: size * size].reshape(size, size)
        matrix, solution = root @ root.T + np.eye(size), VALUES[-size:].copy()
        kernels.cholesky(factor := np.triu(matrix), 0, size)
        kernels.cholesky_solve(factor, solution)
        assert_close(matrix @ solution, VALUES[-size:])
        for count in 1, 5, 13:
            targets = VALUES[: count * size].reshape(count, size)
            kernels.cholesky_solve(factor, solutions := targets.copy())
            assert_close(solutions @ matrix, targets)


@each_dtype
def test_functions(kernels, dtype):
    tolerance, function = 10 * np.finfo(dtype).eps, kernels.Function
    for length in sizes(kernels, 5000):
        exact, z = stored(9, length, "C", dtype)
        kernels.map_lines(
            function.SOFTPLUS_OF, z.reshape(-1, 1), out := np.empty_like(z), 0, z.size
        )
        assert_close(out, np.logaddexp(0, exact), tolerance)
        assert kernels.map_lines(function.SOFTMAX_OF, z, out, 0, 9)
        assert_close(out, softmax(exact, axis=1), tolerance)
        out = np.empty(9, dtype)
        assert kernels.map_lines(function.LOGSUMEXP_OF, z, out, 0, 9)
        assert_close(out, logsumexp(exact, axis=1), tolerance)


@each_dtype
@each_layout
def test_per_sample_rules(kernels, monkeypatch, layout, dtype):
    monkeypatch.setattr(sketching, "SKETCH_FROM_ENTRIES", 0)
    monkeypatch.setattr(sketching, "saving", lambda matrix, share: 9)
    options = {"shuffle": False, "tol": None, "max_iter": 2}
    tolerance = 1e-6 if dtype == "f4" else 1e-11  # coef_ takes X's type
    shapes = [(4, width, 2 + width % 2) for width in sizes(kernels)]
    for n_rows, n_features, n_classes in shapes + [(n + 2, 5, n + 2) for n in sizes(kernels, 70)]:
        (X, held), y = stored(n_rows, n_features, layout, dtype), np.arange(n_rows) % n_classes
        model = Perceptron(**options, intercept_decay=1).fit(held, y)
        assert_array_equal(reference.weights_of(model), reference.perceptron(X, y, 2))
        if n_classes > 2:
            rate = 1 / n_features
            model = SigmoidNeuron(**options, learning_rate="constant", eta0=rate).fit(held, y)
            expected = reference.neuron(
                X,
                np.eye(n_classes)[y],
                2,
                link=lambda z: softmax(z, axis=1),
                alpha=1e-4,
                rate=lambda _, rate=rate: rate,
                batch_size=1,
                weights=np.ones(n_rows),
                average=False,
            )
            assert_close(reference.weights_of(model), expected, tolerance)


@pytest.mark.parametrize("n_features", [8, 512])
def test_a_batch_on_either_side_of_the_shortcut(kernels, n_features):
    most_rows = min(kernels.SHORTCUT_ROWS, kernels.SHORTCUT_PRODUCTS // n_features)
    X = stored(most_rows + 2, n_features, "C", "f8")[0]
    y, found = (X[:, 0] > X[:, 1]).astype(int), []
    for cut in len(X) // 2, len(X) - 3, len(X) - 2, len(X) - 1:
        model = SigmoidNeuron(shuffle=False).partial_fit(X[:5], y[:5], [0, 1])
        found.append(model.partial_fit(X[:cut], y[:cut]).partial_fit(X[cut:], y[cut:]).coef_)
    for each in found[1:]:
        assert_close(each, found[0])
