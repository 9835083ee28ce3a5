"""Every kernel against NumPy, on every instruction set, dtype and layout."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, log_expit, log_softmax, softmax

from fastperc._algebra.cholesky import Cholesky
from fastperc._algebra.vectors import Algebra
from fastperc._data.conversion import as_matrix
from fastperc._data.matrix import SparseMatrix
from fastperc._runtime.parallel import Workers
from fastperc._solvers.penalty import Penalty
from fastperc._sums.response import CROSS_ENTROPY

CLOSE = {"rtol": 1e-11, "atol": 1e-11}
seeds = st.integers(0, 2**16)
# These straddle every vector width, tile and block.
row_counts = st.sampled_from([1, 2, 3, 7, 8, 9, 31, 65, 257, 300])
feature_counts = st.sampled_from([1, 2, 3, 5, 8, 13, 17, 31, 33, 70, 129, 261])
output_counts = st.sampled_from([1, 1, 3, 4, 5, 7, 10, 17, 35])


class Case:
    def __init__(self, n_rows, n_features, n_outputs, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.n_rows = n_rows
        self.values = rng.normal(size=(n_rows, n_features)) * (
            rng.random((n_rows, n_features)) < 0.7
        )
        self.labels = rng.integers(max(n_outputs, 2), size=n_rows, dtype=np.int32)
        self.weights = rng.random(n_rows) if seed % 2 else None
        self.coef = rng.normal(size=(n_outputs, n_features)) / np.sqrt(n_features)
        self.intercept = rng.normal(size=n_outputs)

    def held_by(self, store):
        matrix, X = store(self.values)
        self.coef = np.asarray(self.coef, order="F" if matrix.is_sparse else "C")
        return matrix, X

    def like_coef(self, matrix):
        return np.full(self.coef.shape, np.nan, order="F" if matrix.is_sparse else "C")


cases = st.builds(Case, row_counts, feature_counts, output_counts, seeds)


@pytest.fixture(
    params=[(layout, dtype) for layout in reference.LAYOUTS for dtype in ("f4", "f8")], ids="-".join
)
def store(request, kernels):
    """Turns values into a view, and into the float64 values that the view holds."""
    layout, dtype = request.param

    def convert(values):
        values = values.astype(dtype)
        return as_matrix(reference.LAYOUTS[layout](values)).view, values.astype(float)

    return convert


@given(case=cases, scale=st.sampled_from([1, 1, 1e3, 1e200]), data=st.data())
def test_cross_entropy(kernels, store, case, scale, data):
    matrix, X = case.held_by(store)
    start = data.draw(st.integers(0, case.n_rows - 1))
    coef = scale * case.coef
    gradients = case.like_coef(matrix), np.full(len(coef), np.nan)
    curvatures = np.zeros(case.n_rows, np.float32)
    loss, curvature = kernels.fused_loss(
        matrix,
        CROSS_ENTROPY,
        case.labels,
        case.weights,
        (coef, case.intercept),
        curvatures,
        gradients,
        start,
        case.n_rows,
    )
    weights = np.ones(case.n_rows) if case.weights is None else case.weights.copy()
    weights[:start] = 0
    expected = reference.loss_and_gradient(X, case.labels, coef, case.intercept, weights)
    for got, want in zip((loss, *gradients), expected, strict=True):
        assert_allclose(got, want, **CLOSE)
    p = softmax(reference.class_scores(X, coef, case.intercept), axis=1)
    expected = weights * (1 - (p**2).sum(axis=1)) / 2
    assert_allclose(curvatures, expected, rtol=1e-6, atol=1e-14)
    assert_allclose(curvature, expected.sum(), **CLOSE)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_cross_entropy_of_rows_that_outgrow_the_cache(kernels, store, n_outputs):
    case = Case(530, 4100, n_outputs, seed=1)
    matrix, X = case.held_by(store)
    gradients = case.like_coef(matrix), np.full(n_outputs, np.nan)
    model = case.coef, case.intercept
    loss, _ = kernels.fused_loss(
        matrix, CROSS_ENTROPY, case.labels, case.weights, model, None, gradients, 0, case.n_rows
    )
    expected = reference.loss_and_gradient(X, case.labels, *model, case.weights)
    for got, want in zip((loss, *gradients), expected, strict=True):
        assert_allclose(got, want, **CLOSE)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_gradient_is_the_derivative_of_the_loss(kernels, n_outputs):
    case = Case(30, 4, n_outputs, seed=1)
    matrix = as_matrix(case.values).view

    def evaluate(coef):
        gradient, rest = case.like_coef(matrix), np.empty(n_outputs)
        arguments = (
            matrix,
            CROSS_ENTROPY,
            case.labels,
            case.weights,
            (coef, case.intercept),
            None,
            (gradient, rest),
        )
        return kernels.fused_loss(*arguments, 0, 30)[0], gradient

    direction = case.rng.normal(size=case.coef.shape)
    rise = evaluate(case.coef + 1e-6 * direction)[0] - evaluate(case.coef - 1e-6 * direction)[0]
    assert rise / 2e-6 == pytest.approx(np.vdot(evaluate(case.coef)[1], direction), rel=1e-7)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_confident_row_keeps_its_tiny_loss(kernels, n_outputs):
    coef = np.array([[-50.0]] if n_outputs == 1 else [[50.0], [0], [-900]])
    gradient, zeros = np.empty_like(coef), np.zeros(n_outputs)
    loss, _ = kernels.fused_loss(
        as_matrix([[1.0]]).view,
        CROSS_ENTROPY,
        np.zeros(1, np.int32),
        None,
        (coef, zeros),
        None,
        (gradient, zeros.copy()),
        0,
        1,
    )
    assert_allclose([loss, abs(gradient[0, 0])], np.exp(-50), rtol=1e-14)


@given(case=cases, clipped=st.booleans())
def test_hessian_product(kernels, store, case, clipped):
    matrix, X = case.held_by(store)
    model = case.coef, case.intercept
    direction = [np.empty_like(part) for part in model]
    for part in direction:
        part[...] = case.rng.normal(size=part.shape)
    products = case.like_coef(matrix), np.full(len(case.coef), np.nan)
    squares = kernels.hessian_product(
        matrix, CROSS_ENTROPY, case.weights, model, tuple(direction), clipped, products, 0, len(X)
    )
    expected = reference.hessian_product(X, model, direction, case.weights, clipped)
    for got, want in zip((*products, squares), expected, strict=True):
        assert_allclose(got, want, **CLOSE)


def test_a_confident_row_keeps_its_tiny_curvature(kernels):
    coef, zeros, product = np.array([[50.0], [0], [-900]]), np.zeros(3), np.empty((3, 1))
    direction = np.array([[8.0], [7], [0]]), zeros
    matrix = as_matrix([[1.0]]).view
    kernels.hessian_product(
        matrix, CROSS_ENTROPY, None, (coef, zeros), direction, False, (product, 0 * zeros), 0, 1
    )
    assert_allclose(product[:, 0], np.exp(-50) * np.array([1, -1, 0]), rtol=1e-14)


@given(case=cases, scale=st.sampled_from([1, 2000]))
def test_predict(kernels, store, case, scale):
    matrix, X = case.held_by(store)
    coef = scale * case.coef
    scores = reference.class_scores(X, coef, case.intercept)
    one_vs_rest = log_expit(scores) if len(coef) > 1 else scores
    expected = {
        "IDENTITY": scores if len(coef) > 1 else scores[:, 1],
        "PROBABILITY": softmax(scores, axis=1),
        "LOG_PROBABILITY": log_softmax(scores, axis=1),
        "OVR_PROBABILITY": softmax(one_vs_rest, axis=1),
        "OVR_LOG_PROBABILITY": log_softmax(one_vs_rest, axis=1),
        "WINNER": scores.argmax(axis=1),
    }
    for name, want in expected.items():
        out = kernels.new_predictions(matrix, coef, kernels.Link[name])
        for span in (0, case.n_rows // 2), (case.n_rows // 2, case.n_rows):
            assert kernels.predict(matrix, coef, case.intercept, kernels.Link[name], out, *span)
        assert_allclose(out, want, rtol=1e-11, atol=1e-13 * scale)


@given(case=cases, bad=st.sampled_from([np.nan, np.inf, -np.inf]))
def test_values_that_are_not_finite_are_noticed(kernels, store, case, bad):
    matrix, X = case.held_by(store)
    assert kernels.largest_magnitude(matrix, 0, case.n_rows) == abs(X).max()
    case.values.flat[case.rng.integers(case.values.size)] = bad
    matrix, _ = store(case.values)
    assert np.isnan(kernels.largest_magnitude(matrix, 0, case.n_rows))
    out = kernels.new_predictions(matrix, case.coef, 0)
    assert not kernels.predict(matrix, 0 * case.coef, case.intercept, 0, out, 0, case.n_rows)


@given(case=cases)
def test_column_moments_and_row_leverage(kernels, store, case):
    matrix, X = case.held_by(store)
    centre, precision = case.rng.random((2, X.shape[1]))
    centred = X if matrix.is_sparse else X - centre
    sums = case.like_coef(matrix), np.empty(len(case.coef)), case.like_coef(matrix)
    kernels.column_moments(
        matrix,
        CROSS_ENTROPY,
        case.weights,
        (case.coef, case.intercept),
        centre,
        sums[:2],
        (sums[2], sums[1].copy()),
        0,
        len(X),
    )
    p = softmax(reference.class_scores(X, case.coef, case.intercept), axis=1)[:, -len(case.coef) :]
    h = (p * (1 - p)).T * (1 if case.weights is None else case.weights)
    for got, want in zip(sums, (h @ centred, h.sum(axis=1), h @ centred**2), strict=True):
        assert_allclose(got, want, **CLOSE)
    leverage = np.empty(len(X), np.float32)
    kernels.row_leverage(matrix, centre, precision, 9.0, leverage, 0, len(X))
    assert_allclose(leverage, np.minimum(1 + centred**2 @ precision, 9), rtol=1e-6)


@given(case=cases, single=st.booleans(), share=st.sampled_from([0.2, 0.8]))
def test_sampled_rows_and_their_grams(kernels, store, case, single, share):
    matrix, X = case.held_by(store)
    rows = np.flatnonzero(np.append(1, case.rng.random(len(X) - 1) < share))
    assert_array_equal(kernels.dense_rows(matrix, rows), X[rows])
    p = softmax(X[rows] @ case.coef.T + case.intercept, axis=1).T
    factors = np.ascontiguousarray(np.vstack([p, 1 - p]))
    if len(case.coef) > 1:
        model, out = (case.coef, case.intercept), np.empty_like(factors)
        kernels.sampled_softmax(matrix, rows, None, model, out, 0, len(rows))
        assert_allclose(out, factors, **CLOSE)

    centre, weights = case.rng.random(X.shape[1]), case.rng.random(len(rows))
    pairs = np.array([[0, 0], [0, len(factors) - 1]])
    grams = np.zeros((2, *kernels.gram_shape(X.shape[1])))
    sample = rows, weights, np.ones(len(rows)), factors
    kernels.add_grams(
        matrix, centre, (*sample, pairs, np.zeros(2)), None, single, grams, 0, len(rows)
    )
    design = np.column_stack([X[rows] - centre, np.ones(len(rows))])
    for gram, (a, b) in zip(grams, pairs, strict=True):
        want = design.T * (weights * factors[a] * factors[b]) @ design
        error = np.triu(gram[:, : len(gram)] - want)
        assert abs(error).max() <= (1e-5 if single else 1e-13) * want.max()
    if not matrix.is_sparse:
        by_parts, whole = np.zeros_like(grams), (*sample, pairs, np.zeros(2))
        for part in range(3):
            kernels.add_grams(matrix, centre, whole, None, single, by_parts, 0, len(rows), part, 3)
        assert_array_equal(by_parts, grams)


@pytest.mark.parametrize("single", [False, True])
def test_grams_of_short_and_long_sparse_rows(kernels, single):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 0, 1, 3, 9, 14, 15, 16, 80, *rng.integers(30, size=300)])
    # Unsorted, and with some columns stored twice.
    entries = rng.normal(size=offsets[-1]), rng.integers(200, size=offsets[-1]), offsets
    X = sparse.csr_array(entries, shape=(308, 200))
    centre, weights = rng.normal(size=200) * (np.arange(200) % 50 == 7), rng.random(308)
    gram, ones = np.zeros(kernels.gram_shape(200)), np.ones((1, 308))
    sample = np.arange(308), weights, ones[0], ones
    kernels.add_grams(
        as_matrix(X).view,
        centre,
        (*sample, np.zeros(2, int), np.zeros(1)),
        None,
        single,
        gram,
        0,
        308,
    )
    design = np.column_stack([X.toarray() - centre, ones[0]])
    want = design.T * weights @ design
    assert_allclose(np.triu(gram[:, :201]), np.triu(want), atol=1e-4 if single else 1e-12)


@given(case=cases)
def test_taking_columns(kernels, store, case):
    matrix, X = case.held_by(store)
    columns = case.rng.permutation(X.shape[1])[: 1 + X.shape[1] // 3]
    stored = sparse.csr_array(matrix.arrays, shape=X.shape) if matrix.is_sparse else matrix.arrays
    taken = as_matrix(stored).take_columns(columns).array()
    assert_array_equal(taken.toarray() if matrix.is_sparse else taken, X[:, columns])


@given(case=cases, dtype=st.sampled_from([np.float32, np.float64]))
def test_taking_fortran_rows(kernels, case, dtype):
    # A window, so that columns are further apart than they are long.
    X = np.asfortranarray(np.pad(case.values, 1), dtype)[1:]
    rows = case.rng.integers(len(X), size=2 * len(X))
    out = np.full((len(rows), X.shape[1]), np.nan, dtype)
    kernels.take_rows(as_matrix(X).view, rows, out, 1, len(rows) - 1)
    assert_array_equal(out[1:-1], X[rows[1:-1]])
    assert np.isnan(out[[0, -1]]).all()


@given(
    case=cases,
    dtype=st.sampled_from([np.float32, np.float64]),
    index_type=st.sampled_from([np.int32, np.int64]),
)
def test_taking_sparse_rows(kernels, case, dtype, index_type):
    X = sparse.csr_array(case.values * (case.rng.random(case.values.shape) < 0.4), dtype=dtype)
    indices = X.indices.astype(index_type), X.indptr.astype(index_type)
    rows = case.rng.integers(X.shape[0], size=case.rng.integers(2 * X.shape[0]))
    taken = SparseMatrix.of(X.data, *indices, *X.shape).take_rows(rows, Workers(2)).array()
    assert taken.dtype == dtype
    assert_array_equal(taken.toarray(), X.toarray()[rows])


def test_sampling_is_unbiased(kernels):
    rng = np.random.default_rng(0)
    curvature, leverage = (rng.random((2, 50_001)) ** 4 + [[0], [1]]).astype(np.float32)
    rows, boosts = kernels.sample_rows(curvature, leverage, 0.01, 3000)
    assert len(rows) == pytest.approx(3000, rel=0.05)
    assert boosts @ curvature[rows] == pytest.approx(curvature.sum(), rel=0.05)

    matrix, ones = as_matrix(np.ones((len(leverage), 1))).view, np.ones((1, len(leverage)))
    gram = np.zeros(kernels.gram_shape(1))
    sample = np.arange(len(leverage)), curvature.astype(float), leverage.astype(float), ones
    kernels.add_grams(
        matrix,
        np.zeros(1),
        (*sample, np.zeros(2, int), np.array([3.0])),
        None,
        False,
        gram,
        0,
        len(leverage),
    )
    assert gram[0, 0] == pytest.approx(curvature.sum(), rel=0.05)


@pytest.mark.parametrize("size", [3, 4])
def test_multinomial_hessian(kernels, size):
    rng = np.random.default_rng(0)
    grams, expected = np.zeros((6, *kernels.gram_shape(3))), 0
    for gram, (a, b) in zip(grams, np.argwhere(np.tri(4, k=-1).T), strict=True):
        block = np.cov(rng.normal(size=(4, 9)))
        gram[:, :4] = np.triu(block)
        along = np.eye(4)[a] - np.eye(4)[b]
        expected += np.kron(np.outer(along, along), block[:size, :size])
    expected += 0.7 * np.kron(np.eye(4) - 1 / 4, np.diag([1, 1, 1, 0][:size]))
    places = np.full((4, 4), -1)
    places[:3, :size] = np.arange(3 * size).reshape(3, size)
    got = kernels.multinomial_hessian(grams, places)
    Penalty(0.7).add_to_hessian(got, places >= 0, sums_to_zero=True)
    assert_allclose(np.triu(got), np.triu(expected[:-size, :-size]), **CLOSE)


@given(size=feature_counts, seed=seeds)
def test_cholesky(kernels, size, seed):
    rng = np.random.default_rng(seed)
    matrix, vector = (
        np.atleast_2d(np.cov(rng.normal(size=(size, 2 * size + 3)))),
        rng.normal(size=size),
    )
    factor, solution = np.triu(matrix), vector.copy()
    pivot = min(kernels.cholesky(factor, 0, size // 2), kernels.cholesky(factor, size // 2, size))
    kernels.cholesky_solve(factor, solution)
    assert_allclose(solution, np.linalg.solve(matrix, vector), **CLOSE)
    assert_allclose(pivot, min(np.linalg.cholesky(matrix).diagonal() ** 2 / matrix.diagonal()))


def test_a_factor_whose_columns_are_shared_out_is_the_same(kernels):
    rows = np.random.default_rng(0).normal(size=(1200, 1100))
    rows[:, 700], rows[:, 300] = rows[:, 20], 0
    expected = np.triu(matrix := rows.T @ rows)
    pivot = kernels.cholesky(expected, 0, 1100)
    shared = Cholesky(Algebra(Workers(3)), factor := np.triu(matrix)[None])
    assert_array_equal(np.triu(factor[0]), np.triu(expected))
    assert shared.smallest_pivot == pivot


def test_cholesky_solves_a_singular_system_that_has_a_solution(kernels):
    matrix, solution = np.array([[4.0, 4, 0], [4, 4, 0], [0, 0, 0]]), np.array([8.0, 8, 0])
    factor = matrix.copy()
    assert kernels.cholesky(factor, 0, 3) == 0
    kernels.cholesky_solve(factor, solution)
    assert_allclose(matrix @ solution, [8, 8, 0])


@given(count=st.integers(0, 19), size=st.sampled_from([1, 3, 9, 33, 1100]), seed=seeds)
def test_dots_and_combine(kernels, count, size, seed):
    rng = np.random.default_rng(seed)
    vectors, base, factors = (
        rng.normal(size=(count, size)),
        rng.normal(size=size),
        rng.random(count),
    )
    start, out = seed % size, np.zeros(size)
    assert_allclose(
        kernels.dots(vectors, base, start, size), vectors[:, start:] @ base[start:], **CLOSE
    )
    kernels.combine(out, -2, base, factors, vectors, start, size)
    assert_allclose(out, (factors @ vectors - 2 * base) * (np.arange(size) >= start), **CLOSE)


@given(n_features=feature_counts, n_outputs=output_counts, seed=seeds)
def test_centring(kernels, n_features, n_outputs, seed):
    rng = np.random.default_rng(seed)
    gradient, means, inverses = rng.normal(size=(3, n_features + 1, n_outputs))
    out = np.zeros_like(gradient)
    sums = kernels.solve_centred_diagonal(
        out, gradient, gradient[-1], means, inverses, 0, n_features
    )
    want = ((gradient - means * gradient[-1]) * inverses)[:-1]
    assert_allclose(out[:-1], want, **CLOSE)
    assert_allclose(sums, (means[:-1] * want).sum(axis=0), **CLOSE)


@given(n_features=feature_counts, n_outputs=output_counts, seed=seeds)
def test_a_projected_step_moves_nothing_that_is_held(kernels, n_features, n_outputs, seed):
    rng = np.random.default_rng(seed)
    step, gradient = rng.normal(size=(2, n_features + 1, n_outputs))
    held, centre = (
        rng.random((n_features, n_outputs)) < 0.5 / n_outputs,
        rng.normal(size=n_features),
    )
    projected, transposed = step.copy(), gradient.copy()
    projected[-1] += kernels.project_rows(projected, held, centre, True, 0, n_features)
    kernels.project_rows(transposed, held, centre, False, 0, n_features)
    means = step[:-1].mean(axis=1, keepdims=True) * ~held.any(axis=1, keepdims=True)
    assert_allclose(projected[:-1], ~held * step[:-1] - means * (n_outputs > 1), **CLOSE)
    assert_allclose(np.vdot(projected, gradient), np.vdot(step, transposed), **CLOSE)


@given(size=feature_counts, seed=seeds)
def test_the_lasso_is_solved(kernels, size, seed):
    rng = np.random.default_rng(seed)
    hessian = np.atleast_2d(np.cov(rng.normal(size=(size, 9 * size + 3))))
    gradient, penalties = rng.normal(size=size), rng.random(size)
    lower, upper = rng.choice([np.inf, 0.1], (2, size)) * [[-1], [1]]
    limits = np.column_stack([penalties, lower, upper])
    point = kernels.lasso_minimum(hessian, gradient, np.zeros(size), limits, 0)
    slopes = gradient + hessian @ point
    expected = np.where(point == 0, slopes.clip(-penalties, penalties), -penalties * np.sign(point))
    expected = np.where(point == lower, np.maximum(slopes, expected), expected)
    expected = np.where(point == upper, np.minimum(slopes, expected), expected)
    assert_allclose(slopes, expected, **CLOSE)
    assert ((lower <= point) & (point <= upper)).all()


def test_shuffle_draws_every_order_equally(kernels):
    orders = np.tile(np.arange(4), (12_000, 1))
    for position, order in enumerate(orders):
        kernels.shuffle(order, 7, position)
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(distinct) == 24
    assert_allclose(counts, 500, rtol=0.2)


def test_sigmoid_is_accurate_over_the_whole_range(kernels):
    scores = np.linspace(-700, 700, 100_001)
    out = kernels.predict_small(
        scores[:, None], np.ones((1, 1)), np.zeros(1), kernels.Link.PROBABILITY
    )
    assert_allclose(out[:, 1], expit(scores), rtol=2e-15)


def test_kernels_refuse_arguments_that_do_not_fit(kernels):
    matrix, coef, intercept = as_matrix(np.ones((4, 3))).view, np.ones((1, 3)), np.ones(1)
    for arguments in [
        (coef[:, :2], intercept, 0, np.empty(4), 0, 4),
        (coef, intercept, 0, np.empty(3), 0, 4),
        (coef, intercept, 0, np.empty(5), 0, 5),
    ]:
        with pytest.raises(ValueError, match="A kernel was given"):
            kernels.predict(matrix, *arguments)
