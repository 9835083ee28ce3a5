"""The results of `LogisticRegression.summary` and `marginal_effects`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, log_ndtr, stdtr, stdtrit

from ._runtime.display import html_table, printable, text_table

__all__ = ["Contrast", "JointTest", "MarginalEffects", "Summary"]

_FIGURES = "std_error", "z", "p_value", "ci_lower", "ci_upper"


class JointTest(NamedTuple):
    """A test of whether a column matters: whether all its terms are zero.

    It is Wald's, or the likelihood ratio if that was asked for or the summary's notes say so.

    Attributes
    ----------
    statistic : float
        It is chi-squared if they are, or with clustered errors Hotelling's T-squared.
    degrees_of_freedom : int
        The number of its terms, or of their combinations, that can be estimated.
    p_value : float
        The chance of so large a statistic. It is NaN if the summary's notes say so.

    Examples
    --------
    >>> JointTest(3.84, 1, 0.05).p_value
    0.05
    """

    statistic: float
    degrees_of_freedom: int
    p_value: float


class Contrast(NamedTuple):
    """Wald's test of some linear combinations of the coefficients.

    Attributes
    ----------
    estimate, std_error : float, or ndarray of shape (n_combinations,)
        Each one's value and its error.
    statistic, degrees_of_freedom, p_value
        As in `JointTest`, for all of them together. What the data cannot tell is NaN.

    Examples
    --------
    >>> Contrast(1.96, 1.0, 3.84, 1, 0.05).estimate
    1.96
    """

    estimate: Any
    std_error: Any
    statistic: float
    degrees_of_freedom: int
    p_value: float


def log10_of_tails(z: np.ndarray) -> np.ndarray:
    """Return that of the normal distribution's two-sided chance, which underflows from z = 38."""
    return (np.log(2) + log_ndtr(-abs(z))) / np.log(10)


class _Table:
    """Estimates and their errors, which print as a table and render in a notebook."""

    _COLUMNS: ClassVar[tuple[str, ...]]  # the first holds the estimates
    names: list[str]
    classes: np.ndarray
    std_error: np.ndarray
    confidence: float
    notes: list[str]
    degrees_of_freedom: np.ndarray | None
    _profile: np.ndarray | None = None  # the intervals' ends, and twice the gains in likelihood

    @property
    def _estimates(self) -> np.ndarray:
        return getattr(self, self._COLUMNS[0])

    @property
    def _spare(self) -> Any:
        return np.inf if self.degrees_of_freedom is None else self.degrees_of_freedom

    def _end(self, side: int) -> np.ndarray:
        if self._profile is not None:
            return self._profile[side]
        reach = stdtrit(self._spare, (1 + self.confidence) / 2) * self.std_error
        return self._estimates + (reach if side else -reach)

    @property
    def z(self) -> np.ndarray:
        """Each estimate over its standard error. With clustered errors, it is Student's t."""
        return self._estimates / self.std_error

    @property
    def p_value(self) -> np.ndarray:
        """The two-sided chance of so large an estimate, were the true value zero."""
        if self._profile is not None:
            return chdtrc(1, self._profile[2])
        return 2 * stdtr(self._spare, -abs(self.z))

    @property
    def log10_p_value(self) -> np.ndarray:
        """The logarithm of `p_value`, which still ranks those that are too small for a float."""
        if self._profile is not None:
            return log10_of_tails(np.sqrt(self._profile[2]))
        with np.errstate(divide="ignore"):
            return np.where(np.isinf(self._spare), log10_of_tails(self.z), np.log10(self.p_value))

    @property
    def ci_lower(self) -> np.ndarray:
        """The lower ends of the confidence intervals."""
        return self._end(0)

    @property
    def ci_upper(self) -> np.ndarray:
        """The upper ends of the confidence intervals."""
        return self._end(1)

    def _keys(self) -> tuple[list[str], list[tuple]]:
        if self.std_error.ndim == 1:
            return ["term"], [(name,) for name in self.names]
        others = self.classes.tolist()[-len(self.std_error) :]
        return ["class", "term"], [(label, name) for label in others for name in self.names]

    def _remarks(self) -> list[str]:
        return list(map(printable, self.notes))

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with one row per term. This needs pandas."""
        import pandas as pd

        titles, keys = self._keys()
        columns = {name: getattr(self, name).ravel() for name in self._COLUMNS}
        return pd.DataFrame(keys, columns=titles).assign(**columns).set_index(titles)

    def _cells(self) -> list[list[str]]:
        """Return a header and rows, without the columns in which nothing is valid."""
        titles, keys = self._keys()
        columns = {name: getattr(self, name).ravel() for name in self._COLUMNS}
        columns = {name: values for name, values in columns.items() if not np.isnan(values).all()}
        rows = [
            [printable(part) for part in key]
            + [_figure(values[index]) for values in columns.values()]
            for index, key in enumerate(keys)
        ]
        is_student = np.isfinite(self._spare).any()
        return [[*titles, *("t" if x == "z" and is_student else x for x in columns)], *rows]

    def __repr__(self) -> str:
        return text_table(self._cells(), range(self.std_error.ndim), self._remarks())

    def _repr_html_(self) -> str:
        return html_table(self._cells(), range(self.std_error.ndim), self._remarks())


@dataclass(frozen=True, repr=False, eq=False)
class Summary(_Table):
    """Coefficients and their uncertainty. It prints as a table, and renders in a notebook.

    The arrays have shape (n_terms,) for two classes. With more, they have shape
    (n_classes - 1, n_terms), and each row compares a class with the first. The intercept, if
    there is one, is the first term. A figure that is not valid is NaN.

    Attributes
    ----------
    names : list of str
        The terms.
    classes : ndarray of shape (n_classes,)
        The labels; the first is the baseline.
    coef, std_error : ndarray
        The change in log-odds per unit of each term, and its standard error.
    confidence : float
        The coverage of the intervals.
    n_observations : float
        The rows that have weight, or the total of their counts.
    log_likelihood, aic, bic : float
        The log-likelihood, and Akaike's and the Bayesian information criteria.
    class_counts : ndarray of shape (n_classes,)
        The weight of each class. Of two, the second's is the number of events.
    deviance, null_deviance : float
        Twice the difference in log-likelihood between a perfect model and this one, and the same
        for a model that has only the intercept and any offset.
    notes : list of str
        How the figures were found, and what is not valid and why.
    tests : dict of str to JointTest
        A test of each categorical column as a whole, or of every column if that was asked for.
    covariance : ndarray of shape (coef.size, coef.size)
        The coefficients' covariance matrix, which is computed on first use.
    degrees_of_freedom : ndarray or None
        With clustered errors, each term's effective number of groups, less one.

    Examples
    --------
    >>> import numpy as np
    >>> from fastperc import LogisticRegression
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1]
    >>> LogisticRegression(C=np.inf).fit(X, y).summary(X, y).to_frame().round(2).iloc[:, :4]
               coef  std_error     z  p_value
    term
    intercept -0.69       1.22 -0.57     0.57
    x0         1.39       1.73  0.80     0.42
    """

    names: list[str]
    classes: np.ndarray
    coef: np.ndarray
    std_error: np.ndarray
    confidence: float
    n_observations: float
    log_likelihood: float
    aic: float
    bic: float
    notes: list[str]
    tests: dict[str, JointTest] = field(default_factory=dict)
    degrees_of_freedom: np.ndarray | None = None
    _factors: Any = None  # of the covariance, which has the intercept even if the table has not
    _profile: np.ndarray | None = None
    class_counts: np.ndarray | None = None
    deviance: float = np.nan
    null_deviance: float = np.nan
    _spreads: np.ndarray | None = None  # of the terms, if there are no errors to rank them by

    _COLUMNS = "coef", *_FIGURES, "odds_ratio", "odds_lower", "odds_upper"

    def _on_all_terms(self, weights: Any) -> Any:
        """Widen some rows of weights on the table's terms to the covariance's."""
        if self._factors is None:
            raise ValueError("This summary has no covariance. It needs a fit with C=np.inf.")
        places = np.arange(len(self._factors.units)).reshape(len(self.classes) - 1, -1)
        shown = places[:, -len(self.names) :].ravel()
        return sparse.csr_array(weights) @ sparse.identity(places.size, format="csr")[shown]

    @cached_property
    def covariance(self) -> np.ndarray:
        """That of ``coef.ravel()``, which is the table's order. A term with no error has NaN."""
        lacks = np.isnan(self.std_error.ravel())
        if self._factors is None:
            return np.full((len(lacks), len(lacks)), np.nan)
        matrix = self._factors.matrix_of(self._on_all_terms(sparse.identity(len(lacks))))[0]
        matrix[lacks] = matrix[:, lacks] = np.nan
        return matrix

    def _weights(self, combination: Any) -> np.ndarray:
        if not isinstance(combination, Mapping):
            return np.asarray(combination, float).ravel()
        keys = [key if len(key) > 1 else key[0] for key in self._keys()[1]]
        if unknown := [key for key in combination if keys.count(key) != 1]:
            raise ValueError(f"{unknown[0]!r} is not one row of the table, as {keys[-1]!r} is.")
        return np.array([combination.get(key, 0) for key in keys], float)

    def contrast(self, weights: Any, value: Any = 0) -> Contrast:
        """Test whether some linear combinations of the coefficients have given values.

        Parameters
        ----------
        weights : dict, list of dicts, or array-like of shape ([n_combinations,] coef.size)
            A dict has a weight by term or, with more than two classes, by (class, term).
        value : float or array-like of shape (n_combinations,), default=0
            What each would be.

        Returns
        -------
        contrast : Contrast
            A reference level counts as exactly zero.

        Examples
        --------
        >>> import numpy as np, pandas as pd
        >>> from fastperc import LogisticRegression
        >>> X, y, trials = pd.DataFrame({"arm": ["a", "b", "c"]}), [10, 20, 30], [50, 50, 50]
        >>> model = LogisticRegression(C=np.inf).fit(X, y, trials=trials)
        >>> summary = model.summary(X, y, trials=trials)
        >>> np.round(summary.contrast({"arm[c]": 1, "arm[b]": -1}), 3)
        array([0.811, 0.408, 3.946, 1.   , 0.047])
        """
        weights = weights.to_dict() if hasattr(weights, "iloc") and weights.ndim == 1 else weights
        is_one = isinstance(weights, Mapping) or all(map(np.isscalar, weights))
        if hasattr(weights, "iloc"):
            weights = weights.to_dict("records")
        rows = [self._weights(each) for each in ([weights] if is_one else weights)]
        if not all(len(x) == self.coef.size and x.any() and np.isfinite(x).all() for x in rows):
            raise ValueError(
                f"A combination must have {self.coef.size} finite weights, not all zero."
            )
        estimates, wide = sparse.csr_array(rows) @ self.coef.ravel(), self._on_all_terms(rows)
        errors, first = self._factors.errors_of(wide)[0], 0 if is_one else slice(None)
        test = self._factors.wald_test(wide, estimates - value)
        return Contrast(estimates[first], errors[first], *test)

    @property
    def odds_ratio(self) -> np.ndarray:
        """The factor by which one unit of each term multiplies the odds."""
        return _odds(self.coef)

    @property
    def odds_lower(self) -> np.ndarray:
        """The lower ends of the odds ratios' confidence intervals."""
        return _odds(self.ci_lower)

    @property
    def odds_upper(self) -> np.ndarray:
        """The upper ends of the odds ratios' confidence intervals."""
        return _odds(self.ci_upper)

    def _remarks(self) -> list[str]:
        figures = {"log-likelihood": self.log_likelihood, "deviance": self.deviance}
        figures |= {"null deviance": self.null_deviance, "AIC": self.aic, "BIC": self.bic}
        counts = ""
        if self.class_counts is not None:
            pairs = zip(self.class_counts.round(2), self.classes.tolist(), strict=True)
            parts = [f"{count:,.10g} of class {label!r}" for count, label in pairs]
            counts = (
                f", with {parts[1].replace(' of ', ' events of ', 1)}"
                if len(parts) == 2
                else f": {', '.join(parts)}"
            )
        fit = ", ".join(f"{name} {value:,.2f}" for name, value in figures.items() if value == value)
        kind = "chi-squared" if self.degrees_of_freedom is None else "Hotelling's T-squared"
        tests = (
            f"{name} as a whole: {kind} {statistic:.4g} on {count} degrees of freedom, p = {p:.3g}."
            for name, (statistic, count, p) in getattr(self, "tests", {}).items()
            if p == p
        )
        return [
            printable(f"{self.n_observations:,.10g} observations{counts}."),
            f"{fit[:1].upper()}{fit[1:]}.",
            *map(printable, [*tests, *self.notes]),
        ]


@dataclass(frozen=True, repr=False, eq=False)
class MarginalEffects(_Table):
    """How each term changes the probability, on average. It prints as a table.

    The arrays have shape (n_terms,) for the second of two classes, and else (n_classes, n_terms).
    `z`, `p_value`, `ci_lower`, `ci_upper` and `to_frame` are as in `Summary`.

    Attributes
    ----------
    names : list of str
        The terms, without the intercept and the reference levels.
    classes, confidence, notes
        As in `Summary`.
    effect, std_error : ndarray
        For a number, the slope per unit. For a level, the change from its reference; for a
        boolean, from False to True; for a missing number, from its mean. The errors are by the
        delta method, or NaN if they are not valid.
    degrees_of_freedom : ndarray
        Those of each one's t, which are infinite unless the errors are clustered.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from fastperc import LogisticRegression
    >>> X, y, trials = pd.DataFrame({"arm": ["a", "b"]}), [10, 20], [50, 50]
    >>> model = LogisticRegression(C=np.inf).fit(X, y, trials=trials)
    >>> model.marginal_effects(X, y, trials=trials).to_frame().round(3).iloc[:, :2]
            effect  std_error
    term
    arm[b]     0.2      0.089
    """

    names: list[str]
    classes: np.ndarray
    confidence: float
    notes: list[str]
    effect: np.ndarray
    std_error: np.ndarray
    degrees_of_freedom: np.ndarray

    _COLUMNS = "effect", *_FIGURES


def _odds(log_odds: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(log_odds)


def _figure(value: float) -> str:
    return f"{value:.4g}" if value == value else "-"
