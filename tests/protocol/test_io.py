"""The NVM command set, on each backend."""

import os
import subprocess

import pytest

from support import wire
from support.storing import BLOCKS, discard, each_storing_test, noise, run_on
from support.target import volume
from support.wire import BLOCK, DNR, DSM, FLUSH, READ, WRITE, WRITE_ZEROES, entry, io


@each_storing_test
@pytest.mark.parametrize(
    ("backend", "keys"),
    [("ram", ""), ("file", ""), pytest.param("file", "write_cache = true", marks=pytest.mark.long)],
)
def test_storing(test, serve, attach, backend, keys):
    run_on(test, serve, attach, backend, f'size = "64MiB"\n{keys}')


def test_a_file_holds_the_raw_bytes(serve, attach):
    target = serve(volume(backend="file"))
    queue = attach(target).io_queue()
    data = noise(4096)
    assert queue.write(100, data, control=1 << 30) == 0
    for nsid in (1, 0xFFFFFFFF):
        assert queue.run(entry(FLUSH, nsid=nsid)).status == 0
    assert (target.folder / "scratch.img").read_bytes() == (bytes(100 * BLOCK) + data).ljust(
        64 << 20, b"\0"
    )


@pytest.mark.parametrize("place", ["disk", "tmpfs"])
@pytest.mark.parametrize("deallocate", [0, 1 << 25, 1 << 30])
def test_write_zeroes_touches_only_its_range(serve, attach, folder, place, deallocate):
    # tmpfs has no FALLOC_FL_ZERO_RANGE, so there the target has to write them.
    path = f"/dev/shm/{folder.name}.img" if place == "tmpfs" else "scratch.img"
    target = serve(volume(backend="file", path=path) + volume("memory"))
    (target.folder / path).unlink()
    for name in ("scratch", "memory"):
        queue = attach(target, name).io_queue()
        for block in (0, 20000):
            assert queue.write(block, b"\xff" * 8 * BLOCK) == 0
        assert queue.run(io(WRITE_ZEROES, 3, 20000, control=deallocate)).status == 0
        assert queue.read(0, 8) == b"\xff" * 3 * BLOCK + bytes(5 * BLOCK)
        assert queue.read(20000, 8) == bytes(3 * BLOCK) + b"\xff" * 5 * BLOCK


def test_null_forgets(serve, attach):
    queue = attach(serve(volume(backend="null", size="1PiB"))).io_queue()
    assert queue.write(2**40, noise(1 << 20)) == 0
    assert queue.read(2**40, 2048) == bytes(1 << 20)


def test_read_only_refuses_every_change(serve, attach, folder):
    image = folder / "golden.img"
    image.write_bytes(data := noise(1 << 20))
    controller = attach(serve(volume(backend="file", path=str(image), size=None, read_only=True)))
    queue = controller.io_queue()
    assert controller.identify(0, 1).data[99] == 1
    assert queue.write(0, bytes(BLOCK)) == queue.write(0, bytes(1 << 16)) == 0x20 | DNR
    assert queue.run(io(WRITE_ZEROES, 0, 1)).status == discard(queue, [(0, 1)]).status == 0x20 | DNR
    assert queue.run(entry(FLUSH, nsid=1)).status == 0
    assert queue.read(0, 2048) == image.read_bytes() == data


BAD_COMMANDS = {
    "unknown opcode": (entry(0x7E, nsid=1), b"", 0x01),
    "write uncorrectable": (io(4, 0, 1), b"", 0x01),
    "nsid 0": (io(READ, 0, 1, nsid=0), b"", 0x0B),
    "absent namespace": (io(WRITE, 0, 1, nsid=2, sgl=1), bytes(BLOCK), 0x0B),
    "all namespaces": (io(READ, 0, 1, nsid=0xFFFFFFFF), b"", 0x0B),
    "past the end": (io(READ, BLOCKS, 1), b"", 0x80),
    "over the end": (io(WRITE, BLOCKS - 1, 2, sgl=1), bytes(2 * BLOCK), 0x80),
    "block number wraps": (io(WRITE, 2**64 - 1, 2), b"", 0x80),
    "byte offset wraps": (io(READ, 2**55, 1), b"", 0x80),
    "zeroes over the end": (io(WRITE_ZEROES, BLOCKS - 1, 2), b"", 0x80),
    "over MDTS": (io(READ, 0, 2049), b"", 0x02),
    "fused": (io(READ, 0, 1, flags=0x41), b"", 0x02),
    "PRP": (io(READ, 0, 1, flags=0), b"", 0x02),
    "short SGL": (io(READ, 0, 2, length=BLOCK), b"", 0x0F),
    "long SGL": (io(WRITE, 0, 1, length=2**31), b"", 0x0F),
    "short capsule": (io(WRITE, 0, 2, sgl=1), bytes(BLOCK), 0x0F),
    "keyed SGL": (io(READ, 0, 1, sgl=0x40), b"", 0x11),
    "read into a capsule": (io(READ, 0, 1, sgl=1), b"", 0x11),
    "capsule offset": (io(WRITE, 0, 1, sgl=1, address=8), bytes(BLOCK), 0x16),
    "too few ranges": (entry(DSM, 1, 4, nsid=1, length=16, sgl=1), bytes(16), 0x0F),
    "property on an I/O queue": (entry(0x7F, 0, 0x1C, nsid=4), b"", 0x01),
}


def test_a_bad_command_gets_its_status_and_changes_nothing(target, attach):
    queue = attach(target).io_queue()
    assert queue.write(0, data := noise(4096)) == 0
    statuses = {
        name: queue.run(command, payload).status
        for name, (command, payload, _) in BAD_COMMANDS.items()
    }
    assert statuses == {name: status | DNR for name, (*_, status) in BAD_COMMANDS.items()}
    assert queue.read(0, 8) == data


def test_damaged_data_is_not_stored_and_may_be_retried(target, attach):
    queue = attach(target, digests=3).io_queue()

    def damaged(pdu):
        return pdu[:-5] + bytes([pdu[-5] ^ 1]) + pdu[-4:]

    queue.send(damaged(queue.capsule(io(WRITE, 0, 1, sgl=1), noise(BLOCK))))
    assert queue.reply().status == 0x22
    queue.send(queue.capsule(io(WRITE, 0, 64)))
    cid, tag, _, _ = queue.r2t()
    queue.send(damaged(queue.data_pdu(cid, tag, 0, noise(32 * BLOCK), flags=0)))
    queue.send(queue.data_pdu(cid, tag, 32 * BLOCK, noise(32 * BLOCK)))
    assert queue.reply().status == 0x22
    assert queue.read(0, 64) == bytes(64 * BLOCK)


def test_queue_head_advances_or_success_replaces_the_response(target, attach):
    controller = attach(target)
    queue = controller.io_queue(entries=4)
    replies = [queue.run(io(READ, 0, 1, cid=0xF00F)) for _ in range(5)]
    assert [(r.sq_head, r.sq_id, r.cid, r.dw1) for r in replies] == [
        (h, 1, 0xF00F, 0) for h in (2, 3, 0, 1, 2)
    ]
    assert not any(reply.pieces[0].flags & wire.SUCCESS for reply in replies)

    queue = controller.io_queue(attributes=4)
    assert queue.run(io(READ, 0, 1)).pieces[0].flags & wire.SUCCESS
    assert queue.run(entry(FLUSH, nsid=1)).sq_head == 0xFFFF


def test_data_is_aligned_as_the_host_asked(target, attach):
    queue = attach(target, digests=3).io_queue(alignment=15)
    assert queue.write(0, data := noise(BLOCK)) == 0
    reply = queue.run(io(READ, 0, 1))
    assert (reply.pieces[0].data_offset, reply.data) == (64, data)


def test_a_shortened_file_gives_no_data(serve, attach):
    target = serve(volume(backend="file"))
    os.truncate(target.folder / "scratch.img", 1 << 20)
    assert attach(target).io_queue().run(io(READ, 4096, 8)).status == wire.NOT_READY


@pytest.mark.needs("root", "losetup")
@pytest.mark.parametrize(("sector", "direct"), [(512, True), (4096, False)])
def test_a_block_device_is_served_whole(serve, attach, folder, sector, direct):
    image = folder / "disk.img"
    image.write_bytes(bytes(8 << 20))
    command = ["losetup", "--find", "--show", "--sector-size", str(sector), image]
    device = subprocess.check_output(command, text=True).strip()
    try:
        target = serve(volume(backend="file", path=device, size=None, block_size=512))
        described = target.status()["volumes"][0]
        assert (described["size_bytes"], described["direct_io"]) == (8 << 20, direct)
        queue = attach(target).io_queue()
        assert queue.write(1, data := noise(20 * BLOCK)) == 0
        assert queue.run(io(WRITE_ZEROES, 2, 3)).status == 0
        assert target.stop() == 0
    finally:
        subprocess.run(["losetup", "--detach", device], check=True)
    assert (
        image.read_bytes()[BLOCK : 21 * BLOCK]
        == data[:BLOCK] + bytes(3 * BLOCK) + data[4 * BLOCK :]
    )
