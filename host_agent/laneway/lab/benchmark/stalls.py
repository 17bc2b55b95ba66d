"""Measures of what others feel of a volume that is slow, and of what a pause costs."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import Peer
from laneway.lab.benchmark.sharing import SLOWEST, attach, repeating
from laneway.load import Client, Report

EXTRA = "slowest, µs over alone"
FREEZE_S = 1
PAUSE_S, PAUSE_COUNT = 3, 2
FAR_BYTES = 256 << 20
BLOCK = bytes(4096)


def slowest_ms(got: Report) -> float:
    return float(got["max_us"] / 1e3 if got["ios"] else got["seconds"] * 1e3)


def beside_stall(stall_s: float, tenant: str, io_bytes: int) -> Measure:
    """Reads of the volume "stalled" take that long. The tenant reads another volume meanwhile."""

    def measure(peer: Peer, _: float) -> Figures:
        depth = 128 if io_bytes == len(BLOCK) else 4
        stalled = replace(
            busy(io_bytes, depth=depth), size=depth * io_bytes, random=False, once=True
        )
        stuck = m.stock(peer, sandbox.BUSY_TENANTS[0], stalled, "stalled")
        connection = m.stock(peer, tenant, stalled, "model").connection
        healthy = Client(connection, [busy(io_bytes, depth=2)])
        got = m.drive(peer, [stuck, healthy], stall_s, warm=False)["workloads"]
        return {
            SLOWEST: slowest_ms(got["busy"]),
            "the stall, s": slowest_ms(got[sandbox.BUSY_TENANTS[0]]) / 1e3,
        }

    return measure


def beside_freeze(peer: Peer, _: float) -> Figures:
    """Every call that writes to the volume "frozen" sleeps in the kernel."""
    mount_point = peer.path_of("frozen").parent
    with attach(peer, sandbox.BUSY_TENANTS[0], "frozen") as volume, ThreadPoolExecutor(1) as pool:
        m.output_of("fsfreeze", "--freeze", mount_point)
        try:
            write = pool.submit(volume.write, BLOCK, 0)
            quiet = m.drive(
                peer, [m.stock(peer, sandbox.QUIET_TENANT, m.QUIET)], FREEZE_S, warm=False
            )
        finally:
            m.output_of("fsfreeze", "--unfreeze", mount_point)
        write.result()
    (turn_ns,) = peer.rpc.call("laneway_get_metrics")["longest_turns_ns"]
    return {SLOWEST: slowest_ms(quiet["total"]), "longest turn, ms": turn_ns / 1e6}


def beside_far_write(peer: Peer, _: float) -> Figures:
    """A write to the volume "slow-writes" takes a quarter of a second."""
    far = replace(m.QUIET, offset=FAR_BYTES, size=len(BLOCK))
    reader = m.stock(peer, sandbox.QUIET_TENANT, far, "slow-writes")
    with (
        attach(peer, sandbox.BUSY_TENANTS[0], "slow-writes") as volume,
        repeating(lambda: volume.write(BLOCK, 0)),
    ):
        return {SLOWEST: slowest_ms(m.drive(peer, [reader], FREEZE_S)["total"])}


def after_pauses(peer: Peer, _: float) -> Figures:
    rare = m.stock(peer, sandbox.QUIET_TENANT, replace(m.QUIET, rate=1 / PAUSE_S), "model")
    others = [m.stock(peer, name, busy(), "model") for name in sandbox.BUSY_TENANTS]
    # Its first read falls in the warm-up.
    alone_us, beside_us = (
        1e3
        * slowest_ms(
            m.drive(peer, clients, PAUSE_S * PAUSE_COUNT)["workloads"][sandbox.QUIET_TENANT]
        )
        for clients in ([rare], [rare, *others])
    )
    return {"slowest alone, µs": alone_us, EXTRA: beside_us - alone_us}
