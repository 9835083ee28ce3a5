"""Cs="auto": a fine grid from the first term's entry, a power of ten at a time while that helps."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from .._solvers.objective import USUAL_CURVATURE
from .problem import LogisticProblem, Settings, in_range
from .reach import FARTHEST, SIGNAL_SHOWS, SMALLEST_RANGE, beats, column_sizes
from .scaling import MEMORISED

RIDGE_STEPS, L1_STEPS = 5, 20  # per power of ten. A ridge's path is smooth; glmnet takes 25 with L1
LEAST_L1_RATIO = 1e-3  # with less, the first term's entry says nothing; glmnet has the same floor
FIRST_FREEDOM = 0.1  # degrees, that the first ridge leaves at most
SHORT_OF_ENTRY = 0.999  # so that the first model is empty, whatever the rounding
SETTLED = 1e-3  # of the objective, gained in a power of ten. A ninth as much is then left to gain


def _entry(problem: LogisticProblem, settings: Settings) -> float:
    """Return the largest C at which the L1 penalty holds every term that it acts on at zero."""
    lassos = np.broadcast_to(problem.penalty(settings).lassos, (problem.source.costs.n_features, 1))
    steepest = 2 * problem.source.weighing.total * problem.source.largest_value
    if not (steepest and lassos.any()):
        return np.inf
    model, _ = problem.solve(settings._replace(C=lassos[lassos > 0].min() / steepest), None)
    most = 0.0
    for objective, parameters in problem.objectives(settings, model):
        penalty = objective.penalty
        # The intercept's is not quite zero, and a column's offset would magnify that.
        gradient = objective.centred(objective.source.evaluate(parameters)[1])
        is_open = np.where(gradient > 0, penalty.lower < 0, penalty.upper > 0) & (lassos > 0)
        most = max(most, np.max(abs(gradient) / penalty.lassos, initial=0, where=is_open))
    return SHORT_OF_ENTRY / most if most else np.inf


class AutoGrid:
    """One grid for some shares of L1."""

    def __init__(self, problem: LogisticProblem, settings: Settings, l1_ratios: np.ndarray) -> None:
        weighing, unit = problem.given.weighing, problem.weight_unit
        sizes, smallest = column_sizes(problem, settings.fit_intercept)
        starts = []
        with in_range(problem.given, problem.info):
            if not l1_ratios.all():
                curvature = USUAL_CURVATURE * weighing.total * np.einsum("j,j->", sizes, sizes)
                starts.append(FIRST_FREEDOM / (unit * curvature))
            if l1_ratios.any() and len(problem.present) > 1:
                l1_ratio = max(l1_ratios[l1_ratios > 0].min(), LEAST_L1_RATIO)
                starts.append(_entry(problem, settings._replace(C=1.0, l1_ratio=l1_ratio)))
        # Where no term would ever enter, any C is as good as another.
        self.first = min(filter(np.isfinite, starts), default=1.0)
        self.n_steps = L1_STEPS if l1_ratios.any() else RIDGE_STEPS
        # Until here, a column in tiny units may be yet to show what it can do.
        power = 1 if (l1_ratios == 1).all() else 2
        mean_weight = unit * weighing.total / problem.given.costs.n_rows
        self.least_end = 10.0**SIGNAL_SHOWS / mean_weight / min(smallest, SMALLEST_RANGE) ** power

    def decades(self) -> Iterator[np.ndarray]:
        """Yield the values of C in each power of ten."""
        for power in count():
            yield self.first * 10 ** (power + np.arange(self.n_steps) / self.n_steps)

    def is_finished(self, Cs: np.ndarray, values: np.ndarray, scores: Any = None) -> bool:
        """Say so, given the training objective at each C so far, and any held-out score."""
        if Cs[-1] > 10.0**FARTHEST or values[-1] <= MEMORISED * values[0]:
            return True
        if len(Cs) <= self.n_steps or Cs[-1] < self.least_end:
            return False
        earlier = slice(-self.n_steps)
        is_past_best = scores is not None and not beats(scores.max(), scores[earlier].max())
        return is_past_best or values[earlier][-1] - values[-1] <= SETTLED * values[-1]
