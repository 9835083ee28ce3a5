"""Logistic regression, solved to its optimum."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from . import _parameters as rules
from ._dispatch import kernels
from ._linear import ProbabilisticClassifier, describe_features
from ._logistic_problem import LogisticProblem, Model
from ._matrix import as_matrix
from ._monitor import Monitor, with_callbacks
from ._objective import Objective, Point
from ._parallel import Workers
from ._solvers.lbfgs import Solution, minimise
from ._targets import (
    as_column,
    check_weights,
    class_weights,
    encode_labels,
    require_some_weight,
    require_two_classes,
    row_weights,
)

__all__ = ["LogisticRegression"]

_SOLVERS = "auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"
_RULES = {
    **rules.SHARED_RULES,
    "penalty": rules.one_of("l2", "l1", "elasticnet", "none", "deprecated") | rules.NONE,
    "C": rules.number("a number above 0", lambda value: value > 0),
    "l1_ratio": rules.FRACTION | rules.NONE,
    "dual": rules.BOOLEAN,
    "tol": rules.NON_NEGATIVE,
    "intercept_scaling": rules.POSITIVE,
    "class_weight": rules.CLASS_WEIGHT,
    "solver": rules.one_of(*_SOLVERS),
    "max_iter": rules.integer_from(0),
    "multi_class": rules.one_of("auto", "multinomial", "ovr", "deprecated"),
}
_OVR_LINKS = int(kernels.Link.OVR_PROBABILITY), int(kernels.Link.OVR_LOG_PROBABILITY)


def _attributes(model: Model, n_iter: list[int], gap: float) -> dict[str, Any]:
    return {
        "coef_": model.coef,
        "intercept_": model.intercept,
        "n_iter_": np.array(n_iter, np.int32),
        "optimality_gap_": gap,
    }


class LogisticRegression(ProbabilisticClassifier):
    """Logistic regression that reaches its optimum on columns in any units.

    It minimises ``[sum(s * loss) + |coef|**2 / (2 * C)] / sum(s)``, where ``loss`` is each row's
    cross-entropy and ``s`` is its sample weight times its class weight. The intercept is not
    penalised.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet", None}, default="deprecated"
        The older spelling of `l1_ratio`, which it overrides. None is ``C=np.inf``.
    C : float, default=1.0
        The inverse of the penalty's strength. ``np.inf`` is no penalty.
    l1_ratio : float, default=0.0
        The penalty's L1 share. Only 0 is supported.
    dual : bool, default=False
        Accepted for compatibility. It does not change the optimum.
    tol : float, default=1e-4
        Stop when the objective's estimated relative distance from its optimum is at most
        ``tol**2``, or when rounding allows no more progress. Tiny problems are always solved to
        rounding.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    intercept_scaling : float, default=1
        Accepted for compatibility. An unpenalised intercept needs no scaling.
    class_weight : dict or "balanced", default=None
        A weight per class. "balanced" gives every class the same total weight.
    random_state : int or RandomState, default=None
        Accepted for compatibility. The fit is deterministic.
    solver : str, default="auto"
        "auto", or any of scikit-learn's solver names. All pick the method from the data's shape
        and reach the same optimum.
    max_iter : int, default=1000
        The most iterations. Each is usually one pass over X.
    verbose : int, default=0
        If positive, show a progress bar with the loss and the remaining gap.
    warm_start : bool, default=False
        Start from the current ``coef_`` and ``intercept_``, if their shapes suit the data.
    n_jobs : int, default=None
        The number of threads, which never changes the model. None and -1 use the cores that the
        process may use, at most ``OMP_NUM_THREADS``.
    multi_class : {"auto", "multinomial", "ovr"}, default="auto"
        With more than two classes, "ovr" fits one binary model per class and normalises their
        sigmoids. The others fit one softmax.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The coefficients; float32 if X was.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    n_iter_ : ndarray of shape (1,) or (n_classes,)
        The iterations made; one count per class with "ovr".
    optimality_gap_ : float
        The estimated relative distance of the objective from its optimum.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X had string names.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fastperc import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)  # unscaled
    >>> model = LogisticRegression().fit(X, y)
    >>> round(model.score(X, y), 3), model.optimality_gap_ < 1e-8
    (0.958, True)
    """

    n_iter_: np.ndarray
    optimality_gap_: float

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Mapping | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        solver: str = "auto",
        max_iter: int = 1000,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        multi_class: str = "auto",
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.multi_class = multi_class

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the optimum. A float X in C order, Fortran order or CSR is not copied.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of 2 counts a row twice.

        Returns
        -------
        self : LogisticRegression
            The fitted estimator.
        """
        rules.check_parameters(self, _RULES)
        C = self._resolve_penalty()
        matrix = as_matrix(X)
        features = describe_features(X, matrix)
        classes, labels = encode_labels(as_column(y, matrix.n_rows))
        require_two_classes(classes)
        weights = check_weights(sample_weight, matrix.n_rows)
        require_some_weight(weights)
        if self.class_weight is not None:
            per_class = class_weights(self.class_weight, classes, labels, weights)
            weights = row_weights(per_class, labels, weights)
        problem = LogisticProblem(
            matrix, labels, weights, len(classes), self.multi_class == "ovr", Workers(self.n_jobs)
        )
        fixed = {**features, "classes_": classes}
        start = self._warm_model(problem.n_outputs, matrix.n_features)
        most_steps = None if problem.one_vs_rest else self.max_iter
        with Monitor(self, X, y, sample_weight, most_steps) as monitor:
            solver = partial(self._minimise, monitor, fixed)
            model, solutions = problem.solve(C, bool(self.fit_intercept), start, solver)
            self._warn_unless_converged(solutions)
            n_iter = [solution.n_iter for solution in solutions]
            gap = max(solution.gap for solution in solutions)
            self._publish(fixed | _attributes(model, n_iter, gap))
        return self

    def _minimise(
        self,
        monitor: Monitor,
        fixed: dict[str, Any],
        objective: Objective,
        start: np.ndarray | None,
        to_model: Callable[[np.ndarray], Model],
    ) -> Solution:
        target_gap = min(float(self.tol), 1e3) ** 2

        def observe(n_iter: int, point: Point, gap: float) -> bool:
            # Convergence is roughly geometric, so the digits won are a fair measure of progress.
            share = math.log(max(gap, 1e-300)) / math.log(min(max(target_gap, 1e-24), 0.5))
            loss = point.value / objective.total_weight
            return monitor.step(
                share,
                f"iteration {n_iter}, loss {loss:.9g}, gap {gap:.1e}",
                lambda: fixed | _attributes(to_model(point.parameters), [n_iter], gap),
            )

        observer = observe if monitor.is_watched else None
        return minimise(objective, start, target_gap, self.max_iter, observer)

    def _resolve_penalty(self) -> float:
        """Return the C that the two spellings of the penalty amount to."""
        if self.penalty in (None, "none"):
            return math.inf
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        l1_ratio = {"l2": 0, "l1": 1}.get(str(self.penalty), self.l1_ratio or 0)
        if self.l1_ratio and self.l1_ratio != l1_ratio:
            message = f"l1_ratio={self.l1_ratio} is ignored, because penalty={self.penalty!r}."
            warnings.warn(message, stacklevel=3)
        if l1_ratio and math.isfinite(self.C):
            raise ValueError(
                "LogisticRegression does not support an L1 penalty. Use l1_ratio=0 or penalty='l2'."
            )
        return float(self.C)

    def _warm_model(self, n_outputs: int, n_features: int) -> Model | None:
        # A start changes the path and never the optimum, so one that does not fit is dropped.
        if self.warm_start and np.shape(getattr(self, "coef_", ())) == (n_outputs, n_features):
            return Model(*self._model(None, n_features))
        return None

    def _warn_unless_converged(self, solutions: list[Solution]) -> None:
        failures = [each for each in solutions if each.status in ("max_iter", "stalled")]
        if not failures:
            return
        worst = max(failures, key=lambda solution: solution.gap)
        advice = f"Raise max_iter (now {self.max_iter}), or lower C."
        if worst.status == "stalled":
            advice = (
                "Rounding error stops further progress. Subtract the mean from columns whose "
                "offset dwarfs their spread, drop nearly identical columns, or lower C."
            )
        warnings.warn(
            f"LogisticRegression failed to converge after {worst.n_iter} iterations: the objective "
            f"is an estimated relative {worst.gap:.1e} above its optimum. {advice}",
            ConvergenceWarning,
            stacklevel=4,
        )

    def _probability_links(self) -> tuple[int, int]:
        return _OVR_LINKS if self.multi_class == "ovr" else super()._probability_links()
