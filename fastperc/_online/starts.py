"""Begin a learner: at weights that the user gave, or where another rule or layout left off."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._runtime.dispatch import kernels
from .learner import L1_PAID, Clock, Layout, Learner, Statistic, Weights
from .rule import Rule

# Weights that come with no rates count as learnt from at least so many rows, each with so much
# evidence. A hundred more rows then make up less than half of the average.
TRUSTED_ROWS, USUAL_EVIDENCE = 1000, 0.1


def checked_weights(coef: Any, intercept: Any, shape: tuple[int, int]) -> Weights | None:
    """Return weights that the user gave, if any. One that is None stands for zeros."""
    if coef is None and intercept is None:
        return None
    coef = np.zeros(shape) if coef is None else coef.toarray() if issparse(coef) else coef
    coef = np.atleast_2d(np.asarray(coef, float))
    if coef.shape != shape or not np.isfinite(coef).all():
        raise ValueError(
            f"Provided coef does not match dataset: it must be finite, with shape {shape}; "
            f"its shape is {coef.shape}."
        )
    intercept = np.zeros(shape[0]) if intercept is None else np.asarray(intercept, float)
    if intercept.size != shape[0] or not np.isfinite(intercept).all():
        raise ValueError(
            f"Provided intercept does not match dataset: it must be finite, with shape "
            f"{shape[:1]}; its shape is {intercept.shape}."
        )
    return coef, intercept.ravel()


def start(
    rule: Rule, layout: Layout, earlier: Learner | None = None, given: Weights | None = None
) -> Learner:
    """Return a learner that keeps what it can of an earlier one, but for any `given` weights.

    Given those, a neuron keeps its rates and its average's weight. A perceptron keeps neither.
    """
    own = Learner(rule, layout)
    if earlier is not None:
        old = earlier.rule
        own.clock[Clock.STEPS] = earlier.clock[Clock.STEPS]
        if rule.is_automatic and old.is_automatic:
            _keep_rates(own, earlier)
        is_other = rule.is_automatic != old.is_automatic or rule.averages < old.averages
        if given is None and rule.is_neuron and is_other:  # its latest weights may be noisy
            given = earlier.model()
        if given is None:
            _go_on(own, earlier)
    if given is not None:
        _move(own, given, earlier)
    if rule.is_automatic and layout.is_sparse and own.clock[Clock.TIME]:
        statistics, weights, _ = next(own.parts())  # whose shrinks are all made by now
        used = np.flatnonzero(weights.any(axis=0) | (statistics[Statistic.N_NEWS] > 0))
        statistics[Statistic.SHRUNK_AT_TIME, used] = own.clock[Clock.TIME]
        statistics[Statistic.SHRUNK_AT_WEIGHT, used] = own.clock[Clock.AVERAGE_WEIGHT]
    own.clock[Clock.FIRST_TIME] = own.clock[Clock.TIME]
    return own


def _go_on(own: Learner, earlier: Learner) -> None:
    own.set_latest(*earlier.latest())
    own.clock[Clock.LARGEST_TARGET] = earlier.clock[Clock.LARGEST_TARGET]
    if own.rule.averages and earlier.rule.averages:
        own.set_average(*earlier.model(), earlier.clock[Clock.AVERAGE_WEIGHT])
    if own.rule.l1 and earlier.rule.l1:
        own.write(L1_PAID, earlier.read(L1_PAID))
        own.clock[Clock.L1_OWED] = earlier.clock[Clock.L1_OWED]


def _keep_rates(own: Learner, earlier: Learner) -> None:
    kept = slice(Clock.ROWS_SEEN, Clock.FIRST_ROW + 1)
    own.clock[kept] = earlier.clock[kept]
    is_alike = own.layout.is_sparse == earlier.layout.is_sparse
    if is_alike and own.rule.intercept_rate == earlier.rule.intercept_rate:
        for new, old in zip(own.parts(), earlier.parts(), strict=True):
            new.statistics[...] = old.statistics
        return
    # The columns lose their centres, and their spreads are then about zero.
    shared = np.zeros((Statistic.HIGHEST + 1, own.layout.n_terms))
    for statistics, _, terms in earlier.parts():
        shared[:, terms] = statistics[: len(shared)]
        if len(statistics) == Statistic.N_DENSE_STATISTICS:
            shared[Statistic.SPREAD, terms] += statistics[Statistic.MEAN] ** 2
            extremes = statistics[[Statistic.LOWEST, Statistic.HIGHEST]]
            shared[Statistic.HIGHEST, terms] = abs(extremes).max(axis=0)
    for statistics, _, terms in own.parts():
        statistics[: len(shared)] = shared[:, terms]
        if len(statistics) == Statistic.N_DENSE_STATISTICS:
            statistics[Statistic.LOWEST] = -statistics[Statistic.HIGHEST]


def _move(own: Learner, weights: Weights, earlier: Learner | None) -> None:
    rule, coef = own.rule, weights[0]
    own.set_latest(*weights)
    if rule.is_automatic:
        known = earlier.model()[0] if earlier and earlier.rule.is_automatic else 0
        _trust(
            own, np.logical_or.reduce(~np.isclose(coef, known, 1e-6, 0))
        )  # float32 may have held them
    n_steps = own.clock[Clock.STEPS] + 1 - rule.average_from
    if rule.is_neuron and n_steps > 0:
        mean_share = 1 / 5 if rule.is_automatic else 1  # of the last step's weight
        own.set_average(*weights, rule.at(own.clock[Clock.STEPS])[1] * n_steps * mean_share)


def _trust(own: Learner, is_new: np.ndarray) -> None:
    """Make the next steps small, and take none along a column until its scale is known."""
    if not is_new.any():
        return
    n_rows = max(own.clock[Clock.STEPS], TRUSTED_ROWS)
    least = USUAL_EVIDENCE * min(n_rows, own.rule.memory)
    names = [Clock.STEPS, Clock.TIME, Clock.TOTAL_EVIDENCE]
    own.clock[names] = np.maximum(own.clock[names], [n_rows, n_rows, least])
    for statistics, _, terms in own.parts():
        columns = np.flatnonzero(is_new[terms])
        evidence = np.maximum(abs(statistics[Statistic.EVIDENCE, columns]), least)
        is_held = statistics[Statistic.N_NEWS, columns] < kernels.FEW_VALUES
        statistics[Statistic.EVIDENCE, columns] = np.where(is_held, -evidence, evidence)
