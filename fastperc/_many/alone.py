"""Make one fit as `LogisticRegression.fit` would, and give it the figures of its `summary`."""

from contextlib import suppress
from typing import Any

import numpy as np

from .._data.matrix import Matrix, refuse_non_finite
from .._fit.labels import pose
from .._fit.levels import Levels
from .._fit.problem import LogisticProblem, Model
from .._fit.reading import terms_of
from .._inference.inference import Inference, Request
from .._reading.rows import response_of
from .._runtime.parallel import Flag, Workers
from .._sums.shard import Shard
from .._sums.source import InMemory
from .estimable import determined, measured_from, references_of, without
from .inputs import Inputs
from .job import Job
from .results import PROVEN, REFUSED, SEPARATED, UNPROVEN, WEIGHTLESS, Results

MOST_JUDGED = 500  # columns; to find the collinear among more would take far longer than the fit


def _of(values: Any, index: int) -> Any:
    return None if values is None else values[index % len(values)]


def source_of(job: Job, inputs: Inputs, index: int, workers: Workers) -> InMemory:
    """Return the rows of one of some fits whose inputs have been read."""
    matrix: Matrix = _of(inputs.tables, index)
    per_row = [_of(each, index) for each in inputs[2:]]
    if inputs.groups is not None:
        rows = inputs.groups.rows[slice(*inputs.groups.starts[index : index + 2])].astype(int)
        matrix = matrix.take_rows(rows, workers)
        per_row = [None if each is None else each[rows] for each in per_row]
    targets, weights, offsets, trials, candidate = per_row
    if candidate is not None:
        if np.isinf(candidate).any():
            refuse_non_finite(False, ", in a column of scan")
        if (is_missing := np.isnan(candidate)).any():
            weights = ~is_missing * (1.0 if weights is None else weights)
            candidate = np.where(is_missing, candidate[is_missing.argmin()], candidate)
        matrix = matrix.with_column(np.nan_to_num(candidate))
    response = response_of(len(job.info.classes), targets, weights, offsets, trials)
    return InMemory(Shard(matrix, response, workers))


def _posed(job: Job, source: InMemory) -> LogisticProblem | None:
    """Return the problem, unless the bounds, which suit all the rows, do not suit these."""
    info = job.info._replace(workers=source.shard.workers)
    if not job.penalty.is_bounded:
        return pose(source, info, job.class_weight, job.one_vs_rest)
    _ = source.largest_value  # a NaN is an error of the whole call
    try:
        problem = pose(source, info, job.class_weight, job.one_vs_rest)
        problem.penalty(job.settings)
    except ValueError:
        return None
    return problem


def fit_alone(job: Job, source: InMemory, out: Results, abandoned: Flag) -> None:
    """Fill in the results of one fit."""
    totals = source.weighing.totals * job.class_factors
    if np.count_nonzero(totals) < 2:
        _ = source.largest_value
        out.outcomes[0] = totals.argmax() if totals.any() else WEIGHTLESS
        return
    if (problem := _posed(job, source)) is None:
        out.outcomes[0] = REFUSED
        return
    model, solutions = problem.solve(job.settings, None, abandoned.is_raised)
    out.parameters[0, :-1], out.parameters[0, -1] = model.coef.T, model.intercept
    out.n_iter[0] = max(each.n_iter for each in solutions)
    out.distances[0] = np.max([(each.gap, each.bound) for each in solutions], axis=0)
    is_proven = all(each.status == "converged" for each in solutions)
    separating = np.concatenate([each.separating for each in solutions]).astype(int)
    out.outcomes[0] = SEPARATED if len(separating) else PROVEN if is_proven else UNPROVEN
    if out.estimates is None or abandoned.is_raised():
        return
    if job.has_errors and out.outcomes[0] != UNPROVEN:
        with suppress(ValueError):  # it has no summary: a class is absent, or the terms too many
            _summarise(job, source, model, out)
            return
    _mark_unknown(job, source, separating, totals == 0, out)


def _summarise(job: Job, source: InMemory, model: Model, out: Results) -> None:
    info = job.info._replace(workers=source.shard.workers)
    weights_as = "auto" if source.weighing.is_weighted else None
    terms = terms_of(info.attributes)
    request = Request(terms, job.class_weight, weights_as, False, 0.5, job.precision, is_fresh=True)
    tested = slice(-1, None) if job.is_scan else slice(None)
    found = Inference(source, info, job.settings, request).parameters(model, tested)
    out.estimates[0], out.errors[0] = found.estimates, found.errors
    out.references[0] = found.references
    if out.statistics is not None:
        out.statistics[0] = found.statistics


def _mark_unknown(
    job: Job, source: InMemory, separating: np.ndarray, is_absent: np.ndarray, out: Results
) -> None:
    """Take the estimates of a fit that has no summary from its model."""
    levels, fit_intercept = Levels(job.info.encoding, source), job.settings.fit_intercept
    references = references_of(levels, job.is_unpenalised, fit_intercept)
    columns = without(job.is_unpenalised & ~job.penalty.is_limited, references)
    judged = columns if len(columns) <= MOST_JUDGED else columns[:0]
    is_known = determined(source, judged, fit_intercept, job.precision)
    is_known[separating] = False
    for span in levels.spans:
        is_known[span] &= (levels.totals[span] > 0) | ~job.is_unpenalised[span]
    for level, span in references.items():
        if level in separating:
            is_known[measured_from(span, levels.spans, fit_intercept)] = False
    out.estimates[0] = np.where(is_known[:, None], out.parameters[0], np.nan)
    out.references[0] = [*references]
    if is_absent.any():  # a joint model measures each class from the mean of all
        classes = is_absent if job.one_vs_rest else np.ones_like(is_absent)
        out.estimates[0][np.ix_(np.append(job.is_unpenalised, fit_intercept), classes)] = np.nan
