"""Labelled rows on a device, a block at a time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from .._data.devices import DeviceMatrix, current, fetch
from .._sums.response import Response
from .losses import LOSSES, Block


class DeviceRows:
    """A matrix and its response. The twin of a `Shard`, for arrays that the kernels cannot read."""

    def __init__(self, matrix: DeviceMatrix, response: Response) -> None:
        self.matrix, self.response, self.xp = matrix, response, matrix.xp
        self.n_outputs, self._weights = response.n_outputs, None
        self.loss = LOSSES[response.loss](matrix, self.n_outputs)
        self._targets = matrix.send(
            response.targets.reshape(matrix.n_rows, -1), self.loss.target_type
        )
        if response.weights is not None:
            self._weights = matrix.send(response.weights[:, None])

    def scores(self, values: Any, parameters: Any) -> Any:
        """Return a score for each output."""
        scores = values @ parameters[:-1, :]
        scores += parameters[-1, :]
        return scores

    def blocks(self, parameters: np.ndarray, dtype: Any, width: int = 0) -> Iterator[Block]:
        """Score one block after another, for work that holds `width` more numbers per row."""
        xp, sent = self.xp, self.matrix.send(parameters, dtype)
        for span, values in self.matrix.blocks(dtype, width + max(2, self.n_outputs)):
            weights = 1.0 if self._weights is None else xp.astype(self._weights[span, :], dtype)
            yield Block(values, self._targets[span, :], weights, self.scores(values, sent))

    def transposed_product(self, values: Any, by_row: Any) -> Any:
        """Return [values, 1].T @ by_row."""
        return self.xp.concat([values.T @ by_row, self.xp.sum(by_row, axis=0, keepdims=True)])

    def loss_terms(self, block: Block) -> tuple[Any, Any, Any]:
        """Return the weighted sums of the loss, of about the curvature, and of the gradient."""
        losses, curvatures, residuals = self.loss.terms(block)
        loss, total = (self.xp.sum(each, dtype=self.xp.float64) for each in (losses, curvatures))
        return loss, total, self.transposed_product(block.values, residuals)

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
