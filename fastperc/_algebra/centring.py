"""Solve and project in coordinates whose columns are centred through the intercept."""

from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from .._runtime.dispatch import kernels
from .._runtime.parallel import split
from .vectors import Algebra

# Times the ridge; see `CentredDiagonal`. Softening saves a fifth of the passes on TF-IDF.
SOFTENED_RANGE = float(kernels.SOFTENED_RANGE)


def solve_diagonal(algebra: Algebra, out: np.ndarray, *arrays: Any) -> np.ndarray:
    """Run the kernel `solve_centred_diagonal` on every feature."""
    task = partial(kernels.solve_centred_diagonal, out, *arrays)
    return reduce(add, algebra.workers.map(task, split(len(out) - 1, 3 * out[:-1].size)))


def project(
    algebra: Algebra, values: np.ndarray, held: np.ndarray | None, centre: np.ndarray, is_step: bool
) -> np.ndarray:
    """Run the kernel `project_rows` on every feature, and centre several intercepts too."""
    task = partial(kernels.project_rows, values, held, centre, is_step)
    shifts = reduce(add, algebra.workers.map(task, split(len(centre), values.size)))
    if is_step:
        values[-1] += shifts
        values[-1] -= values[-1].mean() if len(shifts) > 1 else 0
    return values
