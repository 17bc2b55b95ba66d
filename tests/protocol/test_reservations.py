import errno
import json
import struct
import time
from contextlib import closing
from uuid import UUID

import pytest

from laneway.rpc import RpcError
from support import reservations as r
from support.library import Session
from support.pools import command
from support.reservations import Host, host_id
from support.target import CPUS, DB, ETL, volume, wait_until
from support.verified_io import EVERY_PATH_TENANT, ROUTES, connect
from support.wire import (
    BLOCK,
    CONFLICT,
    DNR,
    DSM,
    FLUSH,
    GET_FEATURES,
    INVALID_FIELD,
    SET_FEATURES,
    WRITE,
    WRITE_ZEROES,
    entry,
    io,
)

NO = CONFLICT | DNR
PERSIST = 3 << 30


@pytest.fixture
def hosts(attach):
    return lambda target, count=3: [
        Host(attach(target, host=[DB, ETL][number % 2], host_id=host_id(number)))
        for number in range(1, count + 1)
    ]


@pytest.mark.parametrize("backend", ["ram", "file"])
def test_each_type_admits_whom_the_specification_says(serve, hosts, backend):
    holder, registrant, stranger = hosts(serve(volume(backend=backend), cores=CPUS))
    assert holder.register() == registrant.register() == 0
    for kind, of_registrant, of_stranger in [
        (r.WRITE_EXCLUSIVE, (0, NO), (0, NO)),
        (r.EXCLUSIVE_ACCESS, (NO, NO), (NO, NO)),
        (r.WRITE_REGISTRANTS, (0, 0), (0, NO)),
        (r.ACCESS_REGISTRANTS, (0, 0), (NO, NO)),
        (r.WRITE_ALL, (0, 0), (0, NO)),
        (r.ACCESS_ALL, (0, 0), (NO, NO)),
    ]:
        assert (holder.acquire(kind), holder.acquire(kind), stranger.acquire(kind)) == (0, 0, NO)
        assert [each.rights() for each in (holder, registrant, stranger)] == [
            (0, 0),
            of_registrant,
            of_stranger,
        ]
        assert stranger.report()[1:] == (kind, {1: 1, 2: 2}, {1, 2} if kind >= r.WRITE_ALL else {1})
        others = [
            entry(FLUSH, nsid=1),
            entry(FLUSH, nsid=0xFFFFFFFF),
            io(WRITE_ZEROES, 0, 1),
            entry(DSM, 0, 4, nsid=1, length=16),
        ]
        assert {
            stranger.queue.run(each, struct.pack("<IIQ", 0, 1, 0)).status for each in others
        } == {NO}
        assert holder.release(kind % 6 + 1) == INVALID_FIELD | DNR
        assert holder.release(kind) == 0
        assert stranger.rights() == (0, 0)


def test_hosts_are_told_what_others_have_done_to_them(target, hosts):
    first, second, third = hosts(target)
    assert (
        {each.register() for each in (first, second, third)}
        == {first.acquire(r.WRITE_EXCLUSIVE)}
        == {0}
    )
    first.controller.await_events()
    assert second.acquire(r.WRITE_REGISTRANTS, r.PREEMPT, victim=1) == 0
    assert first.controller.admin.reply().dw0 == 0x80 << 16 | 6
    assert [each.notices() for each in (first, second, third)] == [
        [r.UNREGISTERED],
        [],
        [r.RELEASED],
    ]
    assert first.rights() == (0, NO)

    assert (
        third.controller.admin.run(entry(SET_FEATURES, 0x82, 1 << r.RELEASED, nsid=1)).status == 0
    )
    assert third.controller.admin.run(entry(GET_FEATURES, 0x82, nsid=1)).dw0 == 1 << r.RELEASED
    assert first.register() == second.unregister() == first.clear() == 0
    assert [each.notices() for each in (first, second, third)] == [[r.RELEASED], [], [r.CLEARED]]
    assert third.report(64 << 10) == (7, 0, {}, set())


def test_preempting_everyone_or_nobody(target, hosts):
    first, second, third = hosts(target)
    assert (
        {each.register() for each in (first, second, third)} == {first.acquire(r.WRITE_ALL)} == {0}
    )
    assert second.acquire(r.WRITE_ALL, r.PREEMPT, victim=9) == NO
    assert first.unregister() == 0
    assert second.acquire(r.EXCLUSIVE_ACCESS, r.PREEMPT, victim=0) == 0
    assert second.report()[1:] == (r.EXCLUSIVE_ACCESS, {2: 2}, {2})
    assert third.register() == 0
    assert third.acquire(r.WRITE_ALL, r.PREEMPT, victim=0) == INVALID_FIELD | DNR


def test_preempt_and_abort_returns_only_when_the_victims_commands_are_over(serve, hosts):
    target = serve(volume(backend="delay", write_us=400_000), cores=CPUS)
    victim, victor = hosts(target, 2)
    assert victim.register() == victor.register() == 0
    victim.queue.post([io(WRITE, 64, 32, cid=1)])  # which waits for its data
    _, tag, _, length = victim.queue.r2t()
    sent_s = time.monotonic()
    victim.queue.send(victim.queue.capsule(io(WRITE, 0, 1, cid=2, sgl=1), b"V" * BLOCK))
    assert victim.queue.read(8, 1) == bytes(BLOCK)  # so the write before it is at the device
    assert victor.acquire(r.WRITE_EXCLUSIVE, r.PREEMPT_AND_ABORT, victim=1) == 0
    assert time.monotonic() - sent_s > 0.39  # which a slow machine only makes more true
    victim.queue.send(victim.queue.data_pdu(1, tag, 0, b"V" * length))
    assert {status for status, _ in victim.queue.gather(2).values()} == {0x1B | DNR}
    assert victor.queue.read(64, 32) == bytes(length)


def test_they_outlast_a_kill_and_a_damaged_record_serves_nobody(serve, hosts):
    target = serve(volume(backend="file"))
    holder, other = hosts(target, 2)
    holder.key = 0xFEDCBA9876543210
    assert holder.register(PERSIST) == other.register() == holder.acquire(r.EXCLUSIVE_ACCESS) == 0
    before = holder.report()
    target.kill()
    holder, other = hosts(target.start(), 2)
    assert (other.report(), other.rights(), holder.rights()) == (before, (NO, NO), (0, 0))
    assert holder.controller.admin.run(entry(GET_FEATURES, 0x83, nsid=1)).dw0 == 1
    shown = json.loads(command(target, "volume show scratch --json").stdout)["reservation"]
    assert [each["key"] for each in shown["registrants"]] == ["0xfedcba9876543210", "0x2"]
    assert "reserved by a host" in target.shown()

    (record,) = (target.folder / "state/reservations").iterdir()
    record.write_text(record.read_text()[:-20])
    target.restart()
    assert f"cannot read the reservations in {record}" in target.log()
    with pytest.raises(OSError, match=r"no namespace|failed"), Session(target.url()) as session:
        raise OSError(session.run("write", bytes(BLOCK), BLOCK, 0) and "failed")
    record.unlink()
    wait_until(lambda: target.call("nvmf_get_subsystems")[-1]["namespaces"])
    wait_until(lambda: not target.call("laneway_get_pending"))
    assert hosts(target, 1)[0].rights() == (0, 0)


def test_a_change_that_cannot_be_stored_does_not_happen(serve, hosts):
    target = serve(volume(backend="file"))
    (host,) = hosts(target, 1)
    (target.folder / "state/reservations").rmdir()
    assert (host.register(), host.report().keys) == (6, {})


@pytest.mark.parametrize("route", sorted(ROUTES))
def test_they_bind_every_path_of_liblaneway(serve, hosts, monkeypatch, route):
    target = serve(volume(tenants=["db", "etl", "local"]) + EVERY_PATH_TENANT)
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))
    (holder,) = hosts(target, 1)
    with connect(target, "scratch", route) as session:
        assert holder.register() == holder.acquire(r.WRITE_EXCLUSIVE) == 0
        assert session.run("write", bytes(BLOCK), BLOCK, 0) == -errno.EBADE
        assert session.read(BLOCK, 0) == bytes(BLOCK)
        assert holder.clear() == session.run("write", bytes(BLOCK), BLOCK, 0) == 0


def test_spdks_own_file_is_taken_up(target, hosts, folder):
    nqn, first = target.nqn(), str(UUID(bytes=host_id(1)))
    registrants = [{"rkey": 161, "host_uuid": first}]
    record = {
        "ptpl": True,
        "rtype": 1,
        "crkey": 161,
        "holder_uuid": first,
        "registrants": registrants,
    }
    (folder / "ptpl").write_text(json.dumps(record))
    target.call("nvmf_subsystem_remove_ns", nqn=nqn, nsid=1)
    with pytest.raises(RpcError, match="cannot read the reservations"):
        target.call(
            "nvmf_subsystem_add_ns",
            nqn=nqn,
            namespace={"bdev_name": "scratch", "ptpl_file": str(folder)},
        )
    wait_until(lambda: not target.call("laneway_get_pending"))
    target.call(
        "nvmf_subsystem_add_ns",
        nqn=nqn,
        namespace={"bdev_name": "scratch", "ptpl_file": str(folder / "ptpl")},
    )
    holder, other = hosts(target, 2)
    assert (holder.report().keys, holder.rights(), other.rights()) == ({1: 161}, (0, 0), (0, NO))


def test_registrants_have_a_limit_and_need_an_identifier(target, attach):
    assert Host(attach(target, host_id=bytes(16))).order(r.REGISTER, 0, 0, 1) == 0x27 | DNR
    statuses = []
    for number in range(1, 130):
        with closing(attach(target, host_id=host_id(number))) as controller:
            statuses.append(Host(controller).register())
    assert statuses == [0] * 128 + [6 | DNR]
