"""Logistic regression, solved to its optimum."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from ._data.conversion import as_matrix
from ._estimator import namesakes
from ._estimator import parameters as rules
from ._estimator.compat import with_callbacks
from ._estimator.monitor import Monitor
from ._fit.batches import recorder
from ._fit.estimator import (
    LOGISTIC_RULES,
    UNSET,
    model_attributes,
    progress_attributes,
    warn_if_separated,
    warn_of_targets,
    warn_unless_converged,
    watch_with,
)
from ._fit.labels import LabelsProblem, pose
from ._fit.path import follow_path
from ._fit.problem import Model, Settings
from ._fit.scaling import warn_if_memorised
from ._fit.streaming import learn_batch
from ._inference.reports import ReportingModel
from ._reading.rows import PerRow
from ._solvers.minimise import Solution

__all__ = ["LogisticRegression"]

_RULES = {
    **LOGISTIC_RULES,
    "C": rules.number("a number above 0", lambda value: value > 0) | UNSET,
    "alpha": rules.NON_NEGATIVE,
    "firth": rules.BOOLEAN,
    "half_life": rules.HALF_LIFE,
    "l1_ratio": rules.FRACTION | rules.NONE,
    "max_levels": rules.MAX_LEVELS,
    "warm_start": rules.BOOLEAN,
}


def _solved(model: Model, solutions: list[Solution]) -> dict[str, Any]:
    gap, bound = max(each.gap for each in solutions), max(each.bound for each in solutions)
    return model_attributes(model, [each.n_iter for each in solutions], gap, bound)


class LogisticRegression(
    ReportingModel, namesakes.LogisticRegression, metaclass=namesakes.Namesake
):
    """Logistic regression that reaches its optimum on columns in any units.

    It minimises ``[sum(s * loss) + penalty / C] / sum(s)``, where ``loss`` is each row's
    cross-entropy, ``s`` is its sample weight times its class weight, and the penalty is
    ``(1 - l1_ratio) / 2 * sum(coef**2) + l1_ratio * sum(abs(coef))``. The intercept is not
    penalised.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet", None}, default="deprecated"
        The older spelling of `l1_ratio`, which it overrides. None is ``C=np.inf``.
    C : float, default=1.0
        The inverse of the penalty's strength. ``np.inf`` is no penalty.
    alpha : float, default=1.0
        The strength itself, ``1 / C``, as scikit-learn spells it from 1.10. Set one or the other.
    l1_ratio : float, default=0.0
        The penalty's L1 share. Above 0, it sets some coefficients to exactly zero.
    dual : bool, default=False
        Accepted for compatibility. It does not change the optimum.
    tol : float, default=1e-4
        Stop when the objective's relative distance from its optimum is estimated to be at most
        ``tol**2``, and proven to be at most ``max(100 * tol**2, 1e-12)``. Where steps cost next to
        nothing, a few more are taken.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    intercept_scaling : float, default=1
        Accepted for compatibility. An unpenalised intercept needs no scaling.
    class_weight : dict or "balanced", default=None
        A weight per class. "balanced" gives every class the same total weight. A multi-label y has
        the classes 0 and 1 in each label.
    random_state : int or RandomState, default=None
        Accepted for compatibility. The fit is deterministic.
    solver : str, default="auto"
        "auto", or any of scikit-learn's solver names. All pick the method from the data's shape
        and reach the same optimum.
    max_iter : int, default=1000
        The most iterations. Each is usually one pass over X, or on hard data a Newton step.
    verbose : int, default=0
        If positive, show a progress bar with the loss, the remaining gap and the time. From 2 on,
        also print each choice of start, method and preconditioner.
    warm_start : bool, default=False
        Start from the current ``coef_`` and ``intercept_``, if their shapes suit the data.
    n_jobs : int, default=None
        The number of threads, which never changes the model. None and -1 use the cores that the
        process may use, within ``OMP_NUM_THREADS`` and ``threadpoolctl.threadpool_limits``.
        In a worker of joblib or of a process pool, None takes only that worker's share.
    multi_class : {"auto", "multinomial", "ovr"}, default="auto"
        With more than two classes, "ovr" fits one binary model per class and normalises their
        sigmoids. The others fit one softmax. With a y of several columns, "ovr" makes each a
        label, even if the rows are one-hot.
    half_life : float, default=None
        In `partial_fit`, the rows after which earlier batches count half as much. None forgets
        nothing. `fit` ignores it.
    categorical_features : "auto", "from_dtype" or list, default="auto"
        The columns that get a term for each level. "auto" takes a frame's categories and its text,
        but reads text such as "1.5" as numbers. It refuses text that is all whole numbers, or all
        numbers but for a few values. "from_dtype" takes every category and text column, and a
        list those that it names. A missing value is one more level. With a penalty, an unseen
        level adds 0 to the score. With none, it adds the levels' weighted mean, and the first level
        is the reference, whose coefficient is zero.
    missing : {"raise", "indicate"}, default="raise"
        "indicate" fills a missing number with its column's mean, and gives a column that had any
        the term ``name[missing]``.
    penalty_factor : dict or array-like, default=None
        What each term's penalty is multiplied by; 0 leaves it unpenalised. A dict or a Series has
        the names of columns or terms, and an array has one number for each column or each term.
    bounds : dict, tuple or list, default=None
        (lower, upper) limits on the coefficients, where None is no limit: a dict of such pairs by
        name, a list with a tuple for each column or term, or one tuple of two numbers or arrays.
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        For two classes, 1 or -1 by column: the second class's probability must not fall, or not
        rise, with a number or along the levels of an ordered category. A missing level is free.
    firth : bool, default=False
        For two classes and ``C=np.inf``, add Firth's penalty: less half the log-determinant of the
        loss's Hessian. The estimates are then finite under separation, and less biased in small
        samples. It is not convex, so the fit is a local optimum, and has no bound.
    max_levels : int or None, default=1000000
        In `partial_fit`, the most levels that a column keeps. Later ones count as unseen, with a
        warning. `fit` ignores it.
    standardize : bool, default=False
        Penalise each number's coefficient times its column's standard deviation, weighted by
        `sample_weight`. The model is then that of a `StandardScaler` before it, but X is not copied
        or made dense, and ``coef_`` and `bounds` are in X's own units. Levels are not scaled.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or the numbers of y's columns if it has several.
    terms_ : ndarray of shape (n_terms,)
        The names of X's columns or, in their place, of their levels, such as ``job[fixed]``.
    coef_ : ndarray of shape (1, n_terms) or (n_classes, n_terms)
        The coefficients; float32 if X was, unless that rounding would lose the optimum.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    feature_importances_ : ndarray of shape (n_features,)
        Only for a raw table, and for feature selectors: the weighted standard deviation of each
        column's `contributions` over the training rows, summed over the rows of ``coef_``.
    n_iter_ : ndarray of shape (1,) or (n_classes,)
        The iterations made; one count per class with "ovr", and per label of a multi-label y.
    optimality_bound_ : float
        A proven bound, up to rounding, on ``(objective - optimum) / objective`` for ``coef_`` and
        ``intercept_``. With no penalty or a huge C there may be no proof, and it may be infinite.
        It is infinite if there is no optimum; `fit` then warns, and adds a very weak ridge.
    optimality_gap_ : float
        An estimate of the same distance, never above the bound.
    solver_ : str
        `solver` or, for "auto", the name of scikit-learn's nearest method.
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
    >>> round(model.score(X, y), 3), model.optimality_bound_ < 1e-6
    (0.958, True)
    """

    C: Any
    alpha: float
    half_life: float | None
    l1_ratio: float | None
    penalty: str | None
    warm_start: bool

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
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
        half_life: float | None = None,
        categorical_features: Any = "auto",
        missing: str = "raise",
        penalty_factor: Any = None,
        bounds: Any = None,
        monotonic_cst: Any = None,
        firth: bool = False,
        max_levels: int | None = 1_000_000,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    @with_callbacks
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None
    ) -> Self:
        """Find the optimum. A large, dense X of floats, uint8, int8 or bool is read in place.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. A Dask array or data frame stays on its workers, and an array on a GPU stays
            there.
        y : {array-like, sparse matrix} of shape (n_samples,) or (n_samples, n_labels)
            Their labels, or two or more columns. If each row holds a single one, or probabilities
            that add up to one (soft labels), the columns are classes. Other zeros and ones make
            each column a label, with its own two-class model.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of 2 counts a row twice.
        offset : array-like of shape (n_samples,), default=None
            A known part of each row's log-odds, for two classes. Predictions then need one too.
        trials : array-like of shape (n_samples,), default=None
            If given, y counts the successes in so many trials, and ``classes_`` is [0, 1].

        Returns
        -------
        self : LogisticRegression
            The fitted estimator.
        """
        settings = self._checked_settings(stacklevel=3)
        source, info = self._read(X, PerRow(y, sample_weight, offset, trials))
        problem = pose(source, info, self.class_weight, self.multi_class == "ovr")
        warn_of_targets(problem, stacklevel=3)
        start = self._warm_model(problem.n_outputs, source.costs.n_features)
        most_steps = None if isinstance(problem, LabelsProblem) else self.max_iter
        with Monitor(self, X, y, sample_weight, most_steps) as monitor:
            watcher = watch_with(monitor, settings, problem)
            problem.log = monitor.say if self.verbose > 1 else str
            record = recorder(problem, settings)
            model, solutions = problem.solve(settings, start, watcher, recorder=record)
            kept = [solution.record for solution in solutions if record]
            warn_if_separated(solutions, info, stacklevel=3)
            warn_unless_converged(solutions, self.max_iter, stacklevel=3)
            warn_if_memorised(problem, settings, model, solutions, stacklevel=3)
            fitted = problem.attributes(settings) | _solved(model, solutions)
            self._publish(fitted | {"_quadratics": kept})
        return self

    def _fit_path(
        self,
        models: list[Self],
        is_abandoned: Callable[..., bool],
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> None:
        """Fit some estimators that differ from this one only in C, from one reading of the data."""
        settings = [model._checked_settings(stacklevel=2) for model in models]
        source, info = self._read(X, PerRow(y, sample_weight, offset, trials))
        info = info._replace(dtype=np.dtype(float))
        problem = pose(source, info, self.class_weight, self.multi_class == "ovr")
        warn_of_targets(problem, stacklevel=2)
        Cs = np.array([each.C for each in settings])
        weakest, strongest = (problem.attributes(settings[at]) for at in (Cs.argmax(), Cs.argmin()))
        for run in follow_path(problem, settings[0], Cs, is_abandoned):
            if is_abandoned():
                return
            for index, coef, intercept, solutions in zip(
                run.indices, *run.models, run.solutions, strict=True
            ):
                warn_if_separated(solutions, info, stacklevel=2)
                warn_unless_converged(solutions, self.max_iter, stacklevel=2)
                model = Model(coef, intercept)
                warn_if_memorised(problem, settings[index], model, solutions, stacklevel=2)
                fitted = weakest if Cs[index] == math.inf else strongest
                models[index]._publish(fitted | _solved(model, solutions))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn one more batch, after `fit` or earlier batches, without their rows.

        The model keeps a quadratic approximation of the earlier rows' loss, which is rougher above
        100 coefficients. So the result is close to the optimum of all the rows, but is not proven
        to be, and ``optimality_bound_`` is infinite. Large batches come closest. A new level of a
        categorical column gets a new term. L1, bounds, penalty factors and `standardize` are
        refused.

        Parameters
        ----------
        X : {array-like, sparse matrix, dicts} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Their labels, or one-hot rows.
        classes : array-like of shape (n_classes,), default=None
            Every label in the stream. An unfitted model needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, on the same scale in every call.

        Returns
        -------
        self : LogisticRegression
            The updated estimator, whose ``coef_`` is float64.

        Examples
        --------
        >>> from sklearn.datasets import load_breast_cancer
        >>> from fastperc import LogisticRegression
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> model = LogisticRegression().fit(X[::2], y[::2]).partial_fit(X[1::2], y[1::2])
        >>> round(model.score(X, y), 2), model.optimality_bound_
        (0.96, inf)
        """
        rules.check_parameters(self, _RULES)
        settings = self._settings(*self._penalty())
        if settings.has_l1:
            raise ValueError(
                "partial_fit does not take an L1 penalty. Use l1_ratio=0, or call fit."
            )
        is_even = self.bounds is self.penalty_factor is self.monotonic_cst is None
        if self.firth or self.standardize or not is_even:
            raise ValueError(
                "partial_fit does not take bounds, penalty_factor, monotonic_cst, standardize or "
                "firth. Call fit."
            )
        fitted, solutions = learn_batch(self, settings, X, PerRow(y, sample_weight), classes)
        n_iter, gap = [each.n_iter for each in solutions], max(each.gap for each in solutions)
        self._publish(fitted | progress_attributes(n_iter, gap))
        unfinished = (each for each in solutions if each.status == "max_iter")
        warn_unless_converged(unfinished, self.max_iter, stacklevel=2)
        return self

    def _checked_settings(self, stacklevel: int) -> Settings:
        """Check the parameters of a whole fit, and warn of any that another overrides."""
        rules.check_parameters(self, _RULES)
        C, l1_ratio = self._penalty()
        if self.l1_ratio and self.l1_ratio != l1_ratio and math.inf > C:
            message = f"l1_ratio={self.l1_ratio} is ignored, because penalty={self.penalty!r}."
            warnings.warn(message, stacklevel=stacklevel + 1)
        if self._inverse_strength() not in (C, 1):
            message = "Setting penalty=None will ignore the C parameter, and alpha."
            warnings.warn(message, stacklevel=stacklevel + 1)
        if self.firth and (math.inf > C or not (self.bounds is self.monotonic_cst is None)):
            raise ValueError(
                "firth=True is a penalty of its own. Set C=np.inf, and no bounds or monotonic_cst."
            )
        return self._settings(C, l1_ratio)

    def _inverse_strength(self) -> float:
        """Return C, from whichever of its two spellings was set."""
        C = 1 if isinstance(self.C, str) else self.C
        by_alpha = 1 / float(self.alpha) if self.alpha else math.inf
        if 1 not in (C, by_alpha) and not math.isclose(C, by_alpha):
            raise ValueError(
                f"Set either alpha or C, but not both: alpha={self.alpha} means C={by_alpha:g}, "
                f"and C is {C}."
            )
        return by_alpha if C == 1 else C

    def _penalty(self) -> tuple[float, float]:
        if self.penalty in (None, "none"):
            return math.inf, 0
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        C = self._inverse_strength()
        return C, {"l2": 0, "l1": 1}.get(str(self.penalty), self.l1_ratio or 0)

    def _warm_model(self, n_outputs: int, n_features: int) -> Model | None:
        # A start changes the path and never the optimum, so one that does not fit is dropped.
        if self.warm_start and np.shape(getattr(self, "coef_", ())) == (n_outputs, n_features):
            if hasattr(self, "intercept_"):
                return Model(*self._model(None, n_features))
            return Model(
                as_matrix(self.coef_).dense_rows(np.arange(n_outputs)), np.zeros(n_outputs)
            )
        return None
