"""Fit one batch after another, each against a quadratic summary of the earlier rows.

The last model minimised that summary plus its ridge, so the ridge gives the summary's gradient.
Only the Hessian has to be kept.
"""

from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from .._algebra.vectors import Algebra
from .._solvers.minimise import Solution, minimise
from .._solvers.objective import HessianCache, Objective
from .._solvers.penalty import Penalty
from .._sums.history import Past, WithPast
from .._sums.quadratics import MOST_IN_FULL, Diagonal, Full
from .._sums.source import RowSource
from .._sums.spreads import means_and_spreads
from .past import LogisticStream, Record, hessian_of
from .problem import LogisticProblem, Model, Recorder, Settings, in_range
from .reading import FitInfo

ROWS_PER_FEATURE = 200  # in a sample for the whole Hessian, which is then right to about 15%
FIRST_CURVATURE = 1e-3  # of each intercept, in rows; it keeps that of an unseen class finite


def _last_hessian(objective: Objective, parameters: np.ndarray) -> Diagonal | Full:
    """Return the loss's at the optimum, from the objective's Hessian cache if that will do."""
    assert objective.hessian_cache is not None
    hessian_cache, is_small = objective.hessian_cache, parameters.size <= MOST_IN_FULL
    if hessian_cache.final is not None:
        return hessian_cache.final
    if is_small or hessian_cache.diagonal:
        curvature = hessian_cache.last or objective.evaluate(parameters).curvature
        if hessian_cache.diagonal and not is_small:
            return hessian_cache.diagonal.times(curvature.total / hessian_cache.diagonal.total)
        sampling = objective.sampling(ROWS_PER_FEATURE * len(parameters))
        upper = curvature.hessian(sampling, np.ones_like(parameters.T, bool))
        return Full.of(upper, sampling.centre, curvature.total)
    source = objective.source
    centre = source.moments_centre
    moments = (
        hessian_cache.last.moments(centre)
        if hessian_cache.last
        else source.moments(parameters, centre)
    )
    return Diagonal.of(moments, moments.total)


def _record(objective: Objective, parameters: np.ndarray, unit: float) -> Record:
    """Summarise an objective at its optimum."""
    kept = _last_hessian(objective, parameters)
    kept = kept if unit == 1 else kept.times(unit)
    if isinstance(kept, Diagonal):
        kept = kept._replace(roots=kept.roots.astype("f", copy=False))
    ridge, weight = unit * objective.penalty.l2, unit * objective.total_weight
    return kept._asdict() | {"ridge": ridge, "weight": weight}


def recorder(problem: LogisticProblem, settings: Settings) -> Recorder | None:
    """Return what summarises each objective of a fit, if batches can go on from it."""

    def record(objective: Objective, parameters: np.ndarray) -> Record:
        kept = _record(objective, parameters, problem.weight_unit)
        if problem.columns is not None:  # the others are empty
            kept["columns"] = problem.columns
        return kept

    can_go_on = problem.info.is_plain and not (settings.has_l1 or settings.is_firth)
    can_go_on = can_go_on and all(problem.learnt.tolist())
    return record if can_go_on else None


class Batch(NamedTuple):
    """Weighed rows, which may lack some classes."""

    source: RowSource
    weight_unit: float
    info: FitInfo
    one_vs_rest: bool

    def learn(
        self, settings: Settings, stream: LogisticStream, slots: np.ndarray | None, half_life: float
    ) -> tuple[LogisticStream, list[Solution]]:
        """Return the stream after these rows, whose columns are some of its slots or else all."""
        share, moments = 0.5 ** (self.source.costs.n_rows / half_life), None
        is_whole = slots is None and stream.is_small(self.one_vs_rest)
        model, solutions, records = self._solve(settings, *stream.past(slots, is_whole), share)
        if stream.vocabulary:
            weight = self.weight_unit * self.source.weighing.total
            with in_range(self.source, self.info):
                moments = weight, *means_and_spreads(self.source, is_table=True)
        stream = stream.after(slots, model, records, share, moments)
        is_pulled = settings.fit_intercept and records[0]["ridge"]
        stream.has_typical = bool(stream.vocabulary and not is_pulled)
        return stream, solutions

    def _solve(
        self, settings: Settings, start: Model, records: list[Record], share: float
    ) -> tuple[Model, list[Solution], list[Record]]:
        """Return the model of these rows and a share of the recorded ones, and the new records."""
        costs, sources = self.source.costs, [self.source]
        if self.one_vs_rest and costs.n_outputs > 1:
            relabellings = (methodcaller("relabelled", row, 1) for row in np.eye(costs.n_outputs))
            sources = list(map(self.source.with_response, relabellings))
        if records and len(records) != len(sources):
            raise ValueError("multi_class has changed since the earlier rows. Call fit again.")
        parameters = np.zeros((costs.n_features + 1, costs.n_outputs))
        parameters[:-1], parameters[-1] = start.coef.T, start.intercept * settings.fit_intercept
        solutions, kept = [], []
        with in_range(self.source, self.info):
            if costs.is_sparse:  # passes skip weightless rows, so would miss their NaN
                _ = self.source.largest_value
            for index, part in enumerate(np.hsplit(parameters, len(sources))):
                record = records[index] if records else None
                objective = self._objective(sources[index], part.copy(), settings, record, share)
                limits = settings.target_gap, settings.max_iter
                solution = minimise(objective, part.copy(), *limits, needs_proof=False)
                part[...] = solution.parameters
                solutions.append(solution)
                kept.append(_record(objective, solution.parameters, self.weight_unit))
        return Model(parameters[:-1].T.copy(), parameters[-1].copy()), solutions, kept

    def _objective(
        self, batch: RowSource, start: np.ndarray, settings: Settings, record: Any, share: float
    ) -> Objective:
        """Join the batch to a share of the recorded rows, all in the unit of its own weights."""
        ridge, share = settings.strength(self.weight_unit), share / self.weight_unit
        gradient, value, weight = np.zeros_like(start), 0.0, 1.0
        if record is None:
            totals, means = np.full(start.shape[1], FIRST_CURVATURE), batch.typical_row[:, None]
            means = np.broadcast_to(means * settings.fit_intercept, start[:-1].shape)
            hessian: Diagonal | Full = Diagonal(totals, means, 0 * means, FIRST_CURVATURE)
        else:
            hessian = hessian_of(record).times(share)
            weight = share * record["weight"] + 1e-300
        if record and ridge:
            # The constant makes the least of these terms and the ridge zero. So `tol` is a share
            # of this batch's loss, and a small batch is not lost in a long history.
            pull = share * record["ridge"]
            gradient[:-1] = -pull * start[:-1]
            value = float(np.sum(start[:-1] ** 2)) * pull * (pull / ridge / 2 - 1)
        source = WithPast(batch, Past(start, value, gradient, hessian), weight)
        objective = Objective(
            source, Penalty(ridge), settings.fit_intercept, Algebra(self.info.workers)
        )
        objective.hessian_cache = HessianCache(
            wants_diagonal=False
        )  # it is taken afresh, at the optimum
        return objective
