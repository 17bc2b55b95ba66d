"""A part that is missing, stalled or half changed stops no other."""

import select
import socket
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from laneway.daemon import reload
from laneway.errors import LanewayError
from laneway.lab.namespaces import run
from laneway.lab.sandbox import free_tcp_port
from support.disks import BLOCK_BYTES, VolatileDisk, frozen, small_filesystem, sparse_file
from support.library import Session
from support.local import LOCAL
from support.reloading import SHARED_NQN, announced, listen_for_events, listener, member, tenant
from support.storing import noise
from support.target import DB, TENANTS, laneway, perf, volume, wait_until
from support.wire import (
    CONTROLLER_BUSY,
    DNR,
    INVALID_NAMESPACE,
    KEEP_ALIVE,
    NOT_READY,
    READ,
    WRITE,
    WRITE_PROTECTED,
    Queue,
    connect_status,
    entry,
    io,
)

DATA = noise(4096)


def restart_agent(target):
    count = target.log().count("starting another")
    target.child("laneway.agent").kill()
    wait_until(lambda: target.log().count("starting another") > count)
    with suppress(LanewayError):  # any answer shows that the new agent is at work
        reload.ask(target.run_dir, reload.Request(dry_run=True))


@pytest.mark.needs("root")
def test_an_address_that_comes_late_is_served_then(namespace, held, serve):
    late = "192.0.2.77"
    target = serve(hosts=["127.0.0.1", late])
    assert connect_status(target.port, target.nqn()) == 0
    assert f"Awaited: listener 2: address: cannot listen on {late}" in target.shown()
    run(f"ip address add {late}/32 dev lo")
    held.callback(run, f"ip address del {late}/32 dev lo")
    wait_until(lambda: not target.status()["waiting"])
    assert connect_status(target.port, target.nqn(), address=late) == 0


def test_a_missing_disk_keeps_its_nsid_and_is_served_when_it_comes(serve, attach, folder):
    late = {"backend": "file", "size": None}
    target = serve(member("a", 1) + member("b", 2, **late) + volume("alone", **late))
    assert connect_status(target.port, target.nqn("alone")) == CONTROLLER_BUSY
    controller = attach(target, "a")
    queue = controller.io_queue()
    assert struct.unpack_from("<3I", controller.identify(2).data) == (1, 2, 0)
    assert (queue.write(0, DATA), queue.write(0, DATA, nsid=2)) == (0, NOT_READY)
    assert 'Volume "b" is unavailable' in target.shown()
    for name in "b", "alone":
        sparse_file(folder / name, 1 << 20).rename(target.folder / f"{name}.img")
    wait_until(lambda: queue.write(0, DATA, nsid=2) == 0)
    wait_until(lambda: connect_status(target.port, target.nqn("alone")) == 0)


def test_a_stalled_read_keeps_no_removed_host_in(held, folder, serve, attach):
    disk = held.enter_context(closing(VolatileDisk(folder / "disk")))
    target = serve(disk.volume("slow") + volume())
    first, second = attach(target, "slow", host=DB).io_queue(), attach(target).io_queue()
    tables = disk.volume("slow", tenants=[]) + volume(tenants=[])
    with disk.stalling("read"), ThreadPoolExecutor(1) as pool:
        first.send(first.capsule(io(READ, 0, 1, length=BLOCK_BYTES)))
        wait_until(disk.stalled_count)
        reloading = pool.submit(target.reload, tables, check=False)
        assert second.is_closed()
        assert connect_status(target.port, target.nqn())
        assert connect_status(target.port, target.nqn("slow"), DB)
        target.child("laneway.agent").kill()
        assert reloading.result().returncode
    target.reload(tables)
    assert target.status()["tenants"] == []


def test_removing_a_volume_leaves_a_host_its_others(held, folder, serve, attach):
    disk = held.enter_context(closing(VolatileDisk(folder / "disk")))
    staying = member("b", 2)
    target = serve(disk.volume("a", nqn=SHARED_NQN, nsid=1) + staying)
    queue = attach(target, "a").io_queue()
    with ThreadPoolExecutor(1) as pool, disk.stalling("read"):
        queue.send(queue.capsule(io(READ, 0, 1, length=BLOCK_BYTES, cid=1)))
        wait_until(disk.stalled_count)
        queue.send(queue.capsule(io(WRITE, 0, 1, length=BLOCK_BYTES, sgl=1, cid=2), DATA))
        queue.send(queue.capsule(io(WRITE, 64, 1, length=BLOCK_BYTES, cid=3)))
        cid, tag, _, _ = queue.r2t()
        reloading = pool.submit(target.reload, staying + TENANTS, "--force")
        wait_until(
            lambda: target.call("laneway_get_pending") and not target.call("bdev_get_bdevs")[1:]
        )
        queue.send(queue.data_pdu(cid, tag, 0, DATA))
        assert queue.gather(2) == dict.fromkeys((2, 3), (INVALID_NAMESPACE | DNR, b""))
        assert queue.write(0, DATA, nsid=2) == 0
    assert queue.gather(1) == {1: (0, bytes(BLOCK_BYTES))}
    assert reloading.result().stdout == 'remove volume "a"\n'
    assert queue.read(0, 8, nsid=2) == DATA


@pytest.mark.needs("root", "mkfs.ext4", "fsfreeze")
@pytest.mark.parametrize("change", ["add", "grow", "remove"])
def test_a_frozen_filesystem_holds_up_no_other_tenant(held, folder, serve, attach, change):
    place = held.enter_context(small_filesystem(folder / "small", 32 << 20))

    def on_it(name, size="4MiB"):
        return volume(name, "file", path=f"{place}/{name}", size=size, write_cache=True)

    target = serve(volume() + on_it("old"))
    other, queue = attach(target, host=DB), attach(target, "old").io_queue()
    changed = {"add": on_it("old") + on_it("new"), "grow": on_it("old", "8MiB"), "remove": ""}
    tables = volume() + changed[change] + TENANTS + "weight = 7\n"
    with frozen(place):
        queue.send(queue.capsule(io(WRITE, 0, 8, sgl=1), DATA))
        target.configure(tables)
        reload.send(target.run_dir, reload.Request(force=True)).close()
        wait_until(lambda: target.tenant("etl")["weight"] == 7)
        for _ in range(200):
            assert other.admin.run(entry(KEEP_ALIVE)).status == 0
            assert connect_status(target.port, other.nqn, DB) == 0
        assert not select.select([queue.socket], [], [], 0)[0]
    target.reload(tables, "--force")
    sizes = {
        each["name"]: each["size_bytes"] >> 20
        for each in target.status()["volumes"]
        if each["available"]
    }
    assert (
        sizes
        == {"scratch": 64} | {"add": {"old": 4, "new": 4}, "grow": {"old": 8}, "remove": {}}[change]
    )


@pytest.mark.needs("root")
def test_a_policy_that_was_loosened_holds_again_after_a_reload(serve_local):
    strict = '[tenant.policy]\nallow = ["read"]\n'
    target = serve_local(local=["mediated"], more=strict)
    text = target.config.read_text()
    with Session(target.url(), LOCAL) as session:
        target.config.write_text(text.replace('["read"]', '["read", "write"]') + "weight = 5\n")
        laneway("policy", target.config)
        restart_agent(target)
        assert (session.run("write", DATA, len(DATA), 0), target.tenant("etl")["weight"]) == (0, 1)
        assert target.status()["overrides"] == []
        target.config.write_text(text)
        assert laneway("reload", target.config).stdout == 'change tenant "local": policy\n'
        assert session.run("write", DATA, len(DATA), 0) != 0


def test_a_host_that_the_new_file_admits_never_gets_do_not_retry(target):
    names = [f"t{number}" for number in range(25)]
    tables = "".join(
        volume(f"v{n}", "null", nqn=f"nqn.many:v{n}", tenants=names) for n in range(100)
    )
    tables += "".join(tenant(name, f"nqn.many:{name}") for name in names)
    seen = Counter()
    with ThreadPoolExecutor(1) as pool:
        reloading = pool.submit(target.reload, tables + TENANTS)
        while not seen[0] and not (reloading.done() and reloading.result().returncode):
            seen[connect_status(target.port, "nqn.many:v99", "nqn.many:t24")] += 1
    assert len(seen) > 1
    assert [status for status in seen if status & DNR] == []


@pytest.mark.parametrize("backend", ["ram", "file"])
def test_read_only_changes_under_an_attached_host(serve, attach, backend):
    target = serve(volume(backend=backend))
    if backend == "file":  # so that it is opened for reading alone
        target.configure(volume(backend=backend, read_only=True) + TENANTS)
        target.restart().reload(volume(backend=backend) + TENANTS)
    controller = attach(target)
    queue = controller.io_queue()
    assert queue.write(0, DATA) == 0
    for read_only in True, False:
        listen_for_events(controller)
        target.reload(volume(backend=backend, read_only=read_only) + TENANTS)
        assert announced(controller) == [1]
        assert controller.identify(0, 1).data[99] == read_only
        assert queue.write(8, DATA) == (WRITE_PROTECTED | DNR) * read_only
        assert queue.read(0, 8) == DATA


def test_a_listeners_tls_changes_and_its_removal_needs_force(serve, attach):
    port = free_tcp_port()
    target = serve(volume() + listener(port))
    with closing(Queue(port)) as queue:
        assert queue.connect(target.nqn()).status == 0
        assert "is the only one that host" in target.reload(volume() + TENANTS, check=False).stderr
        target.reload(volume() + listener(port, tls=True) + TENANTS)
        assert queue.is_closed()
    assert connect_status(port, target.nqn())
    target.reload(volume() + listener(port) + TENANTS)
    with closing(Queue(port)) as queue:
        assert queue.connect(target.nqn()).status == 0
        attach(target)
        target.reload(volume() + TENANTS)
        assert queue.is_closed()


def test_a_reload_says_what_it_did_and_what_it_waits_for(target):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = target.reload(volume() + volume("more") + listener(port) + TENANTS, check=False)
        assert (result.returncode, result.stdout) == (3, 'add volume "more"\n')
        assert "listener 2: address: cannot listen" in result.stderr
        target.configure("a file that was never accepted")
        restart_agent(target)
    wait_until(lambda: not target.status()["waiting"])
    assert connect_status(port, target.nqn("more")) == 0


def test_an_override_holds_until_its_key_changes_and_a_removal_until_a_reload(serve):
    tables = volume() + volume("other") + TENANTS
    target = serve(volume() + volume("other"))
    target.call("laneway_tenant_set", name="etl", weight=9)
    target.call("bdev_malloc_delete", name="other")
    target.call("nvmf_subsystem_remove_host", nqn=target.nqn(), host=DB)
    restart_agent(target)
    assert 'Override: RPC has changed weight of tenant "etl"; it was set to 1' in target.shown()
    assert [each["name"] for each in target.status()["volumes"]] == ["scratch"]
    assert connect_status(target.port, target.nqn(), DB)
    target.reload(tables + "max_iops = 5000\n")
    assert (target.tenant("etl")["weight"], len(target.status()["volumes"])) == (9, 2)
    assert connect_status(target.port, target.nqn(), DB) == 0
    target.reload(tables + "weight = 2\n")
    assert (target.tenant("etl")["weight"], target.status()["overrides"]) == (2, [])


def test_a_volume_that_rpc_made_is_offered_on_the_local_paths(serve_local):
    target, nqn = serve_local(), "nqn.2026-12.com.example:theirs"
    target.call("bdev_malloc_create", name="theirs", num_blocks=2048, block_size=512)
    target.call("nvmf_create_subsystem", nqn=nqn)
    target.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "theirs"})
    place = {"trtype": "tcp", "traddr": target.host, "trsvcid": str(target.port)}
    target.call("nvmf_subsystem_add_listener", nqn=nqn, listen_address=place)
    with pytest.raises(OSError, match="lists a tenant of uid"):
        Session(target.url("theirs"), LOCAL, path=b"direct")
    target.call("nvmf_subsystem_add_host", nqn=nqn, host=LOCAL)
    assert perf(target.url("theirs"), "--hostnqn", LOCAL)["path"] == "direct"


def test_a_run_dir_that_is_named_is_the_only_one_tried(serve_local, folder, monkeypatch):
    target = serve_local()
    (folder / "laneway").symlink_to(target.run_dir)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(down := folder / "down"))
    result = laneway("reload", "--force", check=False)
    assert (result.returncode, str(down) in result.stderr) == (1, True)
    assert perf(target.url(), "--hostnqn", LOCAL)["path"] == "tcp"
    monkeypatch.delenv("LANEWAY_RUN_DIR")
    assert laneway("reload").stdout == "nothing to change\n"
