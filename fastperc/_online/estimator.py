"""`fit` for the per-sample estimators, and the encoding of their classes."""

import copy
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._data.matrix import as_matrix
from .._data.targets import (
    as_column,
    check_weights,
    class_weights,
    encode_labels,
    require_some_weight,
    require_two_classes,
    row_weights,
)
from .._estimator import parameters as rules
from .._estimator.linear import describe_features
from .._estimator.monitor import Monitor
from .._runtime.dispatch import kernels
from .._runtime.memory import require_memory
from .._runtime.parallel import Workers
from .epochs import DivergedError, Stopping, Training
from .full_batch import Descent
from .hold_out import HoldOut
from .learner import Learner
from .stream import MODEL_COPIES, StreamingModel, Targets

ONLINE_RULES = {
    **rules.SHARED_RULES,
    "alpha": rules.NON_NEGATIVE,
    "average": rules.integer_from(0) | rules.BOOLEAN,
    "callback": rules.Rule("a callable", callable) | rules.NONE,
    "early_stopping": rules.BOOLEAN,
    "eta0": rules.POSITIVE,
    "max_iter": rules.integer_from(1),
    "n_iter_no_change": rules.integer_from(1),
    "shuffle": rules.BOOLEAN,
    "tol": rules.NON_NEGATIVE | rules.NONE,
    "validation_fraction": rules.INSIDE_0_1,
}


class OnlineModel(StreamingModel):
    """A streaming model that can also run epochs until it stops improving."""

    callback: Callable[[Any], Any] | None
    max_iter: int
    n_iter_no_change: int
    tol: float | None
    validation_fraction: float
    warm_start: bool

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, coef_init: Any = None, intercept_init: Any = None
    ) -> None:
        rules.check_parameters(self, self._RULES)
        matrix = as_matrix(X)
        weights = check_weights(sample_weight, matrix.n_rows)
        require_some_weight(weights)
        targets = self._targets(y, matrix.n_rows, weights, False, None)
        require_some_weight(targets.weights)
        require_memory(MODEL_COPIES, targets.n_outputs, matrix.n_features)
        workers = Workers(self.n_jobs)
        walk = self._walk(matrix, targets, workers)
        hold_out = None
        if self.early_stopping:
            classify = "classes_" in targets.fitted
            hold_out = HoldOut(
                walk, weights, classify, self.validation_fraction, self.random_state, workers
            )
        rule = self._rule(targets.n_outputs, matrix.is_sparse)
        start = self._prepared(
            self._start(matrix, targets, coef_init, intercept_init), rule, targets
        )
        stopping = Stopping(self.tol, self.n_iter_no_change, self.max_iter)
        training = (Training if rule.batch_size else Descent)(rule, start, walk, stopping, workers)
        fixed = {
            **describe_features(X, matrix.n_features),
            **targets.fitted,
            "_coef_type": "float32" if matrix.is_single else "float64",
            "_settings": None,
        }
        with Monitor(self, X, y, weights, self.max_iter) as monitor:
            try:
                fitted = self._run_epochs(training, hold_out, monitor, fixed)
            except DivergedError:
                raise self._divergence(walk.largest) from None
            self._publish(fitted)

    def _start(
        self, matrix: kernels.Matrix, targets: Targets, coef_init: Any, intercept_init: Any
    ) -> Learner:
        shape = targets.n_outputs, matrix.n_features
        if self.warm_start and self.__sklearn_is_fitted__():
            old, new = getattr(self, "classes_", None), targets.fitted.get("classes_")
            if old is not None and not np.array_equal(old, np.asarray(new)):
                raise ValueError(f"warm_start needs the same classes as before: {old}, not {new}.")
            width = getattr(self, "n_features_in_", shape[1])
            if width != shape[1]:
                raise ValueError(f"warm_start needs {width} features, but X has {shape[1]}.")
            if coef_init is None and intercept_init is None:
                learner = copy.copy(self._resume(*shape))
                learner.l1_paid = None  # like scikit-learn, each fit opens a new account
                return learner
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        return Learner.from_user(coef_init, intercept_init, shape)

    def _run_epochs(
        self, training: Training, hold_out: HoldOut | None, monitor: Monitor, fixed: dict[str, Any]
    ) -> dict[str, Any]:
        """Train until every output has stopped, and return the fitted attributes."""
        losses: list[float] = []
        mistakes: list[int] = []
        scores: list[float] = []

        def fitted(learner: Learner | None = None) -> dict[str, Any]:
            coef, intercept = learner.model() if learner else training.model()
            return {
                **fixed,
                **self._curves(losses.copy(), mistakes.copy()),
                "validation_curve_": scores.copy() if hold_out else None,
                "coef_": self._shaped(coef.astype(fixed["_coef_type"], copy=False)),
                "intercept_": intercept.astype(fixed["_coef_type"]),
                "n_iter_": len(losses),
                "t_": 1.0 + len(losses) * training.walk.matrix.n_rows,
            }

        stopped = False
        while training.active and not stopped and len(losses) < self.max_iter:
            training.run_epoch()
            losses.append(float(training.losses.sum()))
            mistakes.append(training.mistakes)
            if hold_out:
                zero_is_positive = getattr(self, "zero_is_positive", False)
                score, own_scores = hold_out.score(
                    *training.model(), zero_is_positive, training.workers
                )
                scores.append(score)
                training.judge(-own_scores if training.independent else np.array([-score]))
            else:
                training.judge(training.losses, training.loss_unit())
            if monitor.is_watched:
                share = len(losses) / self.max_iter if training.active else 1
                stopped = monitor.step(share, f"epoch {len(losses)}, loss {losses[-1]:.6g}", fitted)
            if self.callback is not None:
                stopped |= bool(self.callback(self._snapshot(fitted())))
        if (len(losses) == 1 or losses[-1] > min(losses)) and training.has_run_away():
            raise DivergedError
        if self.tol is not None and training.active and not stopped:
            warnings.warn(
                f"{type(self).__name__} reached max_iter={self.max_iter} before convergence. "
                "Raise max_iter or tol, or set tol=None to run exactly max_iter epochs.",
                ConvergenceWarning,
                stacklevel=5,
            )
        learner = training.learner()
        return {**fitted(learner), "_learner": learner}

    def _snapshot(self, fitted: dict[str, Any]) -> "OnlineModel":
        snapshot = type(self).__new__(type(self))
        snapshot.__dict__.update(self.get_params(deep=False), **fitted)
        return snapshot


class ClassTargets:
    """The classifiers' side of `StreamingModel`."""

    class_weight: Mapping | str | None
    classes_: np.ndarray

    def _is_one_vs_rest(self) -> bool:
        return False

    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None, stream: bool, classes: Any
    ) -> Targets:
        present, labels = encode_labels(as_column(y, n_rows))
        classes = self._stream_classes(classes) if stream else present
        require_two_classes(classes)
        if stream:
            indices = {name: index for index, name in enumerate(classes.tolist())}
            if unknown := [name for name in present.tolist() if name not in indices]:
                raise ValueError(f"y has labels {unknown} that are not in classes, {classes}.")
            labels = np.array([indices[name] for name in present.tolist()])[labels]
        n_outputs = 1 if len(classes) == 2 else len(classes)
        own_weights: np.ndarray | float = 1.0
        if self.class_weight is not None:
            shares = None if weights is None else weights / (weights.max() or 1)
            per_class = class_weights(self.class_weight, classes, np.bincount(labels, shares))
            if n_outputs > 1 and self._is_one_vs_rest():
                own_weights = per_class
            else:
                weights = row_weights(per_class, labels, weights)
        return Targets(labels.astype(float), weights, n_outputs, own_weights, {"classes_": classes})

    def _stream_classes(self, classes: Any) -> np.ndarray:
        if isinstance(self.class_weight, str):
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, which never sees all "
                "the labels. Pass a dict, for example from sklearn.utils.compute_class_weight."
            )
        known = getattr(self, "classes_", None)
        if classes is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return np.asarray(known)
        listed = np.asarray(list(classes) if isinstance(classes, set | frozenset) else classes)
        if listed.ndim != 1 or not listed.size:
            raise ValueError(f"classes must list the labels; got {classes!r}.")
        listed = encode_labels(listed)[0]
        if known is not None and listed.tolist() != np.asarray(known).tolist():
            raise ValueError(f"classes={listed} is not the same as on the last call: {known}.")
        return listed if known is None else np.asarray(known)

    def _row_targets(self, targets: Targets) -> Callable:
        classes = targets.fitted["classes_"]
        weights = None
        if self.class_weight is not None and not np.ndim(targets.own_weights):
            weights = class_weights(self.class_weight, classes, None)
        table = {
            name: (np.array([index], float), None if weights is None else weights[[index]])
            for index, name in enumerate(classes.tolist())
            if weights is None or weights[index]
        }
        return partial(_look_up_label, table, classes.tolist())


def _look_up_label(table: dict, known: list, y: Any, classes: Any) -> tuple | None:
    if type(classes) is np.ndarray:
        classes = classes.tolist()
    if classes is not None and (type(classes) is not list or classes != known):
        return None
    if type(y) is np.ndarray:
        y = y.tolist()
    if type(y) is not list or len(y) != 1 or not isinstance(y[0], int | str | float | np.generic):
        return None
    return table.get(y[0])
