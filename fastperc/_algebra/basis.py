"""An orthonormal basis of some rows, by block Gram-Schmidt with reorthogonalisation.

Only rows are combined, so each column's rounding error stays in proportion to its own size.
"""

import math

import numpy as np

from .._runtime.dispatch import kernels
from .vectors import Algebra

PANEL_ROWS = 24  # projected together, so that the finished rows are read once for them all


class Basis:
    """It overwrites the C-ordered rows that it is given. A dependent one becomes zero.

    It is orthonormal once each column is scaled. A column whose scale is zero is kept apart, and
    comes first among the coordinates.
    """

    def __init__(self, algebra: Algebra, rows: np.ndarray, scales: np.ndarray) -> None:
        self._algebra, self._rows, self.size = algebra, rows, len(rows)
        self.kept, self._scales = np.flatnonzero(scales == 0), scales[:, None]
        rows *= scales
        for start in range(0, len(rows), PANEL_ROWS):
            panel = rows[start : start + PANEL_ROWS]
            original = panel.copy()
            # A row that turns out to be rounding error has taken parts of the later ones with it.
            if self._finish(start, panel):
                panel[:] = original
                for index in range(len(panel)):
                    self._finish(start + index, panel[index : index + 1])
        rows *= scales

    def _finish(self, start: int, panel: np.ndarray) -> bool:
        """Make the rows from `start` orthonormal, and say whether any was dropped on the way."""
        algebra, done, has_dropped = self._algebra, self._rows[:start], False
        # A unit vector that then loses most of its length was only rounding error.
        for shortest in 0, 0.5:
            was_unit = np.logical_and(panel.any(axis=1), shortest > 0)
            if start:
                overlaps = algebra.product(kernels.dense_matrix(done), panel)
                panel -= algebra.product(kernels.dense_matrix(done.T), overlaps.T).T
            for index, row in enumerate(panel):
                for _ in range(2 * (index > 0)):
                    algebra.combine(row, -algebra.dots(panel[:index], row), panel[:index], row)
                length = algebra.dot(row, row) ** 0.5
                row *= 1 / length if length > shortest else 0
                has_dropped |= bool(was_unit[index]) and length <= shortest
        return has_dropped

    def coordinates(self, X: kernels.Matrix) -> np.ndarray:
        """Return X's rows in this basis, without the columns that are kept."""
        return self._algebra.product(X, self._rows)

    def project(self, parameters: np.ndarray) -> np.ndarray:
        """Return parameters in this basis, which give rows in its span the same scores."""
        coef = parameters[:-1] / np.where(self._scales, self._scales, np.inf) ** 2
        coef = self._algebra.product(kernels.dense_matrix(self._rows), coef.T)
        return np.vstack([parameters[self.kept], coef, parameters[-1]])

    def errors(self, parameters: np.ndarray) -> tuple[float, float]:
        """Return no bound on what `expand` loses, so that a pass must measure it."""
        return math.inf, math.inf

    def expand(self, parameters: np.ndarray) -> np.ndarray:
        """Undo `project`."""
        own, rest = np.split(parameters[:-1], [len(self.kept)])
        coef = self._algebra.product(kernels.dense_matrix(self._rows.T), rest.T)
        coef[self.kept] = own
        return np.vstack([coef, parameters[-1]])
