"""What every estimator shares: checking features, predicting, publishing and pickling."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.matrix import as_matrix, largest_magnitude, pass_cost
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers, split
from .compat import CallbackSupportMixin, with_readable_names

FORMAT_VERSION = 1
# Plain integers, since looking up an enum's member is a tenth of a one-row prediction.
SCORES, WINNER, WINNER_FROM_ZERO = map(
    int, (kernels.Link.IDENTITY, kernels.Link.WINNER, kernels.Link.WINNER_FROM_ZERO)
)
PROBABILITY, LOG_PROBABILITY = int(kernels.Link.PROBABILITY), int(kernels.Link.LOG_PROBABILITY)


def is_on_dask(X: Any) -> bool:
    """Say whether X is a Dask collection, without importing Dask."""
    return hasattr(type(X), "__dask_graph__")


def _header(X: Any) -> Any:
    """Return X, or something in memory with the same column names."""
    if not is_on_dask(X):
        return with_readable_names(X)
    return X.columns.to_frame().T if hasattr(X, "columns") else np.empty((1, 1))


def describe_features(X: Any, n_features: int) -> dict[str, Any]:
    """Return the fitted attributes that describe X's columns."""
    if type(X) is np.ndarray:
        return {"n_features_in_": n_features}
    scratch = BaseEstimator()
    validate_data(scratch, _header(X), skip_check_array=True)
    return {**vars(scratch), "n_features_in_": n_features}


def _predict_rows(
    coef: np.ndarray, intercept: np.ndarray, link: int, classes: np.ndarray | None, X: Any
) -> np.ndarray:
    out = apply_model(as_matrix(X), coef, intercept, link, Workers(1))
    return out if classes is None else classes.take(out)


def apply_model(
    matrix: kernels.Matrix, coef: np.ndarray, intercept: np.ndarray, link: int, workers: Workers
) -> np.ndarray:
    """Return the linked scores of every row, or say why they are not finite."""
    out = kernels.new_predictions(matrix, coef, link)
    coef = np.require(coef, np.float64, ["A", "F" if matrix.is_sparse else "C"])
    task = partial(kernels.predict, matrix, coef, intercept, link, out)
    if not all(workers.map(task, split(matrix.n_rows, pass_cost(matrix, len(coef)) / 2))):
        largest = largest_magnitude(matrix, workers)
        if np.isfinite(coef).all() and np.isfinite(intercept).all():
            raise ValueError(f"The scores overflow: X holds values as large as {largest:.3g}.")
        raise ValueError("coef_ or intercept_ contains NaN or infinity.")
    return out


class LinearModel(CallbackSupportMixin, BaseEstimator):
    """An estimator whose predictions are a function of X @ coef_.T + intercept_."""

    coef_: Any
    intercept_: Any
    n_features_in_: int
    n_jobs: int | None

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep each of the constructor's arguments, given its locals(), under its own name."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def _publish(self, fitted: dict[str, Any]) -> None:
        """Replace the fitted attributes in one step, which an interrupt cannot split."""
        kept = {name: value for name, value in vars(self).items() if not _is_fitted_name(name)}
        self.__dict__ = kept | fitted

    def _check_features(self, X: Any) -> kernels.Matrix:
        """View X, after checking that its columns are those of the fit."""
        self._check_names(X)
        matrix = as_matrix(X)
        self._check_width(matrix.n_features)
        return matrix

    def _check_names(self, X: Any) -> None:
        if type(X) is not np.ndarray or "feature_names_in_" in vars(self):
            validate_data(self, _header(X), reset=False, skip_check_array=True, ensure_2d=False)

    def _check_width(self, n_features: int) -> None:
        expected = vars(self).get("n_features_in_", n_features)
        if n_features != expected:
            raise ValueError(
                f"X has {n_features} features, but {type(self).__name__} is expecting "
                f"{expected} features as input."
            )

    def _fitted_weights(self) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        return self._model(None, vars(self).get("n_features_in_") or np.shape(self.coef_)[-1])

    def _model(self, columns: np.ndarray | None, n_features: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients, of some columns or of all, as a 2-D array; and the intercept."""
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

    def _output(self, X: Any, link: int) -> Any:
        fitted = self.__dict__
        if "feature_names_in_" not in fitted:
            out = kernels.predict_small(X, fitted.get("coef_"), fitted.get("intercept_"), link)
            if out is not None:
                return out
        check_is_fitted(self)
        if is_on_dask(X):
            return self._output_lazily(X, link)
        matrix = self._check_features(X)
        n_features, columns = matrix.n_features, None
        if matrix.is_sparse and 0 < 8 * matrix.n_entries < n_features:
            # A few sparse rows should cost their entries, not a copy of a wide model.
            values, columns, offsets = matrix.arrays
            count = matrix.n_entries
            columns, places = columns[:count], np.arange(count, dtype=offsets.dtype)
            matrix = kernels.sparse_matrix(values, places, offsets, matrix.n_rows, count)
        return apply_model(matrix, *self._model(columns, n_features), link, Workers(self.n_jobs))

    def _output_lazily(self, X: Any, link: int) -> Any:
        from .._sums.cluster import predict_lazily

        self._check_names(X)
        coef, intercept = self._fitted_weights()
        if X.ndim == 2:
            self._check_width(X.shape[1])
        classes = np.array(vars(self)["classes_"]) if link in (WINNER, WINNER_FROM_ZERO) else None
        predict = partial(_predict_rows, coef.copy("K"), intercept, link, classes)
        return predict_lazily(X, predict, coef.shape[1])

    def _twin(self, coef: np.ndarray, intercept: np.ndarray) -> Any:
        raise NotImplementedError

    def to_sklearn(self) -> Any:
        """Return a fitted scikit-learn estimator that predicts the same, and needs no fastperc.

        Returns
        -------
        estimator : scikit-learn estimator
            A `LogisticRegression`, a `OneVsRestClassifier` of them, a `Perceptron` or an
            `SGDRegressor`. It shares no memory with this one.

        Examples
        --------
        >>> from fastperc import SigmoidNeuron
        >>> twin = SigmoidNeuron().fit([[0], [1]], ["no", "yes"]).to_sklearn()
        >>> type(twin).__module__.split(".")[0], twin.predict([[1]]).tolist()
        ('sklearn', ['yes'])
        """
        return self._twin(*self._fitted_weights())

    def sparsify(self) -> Self:
        """Store ``coef_`` as a CSR matrix, which saves memory when most of it is zero.

        Returns
        -------
        self : object
            This estimator.
        """
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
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
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, but this release of "
                f"fastperc reads formats up to {FORMAT_VERSION}. Upgrade fastperc."
            )
        super().__setstate__(state)


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("__")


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
        winners = self._output(X, self._winner_link())
        return np.asarray(self.classes_).take(winners) if type(winners) is np.ndarray else winners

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
