"""Runs suites in interleaved rounds, and gathers what they measure."""

import itertools
import os
import platform
import re
import sys
from collections.abc import Generator
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark import goals, peers, suites
from laneway.lab.benchmark.measures import Figures
from laneway.lab.benchmark.peers import LANEWAY, Peers
from laneway.lab.benchmark.rows import FLOOR, Runs, Suite

Results = dict[str, Any]
Verdict = dict[str, Any]


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "CPU": f"{os.cpu_count()} of {model[1] if model else platform.machine()}",
        "kernel": platform.release(),
        "congestion control": Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip(),
        "target's and host's CPU": "{} and {}".format(*sandbox.target_and_host_cpus()),
        "laneway": version("laneway"),
        "SPDK": peers.describe_spdk(),
    }


def choose(only: str, quick: bool) -> list[Suite]:
    try:
        pattern = re.compile(only)
    except re.error as error:
        raise LanewayError(f"--only is not a regular expression: {error}") from None
    chosen = []
    for suite in suites.all_suites():
        rows = {
            name: row for name, row in suite.rows.items() if pattern.search(f"{suite.name}: {name}")
        }
        if rows and (suite.quick or not quick):
            chosen.append(replace(suite, rows=rows))
    if not chosen:
        names = ", ".join(suite.name for suite in suites.all_suites() if suite.quick or not quick)
        raise LanewayError(f"--only matches no row; the suites are {names}")
    return chosen


def run_suite(suite: Suite, running: Peers, rounds: int, seconds: float) -> Runs:
    runs: Runs = {name: {} for name in suite.rows}
    for number, (name, row) in itertools.product(range(rounds), suite.rows.items()):
        print(f"{suite.name}, round {number + 1} of {rounds}: {name}", file=sys.stderr)
        for label, entry in row.items():
            if entry.peer not in (*running, FLOOR):
                continue
            peer = running.get(entry.peer, running[LANEWAY])
            with peers.only_running(entry.peer, running), peer.reached():
                figures = entry.measure(peer, seconds)
            for figure, value in figures.items():
                runs[name].setdefault(figure, {}).setdefault(label, []).append(value)
    return runs


def judge(suite: Suite, runs: Runs) -> list[Verdict]:
    bounded = [
        bound.verdict(row, label, values)
        for row, figures in runs.items()
        for bound in suite.bounds.get(row, [])
        for label, values in figures[bound.figure].items()
    ]
    return [*goals.judge(suite.name, runs), *bounded]


def caps_of(suite: Suite) -> dict[str, dict[str, Figures]]:
    """By row and label."""
    return {
        name: {label: entry.cap for label, entry in row.items() if entry.cap}
        for name, row in suite.rows.items()
        if any(entry.cap for entry in row.values())
    }


def run(only: str, quick: bool, rounds: int, seconds: float) -> Generator[Results, None, None]:
    """Yields all results so far after each suite, so that a run that ends early keeps them."""
    chosen = choose(only, quick)
    results: Results = {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": describe_machine(),
        "settings": {"rounds": rounds, "seconds": seconds, "quick": quick, "only": only},
        "skipped": {
            suite.name: f"needs {', '.join(suite.lacks)}" if suite.lacks else "was not reached"
            for suite in chosen
        },
        "suites": [],
    }
    if all(suite.lacks for suite in chosen):
        yield results
    for rig, group in itertools.groupby((s for s in chosen if not s.lacks), attrgetter("rig")):
        with rig() as running:
            for suite in group:
                runs = run_suite(suite, running, rounds, seconds)
                facts = {"name": suite.name, "title": suite.title, "claim": suite.claim}
                found = {"runs": runs, "verdicts": judge(suite, runs), "caps": caps_of(suite)}
                results["suites"].append(facts | found)
                del results["skipped"][suite.name]
                yield results
