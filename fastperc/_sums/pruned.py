"""The Hessian of many classes, from a sample of each dense row's likely ones."""

from typing import NamedTuple

import numpy as np

from .shard import Moments, Shard


class Pruned(NamedTuple):
    """Its products cost a row's few likely classes, where the Hessian's own cost them all."""

    shard: Shard
    likely: np.ndarray
    centre: np.ndarray  # float32

    def product(self, direction: np.ndarray) -> tuple[np.ndarray]:
        """Return about Hessian @ direction, first as in `Curvature.product`."""
        shifted = direction.copy()
        shifted[-1] += np.einsum("j,jk->k", self.centre, direction[:-1])
        product = self.shard.pruned_sums(self.likely, self.centre, shifted, False)
        product[:-1] += self.centre[:, None] * product[-1]
        return (product,)

    def moments(self) -> Moments:
        """Return about the Hessian's diagonal, centred."""
        first, second = (
            self.shard.pruned_sums(self.likely, self.centre, None, square)
            for square in (False, True)
        )
        totals = np.maximum(first[-1], 1e-300)
        means = first[:-1] / totals
        scatters = np.maximum(second[:-1] - means * first[:-1], 0)
        return Moments(totals, means + self.centre[:, None], scatters)
