"""Pools: their volumes' speed, what their commands cost others, and thousands of volumes."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from laneway import load
from laneway.api.client import Client, route
from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import LANEWAY, Peer, Peers
from laneway.lab.benchmark.rows import Bound, Row, Suite, loads, ours
from laneway.lab.benchmark.sharing import repeating
from laneway.load import Connection, Workload
from laneway.rpc import Rpc

VOLUME_BYTES, XFS_BYTES, BLOCK_BYTES = 512 << 20, 8 << 30, 4096
MANY_VOLUMES, MANY_TENANTS, FRAGMENTS = 5000, 4096, 65536
TENANTS = [sandbox.QUIET_TENANT, *sandbox.BUSY_TENANTS]


def call(peer: Peer, method: str, *parts: str, **body: object) -> Any:
    return Client(run_dir=peer.rpc.run_dir).call(method, route(*parts), body or None)


def make_folder(stack: ExitStack, kind: str) -> Path:
    """XFS is on a loop device."""
    folder = Path(
        stack.enter_context(tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp"))
    )
    if kind != "xfs":
        return folder
    with (image := folder / "image").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, XFS_BYTES)
    device = m.output_of("losetup", "--find", "--show", "--direct-io=on", image).strip()
    stack.callback(m.output_of, "losetup", "--detach", device)
    m.output_of("mkfs.xfs", "-q", "-K", device)
    (mount_point := folder / "xfs").mkdir()
    m.output_of("mount", device, mount_point)
    stack.callback(m.output_of, "umount", mount_point)
    return mount_point


@contextmanager
def pool_rig(kind: str) -> Iterator[Peers]:
    """A file volume and two pools, all on one filesystem. Only "durable" is synced."""
    with ExitStack() as stack:
        folder = make_folder(stack, kind)
        for pool in (pools := [folder / "first", folder / "second"]):
            pool.mkdir()
        shape = {"size": VOLUME_BYTES, "block_size": BLOCK_BYTES, "write_cache": True}
        file = {"name": "file", "backend": "file", "path": folder / "file"} | shape
        peer = peers.laneway_peer(
            stack, sandbox.LOOPBACK, peers.SMALL_VOLUME_BYTES, [file], pools=pools
        )
        for name in "reserved", "thin", "subject", "durable":
            made = call(
                peer,
                "POST",
                "volumes",
                name=name,
                pool="first",
                tenants=TENANTS,
                thin=name == "thin",
                **shape | {"write_cache": name != "durable"},
            )
            peer.nqns[name] = made["nqn"]
        peers.fill({LANEWAY: peer}, "file", *peer.nqns)
        os.sync()
        yield {LANEWAY: peer}


def take_snapshot(peer: Peer, volume: str = "subject") -> None:
    call(peer, "POST", "volumes", volume, "snapshots", name="now")
    call(peer, "DELETE", "volumes", volume, "snapshots", "now")


def make_clone(peer: Peer) -> None:
    call(peer, "POST", "volumes", name="clone", origin="subject", tenants=TENANTS)
    call(peer, "DELETE", "volumes", "clone")


def move(peer: Peer) -> None:
    other = "first" if call(peer, "GET", "volumes", "subject")["pool"] == "second" else "second"
    call(peer, "POST", "volumes", "subject", "move", pool=other)


def quiet_during(action: Callable[[Peer], None]) -> Measure:
    quiet = m.beside(busy(), busy_count=0, volumes=("reserved", "reserved"))

    def act(peer: Peer) -> None:
        os.sched_setaffinity(0, sandbox.target_and_host_cpus()[1:])  # this thread's
        action(peer)

    def measure(peer: Peer, seconds: float) -> Figures:
        with repeating(partial(act, peer)) as durations_s:
            figures = quiet(peer, seconds)
        return figures | {"each takes ms": 1000 * min(durations_s)}

    return measure


def speed_rows() -> dict[str, Row]:
    return {
        name: {
            volume: ours(m.rested(m.alone(each, volume=volume)))
            for volume in ("file", "reserved", "thin")
        }
        for name, each in loads((4, "read write", 128), (128, "write", 32), (4, "write", 1))
    }


def quiet_rows() -> dict[str, Row]:
    row = {"alone": ours(m.beside(busy(), busy_count=0, volumes=("reserved", "reserved")))}
    for name, each in loads((128, "mixed", 128)):
        row[f"beside one of {name}"] = ours(
            m.beside(each, busy_count=1, volumes=("reserved", "subject"))
        )
    for name, each in loads((4, "write", 128)):
        row[f"beside one of durable {name}"] = ours(
            m.beside(each, busy_count=1, volumes=("reserved", "durable"))
        )
    actions = {"snapshots": take_snapshot, "clones": make_clone, "moves": move}
    return {
        "a quiet tenant": row
        | {f"during {name}": ours(quiet_during(each)) for name, each in actions.items()}
    }


def took_ms(action: Callable[[], object]) -> float:
    began_s = time.monotonic()
    action()
    return 1000 * (time.monotonic() - began_s)


def fragmented_snapshot(peer: Peer, _: float) -> Figures:
    """Every other block of a thin volume is written, so each is an extent."""
    call(
        peer,
        "POST",
        "volumes",
        name="shards",
        pool="first",
        size=2 * FRAGMENTS * BLOCK_BYTES,
        tenants=TENANTS,
        thin=True,
    )
    places = list(range(FRAGMENTS))
    random.Random(0).shuffle(places)
    with peer.path_of("shards").open("r+b", 0) as file:
        for place in places:
            os.pwrite(file.fileno(), b"x" * BLOCK_BYTES, 2 * place * BLOCK_BYTES)
        os.fsync(file.fileno())
    figures = {
        "ms": took_ms(lambda: call(peer, "POST", "volumes", "shards", "snapshots", name="now"))
    }
    Client(run_dir=peer.rpc.run_dir).call("DELETE", route("volumes", "shards") + "?force=true")
    return figures


class Crowd:
    """A target in a process of its own, whose tenants and volumes commands have made."""

    def __init__(self, stack: ExitStack, volume_count: int, tenant_count: int) -> None:
        self.folder, self.port = make_folder(stack, "folder"), sandbox.free_tcp_port()
        self.config, self.tenant_count = self.folder / "laneway.toml", tenant_count
        self.config.write_text(
            'run_dir = "."\nstate_dir = "."\n[[listener]]\naddress = '
            f'"{sandbox.LOOPBACK}:{self.port}"\n'
            f'[[pool]]\nname = "pool"\npath = "{make_folder(stack, "xfs")}"\n'
        )
        self.api, self.nqns = Client(run_dir=self.folder), list[str]()
        self.start()
        stack.callback(self.stop)
        for number in range(tenant_count):
            self.api.call(
                "POST",
                route("tenants"),
                {"name": f"t{number}", "hosts": [{"nqn": sandbox.host_nqn(f"t{number}")}]},
            )
        for number in range(volume_count):
            order = {
                "name": f"v{number}",
                "size": 256 << 10,
                "tenants": [f"t{number % tenant_count}"],
            }
            self.nqns.append(self.api.call("POST", route("volumes"), order)["nqn"])

    def start(self) -> None:
        command = [sys.executable, "-m", "laneway", "serve", str(self.config)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        if not self.process.stdout.readline().startswith("ready"):
            raise LanewayError("the target did not start")

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()

    def resident_mib(self) -> float:
        """Of `laneway serve`, the target and the agent. Shared pages count once."""
        pid = self.process.pid
        pids = [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
        texts = (Path(f"/proc/{each}/smaps_rollup").read_text() for each in pids)
        return sum(int(text.partition("Pss:")[2].split()[0]) for text in texts) / 1024

    def command(self, *words: str) -> None:
        m.output_of(
            "env", f"LANEWAY_RUN_DIR={self.folder}", sys.executable, "-m", "laneway", *words
        )

    def time_commands(self) -> Figures:
        order = {"name": "new", "size": "1GiB", "tenants": ["t0"]}
        figures = {
            "create ms": took_ms(lambda: self.api.call("POST", route("volumes"), order)),
            "snapshot ms": took_ms(
                lambda: self.api.call("POST", route("volumes", "new", "snapshots"), {"name": "a"})
            ),
            "`volume create` ms": took_ms(
                lambda: self.command(
                    "volume", "create", "newer", "--size", "1GiB", "--tenant", "t0"
                )
            ),
            "`snapshot create` ms": took_ms(
                lambda: self.command("snapshot", "create", "newer", "a")
            ),
        }
        for name in "new", "newer":
            self.api.call("DELETE", route("volumes", name) + "?force=true")
        return figures

    def restart_and_attach(self) -> Figures:
        self.stop()
        start_s = took_ms(self.start) / 1000
        self.api.call("GET", route("jobs"))  # so that the API is loaded
        figures = {"start s": start_s, "MiB": self.resident_mib()}
        once = Workload("", read_percent=50, size=8 * BLOCK_BYTES, random=False, once=True)
        clients = [
            load.Client(
                Connection(
                    f"nvme+tcp://{sandbox.LOOPBACK}:{self.port}/{nqn}",
                    sandbox.host_nqn(f"t{number}"),
                    path="tcp",
                    stock=True,
                ),
                [replace(once, name=f"t{number}")],
            )
            for number, nqn in enumerate(self.nqns[: self.tenant_count])
        ]
        figures["all attach, s"] = (
            took_ms(lambda: load.run([clients], m.PATIENCE_S, force=True)) / 1000
        )
        with Rpc(self.folder) as rpc:
            tenants = rpc.call("laneway_get_status")["tenants"]
        return figures | {
            "tenants served": sum(
                each["reads"] + each["writes"] >= 8 and not each["errors"] for each in tenants
            )
        }


def crowd_suite(lacks: list[str]) -> Suite:
    crowds: dict[int, Crowd] = {}

    @contextmanager
    def rig() -> Iterator[Peers]:
        with ExitStack() as stack:
            crowds.update(
                {10: Crowd(stack, 10, 2), MANY_VOLUMES: Crowd(stack, MANY_VOLUMES, MANY_TENANTS)}
            )
            yield {
                LANEWAY: Peer(
                    crowds[10].process.pid, "", stack.enter_context(Rpc(crowds[10].folder))
                )
            }

    def of(count: int, method: Callable[[Crowd], Figures]) -> Row:
        return {f"{count:,} volumes": ours(lambda *_: method(crowds[count]))}

    rows = {
        "commands": of(10, Crowd.time_commands) | of(MANY_VOLUMES, Crowd.time_commands),
        "a start": of(MANY_VOLUMES, Crowd.restart_and_attach),
    }
    bounds = {
        "commands": [
            Bound(f"{name} ms", "under", 200)
            for name in ("create", "snapshot", "`volume create`", "`snapshot create`")
        ],
        "a start": [
            Bound("start s", "under", 10),
            Bound("MiB", "under", 512),
            Bound("tenants served", "at least", MANY_TENANTS),
        ],
    }
    return Suite(
        "pool-scale",
        f"{MANY_VOLUMES:,} volumes and {MANY_TENANTS:,} tenants",
        rows,
        rig=rig,
        lacks=lacks,
        bounds=bounds,
    )


def pool_suites() -> Iterator[Suite]:
    rows = speed_rows() | quiet_rows()
    yield Suite(
        "pool", "Pools on this machine's own filesystem", rows, rig=partial(pool_rig, "folder")
    )
    lacks = ["root, and mkfs.xfs"] * (os.geteuid() != 0 or not shutil.which("mkfs.xfs"))
    rows = quiet_rows() | {
        f"a snapshot of {FRAGMENTS:,} extents": {LANEWAY: ours(fragmented_snapshot)}
    }
    yield Suite(
        "pool-xfs",
        "Pools on XFS, which has reflinks",
        rows,
        rig=partial(pool_rig, "xfs"),
        lacks=lacks,
    )
    yield crowd_suite(lacks)
