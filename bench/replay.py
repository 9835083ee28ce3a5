"""A ceiling on what more cores could gain, from a replay on one.

Each task is timed by its thread's clock, and then dealt to the imaginary core that is free first.
It ignores the memory's bandwidth and the waking of threads.
"""

import heapq
import time
from collections.abc import Callable, Sequence
from unittest.mock import patch

from fastperc._runtime.parallel import Workers


def ceiling(call: Callable, n_cores: int) -> float:
    """Return the call's time on one core, over that on so many."""
    saved, is_nested = 0.0, False

    def in_turn(_: Workers, function: Callable, tasks: Sequence[tuple]) -> list:
        nonlocal saved, is_nested
        was_nested, is_nested, loads, results = is_nested, True, [0.0] * n_cores, []
        for task in tasks:
            started = time.thread_time()
            results.append(function(*task))
            heapq.heapreplace(loads, loads[0] + time.thread_time() - started)
        is_nested = was_nested
        saved += 0 if is_nested else sum(loads) - max(loads)
        return results

    # A kernel's own team is not replayed, so it counts as one core's work.
    with patch.object(Workers, "map", in_turn), patch.object(Workers, "start", lambda *_: None):
        started = time.thread_time()
        call()
        spent = time.thread_time() - started
    return spent / (spent - saved)
