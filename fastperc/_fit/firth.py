"""Firth's (1993) objective: the loss, less half the log-determinant of its Hessian.

It has a finite minimum on any rows (Kosmidis and Firth, 2021), but it is not convex, so descent
proves only that it has reached a local one. A row with a wild value makes two: it is awake, with a
score near zero and so much curvature that it raises the determinant, or asleep far on its own side.
Every search, with terms held or not, tries such rows both ways.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.optimize import brentq
from scipy.special import ndtri

from .._algebra.lbfgs import History
from .._algebra.vectors import Algebra
from .._runtime.parallel import Workers
from .._solvers.goals import UNPROVEN_GAP
from .._solvers.method import Method, Observer, Proposal
from .._solvers.minimise import Solution
from .._solvers.objective import VALUE_NOISE, Objective
from .._solvers.penalty import Penalty
from .._solvers.separation import minimise_or_regularise
from .._sums.source import InMemory, Sharded
from .design import EPSILON, TOO_FAR, Design, require_few, unmixed
from .firth_sums import FAR, FirthSums, distinct_rows, merged_root, pivoted_factor

PAIRS = 10  # they learn what the preconditioner leaves out of the log-determinant's Hessian
KEPT_BYTES = 2**26  # of coordinates, which each of a summary's many descents would find again
LONGEST_MOVE = 5  # the root mean square of a step in the scores; logistf limits its steps so too
START_GAP, START_STEPS = 1e-8, 100  # of the unpenalised fit, as by default; and wild values take 40
END_ERROR = 1e-7  # of an interval's end, as a share of its usual distance
# If the other rows give a far row's score a variance v, they curve the objective by 1 / v along it,
# and its own part of the log-determinant by no less than -1 / 8. So two minima need more than this.
WILD_VARIANCE = 8


class _Point(NamedTuple):
    position: np.ndarray
    value: float
    gradient: np.ndarray
    root: np.ndarray  # R'R is the loss's Hessian, were each row's leverage more weight
    size: float  # against which a change of the value is small or not


_Descent = tuple[_Point, int, float, str]  # with its steps, its gap and a status


def _is_lower(point: _Point, other: _Point) -> bool:
    return point.value < other.value - START_GAP * other.size


def _inverse(triangle: np.ndarray) -> np.ndarray:
    """Invert an upper one. If it is singular, the result is NaN."""
    inverse, is_singular = dtrtri(triangle) if triangle.size else (triangle, 0)
    return inverse * np.nan if is_singular else inverse


def _through(whitener: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return whitener @ (vector @ whitener)


def _moved(position: np.ndarray, directions: np.ndarray, rows: Any, values: Any) -> np.ndarray:
    """Return the nearest position, along some directions, at which rows have these products."""
    lengths = np.linalg.norm(along := rows @ directions, axis=1)
    inverse = directions @ np.linalg.pinv(along / lengths[:, None]) / lengths
    for _ in range(3):  # each round gains the digits that a huge row cancels
        position = position + inverse @ (values - rows @ position)
    return position


def _error(point: _Point, term: np.ndarray) -> float:
    """Return about the standard error there of a combination of the coordinates."""
    triangle, order = pivoted_factor(point.root)
    return float(np.linalg.norm(term[order] @ _inverse(triangle)))


def _whitener(point: _Point, directions: np.ndarray) -> np.ndarray:
    """Return W, such that WW' inverts the curvature along some directions."""
    return _inverse(np.asarray(np.linalg.qr(point.root @ directions, "r")))


def _may_pay(point: _Point, directions: np.ndarray, rows: np.ndarray) -> bool:
    """Say whether waking some rows may gain what it costs, by the quadratic model there.

    A row whose score has the variance v gains under log(1 + v) / 2. The model is rough, so that
    gain is taken four times.
    """
    variances = np.sum((rows @ directions @ _whitener(point, directions)) ** 2, axis=1)
    costs = (rows @ point.position) ** 2 / (2 * variances)
    return not costs.max(initial=0) > 2 * np.log1p(variances).sum()


class _FirthSteps(Method):
    """L-BFGS along some directions. The objective is not convex, so it seeks no proof."""

    def __init__(self, firth: "Firth", point: _Point, directions: np.ndarray) -> None:
        super().__init__(UNPROVEN_GAP)
        self.firth, self.point, self.directions = firth, point, directions
        self.history = History(Algebra(Workers(1)), directions.shape[1:], PAIRS)

    def parameters(self) -> _Point:
        return self.point

    def value(self) -> float:
        return self.point.value

    def propose(self) -> Proposal:
        point, whitener = self.point, _whitener(self.point, self.directions)
        self.gradient = point.gradient @ self.directions
        self.step = self.history.direction(self.gradient, partial(_through, whitener), 1)
        self.move = self.directions @ self.step
        longest = LONGEST_MOVE / max(math.hypot(*self.move), LONGEST_MOVE)
        self.trials: dict[float, _Point] = {}
        decrement = -self.gradient @ self.step
        # A sleeping row is a wall, which only a costly search comes near enough to see.
        return Proposal(point.value, point.size, decrement, VALUE_NOISE, longest, is_costly=True)

    def decrease_at(self, length: float) -> float:
        if trial := self.firth.evaluate(self.point.position + length * self.move):
            self.trials[length] = trial
        return self.point.value - trial.value if trial else -self.point.size

    def accept(self, length: float, decrease: float) -> None:
        self.point = self.trials[length]
        if length < 1:  # the curvature there is another
            self.history.clear()
        else:
            gradients = self.gradient, self.point.gradient @ self.directions
            self.history.add((0 * self.step, self.step), gradients)


class Firth:
    """The objective on some free terms, of which the intercept is the first if there is one."""

    def __init__(self, source: Sharded, design: Design, basis: np.ndarray, unit: float) -> None:
        self.source = source
        self.sums = FirthSums(design, basis, unit)
        if isinstance(source, InMemory) and 8 * source.costs.n_rows * len(basis) <= KEPT_BYTES:
            self.sums = self.sums._replace(kept=tuple(self.sums.coordinates(source.shard)))
        self.to_terms = design.to_terms() @ basis

    def _factor(self, position: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Do as `pivoted_factor`, but by Cholesky unless its errors would show in the value."""
        with suppress(np.linalg.LinAlgError):
            triangle = np.linalg.cholesky(hessian).T
            if (triangle.diagonal() ** 2 * VALUE_NOISE > EPSILON * hessian.diagonal()).all():
                return triangle, np.arange(len(position))
        return pivoted_factor(self.source.reduce(self.sums.root, position, merge=merged_root))

    @np.errstate(all="ignore")
    def evaluate(self, position: np.ndarray) -> _Point | None:
        """Return None where the Hessian has underflowed."""
        loss, hessian = self.source.reduce(self.sums.loss, position)
        triangle, order = self._factor(position, hessian)
        value, back = loss - np.log(abs(triangle.diagonal())).sum(), np.argsort(order)
        gradient, added = self.source.reduce(self.sums.gradient, position, _inverse(triangle)[back])
        try:
            root = np.linalg.cholesky(np.eye(len(added)) + added).T @ triangle[:, back]
        except np.linalg.LinAlgError:
            return None
        point = _Point(position, value, gradient, root, loss + len(position))
        return point if math.isfinite(value + gradient.sum() + root.sum()) else None

    def descend(
        self,
        point: _Point,
        directions: np.ndarray,
        max_iter: int = 1000,
        observer: Callable[[int, float, Callable[[], _Point], Callable], bool] | None = None,
    ) -> _Descent:
        """Move along some directions. Return the point, the steps, the gap and a status."""
        if not directions.size:
            return point, 0, 0.0, "converged"
        steps = _FirthSteps(self, point, directions)
        status = steps.run(max_iter, observer)  # type: ignore[arg-type]
        return steps.point, steps.loop.n_steps, steps.loop.gap, status

    @cached_property
    def _far_rows(self) -> np.ndarray:
        return self.source.reduce(self.sums.far_rows, merge=distinct_rows)

    @cached_property
    def _information(self) -> float:
        """That of a unit move, were the columns of no use. Otherwise it is less."""
        totals = self.source.reduce(self.sums.totals)
        return totals.prod() / totals.sum()

    def _minima(self, first: _Descent, directions: np.ndarray, max_iter: int = 1000) -> list:
        """Return a descent and others, lowest first, which start with the wild rows set otherwise.

        They are all awake, or all asleep, or as in the lowest so far with one of them changed.
        """
        found, rows = [first], self._far_rows
        if not len(rows):
            return found
        variances = np.sum((rows @ directions) ** 2, axis=1) / self._information
        rows, logs = rows[is_wild := variances > WILD_VARIANCE], np.log(variances[is_wild])
        tried: set[bytes] = set()  # the states that have been starts
        ends: set[bytes] = set()

        def asleep(point: _Point) -> np.ndarray:
            return rows @ point.position > logs  # where a leverage falls from near 1 to near 0

        def is_known(_: int, gap: float, point: Callable, value: Callable) -> bool:
            return asleep(point()).tobytes() in ends and not _is_lower(point(), found[0][0])

        while len(rows):
            is_asleep = asleep(best := found[0][0])
            ends.add(is_asleep.tobytes())
            changes = [*np.eye(len(rows), dtype=bool), is_asleep, ~is_asleep]
            fresh = [each for each in changes if (is_asleep ^ each).tobytes() not in tried | ends]
            if not fresh:
                break
            tried.add((is_asleep ^ (is_changed := fresh[0])).tobytes())
            if not _may_pay(best, directions, rows[is_changed & is_asleep]):
                continue
            # A sleeper starts just past the ridge between the two minima, where its pull of
            # v exp(-margin) yields to the others' of 1 / v. From far off, a step could skip one.
            wanted = np.where(is_changed, 2 * (logs + 1) * ~is_asleep, rows @ best.position)
            is_set = is_changed | ~is_asleep  # the others that are awake stay so
            position = _moved(best.position, directions, rows[is_set], wanted[is_set])
            # Rows that nearly depend on each other can take some states only very far out.
            is_near = np.linalg.norm(position) < FAR * (1 + np.linalg.norm(best.position))
            if is_near and (start := self.evaluate(position)):
                trial = self.descend(start, directions, max_iter, is_known)
                if trial[-1] != "stopped":
                    found.insert(0 if _is_lower(trial[0], best) else len(found), trial)
        return found

    def minimum(self, max_iter: int = 1000, observe: Any = None) -> _Descent:
        """Return the lowest of the local minima that it finds, as `descend` does.

        The first starts are the likelihood's optimum and zero.
        """
        directions = np.eye(self.to_terms.shape[1])
        starts = self._likeliest(), self.evaluate(np.zeros(len(directions)))
        if not (points := [each for each in starts if each]):
            raise ValueError("firth=True cannot start: the offsets leave the rows no curvature.")
        best = self.descend(points[0], directions, max_iter, observe)
        if best[-1] == "stopped":
            return best
        other = self.descend(points[1], directions, max_iter) if points[1:] else best
        best = other if _is_lower(other[0], best[0]) else best
        return self._minima(best, directions, max_iter)[0]

    def _likeliest(self) -> _Point | None:
        """Return the point of the unpenalised fit or, if that has no optimum, of a ridge's."""
        design, source = self.sums.design, self.source
        if not len(design.columns):
            return None
        is_whole = len(design.columns) == source.costs.n_features
        part = source if is_whole else source.restricted(design.columns)
        objective = Objective(part, Penalty(0.0), design.fit_intercept, Algebra(Workers(1)))
        with np.errstate(all="ignore"):
            solution = minimise_or_regularise(objective, None, START_GAP, START_STEPS, None, 1.0)
        gram, products = source.reduce(self.sums.projection, solution.parameters[:, 0])
        return self.evaluate(np.linalg.solve(gram, products))

    def _held(self, near: _Point, terms: Any, values: Any) -> tuple[_Descent, np.ndarray]:
        """Descend with some terms at these values. Return the directions that are left, too."""
        held, everywhere = self.to_terms[terms], np.eye(len(near.position))
        directions = np.linalg.qr(held.T, "complete")[0][:, len(held) :]
        directions = unmixed(directions, -np.arange(len(directions)))  # as the basis is
        nearest = _moved(near.position, everywhere, held, values)
        # The other terms make up for the move, as the curvature says they would.
        rotation, triangle = np.linalg.qr(near.root @ directions)
        strain = near.root @ (nearest - near.position) @ rotation
        start = self.evaluate(nearest - directions @ (_inverse(triangle) @ strain))
        start = start or self.evaluate(_moved(0 * nearest, everywhere, held, values))
        if not start:  # too few rows have any curvature
            return (near._replace(value=math.inf), 0, 0.0, "stalled"), directions[:, :0]
        return self.descend(start, directions), directions

    def lowest(self, near: _Point, terms: Any, values: Any) -> _Point:
        """Return the lowest point at which some terms have these values."""
        return self._minima(*self._held(near, terms, values))[0][0]

    def _end(self, inner: _Point, term: int, stride: float, best: _Point, target: float) -> float:
        """Return where a term's profile rises past the target, going outwards from a point."""
        middle, points = self.to_terms[term] @ inner.position, {0.0: inner}

        def excess(steps: float) -> float:
            if steps not in points:
                near = points[min(points, key=lambda other: abs(other - steps))]
                points[steps] = self._held(near, [term], middle + steps * stride)[0][0]
            return math.sqrt(2 * np.clip(points[steps].value - best.value, 0, 1e300)) - target

        start = 0.0
        while True:
            low, reach = start, 1.0
            while excess(low + reach) < 0:
                low, reach = low + reach, 2 * reach
            steps = brentq(excess, low, low + reach, xtol=END_ERROR)
            if not len(self._far_rows) or steps < start + 10 * END_ERROR:
                return middle + steps * stride
            # That followed one minimum. If another is lower at its end, the interval goes on.
            near = points[max(each for each in points if excess(each) < 0)]
            points = {(start := steps): self.lowest(near, [term], middle + steps * stride)}
            if excess(steps) > -100 * END_ERROR:
                return middle + steps * stride

    def profile(self, best: _Point, term: int, error: float, confidence: float) -> tuple:
        """Return the ends of a term's interval by the profile likelihood, and twice its gain.

        The interval spans every local minimum that is not rejected.
        """
        held, target = self.to_terms[term], ndtri((1 + confidence) / 2)
        found = self._minima((best, 0, 0.0, "converged"), np.eye(len(held)))
        inside = [each for each, *_ in found if 2 * (each.value - best.value) < target**2]
        ends = []
        for sign in -1, 1:
            inner = max(inside, key=lambda each: sign * held @ each.position)
            scale = _error(inner, held) / _error(best, held)
            ends.append(self._end(inner, term, sign * target * error * scale, best, target))
        return *ends, 2 * max(self.lowest(best, [term], 0).value - best.value, 0)


def minimise_firth(
    source: Sharded,
    columns: np.ndarray,
    fit_intercept: bool,
    unit: float,
    max_iter: int,
    observer: Observer | None,
) -> Solution:
    """Fit some columns, and hold the others at zero."""
    require_few(len(columns) + fit_intercept)
    _ = source.largest_value
    design = Design.of(source, columns, fit_intercept)
    firth = Firth(source, design, design.independent_directions(source, 0)[0], unit)

    def parameters(point: _Point) -> np.ndarray:
        whole = np.zeros((source.costs.n_features + 1, 1))
        whole[[-1] * fit_intercept + columns.tolist(), 0] = firth.to_terms @ point.position
        return whole

    def observe(n_iter: int, gap: float, point: Callable, value: Callable) -> bool:
        so_far = partial(parameters, point()), lambda: value() / unit
        return bool(observer and observer(n_iter, gap, *so_far))

    point, n_iter, gap, status = firth.minimum(max_iter, observe)
    # Nearly equal columns have huge coefficients, whose rounding errors may undo the fit.
    found = parameters(point)
    lost = unit * source.evaluate(found)[0] - (point.size - len(point.position))
    if status == "converged" and lost > TOO_FAR * point.size:
        status, gap = "stalled", lost / point.size
    return Solution(found, n_iter, gap, math.inf, status, point.size / unit, 0.0)
