"""What is kept of each fit while they are made."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._runtime.dispatch import kernels
from .estimable import measured_from
from .job import Job

# Any other outcome is the only class that has weight.
UNPROVEN, PROVEN, WEIGHTLESS = map(int, kernels.Outcome)
SEPARATED, REFUSED = WEIGHTLESS - 1, WEIGHTLESS - 2


class Results(NamedTuple):
    """Each has a leading axis of fits. The three after `parameters` are None or have its shape."""

    outcomes: np.ndarray
    n_iter: np.ndarray
    distances: np.ndarray  # the gap and the bound
    references: np.ndarray  # the fit's own, in the order of the job's; or n_terms if it has none
    parameters: np.ndarray  # of the model, of shape (n_fits, n_terms + 1, n_outputs)
    estimates: Any  # if some terms have no penalty: NaN where the rows do not determine them
    errors: Any
    statistics: Any  # of Firth's likelihood ratios
    spreads: Any  # of the candidates, of shape (n_fits,), if the models have importances

    @classmethod
    def blank(cls, job: Job, n_fits: int) -> Self:
        """Return those of fits that have no rows."""
        parameters = np.zeros((n_fits, job.n_terms + 1, job.n_outputs))
        are_wanted = job.penalty.has_unpenalised, job.has_errors, job.settings.is_firth
        figures: list[Any] = [
            np.full_like(parameters, np.nan) if each else None for each in are_wanted
        ]
        figures.append(np.zeros(n_fits) if job.is_scan and job.info.encoding else None)
        outcomes, n_iter = np.zeros((2, n_fits), np.int32)
        references = np.full((n_fits, len(job.references)), job.n_terms, np.int32)
        distances = np.full((n_fits, 2), np.inf)
        return cls(outcomes, n_iter, distances, references, parameters, *figures)

    def part(self, fits: slice) -> Self:
        """View some fits."""
        views: Any = (None if each is None else each[fits] for each in self)
        return type(self)(*views)

    def align_references(self, job: Job) -> None:
        """Give each term one meaning: a column's reference is the first that some fit can use.

        A fit that has another, since that level is absent or separates, cannot compare with it.
        """
        for own, span in zip(self.references.T, job.references.values(), strict=True):
            terms = measured_from(span, job.spans, job.settings.fit_intercept)
            n_known = np.isfinite(self.estimates[:, terms]).any(axis=2).sum(axis=1)
            usable = own[n_known > 1]  # the reference itself is known to be zero
            fits = np.flatnonzero((own != usable.min(initial=job.n_terms)) | (n_known <= 1))
            for figures in self.estimates, self.errors, self.statistics:
                if figures is not None:
                    figures[np.ix_(fits, terms)] = np.nan
