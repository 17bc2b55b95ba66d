"""The promises of docs/reference/guarantees.md that are about time, each with its bounds."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from laneway.lab import sandbox, veth
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers, readiness, sharing, stalls
from laneway.lab.benchmark.measures import Measure, busy
from laneway.lab.benchmark.peers import LANEWAY, SMALL_VOLUME_BYTES, VOLUME_BYTES, Peer, Peers
from laneway.lab.benchmark.rows import KIB, Bound, Row, Suite, ours
from laneway.lab.namespaces import Namespace, run
from laneway.lab.veth import Topology
from laneway.rpc import Rpc
from laneway.volume import Batch

STALL_S = 5
SPARSE_BYTES = (16 << 40) - (1 << 30)  # ext4 allows no more
Promise = tuple[str, dict[str, Measure], list[Bound]]  # a row's name, entries and bounds


@contextmanager
def guarantee_rig() -> Iterator[Peers]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        small, large = {"size": SMALL_VOLUME_BYTES}, {"size": VOLUME_BYTES}
        stall = {"read_us": STALL_S * 10**6, "channels": 128}
        volumes = [
            {"name": "small", "backend": "ram", **small},
            {"name": "spare", "backend": "ram", **large},
            {"name": "file", "backend": "file", "path": folder / "file", **large},
            {"name": "model", "backend": "delay", **small},
            {"name": "stalled", "backend": "delay", **small, **stall},
            {
                "name": "slow-writes",
                "backend": "delay",
                "size": 2 * stalls.FAR_BYTES,
                "write_us": 250_000,
            },
            {
                "name": "sparse",
                "backend": "file",
                "path": folder / "sparse",
                "size": SPARSE_BYTES,
                "thin": True,
            },
        ]
        server, url = stack.enter_context(sandbox.running_target(VOLUME_BYTES, volumes))
        rpc = stack.enter_context(Rpc(server.config.run_dir))
        peer = readiness.PeerWithAgent(server.target.pid, url, rpc, agent_pid=server.agent.pid)
        yield peers.fill({LANEWAY: peer}, "lab", "small", "spare", "model")


@contextmanager
def filesystem_rig() -> Iterator[Peers]:
    """A volume on a filesystem of its own."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        image, top = folder / "image", folder / "top"
        m.output_of("mkfs.ext4", "-q", image, "32M")
        m.output_of("mount", "--mkdir", "-o", "loop", image, top)
        stack.callback(m.output_of, "umount", top)
        frozen = {"name": "frozen", "backend": "file", "path": top / "file", "size": 8 << 20}
        yield peers.start_targets(stack, [frozen], sandbox.LOOPBACK, False)


@contextmanager
def switch_rig() -> Iterator[Peers]:
    """The host's frames pass the wire stage, between two of the target's own ports."""
    with ExitStack() as stack:
        targets, hosts = (stack.enter_context(closing(Namespace())) for _ in range(2))
        veth.join({targets: "uplink", hosts: veth.INTERFACE})
        veth.give_address(hosts, veth.HOST)
        ports = [{"name": name, "device": f"af_packet:{name}"} for name in ("uplink", "inside")]
        links = [{"host_port": "uplink", "target_port": "inside"}]
        with targets.entered():
            run(f"ip link add name inside type veth peer name {veth.INTERFACE}")
            for name in "inside", veth.INTERFACE:
                veth.prepare(name)
            for name in "uplink", "inside":
                run(f"ip link set dev {name} arp off")  # or the kernel would answer past the stage
            veth.give_address(targets, veth.TARGET)
            target = sandbox.running_target(SMALL_VOLUME_BYTES, [], veth.TARGET, ports, links=links)
            server, url = stack.enter_context(target)
        rpc = stack.enter_context(Rpc(server.config.run_dir))
        yield {LANEWAY: Peer(server.target.pid, url, rpc, topology=Topology(targets, hosts))}


def filled(inner: Measure, volume: str) -> Measure:
    def measure(peer: Peer, seconds: float) -> m.Figures:
        peers.fill({LANEWAY: peer}, volume)
        return inner(peer, seconds)

    return measure


def sharing_promises() -> Iterator[Promise]:
    cap_holds = Bound(sharing.CAP_ERROR, "at most", 5)
    tail_holds = Bound(sharing.TAIL_SHARE, "at most", 100)
    yield (
        "weights through changes",
        {LANEWAY: sharing.weights_through_changes()},
        [Bound(sharing.SHARE_ERROR, "at most", 10), Bound(sharing.TOTAL_KEPT, "at least", 90)],
    )
    yield (
        "capped under load",
        {
            "commands, on ram": sharing.capped_midway(busy(), "max_iops", "lab"),
            "bytes, on a device": sharing.capped_midway(
                busy(128 * KIB, 0), "max_bandwidth", "model"
            ),
        },
        [cap_holds, Bound(sharing.FREED_TAKEN, "at least", 80)],
    )
    spread = [(name, path) for name in ("lab", "small") for path in readiness.SILENT_PATHS]
    yield (
        "one budget",
        {
            "six controllers": sharing.one_budget(spread, 20000),
            "one queue": sharing.one_budget(spread[:1], 20000),
        },
        [cap_holds],
    )
    yield (
        "beside the longest writes",
        {LANEWAY: sharing.beside_bulk},
        [tail_holds, Bound(sharing.BULK_KEPT, "at least", 70)],
    )
    yield (
        "beside a flood without data",
        {
            "discards": sharing.beside_flood(Batch.discard),
            "Write Zeroes": sharing.beside_flood(Batch.write_zeroes),
        },
        [tail_holds],
    )


def stall_promises() -> Iterator[Promise]:
    prompt = [Bound(sharing.SLOWEST, "under", 50)]
    stuck, other = sandbox.BUSY_TENANTS[:2]
    yield (
        "beside a stalled device",
        {
            "another tenant": stalls.beside_stall(STALL_S, other, 4 * KIB),
            "the same tenant, 1 MiB": stalls.beside_stall(STALL_S, stuck, 1024 * KIB),
        },
        prompt,
    )
    yield "beside a slow write elsewhere", {LANEWAY: stalls.beside_far_write}, prompt
    yield "after a pause", {LANEWAY: stalls.after_pauses}, [Bound(stalls.EXTRA, "at most", 400)]


def readiness_promises() -> Iterator[Promise]:
    in_five_seconds = Bound(readiness.SECONDS, "at most", 5)
    yield (
        "a capped discard of 1 GiB",
        {
            "ram": readiness.whole_discard("spare", 1 << 20),
            "file": filled(readiness.whole_discard("file", 1 << 20), "file"),
        },
        [in_five_seconds],
    )
    yield "a discard of 16 TiB", {LANEWAY: readiness.whole_discard("sparse", 0)}, [in_five_seconds]
    yield "a burst of long writes", {LANEWAY: readiness.burst_of_writes}, [in_five_seconds]
    idle_figures = readiness.CPU_BEFORE, readiness.CPU_SOON, readiness.CPU_AFTER
    yield (
        "idle around a burst",
        {LANEWAY: readiness.idle_around_burst},
        [Bound(figure, "under", 5) for figure in idle_figures],
    )
    yield (
        "waking",
        {path: readiness.waking(path) for path in readiness.SILENT_PATHS},
        [Bound(sharing.SLOWEST, "at most", 2)],
    )
    ring_paths = ["direct", *["mediated"] * (os.geteuid() == 0)]
    yield (
        "rings beside TCP",
        {path: readiness.median_beside_tcp(path) for path in ring_paths},
        [Bound(readiness.MEDIAN_SHARE, "at most", 50)],
    )
    # Its commands still cross a socket, so it makes no such promise.
    yield "the shared path beside TCP", {"shared": readiness.median_beside_tcp("shared")}, []
    yield (
        "killed and restarted",
        {"direct": readiness.restarts("direct"), "shared": readiness.restarts("shared")},
        [Bound(sharing.SLOWEST, "at most", 1000)],
    )


def guarantee_suites() -> list[Suite]:
    rows: dict[str, Row] = {}
    bounds = {}
    for name, entries, row_bounds in (
        *sharing_promises(),
        *stall_promises(),
        *readiness_promises(),
    ):
        bounds[name] = row_bounds
        rows[name] = {label: ours(measure) for label, measure in entries.items()}
    frozen = "beside a frozen filesystem"
    switched = "connecting through the wire stage"
    return [
        Suite("guarantees", "What laneway promises", rows, rig=guarantee_rig, bounds=bounds),
        Suite(
            "guarantees-disk",
            "What it promises when a call on a file sleeps",
            {frozen: {LANEWAY: ours(stalls.beside_freeze)}},
            rig=filesystem_rig,
            lacks=[]
            if os.geteuid() == 0 and shutil.which("mkfs.ext4")
            else ["root, and mkfs.ext4"],
            bounds={frozen: [Bound(sharing.SLOWEST, "under", 50)]},
        ),
        Suite(
            "guarantees-wire",
            "What it promises behind its software switch",
            {switched: {LANEWAY: ours(readiness.first_read)}},
            rig=switch_rig,
            lacks=[] if os.geteuid() == 0 and shutil.which("ethtool") else ["root, and ethtool"],
            bounds={switched: [Bound(readiness.SECONDS, "under", 1)]},
        ),
    ]
