"""Run the epochs of a `fit`, and report on each to whoever is watching."""

from typing import Any

from .._estimator.monitor import Monitor
from .epochs import DivergedError
from .hold_out import HoldOut
from .learner import Learner
from .stream import RuleStream
from .training import Training


def run_epochs(
    estimator: Any, training: Training, hold_out: HoldOut | None, monitor: Monitor, fixed: dict
) -> dict[str, Any]:
    """Train until every output has stopped, and return the fitted attributes."""
    (tol, _, max_iter), dtype = training.stopping, training.walk.matrix.dtype
    losses: list[float] = []
    mistakes: list[int] = []
    scores: list[float] = []

    def fitted(learner: Learner | None = None) -> dict[str, Any]:
        coef, intercept = learner.model() if learner else training.model()
        coef = coef.astype(dtype, copy=False)
        return {
            **fixed,
            "loss_curve_": losses.copy(),
            **({} if training.rule.is_neuron else {"mistake_curve_": mistakes.copy()}),
            "validation_curve_": scores.copy() if hold_out else None,
            "coef_": coef[0] if estimator._has_flat_coef else coef,
            "intercept_": intercept.astype(dtype),
            "n_iter_": len(losses),
            "t_": 1.0 + len(losses) * training.walk.matrix.n_rows,
        }

    stopped = False
    while training.active and not stopped and len(losses) < max_iter:
        training.run_epoch()
        losses.append(sum(training.losses))
        mistakes.append(training.mistakes)
        if hold_out:
            zero_is_positive = getattr(estimator, "zero_is_positive", False)
            score, own_scores = hold_out.score(
                *training.model(), zero_is_positive, training.workers
            )
            scores.append(score)
            training.judge((-own_scores).tolist() if training.independent else [-score])
        elif tol is not None:
            training.judge(training.losses, training.loss_unit())
        if monitor.is_watched:
            share = len(losses) / max_iter if training.active else 1
            stopped = monitor.step(share, f"epoch {len(losses)}, loss {losses[-1]:.6g}", fitted)
        if estimator.callback is not None:
            snapshot = estimator._holding(estimator.get_params(deep=False) | fitted())
            stopped |= bool(estimator.callback(snapshot))
    if (len(losses) == 1 or losses[-1] > min(losses)) and training.has_run_away():
        raise DivergedError
    if tol is not None and training.active and not stopped:
        estimator._warn_of_max_iter()
    learner = training.learner()
    return {**fitted(learner), "_stream": RuleStream(learner, dtype == "float32", None)}
