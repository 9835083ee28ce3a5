"""What the two logistic estimators and the regularisation path share."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from .._data.targets import warn_of_many_classes
from .._estimator import export
from .._estimator import parameters as rules
from .._estimator.monitor import Monitor
from .._estimator.predict import (
    LABEL_LINKS,
    LABEL_WINNER,
    LOG_PROBABILITY,
    OVR_LINKS,
    PROBABILITY,
    WINNER,
)
from .._reading.rows import PerRow
from .._solvers.minimise import Solution
from .._sums.source import RowSource
from .controls import MOST_NAMED, listing
from .offsets import OffsetClassifier
from .problem import LogisticProblem, Model, Settings, Watcher
from .reading import FitInfo, read

SOLVERS = "auto lbfgs liblinear newton-cd newton-cd-gram newton-cg newton-cholesky sag saga"
UNSET = rules.one_of("deprecated")  # scikit-learn's default for a parameter that it is dropping
_PER_TERM = rules.DICT | rules.LIST | rules.NONE
LOGISTIC_RULES = {
    **{name: rule for name, rule in rules.SHARED_RULES.items() if name != "warm_start"},
    "penalty": rules.one_of("l2", "l1", "elasticnet", "none", "deprecated") | rules.NONE,
    "bounds": _PER_TERM,
    "monotonic_cst": _PER_TERM,
    "penalty_factor": _PER_TERM,
    "standardize": rules.BOOLEAN,
    "dual": rules.BOOLEAN | UNSET,
    "tol": rules.NON_NEGATIVE,
    "intercept_scaling": rules.POSITIVE | UNSET,
    "class_weight": rules.CLASS_WEIGHT,
    "solver": rules.one_of(*SOLVERS.split()),
    "max_iter": rules.integer_from(0),
    "multi_class": rules.one_of("auto", "multinomial", "ovr", "deprecated"),
}
_ADVICE = {
    "max_iter": "{failure} Raise max_iter (now {max_iter}), or lower C.",
    "stalled": (
        "{failure} No step lowers it further in float64: some columns are too nearly alike, or "
        "some values too extreme, for so weak a penalty. Lower C, subtract the common part of "
        "such columns, or clip those values."
    ),
}
_SEPARATED = (
    "The classes are separated: these unpenalised terms predict some rows perfectly, so there is "
    "no optimum: {}. A very weak ridge was added to keep their coefficients finite, so the "
    "probabilities of those rows are too close to 0 or 1. Drop or merge those columns or levels, "
    "or penalise them. With two classes and independent rows, firth=True gives valid intervals."
)


def inverse(values: Any) -> Any:
    """Turn C into alpha, or alpha into C."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / np.asarray(values, float)


def model_attributes(
    model: Model, n_iter: Iterable[int], gap: float, bound: float = math.inf
) -> dict[str, Any]:
    """Return the fitted attributes of a solution."""
    weights = {"coef_": model.coef, "intercept_": model.intercept}
    return weights | progress_attributes(n_iter, gap, bound)


def progress_attributes(
    n_iter: Iterable[int], gap: float, bound: float = math.inf
) -> dict[str, Any]:
    """Return those that say how far it came."""
    return {
        "n_iter_": np.array(n_iter, np.int32),
        "optimality_gap_": min(gap, bound),
        "optimality_bound_": bound,
    }


def watch_with(monitor: Monitor, settings: Settings, problem: LogisticProblem) -> Watcher | None:
    """Return a watcher that reports each iteration to the monitor."""
    if not monitor.is_watched:
        return None
    fixed = problem.attributes(settings)

    def watch(
        n_iter: int, gap: float, loss: Callable[[], float], model: Callable[[], Model]
    ) -> bool:
        # Convergence is roughly geometric, so the digits won are a fair measure of progress.
        share = math.log(max(gap, 1e-300)) / math.log(min(max(settings.target_gap, 1e-24), 0.5))
        text = f"iteration {n_iter}, loss {loss():.9g}, gap {gap:.1e}"
        return monitor.step(share, text, lambda: fixed | model_attributes(model(), [n_iter], gap))

    return watch


def warn_if_separated(solutions: Iterable[Solution], info: FitInfo, stacklevel: int) -> None:
    """Name the columns that leave the problem without an optimum, if there are any."""
    if places := list(dict.fromkeys(place for each in solutions for place in each.separating)):
        names = listing(info.name_terms(places[:MOST_NAMED]), len(places))
        warnings.warn(_SEPARATED.format(names), ConvergenceWarning, stacklevel=stacklevel + 1)


def warn_of_targets(problem: LogisticProblem, stacklevel: int) -> None:
    """Warn of a y that has too many classes to be one, or of labels that never vary."""
    if problem.info.indicator is None:
        warn_of_many_classes(problem.n_classes, problem.given.costs.n_rows, stacklevel + 1)
    elif len(constant := np.flatnonzero(~problem.learnt)):
        names = listing(list(map(str, constant)))
        message = f"These labels are the same in every row, so the model is sure of them: {names}."
        warnings.warn(message, stacklevel=stacklevel + 1)


def warn_unless_converged(solutions: Iterable[Solution], max_iter: int, stacklevel: int) -> None:
    """Warn about the worst failure, and say what to do."""
    failures = [each for each in solutions if each.status in _ADVICE]
    if not failures:
        return
    worst = max(failures, key=lambda solution: solution.bound)
    distance = f"the objective is an estimated relative {worst.gap:.1e} above its optimum, and "
    distance += f"at most {worst.bound:.1e}" if worst.bound < 1 else "no bound is proven"
    failure = f"Logistic regression failed to converge after {worst.n_iter} iterations: {distance}."
    message = _ADVICE[worst.status].format(failure=failure, max_iter=max_iter)
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


class LogisticModel(OffsetClassifier):
    """A classifier that was fitted by minimising the penalised cross-entropy."""

    bounds: Any
    class_weight: Any
    firth = False
    fit_intercept: bool
    max_iter: int
    monotonic_cst: Any
    multi_class: str
    n_iter_: np.ndarray
    optimality_bound_: float
    optimality_gap_: float
    penalty_factor: Any
    solver: str
    standardize: bool
    tol: float

    @property
    def solver_(self) -> str:
        """The `solver` that was named or, for "auto", scikit-learn's nearest to the method."""
        check_is_fitted(self)
        nearest = "newton-cd-gram" if self._penalty()[1] else "lbfgs"
        return nearest if self.solver == "auto" else self.solver

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read(
        self, X: Any, rows: PerRow, metadata: Mapping[str, Any] = {}
    ) -> tuple[RowSource, FitInfo]:
        """Read the data of a fit."""
        forms = {"takes_labels": True, "takes_one_hot": self.multi_class != "ovr"}
        source, info = read(X, rows, self.n_jobs, self._table_options(), metadata, **forms)
        return source, self._controlled(info)

    def _controlled(self, info: FitInfo) -> FitInfo:
        controls = self.penalty_factor, self.bounds, self.monotonic_cst
        return info.controlled(*controls, self.standardize)

    def _settings(self, C: float, l1_ratio: float) -> Settings:
        target_gap = min(float(self.tol), 1e3) ** 2
        limits = bool(self.fit_intercept), target_gap, self.max_iter
        return Settings(float(C), float(l1_ratio), *limits, is_firth=bool(self.firth))

    def _penalty(self) -> tuple[float, float]:
        """Return the C and the l1_ratio of the fitted model."""
        raise NotImplementedError

    def _is_by_label(self, coef: np.ndarray) -> bool:
        return bool(self._multilabel) or (self.multi_class == "ovr" and len(coef) > 1)

    def _probability_links(self) -> tuple[int, int]:
        if self._multilabel:
            return LABEL_LINKS
        return OVR_LINKS if self.multi_class == "ovr" else (PROBABILITY, LOG_PROBABILITY)

    def _winner_link(self) -> int:
        return LABEL_WINNER if self._multilabel else WINNER

    def _twin(self, coef: np.ndarray, intercept: np.ndarray) -> Any:
        shared = "class_weight", "fit_intercept", "max_iter", "tol"
        options = {name: getattr(self, name) for name in shared}
        build = export.logistic
        if self._is_by_label(coef):
            build = export.one_vs_rest
        return build(self, coef, intercept, *self._penalty(), **options)
