"""Check the data, and pick the source that holds it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from .._data.devices import DeviceMatrix, detached, stays_on_device, to_host
from .._data.frames import in_memory, is_on_dask, require_aligned
from .._data.survey import TableOptions, may_need_encoding
from .._data.tables import Encoding, terms_by_column
from .._data.targets import has_columns
from .._device.source import OnDevice
from .._reading.features import feature_attributes, read_features
from .._reading.rows import PerRow, read_columns, read_response
from .._runtime.parallel import Workers
from .._solvers.penalty import NO_CONTROLS, Controls
from .._sums.shard import Shard
from .._sums.source import InMemory, RowSource, Sharded
from .controls import Terms, Unnamed, read_controls, read_monotonic, term_names


def terms_of(attributes: Mapping[str, Any]) -> Terms:
    """Name each column's terms, from the fitted attributes."""
    if encoding := attributes.get("_encoding"):
        return terms_by_column(encoding)
    names = attributes.get("feature_names_in_")
    return Unnamed(attributes["n_features_in_"]) if names is None else {x: [x] for x in names}


class FitInfo(NamedTuple):
    """What a fit needs to know of its data, beside the sums."""

    attributes: dict[str, Any]  # the fitted ones that describe X and y
    dtype: np.dtype  # of coef_
    workers: Workers
    metadata: dict[str, Any]  # for a splitter or a scorer, in memory
    labels: Any  # of X's columns, if it is a frame
    has_offsets: bool  # other than zeros
    has_trials: bool
    n_groups: int
    indicator: Any = None  # a multi-label y, in whose place the source has zeros
    controls: Controls = NO_CONTROLS
    orders: tuple[np.ndarray, ...] = ()  # of levels' terms, whose coefficients must not fall
    standardizes: bool = False
    unweighed: Any = None  # the source less its class weights, for scalers and scorers

    @property
    def classes(self) -> np.ndarray:
        return self.attributes["classes_"]

    @property
    def encoding(self) -> Encoding | None:
        return self.attributes.get("_encoding")

    def name_terms(self, places: Iterable[Any]) -> list[str]:
        """Name some columns of ``coef_``."""
        if not (self.encoding or "feature_names_in_" in self.attributes):
            return [f"x{place}" for place in places]  # of what may be millions
        names = term_names(terms_of(self.attributes))
        return [names[place] for place in places]

    @property
    def is_plain(self) -> bool:
        """Whether the terms are treated alike, with one label and no offset."""
        is_alike = self.controls is NO_CONTROLS and not self.orders
        return is_alike and not (self.has_offsets or self.standardizes) and self.indicator is None

    def controlled(
        self, penalty_factor: Any, bounds: Any, monotonic_cst: Any, standardize: bool
    ) -> Self:
        """Return the info under these parameters. `standardized` will add any scales."""
        if standardize:
            plain = self.controlled(penalty_factor, bounds, monotonic_cst, False)
            return plain._replace(standardizes=True)
        if penalty_factor is None and bounds is None and monotonic_cst is None:
            return self
        terms = terms_of(self.attributes)
        controls = read_controls(penalty_factor, bounds, terms, self.labels)
        if monotonic_cst is None:
            return self._replace(controls=controls)
        if len(self.classes) > 2 and self.indicator is None:
            raise ValueError(f"monotonic_cst is for two classes, but y has {len(self.classes)}.")
        controls, orders = read_monotonic(
            monotonic_cst, controls, terms, self.labels, self.encoding
        )
        return self._replace(controls=controls, orders=orders)


def _n_offsets(shard: Shard) -> int:
    return int(np.count_nonzero(shard.response.offsets))  # type: ignore[arg-type]


def _on_device(X: Any, rows: PerRow, table: TableOptions | Encoding | None) -> DeviceMatrix:
    is_raw = may_need_encoding(X, table) if isinstance(table, TableOptions) else table
    if is_raw or rows.offset is not None or rows.trials is not None:
        raise ValueError(
            "offset, trials, categorical_features and missing='indicate' are not supported for X "
            "on a device. Copy it to NumPy."
        )
    return DeviceMatrix(X)


def read(
    X: Any,
    rows: PerRow,
    n_jobs: int | None,
    table: TableOptions | Encoding | None = None,
    metadata: Mapping[str, Any] = {},
    classes: Any = None,
    takes_labels: bool = False,
    takes_one_hot: bool = True,
) -> tuple[RowSource, FitInfo]:
    """Leave X where it is. `table` is its encoding, or says how to choose one.

    The last two say how a y of several columns may be read: as labels, and as classes.
    """
    workers, forms = Workers(n_jobs), (takes_labels, takes_one_hot)
    rows.require_aligned(X)
    require_aligned(X, **metadata)
    source: RowSource
    if is_on_dask(X):
        from .._data.dask_blocks import gathered, hold
        from .dask_reading import read_blocks

        given_y = rows.y
        blocks, *held = hold(X, *rows, *metadata.values())
        rows, others = PerRow(*held[: len(rows)]), list(map(gathered, held[len(rows) :]))
        if has_columns(given_y):
            rows = rows._replace(y=gathered(rows.y))
        rows, classes, indicator, of_y = read_columns(
            rows._replace(groups=gathered(rows.groups)), classes, *forms
        )
        cluster, classes, encoding = read_blocks(X, blocks, rows, classes, table)
        source, dtype = cluster, cluster.dtype
    else:
        given = in_memory(X, *rows, *metadata.values())[1:]
        held = [each if each is None else to_host(each) for each in given]
        rows, others = PerRow(*held[: len(rows)]), held[len(rows) :]
        rows, classes, indicator, of_y = read_columns(rows, classes, *forms)
        if stays_on_device(X := detached(X)):
            on_device, encoding = _on_device(X, rows, table), None
            response, classes = read_response(rows, on_device.n_rows, classes)
            source, dtype = OnDevice(on_device, response), on_device.dtype
        else:
            matrix, encoding = read_features(X := to_host(X), table)
            response, classes = read_response(rows, matrix.n_rows, classes)
            source, dtype = InMemory(Shard(matrix, response, workers)), matrix.dtype
    attributes = feature_attributes(X, source.costs.n_features, encoding)
    attributes |= {"classes_": classes} | of_y
    return source, FitInfo(
        attributes,
        dtype,
        workers,
        dict(zip(metadata, others, strict=True)),
        getattr(X, "columns", ()) if hasattr(X, "iloc") else (),
        rows.offset is not None and isinstance(source, Sharded) and source.reduce(_n_offsets) > 0,
        rows.trials is not None,
        0 if rows.groups is None else int(rows.groups.max()) + 1,
        indicator,
    )
