"""A bad PDU ends its own connection, with C2HTermReq, and nothing else."""

import contextlib
import random
import struct

import pytest

from support import wire
from support.target import volume, wait_until
from support.wire import BLOCK, COMMAND, READ, WRITE, Queue, ic_request, io, pdu

HEADER_FIELD, SEQUENCE, HEADER_DIGEST, RANGE, LIMIT, UNSUPPORTED = range(1, 7)
A_READ = pdu(COMMAND, io(READ, 0, 1))
A_WRITE = pdu(COMMAND, io(WRITE, 0, 1, sgl=1), bytes(BLOCK))


def patched(data, offset, layout, value):
    data = bytearray(data)
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


def termination(queue):
    """Returns the fatal error status and information."""
    while (got := queue.receive()).kind != wire.C2H_TERM:
        pass
    assert (got.flags, len(got.header)) == (0, 16)
    assert 0 < len(got.data) <= 128
    assert queue.is_closed()
    queue.close()
    return struct.unpack("<HI10x", got.header)


def test_before_initialization(target):
    cases = {
        "a command": (A_READ, (SEQUENCE, 0)),
        "HTTP": (b"GET / HTTP/1.1\r\n\r\n", (HEADER_FIELD, 0)),
        "a later version": (ic_request(version=1), (UNSUPPORTED, 8)),
        "wild alignment": (ic_request(alignment=32), (HEADER_FIELD, 10)),
        "a long ICReq": (patched(ic_request(), 4, "<I", 200), (HEADER_FIELD, 4)),
    }
    for name, (data, expected) in cases.items():
        queue = Queue(target.port, initialize=False)
        queue.send(data)
        assert termination(queue) == expected, name


def test_on_an_io_queue(target, attach):
    cases = {
        "unknown type": (patched(A_READ, 0, "B", 8), (HEADER_FIELD, 0)),
        "a controller's type": (pdu(wire.RESPONSE, bytes(16)), (HEADER_FIELD, 0)),
        "a second ICReq": (ic_request(), (SEQUENCE, 0)),
        "digest not agreed": (pdu(COMMAND, io(READ, 0, 1), digests=1), (HEADER_FIELD, 1)),
        "data digest not agreed": (patched(A_WRITE, 1, "B", 2), (HEADER_FIELD, 1)),
        "header length": (patched(A_READ, 2, "B", 24), (HEADER_FIELD, 2)),
        "data inside the header": (patched(A_WRITE, 3, "B", 8), (HEADER_FIELD, 3)),
        "data after the end": (
            patched(patched(A_WRITE, 3, "B", 200), 4, "<I", 99),
            (HEADER_FIELD, 4),
        ),
        "too short": (patched(A_READ, 4, "<I", 8), (HEADER_FIELD, 4)),
        "4 GiB long": (patched(A_WRITE, 4, "<I", 2**32 - 1), (LIMIT, 0)),
        "capsule too large": (pdu(COMMAND, io(WRITE, 0, 17, sgl=1), bytes(17 * BLOCK)), (LIMIT, 0)),
        "data nobody asked for": (
            pdu(wire.H2C_DATA, struct.pack("<HHII4x", 0, 0, 0, 4), b"data"),
            (HEADER_FIELD, 10),
        ),
        "overfull queue": (pdu(COMMAND, io(WRITE, 0, 64)) * 200, (SEQUENCE, 0)),
    }
    controller = attach(target)
    bystander = controller.io_queue()
    assert bystander.write(0, data := b"kept" * 128) == 0
    for name, (bad, expected) in cases.items():
        queue = controller.io_queue()
        queue.send(bad)
        assert termination(queue) == expected, name
        assert bystander.read(0, 1) == data
    assert "more commands are outstanding" in wait_until(
        lambda: "outstanding" in target.log() and target.log()
    )


def test_in_a_transfer(target, attach):
    controller = attach(target)
    whole = b"x" * 64 * BLOCK
    cases = {
        "wrong command": (lambda q, tag: q.data_pdu(9, tag, 0, whole), (HEADER_FIELD, 8)),
        "wrong tag": (lambda q, tag: q.data_pdu(7, 0xFFFF, 0, whole), (HEADER_FIELD, 10)),
        "out of order": (lambda q, tag: q.data_pdu(7, tag, BLOCK, whole[BLOCK:]), (RANGE, 0)),
        "too much": (lambda q, tag: q.data_pdu(7, tag, 0, whole + b"more"), (RANGE, 0)),
        "last too soon": (lambda q, tag: q.data_pdu(7, tag, 0, whole[:BLOCK]), (HEADER_FIELD, 1)),
        "wrong length": (
            lambda q, tag: patched(q.data_pdu(7, tag, 0, whole), 16, "<I", 4),
            (HEADER_FIELD, 16),
        ),
    }
    for name, (make, expected) in cases.items():
        queue = controller.io_queue()
        queue.send(queue.capsule(io(WRITE, 0, 64, cid=7)))
        queue.send(make(queue, queue.r2t()[1]))
        assert termination(queue) == expected, name
    assert controller.io_queue().read(0, 64) == bytes(64 * BLOCK)


def test_a_wrong_header_digest_is_echoed(target, attach):
    queue = attach(target, digests=1).io_queue()
    queue.send(patched(queue.capsule(io(READ, 0, 1)), 72, "<I", 0x12345678))
    assert termination(queue) == (HEADER_DIGEST, 0x12345678)


def test_the_hosts_own_termination_is_not_answered(target, attach):
    queue = attach(target).io_queue()
    queue.send(pdu(wire.H2C_TERM, bytes(16)))
    assert queue.is_closed()


@pytest.mark.parametrize("rounds", [300, pytest.param(5000, marks=pytest.mark.long)])
def test_mangled_traffic_harms_no_other_volume(serve, attach, rounds):
    target = serve(volume() + volume("other"))
    bystander = attach(target, "other").io_queue()
    assert bystander.write(0, data := b"kept" * 128) == 0
    chance, nqn = random.Random(1), target.nqn()
    for _ in range(rounds):
        controller = wire.Controller(target.port, nqn, extension=chance.random() < 0.5)
        queue = chance.choice([controller.admin, controller.io_queue()])
        length = chance.choice([0, 16, 4096])
        fields = {
            "nsid": 1,
            "length": length,
            "tag": chance.randrange(16),
            "cid": chance.randrange(64),
        }
        words = [chance.choice([0, 1, 2, 7, chance.getrandbits(32)]) for _ in range(4)]
        stream = bytearray(
            pdu(COMMAND, wire.entry(chance.randrange(13), *words, **fields)) * 4 + A_WRITE
        )
        for _ in range(chance.randrange(4)):
            stream[chance.randrange(360)] = chance.getrandbits(8)
        with contextlib.suppress(EOFError, ConnectionError):
            queue.send(stream + b"\xff" * 9000)
            while queue.receive().kind != wire.C2H_TERM:
                pass
        controller.close()
    assert bystander.read(0, 1) == data
    wait_until(lambda: len(target.call("laneway_get_status")["controllers"]) == 1)
