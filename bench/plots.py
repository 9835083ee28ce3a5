"""The report's plots."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from fastperc._racing.chart import draw_trials

COLUMNS = 5


def draw(headlines: dict[str, dict], logistic: list[dict], folder: Path) -> None:
    """Save the README's chart, and the races to the optimum."""
    folder.mkdir(exist_ok=True)
    _speed_ups(headlines).savefig(folder / "speed-up.png", dpi=110)
    _convergence(logistic).savefig(folder / "convergence.png", dpi=80)


def draw_stream(case: dict, folder: Path) -> None:
    """Save each side's held-out loss against its time."""
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    ax = figure.subplots()
    for name, points in case["curves"].items():
        counts, seconds, losses = zip(*points, strict=True)
        (line,) = ax.semilogx(seconds, losses, "o-", label=name)
        for place in 0, -1:
            at, label = (seconds[place], losses[place]), f"{counts[place]:,} rows"
            ax.annotate(label, at, (6, 6), textcoords="offset points", color=line.get_color())
    ax.set(title="One pass over a file of raw columns", xlabel="seconds, reading included")
    ax.set(ylabel="held-out log loss")
    ax.margins(x=0.15, y=0.1)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(folder / "stream.png", dpi=110)


def _speed_ups(headlines: dict[str, dict]) -> Figure:
    cases = headlines.values()
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(list(headlines), [case["ratio"] for case in cases])
    labels = [f"{'over ' * case['is_bound']}{case['ratio']:.1f}×" for case in cases]
    ax.bar_label(bars, labels, padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(title="fastperc against the fastest peer", xlabel="times faster")
    ax.margins(x=0.15)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    return figure


def _convergence(cases: list[dict]) -> Figure:
    n_rows = math.ceil(len(cases) / COLUMNS)
    figure = Figure(figsize=(15, 1 + 2.8 * n_rows), layout="constrained")
    colours: dict[str, str] = {}
    lines = {}
    for place, case in enumerate(cases, 1):
        ax = figure.add_subplot(n_rows, COLUMNS, place)
        trials = {name: side["trials"] for name, side in case["sides"].items()}
        lines |= draw_trials(ax, trials, colours)
        ax.set_title(case["case"])
    figure.supylabel("relative distance from the optimum")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=COLUMNS)
    return figure
