"""Apply coefficients to rows."""

from functools import partial
from typing import NoReturn

import numpy as np

from .._data.matrix import DenseMatrix, Matrix
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers, split

# Plain integers, since looking up an enum's member is a tenth of a one-row prediction.
SCORES, WINNER, WINNER_FROM_ZERO = map(
    int, (kernels.Link.IDENTITY, kernels.Link.WINNER, kernels.Link.WINNER_FROM_ZERO)
)
PROBABILITY, LOG_PROBABILITY = int(kernels.Link.PROBABILITY), int(kernels.Link.LOG_PROBABILITY)
OVR_LINKS = int(kernels.Link.OVR_PROBABILITY), int(kernels.Link.OVR_LOG_PROBABILITY)
LABEL_LINKS = int(kernels.Link.LABEL_PROBABILITY), int(kernels.Link.LABEL_LOG_PROBABILITY)
LABEL_WINNER = int(kernels.Link.LABEL_WINNER)
MANY_CLASSES = 32  # from here, a float32 model scores float32 rows in float32, twice as fast
ROUNDING_ROWS = 640  # in a task that does so. It rounds the model first, in the time of 20 rows


def predict_block(
    coef: np.ndarray, intercept: np.ndarray, link: int, classes: np.ndarray | None, matrix: Matrix
) -> np.ndarray:
    """Predict for one block of a Dask collection."""
    out = apply_model(matrix, coef, intercept, link, Workers(1))
    return out if classes is None else classes.take(out)


def refuse_scores(largest: float, coef: np.ndarray, intercept: np.ndarray) -> NoReturn:
    """Say why the scores of a finite X are not finite."""
    if np.isfinite(coef).all() and np.isfinite(intercept).all():
        raise ValueError(f"The scores overflow: X holds values as large as {largest:.3g}.")
    raise ValueError("coef_ or intercept_ contains NaN or infinity.")


def apply_model(
    matrix: Matrix, coef: np.ndarray, intercept: np.ndarray, link: int, workers: Workers
) -> np.ndarray:
    """Return the linked scores of every row, or say why they are not finite."""
    out = kernels.new_predictions(matrix.view, coef, link)
    is_single = matrix.dtype == coef.dtype == np.float32 and isinstance(matrix, DenseMatrix)
    coef = np.require(coef, np.float64, ["A", matrix.coef_order])
    task = partial(kernels.predict, matrix.view, coef, intercept, link, out)
    spans = split(matrix.n_rows, cost := matrix.pass_cost(len(coef)) / 2)
    if is_single and len(coef) >= MANY_CLASSES and len(spans) > 1:
        origin = np.zeros(matrix.n_features, np.float32)
        fewer = split(matrix.n_rows, cost, min(len(spans), 2 + matrix.n_rows / ROUNDING_ROWS))
        if all(workers.map(partial(task, centre=origin), fewer)):  # else float64 has more range
            return out
    if not all(workers.map(task, spans)):
        refuse_scores(matrix.largest_magnitude(workers), coef, intercept)
    return out


def link_scores(scores: np.ndarray, link: int, workers: Workers) -> np.ndarray:
    """Apply a link to a score per row, or to a table of them."""
    matrix = DenseMatrix.of(scores.reshape(len(scores), -1))
    return apply_model(
        matrix, np.eye(matrix.n_features), np.zeros(matrix.n_features), link, workers
    )


def apply_with_offsets(
    matrix: Matrix,
    coef: np.ndarray,
    intercept: np.ndarray,
    link: int,
    workers: Workers,
    offsets: np.ndarray | None,
) -> np.ndarray:
    """Return `apply_model`, with any offsets added to the scores."""
    if offsets is None:
        return apply_model(matrix, coef, intercept, link, workers)
    return link_scores(
        apply_model(matrix, coef, intercept, SCORES, workers) + offsets, link, workers
    )
