"""Time fastperc against scikit-learn on your own data."""

import statistics
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ._data.conversion import as_matrix
from ._data.frames import in_memory
from ._data.targets import as_column, encode_labels
from ._estimator import namesakes
from ._estimator import parameters as rules
from ._estimator.export import penalty_options
from ._racing.sides import Peer, Side, objective
from .logistic import LogisticRegression

__all__ = ["Comparison", "Timing", "compare"]

_LARGEST_HESSIAN = 20_000  # rows; newton-cholesky would exhaust memory on more


class Timing(NamedTuple):
    """How long one solver takes to come within a relative 1e-6 of the optimum.

    Attributes
    ----------
    name : str
        The solver.
    seconds : float or None
        The median time of the whole `fit` call; None if it did not get there.
    note : str
        The `tol` that it needed, or why it has no time.

    Examples
    --------
    >>> Timing("fastperc", 0.02, "tol=0.001").seconds
    0.02
    """

    name: str
    seconds: float | None
    note: str


class Comparison(tuple[Timing, ...]):
    """The result of `compare`: one `Timing` per solver, fastperc's first. It prints as a table.

    Examples
    --------
    >>> Comparison([Timing("fastperc", 0.5, "tol=0.001"), Timing("lbfgs", 4.0, "tol=1e-05")])
    solver                           seconds   ratio
    fastperc                             0.5     1.0  tol=0.001
    lbfgs                                  4     8.0  tol=1e-05
    """

    def __repr__(self) -> str:
        ours = self[0].seconds or np.nan
        lines = [f"{'solver':30}{'seconds':>10}{'ratio':>8}"]
        for name, seconds, note in self:
            figures = f"{seconds:10.3g}{seconds / ours:8.1f}" if seconds else f"{'-':>10}{'-':>8}"
            lines.append(f"{name:30}{figures}  {note}")
        return "\n".join(lines)


def _fit(kind: type, X: Any, y: np.ndarray, tol: float, **options: Any) -> tuple:
    model = kind(tol=tol, max_iter=100_000, **options).fit(X, y)
    return model.coef_, model.intercept_


def _timing(side: Side) -> Timing:
    if side.times:
        return Timing(side.name, statistics.median(side.times), f"tol={side.tol:.2g}")
    return Timing(side.name, None, side.failure or f"not there after {side.timed_out:.3g} s")


def compare(
    X: Any,
    y: Any,
    *,
    C: float = 1.0,
    l1_ratio: float = 0.0,
    time_cap: float = 30.0,
    n_rounds: int = 3,
) -> Comparison:
    """Time `LogisticRegression` and scikit-learn's solvers to the same accuracy.

    Each solver gets a warm-up, all cores, and the loosest `tol` that brings the objective within
    a relative 1e-6 of its optimum. They then take turns. Run it on an otherwise idle machine.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows. Each of scikit-learn's solvers gets a copy, in a process of its own.
    y : array-like of shape (n_samples,)
        Their labels.
    C : float, default=1.0
        The inverse of the penalty's strength.
    l1_ratio : float, default=0.0
        Its L1 share. Above 0, the peers are saga and, from scikit-learn 1.10, coordinate descent.
    time_cap : float, default=30.0
        The seconds after which one of scikit-learn's fits is abandoned.
    n_rounds : int, default=3
        The number of timed turns.

    Returns
    -------
    comparison : Comparison
        The times, which print as a table.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastperc.benchmark import compare
    >>> result = compare(*load_iris(return_X_y=True), n_rounds=1)
    >>> [timing.name.split()[-1] for timing in result if timing.seconds]
    ['fastperc', 'lbfgs', 'newton-cg', 'newton-cholesky']
    >>> X, y = load_iris(return_X_y=True)
    >>> result = compare(X - X.mean(axis=0), y, C=0.1, l1_ratio=1, n_rounds=1)
    >>> [timing.name.split()[-1] for timing in result if timing.seconds][:2]
    ['fastperc', 'saga']
    """
    rules.check_value("compare", "time_cap", time_cap, rules.POSITIVE)
    rules.check_value("compare", "n_rounds", n_rounds, rules.integer_from(1))
    X, y = in_memory(X, y)
    X = as_matrix(X).array()
    y = encode_labels(as_column(y, X.shape[0]))[1]
    sides = [Side("fastperc", partial(_fit, LogisticRegression, C=C, l1_ratio=l1_ratio), X, y)]
    tight, value_of = sides[0].fit(X, y, 1e-7), partial(objective, X=X, y=y, C=C, l1_ratio=l1_ratio)
    optimum, options = value_of(tight), penalty_options(C, l1_ratio)
    solvers = ["saga"] if l1_ratio else ["lbfgs", "newton-cg", "newton-cholesky"]
    if l1_ratio and "alpha" in options:  # the same release brought both
        solvers += ["newton-cd", "newton-cd-gram"]
    for solver in solvers:
        fit = partial(_fit, namesakes.LogisticRegression, solver=solver, **options)
        sides.append(Peer(f"scikit-learn {solver}", fit, X, y))
        if solver in ("newton-cholesky", "newton-cd-gram") and tight[0].size > _LARGEST_HESSIAN:
            sides[-1].failure = "its Hessian is too large"
    with ExitStack() as stack:
        for side in sides:
            if not stack.enter_context(closing(side)).failure:
                side.calibrate(lambda model: value_of(model) / optimum - 1, time_cap)
        for side in sides * n_rounds:
            side.take_turn(time_cap)
    return Comparison(map(_timing, sides))
