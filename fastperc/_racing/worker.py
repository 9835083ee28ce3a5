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
from functools import partial
from typing import Any

TURN_SECONDS = 0.1  # quick calls are repeated for this long, so that caches and cores are warm


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the median time of one turn's calls, and the last result."""
    times: list[float] = []
    spent = 0.0
    with warnings.catch_warnings(action="ignore"):
        while spent < TURN_SECONDS:
            started = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - started)
            spent += times[-1]
    return statistics.median(times), result


def serve() -> None:
    """Read a fit function and its data, then answer each tol with a time and a model."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some libraries print

    def reply(value: Any) -> None:
        pickle.dump(value, replies)
        replies.flush()

    try:
        sys.path[:0] = pickle.load(sys.stdin.buffer)
        fit, X, y = pickle.load(sys.stdin.buffer)
        X = X.copy()  # memory that NumPy allocated, as a user's would be
        reply(None)
        while True:
            reply(timed(partial(fit, X, y, pickle.load(sys.stdin.buffer))))
    except Exception as error:
        reply(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    serve()
