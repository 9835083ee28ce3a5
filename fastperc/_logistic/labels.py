"""One two-class objective per label: for a multi-label y, and for one class against the rest."""

from contextlib import suppress
from operator import methodcaller
from typing import Any

import numpy as np
from scipy import sparse

from .._algebra.vectors import Algebra
from .._data.targets import NO_WEIGHT, class_weights
from .._runtime.memory import require_memory
from .._runtime.parallel import Flag, Workers, cut
from .._solvers.minimise import Solution
from .._solvers.objective import Objective, Trail
from .._solvers.plan import count_groups, suits_sharing
from .._solvers.together import Together, minimise_together
from .._sums.curvature import OutOfRangeError
from .._sums.labels import Labels, SharedLabels
from .._sums.source import RowSource, Sharded
from .problem import ABSENT_INTERCEPT, MODEL_COPIES, SURE, Call, LogisticProblem
from .reading import Outline, weigh


def pose(
    source: RowSource, outline: Outline, class_weight: Any, one_vs_rest: bool
) -> LogisticProblem:
    """Weigh some rows, and return their problem."""
    if outline.indicator is not None:
        source, unit = weigh(source, outline, None)
        labels = Labels(outline.indicator, np.ones((len(outline.classes), 2)))
        if class_weight is not None:
            totals = labels.totals(source.response().weights)
            labels.class_weights[:] = [class_weights(class_weight, np.arange(2), x) for x in totals]
        return LabelsProblem(source, unit, outline, labels)
    source, unit = weigh(source, outline, class_weight)
    if not (one_vs_rest and (count := len(outline.classes)) > 2):
        return LogisticProblem(source, unit, outline)
    targets = source.response().targets
    ones = np.ones(len(targets), np.int8), (np.arange(len(targets)), targets)
    labels = Labels(sparse.csc_array(ones, (len(targets), count)), np.ones((count, 2)))
    return LabelsProblem(source, unit, outline, labels)


class LabelsProblem(LogisticProblem):
    """Groups of labels go in step for as long as that pays, and any that is left goes on alone."""

    def __init__(
        self, source: RowSource, weight_unit: float, outline: Outline, labels: Labels
    ) -> None:
        self.labels, self.totals = labels, labels.totals(source.response().weights)
        if not self.totals.any(axis=1).all():
            raise ValueError(NO_WEIGHT)
        super().__init__(source, weight_unit, outline)

    def _take_classes(self, source: RowSource) -> RowSource:
        self.n_outputs, self.present = self.n_classes, np.arange(self.n_classes)
        return source

    def _require_memory(self, n_features: int) -> None:
        require_memory(1, 3 * self.n_outputs + MODEL_COPIES, n_features)

    @property
    def learnt(self) -> np.ndarray:
        return self.totals.min(axis=1) > 0

    def on(self, source: RowSource, outline: Outline) -> LogisticProblem:
        return LabelsProblem(source, self.weight_unit, outline, self.labels)

    def _objective(self, call: Call, label: int, workers: Workers) -> tuple[Objective, float]:
        """Return one label's, and the largest of its class weights, by which it is divided."""
        source, pair = (
            self.labels.alone(label, self.source, workers),
            self.labels.class_weights[label],
        )
        if pair[0] != pair[1]:
            source = source.with_response(methodcaller("reweighted", pair.max() / pair))
        penalty = self.penalty(call.settings, pair.max())
        return Objective(source, penalty, call.settings.fit_intercept, Algebra(workers)), pair.max()

    def _groups(self, call: Call, labels: np.ndarray) -> list[np.ndarray]:
        """Return those that go in step."""
        if not (isinstance(self.source, Sharded) and len(labels)):
            return []
        spans = cut(len(labels), count_groups(self.source.costs, len(labels)))
        objective, size = self._objective(call, labels[0], Workers(1))[0], spans[0][1]
        shared = self.source.reduce(methodcaller("pass_cost", size))
        is_suited = suits_sharing(objective, size, shared)
        return [labels[slice(*span)] for span in spans if is_suited]

    def _solve_each(
        self, call: Call, initial: np.ndarray | None, trail: Trail | None
    ) -> tuple[np.ndarray, list[Solution]]:
        settings, abandoned, learnt = call.settings, Flag(), np.flatnonzero(self.learnt)
        penalty = self.penalty(settings)
        parameters = penalty.projected(np.zeros((self.source.costs.n_features + 1, self.n_outputs)))
        parameters[-1] = np.where(
            self.learnt, 0, ABSENT_INTERCEPT * np.sign(-np.diff(self.totals)[:, 0])
        )
        solutions = [SURE._replace(parameters=np.empty(0, self.outline.dtype))] * self.n_outputs
        so_far: dict[int, Solution] = {}
        if not len(learnt):
            _ = self.source.largest_value
        is_abreast = self.runs_abreast and call.watcher is None
        workers = self.outline.workers

        def start_of(labels: Any) -> np.ndarray | None:
            return None if initial is None else np.ascontiguousarray(initial[:, labels])

        def observer_of(labels: Any, weight: float) -> Any:
            observer = self._observer(call, parameters, labels, weight)
            return abandoned.is_raised if is_abreast else observer

        def finish(label: int, objective: Objective, solution: Solution) -> None:
            own = slice(label, label + 1)
            found = solution, start_of(own), parameters[:, own]
            solutions[label] = self._finished(call, objective, *found)

        def in_step(workers: Workers, labels: np.ndarray) -> None:
            assert isinstance(self.source, Sharded)
            source, totals = (
                SharedLabels(self.source, self.labels.taken(labels), workers),
                self.totals[labels],
            )
            together = Together(source, totals, penalty, settings.fit_intercept, Algebra(workers))
            together.log, observer = self.log, observer_of(labels, totals.sum())
            limits = settings.target_gap, settings.max_iter, observer, self.outline.dtype
            with suppress(OutOfRangeError):  # a label alone will say why
                found = minimise_together(together, start_of(labels), *limits)
                for label, (solution, curvature) in zip(labels, found, strict=True):
                    if solution.status != "converged":
                        so_far[label] = solution
                        continue
                    objective, scale = self._objective(call, label, workers)
                    self._prepare(call, objective)
                    if objective.memo and objective.memo.wants_diagonal:
                        objective.memo.final = curvature
                    sizes: Any = {"value": solution.value / scale, "floor": solution.floor / scale}
                    finish(label, objective, solution._replace(**sizes))
                    waiting.remove(label)

        def alone(workers: Workers, label: int) -> None:
            (objective, scale), own = self._objective(call, label, workers), slice(label, label + 1)
            start, n_iter = so_far.pop(label)[:2] if label in so_far else (start_of(own), 0)
            rest = call._replace(settings=settings._replace(max_iter=settings.max_iter - n_iter))
            observer = observer_of(own, objective.total_weight)
            solution = self._minimise(rest, objective, scale * self.weight_unit, start, observer)
            finish(label, objective, solution._replace(n_iter=n_iter + solution.n_iter))

        def run(function: Any, tasks: list, is_abreast: bool) -> None:
            n_abreast = min(len(tasks), workers.n_threads) if is_abreast else 1
            each = [(workers.share(n_abreast), task) for task in tasks]
            quiet = np.errstate(all="ignore")(function)  # as `in_range` is, but on every thread
            Workers(max(1, n_abreast)).abreast(quiet, each, abandoned)

        waiting = set(learnt.tolist())
        run(in_step, self._groups(call, learnt), is_abreast and self.source.costs.is_sparse)
        run(alone, sorted(waiting), is_abreast)
        return parameters, solutions
