"""liblaneway's sessions on a network that loses connections without a word."""

import errno
import time

import pytest

from support.library import LATENCY, NO_RECONNECT, STOCK, THROUGHPUT, Session, lib
from support.network import Network
from support.target import CPUS, volume, wait_until

BLOCK = bytes(range(256)) * 16


@pytest.fixture
def target(serve):
    return serve(cores=CPUS)


@pytest.fixture
def network(target):
    with Network(target.port) as network:
        yield network


def stamped(letter, number):
    return f"{letter}{number:07}".encode() * 512


def strand_write(network, session, data, lane=LATENCY):
    """The host sees its connections end. The target does not, and the write is on its way."""
    wires = network.hold()
    session.prepare("write", data, len(data), 0, lane=lane)
    session.submit()
    wait_until(lambda: any(data in wire.held for wire in wires))
    for wire in wires:
        wire.close(wire.near)
    return wires


def deliver(target, wires):
    """Returns when the target has run what the wires held, or has ended them."""
    writes = target.tenant("etl")["writes"]
    for wire in wires:
        wire.deliver()
    wait_until(lambda: all(w.ended for w in wires) or target.tenant("etl")["writes"] > writes)
    for wire in wires:
        wire.close()


@pytest.mark.parametrize("tries", [20, pytest.param(1000, marks=pytest.mark.long)])
def test_a_write_stranded_in_the_network_never_replaces_a_later_one(target, network, tries):
    with Session(network.url(target.nqn())) as session:
        for number in range(tries):
            first, second = stamped("A", number), stamped("B", number)
            wires = strand_write(network, session, first, [LATENCY, THROUGHPUT][number % 2])
            assert session.reap() == [(0, 0, 0)]
            assert session.run("write", second, len(second), 0) == 0
            deliver(target, wires)
            assert session.read(len(second), 0) == second, number
        assert session.info().reconnects == tries


def test_the_same_write_does_land_late_beside_a_new_session(target, network):
    """So the test above would notice a missing fence."""
    first, second = stamped("A", 0), stamped("B", 0)
    with Session(network.url(target.nqn()), flags=NO_RECONNECT) as session:
        wires = strand_write(network, session, first)
    with Session(target.url()) as session:
        assert session.run("write", second, len(second), 0) == 0
        deliver(target, wires)
        assert session.read(len(first), 0) == first


@pytest.mark.long
def test_without_the_extension_the_keep_alive_timeout_is_the_fence(target, network):
    first, second = stamped("A", 0), stamped("B", 0)
    with Session(network.url(target.nqn()), flags=STOCK) as session:
        wires = strand_write(network, session, first)
        assert session.reap() == [(0, 0, 0)]
        assert session.run("write", second, len(second), 0) == 0
        deliver(target, wires)
        assert session.read(len(second), 0) == second


def test_keep_alives_find_a_silent_connection_in_time_to_make_another(target, network):
    with Session(network.url(target.nqn()), timeout_ms=4000) as session:
        wires = network.hold()
        assert session.run("write", BLOCK, 4096, 0) == 0
        assert session.info().reconnects == 1
        assert session.read(4096, 0) == BLOCK
    for wire in wires:
        wire.close()


@pytest.mark.long
def test_keep_alives_go_out_while_the_application_does_not_call(target):
    with Session(target.url()) as session:
        time.sleep(12)
        assert (session.run("flush"), session.info().reconnects) == (0, 0)


def test_a_request_that_always_ends_its_connection_fails_alone(target, network):
    network.fatal_bytes = stamped("A", 0)[:64]
    with Session(network.url(target.nqn())) as session:
        assert session.run("write", stamped("A", 0), 4096, 0) == -errno.ECONNRESET
        assert session.run("write", BLOCK, 4096, 0) == 0
        assert session.info().reconnects == 11


def from_another_boot(data):
    """Identify Controller's boot identifier is 16 bytes after the extension's name."""
    before, name, after = data.partition(b"laneway\0\1")
    return before + name + after[:7] + b"\xaa" * 16 + after[23:] if name else data


@pytest.mark.parametrize(
    ("write_cache", "rebooted", "flushed", "result"),
    [
        (True, True, False, -errno.EIO),
        (True, True, True, 0),
        (True, False, False, 0),
        (False, True, False, 0),
    ],
)
def test_a_flush_fails_once_if_a_reboot_may_have_lost_writes(
    serve, write_cache, rebooted, flushed, result
):
    target = serve(volume(backend="file", write_cache=write_cache))
    # A controller has a cache if any of its volumes does.
    target.call(
        "bdev_uring_create",
        name="other",
        filename=str(target.folder / "other"),
        size=1 << 20,
        write_cache=True,
    )
    target.call("nvmf_subsystem_add_ns", nqn=target.nqn(), namespace={"bdev_name": "other"})
    with Network(target.port) as network, Session(network.url(target.nqn()) + "&nsid=1") as session:
        assert session.run("write", BLOCK, 4096, 0) == 0
        assert not flushed or session.run("flush") == 0
        network.rewrite = from_another_boot if rebooted else bytes
        network.reset()
        assert session.run("flush") == result, lib.laneway_last_error()
        assert (session.run("flush"), session.info().reconnects) == (0, 1)
