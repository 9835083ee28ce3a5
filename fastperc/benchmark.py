"""Time fastperc against scikit-learn on your own job."""

import platform
import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import closing
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np
import sklearn
from sklearn.base import is_classifier

from ._data.frames import in_memory
from ._estimator import parameters as rules
from ._estimator.monitor import ProgressBar
from ._racing.chart import draw_trials
from ._racing.job import Race, Usage
from ._racing.sides import Side
from ._runtime.dispatch import INSTRUCTION_SET
from ._runtime.display import Cells, duration, html_table, printable, text_table
from ._runtime.parallel import count_threads
from ._version import __version__
from .logistic import LogisticRegression

__all__ = ["Comparison", "Timing", "compare"]


class Timing(NamedTuple):
    """How long one solver takes.

    Attributes
    ----------
    name : str
        The solver.
    seconds : float or None
        The median time of the whole `fit` call, or None if it did not finish. Where the job has an
        optimum, this is the time to come within a relative 1e-6 of it.
    note : str
        The `tol` that it needed, or why it has no time.

    Examples
    --------
    >>> Timing("fastperc", 0.02, "tol=0.001").seconds
    0.02
    """

    name: str
    seconds: float | None
    note: str


class _Result(NamedTuple):
    timing: Timing
    times: Sequence[float] = ()
    trials: Sequence[tuple[float, float]] = ()  # of seconds and distances
    usage: Usage | None = None

    @classmethod
    def of(cls, side: Side, usage: Usage | None = None) -> Self:
        if side.times:
            note = f"tol={side.tol:.2g}" if side.tol else ""
        else:
            note = side.failure or f"not there after {duration(side.timed_out or 0)}"
        timing = Timing(side.name, median(side.times) if side.times else None, note)
        return cls(timing, side.times, side.trials, usage)

    def figures(self, ours: "_Result") -> dict[str, float]:
        seconds = self.timing.seconds or np.nan
        return {
            "seconds": seconds,
            "fastest": min(self.times, default=seconds),
            "slowest": max(self.times, default=seconds),
            "ratio": seconds / (ours.timing.seconds or np.nan),
        }

    def cells(self, ours: "_Result") -> list[str]:
        seconds, fastest, slowest, ratio = self.figures(ours).values()
        if not self.timing.seconds:
            return [self.timing.name, "-", "-", "-"]
        spread = f"±{(slowest - fastest) / 2 / seconds:.0%}" if len(self.times) > 1 else "-"
        return [self.timing.name, duration(seconds), spread, f"{ratio:.1f}"]


class Comparison(tuple[Timing, ...]):
    """The result of `compare`: one `Timing` for each solver, with fastperc's first.

    It prints as tables, and renders in a notebook.

    Attributes
    ----------
    machine : str
        What the times were measured on.

    Examples
    --------
    >>> Comparison([Timing("fastperc", 0.5, "tol=0.001"), Timing("lbfgs", 4.0, "tol=1e-05")])
    To within 1e-6 of the optimum     fit  spread  ratio  note
    fastperc                       500 ms       -    1.0  tol=0.001
    lbfgs                             4 s       -    8.0  tol=1e-05
    """

    machine = ""
    _metric = "score"
    _as_set: Sequence[_Result] = ()
    _to_optimum: Sequence[_Result] = ()

    def __init__(self, timings: Iterable[Timing] = ()) -> None:
        self._to_optimum = list(map(_Result, self))

    def _tables(self) -> list[tuple[Cells, list[int], list[str]]]:
        """Return each one's cells, its columns of text, and its remarks."""
        tables, timed = [], ["fit", "spread", "ratio"]
        if self._as_set:
            header = ["With your settings", *timed, "distance", "predict", "memory", self._metric]
            cells, remarks = [header], []
            for each in self._as_set:
                gap = each.trials[0][1] if each.trials else np.nan
                more = ["-"] * 3
                if usage := each.usage:
                    memory = f"{usage.peak_bytes / 1e6:,.1f} MB"
                    more = [duration(usage.predict_seconds), memory, f"{usage.score:.4f}"]
                distance = f"{max(gap, 0):.0e}" if gap == gap else "-"
                cells.append([*each.cells(self._as_set[0]), distance, *more])
                if each.timing.note:
                    remarks.append(f"{each.timing.name}: {printable(each.timing.note)}")
            if not self._to_optimum:  # then there is no distance
                cells = [row[:4] + row[5:] for row in cells]
            tables.append((cells, [0], remarks))
        if results := self._to_optimum:
            rows = [[*each.cells(results[0]), printable(each.timing.note)] for each in results]
            tables.append(([["To within 1e-6 of the optimum", *timed, "note"], *rows], [0, 4], []))
        if self.machine:
            tables[-1][2].append(self.machine)
        return tables

    def __repr__(self) -> str:
        return "\n\n".join(text_table(*table) for table in self._tables())

    def _repr_html_(self) -> str:
        return "".join(html_table(*table) for table in self._tables())

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with one row for each solver. This needs pandas.

        Returns
        -------
        frame : DataFrame
            The first columns are of the `Timing`. Those that begin with "default" are of the fit
            with your settings, as are the last three. Only two solvers have those.

        Examples
        --------
        >>> result = Comparison([Timing("fastperc", 0.5, ""), Timing("lbfgs", 4.0, "")])
        >>> result.to_frame().ratio.tolist()
        [1.0, 8.0]
        """
        import pandas as pd

        results = self._to_optimum or self._as_set
        rows: Any = {
            x.timing.name: x.figures(results[0]) | {"note": x.timing.note} for x in results
        }
        for each in self._as_set:
            own = each.figures(self._as_set[0])
            own["distance"] = each.trials[0][1] if each.trials else np.nan
            rows[each.timing.name] |= {f"default_{name}": value for name, value in own.items()}
            rows[each.timing.name] |= each.usage._asdict() if each.usage else {}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("solver")

    def plot(self, ax: Any = None) -> Any:
        """Draw each solver's distance from the optimum against time. This needs matplotlib.

        Each point is a whole fit at one `tol`, and a star is the fit with your settings. The
        dotted line is at 1e-6, and a distance under 1e-9 is drawn at 1e-9. A job that has no
        optimum gets a bar for each time instead.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        ax : matplotlib Axes
            What was drawn on.

        Examples
        --------
        >>> Comparison([Timing("fastperc", 0.5, ""), Timing("lbfgs", 4.0, "")]).plot().get_xlabel()
        'seconds'
        """
        from .plot import _axes

        ax, colours = _axes(ax), dict[str, str]()
        if not any(each.trials for each in self._to_optimum):
            names, times = zip(*(each[:2] for each in self if each.seconds), strict=True)
            ax.bar_label(ax.barh(names, times), list(map(duration, times)), padding=3)
            ax.set(xlabel="seconds", xlim=(0, 1.2 * max(times)), ylim=(len(names) - 0.5, -0.5))
            return ax
        stars = {each.timing.name: each.trials for each in self._as_set}
        for line in draw_trials(ax, stars, colours).values():
            line.set(marker="*", markersize=14)
        lines = draw_trials(ax, {x.timing.name: x.trials for x in self._to_optimum}, colours)
        star = ax.plot([], [], "k*", markersize=10)
        ax.legend([*lines.values(), *star], [*lines, "with your settings"])
        ax.set_ylabel("relative distance from the optimum")
        return ax


def compare(
    X: Any,
    y: Any,
    *,
    estimator: Any = None,
    C: float = 1.0,
    l1_ratio: float = 0.0,
    time_cap: float = 30.0,
    n_rounds: int = 3,
    verbose: bool = True,
) -> Comparison:
    """Time an estimator against what you would write with scikit-learn alone.

    Both are first fitted with your settings. One more fit, on four fifths of the rows, gives the
    peak memory that Python and NumPy allocate, the time to predict all the rows, and a score on
    the other fifth.

    One fit of `LogisticRegression`, alone or at the end of a pipeline, is also timed at equal
    accuracy: each solver gets the loosest `tol` that brings the objective within a relative 1e-6
    of its optimum. The sides take turns, so run this on an otherwise idle machine.

    Parameters
    ----------
    X : array-like of shape (n_samples, ...)
        The rows, as the estimator takes them. scikit-learn gets a copy, in a process of its own.
    y : array-like of shape (n_samples,)
        Their labels or targets.
    estimator : estimator, default=None
        Any of fastperc's, or a pipeline or a search that holds one. It is not changed. For a raw
        table, scikit-learn's time includes its encoder, imputer and scaler. None is a
        `LogisticRegression` that fills in missing numbers.
    C, l1_ratio : float, default=1.0 and 0.0
        The penalty of that default estimator.
    time_cap : float, default=30.0
        The seconds after which one of scikit-learn's fits is abandoned. A solver that is three
        times as slow as another is abandoned sooner.
    n_rounds : int, default=3
        The number of timed turns.
    verbose : bool, default=True
        Whether to show progress, on standard error.

    Returns
    -------
    comparison : Comparison
        The times. It prints as tables, and has `to_frame` and `plot`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastperc.benchmark import compare
    >>> result = compare(*load_iris(return_X_y=True), n_rounds=1)
    >>> [timing.name.split()[-1] for timing in result if timing.seconds]
    ['fastperc', 'lbfgs', 'newton-cg', 'newton-cholesky']
    """
    rules.check_value("compare", "time_cap", time_cap, rules.POSITIVE)
    rules.check_value("compare", "n_rounds", n_rounds, rules.integer_from(1))
    X, y = in_memory(X, y)
    if estimator is not None and (C, l1_ratio) != (1, 0):
        raise ValueError("C and l1_ratio are for the default estimator. Set them on your own.")
    bar = ProgressBar("compare", sys.stderr)
    with closing(bar), warnings.catch_warnings(action="ignore"):
        if estimator is None:
            estimator = _default_estimator(X, y, C, l1_ratio)
        race = Race(estimator, X, y, time_cap)
        for share, text in race.run(n_rounds):
            if verbose:
                bar.update(share, text)
    as_set = [_Result.of(side, race.usages.get(side.name)) for side in race.as_set]
    to_optimum = list(map(_Result.of, race.to_optimum))
    comparison = Comparison(each.timing for each in to_optimum or as_set)
    comparison._as_set, comparison._to_optimum = as_set, to_optimum
    comparison._metric = f"held-out {'accuracy' if is_classifier(estimator) else 'R²'}"
    threads = "1 thread" if (count := count_threads(None)) == 1 else f"{count} threads"
    comparison.machine = (
        f"On {threads} of {platform.machine()} ({INSTRUCTION_SET}), under "
        f"{platform.system()}, with Python {platform.python_version()}, fastperc {__version__} "
        f"and scikit-learn {sklearn.__version__}."
    )
    return comparison


def _default_estimator(X: Any, y: Any, C: float, l1_ratio: float) -> LogisticRegression:
    """Fill in missing numbers only if there are some, or the peer would pay for an imputer."""
    model = LogisticRegression(C=C, l1_ratio=l1_ratio)
    try:
        return model.fit(X, y)
    except ValueError as error:
        if "X contains NaN" not in str(error):
            raise
        return model.set_params(missing="indicate")
