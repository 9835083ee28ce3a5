"""Race one estimator against scikit-learn's equivalent: as it is set, and to equal accuracy."""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import wrap_non_picklable_objects
from scipy.special import logsumexp
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public, in spite of its name
from sklearn.utils.class_weight import compute_sample_weight

from .._estimator import namesakes
from .._estimator.export import penalty_options
from .._fit.scaling import scales_of
from .._reading.rows import PerRow
from .equivalents import equivalent
from .sides import OutOfRaceError, Peer, Process, Side
from .worker import timed

TURN_SECONDS = 0.02  # long enough to warm the caches, and short enough for a quick report
LARGEST_HESSIAN = 20_000  # rows; newton-cholesky would exhaust memory on more
# A solver is dropped at so many times the quickest peer's time, but not before so many seconds.
PATIENCE, LEAST_PATIENCE = 3, 0.5
HELD_OUT = 5  # one row in so many


class Usage(NamedTuple):
    """Of a fit on all but the held-out rows."""

    peak_bytes: int
    predict_seconds: float  # of all the rows
    score: float


def _last(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def _with(estimator: Any, **options: Any) -> Any:
    """Return a copy whose last step has some other options."""
    _last(estimator := clone(estimator)).set_params(**options)
    return estimator


def _fit(estimator: Any, X: Any, y: Any, tol: float | None) -> Any:
    """Fit it in place, since a clone would take as long as a small fit."""
    if tol:
        _last(estimator).tol = tol
    return estimator.fit(X, y)


def _objective(C: float, l1_ratio: float, estimator: Any, X: Any, y: Any) -> float:
    """Return a fitted logistic regression's, by plain NumPy."""
    model, y = _last(estimator), np.ravel(y)
    scores = np.asarray(estimator.decision_function(X), float).reshape(len(y), -1)
    scores = np.column_stack([np.zeros(len(y)), scores]) if scores.shape[1] == 1 else scores
    losses = logsumexp(scores - scores[range(len(y)), model.classes_.searchsorted(y)][:, None], 1)
    coef = model.coef_.astype(float)
    if getattr(model, "standardize", False):
        X = estimator[:-1].transform(X) if model is not estimator and len(estimator) > 1 else X
        coef *= scales_of(*model._read(X, PerRow(y)))
    penalty = (1 - l1_ratio) * np.sum(coef**2) / 2 + l1_ratio * abs(coef).sum()
    return float(np.sum(compute_sample_weight(model.class_weight, y) * losses) + penalty / C)


def _usage(estimator: Any, X: Any, y: Any, _: Any) -> Usage:
    order = np.random.default_rng(0).permutation(y.shape[0] if hasattr(y, "shape") else len(y))
    parts = np.split(order, [len(order) // HELD_OUT])
    test, train = ([_safe_indexing(each, np.sort(rows)) for each in (X, y)] for rows in parts)
    was_tracing, estimator = tracemalloc.is_tracing(), clone(estimator)
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        estimator.fit(*train)
        peak = tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()
    metric = accuracy_score if is_classifier(estimator) else r2_score
    seconds = timed(partial(estimator.predict, X), TURN_SECONDS)[0]
    return Usage(peak, seconds, float(metric(test[1], estimator.predict(test[0]))))


def _nothing(*_: Any) -> None:
    return None


def _seeded(estimator: Any) -> Any:
    """Return a quiet copy whose every fit is the same."""
    names = (estimator := clone(estimator)).get_params()
    changes = {name: 0 for name in names if name.endswith("random_state") and names[name] is None}
    changes |= {name: False for name in names if name.endswith(("verbose", "warm_start"))}
    return estimator.set_params(**changes)


class Race:
    """The sides of one job. Ours come first.

    `as_set` has two. `to_optimum` has ours and each of scikit-learn's solvers, if the job is one
    fit of logistic regression.
    """

    def __init__(self, estimator: Any, X: Any, y: Any, time_cap: float) -> None:
        self.X, self.y, self.time_cap, self.process = X, y, time_cap, Process(X, y)
        self.estimators = ours, theirs = _seeded(estimator), _seeded(equivalent(estimator, X, y))
        self.judge: Callable = _nothing
        self.optimum, self.to_optimum, self.usages = np.nan, list[Side](), dict[str, Usage]()
        name, model = "scikit-learn", _last(theirs)
        if type(model) is namesakes.LogisticRegression and np.ndim(y) == 1:
            name = f"scikit-learn {model.solver}"
            self._add_solvers(ours, theirs)
        self.as_set = [self._side("fastperc", ours), self._side(name, theirs)]

    def _side(self, name: str, estimator: Any) -> Side:
        options: Any = {"judge": self.judge, "turn_seconds": TURN_SECONDS}
        fit = partial(_fit, estimator)
        if name == "fastperc":
            return Side(name, fit, self.X, self.y, **options)
        fit = wrap_non_picklable_objects(fit)  # a step may be a lambda, or a notebook's class
        return Peer(name, fit, self.X, self.y, process=self.process, **options)

    def _add_solvers(self, ours: Any, theirs: Any) -> None:
        tight = _with(ours, tol=1e-7, max_iter=100_000).fit(self.X, self.y)
        C, l1_ratio = _last(tight)._penalty()
        self.judge = partial(_objective, C, l1_ratio)
        self.optimum = self.judge(tight, self.X, self.y)
        solvers = ["saga"] if l1_ratio else ["lbfgs", "newton-cg", "newton-cholesky"]
        if l1_ratio and "alpha" in penalty_options(C, l1_ratio):  # the same release brought both
            solvers += ["newton-cd", "newton-cd-gram"]
        self.to_optimum = [self._side("fastperc", _with(ours, max_iter=100_000))]
        for solver in dict.fromkeys([*solvers, _last(theirs).solver]):
            peer = _with(theirs, solver=solver, max_iter=100_000)
            self.to_optimum.append(side := self._side(f"scikit-learn {solver}", peer))
            is_large = _last(tight).coef_.size > LARGEST_HESSIAN
            if solver in ("newton-cholesky", "newton-cd-gram") and is_large:
                side.failure = "its Hessian is too large"

    def gap_of(self, value: float | None) -> float:
        """Return an objective's relative distance from the optimum, or NaN if it has none."""
        return np.nan if value is None else value / self.optimum - 1

    def run(self, n_rounds: int) -> Iterator[tuple[float, str]]:
        """Yield the share of the steps that are done, and what the next one is."""
        steps = [(f"{x.name} as set", partial(self._try, x)) for x in self.as_set]
        # The last solver is most often the quickest, and so spares the others a long search.
        for side in self.to_optimum[:1] + self.to_optimum[:0:-1]:
            steps.append((f"the tol that {side.name} needs", partial(self._calibrate, side)))
        for side in (self.as_set + self.to_optimum) * (n_rounds - 1):
            steps.append((f"timing {side.name}", partial(side.take_turn, self.time_cap)))
        with closing(self.process):
            for done, (text, step) in enumerate(steps):
                yield done / len(steps), text
                step()
        yield 1.0, "done"

    def _try(self, side: Side) -> None:
        """Measure its usage, which warms it up too, and then time it."""
        estimator = self.estimators[isinstance(side, Peer)]
        usage = self._side(side.name, estimator)
        usage.fit = wrap_non_picklable_objects(partial(_usage, estimator))
        usage.judge, usage.turn_seconds = None, 0
        with suppress(OutOfRaceError, ValueError):  # so few rows may lack a class, or a fold
            # Tracing slows a fit, and a first call imports.
            self.usages[side.name] = usage.run(0, 4 * self.time_cap)[1]
        with suppress(OutOfRaceError):
            seconds, value = side.run(0, self.time_cap)
            side.tol, side.times, side.trials = 0, [seconds], [(seconds, self.gap_of(value))]

    def _calibrate(self, side: Side) -> None:
        rivals = [each.times[0] for each in self.to_optimum[1:] if each.times]
        patience = max(PATIENCE * min(rivals, default=np.inf), LEAST_PATIENCE)
        if not side.failure:
            side.calibrate(self.gap_of, self.time_cap, min(patience, self.time_cap))
