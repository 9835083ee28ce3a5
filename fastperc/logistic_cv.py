"""Logistic regression that chooses its own penalty."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count, product
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import StratifiedKFold, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ._data.frames import is_on_dask
from ._data.targets import one_hot
from ._estimator import export, namesakes
from ._estimator import parameters as rules
from ._estimator.compat import with_callbacks
from ._estimator.monitor import Monitor
from ._fit.auto_grid import AutoGrid
from ._fit.estimator import (
    LOGISTIC_RULES,
    UNSET,
    inverse,
    model_attributes,
    warn_if_separated,
    warn_of_targets,
    warn_unless_converged,
)
from ._fit.folds import Fold, Validation, mean_model, run_folds
from ._fit.labels import pose
from ._fit.legacy import to_legacy
from ._fit.path import AUTO, GRID_RULE, expand_grid, follow_path
from ._fit.problem import LogisticProblem, Model, Watcher
from ._fit.reach import NO_REACH, Reach, better_grid, reach_of
from ._fit.reading import FitInfo
from ._fit.scaling import warn_if_memorised
from ._fit.scoring import (
    ACCURACY,
    LOG_LOSS,
    held_out,
    mean_scores,
    scorer_of,
    takes_classes,
    with_classes,
)
from ._inference.reports import ReportingModel
from ._reading.rows import PerRow
from ._sums.response import Response
from ._sums.source import Sharded
from .logistic import LogisticRegression

__all__ = ["LogisticRegressionCV"]

_WARN = rules.one_of("warn")  # scikit-learn's stand-in for its current defaults
_RULES = {
    **LOGISTIC_RULES,
    "penalty": rules.one_of("l2", "l1", "elasticnet", "deprecated"),
    "Cs": GRID_RULE | UNSET,
    "alphas": rules.integer_from(1)
    | rules.list_of(
        "finite numbers of at least 0", lambda values: (values >= 0) & (values < np.inf)
    )
    | AUTO,
    "l1_ratios": (
        rules.list_of("numbers from 0 to 1", lambda values: (values >= 0) & (values <= 1))
        | rules.NONE
        | _WARN
    ),
    "scoring": rules.Rule(
        "a scorer's name, a callable",
        lambda value: callable(value) or (isinstance(value, str) and value in get_scorer_names()),
    )
    | rules.NONE
    | _WARN,
    "refit": rules.BOOLEAN | rules.one_of("1se"),
    "use_legacy_attributes": rules.BOOLEAN | _WARN | UNSET,
}


class LogisticRegressionCV(
    ReportingModel, namesakes.LogisticRegressionCV, metaclass=namesakes.Namesake
):
    """`LogisticRegression` with C and `l1_ratio` chosen by cross-validation.

    Every point of every fold's path is fitted to `tol`, starting from its neighbour. Folds are
    weights on X, so a large one is not copied, except for the test rows that a scorer is given.

    Parameters
    ----------
    Cs : int, "auto" or array-like of shape (n_Cs,), default=10
        The values of C, or how many to space evenly in logarithm from 1e-4 to 1e4. Given a number,
        the fit also looks as far beyond those ends as columns in tiny or huge units require. If a
        better C lies there, the grid moves to lie around it. A list is used as it is.
        "auto" is the fine grid of `logistic_path`, which here also ends a power of ten after the
        best score.
    alphas : int, "auto" or array-like of shape (n_Cs,), default=10
        The same for ``1 / C``, as scikit-learn spells it from 1.10. Set one or the other.
    l1_ratios : array-like of shape (n_l1_ratios,), default=None
        The L1 shares to try. None is L2 alone.
    cv : int, splitter or iterable of (train, test), default=None
        None is five stratified folds, or fewer if no class has five rows. Those of a multi-label y
        are not stratified.
    scoring : str or callable, default=None
        A scikit-learn scorer. None chooses by "neg_log_loss", and leaves `score` as accuracy.
        With another scorer and three or more Cs, the fit warns if they all tie, or if the chosen
        model predicts only one class.
    refit : bool or "1se", default=True
        Fit all the rows with the penalty whose mean score is best. "1se" keeps that `l1_ratio`, but
        takes the lowest C whose mean score is within one standard error of the best. If False,
        average each fold's own best model, C and `l1_ratio`.
    use_legacy_attributes : bool, default=True
        Whether the attributes have the shapes of scikit-learn up to 1.9, or its simpler ones.
    penalty : {"l2", "l1", "elasticnet"}, default="deprecated"
        The older spelling. Only "elasticnet" uses `l1_ratios`.
    fit_intercept, dual, solver, tol, max_iter, class_weight, n_jobs, verbose
        As in `LogisticRegression`.
    categorical_features, missing, penalty_factor, bounds, monotonic_cst
        As in `LogisticRegression`. The levels and the means are those of all the rows.
    standardize : bool, default=False
        As in `LogisticRegression`. Each fold takes the standard deviations of its training rows.
    intercept_scaling, random_state, multi_class
        As in `LogisticRegression`. One-vs-rest classes share one penalty, as labels do.

    Attributes
    ----------
    Cs_, alphas_, l1_ratios_ : ndarray
        The grid.
    C_, alpha_, l1_ratio_ : float
        The choice. The legacy form repeats it once per row of ``coef_``.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The legacy form maps each class to shape (n_folds, n_Cs[, n_l1_ratios]).
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, n_outputs, n_terms + 1)
        Every fitted model, with its intercept last. The legacy form maps each class to shape
        (n_folds, n_Cs[, n_l1_ratios], n_terms + 1).
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The legacy form has shape (1, n_folds, n_Cs[, n_l1_ratios]).
    optimality_bound_ : float
        As in `LogisticRegression`, for the final model at ``C_`` and ``l1_ratio_``. An average of
        the folds' models is no optimum, so without `refit` it may be large, and causes no warning.
    optimality_gap_ : float
        The estimate of the refit, or else the largest on the paths.

    Notes
    -----
    ``classes_``, ``terms_``, ``coef_``, ``intercept_`` and the other attributes are as in
    `LogisticRegression`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastperc import LogisticRegressionCV
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LogisticRegressionCV(Cs=[0.001, 1], use_legacy_attributes=False).fit(X, y)
    >>> model.C_, model.scores_.shape
    (1.0, (5, 1, 2))
    """

    # Whether `score` uses weights is for its scorer to say. scikit-learn reads this mangled name.
    __metadata_request__score: ClassVar = {"sample_weight": True}

    Cs: Any
    Cs_: np.ndarray
    C_: Any
    alphas: Any
    cv: Any
    l1_ratio_: Any
    l1_ratios: Any
    l1_ratios_: np.ndarray
    penalty: str
    refit: bool | str
    scoring: Any
    use_legacy_attributes: bool | str

    def __init__(
        self,
        *,
        Cs: Any = 10,
        alphas: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: str | Callable | None = None,
        solver: str = namesakes.DEFAULT_SOLVER,
        tol: float = 1e-4,
        max_iter: int = 1000,
        class_weight: Mapping | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool | str = True,
        intercept_scaling: float = 1.0,
        random_state: int | np.random.RandomState | None = None,
        use_legacy_attributes: bool | str = True,
        multi_class: str = "auto",
        categorical_features: Any = "auto",
        missing: str = "raise",
        penalty_factor: Any = None,
        bounds: Any = None,
        monotonic_cst: Any = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    @property
    def alpha_(self) -> Any:
        """The chosen strength, ``1 / C_``."""
        return inverse(self.C_)[()]

    @property
    def alphas_(self) -> np.ndarray:
        """The strengths that were tried, ``1 / Cs_``."""
        return inverse(self.Cs_)

    @with_callbacks
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        **params: Any,
    ) -> Self:
        """Choose the penalty, and fit.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows. They stay on Dask's workers or on a GPU.
        y : {array-like, sparse matrix} of shape (n_samples,) or (n_samples, n_labels)
            Their labels, in any of the forms that `LogisticRegression.fit` takes.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for the fits and for the scores.
        offset : array-like of shape (n_samples,), default=None
            A known part of each row's log-odds, for two classes. Predictions then need one too.
        trials : array-like of shape (n_samples,), default=None
            If given, y counts the successes in so many trials, and ``classes_`` is [0, 1].
        **params : dict
            Metadata, such as `groups`, for the splitter and the scorer. This needs
            ``sklearn.set_config(enable_metadata_routing=True)``.

        Returns
        -------
        self : LogisticRegressionCV
            The fitted estimator.
        """
        rules.check_parameters(self, _RULES)
        asked, is_by_alpha = self._C_grid()
        l1_ratios, has_ratio_axis = self._l1_grid()
        source, info = self._read(X, PerRow(y, sample_weight, offset, trials), params)
        given = None if sample_weight is None else source.response().row_weights()
        to_splitter, to_scorer = self._route("fit", given, info.metadata)
        whole = pose(source, info, self.class_weight, self.multi_class == "ovr")
        warn_of_targets(whole, stacklevel=3)
        response = source.response()
        splits = self._splits(source.array() if is_on_dask(X) else X, info, response, to_splitter)
        reach = NO_REACH
        if isinstance(asked, Integral):
            reach = reach_of(whole, bool(self.fit_intercept), l1_ratios)
        is_known = reach.is_empty and not isinstance(asked, str)
        n_fits = len(splits) * len(l1_ratios) * len(expand_grid(asked)) if is_known else None
        with Monitor(self, X, y, sample_weight, n_fits) as monitor:
            validate = partial(self._validate, whole, splits, to_scorer, monitor, l1_ratios)
            if isinstance(asked, str):
                grid = AutoGrid(whole, self._settings(1, 0), l1_ratios)
                Cs, found = _until_useless(grid, validate)
            else:
                Cs, found = _within_reach(expand_grid(asked), reach, validate)
            paths, scores, n_iter, solutions, learnt, _ = found

            best = found.best_places(bool(self.refit))
            if self.refit == "1se":
                best[:, 2] = found.within_one_error(Cs, *best[0, 1:])
            model = mean_model([found.model_at(*place) for place in best], learnt)
            C, l1_ratio = Cs[best[:, 2]].mean(), l1_ratios[best[:, 1]].mean()
            if is_by_alpha:
                C = inverse(inverse(Cs[best[:, 2]]).mean())
            if self.refit:
                C, l1_ratio = Cs[best[0, 2]], l1_ratios[best[0, 1]]
            settings = self._settings(C, l1_ratio)
            model, final = whole.solve(settings, model, is_final=not self.refit)
            if self.refit:
                warn_if_memorised(whole, settings, model, final, stacklevel=3)
            gap = max(each.gap for each in (final if self.refit else solutions))
            warn_if_separated(final, info, stacklevel=3)
            warn_unless_converged(solutions + final, self.max_iter, stacklevel=3)
            if len(Cs) >= 3 and self._criterion() != LOG_LOSS:
                chosen = _at(self._template(info), model, l1_ratio, C)
                chosen._offset = response.offsets
                _warn_if_empty(scores, chosen, source.array(), self._criterion())
            paths = paths if self.fit_intercept else paths[..., :-1]
            fitted = {
                **whole.attributes(settings),
                **model_attributes(model, [], gap, max(each.bound for each in final)),
                "Cs_": Cs,
                "l1_ratios_": l1_ratios if has_ratio_axis else np.array([None]),
                "C_": float(C),
                "l1_ratio_": float(l1_ratio),
                "scores_": scores,
                "_scored_by": self._criterion() if self.scoring in (None, "warn") else None,
                "coefs_paths_": paths,
                "n_iter_": n_iter,
            }
            is_legacy = self.use_legacy_attributes not in (False, "deprecated")
            self._publish(to_legacy(fitted, has_ratio_axis) if is_legacy else fitted)
        return self

    def _template(self, info: FitInfo) -> LogisticRegression:
        """Return what a scorer is shown, with all but its coefficients."""
        template = export.same_options(LogisticRegression, self, penalty="deprecated")
        vars(template).update(classes_=info.classes, _is_eager=True)
        template._multilabel = None if info.indicator is None else "dense"
        return template

    def _validate(
        self,
        whole: LogisticProblem,
        splits: list[tuple],
        to_scorer: dict,
        monitor: Monitor | None,
        l1_ratios: np.ndarray,
        Cs: np.ndarray,
        earlier: tuple[Validation, float] | None = None,
    ) -> Validation:
        """Fit and score every fold at every penalty, going on from any grid and its last C."""
        found = Validation.blank(whole, (len(splits), len(l1_ratios), len(Cs)))
        response, template, n_done = whole.given.response(), self._template(whole.info), count(1)
        to_score = whole.info.unweighed.response()

        def follow(number: int, fold: Fold, watcher: Watcher | None) -> Iterator[list[str]]:
            for ratio, l1_ratio in enumerate(l1_ratios):
                settings = self._settings(1, l1_ratio)
                last = earlier and (earlier[0].model_at(number, ratio, -1), earlier[1])
                for run in follow_path(fold.problem, settings, Cs, watcher, last):
                    yield found.keep(number, ratio, run, Cs)

        def report(text: str) -> None:
            if monitor:
                monitor.step(next(n_done) / found.scores.size, text, None)

        for number, fold in run_folds(whole, response, splits, follow, report, any(l1_ratios)):
            found.learnt[number] = fold.problem.learnt
            models = [
                found.model_at(number, *place) for place in np.ndindex(found.scores.shape[1:])
            ]
            points = zip(models, product(l1_ratios, Cs), strict=True)
            estimators = [_at(template, each, *point) for each, point in points]
            found.scores[number].flat = self._score_fold(fold, estimators, to_score, to_scorer)
        return found

    def _splits(self, X: Any, info: FitInfo, response: Response, metadata: dict) -> list[tuple]:
        """Return the folds. A row of shares is stratified as its likeliest class."""
        indices = response.likeliest()
        # Five folds need five rows of some class. A multi-label y has no classes to stratify.
        cv = int(np.bincount(indices).max().clip(2, 5)) if self.cv is None else self.cv
        labels = info.classes[indices] if hasattr(cv, "split") else indices
        if info.indicator is not None:
            splitter, labels = check_cv(cv), info.indicator.toarray()
        elif isinstance(cv, int):
            splitter = StratifiedKFold(cv)
        else:
            splitter = check_cv(cv, indices, classifier=True)
        if not (splits := list(splitter.split(X, labels, **metadata))):
            raise ValueError("cv has no folds. Is it a generator that was already used?")
        return splits

    def _C_grid(self) -> tuple[Any, bool]:
        """Return the values of C to try or their number, and whether `alphas` gave that."""
        Cs = 10 if np.array_equal(self.Cs, "deprecated") else self.Cs
        is_count = np.ndim(self.alphas) == 0
        if is_count and self.alphas == 10:
            return Cs, False
        if not np.array_equal(Cs, 10):
            raise ValueError("Set either alphas or Cs, but not both. Each is 1 over the other.")
        return self.alphas if is_count else inverse(self.alphas), True

    def _l1_grid(self) -> tuple[np.ndarray, bool]:
        """Return the L1 shares to try, and whether the user listed them."""
        listed = not isinstance(self.l1_ratios, str | None)
        if self.penalty == "elasticnet" and not listed:
            raise ValueError("l1_ratios must be specified when penalty is elasticnet.")
        if listed and self.penalty in ("elasticnet", "deprecated"):
            return np.array(self.l1_ratios, float), True
        return np.array([float(self.penalty == "l1")]), False

    def _criterion(self) -> Any:
        """Return the `scoring` that chooses the penalty."""
        return LOG_LOSS if self.scoring in (None, "warn") else self.scoring

    def _scorer(self) -> Callable:
        """Return that of `score`, whose metadata the criterion takes too."""
        return get_scorer("accuracy" if self.scoring in (None, "warn") else self.scoring)

    def _route(self, method: str, weights: Any, params: dict[str, Any]) -> tuple[dict, dict]:
        """Return the metadata for the splitter and for the scorer."""
        weighted = {} if weights is None else {"sample_weight": weights}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weighted, **params)
            return routed.splitter.split if method == "fit" else {}, dict(routed.scorer.score)
        if params:
            raise ValueError(
                f"Passing extra keyword arguments to LogisticRegressionCV.{method} is only "
                f"supported if enable_metadata_routing=True. Got {set(params)}."
            )
        return {}, weighted

    def _score_fold(self, fold: Fold, estimators: list, response: Response, metadata: dict) -> Any:
        rows, labels, metadata = held_out(fold.test, response, metadata)
        if not (len(rows) and np.any(metadata.get("sample_weight", 1))):
            return np.nan
        criterion, weights = self._criterion(), metadata.get("sample_weight")
        indicator, classes = fold.problem.info.indicator, estimators[0].classes_
        if (
            indicator is None
            and criterion in (ACCURACY, LOG_LOSS)
            and isinstance(fold.source, Sharded)
        ):
            return mean_scores(fold.source, rows, weights, estimators, criterion)
        for estimator in estimators:
            estimator._offset = None if response.offsets is None else response.offsets[rows]
        X = fold.source.array(rows)
        y = classes[labels] if indicator is None else indicator[rows].toarray()
        if fold.problem.info.attributes["_one_hot"] and not takes_classes(criterion, len(classes)):
            y = one_hot(labels, len(classes), "dense")
            for estimator in estimators:
                estimator._one_hot = "dense"
        scorer = with_classes(scorer_of(criterion, indicator is not None), classes)
        return [scorer(estimator, X, y, **metadata) for estimator in estimators]

    def _penalty(self) -> tuple[float, float]:
        return float(np.ravel(self.C_)[0]), float(np.ravel(self.l1_ratio_)[0] or 0)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        **score_params: Any,
    ) -> float:
        """Return the value of `scoring` on some rows, or by default their accuracy.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        offset : array-like of shape (n_samples,), default=None
            Log-odds to add to their scores.
        trials : array-like of shape (n_samples,), default=None
            If given, y counts the successes in so many trials.
        **score_params : dict
            Metadata for the scorer.

        Returns
        -------
        score : float
            Higher is better.
        """
        if self.scoring in (None, "warn") and not score_params and self._shares_in(y) is not None:
            return super().score(X, y, sample_weight, offset, trials)
        model, X, y, given = self._scoring_with(
            X, y, offset, trials, self._criterion(), sample_weight=sample_weight, **score_params
        )
        metadata = self._route("score", given.pop("sample_weight"), given)[1]
        scorer = self._scorer()
        if self._multilabel and self.scoring == LOG_LOSS:
            scorer = scorer_of(LOG_LOSS, True)
        return scorer(model, X, y, **metadata)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches the splitter and the scorer."""
        splitting = MethodMapping().add(caller="fit", callee="split")
        scoring = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splitting)
        return router.add(scorer=self._scorer(), method_mapping=scoring)


def _until_useless(grid: AutoGrid, validate: Callable) -> tuple[np.ndarray, Validation]:
    decades = grid.decades()
    found = validate(Cs := next(decades))
    while not grid.is_finished(Cs, found.values.sum(axis=(0, 1)), found.by_C()):
        found = found.followed_by(validate(more := next(decades), (found, Cs[-1])))
        Cs = np.append(Cs, more)
    return Cs, found


def _within_reach(
    Cs: np.ndarray, reach: Reach, validate: Callable
) -> tuple[np.ndarray, Validation]:
    found = validate(Cs)
    reach = reach.unless_separated(Cs, found.by_C(), found.values.sum(axis=(0, 1)))
    moved = better_grid(Cs, found.by_C(), reach, lambda others: validate(others).by_C())
    if moved is None:
        return Cs, found
    del found  # or both grids' models would be held at once
    return moved, validate(moved)


def _at(template: LogisticRegression, model: Model, l1_ratio: float, C: float) -> Any:
    """Return the fitted estimator that a scorer is shown."""
    penalty = {"C": float(C), "alpha": 1 / float(C), "l1_ratio": float(l1_ratio)}
    weights = {"coef_": model.coef, "intercept_": model.intercept}
    return template._holding(vars(template) | penalty | weights)


def _warn_if_empty(scores: np.ndarray, chosen: LogisticRegression, X: Any, scoring: Any) -> None:
    """Warn if the scores could not choose, or chose a model that has learnt nothing of use."""
    # A score of rankings or of probabilities does not care which class is predicted.
    is_of_classes = getattr(get_scorer(scoring), "_response_method", "predict") == "predict"
    totals = scores[~np.isnan(scores).all(axis=(1, 2))].sum(axis=0)
    if np.allclose(totals, totals.flat[0], rtol=1e-12, atol=0):
        finding = f"Every C has the same mean score, so C={chosen.C:.3g} was chosen for no reason."
    elif is_of_classes and ((winners := chosen.predict(X)) == winners[0]).all():
        label = winners[:1].tolist()[0]
        finding = f"The chosen model, at C={chosen.C:.3g}, predicts {label!r} for every row."
    else:
        return
    if scoring == ACCURACY:
        finding += " Accuracy often does this to imbalanced classes."
    advice = "Choose C by the probabilities, with scoring='neg_log_loss', the default."
    if is_of_classes:
        advice += (
            " To predict a rare class, lower the threshold on predict_proba, or use "
            "class_weight='balanced'."
        )
    warnings.warn(f"{finding} {advice}", stacklevel=4)
