"""What durable writes cost: beside fio with sync=dsync on the same file, and beside a cache."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.applications import on_host_cpu
from laneway.lab.benchmark.measures import Figures, Measure
from laneway.lab.benchmark.peers import LANEWAY, Peer, Peers
from laneway.lab.benchmark.rows import Suite, loads, ours
from laneway.load import Workload

OLD_BYTES = 512 << 20
NEW_BYTES = 4 << 30  # so large that a run seldom writes a block twice


@contextmanager
def durable_rig() -> Iterator[Peers]:
    """Files that are written in full, and files that are only reserved."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        volumes = [
            {
                "name": name,
                "backend": "file",
                "path": folder / name,
                "size": size,
                "block_size": 4096,
                "write_cache": bool(suffix),
            }
            for age, size in [("old", OLD_BYTES), ("new", NEW_BYTES)]
            for suffix in ("", "-cached")
            for name in [age + suffix]
        ]
        running = peers.start_targets(stack, volumes, sandbox.LOOPBACK, False)
        yield peers.fill(running, "old", "old-cached")


def prepared(volume: str, inner: Measure) -> Measure:
    """Each run starts with nothing left to sync, and a new file with nothing written."""

    def measure(peer: Peer, seconds: float) -> Figures:
        with path_of(peer, volume).open("r+b") as file:
            if volume.startswith("new"):
                m.output_of("fallocate", "--zero-range", "--length", NEW_BYTES, file.name)
            os.fsync(file.fileno())
        return inner(peer, seconds)

    return measure


def path_of(peer: Peer, volume: str) -> Path:
    (described,) = peer.rpc.call("bdev_get_bdevs", name=volume)
    return Path(described["driver_specific"]["laneway"]["filename"])


def fio_on_file(workload: Workload, volume: str) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        job = {
            "name": "bench",
            "filename": path_of(peer, volume),
            "ioengine": "io_uring",
            "direct": 1,
            "sync": "dsync",
            "rw": "randwrite",
            "bs": workload.io_bytes,
            "iodepth": workload.depth,
            "norandommap": 1,
            "randrepeat": 0,
            "time_based": 1,
            "ramp_time": f"{round(m.warmup_s(seconds) * 1000)}ms",
            "runtime": f"{round(seconds * 1000)}ms",
            "output-format": "json",
        }
        text = m.output_of(*on_host_cpu("fio", *(f"--{key}={value}" for key, value in job.items())))
        return m.rate_figure(
            workload, json.loads(text[text.index("{") :])["jobs"][0]["write"]["iops"]
        )

    return measure


def on_target(workload: Workload, volume: str) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        client = m.stock(peer, sandbox.BUSY_TENANTS[0], workload, volume)
        return m.rate_figure(workload, m.drive(peer, [client], seconds)["total"]["iops"])

    return prepared(volume, measure)


def durable_suite() -> Suite:
    rows = {
        f"{name}, {label}": {
            LANEWAY: ours(on_target(each, age)),
            "fio with sync=dsync": ours(prepared(age, fio_on_file(each, age))),
            "with write_cache": ours(on_target(each, f"{age}-cached")),
        }
        for age, label in [("old", "overwrites"), ("new", "first writes")]
        for name, each in loads((4, "write", 1), (4, "write", 128))
    }
    lacks = ["fio"] * (not shutil.which("fio"))
    return Suite("durable", "Durable writes to a file", rows, rig=durable_rig, lacks=lacks)
