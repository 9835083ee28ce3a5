"""All that a per-sample estimator keeps between calls, and one more batch of it."""

from typing import Any

import numpy as np

from .._data.vocabulary import Vocabulary
from .._estimator.streams import Stream
from .._runtime.dispatch import kernels
from .._runtime.parallel import Workers
from .epochs import DivergedError, Walk, divergence, run_epoch
from .learner import Learner, Unit


class RuleStream(Stream):
    """That of a per-sample learner."""

    def __init__(self, learner: Learner, is_single: bool, vocabulary: Vocabulary | None) -> None:
        super().__init__(vocabulary)
        self.learner, self.is_single = learner, is_single

    def model(self, slots: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        return self.learner.trainer.weights(slots, True, self.is_single)

    def stored(self) -> dict[str, Any]:
        coef_type = "float32" if self.is_single else "float64"
        return {"_learner": self.learner.as_dict(self.slots()), "_coef_type": coef_type}


def learn_batch(
    learner: Learner, walk: Walk, own_weights: Any, first_numbers: dict[int, float], is_in_use: bool
) -> tuple[float, int]:
    """Return the mean loss and the mistakes. If the learner is in use, undo a batch that fails."""
    arguments = learner.trainer, walk.matrix.view, walk.total_weight()
    undo = kernels.Undo(*arguments) if is_in_use else None
    try:
        learner.unit(Unit.OWN_WEIGHT)[:] = own_weights
        for slot, number in first_numbers.items():
            learner.backfill(slot, number)
        losses, mistakes = run_epoch([learner], walk, Workers(1), undo)
    except BaseException as error:  # or an interrupt, after which new levels would lack their names
        if undo:
            undo.restore()
        if isinstance(error, DivergedError):
            raise divergence(learner.rule, walk.matrix) from None
        raise
    return sum(losses) / walk.loss_divisor(learner.rule), mistakes
