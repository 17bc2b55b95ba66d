"""`laneway demo`: a quiet tenant beside four busy ones, without lanes, with them, and local."""

import json
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column, Table

from laneway import load
from laneway.errors import LanewayError, printable
from laneway.lab import sandbox
from laneway.load import Client, Connection, Report, Workload
from laneway.rpc import Rpc

VOLUME_BYTES = 256 << 20
BUSY_IO_BYTES = 4 << 10
BUSY_DEPTH = 128
WARMUP_S = 0.5
FILE_VOLUME = "file"


@dataclass(frozen=True)
class Phase:
    title: str
    quiet_lane: str
    busy_tenants: tuple[str, ...]
    local: bool = False
    without: tuple[str, ...] = ()


# Not in the latency lane, or slices would stay short for the start of the next run.
ALONE = Phase("alone", "throughput", ())
FULL_QUEUE = Phase("full queue", "throughput", sandbox.BUSY_TENANTS, without=("device_depth",))
LANES_OFF = Phase("lanes off", "throughput", sandbox.BUSY_TENANTS)
LANES_ON = Phase("lanes on", "latency", sandbox.BUSY_TENANTS)
LOCAL = Phase("local, alone", "latency", (), local=True)
MEMORY_PHASES = ALONE, LANES_OFF, LANES_ON, LOCAL
FILE_PHASES = ALONE, FULL_QUEUE, LANES_OFF, LANES_ON, LOCAL


def clients(url: str, phase: Phase) -> list[Client]:
    quiet = Workload(sandbox.QUIET_TENANT, verify=True)
    if phase.local:
        return [
            Client(Connection(url, sandbox.host_nqn(sandbox.LOCAL_TENANT), path="direct"), [quiet])
        ]
    workloads = [quiet] + [
        Workload(name, io_bytes=BUSY_IO_BYTES, depth=BUSY_DEPTH, verify=True)
        for name in phase.busy_tenants
    ]
    return [Client(Connection(url, sandbox.host_nqn(each.name)), [each]) for each in workloads]


def run_phase(url: str, phase: Phase, seconds: float, progress: Progress) -> Report:
    task = progress.add_task(phase.title, total=WARMUP_S + seconds, note="")

    def show(update: Report) -> None:
        counts, measured_s = update["ios"], max(update["elapsed_s"] - WARMUP_S, 0.01)
        busy_mib = sum(counts[name] for name in phase.busy_tenants) * BUSY_IO_BYTES / 2**20
        note = f"quiet {counts[sandbox.QUIET_TENANT]:>7,} reads"
        note += f", busy {busy_mib / min(measured_s, seconds):>5,.0f} MiB/s" * bool(busy_mib)
        progress.update(task, completed=update["elapsed_s"], note=note)
        if not progress.console.is_terminal and int(update["elapsed_s"] * 5) % 5 == 0:
            progress.console.print(f"{phase.title}: {note}")

    cpu = sandbox.target_and_host_cpus()[1]
    return load.run([clients(url, phase)], seconds, warmup_s=WARMUP_S, cpu=cpu, on_progress=show)


def results_table(reports: dict[Phase, Report]) -> Table:
    figures = ("quiet p50 µs", "quiet p99 µs", "quiet IOPS", "busy MiB/s")
    table = Table("", *(Column(title, justify="right") for title in figures))
    for phase, report in reports.items():
        quiet = report["workloads"][sandbox.QUIET_TENANT]
        busy_mib_s = sum(report["workloads"][name]["mib_s"] for name in phase.busy_tenants)
        cells = [f"{quiet[key]:,.{int(quiet[key] < 10)}f}" for key in ("p50_us", "p99_us", "iops")]
        table.add_row(phase.title, *cells, f"{busy_mib_s:,.0f}" if phase.busy_tenants else "-")
    return table


def describe_storage(rpc: Rpc, folder: Path | None) -> str:
    size = f"{VOLUME_BYTES >> 20} MiB"
    if not folder:
        return f"{size} of memory. To try a disk, give --folder"
    command = ["findmnt", "--json", "--output", "FSTYPE,SOURCE", "--target", str(folder)]
    mount = json.loads(subprocess.check_output(command))["filesystems"][-1]
    (bdev,) = rpc.call("bdev_get_bdevs", name=FILE_VOLUME)
    how = "with O_DIRECT" if bdev["driver_specific"]["laneway"]["direct"] else "in the page cache"
    return f"a file of {size} in {folder}, on {mount['fstype']} ({mount['source']}), {how}"


def start_target(stack: ExitStack, folder: Path | None) -> tuple[Rpc, str]:
    if folder:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)), "demo.img")
        # Only the fill writes, and it need not be durable.
        volume: dict[str, object] = {
            "name": FILE_VOLUME,
            "backend": "file",
            "path": path.absolute(),
        }
        volume |= {"size": VOLUME_BYTES, "write_cache": True}
        server, _ = stack.enter_context(sandbox.running_target(BUSY_IO_BYTES, [volume]))
        url = sandbox.url(server.config.listener[0].address.port, volume=FILE_VOLUME)
    else:
        server, url = stack.enter_context(sandbox.running_target(VOLUME_BYTES))
    return stack.enter_context(Rpc(server.config.run_dir)), url


def demo(seconds: float, folder: Path | None) -> None:
    console = Console(highlight=False)
    console.print(
        "A quiet tenant reads 4 KiB at a time, one after another. Four busy tenants each keep\n"
        f"{BUSY_DEPTH} such reads in flight. All share one volume and one target core.\n"
        "From lanes off to on, one entry in the P4 table changes: the quiet tenant's lane.\n"
        "Last, a tenant on this machine does the same reads through shared memory.\n",
        soft_wrap=True,
    )
    if folder:
        console.print(
            "Even with lanes off, laneway keeps a disk's queue short, and the tenants take turns.\n"
            "The run with a full queue turns that off too: every read goes straight to the disk.\n",
            soft_wrap=True,
        )
    reports: dict[Phase, Report] = {}
    columns = TextColumn("{task.description}"), BarColumn(20), TextColumn("{task.fields[note]}")
    with ExitStack() as stack:
        rpc, url = start_target(stack, folder)
        storage = describe_storage(rpc, folder)
        load.fill(Connection(url, sandbox.host_nqn(sandbox.BUSY_TENANTS[0])), verify=True)
        with Progress(
            *columns, console=console, auto_refresh=True, refresh_per_second=5
        ) as progress:
            for phase in FILE_PHASES if folder else MEMORY_PHASES:
                rpc.call("laneway_tenant_set", name=sandbox.QUIET_TENANT, lane=phase.quiet_lane)
                rpc.call("laneway_set_tuning", without=list(phase.without))
                reports[phase] = run_phase(url, phase, seconds, progress)
    console.print(results_table(reports))

    totals = [report["total"] for report in reports.values()]
    verified = sum(total["verified"] for total in totals)
    wrong = sum(total["errors"] + total["unverified"] for total in totals)
    if wrong:
        raise LanewayError(f"{wrong:,} reads failed or returned the wrong data")
    p99_us = {
        phase: report["workloads"][sandbox.QUIET_TENANT]["p99_us"]
        for phase, report in reports.items()
    }
    for phase, words in (FULL_QUEUE, "a full queue"), (LANES_OFF, "lanes off"):
        if phase in p99_us:
            ratio = p99_us[phase] / max(p99_us[LANES_ON], 1)
            console.print(
                f"The quiet tenant's p99 with {words} is {ratio:.1f}x that with lanes on."
            )
    console.print(f"Data verified: {verified:,} reads, 0 errors.")
    cpus = "CPU {} for the target and CPU {} for the tenants".format(
        *sandbox.target_and_host_cpus()
    )
    print(f"It ran over loopback, with {cpus}.")
    print(printable(f"The volume was {storage}."))
