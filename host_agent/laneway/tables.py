"""Text and tables for a terminal. Neither ever breaks a name, so that it can be copied."""

import re
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from laneway.errors import printable

GAP = "  "
INDENT = "    "


def wrapped(lines: Iterable[str], width: int) -> list[str]:
    return [
        part
        for line in lines
        for part in textwrap.wrap(
            printable(line),
            width,
            subsequent_indent=" " * len(re.split(r"[^ -]", line)[0]),
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]


def in_columns(rows: list[list[str]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    padded = (
        (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in rows
    )
    return [GAP.join(row).rstrip() for row in padded]


def as_record(titles: Sequence[str], row: list[str], width: int) -> list[str]:
    title = f"{titles[0]} {row[0]}"
    lines = [title if cell_len(title) <= width else row[0], INDENT]
    for fact in map(": ".join, zip(titles[1:], row[1:], strict=True)):
        if lines[-1] == INDENT:
            lines[-1] += fact
        elif cell_len(f"{lines[-1]}; {fact}") <= width:
            lines[-1] += f"; {fact}"
        else:
            lines.append(INDENT + fact)
    return [lines[0], *wrapped(lines[1:], width)]


def fitted_table(
    titles: Sequence[str], rows: Iterable[Iterable[object]], width: int, spare_count: int = 0
) -> list[str]:
    """If it is too wide, it loses its last `spare_count` columns, and then becomes records."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if not cells:
        return []
    kept = len(titles) - spare_count
    for count in dict.fromkeys((len(titles), kept)):
        lines = in_columns([list(row[:count]) for row in (titles, *cells)])
        if max(map(cell_len, lines)) <= width:
            return lines
    return [line for row in cells for line in as_record(titles[:kept], row[:kept], width)]
