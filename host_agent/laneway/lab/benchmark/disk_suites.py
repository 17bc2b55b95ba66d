"""A file on a disk, a loop device and a cached file, each beside SPDK and beside fio."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from laneway.lab import sandbox
from laneway.lab.benchmark import fio, peers
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import LANEWAY, SPDK, VOLUME_BYTES, Peer, Peers
from laneway.lab.benchmark.rows import Entry, Row, Suite, loads, ours
from laneway.load import Workload

BLOCK_BYTES = 4096
SPDK_BDEVS = "aio", "uring"
FIO_DEPTHS = {4096: (2, 8, 32, 128), 128 << 10: (1, 2, 8, 32)}


def make_storage(stack: ExitStack, kind: str) -> Path:
    parent = "/dev/shm" if kind == "cached" else "/var/tmp"
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent))) / "disk"
    with path.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, VOLUME_BYTES)
    if kind != "loop":
        return path
    device = m.output_of("losetup", "--find", "--show", "--direct-io=on", path).strip()
    stack.callback(m.output_of, "losetup", "--detach", device)
    return Path(device)


@contextmanager
def storage_rig(kind: str) -> Iterator[Peers]:
    """Both targets serve the same file, written in full. Neither syncs it."""
    with ExitStack() as stack:
        path = make_storage(stack, kind)
        volume = {"name": "file", "backend": "file", "path": path, "block_size": BLOCK_BYTES}
        own = peers.laneway_peer(
            stack, sandbox.LOOPBACK, peers.SMALL_VOLUME_BYTES, [volume | {"write_cache": True}]
        )
        running = peers.fill({LANEWAY: own}, "file")
        os.sync()
        if shutil.which("nvmf_tgt"):
            bdevs = {
                name: {"filename": str(path), "block_size": BLOCK_BYTES} for name in SPDK_BDEVS
            }
            running[SPDK] = stack.enter_context(peers.spdk_peer(sandbox.LOOPBACK, bdevs))
        yield running


def on_spdk(measure: Callable[[str], Measure]) -> Row:
    return {f"SPDK, {name}": Entry(SPDK, measure(name)) for name in SPDK_BDEVS}


def alone_on(workload: Workload, volume: str) -> Measure:
    return m.alone(workload, volume=volume)


def beside_on(workload: Workload, busy_count: int, volume: str) -> Measure:
    return m.beside(workload, busy_count=busy_count, volumes=(volume, volume))


def beside_polling(measure: Measure) -> Measure:
    """With two CPUs, a target and its host keep both busy, which alone can slow a virtual disk."""

    def run(peer: Peer, seconds: float) -> Figures:
        cpu = str(sandbox.target_and_host_cpus()[0])
        command = [
            "timeout",
            str(m.PATIENCE_S),
            "taskset",
            "--cpu-list",
            cpu,
            "sh",
            "-c",
            "while :; do :; done",
        ]
        with subprocess.Popen(command) as spinner:
            try:
                return measure(peer, seconds)
            finally:
                spinner.terminate()

    return run


def speed_rows() -> dict[str, Row]:
    rows = {}
    shapes = (4, "read write", 128), (128, "read write", 32), (4, "read write", 1)
    for name, each in loads(*shapes):
        rows[name] = {
            LANEWAY: ours(m.rested(alone_on(each, "file"))),
            **on_spdk(partial(alone_on, each)),
            "fio": ours(fio.on_file(each, "file")),
        }
        rows[name]["fio, beside a polling host"] = ours(beside_polling(fio.on_file(each, "file")))
        if each.io_bytes == BLOCK_BYTES:
            rows[name]["direct"] = ours(m.rested(m.alone(each, "direct", volume="file")))
    return rows


def sharing_rows() -> dict[str, Row]:
    rows = {
        "alone": {LANEWAY: ours(beside_on(busy(), 0, "file"))}
        | on_spdk(partial(beside_on, busy(), 0))
    }
    for name, each in loads((4, "read", 128), (128, "read", 128)):
        rows[f"beside four of {name}"] = row = {LANEWAY: ours(beside_on(each, 4, "file"))}
        row |= on_spdk(partial(beside_on, each, 4))
        for depth in FIO_DEPTHS[each.io_bytes]:
            trade = fio.beside_on_file(busy(each.io_bytes, depth=depth), "file")
            row[f"fio at depth {depth}"] = ours(trade)
    return rows


def disk_suites() -> Iterator[Suite]:
    lacks = ["fio"] * (not shutil.which("fio"))
    on_disk = partial(storage_rig, "disk")
    yield Suite("disk", "A file on a disk", speed_rows(), rig=on_disk, lacks=lacks)
    title = "A quiet tenant beside busy ones, on a disk"
    yield Suite("disk-lanes", title, sharing_rows(), rig=on_disk, lacks=lacks)
    rig = partial(storage_rig, "cached")
    yield Suite("cached", "A file in memory, on tmpfs", speed_rows(), rig=rig, lacks=lacks)
    lacks = lacks + ["root, and losetup"] * (os.geteuid() != 0 or not shutil.which("losetup"))
    rig = partial(storage_rig, "loop")
    yield Suite("loop", "A loop device", speed_rows(), rig=rig, lacks=lacks)
