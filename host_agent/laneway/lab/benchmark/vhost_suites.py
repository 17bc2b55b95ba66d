"""vhost-user disks under libblkio, beside qemu-storage-daemon, `direct` and fio."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from laneway import paths
from laneway.api.client import Client, route
from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark import fio, peers
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark.disk_suites import BLOCK_BYTES, make_storage
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import LANEWAY, Peer, Peers
from laneway.lab.benchmark.rows import Entry, Row, Suite, loads, ours
from laneway.load import Workload
from laneway.rpc import Rpc

DAEMON, LOAD = "qemu-storage-daemon", "laneway-load-vhost"
TENANTS = [sandbox.QUIET_TENANT, *sandbox.BUSY_TENANTS]
# It has no disk in memory, so it gets a file on tmpfs, by each of its engines.
DAEMON_ENGINES = {"cached": ["io_uring", "threads"], "disk": ["io_uring", "native"]}


def socket_of(peer: Peer, name: str) -> Path:
    return peer.rpc.run_dir / f"{name}.vhost"


def start_daemon(stack: ExitStack, own: Peer, path: Path, kind: str) -> Peer:
    """On the target's core, with an I/O thread that polls."""
    command: list[object] = ["taskset", "--cpu-list", sandbox.target_and_host_cpus()[0], DAEMON]
    command += ["--object", "iothread,id=thread,poll-max-ns=1000000"]
    for engine in DAEMON_ENGINES[kind]:
        direct = "on" if kind == "disk" else "off"
        file = (
            ""
            f"driver=file,node-name={engine},filename={path},aio={engine},cache.direct={direct},locking=off"
        )
        export = f"type=vhost-user-blk,id={engine},node-name={engine},writable=on,iothread=thread"
        place = (
            f"addr.type=unix,addr.path={socket_of(own, engine)},logical-block-size={BLOCK_BYTES}"
        )
        command += ["--blockdev", file, "--export", f"{export},{place}"]
    log = stack.enter_context((own.rpc.run_dir / "daemon.log").open("w+"))
    process = stack.enter_context(subprocess.Popen(list(map(str, command)), stderr=log))
    stack.callback(process.kill)
    while not socket_of(own, DAEMON_ENGINES[kind][-1]).exists():
        if process.poll() is not None:
            log.seek(0)
            raise LanewayError(f"{DAEMON} did not start:\n{log.read()}")
        time.sleep(0.02)
    return Peer(process.pid, own.url, own.rpc)


@contextmanager
def vhost_rig(kind: str) -> Iterator[Peers]:
    """Neither side syncs its file. Beside the one on tmpfs, laneway serves RAM."""
    with ExitStack() as stack:
        path = make_storage(stack, kind)
        file = {
            "name": "file",
            "backend": "file",
            "path": path,
            "block_size": BLOCK_BYTES,
            "write_cache": True,
        }
        server, url = stack.enter_context(
            sandbox.running_target(peers.VOLUME_BYTES, [file], is_for_vms=True)
        )
        own = Peer(server.target.pid, url, stack.enter_context(Rpc(server.config.run_dir)))
        running = peers.fill({LANEWAY: own}, "file", "lab")
        m.output_of("sync")
        api = Client(run_dir=own.rpc.run_dir)
        for tenant in TENANTS:
            order = {
                "volume": "file" if kind == "disk" else "lab",
                "tenant": tenant,
                "socket": str(socket_of(own, tenant)),
            }
            api.call("POST", route("vhosts"), order)
        if shutil.which(DAEMON):
            running[DAEMON] = start_daemon(stack, own, path, kind)
        yield running


def drive(
    peer: Peer, clients: Sequence[tuple[str, Workload]], seconds: float, manner: str = "poll"
) -> list[Figures]:
    words = [
        word
        for name, each in clients
        for word in (socket_of(peer, name), each.io_bytes, each.read_percent, each.depth)
    ]
    pinned = "taskset", "--cpu-list", sandbox.target_and_host_cpus()[1]
    output = m.output_of(*pinned, paths.program(LOAD), manner, m.warmup_s(seconds), seconds, *words)
    return list(map(json.loads, output.splitlines()))


def alone(name: str, workload: Workload, manner: str) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        (got,) = drive(peer, [(name, workload)], seconds, manner)
        return m.figures_of(workload, got["iops"], 1e6 / got["iops"])

    return measure


def beside(workload: Workload, busy_count: int) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        clients = [
            (sandbox.QUIET_TENANT, m.QUIET),
            *((name, workload) for name in sandbox.BUSY_TENANTS[:busy_count]),
        ]
        quiet, *others = drive(peer, clients, seconds)
        rate = m.rate_figure(workload, sum(each["iops"] for each in others)) if others else {}
        return {m.QUIET_TAIL: quiet["p99_us"]} | rate

    return measure


def rows_of(kind: str) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    manner = "sleep" if kind == "disk" else "poll"  # as fio and `direct` do
    for name, each in loads((4, "read write", 128), (128, "read", 32), (4, "read", 1)):
        tenant = sandbox.QUIET_TENANT if each.depth == 1 else sandbox.BUSY_TENANTS[0]
        rows[name] = row = {LANEWAY: ours(m.rested(alone(tenant, each, manner)))}
        row |= {
            f"{DAEMON}, {engine}": Entry(DAEMON, alone(engine, each, manner))
            for engine in DAEMON_ENGINES[kind]
        }
        if kind == "disk":
            row["fio"] = ours(fio.on_file(each, "file"))
        else:
            row["direct"] = ours(m.rested(m.alone(each, "direct")))
    rows["a quiet guest"] = {"alone": ours(beside(busy(), 0))} | {
        f"beside four of {name}": ours(beside(each, 4))
        for name, each in loads((4, "read write", 128), (128, "read", 32))
    }
    return rows


def vhost_suites() -> Iterator[Suite]:
    lacks = ["`make vhost`"] * (not paths.has_program(LOAD))
    yield Suite(
        "vhost",
        "vhost-user disks on RAM",
        rows_of("cached"),
        rig=partial(vhost_rig, "cached"),
        lacks=lacks,
    )
    lacks = lacks + ["fio"] * (not shutil.which("fio"))
    yield Suite(
        "vhost-disk",
        "vhost-user disks on a file",
        rows_of("disk"),
        rig=partial(vhost_rig, "disk"),
        lacks=lacks,
    )
