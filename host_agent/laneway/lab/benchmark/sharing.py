"""Measures of what weights, caps and lanes promise. Each runs the loads that it compares."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark.measures import Figures, Measure, busy
from laneway.lab.benchmark.peers import Peer
from laneway.load import Client, Connection, Report, Workload
from laneway.volume import Batch, DataPath, Volume

SMALL_WRITES = replace(m.QUIET, read_percent=0)
LONGEST_WRITES = busy(1 << 20, read_percent=0, depth=2)
BULK_QUEUE_COUNT = 16
CAP_SHARE = 0.2
SETTLING_S = 1
PROGRESS_INTERVAL_S = 0.2  # the load generator's
FLOOD_DEPTH = 8

SHARE_ERROR = "worst share's error %"
TOTAL_KEPT = "% of the total kept"
CAP_ERROR = "cap's error %"
FREED_TAKEN = "% of the freed rate taken"
TAIL_SHARE = "quiet p99, % of its bound"
BULK_KEPT = "% of bulk rate kept"
SLOWEST = "slowest ms"


def attach(peer: Peer, tenant: str, volume: str = "lab", path: DataPath = "tcp") -> Volume:
    return Volume(peer.volume_url(volume), hostnqn=sandbox.host_nqn(tenant), path=path)


def queues(
    peer: Peer, tenant: str, workload: Workload, count: int, volume: str = "lab"
) -> list[Client]:
    connection = m.stock(peer, tenant, workload, volume).connection
    return [Client(connection, [replace(workload, name=f"{tenant}/{n}")]) for n in range(count)]


def iops_of(tenant: str, report: Report) -> float:
    workloads = report["workloads"].items()
    return float(sum(got["iops"] for name, got in workloads if name.partition("/")[0] == tenant))


@contextmanager
def repeating(action: Callable[[], None]) -> Iterator[list[float]]:
    """In a thread, and at least once. The list gets the seconds that each time took."""
    finished, durations_s = threading.Event(), list[float]()

    def repeat() -> None:
        while not (finished.is_set() and durations_s):
            start_s = time.monotonic()
            action()
            durations_s.append(time.monotonic() - start_s)

    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(repeat)
        try:
            yield durations_s
        finally:
            finished.set()
        outcome.result()


def weights_through_changes() -> Measure:
    """The lightest tenant opens four times as many queues, and then the heaviest stops."""
    weights = dict(zip(sandbox.BUSY_TENANTS, (1, 2, 4), strict=False))

    def phase(peer: Peer, seconds: float, queue_counts: Sequence[int]) -> tuple[float, float]:
        active = dict(zip(weights, queue_counts, strict=False))
        clients = [each for name, n in active.items() for each in queues(peer, name, busy(), n)]
        report = m.drive(peer, clients, seconds)
        iops = report["total"]["iops"]
        iops_per_weight = iops / sum(weights[name] for name in active)
        errors = (iops_of(name, report) / weights[name] / iops_per_weight - 1 for name in active)
        return 100 * max(map(abs, errors)), iops

    def phases(peer: Peer, seconds: float) -> Figures:
        outcomes = [phase(peer, seconds, counts) for counts in ((1, 1, 1), (4, 1, 1), (4, 1))]
        errors, totals = zip(*outcomes, strict=True)
        return {SHARE_ERROR: max(errors), TOTAL_KEPT: 100 * totals[2] / totals[1]}

    measure: Measure = phases
    for name, weight in weights.items():
        measure = m.with_tenant(measure, name, weight=weight)
    return measure


def capped_midway(workload: Workload, key: str, volume: str) -> Measure:
    """One of two equal tenants is capped at a fifth of its rate, while both go on."""
    tenant, neighbour = sandbox.BUSY_TENANTS[:2]
    units_per_io = 1 if key == "max_iops" else workload.io_bytes

    def rate(name: str, first: Report, last: Report) -> float:
        ios = last["ios"][name] - first["ios"][name]
        return float(units_per_io * ios / (last["elapsed_s"] - first["elapsed_s"]))

    def measure(peer: Peer, seconds: float) -> Figures:
        phase_s = max(seconds, SETTLING_S)
        runtime_s = 2 * phase_s + SETTLING_S + 3 * PROGRESS_INTERVAL_S
        start_s = m.warmup_s(runtime_s)
        before: list[Report] = []
        after: list[Report] = []
        cap = 0

        def follow(update: Report) -> None:
            nonlocal cap
            if not start_s <= update["elapsed_s"] <= start_s + runtime_s:
                return
            (after if cap else before).append(update)
            if not cap and update["elapsed_s"] - before[0]["elapsed_s"] >= phase_s:
                cap = max(round(CAP_SHARE * rate(tenant, before[0], update)), 1)
                peer.rpc.call("laneway_tenant_set", name=tenant, **{key: cap})

        clients = [m.stock(peer, name, workload, volume) for name in (tenant, neighbour)]
        m.drive(peer, clients, runtime_s, on_progress=follow)
        # From the last sample that is still within the time allowed.
        settled_s = before[-1]["elapsed_s"] + SETTLING_S
        first = sum(update["elapsed_s"] <= settled_s for update in after) - 1
        settled = after[max(first, 0) :]
        first_second = settled[: 1 + round(1 / PROGRESS_INTERVAL_S)]
        errors = (rate(tenant, span[0], span[-1]) / cap - 1 for span in (first_second, settled))
        freed = rate(tenant, before[0], before[-1]) - cap
        taken = rate(neighbour, settled[0], settled[-1]) - rate(neighbour, before[0], before[-1])
        return {CAP_ERROR: 100 * max(map(abs, errors)), FREED_TAKEN: 100 * taken / freed}

    return m.with_tenant(measure, tenant)


def one_budget(places: Sequence[tuple[str, str]], iops: int) -> Measure:
    """A capped tenant with a controller at each place, which is a volume and a path."""

    def measure(peer: Peer, seconds: float) -> Figures:
        host = sandbox.host_nqn(sandbox.LOCAL_TENANT)
        clients = [
            Client(
                Connection(peer.volume_url(volume), host, path=path),
                [replace(busy(), name=f"{volume}, {path}")],
            )
            for volume, path in places
        ]
        return {CAP_ERROR: 100 * abs(m.drive(peer, clients, seconds)["total"]["iops"] / iops - 1)}

    return m.with_tenant(measure, sandbox.LOCAL_TENANT, max_iops=iops)


def quiet_writer(peer: Peer) -> Client:
    return m.stock(peer, sandbox.QUIET_TENANT, SMALL_WRITES, "small")


def bulk_writers(peer: Peer) -> list[Client]:
    return queues(peer, sandbox.BUSY_TENANTS[0], LONGEST_WRITES, BULK_QUEUE_COUNT)


def p99_us(got: Report) -> float:
    """A tenant that finished nothing has waited for the whole run."""
    return float(got["p99_us"] if got["ios"] else got["seconds"] * 1e6)


def tail_figures(peer: Peer, seconds: float, beside: Report, bulk_iops: float) -> Figures:
    """The bound is twice the p99 alone, and the time that one bulk command takes of a stream."""
    alone_us = p99_us(m.drive(peer, [quiet_writer(peer)], seconds / 4)["total"])
    bound_us = 2 * alone_us + 1e6 / bulk_iops
    return {
        "quiet p99 µs": p99_us(beside),
        "its p99 alone, µs": alone_us,
        "its bound, µs": bound_us,
        TAIL_SHARE: 100 * p99_us(beside) / bound_us,
    }


def beside_bulk(peer: Peer, seconds: float) -> Figures:
    """The one host thread cuts the writes short whenever it has a depth-1 client. A silent one
    makes it do so when they are alone too, so that the two loads are the same."""
    tenant = sandbox.BUSY_TENANTS[0]
    silent = m.stock(peer, sandbox.BUSY_TENANTS[1], replace(m.QUIET, rate=0.001))
    uncut_iops = m.drive(peer, bulk_writers(peer), max(seconds / 4, 0.2))["total"]["iops"]
    alone_iops = iops_of(tenant, m.drive(peer, [silent, *bulk_writers(peer)], seconds))
    report = m.drive(peer, [quiet_writer(peer), *bulk_writers(peer)], seconds)
    quiet, iops = report["workloads"][sandbox.QUIET_TENANT], iops_of(tenant, report)
    return tail_figures(peer, seconds, quiet, uncut_iops) | {
        "quiet K IOPS": quiet["iops"] / 1e3,
        **m.rate_figure(LONGEST_WRITES, iops),
        BULK_KEPT: 100 * iops / alone_iops,
        "% of its rate with uncut writes": 100 * iops / uncut_iops,
    }


def beside_flood(add_request: Callable[[Batch, int, int], None]) -> Measure:
    """An uncapped tenant names its whole volume, over and over, in commands without data."""

    def measure(peer: Peer, seconds: float) -> Figures:
        bulk_iops = m.drive(peer, bulk_writers(peer), max(seconds / 4, 0.2))["total"]["iops"]
        with attach(peer, sandbox.BUSY_TENANTS[0], "spare") as volume:

            def flood() -> None:
                with volume.batch() as batch:
                    for _ in range(FLOOD_DEPTH):
                        add_request(batch, volume.size_bytes, 0)

            with repeating(flood):
                quiet = m.drive(peer, [quiet_writer(peer)], seconds / 2)["total"]
        return tail_figures(peer, seconds, quiet, bulk_iops)

    return measure
