"""Reduce labelled, weighted rows to objectives, and their solutions to one model."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from .._data.targets import NO_WEIGHT, class_weights
from .._runtime.memory import require_memory
from .._solvers.lbfgs import minimise
from .._solvers.objective import Objective, OutOfRangeError
from .._solvers.progress import Observer, Solution
from .._solvers.working_set import minimise_with_l1
from .._sums.source import Source

MODEL_COPIES = 18  # the solver's history, gradients and preconditioner
ABSENT_INTERCEPT = -1000.0  # low enough that the probability of a class with no weight is 0

Rows = TypeVar("Rows", bound=Source)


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


# Called after each iteration with its number, the mean objective, the gap, and a function that
# returns the model so far. True stops the fit.
Watcher = Callable[[int, float, float, Callable[[], Model]], bool]


def weigh(
    source: Rows, classes: np.ndarray, class_weight: Mapping | str | None
) -> tuple[Rows, float]:
    """Multiply in the class weights. Return rows whose weights are at most 1, and their unit."""
    unit = 1.0
    if source.is_weighted:
        unit = source.largest_weight()
        if not unit:
            raise ValueError(NO_WEIGHT)
        if unit != 1:
            source = source.reweighted(np.full(len(classes), unit))
    if class_weight is not None:
        per_class = class_weights(class_weight, classes, source.class_totals)
        if not per_class.any():
            raise ValueError(NO_WEIGHT)
        with np.errstate(divide="ignore"):
            source, unit = source.reweighted(per_class.max() / per_class), unit * per_class.max()
    return source, float(unit)


class LogisticProblem:
    """One weighed data set, with its weightless classes set aside."""

    def __init__(self, source: Source, weight_unit: float, one_vs_rest: bool) -> None:
        self.weight_unit, self.n_outputs = weight_unit, source.n_outputs
        self.n_classes = max(2, source.n_outputs)
        self.one_vs_rest = one_vs_rest and self.n_classes > 2
        require_memory(3 if self.one_vs_rest else MODEL_COPIES, self.n_outputs, source.n_features)
        if source.is_sparse and source.is_weighted:
            source.largest_value()  # passes skip weightless sparse rows, so would miss their NaN
        has_weight = source.class_totals > 0
        self.present = np.flatnonzero(has_weight)
        n_present = len(self.present)
        if n_present < 2:
            raise ValueError(
                "Fitting needs samples of at least 2 classes, but only one class has weight."
            )
        if n_present < self.n_classes:
            new_labels = np.maximum(np.cumsum(has_weight) - 1, 0)
            source = source.relabelled(new_labels, 1 if n_present == 2 else n_present)
        self.source = source

    def solve(
        self, settings: Settings, start: Model | None, watcher: Watcher | None = None
    ) -> tuple[Model, list[Solution]]:
        """Return the fitted model, and how each of its objectives was minimised."""
        initial = None
        if start is not None:
            initial = np.vstack([start.coef.T, start.intercept * settings.fit_intercept])
            if len(self.present) < self.n_classes:
                initial = initial[:, self.present]
                if len(self.present) == 2 and not self.one_vs_rest:
                    initial = np.diff(initial)
            initial = np.ascontiguousarray(initial, np.float64)
        try:
            # Every result is tested for overflow where it matters.
            with np.errstate(all="ignore"):
                if self.one_vs_rest:
                    return self._solve_each(settings, initial, watcher)
                solution = self._minimise(self.source, settings, initial, watcher, self._model)
                return self._model(solution.parameters), [solution]
        except OutOfRangeError:
            pass  # diagnose it outside this block, for a short traceback
        largest = self.source.largest_value()
        if largest > 1e100:
            raise ValueError(f"X holds values as large as {largest:.3g}, whose squares overflow.")
        raise ValueError(
            "A column of X is so small that its squares underflow. Rescale it, or use a finite C."
        )

    def _minimise(
        self,
        source: Source,
        settings: Settings,
        initial: np.ndarray | None,
        watcher: Watcher | None,
        to_model: Callable[[np.ndarray], Model],
    ) -> Solution:
        C, l1_ratio, fit_intercept, target_gap, max_iter = settings
        strength = 0 if math.inf == C else 1 / max(C * self.weight_unit, 1e-200)
        objective = Objective(source, (1 - l1_ratio) * strength, fit_intercept)
        observer: Observer | None = None
        if watcher:

            def observer(n_iter: int, parameters: np.ndarray, value: float, gap: float) -> bool:
                mean = value / objective.total_weight
                return watcher(n_iter, mean, gap, partial(to_model, parameters))

        if l1 := l1_ratio * strength:
            return minimise_with_l1(objective, l1, initial, target_gap, max_iter, observer)
        return minimise(objective, initial, target_gap, max_iter, observer)

    def _solve_each(
        self, settings: Settings, initial: np.ndarray | None, watcher: Watcher | None
    ) -> tuple[Model, list[Solution]]:
        indices = np.arange(len(self.present))
        parameters = np.zeros((self.source.n_features + 1, len(indices)))
        solutions: list[Solution] = []

        def model_with(column: np.ndarray) -> Model:
            parameters[:, len(solutions)] = column[:, 0]
            return self._model(parameters)

        for index in indices:
            source = self.source.relabelled(indices == index, 1)
            start = None if initial is None else initial[:, [index]].copy()
            solution = self._minimise(source, settings, start, watcher, model_with)
            parameters[:, index] = solution.parameters[:, 0]
            solutions.append(solution._replace(parameters=parameters[:, index]))
        return self._model(parameters), solutions

    def _model(self, parameters: np.ndarray) -> Model:
        if len(self.present) < self.n_classes:
            if parameters.shape[1] == 1:
                parameters = parameters * [-0.5, 0.5]
            fitted, parameters = parameters, np.zeros((len(parameters), self.n_classes))
            parameters[-1] = ABSENT_INTERCEPT
            parameters[:, self.present] = fitted
        # The order that suits this X most likely suits the X to predict for.
        dtype = np.float32 if self.source.is_single else np.float64
        coef = np.array(parameters[:-1].T, dtype, order="F" if self.source.is_sparse else "C")
        return Model(coef, parameters[-1].astype(dtype))
