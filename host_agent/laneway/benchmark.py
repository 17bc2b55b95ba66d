"""`make bench`: laneway beside SPDK's target. docs/performance.md has the method."""

import itertools
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
from rich.console import Console
from rich.table import Table

from laneway import lab, load, paths
from laneway.errors import LanewayError
from laneway.load import Client, Connection, Workload
from laneway.rpc import NoTargetError, Rpc

VOLUME_BYTES = 1 << 30
SPDK_MEMORY_MIB = 2048
SPDK_HOST_MEMORY_MIB = 512
WARMUP_S = 0.5
Figures = dict[str, float]


@dataclass(frozen=True)
class Peer:
    name: str
    pid: int
    url: str


@dataclass(frozen=True)
class Case:
    name: str
    quiet: Workload | None = None
    busy: Workload | None = None
    busy_count: int = 1
    one_client: bool = False  # liblaneway with a lane for each, instead of stock hosts
    direct: bool = False  # on laneway; SPDK gets a stock host


def busy(io_bytes: int, read_percent: int) -> Workload:
    return Workload(
        "busy", io_bytes=io_bytes, read_percent=read_percent, depth=128, lane="throughput"
    )


QUIET = Workload("quiet", lane="latency")
CASES = (
    Case("4k read, depth 128", busy=busy(4096, 100)),
    Case("4k write, depth 128", busy=busy(4096, 0)),
    Case("4k read, depth 1", quiet=QUIET),
    Case("4k write, depth 1", quiet=Workload("quiet", read_percent=0)),
    Case("128k read, depth 128", busy=busy(128 << 10, 100)),
    Case("128k write, depth 128", busy=busy(128 << 10, 0)),
    Case("quiet beside four 4k readers", QUIET, busy(4096, 100), 4),
    Case("quiet beside four 128k readers", QUIET, busy(128 << 10, 100), 4),
    Case("one client, beside its 4k writes", QUIET, busy(4096, 0), one_client=True),
    Case("one client, beside its 128k writes", QUIET, busy(128 << 10, 0), one_client=True),
    Case("direct 4k read, depth 128", busy=busy(4096, 100), direct=True),
    Case("direct 4k write, depth 128", busy=busy(4096, 0), direct=True),
    Case("direct 4k read, depth 1", quiet=QUIET, direct=True),
    Case("direct 128k read, depth 128", busy=busy(128 << 10, 100), direct=True),
    Case("direct 128k write, depth 128", busy=busy(128 << 10, 0), direct=True),
)
FLOOR = Peer("bare ring", 0, "")


def configure_spdk(rpc: Rpc, port: int) -> None:
    rpc.call("framework_wait_init")
    # A queue holds one command fewer than its depth.
    rpc.call(
        "nvmf_create_transport",
        trtype="TCP",
        zcopy=True,
        in_capsule_data_size=8192,
        max_queue_depth=129,
    )
    rpc.call("bdev_malloc_create", name="lab", num_blocks=VOLUME_BYTES // 512, block_size=512)
    rpc.call("nvmf_create_subsystem", nqn=lab.VOLUME_NQN, allow_any_host=True)
    rpc.call("nvmf_subsystem_add_ns", nqn=lab.VOLUME_NQN, namespace={"bdev_name": "lab"})
    place = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(port)}
    rpc.call("nvmf_subsystem_add_listener", nqn=lab.VOLUME_NQN, listen_address=place)


@contextmanager
def running_spdk(*options: str) -> Iterator[tuple[int, Rpc]]:
    """Yields the process id and RPC client of an unconfigured nvmf_tgt."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = ["nvmf_tgt", "--no-pci", "-r", f"{folder}/{paths.RPC_SOCKET_NAME}", *options]
        command += ["-m", f"[{lab.target_and_host_cpus()[0]}]", "--disable-cpumask-locks"]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                while process.poll() is None:
                    try:
                        rpc = Rpc(Path(folder))
                    except NoTargetError:
                        time.sleep(0.05)
                        continue
                    with rpc:
                        yield process.pid, rpc
                    return
                log.seek(0)
                raise LanewayError(f"SPDK's target did not start:\n{log.read()}")
            finally:
                process.kill()


def free_hugepages_mib() -> int:
    return 2 * int(Path("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages").read_text())


@contextmanager
def spdk_peer() -> Iterator[Peer]:
    if free_hugepages_mib() < SPDK_MEMORY_MIB + SPDK_HOST_MEMORY_MIB:
        raise LanewayError(
            "SPDK needs hugepages to do its best; mount hugetlbfs and run "
            f"`sysctl vm.nr_hugepages={(SPDK_MEMORY_MIB + SPDK_HOST_MEMORY_MIB) // 2}`"
        )
    port = lab.free_port()
    with running_spdk("-s", str(SPDK_MEMORY_MIB), "--huge-unlink") as (pid, rpc):
        configure_spdk(rpc, port)
        yield Peer("SPDK", pid, lab.url(port))


@contextmanager
def only_running(peer: Peer, peers: list[Peer]) -> Iterator[None]:
    """An idle target still polls, and would take the other's core."""
    others = [other.pid for other in peers if other != peer]
    for pid in others:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in others:
            os.kill(pid, signal.SIGCONT)


def clients(case: Case, peer: Peer) -> list[Client]:
    url = peer.url
    tenants = {lab.QUIET_TENANT: case.quiet} if case.quiet else {}
    if case.busy:
        tenants |= dict.fromkeys(lab.BUSY_TENANTS[: case.busy_count], case.busy)
    workloads = [replace(workload, name=name) for name, workload in tenants.items()]
    if case.direct and peer.name == "laneway":
        return [Client(Connection(url, lab.host_nqn(lab.LOCAL_TENANT), path="direct"), workloads)]
    if case.one_client:
        return [Client(Connection(url, lab.host_nqn(lab.QUIET_TENANT)), workloads)]
    return [
        Client(Connection(url, lab.host_nqn(each.name), stock=True), [each]) for each in workloads
    ]


def measure_floor(workload: Workload, seconds: float) -> Figures:
    command = [paths.program("laneway-floor"), *lab.target_and_host_cpus()]
    command += ["read" if workload.read_percent else "write", workload.io_bytes, workload.depth]
    iops = float(subprocess.check_output([*map(str, command), str(round(seconds * 1000))]))
    if workload.depth == 1:
        return {"mean µs": 1e6 / iops}
    return (
        {"IOPS": iops} if workload.io_bytes == 4096 else {"MiB/s": iops * workload.io_bytes / 2**20}
    )


def measure(case: Case, peer: Peer, seconds: float) -> Figures:
    if peer == FLOOR:
        return measure_floor(case.busy or QUIET, seconds)
    cpu = lab.target_and_host_cpus()[1]
    report = load.run([clients(case, peer)], seconds, warmup_s=WARMUP_S, force=True, cpu=cpu)
    if report["total"]["errors"]:
        raise LanewayError(f"{case.name} had errors on {peer.name}")
    quiet = report["workloads"].pop(lab.QUIET_TENANT, None)
    figures = {"mean µs": quiet["mean_us"], "p99 µs": quiet["p99_us"]} if quiet else {}
    if quiet and case.direct:
        figures["p99.99 µs"] = quiet["p9999_us"]
    if case.busy:
        label, key = ("IOPS", "iops") if case.busy.io_bytes == 4096 else ("MiB/s", "mib_s")
        figures[label] = sum(each[key] for each in report["workloads"].values())
    return figures


def measure_with_spdk_host(rw: str, depth: int, peer: Peer, seconds: float) -> Figures:
    port = urlsplit(peer.url).port
    place = f"trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:{port} subnqn:{lab.VOLUME_NQN}"
    tenant = lab.QUIET_TENANT if depth == 1 else lab.BUSY_TENANTS[0]
    command = ["spdk_nvme_perf", "-r", f"{place} hostnqn:{lab.host_nqn(tenant)}", "-w", rw]
    command += [
        "-q",
        str(depth),
        "-o",
        "4096",
        "-t",
        str(max(round(seconds), 1)),
        "-s",
        str(SPDK_HOST_MEMORY_MIB),
    ]
    command += ["-c", f"[{lab.target_and_host_cpus()[1]}]"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    total = next(line for line in output.splitlines() if line.startswith("Total"))
    iops, _, mean_us = map(float, total.partition(":")[2].split()[:3])
    return {"mean µs": mean_us} if depth == 1 else {"IOPS": iops}


def measurements(with_spdk: bool) -> dict[str, Callable[[Peer, float], Figures]]:
    rows: dict[str, Callable[[Peer, float], Figures]]
    rows = {case.name: partial(measure, case) for case in CASES}
    if with_spdk and shutil.which("spdk_nvme_perf"):
        for kind, depth in itertools.product(("read", "write"), (128, 1)):
            name = f"SPDK's initiator, 4k {kind}, depth {depth}"
            rows[name] = partial(measure_with_spdk_host, f"rand{kind}", depth)
    return rows


def describe_runs(runs: list[float]) -> str:
    if not runs:
        return "-"
    median = statistics.median(runs)
    digits = 2 if median < 10 else 1 if median < 100 else 0
    return f"{median:,.{digits}f} ({min(runs):,.{digits}f} to {max(runs):,.{digits}f})"


def results_table(
    samples: dict[tuple[str, str], dict[str, list[float]]], names: list[str]
) -> Table:
    table = Table("load", "figure", *(f"{name}: median (range)" for name in names), "ratio to SPDK")
    for (case, figure), by_peer in samples.items():
        ours, theirs = by_peer["laneway"], by_peer["SPDK"]
        ratio = f"{statistics.median(ours) / statistics.median(theirs):.3g}" if theirs else "-"
        table.add_row(case, figure, *(describe_runs(by_peer[name]) for name in names), ratio)
    return table


def main(
    rounds: Annotated[int, typer.Option(min=1)] = 5,
    seconds: Annotated[float, typer.Option(min=0.1)] = 2,
    only: Annotated[str, typer.Option(help="Run the loads whose names match this pattern.")] = "",
) -> None:
    samples: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        server, url = stack.enter_context(lab.running_target(VOLUME_BYTES))
        peers = [Peer("laneway", server.target.pid, url)]
        if shutil.which("nvmf_tgt"):
            peers.append(stack.enter_context(spdk_peer()))
        else:
            print("SPDK's nvmf_tgt is not on PATH: measuring laneway alone", file=sys.stderr)
        for peer in peers:
            with only_running(peer, peers):
                load.fill(Connection(peer.url, lab.host_nqn(lab.BUSY_TENANTS[0])))
        rows = {
            name: row for name, row in measurements(len(peers) > 1).items() if re.search(only, name)
        }
        everyone = [*peers, FLOOR]
        for number, (name, row), peer in itertools.product(range(rounds), rows.items(), everyone):
            if peer == FLOOR and not name.startswith("direct"):
                continue
            with only_running(peer, peers):
                figures = row(peer, seconds)
            print(f"round {number + 1}, {name}, {peer.name}: {figures}", file=sys.stderr)
            for figure, value in figures.items():
                samples[name, figure][peer.name].append(value)
    Console(width=200).print(results_table(samples, [peer.name for peer in everyone]))


if __name__ == "__main__":
    try:
        typer.run(main)
    except LanewayError as error:
        sys.exit(f"laneway: {error}")
