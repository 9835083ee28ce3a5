import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.metrics import log_loss

from fastperc import LinearNeuron, Perceptron, SigmoidNeuron
from fastperc import functional as F

ELEMENTWISE = {
    "sigmoid": special.expit,
    "softplus": lambda z: np.logaddexp(0, z),
    "sigmoid_derivative": lambda z: special.expit(z) * special.expit(-z),
    "step": lambda z: np.where(np.isnan(z), z, z >= 0),
}
ALONG_AN_AXIS = ["logsumexp", "softmax", "log_softmax"]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_functions(kernels, name):
    function = getattr(F, name)
    z = np.append(np.linspace(-700, 700, 400_001), [1e-300, -0.0, 1e300, np.inf, -np.inf, np.nan])
    with np.errstate(invalid="ignore"):
        expected = ELEMENTWISE[name](z)
    assert_allclose(function(z), expected, rtol=2e-15)
    single = np.linspace(-50, 50, 21, dtype=np.float32).reshape(3, 7).T
    assert function(single).dtype == np.float32
    assert_allclose(function(single), ELEMENTWISE[name](single.astype(float)), rtol=1e-7)
    assert isinstance(function(2), float)
    assert function([]).shape == (0,)


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
@given(
    shape=array_shapes(max_dims=3, max_side=11) | st.sampled_from([(64,), (3, 131), (70, 9)]),
    axis=st.sampled_from([None, 0, -1]),
    special_value=st.sampled_from([0, 1e4, np.inf, -np.inf, np.nan]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_functions_along_an_axis(kernels, name, shape, axis, special_value, dtype):
    z = (5 * np.random.default_rng(0).normal(size=shape)).astype(dtype)
    z.flat[1::7] = special_value
    with np.errstate(all="ignore"):
        expected = getattr(special, name)(z.astype(float), axis=axis)
    got = getattr(F, name)(z, axis=axis)
    assert (got.dtype, got.shape) == (dtype, expected.shape)
    assert_allclose(got, expected, rtol=20 * np.finfo(dtype).eps, atol=1e-15)


def test_rows_that_are_all_minus_infinity():
    assert_array_equal(F.logsumexp([[-np.inf, -np.inf], [0, -np.inf]]), [-np.inf, 0])


def test_accuracy_worked_example():
    probabilities = [
        [0.1, 0, 0.2, 0, 0.7, 0, 0],
        [0, 0, 0.9, 0.1, 0, 0, 0],
        [0, 0.1, 0.1, 0.2, 0.6, 0, 0],
        [0.1, 0.2, 0.6, 0, 0, 0, 0.1],
        [0.2, 0, 0, 0, 0, 0.8, 0],
    ]
    labels = [4, 1, 4, 2, 0]
    assert F.accuracy(np.eye(7)[labels], probabilities) == F.accuracy(labels, probabilities) == 0.6
    assert F.accuracy([1, 0, 1, 1], [0.9, 0.2, 0.5, 0.6]) == 0.75


@pytest.mark.parametrize("n_classes", [2, 4])
def test_cross_entropy_in_every_form(n_classes):
    rng = np.random.default_rng(0)
    scores, y = rng.normal(size=(30, n_classes)), rng.integers(n_classes, size=30)
    p = special.softmax(scores, axis=1)
    forms = [(y, p, scores), (np.eye(n_classes)[y], p, scores)]
    if n_classes == 2:
        odds = scores[:, 1] - scores[:, 0]
        forms += [(y, p[:, 1], odds), (y[:, None], p[:, 1:], odds[:, None])]
    for labels, probabilities, logits in forms:
        assert F.cross_entropy(labels, probabilities) == pytest.approx(log_loss(y, p))
        total = F.cross_entropy(labels, logits, from_logits=True, reduction="sum")
        assert total == pytest.approx(30 * log_loss(y, p))
        rows = F.cross_entropy(labels, np.float32(probabilities), reduction="none")
        assert (rows.shape, rows.dtype) == ((30,), np.float32)


def test_cross_entropy_at_the_extremes():
    assert F.cross_entropy([1, 0, 1], [1, 0, 0], reduction="none").tolist() == [0, 0, np.inf]
    assert F.cross_entropy([[0, 1]], [[0, 1]]) == F.cross_entropy(1, np.inf, from_logits=True) == 0
    assert F.cross_entropy(0, 1e4, from_logits=True) == 1e4
    assert np.isnan(F.cross_entropy([0], [np.nan]))


@pytest.mark.parametrize("layout", reference.LAYOUTS)
@pytest.mark.parametrize("shape", [(5,), (1, 5), (2, 5), (4, 5)])
def test_loss_and_gradient(kernels, layout, shape):
    rng = np.random.default_rng(0)
    coef, intercept, weights = rng.normal(size=shape), rng.normal(size=shape[:-1]), rng.random(50)
    X, y = reference.make_classes(50, 5, max(2, coef.size // 5))
    got = F.loss_and_gradient(reference.LAYOUTS[layout](X), y, coef, intercept, weights)
    expected = reference.loss_and_gradient(X, y, np.atleast_2d(coef), intercept, weights)
    assert [np.shape(part) for part in got] == [(), shape, shape[:-1]]
    for part, want in zip(got, expected, strict=True):
        assert_allclose(np.ravel(part), np.ravel(want) / weights.sum())


@pytest.mark.parametrize(
    ("step", "model"),
    [
        (F.perceptron_step, Perceptron()),
        (F.sigmoid_step, SigmoidNeuron(alpha=0, learning_rate="constant")),
        (F.linear_step, LinearNeuron(alpha=0, learning_rate="constant")),
    ],
)
def test_steps_add_up_to_the_estimator(step, model):
    X, y = reference.make_classes(40)
    coef, intercept = start, _ = np.zeros(5), 0
    for x, label in zip(X, y, strict=True):
        coef, intercept = step(coef, intercept, x, label, learning_rate=0.1)
    model.set_params(eta0=0.1, shuffle=False, max_iter=1, tol=None).fit(X, y)
    assert_array_equal([[*coef, intercept]], reference.weights_of(model))
    assert not start.any()


def test_a_worse_mistake_moves_a_sigmoid_neuron_more_and_a_perceptron_the_same():
    def moves(step):
        return [step([0.0], bias, [1.0], 1)[0][0] for bias in (-0.1, -5)]

    assert moves(F.perceptron_step) == [1, 1]
    assert moves(F.sigmoid_step) == pytest.approx([0.525, 0.993], abs=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.sigmoid(["one"]), "real numbers"),
        (lambda: F.softmax(np.empty((2, 0))), "nothing along"),
        (lambda: F.cross_entropy([0, 1], [0.5, 2]), "from_logits"),
        (lambda: F.cross_entropy([0, 2], [[0.5, 0.5]] * 2), "class indices"),
        (lambda: F.cross_entropy([[1, 1]], [[0.5, 0.5]]), "sum to 1"),
        (lambda: F.cross_entropy([0], [0.5], reduction="max"), "reduction"),
        (lambda: F.accuracy([0, 1, 1], [0.5, 0.5]), "shape"),
        (lambda: F.loss_and_gradient([[1]], [2], [1], 0), "class indices"),
        (lambda: F.loss_and_gradient([[np.nan]], [1], [1], 0), "NaN"),
        (lambda: F.loss_and_gradient([[1]], [1], [1, 2], 0), "shape"),
        (lambda: F.perceptron_step([1], 0, [1], -1), "class indices"),
        (lambda: F.linear_step([1], 0, [1, 2], 1), "one length"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
