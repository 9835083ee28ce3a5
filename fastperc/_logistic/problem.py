"""Reduce labelled, weighted rows to objectives, and their solutions to one model."""

import math
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from .._algebra.vectors import Algebra
from .._data.targets import count_outputs
from .._runtime.memory import require_memory
from .._solvers.minimise import Observer, Solution, minimise
from .._solvers.objective import Objective
from .._solvers.penalty import Penalty
from .._sums.curvature import OutOfRangeError
from .._sums.source import Source
from .reading import Outline

MODEL_COPIES = 18  # the solver's history, gradients and preconditioner
ABSENT_INTERCEPT = -1000.0  # low enough that the probability of a class with no weight is 0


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


class LogisticProblem:
    """One weighed data set, with its weightless classes set aside."""

    def __init__(
        self, source: Source, weight_unit: float, outline: Outline, one_vs_rest: bool = False
    ) -> None:
        self.weight_unit, self.outline, costs = weight_unit, outline, source.costs
        self.n_classes = max(2, costs.n_outputs)
        self.one_vs_rest = one_vs_rest and self.n_classes > 2
        require_memory(3 if self.one_vs_rest else MODEL_COPIES, costs.n_outputs, costs.n_features)
        if costs.is_sparse and source.weighing.is_weighted:
            _ = source.largest_value  # passes skip weightless sparse rows, so would miss their NaN
        has_weight = source.weighing.totals > 0
        self.present = np.flatnonzero(has_weight)
        n_present = len(self.present)
        if n_present < 2:
            raise ValueError(
                "Fitting needs samples of at least 2 classes, but only one class has weight."
            )
        if n_present < self.n_classes:
            new_labels = np.maximum(np.cumsum(has_weight) - 1, 0)
            source = source.with_response(
                methodcaller("relabelled", new_labels, count_outputs(n_present))
            )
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
        largest = self.source.largest_value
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
        penalty = Penalty((1 - l1_ratio) * strength, l1_ratio * strength)
        objective = Objective(source, penalty, fit_intercept, Algebra(self.outline.workers))
        observer: Observer | None = None
        if watcher:

            def observer(n_iter: int, parameters: np.ndarray, value: float, gap: float) -> bool:
                mean = value / objective.total_weight
                return watcher(n_iter, mean, gap, partial(to_model, parameters))

        return minimise(objective, initial, target_gap, max_iter, observer)

    def _solve_each(
        self, settings: Settings, initial: np.ndarray | None, watcher: Watcher | None
    ) -> tuple[Model, list[Solution]]:
        indices = np.arange(len(self.present))
        parameters = np.zeros((self.source.costs.n_features + 1, len(indices)))
        solutions: list[Solution] = []

        def model_with(column: np.ndarray) -> Model:
            parameters[:, len(solutions)] = column[:, 0]
            return self._model(parameters)

        for index in indices:
            source = self.source.with_response(methodcaller("relabelled", indices == index, 1))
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
        dtype = self.outline.dtype
        coef = np.array(parameters[:-1].T, dtype, order="F" if self.source.costs.is_sparse else "C")
        return Model(coef, parameters[-1].astype(dtype))
