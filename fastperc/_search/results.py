"""Lay out a search's trials as scikit-learn's ``cv_results_``."""

import warnings
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.exceptions import FitFailedWarning

from .candidates import Trial

Trials = list[list[Trial]]  # by candidate and fold


def report_failures(trials: Trials, error_score: Any) -> None:
    """Warn of the fits that failed, or raise if all did. Programs match these opening words."""
    errors = Counter(trial.error for trial in chain(*trials))
    count, n_failed = errors.total(), errors.total() - errors.pop(None, 0)
    details = "".join(
        f"\n{n} fits failed with the following error:\n{x}" for x, n in errors.items()
    )
    advice = f"To debug them, set error_score='raise'.\n{details}"
    if n_failed == count:
        raise ValueError(f"\nAll the {count} fits failed.\n{advice}")
    if n_failed:
        message = f"\n{n_failed} fits failed out of a total of {count}.\nThey score {error_score}. "
        warnings.warn(message + advice, FitFailedWarning, stacklevel=4)


def metric_names(trials: Trials) -> list[str] | None:
    """Return those of several scorers, or None if there is one."""
    scores = (trial.scores.get("test") for trial in chain(*trials))
    return next((list(each) for each in scores if isinstance(each, dict)), None)


def _parameter_column(candidates: list[dict], name: str) -> np.ma.MaskedArray:
    values = {place: each[name] for place, each in enumerate(candidates) if name in each}
    dtype: Any = object
    with suppress(ValueError):  # sequences of several lengths
        if (plain := np.array(list(values.values()))).ndim == 1 and plain.dtype.kind != "U":
            dtype = plain.dtype
    column = np.ma.masked_all(len(candidates), dtype)
    for place, value in values.items():
        column[place] = value
    return column


def _ranks(means: np.ndarray) -> np.ndarray:
    """Failures tie for the last."""
    return rankdata(-np.where(np.isnan(means), -np.inf, means), "min").astype(np.int32)


def cv_results(candidates: list[dict], trials: Trials, parts: list[str], error_score: Any) -> dict:
    """Return a column for each figure, with a row for each candidate."""
    results: dict[str, Any] = {}

    def add(name: str, table: Any) -> None:
        table = np.array(table, float)
        with np.errstate(invalid="ignore"):
            results.update({f"mean_{name}": table.mean(axis=1), f"std_{name}": table.std(axis=1)})

    def score_of(trial: Trial, part: str, metric: str) -> float:
        found = trial.scores.get(part, error_score)
        return found[metric] if isinstance(found, dict) else found

    for name in "fit_time", "score_time":
        add(name, [[getattr(trial, name) for trial in row] for row in trials])
    for name in dict.fromkeys(chain(*candidates)):
        results[f"param_{name}"] = _parameter_column(candidates, name)
    results["params"] = candidates
    for metric in metric_names(trials) or ["score"]:
        for part in parts:
            name = f"{part}_{metric}"
            table = np.array([[score_of(x, part, metric) for x in row] for row in trials], float)
            results |= {f"split{fold}_{name}": column for fold, column in enumerate(table.T)}
            add(name, table)
            if not np.isfinite(means := results[f"mean_{name}"]).all():
                message = f"One or more of the {part} scores are non-finite: {means}"
                warnings.warn(message, stacklevel=4)
            if part == "test":
                results[f"rank_{name}"] = _ranks(means)
    return results
