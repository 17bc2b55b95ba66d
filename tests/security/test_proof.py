"""A host's name is not its proof."""

import codecs
import os
import socket
import stat
import struct
import time
from contextlib import closing, contextmanager

import pytest

from laneway.lab.namespaces import run
from laneway.lab.sandbox import free_tcp_port
from support.dhchap import ASKS_FOR_PROOF, AUTHENTICATION_REQUIRED, Exchange
from support.keys import make_host, refusal_causes, tables_for
from support.library import Session
from support.local import LOCAL, local_tenant
from support.reloading import listener, table, tenant
from support.target import DB, ETL, TENANTS, Target, laneway, perf, volume, wait_until
from support.wire import (
    CC,
    DISCOVERY,
    DNR,
    ENABLE,
    GET_LOG,
    INVALID_HOST,
    Queue,
    connect_status,
    entry,
)

NEAR, FAR = "192.0.2.1", "192.0.2.130"
NOBODY = 65534
REFUSED = INVALID_HOST | DNR


@pytest.fixture
def network(namespace):
    """A connection to one of these comes from that same address, and is not loopback's."""
    for address in NEAR, FAR:
        run(f"ip address add {address}/32 dev lo")
    yield
    for address in NEAR, FAR:
        run(f"ip address del {address}/32 dev lo")


@contextmanager
def as_user(uid):
    codecs.lookup("idna")  # which that user may be unable to import
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def discovered(port, host, address="127.0.0.1"):
    with closing(Queue(port, host=address)) as queue:
        assert queue.connect(DISCOVERY, host).status == queue.set_property(CC, ENABLE).status == 0
        return subsystems_in_log(queue)


def subsystems_in_log(queue):
    page = queue.run(entry(GET_LOG, 2047 << 16 | 0x70, length=8192)).data
    entries = (
        page[1024 * n : 1024 * (n + 1)] for n in range(1, 1 + struct.unpack_from("<Q", page, 8)[0])
    )
    return [each[256:512].rstrip(b"\0").decode() for each in entries if each[2] == 2]


def placed(name, nqn, *addresses):
    return table("tenant", name=name) + table("tenant.hosts", nqn=nqn, addresses=addresses)


@pytest.mark.needs("root")
def test_over_loopback_the_kernel_must_vouch_for_the_user(serve):
    target = serve(volume(tenants=["etl", "local"]) + local_tenant(users=[NOBODY]))
    nqn = target.nqn()
    with as_user(NOBODY):
        assert connect_status(target.port, nqn, ETL) == REFUSED
        assert connect_status(target.port, nqn, LOCAL) == 0
        assert [discovered(target.port, host) for host in (ETL, LOCAL)] == [[], [nqn]]
    assert connect_status(target.port, nqn, ETL) == 0
    assert refusal_causes(target) == {"unproven"}


@pytest.mark.needs("root")
def test_another_user_cannot_join_a_controller(target, attach):
    controller = attach(target)
    with as_user(NOBODY), closing(Queue(target.port)) as queue:
        assert queue.connect(controller.nqn, ETL, 1, controller.cntlid).status == REFUSED


def test_a_file_in_which_a_host_could_be_impersonated_is_refused_with_the_remedies(folder):
    target = Target(folder, "", hosts=())
    for host in "0.0.0.0", "[::]", NEAR:
        target.configure(listener(4420, host) + volume() + TENANTS)
        refusal = laneway("check", target.config, check=False).stderr
        assert all(
            word in refusal for word in (DB, "laneway key", "addresses", "trust_host_names = true")
        )
    for tables in (
        listener(4420, NEAR, trust_host_names=True) + volume() + TENANTS,
        listener(4420, NEAR) + volume(tenants=["*"]),
        listener(4420, NEAR, tenants=["db"])
        + volume()
        + placed("db", DB, FAR)
        + tenant("etl", ETL),
    ):
        target.configure(tables)
        laneway("check", target.config)


@pytest.mark.needs("root")
def test_a_host_gets_in_from_its_addresses_and_by_its_listeners(network, serve, attach):
    port, own_port = free_tcp_port(), free_tcp_port()
    listeners = listener(port, "0.0.0.0", tenants=["a", "b"]) + listener(
        own_port, "0.0.0.0", tenants=["b"]
    )
    tables = listeners + volume(tenants=["a", "b"]) + placed("b", "nqn.b", NEAR)
    target = serve(tables + placed("a", "nqn.a", "192.0.2.0/25"))
    nqn = target.nqn()
    with as_user(NOBODY):  # for whom the kernel does not vouch
        assert [connect_status(port, nqn, "nqn.a", at) for at in (NEAR, FAR)] == [0, REFUSED]
        assert [len(discovered(port, "nqn.a", at)) for at in (NEAR, FAR)] == [2, 0]
        assert [connect_status(own_port, nqn, host, NEAR) == 0 for host in ("nqn.a", "nqn.b")] == [
            False,
            True,
        ]
        assert discovered(own_port, "nqn.a", NEAR) == []
        attached = Queue(port, host=NEAR)
    assert "wrong_address" in refusal_causes(target)
    with closing(attached):
        assert attached.connect(nqn, "nqn.a").status == 0
        target.reload(tables + placed("a", "nqn.a", FAR) + TENANTS)
        assert attached.is_closed()


@pytest.mark.needs("root")
def test_status_shows_who_is_taken_at_their_word(network, serve):
    target = serve(volume() + volume("open", tenants=["*"]), hosts=[NEAR])
    nqn = target.nqn()
    with as_user(NOBODY):
        assert connect_status(target.port, nqn, ETL, NEAR) == 0
    assert f"Host {ETL} is taken at its word, at {NEAR}:{target.port}" in target.shown()
    assert f"Any host is taken at its word, at {target.nqn('open')}" in target.shown()


def test_discovery_asks_for_a_hosts_key(serve, folder):
    alice = make_host(folder, "alice", "dhchap")
    target = serve(tables_for(alice))
    with closing(Queue(target.port)) as queue:
        exchange = Exchange(queue, DISCOVERY, alice).connect()
        assert queue.set_property(CC, ENABLE).status & ~DNR == AUTHENTICATION_REQUIRED
        exchange.prove().enable()
        assert subsystems_in_log(queue) == [target.nqn()]


@pytest.mark.parametrize("admitting", ["nvmf_subsystem_add_host", "nvmf_subsystem_allow_any_host"])
def test_a_hosts_key_and_tenant_hold_on_a_volume_that_rpc_made(serve, folder, admitting):
    alice, nqn = make_host(folder, "alice", "dhchap"), "nqn.2026-12.com.example:theirs"
    target = serve(tables_for(alice))
    target.call("bdev_malloc_create", name="theirs", num_blocks=2048, block_size=512)
    target.call("nvmf_create_subsystem", nqn=nqn)
    target.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "theirs"})
    place = {"trtype": "tcp", "traddr": target.host, "trsvcid": str(target.port)}
    target.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place)
    target.call(
        admitting,
        nqn=nqn,
        **({"host": alice.nqn} if "add" in admitting else {"allow_any_host": True}),
    )
    with closing(Queue(target.port)) as queue:
        assert queue.connect(nqn, alice.nqn).dw0 & ASKS_FOR_PROOF
    assert perf(target.url(nqn), *alice.options)["ios"] <= target.tenant("alice")["reads"]


@pytest.mark.parametrize(("options", "use"), [((), "dhchap_key_file"), (("--tls",), "psk_file")])
def test_a_key_is_made_and_rotated_with_an_overlap(target, folder, options, use):
    printed = laneway("key", "create", target.config, "etl", *options).stdout
    (path,) = (target.folder / "keys").iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert (
        f"nvme connect -t tcp -a 127.0.0.1 -s {target.port} -n {target.nqn()} -q {ETL} -I "
        in printed
    )
    assert path.read_text() not in printed
    (line,) = (each.strip() for each in printed.splitlines() if each.startswith("  {"))
    tables = volume() + TENANTS.replace(f'"{ETL}"', line)
    target.reload(tables)

    def gets_in(key):
        given = [f"--{use.replace('_', '-')}", key] if key else []
        return not laneway("perf", target.url(), "--runtime", 0.05, *given, check=False).returncode

    os.link(path, old := folder / "old")
    assert [gets_in(None), gets_in(path)] == [False, True]
    laneway("key", "rotate", target.config, ETL)
    target.reload(tables)
    assert path.read_text() != old.read_text()
    assert [gets_in(old), gets_in(path)] == [True, True]
    laneway("key", "retire", target.config, ETL)
    target.reload(tables)
    assert [gets_in(old), gets_in(path)] == [False, True]


def test_a_local_right_that_rpc_took_stays_away_until_a_reload(serve_local):
    target = serve_local()
    target.call("laneway_subsystem_set_local_tenants", nqn=target.nqn(), tenants=[])
    target.child("laneway.agent").kill()
    wait_until(lambda: "starting another" in target.log())
    with pytest.raises(OSError, match="tenant"):
        Session(target.url(), LOCAL, path=b"direct")
    assert "restore" in laneway("reload", target.config).stdout
    with Session(target.url(), LOCAL, path=b"direct") as session:
        assert session.read(512, 0) == bytes(512)


def test_a_refused_peer_costs_next_to_nothing_and_its_bytes_stay_text(target):
    """A spinning thread would use a whole second of CPU here."""
    process = target.child("laneway-target")
    assert connect_status(target.port, "nqn.\x1b[2J\n\u009b", "nqn.\x1b]0;x\x07")
    with socket.create_connection((target.host, target.port)) as peer:
        peer.sendall(b"GET /\x1b[2J HTTP/1.1\r\nHost: laneway\r\n\r\n" * 8)
        wait_until(lambda: "closed 127.0.0.1" in target.log())
        before_s = sum(process.cpu_times()[:2])
        time.sleep(1)
        assert sum(process.cpu_times()[:2]) - before_s < 0.25
    assert all(line.isprintable() for line in (target.log() + target.shown()).split("\n"))
