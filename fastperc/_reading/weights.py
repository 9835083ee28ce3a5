"""Class weights, and how they join the rows' own. src/core/weights.pxi has the compiled rules."""

from collections.abc import Mapping
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np

from .._data.targets import NO_WEIGHT
from .._runtime.dispatch import kernels
from .._sums.source import RowSource

AnySource = TypeVar("AnySource", bound=RowSource)


def class_factors(
    class_weight: Mapping | str, classes: np.ndarray, totals: Any = None, has_trials: bool = False
) -> np.ndarray:
    """Return one weight per class. Only "balanced" needs the classes' total weights."""
    if has_trials:
        raise ValueError("class_weight is not supported with trials. Scale the counts instead.")
    if isinstance(class_weight, str):
        return kernels.balanced_factors(np.array(totals, float))
    names = classes.tolist()
    missing = [name for name in names if name not in class_weight]
    # A key that names no class, while some class has no key, is most likely a slip.
    if missing and len(names) - len(missing) != len(class_weight):
        raise ValueError(f"The classes, {missing}, are not in class_weight")
    factors = np.array([class_weight.get(name, 1.0) for name in names], float)
    if not ((factors >= 0) & np.isfinite(factors)).all():
        raise ValueError(f"class_weight must hold finite, non-negative numbers: {class_weight}.")
    return factors


def weigh(
    source: AnySource, classes: np.ndarray, class_weight: Mapping | str | None, has_trials: bool
) -> tuple[AnySource, float]:
    """Multiply in the class weights. Return rows whose weights are at most 1, and their unit."""
    if not (unit := source.weighing.largest):
        raise ValueError(NO_WEIGHT)
    if unit != 1:
        source = source.with_response(methodcaller("in_unit", unit))
    if class_weight is not None:
        factors = class_factors(class_weight, classes, source.weighing.totals, has_trials)
        if not (largest := float(factors.max())):
            raise ValueError(NO_WEIGHT)
        source = source.with_response(methodcaller("with_class_factors", factors / largest))
        unit *= largest
    return source, unit


def are_counts(weights: np.ndarray) -> bool:
    """Say whether they are all whole numbers, but for rounding."""
    return not kernels.n_fractions(np.ascontiguousarray(weights, float))
