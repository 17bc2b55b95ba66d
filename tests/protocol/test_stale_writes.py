"""A write that its host has given up on never replaces a later one."""

import time
from contextlib import suppress

import pytest

from laneway.rpc import Rpc
from support.target import CPUS, volume, wait_until
from support.wire import BLOCK, FLUSH, READ, WRITE, Controller, Reply, entry, io

BLOCKS = 32  # too many for a capsule
SLOW_READS = volume(backend="delay", read_us=2000, write_us=0)
TRIES = [20, pytest.param(1000, marks=pytest.mark.long)]


def capsule_write(queue, data, cid):
    return queue.capsule(io(WRITE, 0, len(data) // BLOCK, sgl=1, cid=cid), data)


def behind_a_cap(rpc, queue, data):
    """Queues take turns under a cap, so a new one overtakes the flushes and the write."""
    rpc.call("laneway_tenant_set", name="etl", max_iops=1)
    flushes = b"".join(queue.capsule(entry(FLUSH, nsid=1, cid=cid)) for cid in range(1, 101))
    queue.send(flushes + capsule_write(queue, data[:4096], 101))
    assert Reply.parse(queue.receive()).status == 0
    return lambda: rpc.call("laneway_tenant_set", name="etl", max_iops=5000), b""


def behind_a_device(_, queue, data):
    """It waits for the range that the reads hold."""
    reads = b"".join(queue.capsule(io(READ, 0, 1, cid=cid)) for cid in range(2, 6))
    queue.send(queue.capsule(entry(FLUSH, nsid=1)) + reads + capsule_write(queue, data[:4096], 1))
    queue.receive()
    return lambda: None, b""


def short_of_data(_, queue, data):
    queue.send(queue.capsule(io(WRITE, 0, BLOCKS)))
    cid, tag, _, _ = queue.r2t()
    transfer = queue.data_pdu(cid, tag, 0, data)
    queue.send(transfer[:-1])
    return lambda: None, transfer[-1:]


def stamped(letter, number):
    return f"{letter}{number:07}".encode() * (BLOCKS * BLOCK // 8)


@pytest.mark.parametrize("tries", TRIES)
@pytest.mark.parametrize("hold", [behind_a_cap, behind_a_device, short_of_data])
def test_a_write_left_waiting_never_replaces_a_later_one(serve, hold, tries):
    """By turns the host drops its I/O connection, its admin connection, and both."""
    target = serve(SLOW_READS if hold is behind_a_device else volume(), cores=CPUS)
    nqn = target.nqn()
    new = Controller(target.port, nqn)
    queue = new.io_queue()
    with Rpc(target.run_dir) as rpc:
        for number in range(tries):
            old, old_queue, first, second = new, queue, stamped("A", number), stamped("B", number)
            release, late_bytes = hold(rpc, old_queue, first)
            dropped = [[old_queue], [old.admin], [old_queue, old.admin]][number % 3]
            for connection in dropped:
                connection.close()

            new = Controller(target.port, nqn)
            queue = new.io_queue()
            release()
            assert queue.write(0, first) == queue.write(0, second) == 0
            if old_queue not in dropped:
                old_queue.send(late_bytes)
            assert queue.read(0, BLOCKS) == second, number
            wait_until(lambda: rpc.call("laneway_get_status")["tenants"][1]["io_queues"] == 1)
            assert queue.read(0, BLOCKS) == second, number
            old.close()
    new.close()


def test_the_same_write_does_land_late_if_its_host_stays(target, attach):
    """So the test above would notice one that outlived its connection."""
    old, new = attach(target).io_queue(), attach(target).io_queue()
    first, second = stamped("A", 0), stamped("B", 0)
    _, late_bytes = short_of_data(None, old, first)
    assert new.write(0, second) == 0
    old.send(late_bytes)
    assert old.reply().status == 0
    assert new.read(0, BLOCKS) == first


@pytest.mark.long
def test_the_fence_holds_whatever_the_keep_alive_timeout(target, attach):
    """The network hides that the hosts have given up, as Linux does after 30 s."""
    first, second = stamped("A", 0), stamped("B", 0)
    hosts = [{"kato": kato, "host_id": bytes([n + 1]) * 16} for n, kato in enumerate([0, 120_000])]
    olds = [attach(target, **host).io_queue() for host in hosts]
    late_bytes = [short_of_data(None, old, first)[1] for old in olds]
    time.sleep(22)
    for host, old, rest in zip(hosts, olds, late_bytes, strict=True):
        new = attach(target, **host).io_queue()
        assert new.write(0, second) == 0
        old.send(rest)
        with suppress(EOFError, ConnectionError):
            assert old.reply().status
        assert new.read(0, BLOCKS) == second
