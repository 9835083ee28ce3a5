"""What every estimator shares: checking features, predicting, publishing and pickling."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.columns import FEW_ROWS
from .._data.devices import DeviceMatrix, is_foreign, is_on_device, send_like, to_host
from .._data.frames import (
    header,
    in_memory,
    is_on_dask,
    is_pandas_frame,
    plain_numbers,
    require_aligned,
)
from .._data.matrix import Matrix, SparseMatrix
from .._data.tables import about_typical, count_terms, encode
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from . import migrations
from .compat import CallbackSupportMixin
from .device_predict import apply_on_device
from .predict import (
    LOG_PROBABILITY,
    PROBABILITY,
    SCORES,
    WINNER,
    WINNER_FROM_ZERO,
    apply_model,
    predict_block,
)

# Not every fit or batch sets these, so those of the last must go. A subclass's attributes stay.
OPTIONAL_ATTRIBUTES = (
    "_arguments",
    "_encoding",
    "_multilabel",
    "_quadratics",
    "coef_",
    "feature_names_in_",
    "intercept_",
)


def _has_names(X: Any, names: np.ndarray) -> bool:
    """Say whether X is a pandas frame of these columns, in a tenth of scikit-learn's time."""
    return is_pandas_frame(X) and X.columns.tolist() == names.tolist()


class LinearModel(CallbackSupportMixin, BaseEstimator):
    """An estimator whose predictions are a function of X @ coef_.T + intercept_."""

    _is_eager = False  # it predicts into NumPy arrays, wherever X is
    coef_: Any
    intercept_: Any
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

    def _check_features(self, X: Any, narrow: bool = False) -> Matrix:
        """View X, after checking that its columns are those of the fit."""
        self._check_names(X)
        matrix = encode(X, encoding := vars(self).get("_encoding"), narrow)
        if not encoding:  # which checks that itself
            self._check_width(matrix.n_features)
        return matrix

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
        width = count_terms(encoding) if (encoding := vars(self).get("_encoding")) else None
        return self._model(
            None, width or vars(self).get("n_features_in_") or np.shape(self.coef_)[-1]
        )

    def _model(self, columns: np.ndarray | None, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients, of some columns or of all, as a 2-D array; and the intercept.

        They are those to predict by, in which an unseen level is zero.
        """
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
        coef, encoding = (
            coef.toarray() if sparse.issparse(coef) else coef,
            vars(self).get("_encoding"),
        )
        return about_typical(encoding, coef, intercept) if encoding else (coef, intercept)

    def _quick_model(self, fitted: dict[str, Any], X: Any) -> tuple[Any, Any]:
        """Return coef_ and intercept_, if they are at hand."""
        return fitted.get("coef_"), fitted.get("intercept_")

    def _holding(self, fitted: dict[str, Any]) -> Self:
        """Return an estimator with these attributes, which no later fit of this one changes."""
        held = object.__new__(type(self))
        held.__dict__ = fitted
        return held

    def _output(self, X: Any, link: int, fitted: dict[str, Any] | None = None) -> Any:
        """Predict from one reading of the attributes, since another thread may replace them."""
        fitted = fitted or self.__dict__
        if "_encoding" not in fitted:
            rows = X
            if (names := fitted.get("feature_names_in_")) is not None:
                rows = plain_numbers(X) if _has_names(X, names) and len(X) <= FEW_ROWS else None
            coef, intercept = self._quick_model(fitted, rows)
            if (out := kernels.predict_small(rows, coef, intercept, link)) is not None:
                return out
        return self._holding(fitted)._checked_output(X, link)

    def _checked_output(self, X: Any, link: int) -> Any:
        check_is_fitted(self)
        if is_on_dask(X):
            lazy = self._output_lazily(X, link)
            # Dask's optimiser for arrays loses the partitions of a frame from `from_delayed`.
            return lazy.compute(optimize_graph=False) if self._is_eager else lazy
        if is_foreign(X) and "_encoding" not in vars(self):
            return self._output_beside(X, link)
        matrix = self._check_features(X, narrow=True)
        n_features, columns = matrix.n_features, matrix.few_columns() if matrix.n_entries else None
        if columns is not None and isinstance(matrix, SparseMatrix):
            # a few sparse rows should not cost a copy of a wide model
            matrix = matrix.by_entries()
        return apply_model(matrix, *self._model(columns, n_features), link, Workers(self.n_jobs))

    def _output_beside(self, X: Any, link: int) -> Any:
        """Predict for another library's array. Winners that are numbers are named on its device."""
        if not is_on_device(X):
            out = self._output(np.asarray(X), link)
            if self._is_eager or not get_config()["array_api_dispatch"]:
                return out
            out = send_like(X, out)
        else:
            self._check_names(X)
            matrix = DeviceMatrix(X)
            self._check_width(matrix.n_features)
            out = apply_on_device(matrix, *self._model(None, matrix.n_features), link)
        if self._is_eager:
            return to_host(out)
        if link in (WINNER, WINNER_FROM_ZERO):
            classes = np.asarray(vars(self)["classes_"])
            return send_like(X, classes)[out] if classes.dtype.kind in "biuf" else to_host(out)
        return out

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
            X, partial(encode, encoding=vars(self).get("_encoding")), predict, coef.shape[1]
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
        if not (encoding := vars(self).get("_encoding")):
            return self._twin(coef, intercept)
        from .table_export import table_transformer  # which needs pandas

        transformer, terms = table_transformer(encoding, hasattr(self, "feature_names_in_"))
        plain = self._holding(vars(self) | {"n_features_in_": len(terms)})
        plain.__dict__.pop("feature_names_in_", None)
        return make_pipeline(transformer, plain._twin(coef[:, terms], intercept))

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
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return migrations.stamp(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.migrate(type(self), state))


class LinearClassifier(ClassifierMixin, LinearModel):
    """A linear model that predicts the class with the highest score."""

    classes_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the scores, ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one score per row, which favours ``classes_[1]`` when positive.
        """
        return self._output(X, SCORES)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Elements of ``classes_``.
        """
        winners = self._output(X, self._winner_link(), fitted := self.__dict__)
        if type(winners) is not np.ndarray:
            return winners
        classes = fitted.get("classes_")  # a subclass may have it as a property
        return np.asarray(self.classes_ if classes is None else classes).take(winners)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows whose class is predicted rightly.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each counts.

        Returns
        -------
        accuracy : float
            From 0 to 1.
        """
        return ClassifierMixin.score(*self._for_scoring(X, y, sample_weight=sample_weight))

    def _winner_link(self) -> int:
        return WINNER


class ProbabilisticClassifier(LinearClassifier):
    """A linear classifier whose scores are log-odds."""

    def _probability_links(self) -> tuple[int, int]:
        return PROBABILITY, LOG_PROBABILITY

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``.
        """
        return self._output(X, self._probability_links()[0])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of each class's probability, finite however small that is.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``.
        """
        return self._output(X, self._probability_links()[1])
