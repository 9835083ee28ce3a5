"""Check the data, and pick the source that holds it."""

from collections.abc import Mapping
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._data.conversion import as_matrix
from .._data.devices import DeviceMatrix, is_on_device, to_host
from .._data.frames import describe_features, in_memory, is_on_dask
from .._data.targets import (
    NO_WEIGHT,
    as_column,
    check_weights,
    class_weights,
    count_outputs,
    encode_labels,
    known_labels,
    require_two_classes,
)
from .._device.source import OnDevice
from .._runtime.parallel import Workers
from .._sums.response import CROSS_ENTROPY, Response
from .._sums.shard import Shard
from .._sums.source import InMemory, RowSource

AnySource = TypeVar("AnySource", bound=RowSource)


class Outline(NamedTuple):
    """What a fit needs to know of its data, beside the sums."""

    attributes: dict[str, Any]  # the fitted ones that describe X and y
    dtype: np.dtype  # of coef_
    workers: Workers
    metadata: dict[str, Any]  # for a splitter or a scorer, in memory

    @property
    def classes(self) -> np.ndarray:
        return self.attributes["classes_"]


def _response(y: Any, weights: Any, n_rows: int, known: Any = None) -> tuple[Response, Any]:
    classes, labels = encode_labels(as_column(y, n_rows))
    if known is not None:
        classes, labels = known, known_labels(classes, labels, known)
    require_two_classes(classes)
    weights, n_outputs = check_weights(weights, n_rows), count_outputs(len(classes))
    return Response(CROSS_ENTROPY, labels, weights, n_outputs), classes


def _block_shard(classes: np.ndarray, X: Any, y: Any, weights: Any) -> Shard:
    matrix = as_matrix(X, narrow=True)
    return Shard(matrix, _response(y, weights, matrix.n_rows, classes)[0], Workers(1))


def read(
    X: Any,
    y: Any,
    sample_weight: Any,
    n_jobs: int | None,
    metadata: Mapping[str, Any] = {},
    classes: Any = None,
) -> tuple[RowSource, Outline]:
    """Leave X where it is. Other inputs with a value per row come back in the outline."""
    workers, inputs = Workers(n_jobs), (y, sample_weight, *metadata.values())
    source: RowSource
    if is_on_dask(X):
        from .._data.dask_blocks import gathered, hold
        from .dask_reading import read_blocks

        blocks, y, sample_weight, *others = hold(X, *inputs)
        cluster, classes = read_blocks(_block_shard, blocks, y, sample_weight, classes)
        source, dtype, others = cluster, cluster.dtype, list(map(gathered, others))
    else:
        y, sample_weight, *others = map(to_host, in_memory(*inputs))
        matrix = DeviceMatrix(X) if is_on_device(X) else as_matrix(X, narrow=True)
        (response, classes), dtype = (
            _response(y, sample_weight, matrix.n_rows, classes),
            matrix.dtype,
        )
        if isinstance(matrix, DeviceMatrix):
            source = OnDevice(matrix, response)
        else:
            source = InMemory(Shard(matrix, response, workers))
    attributes = {**describe_features(X, source.costs.n_features), "classes_": classes}
    return source, Outline(attributes, dtype, workers, dict(zip(metadata, others, strict=True)))


def weigh(
    source: AnySource, classes: np.ndarray, class_weight: Mapping | str | None
) -> tuple[AnySource, float]:
    """Multiply in the class weights. Return rows whose weights are at most 1, and their unit."""
    unit = source.weighing.largest
    if not unit:
        raise ValueError(NO_WEIGHT)
    if unit != 1:
        source = source.with_response(methodcaller("reweighted", np.full(len(classes), unit)))
    if class_weight is not None:
        per_class = class_weights(class_weight, classes, source.weighing.totals)
        if not per_class.any():
            raise ValueError(NO_WEIGHT)
        with np.errstate(divide="ignore"):
            source = source.with_response(methodcaller("reweighted", per_class.max() / per_class))
        unit *= float(per_class.max())
    return source, unit
