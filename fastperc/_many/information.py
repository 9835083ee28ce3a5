"""The sums that compiled fits leave for their standard errors, and which fits are regular."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._algebra.covariance import FEWEST_GROUPS
from .._fit.design import EPSILON, noise_of
from .._inference.errors import Information, class_centring

MOST_INFLATION = 1e4  # of an error by the other columns; a Hessian's inverse then has eight digits
RANK_MARGIN = 10  # by which a compiled fit must clear `Design`'s limit, whose rows weigh otherwise


class Sums(NamedTuple):
    """The kernel's `Information`. Coefficients are by outputs, with each one's intercept last."""

    hessians: np.ndarray
    centres: np.ndarray  # the rows about which those are taken
    scatters: np.ndarray
    fewest_rows: np.ndarray  # infinite for a fit whose weights are counts

    @classmethod
    def blank(cls, n_fits: int, width: int, n_outputs: int) -> Self:
        """Return arrays for the kernel to fill."""
        hessians, scatters = np.empty((2, n_fits, n_outputs * width, n_outputs * width))
        return cls(hessians, np.empty((n_fits, width)), scatters, np.full(n_fits, np.inf))


def _inverses(hessians: np.ndarray, is_held: np.ndarray) -> np.ndarray:
    """Invert each in the coefficients that are not held, which get zeros."""
    diagonals = np.einsum("fii->fi", hessians)
    scales = np.where(is_held | (diagonals <= 0), 0, diagonals**-0.5)
    scales = scales[:, :, None] * scales[:, None]
    scaled = hessians * scales
    np.einsum("fii->fi", scaled)[:] = 1 + 4 * EPSILON  # so that none is exactly singular
    return np.linalg.inv(scaled) * scales


class CompiledInformation(Information):
    """That of some fits that have converged. Several outputs are measured from their mean."""

    def __init__(self, sums: Sums, is_held: np.ndarray, is_fixed: np.ndarray) -> None:
        """Take masks of the coefficients that rest at a bound, and of those that cannot move."""
        self.sums, (n_fits, width) = sums, sums.centres.shape
        n_outputs = sums.hessians.shape[1] // width
        inverses = _inverses(sums.hessians, is_held | is_fixed)
        # A coefficient that rests at a bound would hide that its column is collinear.
        unbounded = _inverses(sums.hessians, is_fixed) if is_held.any() else inverses
        self.variances = np.einsum("fii->fi", unbounded).reshape(n_fits, n_outputs, width)
        uncentring = np.tile(np.eye(width), (n_fits, 1, 1))
        uncentring[:, -1, :-1] = -sums.centres[:, :-1]
        of_classes = np.ones((1, 1))
        if n_outputs > 1:  # the first is held
            of_classes = np.column_stack([np.zeros(n_outputs), class_centring(n_outputs)])
        self.along = np.kron(of_classes[None], uncentring)
        self.responses, self.units = self.along @ inverses, np.ones(is_held.shape)
        self.is_sampled = sums.fewest_rows < np.inf

    def scatter(self) -> tuple[np.ndarray, Any, Any]:
        """Where weights are counts, give the Hessian, with which a sandwich is the model's."""
        return (
            np.where(self.is_sampled[:, None, None], self.sums.scatters, self.sums.hessians),
            0,
            None,
        )

    def effective_groups(self) -> np.ndarray:
        return np.broadcast_to(self.sums.fewest_rows[:, None], self.units.shape)

    def is_regular(self, precision: float) -> np.ndarray:
        """Say which fits surely lose no error to any rule of `summary`."""
        diagonals = np.einsum("fii->fi", self.sums.hessians).reshape(self.variances.shape)
        errors, width = np.sqrt(self.variances[..., :-1]), self.variances.shape[-1]
        inflations = errors * np.sqrt(diagonals[..., :-1])
        # At most this, were the columns not centred.
        offsets = abs(self.sums.centres[:, None, :-1]) * np.sqrt(diagonals[..., -1:])
        raw_inflations = (inflations + errors * offsets).max(axis=(1, 2), initial=1)
        least_singular_values = 1 / (raw_inflations * width**0.5)  # or more, of unit columns
        is_independent = least_singular_values > RANK_MARGIN * noise_of(precision, width)
        is_independent &= inflations.max(axis=(1, 2), initial=1) < MOST_INFLATION
        # The count for an absorbed level is an estimate, and may be as little as half.
        return is_independent & (self.sums.fewest_rows > 2 * FEWEST_GROUPS)
