"""A client that misuses its region, or the agent's socket, harms only itself."""

import errno
import os
import random
import select
import socket
import struct
from contextlib import ExitStack

import pytest

from laneway.rpc import RpcError
from support.local import regions
from support.region import (
    CLIENT_ASLEEP,
    DATA_OFFSET,
    ENTRIES,
    REGION_BYTES,
    TARGET_ASLEEP,
    RawClient,
    ask,
    request,
    transfer,
)
from support.target import volume, wait_until
from support.wire import READ, WRITE, entry

INVALID_OPCODE, INVALID_NAMESPACE, BAD_LENGTH, BAD_TYPE, BAD_OFFSET = 1, 0xB, 0xF, 0x11, 0x16
OUT_OF_RANGE = 0x80
SECRET = b"not yours".ljust(4096, b".")


@pytest.fixture(params=["ram", "file"])
def guarded(request, serve_local, attach):
    """A target on which another tenant's volume must come through unchanged, and still served."""
    target = serve_local(backend=request.param, more=volume("theirs"))
    queue = attach(target, "theirs").io_queue()
    queue.write(0, SECRET)
    yield target
    assert queue.read(0, 8) == SECRET
    wait_until(lambda: not regions(target))


def test_a_region_is_new_zeroed_and_sealed(guarded):
    for _ in range(2):
        with RawClient(guarded) as client:
            assert not any(client.region[4:])
            client.region[DATA_OFFSET:] = b"\xff" * (REGION_BYTES - DATA_OFFSET)
            for size in (0, 2 * REGION_BYTES):
                with pytest.raises(PermissionError):
                    os.ftruncate(client.region_fd, size)
            with pytest.raises(BrokenPipeError):
                os.write(client.socket_fd, b"x")


def test_a_command_may_name_only_the_regions_data(guarded):
    with RawClient(guarded) as client:
        for address in (0, DATA_OFFSET - 512, REGION_BYTES - 512, REGION_BYTES, 2**64 - 512, 70000):
            assert client.run(transfer(READ, 0, 2, address)) == BAD_OFFSET
        assert client.run(transfer(READ, 0, 2, sgl=0x5A)) == BAD_TYPE
        assert client.run(transfer(READ, 0, 2, nsid=2)) == INVALID_NAMESPACE
        assert client.run(transfer(WRITE, 2**64 - 1, 2)) == OUT_OF_RANGE
        short = entry(READ, 0, 0, 7, nsid=1, length=512, sgl=1, address=REGION_BYTES - 512)
        assert client.run(short) == BAD_LENGTH
        assert client.run(entry(0x7F, nsid=1)) == INVALID_OPCODE
        assert client.run(transfer(READ, 0, 2, REGION_BYTES - 1024)) == 0


def test_each_end_sleeps_and_is_woken(guarded):
    with RawClient(guarded) as client:
        wait_until(lambda: client.region[TARGET_ASLEEP])
        client.region[CLIENT_ASLEEP] = 1
        client.post(transfer(READ, 0, 1, cid=77), ring=0)
        client.ring_doorbell()
        assert len(os.read(client.socket_fd, 8)) == 1
        assert (client.completion(ring=0), client.region[CLIENT_ASLEEP]) == ((77, 0), 0)


def test_commands_that_change_in_flight(guarded):
    """A list of ranges, and every field of a write, flip between good values and wild ones."""
    chance, statuses = random.Random(0), set()
    discard = entry(9, 0, 4, nsid=1, length=16, sgl=1, address=DATA_OFFSET)
    with RawClient(guarded) as client:
        for _ in range(20):
            for _ in range(ENTRIES):
                client.post(chance.choice([discard, transfer(WRITE, 0, 512)]))
            client.ring_doorbell()
            for _ in range(2000):
                place = (
                    (24 << 10) + chance.randrange(ENTRIES) * 64 + chance.choice([24, 32, 40, 48])
                )
                client.region[place : place + 8] = chance.randbytes(8)
                ranges = struct.pack("<IIQ", 0, 2000, chance.choice([0, 2**54]))
                client.region[DATA_OFFSET : DATA_OFFSET + 16] = ranges
            statuses |= {client.completion()[1] for _ in range(ENTRIES)}
    assert {0, OUT_OF_RANGE, BAD_OFFSET} <= statuses


def test_scribbling_over_the_rings(guarded):
    chance = random.Random(0)
    with RawClient(guarded) as client:
        for round_number in range(200):
            client.region[:DATA_OFFSET] = chance.randbytes(DATA_OFFSET)
            before = handled(guarded)
            client.submitted = [0, before]
            # Far more than a ring holds, never reaping, with garbage among them.
            for _ in range(ENTRIES if round_number % 2 else 3):
                client.post(chance.choice([chance.randbytes(64), transfer(READ, 0, 64)]))
            client.ring_doorbell()
            wait_until(lambda: handled(guarded) == client.submitted[1])
        assert SECRET[:9] not in client.region[:]


def handled(target):
    tenant = target.tenant("local")
    return sum(tenant[kind] for kind in ("reads", "writes", "other_commands", "errors"))


def test_the_agent_refuses_nonsense_and_outlasts_silent_callers(guarded):
    for message in (b"x", request(guarded) + b"x", request(guarded, version=2)):
        assert ask(guarded, message)[::2] == (errno.EPROTO, [])
    assert ask(guarded, request(guarded, "theirs"))[::2] == (errno.ENOENT, [])
    assert ask(guarded, request(guarded, region_bytes=0))[::2] == (errno.EDQUOT, [])
    assert ask(guarded, request(guarded)[:24] + b"\xff" * 784)[::2] == (errno.ENOENT, [])
    silent = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(20)]
    for each in silent:
        each.connect(str(guarded.run_dir / "public/agent.sock"))
    with RawClient(guarded) as client:
        assert client.run(transfer(READ, 0, 1)) == 0
    for each in silent:
        each.close()


def test_a_client_that_goes_at_any_step_of_attaching_leaves_nothing(guarded):
    """Its descriptors close, as they do when it is killed."""
    for asks, awaits_answer in (False, False), (True, False), (True, True):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as agent:
            agent.connect(str(guarded.run_dir / "public/agent.sock"))
            if asks:
                agent.send(request(guarded))
            if awaits_answer:
                assert select.select([agent], [], [], 20)[0]
                wait_until(lambda: regions(guarded))
        with RawClient(guarded) as successor:
            assert successor.run(transfer(READ, 0, 8)) == 0
        wait_until(lambda: not regions(guarded))


def test_one_tenant_cannot_take_every_place(guarded):
    with ExitStack() as stack:
        for _ in range(256):
            region, doorbell, socket_fd = ask(guarded, request(guarded))[2]
            stack.callback(os.close, socket_fd)
            os.close(region)
            os.close(doorbell)
        assert ask(guarded, request(guarded))[::2] == (errno.ENOSPC, [])


def test_the_target_takes_no_region_that_could_shrink(guarded):
    params = {"nqn": guarded.nqn(), "tenant": "local", "peer": "", "limit_bytes": 1 << 30}
    with pytest.raises(RpcError, match="3 descriptors must come"):
        guarded.call("laneway_local_attach", **params)
    with os.fdopen(os.memfd_create("unsealed"), "wb") as region:
        region.truncate(REGION_BYTES)
        with pytest.raises(RpcError, match="cannot shrink"):
            guarded.call("laneway_local_attach", *[region.fileno()] * 3, **params)
