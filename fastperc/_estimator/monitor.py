"""Tell whoever is watching a fit how it goes: a progress bar, and scikit-learn's callbacks."""

import sys
from collections.abc import Callable
from time import monotonic
from typing import Any, Self, TextIO

import numpy as np
from sklearn import get_config
from sklearn.utils.metadata_routing import get_routing_for_object

BAR_WIDTH = 20
REDRAW_SECONDS, LOG_SECONDS = 0.1, 1


class ProgressBar:
    """On a terminal, one line that is redrawn in place; elsewhere, ever rarer plain lines."""

    def __init__(self, title: str, file: TextIO | None = None) -> None:
        self.file = file or sys.stdout
        self.title, self.line, self.shown, self.share = title, "", "", 0.0
        self.started, self.next_draw, self.is_terminal = monotonic(), 0.0, self.file.isatty()

    def update(self, share: float, text: str) -> None:
        """Show that `share` of the work is done, unless more already seemed to be."""
        self.share, elapsed = min(1.0, max(self.share, share)), monotonic() - self.started
        filled = round(BAR_WIDTH * self.share)
        self.line = f"{self.title} [{'#' * filled:-<{BAR_WIDTH}}] {text}, {elapsed:.1f} s"
        if elapsed >= self.next_draw:
            self._draw()
            pause = REDRAW_SECONDS if self.is_terminal else max(LOG_SECONDS, elapsed / 4)
            self.next_draw = elapsed + pause

    def close(self) -> None:
        """Leave the last state on the screen."""
        if self.line != self.shown:
            self._draw()
        if self.line and self.is_terminal:
            print(file=self.file, flush=True)

    def _draw(self) -> None:
        if self.is_terminal:
            print(f"\r{self.line:{len(self.shown)}}", end="", file=self.file, flush=True)
        else:
            print(self.line, file=self.file, flush=True)
        self.shown = self.line


def has_callbacks(estimator: Any) -> bool:
    """Say whether it has scikit-learn's: its own, or those of an estimator that holds it."""
    return hasattr(estimator, "_skl_callbacks") or hasattr(estimator, "_parent_callback_ctx")


def _metadata(estimator: Any, hook: str, weights: np.ndarray | None) -> dict | None:
    """Return what a hook of its callbacks may be given."""
    if weights is None or not (callbacks := getattr(estimator, "_skl_callbacks", None)):
        return None
    # From scikit-learn 1.10, routing refuses what no callback has asked for.
    is_routed = get_config()["enable_metadata_routing"] and not isinstance(callbacks, list)
    if is_routed and not get_routing_for_object(callbacks).consumes(hook, ["sample_weight"]):
        return None
    return {"sample_weight": weights}


class Monitor:
    """Watches one call of `fit`, which must be decorated with `with_callbacks`."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, weights: np.ndarray | None, most_steps: int | None
    ) -> None:
        self.bar = ProgressBar(type(estimator).__name__) if estimator.verbose else None
        self.context: Any = None
        self.task: Any = None
        if has_callbacks(estimator):
            self.to_begin, self.to_end = (
                dict(estimator=estimator, X=X, y=y, metadata=_metadata(estimator, hook, weights))
                for hook in ("on_fit_task_begin", "on_fit_task_end")
            )
            # Nobody knows that an iteration is the last until it ends, so one more task begins.
            most_tasks = None if most_steps is None else most_steps + 1
            self.context = estimator._init_callback_context(max_subtasks=most_tasks)
        self.is_watched = bool(self.bar or self.context)

    def __enter__(self) -> Self:
        if self.context:
            self.context.call_on_fit_task_begin(**self.to_begin)
            self._begin_task(None)
        return self

    def _begin_task(self, fitted: Callable | None) -> None:
        self.task = self.context.subcontext(task_name="iteration")
        self.task.call_on_fit_task_begin(**self.to_begin, reconstruction_attributes=fitted)

    def step(self, share: float, text: str, fitted: Callable[[], dict[str, Any]] | None) -> bool:
        """Report one iteration, and say whether a callback asks to stop.

        `fitted` returns the fitted attributes so far, and is called only if they are wanted.
        """
        if self.bar:
            self.bar.update(share, text)
        if not self.task:
            return bool(self.context)
        task, self.task = self.task, None
        stop = task.call_on_fit_task_end(**self.to_end, reconstruction_attributes=fitted)
        if not stop:
            self._begin_task(fitted)
        return stop

    def say(self, text: str) -> None:
        """Print a line of its own, below any bar."""
        assert self.bar is not None
        self.bar.close()
        self.bar.line = self.bar.shown = ""
        print(f"{self.bar.title} {text}", flush=True)

    def __exit__(self, error: type | None, *_: object) -> None:
        if self.bar:
            self.bar.close()
        if self.context and error is None:
            if self.task:
                self.task.call_on_fit_task_end(**self.to_end)
            self.context.call_on_fit_task_end(**self.to_end, reconstruction_attributes={})
