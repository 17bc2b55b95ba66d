"""A backend that really stops, for as long as the test likes, beside one that does not."""

import os
import signal
import struct
import time

import pytest

from support.disks import frozen, loop_device, make_filesystem, mounted, small_filesystem
from support.footprint import footprint
from support.target import CPUS, DB, ETL, freeze, volume, wait_until
from support.wire import (
    BLOCK,
    DSM,
    FLUSH,
    READ,
    WRITE,
    WRITE_ZEROES,
    entry,
    io,
)

pytestmark = pytest.mark.needs("root", "losetup", "mkfs.ext4", "fsfreeze")
STALL_S = 1.5
KIB, MIB, PAGE = 1 << 10, 1 << 20, 4096
FUA, DEALLOCATE = 1 << 30, 4
DATA = b"\x5a" * 8 * BLOCK


@pytest.mark.parametrize("buffered", [False, True])
def test_a_frozen_filesystem_holds_up_only_its_own_volume(held, folder, serve, attach, buffered):
    filesystem = held.enter_context(small_filesystem(folder / "small", 32 << 20))
    stuck = volume("stuck", "file", path=str(filesystem / "disk"), size="8MiB", buffered=buffered)
    target = serve(stuck + volume("healthy", "file"))
    controller, healthy = attach(target, "stuck"), attach(target, "healthy", host=DB).io_queue()
    changes = [
        (io(WRITE, 0, 8, sgl=1), DATA),
        (io(WRITE, 8, 8, sgl=1, control=FUA), DATA),
        (io(WRITE_ZEROES, 16, 8), b""),
        (entry(DSM, 0, DEALLOCATE, nsid=1, length=16, sgl=1), struct.pack("<IIQ", 0, 8, 24)),
    ]
    flusher, *queues = (controller.io_queue() for _ in range(1 + len(changes)))
    assert flusher.write(0, b"\xff" * 32 * BLOCK) == 0
    with frozen(filesystem):
        for queue, change in zip(queues, changes, strict=True):
            queue.send(queue.capsule(*change))
        flusher.send(flusher.capsule(entry(FLUSH, nsid=1)))
        for block in range(0, 400, 8):
            assert healthy.write(block, DATA) == 0
            assert healthy.run(io(WRITE_ZEROES, block, 4)).status == 0
            assert healthy.read(block, 8) == bytes(4 * BLOCK) + DATA[4 * BLOCK :]
        assert healthy.run(entry(FLUSH, nsid=1)).status == 0
        assert all(queue.is_silent() for queue in queues)
    assert [queue.reply().status for queue in (flusher, *queues)] == [0] * 5
    assert flusher.read(0, 32) == DATA * 2 + bytes(16 * BLOCK)


def page_io(opcode, offset, size, **fields):
    """For a volume with blocks of 4 KiB."""
    return io(opcode, offset // PAGE, size // PAGE, length=size, **fields)


def put_on(disk, kind, folder, held):
    """A path on the disk. A file's map of extents is too long for its inode, and not in memory."""
    if kind == "fuse":
        return disk.image
    if kind == "loop":
        return held.enter_context(loop_device(disk.image))
    with (
        mounted(make_filesystem(disk.image, kind), folder / "first") as top,
        (top / "file").open("wb") as file,
    ):
        for offset in range(0, 16 * MIB, 2 * PAGE):
            os.pwrite(file.fileno(), DATA, offset)
        file.truncate(16 * MIB)
    return held.enter_context(mounted(disk.image, folder / "again", "loop,noatime")) / "file"


def longest_turn_s(target):
    return max(target.call("laneway_get_metrics")["longest_turns_ns"]) / 1e9


@pytest.mark.parametrize("buffered", [False, True])
@pytest.mark.parametrize(
    "kind", ["ext4", pytest.param("xfs", marks=pytest.mark.needs("mkfs.xfs")), "fuse", "loop"]
)
def test_no_core_sleeps_on_a_disk(held, folder, stalling_disk, serve, attach, kind, buffered):
    path = str(put_on(stalling_disk, kind, folder, held))
    stuck = volume("stuck", "file", path=path, size=None, block_size=PAGE, buffered=buffered)
    target = serve(stuck + volume("memory") + volume("healthy", "file"), cores=CPUS[:1])
    controller = attach(target, "stuck")
    queues = [controller.io_queue() for _ in range(4)]
    healthy = [attach(target, name).io_queue() for name in ("memory", "healthy")]
    with stalling_disk.stalling("read"):
        for queue in queues:
            queue.post(page_io(READ, 15 * MIB - n * 24 * PAGE, PAGE, cid=n) for n in range(127))
        wait_until(stalling_disk.stalled_count)
        end_s = time.monotonic() + STALL_S
        while time.monotonic() < end_s:
            for queue in healthy:
                assert (queue.write(0, DATA), queue.read(0, 8)) == (0, DATA)
    for queue in queues:
        assert {status for status, _ in queue.gather(127).values()} == {0}
    assert 0 < longest_turn_s(target) < STALL_S


def test_the_longest_turn_shows_a_core_that_was_held_up(target, attach):
    queue, process = attach(target).io_queue(), target.child("laneway-target")

    def hold_up():
        assert queue.write(0, DATA) == 0  # it polls for a while after this
        freeze(process)
        time.sleep(0.3)
        process.send_signal(signal.SIGCONT)
        return longest_turn_s(target) >= 0.3

    target.call("laneway_set_tuning", without=["adaptive_polling"])
    wait_until(hold_up)


@pytest.mark.parametrize(("count", "size"), [(4, MIB), (64, 16 * KIB), (100, MIB)])
def test_reads_on_a_stalled_volume_leave_buffers_for_the_others(
    stalling_disk, serve, attach, count, size
):
    """Also in the same queue, and although the disk is offered more than its depth."""
    both = {"nqn": "nqn.2026-12.com.example:both"}
    target = serve(
        stalling_disk.volume("stuck", nsid=1, **both) + volume("healthy", "file", nsid=2, **both),
        cores=CPUS[:1],
    )
    controller = attach(target, both["nqn"])
    stuck = [controller.io_queue() for _ in range(20)]
    data = os.urandom(MIB)
    with stalling_disk.stalling("read"):
        for queue in stuck:
            queue.post(page_io(READ, n * size, size, cid=1 + n) for n in range(count))
        wait_until(stalling_disk.stalled_count)
        for queue in stuck[0], stuck[-1], attach(target, both["nqn"]).io_queue():
            assert queue.write(0, data, nsid=2) == 0
            assert queue.read(0, MIB // BLOCK, nsid=2) == data
        for queue in stuck[1:]:
            queue.close()
    assert set(stuck[0].gather(count).values()) == {(0, bytes(size))}


@pytest.mark.parametrize(("count", "size"), [(64, 16 * KIB), (8, MIB)])
def test_a_host_that_sends_no_data_leaves_buffers_for_the_others(serve, attach, count, size):
    target = serve(volume(backend="file"), cores=CPUS[:1])
    controller = attach(target)
    for _ in range(40):
        (queue := controller.io_queue()).post(
            io(WRITE, 0, size // BLOCK, cid=n) for n in range(count)
        )
        queue.r2t()
    data = os.urandom(MIB)
    for host in ETL, DB:
        queue = attach(target, host=host).io_queue()
        assert (queue.write(0, data), queue.read(0, MIB // BLOCK)) == (0, data)


def test_only_what_overlaps_a_slow_write_waits_for_it(stalling_disk, serve, attach):
    target = serve(stalling_disk.volume(write_cache=True))
    writer, other, overlapping = (attach(target, host=host).io_queue() for host in (ETL, DB, DB))
    with stalling_disk.stalling("write"):
        writer.send(writer.capsule(page_io(WRITE, PAGE, PAGE, sgl=1), DATA))
        wait_until(stalling_disk.stalled_count)
        overlapping.post([page_io(READ, 0, 2 * PAGE)])
        for offset in 0, 2 * PAGE, *(PAGE + (MIB << shift) for shift in range(9)):
            assert other.run(page_io(READ, offset, PAGE)).status == 0
        assert overlapping.is_silent()
    assert (writer.reply().status, overlapping.reply().data) == (0, bytes(PAGE) + DATA)


def test_many_stuck_tenants_stay_within_fixed_memory(serve, attach):
    """Each asks for 8 MiB, and reads none of it."""
    hosts = {f"t{number}": f"nqn.2026-12.com.example:t{number}" for number in range(100)}
    tenants = "".join(
        f'[[tenant]]\nname = "{name}"\nhosts = ["{nqn}"]\n' for name, nqn in hosts.items()
    )
    target = serve(volume(backend="file", tenants=list(hosts)) + tenants, cores=CPUS[:1])
    pid = target.child("laneway-target").pid
    before_kib = footprint(pid)["resident_kib"]
    for host in hosts.values():
        queue = attach(target, host=host).io_queue()
        queue.post(io(READ, 0, MIB // BLOCK, cid=n) for n in range(8))
        wait_until(lambda queue=queue: not queue.is_silent())
    # The arena, and for each a megabyte of its own and a send that its socket did not take.
    assert footprint(pid)["resident_kib"] - before_kib < 64 * KIB + len(hosts) * 1700
