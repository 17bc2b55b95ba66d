"""What laneway sets out to show beside its peers, and whether a run shows it."""

import re
from collections.abc import Callable, Iterator
from statistics import median
from typing import Literal, NamedTuple

from laneway.lab.benchmark.measures import WIRE_TAIL
from laneway.lab.benchmark.rows import Bound, Runs

Direction = Literal["higher", "lower", ""]
RATES = "K IOPS|MiB/s"
SPEEDS = f"{RATES}|mean µs"


def direction_of(figure: str) -> Direction:
    """Which way is better. A count of workers, say, is neither."""
    if re.search(r"µs|\bms\b|, s$|seconds|error|CPU|KiB for|MiB$", figure):
        return "lower"
    return "higher" if re.search(r"IOPS$|/s$|a second$", figure) else ""


class Cell(NamedTuple):
    """One figure of one row, for everyone who was measured."""

    runs: Runs
    row: str
    figure: str

    def times(self, factor: float, label: str) -> float:
        """So much better than the best of those whose label matches. KeyError if none ran."""
        entries = self.runs[self.row][self.figure].items()
        if not (values := [median(v) for name, v in entries if re.fullmatch(label, name)]):
            raise KeyError(label)
        return min(values) / factor if self.is_time else max(values) * factor

    @property
    def is_time(self) -> bool:
        return direction_of(self.figure) == "lower"

    def alone(self, factor: float) -> float:
        return factor * median(self.runs["alone"][self.figure]["laneway"])


class Goal(NamedTuple):
    suite: str
    rows: str  # this and the next are patterns
    figures: str
    text: str
    needed: Callable[[Cell], float]
    who: str = "laneway"


def of_peer(suite: str, rows: str, factor: float, figures: str = SPEEDS) -> Goal:
    text = "the goal is " + f"{factor:g} times " * (factor != 1) + "SPDK's speed"
    return Goal(suite, rows, figures, text, lambda cell: cell.times(factor, "SPDK.*"))


def of_disk(rows: str, factor: float) -> Goal:
    def needed(cell: Cell) -> float:
        easier, harder = (max, min) if cell.is_time else (min, max)
        reachable = easier(cell.times(factor, "SPDK.*"), cell.times(0.9, "fio"))
        return harder(reachable, cell.times(0.95, "SPDK.*"))

    text = f"the goal is {factor:g} times SPDK's speed or 0.9 of fio's, and at least 0.95 of SPDK's"
    return Goal("disk", rows, SPEEDS, text, needed)


def of_own(suite: str, rows: str, who: str, factor: float, peer: str) -> Goal:
    text = f"the goal for {who} is {factor:g} of the speed of {peer}"
    return Goal(suite, rows, SPEEDS, text, lambda cell: cell.times(factor, peer), who)


def quiet_tail(suite: str, factor: float) -> Goal:
    text = f"the goal is a quiet p99 within {factor:g} times its own alone"
    return Goal(suite, "beside", WIRE_TAIL, text, lambda cell: cell.alone(factor))


GOALS = (
    of_disk("4 KiB.*depth 128", 1.4),
    of_disk("128 KiB", 1.1),
    of_disk("depth 1$", 1),
    of_own("disk", "", "direct", 0.95, "fio"),
    quiet_tail("disk-lanes", 5),
    of_peer("disk-lanes", "beside", 0.75, RATES),
    of_peer("cached", "", 1),
    of_peer("stock", "^4 KiB", 1),
    of_peer("stock", "^128 KiB", 1.15),
    quiet_tail("lanes", 2.5),
    of_peer("lanes", "beside", 0.95, RATES),
    of_peer("memif", "^4 KiB.*depth 128", 2),
    of_peer("memif", "^128 KiB", 1.7),
    of_own("veth", "^\\d+ KiB read, depth 128", "af_xdp", 0.8, "socket"),
    of_own("lossy", "^1%", "af_xdp", 0.7, "socket"),
)


def judge(suite: str, runs: Runs) -> Iterator[dict[str, object]]:
    """A goal whose peer did not run is left out."""
    cells = [Cell(runs, row, figure) for row, figures in runs.items() for figure in figures]
    for goal in (each for each in GOALS if each.suite == suite):
        for cell in cells:
            if not (re.search(goal.rows, cell.row) and re.fullmatch(goal.figures, cell.figure)):
                continue
            try:
                values, needed = runs[cell.row][cell.figure][goal.who], goal.needed(cell)
            except KeyError:
                continue
            bound = Bound(cell.figure, "at most" if cell.is_time else "at least", needed)
            yield bound.verdict(cell.row, goal.who, values) | {"goal": goal.text}
