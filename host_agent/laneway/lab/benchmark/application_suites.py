"""Which applications are measured, and who is compared on each."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from laneway.lab import sandbox
from laneway.lab.benchmark import applications as a
from laneway.lab.benchmark import measures as m
from laneway.lab.benchmark import nfs, peers
from laneway.lab.benchmark.fio import fio
from laneway.lab.benchmark.particles import KERNEL_VOLUMES, Kernel, hdf5, hdf5_together
from laneway.lab.benchmark.peers import LANEWAY, SPDK, Peers
from laneway.lab.benchmark.rocksdb import rocksdb
from laneway.lab.benchmark.rows import Entry, Row, Suite, loads, ours

MEGA = 1 << 20
ONE_DATASET = Kernel(1, 16 * MEGA, 16 * MEGA)
KERNELS = {"1 dataset of 16M": ONE_DATASET, "8 datasets of 8M": Kernel(8, 8 * MEGA, 8 * MEGA)}
PIECEWISE = {"8 datasets of 8M, 16 KiB at a time": Kernel(8, 8 * MEGA, 4096)}
PATHS = "direct", "shared", "tcp"


@contextmanager
def application_rig() -> Iterator[Peers]:
    volumes = [{"name": name, "backend": "ram", "size": 80 << 20} for name in KERNEL_VOLUMES]
    with ExitStack() as stack:
        running = peers.start_targets(stack, volumes, sandbox.LOOPBACK, True)
        peers.fill(running, "lab")
        peers.fill({LANEWAY: running[LANEWAY]}, *KERNEL_VOLUMES)
        if nfs.can_run():
            running[nfs.NFS] = stack.enter_context(nfs.nfs_peer(running[LANEWAY].rpc))
        yield running


def suite(name: str, title: str, rows: dict[str, Row], claim: str, *needs: str | Path) -> Suite:
    """`needs` are adapters, programs, and "root"."""

    def present(need: str | Path) -> bool:
        if isinstance(need, Path):
            return need.exists()
        return os.geteuid() == 0 if need == "root" else bool(shutil.which(need))

    lacks = [Path(need).name for need in needs if not present(need)]
    return Suite(name, title, rows, claim, application_rig, lacks=lacks)


def hdf5_suite() -> Suite:
    rows = {}
    for name, kernel in (KERNELS | PIECEWISE).items():
        rows[name] = row = {path: ours(hdf5(kernel, path)) for path in PATHS}
        row |= {f"{path}, no coalescing": ours(hdf5(kernel, path, False)) for path in PATHS}
        row |= {peer: Entry(peer, hdf5(kernel, "tcp")) for peer in (SPDK, nfs.NFS)}
    claim = (
        "NVMe-oAF, beside NFS at 25 Gb/s: one dataset is written 5.95x and read 5.68x as fast; "
        "eight, 0.53x and 0.41x without coalescing, and 6x and 7x with it."
    )
    title = "HDF5 particle kernels"
    if not nfs.can_run():
        title += " (NOT RUN on NFS, which needs root, ganesha.nfsd and a build with libnfs)"
    return suite("hdf5", title, rows, claim, a.HDF5_DRIVER)


def hdf5_scale_suite() -> Suite:
    row = {f"{count} local": ours(hdf5_together(ONE_DATASET, count)) for count in (4, 3, 2, 1, 0)}
    claim = "NVMe-oAF: with all four local, writes are 2.34x and reads 4.55x as fast as with none."
    rows = {"1 dataset of 16M each": row}
    return suite("hdf5-scale", "Four HDF5 kernels at once", rows, claim, a.HDF5_DRIVER)


def hdf5_lanes_suite() -> Suite:
    rows = {}
    for name, kernel in KERNELS.items():
        measure = hdf5(kernel, "tcp", beside=m.busy())
        rows[name] = {
            "lanes on": ours(measure),
            "lanes off": ours(m.with_tenant(measure, a.tenant_on("tcp"), lane="throughput")),
            SPDK: Entry(SPDK, measure),
        }
    title = "HDF5 kernels on TCP, beside four 4 KiB readers"
    claim = "NVMe-oPF: HDF5 writes are up to 25% faster than on SPDK, with 40 tenants."
    return suite("hdf5-lanes", title, rows, claim, a.HDF5_DRIVER)


def fio_suite() -> Suite:
    rows = {
        name: {"fio": ours(fio(each)), "laneway perf": ours(m.alone(each, "tcp"))}
        for name, each in loads((4, "read write", 128), (128, "read write", 128), (4, "read", 1))
    }
    return suite("fio", "fio's engine on TCP", rows, "", "fio", a.FIO_ENGINE)


def rocksdb_suite() -> Suite:
    rows = {}
    for name, each in loads((4, "read", 128), (128, "read", 128)):
        measure = rocksdb(each)
        rows[f"beside four of {name}"] = {LANEWAY: ours(measure), SPDK: Entry(SPDK, measure)}
    claim = "PINoF: RocksDB's p99 is 13% lower than on i10, the next best kernel transport."
    needs = "root", "db_bench", "nbdkit", "nbdfuse", "losetup", "mkfs.ext4", a.NBDKIT_PLUGIN
    return suite("rocksdb", "RocksDB on ext4, through nbdkit", rows, claim, *needs)


def application_suites() -> list[Suite]:
    return [hdf5_suite(), hdf5_scale_suite(), hdf5_lanes_suite(), fio_suite(), rocksdb_suite()]
