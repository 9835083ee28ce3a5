"""The maths of the estimators, as plain functions on the same compiled kernels.

They take scalars, lists and arrays of any shape. float32 stays float32, and all else becomes
float64. Infinities and NaN behave as in SciPy.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ._data.conversion import as_matrix, refuse_masked
from ._data.frames import in_memory
from ._data.targets import as_column, check_weights, require_some_weight
from ._estimator import parameters as rules
from ._online.learner import Clock, Layout
from ._online.rule import Rule
from ._online.starts import checked_weights, start
from ._runtime.dispatch import kernels
from ._runtime.parallel import Workers, split
from ._sums.response import CROSS_ENTROPY, Response
from ._sums.shard import Shard

__all__ = [
    "accuracy",
    "cross_entropy",
    "linear_step",
    "log_softmax",
    "logsumexp",
    "loss_and_gradient",
    "perceptron_step",
    "sigmoid",
    "sigmoid_derivative",
    "sigmoid_step",
    "softmax",
    "softplus",
    "step",
]

_Function = kernels.Function
_ELEMENT_COST = 2


def _floats(values: Any, name: str) -> np.ndarray:
    refuse_masked(values, name)
    values = np.asarray(values)
    if values.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}.")
    return values.astype(np.float32 if values.dtype.type is np.float32 else np.float64, copy=False)


def _map_elements(function: int, z: Any) -> Any:
    z = np.require(_floats(z, "z"), requirements=["C", "A"])
    out = np.empty_like(z)
    spans = split(z.size, _ELEMENT_COST * z.size)
    Workers(None).map(partial(kernels.map_lines, function, z.reshape(-1, 1), out), spans)
    return out[()]


def _map_lines(function: int, z: Any, axis: int | None, in_scipy: Any) -> Any:
    z = _floats(z, "z")
    flatten = axis is None or z.ndim == 0
    moved = z.ravel() if flatten else np.moveaxis(z, axis or 0, -1)
    if moved.shape[-1] == 0:
        raise ValueError(f"z has shape {z.shape}, so there is nothing along axis {axis}.")
    lines = np.require(moved.reshape(-1, moved.shape[-1]), requirements=["C", "A"])
    reduces = function == _Function.LOGSUMEXP_OF
    out = np.empty(moved.shape[:-1] if reduces else moved.shape, z.dtype)
    spans = split(len(lines), 2 * _ELEMENT_COST * z.size)
    if not all(Workers(None).map(partial(kernels.map_lines, function, lines, out), spans)):
        with np.errstate(all="ignore"):  # a maximum is not finite
            out[...] = in_scipy(moved, axis=-1)
    if reduces:
        return out[()]
    return out.reshape(z.shape)[()] if flatten else np.moveaxis(out, -1, axis or 0)


def step(z: Any) -> Any:
    """Return 1 where ``z >= 0``, and 0 below.

    Parameters
    ----------
    z : array-like of any shape
        Scores.

    Returns
    -------
    outputs : float or ndarray shaped like z
        Zeros and ones; NaN where z is NaN.

    Examples
    --------
    >>> step([-2, 0, 3])
    array([0., 1., 1.])
    """
    return np.heaviside(_floats(z, "z"), 1)


def sigmoid(z: Any) -> Any:
    """Return ``1 / (1 + exp(-z))``.

    Parameters
    ----------
    z : array-like of any shape
        Scores.

    Returns
    -------
    probabilities : float or ndarray shaped like z
        Values from 0 to 1.

    Examples
    --------
    >>> sigmoid([-1000, 0, 1000])
    array([0. , 0.5, 1. ])
    """
    return _map_elements(_Function.SIGMOID_OF, z)


def sigmoid_derivative(z: Any) -> Any:
    """Return ``sigmoid(z) * (1 - sigmoid(z))``, accurately in both tails.

    Parameters
    ----------
    z : array-like of any shape
        Scores.

    Returns
    -------
    slopes : float or ndarray shaped like z
        Values from 0 to 0.25.

    Examples
    --------
    >>> float(sigmoid_derivative(0))
    0.25
    """
    return _map_elements(_Function.SIGMOID_DERIVATIVE_OF, z)


def softplus(z: Any) -> Any:
    """Return ``log(1 + exp(z))``, whose derivative is the sigmoid.

    Parameters
    ----------
    z : array-like of any shape
        Scores.

    Returns
    -------
    values : float or ndarray shaped like z
        A smooth ``max(0, z)``.

    Examples
    --------
    >>> softplus([-1000, 1000])
    array([   0., 1000.])
    """
    return _map_elements(_Function.SOFTPLUS_OF, z)


def logsumexp(z: Any, axis: int | None = -1) -> Any:
    """Return ``log(sum(exp(z)))``, a smooth maximum, without overflow.

    Parameters
    ----------
    z : array-like of any shape
        Scores.
    axis : int or None, default=-1
        The axis to sum over. None sums over every element.

    Returns
    -------
    values : float or ndarray shaped like z without that axis
        At most ``log(n)`` above the maximum of n scores.

    Examples
    --------
    >>> logsumexp([[0, 0], [1000, 0]]).round(3).tolist()
    [0.693, 1000.0]
    """
    return _map_lines(_Function.LOGSUMEXP_OF, z, axis, special.logsumexp)


def softmax(z: Any, axis: int | None = -1) -> Any:
    """Return ``exp(z) / sum(exp(z))``, without overflow.

    Parameters
    ----------
    z : array-like of any shape
        Scores.
    axis : int or None, default=-1
        The axis of the classes. None takes every element as a class.

    Returns
    -------
    probabilities : ndarray shaped like z
        They sum to 1 along the axis.

    Examples
    --------
    >>> softmax([[5, 5], [1000, 0]]).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    return _map_lines(_Function.SOFTMAX_OF, z, axis, special.softmax)


def log_softmax(z: Any, axis: int | None = -1) -> Any:
    """Return the logarithm of `softmax`, finite for finite scores.

    Parameters
    ----------
    z : array-like of any shape
        Scores.
    axis : int or None, default=-1
        The axis of the classes. None takes every element as a class.

    Returns
    -------
    log_probabilities : ndarray shaped like z
        ``z - logsumexp(z)``.

    Examples
    --------
    >>> log_softmax([1000, 0]).tolist()
    [0.0, -1000.0]
    """
    return _map_lines(_Function.LOG_SOFTMAX_OF, z, axis, special.log_softmax)


def _class_indices(y: np.ndarray, n_classes: int) -> np.ndarray:
    if not ((y >= 0) & (y < n_classes) & (y == np.floor(y))).all():
        raise ValueError(f"y must hold class indices from 0 to {n_classes - 1}.")
    return y.astype(np.int32)


def _pair_up(y: Any, predictions: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """Return both as arrays, and what y holds: "binary", "indices" or "one-hot"."""
    y, predictions = in_memory(y, predictions)
    y, predictions = _floats(y, "y"), _floats(predictions, "predictions")
    if predictions.ndim > 1 and predictions.shape[-1] == 1:
        predictions = predictions[..., 0]
        y, form = y[..., 0] if y.shape == (*predictions.shape, 1) else y, "binary"
    elif predictions.ndim and y.shape == predictions.shape[:-1]:
        return _class_indices(y, predictions.shape[-1]), predictions, "indices"
    else:
        form = "one-hot" if predictions.ndim > 1 else "binary"
    if y.shape != predictions.shape:
        raise ValueError(f"y has shape {y.shape}, but the predictions have {predictions.shape}.")
    if not ((y >= 0) & (y <= 1)).all():
        raise ValueError("y must lie from 0 to 1, unless the predictions have a column per class.")
    if form == "one-hot" and not np.allclose(y.sum(axis=-1), 1, atol=1e-4):
        raise ValueError(
            "y is shaped like the predictions, so each of its rows must sum to 1. For independent "
            "binary labels, flatten both."
        )
    return y.astype(predictions.dtype, copy=False), predictions, form


def cross_entropy(
    y: Any, predictions: Any, *, from_logits: bool = False, reduction: str = "mean"
) -> Any:
    """Return minus the logarithm of the probability that the predictions give the labels.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, or one-hot rows. Labels may be soft. Leading axes may be any shape.
    predictions : array-like of shape (n_samples,) or (n_samples, n_classes)
        The probability of class 1, or of each class.
    from_logits : bool, default=False
        Whether the predictions are scores, before the sigmoid or softmax. That keeps the loss of
        a confident mistake finite.
    reduction : {"mean", "sum", "none"}, default="mean"
        How to combine the rows.

    Returns
    -------
    loss : float or ndarray of shape (n_samples,)
        In nats.

    Examples
    --------
    >>> cross_entropy([1, 0], [0.5, 0.0], reduction="none").round(3).tolist()
    [0.693, 0.0]
    >>> float(cross_entropy([0], [[0, 1000, 0]], from_logits=True))
    1000.0
    """
    rules.check_value("cross_entropy", "reduction", reduction, rules.one_of("mean", "sum", "none"))
    y, values, form = _pair_up(y, predictions)
    if not from_logits and ((values < 0) | (values > 1)).any():
        raise ValueError("Probabilities must lie from 0 to 1. For scores, pass from_logits=True.")
    with np.errstate(divide="ignore", invalid="ignore"):
        if form == "binary":
            y = np.stack([1 - y, y], axis=-1)
            if from_logits:
                surprises = softplus(np.stack([values, -values], axis=-1))
            else:
                surprises = -np.stack([np.log1p(-values), np.log(values)], axis=-1)
        else:
            surprises = -(log_softmax(values) if from_logits else np.log(values))
        if form == "indices":
            losses = np.take_along_axis(surprises, y[..., None], -1)[..., 0] + 0
        else:  # a class that is not the label costs nothing, however impossible
            losses = np.where((y == 0) & (surprises == np.inf), 0, y * surprises).sum(axis=-1)
    if reduction == "mean" and not losses.size:
        raise ValueError("There are no rows to average.")
    return losses[()] if reduction == "none" else getattr(losses, reduction)()


def accuracy(y: Any, probabilities: Any) -> float:
    """Return the share of rows whose most probable class is the labelled one.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, n_classes)
        Class indices, or one-hot rows.
    probabilities : array-like of shape (n_samples,) or (n_samples, n_classes)
        The probability of class 1, or of each class. A tie goes to the lower class.

    Returns
    -------
    accuracy : float
        From 0 to 1; NaN if a probability is.

    Examples
    --------
    >>> accuracy([2, 0], [[0.1, 0.2, 0.7], [0.3, 0.6, 0.1]])
    0.5
    """
    y, values, form = _pair_up(y, probabilities)
    if not y.size:
        raise ValueError("There are no rows to average.")
    if np.isnan(values).any():
        return np.nan
    if form == "binary":
        return float(np.mean((values > 0.5) == (y > 0.5)))
    return float(np.mean(values.argmax(axis=-1) == (y if form == "indices" else y.argmax(axis=-1))))


def loss_and_gradient(
    X: Any, y: Any, coef: Any, intercept: Any, sample_weight: Any = None
) -> tuple[float, np.ndarray, Any]:
    """Return the mean cross-entropy of a linear model, and its gradient, in one read of X.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Class indices.
    coef : array-like of shape (n_features,), (1, n_features) or (n_classes, n_features)
        One vector for a sigmoid, or one per class for a softmax.
    intercept : float or array-like of shape (n_classes,)
        One for each vector.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights for the mean.

    Returns
    -------
    loss : float
        The mean cross-entropy, with no penalty.
    coef_gradient : ndarray shaped like coef
        Its derivatives by the coefficients.
    intercept_gradient : float or ndarray shaped like intercept
        Its derivatives by the intercepts.

    Examples
    --------
    >>> loss, coef_gradient, intercept_gradient = loss_and_gradient([[2], [-2]], [1, 0], [0], 0)
    >>> round(loss, 3), coef_gradient, float(intercept_gradient)
    (0.693, array([-1.]), 0.0)
    """
    X, y, sample_weight = in_memory(X, y, sample_weight)
    matrix, workers = as_matrix(X), Workers(None)
    coef, intercept = _floats(coef, "coef"), _floats(intercept, "intercept")
    vectors = np.atleast_2d(coef)
    if vectors.shape != (intercept.size, matrix.n_features) or not intercept.size:
        raise ValueError(
            f"coef has shape {coef.shape} and intercept has shape {intercept.shape}, which do not "
            f"suit {matrix.n_features} features."
        )
    n_classes = max(2, len(vectors))
    y = as_column(y, matrix.n_rows)
    labels = _class_indices(y if y.dtype.kind in "iu" else _floats(y, "y"), n_classes)
    weights = check_weights(sample_weight, matrix.n_rows)
    require_some_weight(weights)
    if weights is not None:
        weights = weights / weights.max()
    shard = Shard(matrix, Response(CROSS_ENTROPY, labels, weights, len(vectors)), workers)
    parameters = np.ascontiguousarray(np.vstack([vectors.T, intercept.ravel()]), np.float64)
    loss, _, gradient = shard.fused_loss(parameters)
    if not np.isfinite(gradient).all():
        matrix.largest_magnitude(workers)  # if X is the cause, this says so
    total = matrix.n_rows if weights is None else float(weights.sum())
    gradient = (gradient / total).astype(coef.dtype, copy=False)
    return (
        loss / total,
        gradient[:-1].T.reshape(coef.shape),
        gradient[-1].reshape(intercept.shape)[()],
    )


def _one_step(
    kind: kernels.RuleKind, coef: Any, intercept: Any, x: Any, y: Any, rate: float, **options: Any
) -> tuple[np.ndarray, float]:
    rules.check_value("a step", "learning_rate", rate, rules.POSITIVE)
    coef, x, target = _floats(coef, "coef"), _floats(x, "x"), _floats(y, "y").astype(np.float64)
    if x.ndim > 1 or coef.shape != x.shape or target.size != 1:
        raise ValueError(
            f"coef and x must be vectors of one length, and y a number; their shapes are "
            f"{coef.shape}, {x.shape} and {target.shape}."
        )
    if kind != kernels.RuleKind.LINEAR:
        _class_indices(target, 2)
    elif not np.isfinite(target).all():
        raise ValueError("y contains NaN or infinity.")
    matrix = as_matrix(x.reshape(1, -1))
    matrix.largest_magnitude(Workers(1))  # which refuses NaN
    rule, given = (
        Rule(int(kind), float(rate), **options),
        checked_weights(coef, intercept, (1, x.size)),
    )
    learner = start(rule, Layout.of(matrix, 1, x.size), None, given)
    learner.clock[Clock.LARGEST_TARGET] = np.inf  # one step is not a runaway
    targets = target.ravel().astype(float if kind == kernels.RuleKind.LINEAR else np.int32)
    if learner.trainer.train(matrix.view, targets, None, np.arange(1), 0, 1) is None:
        raise ValueError("The step overflows. Lower learning_rate, or scale x down.")
    new_coef, new_intercept = learner.latest()
    return new_coef.reshape(coef.shape).astype(coef.dtype), new_intercept.item()


def perceptron_step(
    coef: Any,
    intercept: float,
    x: Any,
    y: int,
    learning_rate: float = 1.0,
    *,
    zero_is_positive: bool = False,
) -> tuple[np.ndarray, float]:
    """Apply the perceptron rule to one row: on a mistake, add or subtract it.

    Parameters
    ----------
    coef : array-like of shape (n_features,)
        The weights, which are left alone.
    intercept : float
        The bias.
    x : array-like of shape (n_features,)
        The row.
    y : {0, 1}
        Its class.
    learning_rate : float, default=1.0
        The step's size.
    zero_is_positive : bool, default=False
        Whether a score of 0 is right for class 1. By default it is a mistake for both classes.

    Returns
    -------
    coef : ndarray of shape (n_features,)
        The new weights.
    intercept : float
        The new bias.

    Examples
    --------
    >>> perceptron_step([1, -2], 20, [50, 40], 1, learning_rate=0.001)
    (array([ 1.05, -1.96]), 20.001)
    """
    kind = kernels.RuleKind.PERCEPTRON
    return _one_step(kind, coef, intercept, x, y, learning_rate, zero_is_positive=zero_is_positive)


def sigmoid_step(
    coef: Any, intercept: float, x: Any, y: int, learning_rate: float = 1.0
) -> tuple[np.ndarray, float]:
    """Add ``learning_rate * (y - sigmoid(score))`` times the row to the weights.

    Parameters
    ----------
    coef : array-like of shape (n_features,)
        The weights, which are left alone.
    intercept : float
        The bias.
    x : array-like of shape (n_features,)
        The row.
    y : {0, 1}
        Its class.
    learning_rate : float, default=1.0
        The step's size.

    Returns
    -------
    coef : ndarray of shape (n_features,)
        The new weights.
    intercept : float
        The new bias.

    Examples
    --------
    >>> sigmoid_step([0, 0], 0, [2, 4], 1, learning_rate=0.5)
    (array([0.5, 1. ]), 0.25)
    """
    return _one_step(kernels.RuleKind.SIGMOID, coef, intercept, x, y, learning_rate)


def linear_step(
    coef: Any, intercept: float, x: Any, y: float, learning_rate: float = 1.0
) -> tuple[np.ndarray, float]:
    """Add ``learning_rate * (y - score)`` times the row to the weights: the delta rule.

    Parameters
    ----------
    coef : array-like of shape (n_features,)
        The weights, which are left alone.
    intercept : float
        The bias.
    x : array-like of shape (n_features,)
        The row.
    y : float
        Its target.
    learning_rate : float, default=1.0
        The step's size.

    Returns
    -------
    coef : ndarray of shape (n_features,)
        The new weights.
    intercept : float
        The new bias.

    Examples
    --------
    >>> linear_step([1], 0, [2], 6, learning_rate=0.125)
    (array([2.]), 0.5)
    """
    return _one_step(kernels.RuleKind.LINEAR, coef, intercept, x, y, learning_rate)
