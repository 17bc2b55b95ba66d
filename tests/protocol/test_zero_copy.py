"""Zero-copy sends. Loopback copies as it delivers, so what is unsent still lies in our buffers."""

import random
import socket

import pytest

from support.target import CPUS, DB, volume, wait_until
from support.wire import BLOCK, DDGST, HDGST, READ, io

MIB = 1 << 20
READ_BYTES = 128 << 10
READ_BLOCKS = READ_BYTES // BLOCK


@pytest.fixture
def filled(serve, attach):
    """A target whose first megabytes are noise, with zeroes after them."""
    target = serve(volume(backend="file", write_cache=True), cores=CPUS[:1])
    noise, queue = random.Random(1).randbytes(8 * MIB), attach(target).io_queue()
    for offset in range(0, len(noise), MIB):
        assert queue.write(offset // BLOCK, noise[offset : offset + MIB]) == 0
    return target, noise


def reported(target):
    return [target.tenant("etl")[key] for key in ("zero_copy_sends", "zero_copy_sends_copied")]


def ask_without_reading(queue, count, first_block=0):
    queue.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    queue.post(io(READ, first_block + n * READ_BLOCKS, READ_BLOCKS, cid=n) for n in range(count))
    wait_until(lambda: not queue.is_silent())


def test_a_connection_stops_once_the_kernel_says_that_it_copied(filled, attach):
    target, noise = filled
    queue = attach(target).io_queue()
    for _ in range(20):
        assert queue.read(0, READ_BLOCKS) == noise[:READ_BYTES]
    wait_until(lambda: reported(target) == [0, 1])


@pytest.mark.parametrize("digests", [0, HDGST | DDGST])
def test_a_buffer_is_not_reused_while_a_slow_host_has_yet_to_get_it(filled, attach, digests):
    target, noise = filled
    target.call("laneway_set_tuning", without=["copy_detection"])
    slow, other = attach(target, digests=digests).io_queue(), attach(target, host=DB).io_queue()
    for _ in range(3):
        ask_without_reading(slow, 64)
        for _ in range(8):
            assert other.read(16 * MIB // BLOCK, MIB // BLOCK) == bytes(MIB)
        got = slow.gather(64)
        assert b"".join(got[cid][1] for cid in range(64)) == noise
    assert reported(target)[1] > 64


def test_a_closed_connection_never_sends_another_tenants_data(filled, attach):
    target, noise = filled
    target.call("laneway_set_tuning", without=["copy_detection"])
    controller, other = attach(target), attach(target, host=DB).io_queue()
    ask_without_reading(slow := controller.io_queue(), 16, 16 * MIB // BLOCK)
    controller.admin.close()
    wait_until(lambda: target.tenant("etl")["io_queues"] == 1)  # the one that filled it
    other.post(io(READ, n * MIB // BLOCK, MIB // BLOCK, cid=n) for n in range(4))
    assert other.gather(4)[0] == (0, noise[:MIB])
    received = b"".join(iter(lambda: slow.socket.recv(MIB), b""))
    assert len(received) > 2 * READ_BYTES
    assert len(received.replace(b"\0", b"")) < 1000  # headers
