"""Draw boundaries, training, errors and curves. This needs ``pip install fastperc[plot]``.

Each function draws on `ax`, or on a new figure if that is None, and needs no screen.
"""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from ._data.conversion import as_matrix
from ._data.frames import in_memory
from ._data.targets import as_column, encode_labels
from ._estimator.linear import LinearModel
from ._estimator.pipelines import named_terms, term_spreads, unwrapped
from ._estimator.streams import current_encoding
from ._fit.legacy import grids_of
from .line import Line
from .logistic_cv import LogisticRegressionCV
from .path import RegularisationPath
from .summary import Summary

try:
    from matplotlib import pyplot
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes
    from matplotlib.colors import to_rgb
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("fastperc.plot needs matplotlib: pip install 'fastperc[plot]'") from error

__all__ = [
    "animate_training",
    "boundary",
    "coefficients",
    "curves",
    "errors",
    "path",
    "scores",
    "training",
]

_GRID = 300  # cells along each side of the shading
_FEW_POINTS = 250
_MOST_LINES = 40
_LABEL_INCHES = 0.2  # the height of a line of text, with room
_MOST_NAMES = 10
_MOST_PATHS = 200


def _axes(ax: Axes | None, **options: Any) -> Axes:
    return pyplot.subplots(layout="constrained", **options)[1] if ax is None else ax


def _marker_area(n_points: int) -> float:
    """Shrink the points as they grow many, so that they cover about the same share of the axes."""
    return float(np.clip(36 * _FEW_POINTS / n_points, 3, 36))


def _points(X: Any, *widths: int) -> np.ndarray:
    matrix = as_matrix(X)
    if matrix.n_features not in widths:
        wanted = " or ".join(map(str, widths))
        raise ValueError(f"This plot needs {wanted} feature(s), but X has {matrix.n_features}.")
    if not matrix.is_finite():
        raise ValueError("X contains NaN or infinity, which cannot be drawn. Leave those rows out.")
    return matrix.array().toarray() if matrix.is_sparse else matrix.array()


def _legend(ax: Axes, handles: Sequence, names: Iterable, **options: Any) -> None:
    # Set afterwards, a name is neither read as maths nor hidden for a leading underscore.
    legend = ax.legend(handles, ["name"] * len(handles), **options)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=str(name), parse_math=False)


def _scatter(ax: Axes, X: Any, y: Any, classes: Any = None) -> tuple[np.ndarray, ...]:
    """Draw the points by class, and fix the view on them. Return them, their places and labels."""
    points = _points(X, 2) if classes is None else _points(X, 1, 2)
    present, labels = encode_labels(as_column(y, len(points)))
    names = (present if classes is None else classes).tolist()
    if unknown := [name for name in present.tolist() if name not in names]:
        raise ValueError(f"y has labels {unknown} that the model does not know.")
    labels = np.array([names.index(name) for name in present.tolist()])[labels]
    places = points
    if points.shape[1] == 1:  # at the height that the class's curve should have
        places = np.column_stack([points, labels if len(names) == 2 else np.ones(len(labels))])
    style: dict[str, Any] = {"s": _marker_area(len(points)), "edgecolor": "white"}
    if len(points) > _FEW_POINTS:  # or the last class would hide the others
        style |= {"edgecolor": "none", "alpha": 0.6}
    handles = [
        ax.scatter(*places[labels == index].T, color=f"C{index}", zorder=3, **style)
        for index in range(len(names))
    ]
    _legend(ax, handles, names, markerscale=(36 / style["s"]) ** 0.5)
    for name, axis in zip(getattr(X, "columns", ()), (ax.xaxis, ax.yaxis), strict=False):
        axis.set_label_text(str(name), parse_math=False)
    ax.margins(0.12)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    return points, places, labels


def _nearest_point(ax: Axes, line: Line) -> np.ndarray:
    """Return the point of the line that looks nearest to the middle of the view."""
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    middle, normal = limits.mean(axis=1), np.array([line.a, line.b])
    toward = normal * np.ptp(limits, axis=1) ** 2
    return middle - toward * line.score(*middle) / (toward @ normal)


def _draw_line(ax: Axes, line: Line, normal: bool = False, **style: Any) -> list:
    foot = _nearest_point(ax, line)
    artists: list = [ax.axline(tuple(foot), slope=line.slope, **style)]
    if normal:
        # Its length is fixed, and it is drawn at a right angle whatever the axes' units.
        corners = ax.transData.transform([(0, 0), (1, 1)])
        arrow = np.array([line.a, line.b]) / (corners[1] - corners[0])
        arrow /= np.hypot(*arrow)
        artists.append(ax.quiver(*foot, *arrow, scale=9, width=0.005, zorder=4, **style))
    return artists


def _probabilities(model: Any, points: Any, X: Any) -> np.ndarray:
    """Return each class's probability, or 1 for the predicted class."""
    if isinstance(model, Line):
        return np.eye(2)[(model.score(*points.T) > 0).astype(int)]
    if hasattr(model, "feature_names_in_") and hasattr(X, "columns"):  # a pipeline may need them
        points = type(X)(dict(zip(X.columns, points.T, strict=True)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        if hasattr(model, "predict_proba"):
            return model.predict_proba(points)
        return (model.predict(points)[:, None] == model.classes_).astype(float)


def _draw_curves(ax: Axes, model: Any, X: Any) -> None:
    xs = np.linspace(*ax.get_xlim(), _GRID)
    p = _probabilities(model, xs[:, None], X)
    for index in range(p.shape[1] == 2, p.shape[1]):
        ax.plot(xs, p[:, index], color=f"C{index}")
    for cell in np.flatnonzero(np.diff(p.argmax(axis=1))):
        ax.axvline(xs[cell : cell + 2].mean(), color="k", linewidth=1)
    ax.set(ylim=(-0.12, 1.12), ylabel="probability" if hasattr(model, "predict_proba") else "class")


def _draw_sides(ax: Axes, model: Any, X: Any) -> None:
    xs, ys = np.meshgrid(np.linspace(*ax.get_xlim(), _GRID), np.linspace(*ax.get_ylim(), _GRID))
    p = _probabilities(model, np.column_stack([xs.ravel(), ys.ravel()]), X)
    n_classes, winners = p.shape[1], p.argmax(axis=1)
    colours = np.array([to_rgb(f"C{index}") for index in range(n_classes)])[winners]
    confidence = (p.max(axis=1) * n_classes - 1) / (n_classes - 1)
    image = np.column_stack([colours, 0.35 * confidence.clip(0, 1)]).reshape(_GRID, _GRID, 4)
    ax.imshow(image, extent=(*ax.get_xlim(), *ax.get_ylim()), origin="lower", aspect="auto")
    if n_classes > 2 or not (isinstance(model, Line) or hasattr(model, "coef_")):
        for index in np.unique(winners)[1:]:
            lead = p[:, index] - np.delete(p, index, axis=1).max(axis=1)
            ax.contour(xs, ys, lead.reshape(xs.shape), [0], colors="k", linewidths=1)
    elif np.ptp(winners):
        _draw_line(ax, model if isinstance(model, Line) else Line.from_estimator(model), color="k")


def boundary(model: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the points, the boundary and the sides, and ring the mistakes.

    A model with probabilities shades each side by its confidence. On one feature, it draws the
    probabilities as curves: for two classes, the sigmoid over the data.

    Parameters
    ----------
    model : fitted classifier, Pipeline or Line
        A `Line` predicts the second class where its score is positive.
    X : array-like of shape (n_samples, 2) or (n_samples, 1)
        The points.
    y : array-like of shape (n_samples,)
        Their labels.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        What was drawn on.

    Examples
    --------
    >>> from fastperc import LogisticRegression, plot
    >>> X, y = [[0, 0], [1, 0], [1, 2], [2, 2]], ["no", "no", "yes", "yes"]
    >>> plot.boundary(LogisticRegression().fit(X, y), X, y).get_title()
    '0 of 4 wrong'
    """
    X, y = in_memory(X, y)
    if not isinstance(model, Line):
        check_is_fitted(model)
        names = getattr(model, "feature_names_in_", None)
        if names is not None and list(getattr(X, "columns", names)) != list(names):
            raise ValueError(f"X must have the columns {list(names)}, in that order.")
        if texts := [
            each["name"] for each in current_encoding(vars(model)) or () if each["levels"]
        ]:
            raise ValueError(f"This plot needs one or two numbers, but {texts} are categorical.")
    ax = _axes(ax)
    points, places, labels = _scatter(ax, X, y, getattr(model, "classes_", None))
    (_draw_curves if points.shape[1] == 1 else _draw_sides)(ax, model, X)
    wrong = _probabilities(model, points, X).argmax(axis=1) != labels
    across, up = places[wrong].T
    rings: dict[str, Any] = {"s": 140, "edgecolor": "red"}
    if len(wrong) > _FEW_POINTS:
        rings = {"s": _marker_area(len(wrong)), "edgecolor": "0.15", "linewidth": 0.3}
    ax.scatter(across, up, facecolor="none", zorder=4, gid="mistakes", **rings)
    ax.set_title(f"{wrong.sum()} of {len(wrong)} wrong")
    return ax


def _lines_of(history: Any, X: Any, y: Any) -> dict[str, Line]:
    """Return the lines to draw, by their captions."""
    if not hasattr(history, "fit"):
        lines = {f"step {index}": line for index, line in enumerate(history)}
    elif not (is_classifier(history) and "callback" in history.get_params(deep=False)):
        raise ValueError(
            f"{type(history).__name__} has no boundary that moves by epochs. Pass a Perceptron, a "
            "SigmoidNeuron or a sequence of Line, or draw a fitted model with plot.boundary."
        )
    else:
        lines = {}

        def record(model: Any) -> None:
            if len(model.classes_) > 2:
                raise ValueError("A moving boundary needs exactly two classes.")
            with suppress(ValueError):  # weights that are all zero draw no line
                lines[f"epoch {model.n_iter_}"] = Line.from_estimator(model)

        clone(history).set_params(callback=record).fit(X, y)
    if not lines:
        raise ValueError("There is no line to draw.")
    return lines


def training(history: Any, X: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the boundary and its normal vector as they move, from pale to dark.

    Parameters
    ----------
    history : Perceptron, SigmoidNeuron or sequence of Line
        A copy of an estimator is fitted, and gives one line per epoch. At most 40 are drawn.
    X : array-like of shape (n_samples, 2)
        The points.
    y : array-like of shape (n_samples,)
        Their labels, of two classes. The normal points toward the second.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        What was drawn on.

    Examples
    --------
    >>> from fastperc import Perceptron, plot
    >>> X, y = [[0, 0], [1, 0], [1, 2], [2, 2]], [0, 0, 1, 1]
    >>> plot.training(Perceptron(max_iter=3, tol=None), X, y).get_title()
    'epoch 1 to epoch 3'
    """
    ax, (X, y) = _axes(ax), in_memory(X, y)
    _scatter(ax, X, y)
    captions, lines = zip(*_lines_of(history, X, y).items(), strict=True)
    chosen = np.unique(np.linspace(0, len(lines) - 1, _MOST_LINES).round().astype(int))
    for rank, index in enumerate(chosen[:-1]):
        _draw_line(ax, lines[index], True, color="k", alpha=0.12 + 0.35 * rank / len(chosen))
    _draw_line(ax, lines[-1], True, color="k")
    ax.set_title(f"{captions[0]} to {captions[-1]}")
    return ax


def animate_training(
    history: Any, X: Any, y: Any, *, ax: Axes | None = None, interval: float = 300
) -> FuncAnimation:
    """Animate the boundary and its normal vector, one frame per line.

    Parameters
    ----------
    history : Perceptron, SigmoidNeuron or sequence of Line
        A copy of an estimator is fitted, and gives one line per epoch.
    X : array-like of shape (n_samples, 2)
        The points.
    y : array-like of shape (n_samples,)
        Their labels, of two classes. The normal points toward the second.
    ax : matplotlib Axes, default=None
        Where to draw.
    interval : float, default=300
        The milliseconds between frames.

    Returns
    -------
    animation : matplotlib FuncAnimation
        Save it with ``save("training.gif")``, or show ``to_jshtml()`` in a notebook.

    Examples
    --------
    >>> from fastperc import Perceptron, plot
    >>> X, y = [[0, 0], [1, 0], [1, 2], [2, 2]], [0, 0, 1, 1]
    >>> page = plot.animate_training(Perceptron(max_iter=2, tol=None), X, y).to_jshtml()
    """
    axes, (X, y) = _axes(ax), in_memory(X, y)
    _scatter(axes, X, y)
    frames = list(_lines_of(history, X, y).items())
    drawn: list = []

    def draw(frame: tuple[str, Line]) -> list:
        for artist in drawn:
            artist.remove()
        drawn[:] = _draw_line(axes, frame[1], True, color="k")
        axes.set_title(frame[0])
        return drawn

    return FuncAnimation(axes.figure, draw, frames, interval=interval)  # type: ignore[arg-type]


def errors(model: Any, x: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a line, and an arrow for each point's error: up from the line if it is positive.

    Parameters
    ----------
    model : fitted regressor on one feature, or Line
        The line.
    x : array-like of shape (n_samples,) or (n_samples, 1)
        The inputs.
    y : array-like of shape (n_samples,)
        The targets.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        What was drawn on.

    Examples
    --------
    >>> from fastperc import Line, plot
    >>> plot.errors(Line.from_slope(1, 0), [0, 1, 2], [1, 0, 4]).get_title()
    'errors sum to 2; their squares to 6'
    """
    line = model if isinstance(model, Line) else Line.from_estimator(model)
    x, y = in_memory(x, y)
    x = _points(np.reshape(np.asarray(x), (len(x), -1)), 1)[:, 0]
    y = _points(as_column(y, len(x))[:, None], 1)[:, 0]
    gaps = line.error(x, y)
    ax = _axes(ax)
    colours = np.where(gaps > 0, "C2", "C3")
    arrows: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.004}
    ax.quiver(x, y - gaps, 0 * gaps, gaps, color=colours, **arrows)
    ax.scatter(x, y, zorder=3)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, line.slope * ends + line.intercept, color="k")
    ax.set_title(f"errors sum to {gaps.sum():.3g}; their squares to {gaps @ gaps:.3g}")
    return ax


def curves(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the loss per epoch and, on a second axis, the score on the hold-out if there was one.

    Parameters
    ----------
    model : fitted Perceptron, SigmoidNeuron or LinearNeuron
        The estimator whose last fit to show.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        The axes of the loss.

    Examples
    --------
    >>> from fastperc import SigmoidNeuron, plot
    >>> model = SigmoidNeuron(max_iter=5, tol=None).fit([[0], [1]], [0, 1])
    >>> len(plot.curves(model).lines[0].get_ydata())
    5
    """
    model = unwrapped(model)[0]
    if not hasattr(model, "loss_curve_"):
        raise ValueError(f"{type(model).__name__} has no epochs, so it has no loss_curve_.")
    ax = _axes(ax)
    epochs = np.arange(len(model.loss_curve_)) + 1
    ax.plot(epochs, model.loss_curve_, ".-", color="C0")
    ax.set_xlabel("epoch")
    ax.set_ylabel("training loss", color="C0")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if getattr(model, "validation_curve_", None):
        twin = ax.twinx()
        twin.plot(epochs, model.validation_curve_, ".-", color="C1")
        twin.set_ylabel(
            f"validation {'accuracy' if hasattr(model, 'classes_') else 'R²'}", color="C1"
        )
    return ax


def _mean_path(model: LogisticRegressionCV, names: list[str]) -> RegularisationPath:
    """Return the folds' mean coefficients, at the l1_ratio that is nearest to the chosen one."""
    ratio = abs(np.nan_to_num(model.l1_ratios_.astype(float)) - model._penalty()[1]).argmin()
    coefs, width = grids_of(model)[1][:, ratio].mean(axis=0), len(model.terms_)
    intercepts = coefs[..., width:].sum(axis=-1)
    return RegularisationPath(model.Cs_, coefs[..., :width], intercepts, model.classes_, names)


def path(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each coefficient against C. The ten largest are named, and at most 200 are drawn.

    For a model of a raw table, each is multiplied by its term's standard deviation.

    Parameters
    ----------
    result : RegularisationPath or fitted LogisticRegressionCV
        What `fastperc.logistic_path` returned. A model gives the mean of its folds' paths at the
        chosen `l1_ratio`, and a dashed line at the chosen C. It may be at the end of a pipeline.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        What was drawn on.

    Examples
    --------
    >>> from fastperc import logistic_path, plot
    >>> len(plot.path(logistic_path([[0, 1], [1, 0]], [0, 1])).lines)
    2
    """
    chosen, spreads = None, np.ones(1)
    if not isinstance(result, RegularisationPath):
        model, earlier = unwrapped(result)
        if not isinstance(model, LogisticRegressionCV):
            raise ValueError(
                f"{type(model).__name__} is one model, so it has no path. Draw it with "
                "plot.coefficients, or pass a LogisticRegressionCV or what logistic_path returns."
            )
        result, chosen = _mean_path(model, named_terms(model, earlier)), model._penalty()[0]
        spreads = np.tile(term_spreads(model, None), len(model.coef_))
    ax, order = _axes(ax, figsize=(8, 4.4)), np.argsort(result.Cs)
    coefs = result.coefs[order].reshape(len(order), -1) * spreads
    largest = np.argsort(-abs(coefs).max(axis=0), kind="stable")[:_MOST_PATHS]
    named, others = largest[:_MOST_NAMES], largest[_MOST_NAMES:]
    ax.plot(result.Cs[order], coefs[:, others], color="0.8", linewidth=0.8)
    handles = ax.plot(result.Cs[order], coefs[:, named], ".-" if len(order) < 30 else "-")
    outputs, features = np.divmod(named, len(result.feature_names))
    names = [result.feature_names[feature] for feature in features]
    if result.coefs.shape[1] > 1:
        names = [
            f"{name} ({label})" for name, label in zip(names, result.classes[outputs], strict=True)
        ]
    _legend(ax, handles, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    if chosen is not None:
        ax.axvline(chosen, color="k", linestyle="--", linewidth=1)
    ax.set(xscale="log", xlabel="C")
    ax.set_ylabel("coefficient" + " times standard deviation" * bool((spreads != 1).any()))
    return ax


def scores(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the mean held-out score against C, in a band of one standard error across the folds.

    There is a curve for each `l1_ratio`, and a dashed line at the chosen C.

    Parameters
    ----------
    model : fitted LogisticRegressionCV
        The estimator whose choice to show. It may be at the end of a pipeline.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        What was drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from fastperc import LogisticRegressionCV, plot
    >>> model = LogisticRegressionCV(Cs=4, scoring="neg_log_loss").fit(*load_wine(return_X_y=True))
    >>> plot.scores(model).get_ylabel()
    'neg_log_loss'
    """
    model = unwrapped(model)[0]
    if not isinstance(model, LogisticRegressionCV):
        raise ValueError(
            f"{type(model).__name__} has no scores by C. Pass a LogisticRegressionCV. This plot "
            "does not draw a search's scores, which are in its cv_results_."
        )
    ax, order, grid = _axes(ax), np.argsort(model.Cs_), grids_of(model)[0]
    grid, Cs = grid[~np.isnan(grid).all(axis=(1, 2))][..., order], model.Cs_[order]
    means, margins = grid.mean(axis=0), grid.std(axis=0) / np.sqrt(max(1, len(grid) - 1))
    handles = ax.plot(Cs, means.T, ".-")
    for handle, mean, margin in zip(handles, means, margins, strict=True):
        ax.fill_between(Cs, mean - margin, mean + margin, color=handle.get_color(), alpha=0.2, lw=0)
    if len(handles) > 1:
        _legend(ax, handles, (f"l1_ratio={ratio:g}" for ratio in model.l1_ratios_))
    ax.axvline(model._penalty()[0], color="k", linestyle="--", linewidth=1)
    name = model._scored_by or model.scoring
    ax.set(xscale="log", xlabel="C", ylabel=name if isinstance(name, str) else "score")
    return ax


class _Rows(NamedTuple):
    """Terms to draw. Each array has a value for each, or a row of them for each class."""

    names: list[str]
    classes: Any
    coef: np.ndarray
    sizes: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    measure: str = "coefficient times standard deviation"  # what the sizes are


def _summary_rows(summary: Summary) -> _Rows:
    sizes = summary.z
    if not (has_errors := np.isfinite(sizes).any()):
        sizes = summary.coef * (1 if summary._spreads is None else summary._spreads)
    terms = slice(int(summary.names[0] == "intercept"), None)
    tables = summary.coef, sizes, summary.ci_lower, summary.ci_upper
    coef, sizes, lower, upper = (each[..., terms] for each in tables)
    rows = _Rows(summary.names[terms], summary.classes.tolist(), coef, sizes, lower, upper)
    return rows._replace(measure="coefficient over standard error") if has_errors else rows


def _model_rows(estimator: Any, X: Any) -> _Rows:
    model, earlier = unwrapped(estimator)
    if not isinstance(model, LinearModel):
        raise ValueError(f"{type(model).__name__} is not a fastperc model, or a summary of one.")
    X = earlier.transform(X) if earlier and X is not None else X
    coef = model._fitted_weights()[0]
    classes, unknown = np.asarray(getattr(model, "classes_", ())).tolist(), np.nan * coef
    encoding = current_encoding(vars(model))
    if X is None and coef.size > _MOST_LINES and encoding and encoding[0].get("means") is None:
        raise ValueError(
            "This model did not keep its terms' standard deviations, which are needed to choose "
            f"the {_MOST_LINES} most important. Pass some rows as X."
        )
    sizes = coef * term_spreads(model, X)
    rows = _Rows(named_terms(model, earlier), classes, coef, sizes, unknown, unknown)
    return rows._replace(measure="size") if X is None and not encoding else rows


def coefficients(summary: Any, X: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw each coefficient but the intercept, with its confidence interval if it has one.

    Of more than 40, the most important are drawn, in order. Those have the largest z or, if there
    are no errors, the largest coefficient times its term's standard deviation. Beside intervals, a
    term that has none is hollow, and is out of view if it is far beyond them all.

    Parameters
    ----------
    summary : fastperc.summary.Summary or fitted estimator
        What a model's `summary` returned; or a model, or a pipeline or a search that ends in one.
    X : array-like of shape (n_samples, ...), default=None
        Rows from which to take the standard deviations. Without them, a model of plain numbers
        takes its columns to be on one scale. A summary and a raw table's model know their own,
        except a neuron or a perceptron after `partial_fit`.
    ax : matplotlib Axes, default=None
        Where to draw.

    Returns
    -------
    ax : matplotlib Axes
        What was drawn on.

    Examples
    --------
    >>> from fastperc import LogisticRegression, plot
    >>> X, y = [[0], [0], [0], [1], [1], [1]], [0, 0, 1, 0, 1, 1]
    >>> summary = LogisticRegression(alpha=0).fit(X, y).summary(X, y, feature_names=["dose"])
    >>> plot.coefficients(summary).get_yticklabels()[0].get_text()
    'dose'
    """
    rows = _summary_rows(summary) if isinstance(summary, Summary) else _model_rows(summary, X)
    places, n_terms = np.arange(rows.coef.size), len(rows.names)
    if len(places) > _MOST_LINES:
        places = np.argsort(-np.nan_to_num(abs(rows.sizes.ravel())), kind="stable")[:_MOST_LINES]
    coef, lower, upper = (each.ravel()[places] for each in (rows.coef, rows.lower, rows.upper))
    ax = _axes(ax, figsize=(6.4, max(2.5, 1 + _LABEL_INCHES * len(places))))
    heights, has_interval = np.arange(len(places)), np.isfinite(lower)
    ax.axvline(0, color="0.6", linewidth=1)
    ax.hlines(heights[has_interval], lower[has_interval], upper[has_interval], color="C0")
    ax.plot(coef[has_interval], heights[has_interval], "o", color="C0")
    style: dict[str, Any] = {}
    if has_interval.any():
        ax.set_xlim(ax.get_xlim())
        style["mfc"] = "white"
    ax.plot(coef[~has_interval], heights[~has_interval], "o", color="C0", **style)
    names = [rows.names[place % n_terms] for place in places]
    if (n_outputs := rows.coef.size // n_terms) > 1:
        labels = rows.classes[-n_outputs:]
        names = [f"{x} ({labels[at // n_terms]})" for x, at in zip(names, places, strict=True)]
    ax.set_yticks(heights, names, parse_math=False)
    ax.grid(axis="y", color="0.92")
    ax.set(xlabel="coefficient", ylim=(len(places) - 0.5, -0.5), axisbelow=True)
    if len(places) < rows.coef.size:
        ax.set_title(f"The {len(places)} most important of {rows.coef.size:,}, in order", wrap=True)
        ax.set_xlabel(f"coefficient\nThe order is by {rows.measure}.")
    return ax
