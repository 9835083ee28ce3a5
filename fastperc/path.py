"""Logistic regression at many strengths of its penalty."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ._data.survey import TableOptions
from ._estimator import parameters as rules
from ._fit.auto_grid import AutoGrid
from ._fit.controls import term_names
from ._fit.estimator import LOGISTIC_RULES, warn_if_separated, warn_unless_converged
from ._fit.labels import pose
from ._fit.path import GRID_RULE, expand_grid, follow_path
from ._fit.problem import LogisticProblem, Model, Settings
from ._fit.reading import read, terms_of
from ._reading.rows import PerRow
from ._runtime.display import Cells, html_table, printable, text_table
from ._solvers.minimise import Solution

__all__ = ["RegularisationPath", "logistic_path"]

_MOST_ROWS, _MOST_NAMES = 12, 3


class RegularisationPath(NamedTuple):
    """The result of `logistic_path`. It prints as a table, and `fastperc.plot.path` draws it.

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
        The terms: X's column names or x0, x1 and so on, and the levels of categorical columns.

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

    def _table(self) -> tuple[Cells, list[int], list[str]]:
        order = np.argsort(self.Cs, kind="stable")
        shown = order[np.unique(np.linspace(0, len(order) - 1, _MOST_ROWS).round().astype(int))]
        cells, used = [["C", "terms in use", "new since the row above"]], np.False_
        for index in shown:
            now = self.coefs[index].any(axis=0)
            new = np.flatnonzero(now & ~used)
            names = [printable(self.feature_names[place]) for place in new[:_MOST_NAMES]]
            names += [f"and {len(new) - len(names):,} more"] * (len(new) > len(names))
            cells.append([f"{self.Cs[index]:.3g}", f"{now.sum():,}", ", ".join(names)])
            used = now
        sizes = f"{len(self.feature_names):,} terms and {len(self.classes):,} classes"
        return cells, [2], [f"{len(shown)} of {len(order):,} values of C are shown, for {sizes}."]

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        return html_table(*self._table())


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
    categorical_features: Any = "auto",
    missing: str = "raise",
    penalty_factor: Any = None,
    bounds: Any = None,
    monotonic_cst: Any = None,
    standardize: bool = False,
    offset: Any = None,
    trials: Any = None,
) -> RegularisationPath:
    """Fit `LogisticRegression` at each C, starting each fit from the one before.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,) or (n_samples, n_classes)
        Their labels, or rows that are one-hot or probabilities.
    Cs : int, "auto" or array-like of shape (n_Cs,), default=10
        The values of C, or how many to space evenly in logarithm from 1e-4 to 1e4. Those ends
        suit columns of about unit size. "auto" is a fine grid that suits any. It starts where the
        first term enters, or where a ridge leaves next to nothing, and it ends once the fit has
        stopped improving or has memorised its rows.
    l1_ratio, sample_weight, class_weight, fit_intercept, standardize, tol, max_iter, n_jobs
        As in `LogisticRegression`.
    categorical_features, missing, penalty_factor, bounds, monotonic_cst, offset, trials
        As in `LogisticRegression` and its `fit`.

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
    checks = {**LOGISTIC_RULES, "Cs": GRID_RULE, "l1_ratio": rules.FRACTION}
    for name, value in list(locals().items()):
        if name in checks:
            rules.check_value("logistic_path", name, value, checks[name])
    options = TableOptions(categorical_features, missing)
    source, info = read(X, PerRow(y, sample_weight, offset, trials), n_jobs, options)
    info = info.controlled(penalty_factor, bounds, monotonic_cst, standardize)
    problem = pose(source, info._replace(dtype=np.dtype(float)), class_weight, False)
    settings = Settings(1, l1_ratio, bool(fit_intercept), min(tol, 1e3) ** 2, max_iter)
    if isinstance(Cs, str):
        Cs, models, solutions = _follow_until_useless(problem, settings)
    else:
        models, solutions = _follow(problem, settings, Cs := expand_grid(Cs))
    warn_if_separated(solutions, info, stacklevel=2)
    warn_unless_converged(solutions, max_iter, stacklevel=2)
    return RegularisationPath(Cs, *models, info.classes, term_names(terms_of(info.attributes)))


def _follow(
    problem: LogisticProblem, settings: Settings, Cs: np.ndarray, earlier: Any = None
) -> tuple[Model, list[Solution]]:
    """Return the stacked models, and the solutions from the lowest C up."""
    coefs = np.empty((len(Cs), problem.n_outputs, problem.n_features))
    intercepts = np.empty(coefs.shape[:2])
    solutions: list[Solution] = []
    for run in follow_path(problem, settings, Cs, None, earlier):
        coefs[run.indices], intercepts[run.indices] = run.models
        solutions += chain.from_iterable(run.solutions)
    return Model(coefs, intercepts), solutions


def _follow_until_useless(
    problem: LogisticProblem, settings: Settings
) -> tuple[np.ndarray, Model, list[Solution]]:
    grid = AutoGrid(problem, settings, np.array([settings.l1_ratio]))
    Cs, stacks, solutions, earlier = np.empty(0), [], [], None
    for decade in grid.decades():
        stack, more = _follow(problem, settings, decade, earlier)
        Cs, earlier = (
            np.append(Cs, decade),
            (Model(stack.coef[-1], stack.intercept[-1]), decade[-1]),
        )
        stacks.append(stack)
        solutions += more
        if grid.is_finished(Cs, np.array([each.value for each in solutions])):
            break
    return Cs, Model(*map(np.concatenate, zip(*stacks, strict=True))), solutions
