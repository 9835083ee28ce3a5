"""scikit-learn's grid search, without the work that its candidates repeat."""

from collections.abc import Callable
from numbers import Integral, Real
from time import perf_counter
from typing import Any, Self

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring, get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import process_routing

from ._estimator import parameters as rules
from ._estimator.monitor import ProgressBar, has_callbacks
from ._search.candidates import Evaluation
from ._search.preparing import Rows
from ._search.results import Trials, cv_results, metric_names, report_failures

__all__ = ["GridSearchCV"]

_MADE_SCORER = type(get_scorer("accuracy"))  # which asks a model for nothing but predictions


class GridSearchCV(model_selection.GridSearchCV):
    """scikit-learn's `GridSearchCV`, made quick for a `Pipeline` that ends in a fastperc model.

    The earlier steps are fitted and applied once for each fold and each of their own settings, and
    never see a test row. Logistic regression then follows its path of C, with folds on threads.
    Any other search is scikit-learn's own.

    Parameters
    ----------
    estimator, param_grid, refit, cv, pre_dispatch, error_score, return_train_score
        As in scikit-learn.
    scoring : str, callable, list or dict, default=None
        As in scikit-learn. A function of your own is given the whole pipeline and the raw rows, so
        each candidate transforms those again.
    n_jobs : int, default=None
        How many folds run at a time. With None, the earlier steps run in the calling thread, and
        the last step takes its own `n_jobs`, which by default is every core.
    verbose : int, default=0
        If positive, show a progress bar. From 2 on, print each fit's score instead.

    Attributes
    ----------
    cv_results_ : dict
        As in scikit-learn. Candidates split the time of any work that they share.
    best_estimator_, best_score_, best_params_, best_index_, scorer_, n_splits_, refit_time_
        As in scikit-learn, as are all the others.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from fastperc import GridSearchCV, LogisticRegression
    >>> pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    >>> search = GridSearchCV(pipeline, {"logisticregression__C": [0.001, 1, 1000]})
    >>> search.fit(*load_breast_cancer(return_X_y=True)).best_params_
    {'logisticregression__C': 1}
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, and refit the best.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The rows, as the pipeline's first step takes them.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            Their labels or targets.
        **params : dict
            `groups`, and metadata for the steps and the scorers, as in scikit-learn.

        Returns
        -------
        self : GridSearchCV
            The fitted search.
        """
        if y is None or not (pipelines := self._pipelines()):
            return super().fit(X, y, **params)
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            metadata = dict(routed.estimator.fit), dict(routed.scorer.score)
            to_split = routed.splitter.split
        else:
            to_split, metadata = {"groups": params.pop("groups", None)}, (params, {})
        rows = Rows._make([*indexable(X, y), *metadata])
        splitter = model_selection.check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if not (splits := list(splitter.split(rows.X, rows.y, **to_split))):
            raise ValueError("No fits were performed. Was the CV iterator empty?")
        self.__dict__.update(self._search(pipelines, rows, splits))
        return self

    def _pipelines(self) -> list[Pipeline] | None:
        """Return each candidate's, unless the search is scikit-learn's to run or to refuse."""
        is_valid = self.error_score == "raise" or isinstance(self.error_score, Real)
        is_valid &= isinstance(self.verbose, Integral) and isinstance(self.n_jobs, Integral | None)
        is_valid &= self._can_refit(self._listed_scorers())
        if not is_valid or type(self.estimator) is not Pipeline or has_callbacks(self):
            return None
        pipelines = []
        for candidate in model_selection.ParameterGrid(self.param_grid):
            pipeline = clone(self.estimator).set_params(**clone(candidate, safe=False))
            is_ours = type(pipeline[-1]).__module__.startswith("fastperc.")
            if "steps" in candidate or not is_ours or not hasattr(pipeline[-1], "to_sklearn"):
                return None
            if not rules.SHARED_RULES["n_jobs"].accepts(pipeline[-1].n_jobs):
                return None
            pipelines.append(pipeline)
        is_special = get_tags(self.estimator).input_tags.pairwise or has_callbacks(self.estimator)
        return None if is_special else pipelines

    def _listed_scorers(self) -> dict[str, Any] | None:
        """Return `scoring` by name, if it lists several."""
        if isinstance(self.scoring, list | tuple | set):
            return {name: name for name in self.scoring}
        return self.scoring if isinstance(self.scoring, dict) else None

    def _can_refit(self, metrics: Any) -> bool:
        if metrics is None:
            return isinstance(self.refit, bool | np.bool_ | str) or callable(self.refit)
        return self.refit is False or callable(self.refit) or self.refit in list(metrics)

    def _search(self, pipelines: list[Pipeline], rows: Rows, splits: list) -> dict[str, Any]:
        """Return the fitted attributes."""
        candidates = list(model_selection.ParameterGrid(self.param_grid))
        scorer = check_scoring(self.estimator, self.scoring, raise_exc=self.error_score == "raise")
        trials = self._trials(Evaluation(self, candidates, pipelines, scorer), rows, splits)
        report_failures(trials, self.error_score)
        if not self._can_refit(metrics := metric_names(trials)):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key, a "
                f"callable or False. {self.refit!r} was passed."
            )
        parts = ["test"] + ["train"] * bool(self.return_train_score)
        results = cv_results(candidates, trials, parts, self.error_score)
        if listed := self._listed_scorers():
            scorer = {name: check_scoring(self.estimator, each) for name, each in listed.items()}
        fitted = {"cv_results_": results, "n_splits_": len(splits), "scorer_": scorer}
        if self.refit or not metrics:
            fitted |= self._best(results, self.refit if metrics else "score")
        if self.refit:
            start, best = perf_counter(), pipelines[fitted["best_index_"]]
            fitted["best_estimator_"] = best.fit(rows.X, rows.y, **rows.to_fit)
            fitted["refit_time_"] = perf_counter() - start
            if hasattr(best, "feature_names_in_"):
                fitted["feature_names_in_"] = best.feature_names_in_
        return fitted | {"multimetric_": bool(metrics)}

    def _trials(self, evaluation: Evaluation, rows: Rows, splits: list) -> Trials:
        trials: Any = [[None] * len(splits) for _ in evaluation.candidates]
        count, bar = len(trials) * len(splits), ProgressBar(type(self).__name__)
        if self.verbose:
            opening = f"Fitting {len(splits)} folds for each of {len(trials)} candidates"
            print(f"{opening}, totalling {count} fits")
        scorers = (self._listed_scorers() or {"score": self.scoring}).values()
        transforms = all(isinstance(each, str | _MADE_SCORER) for each in scorers)
        # A pipeline's own `score` may route metadata to the earlier steps.
        transforms |= self.scoring is None and not rows.to_score
        try:
            for done, (number, fold, trial) in enumerate(evaluation.run(rows, splits, transforms)):
                trials[number][fold] = trial
                if self.verbose > 1:
                    score = trial.scores.get("test", self.error_score)
                    print(f"[CV {fold + 1}/{len(splits)}] {evaluation.candidates[number]}: {score}")
                elif self.verbose:
                    bar.update((done + 1) / count, f"{done + 1:,} of {count:,} fits")
        finally:
            bar.close()
        return trials

    def _best(self, results: dict[str, Any], metric: str | Callable) -> dict[str, Any]:
        if callable(self.refit):
            if not isinstance(index := self.refit(results), Integral):
                raise TypeError("best_index_ returned is not an integer")
            if not 0 <= int(index) < len(results["params"]):
                raise IndexError("best_index_ index out of range")
            score = {}
        else:
            index = results[f"rank_test_{metric}"].argmin()
            score = {"best_score_": results[f"mean_test_{metric}"][index]}
        return {"best_index_": index, "best_params_": results["params"][index], **score}
