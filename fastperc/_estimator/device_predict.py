"""Apply coefficients to rows on a device, in float64 and a block at a time."""

from typing import Any

import numpy as np

from .._data.devices import DeviceMatrix
from .predict import (
    LABEL_LINKS,
    LABEL_WINNER,
    LOG_PROBABILITY,
    OVR_LINKS,
    SCORES,
    WINNER,
    WINNER_FROM_ZERO,
    refuse_scores,
)


def _linked(xp: Any, scores: Any, link: int) -> Any:
    is_lone, zero = scores.shape[1] == 1, xp.zeros_like(scores[:, :1])
    if link == SCORES:
        return scores[:, 0] if is_lone else scores
    if link == LABEL_WINNER:
        return xp.astype(scores > 0, xp.int64)
    if link in LABEL_LINKS:
        scores = -xp.logaddexp(zero, -scores)
        return scores if link == LABEL_LINKS[1] else xp.exp(scores)
    if link == WINNER_FROM_ZERO and is_lone:
        return xp.astype(scores[:, 0] >= 0, xp.int64)
    if is_lone:
        scores = xp.concat([zero, scores], axis=1)
    if link in (WINNER, WINNER_FROM_ZERO):
        return xp.argmax(scores, axis=1)
    if link in OVR_LINKS and not is_lone:
        scores = -xp.logaddexp(zero, -scores)
    scores = scores - xp.max(scores, axis=1, keepdims=True)
    # Less the likeliest class's 1, so that the logarithm of its probability keeps its digits.
    rest = xp.sum(xp.where(scores < 0, xp.exp(scores), 0.0), axis=1, keepdims=True)
    ties = xp.sum(xp.astype(scores == 0, scores.dtype), axis=1, keepdims=True) - 1
    scores -= xp.log1p(rest + ties)
    return scores if link in (LOG_PROBABILITY, OVR_LINKS[1]) else xp.exp(scores)


def apply_on_device(
    matrix: DeviceMatrix, coef: np.ndarray, intercept: np.ndarray, link: int
) -> Any:
    """Return the linked scores of every row, or say why they are not finite."""
    xp, is_single = matrix.xp, matrix.dtype == coef.dtype == np.float32
    weights, offsets = (matrix.send(each.astype(float)) for each in (coef.T, intercept))
    parts, are_finite = [], []
    with np.errstate(all="ignore"):
        for _, rows in matrix.blocks(xp.float64, len(coef) + 1):
            scores = rows @ weights + offsets
            are_finite.append(xp.all(xp.isfinite(scores)))
            out = _linked(xp, scores, link)
            parts.append(xp.astype(out, xp.float32) if is_single and link < LABEL_WINNER else out)
    if not xp.all(xp.stack(are_finite)):
        refuse_scores(matrix.largest_magnitude(), coef, intercept)
    return xp.concat(parts)
