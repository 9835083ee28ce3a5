"""Standard errors of a logistic fit, and the reasons for which there may be none."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.matrix import take_rows
from .._estimator.linear import PROBABILITY, apply_model
from .._sums.shard import Shard
from ..summary import Summary
from .design import Design
from .problem import LogisticProblem, Model, Settings, weigh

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
    shard: Any,
    model: Model,
    settings: Settings,
    classes: np.ndarray,
    feature_names: Iterable,
    class_weight: Any,
    sampling: bool,
    robust: bool,
    confidence: float,
) -> Summary:
    """Summarise a model that was fitted on a shard."""
    notes = [f"Coefficients are log-odds against class {classes.tolist()[0]!r}."]
    shard.largest_value()
    shard, unit = weigh(shard, classes, class_weight)
    problem = LogisticProblem(shard, unit, one_vs_rest=False)
    if len(problem.present) < len(classes):
        raise ValueError("A class has no weight, so it has no coefficients. Fit without its rows.")
    n_rows, total = int(shard.class_counts().sum()), float(shard.class_totals.sum())
    sampling = shard.is_weighted and (sampling or class_weight is not None)
    if sampling:
        unit = n_rows / total
        kind = "Sample weights times class weights" if class_weight else "Weights"
        notes.append(
            f"{kind} are taken as sampling weights, so errors are robust, the log-likelihood is a "
            "pseudo-likelihood, and AIC and BIC are not valid."
        )
    elif shard.is_weighted:
        notes.append(
            "Weights are taken as counts; for sampling weights, use weights_as='sampling'."
        )

    def loss_at(model: Model) -> float:
        parameters = np.vstack([model.coef.T, model.intercept])
        return unit * shard.fused_loss(np.ascontiguousarray(parameters, np.float64))[0]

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
    parameters = problem.solve(exact, model)[1][0].parameters
    model = Model(parameters[:-1].T, parameters[-1])
    lowest = loss_at(model)
    if loss - lowest > max(OTHER_DATA, 10 * settings.target_gap) * lowest + 1e-6 * unit * total:
        raise ValueError(
            "The model is not at the optimum of this data. Pass the X, y and sample_weight that "
            "it was fitted on, and let the fit converge."
        )
    design = Design(shard, settings.fit_intercept)
    basis, determined = design.independent_directions()
    hessian, scatter = _information(design, basis, model, unit, sampling, robust or sampling)
    curved = not hessian.size or np.linalg.eigvalsh(hessian)[0] > CLEARLY_CURVED * unit * total
    if not curved and design.is_separated():
        notes.append(SEPARATED)
        return summary

    to_terms = np.kron(np.eye(len(classes) - 1), design.to_terms() @ basis)
    units = np.maximum(abs(to_terms).max(axis=1, initial=0), 1e-300)  # so that no square overflows
    to_terms /= units[:, None]
    responses = np.linalg.solve(hessian, to_terms.T).T
    variances = np.sum(responses * (to_terms if scatter is None else responses @ scatter), axis=1)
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
    design: Design, basis: np.ndarray, model: Model, unit: float, sampling: bool, robust: bool
) -> tuple[np.ndarray, Any]:
    """Return the loss's Hessian in the basis and, if `robust`, the scatter of its gradients."""
    shard: Shard = design.shard
    n_free, size = max(1, shard.n_outputs - 1), basis.shape[1]
    hessian, scatter = np.zeros((2, n_free, size, n_free, size))
    for rows, block in design.blocks():
        block = block @ basis
        taken = take_rows(shard.matrix, rows, shard.workers)
        p = apply_model(taken, *model, PROBABILITY, shard.workers)
        residuals = p - np.eye(n_free + 1)[shard.labels[rows]]
        weights = unit * (1 if shard.weights is None else shard.weights[rows])
        for a, b in np.ndindex(n_free, n_free):
            # 1 - p is summed from the other classes, so that it survives where p rounds to 1.
            share = np.delete(p, a + 1, axis=1).sum(axis=1) if a == b else -p[:, b + 1]
            hessian[a, :, b] += block.T * (weights * p[:, a + 1] * share) @ block
            if robust:
                products = weights ** (1 + sampling) * residuals[:, a + 1] * residuals[:, b + 1]
                scatter[a, :, b] += block.T * products @ block
    shape = n_free * size, n_free * size
    return hessian.reshape(shape), scatter.reshape(shape) if robust else None
