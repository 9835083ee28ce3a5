"""Run kernels, which release the GIL, on a shared pool of threads.

Work is cut by the data's shape alone and results come back in order, so the number of threads
never changes an answer.
"""

import multiprocessing
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ContextDecorator
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from .dispatch import kernels
from .pool import Pool

Result = TypeVar("Result")
Span = tuple[int, int]

# Costs are rough nanoseconds on one core. They come from shapes, never from a clock.
SHORTEST_TASK = 250e3  # several times the cost of handing a task to a thread
LONGEST_TASK = 50e6  # Ctrl-C waits for the tasks in flight
MOST_TASKS = 64  # unless they would be too long


@cache
def _pool() -> Pool:
    return Pool()


@cache
def _usable_cores() -> int:
    # joblib honours the affinity mask and a container's quota, but takes 100 microseconds.
    return cpu_count()


@cache
def _openmp() -> ThreadpoolController:
    # scikit-learn's own loops obey these libraries, which it has loaded. The search is slow.
    return ThreadpoolController().select(user_api="openmp")


class _SerialBlas(ContextDecorator):
    """Hold BLAS to one thread while any caller is inside.

    Its threads spin for a tenth of a second after each call, on the cores that ours need, and
    their number changes its last bits.
    """

    def __init__(self) -> None:
        self.lock, self.n_inside = threading.Lock(), 0

    @cached_property
    def libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self.lock:
            if not self.n_inside:
                self.limits = self.libraries.limit(limits=1)
            self.n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.n_inside -= 1
            if not self.n_inside:
                self.limits.restore_original_limits()


serial_blas = _SerialBlas()

if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)
    os.register_at_fork(after_in_child=serial_blas.__init__)  # type: ignore[misc]


def _is_one_of_many() -> bool:
    """Say whether this is a worker of joblib or of a process pool, whose peers want cores too."""
    return bool(multiprocessing.parent_process() or get_active_backend()[0].nesting_level)


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. -1 is all usable cores, -2 is all but one, and None is a fair share."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = min([_usable_cores(), *(each.num_threads for each in _openmp().lib_controllers)])
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:  # as joblib sets it for each of its processes
        cores = min(cores, int(limit))
    if n_jobs is None and cores == _usable_cores() and _is_one_of_many():
        return 1
    return max(1, cores + 1 + int(n_jobs or -1))


def cut(length: int, n_spans: int) -> list[Span]:
    """Cut range(length) into at most `n_spans` even spans."""
    n_spans = min(length, n_spans)
    if n_spans <= 1:
        return [(0, length)]
    return list(pairwise(length * i // n_spans for i in range(n_spans + 1)))


def pieces(items: Any, count: int) -> list:
    """Cut a sequence into at most so many even slices, of which none is empty."""
    return [items[start:stop] for start, stop in cut(len(items), count) if stop]


def split(length: int, cost: float, most: float = MOST_TASKS) -> list[Span]:
    """Cut range(length), which costs `cost` in all, into tasks worth a thread each."""
    if cost < 2 * SHORTEST_TASK:
        return [(0, length)]
    wanted = max(1, int(min(cost / SHORTEST_TASK, most)))
    # A power of two divides evenly among the usual numbers of cores.
    return cut(length, max(1 << wanted.bit_length() - 1, int(cost / LONGEST_TASK)))


class Workers:
    """The calling thread, and as many of the pool's as `n_jobs` allows."""

    def __init__(self, n_jobs: int | None) -> None:
        self.n_jobs = n_jobs

    @cached_property
    def n_threads(self) -> int:
        return count_threads(self.n_jobs)

    def start(self, function: Callable[[], Any]) -> None:
        """Have a thread of the pool call it, if one can start. Nothing waits for it."""
        _pool().submit(function)

    def team(self) -> kernels.Team:
        """Return these threads, for a kernel whose tasks are too short for `map`."""
        return kernels.Team(self.start, lambda: self.n_threads - 1)

    def map(self, function: Callable[..., Result], tasks: Sequence[tuple]) -> list[Result]:
        """Return [function(*task) for task in tasks]. No task outlives the call."""
        if len(tasks) == 1:
            return [function(*tasks[0])]
        if self.n_threads == 1:
            return [function(*task) for task in tasks]
        results: list[Any] = [None] * len(tasks)
        # Once spent, it lets go of the arguments, which a helper that never starts would keep.
        waiting = iter([(index, function, task) for index, task in enumerate(tasks)])

        def work() -> None:
            for index, call, task in waiting:
                results[index] = call(*task)

        def assist(helper: int) -> None:
            with busy[helper]:
                try:
                    work()
                except BaseException as error:
                    errors[helper] = error  # which needs no memory, as there may be none

        # A helper holds its lock only while it works, so nothing waits for one that never starts.
        busy = [threading.Lock() for _ in range(min(self.n_threads, len(tasks)) - 1)]
        errors: list[BaseException | None] = [None] * len(busy)
        try:
            for helper in range(len(busy)):
                self.start(partial(assist, helper))
            work()
        finally:
            deque(waiting, maxlen=0)  # after an interrupt, leave the helpers nothing to start
            for lock in busy:
                with lock:
                    pass
        for error in errors:
            if error is not None:
                raise error
        return results

    def share(self, n_tasks: int) -> "Workers":
        """Return the threads of each of so many tasks that run in parallel."""
        return Workers(max(1, self.n_threads // max(1, n_tasks)))

    def in_parallel(
        self, function: Callable[..., Result], tasks: Sequence[tuple], abandoned: "Flag"
    ) -> list[Result]:
        """Map long tasks. If one fails, `abandoned` is raised, and the others should return."""

        def guarded(call: Callable, *arguments: Any) -> Any:
            try:
                return None if abandoned.is_raised() else call(*arguments)
            except BaseException:
                abandoned.cell[0] = True
                raise

        # Ctrl-C may also arrive while this thread only waits.
        return guarded(self.map, partial(guarded, function), tasks)


class Flag:
    """One that a kernel can read too."""

    def __init__(self) -> None:
        self.cell = np.zeros(1, np.int32)

    def is_raised(self, *_: Any) -> bool:
        """Say so, whatever the arguments, so that this can watch a fit."""
        return bool(self.cell[0])
