"""Logistic regression at many strengths of its penalty."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from . import _parameters as rules
from ._logistic_base import LOGISTIC_RULES, read_rows, warn_unless_converged
from ._logistic_problem import LogisticProblem, Model, Settings, Watcher, weigh
from ._parallel import Workers
from ._solvers.progress import Solution

__all__ = ["RegularisationPath", "logistic_path"]

_GRID = rules.integer_from(1) | rules.list_of("numbers above 0", lambda values: values > 0)


class RegularisationPath(NamedTuple):
    """The result of `logistic_path`. `fastperc.plot.path` draws it.

    Attributes
    ----------
    Cs : ndarray of shape (n_Cs,)
        The inverse strengths.
    coefs : ndarray of shape (n_Cs, 1, n_features) or (n_Cs, n_classes, n_features)
        ``coef_`` at each.
    intercepts : ndarray of shape (n_Cs, 1) or (n_Cs, n_classes)
        ``intercept_`` at each.
    classes : ndarray of shape (n_classes,)
        The sorted labels.
    feature_names : list of str
        X's column names, or x0, x1 and so on.

    Examples
    --------
    >>> logistic_path([[0], [1]], [0, 1], Cs=3).coefs.shape
    (3, 1, 1)
    """

    Cs: np.ndarray
    coefs: np.ndarray
    intercepts: np.ndarray
    classes: np.ndarray
    feature_names: list[str]


def _grid(Cs: Any) -> np.ndarray:
    return np.logspace(-4, 4, int(Cs)) if isinstance(Cs, Integral) else np.array(Cs, float)


def _follow(
    problem: LogisticProblem, settings: Settings, Cs: np.ndarray, watcher: Watcher | None = None
) -> Iterator[tuple[int, Model, list[Solution]]]:
    """Fit each C, from the strongest penalty up, and yield its index and its results."""
    models: list[Model] = []
    for index in np.argsort(Cs, kind="stable"):
        start = models[-1] if models else None
        if len(models) == 3 and not settings.l1_ratio:
            start = _extrapolate(*models)
        model, solutions = problem.solve(settings._replace(C=float(Cs[index])), start, watcher)
        models = [*models[-2:], model]
        yield index, model, [each._replace(parameters=np.empty(0)) for each in solutions]


def _extrapolate(first: Model, second: Model, third: Model) -> Model:
    """Guess the next model: one more step like the last, shorter if the steps are shrinking."""
    earlier, last = abs(second.coef - first.coef).sum(), abs(third.coef - second.coef).sum()
    share = last / earlier if last < earlier else 1
    return Model(*(new + share * (new - old) for old, new in zip(second, third, strict=True)))


def logistic_path(
    X: Any,
    y: Any,
    Cs: Any = 10,
    *,
    l1_ratio: float = 0.0,
    sample_weight: Any = None,
    class_weight: Mapping | str | None = None,
    fit_intercept: bool = True,
    tol: float = 1e-4,
    max_iter: int = 1000,
    n_jobs: int | None = None,
) -> RegularisationPath:
    """Fit `LogisticRegression` at each C, starting each fit from the one before.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Their labels.
    Cs : int or array-like of shape (n_Cs,), default=10
        The values of C, or how many to space evenly in logarithm from 1e-4 to 1e4.
    l1_ratio, sample_weight, class_weight, fit_intercept, tol, max_iter, n_jobs
        As in `LogisticRegression`.

    Returns
    -------
    path : RegularisationPath
        The models, in the order of `Cs`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastperc import logistic_path
    >>> X, y = load_iris(return_X_y=True)
    >>> (logistic_path(X, y == 2, [0.001, 0.1, 100], l1_ratio=1).coefs != 0).sum(axis=(1, 2))
    array([0, 1, 4])
    """
    checks = {**LOGISTIC_RULES, "Cs": _GRID, "l1_ratio": rules.FRACTION}
    for name, value in list(locals().items()):
        if name in checks:
            rules.check_value("logistic_path", name, value, checks[name])
    shard, fixed = read_rows(X, y, sample_weight, Workers(n_jobs))
    problem = LogisticProblem(*weigh(shard, fixed["classes_"], class_weight), one_vs_rest=False)
    Cs, settings = (
        _grid(Cs),
        Settings(1, l1_ratio, bool(fit_intercept), min(tol, 1e3) ** 2, max_iter),
    )
    _, models, solutions = zip(*sorted(_follow(problem, settings, Cs)), strict=True)
    warn_unless_converged((each for (each,) in solutions), max_iter, stacklevel=2)
    names = fixed.get("feature_names_in_", [f"x{j}" for j in range(shard.n_features)])
    coefs, intercepts = map(np.stack, zip(*models, strict=True))
    return RegularisationPath(Cs, coefs, intercepts, fixed["classes_"], list(names))
