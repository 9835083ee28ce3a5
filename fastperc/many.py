"""Many logistic regressions in one call."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ._data.survey import TableOptions
from ._estimator.monitor import ProgressBar
from ._many.job import Job, with_candidate
from ._many.keys import is_dated
from ._many.reading import is_name, read_many
from ._many.results import PROVEN, REFUSED, SEPARATED, UNPROVEN, WEIGHTLESS
from ._many.runs import fit_all
from ._many.spread import fit_on_dask, lazy_inputs
from ._reading.rows import PerRow
from .fits import Fits, Form, coef_and_intercept
from .logistic import LogisticRegression

__all__ = ["fit_many"]

_MOST_NAMED = 5
_FAULTS = {
    0: "only one class, which the model always predicts",
    WEIGHTLESS: "no rows with weight",
    SEPARATED: (
        "separated classes and so no optimum. The terms that separate are NaN, any others are "
        "valid, and the model is that of a very weak ridge"
    ),
    REFUSED: "too few of the classes or the levels for these bounds, and so no model",
    UNPROVEN: "stopped short of the optimum, which a higher max_iter or a lower C may mend",
}


def fit_many(
    model: LogisticRegression,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    by: Any = None,
    scan: Any = None,
    offset: Any = None,
    trials: Any = None,
) -> Fits:
    """Fit one model's settings many times, on all cores, each to its own optimum.

    Whatever has a leading axis varies from fit to fit. The groups of `by` and the columns of `scan`
    are such axes too, and all must have one length, or 1.

    Parameters
    ----------
    model : LogisticRegression
        The settings. It is not changed. Its `verbose` shows a progress bar.
    X : {array-like, sparse matrix} of shape ([n_fits,] n_samples, n_features)
        One table, or a stack or a list of them. The blocks of a Dask stack are fitted on its
        workers. A raw table's levels and means are those of all the rows of all the tables.
        In a scan, X may have no columns.
    y : array-like of shape ([n_fits,] n_samples)
        The labels.
    sample_weight : array-like of shape ([n_fits,] n_samples), default=None
        Non-negative weights. A zero leaves a row out.
    by : array-like of shape (n_samples,), or a column's name, default=None
        Fit each group of rows that share a key. A named column is not a feature.
    scan : {array-like, sparse matrix} of shape (n_samples, n_fits), default=None
        Add each of these columns to X in turn, as the last. NaN or a masked value leaves its row
        out of that fit. In `penalty_factor` and `bounds` it counts as a column of X, which is named
        "scan" if those have names. The blocks of a Dask array are fitted on its workers.
    offset, trials : array-like of shape ([n_fits,] n_samples), default=None
        As in `LogisticRegression.fit`.

    Returns
    -------
    fits : Fits
        The results. Those with one class or no optimum are not `converged`, and one warning names
        the first few. With no penalty, each has the errors and p-values of its own `summary`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from fastperc import LogisticRegression, fit_many
    >>> X, y = load_iris(return_X_y=True)
    >>> weights = np.random.default_rng(0).poisson(size=(1000, len(y)))
    >>> fits = fit_many(LogisticRegression(), X, y == 2, weights)
    >>> fits.coef.shape, bool(fits.converged.all())
    ((1000, 1, 4), True)
    >>> np.percentile(fits.coef[:, 0, 3], [2.5, 97.5]).round(1)
    array([2. , 2.8])
    """
    if not issubclass(type(model), LogisticRegression):
        raise TypeError(f"model must be a fastperc.LogisticRegression; got {type(model)}.")
    model = clone(model)
    settings = model._checked_settings(stacklevel=2)
    options = TableOptions(model.categorical_features, model.missing)
    data = read_many(X, PerRow(y, sample_weight, offset, trials), by, scan, options, model.n_jobs)
    info = data.info if scan is None else with_candidate(data.info, data.matrix.n_features)
    info = model._controlled(info)
    one_vs_rest = model.multi_class == "ovr" and len(info.classes) > 2
    job = Job(data, info, settings, model.class_weight, one_vs_rest)
    if lazy_inputs(data.inputs):
        results = fit_on_dask(job, data.inputs)
    else:
        with _progress(model.verbose, len(data.keys)) as report:
            results = fit_all(job, data.inputs, slice(len(data.keys)), info.workers, report)
    _warn_of_faults(results.outcomes, data.keys)
    model.__dict__.update(job.attributes)
    results.align_references(job)
    estimates = results.parameters if results.estimates is None else results.estimates
    name = by if is_name(by) else None
    return Fits(
        data.keys,
        *coef_and_intercept(estimates),
        *coef_and_intercept(results.errors),
        results.outcomes == PROVEN,
        results.distances[:, 1],
        results.distances.min(axis=1),
        results.n_iter,
        Form(model, data.info.attributes, by is not None, name, data.candidates),
        results.parameters,
        results.statistics,
        results.spreads,
    )


@contextmanager
def _progress(verbose: int, n_fits: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may tell of more finished fits."""
    bar, lock, n_done = ProgressBar("fit_many") if verbose else None, Lock(), 0

    def report(count: int) -> None:
        nonlocal n_done
        if bar:
            with lock:
                n_done += count
                bar.update(n_done / n_fits, f"{n_done:,} of {n_fits:,} fits")

    try:
        yield report
    finally:
        if bar:
            bar.close()


def _warn_of_faults(outcomes: np.ndarray, keys: np.ndarray) -> None:
    findings, outcomes = [], np.minimum(outcomes, 0)
    for outcome, fault in _FAULTS.items():
        if len(found := keys[outcomes == outcome]):
            more = f", and {len(found) - _MOST_NAMED:,} more" * (len(found) > _MOST_NAMED)
            first = found[:_MOST_NAMED]
            names = ", ".join(map(str, first) if is_dated(first) else map(repr, first.tolist()))
            findings.append(f"These have {fault}: {names}{more}.")
    if findings:
        count = f"{np.count_nonzero(outcomes != PROVEN):,} of {len(keys):,}"
        message = f"{count} fits are marked as not converged. {' '.join(findings)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
