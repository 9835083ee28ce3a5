"""What an objective needs of its rows, wherever they are."""

from typing import Any, Protocol, Self

import numpy as np

from .._runtime.parallel import Workers


class Source(Protocol):
    """Labelled rows that give out only model-sized sums.

    `Shard` and `SampledShard` document each member.
    """

    n_rows: int
    n_features: int
    n_entries: int
    n_outputs: int
    is_single: bool
    is_sparse: bool
    is_weighted: bool
    pass_cost: float
    round_cost: float  # of asking for any sum, however few its rows
    workers: Workers

    @property
    def class_totals(self) -> np.ndarray: ...
    @property
    def typical_row(self) -> np.ndarray: ...
    def class_counts(self) -> np.ndarray: ...
    def largest_weight(self) -> float: ...
    def largest_value(self) -> float: ...
    def deviation_histogram(self, columns: np.ndarray, centre: np.ndarray) -> np.ndarray: ...
    def reweighted(self, divisors: np.ndarray) -> Self: ...
    def relabelled(self, new_labels: np.ndarray, n_outputs: int) -> Self: ...
    def thinned(self, step: int, ridge: float) -> Self: ...
    def restricted(self, columns: np.ndarray) -> Self: ...
    def keep_row_curvature(self) -> None: ...
    def fused_loss(self, parameters: np.ndarray) -> tuple[float, float, np.ndarray]: ...
    def column_moments(
        self, parameters: np.ndarray, centre: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
    def spikes(self, parameters: np.ndarray, count: int) -> Any: ...
    def grams(
        self,
        parameters: np.ndarray,
        centre: np.ndarray,
        ridge: float,
        budget: int,
        coupled: bool,
        single: bool,
    ) -> np.ndarray: ...
