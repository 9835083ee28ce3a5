"""Test whether all the levels of a categorical column are alike."""

import math

import numpy as np
from scipy.special import chdtrc, fdtrc

from .._solvers.penalty import Controls
from ..summary import JointTest
from .covariance import Covariance
from .problem import LogisticProblem, Model, Settings


def wald_test(z: np.ndarray, own: np.ndarray, found: Covariance, is_clustered: bool) -> JointTest:
    """Test a mask of terms that have errors. The p-value is NaN if they outnumber their groups."""
    places = np.flatnonzero(own)
    sizes, directions = np.linalg.eigh(found.correlations[np.ix_(places, places)])
    is_real = sizes > 1e-10 * sizes[-1]  # few groups leave some directions no variance
    statistic = float(np.sum((z[own] @ directions[:, is_real]) ** 2 / sizes[is_real]))
    count = int(is_real.sum())
    if not is_clustered:
        return JointTest(statistic, count, float(chdtrc(count, statistic)))
    # A covariance that is estimated from so many groups makes it Hotelling's T-squared.
    if (spare := (n_groups := float(found.n_effective[own].mean())) - len(places)) <= 0:
        return JointTest(statistic, count, math.nan)
    scaled = statistic * spare / (count * (n_groups - 1))
    return JointTest(statistic, count, float(fdtrc(count, spare, scaled)))


def fit_without(problem: LogisticProblem, settings: Settings, terms: slice) -> Model:
    """Return the best model in which some terms are zero."""
    outline, shape = problem.outline, (problem.n_features, 1)
    lower, upper = (np.full(shape, each) for each in outline.controls[1:])
    lower[terms] = upper[terms] = 0
    outline = outline._replace(controls=Controls(outline.controls.factors, lower, upper))
    return LogisticProblem(problem.given, problem.weight_unit, outline).solve(settings, None)[0]


def likelihood_ratio_test(gain: float, count: int) -> JointTest:
    """Test so many terms by their gain in log-likelihood, which stays finite under separation."""
    statistic = 2 * max(gain, 0.0)
    return JointTest(statistic, count, float(chdtrc(count, statistic)) if count else math.nan)
