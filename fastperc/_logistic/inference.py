"""Standard errors of a logistic fit, and the reasons for which there may be none."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.matrix import DenseMatrix
from .._estimator.predict import PROBABILITY, apply_model
from .._sums.grams import exact_hessian
from .._sums.shard import Shard
from .._sums.source import Sharded
from ..summary import Summary
from .design import Design, count_observations
from .problem import LogisticProblem, Model, Settings
from .reading import Outline, weigh

MOST_COEFFICIENTS = 5000  # their covariance is a dense matrix
OTHER_DATA = 1e-4  # a relative gap that no converged fit of these rows would leave
CLEARLY_CURVED = 1e-6  # if every direction has this mean curvature, there is an optimum

PENALISED = (
    "The fit is penalised, which biases the coefficients toward zero, so standard errors, "
    "p-values, intervals, AIC and BIC are not valid. For those, fit with C=np.inf."
)
SEPARATED = (
    "The data shows separation: some combination of the columns predicts some rows perfectly, so "
    "the likelihood has no maximum and some coefficients grow without bound. Standard errors, "
    "p-values and intervals are not valid. Drop or merge those columns, or use a penalty."
)


def summarise(
    source: Sharded,
    outline: Outline,
    model: Model,
    settings: Settings,
    feature_names: Iterable,
    class_weight: Any,
    sampling: bool,
    robust: bool,
    confidence: float,
) -> Summary:
    """Summarise a model that was fitted on these rows."""
    classes, _ = outline.classes, source.largest_value
    notes = [f"Coefficients are log-odds against class {classes.tolist()[0]!r}."]
    source, unit = weigh(source, classes, class_weight)
    problem = LogisticProblem(source, unit, outline._replace(dtype=np.dtype(float)))
    if len(problem.present) < len(classes):
        raise ValueError("A class has no weight, so it has no coefficients. Fit without its rows.")
    total = float(source.weighing.totals.sum())
    sampling = source.weighing.is_weighted and (sampling or class_weight is not None)
    if sampling:
        unit = source.reduce(count_observations) / total
        kind = "Sample weights times class weights" if class_weight else "Weights"
        notes.append(
            f"{kind} are taken as sampling weights, so errors are robust, the log-likelihood is a "
            "pseudo-likelihood, and AIC and BIC are not valid."
        )
    elif source.weighing.is_weighted:
        notes.append(
            "Weights are taken as counts; for sampling weights, use weights_as='sampling'."
        )

    def loss_at(model: Model) -> float:
        parameters = np.vstack([model.coef.T, model.intercept])
        return unit * source.evaluate(np.ascontiguousarray(parameters, np.float64))[0]

    names = ["intercept"] * settings.fit_intercept + [str(name) for name in feature_names]
    coef, loss, nan = _terms(model, settings), loss_at(model), math.nan
    summary = Summary(
        names, classes, coef, coef * nan, confidence, unit * total, -loss, nan, nan, notes
    )
    if math.inf > settings.C:
        notes.append(PENALISED)
        return summary
    if coef.size > MOST_COEFFICIENTS:
        raise ValueError(
            f"Standard errors are limited to {MOST_COEFFICIENTS} coefficients, not {coef.size}."
        )

    # A fit stops within tol of the optimum, but the errors are defined at it.
    exact = settings._replace(target_gap=0, max_iter=1000)
    model = problem.solve(exact, model)[0]
    lowest = loss_at(model)
    if loss - lowest > max(OTHER_DATA, 10 * settings.target_gap) * lowest + 1e-6 * unit * total:
        raise ValueError(
            "The model is not at the optimum of this data. Pass the X, y and sample_weight that "
            "it was fitted on, and let the fit converge."
        )
    design = Design.of(source, settings.fit_intercept)
    basis, determined = design.independent_directions(source)
    upper, scatter = np.empty((2, 0, 0))
    if basis.size:
        arguments = design, basis, model, unit, sampling, robust or sampling
        upper, scatter = source.reduce(_information, *arguments)
    hessian = upper + np.triu(upper, 1).T
    curved = not hessian.size or np.linalg.eigvalsh(hessian)[0] > CLEARLY_CURVED * unit * total
    if not curved and design.is_separated(source):
        notes.append(SEPARATED)
        return summary

    to_terms = np.kron(np.eye(len(classes) - 1), design.to_terms() @ basis)
    units = np.maximum(abs(to_terms).max(axis=1, initial=0), 1e-300)  # so that no square overflows
    to_terms /= units[:, None]
    responses = np.linalg.solve(hessian, to_terms.T).T
    variances = np.sum(responses * (responses @ scatter if robust or sampling else to_terms), 1)
    errors = np.where(determined, (units * np.sqrt(abs(variances))).reshape(coef.shape), nan)
    if not determined.all():
        culprits = ", ".join(
            name for name, known in zip(names, determined, strict=True) if not known
        )
        notes.append(
            f"These terms are collinear, so the data cannot tell their coefficients apart, and "
            f"their errors and p-values are not valid: {culprits}. Drop the redundant columns."
        )
    kind = "robust (HC0)" if robust or sampling else "model-based"
    notes.append(f"Errors are {kind}, and intervals cover {100 * confidence:g}%.")
    rank = nan if sampling else len(hessian)
    return replace(
        summary,
        coef=_terms(model, settings),
        std_error=errors,
        log_likelihood=-lowest,
        aic=2 * (lowest + rank),
        bic=2 * lowest + rank * math.log(unit * total),
    )


def _terms(model: Model, settings: Settings) -> np.ndarray:
    terms = np.column_stack([model.intercept, model.coef])[:, int(not settings.fit_intercept) :]
    return (terms[0] if len(terms) == 1 else terms[1:] - terms[0]).astype(np.float64)


def _information(
    shard: Shard,
    design: Design,
    basis: np.ndarray,
    model: Model,
    unit: float,
    sampling: bool,
    robust: bool,
) -> tuple[Any, Any]:
    """Return the Hessian's upper triangle in the basis and, if `robust`, the gradients' scatter."""
    size, n_classes = basis.shape[1], max(2, shard.costs.n_outputs)
    upper, scatter = np.zeros(1), 0
    chosen = np.outer(np.arange(n_classes) > 0, np.arange(size + 1) < size)
    for rows, block in design.blocks(shard):
        block, weights = block @ basis, np.ones(len(rows)) * unit * shard.response.weights_of(rows)
        taken = shard.matrix.take_rows(rows, shard.workers)
        p = apply_model(taken, *model, PROBABILITY, shard.workers)
        upper = upper + exact_hessian(DenseMatrix.of(block), weights, p, chosen)
        if robust:
            residuals = (p - np.eye(n_classes)[shard.response.targets[rows]])[:, 1:]
            left = residuals * weights[:, None] ** (1 + sampling)
            scatter += np.block([[block.T * (a * b) @ block for b in residuals.T] for a in left.T])
    return upper, scatter
