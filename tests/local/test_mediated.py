"""The mediated path: what a policy allows, and that a tenant cannot get round it."""

import errno
import os
import random
import socket
import struct
import threading
import time
from pathlib import Path

import pytest

from laneway import paths
from laneway.rpc import RpcError
from support.library import Session
from support.local import LOCAL, regions
from support.region import DATA_OFFSET, ENTRIES, MediatedClient, RawClient, transfer
from support.target import CPUS, laneway, perf, volume, wait_until
from support.wire import DNR, DSM, FLUSH, READ, WRITE, WRITE_ZEROES, Queue, entry

pytestmark = pytest.mark.needs("root")
DENIED = 0x286
MIB = 1 << 20
DATA = random.Random(0).randbytes(MIB)
PATHS = ["direct", "mediated", "shared"]


@pytest.fixture
def target(serve_local):
    return serve_local(local=PATHS, cores=CPUS, more=volume("other", tenants=["local"]))


def set_policy(target, **policy):
    target.call("laneway_tenant_set_policy", name="local", policy=policy)


def span(offset, size=0, name="scratch"):
    return {"volume": name, "offset": offset, "size": size}


def test_a_policy_allows_opcodes_and_counts(target):
    set_policy(target, allow=["read", "flush"])
    with Session(target.url(), LOCAL) as session:
        assert session.info().path == b"mediated"
        session.prepare("write", DATA, 4096, 0)
        assert session.finish() == [(0, -errno.EACCES, DENIED)]
        assert session.run("write_zeroes", 4096, 0) == -errno.EACCES
        assert session.run("discard", 4096, 0) == -errno.EACCES
        assert (session.run("flush"), session.read(4096, 0)) == (0, bytes(4096))
        counts = {"policy": True, "allowed": 2, "denied": 3, "delayed": 0}
        assert target.tenant("local")["mediated"] == counts
        assert "and denied 3. It has a policy." in laneway("status", env={"COLUMNS": "200"}).stdout
        set_policy(target, allow=["write"])
        assert session.run("write", DATA, 4096, 0) == 0
        assert session.run("flush") == -errno.EACCES


@pytest.mark.parametrize("operation", ["write", "write_zeroes", "discard"])
def test_a_policy_confines_to_block_ranges(target, operation):
    set_policy(target, ranges=[span(2 * MIB, MIB), span(MIB, MIB), span(63 * MIB)])
    buffer = [DATA] * (operation == "write")
    with Session(target.url(), LOCAL) as session:
        for offset in (MIB, 2 * MIB - 512, 3 * MIB - 1024, 64 * MIB - 1024):
            assert session.run(operation, *buffer, 1024, offset) == 0
        for offset in (0, MIB - 512, 3 * MIB - 512, 3 * MIB, 63 * MIB - 512):
            assert session.run(operation, *buffer, 1024, offset) == -errno.EACCES
    with Session(target.url("other"), LOCAL) as session:
        assert session.run(operation, *buffer, 1024, MIB) == -errno.EACCES


def test_a_tenant_with_a_policy_loses_every_other_path(target):
    others = [Session(target.url(), LOCAL, path=path) for path in (b"direct", b"shared", b"tcp")]
    with Session(target.url(), LOCAL, path=b"mediated") as mediated:
        set_policy(target)
        for session in others:
            with session:
                wait_until(lambda session=session: session.run("flush") < 0)
        assert mediated.run("flush") == 0
    for path in (b"direct", b"shared", b"tcp"):
        with pytest.raises(PermissionError, match="policy"):
            Session(target.url(), LOCAL, path=path)
    assert Queue(target.port).connect(target.nqn(), LOCAL).status == DNR | 0x184
    target.call("laneway_tenant_set_policy", name="local")
    with Session(target.url(), LOCAL) as session:
        assert session.info().path == b"direct"


@pytest.mark.parametrize("rate", [{"max_iops": 200}, {"max_bandwidth": 200 * 4096}])
def test_a_rate_is_one_budget_for_all_sessions_and_only_delays(target, rate):
    """A slow machine only makes it take longer."""
    set_policy(target, **rate)
    with Session(target.url(), LOCAL) as first, Session(target.url("other"), LOCAL) as second:
        start = time.monotonic()
        for session in (first, second):
            for number in range(50):
                session.prepare("write", DATA, 4096, 0, lane=1 + number % 2)
            session.submit()
        for session in (first, second):
            results = []
            while len(results) < 50:
                results += session.reap()
            assert {result for _, result, _ in results} == {0}
        assert time.monotonic() - start >= 0.48
    assert target.tenant("local")["mediated"]["delayed"] > 0


def test_lifting_a_rate_releases_what_waits(target):
    set_policy(target, max_bandwidth=1)
    with Session(target.url(), LOCAL) as session:
        assert session.run("write", DATA, 4096, 0) == 0
        session.prepare("write", DATA, 4096, 0)
        session.submit()
        set_policy(target, max_bandwidth=1, allow=["write"])
        assert session.reap(100) == []
        set_policy(target)
        assert session.reap() == [(0, 0, 0)]


def test_the_file_sets_a_policy_and_changes_it_live(serve_local):
    policy = 'policy = { allow = ["Read"], ranges = [{ volume = "scratch", size = "1 MiB" }] }\n'
    target = serve_local(local=["mediated"], more=policy)
    with Session(target.url(), LOCAL) as session:
        assert session.run("write", DATA, 512, 0) == -errno.EACCES
        target.config.write_text(target.config.read_text().replace('"Read"', '"write"'))
        assert laneway("policy", target.config).stdout == "Tenants with a policy: local\n"
        target.child("laneway.agent").kill()
        with Session(target.url(), LOCAL, path=b"mediated") as second:
            for each in (session, second):
                assert each.run("write", DATA, 512, 0) == 0
                assert each.run("write", DATA, 512, MIB) == -errno.EACCES


def test_a_bad_policy_changes_nothing(target):
    for policy, cause in [
        ({"allow": "read"}, "allow must be a list"),
        ({"allow": ["read", 1]}, "allow must be a list"),
        ({"ranges": [span(1)]}, "whole blocks"),
        ({"ranges": [span(-512)]}, "whole blocks"),
        ({"ranges": [span(0, 0, "absent")]}, "no volume"),
        ({"ranges": [span(0)] * 17}, "at most 16"),
        ({"max_iops": -1}, "negative"),
        ({"speed": 1}, "speed"),
    ]:
        with pytest.raises(RpcError, match=cause):
            set_policy(target, **policy)
    assert target.tenant("local")["mediated"] is None


def test_only_what_the_kernel_judged_runs(target):
    set_policy(target, ranges=[span(0, 4096)])
    with MediatedClient(target) as client:
        RawClient.post(client, transfer(WRITE, 100, 8))  # in the region, as on the direct path
        client.submitted[1] = 0
        assert client.run(transfer(READ, 0, 8)) == 0
        assert client.run(transfer(READ, 0, 8, nsid=2)) == DENIED
        assert client.run(entry(FLUSH, nsid=0xFFFFFFFF)) == DENIED
        assert client.run(transfer(WRITE_ZEROES, 2**64 - 1, 2)) == DENIED
        assert client.run(entry(0x82, nsid=1)) == DENIED
        # The list in the region is ignored, and there is room in a command for one range.
        client.region[DATA_OFFSET : DATA_OFFSET + 16] = struct.pack("<IIQ", 0, 8, 2**40)
        place = {"nsid": 1, "sgl": 1, "address": DATA_OFFSET}
        assert client.run(entry(DSM, 0, 4, 0, 8, 0, 0, length=16, **place)) == 0
        assert client.run(entry(DSM, 1, 4, 0, 8, 0, 0, length=32, **place)) == DENIED
        assert client.run(entry(DSM, 0, 4, 0, 8, 0, 1, length=16, **place)) == DENIED
    assert target.tenant("local")["writes"] == 0


def test_racing_sends_cannot_mix_a_verdict_with_another_command(target):
    """Two threads offer the same slots: an allowed read, and a denied write."""
    set_policy(target, allow=["read"])
    with MediatedClient(target) as client:

        def flood(opcode):
            slots = (struct.pack("=II", number + 1, 1) for number in range(ENTRIES))
            command = transfer(opcode, 0, 1)
            batch = b"".join(command[:8] + slot + command[16:] for slot in slots)
            for _ in range(5000):
                os.write(client.socket_fd, batch)
                client.ring_doorbell()

        threads = [threading.Thread(target=flood, args=[opcode]) for opcode in (READ, WRITE)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    counted = wait_until(lambda: not regions(target) and target.tenant("local"))
    assert (counted["writes"], counted["reads"] > 0, counted["errors"] > 0) == (0, True, True)


def test_rubbish_and_descriptors_never_reach_the_target(target):
    chance = random.Random(0)
    ours, theirs = socket.socketpair()
    with (
        MediatedClient(target) as client,
        ours,
        socket.socket(fileno=os.dup(client.socket_fd)) as end,
    ):
        with theirs:
            socket.send_fds(end, [b"x"], [theirs.fileno()])
        ours.settimeout(20)
        assert ours.recv(1) == b""  # nobody kept the other end
        for _ in range(500):
            end.send(chance.randbytes(chance.choice([1, 63, 64, 65, 16384, 20000])))
            client.ring_doorbell()
        assert perf(target.url(), "--rw", "randrw", "--verify")["errors"] == 0


@pytest.mark.needs("setpriv")
def test_a_target_without_the_capability_says_so(serve_local, monkeypatch, folder):
    wrapper = folder / "laneway-target"
    real = paths.program("laneway-target")
    wrapper.write_text(f'#!/bin/sh\nexec setpriv --bounding-set=-all "{real}" "$@"\n')
    wrapper.chmod(0o755)
    if Path("/proc/sys/kernel/unprivileged_bpf_disabled").read_text() == "0\n":
        pytest.skip("NOT RUN: this kernel lets anyone load a socket filter")
    monkeypatch.setenv("LANEWAY_PROGRAM_DIR", str(folder))
    target = serve_local(local=["mediated", "shared"])
    with pytest.raises(PermissionError, match="needs CAP_BPF"):
        Session(target.url(), LOCAL, path=b"mediated")
    with pytest.raises(RpcError, match="needs CAP_BPF"):
        set_policy(target)
    with Session(target.url(), LOCAL) as session:
        assert session.info().path == b"shared"
