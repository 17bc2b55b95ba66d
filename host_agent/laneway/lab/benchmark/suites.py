"""Which loads are measured, and who is compared on each."""

import os
import shutil
from collections.abc import Iterator
from functools import partial

from laneway.lab import sandbox
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import peers
from laneway.lab.benchmark.application_suites import application_suites
from laneway.lab.benchmark.bdev_suite import bdev_suite
from laneway.lab.benchmark.disk_suites import disk_suites
from laneway.lab.benchmark.durable_suite import durable_suite
from laneway.lab.benchmark.guarantee_suites import guarantee_suites
from laneway.lab.benchmark.measures import busy
from laneway.lab.benchmark.paper_suite import paper_suite
from laneway.lab.benchmark.peers import LANEWAY, SPDK
from laneway.lab.benchmark.pool_suites import pool_suites
from laneway.lab.benchmark.port_suites import port_suites
from laneway.lab.benchmark.rows import KIB, Entry, Rig, Suite, bare, both, loads, ours
from laneway.lab.benchmark.scale_suite import scale_suite
from laneway.lab.benchmark.scraping import scraping_suite
from laneway.lab.benchmark.security_suite import security_suite
from laneway.lab.benchmark.vhost_suites import vhost_suites
from laneway.load import Mechanism


def stock_suite() -> Suite:
    shapes = (
        (4, "read write mixed", 128),
        (128, "read write", 128),
        (4, "read write", 1),
        (4, "mixed", 8),
    )
    rows = {name: both(m.alone(each)) | bare("socket", each) for name, each in loads(*shapes)}
    return Suite("stock", "One stock host", rows, quick=True)


def initiators_suite() -> Suite:
    rows = {
        name: {
            "liblaneway on laneway": ours(m.alone(each, "tcp")),
            "SPDK on SPDK": Entry(SPDK, m.spdk_host(each)),
            "SPDK on laneway": ours(m.spdk_host(each)),
        }
        for name, each in loads((4, "read write mixed", 128), (4, "read", 1))
    }
    lacks = (
        []
        if shutil.which("spdk_nvme_perf") and peers.spdk_has_hugepages()
        else ["spdk_nvme_perf, with hugepages"]
    )
    return Suite("initiators", "Each side's own initiator", rows, lacks=lacks)


def lanes_suite() -> Suite:
    rows = {"alone": both(m.beside(busy(), busy_count=0))}
    for name, each in loads((4, "read write", 128), (128, "read write", 128)):
        rows[f"beside four of {name}"] = both(m.beside(each))
    return Suite("lanes", "A quiet tenant beside busy ones", rows, quick=True)


def spdk_caps_suite() -> Suite:
    rows = {}
    for (name, each), caps in zip(
        loads((4, "read", 128), (128, "read", 128)),
        ((200, 100, 50, 20, 5), (8, 4, 2, 1)),
        strict=True,
    ):
        measure = m.beside(each, volumes=("small", "lab"))
        rows[f"beside four of {name}"] = row = {LANEWAY: ours(measure)}
        for cap in caps:
            limit: dict[str, object] = {"rw_ios_per_sec": cap * 1000}
            capped = m.having(
                measure, "bdev_set_qos_limit", limit, {"name": "lab", "rw_ios_per_sec": 0}
            )
            row[f"SPDK capped at {cap}K IOPS"] = Entry(
                SPDK, capped, m.rate_figure(each, cap * 1000)
            )
    lacks = [] if shutil.which("nvmf_tgt") else ["nvmf_tgt"]
    return Suite("spdk-caps", "SPDK with the busy tenants' volume capped", rows, lacks=lacks)


def shares_suite() -> Suite:
    rows = {
        f"weights 1:2:4, {name}": {LANEWAY: ours(m.weights(each))}
        for name, each in loads((4, "read write", 128), (128, "read", 128))
    }
    rows["capped at 20,000 IOPS"] = {
        LANEWAY: Entry(LANEWAY, m.capped(busy(), "max_iops", 20000), {"K IOPS": 20})
    }
    rows["capped at 200 MiB/s"] = {
        LANEWAY: Entry(
            LANEWAY, m.capped(busy(128 * KIB, 0), "max_bandwidth", 200 << 20), {"MiB/s": 200}
        )
    }
    rows["4 busy queues"] = {
        "among 400": ours(m.among_silent(400)),
        "alone": ours(m.among_silent(4)),
    }
    return Suite("shares", "Weights, caps and many queues", rows, quick=True)


def idle_suite() -> Suite:
    rows = {"silent": {path: ours(m.trickle(path, 0.001)) for path in ("tcp", "direct")}}
    rows["10 commands a second"] = {
        "tcp": ours(m.trickle("tcp", 10)),
        "direct": ours(m.trickle("direct", 10)),
        "tcp, polling for 20 ms": ours(m.tuned(m.trickle("tcp", 10), without=["adaptive_polling"])),
    }
    return Suite("idle", "An idle target", rows)


def local_suite() -> Suite:
    rows = {}
    paths = ["direct", *["mediated"] * (os.geteuid() == 0), "shared"]
    for name, each in loads((4, "read write", 128), (128, "read write", 128), (4, "read", 1)):
        tail = "p99.99" if each.depth == 1 else ""
        rows[name] = {path: ours(m.alone(each, path, tail)) for path in paths}
        rows[name] |= {SPDK: Entry(SPDK, m.alone(each, tail=tail))} | bare("ring", each)
    return Suite("local", "A local tenant", rows, quick=True)


def shared_ablation_suite() -> Suite:
    copy, r2t, lock = Mechanism.ZERO_COPY, Mechanism.UNASKED_WRITES, Mechanism.LOCK_FREE_SLOTS
    steps = {
        "shared": None,
        "with a copy": copy,
        "and R2T": copy | r2t,
        "and a lock": copy | r2t | lock,
    }
    rows = {
        name: {
            label: ours(
                m.tuned(m.alone(each, "shared", "p99.99", without=off), without=["lock_free_slots"])
            )
            for label, off in steps.items()
        }
        for name, each in loads((128, "read write", 32), (4, "write", 1))
    }
    claim = (
        "NVMe-oAF, on emulated SSDs: lock-free slots cut p99.99 by 38% and leave bandwidth alone; "
        "dropping R2T gives 1.83x the bandwidth; zero-copy cuts the tail by 22%."
    )
    return Suite("shared-ablation", "The shared path, with its mechanisms taken away", rows, claim)


def direct_ablation_suite() -> Suite:
    shapes = [(kib, "read", depth) for depth in (1, 32) for kib in (4, 64, 1024)]
    rows = {
        name: {
            "direct": ours(m.alone(each, "direct")),
            "no zero-copy": ours(m.alone(each, "direct", without=Mechanism.ZERO_COPY)),
            "no polling": ours(m.alone(each, "direct", without=Mechanism.POLLING)),
        }
        | ({"no kernel bypass": ours(m.alone(each, "mediated"))} if os.geteuid() == 0 else {})
        for name, each in loads(*shapes)
    }
    claim = (
        "CoRD, on RDMA: zero-copy matters most, above all for large messages; polling saves a "
        "constant time; kernel bypass matters least."
    )
    return Suite("direct-ablation", "The direct path, with each mechanism taken away", rows, claim)


def mechanisms_suite() -> Suite:
    lanes = m.beside(busy())
    rows = {
        "lanes: beside four 4 KiB readers": {
            "on": ours(lanes),
            "off": ours(m.with_tenant(lanes, sandbox.QUIET_TENANT, lane="throughput")),
        }
    }
    for name, each in loads((4, "write", 128), (128, "write", 128)):
        rows[f"a queue for each lane: beside its own {name}"] = both(m.both_lanes(each))
    long_reads = m.alone(busy(128 * KIB))
    rows["adaptive chunks: 128 KiB reads"] = {
        "on": ours(long_reads),
        "off": ours(m.tuned(long_reads, without=["adaptive_chunks"])),
    }
    return Suite("mechanisms", "Mechanisms of the TCP path, on and off", rows)


def windows_suite() -> Suite:
    rows = {
        name: {
            f"{size or 'adaptive'}": ours(m.alone(each, "tcp", window=size))
            for size in (None, 1, 4, 16, 32)
        }
        for name, each in loads((4, "read write", 128))
    }
    claim = "NVMe-oPF: a window of 32 gives 23% over SPDK at 25 and 100 Gb/s, and nothing at 10."
    return Suite("windows", "Window sizes", rows, claim)


def sweeps_suite() -> Suite:
    rows = {
        f"4 KiB, {100 - percent}% writes, depth 8": both(
            m.alone(busy(4096, percent, 8), tail="p99")
        )
        for percent in (100, 75, 50, 25, 0)
    }
    rows |= {
        name: both(m.alone(each))
        for name, each in loads(*((kib, "write", 128) for kib in (8, 16, 32, 64)))
    }
    claim = (
        "PINoF, beside other kernel transports: 24% lower latency, and up to 20% more bandwidth."
    )
    return Suite("sweeps", "Write ratios and block sizes", rows, claim)


def ratios_suite(name: str, where: str, rig: Rig, lacks: list[str], few: bool = False) -> Suite:
    ratios = [(1, 0), (1, 4)] if few else [(1, 0), (1, 1), (3, 2), (1, 4), (8, 32)]
    rows = {
        f"{quiet} quiet, {others} busy with 4 KiB reads": both(m.beside(busy(), quiet, others))
        for quiet, others in ratios
    }
    rows["4 busy with 128 KiB reads"] = {LANEWAY: ours(m.beside(busy(128 * KIB), 0))}
    rows["1 quiet, 4 busy with 128 KiB reads"] = both(m.beside(busy(128 * KIB)))
    if few:
        for label, each in loads((4, "read", 128), (128, "read", 128)):
            row = rows[f"1 quiet, 4 busy with {label.partition(' read')[0]} reads"]
            row["no adaptive chunks"] = ours(m.tuned(m.beside(each), without=["adaptive_chunks"]))
    claim = "NVMe-oPF, with 5 tenants at 10 Gb/s: 2.94x SPDK's throughput, and a 33% shorter tail."
    return Suite(name, f"Tenant ratios {where}", rows, claim, rig, lacks=lacks)


def link_suites() -> Iterator[Suite]:
    lacks = [] if os.geteuid() == 0 and shutil.which("tc") else ["root, and tc"]
    for gigabits in (1, 10):
        rig = partial(peers.link_rig, gigabits, "pfifo_fast")
        yield ratios_suite(f"link-{gigabits}g", f"on a {gigabits} Gb/s link", rig, lacks)
        rig = partial(peers.link_rig, gigabits, "pfifo")
        where = f"on a {gigabits} Gb/s link that ignores priority"
        yield ratios_suite(f"fifo-{gigabits}g", where, rig, lacks, few=True)


def device_suite(kind: str, title: str) -> Suite:
    volumes = f"{kind}-quiet", f"{kind}-busy"
    rows = {"alone": {LANEWAY: ours(m.beside(busy(), busy_count=0, volumes=volumes))}}
    for name, each in loads((4, "read write", 128), (128, "read write", 128)):
        measure = m.beside(each, volumes=volumes)
        rows[f"beside four of {name}"] = {
            LANEWAY: ours(measure),
            "full depth": ours(m.tuned(measure, without=["device_depth"])),
        }
    rows["weights 1:2:4"] = {LANEWAY: ours(m.rested(m.weights(busy(), volumes[1])))}
    one = m.rested(m.alone(busy(), volume=volumes[1]))
    rows["freight timer: 4 KiB reads"] = {
        "on": ours(one),
        "off": ours(m.tuned(one, without=["freight_timer"])),
    }
    return Suite(kind, title, rows, rig=peers.device_rig)


def workers_suite() -> Suite:
    step = m.load_step([1000, 10000, 1000])
    row = {"Erlang C": ours(step)} | {
        f"{n} fixed": ours(m.tuned(step, workers=n)) for n in (1, 4, 32)
    }
    claim = "H-NVMe: choosing the number of servers by Erlang C keeps latency low as load changes."
    return Suite(
        "workers",
        "Workers through a step in load",
        {"buffered reads": row},
        claim,
        peers.device_rig,
    )


def all_suites() -> list[Suite]:
    """Those that share a rig are together."""
    return [
        stock_suite(),
        initiators_suite(),
        lanes_suite(),
        spdk_caps_suite(),
        shares_suite(),
        idle_suite(),
        local_suite(),
        shared_ablation_suite(),
        direct_ablation_suite(),
        mechanisms_suite(),
        windows_suite(),
        sweeps_suite(),
        ratios_suite("ratios", "on loopback", peers.memory_rig, []),
        scraping_suite(),
        security_suite(),
        *guarantee_suites(),
        *link_suites(),
        *port_suites(),
        device_suite("model", "Two volumes on the modelled device"),
        device_suite("file", "Two files on one disk, with O_DIRECT"),
        workers_suite(),
        *disk_suites(),
        paper_suite(),
        durable_suite(),
        scale_suite(),
        *pool_suites(),
        *vhost_suites(),
        bdev_suite(),
        *application_suites(),
    ]
