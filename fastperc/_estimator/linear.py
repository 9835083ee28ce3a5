"""What every estimator shares: checking features, predicting, publishing and pickling."""

from contextlib import suppress
from functools import partial
from typing import Any, Self, cast

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.columns import FEW_ROWS
from .._data.devices import (
    DeviceMatrix,
    current,
    detached,
    is_foreign,
    is_on_device,
    send_like,
    stays_on_device,
    to_host,
)
from .._data.frames import (
    header,
    in_memory,
    is_on_dask,
    is_pandas_frame,
    plain_numbers,
    require_aligned,
)
from .._data.lone_rows import lone_row, lone_terms, plain_row, values_and_terms
from .._data.matrix import Matrix
from .._data.parts import TableMatrix
from .._data.records import as_dicts, read_dicts
from .._data.survey import TableOptions
from .._data.tables import (
    Encoding,
    about_typical,
    count_terms,
    encode,
    plain_encoding,
    terms_by_column,
)
from .._data.vocabulary import Vocabulary
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from . import migrations
from .clients import Coefficients
from .compat import CallbackSupportMixin
from .contributions import column_shares, frame_like
from .device_predict import apply_on_device
from .importances import column_importances
from .predict import (
    WINNER,
    WINNER_FROM_ZERO,
    apply_model,
    predict_block,
)
from .streams import Intercepts, Stream, current_encoding, given_weights, scoring_stream

CSR_TYPES = sparse.csr_array, sparse.csr_matrix
# Not every fit or batch sets these, so those of the last must go. A subclass's attributes stay.
OPTIONAL_ATTRIBUTES = (
    "_arguments",
    "_encoding",
    "_multilabel",
    "_quadratics",
    "_stream",
    "coef_",
    "feature_names_in_",
    "intercept_",
)


def _has_names(X: Any, names: np.ndarray) -> bool:
    """Say whether X is a pandas frame of these columns, in a tenth of scikit-learn's time."""
    return is_pandas_frame(X) and X.columns.tolist() == names.tolist()


def _few_values(fitted: dict[str, Any], X: Any, stream: Stream | None) -> tuple[Any, Any]:
    """Return a few rows as an array of numbers, and their terms unless those are all the model's.

    The terms are the slots of a `stream` that is given. The rows are None if they need more care.
    """
    names, vocabulary = fitted.get("feature_names_in_"), stream and stream.vocabulary
    if encoding := vocabulary.columns if vocabulary else current_encoding(fitted):
        row, is_dict = lone_row(X, [column["name"] for column in encoding])
        found = row and lone_terms(row, encoding, is_dict)
        return values_and_terms(found, encoding) if found else (None, None)
    if names is not None:
        if _has_names(X, names):
            return plain_numbers(X) if len(X) <= FEW_ROWS else None, None
        row = lone_row(X, names.tolist())[0] if type(X) in (dict, list) else None
        return row and plain_row(row, names.tolist()), None
    if type(X) in CSR_TYPES and X.shape == (1, fitted.get("n_features_in_")):
        with suppress(ValueError):  # the checks will say what is wrong
            view = kernels.sparse_matrix(X.data, X.indices, X.indptr, *X.shape)
            if count := view.n_entries:
                return X.data[None, :count], X.indices[:count].astype(np.int32)
    return X, None


def _own_weights(
    fitted: dict[str, Any], terms: np.ndarray | None, is_flat: bool
) -> tuple[Any, Any]:
    """Return the coefficients of some terms or of all, and the intercepts, if they are at hand."""
    coef, intercept = fitted.get("coef_"), fitted.get("intercept_")
    if stream := fitted.get("_stream"):
        coef = stream.show("coef_", is_flat) if coef is None else coef
        intercept = stream.show("intercept_", False) if intercept is None else intercept
    if terms is None:
        return coef, intercept
    encoding = current_encoding(fitted)
    width = count_terms(encoding) if encoding else fitted["n_features_in_"]
    if type(coef) is np.ndarray and coef.shape[-1:] == (width,):
        return coef[..., terms], intercept
    return None, intercept


class LinearModel(CallbackSupportMixin, BaseEstimator):
    """An estimator whose predictions are a function of X @ coef_.T + intercept_."""

    _is_eager = False  # it predicts into NumPy arrays, wherever X is
    _has_flat_coef = False  # coef_ has one axis
    _stream: Stream | None = None
    categorical_features: Any
    coef_: Any = Coefficients()
    intercept_: Any = Intercepts()
    missing: str
    n_features_in_: int
    n_jobs: int | None

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep each of the constructor's arguments, given its locals(), under its own name."""
        self.__dict__.update(arguments)
        del self.__dict__["self"]

    def _publish(self, fitted: dict[str, Any]) -> None:
        """Replace the fitted attributes in one step, which an interrupt cannot split."""
        kept = vars(self).copy()
        for name in OPTIONAL_ATTRIBUTES:
            kept.pop(name, None)
        self.__dict__ = kept | fitted

    def _table_options(self) -> TableOptions:
        return TableOptions(self.categorical_features, self.missing)

    def _check_features(
        self, X: Any, narrow: bool = False, vocabulary: Vocabulary | None = None
    ) -> Matrix:
        """View X, after checking that its columns are those of the fit.

        Its terms are in the slots of a `vocabulary` that is given.
        """
        encoding = vocabulary.columns if vocabulary else current_encoding(vars(self))
        n_slots, names = (
            vocabulary.n_slots if vocabulary else 0,
            vars(self).get("feature_names_in_"),
        )
        if (encoding or names is not None) and (rows := as_dicts(X)):
            columns = encoding or self._columns()
            records = read_dicts(rows, [column["name"] for column in columns])
            matrix = encode(records, columns, True, n_slots)
            return matrix if encoding else cast(TableMatrix, matrix).numbers
        self._check_names(X)
        matrix = encode(X, encoding, narrow, n_slots)
        if not encoding:  # which checks that itself
            self._check_width(matrix.n_features)
        return matrix

    def _columns(self) -> Encoding:
        """Return the encoding, even of a model of plain numbers."""
        fitted = vars(self)
        if encoding := current_encoding(fitted):
            return encoding
        width = fitted.get("n_features_in_") or np.shape(self.coef_)[-1]
        return plain_encoding(fitted.get("feature_names_in_", range(width)))

    @property
    def terms_(self) -> np.ndarray:
        """The names of the columns of ``coef_``, such as ``income`` and ``job[fixed]``."""
        check_is_fitted(self)
        if not (current_encoding(fitted := vars(self)) or "feature_names_in_" in fitted):
            width = fitted.get("n_features_in_") or np.shape(self.coef_)[-1]
            return np.array([f"x{place}" for place in range(width)], object)  # of maybe millions
        terms = terms_by_column(self._columns()).values()
        return np.array([name for names in terms for name in names], object)

    @property
    def feature_importances_(self) -> np.ndarray:
        """For a raw table, the spread of each column's share of the score in the training rows."""
        if not (encoding := current_encoding(vars(self))):
            raise AttributeError("Only a model of a raw table has feature_importances_. See coef_.")
        if "means" not in encoding[0]:
            raise AttributeError(
                "After partial_fit, only LogisticRegression has feature_importances_."
            )
        return column_importances(encoding, self._fitted_weights()[0])

    def _check_names(self, X: Any) -> None:
        names = vars(self).get("feature_names_in_")
        if names is not None and _has_names(X, names):
            return
        if names is not None or not (type(X) is np.ndarray or sparse.issparse(X)):
            validate_data(self, header(X), reset=False, skip_check_array=True, ensure_2d=False)

    def _check_width(self, n_features: int) -> None:
        expected = vars(self).get("n_features_in_", n_features)
        if n_features != expected:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{expected} features as input."
            )

    def _fitted_weights(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        width = count_terms(encoding) if (encoding := current_encoding(vars(self))) else None
        return self._model(
            None, width or vars(self).get("n_features_in_") or np.shape(self.coef_)[-1]
        )

    def _model(self, columns: np.ndarray | None, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients, of some columns or of all, as a 2-D array; and the intercept.

        They are those to predict by, in which an unseen level is zero.
        """
        model, encoding = self._stored_model(columns, n_features), current_encoding(vars(self))
        return about_typical(encoding, *model) if encoding else model

    def _stored_model(
        self, columns: np.ndarray | None, n_features: int
    ) -> tuple[np.ndarray, np.ndarray]:
        coef: Any = self.coef_ if sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)
        intercept = np.ravel(self.intercept_)
        if (
            coef.ndim != 2
            or coef.shape[1] != n_features
            or intercept.size not in (1, coef.shape[0])
        ):
            raise ValueError(
                f"coef_ has shape {coef.shape} and intercept_ has shape {intercept.shape}, "
                f"which do not suit {n_features} features."
            )
        if columns is not None:
            coef = coef[:, columns]
        intercept = np.broadcast_to(intercept, coef.shape[0]).astype(np.float64)
        return coef.toarray() if sparse.issparse(coef) else coef, intercept

    def _holding(self, fitted: dict[str, Any]) -> Self:
        """Return an estimator with these attributes, which no later fit of this one changes."""
        held = object.__new__(type(self))
        held.__dict__ = fitted
        return held

    def _output(
        self, X: Any, link: int, fitted: dict[str, Any] | None = None, classes: Any = None
    ) -> Any:
        """Predict from one reading of the attributes, since another thread may replace them.

        Winners in an ndarray are returned as elements of `classes`, if those are given.
        """
        fitted = fitted or self.__dict__
        if (out := kernels.predict_plain(fitted, X, link, classes)) is not None:
            return out
        stream = scoring_stream(fitted)
        if stream and (stream.shown or "intercept_" in fitted):
            stream = None
        rows, terms = _few_values(fitted, X, stream)
        if type(rows) is np.ndarray:
            coef, intercept = (
                stream.model(terms) if stream else _own_weights(fitted, terms, self._has_flat_coef)
            )
            if (out := kernels.predict_small(rows, coef, intercept, link, classes)) is not None:
                return out
        out = self._holding(fitted)._checked_output(X, link)
        return out if classes is None or type(out) is not np.ndarray else classes.take(out)

    def _checked_output(self, X: Any, link: int) -> Any:
        check_is_fitted(self)
        if is_on_dask(X):
            lazy = self._output_lazily(X, link)
            # Dask's optimiser for arrays loses the partitions of a frame from `from_delayed`.
            return lazy.compute(optimize_graph=False) if self._is_eager else lazy
        if is_foreign(X):
            return self._output_beside(detached(X), link)
        # A few sparse rows should not cost a copy of a wide model.
        if stream := scoring_stream(vars(self)):
            slots, matrix = self._check_features(X, True, stream.vocabulary).by_entries()
            coef, intercept = stream.model(slots)
            given = given_weights(vars(self)).get("intercept_", intercept)
            model = coef[:, : matrix.n_features], np.broadcast_to(given, len(coef)).astype(float)
            model = stream.about_typical(slots, *model)
        else:
            whole = self._check_features(X, narrow=True)
            columns, matrix = (
                (None, whole) if isinstance(whole, TableMatrix) else whole.by_entries()
            )
            model = self._model(columns, whole.n_features)
        return apply_model(matrix, *model, link, Workers(self.n_jobs))

    def _output_beside(self, X: Any, link: int) -> Any:
        """Predict for another library's array. Winners that are numbers are named on its device."""
        if current_encoding(vars(self)) or not stays_on_device(X):
            out = self._output(to_host(X), link)
            if self._is_eager or not (is_on_device(X) or get_config()["array_api_dispatch"]):
                return out
            out = send_like(X, out)
        else:
            self._check_names(X)
            matrix = DeviceMatrix(X)
            self._check_width(matrix.n_features)
            with current(X):
                out = apply_on_device(matrix, *self._model(None, matrix.n_features), link)
        if self._is_eager:
            return to_host(out)
        if link not in (WINNER, WINNER_FROM_ZERO):
            return out
        if (classes := np.asarray(vars(self)["classes_"])).dtype.kind not in "biuf":
            return to_host(out)
        with current(X):
            return send_like(X, classes)[out]

    def _output_lazily(self, X: Any, link: int) -> Any:
        from .._data.dask_blocks import predict_lazily

        self._check_names(X)
        coef, intercept = self._fitted_weights()
        if X.ndim == 2:
            self._check_width(X.shape[1])
        is_named = link in (WINNER, WINNER_FROM_ZERO) and not self._is_eager
        classes = np.array(vars(self)["classes_"]) if is_named else None
        predict = partial(predict_block, coef.copy("K"), intercept, link, classes)
        return predict_lazily(
            X, partial(encode, encoding=current_encoding(vars(self))), predict, coef.shape[1]
        )

    def _for_scoring(self, X: Any, y: Any, **per_row: Any) -> tuple[Any, ...]:
        """Return a model, X and the other inputs, such that a metric sees only NumPy arrays."""
        require_aligned(X, **per_row)
        if is_on_dask(X):
            from .._data.dask_blocks import gathered, hold

            blocks, *held = hold(X, y, *per_row.values())
            X, others = blocks.collection(), list(map(gathered, held))
        else:
            others = list(in_memory(X, y, *per_row.values())[1:])
        model = self
        if is_on_dask(X) or is_foreign(X):
            model = self._holding(vars(self) | {"_is_eager": True})
        return model, X, *map(to_host, others)

    def _twin(self, coef: np.ndarray, intercept: np.ndarray) -> Any:
        raise NotImplementedError

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator that predicts the same, and needs no fastperc.

        Returns
        -------
        estimator : scikit-learn estimator
            A `LogisticRegression`, a `OneVsRestClassifier` of them, a `Perceptron` or an
            `SGDRegressor`. It shares no memory with this one. A model with categorical columns or
            filled-in numbers gives a `Pipeline` that ends in one, and needs pandas.

        Examples
        --------
        >>> from fastperc import SigmoidNeuron
        >>> twin = SigmoidNeuron().fit([[0], [1]], ["no", "yes"]).to_sklearn()
        >>> type(twin).__module__.split(".")[0], twin.predict([[1]]).tolist()
        ('sklearn', ['yes'])
        """
        return self._exported(*self._fitted_weights())

    def _exported(self, coef: np.ndarray, intercept: np.ndarray) -> Any:
        if not (encoding := current_encoding(vars(self))):
            return self._twin(coef, intercept)
        from .table_export import table_transformer  # which needs pandas

        transformer, terms = table_transformer(encoding, hasattr(self, "feature_names_in_"))
        plain = self._holding(vars(self) | {"n_features_in_": len(terms)})
        plain.__dict__.pop("feature_names_in_", None)
        coef = np.pad(coef, [(0, 0), (0, 1)])  # the term of an unseen level is -1, and adds nothing
        return make_pipeline(transformer, plain._twin(coef[:, terms], intercept))

    def _output_of(self, label: Any, n_outputs: int) -> tuple[int, int]:
        """Return the output that scores a class, and its sign."""
        classes = np.asarray(getattr(self, "classes_", ())).tolist()
        if label is None and n_outputs == 1:
            return 0, 1
        if label not in classes:
            raise ValueError(f"label must be one of the classes, {classes}. Got {label!r}.")
        return (classes.index(label), 1) if n_outputs > 1 else (0, 2 * classes.index(label) - 1)

    def contributions(self, X: Any, label: Any = None) -> Any:
        """Return each column's share of the score, for reason codes.

        A row's shares, ``intercept_`` and any offset add up to its score. To compare it with other
        rows, subtract their mean shares.

        Parameters
        ----------
        X : {array-like, sparse matrix, dicts} of shape (n_samples, n_features)
            The rows.
        label : object, default=None
            The class whose score is shared out. Of two, it is the second by default, and the
            first has the opposite score.

        Returns
        -------
        shares : data frame of shape (n_samples, n_features)
            Of X's library, and with its index. If X is no frame, it is of pandas.

        Examples
        --------
        >>> from fastperc import Perceptron
        >>> Perceptron(shuffle=False).fit([[1, 0], [0, 2]], [0, 1]).contributions([[3, 1]])
            x0   x1
        0 -3.0  2.0
        """
        check_is_fitted(self)
        model, (X,) = self._holding(self.__dict__), in_memory(X)
        matrix, columns = model._check_features(to_host(X)), model._columns()
        matrix.largest_magnitude(Workers(self.n_jobs))  # which refuses NaN
        coef = model._stored_model(None, matrix.n_features)[0]
        output, sign = model._output_of(label, len(coef))
        shares = column_shares(matrix, columns, sign * coef[output].astype(float))
        return frame_like(X, list(terms_by_column(columns)), shares)

    def sparsify(self) -> Self:
        """Store ``coef_`` as a CSR matrix, which saves memory when most of it is zero.

        Returns
        -------
        self : object
            This estimator.
        """
        check_is_fitted(self)
        is_array = get_config().get("sparse_interface") == "sparray"
        self.coef_ = (sparse.csr_array if is_array else sparse.csr_matrix)(
            self.coef_ if sparse.issparse(self.coef_) else np.atleast_2d(self.coef_)
        )
        return self

    def densify(self) -> Self:
        """Store ``coef_`` as an ndarray, as `fit` does.

        Returns
        -------
        self : object
            This estimator.
        """
        check_is_fitted(self)
        if sparse.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self) or "n_features_in_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing == "indicate"
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if stream := state.pop("_stream", None):
            encoding = stream.encoding()
            state = (
                stream.stored()
                | ({"_encoding": encoding} if encoding else {})
                | stream.edits()
                | state
            )
        return migrations.stamp(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.migrate(type(self), state))
