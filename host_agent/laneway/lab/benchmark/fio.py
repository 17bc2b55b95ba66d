"""fio as a measure: with laneway's engine, or on a volume's own file with no network."""

import json
from typing import Any

from laneway.lab import sandbox
from laneway.lab.benchmark import measures
from laneway.lab.benchmark.applications import FIO_ENGINE, on_host_cpu
from laneway.lab.benchmark.measures import Figures, Measure, output_of
from laneway.lab.benchmark.peers import Peer
from laneway.load import Workload

Options = dict[str, object]
ON_FILE: Options = {"ioengine": "io_uring", "direct": 1, "randrepeat": 0}


def job_of(workload: Workload) -> Options:
    return {
        "name": workload.name,
        "rw": "randread" if workload.read_percent else "randwrite",
        "bs": workload.io_bytes,
        "iodepth": workload.depth,
        "iodepth_batch_submit": workload.depth,
        "iodepth_batch_complete_max": workload.depth,
    }


def run(seconds: float, *jobs: Options) -> list[dict[str, Any]]:
    common: Options = {
        "output-format": "json",
        "norandommap": 1,
        "scramble_buffers": 0,
        "time_based": 1,
        "ramp_time": f"{round(measures.warmup_s(seconds) * 1000)}ms",
        "runtime": f"{round(seconds * 1000)}ms",
    }
    words = (f"--{key}={value}" for options in (common, *jobs) for key, value in options.items())
    text = output_of(*on_host_cpu("fio", *words))
    return list(json.loads(text[text.index("{") :])["jobs"])


def iops_of(result: dict[str, Any]) -> float:
    return float(result["read"]["iops"] + result["write"]["iops"])


def figures_of(workload: Workload, seconds: float, options: Options) -> Figures:
    (result,) = run(seconds, job_of(workload) | options | {"gtod_reduce": 1})
    return measures.figures_of(workload, iops_of(result), workload.depth * 1e6 / iops_of(result))


def fio(workload: Workload) -> Measure:
    """On TCP, as `measures.alone` drives it."""
    tenant = sandbox.QUIET_TENANT if workload.depth == 1 else sandbox.BUSY_TENANTS[0]

    def measure(peer: Peer, seconds: float) -> Figures:
        options: Options = {"ioengine": f"external:{FIO_ENGINE}", "url": peer.url, "path": "tcp"}
        options |= {"hostnqn": sandbox.host_nqn(tenant), "lane": workload.lane}
        return figures_of(workload, seconds, options)

    return measure


def on_file(workload: Workload, volume: str, **options: object) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        return figures_of(workload, seconds, ON_FILE | options | {"filename": peer.path_of(volume)})

    return measure


def beside_on_file(workload: Workload, volume: str) -> Measure:
    """What the disk itself offers: a quiet reader beside one load of a fixed depth."""

    def measure(peer: Peer, seconds: float) -> Figures:
        place = ON_FILE | {"filename": peer.path_of(volume), "lat_percentiles": 1}
        quiet, other = run(seconds, job_of(measures.QUIET) | place, job_of(workload) | place)
        p99_us = quiet["read"]["lat_ns"]["percentile"]["99.000000"] / 1e3
        return {measures.QUIET_TAIL: p99_us} | measures.rate_figure(workload, iops_of(other))

    return measure
