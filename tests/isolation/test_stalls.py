"""A backend that really stops, for as long as the test likes, beside one that does not."""

import select
import struct

import pytest

from support.disks import frozen, small_filesystem
from support.target import DB, volume
from support.wire import BLOCK, DSM, FLUSH, WRITE, WRITE_ZEROES, entry, io

pytestmark = pytest.mark.needs("root", "losetup", "mkfs.ext4", "fsfreeze")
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
        assert select.select([queue.socket for queue in queues], [], [], 0)[0] == []
    assert [queue.reply().status for queue in (flusher, *queues)] == [0] * 5
    assert flusher.read(0, 32) == DATA * 2 + bytes(16 * BLOCK)
