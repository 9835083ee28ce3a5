"""Solve in coordinates whose columns are centred through the intercept.

With several outputs, the steps sum to zero over the classes: the loss ignores that sum, and
the ridge wants it at zero.
"""

from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import split
from .cholesky import Cholesky
from .vectors import Algebra


def solve_factored(
    factors: Cholesky, gradient: np.ndarray, centre: np.ndarray, size: int, coupled: bool
) -> np.ndarray:
    """Solve for each output's first `size` entries; if `coupled`, against the last output."""
    centred = kernels.centre_gradient(gradient, centre, size)
    factors.solve(centred[:-1] if coupled else centred)
    if coupled:
        centred[-1] = 0
    return kernels.uncentre_step(centred, centre)


def solve_diagonal(algebra: Algebra, out: np.ndarray, *arrays: Any) -> np.ndarray:
    """Run the kernel `solve_centred_diagonal` on every feature."""
    task = partial(kernels.solve_centred_diagonal, out, *arrays)
    return reduce(add, algebra.workers.map(task, split(len(out) - 1, 3 * out[:-1].size)))
