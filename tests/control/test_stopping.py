"""SIGTERM: what has begun is answered, the rest gets no status, and every volume is flushed."""

import errno
import random
import select
import socket
from contextlib import ExitStack, closing

import psutil
import pytest

from laneway.lab import veth
from support.disks import BLOCK_BYTES, DISK_BYTES, VolatileDisk
from support.ledger import Ledger
from support.ports import STACK, serve_on
from support.region import DATA_OFFSET, RawClient, transfer
from support.target import CPUS, DB, volume, wait_until
from support.verified_io import EVERY_PATH_TENANT, ROUTES, Load, connect
from support.wire import BLOCK, KEEP_ALIVE, READ, RESPONSE, WRITE, Reply, entry, io

ADMITTED = ["db", "etl", "local"]
DATA = random.Random(0).randbytes(16 * BLOCK_BYTES)


@pytest.fixture
def disks(folder):
    """Name this fixture first, so that the targets stop before their disks go."""
    with closing(VolatileDisk(folder / "a")) as first, closing(VolatileDisk(folder / "b")) as other:
        yield {"direct": first, "buffered": other}


@pytest.fixture
def on_disks(disks, serve, monkeypatch):
    tables = "".join(
        disk.volume(name, tenants=ADMITTED, buffered=name == "buffered", write_cache=True)
        for name, disk in disks.items()
    )
    target = serve(tables + EVERY_PATH_TENANT, cores=CPUS)
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    return target


def stored_after_a_power_cut(disk):
    disk.cut_power()
    return disk.image.read_bytes()


def write(queue, data):
    return queue.run(io(WRITE, 0, len(data) // BLOCK_BYTES, length=len(data)), data).status


def has_hung_up(client):
    poller = select.poll()
    poller.register(client.socket_fd, select.POLLHUP)
    return bool(poller.poll(0))


def test_a_begun_command_is_answered_and_a_later_one_is_left_to_the_next_target(serve, attach):
    target = serve(volume(backend="file"))
    controller, idle = attach(target), attach(target, host=DB).io_queue()
    queue, sibling = controller.io_queue(), controller.io_queue()
    queue.send(queue.capsule(io(WRITE, 0, len(DATA) // BLOCK, cid=1)))
    cid, tag, _, _ = queue.r2t()

    target.process.terminate()
    assert idle.is_closed()  # a host that is owed nothing does not wait for the others
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((target.host, target.port))
    assert controller.admin.run(entry(KEEP_ALIVE)).status == 0
    for each in queue, sibling:
        each.send(each.capsule(io(WRITE, len(DATA) // BLOCK, 1, sgl=1, cid=2), b"\xff" * BLOCK))
    queue.send(queue.data_pdu(cid, tag, 0, DATA))
    reply = queue.reply()
    assert (reply.cid, reply.status) == (1, 0)
    assert all(each.is_closed() for each in (queue, sibling, controller.admin))
    assert target.stop() == 0
    with (target.folder / "scratch.img").open("rb") as image:
        assert image.read(len(DATA) + BLOCK) == DATA + bytes(BLOCK)


@pytest.mark.needs("root", "ethtool")
@STACK
def test_on_a_dpdk_port_the_last_answer_arrives_whole(serve, attach):
    data = DATA * 16
    with veth.direct() as topology:
        target = serve_on(serve, topology, "af_packet")
        with topology.hosts.entered():
            queue, idle = attach(target).io_queue(), attach(target, host=DB).io_queue()
        assert queue.write(0, data) == 0
        queue.send(queue.capsule(io(READ, 0, len(data) // BLOCK)))
        assert select.select([queue.socket], [], [], 20)[0]
        target.process.terminate()
        assert idle.is_closed()
        reply = queue.reply()
        assert (reply.status, reply.data == data) == (0, True)
        assert queue.is_closed()
        assert target.stop() == 0


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("rounds", [2, pytest.param(50, marks=pytest.mark.long)])
def test_under_load_no_command_gets_an_error_and_every_answered_write_is_durable(
    disks, on_disks, rounds
):
    target, choices = on_disks, random.Random(0)
    ledgers = {name: Ledger(DISK_BYTES, BLOCK_BYTES) for name in disks}
    share = DISK_BYTES // BLOCK_BYTES // len(ROUTES)
    shape = {"write": 8, "write_zeroes": 1, "read": 2}, 32, 64 << 10
    for number in range(rounds):
        if number:
            target.start()
        with ExitStack() as sessions:
            loads = []
            for name, ledger in ledgers.items():
                for place, route in enumerate(ROUTES):
                    blocks = range(place * share, (place + 1) * share)
                    load = Load(connect(target, name, route), ledger, blocks, choices, *shape)
                    loads.append(sessions.enter_context(load))
            signalled = False
            while running := [load for load in loads if not load.errors]:
                for load in running:
                    load.top_up()
                    load.session.submit()
                if not signalled and all(load.done["write"] for load in loads):
                    target.process.terminate()
                    signalled = True
                for load in running:
                    load.reap(1)
            for load in loads:
                load.drain()
        assert target.stop() == 0
        assert {status for load in loads for _, _, status in load.errors} == {0}
        assert signalled
        for name, ledger in ledgers.items():
            data = stored_after_a_power_cut(disks[name])
            assert ledger.faults(data, ledger.acknowledged) == {}
            ledger.settle(data)


def test_the_wait_ends_but_a_region_stays_open_while_a_disk_has_its_buffer(disks, on_disks, attach):
    target = on_disks
    target.call("laneway_tenant_set", name="db", max_iops=1)
    silent, capped = (attach(target, "direct", host=DB).io_queue() for _ in range(2))
    silent.send(silent.capsule(io(WRITE, 0, 16, length=len(DATA))))
    silent.r2t()
    for cid in range(100):
        command = io(WRITE, 256, 1, sgl=1, length=BLOCK_BYTES, cid=cid)
        capped.send(capped.capsule(command, DATA[:BLOCK_BYTES]))
    with ExitStack() as stack:
        clients = [stack.enter_context(RawClient(target, name)) for name in disks]
        with ExitStack() as stalls:
            for client, disk in zip(clients, disks.values(), strict=True):
                stalls.enter_context(disk.stalling("read"))
                client.post(transfer(READ, 1024, 1, length=BLOCK_BYTES))
                client.ring_doorbell()
                wait_until(disk.stalled_count)
            target.process.terminate()
            assert silent.is_closed()
            statuses = []
            with pytest.raises((EOFError, ConnectionResetError)):  # noqa: PT012
                while (answer := capped.receive()).kind == RESPONSE:
                    statuses.append(Reply.parse(answer).status)
            assert set(statuses) <= {0}
            assert len(statuses) < 100
            assert "still have commands after 5 s" in target.log()
            assert not any(map(has_hung_up, clients))
        wait_until(lambda: all(map(has_hung_up, clients)))
    assert target.stop() == 0


def test_after_kill_9_a_region_stays_open_until_the_disk_has_filled_its_buffer(disks, on_disks):
    target, disk = on_disks, disks["direct"]
    with RawClient(target, "direct") as client:
        assert client.run(transfer(WRITE, 1024, 1, length=BLOCK_BYTES)) == 0
        buffer = slice(DATA_OFFSET, DATA_OFFSET + BLOCK_BYTES)
        client.region[buffer] = DATA[:BLOCK_BYTES]
        with disk.stalling("read"):
            client.post(transfer(READ, 1024, 1, length=BLOCK_BYTES))
            client.ring_doorbell()
            wait_until(disk.stalled_count)
            target.child("laneway-target").kill()
            assert target.process.wait(60) == target.stop() == 1
            assert not has_hung_up(client)
        wait_until(lambda: has_hung_up(client))
        assert client.region[buffer] == bytes(BLOCK_BYTES)


@pytest.mark.long
def test_a_disk_that_never_answers_is_named_and_the_others_are_flushed(disks, on_disks, attach):
    target, stuck = on_disks, disks["direct"]
    process = target.child("laneway-target")
    assert write(attach(target, "buffered").io_queue(), DATA) == 0
    with RawClient(target, "direct") as client:
        with stuck.stalling("read"):
            client.post(transfer(READ, 1024, 1, length=BLOCK_BYTES))
            client.ring_doorbell()
            wait_until(stuck.stalled_count)
            target.process.terminate()
            wait_until(lambda: "did not finish its I/O in 20 s" in target.log(), 60)
            assert target.stop() == 1
            assert not has_hung_up(client)
            assert stored_after_a_power_cut(disks["buffered"]).startswith(DATA)
            # Its successor serves the rest meanwhile.
            assert write(attach(target.start(), "buffered").io_queue(), DATA) == 0
            assert not target.volume("direct")["available"]
        wait_until(lambda: has_hung_up(client))
    assert f"process {process.pid} cannot end until its disk answers" in target.log()
    assert 'the device of volume "direct" still has commands' in target.log()


def test_a_failed_flush_is_named_fails_the_exit_and_spares_the_other_volumes(
    disks, on_disks, attach
):
    target = on_disks
    for name in disks:
        assert write(attach(target, name).io_queue(), DATA) == 0
    with disks["direct"].failing("sync", errno.EIO):
        assert target.stop() == 1
    assert 'cannot flush volume "direct": Input/output error' in target.log()
    assert "the target stopped without flushing every volume" in target.log()
    assert stored_after_a_power_cut(disks["buffered"]).startswith(DATA)


def test_the_target_flushes_when_serve_is_killed(disks, on_disks, attach):
    target, process = on_disks, on_disks.child("laneway-target")
    assert write(attach(target, "direct").io_queue(), DATA) == 0
    target.process.kill()
    target.stop()
    wait_until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
    assert stored_after_a_power_cut(disks["direct"]).startswith(DATA)
