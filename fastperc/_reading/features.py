"""View X as a `Matrix`, with the levels of a raw table encoded, and describe its columns."""

from collections.abc import Sequence
from typing import Any

from .._data.conversion import plain_frame
from .._data.frames import describe_features
from .._data.matrix import Matrix
from .._data.survey import TableOptions, choose_encoding, may_need_encoding, survey
from .._data.tables import Encoding, encode, span_of
from .._sums.source import Source
from .._sums.spreads import means_and_spreads


def encoding_of(tables: Sequence, options: TableOptions) -> Encoding | None:
    """Choose one for some tables in memory, unless they are all plain numbers."""
    if not any(may_need_encoding(table, options) for table in tables):
        return None
    return choose_encoding([survey(table, options) for table in tables], options)


def read_features(
    X: Any, table: TableOptions | Encoding | None, narrow: bool = True
) -> tuple[Matrix, Encoding | None]:
    """View an X in memory. Return its encoding too, which `table` is or says how to choose."""
    if not isinstance(table, TableOptions):
        return encode(X, table, narrow), table
    if not table.asks_for_encoding and (matrix := plain_frame(X)):
        return matrix, None
    encoding = encoding_of([X], table)
    return encode(X, encoding, narrow), encoding


def feature_attributes(X: Any, n_terms: int, encoding: Encoding | None = None) -> dict[str, Any]:
    """Return the fitted attributes by which later rows are read."""
    if not encoding:
        return describe_features(X, n_terms)
    return describe_features(X, len(encoding)) | {"_encoding": encoding}


def with_moments(encoding: Encoding, source: Source) -> Encoding:
    """Return the encoding with the moments of these rows, from which importances follow."""
    means, spreads = means_and_spreads(source, is_table=True)
    return [
        column | {"means": means[span_of(column)].copy(), "spread": float(spreads[column["start"]])}
        for column in encoding
    ]
