"""The result of `LogisticRegression.summary`."""

from dataclasses import dataclass, field
from html import escape
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

__all__ = ["JointTest", "Summary"]

_COLUMNS: tuple[str, ...] = (
    "coef",
    "std_error",
    "z",
    "p_value",
    "ci_lower",
    "ci_upper",
    "odds_ratio",
)
_COLUMNS += "odds_lower", "odds_upper"


class JointTest(NamedTuple):
    """A test of whether all the levels of a categorical column are alike.

    It is Wald's or, if a level separates, the likelihood ratio.

    Attributes
    ----------
    statistic : float
        It is chi-squared if they are, or with clustered errors Hotelling's T-squared.
    degrees_of_freedom : int
        The number of terms that have errors, or the rank of their covariance if that is less.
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


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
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
        The fit, and two criteria that charge for its coefficients.
    notes : list of str
        How the figures were found, and what is not valid and why.
    tests : dict of str to JointTest
        A test of each categorical column as a whole.
    degrees_of_freedom : ndarray or None
        With clustered errors, those of each term's t: the groups that it rests on, less one.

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

    @property
    def z(self) -> np.ndarray:
        """Each coefficient over its standard error."""
        return self.coef / self.std_error

    @property
    def p_value(self) -> np.ndarray:
        """The two-sided chance of so large a z, were the true coefficient zero."""
        count, tail = self.degrees_of_freedom, -abs(self.z)
        return 2 * (ndtr(tail) if count is None else stdtr(count, tail))

    @property
    def ci_lower(self) -> np.ndarray:
        """The lower ends of the coefficients' confidence intervals."""
        count, tail = self.degrees_of_freedom, (1 - self.confidence) / 2
        return self.coef + (ndtri(tail) if count is None else stdtrit(count, tail)) * self.std_error

    @property
    def ci_upper(self) -> np.ndarray:
        """The upper ends of the coefficients' confidence intervals."""
        return 2 * self.coef - self.ci_lower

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

    def _keys(self) -> tuple[list[str], list[tuple]]:
        if self.coef.ndim == 1:
            return ["term"], [(name,) for name in self.names]
        others = self.classes.tolist()[1:]
        return ["class", "term"], [(label, name) for label in others for name in self.names]

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with one row per coefficient. This needs pandas."""
        import pandas as pd

        titles, keys = self._keys()
        columns = {name: getattr(self, name).ravel() for name in _COLUMNS}
        return pd.DataFrame(keys, columns=titles).assign(**columns).set_index(titles)

    def _cells(self) -> list[list[str]]:
        """Return a header and rows, without the columns in which nothing is valid."""
        titles, keys = self._keys()
        columns = {name: getattr(self, name).ravel() for name in _COLUMNS}
        columns = {name: values for name, values in columns.items() if not np.isnan(values).all()}
        rows = [
            [_printable(part) for part in key]
            + [_figure(values[index]) for values in columns.values()]
            for index, key in enumerate(keys)
        ]
        return [[*titles, *columns], *rows]

    def _remarks(self) -> list[str]:
        figures = {"log-likelihood": self.log_likelihood, "AIC": self.aic, "BIC": self.bic}
        fit = ", ".join(f"{name} {value:,.2f}" for name, value in figures.items() if value == value)
        tests = (
            f"{name} as a whole: {statistic:.4g} on {count} degrees of freedom, p = {p:.3g}."
            for name, (statistic, count, p) in getattr(self, "tests", {}).items()
            if p == p
        )
        return [
            f"{self.n_observations:,.10g} observations, {fit}.",
            *map(_printable, [*tests, *self.notes]),
        ]

    def __repr__(self) -> str:
        cells, n_keys = self._cells(), self.coef.ndim
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join(
                cell.ljust(width) if index < n_keys else cell.rjust(width)
                for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            )
            for row in cells
        ]
        return "\n".join([*lines, "", *(fill(remark, 100) for remark in self._remarks())])

    def _repr_html_(self) -> str:
        rows = "".join(
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for index, row in enumerate(self._cells())
            for tag in ["td" if index else "th"]
        )
        remarks = "".join(f"<p>{escape(remark)}</p>" for remark in self._remarks())
        # These classes stop a notebook from typesetting names that hold dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{rows}</table>{remarks}</div>'


def _odds(log_odds: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(log_odds)


def _figure(value: float) -> str:
    return f"{value:.4g}" if value == value else "-"


def _printable(text: object) -> str:
    """Spell out line breaks and terminal codes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))
