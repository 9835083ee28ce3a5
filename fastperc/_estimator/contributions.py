"""Each column's share of a score."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from .._data.frames import as_table
from .._data.matrix import Matrix
from .._data.tables import Encoding, span_of, typical_weight
from .._runtime.memory import require_memory


def column_shares(matrix: Matrix, encoding: Encoding, coef: np.ndarray) -> np.ndarray:
    """Return them for one output. An unseen level has a typical one's."""
    require_memory(2, matrix.n_rows, len(encoding))
    typical = np.array([typical_weight(column, coef[None])[0] for column in encoding])
    counts = [span_of(column).stop - column["start"] for column in encoding]
    owners = np.repeat(np.arange(len(encoding)), counts)
    by_column = sparse.csr_array((coef - typical[owners], owners, np.arange(len(coef) + 1)))
    shares = matrix.array() @ by_column
    return (shares.toarray() if sparse.issparse(shares) else shares) + typical


def frame_like(X: Any, names: list, values: np.ndarray) -> Any:
    """Return a frame of X's library, with its index; or of pandas, if X is no frame."""
    if nw.dependencies.is_into_dataframe(X := as_table(X)) and not hasattr(X, "iloc"):
        schema, library = list(map(str, names)), nw.get_native_namespace(X)
        return nw.from_numpy(values, schema, backend=library).to_native()
    import pandas as pd

    if hasattr(X, "iloc"):
        return pd.DataFrame(values, X.index, X.columns)
    return pd.DataFrame(values, columns=names)
