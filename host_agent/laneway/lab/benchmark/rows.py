"""What a suite is made of."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import LANEWAY, SPDK, Peers
from laneway.load import Workload

KIB = 1 << 10
KINDS = {"read": 100, "write": 0, "mixed": 50}
FLOOR = "floor"  # runs with both targets stopped


class Entry(NamedTuple):
    peer: str
    measure: Measure
    cap: Figures | None = None  # what it is held to, on purpose


Runs = dict[str, dict[str, dict[str, list[float]]]]  # by row, figure and entry
Row = dict[str, Entry]  # by label. The first is compared with each other one
Rig = Callable[[], AbstractContextManager[Peers]]


class Bound(NamedTuple):
    """What one figure should be, for each entry of a row that reports it."""

    figure: str
    side: Literal["at most", "at least", "under"]
    limit: float

    def holds_for(self, value: float) -> bool:
        if self.side == "under":
            return value < self.limit
        return value <= self.limit if self.side == "at most" else value >= self.limit

    def verdict(self, row: str, label: str, values: list[float]) -> dict[str, object]:
        """The median decides, as for every other figure."""
        return {
            "row": row,
            "figure": self.figure,
            "who": label,
            "bound": f"{self.side} {float(f'{self.limit:.4g}'):,g}",
            "met": self.holds_for(median(values)),
            "runs_within": sum(map(self.holds_for, values)),
        }


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    rows: dict[str, Row]
    claim: str = ""  # of the paper behind it
    rig: Rig = peers.memory_rig
    quick: bool = False
    lacks: list[str] = field(default_factory=list)  # what this machine would need for it
    bounds: dict[str, list[Bound]] = field(default_factory=dict)  # by row


def ours(measure: Measure) -> Entry:
    return Entry(LANEWAY, measure)


def both(measure: Measure) -> Row:
    return {LANEWAY: ours(measure), SPDK: Entry(SPDK, measure)}


def bare(kind: str, workload: Workload) -> Row:
    mixed = 0 < workload.read_percent < 100
    return {} if mixed else {f"bare {kind}": Entry(FLOOR, m.floor(kind, workload))}


def loads(*shapes: tuple[int, str, int]) -> Iterator[tuple[str, Workload]]:
    """From KiB, the names of kinds, and a depth."""
    for kib, kinds, depth in shapes:
        for kind in kinds.split():
            yield f"{kib} KiB {kind}, depth {depth}", busy(kib * KIB, KINDS[kind], depth)
