"""Minimise an objective on its decorrelated columns, if it has some that are nearly dependent."""

import math
from collections.abc import Callable

import numpy as np

from .._data.conversion import as_matrix
from .._data.devices import to_host
from .._solvers.method import Observer
from .._solvers.minimise import Solution
from .._solvers.objective import Objective
from .._solvers.plan import is_small_and_dense
from .._sums.shard import Shard
from .._sums.source import InMemory, RowSource, Sharded
from .decorrelation import FEWEST_ROWS, ROWS_PER_COLUMN, Decorrelation, decorrelate
from .design import NOISE_GAIN, TOO_FAR

Solve = Callable[[Objective, np.ndarray | None, Observer | None], Solution]


def minimise_decorrelated(
    objective: Objective, start: np.ndarray | None, observer: Observer | None, solve: Solve
) -> Solution:
    """Call `solve`, on an objective that has the same optimum and may be better conditioned."""
    penalty, width = objective.penalty, objective.costs.n_features
    if not penalty.has_unpenalised:
        return solve(objective, start, observer)
    # Compiled Newton's proof shows that no columns are nearly dependent, sooner than a look would.
    plain = solve(objective, start, observer) if is_small_and_dense(objective) else None
    if plain and (plain.is_attained or plain.status == "stopped"):
        return plain
    is_unpenalised = np.broadcast_to(
        np.ravel(penalty.is_unpenalised & (penalty.lower < penalty.upper)), width
    )
    is_bounded = is_unpenalised & penalty.is_limited
    source, change = _decorrelated(objective, np.flatnonzero(is_unpenalised))
    if change is None:
        return plain or solve(objective, start, observer)
    observer = None if plain else observer  # it has seen one fit to its end
    if not is_bounded.any():
        return _minimise(objective, source, change, start, observer, solve)
    # A bound on a column is none on its residual. So the change serves only if no bound binds.
    relaxed = objective.over(objective.source).under(penalty.without_bounds(is_bounded))
    solution = _minimise(relaxed, source, change, None, None, solve)
    if np.array_equal(penalty.projected(solution.parameters), solution.parameters):
        return solution
    lesser = _decorrelated(objective, np.flatnonzero(is_unpenalised & ~is_bounded))
    solution = _minimise(objective, *lesser, start, observer, solve)
    if lesser[1] is None or len(lesser[1].replaced) < len(change.replaced):
        return solution._replace(bound=math.inf)
    return solution


def _minimise(
    objective: Objective,
    source: Sharded,
    change: Decorrelation | None,
    start: np.ndarray | None,
    observer: Observer | None,
    solve: Solve,
) -> Solution:
    """Fit a residual that may be rounding error only if it explains more than that could."""
    if change is None:
        return solve(objective, start, observer)
    solution = _minimise_on(objective, source, change.doubtful_as_zeros(), observer, solve)
    if not change.is_doubtful.any() or solution.status == "stopped":
        return solution
    whole = _minimise_on(objective, source, change, None, solve)
    n_doubtful = np.count_nonzero(change.is_doubtful) * objective.costs.n_outputs
    if solution.value - whole.value > NOISE_GAIN * n_doubtful * source.weighing.largest:
        return whole
    # Rounding error is not worth huge coefficients, but the bound must own what it would gain.
    bound = whole.moved_to(objective.evaluate(solution.parameters)).bound
    return solution._replace(bound=bound)


def _on_host(source: RowSource, objective: Objective, rows: np.ndarray) -> InMemory:
    matrix = as_matrix(to_host(source.array(rows)))
    return InMemory(Shard(matrix, source.response().taken(rows), objective.algebra.workers))


def _decorrelated(objective: Objective, free: np.ndarray) -> tuple[Sharded, Decorrelation | None]:
    """Return the rows, which leave a device if a sample needs a change, and that change."""
    source, options = objective.source, (objective.fit_intercept, objective.penalty.is_active)
    assert isinstance(source, RowSource)
    if not isinstance(source, Sharded):
        rows = source.response().spaced_rows(FEWEST_ROWS + ROWS_PER_COLUMN * len(free))
        sample = _on_host(source, objective, rows)
        if decorrelate(sample, free, *options) is None:
            return sample, None
        source = _on_host(source, objective, np.arange(source.costs.n_rows))
    return source, decorrelate(source, free, *options)


def _minimise_on(
    objective: Objective,
    source: Sharded,
    change: Decorrelation,
    observer: Observer | None,
    solve: Solve,
) -> Solution:
    """Return the solution on the user's columns, with a bound that covers the way back."""

    def observe(n_iter: int, gap: float, latest: Callable, value: Callable) -> bool:
        assert observer is not None
        return observer(n_iter, gap, lambda: change.expand(latest()), value)

    copy = objective.over(source.with_matrix(change.apply))
    copy.log = objective.log
    copy.log(f"columns: the residuals of {len(change.replaced):,} that are nearly dependent")
    solution = solve(copy, None, observer and observe)
    point = objective.evaluate(change.expand(solution.parameters))
    # If no score moves by more than m, no row's loss changes by more than a factor of exp(2 m).
    move = change.rounding_error(point.parameters, objective.source.class_ranges)
    moved = solution.moved_to(point)
    moved = moved._replace(bound=moved.bound + math.expm1(min(2 * move, 1)))
    is_lost = point.value - solution.value > TOO_FAR * (solution.value + solution.floor)
    if is_lost and solution.status == "converged":
        return moved._replace(status="stalled", gap=point.value / solution.value - 1)
    return moved
