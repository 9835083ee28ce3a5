"""Solve a positive definite system from its products alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .vectors import Algebra


class Solved(NamedTuple):
    """Every iterate lowers the quadratic, so an unfinished one is still a descent direction."""

    solution: np.ndarray
    n_products: int
    has_converged: bool


def conjugate_gradients(
    algebra: Algebra,
    product: Callable,
    solve: Callable,
    target: np.ndarray,
    share: float,
    limit: int,
    floor: float = 0,
) -> Solved:
    """Go on until r @ solve(r) is that `share` of its first value, or r @ r is under `floor`."""
    residual, solution, direction = target.copy(), np.zeros_like(target), solve(target)
    size = algebra.dot(residual, direction)
    if not size > 0:  # the target is zero, or rounding error
        return Solved(direction if size < 0 else solution, 0, size <= 0)
    enough = share * size
    for count in range(1, limit + 1):
        change = product(direction)
        curvature = algebra.dot(direction, change)
        if not 0 < curvature < np.inf:  # flat or steep to rounding, so leave it to a line search
            return Solved(solution if count > 1 else direction, count, False)
        algebra.combine(solution, size / curvature, direction, solution)
        algebra.combine(residual, -size / curvature, change, residual)
        if floor and algebra.dot(residual, residual) < floor:
            return Solved(solution, count, True)
        solved, last = solve(residual), size
        size = algebra.dot(residual, solved)
        if not size > enough:
            return Solved(solution, count, size <= enough)
        direction = algebra.combine(solved, size / last, direction, solved)
    return Solved(solution, limit, False)
