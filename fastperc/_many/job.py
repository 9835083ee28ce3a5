"""What all the fits of one call have in common."""

import math
from copy import copy
from typing import Any

import numpy as np

from .._algebra.vectors import Algebra
from .._data.conversion import as_matrix
from .._data.matrix import Matrix
from .._data.targets import count_outputs
from .._fit.design import Design
from .._fit.levels import Levels
from .._fit.problem import Settings, attributes_of, penalty_of
from .._fit.reading import FitInfo
from .._fit.scaling import number_terms
from .._reading.rows import response_of, with_trials
from .._reading.weights import class_factors
from .._runtime.dispatch import kernels
from .._runtime.memory import require_memory
from .._solvers.goals import Goals
from .._solvers.objective import Objective
from .._solvers.plan import compiled_goals, series_budget
from .._sums.shard import Shard
from .._sums.source import InMemory
from .estimable import determined, references_of, without
from .inputs import Inputs, shared_line
from .reading import Data
from .separated_rows import Separation, find_separation, other_rows

CANDIDATE = "scan"  # the name of that column in each model
SIZE_STEPS = 4  # per doubling of a group's rows; groups within one take the same method
USUAL_STEPS, FIT_COST = 4, 5e3  # of a compiled fit, and its overhead


def with_candidate(info: FitInfo, n_terms: int) -> FitInfo:
    """Return the info of X, which has so many terms, with one more column of numbers."""
    place = info.attributes["n_features_in_"]
    attributes = info.attributes | {"n_features_in_": place + 1}
    if (names := attributes.get("feature_names_in_")) is not None:
        if CANDIDATE in names:
            raise ValueError(f"X has a column named {CANDIDATE!r}, as the candidate is. Rename it.")
        attributes["feature_names_in_"] = np.append(names, CANDIDATE)
    name = place if names is None else CANDIDATE
    if encoding := info.encoding:
        column = {"name": name, "start": n_terms, "indicated": False}
        attributes["_encoding"] = [*encoding, dict.fromkeys(encoding[0]) | column]
    labels = [*info.labels, name] if len(info.labels) else ()
    return info._replace(attributes=attributes, labels=labels)


def _shared_weights(inputs: Inputs) -> np.ndarray | None:
    """Return the rows' weights, as far as all the fits have the same, and some row has any."""
    weights = with_trials(shared_line(inputs.weights), shared_line(inputs.trials))
    return weights if weights is not None and weights.any() else None


class Job:
    """The settings, X's first table, and each fit's method. It can be sent to Dask's workers.

    Compiled fits have only the `kept` parameters, and no weight on the rows of a `separation`.
    """

    def __init__(
        self, data: Data, info: FitInfo, settings: Settings, class_weight: Any, one_vs_rest: bool
    ) -> None:
        """Unlike the data's own info, this one has the controls and any candidate."""
        inputs, workers, n_fits = data.inputs, info.workers, len(data.keys)
        self.matrix, self.precision = data.matrix, data.precision
        self.info, self.settings = info, settings
        self.class_weight, self.one_vs_rest = class_weight, one_vs_rest
        self.class_factors = np.ones(len(info.classes))  # "balanced" has no zero among its own
        self._class_weights = None
        if class_weight is not None:
            arguments = info.classes, self.class_factors, info.has_trials
            self.class_factors = class_factors(class_weight, *arguments)
            self._class_weights = (
                np.empty(0) if isinstance(class_weight, str) else self.class_factors
            )
        matrix: Matrix = data.matrix
        matrix.largest_magnitude(workers)
        self.is_scan = inputs.candidates is not None
        if self.is_scan:
            matrix = matrix.with_column(np.zeros(matrix.n_rows))
        self.n_terms, self.n_outputs = matrix.n_features, count_outputs(len(info.classes))
        require_memory(4 * n_fits, self.n_outputs, self.n_terms)
        labels = np.zeros(matrix.n_rows, np.int32)
        response = response_of(len(info.classes), labels, None)
        unweighted = InMemory(Shard(matrix, response, workers))
        source = unweighted.with_rows(workers, weights=_shared_weights(inputs))
        levels = Levels(info.encoding, source)
        self.attributes = attributes_of(info, levels, settings)
        self.penalty = penalty = penalty_of(info, levels, settings, 1)
        self.is_unpenalised = np.resize(penalty.is_unpenalised, self.n_terms)
        is_joint = self.n_outputs == 1 or not (one_vs_rest or penalty.is_bounded)
        self.has_errors = is_joint and not penalty.is_active
        objective = Objective(unweighted, penalty, settings.fit_intercept, Algebra(workers))
        *goals, floor = compiled_goals(objective, Goals.of(objective, settings.target_gap))
        self._goals = *goals, floor / objective.chance_value
        self.spans = levels.spans
        self.references = references_of(levels, self.is_unpenalised, settings.fit_intercept)
        self._choose_methods(objective, inputs, n_fits)
        self.kept, self.is_determined = np.arange(self.n_terms + 1), np.ones(self.n_terms + 1, bool)
        self.separation: Separation | None = None
        self.unsettled: Levels | None = None  # the levels, if compiled fits must settle them
        if penalty.has_unpenalised and inputs.tables is None and not np.isnan(self.budgets).all():
            self._find_separation(data)
            if self.separation or not all(levels.totals[span].all() for span in self.spans):
                self.unsettled = levels
            if self.separation:
                source = other_rows(source, self.separation.is_separated)
            self._leave_out_redundant(source)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"matrix": self.matrix.portable()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, matrix=as_matrix(state["matrix"], narrow=True))

    def _choose_methods(self, whole: Objective, inputs: Inputs, n_fits: int) -> None:
        """Set each fit's `series_budget` and its cost."""
        sizes = self.matrix.n_rows if inputs.groups is None else np.diff(inputs.groups.starts)
        steps = np.ceil(SIZE_STEPS * np.log2(np.broadcast_to(sizes, n_fits)))
        steps, places = np.unique(steps, return_inverse=True)
        budgets, costs = np.empty((2, len(steps)))
        has_own_references = bool(self.references) and inputs.tables is not None
        is_special = self.one_vs_rest or self.info.orders or self.settings.is_firth
        for index, step in enumerate(steps):
            one, n_rows = copy(whole), min(math.ceil(2 ** (step / SIZE_STEPS)), whole.costs.n_rows)
            one.costs = whole.costs.on_rows(n_rows)
            one.chance_value *= n_rows / whole.costs.n_rows
            budgets[index] = (
                math.nan if is_special or has_own_references else series_budget(one, self.is_scan)
            )
            by_hessian = one.costs.compiled_step((self.n_terms + 1) * self.n_outputs)
            costs[index] = FIT_COST + USUAL_STEPS * min(by_hessian, 10 * one.costs.iteration())
        self.budgets, self.costs = budgets[places], costs[places]

    def _find_separation(self, data: Data) -> None:
        """Look for rows that X separates, if all the fits have the same rows and labels."""
        inputs, targets = data.inputs, shared_line(data.inputs.targets)
        is_plain = self.has_errors and self.n_outputs == 1 and not self.penalty.is_bounded
        # Balanced weights count the separated rows too.
        if not is_plain or isinstance(self.class_weight, str) or not self.matrix.n_features:
            return
        if targets is None or inputs.groups is not None:
            return
        response = response_of(
            2, targets, shared_line(inputs.weights), None, shared_line(inputs.trials)
        )
        if not response.weighing.largest:
            return
        source = InMemory(Shard(self.matrix, response, self.info.workers))
        self.separation = find_separation(source, data.info, self.settings)

    def _leave_out_redundant(self, source: InMemory) -> None:
        """Hold at zero the unpenalised columns that others add up to, so that no fit meets them."""
        levels, fit_intercept = Levels(self.info.encoding, source), self.settings.fit_intercept
        self.references = references_of(levels, self.is_unpenalised, fit_intercept)
        is_open = self.is_unpenalised & ~self.penalty.is_limited
        is_open[self.matrix.n_features :] = False  # the candidate
        references = references_of(levels, is_open, fit_intercept)
        absent = [
            level
            for span in self.spans
            for level in range(span.start, span.stop)
            if is_open[level] and not levels.totals[level]
        ]
        redundant, columns = [*references, *absent], without(is_open, [*references, *absent])
        # Numbers add up only to within rounding, and a proven bound must cover even that.
        if len(columns) and not self.penalty.is_active:
            design = Design.of(source, columns, fit_intercept)
            if collinear := design.redundant_columns(source, ()):
                redundant += collinear
                self.is_determined = determined(source, columns, fit_intercept, self.precision)
        self.is_determined[absent] = False
        if len(redundant) < self.n_terms:  # the kernel needs some column
            self.kept = np.delete(self.kept, redundant)

    def new_series(self, is_copy_shared: bool) -> kernels.Series:
        """Return the kernel's state for a run of fits on the `kept` parameters."""
        penalty, settings = self.penalty.restricted(self.kept[:-1]), self.settings
        shape = len(self.info.classes), len(self.kept) - 1, self.info.has_trials
        is_scaled = None
        if self.info.standardizes:
            is_scaled = number_terms(self.info.encoding, self.n_terms)[self.kept[:-1]]
        return kernels.Series(
            *shape,
            penalty.table,
            settings.fit_intercept,
            self._class_weights,
            is_scaled,
            is_copy_shared,
            settings.max_iter,
            *self._goals,
        )
