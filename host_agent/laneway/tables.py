"""Tables for a terminal."""

from collections.abc import Iterable

from rich import box
from rich.table import Column, Table
from rich.text import Text

from laneway.errors import printable


def table(titles: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    result = Table(*(Column(title, overflow="fold") for title in titles), box=box.SIMPLE_HEAD)
    for row in rows:
        result.add_row(*(Text(printable(str(cell))) for cell in row))
    return result
