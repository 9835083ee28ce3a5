"""The covariance of a table that has many levels, in factors that grow only with their number."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._algebra.covariance import Covariance
from .._runtime.dispatch import kernels
from .._runtime.parallel import cut, split
from .absorbed import Absorbed
from .design import BLOCK_ENTRIES

FEWEST_DIRECTIONS = 64  # in a task, which has to read every row


class AbsorbedErrors(Absorbed):
    """Its figures are for the end of the last `descend`."""

    def covariance(
        self, is_sampled: bool, is_robust: bool, n_groups: int
    ) -> tuple[Covariance, np.ndarray]:
        """Return it, and a mask of the terms that it cannot give."""
        system, absorbed = self.system, slice(self.n_kept, None)
        right, extra = system.lift @ system.core / 2, sparse.diags(np.sqrt(system.inverses))
        n_effective = np.full(len(self.units), np.inf)
        if is_robust:
            right, extra = self._sandwich(is_sampled, n_groups)
            n_effective = self._effective_groups(is_sampled)
        unknown, is_unknown = self.unknown(system)
        left, right = (self.to_terms(each) / self.units[:, None] for each in (system.lift, right))
        count = self.size - self.n_kept
        places = self.levels[len(self.levels) - count :], np.arange(count)
        to_terms = sparse.csr_array((np.ones(count), places), (len(self.units), count))
        factors = left, right, to_terms @ sparse.csr_array(extra)[absorbed]
        return Covariance(*factors, self.units, unknown, n_effective, n_groups > 0), is_unknown

    def _copies(self, is_sampled: bool) -> np.ndarray:
        """Return how many separate observations each row stands for."""
        trials = 1 if self.response.trials is None else self.response.trials
        return np.ones(len(self.weights)) if is_sampled else self.weights / trials

    def _by_group(self, values: np.ndarray) -> Any:
        """Return the matrix that makes each group's sum of so much of each row; or each row's."""
        rows = np.arange(len(values) + 1)
        groups = rows[:-1] if self.response.groups is None else self.response.groups
        return sparse.csc_array((values, groups, rows))

    def _sandwich(self, is_sampled: bool, n_groups: int) -> tuple[np.ndarray, Any]:
        system, shares = self.system, self.weights * self.residuals
        shares *= (1 - 1 / n_groups) ** -0.5 if n_groups else self._copies(is_sampled) ** -0.5
        scores, responses = self.combined(self._by_group(shares).tocsr()), system.lift @ system.core
        own = scores @ sparse.diags(system.inverses, format="csr")
        own.eliminate_zeros()
        right = 0 * responses
        for span in cut(scores.shape[0], 1 + scores.shape[0] * len(system.core) // BLOCK_ENTRIES):
            influences = scores[slice(*span)] @ responses
            right += system.lift @ (influences.T @ influences / 2)
            right += own[slice(*span)].T @ influences
        return right, own.T if n_groups else sparse.diags(np.sqrt(own.power(2).sum(axis=0)))

    def _effective_groups(self, is_sampled: bool) -> np.ndarray:
        """Return each term's, as `covariance_of` does, or an absorbed level's estimate."""
        system, copies, groups = self.system, self._copies(is_sampled), self.response.groups
        trials = 1 if self.response.trials is None else self.response.trials
        each = self.variances * self.weights**2 / trials / copies
        absorbed, levels = slice(self.n_kept, None), self.levels[self.n_kept - self.n_numbers :]
        lift = self.to_terms(system.lift) / self.units[:, None]
        is_kept = lift.any(axis=1)
        is_kept[levels] = False
        # The absorbed levels all lean on their reference, as their mean does.
        leaning, inverses = system.lift[absorbed], system.inverses[absorbed]
        responses = system.lift @ (system.core @ np.vstack([lift[is_kept], leaning.sum(axis=0)]).T)
        n_groups, width = 0 if groups is None else int(groups.max()) + 1, responses.shape[1]
        by: tuple[Any, Any] = (None, copies) if groups is None else (groups.astype(np.int64), None)
        spans = split(width, width * self.X.n_entries / 4, 1 + width / FEWEST_DIRECTIONS)
        task = partial(kernels.squared_moves, self.numbers, self.codes, each, *by, n_groups)
        parts = np.hstack(self.workers.map(task, [(responses[:, slice(*x)],) for x in spans]))
        sums, squares = parts if groups is None else (parts.sum(axis=0), np.sum(parts**2, axis=0))
        counts, found = np.full(len(self.units), np.inf), (sums**2 + 1e-300) / (squares + 1e-300)
        counts[is_kept] = found[:-1]
        if len(levels):
            # Its own rows share the variance with what it leans on; at worst, in the same groups.
            codes = self.codes[:, self.codes[0].argmax()] - self.n_kept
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
