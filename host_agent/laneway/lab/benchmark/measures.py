"""What one cell of a benchmark does. Each function returns a measure, to be run many times."""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from laneway import load, paths
from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark.peers import SPDK_HOST_MEMORY_MIB, Peer
from laneway.load import Client, Connection, Mechanism, Report, Workload

Figures = dict[str, float]
Measure = Callable[[Peer, float], Figures]  # for so many seconds
WARMUP_SHARE = 0.25
MAX_WARMUP_S = 1
PATIENCE_S = 120
REMEMBERED_S = 0.25
QUIET = Workload("quiet", lane="latency")
QUIET_TAIL, WIRE_TAIL = "quiet p99 µs", "quiet p99 µs, wire to wire"


def output_of(*command: object, timeout_s: float | None = PATIENCE_S) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=timeout_s)
    if result.returncode:
        raise LanewayError(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def busy(io_bytes: int = 4096, read_percent: int = 100, depth: int = 128) -> Workload:
    lane = "throughput" if depth > 1 else "latency"
    return Workload("busy", io_bytes=io_bytes, read_percent=read_percent, depth=depth, lane=lane)


def stock(peer: Peer, tenant: str, workload: Workload, volume: str = "lab") -> Client:
    connection = Connection(peer.volume_url(volume), sandbox.host_nqn(tenant), stock=True)
    return Client(connection, [replace(workload, name=tenant)])


def warmup_s(seconds: float) -> float:
    return min(seconds * WARMUP_SHARE, MAX_WARMUP_S)


def drive(
    peer: Peer,
    clients: list[Client],
    seconds: float,
    idle: Sequence[Connection] = (),
    on_progress: Callable[[Report], None] | None = None,
    warm: bool = True,
) -> Report:
    report = load.run(
        [clients],
        seconds,
        warmup_s=warmup_s(seconds) if warm else 0,
        force=True,
        cpu=sandbox.target_and_host_cpus()[1],
        idle=idle,
        on_progress=on_progress,
        port=peer.port,
    )
    if report["total"]["errors"]:
        raise LanewayError(f"a load on {clients[0].connection.url} had errors")
    return report


def rate_figure(workload: Workload, iops: float) -> Figures:
    if workload.io_bytes == 4096:
        return {"K IOPS": iops / 1000}
    return {"MiB/s": iops * workload.io_bytes / 2**20}


def figures_of(workload: Workload, iops: float, mean_us: float) -> Figures:
    return {"mean µs": mean_us} if workload.depth <= 8 else rate_figure(workload, iops)


def alone(
    workload: Workload,
    path: str = "stock",
    tail: str = "",
    volume: str = "lab",
    window: int | None = None,
    without: Mechanism | None = None,
) -> Measure:
    """One client. `tail` is a quantile to report too, such as "p99.99"."""
    tenant = sandbox.QUIET_TENANT if workload.depth == 1 else sandbox.BUSY_TENANTS[0]

    def measure(peer: Peer, seconds: float) -> Figures:
        client = stock(peer, tenant, workload, volume)
        if path != "stock":
            host = sandbox.host_nqn(tenant if path == "tcp" else sandbox.LOCAL_TENANT)
            url = client.connection.url
            client = Client(
                Connection(url, host, path=path, window_size=window, without=without), [workload]
            )
        total = drive(peer, [client], seconds)["total"]
        tails = {f"{tail} µs": total[f"{tail.replace('.', '')}_us"]} if tail else {}
        return figures_of(workload, total["iops"], total["mean_us"]) | tails

    return measure


def beside(
    workload: Workload,
    quiet_count: int = 1,
    busy_count: int = 4,
    volumes: tuple[str, str] = ("lab", "lab"),
) -> Measure:
    """Stock latency tenants at depth 1, and stock throughput tenants."""
    quiet, others = sandbox.QUIET_TENANTS[:quiet_count], sandbox.THROUGHPUT_TENANTS[:busy_count]

    def measure(peer: Peer, seconds: float) -> Figures:
        stamped = replace(QUIET, wire_to_wire=True)
        clients = [stock(peer, name, stamped, volumes[0]) for name in quiet]
        clients += [stock(peer, name, workload, volumes[1]) for name in others]
        got = drive(peer, clients, seconds)["workloads"]
        figures = {
            figure: max(got[name][key] if got[name]["ios"] else seconds * 1e6 for name in quiet)
            for figure, key in [(WIRE_TAIL, "wire_p99_us"), (QUIET_TAIL, "p99_us")]
            if quiet
        }
        iops = sum(got[name]["iops"] for name in others)
        return figures | (rate_figure(workload, iops) if others else {})

    return measure


def both_lanes(workload: Workload) -> Measure:
    """One liblaneway client, with a queue for each lane."""

    def measure(peer: Peer, seconds: float) -> Figures:
        client = Client(
            Connection(peer.url, sandbox.host_nqn(sandbox.QUIET_TENANT), path="tcp"),
            [QUIET, workload],
        )
        got = drive(peer, [client], seconds)["workloads"]
        return {QUIET_TAIL: got["quiet"]["p99_us"]} | rate_figure(workload, got["busy"]["iops"])

    return measure


@cache
def floor_program() -> subprocess.Popen[str]:
    """It ends when its input does, with this process."""
    command = [str(paths.program("laneway-floor")), *map(str, sandbox.target_and_host_cpus())]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def floor(kind: str, workload: Workload) -> Measure:
    """A bare "ring" or "socket" loop that moves the same bytes."""

    def measure(_: Peer, seconds: float) -> Figures:
        loop = floor_program()
        assert loop.stdin
        assert loop.stdout
        shape = "read" if workload.read_percent else "write", workload.io_bytes, workload.depth
        print(kind, *shape, round(seconds * 1000), file=loop.stdin, flush=True)
        iops = float(loop.stdout.readline())
        return figures_of(workload, iops, workload.depth * 1e6 / iops)

    return measure


def spdk_host(workload: Workload) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        url = urlsplit(peer.url)
        tenant = sandbox.QUIET_TENANT if workload.depth == 1 else sandbox.BUSY_TENANTS[0]
        place = f"trtype:TCP adrfam:IPv4 traddr:{url.hostname} trsvcid:{url.port}"
        place += f" subnqn:{sandbox.volume_nqn()} hostnqn:{sandbox.host_nqn(tenant)}"
        options = {"-r": place, "-w": "randrw", "-M": workload.read_percent, "-q": workload.depth}
        options |= {
            "-o": workload.io_bytes,
            "-t": max(round(seconds), 1),
            "-s": SPDK_HOST_MEMORY_MIB,
        }
        options |= {"-c": f"[{sandbox.target_and_host_cpus()[1]}]"}
        words = (word for pair in options.items() for word in pair)
        output = output_of("spdk_nvme_perf", *words, timeout_s=None)
        total = next(line for line in output.splitlines() if line.startswith("Total"))
        iops, _, mean_us = map(float, total.partition(":")[2].split()[:3])
        return figures_of(workload, iops, mean_us)

    return measure


def having(
    inner: Measure, method: str, during: dict[str, object], after: dict[str, object]
) -> Measure:
    """Changes a setting over RPC for as long as the measure runs."""

    def measure(peer: Peer, seconds: float) -> Figures:
        peer.rpc.call(method, **after | during)
        try:
            return inner(peer, seconds)
        finally:
            peer.rpc.call(method, **after)

    return measure


def rested(inner: Measure) -> Measure:
    """A device remembers its users for a moment."""

    def measure(peer: Peer, seconds: float) -> Figures:
        time.sleep(REMEMBERED_S)
        return inner(peer, seconds)

    return measure


def tuned(inner: Measure, **settings: object) -> Measure:
    return having(inner, "laneway_set_tuning", settings, {})


def with_tenant(inner: Measure, name: str, **settings: object) -> Measure:
    lane = "throughput" if name in sandbox.THROUGHPUT_TENANTS else "latency"
    usual = {"name": name, "lane": lane, "weight": 1, "max_iops": 0, "max_bandwidth": 0}
    return having(inner, "laneway_tenant_set", settings, usual)


def weights(workload: Workload, volume: str = "lab") -> Measure:
    wanted = dict(zip(sandbox.BUSY_TENANTS, (1, 2, 4), strict=False))

    def shares(peer: Peer, seconds: float) -> Figures:
        got = drive(peer, [stock(peer, name, workload, volume) for name in wanted], seconds)
        iops = got["total"]["iops"]
        errors = (
            got["workloads"][name]["iops"] / iops * 7 / weight - 1
            for name, weight in wanted.items()
        )
        return {"worst share's error %": 100 * max(map(abs, errors))} | rate_figure(workload, iops)

    measure: Measure = shares
    for name, weight in wanted.items():
        measure = with_tenant(measure, name, weight=weight)
    return measure


def capped(workload: Workload, key: str, cap: int) -> Measure:
    """Beside an equal neighbour that has no cap."""
    tenant, neighbour = sandbox.BUSY_TENANTS[:2]

    def measure(peer: Peer, seconds: float) -> Figures:
        got = drive(peer, [stock(peer, name, workload) for name in (tenant, neighbour)], seconds)
        own, other = (
            rate_figure(workload, got["workloads"][n]["iops"]) for n in (tenant, neighbour)
        )
        return own | {f"the neighbour's {figure}": value for figure, value in other.items()}

    return with_tenant(measure, tenant, **{key: cap})


def silent_hosts(peer: Peer, count: int) -> list[Connection]:
    tenants = sandbox.THROUGHPUT_TENANTS
    return [
        stock(peer, tenants[number % len(tenants)], QUIET).connection for number in range(count)
    ]


def resident_kib(pid: int) -> int:
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024
    )


def among_silent(queue_count: int) -> Measure:
    """Four busy queues, and silent hosts with a queue each."""

    def measure(peer: Peer, seconds: float) -> Figures:
        sizes_kib = [resident_kib(peer.pid)]
        clients = [stock(peer, name, busy()) for name in sandbox.BUSY_TENANTS]
        idle = silent_hosts(peer, queue_count - len(clients))
        got = drive(
            peer, clients, seconds, idle, lambda _: sizes_kib.append(resident_kib(peer.pid))
        )
        growth = {"KiB for each queue": (max(sizes_kib) - sizes_kib[0]) / queue_count}
        return rate_figure(busy(), got["total"]["iops"]) | (growth if idle else {})

    return measure


def cpu_ns(pid: int) -> int:
    """The process's own clock, which also counts the threads that have ended."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime_ns(clock.value)


def trickle(path: str, iops: float) -> Measure:
    """The target's CPU beside 8 silent hosts, and the latency of commands that find it idle."""

    def measure(peer: Peer, seconds: float) -> Figures:
        samples: list[tuple[float, int]] = []
        connection = Connection(peer.url, sandbox.host_nqn(sandbox.LOCAL_TENANT), path=path)
        total = drive(
            peer,
            [Client(connection, [replace(QUIET, rate=iops)])],
            2 * seconds + 0.6,
            silent_hosts(peer, 8),
            lambda update: samples.append((update["elapsed_s"], cpu_ns(peer.pid))),
        )["total"]
        (start_s, start_ns), (end_s, end_ns) = samples[0], samples[-2]
        figures = {"CPU %": (end_ns - start_ns) / (end_s - start_s) / 1e7}
        return figures | (
            {"mean µs": total["mean_us"], "most µs": total["max_us"]} if total["ios"] else {}
        )

    return measure


def empty_cache(peer: Peer, volume: str) -> None:
    with peer.path_of(volume).open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def load_step(rates: Sequence[int]) -> Measure:
    """Open-loop reads that miss the page cache, at one rate after another."""

    def measure(peer: Peer, seconds: float) -> Figures:
        figures: Figures = {}
        for number, rate in enumerate(rates, start=1):
            empty_cache(peer, "cached")
            counts: list[int] = []

            def count(_: Report, counts: list[int] = counts) -> None:
                devices = peer.rpc.call("laneway_get_status")["devices"]
                counts.extend(each["workers"] for each in devices if each["name"] == "cached")

            client = stock(peer, sandbox.BUSY_TENANTS[0], replace(busy(), rate=rate), "cached")
            total = drive(peer, [client], seconds, on_progress=count)["total"]
            step = f"step {number}, {rate:,} IOPS"
            figures |= {
                f"{step}: mean µs": total["mean_us"],
                f"{step}: workers": counts[len(counts) // 2],
            }
        return figures

    return measure
