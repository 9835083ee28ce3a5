"""The summary of a logistic fit, and the reasons for which some of its figures may be missing."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._algebra.covariance import FEWEST_GROUPS, Covariance
from .._algebra.vectors import Algebra
from .._data.tables import plain_encoding
from .._estimator.predict import SCORES, apply_model
from .._fit.absorbed import Absorbed
from .._fit.absorbed_newton import AbsorbedNewton
from .._fit.controls import Terms, listing, term_names
from .._fit.design import NOISE_GAIN, TOO_FAR, Design, require_few
from .._fit.firth import Firth
from .._fit.level_rows import FAR
from .._fit.problem import LogisticProblem, Model, Settings
from .._fit.reading import FitInfo
from .._fit.scaling import standardized
from .._reading.weights import weigh
from .._runtime.parallel import serial_blas
from .._solvers.objective import Objective
from .._solvers.penalty import Penalty
from .._solvers.separation import joint_separators
from .._sums.source import InMemory, Sharded
from .._sums.spreads import means_and_spreads
from ..summary import JointTest, MarginalEffects, Summary
from .absorbed import AbsorbedInformation
from .dense import DenseInformation
from .effects import average_effects, switches_of
from .errors import class_centring, count_groups, covariance_of
from .infimum import MOST_EXACT_STEPS, infimum_of
from .joint_tests import fit_without, likelihood_ratio_test
from .row_sums import RowSums, row_totals

MANY_LEVELS = 32  # from here, sums by level are far quicker than dense rows
MOST_STEPS = 200
MOST_TESTED = 1000  # terms in Wald's test, which forms their covariance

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
    "grow without bound, and their errors and p-values are not valid: {}. Other errors are "
    "computed without those rows. Drop or merge those columns or levels, or use a penalty."
)
FLAT = (
    "These terms affect only rows that are predicted almost perfectly, so the data says next to "
    "nothing about them, and they have no errors: {}."
)
COLLINEAR = (
    "These terms are collinear, so the data cannot tell their coefficients apart, and their errors "
    "and p-values are not valid: {}. Drop the redundant columns."
)
AT_BOUND = (
    "These terms are at a bound, so they have no errors. Other errors take them as known: {}."
)
TIED = (
    "These levels tie with a neighbour, and count as one merged level with it. Any that tie with "
    "the reference have no errors: {}."
)
REFERENCE = "These levels are the references, against which their columns' others are measured: {}."
WEIGHTLESS = "These levels have no weight, so nothing is known of them: {}."
FEW_GROUPS = (
    "These terms rest on one or two groups or rows, which cannot show how much they would vary, so "
    "they have no robust errors: {}."
)
BY_LIKELIHOOD = (
    "{} has a level with no error, or very many levels, so its test is by the likelihood ratio."
)
UNTESTED = (
    "{} has no valid test as a whole: it is collinear with other columns, or one of its levels "
    "separates the classes, or there are too many levels or too few groups."
)
BY_PROFILE = (
    "The estimates are Firth's. P-values, intervals and tests are by the profile of its penalised "
    "likelihood, and AIC and BIC are not valid."
)


class Request(NamedTuple):
    """The arguments of `summary`."""

    terms: Terms
    class_weight: Any
    weights_as: str | None  # None if there are no weights
    robust: bool
    confidence: float
    precision: float  # the relative rounding error of X's values, as they were stored
    by_likelihood: bool = False  # test every column so
    booleans: Collection[int] = ()  # the places of the columns of that type
    is_fresh: bool = False  # the model is known to have converged on these very rows


class Estimates(NamedTuple):
    """The exact optimum, and its uncertainty. Tables have a row for each class but the first."""

    coef: np.ndarray  # against the first class, and each column's reference
    covariance: Covariance
    is_estimated: np.ndarray  # of levels that tie, only one is
    is_collinear: np.ndarray
    is_valid: np.ndarray
    is_separated: np.ndarray
    rank: int  # of one class
    loss: float
    kind: str  # of the errors

    @property
    def errors(self) -> np.ndarray:
        return np.where(self.is_valid, self.covariance.errors().reshape(self.coef.shape), np.nan)


class Parameters(NamedTuple):
    """A summary's figures in the model's own form: a row for each term, and then the intercepts."""

    estimates: np.ndarray  # NaN where the rows do not determine them
    errors: np.ndarray
    statistics: np.ndarray | None  # twice the gain in Firth's likelihood
    references: list[int]  # of the categorical columns


class Inference:
    """The rows that a model was fitted on. Masks and tables of terms have the intercept first."""

    def __init__(
        self, source: Sharded, info: FitInfo, settings: Settings, request: Request
    ) -> None:
        self.info, self.settings, self.request = info, settings, request
        _ = source.largest_value
        self.given = source
        self.source, self.unit = weigh(source, info.classes, request.class_weight, info.has_trials)
        exact = standardized(source, info)._replace(dtype=np.dtype(float))
        self.problem = LogisticProblem(self.source, self.unit, exact)
        if len(self.problem.present) < len(info.classes):
            raise ValueError(
                "A class has no weight, so it has no coefficients. Fit without its rows."
            )
        self.shown = slice(int(not settings.fit_intercept), None)
        self.names = ["intercept", *term_names(request.terms)]
        self.notes = [f"Coefficients are log-odds against class {info.classes.tolist()[0]!r}."]
        self.n_rows, own_weight, log_ways, entropy, n_fractions = self.source.reduce(
            row_totals, self.unit
        )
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
        self.least_loss = float(self.unit * entropy)
        self.total = self.unit * float(self.source.weighing.totals.sum())
        self.robust = request.robust or self.sampling or info.n_groups > 0
        if self.robust and (settings.is_firth or request.by_likelihood):
            option = "firth=True" if settings.is_firth else "tests='likelihood_ratio'"
            raise ValueError(
                f"{option} relies on the likelihood, so it cannot go "
                "with robust or clustered errors, sampling weights or a class_weight."
            )
        self.is_penalised = math.inf > settings.C and bool(np.any(info.controls.factors))
        self.is_weightless = np.zeros(len(self.names), bool)
        for span in self.problem.levels.spans:
            self.is_weightless[1:][span] = self.problem.levels.totals[span] == 0
        self.owners = np.arange(len(self.names))  # the term that stands for each, if levels tie
        self.flat_note = SEPARATED  # for the terms that have no curvature
        self.merged = self.source  # the rows, with each level under its owner

    def _note(self, note: str, mask: np.ndarray) -> None:
        """Add the note about some terms, if there are any."""
        if len(places := np.flatnonzero(np.atleast_2d(mask).any(axis=0))):
            self.notes.append(note.format(listing([self.names[place] for place in places])))

    def _loss(self, model: Model) -> float:
        parameters = np.vstack([model.coef.T, model.intercept])
        return self.unit * self.source.evaluate(np.ascontiguousarray(parameters, np.float64))[0]

    def _contrasts(self, model: Model, avoided: Any = ()) -> tuple[np.ndarray, np.ndarray]:
        """Measure classes from the first, and levels from their references. Also mark those."""
        parameters = np.vstack([model.coef.T, model.intercept], dtype=float)
        levels = self.problem.levels
        is_reference, fit_intercept = np.zeros(len(parameters), bool), self.settings.fit_intercept
        if levels.spans and not fit_intercept:  # predictions have one, for the unseen levels
            levels.shift(parameters, slice(-1, None), parameters[-1].copy(), False)
        self.references = levels.references(fit_intercept, avoided)
        for level, span in self.references.items():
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
            self.names[self.shown],
            self.info.classes,
            coef,
            coef * nan,
            *figures,
            self.notes,
            class_counts=self.unit * self.source.weighing.totals,
            deviance=2 * (loss - self.least_loss),
            null_deviance=2 * (self._null_loss() - self.least_loss),
        )

    def _null_loss(self) -> float:
        """Return that of the intercept and the offset alone."""
        if self.info.has_offsets:
            settings = self.settings._replace(C=math.inf, is_firth=False)
            return self._loss(fit_without(self.problem, settings, slice(0, len(self.names) - 1)))
        totals = self.source.weighing.totals
        shares = totals / totals.sum() if self.settings.fit_intercept else 1 / len(totals)
        return float(-self.unit * np.sum(totals * np.log(shares)))

    def _directions(
        self, is_estimated: np.ndarray
    ) -> tuple[Design, np.ndarray, np.ndarray, np.ndarray]:
        design = Design.of(
            self.merged, np.flatnonzero(is_estimated[1:]), self.settings.fit_intercept
        )
        precision = 0 if self.settings.is_firth else self.request.precision  # as its fit had
        return design, *design.independent_directions(self.merged, precision)

    def _require_optimum(self, model: Model, lowest: float, n_redundant: int) -> None:
        slack = max(TOO_FAR, 10 * self.settings.target_gap) * lowest
        n_noisy = n_redundant * (self.request.precision > np.finfo(float).eps)
        excess = self._loss(model) - lowest
        excess = abs(excess) if self.settings.is_firth else excess
        if excess > slack + (1e-6 + NOISE_GAIN * n_noisy / self.n_rows) * self.total:
            raise ValueError(
                "The model is not at the optimum of this data. Pass the X, y, sample_weight and "
                "offset that it was fitted on, and let the fit converge."
            )

    def _estimated(self, is_known: np.ndarray) -> np.ndarray:
        is_estimated = ~(is_known | self.is_weightless)
        is_estimated[0] = self.settings.fit_intercept
        return is_estimated

    def _ties(self, model: Model) -> list[np.ndarray]:
        """Return the runs of ordered levels that have weight and one coefficient."""
        runs = []
        for order in self.info.orders:
            order = np.asarray(order)[~self.is_weightless[1:][order]]
            runs += np.split(order, 1 + np.flatnonzero(np.diff(model.coef[0, order])))
        return [run for run in runs if len(run) > 1]

    def _separating_levels(self, separating: np.ndarray, ties: list[np.ndarray]) -> list[int]:
        """Return those to avoid as references, since against them no level would have an error."""
        if not len(separating):
            return []
        is_named = np.isin(np.arange(len(self.names) - 1), separating)
        has_class = self.source.class_ranges[1] > 0
        for run in ties:
            is_named[run] = is_named[run].any()
            has_class[:, run] = has_class[:, run].any(axis=1, keepdims=True)
        for span in self.problem.levels.spans:
            # Of two levels, either is named if the other separates.
            if (is_named | self.is_weightless[1:])[span].all():
                is_named[span] = ~has_class[:, span].all(axis=0)
        return np.flatnonzero(is_named).tolist()

    def _merge(self, ties: list[np.ndarray], is_reference: np.ndarray) -> None:
        """Give each run's rows to one of its levels: the reference, if that is among them."""
        is_tied = np.zeros_like(is_reference)
        for run in ties:
            terms = 1 + run
            is_tied[terms], self.owners[terms] = True, terms[is_reference[terms].argmax()]
        if ties:
            self.merged = self.source.pooled(self.owners[1:] - 1)
        self._note(TIED, is_tied)

    def _exact(self, fitted: Model) -> tuple[Model, np.ndarray]:
        """Return the optimum, at which the errors are defined, and the terms that separate."""
        if self.settings.is_firth and self.request.is_fresh:  # its descent has no tolerance
            return fitted, np.empty(0, int)
        exactly = self.settings._replace(target_gap=0, max_iter=MOST_EXACT_STEPS)
        model, (solution,) = self.problem.solve(exactly, fitted)
        return model, solution.separating

    def _take_firth(self, design: Design, basis: np.ndarray, null: np.ndarray, coef: Any) -> None:
        """Set its objective, and the point of the free terms' optimal coefficients."""
        self._firth = firth = Firth(self.source, design, basis, self.unit)
        point = firth.evaluate(design.parts_of(coef, basis, null)[0])
        descent = firth.descend(point, np.eye(basis.shape[1])) if point else firth.minimum()
        self._best = descent[0]

    def _by_rows(self, fitted: Model) -> tuple:
        """Return what `estimates` needs, from dense blocks of X, wherever it is."""
        controls = self.info.controls
        require_few((len(self.info.classes) - 1) * len(self.names[self.shown]))
        best, separating = self._exact(fitted)
        model = best
        ties = self._ties(best)
        avoided = [] if controls.is_bounded else self._separating_levels(separating, ties)
        if len(separating):
            model = infimum_of(self.problem, self.settings, avoided, ties)
        coef, is_reference = self._contrasts(model, avoided)
        self._merge(ties, is_reference)
        is_held = np.append(False, np.any([end == model.coef.T for end in controls.bounds], (0, 2)))
        self._note(AT_BOUND, is_held & ~is_reference & ~self.is_weightless)
        is_estimated = self._estimated(
            is_held | is_reference | (self.owners != np.arange(len(is_held)))
        )
        design, basis, is_determined, null = self._directions(is_estimated)
        self._require_optimum(fitted, self._loss(best), null.shape[1])
        is_collinear = np.zeros_like(is_estimated)
        is_collinear[is_estimated] = ~is_determined
        is_movable = np.append(
            False, np.resize(controls.lower < controls.upper, len(is_estimated) - 1)
        )
        if (is_resting := is_held & is_movable & ~is_reference & ~self.is_weightless).any():
            # A term that the others can replace is at its bound by chance, and settles nothing.
            is_collinear[is_estimated | is_resting] = ~self._directions(is_estimated | is_resting)[
                2
            ]
            is_collinear &= is_estimated
        sums = RowSums(design, basis, model, self.unit, self.sampling, self.info.n_groups)
        information = DenseInformation(self.merged, sums, is_estimated, null, len(separating) > 0)
        covariance, is_separated = (
            covariance_of(information, self.robust, self.n_groups),
            information.is_separating,
        )
        if ties:  # which are of two classes
            covariance, is_separated = (
                covariance.of_terms(self.owners),
                is_separated[:, self.owners],
            )
        if self.settings.is_firth:
            self._take_firth(design, basis, null, coef[0, is_estimated])
        found = is_collinear[self.owners], covariance, is_separated
        return coef, is_estimated, *found, basis.shape[1], self._loss(model)

    def _absorbed(self, is_used: np.ndarray) -> Absorbed:
        assert isinstance(self.source, InMemory)
        options = self.unit, self.settings.fit_intercept, self.request.precision, is_used
        return Absorbed(self.source.shard, self.problem.levels.spans, *options)

    def _infimum(
        self, rows: Absorbed, coef: np.ndarray, signs: np.ndarray, is_estimated: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return the change of some coefficients, and the loss, with separating levels far out."""
        assert isinstance(self.source, InMemory)
        shard, coef = self.source.shard, np.nan_to_num(coef)
        scores = apply_model(shard.matrix, coef[:, 1:], coef[:, 0], SCORES, shard.workers)
        scores += 0 if shard.response.offsets is None else shard.response.offsets
        newton = AbsorbedNewton(
            rows, scores[shard.response.weighted_rows()], is_estimated, FAR * signs
        )
        if newton.run(MOST_STEPS) != "converged":
            raise ValueError(
                "There are no errors, since Newton's method does not settle on these rows."
            )
        return rows.to_terms(newton.point), newton.value()

    @serial_blas
    def _by_levels(self, fitted: Model) -> tuple:
        """Return the same, by sums over the levels."""
        signs = (rows := self._absorbed(self._estimated(self.is_weightless))).lone_separators()
        coef, is_reference = self._contrasts(fitted, np.flatnonzero(signs) - 1)
        change, loss = self._infimum(
            rows, coef, signs, is_estimated := self._estimated(is_reference)
        )
        rank, is_collinear = rows.rank()
        self._require_optimum(fitted, loss, int(is_estimated.sum()) - rank)
        information = AbsorbedInformation(rows, self.unit, self.sampling)
        covariance = covariance_of(information, self.robust, self.n_groups)
        is_flat = information.is_unknown[None] & ~is_collinear
        if is_flat.any() and not (signs.any() or self._is_separated(coef + change)):
            self.flat_note = FLAT
        return coef + change, is_estimated, is_collinear, covariance, is_flat, rank, loss

    def _is_separated(self, coef: np.ndarray) -> bool:
        """Say whether the infimum at which some coefficients lie is no optimum."""
        parameters = np.roll(np.nan_to_num(coef).T, -1, axis=0)
        objective = Objective(
            self.source, Penalty(0.0), self.settings.fit_intercept, Algebra(self.info.workers)
        )
        with np.errstate(all="ignore"):
            return len(joint_separators(objective, parameters)) > 0

    @cached_property
    def n_groups(self) -> int:
        """The number of groups that have weight, or zero if the rows are not grouped."""
        return self.info.n_groups and count_groups(self.source, self.info.n_groups)

    def _has_many_levels(self) -> bool:
        info, count = self.info, sum(x.stop - x.start for x in self.problem.levels.spans)
        is_held = info.controls.is_bounded or info.orders or self.settings.is_firth
        is_suited = isinstance(self.source, InMemory) and len(info.classes) == 2
        return count >= MANY_LEVELS and is_suited and not is_held

    def estimates(self, fitted: Model) -> Estimates:
        """Find those of an unpenalised model that was fitted on these rows."""
        found = (self._by_levels if self._has_many_levels() else self._by_rows)(fitted)
        coef, is_estimated, is_collinear, covariance, is_separated, rank, loss = found
        is_finite = is_estimated[self.owners] & ~is_collinear & ~is_separated
        is_valid = is_finite & (covariance.n_effective.reshape(coef.shape) >= FEWEST_GROUPS)
        self._note(COLLINEAR, is_collinear)
        self._note(self.flat_note, is_separated & ~is_collinear)
        self._note(FEW_GROUPS, is_finite & ~is_valid)
        kind = "robust (HC0)" if self.robust else "model-based"
        if self.info.n_groups:
            kind = f"clustered in {self.n_groups:,} groups"
        masks = is_estimated, is_collinear, is_valid, is_separated
        return Estimates(coef, covariance, *masks, rank, loss, kind)

    def _conclude(self, found: Estimates) -> None:
        coverage = f"{100 * self.request.confidence:g}%"
        self.notes.append(f"Errors are {found.kind}, and intervals cover {coverage}.")

    def summary(self, fitted: Model) -> Summary:
        """Summarise a model that was fitted on these rows."""
        if self.is_penalised:
            self.notes.append(PENALISED)
            with np.errstate(all="ignore"):
                spreads = means_and_spreads(self.source, self.info.encoding is not None)[1]
            bare = self._bare(self._contrasts(fitted)[0], self._loss(fitted))
            return replace(bare, _spreads=np.append(0, spreads)[self.shown])
        found, profile = self.estimates(fitted), None
        if self.settings.is_firth:
            self.notes.append(BY_PROFILE)
            profile = np.full((3, len(found.is_estimated)), np.nan)
            for term in np.flatnonzero(found.is_valid[0]):
                own = int(found.is_estimated[:term].sum()), found.errors[0, term]
                profile[:, term] = self._firth.profile(self._best, *own, self.request.confidence)
        tests = self._tests(found)
        self._conclude(found)
        rank = math.nan if self.sampling or self.settings.is_firth else found.rank * len(found.coef)
        spare = np.where(
            found.is_valid, found.covariance.n_effective.reshape(found.coef.shape) - 1, np.nan
        )
        return replace(
            self._bare(found.coef, found.loss),
            std_error=self._shaped(found.errors),
            aic=2 * (rank + found.loss - self.log_ways),
            bic=rank * math.log(self.size) + 2 * (found.loss - self.log_ways),
            tests=tests,
            degrees_of_freedom=self._shaped(spare) if self.info.n_groups else None,
            _factors=found.covariance,
            _profile=None if profile is None else profile[:, self.shown],
        )

    def parameters(self, fitted: Model, tested: slice) -> Parameters:
        """Return the summary of an unpenalised model. Firth's statistics are of `tested` terms."""
        found, statistics = self.estimates(fitted), None
        is_unknown = found.is_collinear | found.is_separated.any(axis=0)
        coef = np.where(is_unknown, np.nan, found.coef)
        errors, (count, width) = found.errors, coef.shape
        if count > 1:  # each class is measured from their mean, not from the first
            centring = class_centring(count + 1)
            combinations = sparse.kron(centring, sparse.identity(width))
            errors = found.covariance.errors_of(combinations)[0].reshape(-1, width)
            errors[:, ~found.is_valid.all(axis=0)] = np.nan
            coef = centring @ coef
        if self.settings.is_firth:
            statistics, best = np.full((width, 1), np.nan), self._best
            for term in np.intersect1d(np.arange(width)[tested], found.is_valid[0].nonzero()):
                lowest = self._firth.lowest(best, [found.is_estimated[:term].sum()], 0)
                statistics[term] = 2 * max(lowest.value - best.value, 0)
            statistics = np.roll(statistics, -1, axis=0)
        estimates, errors = (np.roll(table.T, -1, axis=0) for table in (coef, errors))
        return Parameters(estimates, errors, statistics, [*self.references])

    def marginal_effects(self, fitted: Model) -> MarginalEffects:
        """Average them over these rows, by their own weights."""
        found = None if self.is_penalised else self.estimates(fitted)
        coef = found.coef if found else self._contrasts(fitted)[0]
        encoding = self.info.encoding or plain_encoding(self.names[1:])
        switches = switches_of(encoding, self.references, self.request.booleans)
        effects, errors, spare = np.full((3, coef.shape[1], len(coef) + (len(coef) > 1)), np.nan)
        is_shown = np.zeros(len(effects), bool)
        for terms, own, gradients in average_effects(self.given, np.nan_to_num(coef), switches):
            effects[terms], is_shown[terms] = own, ~self.is_weightless[terms]
            if found:
                figures = found.covariance.errors_of(gradients.reshape(own.size, -1))
                errors[terms], spare[terms] = np.reshape(figures, (2, *own.shape))
        if found:
            errors[~found.is_valid.all(axis=0)] = np.nan
            self._conclude(found)
        else:
            self.notes.append(PENALISED)
        classes = self.info.classes.tolist()
        whose = f"class {classes[1]!r}" if len(classes) == 2 else "each class"
        notes = [f"Effects are on the probability of {whose}.", *self.notes[1:]]
        tables = (
            each[is_shown].T.squeeze(0) if len(coef) == 1 else each[is_shown].T
            for each in (effects, errors, spare)
        )
        names = [name for name, is_own in zip(self.names, is_shown, strict=True) if is_own]
        return MarginalEffects(names, self.info.classes, self.request.confidence, notes, *tables)

    def _tests(self, found: Estimates) -> dict[str, JointTest]:
        """Test each categorical column, by Wald's statistic if it can; or all by likelihood."""
        tests, stop, encoding = {}, 0, self.info.encoding
        for place, (name, terms) in enumerate(self.request.terms.items()):
            span, stop = slice(stop, stop + len(terms)), stop + len(terms)
            if not (self.request.by_likelihood or (encoding and encoding[place]["levels"])):
                continue
            is_own = np.zeros_like(found.is_estimated)
            is_own[1:][span] = True
            is_tested = is_own & found.is_estimated & (found.is_valid | found.is_collinear)
            if self.request.by_likelihood or self.settings.is_firth:
                tests[name] = self._likelihood_test(found, span, is_own)
            elif not (is_own & found.is_separated).any() and is_tested.sum() <= MOST_TESTED:
                if is_tested.any():
                    tests[name] = _wald_test(found, is_tested)
            elif self.robust:  # the likelihood is then not to be trusted
                tests[name] = JointTest(math.nan, 0, math.nan)
            else:
                tests[name] = self._likelihood_test(found, span, is_own)
                self.notes.append(BY_LIKELIHOOD.format(name))
            if name in tests and math.isnan(tests[name].p_value):
                self.notes.append(UNTESTED.format(name))
        return tests

    def _likelihood_test(self, found: Estimates, span: slice, is_own: np.ndarray) -> JointTest:
        is_estimated = found.is_estimated & ~is_own
        if self.settings.is_firth:
            return self._firth_test(found, is_own & found.is_estimated)
        if self._has_many_levels():
            rows = self._absorbed(is_estimated)
            rest = self._infimum(rows, 0 * found.coef, rows.lone_separators(), is_estimated)
            gain, rank = rest[1] - found.loss, rows.rank()[0]
        else:
            gain = self._loss(fit_without(self.problem, self.settings, span)) - found.loss
            rank = self._directions(is_estimated)[1].shape[1]
        return likelihood_ratio_test(gain, (found.rank - rank) * len(found.coef))

    def _firth_test(self, found: Estimates, is_own: np.ndarray) -> JointTest:
        firth, best, is_estimated = self._firth, self._best, found.is_estimated
        if (is_own & found.is_collinear).any():  # leave out those that other columns can replace
            design, is_estimated = self._directions(is_estimated)[0], is_estimated.copy()
            redundant = design.redundant_columns(self.source, np.flatnonzero(is_own[1:]).tolist())
            is_estimated[1:][redundant] = False
            if (is_own & is_estimated).any():
                firth = Firth(self.source, *self._directions(is_estimated)[:2], self.unit)
                best = firth.minimum()[0]
        if not len(terms := np.flatnonzero(is_own[is_estimated])):
            return likelihood_ratio_test(0, 0)
        return likelihood_ratio_test(firth.lowest(best, terms, 0).value - best.value, len(terms))


def _wald_test(found: Estimates, is_tested: np.ndarray) -> JointTest:
    """Test some terms. Those that are collinear count by the combinations that can be estimated."""
    single, collinear = (np.flatnonzero(is_tested & x) for x in (found.is_valid, ~found.is_valid))
    identity = sparse.identity(found.coef.size, format="csr")
    combinations = sparse.csr_array(found.covariance.estimable(collinear)) @ identity[collinear]
    # As z, so that no square overflows.
    scaled = sparse.diags(1 / found.covariance.errors()[single]) @ identity[single]
    rows = sparse.csr_array(sparse.vstack([scaled, combinations]))
    if not rows.shape[0]:
        return JointTest(math.nan, 0, math.nan)
    return JointTest(*found.covariance.wald_test(rows, rows @ found.coef.ravel()))
