"""Make the fits: in runs that go in parallel, each of which the kernel takes a part at a time.

Runs and parts follow from the shapes alone, so the number of threads changes no bit.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from .._data.matrix import Matrix
from .._fit.problem import sure_model
from .._inference.errors import covariance_of
from .._reading.rows import with_trials
from .._runtime.dispatch import kernels
from .._runtime.parallel import LONGEST_TASK, SHORTEST_TASK, Flag, Workers, pieces, serial_blas
from .alone import fit_alone, source_of
from .information import CompiledInformation, Sums
from .inputs import Inputs
from .job import Job
from .no_columns import NoColumns
from .results import PROVEN, REFUSED, SEPARATED, UNPROVEN, WEIGHTLESS, Results

# A run's first fit starts from nothing, and its errors take a millisecond of Python. So past the
# fewest that keep a desk's cores busy, each has so many fits.
FEWEST_RUNS, RUN_FITS, MOST_RUNS = 16, 64, 256
READING_COST = 4  # of one value that varies


def _runs(costs: np.ndarray) -> list[list[slice]]:
    """Cut the fits into runs of parts, of about equal cost."""
    ends, n_fits = np.cumsum(costs), len(costs)
    n_runs = int(min(ends[-1] / SHORTEST_TASK / 4, max(FEWEST_RUNS, n_fits / RUN_FITS), MOST_RUNS))
    n_runs = 1 << max(1, n_runs).bit_length() - 1
    n_parts = min(n_fits, n_runs * math.ceil(ends[-1] / n_runs / LONGEST_TASK))
    marks = ends.searchsorted(np.arange(1, n_parts) * (ends[-1] / n_parts), "right")
    parts = [slice(*span) for span in pairwise(np.unique([0, *marks, n_fits]).tolist())]
    return pieces(parts, n_runs)


@serial_blas
@np.errstate(all="ignore")
def _errors(job: Job, sums: Sums, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of some fits that have converged, and a mask of the fits where they hold."""
    penalty, by_output = job.penalty.restricted(job.kept[:-1]), parameters.swapaxes(1, 2)
    is_held, is_fixed = np.zeros(by_output.shape, bool), np.zeros(by_output.shape[1:], bool)
    if penalty.is_bounded:
        is_held[..., :-1] = (by_output[..., :-1] == penalty.lower.T) | (
            by_output[..., :-1] == penalty.upper.T
        )
        is_fixed[:, :-1] = (penalty.lower == penalty.upper).T
    is_fixed[:, -1] = not job.settings.fit_intercept
    is_fixed[0] |= job.n_outputs > 1
    information = CompiledInformation(sums, is_held.reshape(len(is_held), -1), is_fixed.ravel())
    errors = covariance_of(information, is_robust=any(information.is_sampled)).errors()
    errors = np.where(errors > 0, errors, np.nan).reshape(by_output.shape).swapaxes(1, 2)
    return errors, information.is_regular(job.precision)


def _fit_compiled(
    job: Job,
    series: kernels.Series,
    tables: list[Matrix],
    inputs: Inputs,
    budgets: np.ndarray,
    out: Results,
    abandoned: Flag,
) -> None:
    """Fill in the results of the regular fits, and leave the others UNPROVEN."""
    parameters = np.zeros((len(budgets), len(job.kept), job.n_outputs))
    sums = Sums.blank(*parameters.shape) if job.has_errors else None
    views, groups = [each.view for each in tables], inputs.groups and (*inputs.groups,)
    weighed = job.separation.set_aside(inputs) if job.separation else inputs
    per_row = weighed._replace(weights=with_trials(weighed.weights, weighed.trials))[2:]
    found = out.outcomes, out.n_iter, out.distances, parameters, *(sums or [None] * 4)
    series.run(views, groups, per_row, budgets, abandoned.cell, found)
    out.parameters[:, job.kept] = parameters
    if not job.penalty.has_unpenalised:
        return
    if not job.penalty.is_active:
        out.distances[:, 1] = np.inf
    is_done = out.outcomes == PROVEN
    errors = np.full_like(parameters, np.nan)
    if sums and is_done.any():
        fits = np.flatnonzero(is_done)
        errors[fits], is_done[fits] = _errors(job, Sums(*(x[fits] for x in sums)), parameters[fits])
    if job.separation:
        is_done &= job.separation.is_met(inputs, np.setdiff1d(range(job.n_terms), job.kept))
        out.outcomes[:] = np.where(is_done, SEPARATED, UNPROVEN)
    out.outcomes[(out.outcomes == PROVEN) & ~is_done] = UNPROVEN
    is_known = is_done[:, None] & job.is_determined
    out.estimates[is_known], out.references[is_done] = out.parameters[is_known], [*job.references]
    if sums:
        out.errors[:, job.kept] = errors
        out.errors[~is_known] = np.nan
    _complete_models(job, inputs, out.parameters)


def _complete_models(job: Job, inputs: Inputs, parameters: np.ndarray) -> None:
    """Make compiled fits predict the rows and the levels that were left out, as single fits do."""
    if job.separation:
        job.separation.follow(parameters[..., 0], inputs)
    if job.unsettled:
        by_term = parameters.swapaxes(0, 1)  # in which each fit's outputs are more outputs
        arguments = job.penalty, job.settings.fit_intercept
        settled = job.unsettled.settled(by_term.reshape(len(by_term), -1), *arguments)
        by_term[:] = settled.reshape(by_term.shape)


def _fill_in_the_rest(job: Job, out: Results) -> None:
    """Give a fit with one class the model that is sure of it, and one with none the least."""
    for outcome in np.unique(out.outcomes[out.outcomes >= 0]):
        model = sure_model(job.info, job.n_terms, outcome)
        out.parameters[out.outcomes == outcome] = np.vstack([model.coef.T, model.intercept])
    has_no_model = (out.outcomes == WEIGHTLESS) | (out.outcomes == REFUSED)
    out.parameters[has_no_model] = job.penalty.projected(np.zeros_like(out.parameters[0]))
    if out.estimates is not None:  # a penalty alone settles the terms that have one
        fits, terms = (
            np.flatnonzero(has_no_model | (out.outcomes >= 0)),
            np.flatnonzero(~job.is_unpenalised),
        )
        out.estimates[np.ix_(fits, terms)] = out.parameters[np.ix_(fits, terms)]


def _spreads(candidates: np.ndarray) -> np.ndarray:
    """Return each one's standard deviation, in the rows where it is not missing."""
    with np.errstate(all="ignore"):
        spreads = candidates.std(axis=1)
        if (has_gaps := np.isnan(spreads)).any():
            spreads[has_gaps] = np.ma.masked_invalid(candidates[has_gaps]).std(axis=1).filled(0)
    return spreads


def _kept_columns(job: Job) -> Matrix:
    matrix, columns = job.matrix, job.kept[job.kept < job.matrix.n_features]
    if len(columns) == matrix.n_features:
        return matrix
    return matrix.take_columns(columns) if len(columns) else NoColumns.of_length(matrix.n_rows)


def fit_all(
    job: Job, inputs: Inputs, fits: slice, workers: Workers, report: Callable[[int], Any]
) -> Results:
    """Make some of the job's fits, given their inputs. `report` is told of each part's length."""
    budgets, abandoned = job.budgets[fits], Flag()
    n_varying = sum(each is not None and each.n_fits > 1 for each in inputs[2:])
    runs = _runs(job.costs[fits] + READING_COST * n_varying * job.matrix.n_rows)
    results, own = Results.blank(job, len(budgets)), workers.share(len(runs))
    is_copy_shared = inputs.tables is inputs.groups is None
    is_copy_shared &= all(x is None or x.n_fits == 1 for x in (inputs.weights, inputs.trials))
    shared = [job.matrix] if inputs.tables is None else None
    narrowed = shared and [_kept_columns(job)]

    def run(parts: list[slice]) -> None:
        series = job.new_series(is_copy_shared)
        for part in parts:
            read, out = inputs.part(part).read(), results.part(part)
            read = read._replace(tables=shared or read.tables)
            _fit_compiled(job, series, narrowed or read.tables, read, budgets[part], out, abandoned)
            if out.spreads is not None:
                out.spreads[:] = _spreads(read.candidates)
            n_done = 0
            for index in np.flatnonzero(out.outcomes == UNPROVEN).tolist():
                if abandoned.is_raised():
                    return
                one = out.part(slice(index, index + 1))
                fit_alone(job, source_of(job, read, index, own), one, abandoned)
                n_done += 1
                report(1)
            _fill_in_the_rest(job, out)
            report(len(out.outcomes) - n_done)

    workers.in_parallel(run, list(zip(runs)), abandoned)
    return results
