"""The twins of the compiled losses in src/loss/, on a block of rows on a device."""

from typing import Any, NamedTuple

import numpy as np

from .._data.devices import DeviceMatrix
from .._sums.response import CROSS_ENTROPY, SQUARED_ERROR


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
        """Return each row's weighted loss, about its curvature, and its residuals.

        The other classes' odds are summed apart from the label's, so that the loss and residual
        of a confident row are not the rounding error of 1 - p.
        """
        xp, is_label, log_odds = self.xp, block.targets == self._classes, self._log_odds(block)
        deficit = xp.take_along_axis(log_odds, block.targets, axis=1)
        own, odds = xp.exp(deficit), xp.where(is_label, 0.0, xp.exp(log_odds))
        others = xp.sum(odds, axis=1, keepdims=True)
        scale = block.weights / (others + own)
        residuals = xp.where(is_label, -others, odds)
        residuals *= scale
        losses = block.weights * (xp.log1p(others + (own - 1)) - deficit)
        # If labels were drawn by p, the mean of 1 - p[label] would be twice the curvature.
        return losses, scale * others / 2, self._by_output(residuals)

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


LOSSES: dict[int, Any] = {CROSS_ENTROPY: CrossEntropy, SQUARED_ERROR: SquaredError}
