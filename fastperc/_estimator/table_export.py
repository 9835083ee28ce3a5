"""Build the scikit-learn transformer that reads a table as an encoding does.

Its steps are those that skl2onnx converts rightly, which the imputer's own indicator is not.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, OneHotEncoder, StandardScaler

from .._data.tables import Encoding

# An indicator marks a missing number with float32's largest, and then looks for that.
MARK = np.finfo(np.float32).max


class _Step(NamedTuple):
    transformer: Any
    sample: Any  # a value to fit it on
    terms: list[int]  # of its outputs


def _number_steps(column: dict[str, Any]) -> list[_Step]:
    start, fill = column["start"], column["fill"]
    if fill is None:  # it makes floats
        return [_Step(StandardScaler(with_mean=False, with_std=False), 0.0, [start])]
    indicator = make_pipeline(
        SimpleImputer(strategy="constant", fill_value=float(MARK)),
        Binarizer(threshold=float(np.nextafter(MARK, np.float32(0)))),
    )
    steps = [_Step(SimpleImputer(), fill, [start]), _Step(indicator, fill, [start + 1])]
    return steps[: 1 + column["indicated"]]


def _level_step(levels: dict[Any, int]) -> _Step:
    names = [name for name in levels if name is not None]
    is_text = not all(isinstance(name, int | float) for name in names)
    names = names if is_text else sorted(names)
    terms = [levels[name] for name in names + [None] * (None in levels)]
    if None in levels:
        # The encoder tells None from NaN, and knows no pandas.NA. The imputer takes all three.
        names.append("(missing)" + "_" * ("(missing)" in levels) if is_text else np.nan)
    categories = np.array(names, object if is_text else None)
    transformer = OneHotEncoder(categories=[categories], handle_unknown="ignore")
    if None in levels and is_text:
        imputer = SimpleImputer(missing_values=pd.NA, strategy="constant", fill_value=names[-1])
        transformer = make_pipeline(imputer, transformer)
    return _Step(transformer, names[0], terms)


def table_transformer(encoding: Encoding, has_names: bool) -> tuple[ColumnTransformer, list[int]]:
    """Return it, fitted, and the term of each of its outputs."""
    parts, sample, terms = [], {}, []
    for place, column in enumerate(encoding):
        steps = [_level_step(column["levels"])] if column["levels"] else _number_steps(column)
        for step, suffix in zip(steps, ("", "_missing"), strict=False):
            parts.append((f"column{place}{suffix}", step.transformer, [place]))
            terms += step.terms
        dtype = None if isinstance(value := steps[0].sample, int | float) else object
        sample[column["name"] if has_names else place] = pd.Series([value] * 2, dtype=dtype)
    return ColumnTransformer(parts).fit(pd.DataFrame(sample)), terms
