"""Draw the distance from the optimum against time."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

FLOOR = 1e-9  # an optimum is known little better than this


def draw_trials(ax: Any, trials: Mapping[str, Sequence], colours: dict[str, str]) -> dict[str, Any]:
    """Draw each side's (seconds, distance), and return their lines. New sides join `colours`."""
    lines = {}
    for name, points in trials.items():
        if points:
            seconds, gaps = zip(*sorted(points, key=lambda point: -point[1]), strict=True)
            colour = colours.setdefault(name, f"C{len(colours)}")
            (lines[name],) = ax.loglog(
                seconds, [max(gap, FLOOR) for gap in gaps], ".-", color=colour
            )
    ax.axhline(1e-6, color="black", linewidth=0.8, linestyle=":")
    low, high = map(math.log10, ax.dataLim.intervalx)
    ax.set(xlabel="seconds", ylim=(FLOOR / 2, 10))
    ax.set_xlim(10 ** math.floor(low), 10 ** math.ceil(high))  # so that two ticks have labels
    ax.tick_params(which="minor", labelbottom=False)
    return lines
