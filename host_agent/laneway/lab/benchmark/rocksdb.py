"""RocksDB's db_bench, on ext4 on a volume, as a measure."""

import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from laneway.errors import LanewayError
from laneway.lab.benchmark.applications import (
    NBDKIT_PLUGIN,
    neighbours,
    on_host_cpu,
    url_of,
)
from laneway.lab.benchmark.measures import PATIENCE_S, Figures, Measure, output_of
from laneway.lab.benchmark.peers import Peer
from laneway.load import Workload

KEY_COUNT = 100_000


@contextmanager
def ext4_on(url: str) -> Iterator[Path]:
    """Formats a volume, and mounts it through nbdkit, nbdfuse and a loop device. Needs root."""
    with ExitStack() as stack:
        folder = Path(tempfile.mkdtemp(prefix="laneway-"))
        disk, ready, files = folder / "fuse" / "disk", folder / "ready", folder / "files"
        for each in folder, disk.parent, files:
            each.mkdir(exist_ok=True)
            stack.callback(each.rmdir)
        stack.callback(ready.unlink, missing_ok=True)
        server = "nbdkit", "--single", "--exit-with-parent", NBDKIT_PLUGIN, f"url={url}"
        command = on_host_cpu("nbdfuse", "--pidfile", ready, disk, "--command", *server)
        fuse = stack.enter_context(subprocess.Popen(command))
        stack.callback(fuse.terminate)
        while not ready.exists():
            if fuse.poll() is not None:
                raise LanewayError(f"nbdfuse could not serve {url}")
            time.sleep(0.01)
        stack.callback(fuse.wait, PATIENCE_S)
        stack.callback(output_of, "umount", "--lazy", disk.parent)
        device = output_of("losetup", "--find", "--show", "--direct-io=on", disk).strip()
        stack.callback(output_of, "losetup", "--detach", device)
        output_of("mkfs.ext4", "-qF", "-E", "nodiscard,lazy_itable_init=0", "-J", "size=4", device)
        output_of("mount", device, files)
        stack.callback(output_of, "umount", files)
        yield files


def db_bench(folder: Path, benchmark: str, key_count: int, *options: str) -> Figures:
    """With direct I/O and no block cache: otherwise reads would never reach the volume."""
    command = [f"--benchmarks={benchmark}", f"--db={folder}", f"--num={key_count}", *options]
    command += ["--histogram", "--seed=1", "--compression_type=none", "--bloom_bits=10"]
    command += ["--write_buffer_size=2097152", "--cache_size=0", "--use_direct_reads"]
    command += ["--use_direct_io_for_flush_and_compaction", "--ops_between_duration_checks=1"]
    text = output_of(*on_host_cpu("db_bench", *command))
    rate, tail = re.search(r"op (\d+) ops/sec", text), re.search(r" P99: ([\d.]+)", text)
    if not rate or not tail:
        raise LanewayError(f"db_bench gave no figures:\n{text}")
    return {"ops/s": float(rate[1]), "p99 µs": float(tail[1])}


@contextmanager
def yielding_to_kernel_threads() -> Iterator[None]:
    """Gives this session the least weight, where the scheduler groups tasks by session.

    A loop device's I/O passes through a kernel thread. With no idle CPU, that would wait for
    milliseconds behind a target or a neighbour that polls.
    """
    group = Path("/proc/self/autogroup")
    words = group.read_text().split() if group.exists() else []
    with ExitStack() as stack:
        if words:
            group.write_text("19")
            stack.callback(group.write_text, words[-1])
        yield


def rocksdb(beside: Workload) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        duration = f"--duration={max(round(2 * seconds), 1)}"
        reading = "--use_existing_db", duration, "--benchmark_write_rate_limit=1048576"
        with ext4_on(url_of(peer, "tcp")) as folder:
            # So that both targets' reads meet the same keys, however far the timed fill gets.
            db_bench(folder / "loaded", "fillseq", KEY_COUNT)
            output_of("sync", "--file-system", folder)
            with yielding_to_kernel_threads(), neighbours(peer, beside, polite=True) as theirs:
                fill = db_bench(folder / "new", "fillrandom", KEY_COUNT, "--sync", duration)
                read = db_bench(folder / "loaded", "readwhilewriting", KEY_COUNT, *reading)
        figures = {f"fill: {name}": value for name, value in fill.items()}
        figures |= {f"read while writing: {name}": value for name, value in read.items()}
        return figures | theirs

    return measure
