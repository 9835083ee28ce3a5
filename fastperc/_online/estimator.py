"""What the per-sample estimators share: `fit`, `partial_fit` and the stream between calls."""

import copy
import warnings
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._data.frames import in_memory, require_aligned
from .._data.matrix import Matrix
from .._data.targets import require_some_weight, stream_classes
from .._estimator import parameters as rules
from .._estimator.classifiers import LinearClassifier
from .._estimator.compat import with_callbacks
from .._estimator.linear import LinearModel
from .._estimator.monitor import Monitor
from .._reading.features import feature_attributes, read_numbers
from .._reading.rows import PerRow
from .._runtime.dispatch import kernels
from .._runtime.memory import require_memory
from .._runtime.parallel import Workers
from .epochs import DivergedError, Walk, divergence
from .fitting import run_epochs
from .full_batch import FullBatch
from .hold_out import HoldOut
from .learner import Learner
from .stream import Setup, Stream
from .targets import Targets, class_targets, number_targets, row_encoder
from .training import Stopping, Training

MODEL_COPIES = 6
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

WEIGHTS = "coef_", "intercept_"


class _FromStream:
    """Weights that are computed when they are read, unless the estimator holds its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if (stream := estimator._stream) is None:
            raise AttributeError(
                f"{type(estimator).__name__!r} object has no attribute {self.name!r}"
            )
        if self.name not in (shown := stream.shown):
            is_coef = self.name == "coef_"
            value = estimator._shaped(stream.model()[0]) if is_coef else stream.model(slice(0))[1]
            shown.setdefault(self.name, (value, value.copy()))
        return shown[self.name][0]


class OnlineModel(LinearModel):
    """A linear model trained by a per-sample rule.

    `coef_` and `intercept_` are computed from its stream when they are read, so that a call costs
    its rows and not the model's width. If the user has changed them by the next call, the stream
    goes on from them.
    """

    _RULES: ClassVar[Mapping[str, rules.Rule]]
    _get_parameters: ClassVar[itemgetter]  # of the names in _RULES
    _stream: Stream | None = None
    coef_: Any = _FromStream()
    intercept_: Any = _FromStream()
    alpha: float
    average: Any
    class_weight: Any
    early_stopping: bool
    eta0: float
    fit_intercept: bool
    max_iter: int
    n_iter_: int
    n_iter_no_change: int
    random_state: Any
    shuffle: bool
    t_: float
    tol: float | None
    validation_fraction: float
    warm_start: bool

    def _rule(self, n_outputs: int, sparse: bool) -> kernels.Rule:
        raise NotImplementedError

    def _shaped(self, coef: np.ndarray) -> np.ndarray:
        return coef if isinstance(self, LinearClassifier) else coef[0]

    def _given_weights(self) -> dict[str, Any]:
        """Return those that `fit` published, or that the user has assigned or edited."""
        fitted, edits = vars(self), self._stream.edits() if self._stream else {}
        return edits | {name: fitted[name] for name in WEIGHTS if name in fitted}

    def _quick_model(self, fitted: dict[str, Any], X: Any) -> tuple[Any, Any]:
        stream = fitted.get("_stream")
        if "coef_" in fitted or "intercept_" in fitted or stream is None or stream.shown:
            return fitted.get("coef_"), fitted.get("intercept_")
        if type(X) is not np.ndarray or stream.setup is None or stream.setup.is_sparse:
            return None, None
        coef, intercept = kernels.dense_model(stream.learner)
        if stream.coef_type == "float64":
            return coef, intercept
        return coef.astype(stream.coef_type), intercept.astype(stream.coef_type)

    def _stored_model(
        self, columns: np.ndarray | None, n_features: int
    ) -> tuple[np.ndarray, np.ndarray]:
        if (stream := self._stream) is None or "coef_" in vars(self) or "coef_" in stream.shown:
            return super()._stored_model(columns, n_features)
        coef, intercept = stream.model(slice(None) if columns is None else columns)
        intercept = np.broadcast_to(self._given_weights().get("intercept_", intercept), len(coef))
        return coef, intercept.astype(coef.dtype)

    def _resume(self, shape: tuple[int, int], rule: kernels.Rule) -> Learner:
        """Return the stream's learner, or a new one at the weights that the user has given."""
        given, stream = self._given_weights(), self._stream
        if stream is None:
            return Learner.from_user(given.get("coef_"), given.get("intercept_"), shape)
        if not given:
            return stream.learner
        coef, intercept = stream.model()
        known = {"coef_": self._shaped(coef), "intercept_": intercept}
        if all(np.array_equal(given[name], known[name]) for name in given):
            return stream.learner
        coef, intercept = (known | given).values()
        return stream.learner.moved_to(*Learner.checked(coef, intercept, shape), rule)

    def _read(self, matrix: Matrix, rows: PerRow, classes: Any) -> tuple[Targets, Walk]:
        """Check y and X's values, and leave out the rows that have no weight."""
        if isinstance(self, LinearClassifier):
            options = self.class_weight, getattr(self, "multi_class", None) == "ovr"
            targets = class_targets(rows, matrix.n_rows, classes, *options)
        else:
            targets = number_targets(rows, matrix.n_rows)
        require_memory(MODEL_COPIES, targets.n_outputs, matrix.n_features)
        workers, weights = Workers(self.n_jobs), targets.weights
        matrix = matrix.by_rows(workers)
        largest = matrix.largest_magnitude(workers)
        order = np.arange(matrix.n_rows) if weights is None else np.flatnonzero(weights)
        seed = self.random_state if self.shuffle else None
        if self.shuffle and not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return targets, Walk(matrix, targets.values, weights, largest, order, seed)

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run epochs until the stopping rule is met.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights for the mean loss. A row with weight 0 is left out.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._fit(X, y, sample_weight)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, *initial: Any) -> None:
        rules.check_parameters(self, self._RULES)
        X, y, sample_weight = in_memory(X, y, sample_weight)
        require_aligned(X, sample_weight=sample_weight)
        matrix, workers = read_numbers(X), Workers(self.n_jobs)
        targets, walk = self._read(matrix, PerRow(y, sample_weight), None)
        weights = targets.sample_weights
        require_some_weight(targets.weights)
        hold_out = None
        if self.early_stopping:
            options = bool(targets.fitted), self.validation_fraction, self.random_state
            hold_out = HoldOut(walk, weights, *options, workers)
        rule = self._rule(targets.n_outputs, matrix.is_sparse)
        start = self._start(matrix, targets, rule, *initial).equipped(rule, targets.own_weights)
        stopping = Stopping(self.tol, self.n_iter_no_change, self.max_iter)
        training = (Training if rule.batch_size else FullBatch)(
            rule, start, walk, stopping, workers
        )
        fixed = {**feature_attributes(X, matrix.n_features), **targets.fitted}
        with Monitor(self, X, y, weights, self.max_iter) as monitor:
            try:
                self._publish(run_epochs(self, training, hold_out, monitor, fixed))
            except DivergedError:
                raise divergence(rule, walk) from None

    def _warn_of_max_iter(self) -> None:
        warnings.warn(
            f"{type(self).__name__} reached max_iter={self.max_iter} before convergence. "
            "Raise max_iter or tol, or set tol=None to run exactly max_iter epochs.",
            ConvergenceWarning,
            stacklevel=6,
        )

    def _start(
        self,
        matrix: Matrix,
        targets: Targets,
        rule: kernels.Rule,
        coef_init: Any = None,
        intercept_init: Any = None,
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
                learner = copy.copy(self._resume(shape, rule))
                learner.l1_paid = None  # like scikit-learn, each fit opens a new account
                return learner
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        return Learner.from_user(coef_init, intercept_init, shape)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch over some rows, going on from the current weights and rates.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        classes : array-like of shape (n_classes,), default=None
            Every label in the stream. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, as in `fit`. A row with weight 0 is left out.

        Returns
        -------
        self : object
            The updated estimator.
        """
        fitted, stream = self.__dict__, self._stream
        setup = stream.setup if stream else None
        if not (stream and setup and setup.parameters == self._get_parameters(fitted)):
            self._fit_batch(X, y, classes, sample_weight, None)
        elif (
            sample_weight is not None
            or "coef_" in fitted
            or "intercept_" in fitted
            or "feature_names_in_" in fitted
            or (stream.shown and stream.edits())
            or not (tallies := stream.learn_row(setup, X, y, classes))
        ):
            self._fit_batch(X, y, classes, sample_weight, setup)
        else:
            fitted["loss_curve_"] = [tallies[0]]
            if "mistake_curve_" in fitted:
                fitted["mistake_curve_"] = [tallies[1]]
            fitted["t_"] += 1
        return self

    def _fit_batch(self, X: Any, y: Any, classes: Any, weights: Any, setup: Setup | None) -> None:
        if setup is None:
            rules.check_parameters(self, self._RULES)
            if self.early_stopping:
                raise ValueError("early_stopping should be False with partial_fit")
        X, y, weights = in_memory(X, y, weights)
        fitted, old, class_weight = vars(self), self._stream, getattr(self, "class_weight", None)
        require_aligned(X, sample_weight=weights)
        matrix = self._check_features(X) if "n_features_in_" in fitted else read_numbers(X)
        names = fitted.keys() & {"n_features_in_", "feature_names_in_"}
        features = {name: fitted[name] for name in sorted(names)}
        features = features or feature_attributes(X, matrix.n_features)
        if isinstance(self, LinearClassifier):
            classes = stream_classes(classes, fitted.get("classes_"), class_weight)
        targets, walk = self._read(matrix, PerRow(y, weights), classes)
        is_set_up = setup is not None and setup.is_sparse == matrix.is_sparse
        rule = (
            setup.rule if setup and is_set_up else self._rule(targets.n_outputs, matrix.is_sparse)
        )
        learner = self._resume((targets.n_outputs, matrix.n_features), rule)
        if not (old and is_set_up and learner is old.learner):
            learner = learner.equipped(rule, targets.own_weights).arranged(matrix.is_sparse)
            values = self._get_parameters(fitted)
            parameters = tuple(dict(each) if isinstance(each, Mapping) else each for each in values)
            setup = Setup(parameters, matrix.is_sparse, rule, row_encoder(targets, class_weight))
        # A sparsified model has no stream, but was fitted.
        before = old.coef_type if old else getattr("t_" in fitted and self.coef_, "dtype", "f")
        stream = Stream(learner, np.result_type(before, matrix.dtype).name, setup)
        is_in_use = old is not None and learner is old.learner
        loss, mistakes = stream.learn_batch(rule, walk, Workers(self.n_jobs), is_in_use)
        self._publish(
            {
                **features,
                **targets.fitted,
                "loss_curve_": [loss],
                **({} if rule.is_neuron else {"mistake_curve_": [mistakes]}),
                "validation_curve_": None,
                "n_iter_": 1,
                "t_": fitted.get("t_", 1.0) + matrix.n_rows,
                "_stream": stream,
            }
        )

    def sparsify(self) -> Any:
        """Store ``coef_`` as a CSR matrix, which saves memory when most of it is zero.

        A later `partial_fit` goes on from those weights alone, as if they had been assigned.

        Returns
        -------
        self : object
            This estimator.
        """
        super().sparsify()
        self.intercept_ = self.intercept_  # compute it while there is a stream
        self.__dict__.pop("_stream", None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if stream := state.pop("_stream", None):
            state = stream.edits() | state
            state.update(_learner=stream.learner.as_dict(), _coef_type=stream.coef_type)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        arrays, coef_type = (self.__dict__.pop(name, None) for name in ("_learner", "_coef_type"))
        if arrays:
            self._stream = Stream(Learner.from_dict(**arrays), coef_type)
