"""How a reload and discovery grow with the number of volumes."""

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from laneway.config import loading
from laneway.daemon import reload
from laneway.daemon.serve import Server
from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark.measures import Figures, Measure
from laneway.lab.benchmark.peers import LANEWAY, Peer, Peers
from laneway.lab.benchmark.rows import Bound, Suite, ours
from laneway.rpc import Rpc
from laneway.volume import Volume

TENANTS = [f"t{number}" for number in range(250)]


def write_file(folder: Path, port: int, volumes: str = "") -> Path:
    text = f'run_dir = "."\nstate_dir = "."\n[[listener]]\naddress = "{sandbox.LOOPBACK}:{port}"\n'
    text += "".join(
        f'[[tenant]]\nname = "{name}"\nhosts = ["{sandbox.host_nqn(name)}"]\n' for name in TENANTS
    )
    (path := folder / "laneway.toml").write_text(text + volumes)
    return path


@contextmanager
def scale_rig() -> Iterator[Peers]:
    port = sandbox.free_tcp_port()
    with tempfile.TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as folder:
        path = write_file(Path(folder), port)
        with Server(path, loading.load(path)) as server, Rpc(Path(folder)) as rpc:
            yield {LANEWAY: Peer(server.target.pid, f"nvme+tcp://{sandbox.LOOPBACK}:{port}", rpc)}


def reload_s(peer: Peer, volumes: str) -> float:
    write_file(peer.rpc.run_dir, int(peer.url.rpartition(":")[2]), volumes)
    began_s = time.monotonic()
    if unfinished := reload.ask(peer.rpc.run_dir, reload.Request(force=True)).unfinished:
        raise LanewayError(unfinished[0])
    return time.monotonic() - began_s


def add_and_remove(count: int, backend: str) -> Measure:
    """Every volume admits every tenant."""
    volumes = "".join(
        f'[[volume]]\nname = "{backend}{number}"\nbackend = "{backend}"\nsize = "1MiB"\n'
        + f'path = "{number}.img"\n' * (backend == "file")
        + f"tenants = {json.dumps(TENANTS)}\n"
        for number in range(count)
    )

    def measure(peer: Peer, _: float) -> Figures:
        adding_s, began_s = reload_s(peer, volumes), time.monotonic()
        Volume(f"{peer.url}/{backend}0", hostnqn=sandbox.host_nqn(TENANTS[-1]), path="tcp").close()
        finding_ms = 1000 * (time.monotonic() - began_s)
        return {
            "adding s": adding_s,
            "removing s": reload_s(peer, ""),
            "discovery and Connect ms": finding_ms,
        }

    return measure


def scale_suite() -> Suite:
    rows = {
        f"{count:,} {backend} volumes": {LANEWAY: ours(add_and_remove(count, backend))}
        for count, backend in [(250, "ram"), (500, "ram"), (1000, "ram"), (1000, "file")]
    }
    bounds = {row: [Bound("adding s", "under", 5), Bound("removing s", "under", 5)] for row in rows}
    return Suite("scale", "Reloads with 250 tenants", rows, rig=scale_rig, bounds=bounds)
