"""Average marginal effects and predicted probabilities, with their gradients for the delta method.

Coefficients have a row for each class but the first, and the intercept before the terms.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp, stdtrit

from .._algebra.covariance import Covariance
from .._data.matrix import Matrix
from .._data.tables import Encoding, span_of
from .._fit.design import BLOCK_ENTRIES
from .._runtime.parallel import pieces
from .._sums.response import SHARES, loss_terms, probabilities
from .._sums.shard import Shard
from .._sums.source import Sharded


class Switch(NamedTuple):
    """Terms whose effect is the change as every row goes from the reference to each."""

    terms: np.ndarray
    reference: int  # or 0 for none of them
    span: slice  # of the terms whose own values are set aside
    fill: float | None = None  # at which to hold the number before the span, which they replace


def switches_of(
    encoding: Encoding, references: Mapping[int, slice], booleans: Collection[int]
) -> Iterator[Switch]:
    """Yield those of the levels, of the missing numbers, and of the boolean columns."""
    reference_of = {span.start: 1 + level for level, span in references.items()}
    for place, column in enumerate(encoding):
        first, stop = 1 + span_of(column).start, 1 + span_of(column).stop
        if column["levels"]:  # with no intercept, the first column has no reference of its own
            reference = reference_of.get(column["start"], first)
            yield Switch(np.setdiff1d(range(first, stop), reference), reference, slice(first, stop))
            continue
        if place in booleans:
            yield Switch(np.array([first]), 0, slice(first, stop))
        if column["indicated"]:
            yield Switch(np.array([first + 1]), 0, slice(first + 1, stop), column["fill"])


def _with_ones(matrix: Matrix, rows: np.ndarray) -> Any:
    X = sparse.csr_array(matrix.array(rows).astype(float))
    return sparse.hstack([sparse.csr_array(np.ones((len(rows), 1))), X], "csr")


def _blocks(shard: Shard, coef: np.ndarray, width: int) -> Iterator[tuple]:
    """Yield rows with their ones, their scores and their weights, for so many results a row."""
    own, weighted = shard.response, shard.response.weighted_rows()
    n_entries = len(weighted) * (width + shard.matrix.n_entries // shard.matrix.n_rows)
    for rows in pieces(weighted, 1 + n_entries // BLOCK_ENTRIES):
        scores = (X := _with_ones(shard.matrix, rows)) @ coef.T
        scores += 0 if own.offsets is None else own.offsets[rows, None]
        yield X, scores, own.each_weight(rows)


def _probabilities(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of the classes to report, and their slopes by each score."""
    if scores.shape[-1] == 1:
        _, p, curvatures = loss_terms(SHARES, scores, np.zeros(scores.shape))  # less nothing
        return p, curvatures[..., None]
    p = probabilities(np.insert(scores, 0, 0, axis=-1))
    return p, p[..., None] * (np.eye(p.shape[-1])[:, 1:] - p[..., None, 1:])


def _slope_sums(shard: Shard, coef: np.ndarray) -> tuple[Any, Any]:
    """Sum the probabilities' slopes, and their second derivatives times each term."""
    count, slopes, curvatures = len(coef), 0, 0
    for X, scores, weights in _blocks(shard, coef, count**3):
        p, first = _probabilities(scores)
        own = p[:, -count:]
        gaps = np.eye(p.shape[1])[:, -count:] - own[:, None]
        second = first[:, :, None] * gaps[..., None] - p[..., None, None] * first[:, None, -count:]
        slopes = slopes + np.tensordot(weights, first, 1)
        curvatures = curvatures + (X.T @ (weights[:, None] * second.reshape(len(p), -1))).T
    return slopes, curvatures


def _level_sums(shard: Shard, coef: np.ndarray, span: slice, levels: np.ndarray) -> tuple[Any, Any]:
    """Sum the probabilities were every row of each level, and their gradients."""
    others, sums, gradients = coef.copy(), 0, 0
    others[:, span] = 0
    for X, scores, weights in _blocks(shard, others, len(levels) * len(coef) ** 2):
        p, slopes = _probabilities(scores[:, None] + (coef[:, levels].T * (levels > 0)[:, None]))
        sums = sums + np.tensordot(weights, p, 1)
        gradients = gradients + (X.T @ (weights[:, None] * slopes.reshape(len(p), -1))).T
    return sums, gradients


def average_effects(
    source: Sharded, coef: np.ndarray, switches: Iterable[Switch]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield some terms, their effects by term and class, and the gradients of those."""
    (count, width), total = coef.shape, source.weighing.totals.sum()
    n_shown, is_number = count + (count > 1), np.arange(width) > 0
    most = 1 + BLOCK_ENTRIES // (n_shown * coef.size)

    def at(span: slice, levels: np.ndarray, fill: Any) -> tuple[np.ndarray, np.ndarray]:
        held, number = coef.copy(), span.start - 1
        if fill is not None:
            held[:, 0], held[:, number] = coef[:, 0] + fill * coef[:, number], 0
        sums, gradients = source.reduce(_level_sums, held, span, levels)
        gradients = gradients.reshape(len(levels), n_shown, count, width) / total
        gradients[..., span] = 0
        gradients[np.arange(len(levels)), ..., levels] = gradients[..., 0]
        if fill is not None:
            gradients[..., number] = fill * gradients[..., 0]
        return sums / total, gradients

    for levels, reference, span, fill in switches:
        is_number[span], base = False, at(span, np.array([reference]), fill)
        for terms in pieces(levels, 1 + len(levels) // min(most, 64)):
            chances, gradients = at(span, terms, fill)
            yield terms, chances - base[0], gradients - base[1]
    if len(numbers := np.flatnonzero(is_number)):
        slopes, curvatures = (each / total for each in source.reduce(_slope_sums, coef))
        for terms in pieces(numbers, 1 + len(numbers) // most):
            own = coef[:, terms]
            gradients = np.einsum(
                "klmt,lj->jkmt", curvatures.reshape(n_shown, count, count, width), own
            )
            gradients[np.arange(len(terms)), ..., terms] += slopes
            yield terms, (slopes @ own).T, gradients


def probability_intervals(
    matrix: Matrix, offsets: np.ndarray, coef: np.ndarray, covariance: Covariance, confidence: float
) -> np.ndarray:
    """Return the lower and the upper ends by row and class, from each class's log-odds."""
    count, parts = len(coef), []
    width = count * (covariance.left.shape[1] + matrix.n_entries // matrix.n_rows)
    for rows in pieces(np.arange(matrix.n_rows), 1 + matrix.n_rows * width // BLOCK_ENTRIES):
        X = _with_ones(matrix, rows)
        scores, ends = np.insert(X @ coef.T + offsets[rows, None], 0, 0, axis=1), []
        for is_own in np.eye(count + 1, dtype=bool):
            rivals = np.where(is_own, -np.inf, scores)
            slopes = (is_own - probabilities(rivals))[:, 1:]
            gradients = sparse.hstack([X.multiply(each[:, None]) for each in slopes.T], "csr")
            errors, spare = covariance.errors_of(gradients)
            reach = stdtrit(spare, (1 + confidence) / 2) * errors
            log_odds = scores[:, is_own].T - logsumexp(rivals, axis=1) + [-reach, reach]
            ends.append(_probabilities(log_odds[..., None])[0][..., 0])
        parts.append(np.stack(ends, axis=-1))
    return np.concatenate(parts, axis=1)
