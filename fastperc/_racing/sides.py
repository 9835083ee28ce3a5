"""The sides of a race, and the plain NumPy that judges them."""

import math
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil
from scipy.special import logsumexp
from threadpoolctl import threadpool_limits

from . import worker

TOLERANCES = [10.0 ** (-half_decades / 2) for half_decades in range(25)]
HOPELESS = 0.6, 10  # a side that uses this share of the cap, and misses by this factor, is dropped
START_UP_SECONDS = 10  # a first call may import and compile
LONGEST_FAILURE = 200  # characters of an error

Fit = Callable[[Any, Any, float], Any]  # takes X, y and a tol, and returns a model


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
    """A side has failed, for the reason given; or with none, it has passed its time cap."""


@dataclass
class Side:
    """One way to fit, run in this process."""

    name: str
    fit: Fit
    X: Any
    y: Any
    target_gap: float = 1e-6
    tol: float | None = None  # the loosest that reaches the target
    times: list[float] = field(default_factory=list)  # at that tol
    trials: list[tuple[float, float]] = field(default_factory=list)  # (seconds, gap) at each tol
    timed_out: float | None = None  # the cap that it passed
    failure: str | None = None
    judge: Callable | None = None  # turns (model, X, y) into what `run` returns
    turn_seconds: float = worker.TURN_SECONDS

    def run(self, tol: float, cap: float) -> tuple[float, Any]:
        """Return the time of a fit, and its model."""
        return worker.take_turn(self.X, self.y, self.fit, tol, self.judge, self.turn_seconds)

    def close(self) -> None:
        """Release what the side holds."""

    def calibrate(
        self, gap_of: Callable[[Any], float], cap: float, patience: float = math.inf
    ) -> None:
        """Warm up, and find the loosest tol that reaches the target.

        A fit is stopped at the cap. One that misses after `patience` seconds is the last.
        """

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
                is_hopeless = seconds > HOPELESS[0] * cap and gap > HOPELESS[1] * self.target_gap
                if is_hopeless or seconds > patience:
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


class Process:
    """One that holds the data, and is paused between turns so that its threads are idle."""

    def __init__(
        self, X: Any, y: Any, python: str = sys.executable, paths: Sequence[str] = ()
    ) -> None:
        self.data, self.python, self.paths = (X, y), python, paths
        self._process: Any = None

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
            raise OutOfRaceError
        if isinstance(reply := pending.result(), str):
            raise OutOfRaceError(" ".join(reply.split())[:LONGEST_FAILURE])
        return reply

    def ask(self, request: tuple, cap: float) -> Any:
        """Return the worker's answer. After an error or the cap, the next request starts anew."""
        try:
            if self._process is None:
                command, pipe = [self.python, "-P", worker.__file__], subprocess.PIPE
                self._process = psutil.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
                )
                self._send(list(self.paths or sys.path))
                self._send(self.data)
                self._receive(None)
                cap += START_UP_SECONDS
            self._process.resume()
            self._send(request)
            answer = self._receive(cap)
            self._process.suspend()
        except (EOFError, OSError, psutil.NoSuchProcess):
            self.close()
            raise OutOfRaceError("its process died") from None
        except BaseException:
            self.close()
            raise
        return answer

    def close(self) -> None:
        """End it."""
        if self._process is not None:
            with suppress(psutil.NoSuchProcess):
                for child in self._process.children(recursive=True):  # such as joblib's workers
                    child.kill()
                self._process.kill()
            self._process.communicate()
            self._process = None


@dataclass
class Peer(Side):
    """A side in another process: its own, unless it is given one to share."""

    python: str = sys.executable
    paths: Sequence[str] = ()  # where to find `fit`; by default, this process's path
    process: Any = None

    def __post_init__(self) -> None:
        self._is_shared = self.process is not None
        self.process = self.process or Process(self.X, self.y, self.python, self.paths)

    def run(self, tol: float, cap: float) -> tuple[float, Any]:
        try:
            return self.process.ask((self.fit, tol, self.judge, self.turn_seconds), cap)
        except OutOfRaceError as error:
            self.failure, self.timed_out = (str(error), None) if error.args else (None, cap)
            raise

    def close(self) -> None:
        if not self._is_shared:
            self.process.close()
