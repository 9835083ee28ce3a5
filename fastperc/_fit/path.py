"""Fit one problem at many values of C, each from a guess that the earlier ones give."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._estimator import parameters as rules
from .._solvers.minimise import Solution
from .._solvers.objective import WarmState
from .problem import LogisticProblem, Model, Settings, Watcher

AUTO = rules.one_of("auto")
GRID_RULE = rules.integer_from(1) | rules.list_of("numbers above 0", lambda x: x > 0) | AUTO
FEW_ITERATIONS = 3  # then a step from the last model, whose pass is at hand, beats a guess


def expand_grid(Cs: Any) -> np.ndarray:
    """Return the values of C that a count or a list stands for."""
    return np.logspace(-4, 4, int(Cs)) if isinstance(Cs, Integral) else np.array(Cs, float)


class Run(NamedTuple):
    """Some fits in a row."""

    indices: np.ndarray  # of their Cs
    models: Model  # stacked
    solutions: list[list[Solution]]  # for each fit, one per objective


def follow_path(
    problem: LogisticProblem,
    settings: Settings,
    Cs: np.ndarray,
    watcher: Watcher | None = None,
    earlier: tuple[Model, float] | None = None,
) -> Iterator[Run]:
    """Fit each C, from the strongest penalty up. The kernel takes as many at a time as it can.

    `earlier` is the optimum at a lower C, and that C.
    """
    left = np.argsort(Cs, kind="stable")
    models, last_C = ([earlier[0]], earlier[1]) if earlier else ([], 0.0)
    warm_state, n_iter = WarmState(), 0
    while len(left):
        last = (models[-1], last_C) if models else None
        for stack, each in problem.solve_path(settings, Cs[left], last, watcher):
            indices, left = left[: len(each)], left[len(each) :]
            models, last_C = [Model(stack.coef[-1], stack.intercept[-1])], Cs[indices[-1]]
            yield Run(indices, stack, [[solution] for solution in each])
        if not len(left):
            return
        start, last_C = models[-1] if models else None, float(Cs[left[0]])
        if len(models) == 3 and not settings.l1_ratio and n_iter > FEW_ITERATIONS:
            start = _extrapolate(*models)
        model, solutions = problem.solve(
            settings._replace(C=last_C), start, watcher, warm_state=warm_state
        )
        models, n_iter = [*models[-2:], model], max(each.n_iter for each in solutions)
        yield Run(left[:1], Model(model.coef[None], model.intercept[None]), [solutions])
        left = left[1:]


def _extrapolate(first: Model, second: Model, third: Model) -> Model:
    """Guess the next model: one more step like the last, shorter if the steps are shrinking."""
    earlier, last = abs(second.coef - first.coef).sum(), abs(third.coef - second.coef).sum()
    share = last / earlier if last < earlier else 1
    return Model(*(new + share * (new - old) for old, new in zip(second, third, strict=True)))
