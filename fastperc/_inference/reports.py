"""What a fitted logistic model tells a statistician."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.booleans import boolean_columns
from .._data.frames import in_memory, require_aligned, stored_precision
from .._data.parts import TableMatrix
from .._data.tables import level_spans
from .._data.targets import check_numbers
from .._estimator import parameters as rules
from .._estimator.streams import current_encoding
from .._fit.estimator import LogisticModel
from .._fit.problem import Model
from .._fit.reading import read, terms_of
from .._reading.rows import PerRow
from .._runtime.parallel import Workers
from .._sums.source import Sharded
from ..summary import MarginalEffects, Summary
from .effects import probability_intervals
from .inference import Inference, Request

WEIGHTS_AS = "auto", "counts", "sampling"


class ReportingModel(LogisticModel):
    """A logistic model with standard errors, and what follows from them."""

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        weights_as: str = "auto",
        robust: bool = False,
        confidence: float = 0.95,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
        feature_names: Any = None,
        tests: str = "wald",
    ) -> Summary:
        """Return the coefficients with standard errors, p-values and confidence intervals.

        These hold only for an unpenalised fit, ``C=np.inf``. Whatever is not valid is NaN, and
        the summary's notes say why.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows that the model was fitted on.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that it was fitted with.
        weights_as : {"auto", "counts", "sampling"}, default="auto"
            A count stands for that many observations. A sampling weight is the inverse of a row's
            chance of being observed; its scale does not matter, and the errors are robust.
            "auto" takes whole numbers as counts, and any others as sampling weights.
        robust : bool, default=False
            Use the sandwich estimator (HC0), which does not assume that the model is right.
        confidence : float, default=0.95
            The intervals' coverage.
        offset, trials : array-like of shape (n_samples,), default=None
            The values that the model was fitted with.
        groups : array-like of shape (n_samples,), default=None
            Each row's cluster. Rows of one may be correlated. The errors are then the sandwich of
            the groups' summed gradients, with the variance times G / (G - 1) for G groups.
            P-values and intervals use a t distribution, whose degrees of freedom depend on how many
            groups inform each coefficient.
        feature_names : list of str, default=None
            A name for each column of X, in place of its own.
        tests : {"wald", "likelihood_ratio"}, default="wald"
            "wald" tests each categorical column as a whole. "likelihood_ratio" tests every column,
            by refitting the model without it.

        Returns
        -------
        summary : fastperc.summary.Summary
            Arrays with the intercept first. It prints as a table.

        Examples
        --------
        >>> import numpy as np
        >>> from fastperc import LogisticRegression
        >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> model = LogisticRegression(C=np.inf).fit(X, y, counts)
        >>> summary = model.summary(X, y, counts)
        >>> summary.odds_ratio.round(3), summary.std_error.round(3)
        (array([0.333, 9.   ]), array([0.365, 0.516]))
        """
        rules.check_value("summary", "tests", tests, rules.one_of("wald", "likelihood_ratio"))
        rows = PerRow(y, sample_weight, offset, trials, groups)
        errors = weights_as, robust, confidence
        inference, model = self._inference(X, rows, *errors, feature_names, tests != "wald")
        return inference.summary(model)

    def marginal_effects(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        weights_as: str = "auto",
        robust: bool = False,
        confidence: float = 0.95,
        offset: Any = None,
        trials: Any = None,
        groups: Any = None,
        feature_names: Any = None,
    ) -> MarginalEffects:
        """Return each term's average effect on the probability, over the rows of the fit.

        The average is weighted by `sample_weight` and `trials`.

        Parameters
        ----------
        X, y, sample_weight, weights_as, robust, confidence, offset, trials, groups, feature_names
            As in `summary`.

        Returns
        -------
        effects : fastperc.summary.MarginalEffects
            A slope for each number; for a boolean, the change from False to True; and for each
            level, the change from its reference. Only an unpenalised fit has errors.

        Examples
        --------
        >>> import numpy as np
        >>> from fastperc import LogisticRegression
        >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> model = LogisticRegression(C=np.inf).fit(X, y, counts)
        >>> model.marginal_effects(X, y, counts).effect.round(3)
        array([0.412])
        """
        rows = PerRow(y, sample_weight, offset, trials, groups)
        errors = weights_as, robust, confidence
        inference, model = self._inference(X, rows, *errors, feature_names, False)
        return inference.marginal_effects(model)

    def predict_interval(self, X: Any, summary: Summary, offset: Any = None) -> np.ndarray:
        """Return a confidence interval for each predicted probability, made on the log-odds.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Any rows.
        summary : fastperc.summary.Summary
            A summary of this model. It sets the kind of errors and the coverage.
        offset : array-like of shape (n_samples,), default=None
            As in `predict_proba`.

        Returns
        -------
        ends : ndarray of shape (2, n_samples, n_classes)
            The lower limits, and then the upper. Both are NaN if a row's probability cannot be
            estimated, as when its level is new or predicts the class perfectly.

        Examples
        --------
        >>> import numpy as np
        >>> from fastperc import LogisticRegression
        >>> X, y, counts = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> model = LogisticRegression(C=np.inf).fit(X, y, counts)
        >>> model.predict_interval([[1]], model.summary(X, y, counts))[:, 0, 1].round(2)
        array([0.59, 0.86])
        """
        weights, (X, offset) = self._fitted_weights()[0], in_memory(X, offset)
        shape = len(self.classes_) - 1, weights.shape[1] + bool(self.fit_intercept)
        if not isinstance(summary, Summary) or np.atleast_2d(summary.coef).shape != shape:
            raise ValueError("summary must be what this model's own summary method returned.")
        if summary._factors is None:
            raise ValueError("This summary has no covariance. It needs a fit with C=np.inf.")
        require_aligned(X, offset=offset)
        (matrix := self._check_features(X, narrow=True)).largest_magnitude(Workers(self.n_jobs))
        if not self._is_plain(offset) and shape[0] > 1:
            raise ValueError(f"offset is for two classes only, but the model has {shape[0] + 1}.")
        offsets = check_numbers(0 if offset is None else offset, matrix.n_rows, "offset").copy()
        if isinstance(matrix, TableMatrix):
            marks = np.zeros(matrix.n_features)
            for span in (spans := level_spans(self._columns())):
                marks[span] = 1
            offsets[matrix.array() @ marks < len(spans)] = np.nan  # a level is unseen
        coef = np.pad(np.atleast_2d(summary.coef), [(0, 0), (int(not self.fit_intercept), 0)])
        return probability_intervals(matrix, offsets, coef, summary._factors, summary.confidence)

    def _inference(
        self,
        X: Any,
        rows: PerRow,
        weights_as: str,
        robust: bool,
        confidence: float,
        feature_names: Any,
        by_likelihood: bool,
    ) -> tuple[Inference, Model]:
        rules.check_value("summary", "weights_as", weights_as, rules.one_of(*WEIGHTS_AS))
        rules.check_value("summary", "robust", robust, rules.BOOLEAN)
        rules.check_value("summary", "confidence", confidence, rules.INSIDE_0_1)
        model = Model(*self._fitted_weights())
        if self._is_by_label(model.coef):
            raise ValueError(
                "A one-vs-rest or multi-label model has no joint likelihood to summarise. Fit it "
                "with multi_class='multinomial', or summarise one binary model per class."
            )
        self._check_names(X)
        self._is_plain(rows.offset)
        source, info = read(X, rows, self.n_jobs, current_encoding(vars(self)))
        if not isinstance(source, Sharded):
            raise ValueError("summary does not take X on a device. Copy it to NumPy.")
        self._check_width(info.attributes["n_features_in_"])
        found = info.classes
        if found.tolist() != np.asarray(self.classes_).tolist():
            raise ValueError(f"y has the classes {found}, but the model has {self.classes_}.")
        info = info._replace(attributes=info.attributes | vars(self))
        options = None if rows.sample_weight is None else weights_as, bool(robust), confidence
        terms = _renamed(terms_of(info.attributes), feature_names)
        request = Request(terms, self.class_weight, *options, stored_precision(X), by_likelihood)
        request = request._replace(booleans=boolean_columns(X))
        info = self._controlled(info)
        return Inference(source, info, self._settings(*self._penalty()), request), model


def _renamed(terms: Mapping[str, list[str]], names: Any) -> Mapping[str, list[str]]:
    if names is None:
        return terms
    is_list = not isinstance(names, str | Mapping | set)
    if not (is_list and len(terms) == len(names := list(map(str, names))) == len(set(names))):
        raise ValueError(f"feature_names must list {len(terms)} distinct names; got {names!r}.")
    return {
        new: [new + term[len(old) :] for term in terms[old]]
        for old, new in zip(terms, names, strict=True)
    }
