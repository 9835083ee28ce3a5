"""Reduce a labelled, weighted data set to objectives, and their solutions to one model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ._dispatch import kernels
from ._matrix import largest_magnitude
from ._memory import require_memory
from ._objective import Objective, OutOfRangeError
from ._parallel import Workers
from ._shard import Shard
from ._solvers.lbfgs import Solution
from ._targets import require_some_weight

MODEL_COPIES = 18  # the solver's history, gradients and preconditioner
ABSENT_INTERCEPT = -1000.0  # low enough that the probability of a class with no weight is 0


class Model(NamedTuple):
    """Coefficients of shape (n_outputs, n_features), and intercepts."""

    coef: np.ndarray
    intercept: np.ndarray


# Minimises an objective from a start. The last argument turns its parameters into a whole model.
Solver = Callable[[Objective, np.ndarray | None, Callable[[np.ndarray], Model]], Solution]


class LogisticProblem:
    """One data set, with its weights normalised and its weightless classes set aside."""

    def __init__(
        self,
        matrix: kernels.Matrix,
        labels: np.ndarray,
        weights: np.ndarray | None,
        n_classes: int,
        one_vs_rest: bool,
        workers: Workers,
    ) -> None:
        require_some_weight(weights)
        self.matrix, self.workers, self.n_classes = matrix, workers, n_classes
        self.n_outputs = 1 if n_classes == 2 else n_classes
        self.one_vs_rest = one_vs_rest and n_classes > 2
        require_memory(3 if self.one_vs_rest else MODEL_COPIES, self.n_outputs, matrix.n_features)
        self.present, self.weight_unit = np.arange(n_classes), 1.0
        if weights is not None:
            self.weight_unit = float(weights.max())
            weights = weights / self.weight_unit
            has_weight = np.bincount(labels, weights, n_classes) > 0
            self.present = np.flatnonzero(has_weight)
            if len(self.present) < 2:
                raise ValueError(
                    "Fitting needs samples of at least 2 classes, but only one class has weight."
                )
            if not has_weight.all():
                labels = np.maximum(np.cumsum(has_weight, dtype=np.int32) - 1, 0)[labels]
        self.labels, self.weights = labels, weights

    def solve(
        self, C: float, fit_intercept: bool, start: Model | None, solver: Solver
    ) -> tuple[Model, list[Solution]]:
        """Return the fitted model, and how each of its objectives was minimised."""
        ridge = 1 / max(C * self.weight_unit, 1e-200)
        initial = None
        if start is not None and len(self.present) == self.n_classes:
            initial = np.ascontiguousarray(np.vstack([start.coef.T, start.intercept]), np.float64)
            initial[-1] *= fit_intercept
        try:
            # Every result is tested for overflow where it matters.
            with np.errstate(all="ignore"):
                solve = self._solve_each if self.one_vs_rest else self._solve_jointly
                return solve(ridge, fit_intercept, initial, solver)
        except OutOfRangeError:
            pass  # diagnose it outside this block, for a short traceback
        largest = largest_magnitude(self.matrix, self.workers)
        if largest > 1e100:
            raise ValueError(f"X holds values as large as {largest:.3g}, whose squares overflow.")
        raise ValueError(
            "A column of X is so small that its squares underflow. Rescale it, or use a finite C."
        )

    def _solve_jointly(
        self, ridge: float, fit_intercept: bool, initial: np.ndarray | None, solver: Solver
    ) -> tuple[Model, list[Solution]]:
        n_outputs = 1 if len(self.present) == 2 else len(self.present)
        shard = Shard(self.matrix, self.labels, self.weights, n_outputs, self.workers)
        if initial is not None and self.n_outputs > 1:
            initial -= initial.mean(axis=1, keepdims=True)
        solution = solver(Objective(shard, ridge, fit_intercept), initial, self._model)
        return self._model(solution.parameters), [solution]

    def _solve_each(
        self, ridge: float, fit_intercept: bool, initial: np.ndarray | None, solver: Solver
    ) -> tuple[Model, list[Solution]]:
        parameters = np.zeros((self.matrix.n_features + 1, len(self.present)))
        solutions: list[Solution] = []

        def model_with(column: np.ndarray) -> Model:
            parameters[:, len(solutions)] = column[:, 0]
            return self._model(parameters)

        for index in range(len(self.present)):
            labels = (self.labels == index).astype(np.int32)
            shard = Shard(self.matrix, labels, self.weights, 1, self.workers)
            start = None if initial is None else initial[:, index : index + 1].copy()
            solution = solver(Objective(shard, ridge, fit_intercept), start, model_with)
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
        dtype = np.float32 if self.matrix.is_single else np.float64
        coef = np.array(parameters[:-1].T, dtype, order="F" if self.matrix.is_sparse else "C")
        return Model(coef, parameters[-1].astype(dtype))
