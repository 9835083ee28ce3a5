"""Labelled rows on a device, and the cross-entropy's terms on a block of them.

Two classes are scored as 0 and z, so that one softmax serves any number.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._data.devices import DeviceMatrix, current, fetch
from .._sums.response import Response
from .._sums.shard import Site


class Block(NamedTuple):
    """Some rows. Labels and weights are columns."""

    values: Any
    labels: Any
    weights: Any
    scores: Any  # one per class, less the row's highest


class DeviceRows:
    """A matrix and its response. The twin of a `Shard`, for arrays that the kernels cannot read."""

    def __init__(self, matrix: DeviceMatrix, response: Response) -> None:
        self.matrix, self.response, self.xp = matrix, response, matrix.xp
        self.n_outputs, self._weights = response.n_outputs, None
        self._labels = matrix.send(response.targets[:, None], self.xp.int64)
        self._classes = matrix.send(np.arange(max(2, self.n_outputs)))
        if response.weights is not None:
            self._weights = matrix.send(response.weights[:, None])

    def scores(self, values: Any, parameters: Any) -> Any:
        """Return a score for each class."""
        scores = values @ parameters[:-1, :]
        scores += parameters[-1, :]
        if self.n_outputs > 1:
            return scores
        return self.xp.concat([self.xp.zeros_like(scores), scores], axis=1)

    def outputs(self, by_class: Any) -> Any:
        """Drop the first of two classes."""
        return by_class if self.n_outputs > 1 else by_class[:, 1:]

    def blocks(self, parameters: np.ndarray, dtype: Any, width: int = 0) -> Iterator[Block]:
        """Score one block after another, for work that holds `width` more numbers per row."""
        xp, sent = self.xp, self.matrix.send(parameters, dtype)
        for span, values in self.matrix.blocks(dtype, width + max(2, self.n_outputs)):
            scores = self.scores(values, sent)
            scores -= xp.max(scores, axis=1, keepdims=True)
            weights = 1.0 if self._weights is None else xp.astype(self._weights[span, :], dtype)
            yield Block(values, self._labels[span, :], weights, scores)

    def probabilities(self, block: Block, site: Site) -> Any:
        """Return each class's probability, under the site's damping."""
        xp, odds = self.xp, self.xp.exp(block.scores)
        if site.damping:
            odds += site.damping / block.weights / (1 - block.scores) ** 2
            odds = xp.where(odds < 1, odds, xp.ones_like(odds))
        odds /= xp.sum(odds, axis=1, keepdims=True)
        return odds

    def curvatures(self, block: Block, p: Any) -> Any:
        """Return each output's weight * p (1 - p)."""
        xp, is_likely = self.xp, p > 0.75  # then 1 - p would be rounding error
        rest = xp.sum(xp.where(is_likely, 0.0, p), axis=1, keepdims=True)
        return self.outputs(block.weights * p * xp.where(is_likely, rest, 1 - p))

    def transposed_product(self, values: Any, by_row: Any) -> Any:
        """Return [values, 1].T @ by_row."""
        return self.xp.concat([values.T @ by_row, self.xp.sum(by_row, axis=0, keepdims=True)])

    def loss_terms(self, block: Block) -> tuple[Any, Any, Any]:
        """Return the weighted sums of the loss, of about the curvature, and of the gradient.

        The other classes' odds are summed apart from the label's, so that the loss and residual
        of a confident row are not the rounding error of 1 - p.
        """
        xp, is_label = self.xp, block.labels == self._classes
        deficit = xp.take_along_axis(block.scores, block.labels, axis=1)
        own, odds = xp.exp(deficit), xp.where(is_label, 0.0, xp.exp(block.scores))
        others = xp.sum(odds, axis=1, keepdims=True)
        scale = block.weights / (others + own)
        residuals = xp.where(is_label, -others, odds)
        residuals *= scale
        losses = block.weights * (xp.log1p(others + (own - 1)) - deficit)
        # If labels were drawn by p, the mean of 1 - p[label] would be twice the curvature.
        loss, wrongness = (xp.sum(each, dtype=xp.float64) for each in (losses, scale * others))
        return loss, wrongness / 2, self.transposed_product(block.values, self.outputs(residuals))

    def add_up(self, terms: Iterable[tuple]) -> list[np.ndarray]:
        """Add the blocks' terms in float64, and bring the sums back in one transfer."""
        xp, parts = self.xp, iter(terms)
        with current(self.matrix.X):  # the terms are computed as they are taken
            sums = [xp.astype(term, xp.float64) for term in next(parts)]
            for part in parts:
                for index, term in enumerate(part):
                    sums[index] += term
            flat = fetch(xp.concat([xp.reshape(each, (-1,)) for each in sums]))
        ends = np.cumsum([np.prod(each.shape, dtype=int) for each in sums])
        pairs = zip(np.split(flat, ends[:-1]), sums, strict=True)
        return [values.reshape(each.shape) for values, each in pairs]
