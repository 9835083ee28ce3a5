"""Sigmoid and linear neurons: gradient descent, one row or one batch at a time."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.linear_model import SGDRegressor

from ._estimator import export
from ._estimator import parameters as rules
from ._estimator.classifiers import ProbabilisticClassifier
from ._estimator.predict import SCORES
from ._online.estimator import ONLINE_RULES, OnlineModel
from ._online.rule import LINEAR, SIGMOID, SOFTMAX, Rule

__all__ = ["LinearNeuron", "SigmoidNeuron"]

_NEURON_RULES = {
    **ONLINE_RULES,
    "average": ONLINE_RULES["average"] | rules.one_of("auto"),
    "batch_size": rules.integer_from(1) | rules.NONE,
    "half_life": rules.HALF_LIFE,
    "learning_rate": rules.one_of("auto", "constant", "invscaling"),
    "power_t": rules.NON_NEGATIVE,
}


def _neuron_rule(neuron: Any, kind: int) -> Rule:
    automatic, average = neuron.learning_rate == "auto", neuron.average
    if isinstance(average, str):
        average = automatic and neuron.batch_size is not None
    return Rule(
        kind,
        rate=0 if automatic else float(neuron.eta0),
        power=float(neuron.power_t) if neuron.learning_rate == "invscaling" else 0,
        l2=float(neuron.alpha),
        intercept_rate=bool(neuron.fit_intercept),
        average_from=float(average) or math.inf,
        batch_size=int(min(neuron.batch_size or 0, 2**62)),
        memory=float(neuron.half_life or math.inf) / math.log(2),
    )


class SigmoidNeuron(OnlineModel, ProbabilisticClassifier):
    """Logistic regression by the per-sample rule, with a softmax for more than two classes.

    Each row adds ``rate * ((y - p) * x - alpha * coef)`` to the coefficients. That minimises the
    mean cross-entropy plus ``alpha / 2 * |coef|**2``, so ``alpha=1/n_samples`` is
    ``LogisticRegression(C=1)``.

    Parameters
    ----------
    alpha : float, default=1e-4
        The L2 penalty's strength.
    learning_rate : {"auto", "constant", "invscaling"}, default="auto"
        "auto" learns a rate for each column, and needs no scaling or tuning. "constant" is `eta0`.
        "invscaling" is ``eta0 / t**power_t`` at step t.
    eta0 : float, default=0.01
        The textbook rate. "auto" does not use it.
    power_t : float, default=0.5
        See `learning_rate`.
    batch_size : int or None, default=1
        The rows whose mean gradient makes one step. None takes all of them.
    average : "auto", bool or int, default="auto"
        Predict with the mean of the weights after every step; an integer starts the mean at that
        step. With the automatic rate, later steps weigh more. "auto" averages with that rate only,
        unless `batch_size` is None.
    half_life : float, default=None
        The rows after which a row counts half as much in the average and in the automatic rates,
        so that the model follows change. None forgets nothing. A `fit` by full batches ignores it.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    max_iter : int, default=1000
        The most epochs that `fit` runs.
    tol : float or None, default=1e-3
        Stop after `n_iter_no_change` epochs in a row that do not lower the loss by this share of
        it, or raise the hold-out's score by this much. None runs `max_iter` epochs.
    n_iter_no_change : int, default=5
        See `tol`.
    early_stopping : bool, default=False
        Stop by the accuracy on a stratified hold-out instead of by the loss.
    validation_fraction : float, default=0.1
        The share of the rows to hold out.
    shuffle : bool, default=True
        Whether to visit the rows in a new order in each epoch.
    random_state : int, RandomState or None, default=0
        Seeds the shuffling and the hold-out.
    class_weight : dict or "balanced", default=None
        A weight per class.
    warm_start : bool, default=False
        Whether `fit` goes on from the current weights and rates.
    callback : callable, default=None
        Called after each epoch of `fit` with a fitted copy of the estimator. A true result stops
        the fit.
    verbose : int, default=0
        If positive, show a progress bar.
    n_jobs : int, default=None
        The number of threads for prediction and full batches; see `LogisticRegression`.
    categorical_features : "auto", "from_dtype" or list, default="auto"
        The columns that get a term for each level, as in `LogisticRegression`. An unseen level adds
        the mean of the known levels' coefficients to the score, or 0 if there are over 1,000.
    missing : {"raise", "indicate"}, default="raise"
        "indicate" fills a missing number with its column's mean, and gives a column that had any
        the term ``name[missing]``. `partial_fit` takes the median of its first 31 numbers.
    max_levels : int or None, default=1000000
        In `partial_fit`, the most levels that a column keeps. Later ones count as unseen, with a
        warning.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    terms_ : ndarray of shape (n_terms,)
        The names of X's columns or, in their place, of their levels, such as ``job[fixed]``.
    coef_ : ndarray of shape (1, n_terms) or (n_classes, n_terms)
        The coefficients; float32 if every X was.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    feature_importances_ : ndarray of shape (n_features,)
        Only after `fit` on a raw table, as in `LogisticRegression`.
    n_iter_ : int
        The epochs run by the last call.
    t_ : float
        One more than the number of rows seen.
    loss_curve_ : list of float
        For each epoch of the last call, the mean loss of the rows, each before its step. `fit`
        adds the penalty.
    validation_curve_ : list of float or None
        Each epoch's accuracy on the hold-out, with `early_stopping`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X had string names.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastperc import SigmoidNeuron
    >>> X, y = load_wine(return_X_y=True)  # unscaled
    >>> SigmoidNeuron(max_iter=20, tol=None).fit(X, y).score(X, y) > 0.98
    True
    """

    _RULES: ClassVar = {**_NEURON_RULES, "class_weight": rules.CLASS_WEIGHT}

    def __init__(
        self,
        *,
        alpha: float = 1e-4,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.5,
        batch_size: int | None = 1,
        average: str | bool | int = "auto",
        half_life: float | None = None,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        n_iter_no_change: int = 5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        class_weight: Mapping | str | None = None,
        warm_start: bool = False,
        callback: Callable[[Any], Any] | None = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        categorical_features: Any = "auto",
        missing: str = "raise",
        max_levels: int | None = 1_000_000,
    ) -> None:
        self._store_parameters(locals())

    def _rule(self, n_outputs: int, is_sparse: bool) -> Rule:
        return _neuron_rule(self, SIGMOID if n_outputs == 1 else SOFTMAX)

    def _twin(self, coef: np.ndarray, intercept: np.ndarray) -> Any:
        # SGDClassifier has no softmax.
        n_rows = (self.t_ - 1) / self.n_iter_
        C = 1 / (self.alpha * n_rows) if self.alpha else math.inf
        options = {"fit_intercept": self.fit_intercept, "class_weight": self.class_weight}
        return export.logistic(self, coef, intercept, C, 0, **options)


class LinearNeuron(RegressorMixin, OnlineModel):
    """Linear regression by the delta rule.

    Each row adds ``rate * ((y - prediction) * x - alpha * coef)`` to the coefficients. That
    minimises half the mean squared error plus ``alpha / 2 * |coef|**2``.

    Parameters
    ----------
    alpha : float, default=1e-4
        The L2 penalty's strength.
    learning_rate : {"auto", "constant", "invscaling"}, default="auto"
        "auto" learns a rate for each column, and needs no scaling of X or y.
    eta0 : float, default=0.01
        The textbook rate. "auto" does not use it.
    power_t : float, default=0.25
        The "invscaling" rate at step t is ``eta0 / t**power_t``.
    early_stopping : bool, default=False
        Stop by the R² on a hold-out instead of by the loss.
    batch_size, average, fit_intercept, max_iter, tol, n_iter_no_change, validation_fraction
        As in `SigmoidNeuron`.
    half_life, shuffle, random_state, warm_start, callback, verbose, n_jobs
        As in `SigmoidNeuron`.
    categorical_features, missing, max_levels
        As in `SigmoidNeuron`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_terms,)
        The coefficients; float32 if every X was.
    intercept_ : ndarray of shape (1,)
        The intercept.
    validation_curve_ : list of float or None
        Each epoch's R² on the hold-out, with `early_stopping`.
    terms_, n_iter_, t_, loss_curve_, n_features_in_, feature_names_in_
        As in `SigmoidNeuron`.

    Examples
    --------
    >>> from fastperc import LinearNeuron
    >>> miles, minutes = [[100], [500], [900], [2500]], [40, 90, 140, 340]
    >>> LinearNeuron(tol=None).fit(miles, minutes).predict([[1300]]).round()
    array([190.])
    """

    _has_flat_coef = True
    learning_rate: str

    _RULES: ClassVar = _NEURON_RULES

    def __init__(
        self,
        *,
        alpha: float = 1e-4,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.25,
        batch_size: int | None = 1,
        average: str | bool | int = "auto",
        half_life: float | None = None,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        n_iter_no_change: int = 5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        warm_start: bool = False,
        callback: Callable[[Any], Any] | None = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        categorical_features: Any = "auto",
        missing: str = "raise",
        max_levels: int | None = 1_000_000,
    ) -> None:
        self._store_parameters(locals())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Run one epoch over some rows, going on from the current weights and rates.

        Parameters
        ----------
        X : {array-like, sparse matrix, dicts} of shape (n_samples, n_features)
            The rows. A new level of a categorical column gets a new term.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights for the mean loss. A row with weight 0 is left out.

        Returns
        -------
        self : LinearNeuron
            The updated estimator.
        """
        return super().partial_fit(X, y, None, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Return ``X @ coef_ + intercept_``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
            One number per row.
        """
        return self._output(X, SCORES)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of y's variance that the predictions explain.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each counts.

        Returns
        -------
        r_squared : float
            At most 1. Predicting the mean gives 0.
        """
        return RegressorMixin.score(*self._for_scoring(X, y, sample_weight=sample_weight))

    def _rule(self, n_outputs: int, is_sparse: bool) -> Rule:
        return _neuron_rule(self, LINEAR)

    def _twin(self, coef: np.ndarray, intercept: np.ndarray) -> Any:
        rate = "invscaling" if self.learning_rate == "auto" else self.learning_rate
        twin = export.same_options(SGDRegressor, self, learning_rate=rate, average=False)
        return export.fill(twin, self, coef[0], intercept, n_iter_=self.n_iter_)
