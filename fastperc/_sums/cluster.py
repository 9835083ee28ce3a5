"""A source whose shards are spread over Dask's workers.

Each block of rows becomes one shard, which stays on its worker and runs on one thread. A shard's
only state is a cache, so Dask can rebuild a lost one with no change to the result.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import add, call
from typing import Any, Self
from uuid import uuid4

import dask
import numpy as np
from dask.delayed import Delayed

from .._data.dask_blocks import cut_like, stack
from .._runtime.parallel import Workers, pieces
from .costs import Costs
from .response import PER_ROW, Weighing
from .shard import Shard
from .source import Sharded

FAN_IN = 8  # results that one task of the tree merges
TASK_COST = 600e3  # the scheduler's overhead for one task
LOCAL_TASK_COST = 8e6  # within one process, small shards share a task until it costs this


def _sum(*parts: Any) -> Any:
    with np.errstate(all="ignore"):  # the objective tests for overflow
        if isinstance(parts[0], tuple):
            return tuple(_sum(*column) for column in zip(*parts, strict=True))
        return functools.reduce(add, parts)


def _aligned(value: Any) -> Any:
    """Undo what the network does to arrays, which arrive read-only and at any address."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_aligned, value))
    return np.require(value, requirements=["C", "A", "W"]) if type(value) is np.ndarray else value


@dataclass
class _Job:
    """A shard's method, or a function of a shard, with its other arguments."""

    function: Callable
    arguments: tuple

    def __call__(self, shard: Shard) -> Any:
        with np.errstate(all="ignore"):
            return self.function(shard, *_aligned(self.arguments))


def _run_all(merge: Callable, job: _Job, *shards: Shard) -> Any:
    return merge(*map(job, shards))


def _describe(shard: Shard) -> list[tuple]:
    return [(shard.costs, shard.response.weighing, shard.matrix.dtype)]


def _with_rows(shared: dict, names: list[str], shard: Shard, *values: np.ndarray) -> Shard:
    own = dict(zip(names, _aligned(values), strict=True))
    return shard.with_response(partial(replace, **shared, **own))


def _take(shard: Shard, rows: Any) -> Any:
    return shard.matrix.array(rows)


class Cluster(Sharded):
    """Lazy shards, which it computes once and keeps on the workers."""

    def __init__(self, shards: list[Delayed]) -> None:
        self._shards = dask.persist(*shards)
        self._graph = {key: task for shard in self._shards for key, task in shard.dask.items()}
        self._groups = [[shard.key] for shard in self._shards]
        costs, weighings, dtypes = zip(*self.reduce(_describe), strict=True)
        n_rows, n_features, n_outputs, n_entries, is_sparse, one_pass, _ = zip(*costs, strict=True)
        if any(is_sparse) != all(is_sparse):
            raise ValueError("X mixes dense and sparse blocks. Convert them to one kind.")
        if all(isinstance(task, Shard) for task in self._graph.values()):
            keys, n_groups = list(self._graph), max(2, int(sum(one_pass) / LOCAL_TASK_COST))
            self._groups = pieces(keys, n_groups)
        shape = sum(n_rows), n_features[0], n_outputs[0], sum(n_entries)
        self.costs = Costs(*shape, is_sparse[0], sum(one_pass), TASK_COST * (4 + len(self._groups)))
        self.weighing = Weighing.merged(*weighings)
        self.dtype, self._lengths = np.result_type(*set(dtypes)), n_rows

    @classmethod
    def of(cls, function: Callable[..., Shard], blocks: Iterable[Iterable]) -> Self:
        """Make a shard of each block's lazy arguments."""
        lazy = dask.delayed(function, pure=False)
        return cls([lazy(*block) for block in blocks])

    def reduce(self, function: Callable, *arguments: Any, merge: Callable | None = None) -> Any:
        name, merge = f"fastperc-{uuid4().hex}", merge or _sum
        # As one node, the job and the parameters in it are sent to each worker once.
        graph: dict[Any, Any] = {**self._graph, name: _Job(function, arguments)}
        keys = [(name, 0, index) for index in range(len(self._groups))]
        for key, group in zip(keys, self._groups, strict=True):
            graph[key] = (_run_all, merge, name, *group)
        while len(keys) > 1:
            groups = [keys[start : start + FAN_IN] for start in range(0, len(keys), FAN_IN)]
            keys = [(name, keys[0][1] + 1, index) for index in range(len(groups))]
            graph.update({key: (merge, *group) for key, group in zip(keys, groups, strict=True)})
        return _aligned(Delayed(keys[0], graph, layer=name).compute(optimize_graph=False))

    def _derive(self, function: Callable, *arguments: Any) -> Self:
        return self.of(partial(call, _Job(function, arguments)), zip(self._shards))  # type: ignore[call-arg]

    def with_rows(self, workers: Workers, **fields: Any) -> Self:
        names = [name for name in PER_ROW if name in fields]
        blocks = [cut_like(fields.pop(name), self._lengths) for name in names]
        return self.of(partial(_with_rows, fields, names), zip(self._shards, *blocks, strict=True))

    def array(self, rows: np.ndarray | None = None) -> Any:
        take, row = dask.delayed(_take), (self.dtype, self.costs.n_features)
        if rows is None:
            return stack((take(each, None) for each in self._shards), self._lengths, *row)
        starts = np.cumsum([0, *self._lengths])
        owners = starts.searchsorted(rows, "right") - 1
        runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(owners)) + 1)
        parts = (
            take(self._shards[owners[run[0]]], rows[run] - starts[owners[run]]) for run in runs
        )
        return stack(parts, map(len, runs), *row)
