"""The Hessian of rows that are gone, in the two forms that are small enough to keep."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np

from .shard import Moments

MOST_IN_FULL = 100  # parameters; their triangle takes 40 kB
LARGEST_SINGLE = float(np.finfo(np.float32).max)


@cache  # a small fit would feel it
def _is_upper(order: int) -> np.ndarray:
    return ~np.tri(order, k=-1, dtype=bool)


def moments_of(blocks: np.ndarray, centre: np.ndarray) -> Moments:
    """Return the centred diagonal of each output's block, whose upper triangle is given."""
    totals, first = np.maximum(blocks[:, -1, -1], 1e-300), blocks[:, :-1, -1].T
    scatters = blocks.diagonal(0, 1, 2)[:, :-1].T - first**2 / totals
    return Moments(totals, first / totals + centre[:, None], np.maximum(scatters, 0))


class Diagonal(NamedTuple):
    """Each class's own curvature, with the columns uncorrelated about their means.

    It takes as much room as the model.
    """

    totals: np.ndarray
    means: np.ndarray  # float32
    roots: np.ndarray  # of the scatters, in float32
    total: float  # as in `Curvature`

    @classmethod
    def of(cls, moments: Moments, total: float) -> Self:
        """Copy some moments."""
        tables = moments.means, np.sqrt(moments.scatters)
        means, roots = (
            each.clip(-LARGEST_SINGLE, LARGEST_SINGLE).astype("f", "C") for each in tables
        )
        return cls(moments.totals, means, roots, total)

    def times(self, factor: float) -> Self:
        """Scale the Hessian."""
        roots = self.roots * np.float64(factor**0.5)
        return self._replace(totals=factor * self.totals, roots=roots, total=factor * self.total)

    def moments(self) -> Moments:
        """Return its centred diagonal."""
        return Moments(self.totals, self.means.astype(float), np.square(self.roots, dtype=float))

    def product(self, direction: np.ndarray) -> np.ndarray:
        """Return Hessian @ direction. Like the loss, it ignores a sum over several classes."""
        count = direction.shape[1]
        if count > 1:
            direction = (direction - direction.mean(axis=1, keepdims=True)) * count / (count - 1)
        shifts = self.totals * (np.einsum("jk,jk->k", self.means, direction[:-1]) + direction[-1])
        product = np.vstack(
            [self.roots * direction[:-1] * self.roots + self.means * shifts, shifts]
        )
        return product - product.mean(axis=1, keepdims=True) if count > 1 else product

    def entries(self, centre: np.ndarray, outputs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the Hessian in some parameters, were the rows less `centre`."""
        is_coefficient, kept = columns < len(centre), np.minimum(columns, len(centre) - 1)
        offsets = np.where(is_coefficient, self.means[kept, outputs] - centre[kept], 1)
        matrix = np.outer(offsets * self.totals[outputs], offsets) * (outputs[:, None] == outputs)
        matrix[np.diag_indices(len(kept))] += (is_coefficient * self.roots[kept, outputs]) ** 2
        return matrix


class Full(NamedTuple):
    """The whole Hessian, with the rows less a centre so that an offset costs it no digits."""

    triangle: np.ndarray  # the upper one, by outputs and then by columns
    centre: np.ndarray
    total: float

    @classmethod
    def of(cls, upper: np.ndarray, centre: np.ndarray, total: float) -> Self:
        """Pack the result of `Curvature.hessian`."""
        return cls(upper[_is_upper(len(upper))], centre, total)

    def times(self, factor: float) -> Self:
        """Scale the Hessian."""
        return self._replace(triangle=factor * self.triangle, total=factor * self.total)

    def of_columns(self, columns: np.ndarray) -> Self:
        """Return that of some columns. Any beyond its own were zero in its rows."""
        count = len(self.centre)
        taken = np.append(np.where(columns < count, columns, count + 1), [count])
        blocks = np.pad(self._about(self.centre), [(0, 0), (0, 1)] * 2)[:, taken][..., taken]
        order = len(blocks) * len(taken)
        return self.of(
            blocks.reshape(order, order), np.append(self.centre, [0, 0])[taken[:-1]], self.total
        )

    def _about(self, centre: np.ndarray) -> np.ndarray:
        """Return it with the shape (output, column, output, column)."""
        order, size = int((2 * len(self.triangle)) ** 0.5), len(centre) + 1
        matrix, is_upper = np.empty((order, order)), _is_upper(order)
        matrix[is_upper] = matrix.T[is_upper] = self.triangle
        blocks, shift = matrix.reshape(order // size, size, -1, size), self.centre - centre
        blocks[..., :-1] += blocks[..., -1:] * shift
        blocks[:, :-1] += blocks[:, -1:] * shift[:, None, None]
        return blocks

    def moments(self) -> Moments:
        """Return its centred diagonal."""
        return moments_of(np.einsum("kikj->kij", self._about(self.centre)), self.centre)

    def product(self, direction: np.ndarray) -> np.ndarray:
        """Return Hessian @ direction."""
        shift = np.einsum("j,jk->k", self.centre, direction[:-1])
        centred = np.vstack([direction[:-1], direction[-1] + shift])
        product = np.einsum("kilj,jl->ik", self._about(self.centre), centred, order="C")
        product[:-1] += self.centre[:, None] * product[-1]
        return product

    def entries(self, centre: np.ndarray, outputs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the Hessian in some parameters, were the rows less `centre`."""
        return self._about(centre)[outputs[:, None], columns[:, None], outputs, columns]
