"""Slow, plain NumPy that the tests take as the truth, and the data that they use."""

import warnings

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

ESTIMATORS = [
    "LinearNeuron",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Perceptron",
    "SigmoidNeuron",
]


def csr(X, index_type=np.int32):
    matrix = sparse.csr_array(X)
    matrix.indices = matrix.indices.astype(index_type)
    matrix.indptr = matrix.indptr.astype(index_type)
    return matrix


LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "csr32": csr,
    "csr64": lambda X: csr(X, np.int64),
}


def make_classes(n_rows=200, n_features=5, n_classes=2, seed=0, density=1.0):
    """Overlapping classes, all of them present."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)) * (rng.random((n_rows, n_features)) < density)
    scores = X @ rng.normal(size=(n_features, n_classes)) / np.sqrt(density * n_features / 2)
    y = np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    y[:n_classes] = np.arange(n_classes)[:n_rows]
    return X, y


def documents(n_rows=3000, n_features=12_000, n_contradicted=60, length=12):
    """Wide, sparse rows of which the last few are near copies of others, with the other label."""
    rng = np.random.default_rng(0)
    words = (n_features * rng.random((n_rows, length)) ** 2).astype(int)
    y = (rng.normal(size=n_features)[words].sum(axis=1) > 0).astype(int)
    words[-n_contradicted:], y[-n_contradicted:] = words[:n_contradicted], 1 - y[:n_contradicted]
    values = rng.uniform(0.2, 0.4, n_features)[words] * rng.uniform(0.99, 1, words.shape)
    places = np.arange(n_rows).repeat(length), words.ravel()
    return sparse.csr_array((values.ravel(), places), shape=(n_rows, n_features)), y


def weights_of(model):
    return np.column_stack([np.atleast_2d(model.coef_), model.intercept_]).astype(float)


def class_scores(X, coef, intercept):
    scores = X @ np.asarray(coef, float).T + intercept
    return np.column_stack([np.zeros(len(scores)), scores]) if len(coef) == 1 else scores


def loss_and_gradient(X, y, coef, intercept, weights=None):
    """Sums over the rows, not means."""
    weights = np.ones(len(y)) if weights is None else weights
    scores = class_scores(X, coef, intercept)
    own = np.arange(len(y)), y
    residuals = softmax(scores, axis=1)
    residuals[own] = 0
    residuals[own] = -residuals.sum(axis=1)
    residuals = (weights[:, None] * residuals)[:, -len(coef) :]
    return -weights @ log_softmax(scores, axis=1)[own], residuals.T @ X, residuals.sum(axis=0)


def hessian_product(X, model, direction, weights=None, clipped=False):
    """By the coefficients and by the intercepts, and the weighted sum of change**2 / p."""
    weights = np.ones(len(X)) if weights is None else weights
    p, moves = softmax(class_scores(X, *model), axis=1), class_scores(X, *direction)
    q = p * (1 + moves - (p * moves).sum(axis=1, keepdims=True))
    if clipped:
        q = q.clip(0) / q.clip(0).sum(axis=1, keepdims=True)
    changes = (weights[:, None] * (q - p))[:, -len(model[0]) :]
    return changes.T @ X, changes.sum(axis=0), weights @ ((q - p) ** 2 / p).sum(axis=1)


def objective(model_weights, X, y, C=1.0, weights=None, l1_ratio=0.0):
    coef, intercept = model_weights[:, :-1], model_weights[:, -1]
    penalty = (1 - l1_ratio) * np.sum(coef**2) / 2 + l1_ratio * np.abs(coef).sum()
    total = len(y) if weights is None else weights.sum()
    return (loss_and_gradient(X, y, coef, intercept, weights)[0] + penalty / C) / total


def newton(X, y, C=1.0, weights=None, fit_intercept=True):
    """The optimum as [coef | intercept], by Newton's method with step halving."""
    weights = np.ones(len(y)) if weights is None else weights
    shift = X.mean(axis=0) * fit_intercept
    design = np.column_stack([X - shift, np.full(len(y), float(fit_intercept))])
    n_outputs = 1 if y.max() == 1 else y.max() + 1
    ridge = np.tile(np.append(np.full(X.shape[1], 1 / C), 0), n_outputs)
    best = np.zeros((n_outputs, design.shape[1]))

    def evaluate(point):
        loss, gradient, _ = loss_and_gradient(design, y, point, 0, weights)
        return loss + ridge @ point.ravel() ** 2 / 2, gradient.ravel() + ridge * point.ravel()

    for _ in range(300):
        value, gradient = evaluate(best)
        p = softmax(class_scores(design, best, 0), axis=1)[:, -n_outputs:]
        mixing = weights[:, None, None] * p[:, :, None] * (np.eye(n_outputs) - p[:, None, :])
        hessian = np.diag(ridge) + np.block(
            [
                [design.T * mixing[:, a, b] @ design for b in range(n_outputs)]
                for a in range(n_outputs)
            ]
        )
        units = np.sqrt(hessian.diagonal()) + 1e-150
        inverse = np.linalg.pinv(hessian / np.outer(units, units), 1e-13, hermitian=True)
        step = (inverse @ (gradient / units) / units).reshape(best.shape)
        while evaluate(best - step)[0] > value * (1 + 1e-13):
            step /= 2
        best -= step
        if gradient @ step.ravel() < 1e-15 * value:
            best[:, -1] -= best[:, :-1] @ shift
            return best - best.mean(axis=0) if n_outputs > 1 else best
    raise AssertionError("The reference did not converge.")


def lowest_near(model, X, y, weights=None):
    """The objective that L-BFGS-B reaches from a model, with coef split into signed parts."""
    start, (n_outputs, size) = weights_of(model), weights_of(model).shape
    weights = np.ones(len(y)) if weights is None else weights
    l1, l2 = model.l1_ratio / model.C, (1 - model.l1_ratio) / model.C
    shift = np.average(X, axis=0, weights=weights) * model.fit_intercept
    centred = X - shift
    units = np.sqrt(weights @ centred**2 + l2 + 1e-300)
    first = objective(start, X, y, model.C, weights, model.l1_ratio) * weights.sum()

    def evaluate(flat):
        parts = flat[:-n_outputs].reshape(2, n_outputs, -1) / units
        coef, intercept = parts[0] - parts[1], flat[-n_outputs:]
        loss, gradient, rest = loss_and_gradient(centred, y, coef, intercept, weights)
        gradient += l2 * coef
        slopes = np.append(
            np.array([l1 + gradient, l1 - gradient]) / units, rest * model.fit_intercept
        )
        return (loss + l1 * parts.sum() + l2 * np.sum(coef**2) / 2) / first, slopes / first

    coef = start[:, :-1]
    flat = np.append(np.array([coef, -coef]).clip(0) * units, start[:, -1] + coef @ shift)
    limits = [(0, None)] * (2 * n_outputs * (size - 1)) + [(None, None)] * n_outputs
    options = {"ftol": 1e-15, "gtol": 0, "maxiter": 300}
    found = minimize(evaluate, flat, jac=True, bounds=limits, options=options)
    return found.fun * first / weights.sum()


def scikit_learn_gap(model, X, y, weights=None):
    """The relative distance from scikit-learn's Newton-CG, where `newton` would not fit."""
    options = {"C": model.C, "fit_intercept": model.fit_intercept}
    peer = LogisticRegression(solver="newton-cg", tol=1e-11, max_iter=200, **options)
    with warnings.catch_warnings(action="ignore"):  # of its line search, at rounding error
        peer.fit(X.astype(float), y, weights)
    ours, theirs = (objective(weights_of(each), X, y, model.C, weights) for each in (model, peer))
    assert ours / theirs - 1 > -1e-10
    return ours / theirs - 1


def relative_gap(model, X, y, C=1.0, weights=None):
    optimum = newton(X, y, C, weights, model.fit_intercept)
    return objective(weights_of(model), X, y, C, weights) / objective(optimum, X, y, C, weights) - 1


def neuron(X, targets, epochs, *, link, rate, alpha, batch_size, weights, average):
    """[coef | intercept] by gradient descent on batches in order."""
    design = np.column_stack([X, np.ones(len(X))])
    current, history = np.zeros((targets.shape[1], design.shape[1])), []
    size = min(batch_size or len(X), len(X))
    for start in list(range(0, len(X), size)) * epochs:
        rows = slice(start, start + size)
        residuals = (link(design[rows] @ current.T) - targets[rows]) * weights[rows, None]
        gradient = residuals.T @ design[rows]
        gradient[:, :-1] += alpha * weights[rows].sum() * current[:, :-1]
        current = current - rate(len(history) + 1) * gradient / (
            size if batch_size else weights.sum()
        )
        history.append(current)
    return np.mean(history, axis=0) if average else current


def perceptron(X, y, epochs, *, argmax=False, average=False, zero_is_positive=False, decay=1.0):
    """[coef | intercept] by the textbook's rule, with rows in order."""
    positives = np.arange(y.max() + 1) if y.max() > 1 else np.array([1])
    weights = np.zeros((len(positives), X.shape[1] + 1))
    history = []
    for x, label in list(zip(X, y, strict=True)) * epochs:
        scores = np.cumsum(weights * np.append(x, 1), axis=1)[:, -1]
        signs = np.where(positives == label, 1, -1)
        if argmax:
            rival = np.argmax(np.where(signs > 0, -np.inf, scores))
            moved = (scores[label] <= scores[rival]) & np.isin(positives, [label, rival])
        else:
            moved = (scores >= 0) != (signs > 0) if zero_is_positive else signs * scores <= 0
        weights = weights + np.outer(moved * signs, np.append(x, decay))
        history.append(weights)
    return np.mean(history[int(average) - 1 :], axis=0) if average else weights


def random_stream(seed):
    """Shuffled rows in random units, offsets and sparsity, with 40 or more for each coefficient."""
    rng = np.random.default_rng(seed)
    n_features, n_classes = int(10 ** rng.uniform(0, 1.7)), rng.choice([2, 2, 2, 3, 5])
    n_rows = int(40 * (n_features + 1) * (n_classes - (n_classes == 2)) * 4 ** rng.random())
    shape, density = (n_rows, n_features), rng.choice([1, 1, 0.5, 0.1, 0.03])
    tails = [rng.normal(size=shape), rng.uniform(-2, 2, shape), rng.lognormal(0, 1, shape)]
    plain = np.choose(rng.integers(3, size=n_features), tails)
    is_sparse = density < 1 and rng.random() < 0.5
    plain += rng.choice([0, 1, 5] if density < 1 else [0, 5, 1e3, 1e6], n_features)
    plain *= rng.random(shape) < density
    standard = (plain - plain.mean(axis=0)) / (plain.std(axis=0) + 1e-300)
    scores = standard @ rng.normal(size=(n_features, n_classes)) * rng.uniform(0.5, 4)
    y = np.argmax(scores / np.sqrt(n_features) + rng.gumbel(size=scores.shape), axis=1)
    X = plain * 10 ** rng.uniform(-2, 6, n_features)
    return csr(X) if is_sparse else X, np.unique(y, return_inverse=True)[1]


def clinics(sites=("east", "north", "south", "west"), n_rows=600, seed=0):
    """A frame of a number and a level, both of which matter, and its labels."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    dose, codes = rng.normal(size=n_rows), rng.integers(4, size=n_rows)
    y = dose + np.array([-1.2, 0.8, 0, 1.7])[codes] > rng.logistic(size=n_rows)
    return pd.DataFrame({"dose": dose, "site": np.array(sites, object)[codes]}), y.astype(int)


def chances(X, y, C=1.0, weights=None):
    """Each row's probability of class 1 at the optimum."""
    best = newton(X := np.asarray(X, float), y, C, weights)
    return softmax(class_scores(X, best[:, :-1], best[:, -1]), axis=1)[:, 1]
