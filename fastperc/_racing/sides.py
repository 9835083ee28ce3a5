"""The sides of a race, and the plain NumPy that judges them."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import psutil
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from . import worker

TOLERANCES = [10.0 ** (-half_decades / 2) for half_decades in range(25)]
HOPELESS = 0.6, 10  # a side that uses this share of the cap, and misses by this factor, is dropped
START_UP_SECONDS = 10  # a first call may import and compile

# Takes X, class indices and a tol. Returns coef and intercept.
Fit = Callable[[Any, np.ndarray, float], tuple[np.ndarray, np.ndarray]]


def objective(model: tuple, X: Any, y: np.ndarray, C: float = 1, l1_ratio: float = 0) -> float:
    """Return the mean penalised cross-entropy of (coef, intercept)."""
    coef = np.atleast_2d(np.asarray(model[0], np.float64))
    with threadpool_limits(1):  # idle BLAS threads spin, and would slow the next turn
        scores = X @ coef.T + np.ravel(model[1])
    if len(coef) == 1:
        loss = np.logaddexp(0, np.where(y == 1, -scores[:, 0], scores[:, 0])).sum()
    else:
        loss = (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]).sum()
    penalty = (1 - l1_ratio) * np.sum(coef**2) / 2 + l1_ratio * np.abs(coef).sum()
    return float(loss + penalty / C) / len(y)


class OutOfRaceError(Exception):
    """A side has failed, or passed its time cap."""


@dataclass
class Side:
    """One way to fit, run in this process."""

    name: str
    fit: Fit
    X: Any
    y: np.ndarray
    target_gap: float = 1e-6
    tol: float | None = None  # the loosest that reaches the target
    times: list[float] = field(default_factory=list)  # at that tol
    trials: list[tuple[float, float]] = field(default_factory=list)  # (seconds, gap) at each tol
    timed_out: float | None = None  # the cap that it passed
    failure: str | None = None

    def run(self, tol: float, cap: float) -> tuple[float, tuple]:
        """Return the time of a fit, and its model."""
        return worker.timed(partial(self.fit, self.X, self.y, tol))

    def close(self) -> None:
        """Release what the side holds."""

    def calibrate(self, gap_of: Callable[[tuple], float], cap: float) -> None:
        """Warm up, and find the loosest tol that reaches the target."""

        def reaches(index: int) -> bool:
            seconds, model = self.run(TOLERANCES[index], cap)
            self.trials.append((seconds, gap_of(model)))
            if self.trials[-1][1] <= self.target_gap:
                self.tol, self.times = TOLERANCES[index], [seconds]
            return self.trials[-1][1] <= self.target_gap

        with suppress(OutOfRaceError):
            self.run(TOLERANCES[0], cap + START_UP_SECONDS)
            for index in range(0, len(TOLERANCES), 2):
                if reaches(index):
                    if index:
                        reaches(index - 1)
                    return
                seconds, gap = self.trials[-1]
                if seconds > HOPELESS[0] * cap and gap > HOPELESS[1] * self.target_gap:
                    self.timed_out = seconds
                    raise OutOfRaceError
            self.failure = f"stops {min(gap for _, gap in self.trials):.0e} away at every tol"
        if self.tol is None:
            self.close()

    def take_turn(self, cap: float) -> None:
        """Time one more fit at the calibrated tol."""
        if self.tol is not None and self.timed_out is None:
            with suppress(OutOfRaceError):
                self.times.append(self.run(self.tol, 2 * cap)[0])


@dataclass
class Peer(Side):
    """A side in its own process, which is paused between turns so that its threads are idle."""

    python: str = sys.executable
    paths: Sequence[str] = ()  # where to find `fit`; by default, this process's path
    _process: Any = None

    def _send(self, message: Any) -> None:
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()

    def _receive(self, cap: float | None) -> Any:
        with ThreadPoolExecutor(1) as reader:  # Windows cannot wait on a pipe for a set time
            pending = reader.submit(pickle.load, self._process.stdout)
            try:
                wait([pending], cap)
            finally:
                if is_late := not pending.done():
                    self._process.kill()
        if is_late:
            self.timed_out = cap
        elif isinstance(reply := pending.result(), str):
            self.failure = reply.splitlines()[0]
        else:
            return reply
        raise OutOfRaceError

    def run(self, tol: float, cap: float) -> tuple[float, tuple]:
        try:
            if self._process is None:
                command, pipe = [self.python, "-P", worker.__file__], subprocess.PIPE
                self._process = psutil.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
                )
                self._send(list(self.paths or sys.path))
                self._send((self.fit, self.X, self.y))
                self._receive(None)
            self._process.resume()
            self._send(tol)
            return self._receive(cap)
        except (EOFError, OSError, psutil.NoSuchProcess):
            self.failure = "its process died"
            raise OutOfRaceError from None
        finally:
            if self._process is not None:
                with suppress(psutil.NoSuchProcess):
                    self._process.suspend()

    def close(self) -> None:
        if self._process is not None:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
            self._process.communicate()
            self._process = None
