"""Predictions that take an offset."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from .._data.frames import is_on_dask
from .._data.matrix import DenseMatrix
from .._data.targets import check_numbers
from .._estimator.linear import ProbabilisticClassifier
from .._estimator.predict import SCORES, WINNER, apply_model
from .._runtime.parallel import Workers


class OffsetClassifier(ProbabilisticClassifier):
    """A classifier whose log-odds may have a known part."""

    _offset: Any = None  # that of the rows which a scorer is about to ask for

    def _offset_output(self, X: Any, link: int, offset: Any) -> Any:
        model, rows, offset = self._for_scoring(X, self._offset if offset is None else offset)
        if (scores := model._output(rows, SCORES)).ndim > 1:
            raise ValueError(
                f"offset is for two classes only, but the model has {scores.shape[1]}."
            )
        matrix = DenseMatrix.of((scores + check_numbers(offset, len(scores), "offset"))[:, None])
        out = apply_model(matrix, np.ones((1, 1)), np.zeros(1), link, Workers(self.n_jobs))
        out = np.asarray(model.classes_).take(out) if link == WINNER else out
        if is_on_dask(X) and not self._is_eager:
            from dask.array import from_array

            return from_array(out, -1)
        return out

    def decision_function(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the scores, ``X @ coef_.T + intercept_ + offset``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to the scores of two classes.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one score per row, which favours ``classes_[1]`` when positive.
        """
        if offset is None and self._offset is None:
            return self._output(X, SCORES)
        return self._offset_output(X, SCORES, offset)

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return each row's class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to the scores of two classes.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Elements of ``classes_``.
        """
        if offset is None and self._offset is None:
            return super().predict(X)
        return self._offset_output(X, WINNER, offset)

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to the scores of two classes.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``.
        """
        if offset is None and self._offset is None:
            return self._output(X, self._probability_links()[0])
        return self._offset_output(X, self._probability_links()[0], offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the logarithm of each class's probability, finite however small that is.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to the scores of two classes.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``.
        """
        if offset is None and self._offset is None:
            return self._output(X, self._probability_links()[1])
        return self._offset_output(X, self._probability_links()[1], offset)

    def _scoring_with(self, X: Any, offset: Any, *per_row: Any) -> tuple[Any, ...]:
        """Return `_for_scoring`, with a model that adds the offset unasked."""
        model, X, offset, *others = self._for_scoring(X, offset, *per_row)
        return (
            model if offset is None else self._holding(vars(model) | {"_offset": offset}),
            X,
            *others,
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the share of rows whose class is predicted rightly.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y, sample_weight, offset : array-like of shape (n_samples,)
            Their labels; and, if given, how much each counts, and log-odds to add to its score.

        Returns
        -------
        accuracy : float
            From 0 to 1.
        """
        return ClassifierMixin.score(*self._scoring_with(X, offset, y, sample_weight))
