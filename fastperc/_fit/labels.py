"""One two-class objective per label: for a multi-label y, and for one class against the rest."""

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import sparse

from .._algebra.vectors import Algebra
from .._data.targets import NO_WEIGHT
from .._reading.weights import class_factors, weigh
from .._runtime.memory import require_memory
from .._runtime.parallel import Flag, Workers, cut
from .._solvers.labels import LabelsObjective, minimise_labels
from .._solvers.method import Observer
from .._solvers.minimise import Solution
from .._solvers.objective import Objective, WarmState
from .._solvers.penalty import Penalty
from .._solvers.plan import count_groups, suits_sharing
from .._sums.curvature import OutOfRangeError
from .._sums.labels import Labels, SharedLabels
from .._sums.shard import Shard
from .._sums.source import RowSource, Sharded
from .problem import ABSENT_INTERCEPT, MODEL_COPIES, SURE, Call, LogisticProblem, Model, Settings
from .reading import FitInfo
from .scaling import standardized


def pose(source: RowSource, info: FitInfo, class_weight: Any, one_vs_rest: bool) -> LogisticProblem:
    """Weigh some rows, and return their problem."""
    info = standardized(source, info)._replace(unweighed=source)
    if info.indicator is not None:
        source, unit = weigh(source, info.classes, None, info.has_trials)
        labels = Labels(info.indicator, np.ones((len(info.classes), 2)))
        if class_weight is not None:
            totals = labels.totals(source.response().weights)
            labels.class_weights[:] = [class_factors(class_weight, np.arange(2), x) for x in totals]
        return LabelsProblem(source, unit, info, labels)
    source, unit = weigh(source, info.classes, class_weight, info.has_trials)
    if not (one_vs_rest and (count := len(info.classes)) > 2):
        return LogisticProblem(source, unit, info)
    targets = source.response().targets
    ones = np.ones(len(targets), np.int8), (np.arange(len(targets)), targets)
    labels = Labels(sparse.csc_array(ones, (len(targets), count)), np.ones((count, 2)))
    return LabelsProblem(source, unit, info, labels)


class LabelsProblem(LogisticProblem):
    """Groups of labels go in step for as long as that pays, and any that is left goes on alone."""

    def __init__(
        self, source: RowSource, weight_unit: float, info: FitInfo, labels: Labels
    ) -> None:
        self.labels, self.totals = labels, labels.totals(source.response().weights)
        if not self.totals.any(axis=1).all():
            raise ValueError(NO_WEIGHT)
        super().__init__(source, weight_unit, info)
        self._latest: tuple = (None, None)

    def _penalties(self, settings: Settings, scale: float) -> Penalty:
        """Return `penalty`, which most labels can share."""
        key, penalty = self._latest
        if key != (settings, scale):
            self._latest = (settings, scale), (penalty := self.penalty(settings, scale))
        return penalty

    def _take_classes(self, source: RowSource) -> RowSource:
        self.n_outputs, self.present = self.n_classes, np.arange(self.n_classes)
        return source

    def _require_memory(self, n_features: int) -> None:
        require_memory(1, 3 * self.n_outputs + MODEL_COPIES, n_features)

    @property
    def learnt(self) -> np.ndarray:
        return self.totals.min(axis=1) > 0

    def on(self, source: RowSource, info: FitInfo) -> LogisticProblem:
        return LabelsProblem(source, self.weight_unit, info, self.labels)

    @property
    def has_compiled_paths(self) -> bool:
        return False  # the labels gain more by sharing their passes

    def objective(
        self, label: int, settings: Settings, workers: Workers
    ) -> tuple[Objective, float]:
        """Return one label's, and the larger of its class weights, by which it is divided."""
        source = self.labels.alone(label, self.source, workers)
        scale = (pair := self.labels.class_weights[label]).max()
        if pair[0] != pair[1]:
            source = source.with_response(methodcaller("with_class_factors", pair / scale))
        penalty = self._penalties(settings, scale)
        return Objective(source, penalty, settings.fit_intercept, Algebra(workers)), scale

    def objectives(
        self, settings: Settings, model: Model
    ) -> Iterator[tuple[Objective, np.ndarray]]:
        parameters = self._parameters(model, settings)
        for label in np.flatnonzero(self.learnt).tolist():
            yield self.objective(label, settings, self.info.workers)[0], parameters[:, [label]]

    def _solve_each(
        self, call: Call, initial: np.ndarray | None, warm_state: WarmState | None
    ) -> tuple[np.ndarray, list[Solution]]:
        if not self.learnt.any():
            _ = self.source.largest_value  # no pass is made, so none would meet a NaN
        solving = _Solving(self, call, initial)
        solving.run(solving.in_step, solving.groups(), self.source.costs.is_sparse)
        solving.run(solving.alone, list(solving.waiting), True)
        return solving.parameters, solving.solutions


class _Solving:
    """One call of `LabelsProblem.solve`. A label that never varies has its sure model already."""

    def __init__(self, problem: LabelsProblem, call: Call, initial: np.ndarray | None) -> None:
        self.problem, self.call, self.initial = problem, call, initial
        self.penalty, self.abandoned = problem.penalty(call.settings), Flag()
        self.is_parallel = problem.runs_in_parallel and call.watcher is None
        shape = problem.source.costs.n_features + 1, problem.n_outputs
        absent, present = problem.totals.T
        self.parameters = self.penalty.projected(np.zeros(shape))
        self.parameters[-1] = ABSENT_INTERCEPT * (np.sign(absent) - np.sign(present))
        self.solutions = [SURE._replace(parameters=np.empty(0, problem.info.dtype))] * shape[1]
        # Each unfinished label, and how far it has come in step.
        self.waiting: dict[int, Solution | None] = dict.fromkeys(
            np.flatnonzero(problem.learnt).tolist()
        )

    def run(self, method: Callable, tasks: list, may_be_parallel: bool) -> None:
        """Call method(workers, task) for each."""
        workers, is_parallel = self.problem.info.workers, self.is_parallel and may_be_parallel
        n_parallel = max(1, min(len(tasks), workers.n_threads)) if is_parallel else 1
        quiet = np.errstate(all="ignore")(method)  # as `in_range` is, but on every thread
        each = [(workers.share(n_parallel), task) for task in tasks]
        Workers(n_parallel).in_parallel(quiet, each, self.abandoned)

    def groups(self) -> list[list[int]]:
        """Return the labels that should go in step."""
        source, labels = self.problem.source, list(self.waiting)
        if not (isinstance(source, Sharded) and labels):
            return []
        spans = cut(len(labels), count_groups(source.costs, len(labels)))
        objective, size = self._objective(labels[0], Workers(1))[0], spans[0][1]
        is_plain = not (self.problem.info.orders or self.call.settings.is_firth)
        is_suited = is_plain and suits_sharing(
            objective, size, source.reduce(Shard.pass_cost, size)
        )
        return [labels[slice(*span)] for span in spans if is_suited]

    def _objective(self, label: int, workers: Workers) -> tuple[Objective, float]:
        objective, scale = self.problem.objective(label, self.call.settings, workers)
        return self.problem.prepared(self.call, objective), scale

    def _start(self, labels: list[int]) -> np.ndarray | None:
        return None if self.initial is None else np.ascontiguousarray(self.initial[:, labels])

    def _observer(self, labels: list[int], weight: float) -> Observer | None:
        if self.is_parallel:
            return self.abandoned.is_raised
        return self.problem.observer(self.call, self.parameters, labels, weight)

    def _finish(self, label: int, objective: Objective, solution: Solution) -> None:
        found = solution, self._start([label]), self.parameters[:, label : label + 1]
        self.solutions[label] = self.problem.finished(self.call, objective, *found)
        del self.waiting[label]

    def in_step(self, workers: Workers, labels: list[int]) -> None:
        """Finish those of a group that its shared passes can prove."""
        problem, settings, totals = self.problem, self.call.settings, self.problem.totals[labels]
        assert isinstance(problem.source, Sharded)
        source = SharedLabels(problem.source, problem.labels.taken(labels), workers)
        together = LabelsObjective(
            source, totals, self.penalty, settings.fit_intercept, Algebra(workers)
        )
        together.log, observer = problem.log, self._observer(labels, totals.sum())
        limits = settings.target_gap, settings.max_iter, observer, problem.info.dtype
        try:
            found = minimise_labels(together, self._start(labels), *limits)
        except OutOfRangeError:  # a label alone will say why
            return
        for label, (solution, curvature) in zip(labels, found, strict=True):
            self.waiting[label] = solution
            if solution.status == "converged":
                objective, scale = self._objective(label, workers)
                if objective.hessian_cache and objective.hessian_cache.wants_diagonal:
                    objective.hessian_cache.final = curvature
                value, floor = solution.value / scale, solution.floor / scale
                self._finish(label, objective, solution._replace(value=value, floor=floor))

    def alone(self, workers: Workers, label: int) -> None:
        """Finish one, from wherever it has come to."""
        (objective, scale), so_far = self._objective(label, workers), self.waiting[label]
        start, n_iter = so_far[:2] if so_far else (self._start([label]), 0)
        settings = self.call.settings._replace(max_iter=self.call.settings.max_iter - n_iter)
        observer = self._observer([label], objective.total_weight)
        unit = scale * self.problem.weight_unit
        solution = self.problem.minimum(settings, objective, unit, start, observer)
        self._finish(label, objective, solution._replace(n_iter=n_iter + solution.n_iter))
