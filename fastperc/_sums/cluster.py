"""Rows that live in Dask collections: a source of sums for the solver, and lazy prediction.

Each block of rows becomes one shard, which stays on its worker and runs on one thread. A shard's
only state is a cache, so Dask can rebuild a lost one with no change to the result.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import add, attrgetter
from typing import Any, Self
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from .._data.matrix import as_matrix
from .._data.targets import as_column, check_weights, encode_labels, require_two_classes
from .._runtime.parallel import Workers, cut
from .grams import SampledShard

FAN_IN = 8  # results that one task of the tree merges
TASK_COST = 600e3  # the scheduler's overhead for one task
LOCAL_TASK_COST = 8e6  # within one process, small shards share a task until it costs this


def _sum(*parts: Any) -> Any:
    with np.errstate(all="ignore"):  # the objective tests for overflow
        if isinstance(parts[0], tuple):
            return tuple(_sum(*column) for column in zip(*parts, strict=True))
        return reduce(add, parts)


def _aligned(value: Any) -> Any:
    """Undo what the network does to arrays, which arrive read-only and at any address."""
    if isinstance(value, tuple):
        return tuple(map(_aligned, value))
    return np.require(value, requirements=["C", "A", "W"]) if type(value) is np.ndarray else value


@dataclass
class _Job:
    """A shard's method, or a function of a shard, with its other arguments."""

    function: Callable
    arguments: tuple

    def __call__(self, shard: SampledShard) -> Any:
        with np.errstate(all="ignore"):
            return self.function(shard, *_aligned(self.arguments))


def _run(job: _Job, shard: SampledShard) -> Any:
    return job(shard)


def _run_all(merge: Callable, job: _Job, *shards: SampledShard) -> Any:
    return merge(*map(job, shards))


def _largest(*parts: float) -> float:
    return max(parts)


class Cluster:
    """A `Source` whose shards are spread over Dask's workers."""

    def __init__(self, shards: list[Delayed], workers: Workers) -> None:
        self.shards, self.workers = dask.persist(*shards), workers
        self.graph = {key: task for shard in self.shards for key, task in shard.dask.items()}
        self.keeps_curvature = False
        self.groups = [[shard.key] for shard in self.shards]
        facts = self._reduce(_describe)
        self.n_rows, self.n_entries, self.pass_cost, self._class_totals = facts[:4]
        self.n_features, self.n_outputs = (total // len(shards) for total in facts[4:6])
        self.is_single, self.is_sparse, self.is_weighted = (n == len(shards) for n in facts[6:])
        if 0 < facts[7] < len(shards):
            raise ValueError("X mixes dense and sparse blocks. Convert them to one kind.")
        if all(isinstance(task, SampledShard) for task in self.graph.values()):
            keys, n_groups = list(self.graph), max(2, int(self.pass_cost / LOCAL_TASK_COST))
            self.groups = [keys[start:stop] for start, stop in cut(len(keys), n_groups)]
        self.round_cost = TASK_COST * (4 + len(self.groups))

    def _reduce(self, function: Callable, *arguments: Any, merge: Callable = _sum) -> Any:
        """Apply a function to every shard, and merge the results in a fixed tree."""
        name = f"fastperc-{uuid4().hex}"
        # As one node, the job and the parameters in it are sent to each worker once.
        graph: dict[Any, Any] = {**self.graph, name: _Job(function, arguments)}
        keys = [(name, 0, index) for index in range(len(self.groups))]
        for key, group in zip(keys, self.groups, strict=True):
            graph[key] = (_run_all, merge, name, *group)
        while len(keys) > 1:
            groups = [keys[start : start + FAN_IN] for start in range(0, len(keys), FAN_IN)]
            keys = [(name, keys[0][1] + 1, index) for index in range(len(groups))]
            graph.update({key: (merge, *group) for key, group in zip(keys, groups, strict=True)})
        return _aligned(Delayed(keys[0], graph, layer=name).compute(optimize_graph=False))

    def _derive(self, function: Callable, *arguments: Any) -> Self:
        job = dask.delayed(partial(_run, _Job(function, arguments)), pure=False)
        return type(self)([job(shard) for shard in self.shards], self.workers)

    @property
    def class_totals(self) -> np.ndarray:
        return self._class_totals

    @cached_property
    def typical_row(self) -> np.ndarray:
        return self._reduce(_typical_row, merge=_middle)

    def class_counts(self) -> np.ndarray:
        return self._reduce(SampledShard.class_counts)

    def largest_weight(self) -> float:
        return self._reduce(SampledShard.largest_weight, merge=_largest)

    def largest_value(self) -> float:
        return self._reduce(SampledShard.largest_value, merge=_largest)

    def deviation_histogram(self, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
        return self._reduce(SampledShard.deviation_histogram, columns, centre)

    def reweighted(self, divisors: np.ndarray) -> Self:
        return self._derive(SampledShard.reweighted, divisors)

    def relabelled(self, new_labels: np.ndarray, n_outputs: int) -> Self:
        return self._derive(SampledShard.relabelled, new_labels, n_outputs)

    def thinned(self, step: int, ridge: float) -> Self:
        return self._derive(SampledShard.thinned, step, ridge / len(self.shards))

    def restricted(self, columns: np.ndarray) -> Self:
        return self._derive(SampledShard.restricted, columns)

    def keep_row_curvature(self) -> None:
        self.keeps_curvature = True

    def fused_loss(self, parameters: np.ndarray) -> tuple[float, float, np.ndarray]:
        return self._reduce(_fused_loss, parameters, self.keeps_curvature)

    def column_moments(
        self, parameters: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._reduce(SampledShard.column_moments, parameters, centre)

    def spikes(self, parameters: np.ndarray, count: int) -> Any:
        return self._reduce(SampledShard.spikes, parameters, count, merge=partial(_heaviest, count))

    def grams(
        self,
        parameters: np.ndarray,
        centre: np.ndarray,
        ridge: float,
        budget: int,
        coupled: bool,
        single: bool,
    ) -> np.ndarray:
        arguments = parameters, centre, ridge / len(self.shards)
        return self._reduce(_grams, arguments, budget / self.n_rows, coupled, single)


def _describe(shard: SampledShard) -> tuple:
    sizes = attrgetter(
        "n_rows", "n_entries", "pass_cost", "class_totals", "n_features", "n_outputs"
    )
    return *sizes(shard), int(shard.is_single), int(shard.is_sparse), int(shard.is_weighted)


def _typical_row(shard: SampledShard) -> np.ndarray | None:
    return shard.typical_row if shard.class_totals.any() else None


def _middle(*centres: np.ndarray | None) -> np.ndarray | None:
    known = [centre for centre in centres if centre is not None]
    return np.sort(known, axis=0)[len(known) // 2] if known else None


def _heaviest(count: int, *parts: Any) -> Any:
    spikes = sparse.csr_array(sparse.vstack(parts))
    return spikes[np.argsort(spikes[:, [-1]].toarray()[:, 0])[-count:]]


def _fused_loss(shard: SampledShard, parameters: np.ndarray, keep_curvature: bool) -> tuple:
    if keep_curvature:
        shard.keep_row_curvature()
    return shard.fused_loss(parameters)


def _grams(shard: Any, arguments: tuple, share: float, coupled: bool, single: bool) -> np.ndarray:
    return shard.grams(*arguments, math.ceil(share * shard.n_rows), coupled, single)


def _as_rows(X: Any) -> da.Array:
    """Return X as a Dask array whose blocks hold whole rows."""
    if not isinstance(X, da.Array):
        X = X.astype(np.float32 if (X.dtypes == np.float32).all() else np.float64).to_dask_array()
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array for X, got {X.ndim}D instead.")
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def _with_known_chunks(values: da.Array) -> da.Array:
    if not np.isnan(values.shape).any():
        return values
    return values.persist().compute_chunk_sizes()


def _blocks_beside(values: Any, X: da.Array, name: str) -> list:
    """Cut one value per row into the blocks of X."""
    if values is None:
        if name == "y":
            as_column(None, 0)
        return [None] * X.numblocks[0]
    if np.isscalar(values):
        return [values] * X.numblocks[0]
    if not dask.is_dask_collection(values):
        values = as_column(values, X.shape[0])
        return [
            dask.delayed(part, traverse=False)
            for part in np.split(values, np.cumsum(X.chunks[0])[:-1])
        ]
    if not isinstance(values, da.Array):
        is_numpy = isinstance(getattr(values, "dtype", None), np.dtype | None)
        values = (values if is_numpy else values.astype(object)).to_dask_array()
    values = _with_known_chunks(values)
    if values.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {X.shape[0]} rows, "
            f"but {name} has shape {values.shape}."
        )
    return list(values.rechunk({0: X.chunks[0]}).to_delayed(optimize_graph=False).ravel())


def _distinct(y: Any) -> np.ndarray:
    return encode_labels(as_column(y, len(y)))[0]


def _make_shard(classes: np.ndarray, X: Any, y: Any, weights: Any) -> SampledShard:
    matrix = as_matrix(X)
    present, labels = encode_labels(as_column(y, matrix.n_rows))
    labels = np.searchsorted(classes, present).astype(np.int32)[labels]
    n_outputs = 1 if len(classes) == 2 else len(classes)
    return SampledShard(
        matrix, labels, check_weights(weights, matrix.n_rows), n_outputs, Workers(1)
    )


def read_cluster(
    X: Any, y: Any, sample_weight: Any, workers: Workers
) -> tuple[Cluster, np.ndarray]:
    """Check the data, and keep it on the workers. Return it, and its classes."""
    X = _with_known_chunks(_as_rows(X))
    if 0 in X.shape:
        raise ValueError(f"X must have at least one row and column; got shape {X.shape}.")
    columns = (
        X.to_delayed(optimize_graph=False).ravel(),
        _blocks_beside(y, X, "y"),
        _blocks_beside(sample_weight, X, "sample_weight"),
    )
    blocks = [block for *block, count in zip(*columns, X.chunks[0], strict=True) if count]
    distinct = dask.compute(*(dask.delayed(_distinct)(labels) for _, labels, _ in blocks))
    classes = encode_labels(np.concatenate(distinct))[0]
    require_two_classes(classes)
    make = dask.delayed(partial(_make_shard, classes), pure=False)
    return Cluster([make(*block) for block in blocks], workers), classes


def _predict_block(predict: Callable, empty: np.ndarray, block: Any) -> np.ndarray:
    return predict(block) if block.shape[0] else empty


def predict_lazily(X: Any, predict: Callable, n_features: int) -> da.Array:
    """Map a function of rows over X's blocks."""
    rows = _as_rows(X)
    empty = predict(np.zeros((1, n_features), rows.dtype))[:0]
    return rows.map_blocks(
        partial(_predict_block, predict, empty),
        chunks=(rows.chunks[0], *((size,) for size in empty.shape[1:])),
        drop_axis=[] if empty.ndim == 2 else [1],
        meta=empty,
    )
