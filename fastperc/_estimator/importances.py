"""A column's importance: the standard deviation of its share of the score over the training rows.

Each column of the encoding keeps the `means` of its terms and the `spread` of its first. So the
importances follow from any coefficients, with no rows. Both are None in a model of format 3 or 4.
"""

from typing import Any

import numpy as np

from .._data.tables import Encoding, span_of


def without_moments(encoding: Encoding) -> Encoding:
    """Return the encoding for a stream that will not keep them up to date."""
    return [
        {key: value for key, value in column.items() if key not in ("means", "spread")}
        for column in encoding
    ]


def _share_spreads(column: dict[str, Any], coef: np.ndarray) -> np.ndarray:
    """Return one for each output, given the coefficients of the column's own terms."""
    means = column["means"]
    if column["levels"]:
        coef = coef - coef[:, [means.argmax()]]  # so that equal levels give exactly zero
        deviations = coef - np.sum(coef * means, axis=1, keepdims=True)
        return np.sqrt(np.sum(deviations**2 * means, axis=1))
    spreads = abs(coef[:, 0]) * column["spread"]
    if not column["indicated"]:
        return spreads
    # The indicator is one just where the number is the fill.
    slope, jump, missing_share = coef[:, 0], coef[:, 1], means[1]
    covariance = missing_share * (column["fill"] - means[0])
    variances = spreads**2 + jump**2 * missing_share * (1 - missing_share)
    return np.sqrt(np.maximum(variances + 2 * slope * jump * covariance, 0))


def column_importances(encoding: Encoding, coef: np.ndarray) -> np.ndarray:
    """Return them summed over the outputs, as scikit-learn's selectors sum |coef|."""
    if encoding[0]["means"] is None:  # they stay as they were when the model was stored
        return np.array([abs(coef[:, span_of(column)]).sum() for column in encoding])
    coef = coef.astype(float)
    return np.array([_share_spreads(column, coef[:, span_of(column)]).sum() for column in encoding])
