"""The covariance of a table that has many levels, in factors that grow only with their number."""

from typing import Any

import numpy as np
from scipy import sparse

from .._algebra.covariance import Covariance
from .._runtime.parallel import cut
from .absorbed import Absorbed
from .design import BLOCK_ENTRIES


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
        count = self.starts[-1] - self.n_kept
        places = np.ones(count), (self.levels[len(self.levels) - count :], np.arange(count))
        extra = (
            sparse.csr_array(places, (len(self.units), count)) @ sparse.csr_array(extra)[absorbed]
        )
        return Covariance(
            left, right, extra, self.units, unknown, n_effective, n_groups > 0
        ), is_unknown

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
        scores, responses = self._by_group(shares).tocsr() @ self.X, system.lift @ system.core
        own = scores @ sparse.diags(system.inverses, format="csr")
        own.eliminate_zeros()
        right = 0 * responses
        for span in cut(scores.shape[0], 1 + scores.shape[0] * len(system.core) // BLOCK_ENTRIES):
            influences = scores[slice(*span)] @ responses
            right += (
                system.lift @ (influences.T @ influences / 2) + own[slice(*span)].T @ influences
            )
        return right, own.T if n_groups else sparse.diags(np.sqrt(own.power(2).sum(axis=0)))

    def _effective_groups(self, is_sampled: bool) -> np.ndarray:
        """Return each term's, as `covariance_of` does, or an absorbed level's estimate."""
        system, copies, groups = self.system, self._copies(is_sampled), self.response.groups
        trials = 1 if self.response.trials is None else self.response.trials
        each, absorbed = (
            self.variances * self.weights**2 / trials / copies,
            slice(self.n_kept, None),
        )
        lift, levels = (
            self.to_terms(system.lift) / self.units[:, None],
            self.levels[self.n_kept - self.starts[0] :],
        )
        is_kept = lift.any(axis=1)
        is_kept[levels] = False
        # The absorbed levels all lean on their reference, as their mean does.
        leaning, inverses = system.lift[absorbed], system.inverses[absorbed]
        responses = system.lift @ system.core @ np.vstack([lift[is_kept], leaning.sum(axis=0)]).T
        by_group = self._by_group(each)
        parts = np.zeros((2 if groups is None else by_group.shape[0], responses.shape[1]))
        for start, stop in cut(len(each), 1 + len(each) * responses.shape[1] // BLOCK_ENTRIES):
            squares = np.square(moves := self.X[start:stop] @ responses, out=moves)
            if groups is None:
                own = each[start:stop]
                parts += own @ squares, own**2 / copies[start:stop] @ squares**2
            else:
                parts += by_group[:, start:stop] @ squares
        sums, squares = parts if groups is None else (parts.sum(axis=0), np.sum(parts**2, axis=0))
        counts, found = np.full(len(self.units), np.inf), (sums**2 + 1e-300) / (squares + 1e-300)
        counts[is_kept] = found[:-1]
        if len(levels):
            # Its own rows share the variance with what it leans on; at worst, in the same groups.
            codes, leant = self.codes[-1], np.einsum("lj,lj->l", leaning @ system.core, leaning)
            squares = np.bincount(codes, each**2 / copies, len(levels))
            if groups is not None:
                shape = len(levels), by_group.shape[0]
                squares = sparse.csr_array((each, (codes, groups)), shape).power(2).sum(axis=1)
            own = squares / (np.bincount(codes, each, len(levels)) ** 2 + 1e-300)
            counts[levels] = (inverses + leant + 1e-300) / (
                inverses * own + leant / found[-1] + 1e-300
            )
        return counts
