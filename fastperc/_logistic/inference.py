"""Standard errors of a logistic fit, and the reasons for which there may be none."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from .._sums.source import Sharded
from ..summary import JointTest, Summary
from .controls import Terms, term_names
from .design import Design
from .information import Information, group_weights, observations
from .problem import LogisticProblem, Model, Settings
from .reading import Outline, weigh

MOST_COEFFICIENTS = 5000  # their covariance is a dense matrix
OTHER_DATA = 1e-4  # a relative gap that no converged fit of these rows would leave
NOISE_GAIN = 15  # fitting a column of rounding errors all but never lowers the loss by more
CLEARLY_CURVED = 1e-6  # if every direction has this mean curvature, there is an optimum
UNTOUCHED = 1e-4  # a term with a smaller part in the separating directions has none
MOST_NAMED = 20

PENALISED = (
    "The fit is penalised, which biases the coefficients toward zero, so standard errors, "
    "p-values, intervals, AIC and BIC are not valid. For those, fit with C=np.inf."
)
SAMPLED = (
    "{} are taken as sampling weights, so errors are robust, the log-likelihood is a "
    "pseudo-likelihood, and AIC and BIC are not valid."
)
SEPARATED = (
    "The data shows separation: these terms predict some rows perfectly, so their coefficients "
    "grow without bound, and their errors and p-values are not valid: {}. Any other errors are "
    "those without these rows. Drop or merge those columns or levels, or use a penalty."
)
COLLINEAR = (
    "These terms are collinear, so the data cannot tell their coefficients apart, and their errors "
    "and p-values are not valid: {}. Drop the redundant columns."
)
AT_BOUND = (
    "These terms are at a bound, so they have no errors, and the others' take them as known: {}."
)
REFERENCE = "These levels are the references, against which their columns' others are measured: {}."


class Request(NamedTuple):
    """The arguments of `summary`."""

    terms: Terms
    class_weight: Any
    has_weights: bool
    sampling: bool
    robust: bool
    confidence: float
    precision: float  # the relative rounding error of X's values, as they were stored


def _named(note: str, names: list[str], mask: np.ndarray) -> list[str]:
    """Return the note about some terms, if there are any."""
    chosen = [names[place] for place in np.flatnonzero(np.atleast_2d(mask).any(axis=0))]
    more = [f"and {len(chosen) - MOST_NAMED} more"] * (len(chosen) > MOST_NAMED)
    return [note.format(", ".join(chosen[:MOST_NAMED] + more))] * bool(chosen)


def summarise(
    source: Sharded, outline: Outline, model: Model, settings: Settings, request: Request
) -> Summary:
    """Summarise a model that was fitted on these rows."""
    classes, class_weight, _ = outline.classes, request.class_weight, source.largest_value
    notes = [f"Coefficients are log-odds against class {classes.tolist()[0]!r}."]
    source, unit = weigh(source, outline, class_weight)
    problem = LogisticProblem(source, unit, outline._replace(dtype=np.dtype(float)))
    if len(problem.present) < len(classes):
        raise ValueError("A class has no weight, so it has no coefficients. Fit without its rows.")
    n_rows, own_weight, log_ways = source.reduce(observations).tolist()
    if sampling := class_weight is not None or (request.has_weights and request.sampling):
        unit = n_rows / own_weight
        notes.append(
            SAMPLED.format("Sample weights times class weights" if class_weight else "Weights")
        )
    elif request.has_weights:
        notes.append(
            "Weights are taken as counts; for sampling weights, use weights_as='sampling'."
        )

    def loss_at(model: Model) -> float:
        parameters = np.vstack([model.coef.T, model.intercept])
        return unit * source.evaluate(np.ascontiguousarray(parameters, np.float64))[0]

    first = int(not settings.fit_intercept)
    names = ["intercept", *term_names(request.terms)][first:]
    coef, loss, nan, size = _contrasts(model, first), loss_at(model), math.nan, unit * own_weight
    figures = request.confidence, size, unit * log_ways - loss, nan, nan
    summary = Summary(names, classes, coef, coef * nan, *figures, notes)
    if math.inf > settings.C and np.any(outline.controls.factors):
        notes.append(PENALISED)
        return summary
    if coef.size > MOST_COEFFICIENTS:
        raise ValueError(
            f"Standard errors are limited to {MOST_COEFFICIENTS} coefficients, not {coef.size}."
        )

    # A fit stops within tol of the optimum, but the errors are defined at it.
    model = problem.solve(settings._replace(target_gap=0, max_iter=1000), model)[0]
    lowest, total = loss_at(model), unit * float(source.weighing.totals.sum())
    is_at_bound = np.append(
        False, np.any([each == model.coef.T for each in outline.controls[1:]], (0, 2))
    )
    is_reference = np.isin(np.arange(len(is_at_bound)) - 1, outline.references)
    is_free = ~(is_at_bound | is_reference)
    design = Design.of(source, np.flatnonzero(is_free[1:]), settings.fit_intercept)
    basis, is_determined = design.independent_directions(source, request.precision)
    slack = max(OTHER_DATA, 10 * settings.target_gap) * lowest + 1e-6 * total
    n_noisy = (len(basis) - basis.shape[1]) * (request.precision > np.finfo(float).eps)
    if loss - lowest > slack + NOISE_GAIN * n_noisy * total / n_rows:
        raise ValueError(
            "The model is not at the optimum of this data. Pass the X, y, sample_weight and offset "
            "that it was fitted on, and let the fit converge."
        )

    to_terms, is_collinear = np.zeros((len(names), basis.shape[1])), np.zeros(len(names), bool)
    to_terms[is_free[first:]] = design.to_terms() @ basis
    is_collinear[is_free[first:]] = ~is_determined
    robust = request.robust or sampling or outline.n_groups > 0
    sums = Information(design, basis, model, unit, sampling, robust, outline.n_groups)
    errors, correlations, is_separated, kind = _errors(source, sums, to_terms, total)
    errors = np.where(is_free[first:] & ~is_collinear & ~is_separated, errors, nan).reshape(
        coef.shape
    )
    notes += _named(REFERENCE, names, is_reference[first:]) + _named(
        AT_BOUND, names, is_at_bound[first:]
    )
    notes += _named(COLLINEAR, names, is_collinear) + _named(
        SEPARATED, names, is_separated & ~is_collinear
    )
    notes.append(f"Errors are {kind}, and intervals cover {100 * request.confidence:g}%.")
    coef, log_likelihood = _contrasts(model, first), unit * log_ways - lowest
    rank = nan if sampling else basis.shape[1] * (len(classes) - 1)
    return replace(
        summary,
        coef=coef,
        std_error=errors,
        log_likelihood=log_likelihood,
        aic=2 * (rank - log_likelihood),
        bic=rank * math.log(size) - 2 * log_likelihood,
        tests=_joint_tests(outline, request.terms, np.atleast_2d(coef / errors), correlations),
    )


def _contrasts(model: Model, first: int) -> np.ndarray:
    terms = np.column_stack([model.intercept, model.coef])[:, first:]
    return (terms[0] if len(terms) == 1 else terms[1:] - terms[0]).astype(np.float64)


def _errors(
    source: Sharded, sums: Information, to_terms: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    """Return the errors, their correlations, which terms separate, and the errors' kind."""
    n_contrasts, (upper, spread) = max(1, source.costs.n_outputs - 1), np.empty((2, 0, 0))
    if to_terms.size:
        upper, spread = source.reduce(sums.of)
    kind = "robust (HC0)" if sums.robust else "model-based"
    if sums.n_groups:
        if (n_groups := np.count_nonzero(source.reduce(group_weights, sums.n_groups))) < 2:
            raise ValueError("Clustered errors need at least two groups with weight.")
        spread = spread.T @ spread * n_groups / (n_groups - 1)
        kind = f"clustered in {n_groups:,} groups"
    units = np.maximum(abs(to_terms).max(axis=1, initial=0), 1e-300)  # so that no square overflows
    sizes, directions = np.linalg.eigh(upper, "U")
    along = np.kron(np.eye(n_contrasts), to_terms / units[:, None]) @ directions
    # The optimum is far out along a separating direction, where no curvature is left.
    is_flat = sizes <= CLEARLY_CURVED * total
    is_flat &= bool(is_flat.any()) and sums.design.is_separated(source)
    is_separated = np.linalg.norm(along[:, is_flat], axis=1) > UNTOUCHED
    responses = along / np.where(is_flat, np.inf, sizes)
    if sums.robust:
        along = responses @ (directions.T @ spread @ directions)
    covariance = responses @ along.T
    errors, shape = np.sqrt(abs(covariance.diagonal())), (n_contrasts, -1)
    covariance /= np.outer(errors, errors) + 1e-300
    return errors.reshape(shape) * units, covariance, is_separated.reshape(shape), kind


def _joint_tests(
    outline: Outline, terms: Terms, z: np.ndarray, correlations: np.ndarray
) -> dict[str, JointTest]:
    """Test each categorical column by Wald's statistic, on those of its terms that have errors."""
    tests, before = {}, z.shape[1] - sum(map(len, terms.values()))
    for name, column in zip(terms, outline.encoding or (), strict=False):
        is_own = np.zeros(z.shape, bool)
        is_own[:, [before + term for term in (column["levels"] or {}).values()]] = True
        if len(places := np.flatnonzero(is_own & np.isfinite(z))):
            sizes, directions = np.linalg.eigh(correlations[np.ix_(places, places)])
            is_real = sizes > 1e-10 * sizes[-1]  # few groups leave some directions no variance
            statistic = float(
                np.sum((z.flat[places] @ directions[:, is_real]) ** 2 / sizes[is_real])
            )
            tests[name] = JointTest(
                statistic, count := int(is_real.sum()), float(chdtrc(count, statistic))
            )
    return tests
