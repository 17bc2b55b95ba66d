"""What durable writes cost: beside fio with sync=dsync on the same file, and beside a cache."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from laneway.lab import sandbox
from laneway.lab.benchmark import fio, peers
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark.measures import Figures, Measure
from laneway.lab.benchmark.peers import LANEWAY, Peer, Peers
from laneway.lab.benchmark.rows import Suite, loads, ours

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
        with peer.path_of(volume).open("r+b") as file:
            if volume.startswith("new"):
                m.output_of("fallocate", "--zero-range", "--length", NEW_BYTES, file.name)
            os.fsync(file.fileno())
        return inner(peer, seconds)

    return m.rested(measure)


def durable_suite() -> Suite:
    rows = {
        f"{name}, {label}": {
            LANEWAY: ours(prepared(age, m.alone(each, volume=age))),
            "fio with sync=dsync": ours(prepared(age, fio.on_file(each, age, sync="dsync"))),
            "with write_cache": ours(
                prepared(f"{age}-cached", m.alone(each, volume=f"{age}-cached"))
            ),
        }
        for age, label in [("old", "overwrites"), ("new", "first writes")]
        for name, each in loads((4, "write", 1), (4, "write", 128))
    }
    lacks = ["fio"] * (not shutil.which("fio"))
    return Suite("durable", "Durable writes to a file", rows, rig=durable_rig, lacks=lacks)
