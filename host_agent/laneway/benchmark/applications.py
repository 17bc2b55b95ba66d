"""Programs that reach a volume through an adapter, as measures."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from laneway import lab, load, paths
from laneway.benchmark import measures
from laneway.benchmark.measures import Figures, Measure
from laneway.benchmark.nfs import NfsPeer
from laneway.benchmark.peers import Peer
from laneway.errors import LanewayError
from laneway.load import Report, Workload

ADAPTER_DIR = Path(sys.prefix, "lib", "laneway")
FIO_ENGINE = ADAPTER_DIR / "fio-laneway.so"
NBDKIT_PLUGIN = ADAPTER_DIR / "nbdkit-laneway-plugin.so"
HDF5_DRIVER = ADAPTER_DIR / "hdf5" / "libh5laneway.so"
HDF5_ENVIRONMENT = {"HDF5_DRIVER": "laneway", "HDF5_PLUGIN_PATH": str(HDF5_DRIVER.parent)}
KERNEL_VOLUMES = tuple(f"kernel-{number}" for number in range(1, 5))
PATIENCE_S = 120
KEY_COUNT = 100_000


def on_host_cpu(*command: object) -> list[str]:
    return ["taskset", "--cpu-list", *map(str, (lab.target_and_host_cpus()[1], *command))]


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE_S)
    if result.returncode:
        raise LanewayError(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def tenant_on(path: str) -> str:
    return lab.QUIET_TENANT if path == "tcp" else lab.LOCAL_TENANT


def url_of(peer: Peer, path: str, volume: str = "lab") -> str:
    return f"{peer.volume_url(volume)}?path={path}&hostnqn={lab.host_nqn(tenant_on(path))}"


class EnoughError(Exception):
    pass


@contextmanager
def neighbours(peer: Peer, workload: Workload | None, polite: bool = False) -> Iterator[Figures]:
    """Four stock throughput tenants. What is yielded gets their rate when the block ends.

    They share the application's CPU. If `polite`, they give it up whenever the application wakes.
    """
    figures: Figures = {}
    if not workload:
        yield figures
        return
    clients = [measures.stock(peer, name, workload, "small") for name in lab.BUSY_TENANTS]
    started, enough = threading.Event(), threading.Event()
    samples: list[tuple[float, int]] = []

    def note(report: Report) -> None:
        samples.append((report["elapsed_s"], sum(report["ios"].values())))
        started.set()
        if enough.is_set() and len(samples) > 1:
            raise EnoughError

    def drive() -> None:
        try:
            if polite:
                os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            with suppress(EnoughError):
                load_cpu = lab.target_and_host_cpus()[1]
                load.run([clients], PATIENCE_S, cpu=load_cpu, on_progress=note)
                raise LanewayError("the neighbours ended before the application did")
        finally:
            started.set()

    with ThreadPoolExecutor(1) as pool:
        driving = pool.submit(drive)
        try:
            started.wait()
            yield figures
        finally:
            enough.set()
        driving.result()
    (start_s, start_count), (end_s, end_count) = samples[0], samples[-1]
    iops = (end_count - start_count) / (end_s - start_s)
    for unit, rate in measures.rate_figure(workload, iops).items():
        figures[f"neighbours' {unit}"] = rate


@dataclass(frozen=True)
class Kernel:
    dataset_count: int
    element_count: int
    piece_count: int  # elements of one dataset that a call moves

    @property
    def mib(self) -> float:
        return self.dataset_count * self.element_count * 4 / 2**20

    def command(self, direction: str, name: object) -> list[str]:
        shape = self.dataset_count, self.element_count, self.piece_count
        return on_host_cpu(paths.program("laneway-particles"), direction, name, *shape)


def run_together(commands: Sequence[list[str]], environment: Mapping[str, str]) -> list[float]:
    """Returns seconds from the first open to the last close, and from opened to flushed."""
    with ExitStack() as stack:
        pipe, variables = subprocess.PIPE, {**os.environ, **HDF5_ENVIRONMENT, **environment}
        kernels = [
            stack.enter_context(subprocess.Popen(each, stdin=pipe, stdout=pipe, env=variables))
            for each in commands
        ]
        for kernel in kernels:
            assert kernel.stdout
            kernel.stdout.readline()
        for kernel in kernels:
            assert kernel.stdin
            os.write(kernel.stdin.fileno(), b"\n")
        lines = [kernel.stdout.readline().split() for kernel in kernels if kernel.stdout]
    if any(kernel.returncode for kernel in kernels):
        raise LanewayError(f"{' '.join(commands[0])} failed")
    start, opened, moved, closed = zip(*(map(int, line) for line in lines), strict=True)
    return [(max(closed) - min(start)) / 1e9, (max(moved) - min(opened)) / 1e9]


def write_and_read(kernel: Kernel, names: Sequence[str], environment: Mapping[str, str]) -> Figures:
    figures, total_mib = {}, kernel.mib * len(names)
    for direction in "write", "read":
        commands = [kernel.command(direction, name) for name in names]
        whole_s, moving_s = run_together(commands, environment)
        figures[f"{direction} MiB/s"] = total_mib / moving_s
        figures[f"{direction}: open and close, ms"] = (whole_s - moving_s) * 1000
    return figures


def make_ready(urls: Sequence[str]) -> None:
    """The first file on a volume pays for a look at what else might be there."""
    for url in urls:
        output_of(paths.program("laneway-hdf5"), "erase", url, "--force")
        run_together([Kernel(1, 1, 1).command("write", url)], {})


def hdf5(
    kernel: Kernel, path: str, coalescing: bool = True, beside: Workload | None = None
) -> Measure:
    settings = {"HDF5_DRIVER_CONFIG": f"coalescing={'on' if coalescing else 'off'}"}

    def measure(peer: Peer, _: float) -> Figures:
        if isinstance(peer, NfsPeer):
            with peer.namespace.entered():
                preload = {"LD_PRELOAD": str(paths.program("laneway-over-nfs.so"))}
                return write_and_read(kernel, [peer.url], settings | preload)
        make_ready([url_of(peer, path)])
        with neighbours(peer, beside) as theirs:
            figures = write_and_read(kernel, [url_of(peer, path)], settings)
        return figures | theirs

    return measure


def hdf5_together(kernel: Kernel, local_count: int) -> Measure:
    def measure(peer: Peer, _: float) -> Figures:
        urls = [
            url_of(peer, "direct" if number < local_count else "tcp", volume)
            for number, volume in enumerate(KERNEL_VOLUMES)
        ]
        make_ready(urls)
        return {name: v for name, v in write_and_read(kernel, urls, {}).items() if "MiB" in name}

    return measure


def fio(workload: Workload, path: str) -> Measure:
    """As `measures.alone` drives it."""
    tenant = lab.QUIET_TENANT if workload.depth == 1 else lab.BUSY_TENANTS[0]

    def measure(peer: Peer, seconds: float) -> Figures:
        job = {
            "name": "bench",
            "ioengine": f"external:{FIO_ENGINE}",
            "url": peer.url,
            "hostnqn": lab.host_nqn(tenant if path == "tcp" else lab.LOCAL_TENANT),
            "path": path,
            "lane": workload.lane,
            "rw": "randread" if workload.read_percent else "randwrite",
            "bs": workload.io_bytes,
            "iodepth": workload.depth,
            "iodepth_batch_submit": workload.depth,
            "iodepth_batch_complete_max": workload.depth,
            "norandommap": 1,
            "gtod_reduce": 1,
            "scramble_buffers": 0,
            "time_based": 1,
            "ramp_time": f"{round(seconds * measures.WARMUP_SHARE * 1000)}ms",
            "runtime": f"{round(seconds * 1000)}ms",
            "output-format": "json",
        }
        text = output_of(*on_host_cpu("fio", *(f"--{key}={value}" for key, value in job.items())))
        (result,) = json.loads(text[text.index("{") :])["jobs"]
        iops = result["read"]["iops"] + result["write"]["iops"]
        return measures.figures_of(workload, iops, workload.depth * 1e6 / iops)

    return measure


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
    command = [f"--benchmarks={benchmark}", f"--db={folder}/db", f"--num={key_count}", *options]
    command += ["--histogram", "--seed=1", "--compression_type=none", "--bloom_bits=10"]
    command += ["--write_buffer_size=2097152", "--cache_size=0", "--use_direct_reads"]
    command += ["--use_direct_io_for_flush_and_compaction"]
    text = output_of(*on_host_cpu("db_bench", *command))
    rate, tail = re.search(r"op (\d+) ops/sec", text), re.search(r" P99: ([\d.]+)", text)
    if not rate or not tail:
        raise LanewayError(f"db_bench gave no figures:\n{text}")
    return {"ops/s": float(rate[1]), "p99 µs": float(tail[1])}


def rocksdb(path: str, beside: Workload | None) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        reading = "--use_existing_db", f"--duration={max(round(2 * seconds), 1)}"
        reading_options = *reading, "--benchmark_write_rate_limit=1048576"
        with ext4_on(url_of(peer, path)) as folder, neighbours(peer, beside, True) as theirs:
            fill = db_bench(folder, "fillseq", KEY_COUNT, "--sync", "--batch_size=1000")
            read = db_bench(folder, "readwhilewriting", KEY_COUNT, *reading_options)
        figures = {f"fill: {name}": value for name, value in fill.items()}
        figures |= {f"read while writing: {name}": value for name, value in read.items()}
        return figures | theirs

    return measure
