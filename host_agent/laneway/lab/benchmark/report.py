"""Shows results in a terminal, and as one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from statistics import median

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table
from rich.text import Text

from laneway.lab.benchmark.run import Results, Runs

TITLES = ("load", "figure", "who", "median (range)", "the first, beside this")
VERDICT_TITLES = (*TITLES[:-1], "bound", "verdict")
TIE = 0.1  # medians this close, of runs that overlap, show nothing
PLOTS_ACROSS = 3
STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
td, th { padding: .15em .8em; text-align: left }
tr.first td { border-top: 1px solid #ccc }
img { max-width: 100% }
"""


def describe_runs(runs: list[float]) -> str:
    digits = 2 if median(runs) < 10 else 1 if median(runs) < 100 else 0
    return f"{median(runs):,.{digits}f} ({min(runs):,.{digits}f} to {max(runs):,.{digits}f})"


def compare(first: list[float], other: list[float]) -> str:
    if not median(other):
        return ""
    ratio = median(first) / median(other)
    tie = abs(ratio - 1) < TIE and min(first) <= max(other) and min(other) <= max(first)
    return f"{ratio:.3g}x" + ": no clear difference" * tie


def lines(runs: Runs) -> Iterator[tuple[str, str, str, str, str]]:
    for row, figures in runs.items():
        for figure, entries in figures.items():
            (label, first), *others = entries.items()
            yield row, figure, label, describe_runs(first), ""
            for label, values in others:
                yield "", "", label, describe_runs(values), compare(first, values)


def verdict_lines(suite: Results) -> Iterator[tuple[str, ...]]:
    for verdict in suite["verdicts"]:
        row, figure, label = verdict["row"], verdict["figure"], verdict["who"]
        values = suite["runs"][row][figure][label]
        outcome = "met" if verdict["met"] else "MISSED"
        outcome += f" ({verdict['runs_within']} of {len(values)} runs within)"
        yield row, figure, label, describe_runs(values), verdict["bound"], outcome


def table_of(title: str, titles: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(*titles, title=title, title_justify="left", box=None)
    for line in rows:
        table.add_row(*map(Text, line))
    return table


def show(results: Results) -> None:
    console = Console(width=None if Console().is_terminal else 160, markup=False, highlight=False)
    for suite in results["suites"]:
        console.print(table_of(suite["title"], TITLES, lines(suite["runs"])), "")
        if suite["verdicts"]:
            console.print(table_of("Its bounds", VERDICT_TITLES, verdict_lines(suite)), "")
    for name, reason in results["skipped"].items():
        console.print(f"NOT RUN: {name} {reason}")
    console.print(f"SPDK: {results['machine']['SPDK']}")


def plot(runs: Runs) -> str:
    """A bar for each median, with a dot for each run."""
    panels = [
        (row, figure, entries)
        for row, figures in runs.items()
        for figure, entries in figures.items()
        if len(entries) > 1
    ]
    if not panels:
        return ""
    down = -(-len(panels) // PLOTS_ACROSS)
    canvas = Figure(figsize=(12, 1.9 * down), layout="constrained")
    for number, (row, figure, entries) in enumerate(panels, start=1):
        axes = canvas.add_subplot(down, PLOTS_ACROSS, number)
        colours = ["#1f77b4", *["#b0b0b0"] * (len(entries) - 1)]
        axes.barh(list(entries), [median(values) for values in entries.values()], color=colours)
        for place, values in enumerate(entries.values()):
            axes.plot(values, [place] * len(values), "k.", markersize=3)
        axes.invert_yaxis()
        axes.set_title(row, fontsize=9)
        axes.set_xlabel(figure, fontsize=8)
        axes.tick_params(labelsize=8)
    image = io.BytesIO()
    canvas.savefig(image, format="svg")
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="The table below, as bars" src="{source}">'


def cells(tag: str, texts: tuple[object, ...], first: bool = False) -> str:
    inner = "".join(f"<{tag}>{escape(str(text))}</{tag}>" for text in texts)
    return f'<tr class="first">{inner}</tr>' if first else f"<tr>{inner}</tr>"


def page(results: Results) -> str:
    facts = {"started": results["started"]} | results["machine"] | results["settings"]
    facts |= {f"not run: {name}": reason for name, reason in results["skipped"].items()}
    parts = ['<!doctype html><html lang="en"><meta charset="utf-8">']
    parts += [f"<title>laneway bench</title><style>{STYLE}</style><h1>laneway bench</h1><table>"]
    parts += [*(cells("td", fact) for fact in facts.items()), "</table>"]
    for suite in results["suites"]:
        parts += [f"<h2>{escape(suite['title'])}</h2>"]
        parts += [f"<p>Published: {escape(suite['claim'])} Here:</p>"] * bool(suite["claim"])
        if suite["verdicts"]:
            parts += ["<table>", cells("th", VERDICT_TITLES)]
            parts += [*(cells("td", line, True) for line in verdict_lines(suite)), "</table>"]
        parts += [plot(suite["runs"]), "<table>", cells("th", TITLES)]
        parts += [*(cells("td", line, bool(line[0])) for line in lines(suite["runs"])), "</table>"]
    return "\n".join(parts)
