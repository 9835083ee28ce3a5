"""Tell whoever is watching a fit how it goes: a progress bar, and scikit-learn's callbacks."""

import math
from collections.abc import Callable
from time import monotonic
from typing import Any, Self

import numpy as np

BAR_WIDTH = 20
REDRAW_SECONDS = 0.1


class ProgressBar:
    """One line that is redrawn in place, which terminals and notebooks both understand."""

    def __init__(self, title: str) -> None:
        self.title, self.line, self.width, self.drawn_at = title, "", 0, -math.inf

    def update(self, share: float, text: str) -> None:
        """Show that `share` of the work is done."""
        filled = round(BAR_WIDTH * min(1.0, max(0.0, share)))
        self.line = f"{self.title} [{'#' * filled:-<{BAR_WIDTH}}] {text}"
        if monotonic() - self.drawn_at > REDRAW_SECONDS:
            self._draw("")

    def close(self) -> None:
        """Leave the last state on the screen."""
        if self.line:
            self._draw("\n")

    def _draw(self, end: str) -> None:
        self.width, self.drawn_at = max(self.width, len(self.line)), monotonic()
        print(f"\r{self.line:{self.width}}", end=end, flush=True)


class Monitor:
    """Watches one call of `fit`, which must be decorated with `with_callbacks`."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, weights: np.ndarray | None, most_steps: int | None
    ) -> None:
        self.bar = ProgressBar(type(estimator).__name__) if estimator.verbose else None
        metadata = None if weights is None else {"sample_weight": weights}
        self.arguments = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
        self.context: Any = None
        self.task: Any = None
        if hasattr(estimator, "_skl_callbacks") or hasattr(estimator, "_parent_callback_ctx"):
            # Nobody knows that an iteration is the last until it ends, so one more task begins.
            most_tasks = None if most_steps is None else most_steps + 1
            self.context = estimator._init_callback_context(max_subtasks=most_tasks)
        self.is_watched = bool(self.bar or self.context)

    def __enter__(self) -> Self:
        if self.context:
            self.context.call_on_fit_task_begin(**self.arguments)
            self._begin_task(None)
        return self

    def _begin_task(self, fitted: Callable | None) -> None:
        self.task = self.context.subcontext(task_name="iteration")
        self.task.call_on_fit_task_begin(**self.arguments, reconstruction_attributes=fitted)

    def step(self, share: float, text: str, fitted: Callable[[], dict[str, Any]] | None) -> bool:
        """Report one iteration, and say whether a callback asks to stop.

        `fitted` returns the fitted attributes so far, and is called only if they are wanted.
        """
        if self.bar:
            self.bar.update(share, text)
        if not self.task:
            return bool(self.context)
        task, self.task = self.task, None
        stop = task.call_on_fit_task_end(**self.arguments, reconstruction_attributes=fitted)
        if not stop:
            self._begin_task(fitted)
        return stop

    def __exit__(self, error: type | None, *_: object) -> None:
        if self.bar:
            self.bar.close()
        if self.context and error is None:
            if self.task:
                self.task.call_on_fit_task_end(**self.arguments)
            self.context.call_on_fit_task_end(**self.arguments, reconstruction_attributes={})
