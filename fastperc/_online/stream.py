"""Estimators that keep a learner between calls, and `partial_fit` on it."""

from collections.abc import Callable, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._data.matrix import as_matrix, by_rows, largest_magnitude
from .._data.targets import check_weights
from .._estimator.linear import LinearModel, describe_features
from .._estimator.parameters import Rule, check_parameters
from .._runtime.dispatch import kernels
from .._runtime.memory import require_memory
from .._runtime.parallel import Workers
from .epochs import LARGEST_VALUE, DivergedError, Walk, run_epoch
from .learner import Clock, Learner, Unit

MODEL_COPIES = 6


class Targets(NamedTuple):
    """What a rule learns from."""

    values: np.ndarray  # float64: class indices, or numbers
    weights: np.ndarray | None
    n_outputs: int = 1
    own_weights: np.ndarray | float = 1.0  # of each output's positive class
    fitted: Mapping[str, Any] = {}


class _Settings(NamedTuple):
    """What the last `partial_fit` worked out, which holds while its inputs do."""

    parameters: tuple
    sparse: bool
    rule: kernels.Rule
    row_targets: Callable[[Any, Any], tuple[np.ndarray, np.ndarray | None] | None]


class StreamingModel(LinearModel):
    """A linear model trained by a per-sample rule.

    The learner is the truth. `coef_` and `intercept_` are computed from it when they are read,
    so that a call costs its rows and not the model's width. If the user has changed them by the
    next call, the learner restarts from them.
    """

    _RULES: ClassVar[Mapping[str, Rule]]
    _get_parameters: ClassVar[itemgetter]  # of the names in _RULES
    _learner: Learner
    _coef_type: str
    average: Any
    early_stopping: bool
    fit_intercept: bool
    n_iter_: int
    t_: float
    random_state: Any
    shuffle: bool

    def _rule(self, n_outputs: int, sparse: bool) -> kernels.Rule:
        raise NotImplementedError

    def _targets(
        self, y: Any, n_rows: int, weights: np.ndarray | None, stream: bool, classes: Any
    ) -> Targets:
        raise NotImplementedError

    def _row_targets(self, targets: Targets) -> Callable:
        """Return a quick encoder of one clean row's (y, classes), which gives None otherwise."""
        raise NotImplementedError

    def _curves(self, losses: list[float], mistakes: list[int]) -> dict[str, Any]:
        return {"loss_curve_": losses}

    def _divergence(self, largest: float) -> ValueError:
        raise NotImplementedError

    def _shaped(self, coef: np.ndarray) -> np.ndarray:
        return coef

    @cached_property
    def coef_(self) -> np.ndarray:
        return self._shaped(self._fitted_learner("coef_").model()[0].astype(self._coef_type))

    @cached_property
    def intercept_(self) -> np.ndarray:
        return self._fitted_learner("intercept_").model(slice(0))[1].astype(self._coef_type)

    def _fitted_learner(self, name: str) -> Learner:
        if "_learner" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._learner

    def _model(self, columns: np.ndarray | None, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        if "coef_" in vars(self):
            return super()._model(columns, n_features)
        coef, intercept = self._learner.model(slice(None) if columns is None else columns)
        intercept = np.broadcast_to(vars(self).get("intercept_", intercept), len(coef))
        return coef.astype(self._coef_type, copy=False), intercept.astype(self._coef_type)

    def _walk(self, matrix: kernels.Matrix, targets: Targets, workers: Workers) -> Walk:
        """Check X's values, and leave out the rows that have no weight."""
        matrix = by_rows(matrix, workers)
        largest = largest_magnitude(matrix, workers)
        weights = targets.weights
        order = np.arange(matrix.n_rows) if weights is None else np.flatnonzero(weights)
        seed = self.random_state if self.shuffle else None
        if self.shuffle and not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return Walk(matrix, targets.values, weights, largest, order, seed)

    def _is_learner_current(self) -> bool:
        """Say whether there is a learner, and the user has left its weights as they were."""
        fitted = vars(self)
        if "_learner" not in fitted:
            return False
        coef, intercept = self._learner.model(slice(None if "coef_" in fitted else 0))
        return all(
            np.array_equal(fitted[name], value.astype(self._coef_type))
            for name, value in (("coef_", self._shaped(coef)), ("intercept_", intercept))
            if name in fitted
        )

    def _resume(self, n_outputs: int, n_features: int) -> Learner:
        """Return the learner, or a new one at the weights that the user has assigned."""
        if self._is_learner_current():
            return self._learner
        steps = self._learner.clock[Clock.STEPS] if "_learner" in vars(self) else 0
        coef, intercept = getattr(self, "coef_", None), getattr(self, "intercept_", None)
        return Learner.from_user(coef, intercept, (n_outputs, n_features), steps)

    def _prepared(self, learner: Learner, rule: kernels.Rule, targets: Targets) -> Learner:
        learner = learner.equipped(rule)
        learner.unit(Unit.OWN_WEIGHT)[:] = targets.own_weights
        return learner

    def _partial_fit(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> None:
        fitted = self.__dict__
        settings = fitted.get("_settings")
        if settings is not None and settings.parameters != self._get_parameters(fitted):
            settings = None
        if settings is None or sample_weight is not None or not self._fit_row(X, y, classes):
            self._fit_batch(X, y, classes, sample_weight, settings)

    def _fit_row(self, X: Any, y: Any, classes: Any) -> bool:
        """Train on one clean, dense row. Return False, having done nothing, for anything else."""
        fitted = self.__dict__
        _, sparse, rule, row_targets = fitted["_settings"]
        if (
            sparse
            or rule.batch_size != 1
            or type(X) is not np.ndarray
            or X.shape != (1, fitted["n_features_in_"])
            or "coef_" in fitted
            or "intercept_" in fitted
            or "feature_names_in_" in fitted
            or (matrix := kernels.dense_matrix(X)) is None
            or (targets := row_targets(y, classes)) is None
            or not (largest := kernels.largest_magnitude(matrix, 0, 1)) < LARGEST_VALUE
        ):
            return False
        values, weights = targets
        tallies = kernels.train(rule, self._learner, matrix, values, weights, largest, None, 0, 1)
        if tallies is None:
            return False
        weight = weights.item() if weights is not None and rule.is_neuron else 1.0
        fitted.update(self._curves([tallies[0] / weight], [tallies[1]]))
        fitted["t_"] += 1
        if not matrix.is_single:
            fitted["_coef_type"] = "float64"
        return True

    def _fit_batch(
        self, X: Any, y: Any, classes: Any, sample_weight: Any, settings: _Settings | None
    ) -> None:
        if settings is None:
            check_parameters(self, self._RULES)
            if self.early_stopping:
                raise ValueError("early_stopping should be False with partial_fit")
        fitted = vars(self)
        if "n_features_in_" in fitted:
            matrix = self._check_features(X)
            features = {name: fitted[name] for name in _FEATURE_NAMES if name in fitted}
        else:
            matrix = as_matrix(X)
            features = describe_features(X, matrix.n_features)
        weights = check_weights(sample_weight, matrix.n_rows)
        targets = self._targets(y, matrix.n_rows, weights, True, classes)
        workers = Workers(self.n_jobs)
        walk = self._walk(matrix, targets, workers)
        require_memory(MODEL_COPIES, targets.n_outputs, matrix.n_features)
        learner = self._resume(targets.n_outputs, matrix.n_features)
        saved = []
        if settings and settings.sparse == matrix.is_sparse and learner is self._learner:
            saved = learner.save(_columns_at_risk(walk, learner, settings.rule))
        else:
            rule = self._rule(targets.n_outputs, matrix.is_sparse)
            learner = self._prepared(learner, rule, targets).arranged(matrix.is_sparse)
            parameters = tuple(
                dict(value) if isinstance(value, Mapping) else value
                for value in self._get_parameters(fitted)
            )
            settings = _Settings(parameters, matrix.is_sparse, rule, self._row_targets(targets))
        try:
            losses, mistakes = run_epoch(settings.rule, [learner], walk, workers).sum(axis=1)
        except DivergedError:
            for array, at, values in saved:
                array[at] = values
            raise self._divergence(walk.largest) from None
        single = matrix.is_single and fitted.get("_coef_type") != "float64"
        self._publish(
            {
                **features,
                **targets.fitted,
                **self._curves([walk.mean_loss(settings.rule, float(losses))], [int(mistakes)]),
                "validation_curve_": None,
                "n_iter_": 1,
                "t_": fitted.get("t_", 1.0) + matrix.n_rows,
                "_learner": learner,
                "_settings": settings,
                "_coef_type": "float32" if single else "float64",
            }
        )

    def sparsify(self) -> Any:
        """Store ``coef_`` as a CSR matrix, which saves memory when most of it is zero.

        A later `partial_fit` goes on from those weights alone, and starts a new average.

        Returns
        -------
        self : object
            This estimator.
        """
        super().sparsify()
        self.intercept_ = self.intercept_  # compute it while there is a learner
        for name in "_learner", "_settings":
            self.__dict__.pop(name, None)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_settings", None)
        if "_learner" in state:
            state["_learner"] = state["_learner"].as_dict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_learner" in state:
            self._learner = Learner(**state["_learner"])


_FEATURE_NAMES = "n_features_in_", "feature_names_in_"


def _columns_at_risk(walk: Walk, learner: Learner, rule: kernels.Rule) -> Any:
    """Return an index of the coefficients that the walk may change."""
    matrix = walk.matrix
    if not matrix.is_sparse or 8 * matrix.n_entries > matrix.n_features:
        return slice(None)
    if rule.l2 and rule.rate:
        # The scale falls by no more than this, and folding it rewrites every coefficient.
        rate = rule.rate_at(learner.clock[Clock.STEPS] + 1)
        left = 1 - rate * rule.l2 * max(walk.total_weight(), len(walk.order))
        if abs(learner.clock[Clock.SCALE]) * left < kernels.smallest_scale(
            learner.sums is not None
        ):
            return slice(None)
    return matrix.arrays[1][: matrix.n_entries]
