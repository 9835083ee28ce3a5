"""What the per-sample estimators share: `fit`, `partial_fit` and the stream between calls."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._data.conversion import as_matrix
from .._data.frames import describe_features, in_memory, require_aligned
from .._data.lone_rows import lone_row, plain_row
from .._data.matrix import Matrix, SparseMatrix
from .._data.tables import EQUAL, Encoding
from .._data.targets import require_some_weight, stream_classes
from .._data.vocabulary import News, Vocabulary
from .._estimator import parameters as rules
from .._estimator.classifiers import LinearClassifier
from .._estimator.compat import with_callbacks
from .._estimator.importances import without_moments
from .._estimator.linear import CSR_TYPES, LinearModel
from .._estimator.monitor import Monitor
from .._estimator.streams import current_encoding
from .._reading.batches import listed, read_batch
from .._reading.features import feature_attributes, read_features, with_moments
from .._reading.rows import PerRow
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from .._sums.curvature import OutOfRangeError
from .._sums.response import CROSS_ENTROPY, Response
from .._sums.shard import Shard
from .._sums.source import InMemory
from .epochs import DivergedError, Walk, divergence
from .fitting import run_epochs
from .full_batch import FullBatch
from .hold_out import HoldOut
from .learner import Layout, Learner, Unit
from .resuming import learner_for_batch, learner_for_fit
from .rule import Rule
from .stream import RuleStream, learn_batch
from .targets import Targets, class_targets, label_tables, number_targets
from .training import Stopping, Training

ONLINE_RULES = {
    **rules.SHARED_RULES,
    "alpha": rules.NON_NEGATIVE,
    "average": rules.integer_from(0) | rules.BOOLEAN,
    "callback": rules.Rule("a callable", callable) | rules.NONE,
    "early_stopping": rules.BOOLEAN,
    "eta0": rules.POSITIVE,
    "max_iter": rules.integer_from(1),
    "max_levels": rules.MAX_LEVELS,
    "n_iter_no_change": rules.integer_from(1),
    "shuffle": rules.BOOLEAN,
    "tol": rules.NON_NEGATIVE | rules.NONE,
    "validation_fraction": rules.INSIDE_0_1,
}


def _choose_shares(encoding: Encoding, rule: Rule) -> None:
    """Let a neuron score an unseen level as the mean of the others.

    Its steps leave a column's levels with a common offset, which the intercept cancels. At a
    ridge's optimum that mean is zero. A perceptron stays as scikit-learn's on the one-hot matrix.
    """
    for column in encoding:
        if rule.is_neuron and column["levels"] is not None:
            column["shares"] = EQUAL


class OnlineModel(LinearModel):
    """A linear model trained by a per-sample rule.

    `coef_` and `intercept_` are computed from its stream when they are read, so that a call costs
    its rows and not the model's width. If the user has changed them by the next call, the stream
    goes on from them.
    """

    _RULES: ClassVar[Mapping[str, rules.Rule]]
    _stream: RuleStream | None = None
    alpha: float
    average: Any
    class_weight: Any
    early_stopping: bool
    eta0: float
    fit_intercept: bool
    max_iter: int
    max_levels: int | None
    n_iter_: int
    n_iter_no_change: int
    random_state: Any
    shuffle: bool
    t_: float
    tol: float | None
    validation_fraction: float
    warm_start: bool

    def __setattr__(self, name: str, value: Any) -> None:
        if self._stream and (name in self._RULES or name.endswith("_")):
            self._stream.shortcut = None  # which took the parameters and the weights as they were
        super().__setattr__(name, value)

    def _rule(self, n_outputs: int, is_sparse: bool) -> Rule:
        raise NotImplementedError

    def _seed(self) -> int | None:
        """Return that of this call's shuffles, if it has any."""
        if not self.shuffle:
            return None
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return check_random_state(self.random_state).randint(2**31)

    def _read(self, matrix: Matrix, rows: PerRow, classes: Any) -> tuple[Targets, Walk, Rule]:
        """Check y, and leave out the rows that have no weight."""
        if isinstance(self, LinearClassifier):
            options = self.class_weight, getattr(self, "multi_class", None) == "ovr"
            targets = class_targets(rows, matrix.n_rows, classes, *options)
        else:
            targets = number_targets(rows, matrix.n_rows)
        workers, weights, visited = Workers(self.n_jobs), targets.weights, None
        if weights is not None and not weights.all():
            visited = np.flatnonzero(weights)
            matrix.largest_magnitude(workers)  # no step would meet a NaN in the others
        walk = Walk(matrix.by_rows(workers), targets.values, weights, visited, self._seed())
        is_sparse = isinstance(matrix, SparseMatrix)
        return targets, walk, self._rule(targets.n_outputs, is_sparse)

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
        matrix, encoding = read_features(X, self._table_options(), narrow=False)
        fixed, workers = feature_attributes(X, matrix.n_features, encoding), Workers(self.n_jobs)
        targets, walk, rule = self._read(matrix, PerRow(y, sample_weight), None)
        weights, fixed = targets.sample_weights, {**fixed, **targets.fitted}
        require_some_weight(targets.weights)
        if encoding:
            _choose_shares(encoding, rule)
            response = Response(
                CROSS_ENTROPY, np.zeros(matrix.n_rows, np.int32), targets.weights, 1
            )
            with suppress(OutOfRangeError):  # the rule will say why, or else has no need of them
                fixed["_encoding"] = with_moments(
                    encoding, InMemory(Shard(matrix, response, workers))
                )
        hold_out = None
        if self.early_stopping:
            options = bool(targets.fitted), self.validation_fraction, self.random_state
            hold_out = HoldOut(walk, weights, *options, workers)
        layout = Layout.of(walk.matrix, targets.n_outputs, fixed["n_features_in_"])
        learner = learner_for_fit(self, rule, layout, fixed, *initial)
        learner.unit(Unit.OWN_WEIGHT)[:] = targets.own_weights
        stopping = Stopping(self.tol, self.n_iter_no_change, self.max_iter)
        training = (Training if rule.batch_size else FullBatch)(learner, walk, stopping, workers)
        with Monitor(self, X, y, weights, self.max_iter) as monitor:
            try:
                self._publish(run_epochs(self, training, hold_out, monitor, fixed))
            except DivergedError:
                raise divergence(rule, matrix) from None

    def _warn_of_max_iter(self) -> None:
        warnings.warn(
            f"{type(self).__name__} reached max_iter={self.max_iter} before convergence. "
            "Raise max_iter or tol, or set tol=None to run exactly max_iter epochs.",
            ConvergenceWarning,
            stacklevel=6,
        )

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch over some rows, going on from the current weights and rates.

        Parameters
        ----------
        X : {array-like, sparse matrix, dicts} of shape (n_samples, n_features)
            The rows. A new level of a categorical column gets a new term.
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
        if not (
            stream
            and sample_weight is None
            and (shortcut := stream.shortcut)
            and (
                shortcut.learn(stream, fitted, X, y, classes)
                or self._learn_row(stream, shortcut, X, listed(X, y), classes)
            )
        ):
            self._learn_batch(X, listed(X, y), classes, sample_weight)
        return self

    def _learn_row(
        self, stream: RuleStream, shortcut: kernels.Shortcut, X: Any, y: Any, classes: Any
    ) -> bool:
        """Say whether X was a dict or a frame of one row that the shortcut could take."""
        fitted, vocabulary = vars(self), stream.vocabulary
        if not (vocabulary or "feature_names_in_" in fitted):
            return False
        names = vocabulary.names if vocabulary else fitted["feature_names_in_"].tolist()
        row, is_dict = lone_row(X, names)
        if row is None:
            return False
        if vocabulary is None:
            if stream.is_single and not is_dict:  # the frame's type would be lost
                return False
            return shortcut.learn(
                stream, fitted, kernels.dense_matrix(plain_row(row, names)), y, classes
            )
        news = News(vocabulary.n_slots, self.max_levels)
        view = vocabulary.read_row(row, is_dict, news)
        if (
            view is None
            or news.n_slots > stream.learner.layout.n_terms
            or vocabulary.newly_full(news)
        ):
            return False
        if is_learnt := shortcut.learn(stream, fitted, view, y, classes):
            vocabulary.add(news)
        return is_learnt

    def _learn_batch(self, X: Any, y: Any, classes: Any, weights: Any) -> None:
        rules.check_parameters(self, self._RULES)
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        X, y, weights = in_memory(X, y, weights)
        require_aligned(X, sample_weight=weights)
        fitted, old, class_weight = vars(self), self._stream, getattr(self, "class_weight", None)
        vocabulary = old.vocabulary if old else None
        if "_encoding" in fitted:
            vocabulary = Vocabulary(without_moments(fitted["_encoding"]))
        rule = self._rule(1, False)
        batch = read_batch(
            self, X, vocabulary, backfills=rule.is_automatic and bool(rule.intercept_rate)
        )
        matrix = as_matrix(batch.X)
        if not batch.vocabulary:
            self._check_width(matrix.n_features)
        elif not vocabulary:
            _choose_shares(batch.vocabulary.columns, rule)
        features = batch.features or describe_features(X, matrix.n_features)
        if isinstance(self, LinearClassifier):
            classes = stream_classes(classes, fitted.get("classes_"), class_weight)
        targets, walk, rule = self._read(matrix, PerRow(y, weights), classes)
        layout = Layout.of(walk.matrix, targets.n_outputs, features["n_features_in_"])
        learner = learner_for_batch(self, rule, layout, batch.vocabulary)
        is_in_use = old is not None and learner is old.learner
        loss, mistakes = learn_batch(
            learner, walk, targets.own_weights, batch.first_numbers, is_in_use
        )
        batch.commit()
        # A sparsified model has no stream, but was fitted.
        was_single = old.is_single if old else "t_" not in fitted or self.coef_.dtype == np.float32
        stream = RuleStream(learner, was_single and matrix.dtype == np.float32, batch.vocabulary)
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
        stream.shortcut = kernels.Shortcut(
            vars(self), *label_tables(targets, class_weight), CSR_TYPES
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
        self.intercept_ = self.intercept_  # compute these while there is a stream
        if encoding := current_encoding(vars(self)):
            self._encoding = encoding
        self.__dict__.pop("_stream", None)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        learner, coef_type = (self.__dict__.pop(name, None) for name in ("_learner", "_coef_type"))
        if learner:
            encoding = None if "coef_" in state else self.__dict__.pop("_encoding", None)
            vocabulary = Vocabulary(encoding) if encoding else None
            self._stream = RuleStream(
                Learner.from_dict(learner), coef_type == "float32", vocabulary
            )
