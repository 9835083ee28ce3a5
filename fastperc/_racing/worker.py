"""Time fits in a process of their own, which can be paused between turns and killed at a cap.

This file runs as a script, perhaps in another environment, so it imports nothing of fastperc.
"""

import os
import pickle
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

TURN_SECONDS = 0.1  # quick calls are repeated for this long, so that caches and cores are warm


def timed(call: Callable[[], Any], least_seconds: float = TURN_SECONDS) -> tuple[float, Any]:
    """Return the median time of one turn's calls, and the last result."""
    times: list[float] = []
    spent = 0.0
    with warnings.catch_warnings(action="ignore"):
        while not times or spent < least_seconds:
            started = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - started)
            spent += times[-1]
    return statistics.median(times), result


def take_turn(
    X: Any, y: Any, fit: Callable, tol: float, judge: Callable | None, least_seconds: float
) -> tuple[float, Any]:
    """Return the time of a fit, and its model or else what a judge says of that."""
    seconds, model = timed(partial(fit, X, y, tol), least_seconds)
    return seconds, judge(model, X, y) if judge else model


def serve() -> None:
    """Read the data, then answer each request with `take_turn`."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some libraries print

    def reply(value: Any) -> None:
        pickle.dump(value, replies)
        replies.flush()

    try:
        sys.path[:0] = pickle.load(sys.stdin.buffer)
        X, y = pickle.load(sys.stdin.buffer)
        X = deepcopy(X)  # memory that NumPy allocated, as a user's would be
        reply(None)
        while True:
            reply(take_turn(X, y, *pickle.load(sys.stdin.buffer)))
    except Exception as error:
        reply(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    serve()
