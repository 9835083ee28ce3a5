"""Minimise one objective at many strengths of its penalty, in the kernel."""

from collections.abc import Callable, Iterator

import numpy as np

from .goals import Goals
from .minimise import Solution
from .objective import Objective
from .plan import compiled_goals, is_mostly_ridge, path_plan

WEAKEST = 1e-100  # of the first strength. Less is as good as none, which needs more care
NO_PARAMETERS = np.empty(0)


def compiled_path(
    objective: Objective,
    strengths: np.ndarray,
    start: tuple[np.ndarray, float] | None,
    target_gap: float,
    max_iter: int,
    is_abandoned: Callable[[], bool] | None,
) -> Iterator[tuple[np.ndarray, list[Solution]]]:
    """Yield the stacked parameters and the solutions of some fits at a time, until one fails.

    `strengths` multiply the objective's penalty, and fall from 1. Any `start` is an optimum, and
    its own strength.
    """
    if not (plan := path_plan(objective, strengths)):
        return
    strengths = strengths[strengths > WEAKEST]
    # Another plan may suit an elastic net once its L1 term is slight.
    is_slight = np.ravel(is_mostly_ridge(objective, objective.chance_value / strengths))
    strengths = strengths[is_slight == is_slight[0]]
    goals = Goals.of(objective, target_gap)
    limits = *compiled_goals(objective, goals), plan.budget
    problem = objective.penalty.table, objective.fit_intercept
    if (path := objective.source.path(plan.is_large, *problem, *limits)) is None:
        return
    objective.log("method: compiled Newton along the path, by prediction and correction")
    parameters, strength = start or (objective.null_parameters(), 1.0)
    path.begin_path(parameters, start is None, strength, plan.is_fine, plan.is_large)
    status = "CONVERGED"
    while len(strengths) and status == "CONVERGED":
        found = np.empty((len(strengths), *parameters.shape))
        figures = np.empty((len(strengths), 4))
        count, ending = path.follow(strengths, found, figures, max_iter, is_abandoned)
        strengths, status = strengths[count:], ending.name
        solutions = [
            Solution(
                NO_PARAMETERS, int(n_iter), min(gap, bound), bound, "converged", value, goals.floor
            )
            for n_iter, gap, bound, value in figures[:count].tolist()
        ]
        if count:
            yield found[:count], solutions
