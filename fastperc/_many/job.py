"""What all the fits of one call have in common."""

import math
from copy import copy
from typing import Any

import numpy as np

from .._algebra.vectors import Algebra
from .._data.matrix import Matrix
from .._data.targets import class_weights
from .._logistic.design import Design
from .._logistic.levels import Levels
from .._logistic.problem import Settings, attributes_of, penalty_of
from .._logistic.reading import Outline
from .._runtime.dispatch import kernels
from .._runtime.memory import require_memory
from .._solvers.objective import Objective
from .._solvers.plan import compiled_goals, series_budget
from .._solvers.stopping import Stopping
from .._sums.shard import Shard
from .._sums.source import InMemory
from .reading import Data

CANDIDATE = "scan"  # the name of that column in each model
SIZE_STEPS = 4  # per doubling of a group's rows; groups within one take the same road
USUAL_STEPS, FIT_COST = 4, 5e3  # of a compiled fit, and its overhead


def with_candidate(outline: Outline, shard: Shard) -> Outline:
    """Return the outline of X with one more column of numbers."""
    place = outline.attributes["n_features_in_"]
    attributes = outline.attributes | {"n_features_in_": place + 1}
    if (names := attributes.get("feature_names_in_")) is not None:
        if CANDIDATE in names:
            raise ValueError(f"X has a column named {CANDIDATE!r}, as the candidate is. Rename it.")
        attributes["feature_names_in_"] = np.append(names, CANDIDATE)
    name = place if names is None else CANDIDATE
    if encoding := outline.encoding:
        column = {"name": name, "start": shard.costs.n_features, "indicated": False}
        attributes["_encoding"] = [*encoding, dict.fromkeys(encoding[0]) | column]
    labels = [*outline.labels, name] if len(outline.labels) else ()
    return outline._replace(attributes=attributes, labels=labels)


class Job:
    """The settings, X's first table, and each fit's road. It can be sent to Dask's workers."""

    def __init__(
        self, data: Data, settings: Settings, class_weight: Any, one_vs_rest: bool
    ) -> None:
        """Only the data's outline has any candidate."""
        shard, outline, inputs, keys = data
        self.shard, self.outline, self.settings = shard, outline, settings
        self.class_weight, self.one_vs_rest = class_weight, one_vs_rest
        if outline.has_trials and class_weight is not None:
            raise ValueError("class_weight is not supported with trials. Scale the counts instead.")
        self.class_factors = np.ones(len(outline.classes))  # "balanced" has no zero among its own
        self._class_weights = None if class_weight is None else np.empty(0)
        if not isinstance(class_weight, str | None):
            self._class_weights = class_weights(class_weight, outline.classes, None)
            self.class_factors = self._class_weights
        matrix: Matrix = shard.matrix
        matrix.largest_magnitude(shard.workers)
        if inputs.candidates is not None:
            matrix = matrix.with_column(np.zeros(matrix.n_rows))
        source = InMemory(Shard(matrix, shard.response, shard.workers))
        levels = Levels(outline.encoding, source)
        self.n_terms, self.n_outputs = matrix.n_features, shard.costs.n_outputs
        require_memory(3 * len(keys), self.n_outputs, self.n_terms)
        self.attributes = attributes_of(outline, levels, settings)
        self.penalty = penalty = penalty_of(outline, levels, settings, 1)
        is_joint = self.n_outputs == 1 or not (one_vs_rest or penalty.is_bounded)
        self.has_errors = is_joint and not penalty.is_active
        objective = Objective(source, penalty, settings.fit_intercept, Algebra(shard.workers))
        *goals, floor = compiled_goals(objective, Stopping(objective, settings.target_gap, False))
        self._goals = *goals, floor / objective.chance_value
        sizes = matrix.n_rows if inputs.groups is None else np.diff(inputs.groups.starts)
        self._choose_roads(
            objective, np.broadcast_to(sizes, len(keys)), inputs.candidates is not None
        )
        self.kept, self.is_determined = np.arange(self.n_terms + 1), np.ones(self.n_terms + 1, bool)
        if penalty.has_free and inputs.tables is None and not np.isnan(self.budgets).all():
            self._leave_out_redundant(source, levels)

    def _choose_roads(self, whole: Objective, sizes: np.ndarray, has_candidate: bool) -> None:
        """Set each fit's `series_budget` and its cost."""
        steps, places = np.unique(np.ceil(SIZE_STEPS * np.log2(sizes)), return_inverse=True)
        budgets, costs = np.empty((2, len(steps)))
        is_special = self.one_vs_rest or self.outline.orders or self.settings.is_firth
        for index, step in enumerate(steps):
            one, n_rows = copy(whole), min(math.ceil(2 ** (step / SIZE_STEPS)), whole.costs.n_rows)
            one.costs = whole.costs.on_rows(n_rows)
            one.chance_value *= n_rows / whole.costs.n_rows
            budgets[index] = math.nan if is_special else series_budget(one, has_candidate)
            by_hessian = one.costs.compiled_step((self.n_terms + 1) * self.n_outputs)
            costs[index] = FIT_COST + USUAL_STEPS * min(by_hessian, 10 * one.costs.iteration())
        self.budgets, self.costs = budgets[places], costs[places]

    def _leave_out_redundant(self, source: InMemory, levels: Levels) -> None:
        """Hold at zero the unpenalised columns that others add up to, so that no fit meets them."""
        is_free = np.ravel(self.penalty.is_free) & ~self.penalty.is_limited
        columns = np.flatnonzero(np.resize(is_free, self.shard.costs.n_features))  # no candidate
        references = levels.references(fit_intercept := self.settings.fit_intercept)
        if not len(columns):
            return
        redundant = Design.of(source, columns, fit_intercept).redundant_columns(source, references)
        if len(redundant) == self.shard.costs.n_features:  # the kernel needs some column of X
            redundant.pop()
        self.kept = np.delete(self.kept, redundant)
        if self.has_errors and set(redundant) - set(references):
            columns = np.setdiff1d(columns, [*references])
            design = Design.of(source, columns, fit_intercept)
            places = np.append([-1] * fit_intercept, columns).astype(int)
            self.is_determined[places] = design.independent_directions(source, 0)[1]

    def new_series(self, is_copy_shared: bool) -> kernels.Series:
        """Return the kernel's state for a run of fits on the `kept` parameters."""
        penalty, settings = self.penalty.restricted(self.kept[:-1]), self.settings
        shape = len(self.outline.classes), len(self.kept) - 1, self.outline.has_trials
        terms = (penalty.ridges, *penalty.limits), settings.fit_intercept, self._class_weights
        return kernels.Series(*shape, *terms, is_copy_shared, settings.max_iter, *self._goals)
