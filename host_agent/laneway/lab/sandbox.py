"""A throwaway target: a RAM volume, latency tenants, throughput tenants, and a local one."""

import errno
import os
import random
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from laneway.config.schema import Config
from laneway.config.values import LocalPath
from laneway.daemon.serve import Server

QUIET_TENANTS = ("db", *(f"db-{number}" for number in range(2, 9)))
QUIET_TENANT = QUIET_TENANTS[0]
THROUGHPUT_TENANTS = tuple(f"etl-{number}" for number in range(1, 33))
BUSY_TENANTS = THROUGHPUT_TENANTS[:4]
LOCAL_TENANT = "local"
LOOPBACK = "127.0.0.1"
OWN_PORTS = range(12_000, 32_000)


def host_nqn(tenant: str) -> str:
    return f"nqn.2026-12.io.laneway:host:{tenant}"


def volume_nqn(name: str = "lab") -> str:
    return f"nqn.2026-12.io.laneway:{name}"


def free_tcp_port() -> int:
    """A port that stays free until its user listens, and while that restarts.

    The kernel gives none so low to a connection, and other callers pass over it for a minute.
    """
    while True:
        place = LOOPBACK, random.SystemRandom().choice(OWN_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(place)
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    continue
                raise
            # The end that closes first stays in TIME_WAIT, which only SO_REUSEADDR may share.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.listen()
            with socket.create_connection(place):
                probe.accept()[0].close()
        return place[1]


def url(port: int, host: str = LOOPBACK, volume: str = "lab") -> str:
    return f"nvme+tcp://{host}:{port}/{volume_nqn(volume)}"


def target_and_host_cpus() -> tuple[int, int]:
    allowed = sorted(os.sched_getaffinity(0))
    return allowed[0], allowed[min(1, len(allowed) - 1)]


@contextmanager
def finding_agent_in(run_dir: str) -> Iterator[None]:
    before = os.environ.get("LANEWAY_RUN_DIR", "")
    os.environ["LANEWAY_RUN_DIR"] = run_dir
    try:
        yield
    finally:
        os.environ["LANEWAY_RUN_DIR"] = before


@contextmanager
def running_target(
    volume_bytes: int,
    more_volumes: Sequence[Mapping[str, object]] = (),
    host: str = LOOPBACK,
    ports: Sequence[Mapping[str, object]] = (),
    metrics: str | bool = False,
    bdev_config: Path | None = None,
    links: Sequence[Mapping[str, object]] = (),
    pools: Sequence[Path] = (),
    is_for_vms: bool = False,
) -> Iterator[tuple[Server, str]]:
    """Yields the server and the RAM volume's URL. Programs started meanwhile find its agent."""
    names = [*QUIET_TENANTS, *THROUGHPUT_TENANTS, LOCAL_TENANT]
    tenants: list[dict[str, object]] = [
        {"name": name, "hosts": [host_nqn(name)], "users": [os.geteuid()] * is_for_vms}
        | ({} if name in THROUGHPUT_TENANTS else {"lane": "latency"})
        for name in names
    ]
    tenants[-1] |= {"users": [os.geteuid()], "local": get_args(LocalPath)}
    volumes = [{"name": "lab", "backend": "ram", "size": volume_bytes}, *more_volumes]
    port = free_tcp_port()
    with tempfile.TemporaryDirectory(prefix="laneway-") as folder:
        config = Config.model_validate(
            {
                "run_dir": folder,
                "state_dir": folder,
                "cores": [target_and_host_cpus()[0]],
                "listener": [{"address": f"{host}:{port}", "trust_host_names": host != LOOPBACK}],
                "metrics": metrics,
                "port": ports,
                "link": links,
                "pool": [{"name": path.name, "path": path} for path in pools],
                "bdev_config": bdev_config,
                "volume": [
                    {**each, "nqn": volume_nqn(str(each["name"])), "tenants": names}
                    for each in volumes
                ],
                "tenant": tenants,
            }
        )
        with Server(Path("the built-in configuration"), config) as server, finding_agent_in(folder):
            yield server, url(port, host)
