"""The shared path: its token, its capsules, and what crosses its sockets."""

import random
import struct

import pytest

from support.capture import capture
from support.library import Session, exercise
from support.local import LOCAL, regions
from support.region import DATA_OFFSET, LOCKED, REGION_BYTES, SLOT_LOCK, TOKEN, RawClient, transfer
from support.target import perf, volume, wait_until
from support.wire import DNR, DSM, H2C_DATA, LAST, READ, WRITE, Queue, entry, pdu

SHARED = "nqn.2026-12.io.laneway:shared"
IN_REGION, AFTER_R2T = 0xF1, 0xF2
BAD_LENGTH, BAD_TYPE, BAD_OFFSET, INVALID_HOST = DNR | 0xF, DNR | 0x11, DNR | 0x16, DNR | 0x184
DATA = random.Random(0).randbytes(4 << 20)


@pytest.fixture
def target(serve_local):
    return serve_local(local=["shared"], more=volume("other", tenants=["local"]))


@pytest.fixture
def client(target):
    with RawClient(target, path="shared") as client:
        yield client


def connect_status(target, token, name="scratch", **fields):
    queue = Queue(target.port)
    status = queue.connect(target.nqn(name), SHARED, host_id=token, **fields).status
    queue.close()
    return status


def test_a_token_works_once_and_for_its_own_subsystem(target, client, attach):
    token = client.region[TOKEN]
    assert connect_status(target, token, "other") == INVALID_HOST
    assert connect_status(target, bytes(16)) == INVALID_HOST
    controller = attach(target, host=SHARED, host_id=token)
    queue = controller.io_queue()
    assert connect_status(target, token) == INVALID_HOST
    assert connect_status(target, client.region[TOKEN]) == INVALID_HOST
    assert connect_status(target, bytes(16), qid=2, cntlid=controller.cntlid) != 0
    assert queue.run(transfer(READ, 0, 8, sgl=IN_REGION)).status == 0
    assert token.hex()[:8] not in str(target.status())
    assert "unknown or spent" in target.log()
    controller.close()
    wait_until(lambda: not regions(target))
    assert connect_status(target, token) == INVALID_HOST


def test_a_token_dies_with_its_region(target):
    with RawClient(target, path="shared") as client:
        token = client.region[TOKEN]
    wait_until(lambda: not regions(target))
    assert connect_status(target, token) == INVALID_HOST


def test_closing_the_regions_socket_ends_the_controller(target, attach):
    with RawClient(target, path="shared") as client:
        queue = attach(target, host=SHARED, host_id=client.region[TOKEN]).io_queue()
    assert queue.is_closed()


def test_a_capsule_may_name_only_its_own_regions_data(target, client, attach):
    queue = attach(target, host=SHARED, host_id=client.region[TOKEN]).io_queue()
    client.region[DATA_OFFSET : DATA_OFFSET + 4096] = DATA[:4096]
    assert queue.run(transfer(WRITE, 0, 8, sgl=IN_REGION)).status == 0
    reply = queue.run(transfer(READ, 0, 8, REGION_BYTES - 4096, sgl=IN_REGION))
    assert (reply.status, reply.pieces, client.region[-4096:]) == (0, [], DATA[:4096])
    assert queue.read(0, 8) == DATA[:4096]  # an ordinary command still works

    for address in (0, DATA_OFFSET - 512, REGION_BYTES - 512, 2**64 - 512, 70000):
        assert queue.run(transfer(READ, 0, 2, address, sgl=IN_REGION)).status == BAD_OFFSET
    assert queue.run(transfer(READ, 0, 2, sgl=IN_REGION, length=512)).status == BAD_LENGTH
    ranges = entry(DSM, 0, 4, nsid=1, length=4096, sgl=IN_REGION, address=REGION_BYTES - 512)
    assert queue.run(ranges).status == BAD_OFFSET
    queue.send(queue.capsule(transfer(WRITE, 0, 1, sgl=IN_REGION), bytes(512)))
    assert queue.reply().status == BAD_TYPE
    assert attach(target).io_queue().run(transfer(READ, 0, 8, sgl=IN_REGION)).status == BAD_TYPE


def test_a_write_can_wait_for_an_r2t(target, client, attach):
    queue = attach(target, host=SHARED, host_id=client.region[TOKEN]).io_queue()
    queue.send(queue.capsule(transfer(WRITE, 0, 8, sgl=AFTER_R2T)))
    cid, tag, offset, length = queue.r2t()
    client.region[DATA_OFFSET : DATA_OFFSET + 4096] = DATA[:4096]
    queue.send(pdu(H2C_DATA, struct.pack("<HHII4x", cid, tag, offset, length), flags=LAST))
    assert (queue.reply().status, queue.read(0, 8)) == (0, DATA[:4096])


def test_a_client_cannot_choose_the_lock(target, client, attach):
    client.region[LOCKED] = client.region[SLOT_LOCK] = 1
    queue = attach(target, host=SHARED, host_id=client.region[TOKEN]).io_queue()
    assert queue.run(transfer(READ, 0, 8, sgl=IN_REGION)).status == 0


def test_in_a_benchmark_a_client_that_keeps_the_lock_stalls_only_itself(target, client, attach):
    target.call("laneway_set_tuning", without=["lock_free_slots"])
    client.region[LOCKED] = client.region[SLOT_LOCK] = 1
    queue = attach(target, host=SHARED, host_id=client.region[TOKEN]).io_queue()
    queue.send(queue.capsule(transfer(READ, 0, 8, sgl=IN_REGION)))
    assert perf(target.url())["ios"] > 0
    assert target.tenant("local")["reads"] == 0
    client.region[SLOT_LOCK] = 0
    assert queue.reply().status == 0


def test_data_verifies_without_each_mechanism(target):
    target.call("laneway_set_tuning", without=["lock_free_slots"])
    for without in (1, 2, 1 | 4, 8, 15):
        exercise(target.url(), DATA[without:][: 3 << 20], hostnqn=LOCAL, without=without)
    options = "--rw", "randrw", "--verify", "--iodepth", 128, "--bs", "64k", "--hostnqn", LOCAL
    for name in ("zero-copy", "Polling", "lock-free-slots", "unasked-writes"):
        options += ("--without", name)
    report = perf(target.url(), *options)
    assert (report["path"], report["errors"], report["verified"] > 0) == ("shared", 0, True)


def test_a_tenant_needs_no_host_nqn(serve_local):
    with Session(serve_local(local=["shared"], hosts=[]).url(), "nqn.unlisted") as session:
        assert (session.info().path, session.run("flush")) == (b"shared", 0)


@pytest.mark.needs("root", "tshark")
def test_no_payload_crosses_a_socket(target, folder):
    with capture(folder, target.port) as recording:
        exercise(target.url(), DATA, hostnqn=LOCAL)
    assert recording.fields("nvme-tcp.type == 9 || nvme-tcp.type == 6", "frame.number") == []
    assert 0 < sum(int(size) for ((size,),) in recording.fields("tcp", "tcp.len")) < 32 << 10
