"""The perceptron."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from ._estimator import export, namesakes
from ._estimator import parameters as rules
from ._estimator.classifiers import LinearClassifier
from ._estimator.compat import with_callbacks
from ._estimator.predict import WINNER, WINNER_FROM_ZERO
from ._online.estimator import ONLINE_RULES, OnlineModel
from ._online.rule import ARGMAX_PERCEPTRON, PERCEPTRON, Rule

__all__ = ["Perceptron"]

_SPARSE_INTERCEPT_DECAY = 0.01


class Perceptron(OnlineModel, LinearClassifier, namesakes.Perceptron, metaclass=namesakes.Namesake):
    """Rosenblatt's perceptron: on a mistake, move the weights toward the row's class.

    With ``y = ±1``, a row with ``y * score <= 0`` adds ``eta0 * y * weight * x`` to the
    coefficients. With ``shuffle=False``, the result is scikit-learn's.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"}, default=None
        The penalty, if any.
    alpha : float, default=1e-4
        The penalty's strength.
    l1_ratio : float, default=0.15
        The L1 share of an "elasticnet" penalty.
    fit_intercept : bool, default=True
        Whether to fit an intercept.
    max_iter : int, default=1000
        The most epochs that `fit` runs.
    tol : float or None, default=1e-3
        Stop after `n_iter_no_change` epochs in a row whose loss is above ``best - tol``. None
        runs `max_iter` epochs.
    shuffle : bool, default=True
        Whether to visit the rows in a new order in each epoch.
    verbose : int, default=0
        If positive, show a progress bar.
    eta0 : float, default=1.0
        The learning rate.
    n_jobs : int, default=None
        The number of threads, which never changes the model. See `LogisticRegression`.
    random_state : int, RandomState or None, default=0
        Seeds the shuffling and the hold-out.
    early_stopping : bool, default=False
        Stop by the accuracy on a stratified hold-out instead of by the loss.
    validation_fraction : float, default=0.1
        The share of the rows to hold out.
    n_iter_no_change : int, default=5
        See `tol`. One-vs-rest classes stop independently.
    class_weight : dict or "balanced", default=None
        A weight per class. In one-vs-rest training, it applies to the class's own unit only.
    warm_start : bool, default=False
        Whether `fit` goes on from the current weights.
    average : bool or int, default=False
        Predict with the mean of the weights after every step, which is far steadier on data
        that no line separates. An integer starts the mean at that step.
    multi_class : {"ovr", "argmax"}, default="ovr"
        With more than two classes, "ovr" trains each class against the rest. "argmax" moves the
        row's class toward it and the best rival away, unless the row's class wins outright.
    zero_is_positive : bool, default=False
        Use the textbook unit, for which a score of 0 means the positive class. By default it
        predicts the negative class, and is a mistake for both.
    intercept_decay : float, default=None
        Multiplies the intercept's steps. None is 0.01 for a sparse matrix, and else 1.
    callback : callable, default=None
        Called after each epoch of `fit` with a fitted copy of the estimator. A true result stops
        the fit.
    categorical_features, missing, max_levels
        How to read a raw table, as in `SigmoidNeuron`.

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
    n_iter_ : int
        The epochs run by the last call; the most of any class.
    t_ : float
        One more than the number of rows seen.
    loss_curve_ : list of float
        For each epoch of the last call, the mean of ``max(0, -y * score)`` plus the penalty,
        taken before each step and summed over one-vs-rest classes.
    mistake_curve_ : list of int
        Each epoch's mistakes, summed over the one-vs-rest classes that are still training.
    validation_curve_ : list of float or None
        Each epoch's accuracy on the hold-out, with `early_stopping`.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X had string names.

    Examples
    --------
    >>> from fastperc import Perceptron
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    >>> model = Perceptron(shuffle=False, tol=None, max_iter=10).fit(X, y)
    >>> model.predict(X), model.mistake_curve_[-1]
    (array([0, 0, 0, 1]), 0)
    """

    intercept_decay: float | None
    l1_ratio: float
    multi_class: str
    penalty: str | None
    zero_is_positive: bool

    _RULES: ClassVar = {
        **ONLINE_RULES,
        "penalty": rules.one_of("l2", "l1", "elasticnet") | rules.NONE,
        "l1_ratio": rules.FRACTION,
        "class_weight": rules.CLASS_WEIGHT,
        "multi_class": rules.one_of("ovr", "argmax"),
        "zero_is_positive": rules.BOOLEAN,
        "intercept_decay": rules.NON_NEGATIVE | rules.NONE,
    }

    loss = "perceptron"  # converters read it, as its namesake has it

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Mapping | str | None = None,
        warm_start: bool = False,
        average: bool | int = False,
        multi_class: str = "ovr",
        zero_is_positive: bool = False,
        intercept_decay: float | None = None,
        callback: Callable[[Any], Any] | None = None,
        categorical_features: Any = "auto",
        missing: str = "raise",
        max_levels: int | None = 1_000_000,
    ) -> None:
        self._store_parameters(locals())

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Run epochs until the stopping rule is met.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        coef_init : array-like shaped like ``coef_``, default=None
            The coefficients to start from.
        intercept_init : array-like shaped like ``intercept_``, default=None
            The intercepts to start from.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, which multiply the steps. A row with weight 0 is left out.

        Returns
        -------
        self : Perceptron
            The fitted estimator.
        """
        self._fit(X, y, sample_weight, coef_init, intercept_init)
        return self

    def _rule(self, n_outputs: int, is_sparse: bool) -> Rule:
        joint = n_outputs > 1 and self.multi_class != "ovr"
        alpha = self.alpha if self.penalty else 0
        l1_ratio = {"l1": 1, "elasticnet": self.l1_ratio}.get(str(self.penalty), 0)
        decay = self.intercept_decay
        if decay is None:
            decay = _SPARSE_INTERCEPT_DECAY if is_sparse else 1
        return Rule(
            ARGMAX_PERCEPTRON if joint else PERCEPTRON,
            rate=float(self.eta0),
            l2=float((1 - l1_ratio) * alpha),
            l1=float(l1_ratio * alpha),
            intercept_rate=float(decay) if self.fit_intercept else 0,
            average_from=float(self.average) or np.inf,
            zero_is_positive=bool(self.zero_is_positive),
        )

    def _twin(self, coef: np.ndarray, intercept: np.ndarray) -> Any:
        if self.zero_is_positive and len(coef) == 1:  # the least nudge that makes a zero positive
            intercept = np.nextafter(intercept.astype(coef.dtype), np.inf)
        twin = export.same_options(namesakes.Perceptron, self)
        return export.fill(twin, self, coef, intercept, n_iter_=self.n_iter_)

    def _winner_link(self) -> int:
        return WINNER_FROM_ZERO if self.zero_is_positive else WINNER
