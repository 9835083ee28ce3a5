"""Standard errors: by the model, by the sandwich, or by the sandwich of groups.

The sums over rows are made where the rows are: in dense blocks, by levels, or in a compiled fit.
Each of those is an `Information`, and all that follows from the sums is here.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._algebra.covariance import Covariance
from .._sums.response import Response
from .._sums.shard import Shard
from .._sums.source import Sharded


class Observations(NamedTuple):
    """What some rows stand for, in a robust error."""

    weights: np.ndarray  # which count the trials
    trials: Any
    copies: np.ndarray  # separate observations: a count stands for so many, and trials do not
    groups: np.ndarray | None

    @classmethod
    def of(cls, response: Response, rows: Any, unit: float, is_sampled: bool) -> Self:
        """Take some rows of a response, whose weights are in this unit."""
        weights = unit * response.each_weight(rows)
        trials = 1 if response.trials is None else response.trials[rows]
        copies = np.ones(len(weights)) if is_sampled else weights / trials
        return cls(
            weights, trials, copies, None if response.groups is None else response.groups[rows]
        )

    @property
    def score_weights(self) -> np.ndarray:
        """Those of the rows' gradients, such that the scatter is of groups or else of copies."""
        return self.weights / np.sqrt(self.copies) if self.groups is None else self.weights

    @property
    def variance_weights(self) -> np.ndarray:
        """Those of the rows' curvatures, in the variance that all their copies add."""
        return self.weights**2 / self.trials / self.copies

    def by_group(self, values: np.ndarray, n_groups: int) -> Any:
        """Return the matrix that makes each group's sum of so much of each row; or each row's."""
        rows = np.arange(len(values) + 1)
        if self.groups is None:
            return sparse.csr_array((values, rows[:-1], rows))
        return sparse.csc_array((values, self.groups, rows), (n_groups, len(values))).tocsr()


def _group_sizes(shard: Shard, n_groups: int) -> np.ndarray:
    assert shard.response.groups is not None
    return np.bincount(shard.response.groups[shard.response.weighted_rows()], minlength=n_groups)


def count_groups(source: Sharded, n_groups: int) -> int:
    """Return how many of them have weight."""
    if (count := int(np.count_nonzero(source.reduce(_group_sizes, n_groups)))) < 2:
        raise ValueError("Clustered errors need at least two groups with weight.")
    return count


def effective_count(sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Return how many groups a term rests on, from their parts of its variance (Carter, 2017)."""
    return (sums**2 + 1e-300) / (squares + 1e-300)


class Information(ABC):
    """The inverse Hessian in the terms, as responses @ along.T + own @ own.T.

    The first two have a row per term and a column per coordinate, and may have a leading axis of
    fits. All are in `units`, so that no square overflows.
    """

    along: np.ndarray  # each term, as a combination of the coordinates
    responses: np.ndarray  # of each term, to the gradient along each coordinate
    own: Any = None  # sparse: the root of what absorbed levels add
    units: np.ndarray
    unknown: Any = None  # as in `Covariance`

    @abstractmethod
    def scatter(self) -> tuple[np.ndarray, Any, Any]:
        """Return the sum of the groups' gradients times their transposes, along the coordinates.

        Then come what absorbed levels add: their products with those gradients, and their own root.
        """

    @abstractmethod
    def effective_groups(self) -> np.ndarray:
        """Return each term's `effective_count`."""


def covariance_of(information: Information, is_robust: bool, n_groups: int = 0) -> Covariance:
    """Return that of all the terms. `n_groups` counts those with weight, if there are groups."""
    left, right, own = information.responses, information.along / 2, information.own
    n_effective = np.full(information.units.shape, np.inf)
    if is_robust and left.size:
        scatter, products, own = information.scatter()
        correction = n_groups / (n_groups - 1) if n_groups else 1
        right = correction * (left @ scatter / 2 + products)
        own = None if own is None else correction**0.5 * own
        n_effective = information.effective_groups()
    n_terms = information.units.size
    own = sparse.csr_array((n_terms, 1)) if own is None else own
    unknown = np.empty((n_terms, 0)) if information.unknown is None else information.unknown
    left, right = (each.reshape(n_terms, left.shape[-1]) for each in (left, right))
    units = information.units.ravel()
    return Covariance(left, right, own, units, unknown, n_effective.ravel(), n_groups > 0)


def class_centring(n_classes: int) -> np.ndarray:
    """Return the matrix that turns contrasts with the first class into those with the mean."""
    return np.eye(n_classes)[:, 1:] - 1 / n_classes
