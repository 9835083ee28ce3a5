"""Look for a better C beyond the usual grid, as far as the columns' units require.

The usual grid suits columns of about unit size. A column that is s times that meets the same ridge
at C / s², and the same L1 penalty at C / s.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._sums.spreads import bulk_ranges, means_and_spreads, ranges
from .path import expand_grid
from .problem import LogisticProblem, in_range

# These are powers of ten. A search takes the steps of the default grid, from either end.
LOWEST, *_, HIGHEST = _DEFAULT = np.log10(expand_grid(10))
STEP = _DEFAULT[1] - _DEFAULT[0]
FARTHEST = 190  # `Settings.strength` goes no further than 1e200, and a grid lies around the best C
# Of C for a column whose range is 1. At the first, a few dozen rows outweigh the penalty, so any
# signal shows. The second is the usual end for that column standardised, if its spread is a tenth.
SIGNAL_SHOWS, PENALTY_VANISHES = 0, HIGHEST + 2

# A column is in ordinary units unless its standard deviation is over the first, or its range is
# under the second. The range tells a tiny unit from a rare level, whose deviation is small too.
LARGEST_SPREAD, SMALLEST_RANGE = 3.0, 0.5
# A sentinel hides a tiny unit from both. That matters if no usual C shows the other values' signal.
SMALLEST_BULK = 10 ** ((SIGNAL_SHOWS - HIGHEST) / 2)
SCALING_ERROR = 0.01  # of a standardised column's mean and deviation, by another count of its rows
# Of the objective, that a step leaves. On separated rows it tends to 0.13, and on others to 1.
SEPARATED_SHARE = 0.5
# A score must gain this share, or this much, since fits to the default `tol` differ by about that.
LEAST_SHARE, LEAST_GAIN = 1e-4, 1e-6


class Reach(NamedTuple):
    """Ascending values of C beyond the usual grid."""

    below: np.ndarray
    above: np.ndarray
    farther: np.ndarray  # which are slow to fit, and are tried only if the score is still rising

    @property
    def is_empty(self) -> bool:
        return not any(map(len, self))

    def unless_separated(self, Cs: np.ndarray, scores: np.ndarray, values: np.ndarray) -> "Reach":
        """Go no higher if the grid ends by separating the rows, and its score has stopped rising.

        The fits would head for the widest margin, in which a tiny column never has a part.
        `values` has the training objective at each C.
        """
        if len(Cs) < 2 or beats(scores[-1], scores[-2]):
            return self
        n_steps = math.log10(Cs[-1] / Cs[-2]) / STEP
        if not values[-1] < SEPARATED_SHARE**n_steps * values[-2]:
            return self
        return NO_REACH._replace(below=self.below)


NO_REACH = Reach(*np.empty((3, 0)))


def _steps(start: float, stop: float, step: float) -> np.ndarray:
    """Return the powers of ten after `start`, up to the first that reaches `stop`."""
    count = math.ceil((np.clip(stop, -FARTHEST, FARTHEST) - start) / step)
    return 10 ** (start + step * np.arange(1, count + 1))


def column_sizes(problem: LogisticProblem, fit_intercept: bool) -> tuple[np.ndarray, float]:
    """Return the penalised columns' spreads, and the least range if it may be small.

    Both are in the units on which the penalty acts.
    """
    source, info = problem.source, problem.info
    is_penalised = np.broadcast_to(np.ravel(info.controls.factors) > 0, problem.n_features)
    if problem.columns is not None:
        is_penalised = is_penalised[problem.columns]
    with in_range(problem.given, info):
        means, spreads = means_and_spreads(source, info.encoding is not None)
    scales = np.broadcast_to(np.ravel(info.controls.scales), problem.n_features)
    scales = scales if problem.columns is None else scales[problem.columns]
    means, spreads = means / scales, spreads / scales
    sizes = spreads if fit_intercept else np.hypot(means, spreads)
    smallest = math.inf
    is_standardised = np.maximum(abs(means), abs(spreads - 1)) < SCALING_ERROR
    is_hidden = ~is_standardised & ((bulks := bulk_ranges(source) / scales) < SMALLEST_BULK)
    if (is_penalised & (is_hidden | (spreads < SMALLEST_RANGE / 2))).any():
        widths = (
            ranges(source) / scales
        )  # each is at least two deviations, so most data needs no such pass
        varies = widths > 8 * np.finfo(float).eps * abs(means)  # by more than a few roundings
        is_from_0_to_1 = (abs(widths - 1) < np.finfo(np.float32).eps) & (abs(means - 0.5) < 0.5)
        widths = np.where(is_hidden & ~is_from_0_to_1, np.minimum(bulks, widths), widths)
        smallest = widths.min(initial=math.inf, where=is_penalised & varies)
    return sizes[is_penalised], smallest


def reach_of(problem: LogisticProblem, fit_intercept: bool, l1_ratios: np.ndarray) -> Reach:
    """Return the values that the penalised columns call for. Scaled ones call for none."""
    sizes, smallest = column_sizes(problem, fit_intercept)
    power, reach = 1 if (l1_ratios == 1).all() else 2, NO_REACH
    if (largest := sizes.max(initial=0)) > LARGEST_SPREAD:
        below = _steps(LOWEST, LOWEST - power * math.log10(largest), -STEP)
        reach = reach._replace(below=below[::-1])
    if smallest < SMALLEST_RANGE:
        shift = -power * math.log10(smallest)
        above = _steps(HIGHEST, SIGNAL_SHOWS + shift, STEP)
        farther = _steps(HIGHEST, PENALTY_VANISHES + shift, STEP)[len(above) :]
        reach = reach._replace(above=above, farther=farther)
    return reach


def beats(score: float, other: float) -> bool:
    """Say whether it is higher by more than fits to the default `tol` can differ."""
    return score > other and not math.isclose(score, other, rel_tol=LEAST_SHARE, abs_tol=LEAST_GAIN)


def better_grid(
    Cs: np.ndarray, scores: np.ndarray, reach: Reach, score: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray | None:
    """Return the usual grid moved to lie around a better C, if one is within reach.

    `scores` has the mean score at each of `Cs`, and `score` finds those of other values.
    """
    found = dict(zip(Cs, scores, strict=True))

    def add(values: np.ndarray) -> None:
        if len(values):
            found.update(zip(values, score(values), strict=True))

    add(np.append(reach.below, reach.above))
    last = [found[C] for C in sorted(found)[-2:]]
    if len(last) < 2 or beats(last[1], last[0]):
        add(reach.farther)
    top = max(found.values())
    if not beats(top, scores.max()):
        return None
    best = min(C for C in found if found[C] == top)
    return best * (Cs / Cs[len(Cs) // 2])
