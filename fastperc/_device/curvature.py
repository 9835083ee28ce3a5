"""The forms of the Hessian, from rows on a device."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._sums.curvature import Curvature
from .._sums.sampling import Sampling
from .._sums.shard import MOST_LEVERAGE, HessianPoint
from .losses import Block
from .rows import DeviceRows

GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples have no period that the rows' order could share
TICKETS = 2.0**44  # for each Gram matrix: thousands for each row, and room for 2**19 matrices


class DeviceCurvature(Curvature):
    """Only Gram matrices are ever summed in float32, so a proof needs no setting of the device."""

    def __init__(self, rows: DeviceRows, point: HessianPoint, total: float) -> None:
        super().__init__(point, total)
        self.rows, self.xp, self.send = rows, rows.xp, rows.matrix.send

    def _blocks(self, width: int = 0, single: bool = False) -> Iterator[tuple[Block, Any]]:
        """Yield each block, and its predictions."""
        xp, rows = self.xp, self.rows
        is_single = single and rows.matrix.X.dtype != xp.float64  # which must be centred first
        for block in rows.blocks(
            self.point.parameters, xp.float32 if is_single else xp.float64, width
        ):
            yield block, rows.loss.predictions(block, self.point.damping)

    def product(self, direction: np.ndarray, clipped: bool = False) -> tuple[np.ndarray, float]:
        xp, rows, along = self.xp, self.rows, self.send(direction)

        def terms(block: Block, p: Any) -> tuple:
            moves = rows.scores(block.values, along)
            changes, divergences = rows.loss.conjugate(block, p, moves, clipped)
            return rows.transposed_product(block.values, changes), xp.sum(divergences)

        product, size = rows.add_up(terms(*each) for each in self._blocks())
        return product, float(size)

    def _column_sums(self, centre: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, sent = self.rows, self.send(centre)

        def terms(block: Block, p: Any) -> tuple:
            values, curvatures = block.values - sent, rows.loss.curvatures(block, p)
            return rows.transposed_product(values, curvatures), (values * values).T @ curvatures

        first, second = rows.add_up(terms(*each) for each in self._blocks(len(centre)))
        return first[-1], first[:-1], second

    def _magnitude_sums(self) -> np.ndarray:
        xp, rows = self.xp, self.rows

        def terms(block: Block, p: Any) -> tuple:
            by_row, sizes = xp.sum(rows.loss.curvatures(block, p), axis=1), xp.abs(block.values)
            return by_row @ sizes, by_row @ xp.sign(sizes)

        return np.array(rows.add_up(terms(*each) for each in self._blocks(rows.matrix.n_features)))

    def _grams(self, sampling: Sampling, n_grams: int) -> np.ndarray:
        """Sum [x - centre, 1] times its transpose, under each output's curvature or their sum."""
        xp, size, share = self.xp, len(sampling.centre) + 1, min(1.0, sampling.share)
        centre, dtype = self.send(sampling.centre), xp.float32 if sampling.single else xp.float64

        def terms(block: Block, p: Any) -> tuple:
            curvatures = self.rows.loss.curvatures(block, p).T
            if n_grams == 1:
                curvatures = xp.sum(curvatures, axis=0, keepdims=True)
            values = xp.astype(block.values - xp.astype(centre, p.dtype), dtype, copy=False)
            if share < 1:
                values, curvatures = self._draw(values, curvatures, sampling)
            roots = xp.astype(xp.sqrt(curvatures), dtype)[:, :, None]
            scaled = xp.concat([values * roots, roots], axis=2)
            return (xp.matrix_transpose(scaled) @ scaled,)

        blocks = self._blocks(math.ceil(size * (1 + n_grams * share)), sampling.single)
        return self.rows.add_up(terms(*each) for each in blocks)[0]

    def _draw(self, values: Any, curvatures: Any, sampling: Sampling) -> tuple[Any, Any]:
        """Draw a share of the rows for each Gram matrix, by curvature times leverage.

        Return them, and the weights that make them stand for all. Every matrix draws as many, one
        from each equal stretch of its cumulative chances, so no shape waits for the device.
        """
        xp, (n_grams, n_rows) = self.xp, curvatures.shape
        count, squares = math.ceil(sampling.share * n_rows), values * values
        floor = self.send(np.atleast_1d(sampling.least_variance + 1e-30), values.dtype)
        precisions = 1 / (xp.mean(squares, axis=0) + floor)
        leverages = xp.astype(1 + squares @ precisions / values.shape[1], xp.float64)
        leverages = xp.where(leverages < MOST_LEVERAGE, leverages, MOST_LEVERAGE)
        chances = curvatures * leverages + 1e-300
        totals = xp.sum(chances, axis=1, keepdims=True)
        stretches = np.arange(n_grams * count)
        tickets = (stretches + (stretches + 1) * GOLDEN_RATIO % 1) / count * TICKETS
        # In integers, since PyTorch's deterministic mode has no cumulative sum of floats on a GPU.
        shares = xp.astype(xp.round(xp.reshape(chances / totals, (-1,)) * TICKETS), xp.int64)
        drawn = xp.searchsorted(xp.cumulative_sum(shares), self.send(tickets.astype(np.int64)))
        drawn %= n_rows
        weights = totals / count / xp.reshape(xp.take(leverages, drawn), (n_grams, count))
        return xp.reshape(xp.take(values, drawn, axis=0), (n_grams, count, -1)), weights

    def class_blocks(self, sampling: Sampling) -> np.ndarray:
        return self._grams(sampling, self.rows.n_outputs)

    def covariance(self, sampling: Sampling) -> np.ndarray:
        (gram,) = self._grams(sampling, 1)
        return gram / max(gram[-1, -1], 1e-300)

    def hessian(self, sampling: Sampling, chosen: np.ndarray) -> np.ndarray:
        xp, rows, (outputs, columns) = self.xp, self.rows, chosen.nonzero()
        centre, by_output, by_column = map(self.send, (sampling.centre, outputs, columns))
        is_own = self.send(outputs[:, None] == outputs)

        def terms(block: Block, p: Any) -> tuple:
            values = xp.concat([block.values - centre, xp.ones_like(p[:, :1])], axis=1)
            values = xp.take(values, by_column, axis=1)

            def gram(roots: Any) -> Any:
                scaled = values * xp.take(roots, by_output, axis=1)
                return scaled.T @ scaled

            own = gram(xp.sqrt(rows.loss.curvatures(block, p)))
            if rows.n_outputs == 1:
                return (own,)
            return (xp.where(is_own, own, -gram(block.weights**0.5 * p)),)

        blocks = self._blocks(len(sampling.centre) + len(columns))
        (hessian,) = rows.add_up(terms(*each) for each in blocks)
        return np.triu(hessian)
