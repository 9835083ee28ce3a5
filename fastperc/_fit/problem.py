"""Reduce labelled, weighted rows to objectives, and their solutions to one model."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from .._algebra.vectors import Algebra
from .._data.targets import count_outputs
from .._reading.features import with_moments
from .._runtime.memory import require_memory
from .._runtime.parallel import SHORTEST_TASK
from .._solvers.goals import allowed_bound
from .._solvers.method import Observer
from .._solvers.minimise import Solution, minimise
from .._solvers.objective import HessianCache, Objective, WarmState
from .._solvers.ordered import minimise_in_order
from .._solvers.path import compiled_path
from .._solvers.penalty import Penalty
from .._solvers.plan import suits_absorbing
from .._solvers.separation import minimise_or_regularise
from .._sums.curvature import OutOfRangeError
from .._sums.quadratics import MOST_IN_FULL
from .._sums.source import InMemory, RowSource, Sharded, Source
from .absorbed_newton import minimise_absorbed
from .firth import minimise_firth
from .levels import Levels
from .near_copies import minimise_decorrelated
from .reading import FitInfo

MODEL_COPIES = 18  # the solver's history, gradients and preconditioner
ROUNDING_COST = 1e-6  # the share of the objective that float32 coefficients may lose
# Of a class with no weight. It is below any score that float32 data can earn, and sums of many fit.
ABSENT_INTERCEPT = -1e35
# Where no optimum exists, the ridge of this C is added. It leaves a separated row a probability of
# about 1e-5 of being wrong, and moves the other coefficients by far less than `tol` allows.
WEAKEST_C = 1e6


class Model(NamedTuple):
    """Coefficients of shape (n_outputs, n_features), and intercepts."""

    coef: np.ndarray
    intercept: np.ndarray


class Settings(NamedTuple):
    """What to minimise, and how closely."""

    C: float
    l1_ratio: float
    fit_intercept: bool
    target_gap: float
    max_iter: int
    seeks_infimum: bool = False  # where no optimum exists, go on without a ridge
    is_firth: bool = False
    refuses_separation: bool = False  # raise `SeparatedError` there, as soon as that is known

    @property
    def has_l1(self) -> bool:
        return bool(self.l1_ratio) and math.inf > self.C

    def strength(self, weight_unit: float) -> float:
        """Return the penalty's, for weights in this unit."""
        return 0 if math.inf == self.C else 1 / max(self.C * weight_unit, 1e-200)


# Called after each iteration with its number, the gap, and functions that return the mean objective
# and the model so far. True stops the fit.
Watcher = Callable[[int, float, Callable[[], float], Callable[[], Model]], bool]

Recorder = Callable[
    [Objective, np.ndarray], Any
]  # of an objective with a Hessian cache, at its optimum


@contextmanager
def in_range(source: Source, info: FitInfo) -> Iterator[None]:
    """Let sums overflow, since each is tested where it matters, and then name the cause."""
    with suppress(OutOfRangeError), np.errstate(all="ignore"):
        yield
        return
    largest, (lowest, highest) = source.largest_value, source.class_ranges
    sizes = np.maximum(-lowest, highest).max(axis=0)
    if largest > 1e100:
        (name,) = info.name_terms([sizes.argmax()])
        message = f"X holds values as large as {largest:.3g}, whose squares overflow. See {name!r}."
    else:
        (name,) = info.name_terms([np.where(sizes > 0, sizes, np.inf).argmin()])
        message = f"The column {name!r} is so small that its squares underflow. Rescale it."
    raise ValueError(message) from None


def penalty_of(info: FitInfo, levels: Levels, settings: Settings, unit: float) -> Penalty:
    """Return the penalty on all the terms, for weights in this unit."""
    controls, strength = info.controls, settings.strength(unit)
    if controls.is_bounded and levels.spans and not np.any(strength * controls.factors):
        names = info.name_terms(range(levels.n_terms))
        controls = levels.pinned(controls, settings.fit_intercept, names)
    return Penalty((1 - settings.l1_ratio) * strength, settings.l1_ratio * strength, controls)


def attributes_of(info: FitInfo, levels: Levels, settings: Settings) -> dict[str, Any]:
    """Return the fitted attributes that say how to read later rows, and how these ones varied."""
    fitted = info.attributes.copy()
    is_used = {"offset": info.has_offsets, "trials": info.has_trials}
    if arguments := tuple(filter(is_used.get, is_used)):
        fitted["_arguments"] = arguments
    if encoding := info.encoding:
        penalty = penalty_of(info, levels, settings, 1)
        encoding = levels.with_typical(encoding, penalty, settings.fit_intercept)
        with in_range(levels.source, info):
            fitted["_encoding"] = with_moments(encoding, levels.source)
    return fitted


def sure_model(info: FitInfo, n_features: int, label: int) -> Model:
    """Return the model that is sure of one class, and so has no loss if no other has weight."""
    intercept = np.where(np.arange(len(info.classes)) == label, 0, ABSENT_INTERCEPT)
    intercept = (np.diff(intercept) if len(intercept) == 2 else intercept).astype(info.dtype)
    coef = np.zeros((n_features, len(intercept))).clip(*info.controls.bounds)
    return Model(coef.T.astype(intercept.dtype, "C"), intercept)


SURE = Solution(np.empty(0), 0, 0.0, 0.0, "converged", 0.0, 0.0)


def _is_within_bounds(solution: Solution, penalty: Penalty) -> bool:
    """Say whether a minimum that ignored them is one under them, since none binds or ever would."""
    is_bounded = np.resize(
        penalty.is_limited & np.ravel(penalty.lower < penalty.upper), len(solution.parameters) - 1
    )
    is_inside = np.array_equal(penalty.projected(solution.parameters), solution.parameters)
    return is_inside and not is_bounded[solution.separating].any()


class Call(NamedTuple):
    """What `solve` was asked."""

    settings: Settings
    watcher: Watcher | None
    is_final: bool
    recorder: Recorder | None


class LogisticProblem:
    """One weighed data set, with its weightless classes set aside."""

    def __init__(self, source: RowSource, weight_unit: float, info: FitInfo) -> None:
        self.weight_unit, self.info, costs = weight_unit, info, source.costs
        self.given = source  # with every class and column
        self.log: Callable[[str], Any] = str  # it is told of the solver's choices
        self.n_classes = len(info.classes)
        if costs.is_sparse and source.weighing.is_weighted:
            _ = source.largest_value  # passes skip weightless sparse rows, so would miss their NaN
        source = self._take_classes(source)
        # An empty column's coefficient is as near zero as it may be. Leave those out if that saves
        # more than X's copy.
        self.n_features, self.columns = costs.n_features, None
        column_bytes, copy_bytes = 8 * MODEL_COPIES * self.n_outputs, 12 * costs.n_entries
        if costs.is_sparse and column_bytes * costs.n_features > copy_bytes:
            used = source.used_columns()
            if len(used) and column_bytes * (costs.n_features - len(used)) > copy_bytes:
                require_memory(1, self.n_outputs, costs.n_features)
                self.columns, source = used, source.restricted(used)
        self._require_memory(source.costs.n_features)
        self.source, self.levels = source, Levels(info.encoding, source)

    def _take_classes(self, source: RowSource) -> RowSource:
        """Note which have weight, and return the rows with only those."""
        self.n_outputs, totals = source.costs.n_outputs, source.weighing.totals
        self.present = totals.nonzero()[0]
        if not 1 < len(self.present) < self.n_classes:
            return source
        if len(self.present) == 2 and self.info.controls.is_bounded:
            raise ValueError("bounds on several classes need more than two of them to have weight.")
        new_labels, count = np.maximum(np.cumsum(totals > 0) - 1, 0), len(self.present)
        return source.with_response(methodcaller("relabelled", new_labels, count_outputs(count)))

    def _require_memory(self, n_features: int) -> None:
        require_memory(MODEL_COPIES, self.n_outputs, n_features)

    @property
    def learnt(self) -> np.ndarray:
        """A mask of the classes about which the rows say something."""
        totals = self.given.weighing.totals
        return totals > 0 if len(self.present) > 1 else np.zeros(len(totals), bool)

    @property
    def runs_in_parallel(self) -> bool:
        """Whether fits on these rows should have a thread each, rather than share out passes."""
        return isinstance(self.given, InMemory) and self.given.costs.one_pass > SHORTEST_TASK / 2

    @property
    def has_compiled_paths(self) -> bool:
        """Whether a kernel may take many fits at a time, without the GIL."""
        return isinstance(self.given, InMemory) and not self.info.orders

    def on(self, source: RowSource, info: FitInfo) -> "LogisticProblem":
        """Return the problem on the same rows with other weights."""
        return LogisticProblem(source, self.weight_unit, info)

    def penalty(self, settings: Settings, divisor: float = 1.0) -> Penalty:
        """Return the penalty on the source's columns, were its weights further divided."""
        penalty = penalty_of(self.info, self.levels, settings, self.weight_unit * divisor)
        return penalty if self.columns is None else penalty.restricted(self.columns)

    def objectives(
        self, settings: Settings, model: Model
    ) -> Iterator[tuple[Objective, np.ndarray]]:
        """Yield each that `solve` would minimise, and its part of a model."""
        terms = self.penalty(settings), settings.fit_intercept, Algebra(self.info.workers)
        yield Objective(self.source, *terms), self._parameters(model, settings)

    def attributes(self, settings: Settings) -> dict[str, Any]:
        """Return `attributes_of` these rows."""
        return attributes_of(self.info, self.levels, settings)

    def solve(
        self,
        settings: Settings,
        start: Model | None,
        watcher: Watcher | None = None,
        is_final: bool = False,
        warm_state: WarmState | None = None,
        recorder: Recorder | None = None,
    ) -> tuple[Model, list[Solution]]:
        """Return the fitted model, and how each of its objectives was minimised.

        If the start `is_final`, return it, and solve only to bound its distance from the optimum.
        """
        if len(self.present) == 1:
            _ = self.source.largest_value  # no pass is made, so none would meet a NaN
            return sure_model(self.info, self.n_features, self.present[0]), [SURE]
        initial = None if start is None else self._parameters(start, settings)
        with in_range(self.given, self.info):
            call = Call(settings, watcher, is_final, recorder)
            parameters, solutions = self._solve_each(call, initial, warm_state)
        dtype = self.info.dtype
        if dtype != np.float64 and any(each.parameters.dtype != dtype for each in solutions):
            dtype = np.dtype(np.float64)
        return self._model(parameters, dtype), solutions

    def solve_path(
        self, settings: Settings, Cs: np.ndarray, last: tuple[Model, float] | None, watcher: Any
    ) -> Iterator[tuple[Model, list[Solution]]]:
        """Yield stacks of models at the first of some rising Cs, for as long as a kernel can.

        `last` is the model at a lower C, and that C. A watcher is told nothing, but may stop them.
        """
        settings = settings._replace(C=float(Cs[0]))
        is_in_range = 1e-100 < settings.C * self.weight_unit < 1e100
        if len(self.present) == 1 or not (self.has_compiled_paths and is_in_range):
            return
        penalty, algebra = self.penalty(settings), Algebra(self.info.workers)
        objective = Objective(self.source, penalty, settings.fit_intercept, algebra)
        objective.log, start = self.log, None
        strengths = settings.C / Cs
        if last:
            start = self._parameters(last[0], settings), settings.C / last[1]
        limits = settings.target_gap, settings.max_iter, watcher
        for stack, solutions in compiled_path(objective, strengths, start, *limits):
            for each in stack if self.levels.spans else ():
                each[:] = self.levels.settled(each, penalty, settings.fit_intercept)
            yield self._model(stack, np.dtype(float)), solutions

    def _solve_each(
        self, call: Call, initial: np.ndarray | None, warm_state: WarmState | None
    ) -> tuple[np.ndarray, list[Solution]]:
        """Return the parameters, and a solution per objective, which keeps only their dtype."""
        settings, costs, algebra = call.settings, self.source.costs, Algebra(self.info.workers)
        penalty = self.penalty(settings)
        parameters = np.empty((costs.n_features + 1, costs.n_outputs))
        objective = Objective(self.source, penalty, settings.fit_intercept, algebra, warm_state)
        observer = self.observer(call, parameters, slice(None), objective.total_weight)
        solution = self.minimum(
            settings, self.prepared(call, objective), self.weight_unit, initial, observer
        )
        return parameters, [self.finished(call, objective, solution, initial, parameters)]

    def observer(
        self, call: Call, parameters: np.ndarray, outputs: Any, weight: float
    ) -> Observer | None:
        """Show the watcher the whole model, as some outputs of its parameters change."""
        if (watcher := call.watcher) is None:
            return None

        def observe(n_iter: int, gap: float, latest: Callable, value: Callable) -> bool:
            def model() -> Model:
                parameters[:, outputs] = latest()
                return self._model(parameters, self.info.dtype)

            return watcher(n_iter, gap, lambda: value() / weight, model)

        return observe

    def prepared(self, call: Call, objective: Objective) -> Objective:
        """Give an objective the log, and a Hessian cache if it is to be recorded."""
        size = (objective.costs.n_features + 1) * objective.costs.n_outputs
        objective.hessian_cache = HessianCache(size > MOST_IN_FULL) if call.recorder else None
        objective.log = self.log
        return objective

    def minimum(
        self,
        settings: Settings,
        objective: Objective,
        unit: float,
        start: np.ndarray | None,
        observer: Observer | None,
    ) -> Solution:
        """Minimise one whose weights are in this unit, under a weak ridge if it has no optimum."""

        def solve(objective: Objective, start: Any, target_gap: float, max_iter: int) -> Solution:
            def run(objective: Objective, start: Any, observer: Observer | None) -> Solution:
                arguments = objective, start, target_gap, max_iter, observer
                if settings.seeks_infimum:
                    return minimise(*arguments)
                return minimise_or_regularise(
                    *arguments, None if settings.refuses_separation else ridge
                )

            return minimise_decorrelated(objective, start, observer, run)

        limits, ridge = (settings.target_gap, settings.max_iter), 1 / WEAKEST_C / max(1, unit)
        if settings.is_firth:
            return self._firth_minimum(settings, unit, observer)
        if self._suits_absorbing(objective, start) and not settings.seeks_infimum:
            found = self._absorbed_minimum(objective, settings.max_iter, observer, ridge)
            if found and _is_within_bounds(found, objective.penalty):
                return found
            start = found.parameters if found else start
        if orders := self.info.orders:
            totals = Levels(self.info.encoding, objective.source).totals
            solution = minimise_in_order(objective, orders, totals, solve, start, *limits)
        else:
            solution = solve(objective, start, *limits)
        if self.columns is not None and len(solution.separating):
            return solution._replace(separating=self.columns[solution.separating])
        return solution

    def _absorbed_minimum(
        self, objective: Objective, max_iter: int, observer: Observer | None, ridge: float
    ) -> Solution | None:
        """Return that with no bounds, with each column's levels measured from their reference."""
        objective.log("method: Newton's, with the levels of one column absorbed")
        unbounded = objective.under(Penalty(0.0))
        if not (found := minimise_absorbed(unbounded, self.levels, max_iter, observer, ridge)):
            return None
        settled = self.levels.settled(found.parameters, unbounded.penalty, objective.fit_intercept)
        return found._replace(parameters=settled)

    def _suits_absorbing(self, objective: Objective, start: np.ndarray | None) -> bool:
        spans = self.levels.spans
        if not spans or self.info.orders or not isinstance(objective.source, InMemory):
            return False
        return suits_absorbing(objective, max(span.stop - span.start for span in spans), start)

    def _firth_minimum(
        self, settings: Settings, unit: float, observer: Observer | None
    ) -> Solution:
        if self.n_outputs > 1 or not isinstance(self.source, Sharded):
            raise ValueError("firth=True is for one label of two classes, and for X off a device.")
        references = [*self.levels.references(settings.fit_intercept)]
        columns = np.delete(np.arange(self.source.costs.n_features), references)
        limits = settings.max_iter, observer
        return minimise_firth(self.source, columns, settings.fit_intercept, unit, *limits)

    def finished(
        self,
        call: Call,
        objective: Objective,
        solution: Solution,
        start: np.ndarray | None,
        out: np.ndarray,
    ) -> Solution:
        """Record it, settle its levels into `out`, and round it to float32 if that is harmless."""
        record = call.recorder and call.recorder(objective, solution.parameters)
        if call.is_final and start is not None:
            solution = solution.moved_to(objective.evaluate(start))
        penalty, allowed = objective.penalty, allowed_bound(call.settings.target_gap)
        out[...] = found = self.levels.settled(
            solution.parameters, penalty, objective.fit_intercept, self.info.orders
        )
        if self.info.dtype != np.float64 and not call.settings.is_firth:
            narrow = found.astype(self.info.dtype)
            rounded, wide = solution, narrow.astype(float)
            if not np.array_equal(wide, found):
                rounded = solution.moved_to(objective.near(found, wide, solution.value))
            cost = (rounded.value - solution.value) / (solution.value + solution.floor)
            if np.array_equal(penalty.projected(wide), wide) and cost <= max(
                ROUNDING_COST, allowed
            ):
                solution, found = rounded, narrow
        return solution._replace(parameters=found[:0].copy(), record=record)

    def _parameters(self, model: Model, settings: Settings) -> np.ndarray:
        parameters = np.empty((self.source.costs.n_features + 1, len(model.coef)))
        parameters[:-1] = model.coef.T if self.columns is None else model.coef.T[self.columns]
        parameters[-1] = model.intercept if settings.fit_intercept else 0
        if len(self.present) < self.n_classes:
            parameters = parameters.take(self.present, axis=1)  # in C order
            if len(self.present) == 2:
                parameters = np.diff(parameters)
        return parameters

    def _model(self, parameters: np.ndarray, dtype: np.dtype) -> Model:
        """Return one, or a stack of them from a stack of parameters."""
        controls, parameters = self.info.controls, parameters.swapaxes(-1, -2)
        if len(self.present) < self.n_classes:
            if parameters.shape[-2] == 1:
                parameters = parameters * [[-0.5], [0.5]]
            fitted, (*stack, _, width) = parameters, parameters.shape
            parameters = np.zeros((*stack, self.n_classes, width))
            parameters[..., -1] = ABSENT_INTERCEPT
            if controls.is_bounded:
                parameters[..., :-1] = np.clip(0, *controls.bounds).T
            parameters[..., self.present, :] = fitted
        # The order that suits this X most likely suits the X to predict for.
        order: Any = "F" if self.source.costs.is_sparse and parameters.ndim == 2 else "C"
        coef = np.zeros((*parameters.shape[:-1], self.n_features), dtype, order)
        if self.columns is not None and controls.is_bounded:
            coef[:] = np.clip(0, *controls.bounds).T
        coef[..., slice(None) if self.columns is None else self.columns] = parameters[..., :-1]
        return Model(coef, parameters[..., -1].astype(dtype))
