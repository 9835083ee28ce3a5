"""Make the fits: in runs that go abreast, each of which the kernel takes a part at a time.

Runs and parts follow from the shapes alone, so the number of threads changes no bit.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.matrix import Matrix, refuse_non_finite
from .._logistic.inference import Inference, Request
from .._logistic.labels import pose
from .._logistic.problem import sure_model
from .._logistic.reading import terms_of
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, SHORTEST_TASK, Flag, Workers, cut
from .._sums.response import BINOMIAL, CROSS_ENTROPY, Response
from .._sums.shard import Shard
from .._sums.source import InMemory
from .inputs import Inputs
from .job import Job

# Any other outcome is the only class that has weight.
UNPROVEN, PROVEN, WEIGHTLESS = map(int, kernels.Outcome)
SEPARATED = WEIGHTLESS - 1
# A run's first fit starts from nothing, so past the fewest that keep a desk's cores busy, each has
# so many fits.
FEWEST_RUNS, RUN_FITS, MOST_RUNS = 16, 32, 256
READING_COST = 4  # of one value that varies


class Results(NamedTuple):
    """Each has a leading axis of fits."""

    outcomes: np.ndarray
    n_iter: np.ndarray
    distances: np.ndarray  # the gap and the bound
    parameters: np.ndarray  # of shape (n_fits, n_terms + 1, n_outputs)
    errors: Any  # the same, or None

    @classmethod
    def blank(cls, job: Job, n_fits: int) -> Self:
        """Return those of fits that have no rows."""
        parameters = np.zeros((n_fits, job.n_terms + 1, job.n_outputs))
        errors = np.full_like(parameters, np.nan) if job.has_errors else None
        counts = np.zeros((2, n_fits), np.int32)
        return cls(counts[0], counts[1], np.full((n_fits, 2), np.inf), parameters, errors)

    def part(self, fits: slice) -> Self:
        """View some fits."""
        views: Any = (None if each is None else each[fits] for each in self)
        return type(self)(*views)


def _runs(costs: np.ndarray) -> list[list[slice]]:
    """Cut the fits into runs of parts, of about equal cost."""
    ends, n_fits = np.cumsum(costs), len(costs)
    n_runs = int(min(ends[-1] / SHORTEST_TASK / 4, max(FEWEST_RUNS, n_fits / RUN_FITS), MOST_RUNS))
    n_runs = 1 << max(1, n_runs).bit_length() - 1
    n_parts = min(n_fits, n_runs * math.ceil(2 * ends[-1] / n_runs / LONGEST_TASK))
    marks = ends.searchsorted(np.arange(1, n_parts) * (ends[-1] / n_parts), "right")
    parts = [slice(*span) for span in pairwise(np.unique([0, *marks, n_fits]).tolist())]
    return [parts[start:stop] for start, stop in cut(len(parts), n_runs)]


def _of(values: Any, index: int) -> Any:
    return None if values is None else values[index % len(values)]


def _source(job: Job, inputs: Inputs, index: int, workers: Workers) -> InMemory:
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
    if trials is not None:
        weights = trials if weights is None else trials * weights
    loss = CROSS_ENTROPY if trials is None else BINOMIAL
    response = Response(loss, targets, weights, job.n_outputs, None, offsets, trials)
    return InMemory(Shard(matrix, response, workers))


def _fit_alone(job: Job, source: InMemory, out: Results, abandoned: Flag) -> None:
    """Fill in the results of one fit, as `LogisticRegression.fit` would make it."""
    totals = source.weighing.totals * job.class_factors
    if np.count_nonzero(totals) < 2:
        _ = source.largest_value
        out.outcomes[0] = totals.argmax() if totals.any() else WEIGHTLESS
        return
    outline = job.outline._replace(workers=source.shard.workers)
    problem = pose(source, outline, job.class_weight, job.one_vs_rest)
    model, solutions = problem.solve(job.settings, None, abandoned.is_raised)
    out.parameters[0, :-1], out.parameters[0, -1] = model.coef.T, model.intercept
    out.n_iter[0] = max(each.n_iter for each in solutions)
    out.distances[0] = np.max([(each.gap, each.bound) for each in solutions], axis=0)
    is_proven = all(each.status == "converged" for each in solutions)
    is_separated = any(len(each.separating) for each in solutions)
    out.outcomes[0] = SEPARATED if is_separated else PROVEN if is_proven else UNPROVEN
    if out.errors is not None and out.outcomes[0] == PROVEN:
        weights_as = "auto" if source.weighing.is_weighted else None
        request = Request(terms_of(outline.attributes), job.class_weight, weights_as, False, 0.5, 0)
        with suppress(ValueError):  # a class is absent, or the terms are too many
            out.errors[0] = Inference(source, outline, job.settings, request).parameter_errors(
                model
            )


def _fit_compiled(
    job: Job,
    series: kernels.Series,
    tables: list[Matrix],
    inputs: Inputs,
    budgets: np.ndarray,
    out: Results,
    abandoned: Flag,
) -> None:
    parameters = np.zeros((len(budgets), len(job.kept), job.n_outputs))
    errors = None if out.errors is None else np.full_like(parameters, np.nan)
    views, found = [each.view for each in tables], (*out[:3], parameters, errors)
    series.solve(
        views, inputs.groups and (*inputs.groups,), inputs[2:], budgets, abandoned.cell, found
    )
    out.parameters[:, job.kept] = parameters
    if not job.penalty.is_active:
        out.distances[:, 1] = np.inf
    if errors is not None:
        out.errors[:, job.kept] = errors
        out.errors[:, ~job.is_determined] = out.errors[out.outcomes != PROVEN] = np.nan


def _fill_in_the_rest(job: Job, out: Results) -> None:
    """Give a fit with one class the model that is sure of it, and one with no rows the least."""
    for outcome in np.unique(out.outcomes[out.outcomes >= 0]):
        model = sure_model(job.outline, job.n_terms, outcome)
        out.parameters[out.outcomes == outcome] = np.vstack([model.coef.T, model.intercept])
    out.parameters[out.outcomes == WEIGHTLESS] = job.penalty.projected(0 * out.parameters[0])


def fit_all(
    job: Job, inputs: Inputs, fits: slice, workers: Workers, report: Callable[[int], Any]
) -> Results:
    """Make some of the job's fits, given their inputs. `report` is told of each part's length."""
    budgets, abandoned = job.budgets[fits], Flag()
    n_varying = sum(each is not None and each.n_fits > 1 for each in inputs[2:])
    runs = _runs(job.costs[fits] + READING_COST * n_varying * job.shard.costs.n_rows)
    results, own = Results.blank(job, len(budgets)), workers.share(len(runs))
    is_copy_shared = inputs.tables is inputs.groups is None
    is_copy_shared &= inputs.weights is None or inputs.weights.n_fits == 1
    shared = [job.shard.matrix] if inputs.tables is None else None
    kept = job.kept[job.kept < job.shard.costs.n_features]
    narrowed = len(kept) < job.shard.costs.n_features and [job.shard.matrix.take_columns(kept)]

    def run(parts: list[slice]) -> None:
        series = job.new_series(is_copy_shared)
        for part in parts:
            read, out = inputs.part(part).read(), results.part(part)
            read = read._replace(tables=shared or read.tables)
            _fit_compiled(job, series, narrowed or read.tables, read, budgets[part], out, abandoned)
            n_done = 0
            for index in np.flatnonzero(out.outcomes == UNPROVEN).tolist():
                if abandoned.is_raised():
                    return
                one = out.part(slice(index, index + 1))
                _fit_alone(job, _source(job, read, index, own), one, abandoned)
                n_done += 1
                report(1)
            _fill_in_the_rest(job, out)
            report(len(out.outcomes) - n_done)

    workers.abreast(run, list(zip(runs)), abandoned)
    return results
