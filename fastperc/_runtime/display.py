"""Tables for a terminal and for a notebook, in which a user's text stays text."""

from collections.abc import Iterable
from html import escape
from textwrap import fill

Cells = list[list[str]]  # a header, and then rows


def printable(text: object) -> str:
    """Spell out line breaks and terminal codes."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def duration(seconds: float) -> str:
    """Format a time to three figures."""
    units = [(1, "s"), (1e3, "ms")]
    scale, unit = next((pair for pair in units if seconds * pair[0] >= 0.9995), (1e6, "µs"))
    return f"{seconds * scale:.3g} {unit}"


def text_table(cells: Cells, left: Iterable[int], remarks: Iterable[str] = ()) -> str:
    """Align the columns: those at the places in `left` to the left, and the others to the right."""
    widths, left = [max(map(len, column)) for column in zip(*cells, strict=True)], set(left)
    lines = [
        "  ".join(
            cell.ljust(width) if place in left else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
    return "\n".join([*lines, "", *(fill(remark, 100) for remark in remarks)]).rstrip()


def html_table(cells: Cells, left: Iterable[int], remarks: Iterable[str] = ()) -> str:
    """Do the same in HTML."""
    sides = dict.fromkeys(left, "left")

    def line(row: list[str], tag: str) -> str:
        return "".join(
            f'<{tag} style="padding: 0.2em 0.6em; text-align: {sides.get(place, "right")}">'
            f"{escape(cell)}</{tag}>"
            for place, cell in enumerate(row)
        )

    body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in cells[1:])
    table = f"<table><thead><tr>{line(cells[0], 'th')}</tr></thead><tbody>{body}</tbody></table>"
    paragraphs = "".join(f"<p>{escape(remark)}</p>" for remark in remarks)
    # These classes stop a notebook from typesetting names that hold dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{paragraphs}</div>'
