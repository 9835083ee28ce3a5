"""Dots and combinations of model-sized vectors.

NumPy's would go through BLAS, whose threads compete with ours and change the last bits.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers, split

ELEMENT_COST = 0.7  # to read one element of a vector that is not in a near cache
SHORT = 2**16  # elements for which it is not even worth asking about threads


class Algebra(NamedTuple):
    """Vector operations on some threads, which is all that a solver knows of those."""

    workers: Workers

    def zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return a table of them."""
        flat = np.empty(math.prod(shape))
        spans = split(flat.size, ELEMENT_COST * flat.size)
        self.workers.map(lambda start, stop: flat[start:stop].fill(0), spans)
        return flat.reshape(shape)

    def dots(self, vectors: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return the dot product of each of `vectors` with `other`."""
        if vectors.size < SHORT:
            return kernels.dots(vectors, other, 0, other.size)
        spans = split(other.size, ELEMENT_COST * (vectors.size + other.size))
        return sum(self.workers.map(partial(kernels.dots, vectors, other), spans), np.zeros(1))

    def dot(self, vector: np.ndarray, other: np.ndarray) -> float:
        """Return the dot product of two arrays of one shape."""
        return self.dots(vector, other).item()

    def combine(
        self,
        base: np.ndarray,
        factors: np.ndarray | float,
        vectors: np.ndarray,
        out: np.ndarray | None = None,
        scale: float = 1.0,
    ) -> np.ndarray:
        """Return scale * base + factors @ vectors. `out` may be `base`, but no other."""
        out = np.empty_like(base) if out is None else out
        if vectors.size + out.size < SHORT:
            kernels.combine(out, scale, base, np.asarray(factors), vectors, 0, out.size)
        else:
            task = partial(kernels.combine, out, scale, base, np.asarray(factors), vectors)
            self.workers.map(task, split(out.size, ELEMENT_COST * (vectors.size + 2 * out.size)))
        return out

    def product(self, left: kernels.Matrix | None, right: np.ndarray) -> np.ndarray:
        """Return the product of left and right.T."""
        assert left is not None
        right = np.asarray(right, order="F" if left.is_sparse else "C")
        out, link = np.empty((left.n_rows, len(right))), kernels.Link.IDENTITY
        task = partial(kernels.predict, left, right, np.zeros(len(right)), link, out)
        self.workers.map(task, split(left.n_rows, left.n_entries * (0.3 + len(right) / 10)))
        return out
