"""Build the scikit-learn transformer that reads a table as an encoding does."""

from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from .._data.tables import Encoding


def _step(column: dict[str, Any]) -> tuple[Any, list, list[int]]:
    """Return a column's transformer, values to fit it on, and the term of each of its outputs."""
    start, levels = column["start"], column["levels"]
    if not levels and column["fill"] is None:
        return StandardScaler(with_mean=False, with_std=False), [0.0], [start]  # it makes floats
    if not levels:
        imputer = SimpleImputer(add_indicator=column["indicated"])
        return imputer, [column["fill"], np.nan], [start, start + 1][: 1 + column["indicated"]]
    names = [name for name in levels if name is not None]
    is_text = not all(isinstance(name, int | float) for name in names)
    names = names if is_text else sorted(names)
    missing = [None, np.nan][not is_text :] * (None in levels)  # which it tells apart
    terms = [levels[name] for name in names] + [levels.get(None)] * len(missing)
    categories = np.array(names + missing, object if is_text else None)
    return (
        OneHotEncoder(categories=[categories], handle_unknown="ignore"),
        categories.tolist()[:1],
        terms,
    )


def table_transformer(encoding: Encoding, has_names: bool) -> tuple[ColumnTransformer, list[int]]:
    """Return it, fitted, and the term of each of its outputs."""
    import pandas as pd

    steps, values, terms = zip(*map(_step, encoding), strict=True)
    names = [column["name"] for column in encoding] if has_names else range(len(encoding))
    sample = pd.DataFrame({name: (2 * each)[:2] for name, each in zip(names, values, strict=True)})
    parts = [(f"column{place}", step, [place]) for place, step in enumerate(steps)]
    return ColumnTransformer(parts).fit(sample), [term for each in terms for term in each]
