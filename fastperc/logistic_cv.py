"""Logistic regression that chooses its own penalty."""

from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from ._estimator import parameters as rules
from ._estimator.compat import with_callbacks
from ._estimator.monitor import Monitor
from ._logistic.estimator import (
    LOGISTIC_RULES,
    LogisticModel,
    model_attributes,
    warn_unless_converged,
)
from ._logistic.folds import Fold, run_folds
from ._logistic.path import GRID_RULE, expand_grid, follow_path
from ._logistic.problem import LogisticProblem, Model, Watcher
from ._logistic.reading import read_rows, weigh
from ._runtime.memory import require_memory
from ._solvers.minimise import Solution
from .logistic import LogisticRegression

__all__ = ["LogisticRegressionCV"]

_WARN = rules.one_of("warn")  # scikit-learn's stand-in for its current defaults
_RULES = {
    **LOGISTIC_RULES,
    "penalty": rules.one_of("l2", "l1", "elasticnet", "deprecated"),
    "Cs": GRID_RULE,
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
    "refit": rules.BOOLEAN,
    "use_legacy_attributes": rules.BOOLEAN | _WARN,
}


class LogisticRegressionCV(LogisticModel):
    """`LogisticRegression` with C and `l1_ratio` chosen by cross-validation.

    Every point of every fold's path is fitted to `tol`, starting from its neighbour. Folds are
    weights on X, which is not copied, except for the test rows that a scorer is given.

    Parameters
    ----------
    Cs : int or array-like of shape (n_Cs,), default=10
        The values of C, or how many to space evenly in logarithm from 1e-4 to 1e4.
    l1_ratios : array-like of shape (n_l1_ratios,), default=None
        The L1 shares to try. None is L2 alone.
    cv : int, splitter or iterable of (train, test), default=None
        None is five stratified folds, or fewer if no class has five rows.
    scoring : str or callable, default=None
        A scikit-learn scorer. None is accuracy.
    refit : bool, default=True
        Fit all the rows with the penalty whose mean score is best. If False, average each fold's
        own best model, C and `l1_ratio`.
    use_legacy_attributes : bool, default=True
        Whether the attributes have the shapes of scikit-learn up to 1.9, or its simpler ones.
    penalty : {"l2", "l1", "elasticnet"}, default="deprecated"
        The older spelling. Only "elasticnet" uses `l1_ratios`.
    fit_intercept, dual, solver, tol, max_iter, class_weight, n_jobs, verbose
        As in `LogisticRegression`.
    intercept_scaling, random_state, multi_class
        As in `LogisticRegression`. One-vs-rest classes share one penalty.

    Attributes
    ----------
    Cs_, l1_ratios_ : ndarray
        The grid.
    C_, l1_ratio_ : float
        The choice. The legacy form repeats it once per row of ``coef_``.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The legacy form maps each class to shape (n_folds, n_Cs[, n_l1_ratios]).
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, len(coef_), n_terms)
        Every fitted model, with its intercept last. The legacy form maps each class to shape
        (n_folds, n_Cs[, n_l1_ratios], n_terms).
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The legacy form has shape (1, n_folds, n_Cs[, n_l1_ratios]).
    optimality_bound_ : float
        As in `LogisticRegression`, for the final model at ``C_`` and ``l1_ratio_``. An average of
        the folds' models is no optimum, so without `refit` it may be large, and causes no warning.
    optimality_gap_ : float
        The estimate of the refit, or else the largest on the paths.
    classes_, coef_, intercept_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastperc import LogisticRegressionCV
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LogisticRegressionCV(Cs=[0.001, 1], use_legacy_attributes=False).fit(X, y)
    >>> model.C_, model.scores_.shape
    (1.0, (5, 1, 2))
    """

    Cs: Any
    C_: Any
    cv: Any
    l1_ratio_: Any
    l1_ratios: Any
    penalty: str
    refit: bool
    scoring: Any
    use_legacy_attributes: bool | str

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: str | Callable | None = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 1000,
        class_weight: Mapping | str | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: int | np.random.RandomState | None = None,
        use_legacy_attributes: bool | str = True,
        multi_class: str = "auto",
    ) -> None:
        self._store_parameters(locals())

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the penalty, and fit.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for the fits and for the scores.
        **params : dict
            Metadata, such as `groups`, for the splitter and the scorer. This needs
            ``sklearn.set_config(enable_metadata_routing=True)``.

        Returns
        -------
        self : LogisticRegressionCV
            The fitted estimator.
        """
        rules.check_parameters(self, _RULES)
        Cs, (l1_ratios, has_ratio_axis) = expand_grid(self.Cs), self._l1_grid()
        source, outline = read_rows(X, y, sample_weight, self.n_jobs)
        fixed, response, costs = outline.attributes, source.shard.response, source.costs
        to_splitter, to_scorer = self._route("fit", response.weights, params)
        rows, unit = weigh(source, fixed["classes_"], self.class_weight)
        whole = LogisticProblem(rows, unit, outline, self.multi_class == "ovr")
        labels = (
            fixed["classes_"][response.targets] if hasattr(self.cv, "split") else response.targets
        )
        # Five folds need five rows of some class.
        cv = int(np.bincount(response.targets).max().clip(2, 5)) if self.cv is None else self.cv
        splitter = check_cv(cv, response.targets, classifier=True)
        splits = list(splitter.split(X, labels, **to_splitter))
        if not splits:
            raise ValueError("cv has no folds. Is it a generator that was already used?")
        grid = len(splits), len(l1_ratios), len(Cs)
        require_memory(int(np.prod(grid)), costs.n_outputs, costs.n_features)
        paths = np.empty((*grid, costs.n_outputs, costs.n_features + 1))
        scores, n_iter = np.empty(grid), np.zeros(grid, np.int32)
        solutions: list[Solution] = []

        def model_at(*place: int) -> Model:
            return Model(paths[place][:, :-1], paths[place][:, -1])

        def follow(number: int, fold: Fold, watcher: Watcher) -> Iterator[str]:
            problem = fold.problem(whole)
            for ratio, l1_ratio in enumerate(l1_ratios):
                results: Any = ((index, fold.constant_model(), []) for index in range(len(Cs)))
                if problem:
                    results = follow_path(problem, self._settings(1, l1_ratio), Cs, watcher)
                for index, model, found in results:
                    paths[number, ratio, index] = np.column_stack(model)
                    n_iter[number, ratio, index] = max((each.n_iter for each in found), default=0)
                    solutions.extend(found)
                    gap = max((each.gap for each in found), default=0)
                    yield f"fold {number + 1}, C={Cs[index]:.3g}, gap {gap:.1e}"

        has_class = np.empty((len(splits), len(fixed["classes_"])), bool)
        with Monitor(self, X, y, sample_weight, scores.size) as monitor:
            n_done = count(1)
            for number, fold in run_folds(
                rows.shard,
                splits,
                follow,
                lambda text: monitor.step(next(n_done) / scores.size, text, None),
            ):
                has_class[number] = fold.has_class
                models = [model_at(number, *place) for place in np.ndindex(grid[1:])]
                scores[number].flat = self._score_fold(fold, models, fixed, to_scorer)

            best = self._best_places(scores)
            model = _mean_model([model_at(*place) for place in best], has_class)
            C, l1_ratio = Cs[best[:, 2]].mean(), l1_ratios[best[:, 1]].mean()
            if self.refit:
                C, l1_ratio = Cs[best[0, 2]], l1_ratios[best[0, 1]]
            model, final = whole.solve(self._settings(C, l1_ratio), model, is_final=not self.refit)
            gap = max(each.gap for each in (final if self.refit else solutions))
            warn_unless_converged(solutions + final, self.max_iter, stacklevel=3)
            paths = paths if self.fit_intercept else paths[..., :-1]
            fitted = {
                **fixed,
                **model_attributes(model, [], gap, max(each.bound for each in final)),
                "Cs_": Cs,
                "l1_ratios_": l1_ratios if has_ratio_axis else np.array([None]),
                "C_": float(C),
                "l1_ratio_": float(l1_ratio),
                "scores_": scores,
                "coefs_paths_": paths,
                "n_iter_": n_iter,
            }
            self._publish(_legacy(fitted, has_ratio_axis) if self.use_legacy_attributes else fitted)
        return self

    def _l1_grid(self) -> tuple[np.ndarray, bool]:
        """Return the L1 shares to try, and whether the user listed them."""
        listed = not isinstance(self.l1_ratios, str | None)
        if self.penalty == "elasticnet" and not listed:
            raise ValueError("l1_ratios must be specified when penalty is elasticnet.")
        if listed and self.penalty in ("elasticnet", "deprecated"):
            return np.array(self.l1_ratios, float), True
        return np.array([float(self.penalty == "l1")]), False

    def _scorer(self) -> Callable:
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

    def _score_fold(self, fold: Fold, models: list[Model], fixed: dict, metadata: dict) -> Any:
        if self.scoring in (None, "warn", "accuracy"):
            return fold.accuracies(models, metadata.get("sample_weight"))
        classes, scores = fixed["classes_"], []
        if isinstance(self.scoring, str) and len(classes) == 2:
            classes = np.arange(2)  # named scorers take 1 for the positive class
        for model in models:
            estimator = LogisticRegression(multi_class=self.multi_class, n_jobs=self.n_jobs)
            estimator.classes_, (estimator.coef_, estimator.intercept_) = classes, model
            scores.append(fold.score(self._scorer(), estimator, metadata))
        return scores

    def _best_places(self, scores: np.ndarray) -> np.ndarray:
        """Return (fold, ratio, C) indices of the model to take from each fold."""
        # A fold that cannot be scored, such as an AUC on one class, has no vote.
        scored = ~np.isnan(scores).all(axis=(1, 2))
        if not scored.any():
            raise ValueError("The scorer gave NaN on every fold. Use stratified folds.")
        votes = np.where(np.isnan(scores), -np.inf, scores)
        votes[slice(None) if self.refit else ~scored] = votes[scored].sum(axis=0)
        flat = votes.transpose(0, 2, 1).reshape(len(scores), -1).argmax(axis=1)
        C_indices, ratio_indices = np.divmod(flat, scores.shape[1])
        return np.column_stack([np.arange(len(scores)), ratio_indices, C_indices])

    def _penalty(self) -> tuple[float, float]:
        return float(np.ravel(self.C_)[0]), float(np.ravel(self.l1_ratio_)[0] or 0)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **score_params: Any) -> float:
        """Return the value of `scoring` on some rows.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        **score_params : dict
            Metadata for the scorer.

        Returns
        -------
        score : float
            Higher is better.
        """
        return self._scorer()(self, X, y, **self._route("score", sample_weight, score_params)[1])

    def get_metadata_routing(self) -> MetadataRouter:
        """Return how metadata reaches the splitter and the scorer."""
        splitting = MethodMapping().add(caller="fit", callee="split")
        scoring = (
            MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        )
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splitting)
        return router.add(scorer=self._scorer(), method_mapping=scoring)


def _mean_model(models: list[Model], has_class: np.ndarray) -> Model:
    """Average each class's weights over the folds that learnt something about it."""
    stacked = np.stack([np.column_stack(model) for model in models])
    learnt = has_class & (has_class.sum(axis=1, keepdims=True) > 1)
    if not learnt.any():
        raise ValueError("No fold of cv has two classes to train on.")
    learnt = learnt[:, -stacked.shape[1] :]
    learnt = learnt | ~learnt.any(axis=0)
    mean = np.einsum("fk,fkj->kj", learnt / learnt.sum(axis=0), stacked)
    return Model(mean[:, :-1].copy(), mean[:, -1].copy())


def _legacy(fitted: dict[str, Any], has_ratio_axis: bool) -> dict[str, Any]:
    """Reshape the attributes as scikit-learn does with use_legacy_attributes=True."""

    def reorder(values: np.ndarray) -> np.ndarray:
        return values.swapaxes(1, 2) if has_ratio_axis else values[:, 0]

    n_outputs = len(fitted["coef_"])
    keys = list(fitted["classes_"][-n_outputs:])
    return fitted | {
        "C_": np.full(n_outputs, fitted["C_"]),
        "l1_ratio_": np.full(n_outputs, fitted["l1_ratio_"]),
        "scores_": {key: reorder(fitted["scores_"]) for key in keys},
        "coefs_paths_": {
            key: reorder(fitted["coefs_paths_"][..., index, :]) for index, key in enumerate(keys)
        },
        "n_iter_": reorder(fitted["n_iter_"])[None],
    }
