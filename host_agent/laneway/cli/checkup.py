"""The part of `laneway doctor` that looks at a running target. It changes nothing."""

import os
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from laneway.api.client import Client, route
from laneway.cli import survey
from laneway.cli.survey import Status
from laneway.errors import LanewayError
from laneway.machine.doctor import Finding
from laneway.rpc import NoTargetError, Rpc
from laneway.units import format_size

LONGEST_USUAL_TURN_NS = 50_000_000
LOW_FREE_SHARE = 0.1


def agent_finding(run_dir: Path) -> Finding:
    try:
        Client(run_dir=run_dir).call("GET", route("jobs"), timeout_s=survey.AGENT_PATIENCE_S)
    except LanewayError as error:
        return Finding("problem", "the agent", f"{error}; I/O goes on, but commands cannot work")
    return Finding("ok", "the agent", "answers")


def core_findings(status: Status, longest_turns_ns: list[int]) -> Iterator[Finding]:
    cpus = [core["cpu"] for core in status["cores"]]
    for cpu, turn_ns in zip(cpus, longest_turns_ns, strict=True):
        if turn_ns > LONGEST_USUAL_TURN_NS:
            text = f"was kept from its work for {turn_ns / 1e6:.0f} ms; keep other programs off it"
            yield Finding("optional", f"the core on CPU {cpu}", text)
    if len(set(cpus)) >= (os.cpu_count() or 1):
        text = "has no CPU of its own, so handshakes delay tenants; leave one CPU out of `cores`"
        yield Finding("optional", "the control thread", text)


def risks(status: Status) -> Iterator[Finding]:
    for pool in status["pools"]:
        if pool["available"] and pool["free_bytes"] is not None and pool["size_bytes"]:
            share = pool["free_bytes"] / pool["size_bytes"]
            if share < LOW_FREE_SHARE:
                text = f"has only {format_size(pool['free_bytes'])} free; delete, move or grow"
                yield Finding("optional" if share else "problem", f'pool "{pool["name"]}"', text)
    for volume in status["volumes"]:
        if volume["write_cache"]:
            text = "has write_cache, so a power cut loses writes that were not flushed"
            yield Finding("optional", f'volume "{volume["name"]}"', text)
    if count := len(status["taken_at_their_word"]):
        text = (
            f"{count} get in by name alone; `laneway status` lists them, and keys would stop that"
        )
        yield Finding("optional", "hosts without proof", text)
    if status["version"] != (installed := version("laneway")):
        text = f"is {status['version']}, but {installed} is installed; restart it"
        yield Finding("optional", "the running release", text)


def examine(run_dir: Path | None) -> Iterator[Finding]:
    subject = "the running target"
    try:
        with Rpc(run_dir) if run_dir else Rpc.find() as rpc:
            status = survey.gather(rpc)
            longest_turns_ns = rpc.call("laneway_get_metrics")["longest_turns_ns"]
    except NoTargetError:
        yield Finding("optional", subject, "there is none; `laneway serve` starts one")
        return
    except LanewayError as error:
        yield Finding("problem", subject, str(error))
        return
    found = [Finding("problem", subject, line) for line in survey.problems(status)]
    yield from found or [Finding("ok", subject, f"is process {status['pid']}, and serves all")]
    yield agent_finding(rpc.run_dir)
    yield from core_findings(status, longest_turns_ns)
    yield from risks(status)
