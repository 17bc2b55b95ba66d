"""Runs programs that reach a volume through an adapter, alone or beside other tenants."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from laneway import load, paths
from laneway.errors import LanewayError
from laneway.lab import sandbox
from laneway.lab.benchmark import measures
from laneway.lab.benchmark.measures import PATIENCE_S, Figures
from laneway.lab.benchmark.peers import Peer
from laneway.load import Report, Workload

ADAPTER_DIR = paths.prefix() / "lib/laneway"
FIO_ENGINE = ADAPTER_DIR / "fio-laneway.so"
NBDKIT_PLUGIN = ADAPTER_DIR / "nbdkit-laneway-plugin.so"
HDF5_DRIVER = ADAPTER_DIR / "hdf5" / "libh5laneway.so"
HDF5_ENVIRONMENT = {"HDF5_DRIVER": "laneway", "HDF5_PLUGIN_PATH": str(HDF5_DRIVER.parent)}


def on_host_cpu(*command: object) -> list[str]:
    return ["taskset", "--cpu-list", *map(str, (sandbox.target_and_host_cpus()[1], *command))]


def tenant_on(path: str) -> str:
    return sandbox.QUIET_TENANT if path == "tcp" else sandbox.LOCAL_TENANT


def url_of(peer: Peer, path: str, volume: str = "lab") -> str:
    return f"{peer.volume_url(volume)}?path={path}&hostnqn={sandbox.host_nqn(tenant_on(path))}"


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
    clients = [measures.stock(peer, name, workload) for name in sandbox.BUSY_TENANTS]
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
                load_cpu = sandbox.target_and_host_cpus()[1]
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
