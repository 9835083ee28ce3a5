"""The summary of a logistic fit, and the reasons for which some of its figures may be missing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._sums.source import Sharded
from ..summary import JointTest, Summary
from .controls import Terms, listing, term_names
from .covariance import FEWEST_GROUPS, Covariance, covariance_of
from .design import Design
from .information import Information, observations
from .joint_tests import fit_without, likelihood_ratio_test, wald_test
from .problem import LogisticProblem, Model, Settings
from .reading import Outline, weigh

MOST_COEFFICIENTS = 5000  # their covariance is a dense matrix
OTHER_DATA = 1e-4  # a relative gap that no converged fit of these rows would leave
NOISE_GAIN = 15  # fitting a column of rounding errors all but never lowers the loss by more

PENALISED = (
    "The fit is penalised, which biases the coefficients toward zero, so standard errors, "
    "p-values, intervals, AIC and BIC are not valid. For those, fit with C=np.inf."
)
COUNTED = "Weights are taken as counts; for sampling weights, use weights_as='sampling'."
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
WEIGHTLESS = "These levels have no weight, so nothing is known of them: {}."
FEW_GROUPS = (
    "These terms rest on one or two groups or rows, which cannot show how much they would vary, so "
    "they have no robust errors: {}."
)
BY_LIKELIHOOD = "{} has a level that separates, so its test is by the likelihood ratio."
UNTESTED = "{} has no valid test as a whole: a level separates, or there are too few groups."


class Request(NamedTuple):
    """The arguments of `summary`."""

    terms: Terms
    class_weight: Any
    weights_as: str | None  # None if there are no weights
    robust: bool
    confidence: float
    precision: float  # the relative rounding error of X's values, as they were stored


class Inference:
    """The rows that a model was fitted on. Masks and tables of terms have the intercept first."""

    def __init__(
        self, source: Sharded, outline: Outline, settings: Settings, request: Request
    ) -> None:
        self.outline, self.settings, self.request = outline, settings, request
        _ = source.largest_value
        self.source, self.unit = weigh(source, outline, request.class_weight)
        exact = outline._replace(dtype=np.dtype(float))
        self.problem = LogisticProblem(self.source, self.unit, exact)
        if len(self.problem.present) < len(outline.classes):
            raise ValueError(
                "A class has no weight, so it has no coefficients. Fit without its rows."
            )
        self.shown = slice(int(not settings.fit_intercept), None)
        self.names = ["intercept", *term_names(request.terms)]
        self.notes = [f"Coefficients are log-odds against class {outline.classes.tolist()[0]!r}."]
        self.n_rows, own_weight, log_ways, n_fractions = self.source.reduce(observations, self.unit)
        weights_as = request.weights_as
        self.sampling = request.class_weight is not None or weights_as == "sampling"
        self.sampling |= weights_as == "auto" and bool(n_fractions)
        if self.sampling:
            self.unit = self.n_rows / own_weight
            what = "Sample weights times class weights" if request.class_weight else "Weights"
            self.notes.append(SAMPLED.format(what))
        elif weights_as:
            self.notes.append(COUNTED)
        self.size, self.log_ways = float(self.unit * own_weight), float(self.unit * log_ways)
        self.total = self.unit * float(self.source.weighing.totals.sum())
        self.robust = request.robust or self.sampling or outline.n_groups > 0
        self.is_weightless = np.zeros(len(self.names), bool)
        for span in self.problem.levels.spans:
            self.is_weightless[1:][span] = self.problem.levels.totals[span] == 0

    def _note(self, note: str, mask: np.ndarray) -> None:
        """Add the note about some terms, if there are any."""
        if len(places := np.flatnonzero(np.atleast_2d(mask).any(axis=0))):
            self.notes.append(note.format(listing([self.names[place] for place in places])))

    def _loss(self, model: Model) -> float:
        parameters = np.vstack([model.coef.T, model.intercept])
        return self.unit * self.source.evaluate(np.ascontiguousarray(parameters, np.float64))[0]

    def _contrasts(self, model: Model, avoided: Sequence = ()) -> tuple[np.ndarray, np.ndarray]:
        """Measure classes from the first, and levels from their references. Also mark those."""
        parameters, levels = (
            np.vstack([model.coef.T, model.intercept], dtype=float),
            self.problem.levels,
        )
        is_reference, fit_intercept = np.zeros(len(parameters), bool), self.settings.fit_intercept
        for level, span in levels.references(fit_intercept, avoided).items():
            levels.shift(parameters, span, parameters[level].copy(), fit_intercept)
            is_reference[1 + level] = True
        self._note(REFERENCE, is_reference)
        self._note(WEIGHTLESS, self.is_weightless)
        terms = np.where(self.is_weightless, np.nan, np.roll(parameters, 1, axis=0).T)
        return terms if len(terms) == 1 else terms[1:] - terms[0], is_reference

    def _shaped(self, table: np.ndarray) -> np.ndarray:
        return table[0, self.shown] if len(table) == 1 else table[:, self.shown]

    def _bare(self, coef: np.ndarray, loss: float) -> Summary:
        coef, nan = self._shaped(coef), math.nan
        figures = self.request.confidence, self.size, self.log_ways - loss, nan, nan
        return Summary(
            self.names[self.shown], self.outline.classes, coef, coef * nan, *figures, self.notes
        )

    def _directions(self, is_free: np.ndarray) -> tuple[Design, np.ndarray, np.ndarray]:
        design = Design.of(self.source, np.flatnonzero(is_free[1:]), self.settings.fit_intercept)
        return design, *design.independent_directions(self.source, self.request.precision)

    def _require_optimum(self, model: Model, best: Model, n_redundant: int) -> None:
        slack = max(OTHER_DATA, 10 * self.settings.target_gap) * (lowest := self._loss(best))
        n_noisy = n_redundant * (self.request.precision > np.finfo(float).eps)
        if (
            self._loss(model) - lowest
            > slack + (1e-6 + NOISE_GAIN * n_noisy / self.n_rows) * self.total
        ):
            raise ValueError(
                "The model is not at the optimum of this data. Pass the X, y, sample_weight and "
                "offset that it was fitted on, and let the fit converge."
            )

    def summary(self, fitted: Model) -> Summary:
        """Summarise a model that was fitted on these rows."""
        controls, n_contrasts = self.outline.controls, len(self.outline.classes) - 1
        if math.inf > self.settings.C and np.any(controls.factors):
            self.notes.append(PENALISED)
            return self._bare(self._contrasts(fitted)[0], self._loss(fitted))
        if (count := n_contrasts * len(self.names[self.shown])) > MOST_COEFFICIENTS:
            raise ValueError(
                f"Standard errors are limited to {MOST_COEFFICIENTS} coefficients, not {count}."
            )
        # A fit stops within tol of the optimum, but the errors are defined at it.
        exactly = self.settings._replace(target_gap=0, max_iter=1000)
        model, (solution,) = best, _ = self.problem.solve(exactly, fitted)
        if len(solution.separating):
            model = self.problem.solve(exactly._replace(seeks_infimum=True), best)[0]
        # Against a reference that separates, no level would have an error.
        coef, is_reference = self._contrasts(
            model, () if controls.is_bounded else solution.separating
        )
        is_at_bound = np.append(
            False, np.any([end == model.coef.T for end in controls[1:]], (0, 2))
        )
        is_free = ~(is_at_bound | is_reference | self.is_weightless)
        is_free[0] = self.settings.fit_intercept
        design, basis, is_determined = self._directions(is_free)
        self._require_optimum(fitted, best, len(basis) - basis.shape[1])

        to_terms, is_collinear = np.zeros((len(is_free), basis.shape[1])), np.zeros_like(is_free)
        to_terms[is_free], is_collinear[is_free] = design.to_terms() @ basis, ~is_determined
        n_groups, loss = self.outline.n_groups, self._loss(model)
        sums = Information(design, basis, model, self.unit, self.sampling, self.robust, n_groups)
        found = covariance_of(self.source, sums, to_terms, self.total)
        is_finite = is_free & ~is_collinear & ~found.is_separated
        is_valid = is_finite & (found.n_effective >= FEWEST_GROUPS)
        self._note(AT_BOUND, is_at_bound & ~is_reference & ~self.is_weightless)
        self._note(COLLINEAR, is_collinear)
        self._note(SEPARATED, found.is_separated & ~is_collinear)
        self._note(FEW_GROUPS, is_finite & ~is_valid)
        errors = np.where(is_valid, found.errors, np.nan)
        self._found = found._replace(errors=errors)
        tests = self._joint_tests(coef / errors, found, is_free, basis.shape[1], loss)
        coverage = f"{100 * self.request.confidence:g}%"
        self.notes.append(f"Errors are {found.kind}, and intervals cover {coverage}.")
        rank = math.nan if self.sampling else basis.shape[1] * n_contrasts
        spare = np.where(is_valid, found.n_effective - 1, np.nan)
        return replace(
            self._bare(coef, loss),
            std_error=self._shaped(errors),
            aic=2 * (rank + loss - self.log_ways),
            bic=rank * math.log(self.size) + 2 * (loss - self.log_ways),
            tests=tests,
            degrees_of_freedom=self._shaped(spare) if n_groups else None,
        )

    def parameter_errors(self, fitted: Model) -> np.ndarray:
        """Return the errors of an unpenalised model's own parameters, with the intercepts last."""
        self.summary(fitted)
        errors, correlations, *_ = self._found
        if (count := len(errors)) > 1:  # each class is measured from their mean, not from the first
            blocks = np.einsum(
                "ajbj,aj,bj->jab", correlations.reshape(2 * errors.shape), errors, errors
            )
            centring = np.eye(count + 1)[:, 1:] - 1 / (count + 1)
            errors = np.sqrt(np.einsum("ka,jab,kb->kj", centring, blocks, centring))
        return np.roll(errors.T, -1, axis=0)

    def _joint_tests(
        self, z: np.ndarray, found: Covariance, is_free: np.ndarray, rank: int, loss: float
    ) -> dict[str, JointTest]:
        """Test each categorical column: by Wald's statistic, unless a level separates."""
        tests, columns = {}, zip(self.request.terms, self.outline.encoding or (), strict=False)
        names = [name for name, column in columns if column["levels"]]
        for name, span in zip(names, self.problem.levels.spans, strict=True):
            is_own = np.zeros_like(is_free)
            is_own[1:][span] = True
            if not (is_own & found.is_separated).any():
                if (has_error := is_own & np.isfinite(z)).any():
                    tests[name] = wald_test(z, has_error, found, self.outline.n_groups > 0)
            elif self.robust:  # the likelihood is then not to be trusted
                tests[name] = JointTest(math.nan, 0, math.nan)
            else:
                gain = self._loss(fit_without(self.problem, self.settings, span)) - loss
                lost = rank - self._directions(is_free & ~is_own)[1].shape[1]
                tests[name] = likelihood_ratio_test(gain, lost * len(z))
                self.notes.append(BY_LIKELIHOOD.format(name))
            if name in tests and math.isnan(tests[name].p_value):
                self.notes.append(UNTESTED.format(name))
        return tests
