"""A throwaway target on loopback: a RAM volume, a latency tenant, four busy ones, a local one."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args
from unittest.mock import patch

from laneway.schema import Config, LocalPath
from laneway.serve import Server

QUIET_TENANT = "db"
BUSY_TENANTS = ("etl-1", "etl-2", "etl-3", "etl-4")
LOCAL_TENANT = "local"
VOLUME_NQN = "nqn.2026-12.io.laneway:lab"


def host_nqn(tenant: str) -> str:
    return f"nqn.2026-12.io.laneway:host:{tenant}"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def url(port: int) -> str:
    return f"nvme+tcp://127.0.0.1:{port}/{VOLUME_NQN}"


def target_and_host_cpus() -> tuple[int, int]:
    allowed = sorted(os.sched_getaffinity(0))
    return allowed[0], allowed[min(1, len(allowed) - 1)]


@contextmanager
def running_target(volume_bytes: int) -> Iterator[tuple[Server, str]]:
    """Yields the server and its volume's URL. Programs started meanwhile find its agent."""
    names = [QUIET_TENANT, *BUSY_TENANTS]
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="laneway-") as folder:
        volume = {"name": "lab", "backend": "ram", "size": volume_bytes, "nqn": VOLUME_NQN}
        lanes = {name: "latency" if name == QUIET_TENANT else "throughput" for name in names}
        tenants = [{"name": n, "hosts": [host_nqn(n)], "lane": lanes[n]} for n in names]
        local = {"name": LOCAL_TENANT, "hosts": [host_nqn(LOCAL_TENANT)], "lane": "latency"}
        config = Config.model_validate(
            {
                "run_dir": folder,
                "state_dir": folder,
                "cores": [target_and_host_cpus()[0]],
                "listener": [{"address": f"127.0.0.1:{port}"}],
                "volume": [volume | {"tenants": [*names, LOCAL_TENANT]}],
                "tenant": [
                    *tenants,
                    local | {"users": [os.geteuid()], "local": get_args(LocalPath)},
                ],
            }
        )
        with (
            Server(Path("the built-in configuration"), config) as server,
            patch.dict(os.environ, LANEWAY_RUN_DIR=folder),
        ):
            yield server, url(port)
