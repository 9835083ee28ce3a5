"""Predictions that take an offset and answer in the form of y, and scores that take trials."""

from types import MethodType
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin

from .._data.frames import in_memory, is_on_dask
from .._data.targets import (
    as_column,
    check_numbers,
    check_weights,
    for_both_classes,
    has_columns,
    one_hot,
    one_hot_classes,
    read_indicator,
    read_shares,
)
from .._estimator import parameters as rules
from .._estimator.classifiers import ProbabilisticClassifier
from .._estimator.predict import SCORES, WINNER, link_scores
from .._reading.rows import success_shares
from .._runtime.parallel import Workers
from .scoring import ACCURACY, takes_classes


def _given(offset: Any) -> dict[str, Any]:
    """Return it as an argument only if there is one, since an override may take none."""
    return {} if offset is None else {"offset": offset}


class OffsetClassifier(ProbabilisticClassifier):
    """A classifier whose log-odds may have a known part."""

    _arguments: tuple[str, ...] = ()  # those of "offset" and "trials" that it was fitted with
    _offset: Any = None  # that of the rows which a scorer is about to ask for
    _multilabel: str | None = None  # "dense" or "sparse", if it was fitted on such an indicator
    _one_hot: str | None = None  # the same, for one whose columns were read as classes

    def _is_plain(self, offset: Any) -> bool:
        """Say whether there is no offset to add, after refusing one that was forgotten."""
        if offset is not None or self._offset is not None:
            return False
        if "offset" in self._arguments:
            raise ValueError(
                "This model was fitted with an offset, so it needs one here too. Pass offset=0 to "
                "leave it out. In cross-validation, only the model's own score can be given it: "
                "turn on metadata routing, and use set_score_request(offset=True)."
            )
        return True

    def _offset_output(self, X: Any, link: int, offset: Any) -> Any:
        if self._has_own_scores() and link != SCORES:
            out = self._from_own_scores(X, link, **_given(offset))
            return np.asarray(self.classes_).take(out) if link == WINNER else out
        offset = self._offset if offset is None else offset
        model, rows, _, offset = self._for_scoring(X, None, offset=offset)
        if (scores := model._output(rows, SCORES)).ndim > 1:
            raise ValueError(
                f"offset is for two classes only, but the model has {scores.shape[1]}."
            )
        scores = scores + check_numbers(offset, len(scores), "offset")
        out = link_scores(scores, link, Workers(self.n_jobs))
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
            Log-odds to add to the scores of two classes. A model fitted with some needs them.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one score per row, which favours ``classes_[1]`` when positive.
            After a one-hot y, each of its columns has a score: with two, that class's log-odds.
        """
        if self._is_plain(offset):
            scores = self._output(X, SCORES)
        else:
            scores = self._offset_output(X, SCORES, offset)
        return for_both_classes(scores) if self._is_pair else scores

    @property
    def _is_pair(self) -> bool:
        """Whether y was two one-hot columns. A metric needs scores of the same shape."""
        return bool(self._one_hot) and len(self.classes_) == 2

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return each row's class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to the scores of two classes. A model fitted with some needs them.

        Returns
        -------
        labels : ndarray of shape (n_samples,) or (n_samples, n_labels)
            The predicted labels. If the training y was one-hot or multi-label, the result has the
            same columns, and is sparse if y was.
        """
        if self._is_plain(offset):
            labels = ProbabilisticClassifier.predict(self, X)
        else:
            labels = self._offset_output(X, WINNER, offset)
        if self._one_hot:
            return one_hot(labels, len(self.classes_), self._one_hot)
        is_sparse = self._multilabel == "sparse" and type(labels) is np.ndarray
        return sparse.csr_array(labels) if is_sparse else labels

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return each class's probability.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to the scores of two classes. A model fitted with some needs them.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``. Each label of a multi-label y has its own.
        """
        if self._is_plain(offset) and not self._has_own_scores():
            return self._output(X, self._probability_links()[0])
        return self._offset_output(X, self._probability_links()[0], offset)

    def predict_log_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return the logarithm of each class's probability, finite however small that is.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to the scores of two classes. A model fitted with some needs them.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            Columns are in the order of ``classes_``. Each label of a multi-label y has its own.
        """
        if self._is_plain(offset):
            return ProbabilisticClassifier.predict_log_proba(self, X)
        if self._has_own_probabilities():
            return np.log(self.predict_proba(X, **_given(offset)))
        return self._offset_output(X, self._probability_links()[1], offset)

    def _comparable(self, y: Any, scoring: Any) -> tuple[Self, Any]:
        """Return a model that answers in the form in which `scoring` is given y, and that y."""
        if has_columns(y) and (self._one_hot or self._multilabel):
            indicator, n_classes = read_indicator(y), len(self.classes_)
            if indicator.shape[1] != n_classes:
                raise ValueError(
                    f"y has {indicator.shape[1]} columns, but the model has {n_classes}."
                )
            labels = one_hot_classes(indicator) if self._one_hot else None
            if labels is None or not takes_classes(scoring, n_classes):
                return self, indicator.tocsr() if sparse.issparse(y) else indicator.toarray()
            y = labels
        return self._holding(vars(self) | {"_one_hot": None}) if self._one_hot else self, y

    def _shares_in(self, y: Any) -> np.ndarray | None:
        """Return y's probabilities, if it holds soft labels."""
        if self._multilabel or not has_columns(y):
            return None
        if soft := read_shares(y := in_memory(y)[0]):
            shares = soft[0]
        else:
            # Some rows of soft labels, such as a fold's, may happen to be one-hot.
            if self._one_hot or list(self.classes_) != list(range(len(self.classes_))):
                return None
            if one_hot_classes(indicator := read_indicator(y)) is None:
                return None
            shares = indicator.toarray().astype(float)
        if shares.shape[1] != (count := len(self.classes_)):
            raise ValueError(f"y has {shares.shape[1]} columns, but the model has {count}.")
        return shares

    def _class_counts(self, y: Any, trials: Any) -> np.ndarray | None:
        """Return each row's weight in each class, unless it has only one."""
        if trials is None:
            return self._shares_in(y)
        if len(self.classes_) > 2 or self._multilabel:
            raise ValueError(f"trials is for two classes only, not {len(self.classes_)}.")
        shares = success_shares(y, trials := check_numbers(trials, len(y), "trials"))
        return trials[:, None] * np.column_stack([1 - shares, shares])

    def _scoring_with(
        self, X: Any, y: Any, offset: Any, trials: Any, scoring: Any, /, **per_row: Any
    ) -> tuple:
        """Return a model that adds the offset unasked, X, the labels, and the other inputs.

        A row of trials or of probabilities is scored once for each class, weighted by its share.
        """
        model, X, y, offset, trials, *others = self._for_scoring(
            X, y, offset=offset, trials=trials, **per_row
        )
        per_row = dict(zip(per_row, others, strict=True))
        if (counts := self._class_counts(y, trials)) is not None:
            if (weights := check_weights(per_row["sample_weight"], len(counts))) is not None:
                counts = counts * weights[:, None]
            # Each row's scores are all that a metric needs of it.
            scores = model.decision_function(X, **_given(offset))
            scores = np.asarray(scores)[:, 1] if self._is_pair else np.asarray(scores)
            X = np.tile(scores.reshape(len(counts), -1), (counts.shape[1], 1))
            y, per_row["sample_weight"] = np.repeat(self.classes_, len(counts)), counts.T.ravel()
            weighed = {"coef_": np.eye(X.shape[1]), "intercept_": np.zeros(X.shape[1])}
            model = self._holding(
                self.get_params(deep=False) | weighed | {"classes_": self.classes_}
            )
            changes = {"decision_function": MethodType(OffsetClassifier.decision_function, model)}
            return self._holding(vars(model) | changes), X, y, per_row
        model, y = model._comparable(y, scoring)
        if "trials" in self._arguments and not np.isin(y, self.classes_).all():
            raise ValueError(
                "This model was fitted with trials, and y counts successes. Pass trials."
            )
        if offset is not None:
            model = self._holding(vars(model) | {"_offset": offset})
        return model, X, y, per_row

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, trials: Any = None
    ) -> float:
        """Return the share of rows, or of trials, whose class is predicted rightly.

        A row of soft labels is right by its probability of the predicted class.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y, sample_weight, offset, trials : array-like of shape (n_samples,)
            As in `fit`. All but y may be None.

        Returns
        -------
        accuracy : float
            From 0 to 1.
        """
        if trials is None and (shares := self._shares_in(y)) is not None:
            model, X, _, offset, weights = self._for_scoring(
                X, None, offset=offset, sample_weight=sample_weight
            )
            model = self._holding(vars(model) | {"_one_hot": None})
            labels = as_column(model.predict(X, **_given(offset)), len(shares))
            hits = shares[np.arange(len(shares)), np.searchsorted(self.classes_, labels)]
            return float(np.average(hits, weights=check_weights(weights, len(hits))))
        *inputs, weights = self._scoring_with(
            X, y, offset, trials, ACCURACY, sample_weight=sample_weight
        )
        return ClassifierMixin.score(*inputs, **weights)

    def to_sklearn(self, offset: float | None = None) -> Any:
        """Return a fitted scikit-learn estimator that predicts the same, and needs no fastperc.

        Parameters
        ----------
        offset : float, default=None
            One offset for all rows, which joins the intercept. A model that was fitted with an
            offset needs it, if only as 0, since the estimator takes none.

        Returns
        -------
        estimator : scikit-learn estimator
            A `LogisticRegression`, or a `OneVsRestClassifier` of them. It shares no memory with
            this one. A model with categorical columns or filled-in numbers gives a `Pipeline`
            that ends in one, and needs pandas. After a one-hot y it predicts the columns' numbers,
            since scikit-learn's has no such rows.

        Examples
        --------
        >>> from fastperc import LogisticRegression
        >>> model = LogisticRegression().fit([[0], [1]], ["no", "yes"], offset=[-0.1, 0.1])
        >>> model.to_sklearn(offset=0).predict([[1]]).tolist()
        ['yes']
        """
        coef, intercept = self._fitted_weights()
        if not self._is_plain(offset):
            rules.check_value("to_sklearn", "offset", offset, rules.FINITE)
            intercept = intercept + np.float64(offset)
        return self._exported(coef, intercept)
