"""Changing a running target by its file."""

import random
import signal
import stat
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from laneway.daemon import reload
from laneway.lab.sandbox import free_tcp_port
from support.library import Session
from support.local import LOCAL, local_tenant
from support.reloading import SHARED_NQN, announced, listen_for_events, listener, member, tenant
from support.target import CPUS, DB, ETL, TENANTS, UNLISTED, laneway, perf, volume, wait_until
from support.wire import DNR, READ, WRITE, Controller, Queue, io

DATA = random.Random(0).randbytes(4096)
INVALID_NAMESPACE, INVALID_HOST = 0x0B | DNR, 0x184 | DNR


def state(target):
    methods = "bdev_get_bdevs", "nvmf_get_subsystems"
    volumes, subsystems = map(target.call, methods)
    for each in volumes:  # which the target measures when it likes
        del each["driver_specific"]["laneway"]["allocated_bytes"]
    return [volumes, subsystems, target.call("framework_get_config", name="laneway")]


def test_it_prints_what_changes_and_a_dry_run_changes_nothing(target, attach):
    port, before = free_tcp_port(), state(target)
    tables = volume(size="96MiB", tenants=["db"]) + volume("more", "file", tenants=["new"])
    tables += TENANTS + "weight = 3\nmax_iops = 500\n" + tenant("new", UNLISTED) + listener(port)
    changes = [
        'refuse tenant "etl" at volume "scratch"',
        'change tenant "etl": weight 1 to 3, max_iops none to 500',
        'add tenant "new"',
        'add volume "more"',
        f"add listener 127.0.0.1:{port}",
        'grow volume "scratch" to 96 MiB',
    ]
    assert target.reload(tables, "--dry-run").stdout.splitlines() == [f"would {c}" for c in changes]
    assert (state(target), (target.folder / "more.img").exists()) == (before, False)
    assert target.reload(tables).stdout.splitlines() == changes
    assert (target.tenant("etl")["weight"], target.tenant("etl")["max_iops"]) == (3, 500)
    assert perf(f"nvme+tcp://127.0.0.1:{port}/more", "--hostnqn", UNLISTED)["errors"] == 0
    assert target.reload(tables).stdout == "nothing to change\n"

    target.configure(volume(size="96MiB") + TENANTS)
    target.process.send_signal(signal.SIGHUP)
    wait_until(lambda: 'reload: remove tenant "new"' in target.log())
    assert state(target)[1:] == before[1:]
    assert (target.folder / "more.img").exists()
    with pytest.raises(ConnectionRefusedError):
        Queue(port)
    target.configure("nonsense")
    target.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload refused: " in target.log())
    assert attach(target).io_queue().write(0, DATA) == 0
    assert stat.S_IMODE((target.run_dir / reload.SOCKET_NAME).stat().st_mode) == 0o600


@pytest.mark.parametrize("backend", ["ram", "file"])
def test_hosts_hear_of_a_volume_that_grows_comes_or_goes(serve, attach, backend):
    target = serve(member("a", 1, backend=backend, size="1MiB"), cores=CPUS)
    controller = attach(target, "a")
    queue, blocks = controller.io_queue(), 2048
    assert queue.write(blocks - 8, DATA) == 0
    for mebibytes in 3, 40:
        listen_for_events(controller)
        target.reload((first := member("a", 1, backend=backend, size=f"{mebibytes}MiB")) + TENANTS)
        assert announced(controller) == [1]
        assert queue.read(blocks - 8, 16) == DATA + bytes(4096)
        blocks = struct.unpack_from("<Q", controller.identify(0, 1).data)[0]
        assert (blocks, queue.write(blocks - 8, DATA)) == (mebibytes * 2048, 0)

    listen_for_events(controller)
    target.reload(first + (second := member("b", 7, backend=backend)) + TENANTS)
    assert (announced(controller), queue.write(0, DATA, nsid=7)) == ([7], 0)
    identifiers = controller.identify(3, 7).data
    refusal = target.reload(second + TENANTS, check=False)
    assert refusal.returncode == 1
    assert 'volume "a": has a host attached; to remove it anyway, use --force' in refusal.stderr
    listen_for_events(controller)
    target.reload(second + TENANTS, "--force")
    assert (announced(controller), queue.write(0, DATA)) == ([1], INVALID_NAMESPACE)
    assert (queue.read(0, 8, nsid=7), controller.identify(3, 7).data) == (DATA, identifiers)


def test_a_host_that_never_sends_its_data_cannot_keep_a_volume(serve, attach):
    target = serve(member("a", 1, backend="file") + (staying := member("b", 2)))
    stalled, other = (attach(target, "a", host=host).io_queue() for host in (ETL, DB))
    stalled.send(stalled.capsule(io(WRITE, 0, 128)))
    cid, tag, _, _ = stalled.r2t()
    target.reload(staying + TENANTS, "--force")
    stalled.send(stalled.data_pdu(cid, tag, 0, bytes(128 * 512)))
    assert stalled.reply().status == INVALID_NAMESPACE
    assert stalled.write(0, DATA, nsid=2) == other.write(0, DATA, nsid=2) == 0
    target.reload(member("again", 3, backend="file", path="a.img") + staying + TENANTS)


def test_a_removed_host_loses_access_at_once_on_every_path(serve_local, attach):
    target = serve_local()
    gone, staying = (attach(target, host=host).io_queue() for host in (ETL, DB))
    with Session(target.url(query="?timeout=2"), LOCAL, path=b"direct") as session:
        assert session.run("write", DATA, 4096, 0) == 0
        target.reload(volume(tenants=["db"]) + local_tenant() + TENANTS)
        with suppress(OSError):
            gone.send(gone.capsule(io(WRITE, 0, 8, sgl=1), bytes(4096)))
        with suppress(OSError):
            assert session.run("write", bytes(4096), 4096, 0) != 0
    assert gone.is_closed()
    assert staying.read(0, 8) == DATA
    assert Queue(target.port).connect(target.nqn(), ETL).status == INVALID_HOST
    with pytest.raises(OSError, match="lists a tenant of uid"):
        Session(target.url(), LOCAL, path=b"direct")

    target.reload(volume(tenants=["local"]) + local_tenant() + TENANTS)
    target.child("laneway.agent").kill()
    wait_until(lambda: "starting another" in target.log())
    with Session(target.url(), LOCAL, path=b"direct") as session:
        target.reload(volume(tenants=["local"]) + local_tenant(local=["shared"]) + TENANTS)
        wait_until(lambda: not target.status()["controllers"])
    assert perf(target.url(), "--hostnqn", LOCAL, "--path", "shared")["errors"] == 0


def test_a_tenants_number_is_used_again_with_nothing_of_the_last(serve):
    target = serve(volume(tenants=["old"]) + tenant("old", UNLISTED, lane="latency", max_iops=9999))
    perf(target.url(), "--hostnqn", UNLISTED, "--iodepth", 8)
    number = target.tenant("old")["number"]
    target.reload(volume() + TENANTS)
    target.reload(volume() + tenant("new") + tenant("newer") + TENANTS)
    assert target.tenant("new") == target.tenant("newer") | {"name": "new", "number": number}


def test_a_wrong_file_changes_nothing(serve, attach):
    kept = volume() + volume("disk", "file", size="1MiB")
    target = serve(kept)
    target.call("bdev_null_create", name="theirs", num_blocks=8, block_size=512, uuid="1" * 32)
    target.call("nvmf_subsystem_add_ns", nqn=target.nqn(), namespace={"bdev_name": "theirs"})
    before, queue = state(target), attach(target).io_queue()
    assert queue.write(0, DATA) == 0
    good = volume(size="128MiB", tenants=["db"]) + volume("disk", "file", size="2MiB")
    good += (
        volume("new", "file") + tenant("t") + listener(free_tcp_port()) + TENANTS + "weight = 9\n"
    )
    for bad, words in [
        (volume("late", uuid="1" * 32), 'volume "late": uuid: volume "theirs" has that uuid'),
        (volume("late", "file", path="."), "neither a file nor a block device"),
        (volume("late", "file", path="disk.img"), 'is also that of volume "disk"'),
        (volume("late", "file", size="1000TiB"), "set thin = true"),
    ]:
        assert words in target.reload(good + bad, check=False).stderr
        assert state(target) == before
    assert (target.folder / "disk.img").stat().st_size == 1 << 20
    assert not (target.folder / "new.img").exists()
    assert queue.read(0, 8) == DATA


def test_it_names_every_key_that_needs_a_restart(serve):
    target = serve(volume() + volume("disk", "file"))
    before = state(target)
    target.preamble = target.preamble.replace('"state"', '"other"')
    tables = volume(size="1MiB", block_size=4096, nsid=2) + volume("disk", "file", write_cache=True)
    lines = target.reload(tables + TENANTS, check=False).stderr.splitlines()
    assert [line.split("toml: ")[1].split(";")[0] for line in lines] == [
        "state_dir: needs a restart to change",
        'volume "scratch": block_size: needs a restart to change',
        'volume "scratch": size: needs a restart to change',
        'volume "scratch": nsid: needs a restart to change',
        'volume "disk": write_cache: needs a restart to change',
    ]
    assert state(target) == before


def test_it_removes_only_what_the_file_made(serve, attach):
    target = serve(volume() + volume("other"))
    nqn = target.nqn()
    target.call("bdev_malloc_create", name="theirs", num_blocks=64, block_size=512)
    target.call("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": "theirs"})
    target.call("nvmf_subsystem_add_host", nqn=nqn, host=UNLISTED)
    target.call("laneway_tenant_set", name="etl", max_iops=777)
    queue = attach(target, host=UNLISTED).io_queue()
    clash = target.reload(volume() + volume("theirs") + TENANTS, check=False)
    assert "is that of a volume that RPC made" in clash.stderr
    target.reload(volume("other") + TENANTS + "weight = 2\n", "--force")
    assert (queue.write(0, DATA, nsid=2), queue.write(0, DATA)) == (0, INVALID_NAMESPACE)
    assert target.tenant("etl")["max_iops"] == 777


class Churn:
    """A file that changes at random around three tenants, which are never touched."""

    def __init__(self):
        self.chance = random.Random(0)
        self.volumes, self.tenants, self.ports, self.mebibytes = {}, {}, [], 8

    def change(self):
        chance, number = self.chance, self.chance.randrange(2, 7)
        kind = chance.choice(["volume", "volume", "tenant", "settings", "listener", "grow"])
        if kind == "volume" and not self.volumes.pop(number, None):
            self.volumes[number] = chance.choice(["ram", "file", "delay", "null"])
        elif kind == "listener":
            self.ports = (
                self.ports[1:]
                if len(self.ports) > chance.randrange(3)
                else [*self.ports, free_tcp_port()]
            )
        elif kind == "grow":
            self.mebibytes += 1
        elif kind == "settings" or (kind == "tenant" and not self.tenants.pop(number, None)):
            self.tenants[number] = {
                "lane": chance.choice(["latency", "throughput"]),
                "weight": chance.randrange(1, 10000),
                "max_iops": chance.randrange(2000, 100000),
            }

    def tables(self):
        names = ["db", "etl", "local", *(f"t{number}" for number in self.tenants)]
        size = {"size": f"{self.mebibytes}MiB", "tenants": names}
        text = member("ram", 1, **size) + volume("file", "file", **size) + local_tenant()
        for number, backend in self.volumes.items():
            make = (lambda name, _, **keys: volume(name, **keys)) if number % 2 else member
            text += make(f"v{number}", number, backend=backend, size="4MiB", tenants=names)
        for number, keys in self.tenants.items():
            text += tenant(f"t{number}", f"nqn.churn:{number}", **keys)
        return text + "".join(map(listener, self.ports))


def disturbed_host(target, churn, done):
    """Keeps commands in flight on whatever comes and goes. Returns how many were answered."""
    chance, answered = random.Random(1), 0
    while not done.is_set():
        host, number = f"nqn.churn:{chance.randrange(2, 7)}", chance.randrange(2, 7)
        with suppress(OSError, AssertionError, KeyError, EOFError):
            nqn = target.nqn(f"v{number}")
            controller = Controller(chance.choice([target.port, *churn.ports]), nqn, host)
            try:
                queue, nsid = controller.io_queue(), 1 if number % 2 else number
                for _ in range(20):
                    commands = (io(READ, 0, 64, cid=cid, nsid=nsid) for cid in range(32))
                    queue.send(b"".join(map(queue.capsule, commands)))
                    for _ in range(32):
                        while queue.receive().data:
                            pass
                        answered += 1
            finally:
                controller.close()
        done.wait(0.005)
    return answered


@pytest.mark.parametrize(
    "count", [60, pytest.param(1000, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
def test_random_changes_leave_untouched_tenants_without_an_error(serve, monkeypatch, count):
    churn, done = Churn(), threading.Event()
    target = serve(churn.tables(), cores=CPUS)
    monkeypatch.setenv("LANEWAY_RUN_DIR", str(target.run_dir))

    def steady(url, *options):
        verified = 0
        while not done.is_set():
            shape = "--rw", "randrw", "--iodepth", 8, "--size", "4M", "--verify"
            verified += perf(url, *shape, *options, runtime=1 + count // 200)["verified"]
        return verified

    shared = target.url(SHARED_NQN, "?nsid=1")
    with ThreadPoolExecutor(4) as pool:
        loads = [
            pool.submit(steady, shared, "--hostnqn", DB, "--path", "tcp"),
            pool.submit(steady, target.url("file"), "--hostnqn", ETL, "--path", "tcp"),
            pool.submit(steady, shared, "--hostnqn", LOCAL, "--path", "direct", "--offset", "4M"),
            pool.submit(disturbed_host, target, churn, done),
        ]
        try:
            wait_until(lambda: all(target.tenant(name)["reads"] for name in ("db", "etl", "local")))
            for _ in range(count):
                churn.change()
                target.configure(churn.tables() + TENANTS)
                assert not reload.ask(target.run_dir, reload.Request(force=True)).unfinished
        finally:
            done.set()
    assert all(load.result() > 0 for load in loads)
    assert [target.tenant(name)["errors"] for name in ("db", "etl", "local")] == [0, 0, 0]
    assert laneway("reload", target.config).stdout == "nothing to change\n"
    assert len(target.status()["tenants"]) == 3 + len(churn.tenants)
