"""What the two logistic estimators and the regularisation path share."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from .._data.frames import stored_precision
from .._data.survey import TableOptions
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
from .._solvers.minimise import Solution
from .._sums.source import RowSource, Sharded
from ..summary import Summary
from .controls import MOST_NAMED, listing, term_names
from .inference import Inference, Request
from .offsets import OffsetClassifier
from .problem import LogisticProblem, Model, Settings, Watcher
from .reading import Outline, read, terms_of
from .responses import PerRow
from .selectors import Coefficients, column_importances

SOLVERS = "auto lbfgs liblinear newton-cd newton-cd-gram newton-cg newton-cholesky sag saga"
WEIGHTS_AS = "auto", "counts", "sampling"
UNSET = rules.one_of("deprecated")  # scikit-learn's default for a parameter that it is dropping
_LIST = rules.Rule(
    "a list", lambda value: isinstance(value, Collection) and not isinstance(value, str | Mapping)
)
_PER_TERM = rules.DICT | _LIST | rules.NONE
LOGISTIC_RULES = {
    **{name: rule for name, rule in rules.SHARED_RULES.items() if name != "warm_start"},
    "penalty": rules.one_of("l2", "l1", "elasticnet", "none", "deprecated") | rules.NONE,
    "bounds": _PER_TERM,
    "categorical_features": rules.one_of("auto", "from_dtype") | _LIST,
    "missing": rules.one_of("raise", "indicate"),
    "penalty_factor": _PER_TERM,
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
    "no optimum: {}. The model is that of a very weak ridge on the unpenalised terms, and is "
    "overconfident on those rows. Drop or merge those columns or levels, or penalise them."
)


def inverse(values: Any) -> Any:
    """Turn C into alpha, or alpha into C."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / np.asarray(values, float)


def model_attributes(
    model: Model, n_iter: Iterable[int], gap: float, bound: float = math.inf
) -> dict[str, Any]:
    """Return the fitted attributes of a solution."""
    return {
        "coef_": model.coef,
        "intercept_": model.intercept,
        "n_iter_": np.array(n_iter, np.int32),
        "optimality_gap_": min(gap, bound),
        "optimality_bound_": bound,
    }


def watch_with(monitor: Monitor, settings: Settings, fixed: dict[str, Any]) -> Watcher | None:
    """Return a watcher that reports each iteration to the monitor."""
    if not monitor.is_watched:
        return None

    def watch(
        n_iter: int, gap: float, loss: Callable[[], float], model: Callable[[], Model]
    ) -> bool:
        # Convergence is roughly geometric, so the digits won are a fair measure of progress.
        share = math.log(max(gap, 1e-300)) / math.log(min(max(settings.target_gap, 1e-24), 0.5))
        text = f"iteration {n_iter}, loss {loss():.9g}, gap {gap:.1e}"
        return monitor.step(share, text, lambda: fixed | model_attributes(model(), [n_iter], gap))

    return watch


def warn_if_separated(solutions: Iterable[Solution], outline: Outline, stacklevel: int) -> None:
    """Name the columns that leave the problem without an optimum, if there are any."""
    if places := list(dict.fromkeys(place for each in solutions for place in each.separating)):
        names = listing(outline.name_terms(places[:MOST_NAMED]), len(places))
        warnings.warn(_SEPARATED.format(names), ConvergenceWarning, stacklevel=stacklevel + 1)


def warn_of_targets(problem: LogisticProblem, stacklevel: int) -> None:
    """Warn of a y that has too many classes to be one, or of labels that never vary."""
    if problem.outline.indicator is None:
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
    categorical_features: Any
    class_weight: Any
    coef_: Any = Coefficients()
    fit_intercept: bool
    max_iter: int
    missing: str
    multi_class: str
    n_iter_: np.ndarray
    optimality_bound_: float
    optimality_gap_: float
    penalty_factor: Any
    solver: str
    tol: float

    @property
    def solver_(self) -> str:
        """The `solver` that was named or, for "auto", scikit-learn's nearest to the method."""
        check_is_fitted(self)
        nearest = "newton-cd-gram" if self._penalty()[1] else "lbfgs"
        return nearest if self.solver == "auto" else self.solver

    @property
    def terms_(self) -> np.ndarray:
        """The names of the columns of ``coef_``, such as ``income`` and ``job[fixed]``."""
        check_is_fitted(self)
        terms = terms_of({"n_features_in_": np.shape(self.coef_)[-1]} | vars(self))
        return np.array(term_names(terms), object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """For a raw table, the sum of the sizes of each column's coefficients."""
        if not (encoding := vars(self).get("_encoding")):
            raise AttributeError("Only a model of a raw table has feature_importances_. See coef_.")
        return column_importances(encoding, self._fitted_weights()[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "indicate"
        tags.classifier_tags.multi_label = True
        return tags

    def _read(
        self, X: Any, rows: PerRow, metadata: Mapping[str, Any] = {}
    ) -> tuple[RowSource, Outline]:
        """Read the data of a fit."""
        options = TableOptions(self.categorical_features, self.missing)
        source, outline = read(X, rows, self.n_jobs, options, metadata, takes_labels=True)
        return source, outline.controlled(self.penalty_factor, self.bounds)

    def _settings(self, C: float, l1_ratio: float) -> Settings:
        target_gap = min(float(self.tol), 1e3) ** 2
        return Settings(
            float(C), float(l1_ratio), bool(self.fit_intercept), target_gap, self.max_iter
        )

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

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        weights_as: str = "auto",
        robust: bool = False,
        confidence: float = 0.95,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
        feature_names: Any = None,
    ) -> Summary:
        """Return the coefficients with standard errors, p-values and confidence intervals.

        These hold only for an unpenalised fit, ``C=np.inf``. Whatever is not valid is NaN, and
        the summary's notes say why.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows that the model was fitted on.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that it was fitted with.
        weights_as : {"auto", "counts", "sampling"}, default="auto"
            A count stands for that many observations. A sampling weight is the inverse of a row's
            chance of being observed; its scale does not matter, and the errors are robust.
            "auto" takes whole numbers as counts, and any others as sampling weights.
        robust : bool, default=False
            Use the sandwich estimator (HC0), which does not assume that the model is right.
        confidence : float, default=0.95
            The intervals' coverage.
        offset, trials : array-like of shape (n_samples,), default=None
            Those that it was fitted with.
        groups : array-like of shape (n_samples,), default=None
            Clusters, within which rows may be correlated. The errors are then the sandwich of the
            groups' summed gradients, with the variance times G / (G - 1) for G groups. P-values
            and intervals are Student's, by the number of groups that each term rests on.
        feature_names : list of str, default=None
            A name for each column of X, in place of its own.

        Returns
        -------
        summary : fastperc.summary.Summary
            Arrays with the intercept first. It prints as a table.

        Examples
        --------
        >>> import numpy as np
        >>> from fastperc import LogisticRegression
        >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> model = LogisticRegression(C=np.inf).fit(X, y, counts)
        >>> summary = model.summary(X, y, counts)
        >>> summary.odds_ratio.round(3), summary.std_error.round(3)
        (array([0.333, 9.   ]), array([0.365, 0.516]))
        """
        rules.check_value("summary", "weights_as", weights_as, rules.one_of(*WEIGHTS_AS))
        rules.check_value("summary", "robust", robust, rules.BOOLEAN)
        rules.check_value("summary", "confidence", confidence, rules.INSIDE_0_1)
        model = Model(*self._fitted_weights())
        if self._is_by_label(model.coef):
            raise ValueError(
                "A one-vs-rest or multi-label model has no joint likelihood to summarise. Fit it "
                "with multi_class='multinomial', or summarise one binary model per class."
            )
        self._check_names(X)
        self._is_plain(offset)
        rows = PerRow(y, sample_weight, offset, trials, groups)
        source, outline = read(X, rows, self.n_jobs, vars(self).get("_encoding"))
        if not isinstance(source, Sharded):
            raise ValueError("summary does not take X on a device. Copy it to NumPy.")
        self._check_width(outline.attributes["n_features_in_"])
        found = outline.classes
        if found.tolist() != np.asarray(self.classes_).tolist():
            raise ValueError(f"y has the classes {found}, but the model has {self.classes_}.")
        outline = outline._replace(attributes=outline.attributes | vars(self))
        options = None if sample_weight is None else weights_as, bool(robust), confidence
        terms = _renamed(terms_of(outline.attributes), feature_names)
        request = Request(terms, self.class_weight, *options, stored_precision(X))
        outline = outline.controlled(self.penalty_factor, self.bounds)
        return Inference(source, outline, self._settings(*self._penalty()), request).summary(model)


def _renamed(terms: Mapping[str, list[str]], names: Any) -> Mapping[str, list[str]]:
    if names is None:
        return terms
    if isinstance(names, str) or not len(terms) == len(names := list(map(str, names))) == len(
        set(names)
    ):
        raise ValueError(f"feature_names must list {len(terms)} distinct names; got {names!r}.")
    return {
        new: [new + term[len(old) :] for term in terms[old]]
        for old, new in zip(terms, names, strict=True)
    }
