"""The information in a table of many levels, in factors that grow only with their number."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._fit.absorbed import Absorbed
from .._fit.design import BLOCK_ENTRIES
from .._runtime.dispatch import kernels
from .._runtime.parallel import cut, split
from .errors import Information, Observations, effective_count

FEWEST_DIRECTIONS = 64  # in a task, which has to read every row


class AbsorbedInformation(Information):
    """That of some rows where `AbsorbedNewton` has left them. Its coordinates are the kept ones."""

    def __init__(self, rows: Absorbed, unit: float, is_sampled: bool) -> None:
        self.rows, self.system, self.units = rows, rows.system, rows.units
        self.seen = Observations.of(rows.response, slice(None), unit, is_sampled)
        self.n_groups = 0 if self.seen.groups is None else int(self.seen.groups.max()) + 1
        self.absorbed = rows.levels[rows.n_kept - rows.n_numbers :]  # their terms
        self.along = self._in_terms(self.system.lift)
        self.responses = self.along @ self.system.core
        self.own = self._absorbed_terms(sparse.diags(np.sqrt(self.system.inverses)))
        self.unknown, self.is_unknown = rows.unknown(self.system)

    def _in_terms(self, coordinates: np.ndarray) -> np.ndarray:
        return self.rows.to_terms(coordinates) / self.units[:, None]

    def _absorbed_terms(self, coordinates: Any) -> Any:
        """Convert the first axis of a sparse matrix, which is zero but for the absorbed levels."""
        count = len(self.absorbed)
        places = self.absorbed, np.arange(count)
        to_terms = sparse.csr_array((np.ones(count), places), (len(self.units), count))
        return to_terms @ sparse.csr_array(coordinates)[self.rows.n_kept :]

    def scatter(self) -> tuple[np.ndarray, Any, Any]:
        seen, lift = self.seen, self.system.lift
        by_group = seen.by_group(seen.score_weights * self.rows.residuals, self.n_groups)
        scores = self.rows.combined(by_group)
        own = scores @ sparse.diags(self.system.inverses, format="csr")
        own.eliminate_zeros()
        scatter, products = np.zeros(self.system.core.shape), np.zeros(lift.shape)
        for span in cut(scores.shape[0], 1 + scores.shape[0] * len(scatter) // BLOCK_ENTRIES):
            gradients = scores[slice(*span)] @ lift
            scatter += gradients.T @ gradients
            products += own[slice(*span)].T @ gradients
        root = own.T if self.n_groups else sparse.diags(np.sqrt(own.power(2).sum(axis=0)))
        return scatter, self._in_terms(products), self._absorbed_terms(root)

    def effective_groups(self) -> np.ndarray:
        """Return them exactly, but only an estimate for an absorbed level."""
        rows, system, levels, n_groups = self.rows, self.system, self.absorbed, self.n_groups
        copies, groups = self.seen.copies, self.seen.groups
        each = rows.variances * self.seen.variance_weights
        is_kept: Any = self.along.any(axis=1)
        is_kept[levels] = False
        # The absorbed levels all lean on their reference, as their mean does.
        leaning, inverses = system.lift[rows.n_kept :], system.inverses[rows.n_kept :]
        responses = (
            system.lift @ np.vstack([self.responses[is_kept], leaning.sum(axis=0) @ system.core]).T
        )
        width = responses.shape[1]
        by: tuple[Any, Any] = (None, copies) if groups is None else (groups.astype(np.int64), None)
        spans = split(width, width * rows.X.n_entries / 4, 1 + width / FEWEST_DIRECTIONS)
        task = partial(kernels.squared_moves, rows.numbers, rows.codes, each, *by, n_groups)
        parts = np.hstack(rows.workers.map(task, [(responses[:, slice(*x)],) for x in spans]))
        sums, squares = parts if groups is None else (parts.sum(axis=0), np.sum(parts**2, axis=0))
        counts, found = np.full(len(self.units), np.inf), effective_count(sums, squares)
        counts[is_kept] = found[:-1]
        if len(levels):
            # Its own rows share the variance with what it leans on; at worst, in the same groups.
            codes = rows.codes[:, rows.codes[0].argmax()] - rows.n_kept
            leant = np.einsum("lj,lj->l", leaning @ system.core, leaning)
            squares = np.bincount(codes, each**2 / copies, len(levels))
            if groups is not None:
                shape = len(levels), n_groups
                squares = sparse.csr_array((each, (codes, groups)), shape).power(2).sum(axis=1)
            own = squares / (np.bincount(codes, each, len(levels)) ** 2 + 1e-300)
            counts[levels] = (inverses + leant + 1e-300) / (
                inverses * own + leant / found[-1] + 1e-300
            )
        return counts
