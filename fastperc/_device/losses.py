"""The twins of the compiled losses in src/loss/, on a block of rows on a device."""

from typing import Any, NamedTuple

import numpy as np

from .._data.devices import DeviceMatrix
from .._sums.response import CROSS_ENTROPY, SHARES, SQUARED_ERROR


class Block(NamedTuple):
    """Some rows. Targets and weights are columns, and there is a column of scores per output."""

    values: Any
    targets: Any
    weights: Any
    scores: Any


class CrossEntropy:
    """Two classes are scored as 0 and z, so that one softmax serves any number."""

    def __init__(self, matrix: DeviceMatrix, n_outputs: int) -> None:
        self.xp, self.n_outputs, self.target_type = matrix.xp, n_outputs, matrix.xp.int64
        self._classes = matrix.send(np.arange(max(2, n_outputs)))

    def _by_class(self, by_output: Any) -> Any:
        if self.n_outputs > 1:
            return by_output
        return self.xp.concat([self.xp.zeros_like(by_output), by_output], axis=1)

    def _by_output(self, by_class: Any) -> Any:
        return by_class if self.n_outputs > 1 else by_class[:, 1:]

    def _log_odds(self, block: Block) -> Any:
        """Return each class's, against the row's likeliest."""
        scores = self._by_class(block.scores)
        return scores - self.xp.max(scores, axis=1, keepdims=True)

    def terms(self, block: Block) -> tuple[Any, Any, Any]:
        """Return each row's weighted loss, its curvature, and its residuals.

        The other classes' odds are summed apart from the likeliest's, so that the loss and residual
        of a confident row are not the rounding error of 1 - p.
        """
        xp, log_odds = self.xp, self._log_odds(block)
        shares = self._shares(block)
        is_top = xp.argmax(log_odds, axis=1, keepdims=True) == self._classes
        odds = xp.where(is_top, 0.0, xp.exp(log_odds))
        others = xp.sum(odds, axis=1, keepdims=True)
        rest = others / (1 + others)
        residuals = xp.where(is_top, (1 - shares) - rest, odds / (1 + others) - shares)
        losses = xp.log1p(others) - xp.sum(shares * log_odds, axis=1, keepdims=True)
        pairs = others * (2 + others) - xp.sum(odds * odds, axis=1, keepdims=True)
        curvatures = block.weights * pairs / (2 * (1 + others) ** 2)
        return block.weights * losses, curvatures, self._by_output(block.weights * residuals)

    def _shares(self, block: Block) -> Any:
        return self.xp.astype(block.targets == self._classes, block.scores.dtype)

    def predictions(self, block: Block, damping: float) -> Any:
        """Return each class's probability, under some damping."""
        xp, log_odds = self.xp, self._log_odds(block)
        odds = xp.exp(log_odds)
        if damping:
            odds += damping / block.weights / (1 - log_odds) ** 2
            odds = xp.where(odds < 1, odds, xp.ones_like(odds))
        odds /= xp.sum(odds, axis=1, keepdims=True)
        return odds

    def curvatures(self, block: Block, p: Any) -> Any:
        """Return each output's, weighted."""
        xp, is_likely = self.xp, p > 0.75  # then 1 - p would be rounding error
        rest = xp.sum(xp.where(is_likely, 0.0, p), axis=1, keepdims=True)
        return self._by_output(block.weights * p * xp.where(is_likely, rest, 1 - p))

    def conjugate(self, block: Block, p: Any, moves: Any, clipped: bool) -> tuple[Any, Any]:
        """Return the weighted changes of the residuals that moves predict, and the divergences."""
        xp, ratios = self.xp, self._by_class(moves)
        # Less the likeliest class's, or a confident row's would be rounding error.
        ratios -= xp.take_along_axis(ratios, xp.argmax(p, axis=1, keepdims=True), axis=1)
        ratios -= xp.sum(p * ratios, axis=1, keepdims=True)
        if clipped:
            kept = xp.where(ratios < -1, -1.0, ratios)
            excess = xp.sum(p * (kept - ratios), axis=1, keepdims=True)
            ratios = (kept - excess) / (1 + excess)
        changes = block.weights * p * ratios
        return self._by_output(changes), changes * ratios


class SharesEntropy(CrossEntropy):
    """The same, of the second class's share, or of every class's."""

    def __init__(self, matrix: DeviceMatrix, n_outputs: int) -> None:
        super().__init__(matrix, n_outputs)
        self.target_type = matrix.xp.float64

    def _shares(self, block: Block) -> Any:
        shares = self.xp.astype(block.targets, block.scores.dtype)
        return shares if self.n_outputs > 1 else self.xp.concat([1 - shares, shares], axis=1)


class SquaredError:
    """It has the methods of `CrossEntropy`."""

    def __init__(self, matrix: DeviceMatrix, n_outputs: int) -> None:
        self.xp, self.target_type = matrix.xp, matrix.xp.float64

    def terms(self, block: Block) -> tuple[Any, Any, Any]:
        errors = block.scores - block.targets
        residuals = block.weights * errors
        return residuals * errors / 2, self.curvatures(block, errors), residuals

    def predictions(self, block: Block, damping: float) -> Any:
        return block.scores

    def curvatures(self, block: Block, predictions: Any) -> Any:
        return block.weights * self.xp.ones_like(predictions)

    def conjugate(self, block: Block, predictions: Any, moves: Any, clipped: bool) -> tuple:
        return block.weights * moves, block.weights * moves**2


LOSSES: dict[int, Any] = {
    CROSS_ENTROPY: CrossEntropy,
    SHARES: SharesEntropy,
    SQUARED_ERROR: SquaredError,
}
