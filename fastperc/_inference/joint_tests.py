"""Test a column by the likelihood of the best model without it."""

import math

import numpy as np
from scipy.special import chdtrc

from .._fit.problem import LogisticProblem, Model, Settings
from ..summary import JointTest


def fit_without(problem: LogisticProblem, settings: Settings, terms: slice) -> Model:
    """Return the best model in which some terms are zero."""
    info, shape = problem.info, (problem.n_features, 1)
    lower, upper = (np.full(shape, each) for each in info.controls.bounds)
    lower[terms] = upper[terms] = 0
    orders = tuple(each for each in info.orders if not terms.start <= each[0] < terms.stop)
    controls = info.controls._replace(lower=lower, upper=upper)
    info = info._replace(controls=controls, orders=orders)
    return LogisticProblem(problem.given, problem.weight_unit, info).solve(settings, None)[0]


def likelihood_ratio_test(gain: float, count: int) -> JointTest:
    """Test so many terms by their gain in log-likelihood, which stays finite under separation."""
    statistic = 2 * max(gain, 0.0)
    return JointTest(statistic, count, float(chdtrc(count, statistic)) if count else math.nan)
