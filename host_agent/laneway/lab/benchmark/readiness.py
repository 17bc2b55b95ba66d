"""Measures of how soon a target answers, and of what it costs while nobody asks."""

import os
import random
import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace

from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import Peer
from laneway.lab.benchmark.sharing import SLOWEST, attach, queues
from laneway.load import Client, Connection
from laneway.volume import DataPath, Volume

BLOCK = bytes(4096)
SILENT_PATHS: tuple[DataPath, ...] = ("tcp", "shared", "direct")
SILENT_HOSTS_PER_PATH = 3
BURST_S = 0.5
SETTLING_S = 1
WAKE_UPS_PER_S = 10  # far enough apart for the core to sleep
RESTART_COUNT = 100
MAX_LIFE_S = 0.02  # attaching takes a part of this

CPU_BEFORE, CPU_AFTER, CPU_SOON = "CPU % before", "CPU % after", "CPU % in the second second"
MEDIAN_SHARE = "median, % of TCP's"
SECONDS = "seconds"


@dataclass(frozen=True, kw_only=True)
class PeerWithAgent(Peer):
    agent_pid: int


def write_batch(volume: Volume) -> None:
    with volume.batch() as batch:
        for number in range(128):
            batch.write(BLOCK, number * len(BLOCK))


def cpu_percent(peer: Peer, seconds: float) -> float:
    assert isinstance(peer, PeerWithAgent)
    pids = peer.pid, peer.agent_pid
    before_ns = sum(map(m.cpu_ns, pids))
    time.sleep(seconds)
    return (sum(map(m.cpu_ns, pids)) - before_ns) / seconds / 1e7


def idle_around_burst(peer: Peer, seconds: float) -> Figures:
    """The target and its agent. The hosts that make the burst stay attached."""
    with ExitStack() as stack:
        volumes = [
            stack.enter_context(attach(peer, sandbox.LOCAL_TENANT, path=path))
            for path in SILENT_PATHS * SILENT_HOSTS_PER_PATH
        ]
        time.sleep(SETTLING_S)
        before = cpu_percent(peer, seconds)
        end_s = time.monotonic() + BURST_S
        while time.monotonic() < end_s:
            for volume in volumes:
                write_batch(volume)
        time.sleep(SETTLING_S)
        soon, rest = cpu_percent(peer, 1), cpu_percent(peer, seconds)
    return {CPU_BEFORE: before, CPU_SOON: soon, CPU_AFTER: rest}


def local_reader(peer: Peer, path: str, iops: float | None = None) -> list[Client]:
    connection = Connection(peer.url, sandbox.host_nqn(sandbox.LOCAL_TENANT), path=path)
    return [Client(connection, [replace(m.QUIET, rate=iops)])]


def waking(path: str) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        runtime_s = max(seconds / 2, 1)
        total = m.drive(peer, local_reader(peer, path, WAKE_UPS_PER_S), runtime_s)["total"]
        slowest_us = total["max_us"] if total["ios"] else runtime_s * 1e6
        return {"median µs": total["p50_us"], SLOWEST: slowest_us / 1e3}

    return measure


def median_beside_tcp(path: str) -> Measure:
    def measure(peer: Peer, seconds: float) -> Figures:
        # On a busy machine, a run may end before its first command has.
        runtime_s = max(seconds / 8, 0.1)
        local_us, tcp_us = (
            m.drive(peer, local_reader(peer, each), runtime_s)["total"]["p50_us"] or runtime_s * 1e6
            for each in (path, "tcp")
        )
        return {"median µs": local_us, MEDIAN_SHARE: 100 * local_us / tcp_us}

    return measure


def whole_discard(volume_name: str, cap_bytes_per_s: int) -> Measure:
    def measure(peer: Peer, _: float) -> Figures:
        with attach(peer, sandbox.BUSY_TENANTS[0], volume_name) as volume:
            start_s = time.monotonic()
            with volume.batch() as batch:
                batch.discard(volume.size_bytes, 0)
            return {SECONDS: time.monotonic() - start_s}

    return m.with_tenant(measure, sandbox.BUSY_TENANTS[0], max_bandwidth=cap_bytes_per_s)


def burst_of_writes(peer: Peer, _: float) -> Figures:
    """Four queues of 64 MiB each are submitted at once, and nothing after them."""
    burst = replace(busy(1 << 20, 0, depth=64), random=False, once=True, size=64 << 20)
    clients = queues(peer, sandbox.BUSY_TENANTS[0], burst, 4)
    return {SECONDS: m.drive(peer, clients, 0)["total"]["seconds"]}


def restarts(path: DataPath) -> Measure:
    """From each kill until a new client has attached and written."""

    def kill_a_client(peer: Peer, life_s: float) -> None:
        if not (child := os.fork()):
            try:
                signal.alarm(10)  # in case its parent dies first
                volume = attach(peer, sandbox.LOCAL_TENANT, path=path)
                while True:
                    write_batch(volume)
            finally:
                os._exit(1)
        time.sleep(life_s)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)

    def measure(peer: Peer, _: float) -> Figures:
        slowest_s = 0.0
        for _number in range(RESTART_COUNT):
            kill_a_client(peer, random.uniform(0, MAX_LIFE_S))
            start_s = time.monotonic()
            with attach(peer, sandbox.LOCAL_TENANT, path=path) as volume:
                volume.write(BLOCK, 0)
                slowest_s = max(slowest_s, time.monotonic() - start_s)
        return {SLOWEST: slowest_s * 1e3}

    return measure


def first_read(peer: Peer, _: float) -> Figures:
    start_s = time.monotonic()
    with attach(peer, sandbox.QUIET_TENANT) as volume:
        volume.read(len(BLOCK), 0)
        return {SECONDS: time.monotonic() - start_s}
