"""What the classifiers share: classes and probabilities from the scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray  # looking it up in np would show in a one-row prediction
from sklearn.base import BaseEstimator, ClassifierMixin

from .._data.tables import terms_by_column
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from . import parameters as rules
from .linear import LinearModel
from .predict import LOG_PROBABILITY, OVR_LINKS, PROBABILITY, SCORES, WINNER, link_scores

_OUR_METHODS: set[Callable | None] = set()  # a user may replace one at any time, so each call looks


class LinearClassifier(LinearModel, ClassifierMixin, BaseEstimator):
    """A linear model that predicts the class with the highest score."""

    classes_: np.ndarray

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("fastperc."):
            _OUR_METHODS.update(
                getattr(cls, name, None) for name in ("decision_function", "predict_proba")
            )

    @property
    def _is_pair(self) -> bool:
        """Whether each of two classes has a column of scores."""
        return False

    def _has_own_scores(self) -> bool:
        """Say whether a user has replaced the method. Predictions must then go through theirs."""
        return (
            type(self).decision_function not in _OUR_METHODS or "decision_function" in self.__dict__
        )

    def _from_own_scores(self, X: Any, link: int, **offset: Any) -> np.ndarray:
        scores = np.asarray(self.decision_function(X, **offset))
        scores = scores[:, 1] if self._is_pair and scores.ndim == 2 else scores
        # An override may rule a class out with an infinite score, which the kernels would refuse.
        out = link_scores(scores.astype(float).clip(-1e300, 1e300), link, Workers(self.n_jobs))
        return out.astype(np.float32) if (scores.dtype, out.dtype) == ("f4", "f8") else out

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
        fitted = self.__dict__
        link, classes = self._winner_link(), fitted.get("classes_")
        # This is `_has_own_scores`, whose call would be a tenth of the time for one row.
        if type(self).decision_function not in _OUR_METHODS or "decision_function" in fitted:
            winners = self._from_own_scores(X, link)
        elif type(classes) is ndarray:
            out = kernels.predict_plain(fitted, X, link, classes)  # a call sooner than `_output`
            return self._output(X, link, fitted, classes) if out is None else out
        else:  # a subclass may have them as a property, and a user may assign a list
            winners = self._output(X, link, fitted)
        return np.asarray(self.classes_).take(winners) if type(winners) is np.ndarray else winners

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

    def __sklearn_tags__(self) -> Any:
        tags = ClassifierMixin.__sklearn_tags__(self)  # a namesake's would be about its own solvers
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing == "indicate"
        return tags

    def _winner_link(self) -> int:
        return WINNER


class ProbabilisticClassifier(LinearClassifier):
    """A linear classifier whose scores are log-odds."""

    def _probability_links(self) -> tuple[int, int]:
        return PROBABILITY, LOG_PROBABILITY

    def _has_own_probabilities(self) -> bool:
        return type(self).predict_proba not in _OUR_METHODS or "predict_proba" in self.__dict__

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
        if self._has_own_scores():
            return self._from_own_scores(X, self._probability_links()[0])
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
        if self._has_own_probabilities():
            return np.log(self.predict_proba(X))
        if self._has_own_scores():
            return self._from_own_scores(X, self._probability_links()[1])
        return self._output(X, self._probability_links()[1])

    def _is_plain(self, offset: Any) -> bool:
        """Say whether there is no offset to add."""
        return offset is None

    def to_sql(
        self,
        dialect: str,
        *,
        label: Any = None,
        columns: Sequence[str | None] | None = None,
        offset: str | float | None = None,
    ) -> str:
        """Return one SQL expression for a class's probability.

        Levels, unseen levels and missing values count as in `predict_proba`. A value that it
        would refuse gives NULL, or an error in the database.

        Parameters
        ----------
        dialect : str
            One of "bigquery", "databricks", "duckdb", "mysql", "postgres", "redshift",
            "snowflake", "spark", "sqlite", "trino" and "tsql". MariaDB takes "mysql".
        label : object, default=None
            The class. Of two, it is the second by default.
        columns : list of str of length n_features, default=None
            Their names in the database, in order. By default, those of the fit, or x0, x1 and so
            on. None stands for a column that is not there, whose coefficients must all be zero.
        offset : str or float, default=None
            A column of offsets, or one for all rows. A model that was fitted with some needs it.

        Returns
        -------
        expression : str
            To follow ``SELECT``.

        Examples
        --------
        >>> import sqlite3
        >>> from fastperc import LogisticRegression
        >>> model = LogisticRegression().fit([[0], [1]], ["no", "yes"])
        >>> query = f"SELECT {model.to_sql('sqlite')} FROM (SELECT 3 AS x0)"
        >>> database = sqlite3.connect(":memory:")
        >>> round(database.execute(query).fetchone()[0], 3)
        0.752
        >>> database.close()
        """
        from .sql import Writer  # sqlglot takes a tenth of a second to load

        model = self._holding(self.__dict__)
        (coef, intercept), encoding = model._fitted_weights(), model._columns()
        names = list(terms_by_column(encoding) if columns is None else columns)
        if len(names) != len(encoding) or isinstance(columns, str | Mapping | set):
            raise ValueError(f"columns must be a list of {len(encoding)} names. Got {columns!r}.")
        if not model._is_plain(offset) and len(coef) > 1:
            raise ValueError(f"offset is for two classes only, but the model has {len(coef)}.")
        if not isinstance(offset, str | None):
            rules.check_value("to_sql", "offset", offset, rules.FINITE)
            intercept, offset = intercept + offset, None
        if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
            raise ValueError("coef_ or intercept_ contains NaN or infinity.")
        own, sign = model._output_of(label, len(coef))
        link, table = model._probability_links()[0], np.column_stack([coef, intercept])
        is_shared = link == OVR_LINKS[0] and len(coef) > 1
        if link == PROBABILITY and len(coef) > 1:
            table = table[own] - np.delete(table, own, axis=0)
        elif not is_shared:
            table = table[[own]]
        writer = Writer(dialect, names, encoding, offset)
        return writer.probability(table, sign, own if is_shared else None)
