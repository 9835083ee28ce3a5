"""Reduce labelled, weighted rows to objectives, and their solutions to one model."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from .._algebra.vectors import Algebra
from .._data.targets import count_outputs
from .._runtime.memory import require_memory
from .._solvers.minimise import Solution, minimise
from .._solvers.objective import Memo, Objective, Trail
from .._solvers.penalty import Penalty
from .._solvers.separation import minimise_or_regularise
from .._solvers.stopping import allowed_bound
from .._sums.curvature import OutOfRangeError
from .._sums.quadratics import MOST_IN_FULL
from .._sums.source import RowSource
from .levels import Levels
from .reading import Outline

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

    @property
    def has_l1(self) -> bool:
        return bool(self.l1_ratio) and math.inf > self.C

    def strength(self, weight_unit: float) -> float:
        """Return the penalty's, for weights in this unit."""
        return 0 if math.inf == self.C else 1 / max(self.C * weight_unit, 1e-200)


# Called after each iteration with its number, the gap, and functions that return the mean objective
# and the model so far. True stops the fit.
Watcher = Callable[[int, float, Callable[[], float], Callable[[], Model]], bool]


@contextmanager
def in_range(source: RowSource, outline: Outline) -> Iterator[None]:
    """Let sums overflow, since each is tested where it matters, and then name the cause."""
    with suppress(OutOfRangeError), np.errstate(all="ignore"):
        yield
        return
    largest, (lowest, highest) = source.largest_value, source.class_ranges
    sizes = np.maximum(-lowest, highest).max(axis=0)
    if largest > 1e100:
        (name,) = outline.name_terms([sizes.argmax()])
        message = f"X holds values as large as {largest:.3g}, whose squares overflow. See {name!r}."
    else:
        (name,) = outline.name_terms([np.where(sizes > 0, sizes, np.inf).argmin()])
        message = f"The column {name!r} is so small that its squares underflow. Rescale it."
    raise ValueError(message) from None


class LogisticProblem:
    """One weighed data set, with its weightless classes set aside."""

    def __init__(
        self, source: RowSource, weight_unit: float, outline: Outline, one_vs_rest: bool = False
    ) -> None:
        self.weight_unit, self.outline, costs = weight_unit, outline, source.costs
        self.given = source  # with every class and column
        self.log: Callable[[str], Any] | None = None  # it is told of the solver's choices
        self.n_classes = max(2, costs.n_outputs)
        self.one_vs_rest = one_vs_rest and self.n_classes > 2
        if costs.is_sparse and source.weighing.is_weighted:
            _ = source.largest_value  # passes skip weightless sparse rows, so would miss their NaN
        self.present = source.weighing.totals.nonzero()[0]
        n_present = len(self.present)
        if 1 < n_present < self.n_classes:
            if n_present == 2 and outline.controls.is_bounded and not self.one_vs_rest:
                raise ValueError(
                    "bounds on several classes need more than two of them to have weight."
                )
            new_labels = np.maximum(np.cumsum(source.weighing.totals > 0) - 1, 0)
            source = source.with_response(
                methodcaller("relabelled", new_labels, count_outputs(n_present))
            )
        # An empty column's coefficient is as near zero as it may be. Leave those out if that saves
        # more than X's copy.
        self.n_features, self.columns = costs.n_features, None
        column_bytes, copy_bytes = 8 * MODEL_COPIES * costs.n_outputs, 12 * costs.n_entries
        if costs.is_sparse and column_bytes * costs.n_features > copy_bytes:
            used = source.used_columns()
            if len(used) and column_bytes * (costs.n_features - len(used)) > copy_bytes:
                require_memory(1, costs.n_outputs, costs.n_features)
                self.columns, source = used, source.restricted(used)
        n_copies = 3 if self.one_vs_rest else MODEL_COPIES
        require_memory(n_copies, costs.n_outputs, source.costs.n_features)
        self.source, self.levels = source, Levels(outline.encoding, source)

    def penalty(self, settings: Settings) -> Penalty:
        """Return the penalty on the source's columns."""
        controls, strength = self.outline.controls, settings.strength(self.weight_unit)
        if controls.is_bounded and self.levels.spans and not np.any(strength * controls.factors):
            names = self.outline.name_terms(range(self.n_features))
            controls = self.levels.pinned(controls, settings.fit_intercept, names)
        controls = controls if self.columns is None else controls.restricted(self.columns)
        return Penalty((1 - settings.l1_ratio) * strength, settings.l1_ratio * strength, controls)

    def attributes(self, settings: Settings) -> dict[str, Any]:
        """Return the fitted attributes that say how to read later rows."""
        outline, fitted = self.outline, self.outline.attributes.copy()
        if arguments := ("offset",) * outline.has_offsets + ("trials",) * outline.has_trials:
            fitted["_arguments"] = arguments
        if encoding := outline.encoding:
            penalty = self.penalty(settings)
            fitted["_encoding"] = self.levels.with_typical(
                encoding, penalty, settings.fit_intercept
            )
        return fitted

    def solve(
        self,
        settings: Settings,
        start: Model | None,
        watcher: Watcher | None = None,
        is_final: bool = False,
        trail: Trail | None = None,
        finish: Callable[[Objective, Solution], Any] | None = None,
    ) -> tuple[Model, list[Solution]]:
        """Return the fitted model, and how each of its objectives was minimised.

        If the start `is_final`, return it, and solve only to bound its distance from the optimum.
        `finish` is shown each objective, with a memo, once it is minimised.
        """
        if len(self.present) == 1:
            return self._sure_model(), [Solution(np.empty(0), 0, 0.0, 0.0, "converged", 0.0, 0.0)]
        initial = None if start is None else self._parameters(start, settings)
        with in_range(self.given, self.outline):
            return self._solve_each(settings, initial, watcher, is_final, trail, finish)

    def _sure_model(self) -> Model:
        """Return the model that is sure of the only class with weight, and so has no loss."""
        _ = self.source.largest_value  # no pass is made, so none would meet a NaN
        intercept = np.where(np.arange(self.n_classes) == self.present, 0, ABSENT_INTERCEPT)
        intercept = (np.diff(intercept) if self.n_classes == 2 else intercept).astype(
            self.outline.dtype
        )
        coef = np.zeros((self.n_features, len(intercept))).clip(*self.outline.controls[1:])
        return Model(coef.T.astype(intercept.dtype, "C"), intercept)

    def _objectives(
        self, settings: Settings, trail: Trail | None
    ) -> Iterator[tuple[slice, Objective]]:
        """Yield each objective, after the outputs that it fits."""
        rest = self.penalty(settings), settings.fit_intercept, Algebra(self.outline.workers)
        if not self.one_vs_rest:
            yield slice(None), Objective(self.source, *rest, trail)
            return
        for index in range(len(self.present)):
            relabel = methodcaller("relabelled", np.arange(len(self.present)) == index, 1)
            yield slice(index, index + 1), Objective(self.source.with_response(relabel), *rest)

    def _solve_each(
        self,
        settings: Settings,
        initial: np.ndarray | None,
        watcher: Watcher | None,
        is_final: bool,
        trail: Trail | None,
        finish: Callable[[Objective, Solution], Any] | None,
    ) -> tuple[Model, list[Solution]]:
        costs, dtype = self.source.costs, self.outline.dtype
        n_outputs = len(self.present) if self.one_vs_rest else costs.n_outputs
        parameters, solutions = np.zeros((costs.n_features + 1, n_outputs)), []

        def observe(
            outputs: slice, weight: float, n_iter: int, gap: float, latest: Any, value: Any
        ) -> bool:
            def model() -> Model:
                parameters[:, outputs] = latest()
                return self._model(parameters, self.outline.dtype)

            assert watcher is not None
            return watcher(n_iter, gap, lambda: value() / weight, model)

        for outputs, objective in self._objectives(settings, trail):
            start = None if initial is None else np.ascontiguousarray(initial[:, outputs])
            observer = watcher and partial(observe, outputs, objective.total_weight)
            objective.memo = Memo(parameters[:, outputs].size > MOST_IN_FULL) if finish else None
            objective.log = self.log
            solution = self._minimise(objective, start, settings, observer)
            if finish:
                finish(objective, solution)
            if is_final and start is not None:
                solution = solution.moved_to(objective.evaluate(start))
            settled = self.levels.settled(
                solution.parameters, objective.penalty, settings.fit_intercept
            )
            solution = solution._replace(parameters=settled)
            parameters[:, outputs] = solution.parameters
            if self.outline.dtype != np.float64:
                narrow = solution.parameters.astype("f").astype(float)
                rounded = solution.moved_to(objective.evaluate(narrow))
                cost = (rounded.value - solution.value) / (solution.value + solution.floor)
                is_within = np.array_equal(
                    objective.penalty.projected(rounded.parameters), rounded.parameters
                )
                if is_within and cost <= max(ROUNDING_COST, allowed_bound(settings.target_gap)):
                    solution = rounded
                else:
                    dtype = np.dtype(np.float64)
            solutions.append(solution._replace(parameters=np.empty(0)))
        return self._model(parameters, dtype), solutions

    def _minimise(
        self, objective: Objective, start: np.ndarray | None, settings: Settings, observer: Any
    ) -> Solution:
        arguments = objective, start, settings.target_gap, settings.max_iter, observer
        if settings.seeks_infimum:
            return minimise(*arguments)
        solution = minimise_or_regularise(*arguments, 1 / WEAKEST_C / max(1, self.weight_unit))
        if self.columns is not None and len(solution.separating):
            return solution._replace(separating=self.columns[solution.separating])
        return solution

    def _parameters(self, model: Model, settings: Settings) -> np.ndarray:
        parameters = np.empty((self.source.costs.n_features + 1, len(model.coef)))
        parameters[:-1] = model.coef.T if self.columns is None else model.coef.T[self.columns]
        parameters[-1] = model.intercept if settings.fit_intercept else 0
        if len(self.present) < self.n_classes:
            parameters = parameters[:, self.present]
            if len(self.present) == 2 and not self.one_vs_rest:
                parameters = np.diff(parameters)
        return parameters

    def _model(self, parameters: np.ndarray, dtype: np.dtype) -> Model:
        if len(self.present) < self.n_classes:
            if parameters.shape[1] == 1:
                parameters = parameters * [-0.5, 0.5]
            fitted, parameters = parameters, np.zeros((len(parameters), self.n_classes))
            parameters[-1] = ABSENT_INTERCEPT
            if self.outline.controls.is_bounded:
                parameters[:-1] = parameters[:-1].clip(*self.outline.controls[1:])
            parameters[:, self.present] = fitted
        # The order that suits this X most likely suits the X to predict for.
        shape = parameters.shape[1], self.n_features
        coef = np.zeros(shape, dtype, order="F" if self.source.costs.is_sparse else "C")
        if self.columns is not None and self.outline.controls.is_bounded:
            coef.T[:] = np.clip(0, *self.outline.controls[1:])
        coef[:, slice(None) if self.columns is None else self.columns] = parameters[:-1].T
        return Model(coef, parameters[-1].astype(dtype))
