"""Mechanisms that gain nothing on RAM, where their papers measured them: on a disk, with many
tenants, on a shaped link."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.measures import Figures, Measure
from laneway.lab.benchmark.peers import VOLUME_BYTES, Peer, Peers
from laneway.lab.benchmark.rows import Row, Suite, loads, ours
from laneway.load import Client, Connection, Workload

TENANTS = sandbox.THROUGHPUT_TENANTS[:8]
GIGABITS = 10


@contextmanager
def disk_link_rig() -> Iterator[Peers]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        keys = {"backend": "file", "size": VOLUME_BYTES, "write_cache": True}
        volumes = [
            {"name": name, "path": Path(folder, name), "buffered": name == "cached"} | keys
            for name in ("file", "cached")
        ]
        with peers.link_rig(GIGABITS, "pfifo_fast", volumes) as running:
            os.sync()
            yield running


def many(workload: Workload, volume: str = "file", window: int | None = None) -> Measure:
    """Each tenant has liblaneway, and none of the volume is in the page cache."""

    def measure(peer: Peer, seconds: float) -> Figures:
        m.empty_cache(peer, volume)
        clients = [
            Client(
                Connection(
                    peer.volume_url(volume), sandbox.host_nqn(name), path="tcp", window_size=window
                ),
                [replace(workload, name=name)],
            )
            for name in TENANTS
        ]
        return m.rate_figure(workload, m.drive(peer, clients, seconds)["total"]["iops"])

    return measure


def paper_suite() -> Suite:
    rows: dict[str, Row] = {}
    for name, each in loads((4, "read write", 64)):
        rows[f"windows: {name}"] = {
            f"{size or 'adaptive'}": ours(many(each, window=size)) for size in (None, 1, 32)
        }
        rows[f"freight timer: {name}"] = {
            "on": ours(many(each, window=1)),
            "off": ours(m.tuned(many(each, window=1), without=["freight_timer"])),
        }
    misses = many(m.busy(depth=16), "cached")
    rows["workers: buffered 4 KiB read, depth 16"] = {"Erlang C": ours(misses)} | {
        f"{count} fixed": ours(m.tuned(misses, workers=count)) for count in (1, 4, 32)
    }
    title = f"Mechanisms on a disk, with {len(TENANTS)} tenants on a {GIGABITS} Gb/s link"
    lacks = [] if os.geteuid() == 0 and shutil.which("tc") else ["root, and tc"]
    return Suite("disk-mechanisms", title, rows, rig=disk_link_rig, lacks=lacks)
