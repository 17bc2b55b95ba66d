"""What a host was promised outlasts kill -9 and, with a cache, a power cut. Errors reach it."""

import errno
import random
from contextlib import ExitStack, closing, contextmanager
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support.crashes import await_end, crash_rounds, each_route_in_turn, kill_under_load
from support.disks import BLOCK_BYTES, DISK_BYTES, VolatileDisk, small_filesystem
from support.ledger import Ledger
from support.target import CPUS, TENANTS, Target, volume, wait_until
from support.verified_io import EVERY_PATH_TENANT, ROUTES, connect, contents, prepare
from support.wire import (
    CAPACITY_EXCEEDED,
    CC,
    CSTS,
    DNR,
    ENABLE,
    FLUSH,
    INTERNAL_ERROR,
    READ,
    READ_ERROR,
    SET_FEATURES,
    WRITE,
    WRITE_FAULT,
    WRITE_PROTECTED,
    WRITE_ZEROES,
    entry,
    io,
)

KIB, MIB = 1 << 10, 1 << 20
FUA, DEALLOCATE = 1 << 30, 1 << 25
ALL_NAMESPACES = 0xFFFFFFFF
WRITE_CACHE = 6
SHUT_DOWN = 1 << 14
READY, FATAL, SHUTDOWN_COMPLETE = 1, 2, 8
SUCCESS = 0, 0

NQN = "nqn.2026-12.com.example:disks"
ADMITTED = ["etl", "local"]
# A volume of each kind, by name.
MODES = {"direct": {"buffered": False}, "buffered": {"buffered": True}}
SAMPLE_BYTES = 16 * BLOCK_BYTES
OLD, NEW = (random.Random(seed).randbytes(SAMPLE_BYTES) for seed in (1, 2))


@contextmanager
def mounted_disks(folder):
    with ExitStack() as mounted:
        yield {mode: mounted.enter_context(closing(VolatileDisk(folder / mode))) for mode in MODES}


def check_modes(target):
    for mode in MODES:
        (bdev,) = target.call("bdev_get_bdevs", name=mode)
        assert bdev["driver_specific"]["laneway"]["direct"] == (mode == "direct")
    return target


@pytest.fixture
def disks(folder):
    """By mode. Name this fixture first, so that the targets stop before their disks go."""
    with mounted_disks(folder) as disks:
        yield disks


@pytest.fixture
def start(serve, monkeypatch):
    def start(tables):
        target = check_modes(serve(tables + EVERY_PATH_TENANT, cores=CPUS))
        monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
        return target

    return start


@pytest.fixture(scope="module")
def common_target():
    with (
        TemporaryDirectory(prefix="laneway-", dir="/var/tmp") as name,
        mounted_disks(Path(name)) as disks,
    ):
        tables = on_disks(disks) + TENANTS + EVERY_PATH_TENANT
        target = Target(Path(name, "target"), tables, cores=CPUS).start()
        try:
            yield check_modes(target), disks
        finally:
            assert target.stop() == 0


@pytest.fixture
def common(common_target, monkeypatch):
    """A target and its disks, for the tests that leave them in working order."""
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(common_target[0].run_dir))
    return common_target


def on_disks(disks, one_subsystem=False):
    return "".join(
        disk.volume(
            mode,
            tenants=ADMITTED,
            write_cache=True,
            **MODES[mode],
            **({"nqn": NQN, "nsid": nsid} if one_subsystem else {}),
        )
        for nsid, (mode, disk) in enumerate(disks.items(), 1)
    )


def kill(target):
    target.child("laneway-target").kill()
    assert await_end(target)


def cut_power(target, disks):
    if target.process:
        kill(target)
    for disk in disks.values():
        disk.cut_power()


def stored(disk, count=SAMPLE_BYTES):
    with disk.image.open("rb") as image:
        return image.read(count)


def outcome(session, operation, *arguments, fua=False):
    """liblaneway's result, and the NVMe status."""
    prepare(session, operation, *arguments, fua=fua)
    return session.finish()[0][1:]


def write(queue, data, block=0, **fields):
    command = io(WRITE, block, len(data) // BLOCK_BYTES, length=len(data), **fields)
    return queue.run(command, data).status


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("rounds", [3, pytest.param(200, marks=pytest.mark.long)])
def test_kill_9_loses_no_acknowledged_write_and_tears_no_block(start, rounds):
    block_bytes = {"direct": 4096, "buffered": 512}
    target = start(
        "".join(
            volume(
                mode, "file", size="8MiB", block_size=block_bytes[mode], tenants=ADMITTED, **keys
            )
            for mode, keys in MODES.items()
        )
    )
    ledgers = {mode: Ledger(8 * MIB, block_bytes[mode]) for mode in MODES}
    routes = each_route_in_turn(random.Random(0))

    def crash(seed):
        mix = {"write": 18, "write_zeroes": 1, "read": 1}
        counts = kill_under_load(target, ledgers, random.Random(seed), routes, mix)
        target.start()
        for mode, ledger in ledgers.items():
            data = contents(target, mode)
            assert ledger.faults(data, ledger.acknowledged) == {}, f"{mode}, seed {seed}"
            ledger.settle(data)
        return counts

    crash_rounds(rounds, crash)


def test_the_ledger_notices_lost_torn_and_misplaced_blocks():
    ledger, blocks = Ledger(4 * 512, 512), slice(0, 4)
    old = ledger.send(blocks)
    ledger.acknowledge(blocks)
    new = ledger.send(blocks)
    assert ledger.faults(old[:1024] + new[1024:], ledger.acknowledged) == {}
    assert ledger.faults(old[:1000] + new[1000:], ledger.acknowledged) == {"torn": [1]}
    assert ledger.faults(new[:1536] + new[:512], ledger.acknowledged) == {"torn": [3]}
    ledger.acknowledge(blocks)
    assert ledger.faults(old[:512] + new[512:1536] + bytes(512), ledger.acknowledged) == {
        "lost": [0, 3]
    }


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("rounds", [1, pytest.param(50, marks=pytest.mark.long)])
def test_a_power_cut_under_load_loses_no_flushed_or_fua_write(disks, start, rounds):
    target = start(on_disks(disks))
    ledgers = {mode: Ledger(DISK_BYTES, BLOCK_BYTES) for mode in MODES}
    routes = each_route_in_turn(random.Random(0))

    def crash(seed):
        mix = {"write": 40, "write_zeroes": 4, "read": 4, "flush": 1}
        counts = kill_under_load(target, ledgers, random.Random(seed), routes, mix, fua_share=0.03)
        cut_power(target, disks)
        target.start()
        for mode, ledger in ledgers.items():
            data = contents(target, mode)
            assert ledger.faults(data, ledger.durable) == {}, f"{mode}, seed {seed}"
            counts["dropped_blocks"] += len(
                ledger.faults(data, ledger.acknowledged).get("lost", [])
            )
            ledger.settle(data)
        return counts

    crash_rounds(rounds, crash)


def test_a_power_cut_keeps_what_each_path_made_durable_and_nothing_else(common):
    """Nothing but the command in question syncs, so the disk can lose power under a live target."""
    target, disks = common
    zeroes = bytes(len(NEW))
    for mode, disk in disks.items():
        for route in ROUTES:
            with connect(target, mode, route) as session:
                changes = (NEW, "write", NEW, len(NEW), 0), (zeroes, "write_zeroes", len(NEW), 0)
                for data, *change in changes:
                    for means, survivor in ("none", OLD), ("fua", data), ("flush", data):
                        assert outcome(session, "write", OLD, len(OLD), 0) == SUCCESS
                        assert outcome(session, "flush") == SUCCESS
                        assert outcome(session, *change, fua=means == "fua") == SUCCESS
                        assert means != "flush" or outcome(session, "flush") == SUCCESS
                        assert stored(disk) == data
                        disk.cut_power()
                        assert stored(disk) == survivor, (mode, route, change[0], means)


def test_zeroes_are_durable_however_they_are_made(disks, start, attach):
    target = start(on_disks(disks))
    ones = b"\xff" * DISK_BYTES
    # Once fallocate is refused, the target writes the zeroes.
    for mode, allocate_error in product(MODES, [0, errno.EOPNOTSUPP]):
        disk, queue = disks[mode], attach(target, mode).io_queue()
        disk.set_error("allocate", allocate_error)
        for control in 0, DEALLOCATE, FUA, FUA | DEALLOCATE:
            with connect(target, mode, "extension") as session:
                assert session.run("write", ones, len(ones), 0) == session.run("flush") == 0
            # Long enough to go to the disk in several pieces.
            command = io(WRITE_ZEROES, 0, DISK_BYTES // BLOCK_BYTES, control=control)
            assert queue.run(command).status == 0
            disk.cut_power()
            zero_count = stored(disk, DISK_BYTES).count(0)
            assert zero_count == (DISK_BYTES if control & FUA else 0), (mode, allocate_error)


def do_nothing(target, controller):
    pass


def flush_all_from_another_queue(target, controller):
    assert controller.io_queue().run(entry(FLUSH, nsid=ALL_NAMESPACES)).status == 0


def shut_down(target, controller):
    assert controller.admin.set_property(CC, ENABLE | SHUT_DOWN).status == 0
    assert controller.admin.get_property(CSTS).dw0 == READY | SHUTDOWN_COMPLETE


def terminate(target, controller):
    assert target.stop() == 0


@pytest.mark.parametrize("means", [do_nothing, flush_all_from_another_queue, shut_down, terminate])
def test_every_namespace_is_made_durable(disks, start, attach, means):
    target = start(on_disks(disks, one_subsystem=True))
    controller = attach(target, NQN)
    queue = controller.io_queue()
    assert write(queue, NEW, nsid=1) == write(queue, NEW, nsid=2) == 0
    means(target, controller)
    cut_power(target, disks)
    survivor = bytes(len(NEW)) if means is do_nothing else NEW
    assert [stored(disk) for disk in disks.values()] == [survivor, survivor]


def test_with_the_write_cache_off_every_write_is_durable(common, attach):
    target, disks = common
    for mode, disk in disks.items():
        controller = attach(target, mode)
        queue = controller.io_queue()
        assert controller.admin.run(entry(SET_FEATURES, WRITE_CACHE, 0)).status == 0
        assert write(queue, OLD) == 0
        disk.cut_power()
        assert stored(disk) == OLD
        assert queue.run(io(WRITE_ZEROES, 0, 1)).status == 0
        assert controller.admin.run(entry(SET_FEATURES, WRITE_CACHE, 1)).status == 0
        assert write(queue, NEW) == 0
        disk.cut_power()
        assert stored(disk) == bytes(BLOCK_BYTES) + OLD[BLOCK_BYTES:]


def check_healthy(target, name, route):
    data = random.Random(route).randbytes(len(NEW))
    with connect(target, name, route) as session:
        assert outcome(session, "write", data, len(data), 0) == SUCCESS
        assert outcome(session, "flush") == SUCCESS
        assert session.read(len(data), 0) == data


def other(mode):
    (name,) = MODES.keys() - {mode}
    return name


def test_a_flush_waits_for_its_disk_and_holds_up_no_other(common):
    target, disks = common
    for mode, disk in disks.items():
        for route in ROUTES:
            with connect(target, mode, route) as session:
                for command in ("flush",), ("write", NEW, BLOCK_BYTES, 0):
                    with disk.stalling("sync"):
                        prepare(session, *command, fua=command[0] == "write")
                        assert session.submit() == 1
                        wait_until(lambda s=session, d=disk: s.reap(0) or d.stalled_count())
                        check_healthy(target, other(mode), route)
                        assert (disk.stalled_count(), session.reap(0)) == (1, [])
                    assert session.reap() == [(0, *SUCCESS)]


WRITE_ERRORS = {
    errno.EIO: (-errno.EIO, WRITE_FAULT),
    errno.ENOSPC: (-errno.ENOSPC, CAPACITY_EXCEEDED),
    errno.EDQUOT: (-errno.ENOSPC, CAPACITY_EXCEEDED),
    errno.EROFS: (-errno.EROFS, WRITE_PROTECTED),
    errno.ENOMEM: (-errno.EIO, INTERNAL_ERROR),
}


def test_a_disks_errors_reach_the_host_on_each_path_and_pass(common):
    target, disks = common
    buffer = bytes(BLOCK_BYTES)
    for mode, disk in disks.items():
        for route in ROUTES:
            with connect(target, mode, route) as session:
                stored(disk)  # opening the file empties its page cache
                with disk.failing("read", errno.EIO):
                    failed = outcome(session, "read", buffer, BLOCK_BYTES, DISK_BYTES - BLOCK_BYTES)
                    assert failed == (-errno.EIO, READ_ERROR), (mode, route)
                for error, expected in WRITE_ERRORS.items():
                    with disk.failing("write", error), disk.failing("allocate", error):
                        assert outcome(session, "write", NEW, len(NEW), 0) == expected
                        assert outcome(session, "write_zeroes", len(NEW), 0) == expected
                        assert outcome(session, "discard", len(NEW), 0) == expected
                        check_healthy(target, other(mode), route)
                assert outcome(session, "write", NEW, len(NEW), 0) == SUCCESS
                assert outcome(session, "flush") == SUCCESS
                assert session.read(len(NEW), 0) == NEW


def test_only_an_error_that_may_pass_invites_a_retry(common, attach):
    target, disks = common
    queue, disk = attach(target, "direct").io_queue(), disks["direct"]
    for error, (_, status) in WRITE_ERRORS.items():
        with disk.failing("write", error):
            final = status in (CAPACITY_EXCEEDED, WRITE_PROTECTED)
            assert write(queue, NEW) == status | DNR * final
    with disk.failing("read", errno.EIO):
        assert queue.run(io(READ, 0, 1, length=BLOCK_BYTES)).status == READ_ERROR


SYNCING_COMMANDS = {
    "flush": ("flush",),
    "fua": ("write", NEW, BLOCK_BYTES, MIB),
    "fua_zeroes": ("write_zeroes", BLOCK_BYTES, MIB),
}


@pytest.mark.parametrize("command", SYNCING_COMMANDS)
def test_once_a_sync_has_lost_data_no_flush_succeeds(disks, start, command):
    target = start(on_disks(disks) + volume("bystander", "file", tenants=ADMITTED))
    for (mode, disk), error in zip(disks.items(), [errno.EIO, errno.ENOSPC], strict=True):
        with connect(target, mode, "direct") as session:
            assert outcome(session, "write", NEW, len(NEW), 0) == SUCCESS
            with disk.failing("sync", error):
                failed = outcome(session, *SYNCING_COMMANDS[command], fua=command != "flush")
            assert failed == WRITE_ERRORS[error]
            assert stored(disk) != NEW
        for route in ROUTES:
            with connect(target, mode, route) as session:
                assert outcome(session, "flush") == WRITE_ERRORS[error], (mode, route)
            check_healthy(target, "bystander", route)
    kill(target)


@pytest.mark.parametrize("means", ["flush", "shutdown"])
def test_a_namespace_that_cannot_be_flushed_does_not_keep_the_next_from_it(
    disks, start, attach, means
):
    target = start(on_disks(disks, one_subsystem=True))
    first, second = disks.values()
    controller = attach(target, NQN)
    queue = controller.io_queue()
    assert write(queue, NEW, nsid=1) == write(queue, NEW, nsid=2) == 0
    with first.failing("sync", errno.EIO):
        if means == "flush":
            assert queue.run(entry(FLUSH, nsid=ALL_NAMESPACES)).status == WRITE_FAULT
        else:
            assert controller.admin.set_property(CC, ENABLE | SHUT_DOWN).status == WRITE_FAULT
            assert controller.admin.get_property(CSTS).dw0 == READY | FATAL
    cut_power(target, disks)
    assert stored(second) == NEW


@pytest.fixture
def small_disk(folder):
    with small_filesystem(folder / "small", 16 * MIB) as mount_point:
        yield mount_point


@pytest.mark.needs("root", "mkfs.ext4")
def test_a_full_disk_refuses_new_blocks_keeps_old_ones_and_recovers(small_disk, start):
    thin = {"thin": True, "size": "64MiB", "block_size": BLOCK_BYTES, "tenants": ADMITTED}
    target = start(
        "".join(
            volume(mode, "file", path=f"{small_disk}/{mode}.img", **thin, **keys)
            for mode, keys in MODES.items()
        )
        + volume("bystander", "file", tenants=ADMITTED)
    )
    for mode in MODES:
        check_healthy(target, mode, "stock")
    full, filler = WRITE_ERRORS[errno.ENOSPC], b"\xff" * 32 * MIB
    for mode in MODES:
        with connect(target, mode, "extension") as session:
            assert outcome(session, "write", filler, len(filler), MIB) == full
        for route in ROUTES:
            with connect(target, mode, route) as session:
                for fua in False, True:
                    assert outcome(session, "write", filler, 4 * MIB, 40 * MIB, fua=fua) == full
            check_healthy(target, mode, route)
            check_healthy(target, "bystander", route)
        with connect(target, mode, "direct") as session:
            assert outcome(session, "discard", 63 * MIB, MIB) == SUCCESS
            assert outcome(session, "flush") == SUCCESS
            assert outcome(session, "write", filler, 4 * MIB, 40 * MIB, fua=True) == SUCCESS
            assert session.read(4 * MIB, 40 * MIB) == filler[: 4 * MIB]
            assert outcome(session, "discard", 63 * MIB, MIB) == SUCCESS
