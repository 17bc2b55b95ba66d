"""Puts results into words, and shows them in a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from laneway.lab.benchmark.goals import direction_of
from laneway.lab.benchmark.run import Results

TITLES = ("load", "figure", "who", "median (range)", "")
VERDICT_TITLES = ("verdict", "load", "claim", "measured", "needed")
TIE = 0.1  # medians this close, of runs that overlap, show nothing


class Bar(NamedTuple):
    label: str
    values: list[float]
    remark: str
    cap: float | None


def describe_runs(runs: list[float]) -> str:
    digits = 2 if median(runs) < 10 else 1 if median(runs) < 100 else 0
    return f"{median(runs):,.{digits}f} ({min(runs):,.{digits}f} to {max(runs):,.{digits}f})"


def compare(label: str, first: list[float], other: list[float], figure: str) -> str:
    if not median(other) or not median(first):
        return ""
    ratio = median(first) / median(other)
    if abs(ratio - 1) < TIE and min(first) <= max(other) and min(other) <= max(first):
        return f"no clear difference from {label}"
    words = {"higher": ("worse", "better"), "lower": ("better", "worse"), "": ("less", "more")}
    return f"{label} is {max(ratio, 1 / ratio):.3g}x {words[direction_of(figure)][ratio > 1]}"


def distance(values: list[float], cap: float) -> str:
    share = median(values) / cap - 1
    return f"{abs(share):.1%} {'over' if share > 0 else 'under'} its cap of {cap:,.4g}"


def bars(suite: Results, row: str, figure: str) -> Iterator[Bar]:
    """What is capped on purpose is beside its cap, because a ratio would read as a loss."""
    entries = suite["runs"][row][figure]
    first = next(iter(entries))
    for label, values in entries.items():
        if cap := suite["caps"].get(row, {}).get(label, {}).get(figure):
            yield Bar(label, values, distance(values, cap), cap)
        else:
            remark = compare(first, entries[first], values, figure) if label != first else ""
            yield Bar(label, values, remark, None)


def lines(suite: Results) -> Iterator[tuple[str, ...]]:
    for row, figures in suite["runs"].items():
        for figure in figures:
            for place, bar in enumerate(bars(suite, row, figure)):
                titles = ("", "") if place else (row, figure)
                yield *titles, bar.label, describe_runs(bar.values), bar.remark


def verdict_lines(suite: Results) -> Iterator[tuple[str, ...]]:
    for verdict in suite["verdicts"]:
        row, figure, label = verdict["row"], verdict["figure"], verdict["who"]
        values = suite["runs"][row][figure][label]
        yield (
            "met" if verdict["met"] else "MISSED",
            row,
            verdict.get("goal") or f"{label} keeps its bound",
            f"{figure}: {describe_runs(values)}",
            f"{verdict['bound']}; {verdict['runs_within']} of {len(values)} runs had that",
        )


def tally(results: Results) -> str:
    outcomes = [verdict["met"] for suite in results["suites"] for verdict in suite["verdicts"]]
    if not outcomes:
        return "This run tests no claim: its rows have no goal, or their peer was not measured."
    return f"Of {len(outcomes)} claims, {sum(outcomes)} met and {outcomes.count(False)} missed."


def table_of(title: str, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(*titles, title=title, title_justify="left", box=None)
    for line in rows:
        table.add_row(*map(Text, line))
    return table


def show(results: Results) -> None:
    console = Console(width=None if Console().is_terminal else 160, markup=False, highlight=False)
    for suite in results["suites"]:
        console.print(table_of(suite["title"], TITLES, lines(suite)), "")
        if suite["verdicts"]:
            console.print(table_of("Its claims", VERDICT_TITLES, verdict_lines(suite)), "")
    for name, reason in results["skipped"].items():
        console.print(f"NOT RUN: {name} {reason}")
    console.print(f"SPDK: {results['machine']['SPDK']}")
    console.print(tally(results))
