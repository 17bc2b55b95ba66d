"""By default, what was acknowledged outlasts a power cut. A cache hides no loss."""

import errno
import random
import select
from collections import Counter
from contextlib import ExitStack, closing, contextmanager

import pytest

from support.crashes import crash_rounds, each_route_in_turn, kill_under_load
from support.disks import (
    BLOCK_BYTES,
    LEAST_XFS_BYTES,
    VolatileDisk,
    loop_device,
    make_filesystem,
    mounted,
    run,
)
from support.ledger import Ledger
from support.reloading import member
from support.storing import noise
from support.target import CPUS, TENANTS, volume, wait_until
from support.verified_io import EVERY_PATH_TENANT, ROUTES, connect, contents
from support.wire import FLUSH, WRITE, entry, io

MIB = 1 << 20
DATA = noise(BLOCK_BYTES)
ADMITTED = ["etl", "local"]
FUA, WRITE_FAULT = 1 << 30, 0x280


@pytest.fixture
def disk(held, folder):
    return held.enter_context(closing(VolatileDisk(folder / "disk")))


@pytest.fixture
def start(serve, monkeypatch):
    def start(tables):
        target = serve(tables + EVERY_PATH_TENANT, cores=CPUS)
        monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
        return target

    return start


def write(queue, nsid=1):
    return queue.run(io(WRITE, 0, 1, length=BLOCK_BYTES, nsid=nsid), DATA).status


def survivor(disk):
    disk.cut_power()
    with disk.image.open("rb") as image:
        return image.read(BLOCK_BYTES)


@contextmanager
def filesystem_on(disk, place):
    """On leaving it, the disk is dead, so that unmounting saves nothing."""
    with ExitStack() as stack:
        stack.callback(disk.set_error, "sync", 0)
        stack.callback(wait_until, lambda: not run("losetup", "--associated", disk.image))
        device = stack.enter_context(loop_device(disk.image))
        stack.enter_context(mounted(device, place, "defaults"))
        stack.callback(disk.set_error, "sync", errno.EIO)
        yield


@pytest.mark.needs("root", "losetup", "mkfs.ext4", "mkfs.xfs")
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("kind", "write_cache", "rounds"),
    [
        ("raw", False, 1),
        ("ext4", False, 1),
        ("ext4", True, 1),
        *(pytest.param(kind, False, 50, marks=pytest.mark.long) for kind in ("raw", "ext4", "xfs")),
        *(pytest.param(kind, True, 2, marks=pytest.mark.long) for kind in ("raw", "xfs")),
    ],
)
def test_no_acknowledged_write_is_lost_by_default(
    held, folder, start, record_property, kind, write_cache, rounds
):
    """With a cache, the same cuts must lose some, or they would show nothing."""
    keys = {"tenants": ADMITTED, "write_cache": write_cache}
    modes = {"direct": {}, "buffered": {"buffered": True}, "thin": {"thin": True}}
    if kind == "raw":
        del modes["thin"]
        disks = [
            held.enter_context(closing(VolatileDisk(folder / mode, 6 * MIB))) for mode in modes
        ]
        tables = [
            disk.volume(mode, **modes[mode], **keys)
            for mode, disk in zip(modes, disks, strict=True)
        ]
    else:
        size_bytes = LEAST_XFS_BYTES if kind == "xfs" else 40 * MIB
        disks = [held.enter_context(closing(VolatileDisk(folder / "disk", size_bytes)))]
        make_filesystem(disks[0].image, kind)
        keys |= {"size": "6MiB", "block_size": BLOCK_BYTES}
        tables = [
            volume(mode, "file", path=f"{folder}/files/{mode}", **own, **keys)
            for mode, own in modes.items()
        ]
    mount = held.enter_context(ExitStack())

    def power_up():
        if kind != "raw":
            mount.enter_context(filesystem_on(disks[0], folder / "files"))

    power_up()
    target = start("".join(tables))
    ledgers = {mode: Ledger(6 * MIB, BLOCK_BYTES) for mode in modes}
    routes = each_route_in_turn(random.Random(0))

    def crash(seed):
        mix = {"write": 10, "write_zeroes": 1, "read": 1}
        counts = kill_under_load(target, ledgers, random.Random(seed), routes, mix)
        mount.close()
        for disk in disks:
            disk.cut_power()
        power_up()
        target.start()
        for mode, ledger in ledgers.items():
            faults = ledger.faults(data := contents(target, mode), ledger.acknowledged)
            assert write_cache or not faults, f"{mode}, seed {seed}"
            counts += Counter(lost_blocks=len(faults.get("lost", [])))
            ledger.settle(data)
        return counts

    totals = crash_rounds(rounds, crash)
    record_property(
        "figure",
        f"{totals['kills']} cuts, {totals['write']} writes acknowledged, "
        f"{totals['lost_blocks']} blocks lost",
    )
    assert bool(totals["lost_blocks"]) == write_cache


def test_a_discard_is_durable_too(disk, start):
    with connect(start(disk.volume(tenants=ADMITTED)), "scratch", "stock") as session:
        assert session.run("write", DATA, len(DATA), 0) == 0
        assert survivor(disk) == DATA
        assert session.run("discard", len(DATA), 0) == 0
        assert survivor(disk) == bytes(len(DATA))


def test_a_controller_that_reported_no_cache_never_gets_one(disk, serve, attach):
    target = serve(first := member("a", 1, backend="file"))
    early = attach(target, "a")
    keys = {"backend": "file", "path": str(disk.image), "size": None, "block_size": BLOCK_BYTES}
    target.reload(first + member("b", 2, write_cache=True, **keys) + TENANTS)
    late = attach(target, "a")
    assert [each.identify(1).data[525] & 1 for each in (early, late)] == [0, 1]
    assert (write(late.io_queue(), 2), survivor(disk)) == (0, bytes(len(DATA)))
    assert (write(early.io_queue(), 2), survivor(disk)) == (0, DATA)


def test_a_flush_cannot_succeed_while_another_sync_holds_the_error(disk, start, attach):
    """The disk fails one sync, and then knows nothing of the loss, as Linux does."""
    target = start(disk.volume(tenants=ADMITTED, write_cache=True))
    writer, flusher = (attach(target).io_queue() for _ in range(2))
    assert write(flusher) == 0
    with disk.stalling("report"):
        disk.fail_once("sync", errno.EIO)
        writer.send(writer.capsule(io(WRITE, 64, 1, length=BLOCK_BYTES, sgl=1, control=FUA), DATA))
        wait_until(disk.stalled_count)
        flusher.send(flusher.capsule(entry(FLUSH, nsid=1)))
        select.select([flusher.socket], [], [], 0.3)
    assert [writer.reply().status, flusher.reply().status] == [WRITE_FAULT] * 2
    target.kill()


def test_eagain_is_tried_again(disk, start, attach):
    queue = attach(start(disk.volume(tenants=ADMITTED, write_cache=True))).io_queue()
    with disk.failing("write", errno.EAGAIN):
        queue.send(queue.capsule(io(WRITE, 0, 1, length=BLOCK_BYTES, sgl=1), DATA))
        assert not select.select([queue.socket], [], [], 0.3)[0]
    assert queue.reply().status == 0


def test_closing_flushes_on_every_path(disk, start):
    target = start(disk.volume(tenants=ADMITTED, write_cache=True))
    for number, route in enumerate(ROUTES):
        with connect(target, "scratch", route) as session:
            data = noise(BLOCK_BYTES, number)
            assert session.run("write", data, len(data), 0) == 0
        assert survivor(disk) == data, route


def test_a_failed_flush_at_a_removal_fails_the_reload(disk, start, attach):
    target = start(disk.volume(tenants=ADMITTED, write_cache=True))
    assert write(attach(target).io_queue()) == 0
    with disk.failing("sync", errno.EIO):
        result = target.reload(TENANTS, "--force", check=False)
    assert result.returncode
    assert 'cannot flush volume "scratch"' in result.stderr
