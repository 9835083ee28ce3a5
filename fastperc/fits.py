"""The results of many fits."""

import operator
from collections.abc import Hashable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from ._data.frames import in_memory, narrow_float, require_aligned
from ._data.matrix import Matrix
from ._data.tables import about_typical
from ._estimator.predict import SCORES, WINNER, apply_model, link_scores
from ._fit.estimator import model_attributes
from ._fit.problem import Model
from ._many import reading
from ._many.keys import are_whole, comparable, is_dated, is_integer, line_of, places_of
from ._many.no_columns import NoColumns, has_no_columns
from ._runtime.parallel import Workers, cut
from .logistic import LogisticRegression
from .summary import log10_of_tails

__all__ = ["Fits"]


class Form(NamedTuple):
    """How the fits read rows."""

    model: LogisticRegression  # with all but its coefficients
    columns: dict[str, Any]  # its attributes that describe X, which has no candidate
    is_grouped: bool
    by: Any  # the name of the column of keys, if there was one
    candidates: list | None = None  # the names of a scan's, if they had any


def coef_and_intercept(parameters: np.ndarray | None) -> tuple[Any, Any]:
    """View the two parts of an array of shape (n_fits, n_terms + 1, n_outputs)."""
    if parameters is None:
        return None, None
    return parameters[:, :-1].swapaxes(1, 2), parameters[:, -1]


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """What `fit_many` returns. ``fits[key]`` and ``fits.at(i)`` are fitted models.

    An integer in brackets is a key if the keys are groups or names that are whole numbers or
    booleans. Otherwise it is a position.

    Attributes
    ----------
    keys : ndarray of shape (n_fits,)
        The groups in sorted order, or else the names of the scanned columns, or else 0, 1, ...
    coef : ndarray of shape (n_fits, 1, n_terms) or (n_fits, n_classes, n_terms)
        Each fit's coefficients. A scanned column is the last term. One with no penalty is NaN if
        the fit cannot estimate it; the fit's own model still has a number there, and predicts.
    intercept : ndarray of shape (n_fits, 1) or (n_fits, n_classes)
        Each fit's intercepts, in the same way.
    std_error, intercept_std_error : ndarray or None
        Those of `coef` and `intercept`, if there is no penalty, as in each fit's
        `LogisticRegression.summary`. What is not valid is NaN. Several classes have none under
        "ovr" or bounds.
    converged : ndarray of shape (n_fits,)
        Whether the fit has an optimum, and reached it.
    optimality_bound, optimality_gap, n_iter : ndarray of shape (n_fits,)
        As in `LogisticRegression`.

    Examples
    --------
    >>> import pandas as pd
    >>> from fastperc import LogisticRegression, fit_many
    >>> X = pd.DataFrame({"price": [1, 2, 3, 4] * 2, "shop": ["north"] * 4 + ["web"] * 4})
    >>> fits = fit_many(LogisticRegression(), X, [1, 1, 0, 0, 0, 0, 1, 1], by="shop")
    >>> fits.predict(X, by="shop").tolist(), fits["web"].coef_.round(2)
    ([1, 1, 0, 0, 0, 0, 1, 1], array([[0.96]]))
    >>> fits.to_frame().round(2)
         key       term  coef  converged
    0  north  intercept  2.40       True
    1  north      price -0.96       True
    2    web  intercept -2.40       True
    3    web      price  0.96       True
    """

    keys: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    std_error: np.ndarray | None
    intercept_std_error: np.ndarray | None
    converged: np.ndarray
    optimality_bound: np.ndarray
    optimality_gap: np.ndarray
    n_iter: np.ndarray
    _form: Form = field(compare=False)
    # These have a row for each term and then the intercepts. Older pickles have neither.
    _parameters: np.ndarray | None = None  # of the models, in which nothing is NaN
    _statistics: np.ndarray | None = None  # of Firth's likelihood ratios
    _spreads: np.ndarray | None = None  # of the candidates, for a raw table's importances

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels of all the fits."""
        return self._form.model.classes_

    @property
    def terms(self) -> np.ndarray:
        """The names along the last axis of `coef`."""
        return self.at(0).terms_

    @property
    def p_value(self) -> np.ndarray | None:
        """For each of `coef`, the two-sided chance of so large a one, were the true one zero.

        Firth's is by the penalised likelihood ratio, and in a scan only the candidate has one.
        """
        return None if self.std_error is None else _p_values(self._z[0])

    @property
    def log10_p_value(self) -> np.ndarray | None:
        """The logarithm of `p_value`, which still ranks those that are too small for a float."""
        return None if self.std_error is None else log10_of_tails(self._z[0])

    @property
    def _z(self) -> tuple[Any, Any]:
        """The normal deviates of the coefficients and of the intercepts."""
        if self._statistics is not None:
            return coef_and_intercept(np.sqrt(self._statistics))
        return self.coef / self.std_error, self.intercept / self.intercept_std_error

    @property
    def _models(self) -> tuple[np.ndarray, np.ndarray]:
        if self._parameters is None:
            return self.coef, self.intercept
        return coef_and_intercept(self._parameters)

    @cached_property
    def _places(self) -> dict[Any, int]:
        return places_of(self.keys)

    def _find(self, keys: Any) -> np.ndarray:
        """Return the position of each of some keys of one type, negative if it has none."""
        places = np.array([self._places.get(comparable(key), -1) for key in keys], int)
        unknown = np.flatnonzero(places < 0)
        if lost := [own for own in unknown if isinstance(keys[own], float | np.floating)]:
            floats = np.array([keys[own] for own in lost])
            places[lost] = line_of(self.keys, narrow_float(floats.dtype)).find(floats.astype(float))
        return places

    @cached_property
    def _has_numbered_keys(self) -> bool:
        is_named = self._form.is_grouped or self._form.candidates is not None
        return is_named and are_whole(self.keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[LogisticRegression]:
        return map(self.at, range(len(self)))

    def __reversed__(self) -> Iterator[LogisticRegression]:
        return map(self.at, reversed(range(len(self))))

    def __getitem__(self, key: Any) -> LogisticRegression:
        if is_integer(key) and not self._has_numbered_keys:
            return self.at(key)
        if not isinstance(key, Hashable) or (place := self._find([key])[0]) < 0:
            raise KeyError(f"{key!r} is not one of the keys. To go by position, use fits.at().")
        return self.at(place)

    def at(self, position: int) -> LogisticRegression:
        """Return a fit by its position, whatever the keys are.

        Parameters
        ----------
        position : int
            Along the first axis of `coef`. A negative one counts from the end.

        Returns
        -------
        model : LogisticRegression
            A fitted copy.

        Examples
        --------
        >>> from fastperc import LogisticRegression, fit_many
        >>> X, y, shop = [[0], [1], [0], [1]], [0, 1, 1, 0], [7, 7, 9, 9]
        >>> fits = fit_many(LogisticRegression(), X, y, by=shop)
        >>> fits.at(-1).coef_.round(2), fits[9].coef_.round(2)
        (array([[-0.44]]), array([[-0.44]]))
        """
        index, model = operator.index(position), deepcopy(self._form.model)
        own = Model(*(each[index].copy() for each in self._models))
        distances = float(self.optimality_gap[index]), float(self.optimality_bound[index])
        model.__dict__.update(model_attributes(own, [self.n_iter[index]], *distances))
        if self._spreads is not None:
            vars(model)["_encoding"][-1]["spread"] = float(self._spreads[index])
        return model

    def __repr__(self) -> str:
        counts = f"{len(self):,} fits of {self.coef.shape[2]:,} terms"
        return f"<Fits: {counts}, {np.count_nonzero(self.converged):,} converged>"

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each fit, class and term. This needs pandas.

        Returns
        -------
        frame : DataFrame
            It has ``key``, ``class`` if there are several, ``term``, ``coef``, ``std_error`` and
            ``p_value`` if there is no penalty, and ``converged``.
        """
        import pandas as pd

        def joined(intercept: Any, coef: np.ndarray) -> np.ndarray:
            whole = np.concatenate([intercept[..., None], coef], axis=-1)
            return whole[..., not self._form.model.fit_intercept :]

        coef = joined(self.intercept, self.coef)
        columns = {
            "key": self.keys[:, None, None],
            "class": self.classes[:, None] if coef.shape[1] > 1 else None,
            "term": joined(np.array("intercept", object), self.terms),
            "coef": coef,
        }
        if self.std_error is not None:
            errors = joined(self.intercept_std_error, self.std_error)
            columns |= {"std_error": errors, "p_value": _p_values(joined(*self._z[::-1]))}
        columns["converged"] = self.converged[:, None, None]
        return pd.DataFrame(
            {
                name: np.broadcast_to(x, coef.shape).ravel()
                for name, x in columns.items()
                if x is not None
            }
        )

    def decision_function(
        self, X: Any, *, by: Any = None, scan: Any = None, offset: Any = None
    ) -> np.ndarray:
        """Return every fit's scores or, given `by`, each row's under its own group's fit.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape ([n_fits,] n_samples, n_features)
            The rows, or a table for each fit.
        by : array-like of shape (n_samples,), or a column's name, default=None
            Each row's group, which must be among the `keys`.
        scan : {array-like, sparse matrix} of shape (n_samples, n_fits), default=None
            The candidates on these rows, if the fits are a scan's.
        offset : array-like of shape ([n_fits,] n_samples), default=None
            Log-odds to add to the scores of two classes. Fits that had some need them.

        Returns
        -------
        scores : ndarray of shape ([n_fits,] n_samples[, n_classes])
            With `by` there is no axis of fits, and with two classes none of classes.
        """
        scores = self._scores(X, by, scan, offset)
        return scores[..., 0] if scores.shape[-1] == 1 else scores

    def predict_proba(
        self, X: Any, *, by: Any = None, scan: Any = None, offset: Any = None
    ) -> np.ndarray:
        """Return each class's probability.

        Parameters
        ----------
        X, by, scan, offset
            As in `decision_function`.

        Returns
        -------
        probabilities : ndarray of shape ([n_fits,] n_samples, n_classes)
            With `by` there is no axis of fits.
        """
        link = self._form.model._probability_links()[0]
        return self._linked(self._scores(X, by, scan, offset), link)

    def predict(
        self, X: Any, *, by: Any = None, scan: Any = None, offset: Any = None
    ) -> np.ndarray:
        """Return the likeliest classes.

        Parameters
        ----------
        X, by, scan, offset
            As in `decision_function`.

        Returns
        -------
        labels : ndarray of shape ([n_fits,] n_samples)
            With `by` there is no axis of fits.
        """
        return self.classes.take(self._linked(self._scores(X, by, scan, offset), WINNER))

    def _linked(self, scores: np.ndarray, link: int) -> np.ndarray:
        out = link_scores(
            scores.reshape(-1, scores.shape[-1]), link, Workers(self._form.model.n_jobs)
        )
        return out.reshape(scores.shape[:-1] + out.shape[1:])

    def _matrices(self, X: Any, scan: Any) -> list[Matrix]:
        model, columns, _, name, _ = self._form
        if not columns["n_features_in_"] and scan is not None:
            if not has_no_columns(X):
                raise ValueError("X has columns, but these fits have only their candidates.")
            return [NoColumns.of_length(reading.count_rows(X) or reading.count_rows(scan))]
        if "_encoding" in columns:  # the model's own is brought up to date when a pickle opens
            columns = columns | {"_encoding": vars(model)["_encoding"][: len(columns["_encoding"])]}
        reader, matrices = model._holding(model.get_params() | columns), []
        for table in reading.as_stack(in_memory(X)[0]):
            if name is not None and name in reading.column_labels(table):
                table = reading.split_off(table, name)[0]
            matrices.append(reader._check_features(table, narrow=True))
        if len(matrices) not in (1, len(self)) or len({each.n_rows for each in matrices}) > 1:
            raise ValueError(f"X must be one table, or {len(self)} of one length.")
        return matrices

    def _owners(self, by: Any, n_rows: int) -> np.ndarray:
        """Return each row's fit."""
        if not self._form.is_grouped:
            raise ValueError("These fits are not of groups, so by cannot choose among them.")
        keys, codes = reading.read_keys(by, n_rows)
        if len(unknown := keys[(places := self._find(keys)) < 0]):
            first = str(unknown[0]) if is_dated(keys) else unknown[:1].tolist()[0]
            raise ValueError(f"by holds keys that have no fit, such as {first!r}.")
        return places[codes]

    def _candidates(self, scan: Any, n_rows: int) -> np.ndarray:
        """Return their values, of shape (n_fits or 1, n_rows)."""
        names, values, _ = reading.read_scan(in_memory(scan)[0], n_rows)
        reading.count_fits({"scan": values.n_fits, "fits": len(self)})
        fitted = self._form.candidates
        if names is not None and fitted is not None and names != fitted:
            raise ValueError(
                "The columns of scan must have the names that they had in the fits, in the same "
                f"order, which starts {fitted[:3]}."
            )
        return reading.checked_numbers("scan", values.read())

    def _scores(self, X: Any, by: Any, scan: Any, offset: Any) -> np.ndarray:
        """Return them with a last axis of outputs."""
        model, (n_fits, n_outputs, _) = self._form.model, self.coef.shape
        X, by, offset = in_memory(X, by, offset)
        require_aligned(X, by=by, scan=scan, offset=offset)
        matrices, workers = self._matrices(X, scan), Workers(model.n_jobs)
        n_rows, width = matrices[0].n_rows, matrices[0].n_features
        if (width < self.coef.shape[2]) != (scan is not None):
            raise ValueError("Pass scan if these fits are a scan's, and only then.")
        coef, intercept = self._models
        slopes = coef[:, None, :, -1]  # of any candidates
        coef, intercept = coef.reshape(n_fits * n_outputs, -1), intercept.ravel()
        if encoding := vars(model).get("_encoding"):
            coef, intercept = about_typical(encoding, coef, intercept)
        if by is not None:
            if len(matrices) > 1 or scan is not None:
                raise ValueError("With by, X must be one table, and there can be no scan.")
            owners = self._owners(reading.named_keys(X, by) if reading.is_name(by) else by, n_rows)
            scores = _own_scores(matrices[0], coef.reshape(self.coef.shape), owners, workers)
            scores += intercept.reshape(n_fits, -1)[owners]
        elif not width:
            scores = np.tile(intercept.reshape(n_fits, 1, -1), (1, n_rows, 1))
        else:
            models = (np.split(each, len(matrices)) for each in (coef[:, :width], intercept))
            parts = zip(matrices, *models, strict=True)
            scores = np.column_stack([apply_model(X, w, b, SCORES, workers) for X, w, b in parts])
            scores = np.ascontiguousarray(scores.reshape(n_rows, n_fits, -1).swapaxes(0, 1))
        if scan is not None:
            scores += self._candidates(scan, n_rows)[..., None] * slopes
        if not model._is_plain(offset):
            if n_outputs > 1:
                raise ValueError(f"offset is for two classes only, but the fits have {n_outputs}.")
            offsets = reading.checked_numbers("offset", reading.as_lines(offset, "offset", n_rows))
            if len(offsets) not in (1, n_fits if by is None else 1):
                raise ValueError(f"offset has {len(offsets)} rows, which do not suit these scores.")
            scores += (offsets if by is None else offsets[0])[..., None]
        return scores


def _p_values(z: np.ndarray) -> np.ndarray:
    return 2 * ndtr(-abs(z))


def _own_scores(matrix: Matrix, coef: np.ndarray, owners: np.ndarray, workers: Workers) -> Any:
    """Multiply each row by its owner's coefficients, as if each fit had columns of its own."""
    matrix.largest_magnitude(workers)
    flat, parts = coef.swapaxes(1, 2).reshape(-1, coef.shape[1]), []
    for span in cut(matrix.n_rows, 1 + matrix.n_entries // reading.SLAB_ENTRIES):
        X = sparse.csr_array(matrix.array(rows := np.arange(*span)).astype(float))
        columns = X.indices + matrix.n_features * owners[rows].repeat(np.diff(X.indptr))
        parts.append(sparse.csr_array((X.data, columns, X.indptr), (len(rows), len(flat))) @ flat)
    return np.vstack(parts)
