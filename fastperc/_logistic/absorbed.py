"""Newton's method for two classes with no penalty, on a table in memory that has many levels.

A categorical column's own block of the Hessian is diagonal. So the largest is absorbed, through the
Schur complement, and what is left is small. docs/solver.md has the equations.

Coordinates are a basis of the numbers, then the other columns' levels, then the absorbed one's.
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import combinations, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import orth
from scipy.special import expit

from .._algebra.covariance import UNTOUCHED
from .._data.matrix import DenseMatrix
from .._data.parts import IGNORED, TableMatrix
from .._solvers.minimise import Observer, Solution
from .._solvers.objective import VALUE_NOISE
from .._sums.shard import Shard
from .._sums.source import InMemory
from .design import CLEARLY_CURVED, Design, require_few
from .levels import Levels

FEWEST_ABSORBED = 64  # levels; with fewer, the degrees of freedom are cheap to find exactly
SINGULAR = 1e-10  # of a unit diagonal. Rounding leaves 1e-13, and one row in a billion more
SETTLED = 1e-8  # a decrement that leaves each coefficient within 1e-4 of its standard error
RUNNING = 0.1  # a row that a settled step still moves so far is on its way to infinity
FAR = 100  # a margin at which a row has no loss and no curvature to speak of
LONGEST_MOVE = 3  # as compiled Newton's first radius


class _System(NamedTuple):
    """The Hessian's pseudo-inverse is F C F' + diag(`inverses`), where F is `lift`."""

    lift: np.ndarray  # from the other coordinates to all
    core: np.ndarray  # C
    inverses: np.ndarray  # zero but for the absorbed levels
    is_flat: np.ndarray  # a mask of the free coordinates that have no curvature
    null: np.ndarray  # the other directions that have none

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Return Newton's. One length cannot suit thousands of rare levels, so each has a limit."""
        own = (self.inverses * gradient).clip(-LONGEST_MOVE, LONGEST_MOVE)
        return -(self.lift @ (self.core @ (gradient @ self.lift)) + own)


class Progress(NamedTuple):
    """Where a descent has come to."""

    change: np.ndarray  # of the parameters
    value: float
    decrement: float
    is_settled: bool


class Absorbed:
    """The rows that have weight. Masks and parameters have the intercept before the terms."""

    def __init__(
        self,
        shard: Shard,
        spans: list[slice],
        unit: float,
        fit_intercept: bool,
        precision: float,
        is_used: np.ndarray,
    ) -> None:
        """Leave out the numbers that are not `is_used`, and let no such level separate."""
        matrix, own = shard.matrix, shard.response
        if own.weights is not None and not own.weights.all():
            rows = own.weighted_rows()
            matrix, own = matrix.take_rows(rows, shard.workers), own.taken(rows)
        assert isinstance(matrix, TableMatrix)
        self.response, self.is_used = own, is_used
        self.weights = np.full(matrix.n_rows, unit) * own.weights_of(slice(None))
        spans = sorted(spans, key=lambda span: span.stop - span.start)
        self.codes, numbers, terms = _split(matrix, spans)
        source = InMemory(Shard(DenseMatrix.of(numbers), own, shard.workers))
        design = Design.of(source, np.flatnonzero(is_used[1 + terms]), fit_intercept)
        self._take_numbers(source, design, precision, 1 + terms[design.columns])
        self.levels = np.concatenate([1 + np.arange(span.start, span.stop) for span in spans])
        self.starts = np.cumsum([self.numbers.shape[1], *(x.stop - x.start for x in spans)])
        is_many = self.starts[-1] - self.starts[-2] >= FEWEST_ABSORBED
        self.n_kept = int(self.starts[-1 - is_many])
        require_few(self.n_kept)
        self.X = self._rows()

    def _take_numbers(
        self, source: InMemory, design: Design, precision: float, terms: np.ndarray
    ) -> None:
        basis, _, null = design.independent_directions(source, precision)
        self.numbers = np.vstack([block @ basis for _, block in design.blocks(source.shard)])
        self.is_number, self.units = np.zeros_like(self.is_used), np.ones(len(self.is_used))
        self.is_number[0], self.is_number[terms] = design.fit_intercept, True
        self.units[self.is_number] = abs(design.to_terms()).max(axis=1, initial=0)
        self.to_numbers, self.null_numbers = (design.to_terms() @ each for each in (basis, null))

    def _rows(self) -> sparse.csr_array:
        (n_rows, count), width = self.numbers.shape, self.numbers.shape[1] + len(self.codes)
        kind = np.int32 if n_rows * width < 2**31 else np.int64
        values, columns = np.ones((n_rows, width)), np.empty((n_rows, width), kind)
        values[:, :count], columns[:, :count] = self.numbers, np.arange(count)
        columns[:, count:] = (self.codes + self.starts[:-1, None]).T
        offsets = np.arange(0, columns.size + 1, width).astype(kind)
        return sparse.csr_array(
            (values.ravel(), columns.ravel(), offsets), (n_rows, self.starts[-1])
        )

    def to_terms(self, coordinates: np.ndarray) -> np.ndarray:
        """Convert the first axis."""
        terms = np.zeros((len(self.is_number), *coordinates.shape[1:]))
        terms[self.is_number] = self.to_numbers @ coordinates[: self.starts[0]]
        terms[self.levels] = coordinates[self.starts[0] :]
        return terms

    def lone_separators(self) -> np.ndarray:
        """Return 1 or -1 for each level whose rows have one class, but for those of other such."""
        signs, y = np.zeros(len(self.is_number)), self.response.targets
        outcomes = np.column_stack([y < 1, y > 0]).astype(float)
        while True:
            negatives, positives = (self.X.T @ outcomes)[self.starts[0] :].T
            found = (np.sign(positives) - np.sign(negatives)) * self.is_used[self.levels]
            if not found.any():
                return signs
            signs[self.levels] += found
            outcomes[self.X @ np.append(np.zeros(self.starts[0]), abs(found)) > 0] = 0

    def _hessian(
        self, curvatures: np.ndarray, rows: Any = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return its first `n_kept` columns and its diagonal, on some rows."""
        X, starts = self.X if isinstance(rows, slice) else self.X[rows], self.starts
        columns, own = np.zeros((starts[-1], self.n_kept)), [slice(*x) for x in pairwise(starts)]
        sums = X.T @ np.column_stack([curvatures[:, None] * self.numbers[rows], curvatures])
        columns[:, : starts[0]], diagonal = sums[:, :-1], sums[:, -1].copy()
        columns[: starts[0]] = columns[: self.n_kept, : starts[0]].T
        for a, b in combinations(range(len(own)), 2):
            block = columns[own[b], own[a]]
            pairs = self.codes[b, rows] * block.shape[1] + self.codes[a, rows]
            block[:] = np.bincount(pairs, curvatures, block.size).reshape(block.shape)
            if own[b].stop <= self.n_kept:
                columns[own[a], own[b]] = block.T
        diagonal[: starts[0]] = columns.diagonal()[: starts[0]]
        np.fill_diagonal(columns, diagonal[: self.n_kept])
        return columns, diagonal

    def _factor(self, columns: np.ndarray, diagonal: np.ndarray, is_free: np.ndarray) -> _System:
        is_used, count = is_free & (diagonal > 0), self.n_kept
        kept = np.flatnonzero(is_used[:count])
        inverses = np.divide(
            1, diagonal, out=0 * diagonal, where=is_used & (np.arange(len(is_used)) >= count)
        )
        lift = -inverses[:, None] * (columns := columns[:, kept])
        lift[kept, np.arange(len(kept))] = 1
        roots = np.sqrt(diagonal[kept])
        sizes, directions = np.linalg.eigh(columns.T @ lift / np.outer(roots, roots))
        directions, is_real = directions / roots[:, None], sizes > SINGULAR
        core = directions[:, is_real] / sizes[is_real] @ directions[:, is_real].T
        return _System(lift, core, inverses, is_free & ~is_used, lift @ directions[:, ~is_real])

    def _loss(self, scores: np.ndarray) -> float:
        y = self.response.targets
        each = np.log1p(np.exp(-abs(scores))) + abs(scores) * np.where(scores > 0, 1 - y, y)
        return float(self.weights @ each)

    def descend(
        self, scores: np.ndarray, is_free: np.ndarray, start: Any = 0.0, ridge: float = 0.0
    ) -> Iterator[Progress]:
        """Go toward the infimum, from some scores plus those of the levels' `start`.

        It ends unsettled if no step descends, as a wild value may have it.
        """
        self._is_free = is_free = np.append(np.ones(self.starts[0], bool), is_free[self.levels])
        point = np.append(np.zeros(self.starts[0]), np.resize(start, len(self.units))[self.levels])
        scores, y = scores + self.X @ point, self.response.targets
        is_running: Any = False

        def value_at(length: float) -> float:
            moved = point + length * step
            return self._loss(scores + length * moves) + ridge / 2 * (moved @ moved)

        step, moves = 0 * point, 0 * scores
        value = value_at(0)
        while True:
            p, q = expit(scores), expit(-scores)
            residuals = (1 - y) * p - y * q
            is_live = (abs(residuals) + p * q > math.exp(-FAR / 2)) > is_running
            self.residuals, self.variances = residuals * is_live, p * q * is_live
            self._sums = columns, diagonal = self._hessian(self.weights * self.variances)
            np.fill_diagonal(columns, np.add(diagonal, ridge, out=diagonal)[: self.n_kept])
            self.system = self._factor(columns, diagonal, is_free)
            gradient = self.X.T @ (self.weights * self.residuals) + ridge * point
            moves = self.X @ (step := self.system.step(gradient))
            if (decrement := -gradient @ step) <= SETTLED * self.weights.mean():
                if ridge or not (is_new := is_live & (abs(moves) > RUNNING)).any():
                    point = point + step * (value_at(1) <= value * (1 + VALUE_NOISE))
                    yield Progress(self.to_terms(point), value, decrement, True)
                    return
                is_running = is_running | is_new
            else:
                length, lower = 1.0, value_at(1)
                while not lower <= value * (1 + VALUE_NOISE):
                    if (length := length / 2) < VALUE_NOISE:
                        return
                    lower = value_at(length)
                # On a row's exponential tail, Newton's step gains more than a parabola's.
                while 1 <= length < FAR and value - lower > 0.6 * decrement:
                    if not (further := value_at(2 * length)) < lower:
                        break
                    length, lower = 2 * length, further
                point, scores, value = point + length * step, scores + length * moves, lower
                is_running = False
            yield Progress(self.to_terms(point), value, decrement, False)

    def unknown(self, system: _System) -> tuple[Any, np.ndarray]:
        """Return a basis of the directions that have no curvature, and a mask of their terms."""
        null = np.hstack(
            [self.to_terms(system.null), np.zeros((len(self.units), self.null_numbers.shape[1]))]
        )
        null[self.is_number, system.null.shape[1] :] = self.null_numbers
        is_flat = np.zeros(len(self.units), bool)
        is_flat[self.levels] = system.is_flat[self.starts[0] :]
        flat_numbers = self.to_terms(np.eye(len(system.is_flat), self.starts[0]))[
            :, system.is_flat[: self.starts[0]]
        ]
        null = np.hstack([null, flat_numbers]) / self.units[:, None]
        null = orth(null / np.linalg.norm(null, axis=0)) if null.size else null
        basis = sparse.hstack(
            [sparse.csr_array(null), sparse.identity(len(null), format="csc")[:, is_flat]]
        )
        return sparse.csr_array(basis), is_flat | (np.linalg.norm(null, axis=1) > UNTOUCHED)

    def rank(self) -> tuple[int, np.ndarray]:
        """Return that of the last `descend`, and a mask of the collinear terms."""
        system = self.system
        if len(
            rows := np.flatnonzero(self.variances < CLEARLY_CURVED)
        ):  # give those some curvature
            extra = self._hessian(0.1 * self.weights[rows], rows)
            columns, diagonal = map(np.add, self._sums, extra)
            system = self._factor(columns, diagonal, self._is_free)
        count = np.count_nonzero(self._is_free & ~system.is_flat) - system.null.shape[1]
        return count, self.unknown(system)[1]


def _split(matrix: TableMatrix, spans: list[slice]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's codes, the other terms' values, and those terms."""
    owners = np.full(matrix.n_features, -1, np.int32)
    for place, span in enumerate(spans):
        owners[span] = place
    found, terms = owners[matrix.levels], np.flatnonzero(owners < 0)
    codes = [matrix.levels[found == place] - span.start for place, span in enumerate(spans)]
    if any(len(each) != matrix.n_rows for each in codes):
        raise ValueError("X has levels that the model has not seen. Pass the rows of the fit.")
    numbers, is_term = np.zeros((matrix.n_rows, max(1, len(terms)))), matrix.places != IGNORED
    numbers[:, terms.searchsorted(matrix.places[is_term])] = matrix.numbers.array()[:, is_term]
    marks = np.flatnonzero(found < 0)  # of missing numbers
    numbers[
        matrix.offsets.searchsorted(marks, "right") - 1, terms.searchsorted(matrix.levels[marks])
    ] = 1
    return np.array(codes, np.intp), numbers, terms


def minimise_absorbed(
    source: InMemory,
    levels: Levels,
    fit_intercept: bool,
    max_iter: int,
    observer: Observer | None,
    ridge: float,
) -> Solution | None:
    """Like `minimise_or_regularise`, with the ridge on these coordinates. None if it stalls."""
    _ = source.largest_value
    is_free = np.ones(1 + source.costs.n_features, bool)
    rows = Absorbed(source.shard, levels.spans, 1, fit_intercept, 0, is_free)
    separating = np.flatnonzero(signs := rows.lone_separators())
    is_free[[1 + level for level in levels.references(fit_intercept, separating - 1)]] = False
    offsets, n_iter = rows.response.offsets, 0
    offsets = np.zeros(len(rows.weights)) if offsets is None else offsets
    last, status = Progress(0 * signs, 1.0, math.inf, False), "max_iter"
    while True:
        last = last._replace(is_settled=False)
        start = -math.log(ridge) * signs * is_free  # about where the ridge holds a lone row
        steps = rows.descend(offsets, is_free, start, ridge if len(separating) else 0)
        for last in islice(steps, max_iter - n_iter):
            n_iter, gap = n_iter + 1, last.decrement / 2 / last.value
            so_far = partial(np.roll, last.change[:, None], -1, 0), last.value.__float__
            if observer and observer(n_iter, gap, *so_far):
                status = "stopped"
                break
        if len(separating) or not last.is_settled:
            break
        separating = np.flatnonzero(rows.unknown(rows.system)[1] & ~rows.rank()[1])
        if not len(separating := separating[separating > 0]):
            break
    if not (last.is_settled or status == "stopped" or n_iter == max_iter):
        return None
    gap = last.decrement / 2 / last.value
    found = np.roll(last.change[:, None], -1, 0), n_iter, min(gap, 1), math.inf
    return Solution(
        *found, "converged" if last.is_settled else status, last.value, 0, separating - 1
    )
